"""The host makes each Newton step from three sums that it reads back.

A graph takes the shape parameter from pinned memory, and clears the sums with a tiny kernel. In `graph-while`, the
kernel that makes the test makes the step too.
"""

from collections.abc import Callable

import numpy as np
from numba import cuda

from calibration.programs.forms.issuing import issuer
from calibration.programs.forms.numba_loops import Call
from calibration.programs.forms.packed_calls import Transfer, from_launcher
from calibration.programs.forms.plans import DEPENDENT, Forms, Plan
from calibration.programs.program import Run
from calibration.programs.scripts import weibull_bearings as script
from calibration.runtime import as_device_function, capture, capture_while, set_condition
from calibration.runtime.driver import Array

BEARINGS, MOST_STEPS, GOAL = script.N, 50, 1e-9
SHAPE = (BEARINGS + script.TPB - 1) // script.TPB, script.TPB
weibull_sums = as_device_function(script.weibull_sums)
# One function uploads a resample's weights, and the other gives the sums for a shape parameter.
Steps = tuple[Callable[[Array], object], Callable[[float], Array]]
# Takes the weights and the failures' mean logarithm, and gives the shape parameter and the last first sum.
Solver = Callable[[Array, float], Array]


@cuda.jit
def clear_sums(sums: Array) -> None:
    sums[cuda.threadIdx.x] = 0


@cuda.jit
def sums_for_stored_shape(logt: Array, weight: Array, shape: Array, sums: Array) -> None:
    weibull_sums(logt, weight, shape[0], sums)


@cuda.jit
def step_and_test(condition: int, state: Array, sums: Array) -> None:
    """`state` holds the shape parameter, the last first sum, the failures' mean logarithm and the steps made."""
    shape, mean = state[0], sums[1] / sums[0]
    step = (mean - 1 / shape - state[2]) / (sums[2] / sums[0] - mean**2 + 1 / shape**2)
    state[0], state[1], state[3] = shape - step, sums[0], state[3] + 1
    if abs(step) < GOAL or state[3] >= MOST_STEPS:
        set_condition(condition, 0)


class Bootstrap(Forms):
    names = (
        "allocate-once",
        "allocate-once + graph",
        f"allocate-once + {DEPENDENT} + graph",
        "allocate-once + graph-while",
        "allocate-once + launcher:to=cupy",
        "allocate-once + launcher:to=cuda",
    )

    def __init__(self) -> None:
        super().__init__()
        random = np.random.default_rng(11)
        life, removed = 4.2 * random.weibull(2.3, BEARINGS), random.uniform(2.0, 8.0, BEARINGS)
        self.failed, self.logt = (life <= removed).astype(np.float64), np.log(np.minimum(life, removed))
        self.logt_on_card, self.random, self.seed = (
            cuda.to_device(self.logt),
            random,
            random.bit_generator.state,
        )
        self.weight, self.sums = cuda.device_array(BEARINGS), cuda.device_array(3)
        self.reset()

    def reset(self) -> None:
        self.random.bit_generator.state, self.fits = self.seed, np.zeros((script.N_BOOT, 2))

    def _launched(self) -> Steps:
        def sums(shape: float) -> Array:
            self.sums.copy_to_device(np.zeros(3))
            script.weibull_sums[SHAPE](self.logt_on_card, self.weight, shape, self.sums)
            return self.sums.copy_to_host()

        return self.weight.copy_to_device, sums

    def _adding_up(self, plan: Plan, stored: Array) -> Run:
        arguments = self.logt_on_card, self.weight, stored, self.sums
        calls = [Call(clear_sums, 1, 3, (self.sums,)), Call(sums_for_stored_shape, *SHAPE, arguments)]
        return issuer(plan, self.stream, calls)

    def _replayed(self, plan: Plan) -> Steps:
        stream, pinned, stored = self.stream, cuda.pinned_array(1), cuda.device_array(1)
        add_up = self._adding_up(plan, stored)

        def issue() -> None:
            stored.copy_to_device(pinned, stream)
            add_up()

        graph = capture(stream, issue)

        def sums(shape: float) -> Array:
            pinned[0] = shape
            graph.launch()
            return self.sums.copy_to_host()

        return self.weight.copy_to_device, sums

    def _packed(self, plan: Plan) -> Steps:
        zeros, on_host = np.zeros(3), np.zeros(3)
        launch = Call(script.weibull_sums, *SHAPE, (self.logt_on_card, self.weight, np.inf, self.sums))
        clear = from_launcher(plan, self.stream, [Transfer(self.sums, zeros)])
        add_up = from_launcher(plan, self.stream, [launch, Transfer(on_host, self.sums)])

        def sums(shape: float) -> Array:
            clear(zeros)
            add_up(shape)
            return on_host

        return from_launcher(plan, self.stream, [Transfer(self.weight, self.logt)]), sums

    def _on_card(self, plan: Plan) -> Solver:
        stream, state = self.stream, cuda.device_array(4)
        add_up = self._adding_up(plan, state)

        def body(condition: np.uint64) -> None:
            add_up()
            step_and_test[1, 1, stream](condition, state, self.sums)

        graph = capture_while(stream, body)

        def solve(weight: Array, mean_log: float) -> Array:
            self.weight.copy_to_device(weight)
            state.copy_to_device(np.array([1, 0, mean_log, 0]))
            graph.launch()
            return state.copy_to_host()[:2]

        return solve

    def _on_host(self, plan: Plan) -> Solver:
        upload, sums = (
            self._packed(plan) if plan.launcher else self._replayed(plan) if plan.unroll else self._launched()
        )

        def solve(weight: Array, mean_log: float) -> Array:
            upload(weight)
            k = 1.0
            for _ in range(MOST_STEPS):
                s0, s1, s2 = sums(k)
                slope, curvature = s1 / s0 - 1 / k - mean_log, s2 / s0 - (s1 / s0) ** 2 + 1 / k**2
                k -= slope / curvature
                if abs(slope / curvature) < GOAL:
                    break
            return k, s0

        return solve

    def form(self, plan: Plan) -> Run:
        if not plan.is_plain and "allocate-once" not in plan:
            raise ValueError("this form keeps its buffers, so its name must start with allocate-once")
        solve = self._on_card(plan) if "graph-while" in plan else self._on_host(plan)
        logt, failed = self.logt, self.failed

        def fit(weight: Array) -> Array:
            if plan.is_plain:
                return script.fit(self.logt_on_card, logt, failed, weight)[:2]
            failures = (weight * failed).sum()
            k, s0 = solve(weight, (weight * failed * logt).sum() / failures)
            return k, (s0 / failures) ** (1 / k)

        def run() -> None:
            for number in range(script.N_BOOT):
                drawn = self.random.integers(0, BEARINGS, BEARINGS)
                self.fits[number] = fit(np.bincount(drawn, minlength=BEARINGS).astype(np.float64))
                if (number + 1) % 20 == 0:
                    print(f"  {number + 1} resamples")

        return run

    def result(self) -> list[Array]:
        return [self.fits]


PROGRAM = Bootstrap.program()
