"""PyTorch profiler (Kineto) traces: Chrome trace JSON, from CUDA or ROCm, in old and new layouts."""

import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import msgspec
from msgspec import Struct, field

from gpusim.errors import GpusimError
from gpusim.importers.traces import jax_profiler
from gpusim.importers.traces.chrome import BAD_JSON, Event, all_arguments, pieces, span, times_ns
from gpusim.importers.traces.operators import Operators
from gpusim.importers.traces.timeline import Call, Operation, Range, Target, Timeline, Triple, copy_kind
from gpusim.progress import Progress

HOW_TO_RECORD = (
    "record with torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) "
    "and save with export_chrome_trace()"
)
_CALLS = {"cuda_runtime", "cuda_driver", "runtime"}
_OPERATIONS = {"kernel", "gpu_memcpy", "memcpy", "gpu_memset", "memset"}
_MARKS = ("ProfilerStep", "enumerate(DataLoader)", "Optimizer.")
_OPERATORS = {"cpu_op", "operator"}
# PyTorch strips the folders of installed packages from a frame's path.
_FRAME = re.compile(r"([^()]{1,300}\.py)\((\d{1,9})\): (\S+)")
_NOT_THE_PROGRAM = sys.stdlib_module_names | {
    "torch",
    "triton",
    "numpy",
    "numba",
    "cupy",
    "typing_extensions",
}
_LAUNCHES_BY_THREADS = ("hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel")


class _Link(Struct, gc=False):
    correlation: int = -1


class _Arguments(_Link, gc=False):
    device: int | None = None
    peer_device: int = field(default=0, name="inDevice")
    stream: int = -1
    grid: Triple = ()
    block: Triple = ()
    registers: int = field(default=0, name="registers per thread")
    shared_memory: int = field(default=0, name="shared memory")
    bytes: int = 0
    wait_on_stream: int = -1
    recorded_by: int = field(default=-1, name="wait_on_cuda_event_record_corr_id")


_decode_links = msgspec.json.Decoder(list[_Link], strict=False).decode
_decode_arguments = msgspec.json.Decoder(list[_Arguments], strict=False).decode


def read_kineto(path: Path, progress: Progress) -> Timeline:
    """The timeline of a Chrome trace. One whose events have no categories is passed on as JAX's."""
    reader = _Reader()
    for piece in pieces(path, progress):
        if piece.trace_events is None:
            raise GpusimError(f"this JSON is no profiler trace, as it has no traceEvents; {HOW_TO_RECORD}")
        for card in piece.device_properties or piece.compute_properties:
            reader.timeline.cards[card.id] = card.name
            reader.timeline.card_properties[card.id] = card.properties()
        reader.unreadable += piece.unreadable
        reader.add(piece.trace_events)
    progress(1.0)
    timeline = reader.timeline
    if not timeline.operations and jax_profiler.is_from_xla(reader.uncategorised):
        timeline = jax_profiler.read_events(reader.uncategorised)
    elif timeline.calls and timeline.calls[0].name.startswith(("hip", "__hip")):
        _correct_rocm(timeline)
    if timeline.operations and not any(one.correlation >= 0 or one.grid for one in timeline.operations):
        raise GpusimError(
            "this Chrome trace is not PyTorch's or JAX's, as its GPU work has neither calls nor grids (gpusim's own "
            f"--perfetto output is only for viewing); {HOW_TO_RECORD}"
        )
    reader.operators.describe(timeline)
    if reader.unreadable:
        timeline.notes.append(
            f"Left out: events that the profiler wrote as bad JSON ({reader.unreadable:,})."
        )
    return timeline


