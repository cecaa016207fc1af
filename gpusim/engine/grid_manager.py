"""The grid management unit: it admits grids from every source, up to its limit, and sees them to their end."""

from collections import deque
from collections.abc import Hashable

from gpusim.cost.occupancy import ceil_div
from gpusim.engine.clock import Clock, Stamp
from gpusim.engine.instruction_cache import InstructionCache
from gpusim.engine.meter import Meter
from gpusim.engine.operations import GridOperation, Owner, Parent
from gpusim.engine.sms import SMs
from gpusim.profiles import Profile


class Grid:
    """One running grid, or `copies` like children that move together."""

    __slots__ = (
        "copies",
        "family",
        "manager",
        "operation",
        "owner",
        "places",
        "resident",
        "started",
        "turnover",
        "unplaced",
    )

    def __init__(
        self, manager: "GridManager", operation: GridOperation, owner: Owner, copies: int, blocks: int
    ) -> None:
        self.manager, self.operation, self.owner, self.copies = manager, operation, owner, copies
        self.unplaced, self.resident, self.places = blocks, 0, 0
        self.started: Stamp = 0
        self.turnover: Stamp = 0
        self.family: Parent | None = None

    def arrive(self) -> None:
        manager = self.manager
        if manager.free_places:
            manager.admit(self)
        else:
            self.turnover = self.operation.turnover
            manager.waiting.append(self)

    @property
    def places_needed(self) -> int:
        return ceil_div(self.unplaced + self.resident, self.operation.blocks)

    def refetched(self) -> None:
        self.manager.sms.submit(self)

    def blocks_left(self) -> None:
        if not self.unplaced and not self.resident:
            self.manager.retire(self)
        elif self.places > 1:
            self.manager.thin(self)

    def state(self) -> Hashable:
        above = self.family if self.family and self.places else self.owner
        return self.operation, self.unplaced, self.resident, self.places, self.turnover, above.state()


class GridManager:
    def __init__(
        self, clock: Clock, meter: Meter, profile: Profile, sms: SMs, instruction_cache: InstructionCache
    ) -> None:
        self.clock, self.meter, self.timeline = clock, meter, meter.timeline
        self.sms, self.instruction_cache = sms, instruction_cache
        self.free_places = int(profile["max_grids"])
        self.waiting: deque[Grid] = deque()
        # Only the last to be admitted can have found too few places.
        self._latest: Grid | None = None

    def run_alone(self, operation: GridOperation, owner: Owner, when: Stamp) -> None:
        """A grid that meets no other and launches none needs no event but its end, which is known at once."""
        if operation.code:
            when += self.instruction_cache.first_pass(operation.code)
        if operation.blocks > operation.slots and operation.blocks % operation.slots:
            self.meter.operations += 1  # A last, partial wave counts as on the SMs.
        self.clock.at(when + operation.time_alone, owner.finished)

    def admit(self, grid: Grid) -> None:
        operation = grid.operation
        grid.places = 1 if grid.copies == 1 else min(grid.copies, self.free_places)
        self.free_places -= grid.places
        self._latest = None
        if grid.places < grid.copies:
            self._latest, grid.turnover = grid, operation.turnover
        if self.timeline:
            grid.started = self.clock.now - operation.fixed
        if grid.family:
            grid.family.begin()
        if operation.code and (cold := self.instruction_cache.first_pass(operation.code)):
            self.clock.at(self.clock.now + cold, grid.refetched)
        else:
            self.sms.submit(grid)

    def retire(self, grid: Grid) -> None:
        """The grid's own blocks have ended. It is complete only once its descendants are."""
        if self.timeline:
            name = grid.operation.name if grid.copies == 1 else f"{grid.copies} × {grid.operation.name}"
            self.timeline.add(grid.owner.lane, name, grid.operation.kind, grid.started, self.clock.now)
        if self._latest or self.waiting:
            self._free(grid.places)
        else:
            self.free_places += grid.places
        (grid.family or grid.owner).finished()

    def thin(self, grid: Grid) -> None:
        """Children of a batch that have ended give up their places."""
        if (ended := grid.places - grid.places_needed) > 0:
            grid.places -= ended
            self._free(ended)

    def _free(self, places: int) -> None:
        self.free_places += places
        if (latest := self._latest) and latest.unplaced:
            more = max(0, min(self.free_places, latest.places_needed - latest.places))
            latest.places += more
            self.free_places -= more
            self.sms.dispatch()
        while self.waiting and self.free_places:
            self.admit(self.waiting.popleft())

    def state(self) -> Hashable:
        return tuple(grid.state() for grid in self.waiting)
