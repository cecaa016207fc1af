"""Tells the trace formats apart by their contents, and reads each to a timeline."""

import codecs
from collections import Counter
from pathlib import Path

from gpusim.errors import GpusimError
from gpusim.importers.traces import jax_profiler, kineto, nsys_csv, nsys_sqlite, other_tools
from gpusim.importers.traces.timeline import Timeline
from gpusim.importers.traces.unpack import first_bytes
from gpusim.progress import Progress

_REPORT_SUFFIXES = (".nsys-rep", ".qdrep")
_REPORT_START = b"NVIDIA Tegra Profiler Report"
_HOW_TO_RECORD = {
    "kineto": kineto.HOW_TO_RECORD,
    "nsys": nsys_sqlite.HOW_TO_RECORD,
    "jax": jax_profiler.HOW_TO_RECORD,
}
# The runtime and the driver share these numbers.
_LAUNCH_ERRORS = {
    1: "an invalid value",
    2: "out of memory",
    9: "an invalid grid or block",
    98: "an invalid device function",
    209: "no code for this card",
    222: "PTX too new for the driver",
    701: "too many registers or threads",
}


def read_timeline(path: Path, progress: Progress) -> Timeline:
    """The timeline of a file that holds at least one kernel or graph."""
    head = b""
    try:
        head = first_bytes(path).removeprefix(codecs.BOM_UTF8)
        timeline = _read(path, head, progress)
        _check_launches(timeline)
    except OSError as error:
        raise GpusimError(f"cannot read the file: {error.strerror}") from None
    except GpusimError:
        if not head.startswith(b"SQLite") and (message := other_tools.refusal(head)):
            raise GpusimError(message) from None
        raise
    return timeline


def _read(path: Path, head: bytes, progress: Progress) -> Timeline:
    if not head:
        raise GpusimError("the file is empty; let the profiler finish writing, or record the trace again")
    if head.startswith(b"SQLite format 3"):
        return nsys_sqlite.read_sqlite(path, progress)
    if head.startswith(_REPORT_START) or path.suffix.lower() in _REPORT_SUFFIXES:
        return nsys_sqlite.read_report(path, progress)
    if path.suffix.lower() == ".qdstrm":
        raise GpusimError(
            "this is the raw capture of Nsight Systems; open it there to make a report, and export that as SQLite"
        )
    if path.suffix.lower() in (".pftrace", ".perfetto-trace"):
        raise GpusimError(other_tools.PERFETTO)
    text = head.lstrip()
    # nsys starts its progress lines with a bracket too, as in "[1/8]".
    if text.startswith(b"{") or (
        text.startswith(b"[") and (b"{" in text[:100] or b".json" in path.name.encode())
    ):
        return kineto.read_kineto(path, progress)
    return nsys_csv.read_csv(path, progress)


def _check_launches(timeline: Timeline) -> None:
    """Refuses a trace with no GPU work, or none from its launches. If only some failed, a note says so."""
    failures = Counter([call.result for call in timeline.calls if call.result and "Launch" in call.name])
    failed = ""
    if failures:
        code, count = failures.most_common(1)[0][0], failures.total()
        meaning = f" ({_LAUNCH_ERRORS[code]})" if code in _LAUNCH_ERRORS else ""
        failed = f"{count:,} launch{'es' * (count != 1)} failed with CUDA error {code}{meaning}"
    if any(one.kind in ("kernel", "graph") for one in timeline.operations):
        if failed:
            timeline.notes.append(f"{failed}, so the program did not do all its work.")
        return
    if failed:
        raise GpusimError(f"no kernel ran: {failed}; mend the program, and record it again")
    if launches := sum("Launch" in call.name and "Host" not in call.name for call in timeline.calls):
        cause = (
            f"the trace has {launches} launches but no GPU timeline, as when hardware counters are collected"
        )
    elif timeline.operations:
        timeline.notes.append("The trace has no kernels, only copies or memsets.")
        return
    else:
        cause = "the trace has no GPU work"
    raise GpusimError(f"{cause}; {_HOW_TO_RECORD[timeline.profiler]}")
