"""Four independent vessels. NumPy draws the particles of each, and then two launches a step take the step's number.

The two kernels have different grids and a sum lies between them, so they cannot be fused. With `allocate-once`,
`graph` holds all the steps of a vessel, and the uploads keep it from holding more. Any other `unroll` counts steps.
A form with fixed arguments and no `allocate-once` copies each vessel's new arrays into its own.
"""

import math
from collections.abc import Callable

import numpy as np
from numba import cuda

from calibration.programs.cuda_c import cooperative
from calibration.programs.forms.accepted import GRAPH, LAUNCHER, STREAMS, accept
from calibration.programs.forms.numba_loops import Call, Loop
from calibration.programs.forms.packed_calls import from_compiled_code
from calibration.programs.forms.plans import DEPENDENT, ONCE, QUIET, Forms, Plan
from calibration.programs.program import Run
from calibration.programs.scripts.unseen import tablet_dissolution as script
from calibration.runtime import as_device_function, blocks_that_fit, cupy_kernel, flat_arguments
from calibration.runtime.driver import Array, Stream

PARTICLES, STEPS, MEDIANS = script.N_PARTICLES, script.N_STEPS, script.MEDIANS_UM
BLOCKS, BLOCK = (PARTICLES + 255) // 256, 256
dissolve, carry_forward = map(as_device_function, (script.dissolve, script.carry_forward))
# Takes the total volume, and issues all the steps.
Steps = Callable[[float], object]
# Takes the radii and their total volume, and returns the curve on the card, which may not be finished yet.
Vessel = Callable[[Array, float], Array]

IN_CUDA_C = f"""
#include <cooperative_groups.h>
constexpr int PARTICLES = {PARTICLES}, STEPS = {STEPS};
constexpr double DT = {script.DT}, DIFFUSION = {script.DIFFUSION}, DENSITY = {script.DENSITY};
constexpr double SOLUBILITY = {script.SOLUBILITY}, FULL_DOSE = {script.FULL_DOSE};
"""
IN_CUDA_C += """
extern "C" __global__ void all_steps(double* radius, double* released, const double* volume) {
    auto grid = cooperative_groups::this_grid();
    const int me = blockIdx.x * blockDim.x + threadIdx.x, all = gridDim.x * blockDim.x;
    const double total = volume[0];
    for (int step = 0; step < STEPS; step++) {
        for (int i = me; i < PARTICLES; i += all) {
            const double r = radius[i];
            if (r > 0) {
                const double driving = SOLUBILITY - FULL_DOSE * released[step], layer = fmin(r, 30.0);
                const double r_new = sqrt(fmax(r * r - 2 * DT * DIFFUSION * driving / DENSITY * r / layer, 0.0));
                radius[i] = r_new;
                atomicAdd(released + step + 1, (r * r * r - r_new * r_new * r_new) / total);
            }
        }
        grid.sync();
        if (me == 0) released[step + 1] += released[step];
        grid.sync();
    }
}
"""


@cuda.jit
def dissolve_stored(radius: Array, released: Array, step: int, volume: Array) -> None:
    dissolve(radius, released, step, volume[0])


@cuda.jit
def dissolve_counted(radius: Array, released: Array, counter: Array, i: int, volume: Array) -> None:
    dissolve(radius, released, counter[0] + i, volume[0])


@cuda.jit
def carry_counted(released: Array, counter: Array, i: int) -> None:
    carry_forward(released, counter[0] + i)


@cuda.jit
def all_steps(radius: Array, released: Array, total: float) -> None:
    """Each stride hands the script's kernel the particles that are left."""
    grid = cuda.cg.this_grid()
    for step in range(STEPS):
        first = 0
        while first < PARTICLES:
            dissolve(radius[first:], released, step, total)
            first += cuda.gridsize(1)
        grid.sync()
        carry_forward(released, step)
        grid.sync()


def launch_steps(stream: Stream, radius: Array, released: Array, total: float) -> None:
    for step in range(STEPS):
        script.dissolve[BLOCKS, BLOCK, stream](radius, released, step, total)
        script.carry_forward[1, 1, stream](released, step)


def from_cupy(radius: Array, released: Array) -> Steps:
    first, both = cupy_kernel(script.dissolve, radius, released, 0, 1.0), flat_arguments(radius, released)
    second, curve = cupy_kernel(script.carry_forward, released, 0), flat_arguments(released)

    def steps(total: float) -> None:
        for step in range(STEPS):
            first((BLOCKS,), (BLOCK,), (*both, step, total))
            second((1,), (1,), (*curve, step))

    return steps


def with_stored_volume(plan: Plan, stream: Stream, radius: Array, released: Array) -> Steps:
    volume = cuda.device_array(1)

    def calls(step: int) -> list[Call]:
        first = Call(dissolve_stored, BLOCKS, BLOCK, (radius, released, step, volume))
        return [first, Call(script.carry_forward, 1, 1, (released, step))]

    def counted(i: int, counter: Array) -> list[Call]:
        first = Call(dissolve_counted, BLOCKS, BLOCK, (radius, released, counter, i, volume))
        return [first, Call(carry_counted, 1, 1, (released, counter, i))]

    if "persistent" in plan:
        launch = cooperative(IN_CUDA_C, "all_steps", (BLOCKS,), (BLOCK,), (radius, released, volume))
    else:
        unroll = STEPS if ONCE in plan and plan.unroll <= len(MEDIANS) else plan.unroll
        inner = Plan([*plan.options, f"graph:unroll={unroll}"]) if plan.unroll else plan
        launch = Loop(stream, STEPS, calls, counted=counted).form(inner)
    return lambda total: (volume.copy_to_device(np.array([total]), stream), launch())


