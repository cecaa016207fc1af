"""Array expressions in CuPy that never wait, on each day's row of the sales and its weekday's part of the season.

`fuse` is `cupy.fuse` on a whole day. There is a graph for each weekday that one starts on, and a WHILE body is a week.
Unless a graph covers the whole loop, it first takes its days' sales by their numbers, which it advances on the card.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import product

import cupy
import numpy as np

from calibration.programs.forms.accepted import GRAPH, accept
from calibration.programs.forms.frameworks import cupy_graph, cupy_while
from calibration.programs.forms.plans import QUIET, Forms, Plan, graphs
from calibration.programs.program import Run
from calibration.programs.scripts.unseen import store_forecast_cupy as script
from calibration.runtime.driver import Array

WEEK = script.WEEK
DAYS = range(WEEK, script.N_DAYS)


def smooth(sold: Array, season: Array, level: Array, trend: Array, sse: Array, *rates: Array) -> None:
    alpha, beta, gamma = rates
    error = sold - (level + trend + season)
    sse += error**2
    level += trend
    level += alpha * error
    trend += alpha * beta * error
    season += gamma * error


class Stores(Forms):
    names = (
        *graphs(10, 32),
        "graph-while",
        "fuse",
        *graphs(10, 32, 100, len(DAYS), after="fuse"),
        "fuse + graph-while",
    )

    def __init__(self) -> None:
        super().__init__()
        self.sales = cupy.asarray(script.make_sales()[: script.N_DAYS])
        grid = np.array(list(product(script.ALPHAS, script.BETAS, script.GAMMAS)))
        self.rates = [cupy.asarray(column.reshape(-1, 1).copy()) for column in grid.T]
        first_week = self.sales[:WEEK].mean(axis=0)
        level = cupy.tile(first_week, (len(grid), 1))
        season = cupy.tile((self.sales[:WEEK] - first_week)[:, None, :], (1, len(grid), 1))
        self.start = [season, level, cupy.zeros_like(level), cupy.zeros_like(level)]
        self.kept = self.found = [one.copy() for one in self.start]
        self.fused, self.never = cupy.fuse(smooth), cupy.zeros(1)

    def reset(self) -> None:
        for now, start in zip(self.kept, self.start, strict=True):
            now[...] = start
        self.found = self.kept

    def _plain(self) -> None:
        sales, (season, level, trend, sse), (alpha, beta, gamma) = self.sales, self.kept, self.rates
        for day in DAYS:
            error = sales[day] - (level + trend + season[day % WEEK])
            sse += error**2
            level = level + trend + alpha * error
            trend = trend + alpha * beta * error
            season[day % WEEK] += gamma * error
        self.found = [season, level, trend, sse]

    def _days(self, plan: Plan) -> Callable[[Array, int], None]:
        """Takes the sales of some days in a row, and the weekday of the first."""
        update = self.fused if "fuse" in plan else smooth
        season, *others = *self.kept, *self.rates

        def days(sales: Array, weekday: int) -> None:
            for day in range(len(sales)):
                update(sales[day], season[(weekday + day) % WEEK], *others)

        return days

    def _counted(self, plan: Plan) -> Run:
        days, length = self._days(plan), plan.unroll or WEEK
        first_numbers = cupy.arange(DAYS.start, DAYS.start + length)
        numbers = first_numbers.copy()

        def next_days(weekday: int, count: int) -> Run:
            def issue() -> None:
                # Warming a graph up can pass the last day, and `take` then wraps round.
                days(self.sales.take(numbers[:count], axis=0), weekday)
                cupy.add(numbers, count, out=numbers)

            return issue

        if "graph-while" in plan:
            if len(DAYS) % WEEK:
                raise ValueError("the days must make up whole weeks")
            launches = [
                cupy_while(self.stream, next_days(0, WEEK), len(DAYS) // WEEK, lambda: self.never, -1.0)
            ]
        else:
            graph = cache(lambda weekday, count: cupy_graph(self.stream, next_days(weekday, count)))
            launches = [graph(first % WEEK, min(length, DAYS.stop - first)) for first in DAYS[::length]]

        def run() -> None:
            numbers[...] = first_numbers
            for launch in launches:
                launch()

        return run

    def form(self, plan: Plan) -> Run:
        accept(plan, [f"?{QUIET}", "?fuse", f"?{GRAPH}|graph-while"])
        if plan.is_plain:
            return self._plain
        if "graph-while" in plan or 0 < plan.unroll < len(DAYS):
            return self._counted(plan)
        whole = partial(self._days(plan), self.sales[WEEK:], 0)
        return cupy_graph(self.stream, whole) if plan.unroll else whole

    def result(self) -> list[Array]:
        return [one.get() for one in self.found]


PROGRAM = Stores.program()
