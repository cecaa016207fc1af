"""Sight lines that end at the first obstacle, from a place that the host looks up, and a map every hundred stops.

No thread knows its line's length beforehand. So in `work-list` it walks as far as the threshold, and lists the rest.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numba import cuda, int64

from calibration.programs.forms.numba_loops import Call, clear, reader
from calibration.programs.forms.packed_calls import Transfer, from_compiled_code
from calibration.programs.forms.plans import DEPENDENT, Forms, Plan, graphs
from calibration.programs.forms.stretches import replayed
from calibration.programs.program import THREADS, Run, blocks_for
from calibration.programs.row_forms import FIXED_GRID
from calibration.programs.scripts import trail_viewshed as script
from calibration.programs.threads import WARP, WHOLE_WARP
from calibration.runtime import Counter, as_device_function
from calibration.runtime.driver import Array, CudaKernel

SIZE, STOPS, MAP_EVERY = script.SIZE, script.STOPS, 100
SHAPE = script.blocks, script.threads
line_of_sight, tally = map(as_device_function, (script.line_of_sight, script.tally))
# Runs the stops from this one to the next map, and returns that map.
Leg = Callable[[int], Array]


@cuda.jit
def look(row0: int, col0: int, eye: float, dem: Array, visible: Array) -> None:
    line_of_sight(dem, row0, col0, eye, visible)


@cuda.jit
def count(row0: int, col0: int, eye: float, visible: Array, seen: Array, nearest: Array) -> None:
    tally(visible, row0, col0, seen, nearest)


@cuda.jit
def look_and_count(
    row0: int, col0: int, eye: float, dem: Array, visible: Array, seen: Array, nearest: Array
) -> None:
    line_of_sight(dem, row0, col0, eye, visible)
    tally(visible, row0, col0, seen, nearest)


@cuda.jit(device=True, forceinline=True)
def sight_line(row0: int, col0: int, eye: float, dem: Array, row: int, col: int) -> tuple[Any, int]:
    """What `blocks_view` needs, and the line's steps."""
    d_row, d_col = row - row0, col - col0
    return (row0, col0, eye, d_row, d_col, dem[row, col] - eye), max(abs(d_row), abs(d_col))


@cuda.jit(device=True, forceinline=True)
def blocks_view(dem: Array, line: Any, t: float) -> Any:
    row0, col0, eye, d_row, d_col, rise = line
    return dem[int(row0 + t * d_row + 0.5), int(col0 + t * d_col + 0.5)] > eye + t * rise


@cuda.jit
def look_by_warps(row0: int, col0: int, eye: float, dem: Array, visible: Array) -> None:
    cell, lane = cuda.grid(1) // WARP, cuda.threadIdx.x % WARP
    if cell < SIZE * SIZE:
        row, col, seen = cell // SIZE, cell % SIZE, 1
        line, steps = sight_line(row0, col0, eye, dem, row, col)
        for first in range(1, steps, WARP):
            is_blocked = first + lane < steps and blocks_view(dem, line, (first + lane) / steps)
            if cuda.any_sync(WHOLE_WARP, is_blocked):
                seen = 0
                break
        if lane == 0:
            visible[row, col] = seen


@cuda.jit
def look_or_list(
    row0: int, col0: int, eye: float, dem: Array, visible: Array, listed: Array, length: Array, most: int
) -> None:
    col, row = cuda.grid(2)
    if row < SIZE and col < SIZE:
        line, steps = sight_line(row0, col0, eye, dem, row, col)
        for k in range(1, min(steps, most + 1)):
            if blocks_view(dem, line, k / steps):
                visible[row, col] = 0
                return
        visible[row, col] = 1
        if steps > most + 1:
            listed[cuda.atomic.add(length, 0, 1)] = row * SIZE + col


@cuda.jit
def look_at_listed(
    row0: int, col0: int, eye: float, dem: Array, visible: Array, listed: Array, length: Array, most: int
) -> None:
    for place in range(cuda.blockIdx.x, length[0], cuda.gridDim.x):
        row, col = listed[place] // SIZE, listed[place] % SIZE
        line, steps = sight_line(row0, col0, eye, dem, row, col)
        for k in range(most + 1 + cuda.threadIdx.x, steps, THREADS):
            if blocks_view(dem, line, k / steps):
                visible[row, col] = 0


@cache
def from_table(kernel: CudaKernel) -> CudaKernel:
    """The kernel with its first three arguments from a row of `trail`."""
    body = as_device_function(kernel)

    def at_counted_stop(trail: Array, counter: Array, i: int, rest: tuple[Any, ...]) -> None:
        stop = counter[0] + i
        body(int64(trail[stop, 0]), int64(trail[stop, 1]), trail[stop, 2], *rest)

    return cuda.jit(at_counted_stop)


@cuda.jit(max_registers=48)  # So that the script's whole grid is on an H100 at once.
def whole_leg(trail: Array, first: int, dem: Array, visible: Array, seen: Array, nearest: Array) -> None:
    grid = cuda.cg.this_grid()
    for stop in range(first, first + MAP_EVERY):
        row0, col0 = int64(trail[stop, 0]), int64(trail[stop, 1])
        line_of_sight(dem, row0, col0, trail[stop, 2], visible)
        grid.sync()
        tally(visible, row0, col0, seen, nearest)
        grid.sync()


def place_of(stop: int) -> tuple[int, int, float]:
    row, col = int(script.trail_rows[stop]), int(script.trail_cols[stop])
    return row, col, float(script.terrain[row, col]) + script.EYE_M


