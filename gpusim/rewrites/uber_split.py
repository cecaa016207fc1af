"""Putting kernels behind a switch in one kernel, and taking a kernel's stages apart."""

from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace

from gpusim.cost.machine import host_slowdown
from gpusim.cost.occupancy import kernel_occupancy
from gpusim.errors import NotPossible, located, shorten
from gpusim.profiles import Profile
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.structure import (
    Steps,
    is_simple,
    joined_kernel,
    map_steps,
    new_name,
    repeated,
)
from gpusim.rewrites.common.words import listed
from gpusim.units import parse_us, time_text
from gpusim.workload import Arguments, Graph, Kernel, Launch, Repeat, Step, Workload
from gpusim.workload.steps import counted, is_host_loop


def _general(workload: Workload, names: Sequence[str]) -> Kernel:
    """Where no argument is added, the launches together cost the host what they did."""
    general = joined_kernel(workload, names, "switch")
    merged = set(names)
    calls = [
        (parse_us(cost), times)
        for step, times in counted(map_steps(workload.steps, _unless_on_card))
        if isinstance(step, Launch)
        and step.kernel in merged
        and (cost := workload.kernels[step.kernel].launch_cost)
    ]
    if not calls or any(workload.kernels[name].arguments != general.arguments for name in names):
        return general
    mean_us = fmean(*zip(*calls, strict=True))
    return replace(general, launch_cost=f"{mean_us:.3f} us")


def _with_scalars(kernel: Kernel, more: int, workload: Workload, profile: Profile) -> Kernel:
    """A switch is told its stage by an argument, for which a Python launcher charges."""
    each_us, more = profile.numbers.get(f"{workload.launcher}_scalar"), max(more, -kernel.arguments.scalars)
    if not each_us or not more:
        return kernel
    each_us *= host_slowdown(workload, profile)
    cost = kernel.launch_cost and time_text(max(0.0, parse_us(kernel.launch_cost) + more * each_us))
    arguments = replace(kernel.arguments, scalars=kernel.arguments.scalars + more)
    return replace(kernel, arguments=arguments, launch_cost=cost)


def _unless_on_card(step: Step) -> Steps:
    return [] if isinstance(step, Graph | Repeat) and not is_host_loop(step) else [step]


def uber(workload: Workload, profile: Profile) -> Outcome:
    wholes = {name: workload.whole(name) for name in workload.launched()}
    names = [name for name, kernel in wholes.items() if is_simple(kernel) and kernel.joined == "sequence"]
    if len(names) < 2:
        raise NotPossible("there are fewer than two kernels of your own")
    general, merged = new_name("general", workload.kernels), set(names)

    def change(step: Step) -> Steps:
        chosen = isinstance(step, Launch) and step.kernel in merged
        return [
            replace(step, kernel=general, stage=step.kernel) if isinstance(step, Launch) and chosen else step
        ]

    draft = Draft(workload)
    draft.kernels[general] = _with_scalars(_general(workload, names), 1, workload, profile)
    draft.concerns(workload.kernels[name] for name in names)
    draft.check("each launch keeps its grid, its block and its place in the order", True)
    draft.assume("it needs only as many registers and as much shared memory as its largest stage")
    outcome = draft.outcome(
        f"put {listed(names)} behind a switch in one kernel", map_steps(workload.steps, change)
    )
    largest = outcome.workload.whole(general)
    for name in names:
        with located(f"with the resources of the largest stage, {shorten(name, 30)} no longer fits"):
            kernel_occupancy(replace(largest, block=wholes[name].block), profile)
    return outcome


def split(workload: Workload, profile: Profile) -> Outcome:
    draft = Draft(workload)
    kernels = draft.kernels
    staged = [
        name for name in workload.launched() if kernels[name].stages and is_simple(workload.whole(name))
    ]
    if not staged:
        raise NotPossible("no kernel of your own is described as having stages (the key `stages`)")
    parts: dict[tuple[str, str], str] = {}

    def part(name: str, stage: str) -> str:
        if (name, stage) not in parts:
            whole, own = workload.kernels[name], workload.kernels[stage]
            if own.arguments == Arguments() and own.launch_cost is None:
                own = replace(own, arguments=whole.arguments, launch_cost=whole.launch_cost)
            if whole.joined == "switch" and own.arguments == whole.arguments:
                own = _with_scalars(own, -1, workload, profile)
            if whole.duration is not None and own.duration is None:
                # The whole kernel's measured time sets the scale for the stage's estimate.
                timed = workload.launched_as(name, stage if whole.joined == "switch" else None)
                own = replace(
                    own, duration=whole.duration, timed_as=timed.timed_as or replace(timed, duration=None)
                )
            parts[name, stage] = (
                stage if own == workload.kernels[stage] else new_name(f"{stage} alone", kernels)
            )
            kernels[parts[name, stage]] = own
        return parts[name, stage]

    def change(step: Step) -> Steps:
        if not (isinstance(step, Launch) and step.kernel in staged):
            return [step]
        whole = workload.kernels[step.kernel]
        stages = [step.stage] if step.stage else whole.stages
        # What was seen of the whole says nothing of what its stages need of each other.
        each = step if step.stage else replace(step, uses=None, needs=None)
        return repeated(
            whole.passes, [replace(each, kernel=part(step.kernel, one), stage=None) for one in stages]
        )

    steps = map_steps(workload.steps, change)
    draft.concerns(kernels[name] for name in staged)
    are_apart = all(kernels[name].joined == "switch" for name in staged)
    draft.check(
        f"the stages of {listed(staged)} pass nothing to each other in registers or shared memory", are_apart
    )
    draft.assume("each stage's registers are as given")
    return draft.outcome(f"launch each stage of {listed(staged)} as a kernel of its own", steps)


UBER = Rewrite(
    "uber",
    uber,
    summary="put all kernels behind a switch in one general kernel",
    example="separate_stages.uber",
    effort=4,
)
SPLIT = Rewrite(
    "split",
    split,
    summary="launch each stage of a kernel by itself",
    example="separate_stages.split",
    effort=3,
)
