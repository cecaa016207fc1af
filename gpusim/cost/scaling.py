"""How a kernel's measured time changes on a card with other SMs, another clock or other memory.

The time is split on the card that it was measured on, and each part then follows its own unit of hardware. Facts
seldom settle the split, so several are tried. Their fastest and slowest results give the interval.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpusim.cost import doubles, memory
from gpusim.cost.blocks import NOMINAL_INSTRUCTIONS, warps_per_scheduler
from gpusim.cost.instruction_supply import thread_cycles
from gpusim.cost.waves import place
from gpusim.profiles import Profile
from gpusim.units import parse_bytes
from gpusim.workload import Counted, Kernel, Workload

# The limits that overlap in a kernel's time: the schedulers' issuing, each wave's waiting, moving data, and the
# double-precision units.
_ISSUING, _WAITING, _MOVING, _DOUBLES = range(4)
# Those units may take this many times as long as the count says, since warps that diverge leave lanes idle.
_MOST_FOR_DOUBLES = 2.0
# A grid that ends within this ratio of the time to start its blocks is taken to wait for that alone.
_DISPATCH_BOUND = 1.15
_LEAST_RATIO = 1e-6


class Ratios(NamedTuple):
    """A time on the other card over the measured one."""

    fastest: float
    likeliest: float
    slowest: float

    def leaning(self, lean: float, error: float) -> float:
        """The likeliest ratio, or for a `lean` other than 0 an end of the interval, with the model's own `error`."""
        ratio = self.likeliest if not lean else self.slowest if lean > 0 else self.fastest
        return ratio * math.exp(lean * error * min(1.0, abs(math.log(ratio))))


def between(ratios: Sequence[float]) -> Ratios:
    """With nothing to choose between these ratios, the likeliest is midway."""
    return Ratios(min(ratios), math.sqrt(min(ratios) * max(ratios)), max(ratios))


class _Units(NamedTuple):
    """The whole grid's time on one card, in µs, for one unit of each kind of work."""

    issue: float  # Every thread issues one instruction.
    stall: float  # Every thread waits one cycle.
    load: float  # Every thread waits for one load.
    turnaround: float
    byte: float
    sm_byte: float  # One byte, if only the SMs' own paths to L2 counted.
    dispatch: float
    doubles: float  # All of the double-precision instructions.


class _Split(NamedTuple):
    """The limits as shares of the measured time. Of the waiting, `stalled` is in cycles and the rest is for loads."""

    limits: Sequence[float]
    stalled: float


def counts_of(kernel: Kernel) -> Counted | None:
    counted = kernel.counted or Counted()
    if kernel.instructions:
        return replace(counted, instructions=kernel.instructions, fetches=kernel.fetches)
    return kernel.counted and replace(counted, instructions=max(counted.instructions, counted.doubles or 0))


def with_stages_facts(kernel: Kernel, workload: Workload) -> Kernel:
    """A merged kernel that was timed as a whole moves the bytes and runs the instructions of all its stages."""
    if not kernel.stages:
        return kernel
    stages = [with_stages_facts(workload.whole(name), workload) for name in kernel.stages]
    counted, threads = None, kernel.blocks * kernel.threads_per_block
    if all(counts := [counts_of(stage) for stage in stages]):
        shares = [kernel.passes * stage.blocks * stage.threads_per_block / threads for stage in stages]
        pairs = [(one, share) for one, share in zip(counts, shares, strict=True) if one]
        counted = Counted(
            sum(one.instructions * share for one, share in pairs),
            sum(one.fetches * share for one, share in pairs),
            sum((one.doubles or 0) * share for one, share in pairs),
        )
    traffic_bytes = sum(stage.traffic_bytes for stage in stages)
    return replace(kernel, bytes_read=traffic_bytes, bytes_written=0, counted=counted)


