"""The memory traffic that merging kernels saves, judged from their byte counts."""

from itertools import pairwise

from gpusim.units import parse_bytes
from gpusim.workload import Kernel

# A study counts the bytes that a kernel writes in whole sectors.
SECTOR_BYTES = 32


def saved_bytes(stages: list[Kernel]) -> list[int]:
    """For each of the stages of a fused kernel, the bytes that it no longer moves.

    What one stage writes and the next reads stays in registers, which saves the read. If the next stage reads nothing
    else and writes at least as much, it is taken to overwrite that data, which saves the write too.
    """
    saved = [0] * len(stages)
    for index in range(1, len(stages)):
        if not stages[index].traffic_bytes:
            continue
        handed = min(parse_bytes(stages[index - 1].bytes_written), parse_bytes(stages[index].bytes_read))
        after = stages[index]
        if handed == parse_bytes(after.bytes_read) <= parse_bytes(after.bytes_written):
            saved[index - 1] += handed
        saved[index] += handed
    return saved


def is_reduction(stage: Kernel) -> bool:
    """Whether every thread reads, and each block writes one result of fewer bytes than it has threads."""
    each, rest = divmod(parse_bytes(stage.bytes_written), stage.blocks)
    read_by_each = parse_bytes(stage.bytes_read) / stage.blocks
    return 0 < each < stage.threads_per_block <= read_by_each and rest < SECTOR_BYTES


def with_fewer_partial_results(stages: list[Kernel], whole: Kernel) -> list[Kernel]:
    """The stages, with fewer bytes read by any that only sums up the partial results of a reduction before it.

    A reduction leaves one result for each block, and the merged kernel `whole` may have fewer blocks.
    """
    found = stages[:1]
    for before, stage in pairwise(stages):
        written = parse_bytes(before.bytes_written)
        if whole.blocks < before.blocks and is_reduction(before) and parse_bytes(stage.bytes_read) == written:
            found.append(stage.changed(bytes_read=written // before.blocks * whole.blocks))
        else:
            found.append(stage)
    return found
