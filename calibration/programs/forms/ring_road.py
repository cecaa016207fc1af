"""Three small launches a step, and a readback for a print after every 250.

The accelerations read the car ahead, so they cannot be fused with the kernel that moves it.
"""

import numpy as np
from numba import cuda

from calibration.programs.cuda_c import cooperative
from calibration.programs.forms.accepted import GRAPH, LAUNCHER, accept
from calibration.programs.forms.between_readbacks import Fetch, fetcher, steps_then_fetch
from calibration.programs.forms.numba_loops import Call
from calibration.programs.forms.plans import DEPENDENT, WITHOUT_NUMBAS_LAUNCHES, Forms, Plan
from calibration.programs.program import Run
from calibration.programs.scripts import ring_road as script
from calibration.runtime import as_device_function
from calibration.runtime.driver import Array, CudaKernel

CARS, DT, STEPS, REPORT = script.CARS, script.DT, script.STEPS, script.REPORT
BLOCKS, BLOCK = (CARS + 127) // 128, 128
accelerations, advance, burn_fuel = map(
    as_device_function, (script.accelerations, script.advance, script.burn_fuel)
)

IN_CUDA_C = f"""
#include <cooperative_groups.h>
constexpr int CARS = {CARS}, REPORT = {REPORT};
constexpr double DT = {DT}, ROAD = {script.ROAD}, CAR_LENGTH = {script.CAR_LENGTH}, MIN_GAP = {script.MIN_GAP};
constexpr double A_MAX = {script.A_MAX}, B_COMFORT = {script.B_COMFORT};
"""
IN_CUDA_C += """
extern "C" __global__ void drive(double* x, double* v, const double* v_wish, const double* headway, double* a,
                                 double* fuel) {
    auto grid = cooperative_groups::this_grid();
    const int me = blockIdx.x * blockDim.x + threadIdx.x, all = gridDim.x * blockDim.x;
    for (int step = 0; step < REPORT; step++) {
        for (int i = me; i < CARS; i += all) {
            const int ahead = (i + 1) % CARS;
            double gap = x[ahead] - x[i] - CAR_LENGTH + (ahead == 0 ? ROAD : 0.0);
            double closing = v[i] * (v[i] - v[ahead]) / (2.0 * sqrt(A_MAX * B_COMFORT));
            double near = (MIN_GAP + fmax(0.0, v[i] * headway[i] + closing)) / fmax(gap, 0.1);
            double fast = v[i] / v_wish[i];
            a[i] = A_MAX * (1.0 - fast * fast * (fast * fast) - near * near);
        }
        grid.sync();
        for (int i = me; i < CARS; i += all) {
            double v_new = fmax(0.0, v[i] + a[i] * DT);
            x[i] += 0.5 * (v[i] + v_new) * DT;
            v[i] = v_new;
        }
        if (!FUSED) grid.sync();
        for (int i = me; i < CARS; i += all) {
            double power = 0.27 * v[i] + 0.00067 * v[i] * v[i] * v[i] + 1.4 * a[i] * v[i];
            fuel[i] += (0.375 + 0.09 * fmax(power, 0.0)) * DT;
        }
        grid.sync();
    }
}
"""


@cuda.jit
def advance_and_burn(x: Array, v: Array, a: Array, fuel: Array, dt: float) -> None:
    advance(x, v, a, dt)
    burn_fuel(v, a, fuel, dt)


@cuda.jit
def drive(x: Array, v: Array, v_wish: Array, headway: Array, a: Array, fuel: Array, is_fused: bool) -> None:
    grid = cuda.cg.this_grid()
    for _ in range(REPORT):
        accelerations(x, v, v_wish, headway, a)
        grid.sync()
        advance(x, v, a, DT)
        if not is_fused:
            grid.sync()
        burn_fuel(v, a, fuel, DT)
        grid.sync()


def report(step: int, speed: Array) -> None:
    print(f"t={step * DT:5.0f} s  mean {speed.mean():.2f} m/s  slow {(speed < 5).sum()}")


class Traffic(Forms):
    names = (
        "fuse",
        "graph",
        "graph:unroll=10",
        "fuse + graph",
        f"{DEPENDENT} + graph",
        f"fuse + {DEPENDENT} + graph",
        "graph-while",
        "fuse + graph-while",
        *WITHOUT_NUMBAS_LAUNCHES,
    )

    def __init__(self) -> None:
        super().__init__()
        self.arrays = tuple(map(self.state, (*script.make_traffic(), np.zeros(CARS), np.zeros(CARS))))

    def _plain(self) -> None:
        x, v, v_wish, headway, a, fuel = self.arrays
        for step in range(1, STEPS + 1):
            script.accelerations[BLOCKS, BLOCK](x, v, v_wish, headway, a)
            script.advance[BLOCKS, BLOCK](x, v, a, DT)
            script.burn_fuel[BLOCKS, BLOCK](v, a, fuel, DT)
            if step % REPORT == 0:
                report(step, v.copy_to_host())

    def _speeds(self, plan: Plan) -> Fetch:
        (x, v, v_wish, headway, a, fuel), fused = self.arrays, "fuse" in plan
        if "persistent" in plan and plan.launcher:
            source = f"constexpr bool FUSED = {int(fused)};{IN_CUDA_C}"
            launch = cooperative(source, "drive", (BLOCKS,), (BLOCK,), self.arrays)
            return lambda: (launch(), v.copy_to_host())[1]
        if "persistent" in plan:
            return fetcher(plan, self.stream, v, [Call(drive, BLOCKS, BLOCK, (*self.arrays, fused))])
        stages: list[tuple[CudaKernel, tuple[object, ...]]] = [
            (script.accelerations, (x, v, v_wish, headway, a))
        ]
        stages += (
            [(advance_and_burn, (x, v, a, fuel, DT))]
            if fused
            else [(script.advance, (x, v, a, DT)), (script.burn_fuel, (v, a, fuel, DT))]
        )
        step = [Call(kernel, BLOCKS, BLOCK, arguments) for kernel, arguments in stages]
        return steps_then_fetch(plan, self.stream, step, REPORT, v)

    def form(self, plan: Plan) -> Run:
        accept(
            plan,
            ["?fuse", f"?{DEPENDENT}", GRAPH],
            ["?fuse", f"?graph-while|{LAUNCHER}"],
            ["?fuse", "?launcher:to=cuda", "persistent"],
        )
        if plan.is_plain:
            return self._plain
        speeds = self._speeds(plan)

        def run() -> None:
            for step in range(REPORT, STEPS + 1, REPORT):
                report(step, speeds())

        return run

    def result(self) -> list[Array]:
        return [self.arrays[place].copy_to_host() for place in (0, 1, 5)]


PROGRAM = Traffic.program()
