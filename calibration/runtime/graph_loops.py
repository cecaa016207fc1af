"""A host loop as replays of CUDA graphs, also where it swaps buffers or passes its index to a kernel."""

import math
from collections.abc import Callable
from itertools import chain, cycle, islice

import numpy as np
from cuda.bindings import driver
from numba import cuda

from calibration.runtime.driver import Array, Stream, checked, device_address, handle_of
from calibration.runtime.graphs import Graph, capture


@cuda.jit
def add_to_counter(counter: Array, amount: int) -> None:
    counter[0] += amount


class Counter:
    """An int64 in device memory that starts at 0. Kernels read `array[0]`, and changes are queued in the stream."""

    def __init__(self, stream: Stream) -> None:
        self.array = cuda.to_device(np.zeros(1, np.int64))
        self._kept, self._handle = stream, handle_of(stream)
        self._stream, self._address = cuda.external_stream(int(self._handle)), device_address(self.array)

    def add(self, amount: int) -> None:
        add_to_counter[1, 1, self._stream](self.array, amount)

    def reset(self) -> None:
        checked(driver.cuMemsetD8Async(self._address, 0, self.array.nbytes, self._handle))


class GraphLoop:
    """`for i in range(iterations): iterate(i)` as graphs of `unroll` iterations, and a shorter one for the rest.

    `iterate` is called only here, to be captured, and each graph is replayed for later iterations too. So its
    launches must repeat every `period` iterations (2 for swapped buffers), and it may use only `i % period`.
    With a `counter`, it may also pass `i` to a kernel, in which `counter.array[0] + i` is the true iteration.
    """

    def __init__(
        self,
        stream: Stream,
        iterate: Callable[[int], object],
        iterations: int,
        *,
        unroll: int = 1,
        period: int = 1,
        counter: Counter | None = None,
    ) -> None:
        if iterations < 0 or unroll < 1 or period < 1:
            raise ValueError("iterations must be 0 or more, and unroll and period 1 or more")
        self._iterations, self._unroll, self._counter = iterations, unroll, counter
        lap = math.lcm(unroll, period)  # After this many iterations the first graph is right again.
        whole = iterations - iterations % unroll

        def graph(first: int, count: int) -> Graph:
            def issue() -> None:
                for i in range(first, first + count):
                    iterate(i)
                if counter and first + count == lap < iterations:
                    counter.add(lap)

            return capture(stream, issue)

        self._graphs = [graph(first, unroll) for first in range(0, min(lap, whole), unroll)]
        self._rest = [graph(whole % lap, iterations - whole)] if whole < iterations else []

    def run(self, until: Callable[[], object] | None = None) -> int:
        """Launches the loop from its start, and returns how many iterations that was. Does not wait for the card.

        `until` is called after each graph, and ends the loop by returning true.
        """
        if self._counter:
            self._counter.reset()
        graphs = chain(islice(cycle(self._graphs), self._iterations // self._unroll), self._rest)
        for launched, graph in enumerate(graphs, 1):
            graph.launch()
            if until and until():
                return min(launched * self._unroll, self._iterations)
        return self._iterations
