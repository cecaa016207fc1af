"""Four launches for each of twelve subsets, and then NumPy work on the whole image. Rays differ in length.

`fuse` joins the two kernels over rays, unless the rays are spread, and the two over pixels.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import cuda, float32

from calibration.programs.forms.accepted import LAUNCHER, SPREAD, accept
from calibration.programs.forms.between_readbacks import Fetch, fetcher
from calibration.programs.forms.numba_loops import Call, Loop
from calibration.programs.forms.plans import DEPENDENT, Forms, Plan
from calibration.programs.program import THREADS, Run, blocks_for
from calibration.programs.row_forms import warp_sum
from calibration.programs.scripts import pet_osem as script
from calibration.programs.threads import WARP, block_sum
from calibration.runtime import as_device_function
from calibration.runtime.driver import Array, CudaKernel

N, SUBSETS, VIEWS = script.N, script.SUBSETS, script.ANGLES // script.SUBSETS
RAYS = (math.ceil(N / 16), math.ceil(VIEWS / 16)), (16, 16)
PIXELS = (math.ceil(N / 16), math.ceil(N / 16)), (16, 16)
project, divide, backproject, multiply = map(
    as_device_function, (script.project, script.divide, script.backproject, script.multiply)
)


@cuda.jit
def project_and_divide(image: Array, angles: Array, subset: int, sino: Array, measured: Array) -> None:
    project(image, angles, subset, sino)
    divide(measured, subset, sino)


@cuda.jit
def backproject_and_multiply(
    sino: Array, angles: Array, subset: int, correction: Array, image: Array
) -> None:
    backproject(sino, angles, subset, correction)
    multiply(image, correction)


@cache
def spread_rays(lanes: int) -> CudaKernel:
    """`project`, with a warp or a block for each ray."""
    add_up = warp_sum if lanes == WARP else block_sum

    @cuda.jit
    def project_spread(image: Array, angles: Array, subset: int, sino: Array) -> None:
        ray, lane = cuda.grid(1) // lanes, cuda.threadIdx.x % lanes
        k, b = ray // N, ray % N
        if k < VIEWS:
            theta = angles[k * SUBSETS + subset]
            c, s = math.cos(theta), math.sin(theta)
            u = b - N / 2 + 0.5
            half = int(math.sqrt(max((N / 2 - 1) ** 2 - u * u, 0.0)))
            total = float32(0.0)
            for t in range(lane - half, half, lanes):
                total += image[int(N / 2 + u * s + t * c), int(N / 2 + u * c - t * s)]
            total = add_up(total)
            if lane == 0:
                sino[k, b] = total

    return project_spread


@cache
def with_counter(kernel: CudaKernel) -> CudaKernel:
    """The kernel with its subset, which stands between two tuples of arrays, taken from a counter."""
    body = as_device_function(kernel)

    def counted(before: Any, counter: Array, after: Any) -> None:
        body(*(before + (counter[0],) + after))  # noqa: RUF005 (Numba cannot unpack into a tuple)

    return cuda.jit(counted)


def reading_counter(call: Call, counter: Array) -> Call:
    for place, value in enumerate(call.arguments):
        if isinstance(value, int):
            arguments = call.arguments[:place], counter, call.arguments[place + 1 :]
            return Call(with_counter(call.kernel), call.grid, call.block, arguments)
    return call


class Scan(Forms):
    names = (
        "fuse",
        "graph",
        "fuse + graph",
        f"{DEPENDENT} + graph",
        "fuse + graph-while",
        "launcher:to=cuda",
        "spread:over=warp + graph",
        "spread:over=warp + graph-while",
        "spread:over=warp + launcher:to=cupy",
        "spread:over=warp + launcher:to=cuda",
        "spread:over=warp + fuse + graph",
        f"spread:over=warp + fuse + {DEPENDENT} + graph",
    )

    def __init__(self) -> None:
        super().__init__()
        self.angles, self.measured = map(cuda.to_device, script.make_scan())
        self.start = np.ones((N, N), np.float32)
        self.image = self.state(self.start)
        self.correction = cuda.device_array_like(self.image)
        self.sino, self.changes = cuda.device_array((VIEWS, N), np.float32), list[float]()

    @staticmethod
    def tolerance(plan: Plan) -> float:
        # Sums of single precision in another order, fed back 300 times.
        return 2e-3 if "spread" in plan else 1e-5

    def _plain(self) -> Array:
        image, angles, sino, correction = self.image, self.angles, self.sino, self.correction
        for subset in range(SUBSETS):
            script.project[RAYS](image, angles, subset, sino)
            script.divide[RAYS](self.measured, subset, sino)
            script.backproject[PIXELS](sino, angles, subset, correction)
            script.multiply[PIXELS](image, correction)
        return image.copy_to_host()

    def _subset(self, plan: Plan, subset: int) -> list[Call]:
        forward = self.image, self.angles, subset, self.sino
        back = self.sino, self.angles, subset, self.correction
        rays = [
            Call(script.project, *RAYS, forward),
            Call(script.divide, *RAYS, (self.measured, subset, self.sino)),
        ]
        if "spread" in plan:
            lanes = WARP if plan.options["spread"]["over"] == "warp" else THREADS
            rays[0] = Call(spread_rays(lanes), blocks_for(lanes * VIEWS * N), THREADS, forward)
        elif "fuse" in plan:
            rays = [Call(project_and_divide, *RAYS, (*forward, self.measured))]
        if "fuse" in plan:
            return [*rays, Call(backproject_and_multiply, *PIXELS, (*back, self.image))]
        last = Call(script.multiply, *PIXELS, (self.image, self.correction))
        return [*rays, Call(script.backproject, *PIXELS, back), last]

    def _iteration(self, plan: Plan) -> Fetch:
        if plan.is_plain:
            return self._plain
        if "graph-while" in plan:

            def counted(_: int, counter: Array) -> list[Call]:
                return [reading_counter(one, counter) for one in self._subset(plan, 0)]

            subsets = Loop(self.stream, SUBSETS, lambda i: self._subset(plan, i), counted=counted).form(plan)
            return lambda: (subsets(), self.image.copy_to_host())[1]
        calls = [one for subset in range(SUBSETS) for one in self._subset(plan, subset)]
        if not plan.launcher:
            return fetcher(plan, self.stream, self.image, calls)
        # The last image is still needed, so two on the host take turns.
        turns = [fetcher(plan, self.stream, self.image, calls) for _ in range(2)]
        return lambda: turns[len(self.changes) % 2]()

    def form(self, plan: Plan) -> Run:
        kernels = f"?{SPREAD}", "?fuse"
        # Unrolling the subsets whole is what `graph` does.
        whole = f"graph(:unroll={SUBSETS})?"
        accept(plan, [*kernels, f"?{DEPENDENT}", whole], [*kernels, f"?graph-while|{LAUNCHER}"])
        iteration = self._iteration(plan)

        def run() -> None:
            previous, self.changes = self.start, []
            for it in range(script.ITERATIONS):
                current = iteration()
                self.changes.append(np.abs(current - previous).sum() / previous.sum())
                print(f"iteration {it + 1}: change {self.changes[-1]:.4f}, hottest pixel {current.max():.2f}")
                previous = current

        return run

    def result(self) -> list[Array]:
        return [np.array(self.changes), self.image.copy_to_host()]


PROGRAM = Scan.program()
