"""What was observed of Numba kernels: plain records that can be saved as JSON and read with no GPU.

docs/kernel-facts.md says how each fact is found, and its limits.
"""

import lzma
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Scope = Literal["thread", "block", "grid"]
Dependence = Literal["independent", "summed", "best", "dependent", "unknown"]
# How the reason begins for a loop that is "dependent" only because an item may end it.
ENDS_EARLY = "an item decides"
SCOPES: tuple[Scope, ...] = ("thread", "block", "grid")  # from the narrowest to the widest
MOST_KEPT_THREADS = 2**21


class ArrayUse(Struct, frozen=True, omit_defaults=True):
    """The distinct 32-byte sectors of one argument that a launch touched, in bytes.

    The arrays of a tuple share its position and are added up. An atomic both reads and writes.
    Some threads were `followed` through this many accesses in loops, of which `repeats` went to an address that the
    thread had used lately, and `new_sectors` to a sector that it had not.
    """

    position: int
    bytes_read: int = 0
    bytes_written: int = 0
    atomic: bool = False
    followed: int = 0
    repeats: int = 0
    new_sectors: int = 0


class Need(Struct, frozen=True):
    """A launch must follow the one numbered `launch`, because of its own argument at `position`.

    `scope` is the farthest apart that two threads were which touched the same bytes, one of them writing.
    Threads and blocks are compared by their flat indices, whatever the shapes of the two launches.
    """

    launch: int
    position: int
    scope: Scope


@lru_cache(maxsize=4)  # Most loops have the same trips in every launch.
def _compressed(data: bytes) -> bytes:
    return lzma.compress(data, preset=0)


class Trips(Struct, frozen=True, omit_defaults=True):
    """How often each thread went round a loop. `threads` counts those of the launch, idle ones too.

    `packed` is empty where no thread loops, or most do and all those alike. Otherwise it holds the counts of one block
    in every `every_blocks`, in the order of the threads' flat indices.
    """

    threads: int
    looping_threads: int
    total: int
    longest: int
    packed: bytes = b""
    every_blocks: int = 1

    @classmethod
    def of(cls, counts: NDArray[np.integer], block_threads: int = 1) -> Self:
        """The record of each thread's count. Of more than MOST_KEPT_THREADS, whole blocks are left out."""
        looping, total, longest = int(np.count_nonzero(counts)), int(counts.sum()), int(counts.max(initial=0))
        if total == looping * longest and (looping * 2 > counts.size or not looping):
            return cls(counts.size, looping, total, longest)
        every_blocks = -(-counts.size // MOST_KEPT_THREADS) | 1
        kept = counts.reshape(-1, block_threads)[::every_blocks].astype("<u4")
        # The high bytes are nearly all zero, and pack best side by side.
        packed = _compressed(kept.view(np.uint8).reshape(-1, 4).T.tobytes())
        return cls(counts.size, looping, total, longest, packed, every_blocks)

    def scaled(self, every_blocks: int, threads: int, total: int) -> Self:
        """The record of a launch, from this one of one block in every few, and its exact `threads` and `total`."""
        looping = round(self.looping_threads * threads / self.threads)
        if self.is_even and self.longest and total % self.longest == 0:
            looping = min(total // self.longest, threads)
        return type(self)(
            threads, looping, total, self.longest, self.packed, self.every_blocks * every_blocks
        )

    @property
    def is_even(self) -> bool:
        return self.total == self.looping_threads * self.longest

    def counts(self) -> NDArray[np.int64]:
        """Each kept thread's count. From a summary, the threads that loop come first."""
        if not self.packed:
            return np.repeat([self.longest, 0], [self.looping_threads, self.threads - self.looping_threads])
        planes = np.frombuffer(lzma.decompress(self.packed), np.uint8).reshape(4, -1)
        return planes.T.copy().view("<u4").ravel().astype(np.int64)


class LoopFacts(Struct, frozen=True, omit_defaults=True):
    """One loop of the source, with the compiler's unrolling undone.

    `inside` is the index, in the launch's `loops`, of the loop around this one; an inner loop's trips are added
    up over all trips of the outer one. `instructions` and `loads` are the PTX instructions and global loads of a mean
    trip, without inner loops; they are 0 for a loop that was unrolled away, whose work counts for the one around it.
    `reason` says why the items are "dependent", or why that is "unknown". `stores` includes atomics, and `expansion` is
    how many more instructions a trip's divisions, roots and conversions stand for. `overlapped` is the share of trips
    whose loads the compiler could issue together with those of the trip before.
    """

    trips: Trips
    file: str | None = None
    line: int | None = None
    inside: int | None = None
    instructions: float = 0
    items: Dependence = "unknown"
    reason: str = ""
    loads: float = 0
    stores: float = 0
    expansion: float = 0
    overlapped: float = 0


class ChildFacts(Struct, frozen=True):
    """The grids of one kernel that those of `parent` launched, in one generation. The host's grid has no name.

    `blocks`, `threads` and the blocks' `work_ns` are sums over them all. `stream` is the one that most went into.
    """

    kernel: str
    parent: str
    generation: int
    stream: str
    grids: int
    blocks: int
    threads: int
    work_ns: int


class LaunchFacts(Struct, frozen=True, omit_defaults=True):
    """What one launch did. Where `unknown` gives a reason, its accesses and loops were not observed.

    `children` is None unless it can launch others and they were counted, under the context's `pending_launch_limit`.

    `needs` is complete for the watched launches numbered `needs_since` and later; of earlier ones nothing is known.
    `outside` says that it also touched global memory that belongs to no argument, so `needs` may lack something.
    `sampled` says that a bound on memory or time left part of the launch unwatched: bytes are then estimates, and
    a rare need may be missed. `instructions`, `loads` and `branches` are the PTX instructions, global loads and
    branches that a thread executed, as means over all threads. In an observation, `loops_as` takes the place of
    `loops` where an earlier launch had the same ones, and is that launch's number.
    """

    number: int
    unknown: str | None = None
    arrays: tuple[ArrayUse, ...] = ()
    needs: tuple[Need, ...] = ()
    needs_since: int = 0
    outside: bool = False
    sampled: bool = False
    loops: tuple[LoopFacts, ...] = ()
    doubles: float | None = None  # a mean thread's double-precision instructions, if they were counted
    instructions: float = 0
    loads: float = 0
    branches: float = 0
    loops_as: int | None = None
    children: tuple[ChildFacts, ...] | None = None
    pending_launch_limit: int = 0


class DeviceFunction(Struct, frozen=True):
    """A device function that a kernel uses at `sites` places. `size_bytes` is the machine code of one copy."""

    name: str
    sites: int
    size_bytes: int


class CompiledFacts(Struct, frozen=True, omit_defaults=True):
    """What the compiler made of a kernel.

    `name` is the Python function's qualified name, and `entry_name` the symbol that a profiler shows.
    `flat_parameters` counts what the driver is passed: seven or more for each array.
    `device_runtime` says that it can launch children; what Numba links for a grid barrier does not count.
    At most one of `inlined` and `called` is given: the one that accounts for more code.
    """

    name: str
    entry_name: str
    module: str
    file: str
    line: int
    parameters: tuple[str, ...]
    flat_parameters: int
    code_bytes: int
    registers: int
    shared_bytes: int
    grid_barrier: bool = False
    device_runtime: bool = False
    inlined: DeviceFunction | None = None
    called: DeviceFunction | None = None
