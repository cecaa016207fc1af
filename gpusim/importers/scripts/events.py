"""Joins the script's calls to what the profiler saw of them. An event is something that a workload has a step for."""

import ast
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

from gpusim.importers.scripts.observation import LAUNCHES_A_THREAD, Argument, Visit, Watch
from gpusim.importers.scripts.paths import Path, path_of
from gpusim.importers.scripts.source import Code
from gpusim.importers.traces.actions import Action, as_jax_runs, to_actions
from gpusim.importers.traces.host_time import Cover
from gpusim.importers.traces.joining import choose_context, join
from gpusim.importers.traces.names import guess_launcher
from gpusim.importers.traces.ordering import add_records, tie_default_stream
from gpusim.importers.traces.summary import Tally, totals
from gpusim.importers.traces.unseen import add_unseen_work
from gpusim.profiles import Profile

_LARGEST_ASSIGNED_VALUE_BYTES = 16
_MOST_THREAD_CHANGES = 8
_PROFILERS_THREAD_IDS = 2**32  # It keeps only the low bits of Python's.


@dataclass(eq=False, slots=True)
class Event:
    """Of an action's kind, or an "allocation", a "free" or an "assignment" to part of an array.

    It took `start_ns` to `end_ns` of the host's time under the profiler, and waited `wait_ns` of that for earlier
    work. It is `first` among the events of its visit. `turned` is as in a visit, but since the event before.
    `number` counts the launches of Numba kernels, which spend `copying_ns` in copying their host arrays.
    It stands for `weight` events, if later ones from its place were not recorded.
    """

    kind: str
    visit: Visit
    path: Path
    arguments: tuple[Argument, ...]
    action: Action | None = None
    start_ns: int = 0
    end_ns: int = 0
    wait_ns: int = 0
    copying_ns: int = 0
    first: bool = True
    turned: int = -1
    number: int = -1
    weight: float = 1

    @property
    def key(self) -> Hashable:
        """Equal for events that one step can stand for."""
        if self.action is None:
            return self.path.position, self.kind
        name = self.action.operations[0].name if self.kind == "launch" else self.action.event
        return self.path.position, self.kind, name, self.action.stream

    @property
    def expressions(self) -> list[ast.expr] | None:
        """The source of each of a Numba launch's arguments, if the script writes them out one by one."""
        node = self.path.position.node
        if not (self.visit.kind == "launch" and self.visit.direct and isinstance(node, ast.Call)):
            return None
        is_unpacked = any(isinstance(one, ast.Starred) for one in node.args)
        return node.args if len(node.args) == len(self.arguments) and not is_unpacked else None

    @property
    def card_ns(self) -> float:
        return self.action.duration_ns + self.action.unseen_ns if self.action else 0

    @property
    def blocks_host(self) -> bool:
        has_host_arrays = self.number >= 0 and any(one.kind == "host" for one in self.arguments)
        return (
            has_host_arrays or self.visit.kind == "assign" or self.kind in ("readback", "sync", "event sync")
        )


@dataclass(frozen=True)
class Events:
    """`unplaced` counts the card's operations that no call in the script's own code is known to have issued.

    They are followed `by_thread` if several threads launched at once.
    """

    all: list[Event]
    frees: list[Event]
    launcher: str
    card: str
    unplaced: int
    by_thread: bool


