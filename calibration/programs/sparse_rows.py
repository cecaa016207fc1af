"""A sparse matrix times a vector, one thread a row, where a few rows are thousands of times longer than most."""

from functools import partial
from typing import Any

import numpy as np
from numba import cuda, float32

from calibration.programs import row_children, row_forms
from calibration.programs.program import (
    THREADS,
    Problem,
    Program,
    Run,
    Variant,
    blocks_for,
)
from calibration.runtime import NativeLoop, RawLaunches, capture
from calibration.runtime.driver import Array


class Matrix(Problem):
    def __init__(self, rows: int, longest: int) -> None:
        super().__init__()
        self.lengths = np.minimum(self.random.lognormal(2.5, 1.9, rows).astype(np.int64) + 1, longest)
        entries = int(self.lengths.sum())
        self.blocks = blocks_for(rows)
        self.starts = cuda.to_device(np.concatenate([[0], self.lengths.cumsum()]))
        self.columns = cuda.to_device(self.random.integers(rows, size=entries, dtype=np.int32))
        self.values = cuda.to_device(self.random.random(entries, np.float32))
        self.x = cuda.to_device(self.random.random(rows, np.float32))
        self.y = self.state(np.full(rows, np.nan, np.float32))
        self.arrays = self.starts, self.columns, self.values, self.x, self.y

    def result(self) -> list[Array]:
        return [self.y.copy_to_host()]


@cuda.jit(device=True, forceinline=True)
def dot(first: int, end: int, stride: int, columns: Array, values: Array, x: Array) -> Array:
    total = float32(0)
    for entry in range(first, end, stride):
        total += values[entry] * x[columns[entry]]
    return total


@cuda.jit
def multiply(starts: Array, columns: Array, values: Array, x: Array, y: Array) -> None:
    row = cuda.grid(1)
    if row < y.size:
        y[row] = dot(starts[row], starts[row + 1], 1, columns, values, x)


def plain(matrix: Matrix) -> Run:
    return lambda: multiply[matrix.blocks, THREADS, matrix.stream](*matrix.arrays)


@cuda.jit(device=True, forceinline=True)
def product(row: int, entry: int, columns: Array, values: Array, x: Array) -> Any:
    return values[entry] * x[columns[entry]]


LOOP = row_forms.Loop(product)


def device_children(
    matrix: Matrix, threshold: int, block: int = THREADS, coarsen: int = 1, stream: str = ""
) -> Run:
    return row_children.children(LOOP, matrix, threshold, block, coarsen, stream)


def aggregated_children(matrix: Matrix, threshold: int, aggregate: str, coarsen: int = 1) -> Run:
    return row_children.aggregated_children(LOOP, matrix, threshold, aggregate, coarsen)


def offloaded(threshold: int, aggregate: str = "", **options: Any) -> Variant:
    children = partial(row_children.count_children, threshold=threshold, aggregate=aggregate)
    rewrite = f"device-children:threshold={threshold}" + "".join(f",{key}={n}" for key, n in options.items())
    if aggregate:
        prepare = partial(aggregated_children, threshold=threshold, aggregate=aggregate, **options)
        return Variant([f"{rewrite},aggregate={aggregate}"], prepare, children)
    return Variant([rewrite], partial(device_children, threshold=threshold, **options), children)


def in_a_graph(form: Variant) -> Variant:
    return Variant(
        [*form.rewrites, "graph"], lambda matrix: capture(matrix.stream, form.prepare(matrix)).launch
    )


def from_compiled_code(form: Variant) -> Variant:
    return Variant(
        [*form.rewrites, "launcher:to=cuda"],
        lambda matrix: NativeLoop(RawLaunches(matrix.stream, form.prepare(matrix)), 1).run,
    )


RIVALS = (
    *(
        Variant([f"spread:over={over}"], partial(row_forms.spread, LOOP, over=over))
        for over in ("warp", "block")
    ),
    *(
        Variant([f"work-list:threshold={most}"], partial(row_forms.work_list, LOOP, threshold=most))
        for most in (64, 512)
    ),
    Variant(["flatten"], partial(row_forms.flatten, LOOP)),
)
PROGRAM = Program(
    problem=Matrix,
    sizes={
        "small": (3_000, 3_000),
        "medium": (14_000, 12_000),
        "large": (50_000, 50_000),
        "held back": (28_000, 20_000),
    },
    plain=plain,
    variants=[
        offloaded(0),
        offloaded(32),
        offloaded(256),
        offloaded(2048),
        offloaded(256, block=64),
        offloaded(256, coarsen=8),
        offloaded(64, "warp"),
        offloaded(64, "block"),
        offloaded(64, "grid"),
        offloaded(512, "block", coarsen=4),
        offloaded(256, stream="null"),
        *RIVALS,
        *map(in_a_graph, RIVALS),
        *map(from_compiled_code, RIVALS),
    ],
)
