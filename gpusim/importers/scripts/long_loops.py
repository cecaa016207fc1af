"""Completes a loop of which only the beginning was recorded, from the counts of its later calls and from its timing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gpusim.importers.scripts.events import Event
from gpusim.importers.scripts.folding import Fold, Folded, Slot, slots_in
from gpusim.importers.scripts.observation import Unwatched, Watch
from gpusim.importers.scripts.paths import Path, Position, path_of
from gpusim.importers.scripts.source import Code

# A call keeps its place in a loop if its later count is off by no more than this share, or by a few calls.
_SAME_SHARE, _FEW_CALLS = 0.2, 4


class LaterCalls:
    def __init__(self, watch: Watch, code: Code) -> None:
        self.code = code
        self._sites = {(one.kind, one.stack, one.kernel): one for one in watch.unwatched}
        by_loops: dict[tuple[Position, ...], list[tuple[Unwatched, Path]]] = defaultdict(list)
        for site in watch.unwatched:
            if site.stack and site.kind != "free":
                path = path_of(watch.stacks[site.stack], code)
                by_loops[path.loops].append((site, path))
        self._odd = [
            (site, path)
            for loops, alike in by_loops.items()
            for usual in [max((site for site, _ in alike), key=lambda one: one.watched)]
            for site, path in alike
            if loops and _is_odd(site, usual)
        ]

    def of(self, event: Event) -> Unwatched | None:
        return self._sites.get((event.visit.kind, event.visit.stack, event.visit.kernel))

    def differ_in(self, event: Event) -> bool:
        """Whether an event's loop later makes other calls than those that were recorded, or makes them more rarely."""
        loops = event.path.loops
        return bool(loops) and any(path.loops[: len(loops)] == loops for _, path in self._odd)

    def notes(self, studied: Sequence[Event]) -> Iterator[str]:
        outermost = {event.path.loops[:1] for event in studied}
        inside = [(site, path) for site, path in self._odd if path.loops[:1] in outermost]
        for site, path in inside[:1]:
            how = f"makes the call at {self.code.at(path.position.node)}"
            how = f"{how} at another rate" if site.watched else f"also {how} ({site.count:,} times)"
            yield f"After the part that was recorded, the loop {how}. A rewrite must do so too."
        beyond = [(site, path) for site, path in self._odd if path.loops[:1] not in outermost]
        if launches := [(site.count, path) for site, path in beyond if site.kind in ("launch", "api")]:
            _, path = max(launches, key=lambda pair: pair[0])
            yield (
                f"The loop at {self.code.at(path.loops[0].node)} came too late to be recorded in full, and is not in "
                "this answer. To study it, give the script a smaller input."
            )


def _is_odd(site: Unwatched, usual: Unwatched) -> bool:
    if not site.watched:
        return True
    # One more might have come just after the last that was recorded.
    least, most = (usual.count * max(0, site.watched + more) / usual.watched for more in (-1, 1))
    return not (1 - _SAME_SHARE) * least - _FEW_CALLS <= site.count <= (1 + _SAME_SHARE) * most + _FEW_CALLS


def growth_within(runs: Sequence[Sequence[Event]]) -> float:
    """How many times as long as what was recorded of it a library's call was, if it was cut short in its own loop."""
    last = runs[0][-1]
    return last.weight if len(runs) == 1 and not last.path.loops else 1


def lengthen(parts: Sequence[Folded], growth: Mapping[Event, float], outer: float = 1) -> None:
    """Has each call made `growth` times as often. The loops around these parts have grown `outer` times."""
    for loop in (part for part in parts if isinstance(part, Fold)):
        slots = [part for part in loop.body if isinstance(part, Slot)] or list(slots_in(loop.body))
        own = growth[max(slots, key=lambda slot: len(slot.events)).events[0]] or outer
        loop.count *= own / outer
        lengthen(loop.body, growth, own)
