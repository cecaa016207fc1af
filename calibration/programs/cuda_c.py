"""Launches a persistent kernel that is written in CUDA C, whose grid barrier is cheaper than Numba's."""

import math
from collections.abc import Sequence
from typing import Any

from calibration.programs.program import Run


def cooperative(
    source: str, name: str, grid: tuple[int, ...], block: tuple[int, ...], arguments: Sequence[Any]
) -> Run:
    """CuPy compiles it. The last dimension of `grid` is cut down until all blocks fit on the card at once."""
    import cupy

    kernel = cupy.RawKernel(source, name, enable_cooperative_groups=True)
    each = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(kernel.kernel.ptr, math.prod(block), 0)
    most = each * cupy.cuda.Device().attributes["MultiProcessorCount"] // math.prod(grid[:-1])
    fitting = *grid[:-1], min(grid[-1], most)
    values = tuple(cupy.asarray(one) if hasattr(one, "gpu_data") else one for one in arguments)
    return lambda: kernel(fitting, block, values)
