"""Merging neighbouring kernels into one."""

from collections.abc import Collection
from functools import cache

from msgspec.structs import replace

from gpusim.cost.host_calls import launcher_us
from gpusim.errors import NotPossible, shorten
from gpusim.profiles import Profile
from gpusim.rewrites.common import arguments
from gpusim.rewrites.common.dataflow import are_apart, need_in_words, needs_of
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.merging import as_one_launch, merged_runs
from gpusim.rewrites.common.operators import fused_operators
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.structure import Steps, is_simple, joined_kernel, map_lists
from gpusim.rewrites.common.words import joined, listed, named
from gpusim.units import parse_us, time_text
from gpusim.workload import Host, Kernel, Launch, Repeat, Step, Workload
from gpusim.workload.steps import is_host_loop

_CONDITION = "no block needs another block's result from the kernel before"
# An inner loop of launches is written out, so that it can be merged, if it has at most this many.
_MOST_WRITTEN_OUT = 64


def fuse(workload: Workload, profile: Profile) -> Outcome:
    """Merges what is known to be safe; and only if there is nothing of the kind, what is not known to be unsafe."""
    if compiled := fused_operators(workload, profile):
        return compiled
    fusing = _Fusing(workload, profile, takes_unknown=False)
    steps = fusing.program()
    if not fusing.names and fusing.met_unknown:
        fusing = _Fusing(workload, profile, takes_unknown=True)
        steps = fusing.program()
    if not fusing.names:
        if fusing.obstacles:
            raise NotPossible(joined(fusing.obstacles, most=2))
        raise NotPossible("no two neighbouring kernels of your own have the same grid and block")
    draft = fusing.draft
    if fusing.obstacles:
        apart = joined(map(named, fusing.obstacles.values()), most=2)
        draft.mend(_CONDITION, joined(fusing.obstacles, most=2), f"start a new kernel with {apart}")
    if any(
        workload.kernels[name].traffic_bytes for one in fusing.names for name in draft.kernels[one].stages
    ):
        draft.assume("data that one kernel writes and the next reads stays in registers")
    into = " into one kernel" if len(set(fusing.names)) == 1 else ", each into one kernel"
    return draft.outcome(f"merge {joined(shorten(name, 60) for name in fusing.names)}{into}", steps)


