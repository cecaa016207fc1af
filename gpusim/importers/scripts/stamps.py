"""Reads the unprofiled run: the time of a part, and whose code the host was in, with first uses taken out."""

import ast
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from statistics import fmean, median, quantiles, stdev

import numpy as np

from gpusim.importers.scripts.observation import FREEING, Lap, Timing
from gpusim.importers.scripts.region import Part
from gpusim.importers.scripts.source import Code, Node
from gpusim.importers.scripts.variables import called_name

# Shorter work, such as a little arithmetic on a counter, belongs to the loop and goes when the loop does.
_LEAST_OWN_NS = 2_000
# A first execution is a first use if it takes twice as long as the others, and this much longer.
_FIRST_USE_NS = 20_000
# Any call was compiling if it took this much longer than its waits can explain, and many times its usual time.
_COMPILING_NS, _COMPILING_RATIO = 5_000_000, 20
# A call that runs only once has no usual time, so it is set against its time under the profiler.
_LONE_RATIO = 1.5
_STRETCHES = 8
BUSY_CARD_SHARE = 0.8
# These calls into PyTorch only prepare launches, and go when a graph or a compiler takes the launches over.
_BOOKKEEPING = (
    *("zero_grad", "parameters", "named_parameters", "requires_grad_", "train", "eval"),
    *("no_grad", "enable_grad", "set_grad_enabled", "inference_mode", "autocast"),
)
_PAIRING = ("zip", "enumerate")


@dataclass
class Between:
    """The host's time from one call to CUDA to the next, added up over all such pairs.

    `preparing_ns` is a framework's work on arrays, such as a reshape, and `issuing_ns` the loop itself.
    """

    issuing_ns: float = 0
    preparing_ns: float = 0
    own_ns: Counter[Node] = field(default_factory=Counter)


@dataclass
class TimedPart:
    """`calls` has each execution of a piece of source that calls CUDA, in order, with the time that it took.

    `executions` also counts those that came after the last stamp. `estimated_ns` is the part of `time_ns` that stands
    for calls which ran only once, and were compiling. `dropping_ns` went on letting go of arrays, and `freeing_ns` on
    freeing their memory. `jitter` is its `host_jitter`, and `paused_ns` its lap's.
    """

    start_ns: int
    time_ns: float
    paused_ns: float = 0
    estimated_ns: float = 0
    first_use_ns: float = 0
    freeing_ns: float = 0
    dropping_ns: float = 0
    jitter: float = 0
    calls: list[tuple[Node, float]] = field(default_factory=list)
    executions: Counter[Node] = field(default_factory=Counter)
    between: dict[tuple[Node | None, Node | None], Between] = field(
        default_factory=lambda: defaultdict(Between)
    )


@dataclass(frozen=True)
class Call:
    """What the profiled run tells of a piece of source that calls CUDA.

    `expected_ns` is its time there, and `longest_wait_ns` a generous bound on its wait for the card.
    """

    expected_ns: float
    longest_wait_ns: float
    blocks_host: bool


