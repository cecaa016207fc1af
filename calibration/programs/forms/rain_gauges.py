"""The script parses text for each day, and uploads three arrays whose length changes."""

import random

import numpy as np
from numba import cuda

from calibration.programs.forms.numba_loops import Call
from calibration.programs.forms.plans import Forms, Plan
from calibration.programs.forms.round_trips import round_trip
from calibration.programs.program import Run
from calibration.programs.scripts import rain_gauges as script
from calibration.runtime import as_device_function
from calibration.runtime.driver import Array

NX, NY, GAUGES = script.NX, script.NY, script.N_GAUGES
SHAPE = ((NX + 15) // 16, (NY + 15) // 16), (16, 16)
idw, update_soil = map(as_device_function, (script.idw, script.update_soil))


@cuda.jit
def idw_and_soil(gx: Array, gy: Array, rain: Array, field: Array, soil: Array, runoff: Array) -> None:
    idw(gx, gy, rain, field)
    update_soil(field, soil, runoff)


class Season(Forms):
    names = (
        "fuse",
        "allocate-once",
        *(
            f"allocate-once + {more}"
            for more in (
                "fuse",
                "launcher:to=cupy",
                "launcher:to=cuda",
                "fuse + launcher:to=cupy",
                "fuse + launcher:to=cuda",
            )
        ),
    )

    def __init__(self) -> None:
        super().__init__()
        random.seed(3)
        self.gauges = {f"G{i:03d}": (random.uniform(0, NX), random.uniform(0, NY)) for i in range(GAUGES)}
        self.files = [script.fake_reports(self.gauges) for _ in range(script.N_DAYS)]
        self.soil, self.runoff = (self.state(np.full((NY, NX), start)) for start in (20.0, 0.0))
        self.areal: list[float] = []

    def form(self, plan: Plan) -> Run:
        gauges, ground, fused = self.gauges, (self.soil, self.runoff), "fuse" in plan

        def calls(field: Array, *readings: Array) -> list[Call]:
            if fused:
                return [Call(idw_and_soil, *SHAPE, (*readings, field, *ground))]
            return [
                Call(script.idw, *SHAPE, (*readings, field)),
                Call(script.update_soil, *SHAPE, (field, *ground)),
            ]

        rain_map = round_trip(plan, self.stream, calls, [np.zeros(GAUGES)] * 3, cuda.device_array((NY, NX)))

        def run() -> None:
            self.areal = areal = []
            for day, lines in enumerate(self.files):
                totals = script.daily_totals(lines)
                gx = np.array([gauges[name][0] for name in totals])
                gy = np.array([gauges[name][1] for name in totals])
                areal.append(rain_map(gx, gy, np.array(list(totals.values()))).mean())
                if areal[-1] > 15:
                    print(f"day {day}: heavy rain, {areal[-1]:.1f} mm from {len(totals)} gauges")

        return run

    def result(self) -> list[Array]:
        return [np.array(self.areal), self.runoff.copy_to_host()]


PROGRAM = Season.program()