class _Fusing:
    def __init__(self, workload: Workload, profile: Profile, takes_unknown: bool) -> None:
        self.profile = profile
        self.workload, self.takes_unknown, self.draft = workload, takes_unknown, Draft(workload)
        self.names: list[str] = []
        self.obstacles: dict[str, Launch] = {}
        self.met_unknown = False
        self._shape = cache(self._find_shape)

    def program(self) -> Steps:
        return map_lists(self.workload.steps, self._steps)

    def _steps(self, steps: Steps, owner: Step | None) -> Steps:
        if owner:
            steps = [new for step in steps for new in self._written_out(step)]
        return merged_runs(
            self.workload, steps, lambda launch: bool(self._shape(launch)), self._joins, self._merged
        )

    def _written_out(self, step: Step) -> Steps:
        """A short inner loop of one launch is merged as its iterations would be, if they all can be."""
        if not (isinstance(step, Repeat) and is_host_loop(step)) or step.varies:
            return [step]
        match [one for one in step.steps if not isinstance(one, Host)]:
            case [Launch() as launch] if launch.kernel in self.workload.kernels and self._shape(launch):
                if step.count <= _MOST_WRITTEN_OUT and self._may_follow([launch], launch):
                    return list(step.steps) * step.count
        return [step]

    def _joins(self, run: Collection[Launch], launch: Launch) -> bool:
        return self._shape(launch) == self._shape(next(iter(run))) and self._may_follow(run, launch)

    def _find_shape(self, step: Step) -> tuple[int, int, str] | None:
        if not isinstance(step, Launch) or step.stage or arguments.changing([step], "grid"):
            return None
        kernel = self.workload.whole(step.kernel)
        fits = is_simple(kernel) and kernel.joined == "sequence"
        return (kernel.blocks, kernel.threads_per_block, step.stream) if fits else None

    def _may_follow(self, run: Collection[Launch], launch: Launch) -> bool:
        if launch.needs is None and launch.uses is None:
            self.met_unknown = True
            return self.takes_unknown
        found = [needs_of(self.workload, launch, earlier) for earlier in run]
        far = [need for needs in found for need in needs or () if need.scope == "grid"]
        self.obstacles |= {need_in_words(launch, need): launch for need in far[:1]}
        self.met_unknown |= not far and None in found
        return not far and (self.takes_unknown or None not in found)

    def _merged(self, run: list[Launch]) -> Launch:
        self._check(run)
        stages = [launch.kernel for launch in run]
        kernel = joined_kernel(self.workload, stages)
        kernel = self._with_all_arrays(kernel, as_one_launch(run, ""))
        self.names.append(self.draft.add_kernel("+".join(stages)[:100], kernel))
        return as_one_launch(run, self.names[-1])

    def _with_all_arrays(self, kernel: Kernel, launch: Launch) -> Kernel:
        """The merged kernel takes every array that its parts are known to use, and its launch pays for each."""
        given = kernel.arguments
        touched = {change.argument for _, change in arguments.changing([launch], "touched")}
        on_host = max(given.host_arrays, len(touched))
        buffers = len({use.buffer for use in launch.uses or ()}) - on_host - given.foreign_arrays
        arrays = max(given.arrays, buffers) if given.arrays else 0
        merged = replace(kernel, arguments=replace(given, arrays=arrays, host_arrays=on_host))
        if merged == kernel or kernel.launch_cost is None:
            return merged
        launcher, cost_us = self.workload.launcher, parse_us(kernel.launch_cost)
        if on_host > given.host_arrays > 0:
            # Such a launch is nearly all copies.
            cost_us *= on_host / given.host_arrays
        else:
            cost_us += launcher_us(merged, launcher, self.profile) - launcher_us(
                kernel, launcher, self.profile
            )
        return replace(merged, launch_cost=time_text(cost_us))

    def _check(self, run: list[Launch]) -> None:
        draft, kernels = self.draft, self.workload.kernels
        draft.concerns(run)
        if self.takes_unknown:
            draft.check(f"{_CONDITION} (a stencil or a sum does)", False, silent=True)
            return
        pairs: dict[tuple[Launch, Launch], None] = {}
        before: dict[Launch, None] = {}
        for later in run:
            pairs.update(((later, earlier), None) for earlier in before)
            before[later] = None
        for later, earlier in pairs:
            for need in needs_of(self.workload, later, earlier) or ():
                if need.scope == "block":
                    text = "no thread needs another thread's result"
                    draft.mend(
                        text,
                        need_in_words(later, need),
                        f"put a syncthreads() before {named(later)}, where every thread reaches it",
                    )
        sampled = [
            one.kernel
            for pair in pairs
            if not are_apart(*pair)
            for one in pair
            if kernels[one.kernel].sampled
        ]
        names = listed(launch.kernel for launch in run)
        sample = f", as in the sample of {listed(sampled)} that was watched" if sampled else ""
        draft.check(f"in {names}, {_CONDITION}{sample}", not sampled)
        if self.workload.observed and not arguments.changes_are_known(run):
            draft.check(f"{names} always follow each other, with nothing from the host in between", False)
        # Only the first few launches are watched, and a scalar may be a stride or an offset, as in a bitonic sort.
        sharing = [pair for pair in pairs if not are_apart(*pair)]
        found = arguments.changing(
            [one for pair in sharing for one in pair], "counter", "computed", "readback"
        )
        if found and self.workload.observed:
            text = f"the elements that a thread of {names} touches do not depend on {arguments.arguments_of(found)}"
            draft.check(text, False, silent=any(one.kernel == other.kernel for one, other in sharing))


FUSE = Rewrite(
    "fuse",
    fuse,
    summary="merge consecutive kernels into one",
    example="pipeline.fused",
    effort=3,
    effort_in_framework=1,
)
