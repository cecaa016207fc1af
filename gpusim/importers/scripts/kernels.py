"""The workload's kernels, under names that their owner would know, with what instrumenting them showed."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from statistics import fmean

from msgspec.structs import replace

from gpusim.importers.scripts.events import Event
from gpusim.importers.scripts.kernel_facts import ArrayUse, CompiledFacts, LaunchFacts
from gpusim.importers.scripts.observation import Argument, NumbaKernel
from gpusim.importers.scripts.source import short_text
from gpusim.importers.scripts.uneven_loops import with_uneven_loop
from gpusim.importers.traces.names import short_name
from gpusim.workload import Arguments, Counted, Function, Kernel

_TORCH_TEMPLATE = re.compile(r"elementwise_kernel$|^reduce_kernel$")
_TORCH_OPERATOR = re.compile(
    r"CUDAFunctor[A-Za-z]*_([a-z]+)|launch_([a-z]+)|([A-Z][a-z]+)(?:Functor|Ops|CUDAKernel)"
    r"|(?<![a-z_])([a-z][a-z_]*?)(?:_tensor)?(?:_scalar)?_(?:kernel|functor)"
)
_NO_OPERATORS = ("Unary", "Binary", "gpu")
# With more threads than this for each byte that they update with atomics, those queue for the same addresses.
_MOST_THREADS_A_BYTE = 16
_COUNTED_AS = {"array": "arrays", "host": "host_arrays", "foreign": "foreign_arrays"}


def argument_counts(arguments: Sequence[Argument], compiled: CompiledFacts | None) -> Arguments:
    counts = Counter(_COUNTED_AS.get(one.kind, "scalars") for one in arguments)
    return Arguments(**counts, parameters=compiled.flat_parameters if compiled else 0)


def operator_name(name: str) -> str:
    """PyTorch's kernels share a few templates, whose arguments name the operator. CuPy's names end in their types."""
    short = short_name(name)
    if short.startswith("cupy"):
        return short.partition("__")[0]
    if not _TORCH_TEMPLATE.search(short):
        return short
    words = (
        word
        for match in _TORCH_OPERATOR.finditer(name.partition(short)[2])
        for word in match.groups()
        if word
    )
    word = next((word for word in words if word not in _NO_OPERATORS), None)
    return f"torch_{word.lower()}" if word else short


def owners_names(kernels: Sequence[NumbaKernel], launches: Sequence[Event]) -> dict[int, str]:
    """A different name for each of Numba's functions that is launched, by its number.

    Functions that share a name go by the variable that they are launched through, or by the function that made them.
    """
    first = {event.visit.kernel: event for event in reversed(launches) if event.visit.kernel >= 0}
    by_name: dict[str, list[int]] = defaultdict(list)
    for number in sorted(first):
        by_name[kernels[number].name].append(number)
    names: dict[int, str] = {}
    for name, numbers in by_name.items():
        ways = [
            [name] * len(numbers),
            [_variable(first[one]) for one in numbers],
            [_maker(kernels[one]) for one in numbers],
        ]
        best = max(ways, key=lambda way: len(set(way) - {""}))
        for number, chosen in zip(numbers, best, strict=True):
            stem = chosen = chosen or name
            while chosen in names.values():
                chosen = f"{stem}_{int(chosen.removeprefix(stem).lstrip('_') or 1) + 1}"
            names[number] = chosen
    return names


def _variable(launch: Event) -> str:
    configured = getattr(launch.path.position.node, "func", None)
    if isinstance(configured, ast.Call):  # kernel.forall(n)
        configured = getattr(configured.func, "value", None)
    return short_text(configured) if configured and launch.visit.direct else ""


def _maker(kernel: NumbaKernel) -> str:
    outer = kernel.compiled.name.rpartition(".<locals>")[0] if kernel.compiled else ""
    return outer.replace(".<locals>", "").replace(".get_kernel", "")


def with_facts(kernel: Kernel, compiled: CompiledFacts | None, watched: Sequence[LaunchFacts]) -> Kernel:
    """A timed Numba kernel, completed from the compiler and from its instrumented launches."""
    kernel = replace(kernel, library=False, elementwise=False)
    if compiled:
        functions = {
            field: Function(one.sites, one.size_bytes)
            for field, one in (("inlined", compiled.inlined), ("called", compiled.called))
            if one and 0 < one.size_bytes * (one.sites if field == "inlined" else 1) <= compiled.code_bytes
        }
        at = f"{PurePath(compiled.file).name}:{compiled.line}"
        kernel = replace(kernel, code_size=compiled.code_bytes, at=at, **functions)
    if not watched:
        return kernel
    kernel = replace(
        kernel,
        bytes_read=round(fmean(sum(one.bytes_read for one in launch.arrays) for launch in watched)),
        bytes_written=round(fmean(sum(one.bytes_written for one in launch.arrays) for launch in watched)),
        sampled=any(launch.sampled for launch in watched),
        contended=any(_is_contended(kernel, use) for launch in watched for use in launch.arrays),
    )
    instructions, fetches, branches = (
        round(fmean(getattr(one, count) for one in watched), 1)
        for count in ("instructions", "loads", "branches")
    )
    counts = [one.doubles for one in watched if one.doubles is not None]
    doubles = round(fmean(counts), 1) if counts else None
    if kernel.inlined or kernel.called:
        instructions = max(instructions, fetches + branches)
        kernel = replace(kernel, instructions=instructions, fetches=fetches, branches=branches)
        kernel = replace(kernel, counted=None if doubles is None else Counted(doubles=doubles))
    elif instructions:
        kernel = replace(kernel, counted=Counted(instructions, fetches, doubles))
    return with_uneven_loop(kernel, watched)


def _is_contended(kernel: Kernel, use: ArrayUse) -> bool:
    threads = kernel.blocks * kernel.threads_per_block
    return use.atomic and threads > _MOST_THREADS_A_BYTE * use.bytes_written


def unknown_kernels(names: Mapping[int, str], launches: Sequence[LaunchFacts]) -> dict[str, str]:
    """Why a kernel has no facts, for those that have none. `names` has the kernel of each launch, by its number."""
    known = {names.get(launch.number) for launch in launches if not launch.unknown}
    return {
        names[launch.number]: launch.unknown
        for launch in launches
        if launch.unknown and launch.number in names and names[launch.number] not in known
    }
