"""What a workload shows of the machine that it was recorded on, whose host and link may not be the profile's."""

from statistics import median

from gpusim.engine.host_plan import launcher_us
from gpusim.profiles import Profile
from gpusim.units import parse_us
from gpusim.workload import Workload


def host_slowdown(workload: Workload, profile: Profile) -> float | None:
    """How many times as long as on the profile's host the launcher took for the same arguments."""
    kernels = (workload.kernels[name] for name in workload.launched()) if workload.launcher_timed else ()
    ratios = [
        parse_us(kernel.launch_cost) / expected_us
        for kernel in kernels
        if kernel.launch_cost and not (kernel.arguments.host_arrays or kernel.arguments.foreign_arrays)
        if (expected_us := profile["launch_call"] + launcher_us(kernel, workload.launcher, profile))
    ]
    return median(ratios) if ratios else None


def link_factors(workload: Workload, profile: Profile) -> dict[str, float]:
    """By what factor each bandwidth differs from the profile's. That of both ways at once follows the two."""
    seen = {
        "h2d_bandwidth": workload.h2d_gb_s or profile["h2d_bandwidth"],
        "d2h_bandwidth": workload.d2h_gb_s or profile["d2h_bandwidth"],
    }
    both = sum(seen.values()) / sum(profile[name] for name in seen)
    return {name: speed / profile[name] for name, speed in seen.items()} | {"duplex_bandwidth": both}
