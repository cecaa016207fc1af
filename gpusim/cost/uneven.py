"""Counts what each block and each child does, when a kernel's uneven items are shared out in some way.

The threads of a warp loop together, so a warp takes as many steps as the longest of them.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusim.workload import Items, Kernel, Offload, Share
from gpusim.workload.sharing import PIECE_ITEMS

Counts = NDArray[np.int64]
Amounts = NDArray[np.float64]
# Children that may run side by side are simulated in this many batches, whatever their number.
MOST_BATCHES = 16
# A larger grid is described by runs of neighbouring blocks.
_MOST_BLOCKS = 4096


class Work(NamedTuple):
    """For each block: the steps of its longest thread, those of all its warps, its items, and its long loops.

    A long loop is one that a thread hands to a child, or puts on a list. A block that takes on one row after another
    has as many `rounds`.
    """

    steps: Amounts
    warp_steps: Amounts
    items: Amounts
    handed: Amounts
    rounds: float = 1


class Batch(NamedTuple):
    """Child grids that are launched at about the same time, the last of them by the entry `parent` of the work.

    Together they work for `parents` threads, of which the one with the most items has `longest`. The mean item is
    one of `usual` of its thread.
    """

    grids: int
    parents: int
    blocks: int
    warp_steps: int
    items: int
    longest: int
    usual: int
    parent: int


class Division(NamedTuple):
    """Each entry of `work` is the mean of a run of `each` blocks, and `worst` holds the longest block of each run.

    `handed` counts the long loops, or the calls that launch them. `longest` is the most items of one row that this
    kernel works on or lists.
    """

    work: Work
    worst: Work
    each: int
    handed: int
    longest: int
    batches: tuple[Batch, ...] = ()

    @property
    def items(self) -> float:
        return float(self.work.items.sum()) * self.each


def divide(kernel: Kernel, warp_size: int) -> Division:
    shape = kernel.blocks, kernel.threads_per_block, warp_size
    if kernel.offload:
        return _with_children(kernel.items, *shape, kernel.offload)
    return _shared(kernel.items, *shape, kernel.share or Share("group"))


@lru_cache(maxsize=64)
def total(items: Items) -> int:
    return int(items.counts.sum())


@lru_cache(maxsize=256)
def _shared(items: Items, blocks: int, block: int, warp_size: int, share: Share) -> Division:
    counts = items.counts
    longest = int(counts.max())
    if share.by == "group":
        return _in_runs(_by_rows(counts, block, warp_size, share.threads), 0, longest)
    if share.by == "items":
        rounds = -(-total(items) // (blocks * block))
        return _evenly(blocks, rounds, rounds, total(items) / warp_size, total(items), longest)
    is_long = counts > share.threshold
    if share.by == "short":
        handed = np.bincount(np.flatnonzero(is_long) // block, minlength=blocks)
        work = _by_rows(counts * ~is_long, block, warp_size, 1)._replace(handed=handed.astype(float))
        return _in_runs(work, int(handed.sum()), longest * bool(is_long.any()))
    long = counts[is_long]
    pieces, steps, warp_steps = (int((-(-long // size)).sum()) for size in (PIECE_ITEMS, block, warp_size))
    rounds = -(-pieces // blocks)
    blocks = max(1, min(blocks, pieces))
    return _evenly(
        blocks, rounds, rounds * steps / max(1, pieces), warp_steps, int(long.sum()), longest * bool(pieces)
    )


def _by_rows(counts: Counts, block: int, warp_size: int, threads: int) -> Work:
    """The work of blocks in which `threads` threads share each row."""
    rows = block // threads
    counts = np.pad(counts, (0, -len(counts) % rows)).reshape(-1, rows)
    if threads >= warp_size:
        longest, warp_steps = counts.max(axis=1), -(-counts // warp_size)
    else:
        of_warps = np.maximum.reduceat(counts, np.arange(0, rows, warp_size // threads), axis=1)
        longest, warp_steps = of_warps.max(axis=1), -(-of_warps // threads)
    amounts = -(-longest // threads), warp_steps.sum(axis=1), counts.sum(axis=1)
    steps, all_steps, all_items = (one.astype(float) for one in amounts)
    return Work(steps, all_steps, all_items, np.zeros(len(counts)))


def _evenly(blocks: int, rounds: int, steps: float, warp_steps: float, items: int, longest: int) -> Division:
    each = np.array([steps]), np.array([warp_steps / blocks]), np.array([items / blocks]), np.zeros(1)
    return Division(Work(*each, rounds), Work(*each, rounds), blocks, 0, longest)


def _in_runs(work: Work, handed: int, longest: int) -> Division:
    each = -(-len(work.steps) // _MOST_BLOCKS)
    if each == 1:
        return Division(work, work, 1, handed, longest)
    runs = [np.pad(one, (0, -len(one) % each)).reshape(-1, each) for one in work[:4]]
    worst = np.arange(len(runs[0])), runs[0].argmax(axis=1)
    means, worsts = [one.mean(axis=1) for one in runs], [one[worst] for one in runs]
    return Division(Work(*means), Work(*worsts), each, handed, longest)


@lru_cache(maxsize=256)
def _with_children(items: Items, blocks: int, block: int, warp_size: int, offload: Offload) -> Division:
    kept = _shared(items, blocks, block, warp_size, Share("short", threshold=offload.threshold))
    if not kept.handed:
        return kept
    # From here on only the threads that hand their items over count, which are usually few.
    parents = np.flatnonzero(items.counts > offload.threshold)
    firsts = _first_of_each_child(parents, block, offload.aggregate, warp_size)
    callers = np.array([blocks - 1]) if offload.aggregate == "grid" else parents[firsts] // block
    if offload.stream == "null":
        # Each block's children run one after another, so a batch holds one child of each block.
        batch_of = np.arange(len(callers)) - np.searchsorted(callers, callers)
        launched_by = np.full(batch_of.max() + 1, callers[0])
    else:
        batch_of = np.arange(len(callers)) * min(len(callers), MOST_BATCHES) // len(callers)
        launched_by = callers[np.flatnonzero(np.diff(batch_of, append=MOST_BATCHES))]
    of_parents, handed = np.repeat(batch_of, np.diff(firsts, append=len(parents))), items.counts[parents]
    longest = np.zeros(len(launched_by), np.int64)
    np.maximum.at(longest, of_parents, handed)
    # Each thread's items take whole blocks, in an aggregated child too.
    amounts = (-(-handed // size) for size in (offload.block * offload.coarsen, warp_size, 1))
    sums = [
        np.bincount(batch_of),
        np.bincount(of_parents),
        *(np.bincount(of_parents, one) for one in amounts),
    ]
    usual = np.bincount(of_parents, np.square(handed, dtype=float)) / sums[-1]
    rest = longest, usual, launched_by // kept.each
    batches = (Batch(*map(int, one)) for one in zip(*sums, *rest, strict=True))
    if offload.aggregate == "grid":
        none = np.zeros_like(kept.work.handed)
        kept = kept._replace(work=kept.work._replace(handed=none), worst=kept.worst._replace(handed=none))
    return kept._replace(handed=len(callers), batches=tuple(batches))


def _first_of_each_child(parents: Counts, block: int, aggregate: str | None, warp_size: int) -> Counts:
    """Where in `parents`, the threads that hand items over, each child's share of them begins."""
    if aggregate is None:
        return np.arange(len(parents))
    if aggregate == "grid":
        return np.zeros(1, np.int64)
    # A block's last warp may be short, so a warp is named by its first thread.
    leaders = parents - (parents % block % warp_size if aggregate == "warp" else parents % block)
    return np.flatnonzero(np.diff(leaders, prepend=-1))
