"""Nsight Systems SQLite exports, and reports that `nsys` can turn into one."""

import shlex
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from gpusim.errors import GpusimError, shorten
from gpusim.importers.traces.other_tools import NSYS_PROFILE, NVPROF, ROCPROF
from gpusim.importers.traces.timeline import Call, Operation, Range, Streams, Target, Timeline, copy_kind
from gpusim.importers.traces.unpack import check_size, chunks, is_packed
from gpusim.progress import Progress, part_of

HOW_TO_RECORD = f"record with `{NSYS_PROFILE} PROGRAM`"
# The columns that describe a card, and the unit of its clock and bandwidth. Older exports have the first table.
_CARD_TABLES = {
    "TARGET_INFO_CUDA_GPU": (
        "deviceId computeCapabilityMajor computeCapabilityMinor numMultiprocessors l2CacheSize coreClockRate "
        "globalMemoryBandwidth",
        1000,
    ),
    "TARGET_INFO_GPU": ("id computeMajor computeMinor smCount l2CacheSize clockRate memoryBandwidth", 1),
}
_PREFIX = "CUPTI_ACTIVITY_KIND_"
_PLACE = ("start", "end", "correlationId", "streamId", "deviceId", "globalPid")
_NO_ID = 2**32 - 1
# For exports without enum tables.
_COPY_KINDS = {1: "HTOD", 2: "DTOH", 3: "HTOA", 4: "ATOH", 9: "HTOH", 11: "UVM_HTOD", 12: "UVM_DTOH"}
_MEMORY_KINDS = {0: "PAGEABLE"}
_NON_BLOCKING_STREAM, _NULL_STREAM = 2, 3


def read_report(path: Path, progress: Progress) -> Timeline:
    command = ["nsys", "export", "--type", "sqlite", "--output"]
    if not shutil.which("nsys"):
        by_hand = shlex.join([*command, str(path.with_suffix(".sqlite")), str(path)])
        raise GpusimError(
            f"only nsys can read this report, and it is not installed here; "
            f"run `{by_hand}` where it is, and give gpusim the .sqlite file"
        )
    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "export.sqlite")
        done = subprocess.run(
            [*command, exported, path.absolute()], capture_output=True, text=True, errors="replace"
        )
        if done.returncode or not exported.exists():
            cause = (done.stderr.strip() or done.stdout.strip() or "no message").splitlines()[-1]
            raise GpusimError(f"nsys export failed: {shorten(cause, 200)}")
        return read_sqlite(exported, progress)


def read_sqlite(path: Path, progress: Progress) -> Timeline:
    if is_packed(path):
        with tempfile.TemporaryDirectory() as folder:
            unpacked = Path(folder, "trace.sqlite")
            with unpacked.open("wb") as file:
                file.writelines(chunks(path, part_of(progress, 0, 0.3)))
            return read_sqlite(unpacked, part_of(progress, 0.3, 1))
    check_size(path.stat().st_size)
    try:
        # Immutable as well as read-only, or SQLite may put lock and journal files beside the user's.
        address = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
        with closing(sqlite3.connect(address, uri=True)) as connection:
            return _Export(connection).timeline(progress)
    except sqlite3.Error as error:
        raise GpusimError(f"the database is cut short or damaged ({error}); export it again") from None


