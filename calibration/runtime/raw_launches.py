"""Numba kernels launched through the driver: as dependent launches, or from a loop that runs at the speed of C.

Most of a Numba launch goes into typing and packing the arguments. Capturing the launches once leaves them packed,
and the driver can then be handed the result again and again.
"""

import ctypes
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda, njit

from calibration.runtime.driver import (
    Array,
    Stream,
    checked,
    device_address,
    function_address,
    handle_of,
    launch_config,
)
from calibration.runtime.graphs import capture_nodes

_KERNEL_NODE = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL
_COOPERATIVE = driver.CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE

# A kernel that is launched as a dependent must call this before it touches memory. It waits until the
# previous kernel has finished, and needs compute capability 9.0. It does not trigger the next launch early: those
# blocks would take whatever slots are free, crowd onto a few SMs, and can then take much longer.
wait_for_previous_kernel = cuda.declare_device(
    "wait_for_previous_kernel",
    "int32()",
    link=cuda.CUSource("""
extern "C" __device__ int wait_for_previous_kernel(int* result) {
    asm volatile("griddepcontrol.wait;" ::: "memory");
    return *result = 0;
}"""),
)


class RawLaunches:
    """The kernel launches that `issue` sends to the stream, with their arguments packed. It must send nothing else.

    With `dependent`, each may start before the one before it ends, and must call `wait_for_previous_kernel`.
    """

    def __init__(self, stream: Stream, issue: Callable[[], object], dependent: bool = False) -> None:
        self.stream, self._kept = stream, issue  # The launches hold bare addresses of its arrays.
        graph = capture_nodes(stream, issue)
        weakref.finalize(self, driver.cuGraphDestroy, graph)  # The graph owns the packed arguments.
        count = driver.cuGraphGetNodes(graph, 0)[-1]
        nodes = checked(driver.cuGraphGetNodes(graph, count))
        if {checked(driver.cuGraphNodeGetType(node)) for node in nodes} != {_KERNEL_NODE}:
            raise ValueError("raw launches need kernel launches into this stream, and no copies or memsets")
        self._kernels = [checked(driver.cuGraphKernelNodeGetParams(node)) for node in nodes]
        self._configs = [
            launch_config(
                (kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ),
                (kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ),
                kernel.sharedMemBytes,
                stream,
                cooperative=bool(
                    checked(driver.cuGraphKernelNodeGetAttribute(node, _COOPERATIVE)).cooperative
                ),
                dependent=dependent,
            )
            for node, kernel in zip(nodes, self._kernels, strict=True)
        ]

    def addresses(self) -> Array:
        """For each launch, the pointers that `cuLaunchKernelEx` takes. They last as long as this object."""
        rows = [
            (config.getPtr(), int(kernel.func), int(kernel.kernelParams))
            for config, kernel in zip(self._configs, self._kernels, strict=True)
        ]
        return np.array(rows, np.uint64)

    def issue(self) -> None:
        """Makes each launch once. Does not wait for the card."""
        for config, kernel in zip(self._configs, self._kernels, strict=True):
            checked(driver.cuLaunchKernelEx(config, kernel.func, int(kernel.kernelParams), 0))


class NativeLoop:
    """A compiled host loop that makes the launches `iterations` times."""

    def __init__(self, launches: RawLaunches, iterations: int) -> None:
        self._launches = launches
        self._loop = _compiled_loop()
        self._work = (launches.addresses(), iterations, int(handle_of(launches.stream)))
        self._test = (0, 0, np.zeros(1, np.float32), 0.0)

    def stop_when(self, gauge: Array, on_host: Array, at_most: float, every: int) -> None:
        """In every Nth iteration, copies the one value in `gauge` to the host and stops if it is low enough."""
        if gauge.dtype != on_host.dtype:
            raise ValueError(f"the gauge holds {gauge.dtype}, but the array on the host {on_host.dtype}")
        self._gauge = gauge
        self._test = (every, device_address(gauge), on_host, float(at_most))

    def run(self) -> None:
        if status := self._loop(*self._work, *self._test):
            checked((driver.CUresult(status),))


def driver_function(name: str, arguments: int) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * arguments)(function_address(name))


@cache
def _compiled_loop() -> Any:
    # Compiled in as constants; as arguments, Numba would work out their types anew on every call.
    launch = driver_function("cuLaunchKernelEx", 4)
    copy = driver_function("cuMemcpyDtoHAsync_v2", 4)
    wait = driver_function("cuStreamSynchronize", 1)

    @njit
    def loop(
        table: Array, iterations: int, stream: int, every: int, source: int, target: Array, goal: float
    ) -> Any:
        for iteration in range(1, iterations + 1):
            for row in range(len(table)):
                status = launch(table[row, 0], table[row, 1], table[row, 2], 0)
                if status:
                    return status
            if every and iteration % every == 0:
                status = copy(target.ctypes.data, source, target.itemsize, stream) or wait(stream)
                if status or target[0] <= goal:
                    return status
        return 0

    return loop
