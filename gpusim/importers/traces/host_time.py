"""Splits the host's time among the actions, leaving out waits, the profiler's pauses and first-use costs."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from gpusim.importers.traces.actions import ALLOCATION, CODE_LOADING, Action
from gpusim.importers.traces.averages import median
from gpusim.importers.traces.summary import Tally
from gpusim.importers.traces.timeline import Span, Timeline
from gpusim.profiles import Profile

# A first occurrence counts as a first use if it takes this many times as long as usual, and this much longer.
_OUTLIER_RATIO, _OUTLIER_NS = 3, 20_000
_WARM_RATIO = 1.1
# With no second occurrence to go by: the longest that a launch call, or a gap with an allocation, can be otherwise.
_SLOW_CALL_NS, _SLOW_SET_UP_NS = 200_000, 1_000_000
_EARLIEST_NS = -(2**62)

Times = NDArray[np.int64]


class Cover:
    """Tells how much of any stretch of time some spans cover."""

    def __init__(self, spans: Iterable[Span]) -> None:
        starts, ends = [_EARLIEST_NS], [_EARLIEST_NS]
        for start, end in sorted(spans):
            if start <= ends[-1]:
                ends[-1] = max(ends[-1], end)
            else:
                starts.append(start)
                ends.append(end)
        self.starts, self.ends = np.array(starts), np.array(ends)
        self.sums = (self.ends - self.starts).cumsum()

    def _until(self, times_ns: Times) -> Times:
        places = self.starts.searchsorted(times_ns, side="right") - 1
        return np.asarray(self.sums[places] - (self.ends[places] - times_ns).clip(0))

    def overlaps(self, starts_ns: Times, ends_ns: Times) -> Iterator[tuple[int, int]]:
        """The places of the stretches that are covered at all, each with how much."""
        covered_ns = self._until(ends_ns) - self._until(starts_ns)
        places = np.flatnonzero(covered_ns)
        return zip(places.tolist(), covered_ns[places].tolist(), strict=True)

    def within(self, start_ns: int, end_ns: int) -> int:
        return int(np.diff(self._until(np.array([start_ns, end_ns])))[0])


def merge_threads(actions: Sequence[Action], tally: Tally) -> tuple[list[Action], int]:
    """One sequence by call time, and the number of overlaps. A wait that held up only its own thread goes."""
    merged, overlaps = [], 0
    for action, following in pairwise(actions):
        if following.start_ns < action.end_ns and following.thread != action.thread:
            overlaps += 1
            waited_ns, action.end_ns = action.end_ns - action.start_ns, following.start_ns
            if action.blocks_host and action.kind != "launch":
                tally.add("waits of one host thread while another went on", waited_ns)
                if not action.operations:
                    continue
                action.kind, action.operations = (
                    "copy",
                    [replace(one, pinned=True) for one in action.operations],
                )
        merged.append(action)
    return [*merged, *actions[-1:]], overlaps


def _share_of_usual_launch(actions: Sequence[Action], usual_ns: float) -> float:
    """A host whose traced launches are quicker than the profile's also runs the profiler's code quicker.

    Slower launches do not tell the opposite, since large arguments and cold caches slow them too.
    """
    times_ns = [
        one.end_ns - before.end_ns
        for before, one in pairwise(actions)
        if before.kind == one.kind == "launch" and not one.inferred and one.end_ns > before.end_ns
    ]
    is_one_thread = len({one.thread for one in actions if one.kind == "launch"}) == 1
    return min(1.0, median(times_ns) / usual_ns) if times_ns and usual_ns and is_one_thread else 1.0


class HostTimes:
    def __init__(
        self,
        timeline: Timeline,
        actions: Sequence[Action],
        other_waits: list[Span],
        profile: Profile,
        launcher: str,
    ) -> None:
        self.stalls, self.loading, self.optimizer = (
            Cover(spans) if spans else None
            for spans in (timeline.stalls + other_waits, timeline.data_loading, timeline.optimizer)
        )
        self.operators = np.sort(np.array(timeline.operator_starts_ns, dtype=np.int64))
        # That profiler's overhead was measured on calls to the runtime API. Numba and CuPy call the driver.
        by_torch = timeline.profiler == "kineto" and launcher in ("torch", "cuda")
        self.call_ns = 1e3 * profile["torch_profiler_call_overhead" if by_torch else "cupti_call_overhead"]
        self.launch_ns = round(1e3 * profile["launch_call"] + self.call_ns)
        self.host_share = _share_of_usual_launch(actions, self.launch_ns) if launcher == "cuda" else 1.0
        self.call_ns *= self.host_share
        self.operator_ns = 1e3 * profile["torch_profiler_op_overhead"]
        self.numba_ns = 1e3 * profile["recorder_launch_overhead"]

    def assign(self, actions: Sequence[Action], start_ns: int) -> None:
        """Sets the host times of actions that follow each other from `start_ns` on."""
        free_ns = busy_ns = start_ns
        stream_ends_ns: dict[int | None, int] = {}
        begins_ns, ends_ns = [], [start_ns]
        for action in actions:
            begin_ns = action.start_ns if action.start_ns > free_ns else free_ns
            free_ns = action.end_ns if action.end_ns > begin_ns else begin_ns
            begins_ns.append(begin_ns)
            ends_ns.append(free_ns)
            action.own_ns = free_ns - begin_ns
            if action.kind != "launch" or action.numba or action.own_ns > _OUTLIER_NS:
                awaited_ns = busy_ns if action.stream is None else stream_ends_ns.get(action.stream, start_ns)
                action.own_ns -= self._waited_ns(action, begin_ns, free_ns, awaited_ns)
            if not action.inferred and action.end_ns > action.start_ns:
                action.overhead_ns += self.numba_ns if action.numba else self.call_ns
            if action.operations:
                stream_ends_ns[action.stream] = action.work_end_ns
                if action.work_end_ns > busy_ns:
                    busy_ns = action.work_end_ns
        calls = np.array(begins_ns), np.array(ends_ns[1:])
        self._add_gaps(actions, np.array(ends_ns[:-1]), *calls)
        for place, stalled_ns in self.stalls.overlaps(*calls) if self.stalls else ():
            action = actions[place]
            waited_ns = ends_ns[place + 1] - begins_ns[place] - action.own_ns
            action.own_ns -= max(0, stalled_ns - waited_ns)
            action.first_use_ns += max(0, stalled_ns - waited_ns)

    def add_gap(self, action: Action, start_ns: int, end_ns: int) -> None:
        self._add_gaps([action], np.array([start_ns]), np.array([end_ns]), np.array([end_ns]))

    def _add_gaps(
        self, actions: Sequence[Action], starts_ns: Times, ends_ns: Times, call_ends_ns: Times
    ) -> None:
        operators = self.operators.searchsorted(call_ends_ns) - self.operators.searchsorted(starts_ns)
        gaps_ns, overheads_ns = (ends_ns - starts_ns).tolist(), (operators * self.operator_ns).tolist()
        for action, gap_ns, overhead_ns in zip(actions, gaps_ns, overheads_ns, strict=True):
            action.gap_ns += gap_ns
            action.usual_gap_ns += gap_ns
            action.overhead_ns += overhead_ns
        for place, stalled_ns in self.stalls.overlaps(starts_ns, ends_ns) if self.stalls else ():
            actions[place].first_use_ns += stalled_ns
            actions[place].gap_ns -= stalled_ns
            actions[place].usual_gap_ns -= stalled_ns
        for place, serving_ns in self.optimizer.overlaps(starts_ns, ends_ns) if self.optimizer else ():
            actions[place].usual_gap_ns -= serving_ns
        for place, loading_ns in self.loading.overlaps(starts_ns, ends_ns) if self.loading else ():
            actions[place].loading_ns += loading_ns

    def _waited_ns(self, action: Action, start_ns: int, end_ns: int, awaited_ns: int) -> int:
        """The part of a call that the engine reproduces as a wait for the card."""
        if action.kind in ("sync", "event sync"):
            return end_ns - start_ns
        if not action.operations:
            return 0
        first = action.operations[0]
        if action.numba and action.implicit:
            kernel_ns = first.end_ns - first.start_ns if action.blocks_host else 0
            return min(end_ns - start_ns, max(0, awaited_ns - start_ns) + kernel_ns)
        if action.kind == "readback" or (action.kind == "copy" and first.kind != "d2d" and not first.pinned):
            return max(0, min(end_ns, awaited_ns) - start_ns)
        # A slow call whose work then stood in line for longer still was waiting for room in the queue.
        is_blocked = _OUTLIER_NS < end_ns - start_ns < awaited_ns - end_ns and action.kind != "graph"
        return max(0, end_ns - start_ns - self.launch_ns) if is_blocked and not action.numba else 0


def set_first_uses_apart(actions: Sequence[Action], compare: bool = True) -> None:
    """Moves what compiling and loading added to each action's `first_use_ns`.

    With `compare`, the same goes for whatever a first occurrence took beyond the later ones.
    """
    occurrences: defaultdict[Hashable, list[Action]] = defaultdict(list)
    for action in actions:
        occurrences[action.signature()].append(action)
    launches = [action for action in actions if action.kind == "launch"] or actions
    usual_gap_ns, usual_own_ns = _usual(launches)
    usual_own_ns = min(usual_own_ns, _SLOW_CALL_NS)
    has_set_up = any(action.set_up for action in actions)
    for first, *later in occurrences.values():
        if compare and len(later) >= 2:
            if max(first.gap_ns, first.own_ns) > _OUTLIER_NS:
                _cut_to_later(first, later)
            if first.numba:
                _cut_warm_up(later)
        elif first.kind == "launch" and not first.numba and first.own_ns > _SLOW_CALL_NS:
            _cut(first, first.gap_ns, usual_own_ns)
        # An allocation that comes every time is part of the program.
        set_up = [one for one in (first, *later) if one.set_up] if has_set_up else []
        is_rare = 2 * sum(one.set_up == ALLOCATION and one is not first for one in set_up) <= len(later)
        for action in set_up:
            if action.set_up == CODE_LOADING or (is_rare and action.gap_ns > _SLOW_SET_UP_NS):
                _cut(action, min(usual_gap_ns, _SLOW_CALL_NS), action.own_ns)


def _cut_to_later(first: Action, later: Sequence[Action]) -> None:
    gap_ns, own_ns = _usual(later)
    # What comes before a loop, or a pause between two phases, is no first use of what follows.
    is_cold = first.gap_ns < _SLOW_SET_UP_NS or first.set_up or first.numba
    if is_cold and first.gap_ns > max(gap_ns * _OUTLIER_RATIO, gap_ns + _OUTLIER_NS):
        _cut(first, gap_ns, first.own_ns)
    is_alike = first.kind != "copy" or first.signature(exact=True) == later[0].signature(exact=True)
    if is_alike and first.own_ns > max(own_ns * _OUTLIER_RATIO, own_ns + _OUTLIER_NS):
        _cut(first, first.gap_ns, own_ns)


def _cut_warm_up(launches: Sequence[Action]) -> None:
    """Numba's launch path takes several turns to settle after a profiler has started."""
    own_ns = _usual(launches)[1]
    for launch in launches[: len(launches) // 4]:
        if launch.own_ns < own_ns * _WARM_RATIO:
            break
        _cut(launch, launch.gap_ns, own_ns)


def _usual(actions: Sequence[Action]) -> tuple[float, float]:
    return median([action.gap_ns for action in actions]), median([action.own_ns for action in actions])


def _cut(action: Action, gap_ns: float, own_ns: float) -> None:
    gap_ns, own_ns = min(max(gap_ns, action.loading_ns), action.gap_ns), min(own_ns, action.own_ns)
    action.first_use_ns += action.gap_ns - gap_ns + action.own_ns - own_ns
    action.gap_ns, action.usual_gap_ns, action.own_ns = gap_ns, min(gap_ns, action.usual_gap_ns), own_ns
    action.overlap_ns = action.after_ns
