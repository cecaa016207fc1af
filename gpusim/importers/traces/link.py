"""How fast the link between host and card was in a trace. It varies by machine, and even by process."""

from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from gpusim.importers.traces.actions import Action
from gpusim.importers.traces.timeline import Operation
from gpusim.workload import Workload

# Smaller copies mostly show their set-up. A pageable one must also be much larger than the driver's staging buffer.
_LEAST_PINNED_BYTES, _LEAST_PAGEABLE_BYTES = 2**20, 2**22
_SLOWEST_GB_S = 0.01


def link_speeds(actions: Sequence[Action], pinned: bool = True) -> dict[str, float]:
    """Workload fields, from the large copies of pinned or of pageable memory that had the link to themselves."""
    copies = [one for action in actions for one in action.operations if one.kind in ("h2d", "d2h")]
    copies.sort(key=attrgetter("start_ns"))
    least_bytes, prefix = (_LEAST_PINNED_BYTES, "") if pinned else (_LEAST_PAGEABLE_BYTES, "pageable_")
    alone: dict[str, list[Operation]] = {}
    busy_ns = copies[0].start_ns if copies else 0
    for copy, following in zip(copies, [*copies[1:], None], strict=False):
        is_alone = busy_ns <= copy.start_ns and (following is None or following.start_ns >= copy.end_ns)
        if (
            is_alone
            and copy.pinned == pinned
            and copy.size_bytes >= least_bytes
            and copy.end_ns > copy.start_ns
        ):
            alone.setdefault(copy.kind, []).append(copy)
        busy_ns = max(busy_ns, copy.end_ns)
    return {f"{prefix}{way}_gb_s": _speed_gb_s(seen) for way, seen in alone.items()}


def _speed_gb_s(copies: Sequence[Operation]) -> float:
    speed_gb_s = sum(one.size_bytes for one in copies) / sum(one.end_ns - one.start_ns for one in copies)
    return max(_SLOWEST_GB_S, round(speed_gb_s, 2))


def recorded_link(actions: Sequence[Action]) -> Workload:
    """An empty workload that says what the trace shows of its link."""
    copying = [action for action in actions if action.kind != "launch"]
    return replace(Workload(), **link_speeds(copying), **link_speeds(copying, pinned=False))
