"""How long a grid of equal blocks takes on an otherwise idle card, wave by wave."""

from typing import NamedTuple

from gpusim.cost.occupancy import ceil_div, kernel_occupancy
from gpusim.profiles import Profile
from gpusim.workload import Kernel


class Placement(NamedTuple):
    """`slots` is how many of the grid's blocks the card holds at once."""

    blocks: int
    slots: int
    dispatch_us: float
    turnaround_us: float

    @property
    def waves(self) -> int:
        return ceil_div(self.blocks, self.slots)

    @property
    def full_wave(self) -> int:
        return min(self.blocks, self.slots)

    @property
    def last_wave(self) -> int:
        return (self.blocks - 1) % self.slots + 1

    def with_fewer_slots(self, sms: int) -> list["Placement"]:
        """This placement, and those that leave slots empty on every SM, or so as to run in waves of one size."""
        if self.blocks <= sms:
            return [self]
        even = [ceil_div(self.blocks, waves) for waves in (self.waves, self.waves + 1)]
        options = dict.fromkeys([self.slots, *even, *range(sms, self.full_wave, sms)])
        return [self._replace(slots=slots) for slots in options]

    def _limits(self, full_us: float, last_us: float) -> list[tuple[float, float]]:
        """Lower bounds on the grid's time, each as (time placing blocks, time running them).

        The grid ends no sooner than the dispatcher's last block, its last wave, or its last full wave.
        """
        before = self.waves - 1
        limits = [
            ((self.blocks - 1) * self.dispatch_us, last_us),
            (
                before * self.turnaround_us + (self.last_wave - 1) * self.dispatch_us,
                before * full_us + last_us,
            ),
        ]
        if before:
            limits.append(
                ((before - 1) * self.turnaround_us + (self.slots - 1) * self.dispatch_us, before * full_us)
            )
        return limits

    def length_us(self, full_us: float, last_us: float) -> float:
        """From the first block's start to the last one's end, given a block's time in a full and in the last wave."""
        return max(placing_us + running_us for placing_us, running_us in self._limits(full_us, last_us))

    def stretch(self, full_us: float, last_us: float, length_us: float) -> float:
        """By what factor the blocks' times must grow for the grid to take `length_us`."""
        factors = [
            (length_us - placing) / running for placing, running in self._limits(full_us, last_us) if running
        ]
        return max(0.0, min(factors, default=0.0))


def place(kernel: Kernel, profile: Profile) -> Placement:
    """How the kernel's blocks fit the card. Raises `NotPossible` if the card cannot launch it."""
    resident = kernel_occupancy(kernel, profile)
    dispatch_us = max(profile["block_dispatch"], resident.warps_per_block * profile["warp_dispatch"])
    slots = resident.blocks_per_sm * int(profile["sm_count"])
    return Placement(kernel.blocks, slots, dispatch_us, profile["block_turnaround"])
