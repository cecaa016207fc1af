"""CUPTI activity tracing: every kernel's start and end and, if asked, all else that a timeline holds."""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from typing import Any

from gpusim.errors import GpusimError
from gpusim.importers.traces.timeline import Call, Operation, Target, Timeline, copy_kind

_BUFFER_BYTES = 16 * 2**20
_FORCED_FLUSH = 1
_NO_ID = 2**32 - 1
_KERNEL_KINDS = ("CONCURRENT_KERNEL",)
_OTHER_KINDS = ("DRIVER", "RUNTIME", "MEMCPY", "MEMSET", "SYNCHRONIZATION", "CUDA_EVENT", "OVERHEAD")
# Launchers make these several times a launch; tracing them would only slow the program.
_UNTRACED_DRIVER_CALLS = ("cuCtxGetCurrent", "cuCtxGetDevice", "cuPointerGetAttribute", "cuDeviceGet")
_UNTRACED_RUNTIME_CALLS = ("cudaGetDevice_v3020", "cudaGetLastError_v3020", "cudaPeekAtLastError_v3020")


class Capture:
    """What CUPTI saw. It is complete once `capture()` has exited."""

    def __init__(self) -> None:
        self.timeline = Timeline(source="CUPTI recording", profiler="recorder")
        self.kinds: list[Any] = []
        self.is_tracing = False
        self.unfinished = 0

    @property
    def kernels(self) -> list[Operation]:
        return [operation for operation in self.timeline.operations if operation.kind == "kernel"]


_active: list[Capture] = []


@cache
def load_cupti() -> Any:
    try:
        from cupti import cupti
    except ImportError:
        raise GpusimError(
            "recording needs Linux and CUDA 13 (cuda12 cannot record): in a clone, pip install '.[cuda13]'"
        ) from None
    try:
        cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), _receive)
    except Exception as error:  # a missing driver or library raises types that cupti-python keeps private
        raise GpusimError(f"recording needs an NVIDIA GPU, but CUPTI cannot start: {error}") from None
    return cupti


@contextmanager
def capture(everything: bool = False) -> Iterator[Capture]:
    """Traces kernels; with `everything`, also calls, copies and waits, which slows the host more.

    Only finished work has times, so wait for the card before leaving the block.
    """
    cupti = load_cupti()
    if _active:
        raise GpusimError("a recording is already running; recordings cannot nest")
    names = _KERNEL_KINDS + _OTHER_KINDS if everything else _KERNEL_KINDS
    captured = Capture()
    captured.kinds = [cupti.ActivityKind[name] for name in names]
    _active.append(captured)
    try:
        resume_tracing()
        yield captured
    finally:
        stop_tracing()
        cupti.activity_flush_all(_FORCED_FLUSH)
        _active.clear()
        captured.timeline.operations.sort(key=attrgetter("start_ns"))
        dropped = ctypes.c_size_t()
        cupti.activity_get_num_dropped_records(0, 0, ctypes.addressof(dropped))
        if lost := dropped.value + captured.unfinished:
            captured.timeline.notes.append(
                f"The profiler lost {lost:,} records, so some of the program's work is missing from the workload."
            )


def stop_tracing() -> None:
    """Pauses the running capture. What it holds can be read once its block has ended."""
    for captured in _active:
        for kind in reversed(captured.kinds) if captured.is_tracing else ():
            load_cupti().activity_disable(kind)
        captured.is_tracing = False


def resume_tracing() -> None:
    for captured in _active:
        captured.is_tracing = True
        _start(load_cupti(), captured.kinds)


def _start(cupti: Any, kinds: list[Any]) -> None:
    try:
        for kind in kinds:
            cupti.activity_enable(kind)
        if cupti.ActivityKind.DRIVER in kinds:
            for name in _UNTRACED_DRIVER_CALLS:
                cupti.activity_enable_driver_api(cupti.driver_api_trace_cbid[name], 0)
            for name in _UNTRACED_RUNTIME_CALLS:
                cupti.activity_enable_runtime_api(cupti.runtime_api_trace_cbid[name], 0)
    except cupti.cuptiError as error:
        raise GpusimError(
            f"CUPTI cannot trace this process (is another profiler running?): {error}"
        ) from None


def _receive(records: Iterable[Any]) -> None:
    if not _active:
        return
    cupti, timeline = load_cupti(), _active[0].timeline
    for record in records:
        kind = cupti.ActivityKind(record.kind).name
        if kind in ("DRIVER", "RUNTIME"):
            name = _call_name(kind, record.cbid)
            timeline.calls.append(
                Call(name, record.start, record.end, record.correlation_id, record.thread_id)
            )
        elif kind in ("SYNCHRONIZATION", "CUDA_EVENT"):
            event = record.event_id if kind == "CUDA_EVENT" else record.cuda_event_id
            stream, event = (None if one == _NO_ID else one for one in (record.stream_id, event))
            timeline.targets.append(Target(record.correlation_id, stream=stream, event=event))
        elif kind == "OVERHEAD":
            if record.overhead_kind != cupti.ActivityOverheadKind.COMMAND_BUFFER_FULL:
                timeline.stalls.append((record.start, record.end))
        elif not record.end:
            _active[0].unfinished += 1
        elif operation := _operation(cupti, kind, record):
            timeline.operations.append(operation)


@cache
def _call_name(kind: str, callback_id: int) -> str:
    cupti = load_cupti()
    return str(cupti.get_callback_name(cupti.CallbackDomain[f"{kind}_API"], callback_id))


def _operation(cupti: Any, kind: str, record: Any) -> Operation | None:
    place = (record.start, record.end, record.correlation_id, record.stream_id, record.device_id)
    if kind == "CONCURRENT_KERNEL":
        return Operation(
            "kernel",
            record.name,
            *place,
            grid=(record.grid_x, record.grid_y, record.grid_z),
            block=(record.block_x, record.block_y, record.block_z),
            registers=record.registers_per_thread,
            shared_memory=record.static_shared_memory + record.dynamic_shared_memory,
        )
    if kind == "MEMSET":
        return Operation("memset", "", *place, size_bytes=record.bytes)
    direction = copy_kind(cupti.ActivityMemcpyKind(record.copy_kind).name)
    pinned = cupti.ActivityMemoryKind.PINNED in (record.src_kind, record.dst_kind)
    return Operation(direction, "", *place, size_bytes=record.bytes, pinned=pinned) if direction else None