class _Export:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        connection.text_factory = lambda text: sys.intern(text.decode(errors="replace"))
        self.tables = {
            name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        }
        if self.tables & {"StringTable", _PREFIX + "CONCURRENT_KERNEL"} and "StringIds" not in self.tables:
            raise GpusimError(NVPROF)
        if any(name.startswith("rocpd_") for name in self.tables):
            raise GpusimError(ROCPROF)
        if not any(name.startswith(_PREFIX) for name in self.tables):
            raise GpusimError(f"the database has no CUDA tables ({_PREFIX}...); {HOW_TO_RECORD}")
        self.strings: dict[int, str] = dict(self._rows("StringIds", ["id"], ["value"]))

    def _rows(self, table: str, numbers: Any, optional: Any = ()) -> Iterator[Any]:
        """Tables exist only if they have rows, and columns vary by version. An empty number counts as 0."""
        if table not in self.tables:
            return iter(())
        present = {row[1] for row in self.connection.execute(f"PRAGMA table_info({table})")}
        for column in numbers:
            if column in ("start", "end") and column not in present:
                raise GpusimError(f"the table {table} has no column '{column}'; {HOW_TO_RECORD}")
        columns = [f'CAST(IFNULL("{one}", 0) AS INTEGER)' if one in present else "0" for one in numbers]
        columns += [f'"{one}"' if one in present else "NULL" for one in optional]
        return self.connection.execute(f"SELECT {', '.join(columns)} FROM {table}")

    def timeline(self, progress: Progress) -> Timeline:
        timeline = Timeline(source="Nsight Systems export", profiler="nsys")
        timeline.operations += self._kernels()
        progress(0.4)
        timeline.operations += self._other_operations()
        for table in ("RUNTIME", "DRIVER"):
            columns = ["start", "end", "correlationId", "globalTid", "nameId", "returnValue"]
            timeline.calls += [
                Call(self._text(name), start, end, correlation, thread & 0xFFFFFF, _process(thread), result)
                for start, end, correlation, thread, name, result in self._rows(_PREFIX + table, columns)
            ]
        progress(0.8)
        for table in ("SYNCHRONIZATION", "CUDA_EVENT"):
            for correlation, process, *ids in self._rows(
                _PREFIX + table, ["correlationId", "globalPid"], ["streamId", "eventId"]
            ):
                stream, event = (None if one in (_NO_ID, -1) else one for one in ids)
                timeline.targets.append(Target(correlation, _process(process), stream, event))
        for start, end, name in self._rows(_PREFIX + "OVERHEAD", ["start", "end", "nameId"]):
            if "buffer full" not in self._text(name).lower():
                timeline.stalls.append((start, end))
        # Pauses of the profiler's own threads hold no call up.
        callers = {(call.process, call.thread) for call in timeline.calls}
        for start, end, thread in self._rows("PROFILER_OVERHEAD", ["start", "end", "globalTid"]):
            if (_process(thread), thread & 0xFFFFFF) in callers:
                timeline.process_stalls.setdefault(_process(thread), []).append((start, end))
        for start, end, name, thread, text in self._rows(
            "NVTX_EVENTS", ["start", "end", "textId", "globalTid"], ["text"]
        ):
            if end:
                timeline.ranges.append(
                    Range(str(text or self._text(name)), start, end, 0, _process(thread) or None)
                )
        timeline.cards, timeline.streams = self._cards(), self._streams()
        timeline.card_properties = self._card_properties()
        return timeline

    def _streams(self) -> dict[int, Streams]:
        streams: defaultdict[int, Streams] = defaultdict(Streams)
        for table, column in (("CONTEXT_INFO", "nullStreamId"), ("NULL_STREAM", "streamId")):
            for process, stream in self._rows(f"TARGET_INFO_CUDA_{table}", ["processId", column]):
                streams[process].default.add(stream)
        for process, stream, flag in self._rows("TARGET_INFO_CUDA_STREAM", ["processId", "streamId", "flag"]):
            if flag == _NULL_STREAM:
                streams[process].default.add(stream)
            elif flag == _NON_BLOCKING_STREAM:
                streams[process].non_blocking.add(stream)
        return dict(streams)

    def _text(self, number: int) -> str:
        return str(self.strings.get(number, "unnamed"))

    def _cards(self) -> dict[int, str]:
        rows = self._rows("TARGET_INFO_GPU", ["id"], ["name"])
        return self._by_device({gpu: str(name) for gpu, name in rows if name})

    def _card_properties(self) -> dict[int, dict[str, float]]:
        by_gpu = {
            gpu: {"major": major, "minor": minor, "sm_count": sms, "l2_size": l2_bytes}
            | {"clock": clock * unit / 1e6, "memory_bandwidth": bandwidth * unit / 1e9}
            for table, (columns, unit) in _CARD_TABLES.items()
            for gpu, major, minor, sms, l2_bytes, clock, bandwidth in self._rows(table, columns.split())
            if major
        }
        return self._by_device(by_gpu)

    def _by_device(self, by_gpu: dict[int, Any]) -> dict[int, Any]:
        visible = self._rows("TARGET_INFO_CUDA_DEVICE", ["cudaId", "gpuId"])
        return by_gpu | {device: by_gpu[gpu] for device, gpu in visible if gpu in by_gpu}

    def _kernels(self) -> Iterator[Operation]:
        shape = [f"{part}{axis}" for part in ("grid", "block") for axis in "XYZ"]
        resources = ["registersPerThread", "staticSharedMemory", "dynamicSharedMemory", "demangledName"]
        for row in self._rows(_PREFIX + "KERNEL", [*_PLACE, *shape, *resources]):
            registers, static_bytes, dynamic_bytes, name = row[12:]
            kernel = _operation("kernel", self._text(name), row)
            kernel.grid, kernel.block = row[6:9], row[9:12]
            kernel.registers, kernel.shared_memory = registers, static_bytes + dynamic_bytes
            yield kernel

    def _other_operations(self) -> Iterator[Operation]:
        copy_kinds = dict(self._rows("ENUM_CUDA_MEMCPY_OPER", ["id"], ["name"])) or _COPY_KINDS
        memory_kinds = dict(self._rows("ENUM_CUDA_MEM_KIND", ["id"], ["name"])) or _MEMORY_KINDS
        pageable = {number for number, name in memory_kinds.items() if "PAGEABLE" in str(name)}
        for row in self._rows(_PREFIX + "MEMCPY", [*_PLACE, "bytes", "copyKind", "srcKind", "dstKind"]):
            if direction := copy_kind(str(copy_kinds.get(row[7]))):
                copy = _operation(direction, "", row)
                copy.size_bytes, copy.pinned = row[6], pageable.isdisjoint(row[8:])
                copy.migration = "UVM" in str(copy_kinds.get(row[7]))
                yield copy
        for row in self._rows(_PREFIX + "MEMSET", [*_PLACE, "bytes"]):
            memset = _operation("memset", "", row)
            memset.size_bytes = row[6]
            yield memset
        for row in self._rows(_PREFIX + "GRAPH_TRACE", [*_PLACE, "graphId"]):
            yield _operation("graph", f"graph_{row[6]}", row)


def _operation(kind: str, name: str, row: tuple[int, ...]) -> Operation:
    start_ns, end_ns, correlation, stream, device, process = row[:6]
    return Operation(kind, name, start_ns, end_ns, correlation, stream, device, _process(process))


def _process(global_id: int) -> int:
    return (global_id >> 24) & 0xFFFFFF
