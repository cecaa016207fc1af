"""The price of a kernel whose threads loop over uneven items, in each of its forms, and of its children."""

import math
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from gpusim.cost import memory, uneven, uneven_items
from gpusim.cost.occupancy import as_child, ceil_div
from gpusim.cost.prices import Offloaded, Price
from gpusim.cost.uneven import Batch, Division, Work
from gpusim.cost.uneven_blocks import Rates, Schedule, schedule
from gpusim.cost.uneven_items import ItemCosts
from gpusim.cost.waves import Placement, place
from gpusim.profiles import Profile
from gpusim.units import parse_bytes
from gpusim.workload import Items, Kernel
from gpusim.workload.sharing import PIECE_ITEMS


def explain(timed: Kernel, work_us: float, profile: Profile) -> ItemCosts:
    """The costs of an item at which the kernel takes `work_us`."""
    grids = [(share, _Grid(one, profile)) for share, one in _launches(timed)]

    def length_us(costs: ItemCosts) -> float:
        return sum(share * grid.schedule(costs).length_us for share, grid in grids)

    return uneven_items.explain(grids[0][1].kernel, work_us, length_us, profile)


def price(
    kernel: Kernel, costs: ItemCosts, fixed_us: float, known_us: float | None, launcher: str, profile: Profile
) -> Price:
    """A mean launch and its batches of children. `known_us` is the parent's measured work, if a duration gives it."""
    (share, active), *rest = _launches(kernel)
    if not rest:
        return _price(_Grid(kernel, profile), costs, fixed_us, known_us, launcher)
    full, empty = (
        _price(_Grid(one, profile), costs, fixed_us, None, launcher) for one in (active, rest[0][1])
    )
    work_us = share * full.work_us + (1 - share) * empty.work_us if known_us is None else known_us
    busy_us = min(work_us, share * full.busy_us + (1 - share) * empty.busy_us)
    offloaded = tuple(
        Offloaded(
            after_us * share,
            math.ceil(grids * share),
            batch._replace(work_us=batch.work_us * share, busy_us=batch.busy_us * share),
        )
        for after_us, grids, batch in full.offloaded
    )
    return full._replace(work_us=work_us, busy_us=busy_us, offloaded=offloaded)


def _launches(kernel: Kernel) -> list[tuple[float, Kernel]]:
    """The share of launches that have the items, and so all of the traffic; then that of any others."""
    if not kernel.loop or (share := kernel.loop.active) == 1:
        return [(1.0, kernel)]
    read, written = (round(parse_bytes(one) / share) for one in (kernel.bytes_read, kernel.bytes_written))
    return [
        (share, replace(kernel, bytes_read=read, bytes_written=written)),
        (1 - share, replace(kernel, items=_no_items(len(kernel.items)), bytes_read=0, bytes_written=0)),
    ]


@lru_cache(maxsize=8)
def _no_items(threads: int) -> Items:
    return Items(np.zeros(threads, np.int64))


def _price(grid: "_Grid", costs: ItemCosts, fixed_us: float, known_us: float | None, launcher: str) -> Price:
    placed, run, memory_us = grid.placed, grid.schedule(costs), grid.memory_us(grid.division.items)
    work_us = max(run.length_us, memory_us, grid.queue_us()) if known_us is None else known_us
    offloaded = tuple(
        Offloaded(
            max(float(run.starts_us[batch.parent]), grid.queue_us()),
            batch.grids,
            grid.children(batch, costs, launcher),
        )
        for batch in grid.division.batches
    )
    # Short blocks leave early, so the grid holds only its average share of the card.
    held = min(placed.full_wave, max(1, round(placed.blocks * run.block_us / work_us))) if work_us else 1
    busy_us = min(work_us, max(memory_us, run.busy_us))
    return Price(fixed_us, work_us, held, placed.slots, busy_us, offloaded=offloaded)


