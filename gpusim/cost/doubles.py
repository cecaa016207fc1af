"""Double precision has units of its own, and most cards have very few. No form of a kernel can outrun them."""

from gpusim.cost.occupancy import busiest_sm_warps
from gpusim.profiles import Profile
from gpusim.workload import Kernel


def counted_doubles(kernel: Kernel) -> float:
    """A mean thread's double-precision instructions, or 0 if they were not counted."""
    return (kernel.counted and kernel.counted.doubles) or 0.0


def warp_us(doubles: float, profile: Profile) -> float:
    """An SM's time for this many double-precision instructions of one warp."""
    return doubles * profile["warp_size"] / profile["doubles_per_sm_cycle"] / profile["clock"]


def grid_us(kernel: Kernel, profile: Profile) -> float:
    """The busiest SM's time for the grid's double-precision instructions."""
    warps = busiest_sm_warps(kernel.blocks, kernel.threads_per_block, profile)
    return warps * warp_us(counted_doubles(kernel), profile)


def slowdown(profile: Profile) -> float:
    """How many times slower the card is at double precision than at single."""
    return profile["flops_per_sm_cycle"] / 2 / profile["doubles_per_sm_cycle"]
