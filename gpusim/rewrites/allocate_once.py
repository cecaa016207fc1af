"""Making the buffers that a loop allocates and frees before it."""

from collections import Counter

from msgspec.structs import replace

from gpusim.cost.machine import host_slowdown
from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.rewrites.common import arguments
from gpusim.rewrites.common.dataflow import carried_buffers
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.loops import is_work_loop
from gpusim.rewrites.common.mixing import shortened
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.structure import Steps, map_steps
from gpusim.rewrites.common.words import listed
from gpusim.workload import Change, Copy, Launch, Repeat, Step, Workload
from gpusim.workload.steps import counted, walk

_SHORT_LIVED = "no buffer is needed after the iteration that allocates it"


def allocate_once(workload: Workload, profile: Profile) -> Outcome:
    draft, steps = Draft(workload), list[Step]()
    for step in workload.steps:
        steps += _hoisted(draft, step) if is_work_loop(step) else [step]
    if steps == list(workload.steps):
        raise NotPossible("no loop is known to allocate")
    if workload.observed and workload.launcher == "numba":
        _without_first_uses(draft, profile)
    names = [change.argument for _, change in arguments.changing(workload.steps, "new") if change.argument]
    buffers = f"the buffer{'s' * (len(set(names)) > 1)} {listed(names)}" if names else "the loop's buffers"
    return draft.outcome(f"allocate {buffers} once, before the loop", steps)


def _without_first_uses(draft: Draft, profile: Profile) -> None:
    """Numba works out an array's type in the first launch that takes it, and so was slower with each new one."""
    workload = draft.workload
    each_us = profile["numba_new_array"] * host_slowdown(workload, profile)
    launches, first_uses = Counter[str](), Counter[str]()
    for loop, times in counted(workload.steps):
        if not (isinstance(loop, Repeat) and is_work_loop(loop)):
            continue
        unused, seen = sum(map(arguments.is_allocation, loop.steps)), set[str]()
        for launch in (step for step in loop.steps if isinstance(step, Launch)):
            fresh = {change.argument for _, change in arguments.changing([launch], "new")} - seen
            first_uses[launch.kernel] += min(len(fresh), unused) * times * loop.count
            launches[launch.kernel] += times * loop.count
            unused, seen = max(0, unused - len(fresh)), seen | fresh
    for name, count in (+first_uses).items():
        if cost := draft.kernels[name].launch_cost:
            cost = shortened(cost, each_us * count / launches[name])
            draft.kernels[name] = replace(draft.kernels[name], launch_cost=cost)


def _hoisted(draft: Draft, loop: Repeat) -> Steps:
    allocations = list(filter(arguments.is_allocation, walk(loop.steps)))
    fresh = arguments.changing(loop.steps, "new")
    if not (allocations or fresh):
        return [loop]
    draft.concerns(allocations or [launch for launch, _ in fresh])
    names = {change.argument for _, change in fresh}
    used = {use.buffer for launch, _ in fresh for use in launch.uses or ()}
    written = {use.buffer for launch, _ in fresh for use in launch.uses or () if use.written}
    written |= {
        step.buffer for step in walk(loop.steps) if isinstance(step, Copy) and step.direction != "d2h"
    }
    # A new buffer that is read before anything has written it is the one that the iteration before made.
    carried = names & (carried_buffers(loop.steps) | (used - written))
    period = max((change.period for _, change in fresh), default=2)
    carried |= {change.argument for _, change in fresh if change.period > 2}
    if kept := arguments.arrays_among(arguments.changing(loop.steps, "computed")):
        legal_form = f"make each {arguments.arguments_of(kept)} that you keep a row of one array"
        draft.mend(_SHORT_LIVED, arguments.described(kept), legal_form)
    if carried:
        because = f"an iteration takes over {listed(sorted(carried))} from the one before"
        legal_form = (
            "make two of each, and swap them" if period == 2 else f"make {period} of each, and rotate them"
        )
        draft.mend(_SHORT_LIVED, because, legal_form)
    elif not kept:
        draft.check(_SHORT_LIVED, bool(names) and names <= used)
    if resized := arguments.changing(loop.steps, "shape"):
        draft.mend(
            "each buffer keeps its size", arguments.described(resized), "allocate the largest, and pass views"
        )

    def reused(step: Step) -> Steps:
        if not (isinstance(step, Launch) and step.changes):
            return [] if arguments.is_allocation(step) else [step]
        swaps = [
            Change("swap", change.argument, period)
            for change in step.changes
            if change.how == "new" and carried
        ]
        return [replace(step, changes=[*(change for change in step.changes if change.how != "new"), *swaps])]

    return [*allocations * (period if carried else 1), *map_steps([loop], reused)]


ALLOCATE_ONCE = Rewrite(
    "allocate-once",
    allocate_once,
    summary="allocate a loop's buffers once, before the loop",
    example="forms.timelapse_foreground.buffers",
    effort=1,
    prepares=True,
)
