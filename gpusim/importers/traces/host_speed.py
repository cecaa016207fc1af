"""How fast the host of a recording was, by what Numba's calls took beside what the profile expects."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from statistics import median

from msgspec.structs import replace

from gpusim.cost.host_calls import launcher_us, mixing_us
from gpusim.cost.machine import bare_launch_us, with_slower_host
from gpusim.engine import simulate
from gpusim.profiles import Profile
from gpusim.units import parse_us, time_text
from gpusim.workload import Copy, Host, Readback, Repeat, Step, Workload
from gpusim.workload.steps import walk

# The host's part of a copy, given the steps that it stands among.
_Price = Callable[[Step, Sequence[Step]], float]


def with_host_speed(workload: Workload, profile: Profile) -> Workload:
    """The engine will scale its price of every call, so the host time beyond those prices shrinks by as much."""
    ratios, price_us = list(_launch_ratios(workload, profile)), _copy_prices(profile)
    if not any(ratios):
        return workload
    # A launch between copies finds the caches cold, so the host is no slower than its copies allow.
    slowdown = min([median(ratios), *_copy_ratios(workload, price_us)])

    def shortened(steps: Sequence[Step]) -> Iterator[Step]:
        for step, call in pairwise([*steps, None]):
            if isinstance(step, Repeat):
                yield replace(step, steps=list(shortened(step.steps)))
            elif _issuing_us(step) and isinstance(call, Copy | Readback):
                if (left_us := round(_issuing_us(step) - (slowdown - 1) * price_us(call, steps), 3)) > 0:
                    yield Host(time_text(left_us), issuing=True)
            elif step is not None:
                yield step

    bare = time_text(bare_launch_us(profile) * slowdown)
    return replace(workload, bare_numba_launch=bare, steps=list(shortened(workload.steps)))


def _issuing_us(step: Step | None) -> float:
    return parse_us(step.time) if isinstance(step, Host) and step.issuing else 0.0


def _launch_ratios(workload: Workload, profile: Profile) -> Iterator[float]:
    for kernel in (workload.kernels[name] for name in workload.launched()):
        # What converting an array costs depends on the array.
        converts = kernel.arguments.host_arrays or kernel.arguments.foreign_arrays
        expected_us = profile["launch_call"] + launcher_us(kernel, "numba", profile)
        if kernel.launch_cost and expected_us and not converts:
            yield parse_us(kernel.launch_cost) / expected_us


def _copy_ratios(workload: Workload, price_us: _Price) -> Iterator[float]:
    """For each loop, what its copies took over their price."""
    for body in (loop.steps for loop in walk(workload.steps) if isinstance(loop, Repeat)):
        priced_us = sum(price_us(call, body) for call in body if isinstance(call, Copy | Readback))
        beyond_us = sum(
            _issuing_us(step) for step, call in pairwise(body) if isinstance(call, Copy | Readback)
        )
        if priced_us:
            yield 1 + beyond_us / priced_us


def _copy_prices(profile: Profile) -> _Price:
    half_as_fast = with_slower_host(profile, 2)

    @cache
    def alone_us(call: Step) -> float:
        workload = Workload(launcher="numba", steps=[call])
        return simulate(workload, half_as_fast).issue_us - simulate(workload, profile).issue_us

    def price_us(call: Step, among: Sequence[Step]) -> float:
        return alone_us(call) + mixing_us(map(type, among), "numba", profile).get(type(call), 0.0)

    return price_us
