"""Twelve small launches a day, a factor that the host computes for each day, and a readback each week.

The force of infection reads the neighbouring towns, so it cannot be fused with the kernel that changes them.
A graph holds all the launches between two readbacks.
"""

import math
from collections.abc import Callable

import numpy as np
from numba import cuda

from calibration.programs.forms.issuing import issuer
from calibration.programs.forms.numba_loops import Call, reader
from calibration.programs.forms.packed_calls import from_launcher
from calibration.programs.forms.plans import DEPENDENT, Forms, Plan
from calibration.programs.program import Run
from calibration.programs.scripts import seir_towns as script
from calibration.runtime import Counter, as_device_function, capture, capture_while, set_condition
from calibration.runtime.driver import Array, CudaKernel

DAYS, STEPS, WEEK, SHAPE = script.DAYS, script.STEPS_PER_DAY, 7, (script.blocks, script.threads)
force, infect, progress = map(as_device_function, (script.force_of_infection, script.infect, script.progress))
# Runs some days, given the first and how many.
Days = Callable[[int, int], object]


def season_on(day: int) -> float:
    return 1.0 + 0.2 * math.cos(2 * math.pi * day / 365)


@cuda.jit
def force_and_infect(
    sick: Array, pop: Array, beta: Array, season: float, lam: Array, well: Array, exposed: Array, cases: Array
) -> None:
    force(sick, pop, beta, season, lam)
    infect(well, exposed, lam, cases)


@cuda.jit
def force_counted(
    seasons: Array, counter: Array, i: int, sick: Array, pop: Array, beta: Array, lam: Array
) -> None:
    force(sick, pop, beta, seasons[counter[0] + i], lam)


@cuda.jit
def force_and_infect_counted(
    seasons: Array,
    counter: Array,
    i: int,
    sick: Array,
    pop: Array,
    beta: Array,
    lam: Array,
    well: Array,
    exposed: Array,
    cases: Array,
) -> None:
    force(sick, pop, beta, seasons[counter[0] + i], lam)
    infect(well, exposed, lam, cases)


@cuda.jit
def next_day(condition: int, counter: Array) -> None:
    counter[0] += 1
    if counter[0] % WEEK == 0 or counter[0] >= DAYS:
        set_condition(condition, 0)


def persistent_kernel(is_fused: bool) -> CudaKernel:
    @cuda.jit
    def all_days(
        seasons: Array, first: int, count: int, pop: Array, beta: Array, lam: Array, people: tuple[Array, ...]
    ) -> None:
        grid = cuda.cg.this_grid()
        well, exposed, sick, recovered, cases = people
        for day in range(first, first + count):
            for _ in range(STEPS):
                force(sick, pop, beta, seasons[day], lam)
                if not is_fused:
                    grid.sync()
                infect(well, exposed, lam, cases)
                grid.sync()
                progress(exposed, sick, recovered)
                grid.sync()

    return all_days


class Epidemic(Forms):
    names = (
        "fuse",
        "graph",
        "fuse + graph",
        f"{DEPENDENT} + graph",
        f"fuse + {DEPENDENT} + graph",
        "graph-while",
        "fuse + graph-while",
        "persistent",
        "launcher:to=cupy",
        "launcher:to=cuda",
    )

    def __init__(self) -> None:
        super().__init__()
        none = np.zeros_like(script.I0)
        self.people = tuple(map(self.state, (script.pop - script.I0, none, script.I0, none, none)))
        self.seasons = cuda.to_device(np.array([season_on(day) for day in range(DAYS)]))
        self.counter, self.weekly = Counter(self.stream), list[Array]()

    def reset(self) -> None:
        super().reset()
        self.counter.reset()
        self.weekly = []

    def _day(self, plan: Plan, season: float = 0.0, after_counter: int | None = None) -> list[Call]:
        """With `after_counter`, the day is that many after the counter's, and its season comes from the table."""
        (well, exposed, sick, recovered, cases), lam = self.people, script.d_lam
        fused, given = "fuse" in plan, (sick, script.d_pop, script.d_beta)
        if after_counter is None:
            first, arguments = force_and_infect if fused else script.force_of_infection, (*given, season, lam)
        else:
            first = force_and_infect_counted if fused else force_counted
            arguments = (self.seasons, self.counter.array, after_counter, *given, lam)  # type: ignore[assignment]
        last = Call(script.progress, *SHAPE, (exposed, sick, recovered))
        if fused:
            return [Call(first, *SHAPE, (*arguments, well, exposed, cases)), last] * STEPS
        second = Call(script.infect, *SHAPE, (well, exposed, lam, cases))
        return [Call(first, *SHAPE, arguments), second, last] * STEPS

    def _graph(self, plan: Plan, days: int) -> Run:
        issue = issuer(
            plan, self.stream, [one for i in range(days) for one in self._day(plan, after_counter=i)]
        )
        return capture(self.stream, lambda: (issue(), self.counter.add(days))).launch  # type: ignore[func-returns-value]

    def _days(self, plan: Plan) -> Days:
        stream = self.stream
        if "persistent" in plan:
            rest = script.d_pop, script.d_beta, script.d_lam, self.people
            all_days = persistent_kernel("fuse" in plan)
            return lambda first, count: all_days[SHAPE](self.seasons, first, count, *rest)
        if "graph-while" in plan:
            issue = issuer(plan, stream, self._day(plan, after_counter=0))

            def body(condition: np.uint64) -> None:
                issue()
                next_day[1, 1, stream](condition, self.counter.array)

            graph = capture_while(stream, body)
            return lambda _, __: graph.launch()
        if plan.unroll:
            replays = {days: self._graph(plan, days) for days in (WEEK, DAYS % WEEK)}
            return lambda _, count: replays[count]()

        def from_numba(season: float) -> None:
            for one in self._day(plan, season):
                one.launch()

        one_day = from_launcher(plan, stream, self._day(plan, np.inf)) if plan.launcher else from_numba
        return lambda first, count: [one_day(season_on(day)) for day in range(first, first + count)]

    def form(self, plan: Plan) -> Run:
        days, read = self._days(plan), reader(self.people[2], plan)

        def run() -> None:
            for first in range(0, DAYS, WEEK):
                days(first, min(WEEK, DAYS - first))
                if first + WEEK <= DAYS:
                    self.weekly.append(read().sum(axis=1))
                    print(
                        f"week {len(self.weekly):2d}: infectious, worst scenario {self.weekly[-1].max():10.0f}"
                    )

        return run

    def result(self) -> list[Array]:
        return [np.array(self.weekly), self.people[-1].copy_to_host()]


PROGRAM = Epidemic.program()