def read_events(watch: Watch, code: Code, profile: Profile) -> Events:
    timeline, tally = watch.timeline, Tally()
    context = choose_context(totals(timeline).contexts, None, None)
    actions, _ = to_actions(join(timeline, context, profile, tally), timeline.targets, tally)
    actions = [action for action in actions if action.start_ns < watch.ended_ns]
    launcher = _launcher(watch, actions)
    if launcher != "torch":  # its streams ignore the default one
        actions = as_jax_runs(actions) if launcher == "jax" else tie_default_stream(actions)
    compiled = (kernel.compiled for kernel in watch.kernels)
    childless = {one.entry_name for one in compiled if one and not one.device_runtime}
    add_unseen_work(actions, Cover(timeline.stalls), childless)
    actions = add_records(actions, tally)
    visits = _one_after_another([one for one in watch.visits if watch.stacks[one.stack]])
    paths = {stack: path_of(watch.stacks[stack], code) for stack in {visit.stack for visit in visits}}
    by_thread = _launch_at_once(visits)
    numbers = _launch_numbers(watch.visits, by_thread)
    weights = {
        (one.kind, one.stack, one.kernel): 1 + one.count / one.watched
        for one in watch.unwatched
        if one.watched
    }
    shares, unplaced = (_share_out_by_thread if by_thread else _share_out)(actions, visits)
    events: list[Event] = []
    frees: list[Event] = []
    busy_ns, turns = 0, dict[int, int]()
    for visit, own in zip(visits, shares, strict=True):
        thread = visit.thread if by_thread else 0
        turned = min((one for one in (turns.get(thread, -1), visit.turned) if one >= 0), default=-1)
        for place, (kind, action, start_ns, end_ns) in enumerate(_parts(visit, own)):
            arguments = watch.argument_lists[visit.arguments]
            event = Event(
                kind, visit, paths[visit.stack], arguments, action, start_ns, end_ns, first=not place
            )
            event.number = numbers.get(id(visit), -1) if kind == "launch" else -1
            event.weight = weights.get((visit.kind, visit.stack, visit.kernel), 1)
            event.wait_ns = _wait_ns(event, own, busy_ns)
            if event.number >= 0:
                copies_ns = sum(one.end_ns - one.start_ns for one in own if one.kind == "copy")
                event.copying_ns = max(0, copies_ns - event.wait_ns)
            if kind == "free":  # It comes wherever the last reference goes, so it has no place in a loop.
                frees.append(event)
            else:
                event.turned, turned = turned, -1
                events.append(event)
        turns[thread] = turned
        busy_ns = max([busy_ns, *(action.work_end_ns for action in own if action.operations)])
    return Events(events, frees, launcher, context.card, unplaced, by_thread)


def _one_after_another(visits: Sequence[Visit]) -> list[Visit]:
    """The garbage collector can free memory while a call is being noted. That call then counts as entered later."""
    last_of: dict[int, Visit] = {}
    for visit in visits:  # in the order of their ends
        last, last_of[visit.thread] = last_of.get(visit.thread), visit
        if last and last.kind == "free" and visit.entered_ns < last.entered_ns < visit.start_ns:
            visit.entered_ns = last.resumed_ns
    return sorted(visits, key=attrgetter("entered_ns"))


def _launch_at_once(visits: Sequence[Visit]) -> bool:
    threads = (visit.thread for visit in visits if visit.kind in ("launch", "api"))
    return sum(one != other for one, other in pairwise(threads)) > _MOST_THREAD_CHANGES


def _launch_numbers(visits: Sequence[Visit], by_thread: bool) -> dict[int, int]:
    """For each launch of a Numba kernel, by its visit's id."""
    numbers: dict[int, int] = {}
    upcoming: dict[int, int] = {}
    for visit in visits:
        if visit.kind == "launch" or visit.skipped_launches:
            thread = visit.thread if by_thread else 0
            number = upcoming.setdefault(thread, len(upcoming) * LAUNCHES_A_THREAD) + visit.skipped_launches
            numbers[id(visit)], upcoming[thread] = number, number + (visit.kind == "launch")
    return {id(visit): numbers[id(visit)] for visit in visits if visit.kind == "launch"}


def _launcher(watch: Watch, actions: Sequence[Action]) -> str:
    launches = sum(action.kind == "launch" for action in actions)
    if 2 * sum(visit.kind in ("launch", "assign") for visit in watch.visits) > launches:
        return "numba"
    guessed = guess_launcher(one.name for action in actions for one in action.operations)
    return guessed if guessed != "cuda" else watch.timeline.launcher or "cuda"


def _share_out(actions: Sequence[Action], visits: Sequence[Visit]) -> tuple[list[list[Action]], int]:
    """Each visit's actions. One that was made between visits goes with the one before it."""
    entries_ns = [visit.entered_ns for visit in visits]
    shares: list[list[Action]] = [[] for _ in visits]
    unplaced = 0
    for action in (one for whole in actions for one in _by_call(whole, visits, entries_ns)):
        place = bisect_left(entries_ns, max(action.end_ns, action.start_ns + 1)) - 1
        is_placed = place >= 0 and (
            visits[place].kind == "api" or action.start_ns <= visits[place].resumed_ns
        )
        unplaced += bool(action.operations) and not is_placed
        if place >= 0:
            shares[place].append(action)
    return shares, unplaced


