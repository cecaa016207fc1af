"""The pivot is the loop's index, so a graph of less than the whole loop needs a counter on the card."""

import sys

import numpy as np
from numba import cuda

from calibration.programs.cuda_c import cooperative
from calibration.programs.forms.numba_loops import Call, Loop
from calibration.programs.forms.plans import DEPENDENT, WITHOUT_NUMBAS_LAUNCHES, Forms, Plan, graphs
from calibration.programs.program import Run
from calibration.programs.scripts import floyd as script
from calibration.runtime import as_device_function, blocks_that_fit
from calibration.runtime.driver import Array

SIZE = int(sys.argv[1])
relax = as_device_function(script.relax)


@cuda.jit
def relax_counted(d: Array, counter: Array, k: int) -> None:
    relax(d, counter[0] + k)


@cuda.jit
def all_pivots(d: Array) -> None:
    grid = cuda.cg.this_grid()
    for k in range(d.shape[0]):
        j, i = cuda.grid(2)
        while i < d.shape[0]:
            via = d[i, k] + d[k, j]
            if via < d[i, j]:
                d[i, j] = via
            i += cuda.gridsize(2)[1]
        grid.sync()


ALL_PIVOTS_IN_C = """
#include <cooperative_groups.h>
extern "C" __global__ void all_pivots(float* d, int n) {
    cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    for (int k = 0; k < n; k++) {
        for (int i = blockIdx.y * blockDim.y + threadIdx.y; i < n; i += gridDim.y * blockDim.y) {
            float via = d[i * n + k] + d[k * n + j];
            if (via < d[i * n + j]) d[i * n + j] = via;
        }
        grid.sync();
    }
}
"""


class Floyd(Forms):
    names = (
        *graphs(10, 32, 100, SIZE),
        *graphs(10, 32, 100, after=DEPENDENT)[1:],
        "graph-while",
        *WITHOUT_NUMBAS_LAUNCHES,
    )

    def __init__(self) -> None:
        super().__init__()
        self.d = self.state(script.make(SIZE))

    def form(self, plan: Plan) -> Run:
        d, grid, block = self.d, script.grid_for(SIZE), script.BLOCK
        if plan.is_plain:
            return lambda: script.solve(d)
        if "persistent" in plan and plan.launcher:
            return cooperative(ALL_PIVOTS_IN_C, "all_pivots", grid, block, (d, np.int32(SIZE)))
        if "persistent" in plan:
            rows = blocks_that_fit(all_pivots, grid[0] * grid[1], block, d) // grid[0]
            return Call(all_pivots, (grid[0], rows), block, (d,)).launch
        return Loop(
            self.stream,
            SIZE,
            lambda k: [Call(script.relax, grid, block, (d, k))],
            counted=lambda k, counter: [Call(relax_counted, grid, block, (d, counter, k))],
        ).form(plan)

    def result(self) -> list[Array]:
        return [self.d.copy_to_host()]


PROGRAM = Floyd.program()
