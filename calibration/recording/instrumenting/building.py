"""Builds the instrumented copy of a Numba kernel. This needs the compiler's libraries but no GPU.

A comment is put into each source loop of the kernel's LLVM IR. The compiler copies it wherever it unrolls, peels or
splits the loop, so the comments in the PTX mark the source's trips exactly.
"""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from numba.cuda.cudadrv import driver, nvrtc
from numba.cuda.cudadrv.libs import get_cudalib
from numba.cuda.dispatcher import _Kernel

from calibration.recording.instrumenting.dependence import Verdict, dependence
from calibration.recording.instrumenting.ptx import (
    TRIP_MARK,
    Block,
    CannotWatch,
    instrument,
    module_variables,
)
from calibration.recording.instrumenting.source import Loop, dispatcher_of, functions_of, loops_of
from calibration.runner.toolchain import c_ptx

Capability = tuple[Any, ...]
Original = TypeVar("Original")

_CONSTANT_TABLES = re.compile(r"NumbaEnv|__cudart_|\$str|printf_format|_cudapy_cmem|__conststring__")
_DEVICE_RUNTIME = re.compile(r"cudadevrt|cudaLaunchDevice|cudaCDP2")


@dataclass
class Instrumented:
    """A kernel's rewritten PTX modules, and what its counters stand for."""

    modules: list[str]
    blocks: list[Block]
    loops: list[Loop]
    verdicts: list[Verdict]
    needs_device_runtime: bool
    capability: Capability

    def link(self, most_registers: int) -> Any:
        """The cubin, as cuda.core's ObjectCode."""
        linker = driver._Linker(max_registers=most_registers, cc=self.capability)
        for module in [*self.modules, device_code("touch.cu", self.capability)]:
            linker.add_ptx(module.encode())
        if self.needs_device_runtime:
            linker.add_file_guess_ext(get_cudalib("cudadevrt", static=True))
        return linker.complete()


@cache
def device_code(name: str, capability: Capability) -> str:
    """The PTX of one of this package's CUDA C files."""
    source = "".join(Path(__file__).with_name(one).read_text() for one in ("marks.cuh", name))
    return c_ptx(source, capability[:2]).rstrip("\0")


def with_attributes(original: Original, **attributes: Any) -> Original:
    """A shallow copy of one of Numba's objects, which `copy.copy` would serialise."""
    changed = object.__new__(type(original))
    vars(changed).update(vars(original), **attributes)
    return changed


def links_device_runtime(kernel: Any) -> bool:
    """Whether a kernel can launch others. What Numba links for a grid barrier does not count."""
    files = kernel.library._linking_files
    return any(_DEVICE_RUNTIME.search(f"{_name(one)} {_text(one)}") for one in files)


def build(kernel: Any, capability: Capability) -> Instrumented:
    """Raises CannotWatch where a copy could not be watched, or might not do what the kernel does."""
    library = kernel.library
    typed = kernel if kernel._type_annotation else _compiled_again(kernel, capability)
    loops = loops_of(functions_of(typed))
    modules = _ptx(typed.library, loops, capability)
    if library._linking_files:
        _refuse_variables(modules)
    blocks: list[Block] = []
    modules = [instrument(one.replace(typed.entry_name, kernel.entry_name), blocks) for one in modules]
    verdicts = [_verdict(loop) for loop in loops]
    return Instrumented(modules, blocks, loops, verdicts, library.needs_cudadevrt, capability)


def linked_ptx(library: Any, capability: Capability) -> list[str]:
    """The PTX of a kernel and of all that it links, apart from the device runtime."""
    linked = [one for one in library._linking_files if "cudadevrt" not in Path(_name(one)).name]
    modules = [library.get_asm_str(capability).rstrip("\0"), *(_ptx_of(one, capability) for one in linked)]
    _refuse_variables(modules)
    return modules


def _refuse_variables(modules: list[str]) -> None:
    for module in modules:
        for name, space in module_variables(module).items():
            if not _CONSTANT_TABLES.search(name):
                raise CannotWatch(f"it links code with a {space} variable, which a copy would not share")


def _verdict(loop: Loop) -> Verdict:
    try:
        return dependence(loop)
    except Exception:  # Source that the analysis does not foresee must not cost the other facts.
        return "unknown", "its source could not be followed"


def _compiled_again(kernel: Any, capability: Capability) -> Any:
    """A kernel from Numba's cache has lost its typed source. The source may since mean something else."""

    def code(one: Any) -> str:
        return re.sub(r"_ZN\w+|//.*", "", one.library.get_asm_str(capability))

    dispatcher = dispatcher_of(kernel)
    again = _Kernel(dispatcher.py_func, kernel.argument_types, **dispatcher.targetoptions)
    if code(again) != code(kernel):
        raise CannotWatch("it comes from Numba's cache, and its source now compiles to other code")
    return again


def _name(linked: Any) -> str:
    return str(getattr(linked, "name", linked))


def _kind(linked: Any) -> str:
    if isinstance(linked, str):
        return Path(linked).suffix[1:]
    return {"PTXSource": "ptx", "CUSource": "cu", "LTOIR": "ltoir"}.get(type(linked).__name__, "binary")


def _text(linked: Any) -> str:
    if _kind(linked) not in ("ptx", "cu"):
        return ""
    data = Path(linked).read_bytes() if isinstance(linked, str) else linked.data
    return data if isinstance(data, str) else str(data.decode(errors="replace").rstrip("\0"))


def _ptx_of(linked: Any, capability: Capability) -> str:
    if _kind(linked) == "ptx":
        return _text(linked)
    if _kind(linked) == "cu":
        return str(nvrtc.compile(_text(linked), _name(linked), capability)[0].code.decode().rstrip("\0"))
    raise CannotWatch(f"it links {Path(_name(linked)).name}, which is already machine code")


def _ptx(library: Any, loops: list[Loop], capability: Capability) -> list[str]:
    """The PTX of the kernel and of all that it links, made by the steps that made the real kernel."""
    merged = {one for one in library._linking_files if library._lto and _kind(one) in ("cu", "ltoir")}
    apart = [_ptx_of(one, capability) for one in library._linking_files - merged]
    copy = with_attributes(library, _linking_files=merged, needs_cudadevrt=False)
    if loops:
        marked = [_marked(module, loops) for module in library.llvm_strs]
        copy = with_attributes(copy, _llvm_strs=marked, _ptx_cache={}, _ltoir_cache={})
    own = copy.get_lto_ptx(capability) if library._lto else copy.get_asm_str(capability)
    return [own.rstrip("\0"), *apart]


def _marked(module: str, loops: list[Loop]) -> str:
    for index, loop in enumerate(loops):
        if start := re.search(
            rf'^define [^\n]*@"?{re.escape(loop.function.symbol)}"?\(', module, re.MULTILINE
        ):
            label = f"\nB{loop.trip}:\n"
            after = module.index(label, start.end(), module.index("\n}", start.end())) + len(label)
            mark = f'  call void asm sideeffect "{TRIP_MARK}{index}", ""() inaccessiblememonly nounwind\n'
            module = module[:after] + mark + module[after:]
    return module