def with_fixed_arrays(plan: Plan, stream: Stream, radius: Array, released: Array) -> Steps:
    if "persistent" in plan or not plan.launcher:
        return with_stored_volume(plan, stream, radius, released)
    if plan.launcher == "cupy":
        return from_cupy(radius, released)
    calls: list[Call] = []
    for step in range(STEPS):
        calls.append(Call(script.dissolve, BLOCKS, BLOCK, (radius, released, step, np.inf)))
        calls.append(Call(script.carry_forward, 1, 1, (released, step)))
    return from_compiled_code(stream, calls)


def vessel_in(plan: Plan, stream: Stream) -> Vessel:
    kept = cuda.device_array(PARTICLES), cuda.device_array(STEPS + 1)
    is_fixed = plan.unroll or plan.launcher or "graph-while" in plan
    steps = with_fixed_arrays(plan, stream, *kept) if is_fixed else None
    is_one_kernel = "persistent" in plan and not steps
    blocks = blocks_that_fit(all_steps, BLOCKS, BLOCK, *kept, 1.0) if is_one_kernel else 0

    def upload(array: Array, start: Array) -> Array:
        source = start if ONCE in plan else cuda.to_device(start, stream)
        if ONCE not in plan and not steps:
            return source
        array.copy_to_device(source, stream)
        return array

    def vessel(radii: Array, total: float) -> Array:
        radius, released = map(upload, kept, (radii, np.zeros(STEPS + 1)))
        if steps:
            steps(total)
        elif is_one_kernel:
            all_steps[blocks, BLOCK, stream](radius, released, total)
        else:
            launch_steps(stream, radius, released, total)
        return released

    return vessel


class Powder(Forms):
    names = (
        ONCE,
        QUIET,
        *(
            f"{ONCE} + {more}"
            for more in (
                "graph",
                "graph:unroll=10",
                f"{QUIET} + graph",
                f"{QUIET} + {DEPENDENT} + graph",
                "graph-while",
                "persistent",
                "launcher:to=cuda + persistent",
                "launcher:to=cupy",
                "launcher:to=cuda",
                f"{QUIET} + streams:count=4",
                f"{QUIET} + streams:count=2 + graph",
                f"{QUIET} + streams:count=4 + graph",
            )
        ),
    )

    def __init__(self) -> None:
        super().__init__()
        self.log = self.state(np.zeros((len(MEDIANS), STEPS + 1)))
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.random, self.curves = np.random.default_rng(21), list[Array]()

    @staticmethod
    def tolerance(plan: Plan) -> float:
        # The atomics add in any order.
        return 1e-9

    def _draw(self, median: float) -> tuple[Array, float]:
        radii = self.random.lognormal(math.log(median / 2), 0.4, PARTICLES)
        return radii, float((radii**3).sum())

    def _plain(self) -> None:
        for median in MEDIANS:
            radii, total = self._draw(median)
            radius, released = cuda.to_device(radii), cuda.to_device(np.zeros(STEPS + 1))
            for step in range(STEPS):
                script.dissolve[BLOCKS, BLOCK](radius, released, step, total)
                script.carry_forward[1, 1](released, step)
            self.curves.append(released.copy_to_host())

    def _streams(self, plan: Plan) -> list[Stream]:
        if "streams" in plan:
            return [cuda.stream() for _ in MEDIANS[: plan.options["streams"].get("count", 4)]]
        is_captured = plan.unroll or "graph-while" in plan or plan.launcher == "cuda"
        return [self.stream if is_captured else 0]

    def form(self, plan: Plan) -> Run:
        common, streams = (f"?{ONCE}", r"?fewer-syncs:every=\d+"), f"?{STREAMS}"
        accept(
            plan,
            [*common, streams],
            [*common, streams, f"?{DEPENDENT}", GRAPH],
            [*common, f"graph-while|{LAUNCHER}"],
            [*common, "?launcher:to=cuda", "persistent"],
        )
        if plan.is_plain:
            return self._plain
        lanes = [(stream, vessel_in(plan, stream)) for stream in self._streams(plan)]
        rows, every = [self.log[number] for number in range(len(MEDIANS))], plan.every

        def run() -> None:
            for number, median in enumerate(MEDIANS):
                stream, vessel = lanes[number % len(lanes)]
                released = vessel(*self._draw(median))
                if every is None:
                    self.curves.append(released.copy_to_host())
                    continue
                rows[number].copy_to_device(released, stream)
                if every and (number + 1) % every == 0:
                    cuda.synchronize()
            if every is not None:
                self.curves = list(self.log.copy_to_host())

        return run

    def result(self) -> list[Array]:
        return [np.array(self.curves)]


PROGRAM = Powder.program()
