"""Stand-ins that launch children or loop over uneven items: the tables that launching.cu reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from calibration.runner import numba_kernels
from calibration.runner.resources import StandIn, address
from calibration.runner.stand_ins import StandIns
from calibration.runner.stopwatch import WORK_FORMATS
from gpusim.errors import NotPossible, shorten
from gpusim.units import parse_bytes, parse_us
from gpusim.workload import Kernel, Launch, Offload

_MOST_ENTRIES, _ENTRY_WORDS, _MOST_DEPTHS, _DEEPEST = 4, 5, 4, 0xFFFF
_STREAMS = ("fire-and-forget", "tail", "null")
_AGGREGATES = (None, "warp", "block", "grid")
_HALF_A_CHILD = 2**31
_WORD_BYTES = 4
_UNEVEN_FORMAT = "13q"


class DeviceLaunches:
    def __init__(self, stand_ins: StandIns) -> None:
        self.stand_ins, self.workload, self.resources = stand_ins, stand_ins.workload, stand_ins.resources
        self.failures = self.resources.buffer("device", "failed launches", 0)
        self.used = False

    def _function(self, name: str) -> Any:
        self.used = True
        cubin = numba_kernels.cubin("launching", self.stand_ins.capability)
        for launched in ("plain", "family"):
            self.resources.function(cubin, launched)  # Allows them all the shared memory there is.
        return self.resources.function(cubin, name)

    def parent(self, name: str, stage: str | None) -> StandIn:
        specs, _ = self._specs([(name, stage)])
        arguments = (specs, 0, 0, _HALF_A_CHILD, address(self.failures))
        own = self.stand_ins.own_work(name, stage)
        return StandIn(self._function("family"), own.grid, own.block, own.shared_bytes, "qiQIq", arguments)

    def controller(self, launches: Sequence[Launch], count: int) -> StandIn:
        specs, numbers = self._specs([(launch.kernel, launch.stage) for launch in launches])
        order = self.resources.upload(
            np.array([numbers[one.kernel, one.stage] for one in launches], np.int64)
        )
        arguments = (specs, order, len(launches), count, address(self.failures))
        return StandIn(self._function("controller"), 1, 1, 0, "qqiqq", arguments)

    def _specs(
        self, roots: Sequence[tuple[str, str | None]]
    ) -> tuple[int, dict[tuple[str, str | None], int]]:
        """The table of these kernels and all their descendants, and each one's place in it."""
        order, table, depths = list(dict.fromkeys(roots)), [], 0
        for name, stage in order:
            kernel = self.workload.kernels[name]
            own = None if kernel.items else self.stand_ins.own_work(name, stage)
            if own is None or own.formats != WORK_FORMATS or len(kernel.children) > _MOST_ENTRIES:
                raise NotPossible(
                    f"in a family of device launches, a synthetic kernel for '{shorten(name)}' needs a duration or a "
                    f"block_time, even blocks, and at most {_MOST_ENTRIES} children entries"
                )
            row = [own.grid, own.block, own.shared_bytes, *own.arguments, len(kernel.children)]
            for child in kernel.children:
                if (child.launch, None) not in order:
                    order.append((child.launch, None))
                if child.depth and (child.depth > _DEEPEST or depths == _MOST_DEPTHS):
                    raise NotPossible(
                        f"synthetic kernels can keep {_MOST_DEPTHS} depths, each up to {_DEEPEST}"
                    )
                place, stream = order.index((child.launch, None)), _STREAMS.index(child.stream)
                row += [place, round(child.count * 1e6), stream, child.depth or 0, depths % _MOST_DEPTHS]
                depths += bool(child.depth)
            table.append(row + [0] * _ENTRY_WORDS * (_MOST_ENTRIES - len(kernel.children)))
        return self.resources.upload(np.array(table, np.int64)), {
            key: number for number, key in enumerate(order)
        }

    def uneven(self, kernel: Kernel) -> StandIn:
        if kernel.share or (kernel.offload and kernel.offload.stream == "null"):
            raise NotPossible(
                "a synthetic kernel cannot share out its items, or hand them to the NULL stream; row_forms and "
                "row_children in calibration.programs run these forms on a loop body of your own"
            )
        stand_ins = self.stand_ins
        stand_ins.check_length(kernel)
        milli_cycles = round(stand_ins.pricer.item_us(kernel) * stand_ins.stopwatch.cycles_per_us * 1000)
        timed = kernel.timed_as or kernel
        if kernel.duration is not None and timed.items is not None and timed.offload is None:
            work_us = parse_us(kernel.duration) - stand_ins.profile["empty_kernel"]
            rate = milli_cycles / max(work_us, 1)
            milli_cycles = stand_ins.corrected(
                lambda each: self._uneven(timed, each), milli_cycles, rate, work_us
            )
        return self._uneven(kernel, milli_cycles)

    def _uneven(self, kernel: Kernel, milli_cycles: int) -> StandIn:
        resources, offload = self.resources, kernel.offload or Offload(0)
        threads = kernel.blocks * kernel.threads_per_block
        work = (
            *(resources.upload(kernel.items.counts.astype(np.int32)), len(kernel.items), milli_cycles),
            *(offload.threshold, offload.block, offload.coarsen, _AGGREGATES.index(offload.aggregate)),
            address(resources.buffer("device", "groups", 8 * threads)),
            resources.upload(np.zeros(2, np.int64)),
            address(resources.buffer("device", "items", 0)),
            *(self.stand_ins.data[0], parse_bytes(kernel.bytes_read) // _WORD_BYTES // len(kernel.items)),
            int(self.workload.launcher == "numba"),
        )
        shape = kernel.blocks, kernel.threads_per_block, self.stand_ins.shared_bytes(kernel)
        if kernel.offload is None:
            return StandIn(self._function("uneven_alone"), *shape, [_UNEVEN_FORMAT], [work])
        return StandIn(
            self._function("uneven"), *shape, [_UNEVEN_FORMAT, "q"], [work, address(self.failures)]
        )

    def check(self) -> None:
        counter = self.failures[:4]
        if self.used and (failed := int(counter.copy_to_host().view(np.int32)[0])):
            counter.copy_to_device(np.zeros(4, np.uint8))
            raise NotPossible(f"{failed:,} device launches failed on the card; raise pending_launch_limit")
