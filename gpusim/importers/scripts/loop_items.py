"""What one item of a loop does, from the counts of an instrumented launch."""

import math
from collections.abc import Iterator
from pathlib import PurePath

import numpy as np

from gpusim.importers.scripts.kernel_facts import ENDS_EARLY, LaunchFacts, LoopFacts, Trips
from gpusim.workload import ItemArray, ItemLoop

# The largest of a warp's 32 draws lies about this many standard deviations above their mean.
_WORST_OF_A_WARP = 2.0
_FEWEST_ACCESSES, _MOST_COMPARED_THREADS, _MOST_TOGETHER = 0.02, 20_000, 8


def with_inner_loops(launch: LaunchFacts, number: int) -> Iterator[LoopFacts]:
    yield launch.loops[number]
    for inner, loop in enumerate(launch.loops):
        if loop.inside == number:
            yield from with_inner_loops(launch, inner)


def in_a_trip(launch: LaunchFacts, number: int, count: str) -> float:
    """One of a loop's counts for a mean trip, inner loops included."""
    total: float = sum(getattr(one, count) * one.trips.total for one in with_inner_loops(launch, number))
    return total / max(1, launch.loops[number].trips.total)


def item_loop(launch: LaunchFacts, number: int) -> ItemLoop:
    loop = launch.loops[number]
    instructions, expansion, loads, stores = (
        in_a_trip(launch, number, count) for count in ("instructions", "expansion", "loads", "stores")
    )
    lengths = [
        (inner.instructions + inner.expansion) * _deviation(inner.trips, loop.trips)
        for inner in list(with_inner_loops(launch, number))[1:]
    ]
    return ItemLoop(
        at=f"{PurePath(loop.file).name}:{loop.line}" if loop.file and loop.line else "",
        # Threads can share a loop that only ends early, if they agree on where it ends.
        kind="unknown" if loop.reason.startswith(ENDS_EARLY) else loop.items,
        reason=loop.reason,
        instructions=round(instructions + expansion, 1),
        fetches=round(loads, 2),
        divergence=round(1 + _WORST_OF_A_WARP * sum(lengths) / max(1, instructions + expansion), 2),
        together=round(1 / max(1 - loop.overlapped, 1 / _MOST_TOGETHER), 1),
        accessed=tuple(_arrays(launch, loads + stores)),
    )


def _arrays(launch: LaunchFacts, accesses: float) -> Iterator[ItemArray]:
    """An item's accesses go to the arrays in the same shares as those of the threads that were followed."""
    each = accesses / max(1, sum(one.followed for one in launch.arrays))
    for one in launch.arrays:
        if (one.followed - one.repeats) * each >= _FEWEST_ACCESSES:
            yield ItemArray(
                accesses=round((one.followed - one.repeats) * each, 2),
                sectors=round(one.new_sectors * each, 3),
                size=max(one.bytes_read, one.bytes_written),
                access="atomic"
                if one.atomic
                else "written"
                if one.bytes_written > one.bytes_read
                else "read",
            )


def _deviation(inner: Trips, outer: Trips) -> float:
    """The standard deviation of an inner loop's trips from one item of a row to the next.

    Only each thread's sum is known. Differences between items make its variance grow with the number of items, and
    differences between rows with the square of that, so a straight line tells the two apart.
    """
    if not (inner.packed and inner.total and outer.total):
        return 0.0
    sums, items = inner.counts(), outer.counts()
    if len(sums) != len(items) or not items.any():
        return 0.0
    looping = np.flatnonzero(items)
    looping = looping[:: -(-len(looping) // _MOST_COMPARED_THREADS)]
    sums, items = sums[looping], items[looping].astype(float)
    variances = (sums - items * np.mean(sums / items)) ** 2 / items
    of_items, _ = np.linalg.lstsq(np.stack([1 / items, np.ones(len(items))], axis=1), variances / items)[0]
    # No item has more trips than the largest sum.
    return min(math.sqrt(max(0.0, of_items)), inner.longest / _WORST_OF_A_WARP)
