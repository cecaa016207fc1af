"""One long kernel for each star, with two allocations and a large readback."""

import numpy as np
from numba import cuda

from calibration.programs.forms.numba_loops import Call
from calibration.programs.forms.plans import Forms, Plan
from calibration.programs.forms.round_trips import round_trip
from calibration.programs.program import Run
from calibration.programs.scripts import variable_stars as script
from calibration.runtime.driver import Array


def calls(power: Array, y: Array) -> list[Call]:
    return [Call(script.lomb_scargle, script.nblocks, 256, (script.t_gpu, y, script.freqs_gpu, power))]


class Survey(Forms):
    names = (
        "allocate-once",
        *(
            f"allocate-once + {more}"
            for more in (
                "graph",
                "launcher:to=cupy",
                "launcher:to=cuda",
                "streams:count=2",
                "streams:count=4",
            )
        ),
    )

    def __init__(self) -> None:
        super().__init__()
        self.reset()

    def reset(self) -> None:
        self.periods, self.peaks = np.zeros((2, script.N_STARS))

    def form(self, plan: Plan) -> Run:
        output = cuda.device_array(script.N_FREQ)
        periodogram = round_trip(plan, self.stream, calls, [script.t], output, allocates_output=True)

        def run() -> None:
            for star, mags in enumerate(script.mags):
                power = periodogram((mags - mags.mean()) / mags.std())
                best = power.argmax()
                self.periods[star], self.peaks[star] = 1 / script.freqs[best], power[best]
                print(f"star {star:2d}  P = {self.periods[star]:8.4f} d  power {self.peaks[star]:.3f}")

        return run

    def result(self) -> list[Array]:
        return [self.periods, self.peaks]


PROGRAM = Survey.program()
