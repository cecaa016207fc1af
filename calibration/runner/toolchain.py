"""From Numba functions, CUDA C and PTX to cubins, with the libraries that numba-cuda brings. Needs no GPU."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cuda import pathfinder
from cuda.bindings import nvrtc
from cuda.core import Linker, LinkerOptions, ObjectCode, Program, ProgramOptions

from calibration.runtime.device_launches import device_runtime_library
from gpusim.errors import NotPossible
from gpusim.importers.numba_kernels import compile_ptx

Capability = tuple[int, int]


def kernel_ptx(function: Callable[..., None], signature: Sequence[Any], capability: Capability) -> str:
    """A Numba kernel whose entry point is called as its Python function is."""
    ptx = compile_ptx(function, tuple(signature), capability)
    mangled = re.findall(r"\.entry (\w+)", ptx)[0]
    return ptx.replace(mangled, function.__name__)


def function_ptx(function: Callable[..., Any], signature: Any, capability: Capability) -> str:
    """A Numba function that CUDA C can call by its Python name."""
    name = {"abi_name": function.__name__}
    return compile_ptx(function, signature, capability, device=True, abi="c", abi_info=name)


def c_ptx(source: str, capability: Capability) -> str:
    # Not `cuda.core.Program`, which asks the driver before it makes PTX.
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"stand_ins.cu", 0, [], [])
    options = ["--gpu-architecture=compute_{}{}".format(*capability).encode(), b"-rdc=true", b"-std=c++17"]
    headers = (pathfinder.find_nvidia_header_directory(name) for name in ("cudart", "cccl"))
    options += [f"-I{folder}".encode() for folder in headers if folder]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    if int(status):
        log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        raise NotPossible(
            f"NVRTC cannot compile the synthetic kernels for this card: {log.decode().splitlines()[0]}"
        )
    ptx = bytes(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    return ptx.decode()


def link(
    ptxs: Sequence[str], capability: Capability, with_runtime: bool = False, most_registers: int = 32
) -> bytes:
    """By default with so few registers that they never limit occupancy."""
    parts = [ObjectCode.from_ptx(ptx.rstrip("\0").encode()) for ptx in ptxs]
    if with_runtime:
        runtime = Path(device_runtime_library())
        if not runtime.is_file():
            raise NotPossible("the CUDA device runtime library (cudadevrt) is not installed")
        parts.append(ObjectCode.from_library(runtime.read_bytes()))
    options = LinkerOptions(arch="sm_{}{}".format(*capability), max_register_count=most_registers)
    return bytes(Linker(*parts, options=options).link("cubin").code)


def assemble(ptx: str, capability: Capability) -> bytes:
    """One whole program in PTX."""
    options = ProgramOptions(arch="sm_{}{}".format(*capability))
    return bytes(Program(ptx, code_type="ptx", options=options).compile("cubin").code)
