"""Turns whatever a user names into a workload: an object, a file, a trace or a built-in example."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import structs

from gpusim import rewrites
from gpusim.arguments import checked
from gpusim.errors import GpusimError, located, shorten, unknown
from gpusim.importers.binaries import KernelResources, fill_from_binaries
from gpusim.profiles import Profile, find_profile, profile_names
from gpusim.profiles.matching import profile_of_card
from gpusim.profiles.store import is_named
from gpusim.progress import Progress
from gpusim.workload import Workload
from gpusim.workload.checks import check
from gpusim.workload.data import Data
from gpusim.workload.toml import read_workload, write_workload

if TYPE_CHECKING:
    from gpusim.importers.traces.summary import TraceSummary

Input = Workload | str | os.PathLike[str]
ProfileName = Profile | str | Path | None
Rewrites = str | Sequence[str]
BINARY_SUFFIXES = (".cubin", ".fatbin", ".ptx", ".o", ".so", ".elf", ".bin")
_EXAMPLES = Path(__file__).parent.parent / "examples"


@dataclass(frozen=True)
class Loaded:
    workload: Workload
    path: Path | None = None
    trace: "TraceSummary | None" = None
    profile: Profile | None = None  # The one with which a trace was read.

    @contextmanager
    def located(self) -> Iterator[None]:
        """Names the file or the example in errors that only show once the card is known."""
        place = self.path.stem if self.path and self.path.parent == _EXAMPLES else self.path
        with located(place) if place else nullcontext():
            yield


def examples() -> dict[str, Path]:
    """The built-in examples' files, by name."""
    return {path.stem: path for path in sorted(_EXAMPLES.glob("*.toml"))}


def resolve(source: str | os.PathLike[str]) -> Path:
    path = Path(source)
    if os.path.isfile(path):
        return path
    if str(source).lower() in examples():
        return examples()[str(source).lower()]
    if os.path.isdir(path):
        raise GpusimError(f"{path}: this is a folder, not a file")
    if os.path.exists(path):
        raise GpusimError(f"{path}: a pipe or a device cannot be read; save its contents to a file")
    if path.suffix or len(path.parts) > 1:
        raise GpusimError(f"{path}: there is no such file")
    raise unknown("file or example", source, examples())


def _with_python_numbers(value: Any) -> Any:
    """NumPy's integers have a fixed width, and would overflow in the engine."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple):
        return tuple(map(_with_python_numbers, value))
    if isinstance(value, Mapping):
        return {key: _with_python_numbers(one) for key, one in value.items()}
    return type(value)(**_with_python_numbers(structs.asdict(value))) if isinstance(value, Data) else value


def read(
    source: Input,
    profile: ProfileName,
    device: int | None = None,
    process: int | None = None,
    progress: Progress | None = None,
    region: str | None = None,
) -> Loaded:
    if region is not None and (isinstance(source, Workload) or resolve(source).suffix.lower() == ".toml"):
        raise GpusimError("a region can only be chosen from a trace, or from a script as it runs")
    if isinstance(source, Workload):
        check(source)
        return Loaded(fill_from_binaries(_with_python_numbers(source)))
    path = resolve(source)
    if path.suffix.lower() in BINARY_SUFFIXES:
        raise GpusimError(
            f'{path}: a binary is not a program; inspect it, or name it in a workload as binary = "…"'
        )
    if path.suffix.lower() == ".toml":
        if device is not None or process is not None:
            raise GpusimError(f"{path}: a device or a process can only be chosen from a trace")
        workload = read_workload(path)
        with located(path):
            return Loaded(fill_from_binaries(workload), path)
    from gpusim.importers.traces import import_trace

    imported = import_trace(
        path,
        find_profile(profile),
        device=device,
        process=process,
        region=region,
        progress=progress,
        on_own_card=not is_named(profile),
    )
    return Loaded(imported.workload, path, imported.summary, imported.profile)


def with_own_profile(loaded: Loaded, named: ProfileName, card: Profile) -> tuple[Loaded, Profile]:
    """If the user has named no profile, that of the workload or of its card takes the place of `card`."""
    name = loaded.workload.profile
    if is_named(named):
        return loaded, card
    if not name:
        return loaded, loaded.profile or profile_of_card(loaded.workload.measured_on or "", {}, card)
    if name.lower() in profile_names():
        return loaded, find_profile(name)
    note = (
        f"The workload's profile, {shorten(name)}, is not on this machine, so {card.name} is used. For the same "
        "answer as the study gave, copy that profile's file here and name it with --profile."
    )
    workload = structs.replace(loaded.workload, notes=(note, *loaded.workload.notes))
    return replace(loaded, workload=workload), card


@checked
def load(
    source: Input,
    *,
    profile: ProfileName = None,
    device: int | None = None,
    process: int | None = None,
    region: str | None = None,
) -> Workload:
    """Returns the workload of a file, a trace or an example. For a trace, `profile` gives the profiler's overhead."""
    return read(source, profile, device, process, region=region).workload


@checked
def save(workload: Workload, path: str | os.PathLike[str]) -> None:
    """Writes a workload file."""
    write_workload(workload, Path(path))


@checked
def load_profile(profile: ProfileName = None) -> Profile:
    """Returns the profile of this name or path. The default is the one that $GPUSIM_PROFILE names, or else h100."""
    return find_profile(profile)


def as_list(texts: Rewrites) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def in_order(texts: Rewrites) -> list[str]:
    """Rewrites one by one, whether listed or joined by plus signs."""
    return [part for text in as_list(texts) for part in rewrites.parts(text)]


@checked
def rewrite(source: Input, rewrite: Rewrites, *, profile: ProfileName = None) -> Workload:
    """Returns the workload after one or more rewrites, without predicting its time."""
    card = find_profile(profile)
    loaded, card = with_own_profile(read(source, profile), profile, card)
    return rewrites.apply(loaded.workload, in_order(rewrite), card).workload


@checked
def numba_resources(kernel: Any, signature: Any, capability: tuple[int, int] = (9, 0)) -> KernelResources:
    """Returns the code size, registers and shared memory of a Numba kernel. It needs numba-cuda, but no GPU."""
    from gpusim.importers import numba_kernels

    return numba_kernels.numba_resources(kernel, signature, capability)
