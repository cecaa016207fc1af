"""An observed script to a workload."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gpusim.cost.machine import on_machine
from gpusim.errors import GpusimError, shorten
from gpusim.importers.scripts.as_trace import as_timeline
from gpusim.importers.scripts.building import Builder
from gpusim.importers.scripts.events import Event
from gpusim.importers.scripts.folding import Fold, Folded, fold, whole_counts
from gpusim.importers.scripts.kernels import unknown_kernels
from gpusim.importers.scripts.long_loops import growth_within, lengthen
from gpusim.importers.scripts.nesting import Item, Loop, events_in, is_cut_short
from gpusim.importers.scripts.observation import Observation
from gpusim.importers.scripts.outline import Outline, outline
from gpusim.importers.scripts.profiled_costs import Cost, Watching, profiled_costs
from gpusim.importers.scripts.stamps import Stamps, TimedPart, host_jitter, without_pauses, without_warming_up
from gpusim.importers.scripts.timed_costs import (
    Executions,
    executions_of,
    profiled_calls,
    use_timed,
)
from gpusim.importers.traces.conversion import convert
from gpusim.importers.traces.host_time import Cover
from gpusim.importers.traces.link import recorded_link
from gpusim.importers.traces.timeline import Span
from gpusim.importers.traces.unseen import UNSEEN_KERNEL
from gpusim.profiles import Profile
from gpusim.units import time_text
from gpusim.workload import Workload
from gpusim.workload.checks import check

_MANY_LAPS = 8
_STEADY_JITTER = 0.1
_OFTEN_SHARED = 5
_SAME_COUNT = 0.02
_BUSY_CARD_SHARE = 0.5
_MOST_ESTIMATED_SHARE = 0.2
# The first launch and the last wait after a pause take some hundred microseconds more than usual.
_SHORTEST_LONE_NS = 5_000_000


@dataclass(frozen=True)
class ImportedScript:
    """`studied` has the lines that the workload stands for, and `first_use_us` the compiling left out of them."""

    workload: Workload
    studied: tuple[str, ...]
    first_use_us: float


@dataclass
class _Studied:
    """One part, with the host's time for each of its events, and what the unprofiled run showed of it."""

    items: list[Item]
    events: list[Event]
    executions: Executions
    costs: dict[Event, Cost]
    timed: TimedPart | None = None


def import_observation(observation: Observation, profile: Profile) -> ImportedScript:
    found, watching = outline(observation, profile), Watching(observation.watch)
    parts = [
        _Studied(
            part.items,
            events,
            executions_of(part.items, found.code),
            profiled_costs(events, watching, profile),
        )
        for part in found.parts
        for events in [list(events_in(part.items))]
    ]
    timed = _add_timing(observation, found, parts)
    time_ns = _time_ns(timed, found)
    is_followed = found.follows_source and not (found.events.by_thread and _keeps_card_busy(parts, time_ns))
    workload = _from_source(observation, found, parts, watching, profile) if is_followed else None
    workload = workload or _as_trace(observation, parts, profile)
    notes = (*observation.notes, *workload.notes)
    # Threads that take turns are unsteady by themselves.
    jitter = 0 if found.events.by_thread else max((part.jitter for part in timed), default=0)
    if jitter > _STEADY_JITTER:
        workload = replace(workload, host_jitter=round(jitter, 2))
        notes += (
            f"The host's speed varied by about {jitter:.0%} while the script was timed, as it does on a shared "
            "machine. The intervals are wider for that. If you can, study it again when the machine is quiet.",
        )
    if observation.timing and observation.timing.times_shared >= _OFTEN_SHARED:
        notes += (
            "Other work was using this machine's CPU cores, so the script was timed on a free one wherever there "
            "was one. On a shared core, Python and CUDA calls take about 1.5 times as long.",
        )
    if sum(part.estimated_ns for part in timed) > _MOST_ESTIMATED_SHARE * time_ns:
        time_ns, workload = 0, replace(workload, profiled=True)
        notes += (
            "Its time could not be measured, since the calls that matter ran only once and were compiling. "
            "Make them once beforehand in the script, as a warm-up.",
        )
    elif 0 < time_ns < _SHORTEST_LONE_NS and not any(
        isinstance(one, Loop) for part in parts for one in part.items
    ):
        time_ns = 0
        notes += ("It has no loop and is too short to be timed in one run, so its time is the model's.",)
    return ImportedScript(
        replace(
            workload,
            name=observation.name,
            measured=time_text(time_ns / 1e3) if time_ns else None,
            notes=notes,
        ),
        tuple(dict.fromkeys(found.code.at(part.statements[0]) for part in found.parts)),
        sum(part.first_use_ns for part in timed) / 1e3,
    )