def ratios(kernel: Kernel, work_us: float, timed_on: Profile, card: Profile) -> Ratios:
    """How the `work_us` that `kernel` takes on the card `timed_on` changes on `card`."""
    # Unknown data may lie in L2 or in global memory.
    footprints = [kernel.traffic_bytes] if kernel.traffic_bytes else [0.0, math.inf]
    timings = [_Timing(kernel, work_us, footprint, timed_on, card) for footprint in footprints]
    found = between([timing.ratio(split) for timing in timings for split in timing.extreme_splits()])
    if not (counts_of(kernel) or kernel.flops):
        return found
    likeliest = timings[0].ratio(timings[0].likeliest_split())
    return Ratios(min(found.fastest, likeliest), likeliest, max(found.slowest, likeliest))


def _units(kernel: Kernel, footprint_bytes: float, card: Profile, code_ratio: float = 1.0) -> _Units:
    placed, cycle_us = place(kernel, card), code_ratio / card["clock"]
    return _Units(
        issue=warps_per_scheduler(kernel, kernel.blocks, card) * cycle_us,
        stall=placed.waves * cycle_us,
        load=placed.waves * memory.latency_us(footprint_bytes, card),
        turnaround=(placed.waves - 1) * placed.turnaround_us,
        byte=memory.transfer_us(1, footprint_bytes, card),
        sm_byte=memory.reach_us(1, kernel.blocks, card),
        dispatch=(kernel.blocks - 1) * placed.dispatch_us,
        doubles=doubles.grid_us(kernel, card),
    )


def _code_ratio(kernel: Kernel, timed_on: Profile, card: Profile) -> float:
    """The cycles that the same warps take for the kernel's code on `card`, over those on `timed_on`."""
    if kernel.flops and not counts_of(kernel):
        return timed_on["flops_per_sm_cycle"] / card["flops_per_sm_cycle"]
    code = kernel if kernel.instructions else replace(kernel, instructions=NOMINAL_INSTRUCTIONS)
    warps = warps_per_scheduler(kernel, place(kernel, timed_on).full_wave, timed_on)
    before, after = (
        max(thread_cycles(code, warps, parse_bytes(kernel.code_size), one)) for one in (timed_on, card)
    )
    return after / before


