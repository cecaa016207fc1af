"""A framework's small readback gets quicker when a rewrite takes the host's other work out of its loop.

That work pushes the readback's code out of the CPU's caches. The time that this adds grows with the square root of the
host's time between two readbacks.
"""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from gpusim.cost.host_calls import launcher_us
from gpusim.importers.traces.joining import READBACK_BYTES
from gpusim.profiles import Profile
from gpusim.rewrites.common.structure import Steps, map_steps
from gpusim.units import parse_bytes, parse_us, time_text
from gpusim.workload import Copy, Host, Launch, Readback, Repeat, Step, Workload
from gpusim.workload.steps import is_host_loop

_LAUNCHERS = ("torch", "cupy")


def with_warmer_readbacks(before: Workload, after: Workload, profile: Profile) -> Workload:
    if not (before.observed and before.launcher == after.launcher and after.launcher in _LAUNCHERS):
        return after
    was_us, now_us = _between_us(before, profile), _between_us(after, profile)
    warm_us = profile[f"{after.launcher}_copy"] + profile["copy_call"]

    def warmer(step: Step) -> Steps:
        if not (isinstance(step, Readback) and step.call_cost and step.return_cost):
            return [step]
        if not 0 <= now_us.get(step.at, -1) < was_us.get(step.at, 0):
            return [step]
        call_us, return_us = parse_us(step.call_cost), parse_us(step.return_cost)
        cold_share = max(0.0, 1 - warm_us / (call_us + return_us or math.inf))
        kept = 1 - cold_share * (1 - math.sqrt(now_us[step.at] / was_us[step.at]))
        return [replace(step, call_cost=time_text(call_us * kept), return_cost=time_text(return_us * kept))]

    return replace(after, steps=map_steps(after.steps, warmer))


def _between_us(workload: Workload, profile: Profile) -> dict[str, float]:
    """By the line of each small readback in a loop, the host's time on the rest of one iteration."""

    def time_us(step: Step) -> float:
        if isinstance(step, Repeat) and is_host_loop(step):
            return step.count * sum(map(time_us, step.steps))
        if isinstance(step, Launch):
            kernel = workload.kernels[step.kernel]
            cost = kernel.launch_cost
            return parse_us(cost) if cost else launcher_us(kernel, workload.launcher, profile)
        time = step.time if isinstance(step, Host) else step.call_cost if isinstance(step, Copy) else None
        return parse_us(time) if time else 0

    def readbacks(steps: Steps) -> Iterator[tuple[str, float]]:
        for loop in (step for step in steps if isinstance(step, Repeat) and is_host_loop(step)):
            yield from readbacks(loop.steps)
            if places := [step.at for step in loop.steps if isinstance(step, Readback) and _is_small(step)]:
                iteration_us = sum(map(time_us, loop.steps))
                yield from ((at, iteration_us) for at in places)

    return dict(readbacks(workload.steps))


def _is_small(step: Readback) -> bool:
    return parse_bytes(step.bytes) <= READBACK_BYTES
