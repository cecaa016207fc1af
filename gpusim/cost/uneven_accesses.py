"""What the loads and stores of one item of an uneven loop cost, from where in its arrays they go."""

from collections.abc import Sequence
from typing import NamedTuple

from gpusim.cost import uneven
from gpusim.cost.traffic import SECTOR_BYTES
from gpusim.profiles import Profile
from gpusim.units import parse_bytes
from gpusim.workload import ItemArray, Kernel

_LINE_BYTES = 128
# Items that open more new sectors than this in an array do not walk along it.
_GATHER_SECTORS = 0.5


class Accesses(NamedTuple):
    """A lone thread waits `alone_us` for an item's loads. In a warp of busy threads, one of them misses L1 at nearly
    every step, which adds `crowded_us`.

    An SM's L1 is busy `shared_us` with an item where neighbouring threads take neighbouring items, and `own_us` where
    each walks its own row. If all SMs use L2 at once, each needs `gather_us` for an item.
    """

    alone_us: float = 0.0
    crowded_us: float = 0.0
    shared_us: float = 0.0
    own_us: float = 0.0
    gather_us: float = 0.0


def accesses(kernel: Kernel, arrays: Sequence[ItemArray], profile: Profile) -> Accesses:
    each = (_of_array(kernel, array, profile) for array in arrays)
    return Accesses(*map(sum, zip(*each, strict=True)))


def guessed_arrays(kernel: Kernel, profile: Profile) -> list[ItemArray]:
    """Where no study has seen them: an item's first load is of its own entry, and any others are gathers.

    If its loads were not counted either, they follow from the bytes beyond a word or two for each row.
    """
    read, written = map(parse_bytes, (kernel.bytes_read, kernel.bytes_written))
    word_bytes, items = profile["load_size"], max(1, uneven.total(kernel.items))
    fetches, stores = (max(0.0, one / word_bytes - 2 * len(kernel.items)) / items for one in (read, written))
    if kernel.loop and kernel.loop.instructions:
        fetches = kernel.loop.fetches
    own, others = min(1.0, fetches), max(0.0, fetches - 1)
    along, size_bytes = word_bytes / SECTOR_BYTES, round(items * word_bytes)
    return [
        ItemArray(own, own * along, size_bytes),
        ItemArray(others, others, round(len(kernel.items) * word_bytes)),
        ItemArray(stores, stores * along, size_bytes, "written"),
    ]


def _of_array(kernel: Kernel, array: ItemArray, profile: Profile) -> Accesses:
    card, size_bytes = profile.numbers, max(1, parse_bytes(array.size))
    warp, items = card["warp_size"], max(1, uneven.total(kernel.items))
    is_gather = array.sectors > _GATHER_SECTORS
    # Between two uses of a sector, the rest of the kernel's data goes by in proportion.
    uses = max(1.0, items * array.sectors * SECTOR_BYTES / size_bytes)
    between_bytes = size_bytes + max(0, kernel.traffic_bytes - size_bytes) / uses
    missed = min(1.0, max(0.0, between_bytes / (card["l2_size"] * card["item_l2_kept"]) - 1))
    sector_us = (card["gathered_load_cycles"] + missed * card["gathered_miss_cycles"]) / card["clock"]
    # A warp's access takes a turn at L1 for each cache line that its threads touch. Short rows share lines too.
    most_lines, lines = min(1.0, size_bytes / _LINE_BYTES / warp), array.sectors * SECTOR_BYTES / _LINE_BYTES
    shared = array.accesses * min(most_lines, array.sectors if is_gather else lines)
    own = max(shared, array.accesses * min(most_lines, lines * items / len(kernel.items)))
    turn_us = (
        card["scattered_store_cycles" if array.access == "written" else "scattered_load_cycles"]
        / card["clock"]
    )
    if array.access != "read":
        sector_us += (array.access == "atomic") * card["gathered_atomic_cycles"] / card["clock"]
        return Accesses(shared_us=shared * turn_us, own_us=own * turn_us, gather_us=array.sectors * sector_us)

    misses = array.sectors * max(0.0, 1 - card["l1_kept"] * card["shared_memory_per_sm"] / size_bytes)
    together = kernel.loop.together if kernel.loop and kernel.loop.accessed else card["loads_together"]

    def wait_us(threads: float) -> float:
        """For the slowest of the loads that are issued together. Neighbouring sectors hit or miss L2 together."""
        beyond_l1 = min(1.0, threads * together * misses)
        beyond_l2 = min(1.0, threads * together * misses * missed) if is_gather else beyond_l1 * missed
        return (beyond_l1 * card["shared_fetch"] + beyond_l2 * card["shared_fetch_missed"]) / together

    filling_us = misses * card["scattered_miss_cycles"] / card["clock"]
    return Accesses(
        wait_us(1),
        wait_us(warp) - wait_us(1),
        shared * turn_us + filling_us,
        own * turn_us + filling_us,
        misses * sector_us,
    )