class _Timing:
    """One measured time, and the bounds that the kernel's facts put on each limit's share of it."""

    def __init__(
        self, kernel: Kernel, work_us: float, footprint_bytes: float, timed_on: Profile, card: Profile
    ) -> None:
        self.kernel, self.work_us, self.power = kernel, work_us, timed_on["memory_sharpness"]
        self.before = before = _units(kernel, footprint_bytes, timed_on)
        self.after = _units(kernel, footprint_bytes, card, _code_ratio(kernel, timed_on, card))
        self.counts = counts = counts_of(kernel)
        threads, traffic_bytes = kernel.blocks * kernel.threads_per_block, kernel.traffic_bytes
        flop_cycles = kernel.flops / threads * timed_on["warp_size"] * timed_on["schedulers_per_sm"]
        issue_cycles = max(
            counts.instructions * timed_on["issue_cycles"] if counts else 0.0,
            flop_cycles / timed_on["flops_per_sm_cycle"],
        )
        least_us = [
            issue_cycles * before.issue,
            before.turnaround + before.load if traffic_bytes else before.turnaround * bool(issue_cycles),
            traffic_bytes * before.byte,
            before.doubles,
        ]
        scatter = timed_on["scattered_load_size"] / timed_on["load_size"]
        # A few blocks cannot keep the memory busy.
        most_us = [
            math.inf,
            math.inf,
            min(work_us * before.byte / before.sm_byte, least_us[_MOVING] * scatter or math.inf),
        ]
        self.stalled = 1.0 if kernel.flops else 0.0
        if counts:
            stalls_us = counts.instructions * timed_on["item_instruction_cycles"] * before.stall
            loads_us = max(counts.fetches, bool(traffic_bytes)) * before.load
            self.stalled = stalls_us / (stalls_us + loads_us) if stalls_us else 0.0
            sectors_bytes = counts.fetches * threads * timed_on["scattered_load_size"]
            most_us = [
                least_us[_ISSUING] * timed_on["costly_instruction"],
                before.turnaround + stalls_us + loads_us,
                min(most_us[_MOVING], (traffic_bytes + sectors_bytes) * before.byte),
            ]
        elif kernel.flops:
            most_us[_WAITING] = least_us[_WAITING]
        most_us.append(before.doubles * _MOST_FOR_DOUBLES)
        self.has_facts = any(least_us)
        self.least = [one / work_us for one in least_us]
        self.most = [max(one / work_us, least) for one, least in zip(most_us, self.least, strict=True)]
        self.is_dispatch_bound = work_us < before.dispatch * _DISPATCH_BOUND

    def _left(self, limits: Sequence[float]) -> float:
        """What the limits leave unexplained. Their powers add up to 1, as a smooth maximum."""
        if self.is_dispatch_bound:
            return 0.0
        return max(0.0, 1 - math.fsum(min(1.0, one) ** self.power for one in limits))

    def _raised(
        self, limits: Sequence[float], weights: dict[int, float], bounded: bool = True
    ) -> list[float]:
        """Shares what is left among the limits that have `weights`."""
        left, total, raised = self._left(limits), sum(weights.values()), list(limits)
        for limit, weight in weights.items():
            if left and weight:
                wanted = (limits[limit] ** self.power + left * weight / total) ** (1 / self.power)
                raised[limit] = min(wanted, self.most[limit]) if bounded else wanted
        return raised

    def _filled(self, first: int, last: int) -> list[float]:
        """The limit `first` takes all that it can, then the waiting, then the throughputs in proportion."""
        limits = self._raised(self._raised(self.least, {first: 1}), {_WAITING: 1})
        weights = {one: min(1.0, limits[one]) ** self.power for one in (_ISSUING, _MOVING, _DOUBLES)}
        larger = max(weights, key=weights.__getitem__)
        limits = self._raised(self._raised(limits, weights), {larger: weights[larger]})
        return self._raised(limits, {last: 1}, bounded=False)

    def likeliest_split(self) -> _Split:
        return _Split(self._filled(_WAITING, _WAITING), self.stalled)

    def extreme_splits(self) -> Iterator[_Split]:
        for limit in (_ISSUING, _WAITING, _MOVING, _DOUBLES):
            # Atomics on one address take longer than any count of bytes says.
            is_bounded = limit == _DOUBLES or (limit == _MOVING and not self.kernel.traffic_bytes)
            if limit == _DOUBLES and not self.before.doubles:
                continue
            limits = self._filled(limit, _WAITING if is_bounded else limit)
            for stalled in (self.stalled,) if self.counts or self.kernel.flops else (0.0, 1.0):
                yield _Split(limits, stalled)

    def ratio(self, split: _Split) -> float:
        before, after = self.before, self.after
        issuing, waiting, moving, in_doubles = (min(1.0, one) for one in split.limits)
        turnarounds = before.turnaround / self.work_us
        # Blocks that wait less than a whole turnaround here also wait that much less for each further one.
        turning = min(1.0, waiting / turnarounds) if turnarounds else 1.0
        turned = turning * after.turnaround / self.work_us
        if not self.has_facts:
            turning = turned = 0.0
        each = split.stalled * after.stall / before.stall
        each += (1 - split.stalled) * _over(after.load, before.load)
        moved = (
            issuing * after.issue / before.issue,
            max(0.0, waiting - turning * turnarounds) * each + turned,
            moving * after.byte / before.byte,
            in_doubles * _over(after.doubles, before.doubles),
        )
        # Estimates that add up to more than was measured are all too long by the same factor.
        whole = self._together((issuing, waiting, moving, in_doubles))
        if self.is_dispatch_bound:
            whole = max(1.0, whole)
        dispatch = 1.0 if self.is_dispatch_bound else before.dispatch / self.work_us
        reach = min(1.0, self.kernel.traffic_bytes * before.sm_byte / self.work_us)
        return max(
            self._together(moved) / whole,
            dispatch * _over(after.dispatch, before.dispatch),
            reach * after.sm_byte / before.sm_byte,
            after.turnaround / max(self.work_us, before.turnaround),
            _LEAST_RATIO,
        )

    def _together(self, limits: Sequence[float]) -> float:
        largest = max(limits)
        return largest and largest * math.fsum((one / largest) ** self.power for one in limits) ** (
            1 / self.power
        )


def _over(after: float, before: float) -> float:
    return after / before if before else 1.0
