"""Taking device launches out: the host launches one grid for each generation of children."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from gpusim.cost.waves import place
from gpusim.errors import NotPossible, shorten
from gpusim.profiles import Profile
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.structure import Steps, map_steps
from gpusim.rewrites.common.words import listed
from gpusim.units import parse_bytes, parse_us, time_text
from gpusim.workload import Graph, Kernel, Launch, Readback, Repeat, Step, Workload, sharing
from gpusim.workload.steps import is_host_loop, launched_in, walk

_MOST_GENERATIONS, _MOST_GRIDS = 1000, 2**31
_COUNT_BYTES = 4
# A kernel's name, and how often each entry that has a depth stands in its ancestry.
Node = tuple[str, frozenset[tuple[tuple[str, int], int]]]


def host_children(workload: Workload, profile: Profile) -> Outcome:
    kernels, draft = workload.kernels, Draft(workload)
    parents = [name for name in workload.launched() if kernels[name].children or kernels[name].offload]
    if not parents:
        raise NotPossible("no kernel is described as launching children")
    draft.concerns(kernels[name] for name in parents)
    draft.check(
        f"a child of {listed(parents)} needs only what its ancestors wrote, and nothing of other children",
        False,
    )
    draft.assume("each parent lists its children's arguments, and each block finds its own on that list")

    def changed(step: Step) -> Steps:
        if not isinstance(step, Launch) or step.kernel not in parents:
            return [step]
        kernel = kernels[step.kernel]
        if kernel.offload:
            parts = sharing.with_list(kernel, kernel.offload.threshold)
            draft.kernels[step.kernel] = parts[""]
            names = (
                draft.add_kernel(f"{step.kernel} {word}", one) if word else step.kernel
                for word, one in parts.items()
            )
            return [replace(step, kernel=name, needs=None) for name in names]
        return list(_launches(draft, step, profile))

    steps = map_steps(workload.steps, changed)
    on_card = [step for step in walk(steps) if isinstance(step, Graph | Repeat) and not is_host_loop(step)]
    if any(isinstance(one, Readback) and one.use == "steers" for step in on_card for one in walk(step.steps)):
        raise NotPossible(
            "the host must read each generation's size, which it cannot inside a graph or a device loop"
        )
    change = f"let {listed(parents)} list the children, and launch one grid for each generation from the host"
    outcome = draft.outcome(change, steps)
    used = set(launched_in(steps))
    left = {name: one for name, one in draft.kernels.items() if name in used or not one.children}
    still_launches = any(isinstance(step, Repeat) and step.on == "device" for step in on_card)
    limit = workload.pending_launch_limit if still_launches else None
    return outcome._replace(workload=replace(outcome.workload, kernels=left, pending_launch_limit=limit))


def _launches(draft: Draft, launch: Launch, profile: Profile) -> Iterator[Step]:
    kernels = draft.workload.kernels
    for number, grids in enumerate(_generations(draft.workload, launch.kernel)):
        for name, count in grids.items():
            kernel = _childless(draft.workload, name, profile)
            if not number:
                draft.kernels[name] = kernel
                yield launch
                continue
            if kernel.stages or kernel.items is not None:
                raise NotPossible(
                    f"the child {shorten(name, 30)} has stages or items, so its grids cannot be merged"
                )
            # The host passes the arguments of its own kernel, and the list.
            merged = replace(
                kernel.changed(grid=max(1, round(count * kernel.blocks)), **_totals(kernel, count)),
                arguments=replace(
                    kernels[launch.kernel].arguments, arrays=kernels[launch.kernel].arguments.arrays + 1
                ),
                launch_cost=kernels[launch.kernel].launch_cost,
            )
            yield Launch(
                draft.add_kernel(f"{name}, generation {number}", merged), launch.stream, at=launch.at
            )
        if any(_varies(draft.workload.whole(name)) for name in grids):
            yield Readback(_COUNT_BYTES, True, launch.stream, at=launch.at, use="steers")


def _totals(kernel: Kernel, count: float) -> dict[str, float]:
    return {
        "bytes_read": round(parse_bytes(kernel.bytes_read) * count),
        "bytes_written": round(parse_bytes(kernel.bytes_written) * count),
        "flops": kernel.flops * count,
    }


def _generations(workload: Workload, root: str) -> Iterator[dict[str, float]]:
    """For each generation, how many grids of each kernel it has."""
    nodes: dict[Node, float] = {(root, frozenset()): 1.0}
    for _ in range(_MOST_GENERATIONS):
        grids: dict[str, float] = defaultdict(float)
        following: dict[Node, float] = defaultdict(float)
        for (name, ancestry), count in nodes.items():
            grids[name] += count
            for number, child in enumerate(workload.kernels[name].children):
                depths = dict(ancestry)
                if child.depth is not None:
                    depths[name, number] = depths.get((name, number), 0) + 1
                if child.depth is None or depths[name, number] <= child.depth:
                    following[child.launch, frozenset(depths.items())] += count * child.count
        yield grids
        if not (nodes := {node: count for node, count in following.items() if count >= 0.5}):
            return
        if len(nodes) > _MOST_GENERATIONS or sum(nodes.values()) > _MOST_GRIDS:
            break
    raise NotPossible(f"{shorten(root, 30)} has too many descendants to be launched generation by generation")


def _varies(kernel: Kernel) -> bool:
    """The host knows the next generation's size if each grid, block or thread launches one child."""
    known = (0, 1, kernel.blocks, kernel.blocks * kernel.threads_per_block)
    return any(child.count not in known for child in kernel.children)


def _childless(workload: Workload, name: str, profile: Profile) -> Kernel:
    """A parent's measured duration holds its launch calls, which go."""
    kernel = workload.kernels[name]
    calls = sum(child.count for child in kernel.children)
    if kernel.duration is None or kernel.timed_as or not calls:
        return replace(kernel, children=())
    placed = place(workload.whole(name), profile)
    calls_us = placed.waves * profile["device_launch_call"] + calls * profile["device_launch_rate"]
    least_us = profile["empty_kernel"] + placed.length_us(
        profile["memory_latency"], profile["memory_latency"]
    )
    duration_us = parse_us(kernel.duration)
    return replace(
        kernel, children=(), duration=time_text(max(duration_us - calls_us, min(duration_us, least_us)))
    )


HOST_CHILDREN = Rewrite(
    "host-children",
    host_children,
    summary="launch child grids from the host instead",
    example="recursion.host_children",
    effort=4,
    shortens_kernels=True,
)
