"""Fusing a framework's elementwise operators, as torch.compile and cupy.fuse do."""

import re
from collections.abc import Collection, Iterator, Sequence
from statistics import fmean

from msgspec.structs import replace

from gpusim.profiles import Profile
from gpusim.rewrites.common import frameworks, optimizers
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.merging import as_one_launch, merged_runs
from gpusim.rewrites.common.rewrite import Outcome
from gpusim.rewrites.common.structure import Steps, holds_wait, map_lists
from gpusim.units import parse_us, time_text
from gpusim.workload import Copy, Host, Kernel, Launch, Step, Workload
from gpusim.workload.steps import is_host_loop, launch_counts

# torch.compile changes what each call costs, however few operators are elementwise.
_LEAST_COMPILED_SHARE = 0.5
_NAME = "fused {} operators"
_TRAINING = re.compile(f"backward|[dw]grad|{optimizers.KERNEL}")
# PyTorch has kernels of their own for these, but its compiler treats them as elementwise operators and as reductions.
_REARRANGING = re.compile(r"torch_flip|flip_kernel|roll_cuda_kernel|CatArrayBatchedCopy")
_SCAN = re.compile("tensor_kernel_scan")
# For each framework: what to do, and what must be true.
_COMPILERS = {
    "torch": (
        "wrap the step in torch.compile",
        "the step compiles with few graph breaks, and not anew for each shape",
    ),
    "cupy": (
        "put each run of elementwise operations in a function under cupy.fuse",
        "no fused operation writes an array that another one reads through a shifted view",
    ),
}


def fused_operators(workload: Workload, profile: Profile) -> Outcome | None:
    """The program with one kernel for each run of such operators, or None if it has no run."""
    if workload.launcher not in _COMPILERS:
        return None
    draft, lengths = Draft(workload), list[int]()

    def can_merge(launch: Launch) -> bool:
        # CuPy's copy is an assignment to a slice, which the next operation may read at other places.
        is_assignment = launch.kernel.startswith("cupy_copy")
        is_timed = workload.kernels[launch.kernel].duration is not None
        is_torchs = optimizers.is_update(launch) or is_reduction(launch) or _REARRANGING.search(launch.kernel)
        is_operator = frameworks.is_elementwise(workload, launch.kernel) or bool(is_torchs)
        return is_operator and is_timed and not (is_assignment or launch.blocker)

    def is_reduction(launch: Launch) -> bool:
        reduces = workload.kernels[launch.kernel].reduction or bool(_SCAN.search(launch.kernel))
        return workload.launcher == "torch" and reduces

    def without_clones(steps: Steps) -> Iterator[Step]:
        """torch.compile keeps in registers what PyTorch copies between two operators."""
        is_in_run = False
        for step in steps:
            if not (is_in_run and isinstance(step, Copy) and step.direction == "d2d"):
                yield step
            if not isinstance(step, Host | Copy):
                is_in_run = isinstance(step, Launch) and can_merge(step) and not is_reduction(step)

    def joins(run: Collection[Launch], launch: Launch) -> bool:
        leader = next(iter(run))
        if is_reduction([*run][-1]) or launch.stream != leader.stream:
            return False
        # PyTorch's kernels give a thread several elements, so their grids say little about the shape.
        if workload.launcher == "torch":
            return True
        # What fits one block is broadcast over the others' shape.
        return len({workload.kernels[one.kernel].blocks for one in (*run, launch)} - {1}) <= 1

    def merge(run: list[Launch]) -> Launch:
        lengths.append(len(run))
        draft.concerns(run)
        kernel = _fused([_as_compiled(launch, workload, profile) for launch in run], profile)
        return as_one_launch(run, draft.add_kernel(_NAME.format(len(run)), kernel))

    def compiled(steps: Steps, owner: Step | None) -> Steps:
        kept = list(without_clones(steps)) if workload.launcher == "torch" else steps
        merged = list(merged_runs(workload, kept, can_merge, joins, merge))
        # A trace's loop with no wait is a model's layers, which one call covers.
        is_step = owner is None or workload.observed or holds_wait(steps)
        by_host = owner is None or is_host_loop(owner)
        if workload.launcher == "torch" and by_host and is_step and len(merged) < len(steps):
            first = next(at for at, step in enumerate(merged) if isinstance(step, Launch))
            trains = any(isinstance(step, Launch) and _TRAINING.search(step.kernel) for step in steps)
            call_us = profile["compiled_call"] + trains * profile["compiled_backward"]
            merged.insert(first, Host(time_text(call_us * _slowdown(workload, steps, profile)), issuing=True))
        return merged

    steps = map_lists(workload.steps, compiled)
    if not lengths:
        return None
    change, condition = _COMPILERS[workload.launcher]
    draft.check(condition, False)
    draft.assume("each run of elementwise operators becomes one kernel; a compiler may fuse more or less")
    draft.assume("compiling, which takes seconds, is not counted")
    outcome = draft.outcome(f"{change}, so that {sum(lengths):,} kernels become {len(lengths):,}", steps)
    least_share = _LEAST_COMPILED_SHARE * (workload.launcher == "torch")
    fused_share = _fused_launches(workload, outcome.workload) / launch_counts(workload.steps).total()
    return outcome._replace(compiled_share=max(least_share, fused_share))


def is_compiled_by_torch(workload: Workload) -> bool:
    pattern = _NAME.format(r"\d+")
    return workload.launcher == "torch" and any(re.match(pattern, name) for name in workload.kernels)


def _fused_launches(before: Workload, after: Workload) -> int:
    return (launch_counts(before.steps) - launch_counts(after.steps)).total()


def _slowdown(workload: Workload, steps: Steps, profile: Profile) -> float:
    """How much longer a step's operators took the host than the profile's. A compiled call is taken to follow suit."""
    costs = [workload.kernels[step.kernel].launch_cost for step in steps if isinstance(step, Launch)]
    usual_us = profile["torch_launch"] + profile["launch_call"]
    return fmean(parse_us(cost) / usual_us if cost else 1 for cost in costs) if usual_us else 1


def _as_compiled(launch: Launch, workload: Workload, profile: Profile) -> Kernel:
    """PyTorch gives a small reduction or update a few blocks with long loops. Its compiler spreads those out."""
    kernel = workload.kernels[launch.kernel]
    if not (kernel.reduction or optimizers.is_update(launch)) or kernel.blocks >= profile["sm_count"]:
        return kernel
    duration_us = parse_us(kernel.duration or "")
    saved_us = max(0.0, duration_us - profile["empty_kernel"]) * (1 - profile["compiled_reduction"])
    return replace(kernel, duration=time_text(duration_us - saved_us))


def _fused(parts: Sequence[Kernel], profile: Profile) -> Kernel:
    """The longest operator, and for a few others the time to read one more array each.

    What passes between the operators stays in registers, so a long run touches hardly more arrays than a short one.
    """
    *shorter, longest = sorted(parts, key=lambda part: parse_us(part.duration or ""))
    readers = shorter[::-1][: int(profile["fused_further_arrays"])]
    work_us = sum(max(0.0, parse_us(part.duration or "") - profile["empty_kernel"]) for part in readers)
    duration_us = parse_us(longest.duration or "") + work_us * profile["fused_share"]
    cost = max((part.launch_cost for part in parts if part.launch_cost), key=parse_us, default=None)
    return replace(longest, duration=time_text(duration_us), launch_cost=cost, elementwise=True)