class Stamps:
    """The time that the functions called at `allocating` spend on their own goes on freeing their arrays."""

    def __init__(
        self, timing: Timing, code: Code, calls: Mapping[Node, Call], allocating: Set[Node], launcher: str
    ) -> None:
        self.timing, self.code = timing, code
        self.nodes = {number: code.marked(mark.place) for number, mark in enumerate(timing.marks, 1)}
        self.calling = {number: calls[node] for number, node in self.nodes.items() if node in calls}
        self.allocating = {number for number, node in self.nodes.items() if node in allocating}
        self.preparing = {
            number
            for number, node in self.nodes.items()
            if number in timing.device_marks or (launcher == "torch" and _is_bookkeeping(node))
        } - self.calling.keys()
        # For each execution its mark and its own time, and for each stamp the execution that ran up to it.
        self.marks: list[int] = []
        self.times_ns: list[float] = []
        self.running: list[int] = []
        self._follow()
        by_mark: dict[int, list[int]] = defaultdict(list)
        for execution, number in enumerate(self.marks):
            by_mark[number].append(execution)
        self.kept = [1.0] * len(self.marks)
        self.own: set[int] = set()
        self.estimated: set[int] = set()
        for number, executions in by_mark.items():
            times_ns = [self.times_ns[one] for one in executions]
            call = self.calling.get(number)
            usual_ns = _without_first_uses(times_ns, call.longest_wait_ns if call else None)
            if call and len(times_ns) == 1 and times_ns[0] > _LONE_RATIO * call.expected_ns + _COMPILING_NS:
                usual_ns = [call.expected_ns]
                self.estimated.add(number)
            for execution, time_ns, kept_ns in zip(executions, times_ns, usual_ns, strict=True):
                self.kept[execution] = kept_ns / time_ns if time_ns > 0 else 1
            is_script = number != FREEING and timing.marks[number - 1].role in ("own", "header") and not call
            if is_script and number not in self.preparing and fmean(usual_ns) >= _LEAST_OWN_NS:
                self.own.add(number)

    def _follow(self) -> None:
        stack: list[int] = []
        for stamp, gap_ns in zip(self.timing.stamps, self.timing.gaps_ns, strict=True):
            self.running.append(stack[-1] if stack else -1)
            if stack:
                self.times_ns[stack[-1]] += gap_ns - self.timing.stamp_ns
            if stamp >= 0:
                stack.append(len(self.marks))
                self.marks.append(stamp)
                self.times_ns.append(0.0)
            else:  # An exception leaves expressions without a stamp.
                while stack and self.marks[stack.pop()] != ~stamp:
                    pass

    def of(self, part: Part) -> TimedPart | None:
        """None if this run never reached the part."""
        block = part.block(self.code)
        laps = [lap for lap in self.timing.laps if self.timing.blocks[lap.block] == block]
        laps = [lap for lap in laps if self._calls_in(lap)] or laps
        if not laps:
            return None
        return self._read(laps[part.lap] if len(laps) == part.laps else max(laps, key=self._calls_in))

    def _calls_in(self, lap: Lap) -> int:
        stamped = sum(stamp in self.calling for stamp in self.timing.stamps[lap.first_stamp : lap.end_stamp])
        return stamped + sum(count for number, count in lap.unstamped.items() if number in self.calling)

    def _read(self, lap: Lap) -> TimedPart:
        timing = self.timing
        stamping_ns = (lap.end_stamp - lap.first_stamp) * timing.stamp_ns
        timed = TimedPart(lap.start_ns, lap.time_ns - stamping_ns, lap.paused_ns)
        before: Node | None = None
        issuing_ns, preparing_ns, own_ns = 0.0, 0.0, Counter[Node]()

        def close(after: Node | None) -> None:
            nonlocal before, issuing_ns, preparing_ns
            timed.between[before, after].preparing_ns += preparing_ns
            timed.between[before, after].issuing_ns += issuing_ns
            timed.between[before, after].own_ns.update(own_ns)
            own_ns.clear()
            before, issuing_ns, preparing_ns = after, 0.0, 0.0

        for place in range(lap.first_stamp + 1, lap.end_stamp):
            execution, time_ns = self.running[place], timing.gaps_ns[place] - timing.stamp_ns
            number, kept = (self.marks[execution], self.kept[execution]) if execution >= 0 else (-1, 1.0)
            timed.first_use_ns += time_ns * (1 - kept)
            timed.estimated_ns += time_ns * kept * (number in self.estimated)
            if number == FREEING:
                timed.freeing_ns += time_ns
            elif number in self.own:
                own_ns[self.nodes[number]] += round(time_ns * kept)
            elif number in self.allocating and number not in self.calling:
                timed.dropping_ns += time_ns * kept
            elif number in self.preparing:
                preparing_ns += time_ns * kept
            elif number not in self.calling:
                issuing_ns += time_ns * kept
            elif timing.stamps[place] == ~number:
                timed.calls.append((self.nodes[number], max(0.0, self.times_ns[execution] * kept)))
                close(self.nodes[number])
        close(None)
        timed.executions.update(node for node, _ in timed.calls)
        timed.executions.update(
            {self.nodes[one]: n for one, n in lap.unstamped.items() if one in self.calling}
        )
        timed.time_ns -= timed.first_use_ns
        return timed


