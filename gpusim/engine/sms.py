"""The SMs, as one pool of room for blocks. Grids get room in order of arrival, and blocks move in waves."""

from collections import deque
from collections.abc import Hashable
from math import fsum
from typing import Protocol

from gpusim.engine.clock import KERNELS, Clock, Stamp, picoseconds
from gpusim.engine.meter import Meter
from gpusim.engine.operations import CHILDRENS_LANE, WHOLE_CARD, GridOperation, Owner, Parent

# A parent's blocks report to the device runtime at least this often, so that children start while it runs.
_REPORTS_OF_A_PARENT = 8
# Grids that follow each other in several streams cut the room into ever more pieces, down to single blocks, and
# the work of simulating grows with their square. From this many on, a piece under this share waits to join the next.
_MANY_PIECES, _SLIVER_ROOM = 8, WHOLE_CARD / 16


class AdmittedGrid(Protocol):
    """A grid as the SMs see it. Of its `copies`, as many as it has `places` in the grid manager may run at once."""

    operation: GridOperation
    owner: Owner
    family: Parent | None
    copies: int
    places: int
    unplaced: int
    resident: int
    turnover: Stamp

    def blocks_left(self) -> None:
        """Some of the grid's blocks have ended."""

    def state(self) -> Hashable: ...


class Waves:
    """`width` blocks of a grid that hold their room for `depth` waves in a row.

    `load` is the share of the time for which they keep a unit that grids share busy.
    """

    __slots__ = ("depth", "end", "end_ps", "grid", "load", "sms", "width")

    def __init__(self, sms: "SMs", grid: AdmittedGrid, width: int, depth: int, end: Stamp) -> None:
        self.sms, self.grid, self.width, self.depth, self.end = sms, grid, width, depth, end
        self.end_ps, self.load = picoseconds(end), width * grid.operation.block_load

    def worked(self) -> None:
        """The blocks launch their children, and hold their room until the calls return."""
        assert self.grid.family
        clock = self.sms.clock
        self.end = clock.now + self.grid.family.blocks_worked(self.width, self.depth)
        self.end_ps = picoseconds(self.end)
        clock.at(self.end, self.leave)

    def leave(self) -> None:
        sms, grid = self.sms, self.grid
        del sms.running[self]
        sms.free_room += self.width * grid.operation.block_room
        grid.resident -= self.width
        if sms.waiting:
            sms.dispatch()
        grid.blocks_left()

    def state(self) -> Hashable:
        return self.width, self.depth, self.grid.state()


class SMs:
    def __init__(self, clock: Clock, meter: Meter) -> None:
        self.clock, self.meter = clock, meter
        self.free_room = WHOLE_CARD
        self.waiting: deque[AdmittedGrid] = deque()
        self.running: dict[Waves, None] = {}
        # Until when the memory, the schedulers or the dispatcher are spoken for.
        self.busy_until: Stamp = 0

    def submit(self, grid: AdmittedGrid) -> None:
        fits = grid.unplaced * grid.operation.block_room <= self.free_room and grid.places == grid.copies
        if fits and not self.waiting:
            self._start(grid, grid.unplaced, 1)
        else:
            self.waiting.append(grid)
            self.dispatch()

    def dispatch(self) -> None:
        waiting = self.waiting
        while waiting:
            grid = waiting[0]
            operation = grid.operation
            width = grid.unplaced
            if width * operation.block_room > self.free_room:
                width = self.free_room // operation.block_room
            if grid.places < grid.copies:
                width = min(width, grid.places * operation.blocks - grid.resident)
            if width <= 0 or (len(self.running) >= _MANY_PIECES and self._is_sliver(grid, width)):
                return
            self._start(grid, width, 1 if width == grid.unplaced else self._depth(grid, width))
            if not grid.unplaced:
                waiting.popleft()
            else:
                self.meter.operations += 1

    def _is_sliver(self, grid: AdmittedGrid, width: int) -> bool:
        """Only a grid with blocks on the card may wait, since their end dispatches again."""
        is_small = width < grid.unplaced and width * grid.operation.block_room < _SLIVER_ROOM
        return is_small and grid.resident > 0 and grid.owner.lane != CHILDRENS_LANE

    def _depth(self, grid: AdmittedGrid, width: int) -> int:
        """How many waves can be run as one, because no other grid frees any room meanwhile."""
        operation = grid.operation
        depth = grid.unplaced // (grid.resident + width)
        for other in self.running:
            if depth <= 1:
                return 1
            if other.grid is not grid and operation.wave:
                depth = min(depth, (other.end - self.clock.now) // (operation.wave + grid.turnover))
        if operation.children:
            depth = min(depth, operation.blocks * grid.copies // width // _REPORTS_OF_A_PARENT)
        return max(1, depth)

    def _start(self, grid: AdmittedGrid, width: int, depth: int) -> None:
        operation, now = grid.operation, self.clock.now
        grid.unplaced -= width * depth
        grid.resident += width
        self.free_room -= width * operation.block_room
        length = operation.wave + grid.turnover if grid.turnover else operation.wave
        length = length * depth if depth > 1 else length
        end, busy, running = now + length, operation.block_busy * (width * depth), self.running
        # No min() or max() here: this runs for every launch.
        self.busy_until = busy_until = (self.busy_until if running and self.busy_until > now else now) + busy
        if running and busy:
            # At worst, the newcomer gets an equal share.
            worst = end + length * len(running)
            if busy_until < worst:
                end += self._collisions(grid, width * operation.block_load, operation.wave_ps * depth)
            end = end if end > busy_until else busy_until
            end = end if end < worst else worst
        waves = Waves(self, grid, width, depth, end)
        running[waves] = None
        self.clock.at(end, waves.worked if operation.launches else waves.leave)

    def _collisions(self, grid: AdmittedGrid, load: float, length_ps: int) -> Stamp:
        """Grids delay each other whenever both want the same unit, even if it is not always busy.

        The ends of those that run are settled, so the newcomer bears both sides of each delay.
        """
        now_ps, lost_ps = picoseconds(self.clock.now), []
        for other in self.running:
            if other.grid is not grid:
                left_ps, chance = other.end_ps - now_ps, 2.0 * load * other.load
                lost_ps.append(
                    (left_ps if left_ps < length_ps else length_ps) * (chance if chance < 1.0 else 1.0)
                )
        # An exact sum does not depend on the order, which is no part of the state.
        return KERNELS * int(fsum(lost_ps))

    def state(self) -> Hashable:
        backlog = max(0, self.busy_until - self.clock.now) if self.running else 0
        return backlog, tuple(grid.state() for grid in self.waiting)
