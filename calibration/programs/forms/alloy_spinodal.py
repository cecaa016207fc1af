"""Two large stencils a step, which cannot be fused, and a sum for a print after every 50."""

from numba import cuda

from calibration.programs.cuda_c import cooperative
from calibration.programs.forms.accepted import GRAPH, LAUNCHER, accept
from calibration.programs.forms.between_readbacks import Fetch, fetcher, steps_then_fetch
from calibration.programs.forms.numba_loops import Call
from calibration.programs.forms.plans import DEPENDENT, WITHOUT_NUMBAS_LAUNCHES, Forms, Plan, graphs
from calibration.programs.program import Run
from calibration.programs.scripts import alloy_spinodal as script
from calibration.runtime import blocks_that_fit
from calibration.runtime.driver import Array

N, DT, STEPS, CHECK_EVERY = script.N, script.DT, script.STEPS, script.CHECK_EVERY
KAPPA, MOBILITY, laplacian = script.KAPPA, script.MOBILITY, script.laplacian
BLOCK, GRID = (32, 4, 2), (N // 32, N // 4, N // 2)
COLUMNS, TILES = ((N // 16, N // 16), (16, 16)), GRID[0] * GRID[1] * GRID[2]

IN_CUDA_C = f"""
#include <cooperative_groups.h>
constexpr int N = {N}, STEPS = {CHECK_EVERY}, TILES = {TILES}, ACROSS = {GRID[0]}, DOWN = {GRID[1]};
constexpr double DT = {DT}, KAPPA = {KAPPA}, MOBILITY = {MOBILITY};
"""
IN_CUDA_C += """
struct Cell {
    int i, j, k;
    __device__ Cell(int tile)
        : i(tile / (ACROSS * DOWN) * blockDim.z + threadIdx.z), j(tile / ACROSS % DOWN * blockDim.y + threadIdx.y),
          k(tile % ACROSS * blockDim.x + threadIdx.x) {}
    __device__ int at(int di = 0, int dj = 0, int dk = 0) const {
        return ((i + di + N) % N * N + (j + dj + N) % N) * N + (k + dk + N) % N;
    }
    __device__ double laplacian(const float* f) const {
        return f[at(1)] + f[at(-1)] + f[at(0, 1)] + f[at(0, -1)] + f[at(0, 0, 1)] + f[at(0, 0, -1)] - 6.0 * f[at()];
    }
};

extern "C" __global__ void anneal(float* c, float* mu) {
    auto grid = cooperative_groups::this_grid();
    for (int step = 0; step < STEPS; step++) {
        for (int tile = blockIdx.x; tile < TILES; tile += gridDim.x) {
            const Cell cell(tile);
            const float here = c[cell.at()];
            mu[cell.at()] = here * here * here - here - KAPPA * cell.laplacian(c);
        }
        grid.sync();
        for (int tile = blockIdx.x; tile < TILES; tile += gridDim.x) {
            const Cell cell(tile);
            c[cell.at()] += DT * MOBILITY * cell.laplacian(mu);
        }
        grid.sync();
    }
}
"""


@cuda.jit(device=True, forceinline=True)
def cell_in(tile: int) -> tuple[int, int, int]:
    """This thread's cell in one block of the script's grid."""
    return (
        tile // (GRID[0] * GRID[1]) * BLOCK[2] + cuda.threadIdx.z,
        tile // GRID[0] % GRID[1] * BLOCK[1] + cuda.threadIdx.y,
        tile % GRID[0] * BLOCK[0] + cuda.threadIdx.x,
    )


@cuda.jit
def anneal(c: Array, mu: Array) -> None:
    grid = cuda.cg.this_grid()
    for _ in range(CHECK_EVERY):
        for tile in range(cuda.blockIdx.x, TILES, cuda.gridDim.x):
            i, j, k = cell_in(tile)
            mu[i, j, k] = c[i, j, k] ** 3 - c[i, j, k] - KAPPA * laplacian(c, i, j, k)
        grid.sync()
        for tile in range(cuda.blockIdx.x, TILES, cuda.gridDim.x):
            i, j, k = cell_in(tile)
            c[i, j, k] += DT * MOBILITY * laplacian(mu, i, j, k)
        grid.sync()


class Alloy(Forms):
    names = (
        *graphs(10),
        *graphs(10, after=DEPENDENT),
        "graph-while",
        *WITHOUT_NUMBAS_LAUNCHES,
    )

    def __init__(self) -> None:
        super().__init__()
        self.c = self.state(script.quench())
        self.mu, self.energy = cuda.device_array_like(self.c), cuda.device_array((N, N))
        self.energies: list[float] = []

    @staticmethod
    def tolerance(plan: Plan) -> float:
        return 1e-4 if "persistent" in plan else 1e-6

    def reset(self) -> None:
        super().reset()
        self.energies = []

    def _note(self, energy: Array) -> None:
        self.energies.append(energy.sum() / N**3)
        print(f"step {len(self.energies) * CHECK_EVERY}: free energy {self.energies[-1]:.7f}")

    def _plain(self) -> None:
        c, mu, energy = self.c, self.mu, self.energy
        for step in range(STEPS):
            script.chemical_potential[GRID, BLOCK](c, mu)
            script.diffuse[GRID, BLOCK](c, mu, DT)
            if (step + 1) % CHECK_EVERY == 0:
                script.column_energy[COLUMNS](c, energy)
                self._note(energy.copy_to_host())

    def _energies(self, plan: Plan) -> Fetch:
        c, mu, last = self.c, self.mu, Call(script.column_energy, *COLUMNS, (self.c, self.energy))
        if "persistent" in plan and plan.launcher:
            launch = cooperative(IN_CUDA_C, "anneal", (TILES,), BLOCK, (c, mu))
            fetch = fetcher(plan, self.stream, self.energy, [last])
            return lambda: (launch(), fetch())[1]
        if "persistent" in plan:
            steps = Call(anneal, blocks_that_fit(anneal, TILES, BLOCK, c, mu), BLOCK, (c, mu))
            return fetcher(plan, self.stream, self.energy, [steps, last])
        step = [
            Call(script.chemical_potential, GRID, BLOCK, (c, mu)),
            Call(script.diffuse, GRID, BLOCK, (c, mu, DT)),
        ]
        return steps_then_fetch(plan, self.stream, step, CHECK_EVERY, self.energy, [last])

    def form(self, plan: Plan) -> Run:
        accept(
            plan, [f"?{DEPENDENT}", GRAPH], [f"graph-while|{LAUNCHER}"], ["?launcher:to=cuda", "persistent"]
        )
        if plan.is_plain:
            return self._plain
        energies = self._energies(plan)

        def run() -> None:
            for _ in range(STEPS // CHECK_EVERY):
                self._note(energies())

        return run

    def result(self) -> list[Array]:
        return [*self.energies, self.c.copy_to_host()]


PROGRAM = Alloy.program()
