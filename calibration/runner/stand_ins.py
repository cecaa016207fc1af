"""Chooses the stand-in for each kernel of a workload, and sets its length."""

from collections.abc import Callable
from typing import Any

import numpy as np

from calibration.runner import generated_code, numba_kernels
from calibration.runner.resources import Resources, StandIn, address
from calibration.runner.stopwatch import WORK_FORMATS, Stopwatch
from gpusim.cost.occupancy import ceil_div, kernel_occupancy, occupancy, shared_bytes_for
from gpusim.cost.pricing import Pricer
from gpusim.cost.waves import place
from gpusim.errors import NotPossible, located, shorten
from gpusim.profiles import Profile
from gpusim.units import parse_bytes, parse_us
from gpusim.workload import Kernel, Launch, Workload
from gpusim.workload.steps import walk

# A display's watchdog ends kernels that run much longer.
LONGEST_KERNEL_US = 450_000
_WORD_BYTES = 4
_MOST_WORDS = 2**30
_CORRECTIONS = 4
_TOLERANCE, _TOLERANCE_US = 0.003, 0.02


def is_generated(kernel: Kernel) -> bool:
    """Whether the stand-in executes real instructions, instead of waiting for a stated time."""
    counted = kernel.instructions or (kernel.flops and not kernel.traffic_bytes)
    return bool(counted) and kernel.block_time is None and kernel.items is None


