"""What one launch of a kernel costs alone on the card. Every kernel is priced here, merged and changed ones too."""

from collections import Counter
from functools import cached_property

from msgspec.structs import replace

from gpusim.cost import (
    barriers,
    blocks,
    calls,
    doubles,
    memory,
    scaling,
    traffic,
    uneven,
    uneven_items,
    uneven_pricing,
)
from gpusim.cost.blocks import Findings, Setting, warps_per_scheduler
from gpusim.cost.instruction_supply import refetch_us
from gpusim.cost.occupancy import ceil_div
from gpusim.cost.price_book import Explanation, Page, PriceBook
from gpusim.cost.prices import UNSCALED, Price, Scales
from gpusim.cost.uneven_items import ItemCosts
from gpusim.cost.waves import Placement, place
from gpusim.profiles import Profile
from gpusim.units import parse_bytes, parse_us
from gpusim.workload import Arguments, Kernel, Workload

_NO_ARGUMENTS = Arguments()


class Pricer:
    """Prices the kernels of one workload on one card."""

    def __init__(
        self, workload: Workload, profile: Profile, scales: Scales = UNSCALED, book: PriceBook | None = None
    ) -> None:
        self.workload, self.profile, self.scales = workload, profile, scales
        self._plain, self._shared = book.pages(workload.launcher, profile, scales) if book else [Page()] * 2
        # Durations are explained on the card that they come from.
        self._timing: Pricer = self
        if scales.timed_on:
            self._timing = Pricer(workload, scales.timed_on, scales._replace(timed_on=None, lean=0), book)

    @cached_property
    def _staged(self) -> Page:
        """A kernel names its stages, and the names may mean other kernels in another workload."""
        return self._shared.by_names.setdefault(tuple(self.workload.kernels.items()), Page())

    def _page(self, kernel: Kernel) -> Page:
        if kernel.stages or (kernel.timed_as and kernel.timed_as.stages):
            return self._staged
        return self._plain if kernel.items is None else self._shared

    def price(self, kernel: Kernel) -> Price:
        """The cost of one launch of `kernel`, which is as `Workload.launched_as` returns it."""
        prices = self._page(kernel).prices
        if (price := prices.get(kernel)) is None:
            # Kernels that differ only to the host, as after a change of launcher, have one price.
            on_card = replace(kernel, launch_cost=None, arguments=_NO_ARGUMENTS, at="")
            price = prices[kernel] = prices[on_card] = prices.get(on_card) or self._price(kernel)
        return price

    def _price(self, kernel: Kernel) -> Price:
        if kernel.items is not None:
            return self._price_uneven(kernel)
        placed, explained = self._place(kernel), self._explain(kernel)
        fixed_us, measured_us = self._split_duration(kernel)
        work_us = placed.length_us(*self._wave_times_us(kernel, placed, explained.found))
        work_us *= self._evening(kernel, placed, explained.found)
        if measured_us is not None and explained.work_us:
            # The measured time holds even where it beats an empty grid.
            work_us *= measured_us / explained.work_us
        doubles_us = self._doubles_us(kernel)
        if kernel.duration is None or kernel.timed_as:
            work_us = max(work_us, doubles_us)
        # The time is that of the busiest SM, and a small grid leaves the others free.
        doubles_us *= min(1.0, placed.blocks / self.profile["sm_count"])
        busy_us = min(work_us, max(doubles_us, self._busy_us(kernel, placed, work_us)))
        work_us += calls.stack_us(kernel, placed, self.profile)
        barriers_us = self._barriers_us(kernel, placed)
        return Price(fixed_us, work_us, placed.blocks, placed.slots, busy_us, barriers_us)

    def _evening(self, kernel: Kernel, placed: Placement, found: Findings | None) -> float:
        """Real blocks do not keep in step, so room for more of them never costs time, as it can with whole waves.

        This is the factor that takes such a cost away. A measured duration already has it in.
        """
        if kernel.stages or kernel.block_time is not None:
            return 1.0

        def factor(form: Kernel, own: Placement) -> float:
            lengths_us = [
                one.length_us(*self._wave_times_us(form, one, found))
                for one in own.with_fewer_slots(int(self.profile["sm_count"]))
            ]
            return min(lengths_us) / lengths_us[0] if lengths_us[0] else 1.0

        if kernel.duration is None:
            return (
                factor(kernel, placed) if kernel.traffic_bytes or kernel.flops or kernel.instructions else 1.0
            )
        timed = self._as_timed(kernel)
        as_timed = self._place(timed)
        return 1.0 if as_timed == placed else factor(kernel, placed) / factor(timed, as_timed)

    def _doubles_us(self, kernel: Kernel) -> float:
        """The least time that the kernel's double-precision instructions take."""
        if kernel.stages:
            return kernel.passes * sum(
                self._doubles_us(self.workload.whole(name)) * times
                for name, times in Counter(kernel.stages).items()
            )
        if kernel.items is not None or not (time_us := doubles.grid_us(kernel, self.profile)):
            return 0.0
        if kernel.duration is None:
            return time_us
        # A count that the measured time refutes is too high.
        timed_us = doubles.grid_us(self._as_timed(kernel), self._timing.profile)
        return time_us * min(1.0, (self._split_duration(kernel)[1] or 0.0) / (timed_us or time_us))

    def timed_work_us(self, kernel: Kernel) -> float:
        """The work of `kernel` as it was when its duration was measured, less the profiler's overhead."""
        return self.price(replace(self._as_timed(kernel), duration=kernel.duration)).work_us

    def _place(self, kernel: Kernel) -> Placement:
        shape = kernel.blocks, kernel.grid, kernel.block, kernel.registers, kernel.shared_memory
        if (placed := self._plain.placements.get(shape)) is None:
            placed = self._plain.placements[shape] = place(kernel, self.profile)
        return placed

    def _as_timed(self, kernel: Kernel) -> Kernel:
        return self.workload.completed(kernel.timed_as) if kernel.timed_as else kernel

    def _split_duration(self, kernel: Kernel) -> tuple[float, float | None]:
        """A launch's fixed time, and the part of the kernel's duration that is work; None if it has no duration."""
        if kernel.duration is None:
            return self.profile["empty_kernel"], None
        if self._timing is not self:
            fixed_us, measured_us = self._timing._split_duration(kernel)
            fixed_us += self.profile["empty_kernel"] - self._timing.profile["empty_kernel"]
            return max(0.0, fixed_us), measured_us
        duration_us = parse_us(kernel.duration) * self.scales.durations
        fixed_us = min(duration_us, self.profile["empty_kernel"])
        timed = self._as_timed(kernel)
        placed = self._place(timed)
        excess_us = self.profile["profiled_excess"] * placed.full_wave / placed.slots
        apart_us = self._barriers_us(timed, placed) + calls.stack_us(timed, placed, self.profile)
        return fixed_us, max(0.0, duration_us - fixed_us - excess_us - apart_us)

    def _explain(self, kernel: Kernel) -> Explanation:
        if kernel.duration is None:
            return Explanation()
        explanations = self._page(kernel).explanations
        if kernel not in explanations and self._timing is not self:
            explanations[kernel] = self._moved(kernel, self._timing._explain(kernel))
        elif kernel not in explanations:
            timed, measured_us = self._as_timed(kernel), self._split_duration(kernel)[1] or 0.0
            # A profiler adds code to every block, for which the next block must wait.
            placed = self._place(timed)
            placed = placed._replace(turnaround_us=placed.turnaround_us + self.profile["profiled_block"])
            times_us = self._wave_times_us(timed, placed, Findings())
            stretch = beyond = placed.stretch(*times_us, measured_us)
            found = Findings()
            if not timed.stages:
                found = blocks.explain(timed, _setting(timed, placed, self.profile), self.profile, beyond)
            if found != Findings():
                times_us = self._wave_times_us(timed, placed, found)
                stretch = placed.stretch(*times_us, measured_us)
            work_us = placed.length_us(times_us[0] * stretch, times_us[1] * stretch)
            explanations[kernel] = Explanation(found._replace(stretch=stretch), work_us, beyond)
        return explanations[kernel]

    def _moved(self, kernel: Kernel, explained: Explanation) -> Explanation:
        """The explanation from the card that timed the kernel, stretched to the time that it takes on this one."""
        timed, found = self._as_timed(kernel), explained.found
        if not found or timed.block_time or timed.items is not None:
            return explained
        if not (before_us := self._timing.timed_work_us(kernel)):
            return explained
        ratio = self._leaning(
            scaling.ratios(
                scaling.with_stages_facts(timed, self.workload), before_us, self._timing.profile, self.profile
            )
        )
        placed, measured_us = self._place(timed), self._split_duration(kernel)[1] or 0.0
        if ratio == 1 and placed == self._timing._place(timed) and self._same_blocks(timed, placed, found):
            return explained
        unstretched_us = self._wave_times_us(timed, placed, found._replace(stretch=1.0))
        found = found._replace(stretch=placed.stretch(*unstretched_us, before_us * ratio))
        length_us = placed.length_us(*self._wave_times_us(timed, placed, found))
        return explained._replace(found=found, work_us=length_us * measured_us / (before_us * ratio))

    def _same_blocks(self, kernel: Kernel, placed: Placement, found: Findings) -> bool:
        return self._wave_times_us(kernel, placed, found) == self._timing._wave_times_us(
            kernel, placed, found
        )

    def _leaning(self, ratios: scaling.Ratios) -> float:
        return ratios.leaning(self.scales.lean, self.profile["scaling_error"])

    def _wave_times_us(
        self, kernel: Kernel, placed: Placement, found: Findings | None
    ) -> tuple[float, float]:
        setting = _setting(kernel, placed, self.profile)
        full_us = self._block_us(kernel, setting, found)
        if placed.last_wave == placed.full_wave:
            return full_us, full_us
        return full_us, self._block_us(kernel, setting._replace(resident=placed.last_wave), found)

    def _block_us(self, kernel: Kernel, setting: Setting, found: Findings | None) -> float:
        if kernel.stages and ((staged_us := self._staged_block_us(kernel, setting)) or not found):
            return staged_us * (found.stretch if found else 1)
        return blocks.block_us(kernel, setting, self.profile, found)

    def _staged_block_us(self, kernel: Kernel, setting: Setting) -> float:
        wholes = {name: self.workload.whole(name) for name in set(kernel.stages)}
        stages = list(map(wholes.__getitem__, kernel.stages))
        saved_bytes = traffic.saved_bytes(stages) if kernel.joined == "sequence" else [0] * len(stages)
        if kernel.joined == "barrier":
            stages = traffic.with_fewer_partial_results(stages, kernel)
        # Blocks in step run one stage at a time, so only its code is hot; otherwise all of it is.
        apart = setting.in_step and kernel.joined != "switch" and len(stages) > 1
        total_us = 0.0
        follows = [kernel.passes > 1, *[True] * (len(stages) - 1)]
        for (stage, saved, is_later), times in Counter(
            zip(stages, saved_bytes, follows, strict=True)
        ).items():
            code_bytes = parse_bytes(stage.code_size)
            room = max(1, setting.resident * kernel.threads_per_block // stage.threads_per_block)
            own = setting._replace(
                resident=min(room, stage.blocks), hot_bytes=code_bytes if apart else setting.hot_bytes
            )
            stage_us = self._stage_us(kernel, stage, own, saved)
            if apart and stage.duration is not None and is_later:
                stage_us = max(0.0, stage_us - self.profile["kernel_cold_start"])
            if apart:
                warps = warps_per_scheduler(stage, own.resident, self.profile)
                stage_us += refetch_us(
                    code_bytes, max(0, setting.hot_bytes - code_bytes), warps, self.profile
                )
            total_us += stage_us * times
        return total_us * kernel.passes

    def _stage_us(self, kernel: Kernel, stage: Kernel, setting: Setting, saved_bytes: int) -> float:
        """The time that a block of the merged `kernel` spends in `stage`.

        A stage with more threads than the merged kernel runs as a grid-stride loop, with no turnaround between rounds.
        """
        if stage.items is not None:
            return self.price(stage).work_us / self._place(kernel).waves
        width = max(1, kernel.blocks * kernel.threads_per_block // stage.threads_per_block)
        whole_rounds, rest = divmod(stage.blocks, width)
        setting = setting._replace(turnaround_us=setting.turnaround_us / ceil_div(stage.blocks, width))
        found = self._explain(stage).found
        round_us = self._round_us(stage, setting, found, saved_bytes) if whole_rounds else 0.0
        total_us = round_us * whole_rounds
        if rest:
            last = setting._replace(resident=min(setting.resident, rest))
            share = self._share_of_waves(kernel, rest * stage.threads_per_block)
            total_us += self._round_us(stage, last, found, saved_bytes) * share
        if found and whole_rounds > 1:
            total_us -= self._once_us(stage, setting, found, saved_bytes) * (whole_rounds - 1)
        return total_us

    def _once_us(self, stage: Kernel, setting: Setting, found: Findings, saved_bytes: int) -> float:
        """The part of a block's time that a grid-stride loop spends only in one of its rounds.

        A block starts and ends once. A thread adds up its own items first, so the block combines them once too.
        """
        loading = found._replace(open_us=0.0, open_us_a_byte=0.0)
        round_us, loading_us, moving_us = (
            self._round_us(stage, setting, one, saved_bytes)
            for one in (found, loading, loading._replace(latency=0.0))
        )
        combine_us = min(round_us - loading_us, self.profile["block_combine"]) * traffic.is_reduction(stage)
        return min(round_us - moving_us, combine_us + self.profile["block_start"])

    def _round_us(self, stage: Kernel, setting: Setting, found: Findings | None, saved_bytes: int) -> float:
        block_us = self._block_us(stage, setting, found)
        if stage.stages:
            block_us += self._barriers_us(stage, self._place(stage))
        if saved_bytes and stage.block_time is None:
            # Only time that memory accounts for can be saved, and none while arithmetic takes longer.
            memory_us = blocks.memory_us(stage, setting, self.profile, Findings())
            saved_us = min(block_us, memory_us) * saved_bytes / stage.traffic_bytes
            arithmetic_us = self._block_us(replace(stage, bytes_read=0, bytes_written=0), setting, None)
            return max(block_us - saved_us, min(block_us, arithmetic_us))
        return block_us

    def _share_of_waves(self, kernel: Kernel, threads: int) -> float:
        """The share of the kernel's waves that hold its first `threads` threads."""
        placed = self._place(kernel)
        return ceil_div(threads, placed.full_wave * kernel.threads_per_block) / placed.waves

    def _barriers_us(self, kernel: Kernel, placed: Placement) -> float:
        return barriers.barriers_us(kernel, placed, self.workload.launcher, self.profile)

    def _busy_us(self, kernel: Kernel, placed: Placement, work_us: float) -> float:
        """How long the kernel saturates the memory, the schedulers or the dispatcher, whichever is longest."""
        if kernel.stages:
            stages = [self.workload.whole(name) for name in dict.fromkeys(kernel.stages)]
            prices = [self.price(stage) for stage in stages]
            alone_us = sum(price.work_us for price in prices)
            return work_us * sum(price.busy_us for price in prices) / alone_us if alone_us else 0.0
        card = self.profile.numbers
        warps = kernel.blocks * ceil_div(kernel.threads_per_block, card["warp_size"])
        issue_cycles = warps * kernel.instructions * card["issue_cycles"] / card["schedulers_per_sm"]
        arithmetic_us = (
            max(issue_cycles, kernel.flops / card["flops_per_sm_cycle"]) / card["sm_count"] / card["clock"]
        )
        memory_us = memory.transfer_us(kernel.traffic_bytes, kernel.traffic_bytes, self.profile)
        on_each_sm = ceil_div(placed.full_wave, card["sm_count"])
        crowded = (on_each_sm * card["sm_count"] / placed.slots) ** card["crowding"]
        if kernel.duration is not None and arithmetic_us > memory_us:
            # Time that the count of instructions leaves open is latency on an empty SM, and throughput on a full one.
            arithmetic_us *= self._explain(kernel).beyond_estimates ** crowded
        elif kernel.duration is not None and not memory_us and not kernel.library:
            arithmetic_us = work_us * crowded * min(1.0, placed.blocks / card["sm_count"])
        if kernel.counted:
            cycles = warps * kernel.counted.instructions * card["issue_cycles"] / card["schedulers_per_sm"]
            arithmetic_us = max(arithmetic_us, cycles / card["sm_count"] / card["clock"])
        return max(arithmetic_us, memory_us, (placed.blocks - 1) * placed.dispatch_us)

    def item_us(self, kernel: Kernel) -> float:
        """One thread's time for one item."""
        return self._item_costs(kernel).step_us

    def _item_costs(self, kernel: Kernel) -> ItemCosts:
        timed, measured_us = self._as_timed(kernel), self._split_duration(kernel)[1]
        if measured_us is None and kernel.item_time is None:
            return uneven_items.unmeasured(kernel, self.profile)
        if measured_us is None or timed.items is None:
            return ItemCosts(parse_us(kernel.item_time or "0 us"))
        # Every offloading of one kernel goes back to the same timed form.
        known, key = self._page(kernel).item_costs, replace(timed, duration=kernel.duration)
        if (costs := known.get(key)) is None:
            costs = known[key] = uneven_pricing.explain(timed, measured_us, self.profile)
        if timed.item_time and kernel.item_time and parse_us(timed.item_time):
            scale = parse_us(kernel.item_time) / parse_us(timed.item_time)
            return costs.scaled(scale, scale, scale, scale)
        return costs

    def _price_uneven(self, kernel: Kernel) -> Price:
        fixed_us, measured_us = self._split_duration(kernel)
        known_us = measured_us if kernel.timed_as is None and self._timing is self else None
        costs = self._timing._item_costs(kernel)
        if measured_us is not None and (slower := self._timing.profile["clock"] / self.profile["clock"]) != 1:
            # Part of a step is a wait for global memory, which no clock changes.
            step = self._leaning(scaling.Ratios(min(1.0, slower), slower, max(1.0, slower)))
            costs = costs.scaled(step, step, slower, slower)
        if measured_us is not None and (item_us := self._item_doubles_us(self._as_timed(kernel))):
            costs = costs._replace(step_us=max(costs.step_us, item_us), issue_us=max(costs.issue_us, item_us))
        return uneven_pricing.price(kernel, costs, fixed_us, known_us, self.workload.launcher, self.profile)

    def _item_doubles_us(self, timed: Kernel) -> float:
        """An SM's time for a warp's step, if all of the kernel's double precision is in its uneven loop."""
        if timed.items is None or not doubles.counted_doubles(timed):
            return 0.0
        each = doubles.counted_doubles(timed) * len(timed.items) / max(1, uneven.total(timed.items))
        return doubles.warp_us(each, self.profile)


def _setting(kernel: Kernel, placed: Placement, profile: Profile) -> Setting:
    overlap_us = placed.turnaround_us
    if profile["first_wave_overlap"]:
        overlap_us += (profile["first_wave_overlap"] - profile["block_turnaround"]) / placed.waves
    return Setting(placed.full_wave, parse_bytes(kernel.code_size), overlap_us, placed.waves == 1)