def _add_timing(observation: Observation, found: Outline, parts: Sequence[_Studied]) -> list[TimedPart]:
    """For each part, or for none at all."""
    if observation.timing is None:
        return []
    calls = {
        node: call for part in parts for node, call in profiled_calls(part.executions, part.costs).items()
    }
    allocations = (event for part in parts for event in part.events if event.kind == "allocation")
    allocating = {caller for event in allocations for caller in event.path.position.callers[-1:]}
    stamps = Stamps(observation.timing, found.code, calls, allocating, found.events.launcher)
    timed = [one for part in found.parts if (one := stamps.of(part))]
    if len(timed) < len(parts) or (found.follows_source and any(map(_is_only_a_share, parts, timed))):
        return []
    for part, one in zip(parts, timed, strict=True):
        card_ns = sum(event.card_ns for event in part.events)
        without_pauses(one, card_ns)
        one.jitter = host_jitter(one, calls, card_ns)
        without_warming_up(one, calls, card_ns)
        part.timed = one
    return timed


def _is_only_a_share(part: _Studied, timed: TimedPart) -> bool:
    """Lines that `map` or the like runs again and again are watched as one stretch, but timed one run at a time."""
    if any(isinstance(one, Loop) for one in part.items):
        return False
    return 0 < _MANY_LAPS * sum(timed.executions.values()) <= sum(map(len, part.executions.values()))


def _time_ns(timed: Sequence[TimedPart], found: Outline) -> float:
    return (
        _covered_ns(list(map(_timed_span, timed)))
        if found.events.by_thread
        else sum(part.time_ns for part in timed)
    )


def _timed_span(timed: TimedPart) -> Span:
    start_ns = timed.start_ns + round(timed.first_use_ns)
    return start_ns, start_ns + round(timed.time_ns)


def _span(part: _Studied) -> Span:
    return _timed_span(part.timed) if part.timed else (part.events[0].start_ns, part.events[-1].end_ns)


def _covered_ns(spans: Sequence[Span]) -> float:
    """The time in which at least one of some threads' parts was running."""
    return Cover(spans).within(min(spans)[0], max(end for _, end in spans)) if spans else 0


def _keeps_card_busy(parts: Sequence[_Studied], time_ns: float) -> bool:
    """Then the threads' kernels may have overlapped, which a workload with their loops in a row would not show."""
    card_ns = sum(event.card_ns * event.weight for part in parts for event in part.events)
    return card_ns > _BUSY_CARD_SHARE * (time_ns or _covered_ns(list(map(_span, parts))))


def _share_one_host(parts: Sequence[_Studied]) -> None:
    """Python runs one thread at a time, so each thread's calls were timed with the others' turns in them."""
    spans = list(map(_span, parts))
    share = _covered_ns(spans) / (sum(end - start for start, end in spans) or 1)
    for cost in (cost for part in parts for cost in part.costs.values()):
        cost.call_ns, cost.leading_ns = cost.call_ns * share, cost.leading_ns * share
        cost.trailing_ns *= share
        cost.before, cost.after = (
            {node: time_ns * share for node, time_ns in own.items()} for own in (cost.before, cost.after)
        )


def _as_trace(observation: Observation, parts: Sequence[_Studied], profile: Profile) -> Workload:
    timeline = as_timeline(observation.watch)
    if events := [event for part in parts for event in part.events]:
        timeline.region = (min(event.start_ns for event in events), max(event.end_ns for event in events))
    workload = convert(timeline, profile, observation.name).workload
    note = (
        "The script's calls could not be followed through its source, as when several threads keep the GPU busy. "
        "It was read as a trace, with no facts about its data and arguments."
    )
    return replace(workload, notes=(note, *workload.notes))


