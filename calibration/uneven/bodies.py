"""The loop bodies of the benchmarks, from one load an item to hundreds of instructions."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, float32, float64, int32

from calibration.programs.row_forms import Loop
from calibration.runtime.driver import Array

_device = cuda.jit(device=True, forceinline=True)
_HALF, _SOFTENING = np.float32(0.5), np.float32(0.01)


@_device
def stream(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    return values[entry]


@_device
def gather(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    return x[columns[entry]]


@_device
def product(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    return values[entry] * x[columns[entry]]


@_device
def series(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    value = term = values[entry]
    for _ in range(150):
        term = term * value + _HALF
    return term


@_device
def store(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    along = float32(entry & 1023)
    values[entry] = (along * _HALF + float32(row & 255)) * along
    return float32(0)


@_device
def force(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    other = columns[entry] & ~3
    square = _SOFTENING + x[other] * x[other] + x[other + 1] * x[other + 1] + x[other + 2] * x[other + 2]
    return x[other + 3] / (square * math.sqrt(square))


@_device
def search(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    """An inner loop of loads that each wait for the one before, and whose length differs from item to item."""
    low, high, wanted = 0, 2 + (columns[entry] & 255), values[entry]
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if x[middle] <= wanted else (low, middle)
    return float32(low)


@_device
def waves(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    phase = float64(entry & 4095) * 0.001
    return math.exp(-phase) * (2 + math.sin(phase * (row & 15)))


@_device
def nearby(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    """A banded matrix."""
    return values[entry] * x[(row & 0x7FFFF) + (columns[entry] & 63)]


@_device
def dot(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    first, total = columns[entry] & ~15, float32(0)
    for place in range(16):
        total += x[first + place] * x[place]
    return total


@_device
def lookup(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    key = columns[entry]
    return x[key] + x[(key * 7 + 3) & 4095] * x[(key * 29 + entry) & 4095]


@_device
def divide(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    value = values[entry]
    return (entry % (3 + row % 1000)) / (1 + value) + math.sqrt(value) / (2 + value * value)


@_device
def scatter(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    cuda.atomic.add(x, columns[entry], values[entry])
    return values[entry]


@_device
def bounce(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    """An inner loop of arithmetic, which is short for most items."""
    height, total = values[entry] + _SOFTENING * _SOFTENING, float32(0)
    while height < _HALF + _HALF:
        height += height * _HALF * _HALF
        total += math.sqrt(height)
    return total


@_device
def attention(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    return math.exp(values[entry] * x[columns[entry]] - x[row & 0xFFFF])


@_device
def springs(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    other, own = columns[entry] >> 1, row & 0xFFFF
    across, down = x[other] - x[own], x[other + 2**19] - x[own + 2**19]
    return values[entry] * math.sqrt(across * across + down * down)


@_device
def probe(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    """Two looks into a hash table, of which the second needs the first."""
    key = (columns[entry] * 2654435761 + row) >> 7
    key = (key ^ (key >> 11)) * 40503
    return x[(key + int32(x[key & 0x3FFF] * 9000)) & 0x3FFF]


@_device
def horner(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    value, total = values[entry], float32(0)
    for power in range(20):
        total = total * value + x[power]
    return total


@_device
def copy(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    values[entry] = x[columns[entry]] * _HALF
    return float32(0)


@_device
def escape(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    """An iteration that some items leave at once, and others never."""
    start = point = (values[entry] + _HALF * _HALF) * _HALF
    steps = 0
    while steps < 24 and point < 2:
        point = point * point + start
        steps += 1
    return float32(steps)


class Body(NamedTuple):
    """`table` is the number of elements in x."""

    loop: Loop
    table: int = 2**16


BODIES = {
    "stream": Body(Loop(stream)),
    "gather": Body(Loop(gather)),
    "wide gather": Body(Loop(product, float64), 2**20),
    "series": Body(Loop(series)),
    "store": Body(Loop(store, is_summed=False)),
    "force": Body(Loop(force), 2**19),
    "search": Body(Loop(search)),
    "waves": Body(Loop(waves, float64)),
    "nearby": Body(Loop(nearby), 2**20),
    "dot": Body(Loop(dot), 2**20),
    "lookup": Body(Loop(lookup), 2**12),
    "far gather": Body(Loop(gather), 2**24),
    "divide": Body(Loop(divide, float64)),
    "scatter": Body(Loop(scatter), 2**18),
    "bounce": Body(Loop(bounce)),
    "attention": Body(Loop(attention), 2**17),
    "springs": Body(Loop(springs, float64), 2**20),
    "probe": Body(Loop(probe), 2**14),
    "horner": Body(Loop(horner)),
    "copy": Body(Loop(copy, is_summed=False), 2**21),
    "escape": Body(Loop(escape)),
}
