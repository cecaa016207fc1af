"""What was read from a trace, for the terminal."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from gpusim.errors import shorten
from gpusim.units import show_time

if TYPE_CHECKING:
    from gpusim.importers.traces.summary import TraceSummary

_MOST_LISTED = 8


def replay_line(summary: TraceSummary) -> str:
    what = "the region" if summary.region else "a typical step" if summary.steps else "the trace"
    recorded = show_time(summary.recorded_us)
    if summary.replayed_us is None:
        return (
            f"Recorded time of {what}: {recorded}; not replayed, as it is too long or does not fit this card."
        )
    difference = f" ({summary.replayed_us / summary.recorded_us - 1:+.1%})" if summary.recorded_us else ""
    return (
        f"With the profiler's overhead left in, {what} replays in {show_time(summary.replayed_us)}; "
        f"it was recorded in {recorded}{difference}."
    )


def render(summary: TraceSummary) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column()
    for label, lines in (*_whole_file(summary), *_workload(summary)):
        if lines:
            table.add_row(label, Text("\n".join(lines)))
    return table


def _counted(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def _listed(lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - _MOST_LISTED:,} more"] if len(lines) > _MOST_LISTED else []
    return lines[:_MOST_LISTED] + more


def _whole_file(summary: TraceSummary) -> Iterator[tuple[str, list[str]]]:
    yield "Read", [f"{summary.source}, card {shorten(summary.card) or 'not named'}"]
    work = [
        f"{_counted(summary.kernels, 'kernel')} taking {show_time(summary.kernel_time_us)}",
        _counted(summary.copies, "copy", "copies"),
        f"{_counted(summary.memsets, 'memset')}, in {_counted(summary.streams, 'stream')}",
    ]
    yield "GPU work", [", ".join(work)]
    if summary.span_us is None:
        yield "Calls", ["none in the file"]
    else:
        calls = [
            _counted(summary.launches or 0, "launch", "launches"),
            _counted(summary.graph_launches or 0, "graph launch", "graph launches"),
            f"{_counted(summary.syncs or 0, 'sync')}, over {show_time(summary.span_us)}",
        ]
        yield "Calls", [", ".join(calls)]
    if len(summary.contexts) > 1:
        contexts = [
            f"process {one.process} on device {one.device}: {_counted(one.kernels, 'kernel')} "
            f"taking {show_time(one.kernel_time_us)}"
            + (" (modelled)" if (one.process, one.device) == (summary.process, summary.device) else "")
            for one in summary.contexts
        ]
        yield "Processes", _listed(contexts)


def _workload(summary: TraceSummary) -> Iterator[tuple[str, list[str]]]:
    part = "everything after start-up"
    if summary.region:
        part = f"the region {shorten(summary.region)}"
        if summary.steps:
            part = (
                f"one typical pass through {part} ({summary.steps_alike:,} of {summary.steps:,} are like it)"
            )
    elif summary.steps:
        part = f"one typical step ({summary.steps_alike:,} of {summary.steps:,} marked steps are like it)"
    yield "Modelled", [f"{part}, launched from {summary.launcher}"]
    loops = [
        f"{'  ' * loop.depth}{_counted(loop.iterations, 'iteration')} of "
        f"{_counted(loop.launches, 'launch', 'launches')} and {_counted(loop.waits, 'host wait')}"
        + "; the count varies"
        * loop.varies
        for loop in summary.loops
    ]
    yield "Loops", _listed(loops)
    apart = {
        "start-up": summary.start_up_us,
        "first use, profiler pauses and waits for earlier work": summary.first_use_us,
        "profiler overhead": summary.profiler_overhead_us,
    }
    yield "Not counted", [f"{what}: {show_time(time_us)}" for what, time_us in apart.items() if time_us]
    left_out = [
        f"{one.what}: {one.count:,}" + (f" ({show_time(one.time_us)})" if one.time_us else "")
        for one in summary.left_out
    ]
    yield "Left out", left_out
    if summary.unseen_us:
        yield "Unseen", [f"{show_time(summary.unseen_us)} of GPU work that the trace does not show"]
    yield "Replay", [replay_line(summary)]
