"""Letting a kernel launch a loop's kernels."""

from gpusim.engine.card_plan import MOST_NODES
from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.rewrites.common.card_loops import Move, count_launches
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.structure import Steps
from gpusim.rewrites.device_children import with_room_for
from gpusim.workload import Repeat, Step, Workload
from gpusim.workload.steps import launched_in


def device_loop(workload: Workload, profile: Profile) -> Outcome:
    move = Move(workload, profile)
    pending: list[int] = []

    def change(loop: Repeat, body: list[Step], stream: str) -> Steps:
        body = move.launches_only(body, stream, "cannot be launched from the device")
        if any(workload.kernels[name].joined == "barrier" for name in launched_in(loop.steps)):
            raise NotPossible("a kernel with a grid barrier cannot be launched from the device")
        pending.append(count_launches(body, MOST_NODES))
        move.follow_counters(body, "the iteration number, which the launching kernel hands on")
        move.follow_swaps(body, "let the launching kernel swap the buffers when it launches itself")
        return [Repeat(loop.count, body, on="device", stream=stream)]

    outcome = move.each_loop(
        change, "let a one-thread kernel launch the loop's kernels, then tail-launch itself"
    )
    return with_room_for(max(pending), outcome, profile)


DEVICE_LOOP = Rewrite(
    "device-loop",
    device_loop,
    summary="let a kernel launch the loop's kernels from the GPU",
    needs=("device-launch",),
    example="solver.device_loop",
    effort=5,
    combined=lambda search: [(*search.prepared, "device-loop")],
)
