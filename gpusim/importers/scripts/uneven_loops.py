"""Finds, in a kernel's instrumented launches, the loop whose length differs much from thread to thread."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpusim.importers.scripts.kernel_facts import LaunchFacts, LoopFacts
from gpusim.importers.scripts.loop_items import in_a_trip, item_loop
from gpusim.workload import Kernel
from gpusim.workload.items import MOST_THREADS

# Threads loop unevenly if the longest makes this many trips, and this many times as many as the mean.
_LEAST_TRIPS, _LEAST_SKEW = 32, 1.5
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

    Its duration is a mean of its launches, so the trips are those of the launch that comes nearest to their mean.
    """
    found = [(launch, max(loops, key=_longest)) for launch in watched if (loops := _outermost(launch))]
    if not found:
        return kernel
    mean = fmean(_longest(loop) for _, loop in found)
    launch, loop = min(reversed(found), key=lambda pair: abs(_longest(pair[1]) - mean))
    facts, trips = loop.facts, loop.facts.trips
    if trips.longest < max(_LEAST_TRIPS, _LEAST_SKEW * trips.total / max(trips.looping_threads, 1)):
        return kernel
    if loop.longest_instructions < launch.instructions or trips.threads > MOST_THREADS:
        return kernel
    counts = np.resize(trips.counts(), trips.threads)
    counts[counts.argmax()] = trips.longest  # A sample may lack the one thread that matters most.
    varies = len({(other.facts.trips.total, other.facts.trips.longest) for _, other in found}) > 1
    described = replace(item_loop(*loop), varies=varies)
    if facts.items == "dependent":
        # No other thread can take these items over, and a kernel that lists none can still be fused.
        typical = int(np.median(counts[counts > 0]))
        return replace(kernel, loop=replace(described, longest=trips.longest, typical=typical))
    sampled = kernel.sampled or trips.every_blocks > 1
    return replace(
        kernel, items=counts, grid=None, block=kernel.threads_per_block, sampled=sampled, loop=described
    )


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