def _share_out_by_thread(
    actions: Sequence[Action], visits: Sequence[Visit]
) -> tuple[list[list[Action]], int]:
    shares: dict[int, list[Action]] = {}
    unplaced = sum(bool(action.operations) for action in actions)
    for thread in {visit.thread % _PROFILERS_THREAD_IDS for visit in visits}:
        own = [action for action in actions if action.thread == thread]
        its_visits = [visit for visit in visits if visit.thread % _PROFILERS_THREAD_IDS == thread]
        its_shares, its_unplaced = _share_out(own, its_visits)
        shares.update(zip(map(id, its_visits), its_shares, strict=True))
        unplaced += its_unplaced - sum(bool(action.operations) for action in own)
    return [shares[id(visit)] for visit in visits], unplaced


def _by_call(action: Action, visits: Sequence[Visit], entries_ns: Sequence[int]) -> list[Action]:
    """A trace's reader joins a small copy to the sync after it. Where the script calls each itself, they come apart."""
    first, last = (bisect_left(entries_ns, time_ns) - 1 for time_ns in (action.start_ns + 1, action.end_ns))
    if action.kind != "readback" or first < 0 or last <= first or visits[first].stack == visits[last].stack:
        return [action]
    sync = Action.added("sync", visits[last].start_ns, action.end_ns, action, stream=action.stream)
    action.kind = "copy" if action.operations[0].pinned else "readback"
    action.end_ns = max(action.start_ns + 1, visits[first].end_ns)
    return [action, sync]


def _parts(visit: Visit, actions: Sequence[Action]) -> Iterator[tuple[str, Action | None, int, int]]:
    """A visit's events: the kind of each, its action, and the stretch of the host's time that is its own."""
    inside = [one for one in actions if visit.kind != "api" and one.start_ns <= visit.end_ns]
    ordering = [one for one in inside if one.kind in ("record", "wait")]
    work = [one for one in inside if one.operations]
    start_ns, end_ns = visit.start_ns, visit.end_ns
    yield from ((one.kind, one, start_ns, start_ns) for one in ordering if one.kind == "wait")
    if visit.kind in ("allocate", "share", "upload"):
        yield "allocation", None, start_ns, (start_ns := visit.copy_start_ns or end_ns)
    if visit.kind == "free":
        yield "free", None, start_ns, end_ns
    elif visit.kind in ("launch", "assign") and (launches := [one for one in work if one.kind == "launch"]):
        # What Numba copies and waits for around a launch comes with its arguments.
        sent_bytes = sum(one.operations[0].size_bytes for one in work)
        is_assigned = visit.kind == "assign" and 0 < sent_bytes <= _LARGEST_ASSIGNED_VALUE_BYTES
        yield "assignment" if is_assigned else "launch", launches[-1], start_ns, end_ns
    elif main := (work or [one for one in inside if one not in ordering])[-1:]:
        yield _kind(main[0]), main[0], start_ns, end_ns
    yield from ((one.kind, one, end_ns, end_ns) for one in ordering if one.kind == "record")
    for action in actions[len(inside) :]:
        yield _kind(action), action, action.start_ns, max(action.end_ns, action.start_ns)


def _kind(action: Action) -> str:
    return "readback" if action.kind == "copy" and (action.blocks_host or action.implicit) else action.kind


def _wait_ns(event: Event, actions: Sequence[Action], busy_ns: int) -> int:
    """How long the event waited for kernels, and for all earlier work, but not for its own copy."""
    if not (event.blocks_host or event.kind == "free"):
        return 0
    own = [event.action] if event.visit.kind == "api" and event.action else actions
    waiting = next((one for one in own if one.blocks_host or one.implicit), None)
    if waiting is None:
        return 0
    done_ns = max([busy_ns, *(one.work_end_ns for one in own if one.kind == "launch")])
    return max(0, min(done_ns, event.end_ns) - max(waiting.start_ns, event.visit.start_ns))
