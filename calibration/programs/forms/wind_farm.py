"""NumPy breeds each generation, and the kernels that score it take host arrays and a new buffer.

With `device-arrays`, the wind stays on the card, the layouts and the zeroed energies go there in each
generation, and only the energies come back.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from calibration.programs.forms.accepted import LAUNCHER, SPREAD, accept
from calibration.programs.forms.between_readbacks import fetcher
from calibration.programs.forms.numba_loops import Call
from calibration.programs.forms.packed_calls import Transfer, from_launcher
from calibration.programs.forms.plans import DEPENDENT, ONCE, Forms, Plan
from calibration.programs.forms.shared_rows import Body, SharedRows
from calibration.programs.program import Run
from calibration.programs.scripts import wind_farm as script
from calibration.runtime.driver import Array

POPULATION, TURBINES, DIRECTIONS = script.POPULATION, script.TURBINES, script.DIRECTIONS
SIDE, RADIUS = script.SIDE, script.RADIUS
BY_WIND = (POPULATION // 16, math.ceil(DIRECTIONS / 8)), (16, 8)
BY_LAYOUT = math.ceil(POPULATION / 64), 64
ON_CARD = "device-arrays"
# Takes layouts, and returns their energies.
Evaluate = Callable[[Array], Array]


@cuda.jit(device=True, forceinline=True)
def one_turbine(row: int, entry: int, data: Any) -> tuple[float, float]:
    layouts, speeds, _ = data
    p, d, i = row // DIRECTIONS, row % DIRECTIONS, entry - row * TURBINES
    c, s = math.cos(2 * math.pi * d / DIRECTIONS), math.sin(2 * math.pi * d / DIRECTIONS)
    deficit = 0.0
    for j in range(TURBINES):
        dx, dy = layouts[p, i, 0] - layouts[p, j, 0], layouts[p, i, 1] - layouts[p, j, 1]
        down = dx * c + dy * s
        wake = RADIUS + 0.05 * down
        if down > 0 and abs(dy * c - dx * s) < wake:
            deficit += (0.6 * (RADIUS / wake) ** 2) ** 2
    return min(5.0, 0.0031 * (speeds[d] * (1 - math.sqrt(deficit))) ** 3), 0.0


@cuda.jit(device=True, forceinline=True)
def store_power(row: int, total: float, _: float, data: Any) -> None:
    data[2][row // DIRECTIONS, row % DIRECTIONS] = total


FARM = Body(one_turbine, store_power, "float64[:, :, ::1], float64[::1], float64[:, ::1]", is_single=True)


class Lease(Forms):
    names = (
        ONCE,
        ON_CARD,
        f"{ONCE} + {ON_CARD}",
        *(
            f"{ONCE} + {ON_CARD} + {more}"
            for more in (
                "graph",
                f"{DEPENDENT} + graph",
                "launcher:to=cupy",
                "launcher:to=cuda",
                "spread:over=warp + graph",
                "spread:over=warp + launcher:to=cupy",
                "spread:over=warp + launcher:to=cuda",
            )
        ),
    )

    def __init__(self) -> None:
        super().__init__()
        self.wind = script.make_wind()
        self.first = script.evaluate(self._draw(), *self.wind)
        self.reset()

    def _draw(self) -> Array:
        self.random = np.random.default_rng(7)
        return self.random.uniform(0, SIDE, (POPULATION, TURBINES, 2))

    def reset(self) -> None:
        self.layouts, self.energy = self._draw(), self.first.copy()

    def _evaluate(self, plan: Plan) -> Evaluate:
        wind = self.wind
        if plan.is_plain:
            return lambda layouts: script.evaluate(layouts, *wind)
        speeds, rose = map(cuda.to_device, wind) if ON_CARD in plan else wind
        kept, energy = cuda.to_device(self.layouts), cuda.device_array(POPULATION)
        one_power, zeros = cuda.device_array((POPULATION, DIRECTIONS)), np.zeros(POPULATION)
        starts = cuda.to_device(np.arange(POPULATION * DIRECTIONS + 1) * TURBINES)
        shared = SharedRows(plan, FARM, starts, 128) if "spread" in plan else None

        def calls(layouts: Array, power: Array, energy: Array) -> list[Call]:
            data = layouts, speeds, power
            first = shared.calls(data) if shared else [Call(script.farm_power, *BY_WIND, data)]
            return [*first, Call(script.yearly_energy, *BY_LAYOUT, (power, rose, energy))]

        def upload(layouts: Array) -> None:
            kept.copy_to_device(layouts)
            energy.copy_to_device(zeros)

        if plan.launcher:
            on_host = np.zeros(POPULATION)
            uploads, download = (
                [Transfer(kept, self.layouts), Transfer(energy, zeros)],
                Transfer(on_host, energy),
            )
            issue = from_launcher(plan, self.stream, [*uploads, *calls(kept, one_power, energy), download])
            return lambda layouts: (issue(layouts), on_host)[1]
        if plan.unroll:
            fetch = fetcher(plan, self.stream, energy, calls(kept, one_power, energy))
            return lambda layouts: (upload(layouts), fetch())[1]  # type: ignore[func-returns-value]

        def evaluate(layouts: Array) -> Array:
            power = one_power if ONCE in plan else cuda.device_array((POPULATION, DIRECTIONS))
            if ON_CARD in plan:
                upload(layouts)
            given, found = (kept, energy) if ON_CARD in plan else (layouts, np.zeros(POPULATION))
            for one in calls(given, power, found):
                one.launch()
            return energy.copy_to_host() if ON_CARD in plan else found

        return evaluate

    def form(self, plan: Plan) -> Run:
        kept = ONCE, ON_CARD, f"?{SPREAD}"
        accept(
            plan,
            [f"?{ONCE}", f"?{ON_CARD}", f"?{SPREAD}"],
            [*kept, LAUNCHER],
            [*kept, f"?{DEPENDENT}", "graph"],
        )
        evaluate = self._evaluate(plan)

        def run() -> None:
            rng, layouts, energy = self.random, self.layouts, self.energy
            for generation in range(script.GENERATIONS):
                a, b = rng.permutation(POPULATION), rng.permutation(POPULATION)
                mutant = np.clip(layouts + 0.5 * (layouts[a] - layouts[b]), 0, SIDE)
                trial = np.where(rng.random((POPULATION, TURBINES, 1)) < 0.1, mutant, layouts)
                trial_energy = evaluate(trial)
                better = trial_energy > energy
                layouts[better] = trial[better]
                energy[better] = trial_energy[better]
                if generation % 10 == 0:
                    print(f"generation {generation}: best {energy.max():.2f} GWh, {better.sum()} improved")

        return run

    def result(self) -> list[Array]:
        return [self.energy.copy(), self.layouts.copy()]


PROGRAM = Lease.program()