def _from_source(
    observation: Observation, found: Outline, parts: Sequence[_Studied], watching: Watching, profile: Profile
) -> Workload | None:
    """None if the loops of the source do not keep the order of the streams' events."""
    notes = list(observation.watch.timeline.notes)
    costs: dict[Event, Cost] = {}
    folded: list[Folded] = []
    for part in parts:
        steps = fold(part.items)
        frees = [
            one
            for one in found.events.frees
            if part.events[0].start_ns < one.start_ns < part.events[-1].end_ns
        ]
        freeing_ns: float = sum(
            watching.running_ns((one.start_ns + one.wait_ns for one in frees), (one.end_ns for one in frees))
        )
        if part.timed:
            use_timed(part.costs, part.executions, part.timed, profile)
            notes += _match_counts(steps, part.executions, part.timed, is_cut_short(part.items))
            freeing_ns = min(freeing_ns, part.timed.freeing_ns) + part.timed.dropping_ns
        _charge_freeing(part.costs, freeing_ns)
        costs |= part.costs
        folded += steps
    notes += (
        f"The lines from {found.code.at(part.statements[0])} ran {part.laps:,} times, in no loop that could be seen. "
        "Only one of those runs is studied; call them from a `for` loop to study them all."
        for part in found.parts
        if part.laps >= _MANY_LAPS and not next(events_in(part.items)).path.loops
    )
    if found.events.by_thread:
        _share_one_host(parts)
        notes.append(
            "Several threads launch at once. Python runs one at a time, so their loops are modelled one after another. "
            "Capture any graph before the threads start."
        )
    bare_ns = (
        observation.timing.bare_launch_ns if observation.timing and found.events.launcher == "numba" else None
    )
    workload = replace(
        recorded_link([event.action for event in costs if event.action]),
        launcher=found.events.launcher,
        measured_on=shorten(found.events.card, 100) or None,
        profiled=not parts[0].timed,
        observed=True,
        bare_numba_launch=time_text(bare_ns / 1e3) if bare_ns else None,
    )
    builder = Builder(observation, found, folded, costs, on_machine(profile, workload))
    workload = replace(workload, kernels=builder.kernels, steps=list(builder.steps(whole_counts(folded))))
    if limits := [one.pending_launch_limit for launches in builder.counted.values() for one in launches]:
        workload = replace(workload, pending_launch_limit=max(limits))
    try:
        check(workload)
    except GpusimError:
        if len(builder.streams) == 1:
            raise
        return None
    notes += _notes(observation, builder, bool(parts[0].timed))
    return replace(workload, notes=tuple(dict.fromkeys(notes)))


def _charge_freeing(costs: Mapping[Event, Cost], freeing_ns: float) -> None:
    allocations = [cost for event, cost in costs.items() if event.kind in ("allocation", "assignment")]
    for cost in allocations:
        cost.call_ns += freeing_ns / len(allocations)


def _match_counts(
    parts: Sequence[Folded], executions: Executions, timed: TimedPart, cut_short: bool
) -> list[str]:
    """Makes the longest loop as long as it was in the run that was timed."""
    commonest = max(executions, key=lambda node: len(executions[node]))
    ratio = timed.executions[commonest] / len(executions[commonest])
    loops = [part for part in parts if isinstance(part, Fold)]
    if loops and ratio and cut_short:
        growth = {
            event: timed.executions[node] / len(runs) * growth_within(runs)
            for node, runs in executions.items()
            for run in runs
            for event in run
        }
        lengthen(loops, growth)
        ratio = growth[executions[commonest][0][0]]
        share = f"{1 / ratio:.0%}" if ratio < 100 else f"{1 / ratio:.2%}"
        return [
            f"The GPU's times come from the first {share} of the loop; the rest was counted and timed on the host."
        ]
    if not loops or not ratio or abs(ratio - 1) <= _SAME_COUNT:
        return []
    longest = max(loops, key=lambda one: one.count)
    for loop in (one for one in loops if one.position == longest.position and one.count > 1):
        loop.count *= ratio
    return [f"The script did {ratio:.2f} times as much work when it was timed as when it was watched."]


