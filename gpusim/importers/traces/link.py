"""How fast the link between host and card was in a trace. It varies by machine, and even by process."""

from collections.abc import Sequence
from operator import attrgetter
from statistics import median

from gpusim.importers.traces.actions import Action

# Smaller copies mostly show their set-up.
_LEAST_BYTES = 2**20
_LEAST_COPIES = 3


def link_speeds(actions: Sequence[Action]) -> dict[str, float]:
    """Workload fields, from the large pinned copies that had the link to themselves."""
    copies = [one for action in actions for one in action.operations if one.kind in ("h2d", "d2h")]
    copies.sort(key=attrgetter("start_ns"))
    speeds: dict[str, list[float]] = {"h2d": [], "d2h": []}
    busy_ns = copies[0].start_ns if copies else 0
    for copy, following in zip(copies, [*copies[1:], None], strict=False):
        is_alone = busy_ns <= copy.start_ns and (following is None or following.start_ns >= copy.end_ns)
        if is_alone and copy.pinned and copy.size_bytes >= _LEAST_BYTES and copy.end_ns > copy.start_ns:
            speeds[copy.kind].append(copy.size_bytes / (copy.end_ns - copy.start_ns))
        busy_ns = max(busy_ns, copy.end_ns)
    return {
        f"{way}_gb_s": round(median(seen), 2) for way, seen in speeds.items() if len(seen) >= _LEAST_COPIES
    }
