"""The rewrites of an uneven loop that makes one or two sums, and whose data are any tuple of arguments."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, float64, int64

from calibration.programs import row_forms
from calibration.programs.forms.numba_loops import Call, clear
from calibration.programs.forms.plans import Plan
from calibration.programs.program import THREADS, blocks_for
from calibration.programs.row_forms import FIXED_GRID, HIGH_HALF, PIECE, warp_sum
from calibration.programs.threads import MOST_WARPS, WARP, WHOLE_WARP
from calibration.runtime import FIRE_AND_FORGET, declare_launch, link_children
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
    launch = declare_launch(
        "long_row", f"int64[::1], Tuple(({data_types})), float64[::1], float64[::1], int64"
    )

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
        first, second = over_warp(row, mine, end, THREADS, data)
        if cuda.threadIdx.x % WARP == 0 and mine < end:
            add(row, first, second, firsts, seconds)

    @cuda.jit(device=True, forceinline=True)
    def left_over(starts: Array, data: Any, firsts: Array, seconds: Array, most: int) -> int:
        """Sums this thread's row if it is short. Otherwise zeroes its sums and returns its length."""
        row = cuda.grid(1)
        if row >= firsts.size:
            return 0
        start, end = starts[row], starts[row + 1]
        first, second = strided(row, start, end if end - start <= most else start, 1, data)
        firsts[row] = first
        if not is_single:
            seconds[row] = second
        return end - start if end - start > most else 0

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
        pieces = (left_over(starts, data, firsts, seconds, most) + PIECE - 1) // PIECE
        if pieces:
            place = cuda.atomic.add(count, 0, pieces)
            for number in range(pieces):
                listed[place + number, 0], listed[place + number, 1] = cuda.grid(1), number

    @cuda.jit
    def listed_pieces(
        starts: Array, data: Any, firsts: Array, seconds: Array, listed: Array, count: Array
    ) -> None:
        for place in range(cuda.blockIdx.x, count[0], cuda.gridDim.x):
            piece(starts, data, firsts, seconds, int64(listed[place, 0]), listed[place, 1], PIECE)

    @cuda.jit
    def child(starts: Array, data: Any, firsts: Array, seconds: Array, row: int) -> None:
        piece(starts, data, firsts, seconds, row, cuda.blockIdx.x, THREADS)

    @cuda.jit
    def work_or_launch(starts: Array, data: Any, firsts: Array, seconds: Array, most: int) -> None:
        blocks = (left_over(starts, data, firsts, seconds, most) + THREADS - 1) // THREADS
        if blocks:
            launch(blocks, THREADS, FIRE_AND_FORGET, starts, data, firsts, seconds, cuda.grid(1))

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
    parent = cache(lambda: link_children(work_or_launch, {launch: child}))
    return {kernel.py_func.__name__: kernel for kernel in kernels} | {"parent": parent}


def is_shared_out(plan: Plan) -> bool:
    return any(name in plan for name in REWRITES)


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
            over = self.plan.options["spread"]["over"]
            blocks = blocks_for(WARP * self.rows) if over == "warp" else self.rows
            return [Call(self.kernels[over], blocks, THREADS, (self.starts, data))]
        if self.body.is_single:
            return self._summing((self.starts, data, result, result))
        sums = data, self.firsts, self.seconds
        return [*self._summing((self.starts, *sums)), Call(self.kernels["finish_rows"], *self.shape, sums)]

    def _summing(self, arguments: tuple[Any, ...]) -> list[Call]:
        kernels, options, restart = self.kernels, self.plan.options, Call(clear, 1, 1, (self.count,))
        if children := options.get("device-children"):
            return [Call(kernels["parent"](), *self.shape, (*arguments, children["threshold"]))]
        if listing := options.get("work-list"):
            arguments += (self.listed, self.count)
            return [
                restart,
                Call(kernels["work_or_list"], *self.shape, (*arguments, listing["threshold"])),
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
