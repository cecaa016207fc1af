"""A timeline to a workload, for trace files and the recorder alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import asdict, replace

from gpusim.cost.machine import on_machine
from gpusim.engine import simulate
from gpusim.errors import GpusimError, shorten
from gpusim.importers.traces.actions import Action, as_jax_runs, to_actions
from gpusim.importers.traces.building import build
from gpusim.importers.traces.delays import shorter_delays
from gpusim.importers.traces.extent import Extent, named_region, typical_step, whole_run
from gpusim.importers.traces.facts import add_context
from gpusim.importers.traces.host_speed import with_host_speed
from gpusim.importers.traces.host_time import HostTimes, merge_threads
from gpusim.importers.traces.issuing import Pace, overhead_ns, split_host_time, usual_pace
from gpusim.importers.traces.joining import choose_context, join
from gpusim.importers.traces.link import recorded_link
from gpusim.importers.traces.loops import Loop, loops_found
from gpusim.importers.traces.names import guess_launcher
from gpusim.importers.traces.notes import doubts, notes
from gpusim.importers.traces.numba_launches import absorb_hidden_calls, hidden_costs
from gpusim.importers.traces.ordering import infer_syncs, tie_default_stream
from gpusim.importers.traces.regions import region_spans, step_marks
from gpusim.importers.traces.summary import Tally, TraceSummary, totals
from gpusim.importers.traces.timeline import Timeline
from gpusim.importers.traces.unseen import add_unseen_work
from gpusim.profiles import Profile
from gpusim.profiles.matching import profile_of_card
from gpusim.progress import Progress, unseen
from gpusim.units import time_text
from gpusim.workload import Workload
from gpusim.workload.steps import walk

MOST_REPLAYED_STEPS = 30_000


@dataclass(frozen=True)
class ImportedTrace:
    workload: Workload
    summary: TraceSummary
    profile: Profile


def convert(
    timeline: Timeline,
    profile: Profile,
    name: str,
    *,
    device: int | None = None,
    process: int | None = None,
    region: str | None = None,
    progress: Progress = unseen,
    on_own_card: bool = False,
) -> ImportedTrace:
    """The timeline must hold some GPU work. `region` names one of its ranges.

    With `on_own_card`, `profile` gives way to that of the card which the timeline names.
    """
    whole, tally = totals(timeline), Tally()
    context = choose_context(whole.contexts, process, device)
    if on_own_card:
        profile = profile_of_card(context.card, timeline.card_properties.get(context.device, {}), profile)
    joined = join(timeline, context, profile, tally)
    targets = [target for target in timeline.targets if target.process == context.process]
    progress(0.1)
    actions, other_waits = to_actions(joined, targets, tally)
    actions = absorb_hidden_calls(actions, timeline.numba_launches)
    launcher = _launcher(timeline, actions)
    actions, overlaps = merge_threads(as_jax_runs(actions) if launcher == "jax" else actions, tally)
    if launcher not in ("torch", "jax"):  # their streams ignore the default one
        actions = tie_default_stream(actions, timeline.streams.get(context.process))
        # A profiler that cannot see the program's syncs still ends with one of its own.
        if timeline.profiler != "recorder" and (whole.syncs or 0) <= (timeline.profiler == "kineto"):
            actions = infer_syncs(actions)
    other_waits += timeline.process_stalls.get(context.process, [])
    times = HostTimes(timeline, actions, other_waits, profile, launcher)
    add_context(actions, timeline)
    add_unseen_work(actions, times.stalls)
    progress(0.25)
    if region is None:
        extent = typical_step(actions, step_marks(timeline, context.process), times, tally) or whole_run(
            actions, timeline.region, joined[0][0].start_ns, times, tally
        )
    else:
        extent = named_region(actions, region, region_spans(timeline, region, context.process), times, tally)
    progress(0.5)
    link = recorded_link(actions)
    # On the profile's own card, its delays were timed with no profiler, which is better.
    if context.card != profile.card and timeline.profiler != "recorder":
        link = replace(link, **shorter_delays(actions, profile))
    if times.host_share < 1:
        link = replace(link, driver_launch=time_text(round(profile["launch_call"] * times.host_share, 3)))
    pace = usual_pace(extent.actions, launcher)
    workload = _workload(extent, link, pace, profile, keep_overhead=False)
    if launcher == "numba" and any(action.numba for action in extent.actions):
        workload = with_host_speed(workload, profile)
    progress(0.8)
    summary = TraceSummary(
        **asdict(whole),
        process=context.process,
        device=context.device,
        card=context.card,
        launcher=launcher,
        left_out=tally.entries(),
        start_up_us=extent.start_up_ns / 1e3,
        first_use_us=extent.first_use_ns / 1e3,
        steps=extent.steps,
        steps_alike=extent.steps_alike,
        loops=tuple(loops_found(extent.folded)),
        profiler_overhead_us=_overhead_ns(extent.folded) / 1e3,
        recorded_us=extent.recorded_ns / 1e3,
        replayed_us=_replayed_us(workload, extent, link, pace, profile),
        region=region,
        unseen_us=sum([action.unseen_ns for action in extent.actions]) / 1e3,
    )
    has_calls = not all(call.name.startswith("inferred") for call, _ in joined)
    names = {one.name for one in timeline.operations if one.kind == "kernel"}
    is_cold = has_calls and timeline.region is None and 0 < whole.kernels == len(names)
    warnings = [
        *doubts(summary, extent),
        *timeline.notes,
        *notes(summary, workload, extent, has_calls, overlaps, is_cold),
    ]
    if launcher == "numba":
        warnings += hidden_costs(extent.actions)
    card = shorten(context.card, 100) or None
    return ImportedTrace(
        replace(workload, name=name, measured_on=card, notes=tuple(warnings)), summary, profile
    )


def _launcher(timeline: Timeline, actions: list[Action]) -> str:
    if timeline.numba_launches:
        launches = [action for action in actions if action.kind == "launch"]
        if 2 * sum(action.numba is not None for action in launches) > len(launches):
            return "numba"
    guessed = guess_launcher([one.name for action in actions for one in action.operations])
    if guessed != "cuda" and timeline.profiler != "jax":
        return guessed
    return timeline.launcher or ("torch" if timeline.operator_starts_ns else "cuda")


def _workload(extent: Extent, link: Workload, pace: Pace, profile: Profile, keep_overhead: bool) -> Workload:
    costs, launcher = split_host_time(extent.folded, pace, keep_overhead, profile), pace.launcher
    built = build(extent.folded, costs, launcher, on_machine(profile, link))
    return replace(link, launcher=launcher, profiled=True, kernels=built.kernels, steps=built.steps)


def _overhead_ns(parts: Sequence[Action | Loop], passes: int = 1) -> float:
    return sum(
        (one.count + one.spare / passes) * _overhead_ns(one.body, one.count)
        if isinstance(one, Loop)
        else overhead_ns(one) + one.after_ns
        for one in parts
    )


def _replayed_us(
    workload: Workload, extent: Extent, link: Workload, pace: Pace, profile: Profile
) -> float | None:
    """None if the workload is too long to replay in passing, or cannot run on this card at all."""
    if sum(1 for _ in walk(workload.steps)) > MOST_REPLAYED_STEPS:
        return None
    try:
        recorded = _workload(extent, link, pace, profile, keep_overhead=True)
        return simulate(recorded, on_machine(profile, link).with_values(profiled_excess=0)).time_us
    except GpusimError:
        return None  # a prediction will name the cause
