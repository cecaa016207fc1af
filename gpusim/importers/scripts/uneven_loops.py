"""Finds, in a kernel's instrumented launches, the loop that leaves most of the card waiting for a few threads."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from gpusim.importers.scripts.kernel_facts import LaunchFacts, LoopFacts, Trips
from gpusim.importers.scripts.loop_items import in_a_trip, item_loop
from gpusim.units import parse_bytes, parse_us
from gpusim.workload import Kernel
from gpusim.workload.items import MOST_THREADS

# Threads loop unevenly if the longest makes this many trips, and this many times as many as the mean.
_LEAST_TRIPS, _LEAST_SKEW = 32, 1.5
# An even loop counts too if it runs this long on no more threads than this, and is this share of their work.
_LEAST_EVEN_US, _FEW_THREADS, _LEAST_EVEN_SHARE = 10, 16_384, 0.7
_LEAST_EVEN_TRIPS = 16  # half a warp
_MOST_STRIDES = 8


class _Whole(NamedTuple):
    """An outermost loop, and its place among those of its launch."""

    launch: LaunchFacts
    number: int

    @property
    def facts(self) -> LoopFacts:
        return self.launch.loops[self.number]

    @property
    def longest_instructions(self) -> float:
        return self.facts.trips.longest * in_a_trip(self.launch, self.number, "instructions")


def with_uneven_loop(kernel: Kernel, watched: Sequence[LaunchFacts]) -> Kernel:
    """The kernel with its uneven loop, if that is most of its longest thread's work.

    Where launches differ, each thread has its most trips in any of them, and `active` makes up for the excess.
    """
    found = [max(loops, key=_longest) for launch in watched if (loops := _outermost(launch))]
    if not found:
        return kernel
    worst = max(reversed(found), key=_longest)
    share = worst.longest_instructions / (worst.launch.instructions or 1)
    if share < _LEAST_EVEN_SHARE or worst.facts.trips.threads > MOST_THREADS:
        return kernel
    own = [_Whole(launch, worst.number) for launch in watched if len(launch.loops) == len(worst.launch.loops)]
    own = [one for one in own if one.facts.trips.threads <= MOST_THREADS]
    facts, all_trips = worst.facts, [one.facts.trips for one in own]
    trips = facts.trips
    if trips.longest < _LEAST_EVEN_TRIPS:
        return kernel
    counts = most_of_each([_counts(one) for one in set(all_trips)])
    is_uneven = share >= 1 and trips.longest >= max(_LEAST_TRIPS, _LEAST_SKEW * counts[counts > 0].mean())
    if not is_uneven and not _starves_the_card(kernel, facts, int(np.count_nonzero(counts))):
        return kernel
    described = item_loop(*max(reversed(own), key=lambda one: one.facts.trips.total))
    if len(set(all_trips)) > 1:
        active = min(1.0, fmean(one.total for one in all_trips) / counts.sum())
        described = replace(described, varies=True, active=float(f"{active:.3g}"))
    if described.kind == "dependent":
        # No other thread can take these items over, and a kernel that lists none can still be fused.
        typical = int(np.median(counts[counts > 0]))
        return replace(kernel, loop=replace(described, longest=trips.longest, typical=typical))
    sampled = kernel.sampled or trips.every_blocks > 1
    return replace(
        kernel, items=counts, grid=None, block=kernel.threads_per_block, sampled=sampled, loop=described
    )


def _starves_the_card(kernel: Kernel, loop: LoopFacts, threads: int) -> bool:
    """Whether a few threads spend long on items that many could share. With shared memory, they share them already."""
    is_long = parse_us(kernel.duration or "0 us") >= _LEAST_EVEN_US
    is_free = loop.items in ("independent", "summed", "best") and not parse_bytes(kernel.shared_memory)
    return threads <= _FEW_THREADS and is_long and is_free


def most_of_each(launches: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
    """Each thread's largest count, in launches whose grids may differ."""
    most = np.zeros(max(map(len, launches)), np.int64)
    for counts in launches:
        np.maximum(most[: len(counts)], counts, out=most[: len(counts)])
    return most


def _counts(trips: Trips) -> NDArray[np.int64]:
    counts = np.resize(trips.counts(), trips.threads)
    counts[counts.argmax()] = trips.longest  # A sample may lack the one thread that matters most.
    return counts


def _longest(loop: _Whole) -> float:
    return loop.longest_instructions


def _outermost(launch: LaunchFacts) -> list[_Whole]:
    # A thread that strides over a few rows has its real loop inside that one.
    strides = {
        number
        for number, loop in enumerate(launch.loops)
        if loop.inside is None and loop.trips.longest <= (_MOST_STRIDES if loop.items == "independent" else 1)
    }
    return [
        _Whole(launch, number)
        for number, loop in enumerate(launch.loops)
        if number not in strides and (loop.inside is None or loop.inside in strides)
    ]
