"""The time of grid-wide barriers in a cooperative launch."""

import math

from gpusim.cost.occupancy import busiest_sm_warps
from gpusim.cost.waves import Placement
from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.workload import Kernel


def barriers_us(kernel: Kernel, placed: Placement, launcher: str, profile: Profile) -> float:
    """The time of all the barriers in one launch. Raises `NotPossible` if its blocks do not all fit the card."""
    if not kernel.stages or kernel.joined != "barrier":
        return 0.0
    profile.require("cooperative-launch")
    if placed.waves > 1:
        raise NotPossible(
            f"grid: a grid barrier needs all {placed.blocks} blocks on the card at once, "
            f"but the {profile.name} holds {placed.slots}"
        )
    # Numba's grid.sync() goes through the device runtime, where every warp takes part.
    kind = "numba_barrier" if launcher == "numba" else "barrier"
    warps = busiest_sm_warps(placed.blocks, kernel.threads_per_block, profile)
    arriving_us = placed.blocks * profile[f"{kind}_per_block"] + warps * profile[f"{kind}_per_warp"]
    return math.hypot(profile[kind], arriving_us) * (len(kernel.stages) * kernel.passes - 1)
