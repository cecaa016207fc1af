"""Two small kernels, and a test in every step for which the host takes the largest value of a whole array.

A loop on the card finds that value with one block, and logs it for the prints.
"""

from typing import Any

import numpy as np
from numba import cuda, float64

from calibration.programs.cuda_c import cooperative
from calibration.programs.forms.numba_loops import Call, Convergence, Loop, Looping, reader
from calibration.programs.forms.packed_calls import Transfer, from_compiled_code
from calibration.programs.forms.plans import DEPENDENT, WITHOUT_NUMBAS_LAUNCHES, Forms, Plan, rarer_tests
from calibration.programs.program import THREADS, Run
from calibration.programs.scripts import bracket_truss as script
from calibration.programs.threads import MOST_WARPS, WARP, WHOLE_WARP
from calibration.runtime import as_device_function
from calibration.runtime.driver import Array

MOST_STEPS, GOAL, PRINT_EVERY = script.MAX_STEPS, script.TOLERANCE_N, 200
JOINTS, BARS = len(script.joints), len(script.ends)
bar_forces, move_joints = map(as_device_function, (script.bar_forces, script.move_joints))

IN_CUDA_C = f"""
#include <cooperative_groups.h>
constexpr int JOINTS = {JOINTS}, BARS = {BARS}, MOST_STEPS = {MOST_STEPS};
constexpr double DAMPING = {script.DAMPING}, GOAL = {GOAL};
"""
IN_CUDA_C += """
extern "C" __global__ void relax(double* xy, const long long* ends, const double* rest, const double* stiffness,
                                 double* pull, double* velocity, const int* bars_at, const double* signs,
                                 const double* load, const double* mass, const bool* is_free, double* residual,
                                 double* worsts, long long* done) {
    auto grid = cooperative_groups::this_grid();
    __shared__ double of_warps[32];
    const int me = blockIdx.x * blockDim.x + threadIdx.x, all = gridDim.x * blockDim.x;
    for (int step = 0; step < MOST_STEPS; step++) {
        for (int b = me; b < BARS; b += all) {
            const int from = ends[2 * b], to = ends[2 * b + 1];
            double dx = xy[2 * to] - xy[2 * from], dy = xy[2 * to + 1] - xy[2 * from + 1];
            double length = sqrt(dx * dx + dy * dy), tension = stiffness[b] * (length - rest[b]);
            pull[2 * b] = tension * dx / length;
            pull[2 * b + 1] = tension * dy / length;
        }
        grid.sync();
        for (int j = me; j < JOINTS; j += all) {
            for (int axis = 0; axis < 2 && is_free[j]; axis++) {
                const int at = 2 * j + axis;
                double force = load[at];
                for (int k = 8 * j; k < 8 * j + 8; k++) force += signs[k] * pull[2 * bars_at[k] + axis];
                velocity[at] = DAMPING * velocity[at] + force / mass[j];
                xy[at] += velocity[at];
                residual[at] = force;
            }
        }
        grid.sync();
        if (blockIdx.x == 0) {
            double worst = 0;
            for (int at = me; at < 2 * JOINTS; at += blockDim.x) worst = fmax(worst, fabs(residual[at]));
            for (int by = 16; by; by /= 2) worst = fmax(worst, __shfl_down_sync(0xFFFFFFFF, worst, by));
            if (me % 32 == 0) of_warps[me / 32] = worst;
            __syncthreads();
            if (me == 0) {
                for (int warp = 1; warp < blockDim.x / 32; warp++) worst = fmax(worst, of_warps[warp]);
                worsts[step] = worst;
                done[0] = step + 1;
            }
        }
        grid.sync();
        if (worsts[step] < GOAL) break;
    }
}
"""


