"""Picks one process and card, and joins its GPU work to the calls that issued it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from gpusim.errors import GpusimError
from gpusim.importers.traces.summary import Context, Tally
from gpusim.importers.traces.timeline import Call, Operation, Timeline
from gpusim.profiles import Profile

READBACK_BYTES = 256
INFERRED_CALL, INFERRED_BLOCKING_CALL = "inferred MemcpyAsync or launch", "inferred Memcpy"
MIGRATIONS = "page migrations of managed memory, which are part of the kernels' durations"
_STALE_STARTS = "start times that the profiler repeated from an earlier replay of a graph"
_GRAPH_LAUNCH = "GraphLaunch"
_NEVER_NS = 2**70

Joined = tuple[Call, Sequence[Operation]]


def choose_context(contexts: Sequence[Context], process: int | None, device: int | None) -> Context:
    """The one with the most kernel time among those that fit the options."""
    fitting = [one for one in contexts if process in (None, one.process) and device in (None, one.device)]
    if not fitting:
        asked = " and ".join(
            f"{key} {value}" for key, value in (("process", process), ("device", device)) if value is not None
        )
        present = ", ".join(f"process {one.process} on device {one.device}" for one in contexts[:16])
        raise GpusimError(f"the trace has no GPU work for {asked}; it has {present}")
    return max(fitting, key=attrgetter("kernel_time_us"))


def join(timeline: Timeline, context: Context, profile: Profile, tally: Tally) -> list[Joined]:
    """Every call of the process in order of time, each with its work on the chosen card."""
    work: dict[int, list[Operation]] = {}
    elsewhere: set[int] = set()
    for number, operation in enumerate(sorted(timeline.operations, key=attrgetter("start_ns"))):
        if operation.migration and operation.correlation <= 0:
            tally.add(MIGRATIONS, operation.end_ns - operation.start_ns)
        elif operation.process == context.process and operation.device == context.device:
            work.setdefault(operation.correlation if operation.correlation >= 0 else -2 - number, []).append(
                operation
            )
        else:
            tally.add("GPU operations of other processes or devices", operation.end_ns - operation.start_ns)
            if operation.process == context.process:
                elsewhere.add(operation.correlation)
    joined: list[Joined] = []
    seen = elsewhere - work.keys()
    for call in sorted(timeline.calls, key=attrgetter("start_ns")):
        # A runtime call and the driver call inside it share their id.
        if call.process == context.process and (call.correlation <= 0 or call.correlation not in seen):
            seen.add(call.correlation)
            joined.append((call, work.pop(call.correlation, ())))
    _mend_stale_starts(joined, tally)
    if not any(operations for _, operations in joined):
        joined = []  # these calls say nothing about this work
    if work:
        joined += _infer_calls(list(work.values()), joined, profile, tally)
        joined.sort(key=lambda pair: pair[0].start_ns)
    return joined


def _mend_stale_starts(joined: list[Joined], tally: Tally) -> None:
    """CUPTI gives a graph's kernel that launches children the same start in every replay. Its end is right."""
    start_of = attrgetter("name", "stream", "start_ns")
    replays = [place for place, (call, _) in enumerate(joined) if _GRAPH_LAUNCH in call.name]
    starts = Counter(start_of(one) for place in replays for one in joined[place][1])
    repeated, seen, free_ns = {start for start, count in starts.items() if count > 1}, set(), 0
    for place in replays if repeated else ():
        (call, nodes), mended = joined[place], []
        for one in nodes:
            if start_of(one) in seen or (start_of(one) in repeated and one.start_ns < call.start_ns):
                before_ns = (other.end_ns for other in nodes if other.stream == one.stream)
                ends_ns = (end_ns for end_ns in (free_ns, call.end_ns, *before_ns) if end_ns < one.end_ns)
                start_ns = max(ends_ns, default=one.start_ns)
                tally.add(_STALE_STARTS, start_ns - one.start_ns)
                one = replace(one, start_ns=start_ns)
            mended.append(one)
        seen.update(repeated.intersection(map(start_of, nodes)))
        free_ns = max([free_ns, *(one.end_ns for one in nodes)])
        joined[place] = call, sorted(mended, key=attrgetter("start_ns"))


def _infer_calls(
    orphans: list[list[Operation]], joined: list[Joined], profile: Profile, tally: Tally
) -> list[Joined]:
    """Calls for work whose call the profiler did not keep. Ids count up, so they show where each belongs."""
    known = sorted((pair for pair in joined if pair[0].correlation > 0), key=lambda pair: pair[0].correlation)
    ids = [call.correlation for call, _ in known]
    if not known and len(orphans) == 1 and orphans[0][0].correlation == 0:
        orphans = [[operation] for operation in orphans[0]]
    call_ns = round(profile["launch_call"] * 1e3)
    lead_ns = call_ns + round(profile["launch_latency"] * 1e3)
    inferred: list[Joined] = []
    host_free_ns = card_free_ns = -_NEVER_NS
    for operations in sorted(orphans, key=lambda operations: max(0, operations[0].correlation)):
        first, place = operations[0], bisect_left(ids, operations[0].correlation)
        if known and (place == 0 or first.start_ns < joined[0][0].start_ns):
            time_ns = sum(one.end_ns - one.start_ns for one in operations)
            tally.add("GPU operations issued before the recording began", time_ns, len(operations))
            continue
        thread, next_ns = 0, known[place][0].start_ns if place < len(known) else _NEVER_NS
        if known:
            before, its_work = known[place - 1]
            thread, host_free_ns = before.thread, max(host_free_ns, before.end_ns)
            card_free_ns = max([card_free_ns, *(one.end_ns for one in its_work)])
        was_queued = first.start_ns - card_free_ns < lead_ns - call_ns / 2
        start_ns = min(
            next_ns - 1, host_free_ns if was_queued else max(host_free_ns, first.start_ns - lead_ns)
        )
        call = Call(
            INFERRED_CALL,
            start_ns,
            min(next_ns, start_ns + call_ns),
            first.correlation,
            thread,
            first.process,
        )
        is_awaited = first.kind == "d2h" and (first.size_bytes <= READBACK_BYTES or not first.pinned)
        if is_awaited and first.end_ns <= next_ns:
            call.name = INFERRED_BLOCKING_CALL
            call.end_ns = min(next_ns, first.end_ns + round(profile["sync_latency"] * 1e3))
        inferred.append((call, operations))
        host_free_ns, card_free_ns = call.end_ns, max(card_free_ns, operations[-1].end_ns)
    return inferred
