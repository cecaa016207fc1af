"""A few launches and copies with arguments that are packed once, made from CuPy or by one call of compiled code.

The script's own Python stays between such stretches. A stretch takes one value that changes: a number, which stands
for each infinite argument with that argument's sign, or an array, which is the source of its first copy.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from calibration.programs.forms.numba_loops import Call
from calibration.programs.forms.plans import Plan
from calibration.runtime import RawLaunches, cupy_kernel, flat_arguments
from calibration.runtime.driver import Array, Stream, device_address, handle_of
from calibration.runtime.raw_launches import driver_function

Stretch = Callable[[Any], None]
_LAUNCH, _COPY, _SYNC = range(3)


class Transfer(NamedTuple):
    """A copy between arrays on the card or the host. One to pageable memory waits for the card.

    With `is_awaited`, compiled code syncs the stream after it.
    """

    target: Array
    source: Array
    is_awaited: bool = False


def _infinite(call: Call) -> Iterator[tuple[int, float]]:
    """The place among the kernel's parameters, and the sign, of each argument that changes."""
    for place, value in enumerate(flat_arguments(*call.arguments)):
        if np.isinf(value):
            yield place, float(np.sign(value))


def from_launcher(plan: Plan, stream: Stream, steps: Sequence[Call | Transfer]) -> Stretch:
    return from_compiled_code(stream, steps) if plan.launcher == "cuda" else _from_cupy(steps)


def _from_cupy(steps: Sequence[Call | Transfer]) -> Stretch:
    import cupy

    def launch(call: Call) -> Stretch:
        kernel, flat = cupy_kernel(call.kernel, *call.arguments), list(flat_arguments(*call.arguments))
        changing = list(_infinite(call))
        grid, block = (size if isinstance(size, tuple) else (size,) for size in (call.grid, call.block))

        def issue(value: float) -> None:
            for place, sign in changing:
                flat[place] = sign * value
            kernel(grid, block, tuple(flat))

        return issue

    def copy(transfer: Transfer) -> Stretch:
        target, source = (one if isinstance(one, np.ndarray) else cupy.asarray(one) for one in transfer[:2])
        if isinstance(source, np.ndarray):
            upload: Stretch = target.set  # type: ignore[union-attr]
            return upload if transfer is steps[0] else lambda _: upload(source)
        if isinstance(target, np.ndarray):
            return lambda _: source.get(out=target)
        return lambda _: target.data.copy_from_device_async(source.data, source.nbytes)

    calls = [launch(step) if isinstance(step, Call) else copy(step) for step in steps]

    def stretch(value: Any, kept: object = steps) -> None:
        for call in calls:
            call(value)

    return stretch


def from_compiled_code(stream: Stream, steps: Sequence[Call | Transfer]) -> Stretch:
    """Each row of the table holds a kind of driver call and its arguments."""
    rows, launches, changing = [], [], []
    for step in steps:
        if isinstance(step, Transfer):
            rows.append([_COPY, *map(_address, step[:2]), step.source.nbytes, int(handle_of(stream))])
            rows += [[_SYNC, int(handle_of(stream)), 0, 0, 0]] * step.is_awaited
            continue
        launches.append(RawLaunches(stream, partial(step.launch, stream)))
        rows.append([_LAUNCH, *map(int, launches[-1].addresses()[0]), 0])
        parameters = ctypes.cast(rows[-1][3], ctypes.POINTER(ctypes.c_void_p))
        changing += [(ctypes.c_double.from_address(parameters[at]), sign) for at, sign in _infinite(step)]
    table, issue = np.array(rows, np.uint64), _compiled_issue()

    def stretch(value: Any, kept: object = (steps, launches)) -> None:
        if isinstance(value, np.ndarray):
            table[0, 2] = value.ctypes.data
        for parameter, sign in changing:
            parameter.value = sign * value
        if status := issue(table):
            raise RuntimeError(f"a call to the driver failed with status {status}")

    return stretch


def _address(array: Array) -> int:
    return array.ctypes.data if isinstance(array, np.ndarray) else device_address(array)


@cache
def _compiled_issue() -> Any:
    launch, copy = driver_function("cuLaunchKernelEx", 4), driver_function("cuMemcpyAsync", 4)
    sync = driver_function("cuStreamSynchronize", 1)

    @njit
    def issue(table: Array) -> Any:
        for row in table:
            if row[0] == _SYNC:
                status = sync(row[1])
            elif row[0] == _COPY:
                status = copy(row[1], row[2], row[3], row[4])
            else:
                status = launch(row[1], row[2], row[3], row[4])
            if status:
                return status
        return 0

    return issue
