"""Wraps every way in which a script has Numba launch, copy, allocate, free or wait."""

import functools
import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from gpusim.importers.scripts.observation import Argument, CallKind

# Given the kind of call, Numba's function and its arguments, it makes the call and returns the result.
Around = Callable[[CallKind, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
_LARGEST_SUMMARISED_VALUES = 2**16


def wrap_numba(around: Around) -> None:
    from numba import cuda
    from numba.cuda import api, dispatcher
    from numba.cuda.cudadrv import devicearray, driver

    arrays, every_array = devicearray.DeviceNDArray, devicearray.DeviceNDArrayBase
    allocating = ("device_array", "device_array_like", "pinned_array", "pinned_array_like")
    sharing = ("managed_array", "mapped_array", "mapped_array_like", "mapped")
    calls: list[tuple[CallKind, tuple[Any, ...], tuple[str, ...]]] = [
        ("launch", (dispatcher._LaunchConfiguration, dispatcher.ForAll), ("__call__",)),
        ("read", (every_array,), ("copy_to_host",)),
        ("read", (arrays,), ("__getitem__", "getitem")),
        ("write", (every_array,), ("copy_to_device",)),
        ("assign", (arrays,), ("__setitem__", "setitem")),
        ("upload", (cuda, api), ("to_device",)),
        ("allocate", (cuda, api), allocating),
        ("share", (cuda, api), sharing),
        ("free", (driver._PendingDeallocs,), ("clear",)),
        ("sync", (cuda, api, driver.Context, driver.Stream, driver.Event), ("synchronize",)),
    ]
    for kind, owners, names in calls:
        for owner in owners:
            for name in names:
                setattr(owner, name, _wrapped(kind, getattr(owner, name), around))


def _wrapped(kind: CallKind, function: Callable[..., Any], around: Around) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **options: Any) -> Any:
        return around(kind, function, args, options)

    return wrapper


def describe(value: Any) -> Argument:
    """Enough of an argument to tell whether it is the same at the next call."""
    if isinstance(value, float):
        return Argument("number", float(value) if math.isfinite(value) else hash(str(value)))
    if isinstance(value, int):
        return Argument("number", int(value) if abs(value) < 2**63 else hash(value))
    if hasattr(value, "gpu_data"):
        address = value.gpu_data.device_pointer_value if value.gpu_data else 0
        size_bytes, shape = int(getattr(value, "alloc_size", 0)), getattr(value, "shape", ())
        strides = tuple(map(int, getattr(value, "strides", ())))  # Numba leaves NumPy's integers in them.
        return Argument("array", address or 0, size_bytes, shape, strides=strides)
    if isinstance(value, np.ndarray):
        address = value.__array_interface__["data"][0]
        return Argument("host", address, value.nbytes, value.shape, strides=value.strides)
    if isinstance(value, np.void):  # Numba copies a record to the card and back, as it does an array.
        return Argument("host", id(value), value.nbytes)
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return describe(float(value) if value.dtype.kind == "f" else int(value.item()))
    if hasattr(value, "to_device") and hasattr(value, "value"):  # cuda.In, Out or InOut
        return describe(value.value)
    if hasattr(type(value), "__cuda_array_interface__"):
        interface = value.__cuda_array_interface__
        return Argument(
            "foreign", interface["data"][0], getattr(value, "nbytes", 0), tuple(interface["shape"])
        )
    if not isinstance(value, tuple):
        return Argument("other", hash(repr(value)))
    parts = tuple(map(describe, value))
    on_host = [part for part in parts if part.kind == "host"]
    return Argument("host" if on_host else "other", hash(parts), sum(part.size_bytes for part in on_host))


def magnitude(result: Any) -> float | None:
    """The largest of the numbers that were read back, if they are few enough to be a test's."""
    values = np.asarray(result)
    if values.dtype.kind not in "biuf" or not 0 < values.size <= _LARGEST_SUMMARISED_VALUES:
        return None
    largest = max(float(values.max()), -float(values.min()))
    return largest if np.isfinite(largest) else None


def checksum(sent: tuple[Any, ...]) -> float | None:
    """Of the one host array in `sent`, if it is small enough to be a reset rather than data."""
    is_small = sent and isinstance(sent[0], np.ndarray) and sent[0].size <= _LARGEST_SUMMARISED_VALUES
    return zlib.crc32(sent[0].tobytes()) if is_small else None
