"""Other forms of a Numba kernel or device function, for merging, splitting and persistent kernels."""

from typing import Any

from numba import cuda

from calibration.runtime.driver import CudaKernel


def compiled(kernel: CudaKernel, *arguments: Any) -> Any:
    """Returns the kernel as compiled for these arguments, from which its registers and its binary can be read."""
    if not kernel._can_compile and len(kernel.overloads) == 1:  # It has an explicit signature.
        return next(iter(kernel.overloads.values()))
    return kernel.compile(tuple(kernel.typeof_pyval(argument) for argument in arguments))


def as_device_function(kernel: CudaKernel) -> Any:
    """Returns a kernel's body as a device function, since one Numba object cannot be both launched and called."""
    return cuda.jit(device=True, forceinline=True)(kernel.py_func)


def never_inlined(function: Any, signature: Any) -> Any:
    """Returns `function` as a device function that is never inlined. It may take and return only numbers.

    The compiler inlines nearly every Numba device function, and `inline="never"` only stops Numba's own pass.
    A function that is compiled apart and linked as PTX is out of its reach.
    """
    name = f"called_{function.py_func.__name__}"
    ptx, _ = cuda.compile_ptx_for_current_device(
        function.py_func, signature, device=True, abi="c", abi_info={"abi_name": name}
    )
    return cuda.declare_device(name, signature, link=cuda.PTXSource(ptx.encode()), abi="c")


def blocks_that_fit(kernel: CudaKernel, wanted: int, threads: int | tuple[int, ...], *arguments: Any) -> int:
    """Returns `wanted`, or fewer if that many blocks cannot all be resident, as a cooperative launch requires."""
    return min(wanted, int(compiled(kernel, *arguments).max_cooperative_grid_blocks(threads)))
