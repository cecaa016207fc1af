"""Compiled Numba kernels launched by CuPy, which does not work out the arguments' types on every call."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from calibration.runtime.driver import CudaKernel, device_address
from calibration.runtime.kernels import compiled


def cupy_kernel(kernel: CudaKernel, *arguments: Any) -> Any:
    """Returns the kernel as a `cupy.RawKernel`, for these arguments' types. Launch it with `flat_arguments`."""
    import cupy

    form = compiled(kernel, *arguments)
    with TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(form.library.get_cubin().code)
        module = cupy.RawModule(path=str(path), enable_cooperative_groups=form.cooperative)
        return module.get_function(form.entry_name)


def flat_arguments(*arguments: Any) -> tuple[Any, ...]:
    """Returns the parameters that a Numba kernel really takes for these device arrays, numbers and tuples.

    An array becomes five numbers, and two more for each dimension. They do not keep it alive.
    """
    flat: list[Any] = []
    for argument in arguments:
        if hasattr(argument, "__cuda_array_interface__"):
            header = 0, 0, argument.size, argument.dtype.itemsize, device_address(argument)
            flat += map(np.int64, (*header, *argument.shape, *argument.strides))
        elif isinstance(argument, tuple):
            flat += flat_arguments(*argument)
        elif isinstance(argument, complex | np.complexfloating):
            flat += flat_arguments(argument.real, argument.imag)
        elif isinstance(argument, int | float | np.number | np.bool_):
            flat.append(np.asarray(argument)[()])
        else:
            raise TypeError(f"CuPy can pass device arrays, numbers and tuples, not {type(argument).__name__}")
    return tuple(flat)
