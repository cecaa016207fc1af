"""Each batch is a view that moves through the data, and each epoch has its own learning rate."""

from typing import Any

import numpy as np
from numba import cuda

from calibration.programs.forms.numba_loops import Call, Loop, Looping
from calibration.programs.forms.plans import Forms, Plan, graphs
from calibration.programs.forms.shared_rows import Body, SharedRows
from calibration.programs.program import Run
from calibration.programs.scripts import loan_defaults as script
from calibration.runtime import as_device_function
from calibration.runtime.driver import Array

BATCH, FEATURES = script.batch, script.n_features
BATCHES = script.n_loans // BATCH
residuals, gradient, momentum_step = map(
    as_device_function, (script.residuals, script.gradient, script.momentum_step)
)


@cuda.jit
def descend(x: Array, res: Array, grad: Array, w: Array, v: Array, rate: float) -> None:
    gradient(x, res, grad)
    momentum_step(w, v, grad, rate)


@cuda.jit
def residuals_counted(counter: Array, i: int, x: Array, y: Array, w: Array, res: Array) -> None:
    first = (counter[0] + i) * BATCH
    residuals(x[first : first + BATCH], y[first : first + BATCH], w, res)


@cuda.jit
def gradient_counted(counter: Array, i: int, x: Array, res: Array, grad: Array) -> None:
    first = (counter[0] + i) * BATCH
    gradient(x[first : first + BATCH], res, grad)


@cuda.jit
def descend_counted(
    counter: Array, i: int, x: Array, res: Array, grad: Array, w: Array, v: Array, rate: float
) -> None:
    first = (counter[0] + i) * BATCH
    gradient(x[first : first + BATCH], res, grad)
    momentum_step(w, v, grad, rate)


@cuda.jit(device=True, forceinline=True)
def one_loan(feature: int, entry: int, data: Any) -> tuple[float, float]:
    x, res, loan = data[0], data[1], entry - feature * BATCH
    return x[loan, feature] * res[loan] / BATCH, 0.0


@cuda.jit(device=True, forceinline=True)
def one_loan_counted(feature: int, entry: int, data: Any) -> tuple[float, float]:
    x, res, _, counter, i = data
    loan = entry - feature * BATCH
    return x[(counter[0] + i) * BATCH + loan, feature] * res[loan] / BATCH, 0.0


@cuda.jit(device=True, forceinline=True)
def store_gradient(feature: int, mean: float, _: float, data: Any) -> None:
    data[2][feature] = mean


TYPES = "float32[:, ::1], float32[::1], float32[::1]"
LOANS = Body(one_loan, store_gradient, TYPES, is_single=True)
LOANS_COUNTED = Body(one_loan_counted, store_gradient, f"{TYPES}, int64[::1], int64", is_single=True)


class Training(Forms):
    names = (
        *graphs(10),
        "dependent-launch + graph",
        "fuse",
        *graphs(10, after="fuse"),
        "graph-while",
        "fuse + graph-while",
        "launcher:to=cuda",
        *graphs(10, after="spread:over=block"),
        "spread:over=warp + graph",
        "spread:over=block + dependent-launch + graph",
        "spread:over=block + graph-while",
    )

    def __init__(self) -> None:
        super().__init__()
        self.w, self.v = (self.state(np.zeros(FEATURES, np.float32)) for _ in range(2))

    @staticmethod
    def tolerance(plan: Plan) -> float:
        return 1e-4

    def _epoch(self, plan: Plan, rate: float) -> Looping:
        x, y, res, grad, w, v = script.X_gpu, script.y_gpu, script.res_gpu, script.grad_gpu, self.w, self.v
        step, fused = Call(script.momentum_step, 1, FEATURES, (w, v, grad, rate)), "fuse" in plan
        if spread := "spread" in plan:
            starts = cuda.to_device(np.arange(FEATURES + 1) * BATCH)
            shared, shared_counted = (
                SharedRows(plan, body, starts, FEATURES) for body in (LOANS, LOANS_COUNTED)
            )

        def calls(i: int) -> list[Call]:
            rows = slice(i * BATCH, (i + 1) * BATCH)
            batch = x[rows]
            first = Call(script.residuals, BATCH // 64, 64, (batch, y[rows], w, res))
            if spread:
                return [first, *shared.calls((batch, res, grad)), step]
            if fused:
                return [first, Call(descend, 1, FEATURES, (batch, res, grad, w, v, rate))]
            return [first, Call(script.gradient, 1, FEATURES, (batch, res, grad)), step]

        def counted(i: int, counter: Array) -> list[Call]:
            first = Call(residuals_counted, BATCH // 64, 64, (counter, i, x, y, w, res))
            if spread:
                return [first, *shared_counted.calls((x, res, grad, counter, i)), step]
            if fused:
                return [first, Call(descend_counted, 1, FEATURES, (counter, i, x, res, grad, w, v, rate))]
            return [first, Call(gradient_counted, 1, FEATURES, (counter, i, x, res, grad)), step]

        plan = plan.inside(BATCHES) if plan.unroll == 1 else plan
        return Loop(self.stream, BATCHES, calls, counted=counted).form(plan)

    def form(self, plan: Plan) -> Run:
        epochs = [self._epoch(plan, 0.05 * 0.8**epoch) for epoch in range(script.epochs)]

        def run() -> None:
            for number, epoch in enumerate(epochs):
                epoch()
                z = script.X_val @ self.w.copy_to_host()
                loss = np.mean(np.logaddexp(0, z) - script.y_val * z)
                if number % 4 == 0:
                    print(f"epoch {number:2d}  validation loss {loss:.5f}")

        return run

    def result(self) -> list[Array]:
        return [self.w.copy_to_host()]


PROGRAM = Training.program()
