"""The counters of one instrumented launch: how often each basic block ran, and each thread's trips round each loop."""

from operator import attrgetter
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from calibration.recording.instrumenting.building import Instrumented
from calibration.recording.instrumenting.device import Queue
from calibration.recording.instrumenting.locality import Trails
from calibration.recording.instrumenting.ptx import WARP_THREADS
from gpusim.importers.scripts.kernel_facts import LaunchFacts, LoopFacts, Trips

MOST_TRIPS_BYTES = 128 * 2**20
_STRIPES = 256
_COUNTS = ("instructions", "loads", "branches", "stores", "expansion", "overlapped")


class Counters:
    """Where each thread's trips do not fit in `most_bytes`, those of one block in every few are counted."""

    def __init__(
        self,
        code: Instrumented,
        blocks: int,
        block_threads: int,
        positions: list[int],
        most_bytes: int,
        queue: Queue,
    ) -> None:
        self._code, self._block_threads, self._threads = code, block_threads, blocks * block_threads
        wanted_bytes = 4 * len(code.loops) * self._threads
        # Odd, so as not to count only some columns of a 2-D grid.
        self._every_blocks = -(-wanted_bytes // min(most_bytes, MOST_TRIPS_BYTES)) | 1
        self._counted_threads = -(-blocks // self._every_blocks) * block_threads
        warps = -(-self._counted_threads // WARP_THREADS)
        self._stripes = min(_STRIPES, warps)
        self._trips = queue.zeros(4 * WARP_THREADS * warps * len(code.loops))
        self._visits = queue.zeros(8 * self._stripes * len(code.blocks))
        self._trails = Trails(positions, queue) if code.loops and positions else None

    def arguments(self) -> list[int]:
        """The last arguments of `gpusim_start` in touch.cu."""
        visits = [self._visits.address, self._stripes, len(self._code.blocks)]
        trails = self._trails.buffer.address if self._trails else 0
        return [*visits, self._trips.address, len(self._code.loops), self._every_blocks, trails]

    def added_to(self, facts: LaunchFacts, queue: Queue) -> LaunchFacts:
        visits = queue.download(self._visits).reshape(self._stripes, -1).sum(axis=0).astype(float)
        doubles = visits @ [one.doubles for one in self._code.blocks]
        facts = replace(facts, doubles=float(doubles) / self._threads)
        work = np.array([attrgetter(*_COUNTS)(block) for block in self._code.blocks]) * visits[:, None]
        instructions, loads, branches, *_ = (work.sum(axis=0) / self._threads).tolist()
        loops = self._loops(visits, work, queue) if self._code.loops else ()
        arrays = self._trails.added_to(facts.arrays, queue) if self._trails else facts.arrays
        return replace(
            facts, arrays=arrays, loops=loops, instructions=instructions, loads=loads, branches=branches
        )

    def _loops(self, visits: NDArray[Any], work: NDArray[Any], queue: Queue) -> tuple[LoopFacts, ...]:
        code = self._code
        counts = queue.download(self._trips, np.uint32).reshape(-1, len(code.loops), WARP_THREADS)
        totals, own_work = np.zeros(len(code.loops)), np.zeros((len(code.loops), work.shape[1]))
        for block, block_visits, block_work in zip(code.blocks, visits, work, strict=True):
            for index, marks in block.trips.items():
                totals[index] += marks * block_visits
            if block.repeats:  # The outermost has the lowest index; any others were unrolled away into it.
                own_work[min(block.repeats)] += block_work
        loops = []
        for index, (loop, (items, reason)) in enumerate(zip(code.loops, code.verdicts, strict=True)):
            trips = Trips.of(counts[:, index].ravel()[: self._counted_threads], self._block_threads)
            if self._every_blocks > 1:
                trips = trips.scaled(self._every_blocks, self._threads, int(totals[index]))
            counted = dict(zip(_COUNTS, (own_work[index] / max(totals[index], 1)).tolist(), strict=True))
            del counted["branches"]
            inside = code.loops.index(loop.inside) if loop.inside else None
            loops.append(
                LoopFacts(trips, loop.file, loop.line, inside, items=items, reason=reason, **counted)
            )
        return tuple(loops)
