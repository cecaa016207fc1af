"""Writes the kernels that a rewrite merges from others."""

from collections.abc import Sequence

from gpusim.rewrites.common.structure import launches_in
from gpusim.views.sketch import names
from gpusim.views.sketch.dialects import NUMBA, Dialect
from gpusim.workload import Kernel, Launch, Workload

_MOST_KERNELS, _MOST_STAGES = 3, 10


def merged_kernels(before: Workload, after: Workload, say: Dialect) -> list[str]:
    merged = [
        name
        for name in after.launched()
        if name not in before.kernels and after.kernels[name].stages and not after.whole(name).library
    ]
    lines: list[str] = []
    for name in merged[:_MOST_KERNELS]:
        kernel = after.kernels[name]
        lines += [*_merged(name, kernel, _launches_of(before, kernel.stages[:_MOST_STAGES]), say), ""]
    if len(merged) > _MOST_KERNELS:
        lines += say.noted("", f"and {len(merged) - _MOST_KERNELS} more like these")
    return lines


def _launches_of(workload: Workload, kernels: Sequence[str]) -> list[Launch]:
    """The neighbouring launches of these kernels, for their buffers; or bare ones, if there are none."""
    launches = launches_in(workload.steps)
    runs = (launches[start : start + len(kernels)] for start in range(len(launches)))
    found = (run for run in runs if [one.kernel for one in run] == list(kernels))
    return next(found, [Launch(name) for name in kernels])


def _merged(name: str, kernel: Kernel, stages: list[Launch], say: Dialect) -> list[str]:
    body: list[str] = []
    for number, stage in enumerate(stages):
        needed = {need.kernel for need in stage.needs or () if need.scope == "block"}
        if kernel.joined == "sequence" and any(one.kernel in needed for one in stages[:number]):
            body += say.noted(say.block_barrier, "every thread must reach it")
        call = say.call.format(name=_body_of(stage), arguments=names.arguments([stage]))
        notes = {"barrier": "as a grid-stride loop", "switch": f"only if the stage is {number}"}
        body += say.noted(call, notes.get(kernel.joined, ""))
        body += [say.grid_barrier] * (kernel.joined == "barrier")
    if len(kernel.stages) > len(stages):
        body += say.noted("", "and so on")
    if kernel.passes > 1:
        body += say.noted("", "any test and swaps, each where your loop has it")
        body = say.block(say.loop.format(index="i", count=kernel.passes), body)
    parameters = ", ".join([*names.buffers(stages), "*others" if say is NUMBA else "..."])
    bodies = dict.fromkeys(
        f"{_body_of(stage)} = as_device_function({names.identifier(stage.kernel)})"
        if say is NUMBA
        else f"__device__ void {_body_of(stage)}(...);  // the kernel's code"
        for stage in stages
    )
    heading = say.kernel.format(name=names.identifier(name), parameters=parameters)
    return [*bodies, "", *say.block(heading, body)]


def _body_of(stage: Launch) -> str:
    return f"{names.identifier(stage.kernel)}_body"
