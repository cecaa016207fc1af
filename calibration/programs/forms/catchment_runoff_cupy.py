"""Array expressions in CuPy, with each day's weather as plain numbers, a spin-up, and a snapshot each month.

`fuse` is `cupy.fuse` on a whole day. A graph starts with a tiny kernel that copies its days' weather from a table.
With fewer syncs, the snapshots stay on the card until the end.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import cupy
import numpy as np
from numba import cuda

from calibration.programs.forms.frameworks import cupy_graph, cupy_while
from calibration.programs.forms.plans import QUIET, Forms, Plan, graphs
from calibration.programs.program import THREADS, Run
from calibration.programs.scripts import catchment_runoff_cupy as script
from calibration.runtime import Counter
from calibration.runtime.driver import Array

DAYS, SPIN_UP, MONTH, READINGS = script.DAYS, script.SPIN_UP, 30, 5
# Takes whether the day is scored and its readings, and returns its flow.
Day = Callable[[bool, Sequence[Any]], Array]
# Runs some days, and returns the flows of those that end a month.
Days = Callable[[], list[Array]]


def readings_on(day: int) -> tuple[float, ...]:
    warmth = max(float(script.air_c[day]), 0.0)
    snowfall = float(script.rain_mm[day]) if script.air_c[day] < 0 else 0.0
    rainfall = float(script.rain_mm[day]) - snowfall
    return warmth, snowfall, rainfall, 0.18 * warmth, float(script.gauge_mm[day])


def ends_month(day: int) -> bool:
    return day % MONTH == MONTH - 1


def drain(*arguments: Array) -> Array:
    snow, soil, store, melt_rate, capacity, shape, recession, *weather = arguments
    warmth, snowfall, rainfall, evaporation = weather
    snow += snowfall
    melt = cupy.minimum(snow, melt_rate * warmth)
    snow -= melt
    water = melt + rainfall
    wetness = cupy.minimum(soil / capacity, 1.0)
    recharge = water * wetness**shape
    soil += water - recharge - evaporation * wetness
    store += recharge
    flow = recession * store
    store -= flow
    return flow


def drain_and_score(squared_error: Array, *arguments: Array) -> Array:
    flow = drain(*arguments[:-1])
    squared_error += (flow - arguments[-1]) ** 2
    return flow


@cuda.jit
def fetch_days(table: Array, counter: Array, window: Array) -> None:
    """One block. It wraps round at the table's end, which warming a graph up can pass."""
    first = counter[0]
    for place in range(cuda.threadIdx.x, window.size, THREADS):
        window[place] = table[(first + place) % table.size]
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        counter[0] = first + window.size


class Catchment(Forms):
    names = (
        *graphs(10),
        f"{QUIET} + graph",
        "graph-while",
        "fuse",
        *graphs(10, after="fuse"),
        f"{QUIET} + fuse",
        *graphs(10, 32, 100, after=f"{QUIET} + fuse"),
        "fuse + graph-while",
    )

    def __init__(self) -> None:
        super().__init__()
        self.start = [cupy.zeros(script.SETS), cupy.zeros(script.SETS), 0.6 * script.capacity]
        self.start.append(cupy.full(script.SETS, 10.0))
        self.error, *self.stores = (one.copy() for one in self.start)
        self.table = cuda.to_device(np.array([readings_on(day) for day in range(DAYS)]).ravel())
        self.fused = cupy.fuse(drain), cupy.fuse(drain_and_score)
        self.counter, self.monthly = Counter(self.stream), list[Array]()

    def reset(self) -> None:
        for now, start in zip((self.error, *self.stores), self.start, strict=True):
            now[...] = start
        self.monthly = []

    def _day(self, plan: Plan) -> Day:
        unscored, scored = self.fused if "fuse" in plan else (drain, drain_and_score)
        arrays = *self.stores, script.melt_rate, script.capacity, script.shape, script.recession
        return lambda is_scored, readings: (
            scored(self.error, *arrays, *readings) if is_scored else unscored(*arrays, *readings[:-1])
        )

    def _captured(self, plan: Plan, kinds: Sequence[tuple[bool, bool]]) -> Days:
        """`kinds` says of each day whether it is scored, and whether its flow is kept."""
        one_day, stream, passes = self._day(plan), self.stream, len(kinds)
        if "graph-while" in plan:
            if len({is_scored for is_scored, _ in kinds}) > 1:
                raise ValueError("the spin-up must end with a month")
            kinds = kinds[-1:]
        window, flows = cuda.to_device(np.zeros(len(kinds) * READINGS)), list[Array]()
        readings = [list(row) for row in cupy.asarray(window).reshape(len(kinds), READINGS, 1)]

        def issue() -> None:
            flows.clear()
            fetch_days[1, THREADS, stream](self.table, self.counter.array, window)
            for (is_scored, is_kept), today in zip(kinds, readings, strict=True):
                flow = one_day(is_scored, today)
                if is_kept:
                    flows.append(flow)

        if "graph-while" in plan:
            launch = cupy_while(stream, issue, passes, lambda: self.error[:1], -np.inf)
        else:
            launch = cupy_graph(stream, issue)
        return lambda: (launch(), flows)[1]

    def _stretches(self, plan: Plan) -> list[Days]:
        length = plan.unroll if plan.unroll > 1 else MONTH
        if plan.every is None and MONTH % length:
            raise ValueError("a graph cannot go past a readback")
        spans = [range(first, min(first + length, DAYS)) for first in range(0, DAYS, length)]
        if plan.unroll or "graph-while" in plan:
            captured = cache(partial(self._captured, plan))
            return [captured(tuple((day >= SPIN_UP, ends_month(day)) for day in span)) for span in spans]
        one_day = self._day(plan)

        def launched(span: range) -> list[Array]:
            for day in span:
                flow = one_day(day >= SPIN_UP, readings_on(day))
            return [flow] if ends_month(span[-1]) else []

        return [partial(launched, span) for span in spans]

    def _save(self, flow: Array) -> None:
        self.monthly.append(cupy.asnumpy(flow))
        print(f"day {len(self.monthly) * MONTH}: mean flow {self.monthly[-1].mean():.2f} mm")

    def form(self, plan: Plan) -> Run:
        stretches, is_counted = self._stretches(plan), plan.unroll or "graph-while" in plan

        def run() -> None:
            held: list[Array] = []
            if is_counted:
                self.counter.reset()
            for stretch in stretches:
                for flow in stretch():
                    held.append(flow.copy()) if plan.every == 0 else self._save(flow)
            for flow in held:
                self._save(flow)

        return run

    def result(self) -> list[Array]:
        return [np.array(self.monthly), *map(cupy.asnumpy, (self.error, *self.stores))]


PROGRAM = Catchment.program()
