"""From the profiled run alone: the script's events, in their loops, and the parts of it that matter."""

from collections import defaultdict
from dataclasses import dataclass, replace

from gpusim.importers.scripts.events import Event, Events, read_events
from gpusim.importers.scripts.library_calls import drop_first_uses, with_hidden_loops
from gpusim.importers.scripts.nesting import Item, Loop, is_cut_short, nest
from gpusim.importers.scripts.observation import Observation
from gpusim.importers.scripts.region import Part, choose_parts
from gpusim.importers.scripts.source import Code
from gpusim.profiles import Profile

_MOST_UNPLACED_SHARE = 0.2


@dataclass(frozen=True)
class Outline:
    """Unless it `follows_source`, the calls cannot be told as walks through the script: many came from no known
    place, or threads made them at once and in no loops of their own."""

    code: Code
    events: Events
    parts: list[Part]
    follows_source: bool


def outline(observation: Observation, profile: Profile) -> Outline:
    code = Code(observation.watch.sources)
    events = read_events(observation.watch, code, profile)
    walks: dict[int, list[Event]] = defaultdict(list)
    for event in events.all:
        walks[event.visit.thread if events.by_thread else 0].append(event)
    top = [item for walk in walks.values() for item in with_hidden_loops(nest(walk, code))]
    drop_first_uses(top)
    for loop in (item for item in top if isinstance(item, Loop)):
        if len(loop.iterations) > 1 and is_cut_short(loop.iterations[-1]):
            loop.iterations.pop()
    has_launches = any(event.kind in ("launch", "graph") for event in events.all)
    parts = choose_parts(top, code, observation.region, events.by_thread) if has_launches else []
    follows_source = events.unplaced <= _MOST_UNPLACED_SHARE * len(events.all)
    if events.by_thread:
        follows_source &= len(parts) > 1 and all(isinstance(part.items[0], Loop) for part in parts)
    parts = [replace(part, items=_without_early_waits(part.items, set())) for part in parts]
    return Outline(code, events, parts, follows_source and bool(parts))


def _without_early_waits(items: list[Item], recorded: set[str]) -> list[Item]:
    """A part is timed from an idle card, so a wait for something that came before it does nothing."""
    kept: list[Item] = []
    for item in items:
        if isinstance(item, Loop):
            iterations = (_without_early_waits(iteration, recorded) for iteration in item.iterations)
            item.iterations = [iteration for iteration in iterations if iteration]
            kept += [item] * bool(item.iterations)
            continue
        event = item.action.event if item.action else ""
        if item.kind == "record":
            recorded.add(event)
        if item.kind not in ("wait", "event sync") or event in recorded:
            kept.append(item)
    return kept