class StandIns:
    """`profile` gives an empty kernel's duration, which only a profiler can measure."""

    def __init__(
        self, workload: Workload, profile: Profile, resources: Resources, stopwatch: Stopwatch
    ) -> None:
        self.workload, self.profile, self.resources, self.stopwatch = workload, profile, resources, stopwatch
        self.capability = resources.device.capability
        self.pricer = Pricer(workload, profile)
        self._numbers = {name: number for number, name in enumerate(workload.kernels)}
        self._found: dict[tuple[str, str | None], StandIn] = {}
        self._dependent = any(isinstance(step, Launch) and step.dependent for step in walk(workload.steps))
        most_bytes = max((kernel.traffic_bytes for kernel in workload.kernels.values()), default=0)
        self.data = [address(resources.buffer("device", f"data {side}", most_bytes)) for side in range(2)]

    def own_work(self, name: str, stage: str | None = None) -> StandIn:
        """A stand-in for what a kernel does itself, without its children."""
        if (name, stage) not in self._found:
            with located(f"kernels.{shorten(name)}"):
                kernel = self.workload.launched_as(name, stage)
                self.check_length(kernel)
                self._found[name, stage] = self._build(kernel, self._numbers[name])
        return self._found[name, stage]

    def check_length(self, kernel: Kernel) -> None:
        if self.pricer.price(kernel).duration_us > LONGEST_KERNEL_US:
            raise NotPossible(
                "a mock-up keeps every kernel under half a second, and this one would run longer"
            )

    def shared_bytes(self, kernel: Kernel) -> int:
        """Shared memory that makes a small stand-in as hard to place as the kernel is."""
        limits, threads = self.resources.limits, kernel.threads_per_block
        wanted, given_bytes = (
            kernel_occupancy(kernel, limits).blocks_per_sm,
            parse_bytes(kernel.shared_memory),
        )
        if occupancy(threads, 1, given_bytes, limits).blocks_per_sm == wanted:
            return given_bytes
        return shared_bytes_for(wanted, limits)

    def _build(self, kernel: Kernel, number: int) -> StandIn:
        if kernel.stages and kernel.joined == "barrier":
            return self._cooperative(kernel)
        if is_generated(kernel):
            return self._generated(kernel, number)
        if kernel.stages:
            if len(kernel.stages) == 1 and is_generated(stage := self.workload.whole(kernel.stages[0])):
                resources = {"registers": kernel.registers, "shared_memory": kernel.shared_memory}
                return self._generated(stage.changed(**resources), number)
            return self._sequence(kernel, number)
        if kernel.timed_as is not None:
            return self._waiting(
                kernel, number, self._plain_cycles(self.workload.completed(kernel.timed_as), kernel)
            )
        return self._waiting(kernel, number, self._plain_cycles(kernel, kernel))

    def _plain_cycles(self, timed: Kernel, kernel: Kernel) -> int:
        if kernel.duration is None:
            if kernel.flops and kernel.block_time is None:
                raise NotPossible("a synthetic kernel cannot both move data and count flops; give a duration")
            return self.stopwatch.cycles(parse_us(kernel.block_time or "0 us"))
        return self._cycles_for(timed, self.pricer.timed_work_us(kernel))

    def _cycles_for(self, timed: Kernel, work_us: float) -> int:
        guess = self.stopwatch.cycles(place(timed, self.profile).stretch(1, 1, work_us))
        rate = self.stopwatch.cycles_per_us / place(timed, self.profile).waves
        return self.corrected(lambda cycles: self._waiting(timed, 0, cycles), guess, rate, work_us)

    def cycles_without_traffic(self, kernel: Kernel, stand_in: StandIn) -> int:
        """The cycles at which a stand-in that only waits takes as long as this one."""
        work_us = self.stopwatch.work_us(stand_in, self.pricer.price(kernel).work_us)
        return self._cycles_for(kernel.changed(bytes_read=0, bytes_written=0), work_us)

    def corrected(
        self, build: Callable[[int], StandIn], guess: int, amount_per_us: float, work_us: float
    ) -> int:
        """The amount of work at which a stand-in is measured to take `work_us` longer than an empty kernel."""
        for _ in range(_CORRECTIONS):
            short_us = work_us - self.stopwatch.work_us(build(guess), work_us)
            if abs(short_us) < max(_TOLERANCE_US, _TOLERANCE * work_us) or (not guess and short_us < 0):
                break
            guess = max(0, guess + round(short_us * amount_per_us))
        return guess

    def _words(self, kernel: Kernel) -> tuple[int, int]:
        reads, writes = (
            parse_bytes(size) // _WORD_BYTES for size in (kernel.bytes_read, kernel.bytes_written)
        )
        if max(reads, writes) > _MOST_WORDS:
            raise NotPossible("a synthetic kernel can read or write at most 4 GiB")
        return (0, 0) if kernel.block_time is not None else (reads, writes)

    def _waiting(
        self, kernel: Kernel, number: int, cycles: int, words: tuple[int, int] | None = None
    ) -> StandIn:
        name = "dependent" if self._dependent else "plain"
        function = self.resources.function(numba_kernels.cubin(name, self.capability), name, number)
        # Each kernel reads what the one before it wrote.
        arguments = (
            cycles,
            self.data[number % 2],
            self.data[1 - number % 2],
            *(words or self._words(kernel)),
        )
        return StandIn(
            function,
            kernel.blocks,
            kernel.threads_per_block,
            self.shared_bytes(kernel),
            WORK_FORMATS,
            arguments,
        )

    def _stage_rows(self, kernel: Kernel) -> list[tuple[int, int, int, int]]:
        """For each stage: a block's cycles, the blocks that take part, and the words read and written."""
        rows = []
        for name in kernel.stages:
            stage = self.workload.whole(name)
            if stage.items is not None or is_generated(stage) or (stage.stages and stage.joined == "barrier"):
                raise NotPossible(
                    f"a synthetic kernel cannot join '{shorten(name)}': give it a duration or a block_time"
                )
            cycles, _, _, reads, writes = self.own_work(name).arguments
            needed = ceil_div(stage.blocks * stage.threads_per_block, kernel.threads_per_block)
            rows.append((cycles * ceil_div(needed, kernel.blocks), min(needed, kernel.blocks), reads, writes))
        return rows

    def _sequence(self, kernel: Kernel, number: int) -> StandIn:
        rows = self._stage_rows(kernel)
        if kernel.duration is not None:
            return self._waiting(kernel, number, self._plain_cycles(kernel, kernel))
        return self._waiting(
            kernel, number, sum(row[0] for row in rows) * kernel.passes, (rows[0][2], rows[-1][3])
        )

    def _cooperative(self, kernel: Kernel) -> StandIn:
        if len(kernel.stages) > numba_kernels.MOST_STAGES:
            raise NotPossible(f"a synthetic kernel can have at most {numba_kernels.MOST_STAGES} stages")
        module = "numba barrier" if self.workload.launcher == "numba" else "cooperative"
        function = self.resources.function(numba_kernels.cubin(module, self.capability), "cooperative")
        table = self.resources.upload(np.array(self._stage_rows(kernel), np.int32))
        arguments: tuple[Any, ...] = (table, len(kernel.stages), kernel.passes, *self.data)
        return StandIn(
            function, kernel.blocks, kernel.threads_per_block, 0, "qiiqq", arguments, cooperative=True
        )

    def _generated(self, kernel: Kernel, number: int) -> StandIn:
        def build(form: Kernel, passes: int | None = None) -> StandIn:
            layout, planned = generated_code.lay_out(form, self.profile)
            function = self.resources.function(
                generated_code.cubin(layout, self.capability), generated_code.ENTRY, number
            )
            zeros = address(self.resources.buffer("device", "zeros", _WORD_BYTES * generated_code.ZERO_WORDS))
            shape = form.blocks, form.threads_per_block, self.shared_bytes(form)
            return StandIn(function, *shape, "qII", (zeros, max(1, planned if passes is None else passes), 0))

        stand_in = build(kernel)
        if kernel.duration is None:
            return stand_in
        timed = kernel.timed_as or kernel
        planned, work_us = build(timed).arguments[1], self.pricer.timed_work_us(kernel)
        rate = planned / max(_TOLERANCE_US, self.stopwatch.work_us(build(timed), work_us))
        passes = self.corrected(
            lambda count: build(timed, count), max(1, round(work_us * rate)), rate, work_us
        )
        return build(kernel, round(stand_in.arguments[1] * passes / planned))
