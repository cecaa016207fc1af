"""Putting long loops on a list, for a second grid to work through."""

from collections.abc import Iterator

from gpusim.profiles import Profile
from gpusim.rewrites.common.options import whole_number
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.search import Recipe, Search
from gpusim.rewrites.common.uneven import Sharing, thresholds
from gpusim.workload import Workload, sharing


def work_list(workload: Workload, profile: Profile, threshold: int = 256) -> Outcome:
    found = Sharing(workload, profile)
    found.assume_sums_in_pieces()
    change = (
        f"in {found.names}, put loops of more than {threshold:,} items on a list, in pieces of "
        f"{sharing.PIECE_ITEMS:,}, and let a second, fixed grid work through it; clear its count before"
    )
    return found.outcome(
        change, {name: sharing.with_list(one, threshold) for name, one in found.kernels.items()}
    )


def _alone(search: Search) -> Iterator[Recipe]:
    recipes = [(f"work-list:threshold={threshold}",) for threshold in thresholds(search.workload)]
    yield min(recipes, key=search.card_us, default=("work-list",))


WORK_LIST = Rewrite(
    "work-list",
    work_list,
    summary="put long loops on a list, for a second kernel",
    options={"threshold": whole_number(0)},
    example="row_forms.work_list",
    alone=_alone,
    effort=4,
    shortens_kernels=True,
)
