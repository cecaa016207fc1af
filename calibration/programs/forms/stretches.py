"""The iterations between two readbacks as graphs, whose kernels find their iteration from a counter on the card."""

from collections.abc import Callable, Sequence

import numpy as np
from numba import cuda

from calibration.programs.forms.issuing import issuer
from calibration.programs.forms.numba_loops import Call
from calibration.programs.forms.plans import Plan
from calibration.programs.program import Run
from calibration.runtime import Counter, capture, capture_while, set_condition
from calibration.runtime.driver import Array, Stream


@cuda.jit
def next_pass(condition: int, counter: Array, more: int, length: int) -> None:
    counter[0] += more
    if counter[0] % length < more:
        set_condition(condition, 0)


def replayed(
    plan: Plan,
    stream: Stream,
    counter: Counter,
    length: int,
    calls: Callable[[int], Sequence[Call]],
    *,
    period: int = 1,
    upload: Run = lambda: None,
) -> Run:
    """Runs the next `length` iterations, after `upload`. `calls(i)` is for iteration `counter.array[0] + i`."""
    count = period if "graph-while" in plan else length if plan.unroll == 1 else plan.unroll
    if length % count or count % period:
        raise ValueError(f"graphs of {count} iterations do not make up {length} in cycles of {period}")
    issue = issuer(plan, stream, [one for i in range(count) for one in calls(i)])

    def body(condition: np.uint64) -> None:
        issue()
        next_pass[1, 1, stream](condition, counter.array, count, length)

    def unrolled() -> None:
        upload()
        issue()
        counter.add(count)

    if "graph-while" in plan:
        loop = capture_while(stream, body)
        return lambda: (upload(), loop.launch())  # type: ignore[func-returns-value]
    graph = capture(stream, unrolled)
    return lambda: [graph.launch() for _ in range(length // count)]  # type: ignore[func-returns-value]
