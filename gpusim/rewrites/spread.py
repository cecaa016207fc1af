"""Letting a warp or a block share each thread's loop."""

from collections.abc import Iterator

from gpusim.profiles import Profile
from gpusim.rewrites.common.options import one_of
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.search import Recipe, Search
from gpusim.rewrites.common.uneven import Sharing, uneven_kernels
from gpusim.workload import Workload, sharing


def spread(workload: Workload, profile: Profile, over: str = "warp") -> Outcome:
    found = Sharing(workload, profile)
    threads = int(profile["warp_size"]) if over == "warp" else sharing.BLOCK_THREADS
    group = "a warp" if over == "warp" else f"a block of {threads}"
    change = (
        f"in {found.names}, let {group} stride through each thread's loop; its first thread does the rest"
    )
    if kinds := set(found.kinds.values()) - {"independent"}:
        means = "shuffles" if over == "warp" else "shuffles and shared memory"
        change += f", once {means} have {'combined the results' if 'best' in kinds else 'added up the sum'}"
    return found.outcome(
        change, {name: {"": sharing.spread(one, threads)} for name, one in found.kernels.items()}
    )


def _alone(search: Search) -> Iterator[Recipe]:
    yield ("spread:over=warp",)
    if uneven_kernels(search.workload):
        yield ("spread:over=block",)


SPREAD = Rewrite(
    "spread",
    spread,
    summary="give each thread's loop to a warp or a block",
    options={"over": one_of("warp", "block")},
    example="row_forms.spread",
    alone=_alone,
    effort=3,
    shortens_kernels=True,
)