class _Reader:
    def __init__(self) -> None:
        self.timeline = Timeline(source="PyTorch profiler trace", profiler="kineto")
        self.operators = Operators()
        self.threads: defaultdict[object, int] = defaultdict(count().__next__)
        self.names: dict[str, str] = {}
        self.shapes: dict[Triple, Triple] = {}
        self.uncategorised: list[Event] = []
        self.unreadable = 0

    def add(self, events: Sequence[Event]) -> None:
        by_category: defaultdict[str | None, list[Event]] = defaultdict(list)
        for event in events:
            if event.ph == "X" or event.ph == "M":
                by_category[event.cat].append(event)
        self.uncategorised += by_category.pop(None, ())
        for written, alike in by_category.items():
            category = str(written).lower()
            if category in _OPERATORS or category == "user_annotation":
                self._add_ranges(alike, category in _OPERATORS)
            elif category == "python_function":
                self._add_frames(alike)
            elif category == "overhead":
                self.timeline.stalls += [span(one) for one in alike if one.name != "Command Buffer Full"]
            elif category in _CALLS or category in _OPERATIONS or category == "cuda_sync":
                self._add_linked(alike, category)

    def _add_ranges(self, events: list[Event], are_operators: bool) -> None:
        timeline = self.timeline
        every_name = {one.name for one in events}
        names = {name for name in every_name if str(name).startswith(_MARKS)}
        marks = [one for one in events if one.name in names] if names else []
        for mark, kept in zip(
            _MARKS, (timeline.step_marks, timeline.data_loading, timeline.optimizer), strict=True
        ):
            kept += [span(one) for one in marks if str(one.name).startswith(mark)]
        if are_operators:
            self.operators.add(
                [one for one in events if one.name not in names] if names else events, every_name
            )
        else:
            timeline.ranges += [Range(str(one.name), *span(one)) for one in events]

    def _add_frames(self, events: list[Event]) -> None:
        own = {name: found for name in {one.name for one in events} if (found := _own_function(str(name)))}
        for event in events:
            if found := own.get(event.name):
                self.timeline.frames.append(Range(found[0], *span(event)))
                self.timeline.ranges.append(Range(found[1], *span(event)))

    def _add_linked(self, events: list[Event], category: str) -> None:
        try:
            if category in _CALLS:
                self._add_calls(events)
            elif category == "cuda_sync":
                self._add_targets(events)
            else:
                self._add_operations(events, sys.intern(category.removeprefix("gpu_")))
        except BAD_JSON:
            if len(events) == 1:
                self.unreadable += 1
            for event in events if len(events) > 1 else ():
                self._add_linked([event], category)

    def _names(self, events: list[Event]) -> list[str]:
        """One string for all that are equal."""
        known = self.names.setdefault
        return [known(name, name) for name in [str(one.name or "") for one in events]]

    def _add_calls(self, events: list[Event]) -> None:
        correlations = [one.correlation for one in _decode_links(all_arguments(events))]
        threads = [self.threads[one.tid] for one in events]
        self.timeline.calls += map(Call, self._names(events), *times_ns(events), correlations, threads)

    def _add_targets(self, events: list[Event]) -> None:
        for given in _decode_arguments(all_arguments(events)):
            ids = (given.stream, given.recorded_by, given.wait_on_stream)
            stream, recorded_by, recorded_on = (one if 0 <= one < 2**32 - 1 else None for one in ids)
            self.timeline.targets.append(Target(given.correlation, 0, stream, None, recorded_by, recorded_on))

    def _add_operations(self, events: list[Event], category: str) -> None:
        is_copy, shape = category == "memcpy", self.shapes.setdefault
        columns = (self._names(events), *times_ns(events), _decode_arguments(all_arguments(events)))
        self.timeline.operations += [
            Operation(
                kind,
                name,
                start_ns,
                end_ns,
                given.correlation,
                given.stream,
                given.peer_device if given.device is None else given.device,
                0,
                shape(given.grid, given.grid),
                shape(given.block, given.block),
                given.registers,
                given.shared_memory,
                given.bytes,
                is_copy and "Pageable" not in name,
            )
            for name, start_ns, end_ns, given in zip(*columns, strict=True)
            if (kind := copy_kind(name) if is_copy else category)
        ]


def _own_function(frame: str) -> tuple[str, str] | None:
    """The place and name of a function in a stack, unless it is Python's own or a framework's."""
    found = _FRAME.fullmatch(frame)
    if not found or "-packages" in found[1] or re.split(r"[/\\.]", found[1])[0] in _NOT_THE_PROGRAM:
        return None
    return f"{found[1]}:{found[2]}", found[3]


def _correct_rocm(timeline: Timeline) -> None:
    """Some of ROCm's launches give their grid in threads, and its copies do not say what memory they use."""
    calls = {call.correlation: call for call in timeline.calls}
    for one in timeline.operations:
        if not (call := calls.get(one.correlation)):
            continue
        if call.name in _LAUNCHES_BY_THREADS:
            sizes = zip(one.grid, one.block, strict=False)
            one.grid = tuple(-(-threads // max(1, block)) for threads, block in sizes)
        elif one.kind in ("h2d", "d2h") and "Pinned" not in one.name and "Graph" not in call.name:
            # Only a copy of pinned memory lets the host go on before it ends.
            one.pinned = one.pinned and call.end_ns < one.end_ns
