"""Graphs of CuPy's and PyTorch's operations."""

from collections.abc import Callable

import numpy as np
from cuda.bindings import driver
from numba import cuda

from calibration.programs.forms.numba_loops import count_and_test
from calibration.programs.program import Run
from calibration.runtime import Counter, Graph, capture, capture_while
from calibration.runtime.driver import Array, Stream, checked
from calibration.runtime.graphs import capture_nodes, while_node


def _in_stream(stream: Stream, step: Run) -> Run:
    """The step in this stream, with its temporaries from a pool that nothing else allocates from."""
    import cupy

    pool = cupy.cuda.MemoryPool()

    def issue() -> None:
        with cupy.cuda.ExternalStream(int(stream.handle)), cupy.cuda.using_allocator(pool.malloc):
            step()

    for _ in range(2):  # Compiles the kernels and fills the pool.
        issue()
    stream.synchronize()
    return issue


def cupy_graph(stream: Stream, step: Run, times: int = 1) -> Run:
    issue = _in_stream(stream, step)
    return capture(stream, lambda: [issue() for _ in range(times)]).launch


def cupy_while(stream: Stream, step: Run, most: int, gauge: Callable[[], Array], goal: float) -> Run:
    """Steps until the number that `gauge` gives, on the card, is below `goal`."""
    issue, counter = _in_stream(stream, step), Counter(stream)

    def body(condition: np.uint64) -> None:
        issue()
        number = cuda.as_cuda_array(gauge().reshape(1), sync=False)
        count_and_test[1, 1, stream](condition, counter.array, 1, most, number, goal)

    graph = capture_while(stream, body)
    return lambda: (counter.reset(), graph.launch())  # type: ignore[func-returns-value]


def torch_graph(step: Run) -> Run:
    import torch

    step()  # Compiles the kernels and makes the libraries' workspaces.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    def replay(kept: Callable[[], object] = step) -> None:
        graph.replay()

    return replay


def torch_while(stream: Stream, step: Run, times: int) -> Run:
    """PyTorch captures the step, and its graph becomes a child node in the body."""
    import torch

    step()
    captured, counter = torch.cuda.CUDAGraph(keep_graph=True), Counter(stream)
    with torch.cuda.graph(captured):
        step()
    whole, condition, body = while_node()
    checked(driver.cuGraphAddChildGraphNode(body, None, 0, driver.CUgraph(captured.raw_cuda_graph())))
    arguments = np.uint64(condition), counter.array, 1, times, counter.array, 0
    capture_nodes(stream, lambda: count_and_test[1, 1, stream](*arguments), into=body)
    graph = Graph(whole, stream, (captured, step))
    return lambda: (counter.reset(), graph.launch())  # type: ignore[func-returns-value]
