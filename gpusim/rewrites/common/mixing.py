"""Recorded calls get quicker when a rewrite takes other Python calls out of their loop.

Numba and JAX run so much Python for a call that calls of different kinds push each other's code out of the CPU's
caches. A call that follows one of another kind pays for that, in proportion to the geometric mean of its own time
and the others'.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from gpusim.cost.host_calls import launcher_us, mixing_share
from gpusim.profiles import Profile
from gpusim.rewrites.common.arguments import is_allocation
from gpusim.rewrites.common.structure import Steps, map_steps
from gpusim.units import parse_us, time_text
from gpusim.workload import Copy, Graph, Host, Launch, Readback, Repeat, Step, Workload
from gpusim.workload.steps import is_host_loop

_SLOW_LAUNCHERS = ("numba", "jax")


class _Call(NamedTuple):
    """`key` finds the same call before and after a rewrite."""

    key: Hashable
    kind: type
    time_us: float


def with_less_mixing(before: Workload, after: Workload, profile: Profile) -> Workload:
    if not (before.observed and before.launcher == after.launcher and after.launcher in _SLOW_LAUNCHERS):
        return after
    was_us, now_us = _mixing_us(before, profile), _mixing_us(after, profile)
    saved_us = {key: was_us[key] - now_us[key] for key in was_us.keys() & now_us if was_us[key] > now_us[key]}

    def quicker(step: Step) -> Steps:
        if not (time_us := saved_us.get(_key(step))):
            return [step]
        if isinstance(step, Readback) and step.call_cost and step.return_cost:
            call_us, return_us = parse_us(step.call_cost), parse_us(step.return_cost)
            first_us = time_us * call_us / (call_us + return_us)
            call, back = shortened(step.call_cost, first_us), shortened(step.return_cost, time_us - first_us)
            return [replace(step, call_cost=call, return_cost=back)]
        if isinstance(step, Copy | Readback) and step.call_cost:
            return [replace(step, call_cost=shortened(step.call_cost, time_us))]
        return [replace(step, time=shortened(step.time, time_us)) if isinstance(step, Host) else step]

    kernels = {
        name: replace(kernel, launch_cost=shortened(kernel.launch_cost, saved_us[name]))
        for name, kernel in after.kernels.items()
        if name in saved_us and kernel.launch_cost
    }
    return replace(after, kernels={**after.kernels, **kernels}, steps=map_steps(after.steps, quicker))


def shortened(time: str, saved_us: float) -> str:
    """A recorded call keeps at least half of its time."""
    return time_text(max(parse_us(time) / 2, parse_us(time) - saved_us))


def launch_us(launch: Launch, workload: Workload, profile: Profile) -> float:
    """The host's time for a launch as it was recorded, or else the launcher's part of it."""
    kernel = workload.kernels[launch.kernel]
    cost = kernel.launch_cost
    return parse_us(cost) if cost else launcher_us(kernel, workload.launcher, profile)


def recorded_costs_us(step: Copy | Readback) -> dict[str, float]:
    """By their field."""
    fields = ("call_cost", "return_cost")
    return {field: parse_us(cost) for field in fields if (cost := getattr(step, field, None))}


def _key(step: Step) -> Hashable:
    if isinstance(step, Launch):
        return step.kernel
    if isinstance(step, Host):
        return step
    return (type(step), step.at, step.buffer) if isinstance(step, Copy | Readback) else None


def _mixing_us(workload: Workload, profile: Profile) -> dict[Hashable, float]:
    """For each call in a loop, the mean time that the calls of other kinds add to it."""
    share = mixing_share(profile)
    added_us: dict[Hashable, float] = defaultdict(float)
    counts: dict[Hashable, float] = defaultdict(float)

    def calls_in(loop: Repeat, times: int) -> list[_Call]:
        own = list(_calls(loop.steps, workload, profile))
        every = list(own)
        for inner in loop.steps:
            if isinstance(inner, Repeat) and is_host_loop(inner):
                every += calls_in(inner, times * inner.count)
        usual_us = {
            kind: fmean(call.time_us for call in every if call.kind is kind)
            for kind in dict.fromkeys(call.kind for call in every)
        }
        alike = Counter(call.kind for call in own)
        firsts = Counter(call.kind for last, call in pairwise(own[-1:] + own) if call.kind is not last.kind)
        for call in own:
            others_us = sum(time_us for kind, time_us in usual_us.items() if kind is not call.kind)
            first_us = _added_us(usual_us[call.kind], share * math.sqrt(others_us))
            added_us[call.key] += times * first_us * (firsts[call.kind] or 1) / alike[call.kind]
            counts[call.key] += times
        return every

    for step in workload.steps:
        if isinstance(step, Repeat) and is_host_loop(step):
            calls_in(step, step.count)
    return {key: added_us[key] / count for key, count in counts.items() if count}


def _added_us(recorded_us: float, factor: float) -> float:
    """Solves `recorded = alone + factor * sqrt(alone)` for its second term."""
    return factor * (math.sqrt(factor**2 + 4 * recorded_us) - factor) / 2


def _calls(steps: Steps, workload: Workload, profile: Profile) -> Iterator[_Call]:
    for step, following in pairwise([*steps, None]):
        if isinstance(step, Launch):
            yield _Call(_key(step), Launch, launch_us(step, workload, profile))
        elif isinstance(step, Copy | Readback) and step.call_cost:
            yield _Call(_key(step), type(step), sum(recorded_costs_us(step).values()))
        elif isinstance(step, Host) and is_allocation(step):
            yield _Call(_key(step), Host, parse_us(step.time))
        elif isinstance(step, Host) and step.issuing and isinstance(following, Graph):
            yield _Call(_key(step), Launch, parse_us(step.time))