def _is_bookkeeping(node: Node) -> bool:
    nodes = ast.walk(node.iter if isinstance(node, ast.For) else node)
    calls = [one for one in nodes if isinstance(one, ast.Call) and called_name(one) not in _PAIRING]
    return bool(calls) and all(
        isinstance(one.func, ast.Attribute) and one.func.attr in _BOOKKEEPING for one in calls
    )


def _without_first_uses(times_ns: Sequence[float], longest_wait_ns: float | None) -> list[float]:
    """A piece's times as they would be once all is compiled and loaded. Only a call to CUDA has a longest wait."""
    kept_ns, later_ns = list(times_ns), times_ns[1:]
    usual_ns = median(later_ns) if later_ns else 0
    if (
        len(later_ns) > 1
        and kept_ns[0] > 2 * quantiles(later_ns, n=10, method="inclusive")[-1] + _FIRST_USE_NS
    ):
        kept_ns[0] = usual_ns
    if longest_wait_ns is None or not later_ns:
        return kept_ns
    most_ns = longest_wait_ns + _COMPILING_NS + _COMPILING_RATIO * min(usual_ns, _COMPILING_NS)
    return [time_ns if time_ns <= most_ns else min(usual_ns, most_ns) for time_ns in kept_ns]


def host_jitter(timed: TimedPart, calls: Mapping[Node, Call], card_ns: float) -> float:
    """How much the host's speed varied from one stretch of a part to the next, as a log standard deviation.

    Only calls that never wait can tell, and on a busy card any call may wait. The first stretch is still warming up.
    """
    times_ns: dict[Node, list[float]] = defaultdict(list)
    for node, time_ns in timed.calls:
        times_ns[node] += [time_ns] * (not calls[node].blocks_host)
    usual_ns = {node: median(times) for node, times in times_ns.items() if len(times) >= 2 * _STRETCHES}
    pairs_ns = [(time_ns, usual_ns[node]) for node, time_ns in timed.calls if usual_ns.get(node)]
    if len(pairs_ns) < 4 * _STRETCHES or card_ns > BUSY_CARD_SHARE * timed.time_ns:
        return 0.0
    totals_ns = (stretch.sum(axis=0) for stretch in np.array_split(np.array(pairs_ns), _STRETCHES)[1:])
    return stdev(math.log((taken or usual) / usual) for taken, usual in totals_ns)


def without_pauses(timed: TimedPart, card_ns: float) -> None:
    _shorten(timed, timed.paused_ns, card_ns)


def _shorten(timed: TimedPart, host_ns: float, card_ns: float) -> float:
    """Returns what the part saves. The host's time costs nothing while the card has a backlog."""
    saved_ns = min(host_ns, max(0.0, timed.time_ns - card_ns))
    timed.time_ns -= saved_ns
    return saved_ns


def without_warming_up(timed: TimedPart, calls: Mapping[Node, Call], card_ns: float) -> None:
    """A host takes some milliseconds to reach its speed. So a call that never waits is given, in the first half of a
    part, no more than its mean time in the second. The part's time falls with that, as far as the card lets it."""
    places: dict[Node, list[int]] = defaultdict(list)
    for place, (node, _) in enumerate(timed.calls):
        places[node].append(place)
    saved_ns = 0.0
    for node, alike in places.items():
        halves = alike[: len(alike) // 2], alike[len(alike) // 2 :]
        if calls[node].blocks_host or not halves[0]:
            continue
        early_ns, late_ns = (fmean(timed.calls[place][1] for place in half) for half in halves)
        for place in halves[0] if early_ns > late_ns else ():
            saved_ns += early_ns - late_ns
            timed.calls[place] = node, late_ns
    timed.first_use_ns += _shorten(timed, saved_ns, card_ns)
