"""An iterative solver: Jacobi's method on a banded system, with the residual read back in every iteration."""

from functools import partial

import numpy as np
from numba import cuda, float32

from calibration.programs import loops
from calibration.programs.cuda_c import cooperative
from calibration.programs.program import THREADS, Program, Run, Variant, blocks_for
from calibration.programs.threads import advance, block_sum
from calibration.runtime import (
    IN_ORDER,
    TAIL,
    as_device_function,
    blocks_that_fit,
    declare_launch,
    link_children,
)
from calibration.runtime.driver import Array

# The matrix has DIAGONAL on its diagonal and -1 at these distances on either side.
BANDS = (1, 7, 49)
DIAGONAL = np.float32(6.25)
SQUARED_TOLERANCE = 1e-12


@cuda.jit(device=True, forceinline=True)
def residual_at(row: int, x: Array, b: Array) -> Array:
    value = b[row] - DIAGONAL * x[row]
    for distance in BANDS:
        if row >= distance:
            value += x[row - distance]
        if row + distance < x.size:
            value += x[row + distance]
    return value


@cuda.jit
def residual(x: Array, b: Array, r: Array) -> None:
    row = cuda.grid(1)
    while row < x.size:
        r[row] = residual_at(row, x, b)
        row = advance(row, cuda.gridsize(1))


@cuda.jit
def squares(r: Array, sums: Array) -> None:
    mine = float32(0)
    row = cuda.grid(1)
    while row < r.size:
        mine += r[row] * r[row]
        row = advance(row, cuda.gridsize(1))
    mine = block_sum(mine)
    if cuda.threadIdx.x == 0:
        sums[cuda.blockIdx.x] = mine


@cuda.jit
def total(sums: Array, norm: Array) -> None:
    mine = float32(0)
    block = cuda.threadIdx.x
    while block < sums.size:
        mine += sums[block]
        block = advance(block, THREADS)
    mine = block_sum(mine)
    if cuda.threadIdx.x == 0:
        norm[0] = mine


@cuda.jit
def correct(x: Array, r: Array) -> None:
    row = cuda.grid(1)
    while row < x.size:
        x[row] += r[row] / DIAGONAL
        row = advance(row, cuda.gridsize(1))


class System(loops.Loop):
    """The tolerance is tight enough that every form runs to the limit of `iterations`."""

    goal = SQUARED_TOLERANCE

    def __init__(self, unknowns: int, iterations: int) -> None:
        super().__init__(iterations)
        self.blocks = blocks_for(unknowns)
        self.b = cuda.to_device(self.random.random(unknowns, np.float32))
        self.x = self.state(np.zeros(unknowns, np.float32))
        self.r = cuda.device_array(unknowns, np.float32)
        self.sums = cuda.device_array(self.blocks, np.float32)
        self.gauge_on_host = cuda.pinned_array(1, np.float32)

    def iterate(self) -> None:
        residual[self.blocks, THREADS, self.stream](self.x, self.b, self.r)
        squares[self.blocks, THREADS, self.stream](self.r, self.sums)
        total[1, THREADS, self.stream](self.sums, self.gauge)
        correct[self.blocks, THREADS, self.stream](self.x, self.r)

    def result(self) -> list[Array]:
        return [self.x.copy_to_host(), self.gauge.copy_to_host()]


@cuda.jit
def residual_and_squares(x: Array, b: Array, r: Array, sums: Array) -> None:
    mine = float32(0)
    row = cuda.grid(1)
    while row < x.size:
        r[row] = value = residual_at(row, x, b)
        mine += value * value
        row = advance(row, cuda.gridsize(1))
    mine = block_sum(mine)
    if cuda.threadIdx.x == 0:
        sums[cuda.blockIdx.x] = mine


def iterate_fused(system: System) -> None:
    residual_and_squares[system.blocks, THREADS, system.stream](system.x, system.b, system.r, system.sums)
    total[1, THREADS, system.stream](system.sums, system.gauge)
    correct[system.blocks, THREADS, system.stream](system.x, system.r)


residual_stage, squares_stage, total_stage, correct_stage = map(
    as_device_function, (residual, squares, total, correct)
)


@cuda.jit
def solve(x: Array, b: Array, r: Array, sums: Array, norm: Array, iterations: int) -> None:
    grid = cuda.cg.this_grid()
    for _ in range(iterations):
        residual_stage(x, b, r)
        grid.sync()
        squares_stage(r, sums)
        grid.sync()
        if cuda.blockIdx.x == 0:
            total_stage(sums[: cuda.gridDim.x], norm)
        grid.sync()
        correct_stage(x, r)
        grid.sync()
        if norm[0] <= SQUARED_TOLERANCE:
            break


