"""Converting host arrays and other libraries' arrays once, not at every launch."""

from itertools import groupby

from msgspec.structs import replace

from gpusim.cost.host_calls import launcher_us
from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.rewrites.common import arguments
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.structure import Steps, launches_in, map_lists
from gpusim.rewrites.common.words import joined, listed, named
from gpusim.units import parse_bytes, parse_us, time_text
from gpusim.workload import Copy, Launch, Readback, Step, Workload
from gpusim.workload.steps import launch_counts

_SAME = "they are the same arrays in every iteration"


def device_arrays(workload: Workload, profile: Profile) -> Outcome:
    draft, converted = Draft(workload), []
    for name in workload.launched():
        kernel = workload.kernels[name]
        given = kernel.arguments
        if given.host_arrays or given.foreign_arrays:
            arrays = given.arrays + given.host_arrays + given.foreign_arrays
            plain = replace(given, arrays=arrays, host_arrays=0, foreign_arrays=0)
            draft.kernels[name] = replace(kernel, arguments=plain, launch_cost=None)
            converted.append(name)
    if not converted:
        raise NotPossible("no kernel takes host arrays or another library's arrays")
    count = sum(times for (name, _), times in launch_counts(workload.steps).items() if name in converted)
    if workload.observed and count == 1:
        raise NotPossible(f"{listed(converted)} is launched only once, so its arrays are converted only once")
    launches = [launch for launch in launches_in(workload.steps) if launch.kernel in converted]
    draft.concerns(launches)
    steps = workload.steps
    if touched := arguments.changing(launches, "touched"):
        if touched != arguments.arrays_among(touched):
            raise NotPossible(
                f"{arguments.described(touched)}; move that work to the card, or copy only what it needs"
            )
        names = arguments.arguments_of(touched)
        legal_form = f"copy {names} to the card before the launches, and afterwards fetch what they wrote"
        draft.mend("the host leaves the arrays alone", arguments.described(touched), legal_form)
        steps = arguments.without_changes(
            map_lists(steps, lambda own, _: _with_copies(workload, profile, own)), "touched"
        )
    elif copied := [one for one in launches if workload.kernels[one.kernel].arguments.host_arrays]:
        text = f"the host does not touch the arrays of {joined(map(named, copied))} between launches"
        draft.check(text, arguments.changes_are_known(copied), silent=True)
    kept = [one for one in launches if _converted(workload, one) > len(arguments.changing([one], "touched"))]
    if fresh := arguments.changing(kept, "new"):
        raise NotPossible(f"{arguments.described(fresh)}; apply allocate-once first")
    if others := arguments.arrays_among(arguments.changing(kept, "computed")):
        legal_form = f"keep {arguments.arguments_of(others)} in one array, and update that in place"
        draft.mend(_SAME, arguments.described(others), legal_form)
    else:
        draft.check(_SAME, arguments.changes_are_known(launches))
    draft.assume("the one conversion is not timed")
    return draft.outcome(
        f"convert the arrays of {listed(converted)} once (cuda.to_device, cuda.as_cuda_array)", steps
    )


def _converted(workload: Workload, launch: Launch) -> int:
    given = workload.kernels[launch.kernel].arguments
    return given.host_arrays + given.foreign_arrays


def _with_copies(workload: Workload, profile: Profile, steps: Steps) -> Steps:
    """The host does nothing between launches that directly follow each other, so their copies go around them all."""
    changed: list[Step] = []
    for _, group in groupby(steps, lambda step: step.stream if isinstance(step, Launch) else None):
        run = list(group)
        copies = [one for step in run if isinstance(step, Launch) for one in _copies(workload, profile, step)]
        different = {(type(one), one.buffer): one for one in copies}.values()
        changed += [one for one in different if isinstance(one, Copy)] + run
        changed += (one for one in different if isinstance(one, Readback))
    return changed


def _copies(workload: Workload, profile: Profile, step: Launch) -> list[Copy | Readback]:
    """The host may have changed an array that it touches, and may end the loop by what it finds there."""
    kernel, whole, half = workload.kernels[step.kernel], None, None
    if kernel.launch_cost and kernel.arguments.host_arrays:
        # The recorded launch holds two copies of each host array, and a copy of your own costs no more.
        copies_us = max(0.0, parse_us(kernel.launch_cost) - launcher_us(kernel, workload.launcher, profile))
        whole, half = (time_text(copies_us / kernel.arguments.host_arrays / parts) for parts in (2, 4))
    touched = {change.argument for _, change in arguments.changing([step], "touched")}
    steps: list[Copy | Readback] = []
    for use in (use for use in step.uses or () if use.buffer in touched):
        where = {"stream": step.stream, "at": step.at, "buffer": use.buffer}
        steps.append(
            replace(Copy("h2d", max(use.read, use.written, key=parse_bytes), call_cost=whole), **where)
        )
        if parse_bytes(use.written):
            steps.append(
                replace(Readback(use.written, use="test", call_cost=half, return_cost=half), **where)
            )
    return steps


DEVICE_ARRAYS = Rewrite(
    "device-arrays",
    device_arrays,
    summary="pass device arrays to kernels instead of host arrays",
    example="host_arrays.device_arrays",
    prepares=True,
    effort=1,
)