@cuda.jit(device=True, inline="always")
def block_worst(residual: Array) -> Any:
    """The largest magnitude, in the block's first thread."""
    of_warps, worst = cuda.shared.array(MOST_WARPS, float64), 0.0
    for joint in range(cuda.threadIdx.x, JOINTS, THREADS):
        worst = max(worst, abs(residual[joint, 0]), abs(residual[joint, 1]))
    for distance in (16, 8, 4, 2, 1):
        worst = max(worst, cuda.shfl_down_sync(WHOLE_WARP, worst, distance))
    if cuda.threadIdx.x % WARP == 0:
        of_warps[cuda.threadIdx.x // WARP] = worst
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        for warp in range(1, MOST_WARPS):
            worst = max(worst, of_warps[warp])
    return worst


@cuda.jit
def log_worst(residual: Array, gauge: Array, worsts: Array, counter: Array) -> None:
    worst = block_worst(residual)
    if cuda.threadIdx.x == 0:
        gauge[0] = worsts[counter[0]] = worst


@cuda.jit
def relax(of_bars: tuple[Array, ...], of_joints: tuple[Array, ...], worsts: Array, done: Array) -> None:
    grid = cuda.cg.this_grid()
    for step in range(MOST_STEPS):
        bar_forces(*of_bars)
        grid.sync()
        move_joints(*of_joints)
        grid.sync()
        if cuda.blockIdx.x == 0:
            worst = block_worst(of_joints[8])
            if cuda.threadIdx.x == 0:
                worsts[step], done[0] = worst, step + 1
        grid.sync()
        if worsts[step] < GOAL:
            break


def report(step: int, worst: float) -> None:
    print(f"step {step}: out of balance by {worst:.3g} N")


class Bracket(Forms):
    names = (
        "graph",
        "fewer-syncs:every=25",
        *rarer_tests(10, 25, 50, then=["graph", f"{DEPENDENT} + graph", "launcher:to=cuda"]),
        "graph-while",
        *WITHOUT_NUMBAS_LAUNCHES,
    )

    def __init__(self) -> None:
        super().__init__()
        self.xy, self.pull = self.state(script.joints), self.state(np.zeros((BARS, 2)))
        velocity, self.residual = (self.state(np.zeros((JOINTS, 2))) for _ in range(2))
        fixed = script.d_bars_at, script.d_signs, script.d_load, script.d_mass, script.d_free
        of_bars = self.xy, script.d_ends, script.d_rest, script.d_stiffness, self.pull
        of_joints = self.xy, velocity, self.pull, *fixed, self.residual
        self.calls = (
            Call(script.bar_forces, script.bar_blocks, 64, of_bars),
            Call(script.move_joints, script.joint_blocks, 64, of_joints),
        )
        self.arrays = *of_bars, velocity, *fixed, self.residual

    @staticmethod
    def tolerance(plan: Plan) -> float:
        # The test passes while the bracket still has a thousandth of its sag to go, and further steps make up some.
        return 1e-3 if plan.every else 1e-6

    def _on_card(self, plan: Plan, worsts: Array) -> Looping:
        if "graph-while" in plan:
            gauge = cuda.device_array(1)

            def counted(_: int, counter: Array) -> list[Call]:
                return [*self.calls, Call(log_worst, 1, THREADS, (self.residual, gauge, worsts, counter))]

            test = Convergence(gauge, GOAL, bool)
            return Loop(self.stream, MOST_STEPS, lambda _: self.calls, counted=counted, test=test).form(plan)
        done, blocks = cuda.to_device(np.zeros(1, np.int64)), script.bar_blocks
        launch: Run = (
            cooperative(IN_CUDA_C, "relax", (blocks,), (THREADS,), (*self.arrays, worsts, done))
            if plan.launcher
            else Call(relax, blocks, THREADS, (*(one.arguments for one in self.calls), worsts, done)).launch
        )
        return lambda: (launch(), int(done.copy_to_host()[0]))[1]

    def _on_host(self, plan: Plan) -> Looping:
        read, stride = reader(self.residual, plan), plan.stride
        fetch = Transfer(np.zeros((JOINTS, 2)), self.residual)

        def reached(done: int) -> bool:
            worst = np.abs(fetch.target if plan.launcher == "cuda" else read()).max()
            if (done - stride) % PRINT_EVERY == 0:
                report(done - 1, worst)
            return bool(worst < GOAL)

        if plan.launcher != "cuda":
            test = Convergence(self.residual, GOAL, reached)
            return Loop(self.stream, MOST_STEPS, lambda _: self.calls, test=test).form(plan)
        steps = from_compiled_code(self.stream, [*self.calls * stride, fetch])

        def loop() -> int:
            for done in range(stride, MOST_STEPS + 1, stride):
                steps(None)
                if reached(done):
                    break
            return done

        return loop

    def form(self, plan: Plan) -> Run:
        if "graph-while" not in plan and "persistent" not in plan:
            return self._on_host(plan)
        worsts = cuda.device_array(MOST_STEPS)
        loop = self._on_card(plan, worsts)

        def run() -> None:
            done, logged = loop(), worsts.copy_to_host()
            for step in range(0, done, PRINT_EVERY):
                report(step, logged[step])

        return run

    def result(self) -> list[Array]:
        return [self.xy.copy_to_host() - script.joints, self.pull.copy_to_host()]


PROGRAM = Bracket.program()
