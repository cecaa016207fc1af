"""What one item of an uneven loop costs: from what is known of it, corrected by the kernel's measured duration."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpusim.cost import uneven
from gpusim.cost.uneven_accesses import Accesses, accesses, guessed_arrays
from gpusim.profiles import Profile
from gpusim.workload import ItemLoop, Kernel

_SOLVER_STEPS, _TOLERANCE, _PROBE = 12, 1e-5, 0.2
# The relative variances of the estimates: a lone thread's latency, what a warp adds to it, the issuing and the caches.
_DOUBTS = (4.0, 4.0, 1.0, 1.0)
_LONGEST_STEP = 3.0
# Only where the solver starts, if nothing was counted.
_FIRST_GUESS_US = 0.1


class ItemCosts(NamedTuple):
    """One thread alone takes `step_us` for an item, after `start_us` for its row. An SM is busy `issue_us` with
    that step. A whole warp of busy threads takes `divergence` times as long, in both respects.
    """

    step_us: float
    issue_us: float = 0.0
    start_us: float = 0.0
    divergence: float = 1.0
    accesses: Accesses = Accesses()

    @property
    def crowded_us(self) -> float:
        """What the other threads of a warp add to a step, apart from their turns at L1."""
        return self.step_us * (self.divergence - 1) + self.accesses.crowded_us

    def scaled(self, step: float, crowded: float, issue: float, caches: float) -> "ItemCosts":
        factors = step, crowded, caches, caches, caches
        return self._replace(
            step_us=self.step_us * step,
            issue_us=self.issue_us * issue,
            accesses=Accesses(*map(operator.mul, self.accesses, factors)),
        )


def explain(
    timed: Kernel, work_us: float, length_us: Callable[[ItemCosts], float], profile: Profile
) -> ItemCosts:
    """The costs at which the kernel takes `work_us`. `length_us` gives its time for any costs.

    One duration cannot tell latency from throughput. So each estimate moves as far as the duration depends on it:
    behind a giant row that is the latency alone. With no count of instructions, the issuing follows the latency.
    """
    costs = _estimates(timed, profile)
    fixed_us = length_us(costs.scaled(0, 0, 0, 0))
    if fixed_us > work_us / 2:
        costs = costs._replace(start_us=0.0)
        fixed_us = length_us(costs.scaled(0, 0, 0, 0))
    if work_us <= fixed_us or length_us(costs) <= fixed_us:
        return costs.scaled(0, 0, 0, 0)

    def gap(logs: uneven.Amounts) -> float:
        return math.log(max(length_us(costs.scaled(*np.exp(logs))) - fixed_us, 1e-12) / (work_us - fixed_us))

    if timed.loop and timed.loop.instructions:
        base = gap(np.zeros(4))
        direction = np.array([gap(step) - base for step in np.eye(4) * _PROBE]).clip(1e-9) * _DOUBTS
    else:
        # The accesses may be too dear as well, but only where they alone would take half of the time.
        accesses_us = length_us(costs.scaled(0, 0, 0, 1)) - fixed_us
        costs = costs.scaled(
            1, 1, 1, min(1.0, (work_us - fixed_us) / 2 / accesses_us) if accesses_us > 0 else 1
        )
        direction = np.array([1.0, 1.0, 1.0, 0.0])
    direction /= direction.max()
    distance, reached, slope = 0.0, gap(direction * 0), 1.0
    for _ in range(_SOLVER_STEPS):
        if abs(reached) < _TOLERANCE:
            break
        step = max(-_LONGEST_STEP, min(_LONGEST_STEP, -reached / slope))
        distance, before, reached = distance + step, reached, gap(direction * (distance + step))
        slope = max((reached - before) / step, 0.05)
    return costs.scaled(*map(float, np.exp(direction * distance)))


def unmeasured(kernel: Kernel, profile: Profile) -> ItemCosts:
    """From counts alone. If instructions are not among them, the loop itself takes as many as one more access."""
    loop = kernel.loop or ItemLoop()
    if not loop.instructions:
        arrays = loop.accessed or guessed_arrays(kernel, profile)
        instructions = (1 + sum(one.accesses for one in arrays)) * profile["item_access_instructions"]
        # A fused multiply-add is two of the flops.
        instructions += kernel.flops / 2 / max(1, uneven.total(kernel.items) * loop.active)
        loop = replace(loop, instructions=instructions, accessed=arrays, together=profile["loads_together"])
    return _estimates(replace(kernel, loop=loop), profile)


def _estimates(kernel: Kernel, profile: Profile) -> ItemCosts:
    card, loop = profile.numbers, kernel.loop or ItemLoop()
    arrays = loop.accessed or guessed_arrays(kernel, profile)
    found = accesses(kernel, arrays, profile)
    if loop.instructions:
        step_us = loop.instructions * card["item_instruction_cycles"] / card["clock"] + found.alone_us
        issue_us = loop.instructions * card["item_issue_cycles"] / card["clock"]
    else:
        step_us, issue_us = _FIRST_GUESS_US, _FIRST_GUESS_US * card["item_issue_share"]
    start_us = min(2.0, sum(one.accesses for one in arrays if one.access == "read")) * card["first_fetch"]
    return ItemCosts(step_us or _FIRST_GUESS_US, issue_us, start_us, loop.divergence, found)