class Trail(Forms):
    names = (
        "fuse",
        *graphs(10),
        *graphs(10, after="fuse"),
        f"{DEPENDENT} + graph",
        f"fuse + {DEPENDENT} + graph",
        "graph-while",
        "fuse + graph-while",
        "persistent",
        "launcher:to=cupy",
        "launcher:to=cuda",
        "spread:over=warp",
        *(f"spread:over=warp + {then}" for then in ("graph", "launcher:to=cupy", "launcher:to=cuda")),
        *(f"work-list:threshold={most} + graph" for most in (32, 64, 128)),
    )

    def __init__(self) -> None:
        super().__init__()
        self.seen = self.state(np.zeros((SIZE, SIZE), np.int32))
        self.nearest = self.state(np.full((SIZE, SIZE), np.inf, np.float32))
        self.trail = cuda.to_device(np.array([place_of(stop) for stop in range(STOPS)]))
        self.listing = cuda.device_array(SIZE * SIZE, np.int32), cuda.to_device(np.zeros(1, np.int32))
        self.counter, self.covered = Counter(self.stream), list[float]()

    def _stages(self, plan: Plan) -> list[Call]:
        """One stop's launches, without the three arguments that say where it is."""
        looking, tallies = (script.d_dem, script.d_visible), (self.seen, self.nearest)
        counting = Call(count, *SHAPE, (script.d_visible, *tallies))
        if "fuse" in plan:
            return [Call(look_and_count, *SHAPE, (*looking, *tallies))]
        if "spread" in plan:
            return [Call(look_by_warps, blocks_for(WARP * SIZE * SIZE), THREADS, looking), counting]
        if "work-list" in plan:
            shared = *looking, *self.listing, plan.options["work-list"]["threshold"]
            rest = Call(look_at_listed, FIXED_GRID, THREADS, shared)
            return [Call(look_or_list, *SHAPE, shared), rest, counting]
        return [Call(look, *SHAPE, looking), counting]

    def _counted(self, plan: Plan, i: int) -> list[Call]:
        restart = [Call(clear, 1, 1, self.listing[1:])] if "work-list" in plan else []
        return restart + [
            Call(from_table(kernel), grid, block, (self.trail, self.counter.array, i, rest))
            for kernel, grid, block, rest in self._stages(plan)
        ]

    def _leg_calls(self, plan: Plan, first: int) -> list[Call]:
        places = map(place_of, range(first, first + MAP_EVERY))
        if "spread" in plan:
            stages = self._stages(plan)
            return [one._replace(arguments=(*place, *one.arguments)) for place in places for one in stages]
        return [
            one
            for row, col, eye in places
            for one in (
                Call(script.line_of_sight, *SHAPE, (script.d_dem, row, col, eye, script.d_visible)),
                Call(script.tally, *SHAPE, (script.d_visible, row, col, self.seen, self.nearest)),
            )
        ]

    def _from_numba(self, plan: Plan) -> Callable[[int], None]:
        dem, visible, seen, nearest = script.d_dem, script.d_visible, self.seen, self.nearest
        (blocks, threads), stages = SHAPE, self._stages(plan)

        def plain(first: int) -> None:
            for stop in range(first, first + MAP_EVERY):
                row, col, eye = place_of(stop)
                script.line_of_sight[blocks, threads](dem, row, col, eye, visible)
                script.tally[blocks, threads](visible, row, col, seen, nearest)

        def rewritten(first: int) -> None:
            for stop in range(first, first + MAP_EVERY):
                place = place_of(stop)
                for kernel, grid, block, rest in stages:
                    kernel[grid, block](*place, *rest)

        return plain if plan.is_plain else rewritten

    def _launching(self, plan: Plan) -> Callable[[int], object]:
        if "persistent" in plan:
            arrays = script.d_dem, script.d_visible, self.seen, self.nearest
            return lambda first: whole_leg[SHAPE](self.trail, first, *arrays)
        if plan.unroll or "graph-while" in plan:
            replay = replayed(plan, self.stream, self.counter, MAP_EVERY, partial(self._counted, plan))
            return lambda first: (first or self.counter.reset(), replay())  # type: ignore[func-returns-value]
        if plan.launcher == "cupy":
            firsts = range(0, STOPS, MAP_EVERY)
            packed = {first: [one.from_cupy() for one in self._leg_calls(plan, first)] for first in firsts}
            return lambda first: [launch() for launch in packed[first]]
        return self._from_numba(plan)

    def _leg(self, plan: Plan) -> Leg:
        if plan.launcher == "cuda":
            fetch = Transfer(np.zeros((SIZE, SIZE), np.int32), self.seen)
            legs = {
                first: from_compiled_code(self.stream, [*self._leg_calls(plan, first), fetch])
                for first in range(0, STOPS, MAP_EVERY)
            }
            return lambda first: (legs[first](None), fetch.target)[1]
        launch, read = self._launching(plan), reader(self.seen, plan)
        return lambda first: (launch(first), read())[1]

    def form(self, plan: Plan) -> Run:
        leg = self._leg(plan)

        def run() -> None:
            self.covered = []
            for first in range(0, STOPS, MAP_EVERY):
                self.covered.append(int(np.count_nonzero(leg(first))) / SIZE**2)
                print(f"stop {first + MAP_EVERY}: {self.covered[-1]:.1%} of the park seen so far")

        return run

    def result(self) -> list[Array]:
        nearest = np.nan_to_num(self.nearest.copy_to_host(), posinf=-1)
        return [np.array(self.covered), self.seen.copy_to_host(), nearest]


PROGRAM = Trail.program()
