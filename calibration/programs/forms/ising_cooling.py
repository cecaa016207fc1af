"""At each temperature, a loop of sweeps and then a loop that also measures in every tenth."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from calibration.programs.forms.numba_loops import Call, Loop
from calibration.programs.forms.plans import Forms, Plan
from calibration.programs.forms.shared_rows import Body, SharedRows
from calibration.programs.program import Run
from calibration.programs.scripts import ising_cooling as script
from calibration.runtime import as_device_function
from calibration.runtime.driver import Array, CudaKernel

SIDE, BURN_IN, SAMPLES, EVERY = 128, 100, 30, 10
TEMPERATURES = 3.0, 2.6, 2.3, 2.1, 1.8
measure, neighbours = as_device_function(script.measure), script.neighbours


@cuda.jit
def measure_counted(spins: Array, found: Array, counter: Array, slot: int) -> None:
    measure(spins, found, counter[0] + slot)


@cuda.jit(device=True, forceinline=True)
def one_site(row: int, site: int, data: Any) -> tuple[float, float]:
    spins, column = data[0], site - row * SIDE
    return float(spins[row, column]), -0.5 * spins[row, column] * neighbours(spins, row, column)


@cuda.jit(device=True, forceinline=True)
def add_row(row: int, magnetisation: float, energy: float, data: Any) -> None:
    _, found, slot = data
    cuda.atomic.add(found, (slot, 0), magnetisation)
    cuda.atomic.add(found, (slot, 1), energy)


@cuda.jit(device=True, forceinline=True)
def add_row_counted(row: int, magnetisation: float, energy: float, data: Any) -> None:
    spins, found, counter, slot = data
    add_row(row, magnetisation, energy, (spins, found, counter[0] + slot))


SITES = Body(one_site, add_row, "int8[:, ::1], float64[:, ::1], int64")
SITES_COUNTED = Body(one_site, add_row_counted, "int8[:, ::1], float64[:, ::1], int64[::1], int64")


def _measuring(plan: Plan, kernel: CudaKernel, body: Body) -> Callable[[tuple[Any, ...]], list[Call]]:
    if "spread" in plan:
        return SharedRows(plan, body, cuda.to_device(np.arange(SIDE + 1) * SIDE), 32).calls
    return lambda data: [Call(kernel, SIDE // 32, 32, data)]


class Cooling(Forms):
    names = tuple(
        f"allocate-once + {name}"
        for name in (
            "graph",
            "graph:unroll=10",
            "dependent-launch + graph",
            "graph-while",
            "launcher:to=cupy",
            "launcher:to=cuda",
            "spread:over=block + graph",
            "spread:over=warp + graph",
            "spread:over=block + dependent-launch + graph",
            "spread:over=block + graph-while",
        )
    )

    def __init__(self) -> None:
        super().__init__()
        self.model = model = script.Ising(SIDE)
        model.spins, model.state = (self.state(array.copy_to_host()) for array in (model.spins, model.state))

    def _sampling(self, plan: Plan, temperature: float) -> Run:
        model, zeros = self.model, np.zeros((SAMPLES, 2))
        if plan.is_plain:
            return lambda: model.sample(temperature)
        found, spins = cuda.to_device(zeros), model.spins
        direct = _measuring(plan, script.measure, SITES)
        counted = _measuring(plan, measure_counted, SITES_COUNTED)
        sweep = [
            Call(script.metropolis, model.grid, (8, 8), (spins, model.state, 1 / temperature, colour))
            for colour in (0, 1)
        ]
        burn_in = Loop(self.stream, BURN_IN, lambda _: sweep).form(plan.inside(BURN_IN))
        sample = Loop(
            self.stream,
            SAMPLES,
            lambda i: [*sweep * EVERY, *direct((spins, found, i))],
            counted=lambda i, counter: [*sweep * EVERY, *counted((spins, found, counter, i))],
        ).form(plan.inside(SAMPLES))

        def run() -> tuple[float, float]:
            burn_in()
            found.copy_to_device(zeros)
            sample()
            magnetisation, energy = found.copy_to_host().T / SIDE**2
            return np.abs(magnetisation).mean(), energy.mean()

        return run

    def form(self, plan: Plan) -> Run:
        samplings = {temperature: self._sampling(plan, temperature) for temperature in TEMPERATURES}

        def run() -> None:
            self.means: list[object] = []
            for temperature, sampling in samplings.items():
                self.means.append(sampling())
                print("T = {:.2f}   |m| = {:.4f}   e = {:.4f}".format(temperature, *np.array(self.means[-1])))

        return run

    def result(self) -> list[Array]:
        return [np.array(self.means), self.model.spins.copy_to_host()]


PROGRAM = Cooling.program()
