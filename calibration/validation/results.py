"""The measurements of a validation run, and their file: gzipped JSON. Reading one needs no GPU."""

import gzip
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from calibration.fitting.measurements import BUILT_IN
from gpusim.errors import GpusimError, located
from gpusim.files import check_format
from gpusim.outputs import check_input, write_whole
from gpusim.profiles import Profile

FORMAT = 2
SUFFIX = ".validation.json.gz"
# The worked examples at four sizes each. Their facts were typed in, so they are no part of the validation.
FOUR_SIZES = BUILT_IN / "h100" / "four_sizes.json.gz"
LARGEST_UNPACKED_BYTES = 256 * 2**20

# A workload as `gpusim.workload.toml.to_table` gives it.
Table = dict[str, Any]


class VariantResult(Struct, frozen=True, omit_defaults=True):
    """One rewritten form. It has `rewrites` that lead to it from the plain form, or else its own `workload`.

    `matched` says whether it computed the plain form's result, up to `tolerance` of its size. One that could not
    run has an `error` and no times.
    """

    name: str
    rewrites: list[str] = []
    workload: Table | None = None
    times_us: list[float] = []
    matched: bool = False
    pending_launch_limit: int | None = None
    error: str = ""
    tolerance: float | None = None


class Case(Struct, frozen=True, omit_defaults=True):
    """One program at one size. The Nth time of the plain form and of each variant come from the same round.

    `observation` is what `gpusim study` saw of the plain form, packed; it is imported anew at each scoring.
    So is the `trace` of a C++ program, which is the PyTorch profiler's, gzipped.
    A random workload, or a case of format 1, has a `workload` instead. If the plain form could not be run or
    observed, `error` says why.
    """

    program: str
    size: str
    workload: Table | None = None
    times_us: list[float] = []
    variants: list[VariantResult] = []
    error: str = ""
    observation: bytes = b""
    trace: bytes = b""

    @property
    def is_observed(self) -> bool:
        return bool(self.observation or self.trace) and not self.error


class ValidationRun(Struct, frozen=True):
    """`skipped` lists the programs and variants that this machine has no means to run, each with the reason.

    In `random`, each case is a random workload run as a mock-up, and its size is its seed.
    """

    machine: dict[str, str]
    cases: list[Case]
    skipped: list[str] = []
    random: list[Case] = []
    format: int = FORMAT


class _Header(Struct):
    format: Any


def merged(run: ValidationRun, more: ValidationRun) -> ValidationRun:
    """The cases of `more` take the place of those of the same program and size."""
    if run.machine.get("card") != more.machine.get("card"):
        raise GpusimError(
            f"the run is from the {run.machine.get('card')}, so this card's times cannot be added to it"
        )
    cases = {(case.program, case.size): case for case in (*run.cases, *more.cases)}
    skipped = list(dict.fromkeys([*run.skipped, *more.skipped]))
    return ValidationRun(run.machine, list(cases.values()), skipped, more.random or run.random)


def selected(run: ValidationRun, only: Sequence[str]) -> ValidationRun:
    """The cases that are named as NAME or NAME:SIZE; with no names, the whole run."""
    if not only:
        return run
    return ValidationRun(
        run.machine,
        [case for case in run.cases if case.program in only or f"{case.program}:{case.size}" in only],
    )


def built_in(profile: Profile) -> list[Path]:
    """The project's own runs on the profile's card."""
    paths = sorted(BUILT_IN.glob(f"*/*{SUFFIX}"))
    if found := [path for path in paths if read_run(path).machine["card"] == profile.card]:
        return found
    raise GpusimError(
        f"there are no saved runs for the card of profile {profile.name}; name some, or use --run"
    )


def write_run(run: ValidationRun, path: Path) -> None:
    write_whole(path, gzip.compress(msgspec.json.encode(run), mtime=0))


def read_run(path: Path) -> ValidationRun:
    with located(path):
        try:
            check_input(path)
            with gzip.open(path) as packed:
                content = packed.read(LARGEST_UNPACKED_BYTES + 1)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise GpusimError("the file is not gzip data, or is cut short") from None
        except OSError as error:
            raise GpusimError(f"cannot read the file: {error.strerror}") from None
        if len(content) > LARGEST_UNPACKED_BYTES:
            raise GpusimError(
                f"the file unpacks to more than the limit of {LARGEST_UNPACKED_BYTES // 2**20} MiB"
            )
        try:
            check_format(msgspec.json.decode(content, type=_Header).format, FORMAT)
            return msgspec.json.decode(content, type=ValidationRun)
        except (msgspec.DecodeError, RecursionError) as error:
            raise GpusimError(f"not the results of a validation run: {error}") from None
