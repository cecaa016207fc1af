"""What a launcher, such as Numba, adds to the driver's time for the host's calls."""

import math
from collections.abc import Iterable

from gpusim.profiles import Profile
from gpusim.workload import Copy, Kernel, Launch, Readback, Step


def launcher_us(kernel: Kernel, launcher: str, profile: Profile) -> float:
    """The launcher's part of a launch with the kernel's arguments, before any copies of host arrays."""
    given = kernel.arguments
    arrays = given.arrays + given.host_arrays + given.foreign_arrays
    counts = {"launch": 1, "scalar": given.scalars, "array": arrays, "foreign_array": given.foreign_arrays}
    return sum(count * profile.numbers.get(f"{launcher}_{what}", 0.0) for what, count in counts.items())


def mixing_us(kinds: Iterable[type[Step]], launcher: str, profile: Profile) -> dict[type[Step], float]:
    """Given the kinds of step in one loop body, the extra host time for a step of each kind that pays any.

    A copy or a readback pays if the body also launches a kernel: Numba runs so much Python that the two kinds of
    call push each other out of the CPU's caches.
    """
    extra_us = profile.numbers.get(f"{launcher}_mixing", 0.0)
    return {Copy: extra_us, Readback: extra_us} if extra_us and Launch in kinds else {}


def mixing_share(profile: Profile) -> float:
    """What each of two kinds of call adds to the other, as a share of the geometric mean of their times."""
    launch_us, copy_us = (profile[f"numba_{kind}"] + profile[f"{kind}_call"] for kind in ("launch", "copy"))
    return profile["numba_mixing"] / 2 / (math.sqrt(launch_us * copy_us) or math.inf)
