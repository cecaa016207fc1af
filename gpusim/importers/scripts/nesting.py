"""Puts events into the loops of the source that made them, iteration by iteration."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from gpusim.importers.scripts.events import Event
from gpusim.importers.scripts.paths import Position
from gpusim.importers.scripts.source import Code


@dataclass(eq=False)
class Loop:
    """One run of a loop, from its first iteration to its last."""

    position: Position
    iterations: list[list["Item"]] = field(default_factory=lambda: [[]])


Item = Event | Loop


def nest(events: Iterable[Event], code: Code) -> list[Item]:
    top: list[Item] = []
    running: list[Loop] = []
    before: Event | None = None
    for event in events:
        loops = event.path.loops
        shared = _shared_depth([loop.position for loop in running], loops)
        turned = _turned(before, event, shared, code) if before and shared and event.first else None
        del running[shared if turned is None else turned + 1 :]
        if turned is not None:
            running[-1].iterations.append([])
        for position in loops[len(running) :]:
            (running[-1].iterations[-1] if running else top).append(loop := Loop(position))
            running.append(loop)
        (running[-1].iterations[-1] if running else top).append(event)
        before = event
    return top


def events_in(items: Iterable[Item]) -> Iterator[Event]:
    for item in items:
        if isinstance(item, Loop):
            for iteration in item.iterations:
                yield from events_in(iteration)
        else:
            yield item


def is_cut_short(items: Iterable[Item]) -> bool:
    """Whether the script went on to make more such calls than were recorded."""
    return any(event.weight > 1 for event in events_in(items))


def position_of(item: Item) -> Position:
    return item.position if isinstance(item, Loop) else item.path.position


def _shared_depth(one: Sequence[object], other: Sequence[object]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((depth for depth, (mine, theirs) in pairs if mine != theirs), min(len(one), len(other)))


def _turned(before: Event, event: Event, shared: int, code: Code) -> int | None:
    """Which of the loops that two events share has begun a new iteration between them, if any.

    A loop's variable shows that. Failing it, the script has gone back in its source.
    """
    if 0 <= event.turned < shared:
        return event.turned
    earlier, later = before.path.position.frames, event.path.position.frames
    depth = _shared_depth(earlier, later)
    is_direct = before.visit.direct and event.visit.direct
    has_counter = event.path.counters[shared - 1] is not None
    if earlier == later:
        went_back = is_direct  # A library makes any number of calls for one of the script's.
    elif depth == min(len(earlier), len(later)):
        went_back = False
    else:
        one, other = earlier[depth], later[depth]
        went_back = code.scope_of(one) is code.scope_of(other) and code.runs_before(other, one)
        # A library may call one of the script's functions twice, as a stack of layers does.
        is_in_loops_frame = depth == len(event.path.loops[shared - 1].callers)
        went_back &= is_in_loops_frame or is_direct or not has_counter
    return shared - 1 if went_back else None