def persistent(system: System) -> Run:
    """The whole loop in one cooperative kernel, with a barrier where a kernel used to end."""
    arguments = system.x, system.b, system.r, system.sums, system.gauge, system.iterations
    blocks = blocks_that_fit(solve, system.blocks, THREADS, *arguments)
    return lambda: solve[blocks, THREADS, system.stream](*arguments)


SOLVE_IN_C = f"""
#include <cooperative_groups.h>
__device__ float block_sum(float value) {{
    __shared__ float of_warps[32];
    for (int distance = 16; distance; distance /= 2) value += __shfl_down_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0)
        for (int warp = 1; warp < blockDim.x / 32; warp++) value += of_warps[warp];
    return value;
}}
extern "C" __global__ void solve(float* x, float* b, float* r, float* sums, float* norm, int size, int iterations) {{
    cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    const int first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
    const int bands[] = {{{", ".join(map(str, BANDS))}}};
    for (int iteration = 0; iteration < iterations; iteration++) {{
        for (int row = first; row < size; row += stride) {{
            float value = b[row] - {DIAGONAL}f * x[row];
            for (int distance : bands) {{
                if (row >= distance) value += x[row - distance];
                if (row + distance < size) value += x[row + distance];
            }}
            r[row] = value;
        }}
        grid.sync();
        float mine = 0;
        for (int row = first; row < size; row += stride) mine += r[row] * r[row];
        mine = block_sum(mine);
        if (threadIdx.x == 0) sums[blockIdx.x] = mine;
        grid.sync();
        if (blockIdx.x == 0) {{
            mine = 0;
            for (int block = threadIdx.x; block < gridDim.x; block += blockDim.x) mine += sums[block];
            mine = block_sum(mine);
            if (threadIdx.x == 0) *norm = mine;
        }}
        grid.sync();
        for (int row = first; row < size; row += stride) x[row] += r[row] / {DIAGONAL}f;
        grid.sync();
        if (*norm <= {SQUARED_TOLERANCE}f) break;
    }}
}}
"""


def persistent_in_c(system: System) -> Run:
    arrays = system.x, system.b, system.r, system.sums, system.gauge
    counts = np.int32(system.x.size), np.int32(system.iterations)
    return cooperative(SOLVE_IN_C, "solve", (system.blocks,), (THREADS,), (*arrays, *counts))


launch_residual = declare_launch("residual", "float32[::1], float32[::1], float32[::1]")
launch_squares = declare_launch("squares", "float32[::1], float32[::1]")
launch_total = declare_launch("total", "float32[::1], float32[::1]")
launch_correct = declare_launch("correct", "float32[::1], float32[::1]")
launch_control = declare_launch("control", "float32[::1], " * 5 + "int64")


@cuda.jit
def control(x: Array, b: Array, r: Array, sums: Array, norm: Array, iterations_left: int) -> None:
    # A kernel cannot wait for its children, but its tail launch sees what they wrote.
    if norm[0] <= SQUARED_TOLERANCE:
        return
    launch_residual(sums.size, THREADS, IN_ORDER, x, b, r)
    launch_squares(sums.size, THREADS, IN_ORDER, r, sums)
    launch_total(1, THREADS, IN_ORDER, sums, norm)
    launch_correct(sums.size, THREADS, IN_ORDER, x, r)
    if iterations_left > 1:
        launch_control(1, 1, TAIL, x, b, r, sums, norm, iterations_left - 1)


def device_loop(system: System) -> Run:
    """A one-thread kernel launches an iteration, then itself."""
    children = {
        launch_residual: residual,
        launch_squares: squares,
        launch_total: total,
        launch_correct: correct,
        launch_control: control,
    }
    start = link_children(control, children)
    arguments = system.x, system.b, system.r, system.sums, system.gauge, system.iterations
    return lambda: start[1, 1, system.stream](*arguments)


PROGRAM = Program(
    problem=System,
    sizes={
        "small": (6_000, 40),
        "medium": (700_000, 40),
        "large": (12_000_000, 40),
        "held back": (3_000_000, 40),
    },
    plain=partial(loops.fewer_syncs, every=1),
    variants=[
        *loops.WITH_A_TEST,
        Variant(["fuse"], lambda system: loops.fewer_syncs(system, 1, partial(iterate_fused, system))),
        Variant(
            ["fuse", "graph"], lambda system: loops.graph(system, iterate=partial(iterate_fused, system))
        ),
        Variant(
            ["fewer-syncs:every=10", "fuse", "graph"],
            lambda system: loops.graph(system, 10, iterate=partial(iterate_fused, system)),
        ),
        Variant(
            ["fuse", "graph-while"], lambda system: loops.graph_while(system, partial(iterate_fused, system))
        ),
        Variant(["persistent"], persistent),
        Variant(["launcher:to=cuda", "persistent"], persistent_in_c),
        Variant(["device-loop"], device_loop, children=lambda system: 5 * system.iterations),
    ],
)
