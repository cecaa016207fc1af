"""One long search in each iteration, whose readback NumPy turns into the next pose. The kernel takes host arrays.

With `device-arrays`, the pose goes to the card in each iteration, and does not come back.
`spread` and `work-list` share out a point's search, and take the nearest rather than a sum: of equals, the first.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda, float64, int32, int64

from calibration.programs.forms.accepted import LAUNCHER, SPREAD, WORK_LIST, accept
from calibration.programs.forms.between_readbacks import fetcher
from calibration.programs.forms.numba_loops import Call, clear
from calibration.programs.forms.packed_calls import Transfer, from_launcher
from calibration.programs.forms.plans import DEPENDENT, ONCE, Forms, Plan
from calibration.programs.program import THREADS, Run, blocks_for
from calibration.programs.row_forms import FIXED_GRID, PIECE
from calibration.programs.scripts.unseen import scan_alignment as script
from calibration.programs.threads import MOST_WARPS, WARP, WHOLE_WARP
from calibration.runtime import as_device_function
from calibration.runtime.driver import Array

POINTS, REFERENCE = script.N_SCAN, script.N_REFERENCE
SHAPE, PIECES, ON_CARD = ((POINTS + 127) // 128, 128), -(-REFERENCE // PIECE), "device-arrays"
closest_points = as_device_function(script.closest_points)
# Takes a rotation and a shift, and returns each point's match on the host.
Search = Callable[[Array, Array], Array]


@cuda.jit(device=True, forceinline=True)
def nearest_in_warp(data: Any, i: int, first: int, end: int, stride: int) -> tuple[float, int]:
    """Each thread tries every few reference points. The warp's first gets the least squared distance, and where."""
    scan, reference, rot, shift = data
    x = rot[0, 0] * scan[i, 0] + rot[0, 1] * scan[i, 1] + rot[0, 2] * scan[i, 2] + shift[0]
    y = rot[1, 0] * scan[i, 0] + rot[1, 1] * scan[i, 1] + rot[1, 2] * scan[i, 2] + shift[1]
    z = rot[2, 0] * scan[i, 0] + rot[2, 1] * scan[i, 1] + rot[2, 2] * scan[i, 2] + shift[2]
    best, best_j = 1e30, 0
    for j in range(first, end, stride):
        d2 = (reference[j, 0] - x) ** 2 + (reference[j, 1] - y) ** 2 + (reference[j, 2] - z) ** 2
        if d2 < best:
            best, best_j = d2, j
    for distance in (16, 8, 4, 2, 1):
        other = cuda.shfl_down_sync(WHOLE_WARP, best, distance)
        its_j = cuda.shfl_down_sync(WHOLE_WARP, best_j, distance)
        if other < best or (other == best and its_j < best_j):
            best, best_j = other, its_j
    return best, best_j


