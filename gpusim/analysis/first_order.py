"""How draws would move a time, judged from its breakdown. This spares a large program most of their runs."""

import math
from collections.abc import Callable, Mapping, Sequence

from gpusim.analysis.scenarios import Scenario
from gpusim.workload import Workload

SIMULATED_DRAWS = 2


def _paces(workload: Workload, under: Scenario) -> dict[str, float]:
    """For each cause, a quantity that its time is about proportional to."""
    profile, scales, unexplained_us = under
    recorded = any(kernel.launch_cost for kernel in workload.kernels.values())
    launcher_us = profile.numbers.get(f"{workload.launcher}_launch", scales.host)
    return {
        "python": scales.host if recorded else launcher_us,
        "driver": scales.host if recorded and workload.launcher == "cuda" else profile["launch_call"],
        "host_work": scales.host if workload.profiled else 1.0,
        "waiting": profile["launch_latency"] + profile["sync_latency"],
        "gaps": profile["kernel_gap"],
        "device_launches": profile["child_latency"] + profile["device_launch_call"],
        "kernels": scales.durations,
        "copies": 1 / profile["h2d_bandwidth"],
        "unexplained": unexplained_us,
    }


def deviations(
    workload: Workload,
    parts_us: Mapping[str, float],
    central: Scenario,
    drawn: Sequence[Scenario],
    simulated: Callable[[int], float] | None,
) -> list[float]:
    """The logarithm of the factor by which each draw changes the time. `simulated` gives the true one, by its number.

    Each part of the critical path is scaled as its cause is. That misses a path which moves between host and card,
    so the draws with the slowest and the fastest host are simulated, and correct those that lie between.
    """
    usual, total_us = _paces(workload, central), sum(parts_us.values())
    ratios = [
        {cause: pace / usual[cause] if usual[cause] and pace else 1 for cause, pace in paces.items()}
        for paces in (_paces(workload, one) for one in drawn)
    ]
    found = [math.log(sum(parts_us[cause] * one[cause] for cause in parts_us) / total_us) for one in ratios]
    if simulated is None:
        return found
    hosts = [math.log(one["python"] * one["driver"]) for one in ratios]
    slopes = {
        hosts[end] > 0: (simulated(end) - found[end]) / hosts[end]
        for end in (hosts.index(min(hosts)), hosts.index(max(hosts)))
        if hosts[end]
    }
    return [one + slopes.get(host > 0, 0.0) * host for one, host in zip(found, hosts, strict=True)]
