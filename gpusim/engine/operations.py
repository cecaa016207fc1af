"""Work for the card, priced once and then run any number of times. Two are the same only if they are one object."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Protocol

from gpusim.engine.clock import Stamp
from gpusim.engine.instruction_cache import Code

COMPUTE, COPY = 0, 1
# The room on all SMs together. It is large so that any number of blocks divides it finely.
WHOLE_CARD = 1 << 60
CHILDRENS_LANE = "device launches"


class Owner(Protocol):
    """Whatever started an operation and goes on when it ends: a stream, a graph's branch, a parent grid.

    It is `alone` if nothing else can be on the card while its operation runs.
    """

    lane: str
    alone: bool

    def finished(self) -> None: ...

    def state(self) -> Hashable: ...


class Parent(Protocol):
    """The device runtime's record of a grid that launches children."""

    def begin(self) -> None:
        """The grid has been admitted."""

    def blocks_worked(self, width: int, depth: int) -> Stamp:
        """Makes the launches of `depth` waves of `width` blocks, and returns how long the calls keep them."""

    def finished(self) -> None: ...

    def state(self) -> Hashable: ...


class LoopWatch(Protocol):
    def skip(self, left: int) -> int:
        """Called between two iterations of a loop. Cuts out some of the `left` that remain, and returns how many."""


@dataclass(slots=True, eq=False)
class Operation:
    """`gaps` is the wait after the stream's previous operation, by that one's engine: COMPUTE or COPY."""

    name: str
    engine: int
    gaps: tuple[Stamp, Stamp]


# A graph's node that does nothing and takes no time: it ends when all that it waits for have.
JOIN = Operation("join", COMPUTE, (0, 0))


@dataclass(slots=True, eq=False)
class Children:
    """A `children` entry: `count` launches for each parent grid. `key` is the parent's name and the entry's place."""

    key: tuple[str, int]
    kernel: "GridOperation"
    count: float
    stream: str
    depth: int | None


@dataclass(slots=True, eq=False)
class GridOperation(Operation):
    """A kernel, or a memset or copy that runs on the SMs: `fixed`, then `blocks` in waves of `slots`.

    All that takes `time_alone` on an otherwise idle card. `block_load` is `block_busy` over `wave`.
    """

    kind: str
    fixed: Stamp
    wave: Stamp
    blocks: int
    slots: int
    block_room: int
    block_busy: Stamp
    time_alone: Stamp
    wave_ps: int
    block_load: float
    code: Code | None = None
    launches: bool = False
    # What a wave of a child takes longer, if it had to wait for a place among the resident grids.
    turnover: Stamp = 0
    children: list[Children] = field(default_factory=list)
    # Batches of children that take over items: when, how many grids, and their blocks together.
    offloaded: list[tuple[Stamp, int, "GridOperation"]] = field(default_factory=list)
    # Whether each of those batches waits for the one before, as in the NULL stream.
    offloads_in_order: bool = False
    # What a loop's controller launches from its one thread, in order.
    sequence: list["GridOperation"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class CopyOperation(Operation):
    """A copy across the link, which takes `transfer_ps` if nothing flows the other way.

    It is `on_time` if the moment of its arrival is known, and no backlog of copies can lie ahead of it.
    """

    to_card: bool
    setup: Stamp
    transfer_ps: int
    on_time: bool = False


@dataclass(slots=True, eq=False)
class EventOperation(Operation):
    records: bool


@dataclass(slots=True, eq=False)
class Node:
    """`after` names nodes of other branches as (branch, how many of its nodes must have ended)."""

    operation: Operation
    after: tuple[tuple[int, int], ...]


@dataclass(slots=True, eq=False)
class GraphOperation(Operation):
    """A plain chain of grids takes `time_alone` on an otherwise idle card, which counts as `operations`."""

    branches: list[list[Node]]
    nodes: int
    time_alone: Stamp | None = None
    operations: int = 0


@dataclass(slots=True, eq=False)
class LoopOperation(Operation):
    """A loop that the card drives. Its body is a graph or a controller kernel, with `pause` between two runs.

    A controller has none of its own: it waits for the device runtime's tail launch.
    """

    body: Operation
    count: int
    pause: Stamp | None