@cuda.jit(device=True, inline="always")  # So that each caller gets its own shared arrays.
def nearest_in_block(data: Any, i: int, start: int, end: int) -> tuple[float, int]:
    """The same for a block. All threads must call it, and not twice without a barrier."""
    bests, places = cuda.shared.array(MOST_WARPS, float64), cuda.shared.array(MOST_WARPS, int32)
    lane = cuda.threadIdx.x
    best, best_j = nearest_in_warp(data, i, start + lane, end, THREADS)
    if lane % WARP == 0:
        bests[lane // WARP], places[lane // WARP] = best, best_j
    cuda.syncthreads()
    if lane == 0:
        for warp in range(1, MOST_WARPS):
            if bests[warp] < best or (bests[warp] == best and places[warp] < best_j):
                best, best_j = bests[warp], int64(places[warp])
    return best, best_j


@cuda.jit
def closest_by_warps(scan: Array, reference: Array, rot: Array, shift: Array, match: Array) -> None:
    i, lane = cuda.grid(1) // WARP, cuda.threadIdx.x % WARP
    if i < scan.shape[0]:
        _, best_j = nearest_in_warp((scan, reference, rot, shift), i, lane, reference.shape[0], WARP)
        if lane == 0:
            match[i] = best_j


@cuda.jit
def closest_by_blocks(scan: Array, reference: Array, rot: Array, shift: Array, match: Array) -> None:
    i = int64(cuda.blockIdx.x)
    _, best_j = nearest_in_block((scan, reference, rot, shift), i, 0, reference.shape[0])
    if cuda.threadIdx.x == 0:
        match[i] = best_j


@cuda.jit
def search_or_list(
    scan: Array,
    reference: Array,
    rot: Array,
    shift: Array,
    match: Array,
    listed: Array,
    count: Array,
    most: int,
) -> None:
    i = cuda.grid(1)
    if reference.shape[0] <= most:
        closest_points(scan, reference, rot, shift, match)
    elif i < scan.shape[0]:
        place = cuda.atomic.add(count, 0, PIECES)
        for number in range(PIECES):
            listed[place + number, 0], listed[place + number, 1] = i, number


@cuda.jit
def listed_pieces(
    scan: Array, reference: Array, rot: Array, shift: Array, listed: Array, count: Array, found: Array
) -> None:
    """No atomic takes a distance together with its index, so each piece stores both."""
    for place in range(cuda.blockIdx.x, count[0], cuda.gridDim.x):
        i, number = int64(listed[place, 0]), listed[place, 1]
        end = min((number + 1) * PIECE, reference.shape[0])
        best, best_j = nearest_in_block((scan, reference, rot, shift), i, number * PIECE, end)
        if cuda.threadIdx.x == 0:
            found[number, i, 0], found[number, i, 1] = best, best_j
        cuda.syncthreads()


@cuda.jit
def nearest_of_pieces(found: Array, count: Array, match: Array) -> None:
    i, best = cuda.grid(1), 1e30
    if i < match.size and count[0]:
        for number in range(PIECES):
            if found[number, i, 0] < best:
                best, match[i] = found[number, i, 0], int32(found[number, i, 1])


class Alignment(Forms):
    names = (
        ON_CARD,
        "spread:over=warp",
        "spread:over=block",
        *(
            f"{ON_CARD} + {more}"
            for more in (
                "graph",
                "launcher:to=cupy",
                "launcher:to=cuda",
                "spread:over=warp",
                "spread:over=warp + graph",
                "spread:over=warp + launcher:to=cupy",
                "spread:over=warp + launcher:to=cuda",
                "spread:over=block + graph",
                "spread:over=block + launcher:to=cupy",
                "spread:over=block + launcher:to=cuda",
            )
        ),
    )

    def __init__(self) -> None:
        """The data are made as in the script."""
        super().__init__()
        rng = np.random.default_rng(8)
        self.reference = script.sample_surface(rng, REFERENCE, 5.0)
        c, s = np.cos(np.radians(7)), np.sin(np.radians(7))
        true_rot = np.array([[c, -s, 0], [s, c, 0], [0, 0, 1]])
        self.scan = (script.sample_surface(rng, POINTS, 4.0) - [0.3, -0.2, 0.1]) @ true_rot
        self.clouds = [cuda.to_device(cloud.astype(np.float32)) for cloud in (self.scan, self.reference)]
        self.match = self.state(np.zeros(POINTS, np.int32))
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.rot: Array = np.eye(3)
        self.shift: Array = np.zeros(3)
        self.rms, self.done = np.inf, 0

    def _calls(self, plan: Plan) -> Callable[[Array, Array], list[Call]]:
        """The launches for a rotation and a shift."""
        (scan, reference), match = self.clouds, self.match
        if "work-list" not in plan:
            kernel, grid, block = {
                None: (script.closest_points, *SHAPE),
                "warp": (closest_by_warps, blocks_for(WARP * POINTS), THREADS),
                "block": (closest_by_blocks, POINTS, THREADS),
            }[plan.options.get("spread", {}).get("over")]
            return lambda *pose: [Call(kernel, grid, block, (scan, reference, *pose, match))]
        most, found = plan.options["work-list"].get("threshold", 256), cuda.device_array((PIECES, POINTS, 2))
        listed, count = cuda.device_array((POINTS * PIECES, 2), np.int32), cuda.device_array(1, np.int64)
        return lambda *pose: [
            Call(clear, 1, 1, (count,)),
            Call(search_or_list, *SHAPE, (scan, reference, *pose, match, listed, count, most)),
            Call(listed_pieces, FIXED_GRID, THREADS, (scan, reference, *pose, listed, count, found)),
            Call(nearest_of_pieces, *SHAPE, (found, count, match)),
        ]

    def _search(self, plan: Plan) -> Search:
        calls, match = self._calls(plan), self.match

        def with_host_arrays(rot: Array, shift: Array) -> Array:
            for one in calls(rot, shift):
                one.launch()
            return match.copy_to_host()

        if ON_CARD not in plan:
            return with_host_arrays
        kept_rot, kept_shift = cuda.device_array((3, 3)), cuda.device_array(3)
        if plan.launcher:
            next_shift, on_host = np.zeros(3), np.zeros(POINTS, np.int32)
            uploads = Transfer(kept_rot, np.eye(3)), Transfer(kept_shift, next_shift)
            steps: list[Call | Transfer] = [*uploads, *calls(kept_rot, kept_shift), Transfer(on_host, match)]
            issue = from_launcher(plan, self.stream, steps)

            def packed(rot: Array, shift: Array) -> Array:
                next_shift[:] = shift
                issue(rot)
                return on_host

            return packed
        fetch = fetcher(plan, self.stream, match, calls(kept_rot, kept_shift))

        def with_device_arrays(rot: Array, shift: Array) -> Array:
            kept_rot.copy_to_device(rot)
            kept_shift.copy_to_device(shift)
            return fetch()

        return with_device_arrays

    def form(self, plan: Plan) -> Run:
        # Numba's copies of the pose are the only allocations, so `allocate-once` adds nothing to `device-arrays`.
        shared = f"?{SPREAD}|{WORK_LIST}"
        kept = f"?{ONCE}", ON_CARD, shared
        accept(plan, [shared], [*kept, f"?{LAUNCHER}"], [*kept, f"?{DEPENDENT}", "graph"])
        scan, reference, search = self.scan, self.reference, self._search(plan)

        def run() -> None:
            rot, shift, previous = self.rot, self.shift, np.inf
            for it in range(script.MAX_ITER):  # noqa: B007
                target = reference[search(rot, shift)]
                rot, shift = script.kabsch(scan, target)
                rms = np.sqrt(((scan @ rot.T + shift - target) ** 2).sum(axis=1).mean())
                if previous - rms < 1e-6:
                    break
                previous = rms
            self.rot, self.shift, self.rms, self.done = rot, shift, rms, it + 1

        return run

    def result(self) -> list[Array]:
        return [self.rot, self.shift, np.array(self.rms), np.array(self.done), self.match.copy_to_host()]


PROGRAM = Alignment.program()
