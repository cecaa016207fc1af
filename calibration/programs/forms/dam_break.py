"""The host works out each time step from a readback, so a graph takes it from pinned memory."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numba import cuda

from calibration.programs.forms.numba_loops import Call, reader
from calibration.programs.forms.packed_calls import Transfer, from_launcher
from calibration.programs.forms.plans import Forms, Plan
from calibration.programs.program import Run
from calibration.programs.scripts import dam_break as script
from calibration.runtime import as_device_function, capture, cupy_kernel, flat_arguments
from calibration.runtime.driver import Array

CELLS, THREADS, SAVE_EVERY = 16000, 128, 200
BLOCKS, DX = CELLS // THREADS + 1, script.LENGTH / CELLS
advance = as_device_function(script.advance)


@cuda.jit
def advance_by(arrays: tuple[Array, ...], dt: Array) -> None:
    advance(*(arrays + (dt[0], DX)))  # noqa: RUF005


class Dam(Forms):
    names = ("graph", "launcher:to=cupy", "launcher:to=cuda")

    def __init__(self) -> None:
        super().__init__()
        x = (np.arange(CELLS) + 0.5) * DX
        self.h, self.q = self.state(np.where(x < script.LENGTH / 2, 10.0, 1.0)), self.state(np.zeros(CELLS))
        self.folder = TemporaryDirectory()

    def form(self, plan: Plan) -> Run:
        h, q, stream, speed = self.h, self.q, self.stream, cuda.device_array(CELLS)
        manning = cuda.to_device(np.random.default_rng(8).uniform(0.02, 0.04, CELLS))
        arrays = h, q, cuda.device_array(CELLS + 1), cuda.device_array(CELLS + 1), manning
        speeds = Call(script.wave_speeds, BLOCKS, THREADS, (h, q, speed))
        fluxes = Call(script.rusanov, BLOCKS, THREADS, arrays[:4])
        find_speeds: Run = speeds.launch
        read_speeds = reader(speed, plan)

        def step(dt: float) -> None:
            fluxes.launch()
            script.advance[BLOCKS, THREADS](*arrays, dt, DX)

        if plan.launcher == "cuda":
            on_host = np.zeros(CELLS)
            fetch = from_launcher(plan, stream, [speeds, Transfer(on_host, speed)])
            find_speeds, read_speeds = lambda: fetch(None), lambda: on_host
            moves = Call(script.advance, BLOCKS, THREADS, (*arrays, np.inf, DX))
            step = from_launcher(plan, stream, [fluxes, moves])  # type: ignore[assignment]

        if plan.launcher == "cupy":
            find_speeds, find_fluxes = speeds.from_cupy(), fluxes.from_cupy()
            kernel, flat = cupy_kernel(script.advance, *arrays, 0.0, DX), flat_arguments(*arrays)

            def step(dt: float) -> None:
                find_fluxes()
                kernel((BLOCKS,), (THREADS,), (*flat, dt, DX))

        if plan.unroll:
            pinned, on_card = cuda.pinned_array(1), cuda.device_array(1)

            def issue() -> None:
                on_card.copy_to_device(pinned, stream)
                fluxes.launch(stream)
                advance_by[BLOCKS, THREADS, stream](arrays, on_card)

            find_speeds, graph = capture(stream, lambda: speeds.launch(stream)).launch, capture(stream, issue)

            def step(dt: float) -> None:
                pinned[0] = dt
                graph.launch()

        def run(kept: object = arrays) -> None:
            t, steps = 0.0, 0
            while t < script.T_END and steps < script.MAX_STEPS:
                find_speeds()
                dt = min(script.CFL * DX / read_speeds().max(), script.T_END - t)
                step(dt)
                t, steps = t + dt, steps + 1
                if steps % SAVE_EVERY == 0:
                    np.savez(Path(self.folder.name, f"state_{steps:05d}.npz"), t=t, h=h.copy_to_host())
                    print(f"step {steps}  t = {t:.3f} s  dt = {dt:.5f} s")

        return run

    def result(self) -> list[Array]:
        return [self.h.copy_to_host()]


PROGRAM = Dam.program()
