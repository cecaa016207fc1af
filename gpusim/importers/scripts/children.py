"""Describes the children that a kernel was seen to launch, with one kernel for each generation."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import count

from msgspec.structs import replace

from gpusim.importers.scripts.kernel_facts import ChildFacts, LaunchFacts
from gpusim.units import time_text
from gpusim.workload import Child, Kernel

# A generation, and the name of a kernel in it. The host's grid is generation 0, and has no name.
_Brood = tuple[int, str]


def with_children(
    kernels: Mapping[str, Kernel], name: str, counted: Sequence[LaunchFacts]
) -> dict[str, Kernel]:
    """`kernels`, where the one of this name has the mean descendants of these launches."""
    broods: dict[_Brood, list[ChildFacts]] = defaultdict(list)
    for one in sorted(
        (one for launch in counted for one in launch.children or ()), key=lambda one: one.generation
    ):
        broods[one.generation, one.kernel].append(one)
    found, names = dict(kernels), {(0, ""): name}
    grids = {(0, ""): len(counted)} | {
        brood: sum(one.grids for one in parts) for brood, parts in broods.items()
    }
    for brood, parts in broods.items():
        choices = (f"{brood[1]}_{number}" if number > 1 else brood[1] for number in count(1))
        own = names[brood] = next(one for one in choices if one not in found)
        found[own] = _mean_grid(parts)
        launches: Counter[tuple[_Brood, str]] = Counter()
        for one in parts:
            launches[(one.generation - 1, one.parent), one.stream] += one.grids
        for (parent, stream), launched in launches.items():
            if parent in names:
                child = Child(own, float(f"{launched / grids[parent]:.6g}"), stream)
                found[names[parent]] = replace(
                    found[names[parent]], children=(*found[names[parent]].children, child)
                )
    return found


def _mean_grid(parts: Sequence[ChildFacts]) -> Kernel:
    """The blocks of a mean grid, rounded. Their time makes up for the rounding."""
    grids, blocks, threads, work_ns = (
        sum(getattr(one, field) for one in parts) for field in ("grids", "blocks", "threads", "work_ns")
    )
    grid = max(1, round(blocks / grids))
    return Kernel(
        grid=grid, block=round(threads / blocks), block_time=time_text(work_ns / 1e3 / (grid * grids))
    )
