"""The raw samples of one calibration: gzipped JSON lines, appended as they are taken."""

import gzip
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec

from calibration.benchmarks import Benchmark
from gpusim.errors import GpusimError, located, shorten
from gpusim.files import check_format
from gpusim.outputs import check_input
from gpusim.profiles import Profile, Value
from gpusim.profiles.profile import QUICK
from gpusim.workload import Launch
from gpusim.workload.steps import walk
from gpusim.workload.toml import from_table, to_table

FORMAT = 1
# Of the synthetic kernels. `_is_outdated` says which benchmarks measure something else in an earlier one.
REVISION = 2
SUFFIX = ".jsonl.gz"
BUILT_IN = Path(__file__).parents[1] / "measured"
LARGEST_BYTES = 256 * 2**20


class _Line(msgspec.Struct, tag_field="record", tag=str.lower, omit_defaults=True):
    pass


class Head(_Line, omit_defaults=False):
    format: int
    machine: dict[str, str]
    features: list[str]
    limits: dict[str, Value]
    revision: int = REVISION


class Definition(_Line):
    name: str
    stage: str
    workload: dict[str, Any]
    calls_only: bool = False
    chain: str | None = None


class Timing(_Line):
    """Stand-ins wait for cycles. `slowdown` is how many times longer a cycle took than when they were made."""

    name: str
    total_us: float
    issue_us: float
    slowdown: Annotated[float, msgspec.Meta(gt=0)] = 1.0


class Series(_Line):
    """Samples that are no benchmark's: a parameter measured directly, a profiled duration, or a sweep's times."""

    name: str
    values: list[float]


class Skipped(_Line):
    name: str
    reason: str


Line = Head | Definition | Timing | Series | Skipped


def definition(benchmark: Benchmark) -> Definition:
    return Definition(
        benchmark.name, benchmark.stage, to_table(benchmark.workload), benchmark.calls_only, benchmark.chain
    )


def append(path: Path, lines: Iterable[Line]) -> None:
    """Each call adds a whole gzip member, so an interruption loses nothing that was written before."""
    member = gzip.compress(msgspec.json.Encoder().encode_lines(lines))
    try:
        with path.open("ab") as file:
            file.write(member)
    except OSError as error:
        raise GpusimError(f"{path}: cannot write the file: {error.strerror}") from None


@dataclass
class Measurements:
    machine: dict[str, str]
    limits: Profile
    benchmarks: dict[str, Benchmark] = field(default_factory=dict)
    samples_us: dict[str, list[float]] = field(default_factory=dict)
    slowdowns: dict[str, list[float]] = field(default_factory=dict)
    series: dict[str, list[float]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def is_quick(self) -> bool:
        return QUICK.items() <= self.machine.items()

    def add(self, line: Line) -> None:
        match line:
            case Definition():
                workload = from_table(line.workload)
                self.benchmarks[line.name] = Benchmark(
                    line.name, line.stage, workload, line.calls_only, line.chain
                )
            case Timing():
                if line.name not in self.benchmarks:
                    raise GpusimError(
                        f"'{shorten(line.name)}' has a time, but no line above defines that benchmark"
                    )
                time_us = line.issue_us if self.benchmarks[line.name].calls_only else line.total_us
                if time_us <= 0:
                    raise GpusimError(f"'{shorten(line.name)}' has a time of {time_us} µs")
                self.samples_us.setdefault(line.name, []).append(time_us)
                self.slowdowns.setdefault(line.name, []).append(line.slowdown)
            case Series():
                self.series.setdefault(line.name, []).extend(line.values)
            case Skipped():
                self.skipped[line.name] = line.reason
                self.samples_us.pop(line.name, None)  # Those from before it failed.


def read_measurements(path: Path) -> Measurements:
    with located(path):
        texts = _read_lines(path)
        try:
            first = msgspec.json.decode(texts[0] if texts else b"", type=dict)
            check_format(first.get("format", 1), FORMAT)
            head = msgspec.convert({"revision": 1} | first, Head)
            lines = msgspec.json.Decoder(Line).decode_lines(b"".join(texts[1:]))
        except msgspec.DecodeError as error:
            raise GpusimError(f"not a file of measurements from gpusim calibrate ({error})") from None
        found = Measurements(
            head.machine, Profile("limits", head.machine.get("card", ""), tuple(head.features), head.limits)
        )
        for line in lines:
            found.add(line)
        if head.revision < REVISION:
            for name, benchmark in found.benchmarks.items():
                if _is_outdated(benchmark):
                    found.samples_us.pop(name, None)
        return found


def _is_outdated(benchmark: Benchmark) -> bool:
    """Revision 1 made a call for CUDA C's barrier, gave all calls of a function the same arguments, and triggered
    dependent launches early."""
    workload = benchmark.workload
    if any(isinstance(step, Launch) and step.dependent for step in walk(workload.steps)):
        return not benchmark.calls_only
    kernels = workload.kernels.values()
    return any(one.called or (one.joined == "barrier" and workload.launcher == "cuda") for one in kernels)


def _read_lines(path: Path) -> list[bytes]:
    texts, size_bytes = [], 0
    try:
        check_input(path)
        with gzip.open(path) as file:
            while text := file.readline(LARGEST_BYTES):
                texts.append(text)
                size_bytes += len(text)
                if size_bytes >= LARGEST_BYTES:
                    raise GpusimError(f"the file unpacks past the limit of {LARGEST_BYTES // 2**20} MiB")
    except EOFError:
        pass  # A calibration that was killed while writing: the lines before that are good.
    except (gzip.BadGzipFile, zlib.error):
        raise GpusimError(f"not a {SUFFIX} file of measurements from gpusim calibrate") from None
    except OSError as error:
        raise GpusimError(f"cannot read the file: {error.strerror}") from None
    return texts
