"""A fixed number of like steps and then a readback, in each form that leaves the kernels as they are."""

from collections.abc import Callable, Sequence

import numpy as np

from calibration.programs.forms.issuing import issuer
from calibration.programs.forms.numba_loops import Call, Loop
from calibration.programs.forms.packed_calls import Transfer, from_launcher
from calibration.programs.forms.plans import Plan
from calibration.runtime import capture
from calibration.runtime.driver import Array, Stream

# Does some work on the card, and returns an array on the host that the next call may overwrite.
Fetch = Callable[[], Array]


def fetcher(plan: Plan, stream: Stream, output: Array, calls: Sequence[Call] = ()) -> Fetch:
    """Makes the launches, as one graph if the plan has graphs, and reads `output` back."""
    if plan.launcher:
        on_host = np.zeros(output.shape, output.dtype)
        issue = from_launcher(plan, stream, [*calls, Transfer(on_host, output)])
        return lambda: (issue(None), on_host)[1]
    if plan.unroll and calls:
        graph = capture(stream, issuer(plan, stream, calls))
        return lambda: (graph.launch(), output.copy_to_host())[1]  # type: ignore[func-returns-value]

    def fetch() -> Array:
        for one in calls:
            one.launch()
        return output.copy_to_host()

    return fetch


def steps_then_fetch(
    plan: Plan, stream: Stream, step: Sequence[Call], count: int, output: Array, last: Sequence[Call] = ()
) -> Fetch:
    """`last` follows the steps. Plain `graph` holds all the work between two readbacks."""
    if plan.unroll == 1 or plan.unroll >= count:
        return fetcher(plan, stream, output, [*step] * count + [*last])
    steps, fetch = Loop(stream, count, lambda _: step).form(plan), fetcher(plan, stream, output, last)
    return lambda: (steps(), fetch())[1]