def _notes(observation: Observation, builder: Builder, is_timed: bool) -> Iterator[str]:
    if not is_timed:
        yield (
            "The script ran only under the profiler, so its time was not measured, and the length of each gap between "
            "calls had to tell whether it is the script's own work."
        )
    for name, reason in unknown_kernels(builder.kernel_names, observation.launches).items():
        yield f"What {name} reads and writes is unknown: {reason}."
    yield from _about_children(observation, builder)
    if sampled := [name for name, kernel in builder.kernels.items() if kernel.sampled]:
        yield f"The facts about {shorten(', '.join(sampled), 80)} come from a sample of threads or data."
    yield from _about_irregular_work(builder)
    yield from builder.later.notes([slot.events[0] for slot in builder.uses])
    for slot, flow in builder.host_use.flows.items():
        if flow.ends and flow.shown and not flow.steers:
            at = builder.code.at(slot.events[0].path.position.node)
            yield f"The value that is read back at {at} is also printed; fewer readbacks print fewer values."


def _about_irregular_work(builder: Builder) -> Iterator[str]:
    host_use, at = builder.host_use, builder.code.at
    if skipped := [slot.events[0] for slot in builder.uses if slot.is_skipped]:
        yield f"Some iterations skip the call at {at(skipped[0].path.position.node)}; a rewrite must skip it too."
    if views := [slot.events[0] for slot in builder.uses if slot in host_use.overlapping]:
        where = at(views[0].path.position.node)
        yield f"A host array at {where} overlaps another; on the GPU, both must be views of one array."
    if host_use.callback:
        yield f"The callback at {at(host_use.callback)} must stay outside any graph, and still follow its own launches."
    if builder.threads_share:
        yield "The threads may hand data to each other, so any wait may be needed."
    if builder.uses_mapped:
        yield "The host can read and write managed or mapped memory with no call to CUDA, so any wait may be needed."
    if clocks := host_use.follower.clocks:
        if any(map(host_use.goes_by_clock, builder.uses)):
            yield f"The loop runs for a fixed time ({at(clocks[0])}), so a faster form does more work in the same time."
        elif any(
            slot.events[0].kind in ("sync", "event sync") and slot.events[0].path.loops
            for slot in builder.uses
        ):
            yield f"The timer at {at(clocks[0])} measures the GPU's work only while the sync before it stays."


def _about_children(observation: Observation, builder: Builder) -> Iterator[str]:
    how = "To ask about them, keep the workload with -o, and describe them under their parent's `children`."
    busy = {uses[0].kernel: None for slot, uses in builder.uses.items() if builder.has_unseen_work(slot)}
    if busy:
        yield (
            f"After {shorten(', '.join(busy), 80)}, the card stays busy with GPU work that no profiler shows, probably "
            f"child kernels. The kernel {UNSEEN_KERNEL} stands for it, and no rewrite shortens that. {how}"
        )
    for name, launches in builder.counted.items():
        children = [one for launch in launches for one in launch.children or ()]
        grids, generations = sum(one.grids for one in children), max(one.generation for one in children)
        each = round(grids / len(launches))
        yield (
            f"Each launch of {shorten(name)} starts about {each:,} child grid{'s' * (each != 1)}"
            + f", in {generations} generations" * (generations > 1)
            + ". No profiler shows them, so they were counted and timed in a copy of the kernel."
        )
    counted = {
        builder.kernel_names.get(one.number) for one in observation.launches if one.children is not None
    }
    kernels = observation.watch.kernels
    for number, name in builder.names.items():
        if (
            (compiled := kernels[number].compiled)
            and compiled.device_runtime
            and name not in (*busy, *counted)
        ):
            yield (
                f"{shorten(name)} links the device runtime, so there may be unseen GPU work: no profiler shows child "
                f"kernels. {how}"
            )
