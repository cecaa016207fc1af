"""The rewrites of an uneven loop that makes one or two sums, and whose data are any tuple of arguments."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, float64, int64

from calibration.programs import row_forms
from calibration.programs.forms.numba_loops import Call, clear
from calibration.programs.forms.plans import Plan
from calibration.programs.program import THREADS, Program, Variant, blocks_for
from calibration.programs.row_children import CLAIMED, WARPS_DONE
from calibration.programs.row_forms import FIXED_GRID, HIGH_HALF, PIECE, warp_sum
from calibration.programs.threads import MOST_WARPS, WARP, WHOLE_WARP
from calibration.runtime import FIRE_AND_FORGET, IN_ORDER, declare_launch, link_children
from calibration.runtime.driver import Array, CudaKernel

REWRITES = ("spread", "work-list", "flatten", "device-children")


class Body(NamedTuple):
    """`item(row, entry, data)` gives two terms, and `finish(row, first, second, data)` uses their sums.

    Both are device functions. If `is_single`, the second term is 0 and `finish` only stores the first sum, so
    atomics can go straight to the result.
    """

    item: Any
    finish: Any
    data_types: str
    is_single: bool = False


@cache
def _kernels(body: Body) -> dict[str, CudaKernel]:
    item, finish, data_types, is_single = body
    types = f"int64[::1], Tuple(({data_types})), float64[::1], float64[::1]"
    launch = declare_launch("long_row", f"{types}, int64, int64")
    launch_many = declare_launch("long_rows", f"{types}, int64[:, ::1], int64")

    @cuda.jit(device=True, forceinline=True)
    def strided(row: int, start: int, end: int, stride: int, data: Any) -> tuple[float, float]:
        first = second = 0.0
        for entry in range(start, end, stride):
            one, other = item(row, entry, data)
            first, second = first + one, second + other
        return first, second

    @cuda.jit(device=True, forceinline=True)
    def over_warp(row: int, start: int, end: int, stride: int, data: Any) -> tuple[float, float]:
        first, second = strided(row, start, end, stride, data)
        return warp_sum(first), 0.0 if is_single else warp_sum(second)

    @cuda.jit(device=True, forceinline=True)
    def add(row: int, first: float, second: float, firsts: Array, seconds: Array) -> None:
        cuda.atomic.add(firsts, row, first)
        if not is_single:
            cuda.atomic.add(seconds, row, second)

    @cuda.jit(device=True, forceinline=True)
    def piece(
        starts: Array, data: Any, firsts: Array, seconds: Array, row: int, number: int, size: int
    ) -> None:
        start = starts[row] + number * size
        mine, end = start + cuda.threadIdx.x, min(start + size, starts[row + 1])
        first, second = over_warp(row, mine, end, cuda.blockDim.x, data)
        if cuda.threadIdx.x % WARP == 0 and mine < end:
            add(row, first, second, firsts, seconds)

    @cuda.jit(device=True, forceinline=True)
    def pieces_of_long_row(starts: Array, firsts: Array, seconds: Array, most: int, size: int) -> int:
        """0 unless this thread's row is long. Then its sums are zeroed."""
        row = cuda.grid(1)
        if row >= firsts.size or starts[row + 1] - starts[row] <= most:
            return 0
        firsts[row] = 0
        if not is_single:
            seconds[row] = 0
        return int(starts[row + 1] - starts[row] + size - 1) // size

    @cuda.jit(device=True, forceinline=True)
    def short_row(starts: Array, data: Any, firsts: Array, seconds: Array) -> None:
        row = cuda.grid(1)
        if row < firsts.size:
            firsts[row], second = strided(row, starts[row], starts[row + 1], 1, data)
            if not is_single:
                seconds[row] = second

    @cuda.jit
    def warp(starts: Array, data: Any) -> None:
        row, lane = cuda.grid(1) // WARP, cuda.threadIdx.x % WARP
        if row < starts.size - 1:
            first, second = over_warp(row, starts[row] + lane, starts[row + 1], WARP, data)
            if lane == 0:
                finish(row, first, second, data)

    @cuda.jit
    def block(starts: Array, data: Any) -> None:
        of_warps = cuda.shared.array((2, MOST_WARPS), float64)
        row, lane = int64(cuda.blockIdx.x), cuda.threadIdx.x
        first, second = over_warp(row, starts[row] + lane, starts[row + 1], THREADS, data)
        if lane % WARP == 0:
            of_warps[0, lane // WARP], of_warps[1, lane // WARP] = first, second
        cuda.syncthreads()
        if lane == 0:
            for other in range(1, MOST_WARPS):
                first, second = first + of_warps[0, other], second + of_warps[1, other]
            finish(row, first, second, data)

    @cuda.jit
    def work_or_list(
        starts: Array, data: Any, firsts: Array, seconds: Array, listed: Array, count: Array, most: int
    ) -> None:
        pieces = pieces_of_long_row(starts, firsts, seconds, most, PIECE)
        if pieces:
            place = cuda.atomic.add(count, 0, pieces)
            for number in range(pieces):
                listed[place + number, 0], listed[place + number, 1] = cuda.grid(1), number
        else:
            short_row(starts, data, firsts, seconds)

    @cuda.jit
    def listed_pieces(
        starts: Array, data: Any, firsts: Array, seconds: Array, listed: Array, count: Array
    ) -> None:
        for place in range(cuda.blockIdx.x, count[0], cuda.gridDim.x):
            piece(starts, data, firsts, seconds, int64(listed[place, 0]), listed[place, 1], PIECE)

    @cuda.jit
    def child(starts: Array, data: Any, firsts: Array, seconds: Array, row: int, size: int) -> None:
        piece(starts, data, firsts, seconds, row, cuda.blockIdx.x, size)

    @cuda.jit
    def work_or_launch(
        starts: Array,
        data: Any,
        firsts: Array,
        seconds: Array,
        most: int,
        threads: int,
        size: int,
        order: int,
    ) -> None:
        blocks = pieces_of_long_row(starts, firsts, seconds, most, size)
        if blocks:
            launch(blocks, threads, order, starts, data, firsts, seconds, cuda.grid(1), size)
        else:
            short_row(starts, data, firsts, seconds)

    @cuda.jit
    def shared_child(
        starts: Array, data: Any, firsts: Array, seconds: Array, listed: Array, size: int
    ) -> None:
        """Each line of `listed` holds a row and its first block, in rising order of block."""
        low, high, mine = 0, len(listed), cuda.blockIdx.x
        while high - low > 1:
            middle = (low + high) >> 1
            low, high = (middle, high) if listed[middle, 1] <= mine else (low, middle)
        piece(starts, data, firsts, seconds, listed[low, 0], mine - listed[low, 1], size)

    @cuda.jit
    def work_or_gather(
        starts: Array,
        data: Any,
        firsts: Array,
        seconds: Array,
        most: int,
        threads: int,
        size: int,
        order: int,
        lists: Array,
        counters: Array,
    ) -> None:
        """The last warp of each group of rows launches its child, and clears the group's counters."""
        row, warps = cuda.grid(1), lists.shape[1] // WARP
        group, blocks = row // lists.shape[1], pieces_of_long_row(starts, firsts, seconds, most, size)
        if blocks:
            before = cuda.atomic.add(counters, (group, CLAIMED), HIGH_HALF + blocks)
            place = before // HIGH_HALF
            lists[group, place, 0], lists[group, place, 1] = row, before % HIGH_HALF
            cuda.threadfence()
        cuda.syncwarp()
        if row % WARP == 0 and cuda.atomic.add(counters, (group, WARPS_DONE), 1) == warps - 1:
            counters[group, WARPS_DONE] = 0
            claimed = cuda.atomic.exch(counters, (group, CLAIMED), 0)
            if claimed:
                listed = lists[group][: claimed // HIGH_HALF]
                launch_many(claimed % HIGH_HALF, threads, order, starts, data, firsts, seconds, listed, size)
        if not blocks:
            short_row(starts, data, firsts, seconds)

    @cuda.jit
    def items(
        starts: Array, data: Any, firsts: Array, seconds: Array, offsets: Array, owners: Array, count: Array
    ) -> None:
        number, all_items, lane = int64(cuda.grid(1)), count[0] % HIGH_HALF, cuda.threadIdx.x % WARP
        while number - lane < all_items:
            low, high = 0, offsets.size
            while high - low > 1:
                middle = (low + high) >> 1
                low, high = (middle, high) if offsets[middle] <= number else (low, middle)
            row, first, second = int64(-1), 0.0, 0.0
            if number < all_items:
                row = owners[low // THREADS] * THREADS + low % THREADS
                first, second = item(row, starts[row] + number - offsets[low], data)
            for distance in (1, 2, 4, 8, 16):
                one = cuda.shfl_down_sync(WHOLE_WARP, first, distance)
                other = 0.0 if is_single else cuda.shfl_down_sync(WHOLE_WARP, second, distance)
                if cuda.shfl_down_sync(WHOLE_WARP, row, distance) == row and lane + distance < WARP:
                    first, second = first + one, second + other
            is_first = cuda.shfl_up_sync(WHOLE_WARP, row, 1) != row
            if row >= 0 and (is_first or lane == 0):
                add(row, first, second, firsts, seconds)
            number += cuda.gridsize(1)

    @cuda.jit
    def finish_rows(data: Any, firsts: Array, seconds: Array) -> None:
        """Also zeroes the second sums, which `flatten`'s prefix sum does not."""
        row = cuda.grid(1)
        if row < firsts.size:
            finish(row, firsts[row], seconds[row], data)
            seconds[row] = 0

    kernels = warp, block, work_or_list, listed_pieces, items, finish_rows
    return {kernel.py_func.__name__: kernel for kernel in kernels} | {
        "parent": cache(lambda: link_children(work_or_launch, {launch: child})),
        "gathering_parent": cache(lambda: link_children(work_or_gather, {launch_many: shared_child})),
    }


def is_shared_out(plan: Plan) -> bool:
    return any(name in plan for name in REWRITES)


def _rows_in_a_group(aggregate: str, rows: int, threads: int) -> int:
    return {"none": 1, "warp": WARP, "block": threads, "grid": -(-rows // threads) * threads}[aggregate]


def with_pending_limits(program: Program, lengths: Callable[[Any], Sequence[Array]], threads: int) -> Program:
    """Tells each form with children the most that one launch has. `lengths(problem)` gives each launch's rows."""

    def most(options: dict[str, Any], problem: Any) -> int:
        def count(rows: Array) -> int:
            group = _rows_in_a_group(options.get("aggregate", "none"), len(rows), threads)
            return len(np.unique(np.flatnonzero(rows > options.get("threshold", 1024)) // group))

        return max(map(count, lengths(problem)))

    def told(variant: Variant) -> Variant:
        options = Plan(variant.rewrites).options.get("device-children")
        return variant if options is None else replace(variant, children=partial(most, options))

    return replace(program, variants=list(map(told, program.variants)))


class SharedRows:
    """The launches that replace one in which each thread, in blocks of `threads`, loops over its row.

    `result` is where a body with a single sum stores it.
    """

    def __init__(self, plan: Plan, body: Body, starts: Array, threads: int) -> None:
        self.plan, self.body, self.kernels, self.starts = plan, body, _kernels(body), starts
        self.rows = rows = starts.size - 1
        self.shape = -(-rows // threads), threads
        self.firsts, self.seconds = (cuda.to_device(np.zeros(rows)) for _ in range(2))
        self.listed = cuda.device_array((rows + int(starts[rows]) // PIECE, 2), np.int32)
        self.offsets = cuda.device_array(blocks_for(rows) * THREADS, np.int32)
        self.owners, self.count = (
            cuda.device_array(blocks_for(rows), np.int32),
            cuda.device_array(1, np.int64),
        )

    def calls(self, data: tuple[Any, ...], result: Array = None) -> list[Call]:
        if "spread" in self.plan:
            over = self.plan.options["spread"].get("over", "warp")
            blocks = blocks_for(WARP * self.rows) if over == "warp" else self.rows
            return [Call(self.kernels[over], blocks, THREADS, (self.starts, data))]
        if self.body.is_single:
            return self._summing((self.starts, data, result, result))
        sums = data, self.firsts, self.seconds
        return [*self._summing((self.starts, *sums)), Call(self.kernels["finish_rows"], *self.shape, sums)]

    def _parent(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Call:
        block, (blocks, threads) = options.get("block", THREADS), self.shape
        order = IN_ORDER if options.get("stream") == "null" else FIRE_AND_FORGET
        arguments += (options.get("threshold", 1024), block, block * options.get("coarsen", 1), order)
        group = _rows_in_a_group(options.get("aggregate", "none"), self.rows, threads)
        if group == 1:
            return Call(self.kernels["parent"](), blocks, threads, arguments)
        groups = blocks * threads // group
        lists = (
            cuda.device_array((groups, group, 2), np.int64),
            cuda.to_device(np.zeros((groups, 2), np.int64)),
        )
        return Call(self.kernels["gathering_parent"](), blocks, threads, (*arguments, *lists))

    def _summing(self, arguments: tuple[Any, ...]) -> list[Call]:
        kernels, options, restart = self.kernels, self.plan.options, Call(clear, 1, 1, (self.count,))
        if "device-children" in options:
            return [self._parent(arguments, options["device-children"])]
        if "work-list" in options:
            arguments += (self.listed, self.count)
            return [
                restart,
                Call(
                    kernels["work_or_list"],
                    *self.shape,
                    (*arguments, options["work-list"].get("threshold", 256)),
                ),
                Call(kernels["listed_pieces"], FIXED_GRID, THREADS, arguments),
            ]
        numbering = self.offsets, self.owners, self.count
        return [
            restart,
            Call(
                row_forms._prefix_sum, blocks_for(self.rows), THREADS, (self.starts, arguments[2], *numbering)
            ),
            Call(kernels["items"], FIXED_GRID, THREADS, (*arguments, *numbering)),
        ]