class _Grid:
    def __init__(self, kernel: Kernel, profile: Profile) -> None:
        self.kernel, self.profile, self.card = kernel, profile, profile.numbers
        self.warp_size = int(profile["warp_size"])
        self.division, self.placed = uneven.divide(kernel, self.warp_size), place(kernel, profile)
        self.by = kernel.share.by if kernel.share else ""
        self.is_summed = not kernel.loop or kernel.loop.kind != "independent"
        self._child_place: Placement | None = None

    def schedule(self, costs: ItemCosts) -> Schedule:
        warps = ceil_div(self.kernel.threads_per_block, self.warp_size)
        return schedule(self.division, self._rates(costs), warps, self.placed, self.profile)

    def memory_us(self, items: float) -> float:
        traffic_bytes = self.kernel.traffic_bytes
        share = items / max(1, uneven.total(self.kernel.items))
        return memory.transfer_us(traffic_bytes * share, traffic_bytes, self.profile)

    def _rates(self, costs: ItemCosts) -> Rates:
        card, threads = self.card, self.kernel.share.threads if self.kernel.share else 1
        if self.by in ("", "short") or (self.by == "group" and threads == 1):
            warp_us = card["row_issue_cycles"] / card["clock"] * bool(costs.issue_us)
            return Rates(
                round_us=costs.start_us,
                step_us=costs.step_us,
                crowded_us=costs.crowded_us + self._turns_us(costs.accesses.own_us),
                warp_us=warp_us,
                issue_us=costs.issue_us,
                diverging_us=costs.issue_us * (costs.divergence - 1),
                cache_us=costs.accesses.own_us,
                gather_us=costs.accesses.gather_us,
                handing_us=self._handing_us(),
            )
        rates = self._coalesced(costs)
        if self.by == "items":
            search_us = math.log2(len(self.kernel.items) + 1) * card["search_cycles"] / card["clock"]
            return rates._replace(issue_us=rates.issue_us + search_us + rates.warp_us, warp_us=0.0)
        return rates._replace(round_us=rates.round_us + card["piece_start"] * (self.by == "pieces"))

    def _coalesced(self, costs: ItemCosts) -> Rates:
        """Neighbouring threads take neighbouring items, so their accesses to their own entries coalesce."""
        card = self.card
        return Rates(
            round_us=costs.start_us,
            step_us=costs.step_us + costs.crowded_us + self._turns_us(costs.accesses.shared_us),
            warp_us=(card["row_issue_cycles"] + card["sum_issue_cycles"] * self.is_summed) / card["clock"],
            issue_us=costs.issue_us * costs.divergence,
            cache_us=costs.accesses.shared_us,
            gather_us=costs.accesses.gather_us,
        )

    def _turns_us(self, cache_us: float) -> float:
        """How long a warp waits for its own threads' turns at L1."""
        return self.warp_size * cache_us * self.card["scattered_wait"]

    def _handing_us(self) -> float:
        """The time in which a thread launches its child, or lists its pieces."""
        if self.by == "short":
            return ceil_div(self.division.longest, PIECE_ITEMS) * self.card["list_entry"]
        others = max(0, self.division.handed / self.placed.waves - 1)
        return self.card["device_launch_call"] + self.card["device_launch_rate"] * others

    def queue_us(self) -> float:
        """Atomics on one address take turns: those on a list's counter, or on the result of the longest row."""
        offload, division = self.kernel.offload, self.division
        if self.by == "short":
            return division.handed * self.card["list_atomic"]
        if offload and offload.aggregate == "grid":
            atomics = (
                sum(batch.parents for batch in division.batches) + len(self.kernel.items) / self.warp_size
            )
            return atomics * self.card["list_atomic"]
        if self.by not in ("pieces", "items"):
            return 0.0
        each = ceil_div(PIECE_ITEMS, self.kernel.threads_per_block) if self.by == "pieces" else 1
        return self._summing_us(division.longest, each)

    def _summing_us(self, items: int, items_a_thread: int) -> float:
        """Each warp adds its sum to the row's result with one atomic."""
        return self.is_summed * (items // (self.warp_size * items_a_thread)) * self.card["sum_atomic"]

    def children(self, batch: Batch, costs: ItemCosts, launcher: str) -> Price:
        offload, card = self.kernel.offload, self.card
        assert offload is not None
        if self._child_place is None:
            child = Kernel(grid=1, block=offload.block, registers=self.kernel.registers)
            self._child_place = place(as_child(child, self.profile), self.profile)
        placed = self._child_place._replace(blocks=batch.blocks)
        search_us = card["numba_aggregate_item" if launcher == "numba" else "aggregate_item"]
        round_us = card["child_item"] + search_us * math.log2(batch.parents / batch.grids)
        round_us += card["child_fetch"] * bool(costs.issue_us)
        rates = self._coalesced(costs)._replace(round_us=round_us, warp_us=0.0)
        steps = min(offload.coarsen, ceil_div(batch.items, batch.blocks * offload.block))
        work = Work(
            *np.array([[steps], [batch.warp_steps / batch.blocks], [batch.items / batch.blocks], [0]])
        )
        division = Division(work, work, batch.blocks, 0, batch.longest)
        run = schedule(division, rates, ceil_div(offload.block, self.warp_size), placed, self.profile)
        busy_us = max(self.memory_us(batch.items), (batch.blocks - 1) * placed.dispatch_us, run.busy_us)
        # Blocks start in order, so only a few long rows are at work at a time.
        rows_at_once = 1 + placed.slots * offload.block * offload.coarsen / batch.usual
        in_turn = max(batch.longest, round(batch.items / rows_at_once))
        queue_us = self._summing_us(in_turn, offload.coarsen) * bool(costs.issue_us)
        return Price(
            card["empty_kernel"], max(run.length_us, busy_us, queue_us), batch.blocks, placed.slots, busy_us
        )
