"""The warnings that go with an imported workload: what was left out, guessed or averaged."""

from collections.abc import Iterator, Sequence

from gpusim.importers.traces.actions import Action
from gpusim.importers.traces.building import is_pipeline
from gpusim.importers.traces.extent import Extent
from gpusim.importers.traces.joining import MIGRATIONS
from gpusim.importers.traces.loops import Loop, written
from gpusim.importers.traces.names import short_name
from gpusim.importers.traces.summary import TraceSummary
from gpusim.importers.traces.unseen import UNSEEN_KERNEL
from gpusim.units import parse_us, show_time
from gpusim.workload import Host, Workload
from gpusim.workload.steps import counted

_MOST_NAMES = 4
_NOTABLE_SHARE = 0.1
# Syncs and waits that are left out held nothing up in the modelled part, so only `inspect` lists them.
_WORTH_A_WARNING = ("GPU operations issued", "launches", "stream waits", "waits of one")


def doubts(summary: TraceSummary, extent: Extent) -> Iterator[str]:
    """What a reader must know before any figure."""
    if summary.replay_is_far and summary.replayed_us is not None:
        excess = "is unexplained" if summary.unexplained_us > 0 else "too much"
        yield (
            f"The model replays the trace in {show_time(summary.replayed_us)}, but it was recorded in "
            f"{show_time(summary.recorded_us)}: {show_time(abs(summary.unexplained_us))} {excess}. Do not rely on a "
            "gain of that size or less."
        )
    parents = [one for one in extent.actions if one.unseen_ns] if summary.unseen_us else []
    if after_graphs_ns := sum(one.unseen_ns for one in parents if one.kind == "graph"):
        yield (
            f"After a graph's last recorded node, the card stays busy for {show_time(after_graphs_ns / 1e3)}, probably "
            "with further iterations of a WHILE node, which a profiler misses if it starts after the graph was built. "
            f"The kernel {UNSEEN_KERNEL} stands for them, and no rewrite shortens that. Record from before the graph "
            "is built."
        )
    if launched := [one for one in parents if one.kind == "launch"]:
        names = dict.fromkeys(short_name(one.operations[0].name) for one in launched)
        unseen_us = sum(one.unseen_ns for one in launched) / 1e3
        yield (
            f"After {', '.join(list(names)[:_MOST_NAMES])}, the card stays busy for {show_time(unseen_us)} "
            "with GPU work that the trace does not show, probably child kernels launched from the device. The kernel "
            f"{UNSEEN_KERNEL} stands for it, and no rewrite shortens that. To see what the children cost, save the "
            "workload with `gpusim inspect --save`, and describe them in its place under the parent's `children`."
        )


def notes(
    summary: TraceSummary, workload: Workload, extent: Extent, has_calls: bool, overlaps: int, is_cold: bool
) -> Iterator[str]:
    if len(summary.contexts) > 1:
        yield (
            f"The trace has work from {len(summary.contexts)} processes or cards; only process {summary.process} "
            f"on device {summary.device} is modelled. Choose another with --process and --device."
        )
    if serious := [one for one in summary.left_out if one.what.startswith(_WORTH_A_WARNING)]:
        yield "Left out: " + "; ".join(f"{one.what} ({one.count:,})" for one in serious) + "."
    yield from _guesses(extent.actions, has_calls)
    if overlaps:
        yield f"Calls from several host threads overlap in {_places(overlaps)}; they are modelled as one thread."
    if extent.head_start_ns / 1e3 > _NOTABLE_SHARE * summary.recorded_us:
        yield (
            f"The card was busy with earlier work for the first {show_time(extent.head_start_ns / 1e3)}. That is taken "
            "as a steady state: the clock starts when the card is free, and the host is already ahead of it."
        )
    for cold in (one for one in extent.actions if one.is_cold):
        is_managed = any(one.what == MIGRATIONS for one in summary.left_out)
        cause = (
            " It takes page faults in managed memory, which cudaMemPrefetchAsync avoids."
            if is_managed
            else ""
        )
        yield (
            f"The first launch of {short_name(cold.operations[0].name)} takes {show_time(cold.duration_ns / 1e3)}, "
            f"far longer than the others, and is counted once.{cause}"
        )
    if any(loop.varies for loop in summary.loops):
        yield (
            "A loop's count varies from one time to the next, and the workload has its mean. Iterations that do "
            "the same work are grouped there, so their order differs from the trace's."
        )
    if is_cold:
        yield (
            "No kernel runs twice in the trace, so compiling and loading may be mistaken for the cost of launching. "
            "Run the program's work once before recording, or record several rounds of it."
        )
    if varied := dict.fromkeys(
        short_name(one.operations[0].name) for one in written(extent.folded) if one.varied
    ):
        yield (
            f"The grid or duration of {', '.join(list(varied)[:_MOST_NAMES])} changes from one iteration to the next; "
            "the workload has the mean duration and the grid nearest to it."
        )
    if any(isinstance(part, Loop) and is_pipeline(part) for part in extent.folded):
        yield (
            "A loop sends data in and fetches results in every iteration, so its iterations are taken to be "
            "independent; remove `independent` from the saved workload if one needs another's result."
        )
    other_us = sum(
        parse_us(step.time) * times
        for step, times in counted(workload.steps)
        if isinstance(step, Host) and not (step.issuing or step.allocates)
    )
    if other_us > _NOTABLE_SHARE * summary.recorded_us:
        yield (
            f"{show_time(other_us)} of the host's time looks like work of its own, which no rewrite removes; if it "
            "only prepares calls, set `issuing = true` on those steps in the saved workload."
        )


def _places(count: int) -> str:
    return f"{count:,} place{'s' * (count != 1)}"


def _guesses(every_action: Sequence[Action], has_calls: bool) -> Iterator[str]:
    actions = [action for action in every_action if action.inferred or action.kind == "graph"]
    if not has_calls:
        yield (
            "The trace has no host calls, so they are inferred from the gaps on the card, and short syncs count as "
            "host work. Record the API trace too for a sound comparison."
        )
    elif inferred := sum(action.inferred and bool(action.operations) for action in actions):
        yield (
            f"{inferred:,} GPU operations have no call in the trace; their calls are inferred, a small copy to the "
            "host is taken to be waited for, and other syncs may be missing."
        )
    if syncs := sum(action.inferred and action.kind == "sync" for action in actions):
        yield (
            f"The trace has no syncs, but the host seems to wait for the card in {_places(syncs)}, "
            "so syncs are put there."
        )
    if guessed := sum(action.inferred and action.kind == "wait" for action in actions):
        yield (
            f"The trace does not name the event that a stream waits for in {_places(guessed)}, so it is "
            "inferred from the order of the work. The PyTorch profiler records it with enable_cuda_sync_events, "
            "and Nsight Systems with --cuda-event-trace=true."
        )
    if any(action.kind == "graph" and action.operations[0].kind == "graph" for action in actions):
        yield "Each graph is one opaque kernel; record with --cuda-graph-trace=node to see inside."
