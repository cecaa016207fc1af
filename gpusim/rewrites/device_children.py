"""Handing long loops to child grids."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpusim.cost.uneven import divide
from gpusim.engine.device_runtime import sufficient_limit
from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.rewrites.common.options import one_of, whole_number
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.search import Recipe, Search
from gpusim.rewrites.common.uneven import Sharing, thresholds
from gpusim.workload import Launch, Offload, Repeat, Workload, sharing
from gpusim.workload.steps import launched_in, walk


def device_children(
    workload: Workload,
    profile: Profile,
    threshold: int = 1024,
    block: int = 256,
    coarsen: int = 1,
    aggregate: str | None = None,
    stream: str = "fire-and-forget",
) -> Outcome:
    found = Sharing(workload, profile)
    for step in walk(workload.steps):
        if isinstance(step, Repeat) and step.on == "graph" and found.kernels.keys() & launched_in(step.steps):
            raise NotPossible(f"{found.names} cannot launch children from inside a conditional node")
    found.assume_sums_in_pieces()
    offload = Offload(threshold, block, coarsen, None if aggregate == "none" else aggregate, stream)
    kernels = {name: sharing.offloading(one, offload) for name, one in found.kernels.items()}
    children = max(divide(one, int(profile["warp_size"])).handed for one in kernels.values())

    change = f"in {found.names}, hand loops of more than {threshold:,} items to child grids"
    change += " in the default stream" if stream == "null" else ""
    change += f", one for each {offload.aggregate}" if offload.aggregate else ""
    change += f", {coarsen} items a thread" if coarsen > 1 else ""
    change += f" ({children:,} {'child' if children == 1 else 'children'})"
    # Parents in different streams may have their children pending at the same time.
    parents = {
        step.stream for step in walk(workload.steps) if isinstance(step, Launch) and step.kernel in kernels
    }
    outcome = found.outcome(change, {name: {"": one} for name, one in kernels.items()})
    return with_room_for(children * len(parents), outcome, profile)


def with_room_for(pending: int, outcome: Outcome, profile: Profile) -> Outcome:
    """Raises the pending launch limit, if this many device launches need that."""
    if pending < (outcome.workload.pending_launch_limit or profile["pending_launch_limit"]):
        return outcome
    limit = sufficient_limit(pending)
    return outcome._replace(
        workload=replace(outcome.workload, pending_launch_limit=limit),
        change=f"{outcome.change}; raise the pending launch limit to {limit:,}",
    )


def _alone(search: Search) -> Iterator[Recipe]:
    """A child for every thread, as people first write it; the best plain threshold, also in the default stream; and
    the best of all settings.
    """
    yield ("device-children:threshold=0",)
    if not (tried := thresholds(search.workload)):
        return
    time_us = search.card_us

    def recipe(threshold: int, *options: str) -> Recipe:
        return (",".join([f"device-children:threshold={threshold}", *options]),)

    plain = min(tried, key=lambda threshold: time_us(recipe(threshold)))
    yield recipe(plain)
    yield recipe(plain, "stream=null")
    # Aggregation makes children cheap, so it pays from a lower threshold.
    lower = [threshold for threshold in tried if threshold <= plain][::-2]
    aggregated = (recipe(one, f"aggregate={by}") for by in ("block", "warp", "grid") for one in lower)
    (best,) = min([recipe(plain), *aggregated], key=time_us)
    coarser = [(f"{best},coarsen={items}",) for items in (4, 16, 64)]
    yield search.simplest([recipe(plain), (best,), *coarser], time_us)


DEVICE_CHILDREN = Rewrite(
    "device-children",
    device_children,
    summary="hand long loops to child grids (dynamic parallelism)",
    options={
        "threshold": whole_number(0),
        "block": whole_number(1),
        "coarsen": whole_number(1),
        "aggregate": one_of("none", "warp", "block", "grid"),
        "stream": one_of("fire-and-forget", "null"),
    },
    needs=("device-launch",),
    example="row_children.children",
    alone=_alone,
    effort=5,
    shortens_kernels=True,
)
