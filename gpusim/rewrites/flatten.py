"""Giving each item of an uneven loop a thread."""

from gpusim.profiles import Profile
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.uneven import Sharing
from gpusim.workload import Workload, sharing


def flatten(workload: Workload, profile: Profile) -> Outcome:
    found = Sharing(workload, profile)
    found.assume_sums_in_pieces()
    change = (
        f"before {found.names}, number all items by a prefix sum of the threads' counts; then let each thread of a "
        "fixed grid take one item at a time, and find its row by a binary search"
    )
    return found.outcome(change, {name: sharing.flattened(one) for name, one in found.kernels.items()})


FLATTEN = Rewrite(
    "flatten",
    flatten,
    summary="give each item of the uneven loop a thread of its own",
    example="row_forms.flatten",
    effort=4,
    shortens_kernels=True,
)
