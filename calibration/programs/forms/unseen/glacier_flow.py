"""Two small stencils a step, which cannot be fused, swapped buffers, and a readback for a print after every 400.

That readback is the only wait, and stays. So `fewer-syncs` changes nothing.
"""

import numpy as np
from numba import cuda

from calibration.programs.cuda_c import cooperative
from calibration.programs.forms.accepted import GRAPH, LAUNCHER, accept
from calibration.programs.forms.between_readbacks import Fetch, fetcher
from calibration.programs.forms.numba_loops import Call, Loop
from calibration.programs.forms.plans import DEPENDENT, QUIET, WITHOUT_NUMBAS_LAUNCHES, Forms, Plan, graphs
from calibration.programs.program import Run
from calibration.programs.scripts.unseen import glacier_flow as script
from calibration.runtime import as_device_function
from calibration.runtime.driver import Array

NX, NY, DX, DT, STEPS = script.NX, script.NY, script.DX, script.DT, script.N_STEPS
# It is even, so each print finds the ice in the first buffer.
REPORT = 400
GRID, BLOCK = ((NY + 15) // 16, (NX + 15) // 16), (16, 16)
diffusivity, update_thickness = map(as_device_function, (script.diffusivity, script.update_thickness))

IN_CUDA_C = f"""
#include <cooperative_groups.h>
constexpr int NX = {NX}, NY = {NY}, REPORT = {REPORT};
constexpr double DX = {DX}, DT = {DT}, GAMMA = {script.GAMMA}, ELA = {script.ELA}, D_MAX = {script.D_MAX};
"""
IN_CUDA_C += """
extern "C" __global__ void flow(const double* bed, double* h, double* next, double* d) {
    auto grid = cooperative_groups::this_grid();
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    const int first = blockIdx.y * blockDim.y + threadIdx.y, all = gridDim.y * blockDim.y;
    for (int step = 0; step < REPORT; step++) {
        for (int j = first; i < NY - 1 && j < NX - 1; j += all) {
            const int at = i * NX + j;
            double s00 = bed[at] + h[at], s01 = bed[at + 1] + h[at + 1];
            double s10 = bed[at + NX] + h[at + NX], s11 = bed[at + NX + 1] + h[at + NX + 1];
            double sx = (s01 + s11 - s00 - s10) / (2 * DX), sy = (s10 + s11 - s00 - s01) / (2 * DX);
            double thick = 0.25 * (h[at] + h[at + NX] + h[at + 1] + h[at + NX + 1]), square = thick * thick;
            d[i * (NX - 1) + j] = fmin(GAMMA * (thick * (square * square)) * (sx * sx + sy * sy), D_MAX);
        }
        grid.sync();
        for (int j = first; 0 < i && i < NY - 1 && j < NX - 1; j += all) {
            if (j == 0) continue;
            const int at = i * NX + j, here = i * (NX - 1) + j, below = here - (NX - 1);
            double s = bed[at] + h[at];
            double east = (d[here] + d[below]) * (bed[at + 1] + h[at + 1] - s);
            double west = (d[here - 1] + d[below - 1]) * (bed[at - 1] + h[at - 1] - s);
            double north = (d[here] + d[here - 1]) * (bed[at + NX] + h[at + NX] - s);
            double south = (d[below] + d[below - 1]) * (bed[at - NX] + h[at - NX] - s);
            double balance = fmin(0.007 * (s - ELA), 2.0);
            next[at] = fmax(h[at] + DT * (0.5 * (east + west + north + south) / (DX * DX) + balance), 0.0);
        }
        grid.sync();
        double* old = h;
        h = next;
        next = old;
    }
}
"""


@cuda.jit(max_registers=80)  # So that the script's whole grid is on an H100 at once.
def flow(bed: Array, h: Array, new: Array, d: Array) -> None:
    grid = cuda.cg.this_grid()
    for _ in range(REPORT):
        diffusivity(bed, h, d)
        grid.sync()
        update_thickness(bed, h, d, new)
        grid.sync()
        h, new = new, h


class IceCap(Forms):
    names = (
        *graphs(10, 100),
        *graphs(10, 100, after=DEPENDENT),
        "graph-while",
        *WITHOUT_NUMBAS_LAUNCHES,
    )

    def __init__(self) -> None:
        super().__init__()
        self.bed, self.d = cuda.to_device(script.make_bed()), cuda.device_array((NY - 1, NX - 1))
        self.h, self.new = (self.state(np.zeros((NY, NX))) for _ in range(2))
        self.volumes: list[float] = []

    def reset(self) -> None:
        super().reset()
        self.volumes = []

    def _report(self, step: int, ice: Array) -> None:
        self.volumes.append(ice.sum() * DX**2 / 1e9)
        print(f"year {step * DT:5.0f}: {self.volumes[-1]:8.2f} km3")

    def _plain(self) -> None:
        bed, h, new, d = self.bed, self.h, self.new, self.d
        for step in range(1, STEPS + 1):
            script.diffusivity[GRID, BLOCK](bed, h, d)
            script.update_thickness[GRID, BLOCK](bed, h, d, new)
            h, new = new, h
            if step % REPORT == 0:
                self._report(step, h.copy_to_host())

    def _ice(self, plan: Plan) -> Fetch:
        """Plain `graph` holds all the work between two readbacks."""
        arrays = bed, h, new, d = self.bed, self.h, self.new, self.d
        orders = [
            [
                Call(script.diffusivity, GRID, BLOCK, (bed, before, d)),
                Call(script.update_thickness, GRID, BLOCK, (bed, before, d, after)),
            ]
            for before, after in ((h, new), (new, h))
        ]
        if plan.unroll == 1 or plan.unroll >= REPORT:
            return fetcher(plan, self.stream, h, [*orders[0], *orders[1]] * (REPORT // 2))
        steps: Run
        if "persistent" not in plan:
            steps = Loop(self.stream, REPORT, lambda i: orders[i % 2], period=2).form(plan)
        elif plan.launcher:
            steps = cooperative(IN_CUDA_C, "flow", GRID, BLOCK, arrays)
        else:
            steps = Call(flow, GRID, BLOCK, arrays).launch
        fetch = fetcher(plan, self.stream, h)
        return lambda: (steps(), fetch())[1]

    def form(self, plan: Plan) -> Run:
        accept(
            plan,
            [f"?{QUIET}", f"?{DEPENDENT}", GRAPH],
            [f"?{QUIET}", f"graph-while|{LAUNCHER}"],
            ["?launcher:to=cuda", "persistent"],
        )
        if plan.is_plain:
            return self._plain
        ice = self._ice(plan)

        def run() -> None:
            for step in range(REPORT, STEPS + 1, REPORT):
                self._report(step, ice())

        return run

    def result(self) -> list[Array]:
        return [np.array(self.volumes), self.h.copy_to_host()]


PROGRAM = IceCap.program()
