"""Numba kernels that launch Numba kernels (dynamic parallelism, CUDA 12 and later).

    launch_child = declare_launch("child", "float32[::1], int64")

    @cuda.jit
    def parent(data):
        launch_child(blocks, threads, FIRE_AND_FORGET, data, 7)

    link_children(parent, {launch_child: child})[1, 32](data)

Numba flattens arguments in the same way for a kernel and for a foreign function. So a few generated lines of
CUDA C can take the arguments from the parent and pass them on to the child's PTX without knowing what they mean.
"""

import re
from collections.abc import Mapping
from typing import Any

from cuda.bindings import driver
from numba import cuda

from calibration.runtime.driver import CudaKernel, checked

IN_ORDER = 0  # After the earlier launches of this thread block.
FIRE_AND_FORGET = 1  # At once, beside anything else.
TAIL = 2  # When this grid and all its other children have finished.

DEFAULT_PENDING_LAUNCHES = 2048
_PENDING_LAUNCHES = driver.CUlimit.CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT

_C_TYPES = {"f32": "float", "f64": "double", "8": "char", "16": "short", "32": "int", "64": "long long"}
_SHIM = """
extern "C" __global__ void {launch}_kernel({parameters});
extern "C" __device__ int {launch}(int* status, int blocks, int threads, int order, {parameters}) {{
    cudaStream_t stream = order == 2 ? cudaStreamTailLaunch : order == 1 ? cudaStreamFireAndForget : 0;
    {launch}_kernel<<<blocks, threads, 0, stream>>>({arguments});
    *status = cudaGetLastError();
    return 0;
}}
"""


def declare_launch(name: str, argument_types: str) -> Any:
    """Declares a device function (blocks, threads, order, *arguments) that launches a kernel and returns its status."""
    return cuda.declare_device(f"launch_{name}", f"int32(int32, int32, int32, {argument_types})")


def link_children(parent: CudaKernel, children: Mapping[Any, CudaKernel]) -> CudaKernel:
    """Returns the parent, ready to launch. `children` maps each declared launch, at any depth, to its kernel."""
    sources, shims = [], []
    for launch, child in children.items():
        name, argument_types = launch.name, launch.sig.args[3:]
        ptx, _ = cuda.compile_ptx_for_current_device(child.py_func, argument_types)
        entry, parameters = re.findall(r"\.entry (\S+)\(([^)]*)\)", ptx)[0]
        sources.append(cuda.PTXSource(ptx.replace(entry, f"{name}_kernel").encode()))
        shims.append(_shim(name, re.findall(r"\.param \.[usb]?(f?\d+)", parameters)))
    link = [*sources, cuda.CUSource("".join(shims)), device_runtime_library()]
    return cuda.jit(link=link, lto=False)(parent.py_func)


def device_runtime_library() -> str:
    """The path of libcudadevrt, which device launches and grid-wide barriers are linked with."""
    from numba.cuda.cudadrv.libs import get_cudalib  # Numba's simulator has none.

    return str(get_cudalib("cudadevrt", static=True))


def _shim(launch: str, ptx_types: list[str]) -> str:
    return _SHIM.format(
        launch=launch,
        parameters=", ".join(f"{_C_TYPES[kind]} p{number}" for number, kind in enumerate(ptx_types)),
        arguments=", ".join(f"p{number}" for number in range(len(ptx_types))),
    )


def pending_launch_limit(children: int) -> int:
    """Returns a limit that allows this many children. Launches past a limit fail, and a higher one slows them all."""
    return max(DEFAULT_PENDING_LAUNCHES, 1 << children.bit_length())


def current_pending_launch_limit() -> int:
    return int(checked(driver.cuCtxGetLimit(_PENDING_LAUNCHES)))


def set_pending_launch_limit(limit: int) -> None:
    """Sets the limit for the whole context, which must be idle."""
    if current_pending_launch_limit() != limit:
        checked(driver.cuCtxSetLimit(_PENDING_LAUNCHES, limit))
