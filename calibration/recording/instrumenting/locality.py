"""How near to each other the accesses of a kernel's loops lie, from the trails that some of its threads leave."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from calibration.recording.instrumenting.device import Queue
from gpusim.importers.scripts.kernel_facts import ArrayUse

# As in touch.cu.
_FOLLOWED_THREADS, _TRAIL_WORDS, _COUNTS = 251, 4 + 2**4 + 2**7, slice(1, 4)


class Trails:
    """`positions` has the argument that each of the launch's arrays belongs to."""

    def __init__(self, positions: Sequence[int], queue: Queue) -> None:
        self._positions = np.array(positions)
        self.buffer = queue.zeros(4 * _TRAIL_WORDS * _FOLLOWED_THREADS * len(positions))

    def added_to(self, uses: Sequence[ArrayUse], queue: Queue) -> tuple[ArrayUse, ...]:
        trails = queue.download(self.buffer, np.uint32).reshape(_FOLLOWED_THREADS, -1, _TRAIL_WORDS)
        counts = trails[:, :, _COUNTS].astype(np.int64)
        # A thread's first access to an array says nothing of how it goes on.
        counts[:, :, 0] -= counts[:, :, 0] > 0

        def completed(use: ArrayUse) -> ArrayUse:
            followed, repeats, sectors = counts[:, self._positions == use.position].sum(axis=(0, 1)).tolist()
            return replace(use, followed=followed, repeats=repeats, new_sectors=sectors)

        return tuple(map(completed, uses))
