"""What a kernel is: its shape, resources, cost and children."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import force_setattr, replace

from gpusim.units import parse_bytes
from gpusim.workload.data import Data
from gpusim.workload.items import Items, read_items

Shape = int | Sequence[int]
ITEM_ACCESSES = ("read", "written", "atomic")


class Arguments(Data, frozen=True):
    """How many arguments of each kind a launch passes; a Python launcher pays for each.

    `parameters` is how many the compiled kernel has, since each of Numba's arrays becomes seven or more.
    """

    arrays: int = 0
    scalars: int = 0
    host_arrays: int = 0
    foreign_arrays: int = 0
    parameters: int = 0


class Function(Data, frozen=True):
    """One function of `size` bytes that is used at `sites` places in a kernel.

    `stack` is the local memory that each call of it writes and reads when it is not inlined, if that is known.
    """

    sites: int
    size: int | str
    stack: int | str | None = None


class Child(Data, frozen=True):
    """A launch from the device. Each parent grid makes `count` of them, and they nest at most `depth` deep."""

    launch: str
    count: float = 1
    stream: str = "fire-and-forget"
    depth: int | None = None


class Offload(Data, frozen=True):
    """Threads with more than `threshold` items hand them to a child grid."""

    threshold: int
    block: int = 256
    coarsen: int = 1
    aggregate: str | None = None
    stream: str = "fire-and-forget"


class Share(Data, frozen=True):
    """How a kernel's threads share the items, if not one entry of `items` to each.

    `by` is one of:
    - "group": `threads` threads share each entry;
    - "short": each thread keeps up to `threshold` items, and puts a longer loop on a list in pieces;
    - "pieces": the blocks work through that list;
    - "items": the threads go through all items, and search for the entry that each belongs to.
    """

    by: str
    threads: int = 1
    threshold: int = 0


class ItemArray(Data, frozen=True):
    """How the items of an uneven loop use one array, of which a launch touches `size` bytes.

    An item makes `accesses` to addresses that the items just before did not use, and `sectors` of them go to a
    32-byte sector that those did not use either.
    `access` is "read", "written" or "atomic".
    """

    accesses: float
    sectors: float
    size: int | str
    access: str = "read"


class ItemLoop(Data, frozen=True):
    """What is known of a kernel's uneven loop.

    `kind` says how its items relate: "independent", "summed", "best" (one is kept), or for a `reason`
    "dependent" or "unknown".
    `instructions` and `fetches` are those of one item. With `varies`, the counts change from launch to launch.
    `longest` and `typical` stand in for `items` where the loop cannot be shared out. Where inner loops differ in
    length, the longest of a warp's items takes `divergence` times as long as a mean one. A thread issues the loads of
    `together` items before it waits for any. Launches that differ are taken as a share `active` that has the listed
    items, and a rest that has none.
    """

    at: str = ""
    kind: str = "unknown"
    reason: str = ""
    instructions: float = 0
    fetches: float = 0
    varies: bool = False
    longest: int = 0
    typical: int = 0
    divergence: float = 1
    together: float = 1
    accessed: Sequence[ItemArray] = ()
    active: float = 1

    def __post_init__(self) -> None:
        force_setattr(self, "accessed", tuple(self.accessed))


class Counted(Data, frozen=True):
    """The PTX instructions and global loads of a mean thread. They say how a duration scales on another card.

    `doubles` are its double-precision instructions, or None if they were not counted.
    """

    instructions: float = 0
    fetches: float = 0
    doubles: float | None = None


class Kernel(Data, frozen=True, kw_only=True, dict=True):
    """A kernel; docs/workloads.md explains each field. `items` may be a list, an array or a file's path."""

    grid: Shape | None = None
    block: Shape | None = None
    registers: int | None = None
    shared_memory: int | str = 0
    binary: str | None = None
    arguments: Arguments = Arguments()
    launch_cost: str | None = None
    duration: str | None = None
    block_time: str | None = None
    bytes_read: int | str = 0
    bytes_written: int | str = 0
    flops: float = 0
    instructions: float = 0
    fetches: float = 0
    branches: float = 0
    code_size: int | str = 0
    inlined: Function | None = None
    called: Function | None = None
    stages: Sequence[str] = ()
    joined: str = "sequence"
    passes: int = 1
    items: Any = None
    item_time: str | None = None
    offload: Offload | None = None
    children: Sequence[Child] = ()
    library: bool = False
    timed_as: "Kernel | None" = None
    at: str = ""
    sampled: bool = False
    elementwise: bool = False
    reduction: bool = False
    loop: ItemLoop | None = None
    share: Share | None = None
    counted: Counted | None = None
    contended: bool = False

    def __post_init__(self) -> None:
        for name in ("grid", "block", "stages", "children"):
            if isinstance(getattr(self, name), list):
                force_setattr(self, name, tuple(getattr(self, name)))
        if isinstance(self.items, str | Path):
            force_setattr(self, "items", read_items(Path(self.items)))
        elif self.items is not None and not isinstance(self.items, Items):
            force_setattr(self, "items", Items(self.items))

    @cached_property
    def threads_per_block(self) -> int:
        return math.prod(dimensions(self.block))

    @cached_property
    def blocks(self) -> int:
        if self.items is not None and self.grid is None:
            threads = len(self.items) * (self.share.threads if self.share else 1)
            return math.ceil(threads / self.threads_per_block)
        return math.prod(dimensions(self.grid))

    @cached_property
    def traffic_bytes(self) -> int:
        return parse_bytes(self.bytes_read) + parse_bytes(self.bytes_written)

    def changed(self, **fields: Any) -> "Kernel":
        """Returns a copy with these fields changed. Its `timed_as` keeps the kernel as it was measured."""
        if self.duration is not None and self.timed_as is None and "duration" not in fields:
            fields["timed_as"] = replace(self, duration=None, arguments=Arguments(), launch_cost=None)
        return replace(self, **fields)


def dimensions(shape: Shape | None) -> tuple[int, ...]:
    if shape is None:
        return (1,)
    return tuple(shape) if isinstance(shape, Sequence) else (shape,)
