"""CUDA graphs of Numba launches.

While a stream is being captured, the launches and pinned copies sent to it are noted and not run. A replay uses
the very same arguments, so whatever changes between replays must live in a device array. The stream must come
from `cuda.stream()`, and the captured code must not wait for the card.

`cuda.core`'s GraphBuilder does not serve: it captures a WHILE body from a stream of its own, and the versions that
numba-cuda allows differ in their methods' names.
"""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda

from calibration.runtime.driver import Stream, checked, handle_of

# For kernels in the body of `capture_while`: set_condition(condition, 0) ends the loop after this pass.
set_condition = cuda.declare_device(
    "set_condition",
    "int32(uint64, int32)",
    link=cuda.CUSource("""
extern "C" __device__ void cudaGraphSetConditional(unsigned long long condition, unsigned int value);
extern "C" __device__ int set_condition(int* result, unsigned long long condition, int value) {
    cudaGraphSetConditional(condition, value);
    return *result = 0;
}"""),
)


class Graph:
    """Captured work, ready to be launched any number of times. `capture` and `capture_while` make one."""

    def __init__(self, captured: Any, stream: Stream, keep: object = None) -> None:
        # The driver holds bare addresses, so the stream and the arrays in `keep` must outlive the graph.
        self._kept = stream, keep
        self._stream = handle_of(stream)
        self._executable = instantiate(captured)
        weakref.finalize(self, driver.cuGraphExecDestroy, self._executable)

    def launch(self) -> None:
        """Sends the work to the stream that it was captured from. Does not wait for the card."""
        checked(driver.cuGraphLaunch(self._executable, self._stream))


def capture(stream: Stream, issue: Callable[[], object]) -> Graph:
    """Calls `issue`, and returns a graph of the work that it sends to the stream. None of that work runs yet."""
    return Graph(capture_nodes(stream, issue), stream, issue)


def capture_while(stream: Stream, issue_body: Callable[[np.uint64], object]) -> Graph:
    """Returns a graph that repeats a body until one of its kernels clears the condition. It needs CUDA 12.4."""
    graph, condition, body = while_node()
    capture_nodes(stream, lambda: issue_body(np.uint64(condition)), into=body)
    return Graph(graph, stream, issue_body)


def instantiate(graph: Any) -> Any:
    """The `CUgraphExec` of a `CUgraph`, which is destroyed."""
    executable = checked(driver.cuGraphInstantiate(graph, 0))
    checked(driver.cuGraphDestroy(graph))
    return executable


def capture_nodes(stream: Stream, issue: Callable[[], object], into: Any = None) -> Any:
    """A `CUgraph` of all that `issue` sends to the stream: a new one, or `into`."""
    if not int(handle_of(stream)):
        raise ValueError("the default stream cannot be captured: launch into one from cuda.stream()")
    # The relaxed mode lets Numba compile and load a kernel, or free memory, meanwhile.
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    if into is None:
        checked(driver.cuStreamBeginCapture(handle_of(stream), mode))
    else:
        checked(driver.cuStreamBeginCaptureToGraph(handle_of(stream), into, None, None, 0, mode))
    try:
        issue()
    finally:
        answer = driver.cuStreamEndCapture(handle_of(stream))
    return checked(answer)


def while_node() -> tuple[Any, int, Any]:
    """A new `CUgraph` of one WHILE node, the handle of its condition, and the empty `CUgraph` of its body."""
    context = checked(driver.cuCtxGetCurrent())
    graph = checked(driver.cuGraphCreate(0))
    # Each launch of the graph starts with the condition at 1.
    condition = checked(
        driver.cuGraphConditionalHandleCreate(graph, context, 1, driver.CU_GRAPH_COND_ASSIGN_DEFAULT)
    )
    node = driver.CUgraphNodeParams()
    node.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    node.conditional.type = driver.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
    node.conditional.handle = condition
    node.conditional.size = 1
    node.conditional.ctx = context
    add_node = getattr(driver, "cuGraphAddNode_v2", driver.cuGraphAddNode)  # CUDA 13 dropped the suffix.
    checked(add_node(graph, None, None, 0, node))
    return graph, int(condition), node.conditional.phGraph_out[0]
