"""The uneven loops that matter to a program's time, as their author would describe them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpusim.cost import uneven
from gpusim.cost.pricing import Pricer
from gpusim.cost.waves import place
from gpusim.profiles import Profile
from gpusim.workload import ItemLoop, Kernel, Workload
from gpusim.workload.steps import launch_counts

_NOTABLE_SHARE, _MOSTLY_IDLE = 0.1, 0.9


@dataclass(frozen=True)
class UnevenLoop:
    """`longest` and `typical` are the most and the median trips of the threads that loop at all.

    `idle` is the share of the card's room for threads that does no item while the kernel runs, if that is known.
    `kind` and `reason` are as in a kernel's `loop`.
    """

    kernel: str
    at: str
    longest: int
    typical: int
    idle: float | None
    kind: str
    reason: str


def uneven_loops(workload: Workload, profile: Profile, time_us: float) -> Iterator[UnevenLoop]:
    """Those whose kernels take a notable share of `time_us`, the longest first."""
    pricer, times_us = Pricer(workload, profile), {}
    for (name, _), launches in launch_counts(workload.steps).items():
        kernel = workload.kernels[name]
        if (kernel.loop or kernel.items is not None) and not (kernel.share or kernel.offload):
            times_us[name] = launches * pricer.price(workload.whole(name)).duration_us
    for name in sorted(times_us, key=lambda one: -times_us[one]):
        kernel = workload.kernels[name]
        loop = kernel.loop or ItemLoop()
        longest, typical, idle = loop.longest, loop.typical, None
        if kernel.items is not None and (looping := kernel.items.counts[kernel.items.counts > 0]).size:
            longest, typical, idle = int(looping.max()), int(np.median(looping)), _idle(kernel, profile)
        if times_us[name] >= _NOTABLE_SHARE * time_us and (longest > typical or (idle or 0) > _MOSTLY_IDLE):
            yield UnevenLoop(name, loop.at, longest, typical, idle, loop.kind, loop.reason)


def _idle(kernel: Kernel, profile: Profile) -> float:
    """A block holds its room for as many steps as its longest thread makes."""
    division, slots = uneven.divide(kernel, int(profile["warp_size"])), place(kernel, profile).slots
    steps = max(division.longest, float(division.work.steps.sum()) * division.each / slots)
    return 1 - uneven.total(kernel.items) / (steps * slots * kernel.threads_per_block)
