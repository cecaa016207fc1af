"""A framework's small copies and readbacks get quicker when a rewrite takes the host's other work out of their loop.

That work pushes their code out of the CPU's caches. The time that this adds grows with the square root of the host's
time in one iteration.
"""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from gpusim.profiles import Profile
from gpusim.rewrites.common.mixing import launch_us, recorded_costs_us
from gpusim.rewrites.common.structure import Steps, map_steps
from gpusim.units import parse_bytes, parse_us, time_text
from gpusim.workload import Copy, Host, Launch, Readback, Repeat, Step, Workload
from gpusim.workload.steps import is_host_loop

_LAUNCHERS = ("torch", "cupy")
# The time of a larger copy also goes on the host's memory, which no rewrite makes quicker.
_SMALL_BYTES = 16_384


def with_warmer_copies(before: Workload, after: Workload, profile: Profile) -> Workload:
    if not (before.observed and before.launcher == after.launcher and after.launcher in _LAUNCHERS):
        return after
    was_us, now_us = _iterations_us(before, profile), _iterations_us(after, profile)

    def warmer(step: Step) -> Steps:
        if not isinstance(step, Copy | Readback) or parse_bytes(step.bytes) > _SMALL_BYTES:
            return [step]
        if now_us.get(step.at, math.inf) >= was_us.get(step.at, 0):
            return [step]
        kind = "upload" if isinstance(step, Copy) and step.direction != "d2h" else "copy"
        warm_us = profile[f"{after.launcher}_{kind}"] + profile["copy_call"]
        costs_us = recorded_costs_us(step)
        cold_share = max(0.0, 1 - warm_us / (sum(costs_us.values()) or math.inf))
        kept = 1 - cold_share * (1 - math.sqrt(now_us[step.at] / was_us[step.at]))
        return [replace(step, **{field: time_text(cost_us * kept) for field, cost_us in costs_us.items()})]

    return replace(after, steps=map_steps(after.steps, warmer))


def _iterations_us(workload: Workload, profile: Profile) -> dict[str, float]:
    """By the line of each copy or readback in a loop, the host's time on the rest of one iteration."""

    def time_us(step: Step) -> float:
        if isinstance(step, Repeat) and is_host_loop(step):
            return step.count * sum(map(time_us, step.steps))
        if isinstance(step, Launch):
            return launch_us(step, workload, profile)
        return parse_us(step.time) if isinstance(step, Host) else 0

    def lines(steps: Steps) -> Iterator[tuple[str, float]]:
        for loop in (step for step in steps if isinstance(step, Repeat) and is_host_loop(step)):
            yield from lines(loop.steps)
            if places := [step.at for step in loop.steps if isinstance(step, Copy | Readback)]:
                iteration_us = sum(map(time_us, loop.steps))
                yield from ((at, iteration_us) for at in places)

    return dict(lines(workload.steps))
