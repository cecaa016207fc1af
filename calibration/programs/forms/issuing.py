"""A fixed sequence of launches, for a graph to capture."""

from collections.abc import Sequence

from calibration.programs.forms.numba_loops import Call, as_dependents
from calibration.programs.forms.plans import DEPENDENT, Plan
from calibration.programs.program import Run
from calibration.runtime.driver import Stream


def issuer(plan: Plan, stream: Stream, calls: Sequence[Call]) -> Run:
    """Make it before the capture starts, as packing dependent launches takes a capture of its own."""
    if DEPENDENT in plan:
        return as_dependents(calls, stream).issue
    return lambda: [one.launch(stream) for one in calls]
