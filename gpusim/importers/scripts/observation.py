"""All that was seen of a script in its runs: plain records that can be saved, and imported with no GPU."""

from pathlib import PurePath
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from gpusim.importers.scripts.kernel_facts import CompiledFacts, LaunchFacts
from gpusim.importers.traces.timeline import Timeline

# "api" is a call into CUDA from any library but Numba; the others are Numba's own functions.
CallKind = Literal["launch", "read", "write", "assign", "upload", "allocate", "share", "free", "sync", "api"]
# What a timed piece of source does: it calls CUDA, it calls a function that does, or neither.
Role = Literal["gpu", "through", "own", "header"]
# Where threads launch at once, each numbers its own launches, from a multiple of this. They go by their first launch.
LAUNCHES_A_THREAD = 2**32
FREEING = 0  # the number of the mark around Numba's freeing of memory; those of the source count from 1


class Source(Struct, frozen=True):
    path: str
    text: str


class Place(Struct, frozen=True, array_like=True, gc=False):
    """A stretch of source. `file` counts in the observation's `sources`."""

    file: int
    line: int
    column: int
    end_line: int
    end_column: int


class Argument(Struct, frozen=True, array_like=True, gc=False):
    """A "number", or an "array" of Numba's, a "host" array or a "foreign" one, whose `value` is its address.

    Of anything else, `value` is a hash. Only the variables in a framework's expression have a `name`.
    """

    kind: str
    value: float | int
    size_bytes: int = 0
    shape: tuple[int, ...] = ()
    name: str = ""
    strides: tuple[int, ...] = ()

    @property
    def layout(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return self.shape, self.strides


class Visit(Struct, array_like=True, gc=False):
    """One call from the script towards the card. `stack`, `arguments` and `kernel` count in the watch's tables.

    The call ran from `start_ns` to `end_ns`, and watching it took the rest of `entered_ns` to `resumed_ns`.
    `turned` counts, from the outermost, the first loop whose variable has changed since the visit before.
    It is `direct` if the script made the call itself, and not through a library.
    `value` is the largest magnitude among the numbers that a read brought back, or a checksum of the data sent.
    `skipped_launches` counts its thread's launches of Numba kernels since the visit before, which have no visit.
    """

    kind: CallKind
    stack: int
    thread: int
    turned: int
    direct: bool
    entered_ns: int
    start_ns: int = 0
    end_ns: int = 0
    resumed_ns: int = 0
    arguments: int = 0
    kernel: int = -1
    value: float | None = None
    copy_start_ns: int = 0
    skipped_launches: int = 0


class Unwatched(Struct, frozen=True, array_like=True):
    """How many calls from one place were `watched`, and the `count` of those that came after the bound on visits.

    Among the latter, the arguments at the positions `changed` took a new value, though they had had only a few, and
    those at `reshaped` a new shape. The rest is a launch's grid, or the data that a copy sends.
    """

    kind: CallKind
    stack: int
    kernel: int
    watched: int
    count: int
    changed: tuple[int, ...]
    reshaped: tuple[int, ...]
    rest_changed: bool


class NumbaKernel(Struct, frozen=True):
    name: str
    entry_name: str
    compiled: CompiledFacts | None = None
    debug: bool = False


class Watch(Struct, omit_defaults=True):
    """The run under the profiler. Each stack holds the script's own frames, outermost first.

    It is `cut_short` if the script made more calls than are watched. Calls after `ended_ns` are the recorder's own.
    `announcing_ns` is what being told of one call to the driver cost, which no visit shows.
    """

    timeline: Timeline
    sources: list[Source] = []
    stacks: list[tuple[Place, ...]] = []
    argument_lists: list[tuple[Argument, ...]] = []
    kernels: list[NumbaKernel] = []
    visits: list[Visit] = []
    cut_short: bool = False
    ended_ns: int = 2**63 - 1
    announcing_ns: float = 0
    unwatched: list[Unwatched] = []


class Block(Struct, frozen=True, array_like=True):
    """Statements that follow each other, from `first` to `last`."""

    first: Place
    last: Place


class Mark(Struct, frozen=True, array_like=True):
    place: Place
    role: Role


class Lap(Struct, array_like=True):
    """One execution of a block, from an idle card to an idle card, and the stretch of stamps that it made.

    `unstamped` counts, by mark, the executions that came after the bound on stamps. `paused_ns` is the part of
    `time_ns` that went on keeping the script on a free CPU core; the gaps between stamps leave it out.
    """

    block: int
    time_ns: int
    first_stamp: int
    end_stamp: int
    unstamped: dict[int, int]
    start_ns: int = 0
    paused_ns: int = 0


class Timing(Struct, omit_defaults=True):
    """The run with no profiler. A stamp is a mark's number on entering it, or its complement (~) on leaving it.

    `gaps_ns` has the time before each stamp, of which `stamp_ns` is the stamp's own cost.
    `device_marks` are those whose value was an array on the card, so that their time is a framework's.
    With `by_thread`, each thread's stamps stand together. `times_shared` counts how often other work was found on the
    script's CPU core.
    """

    blocks: list[Block]
    marks: list[Mark]
    laps: list[Lap] = []
    stamps: list[int] = []
    gaps_ns: list[int] = []
    stamp_ns: float = 0
    device_marks: list[int] = []
    bare_launch_ns: float | None = None
    by_thread: bool = False
    times_shared: int = 0


class Observation(Struct, omit_defaults=True):
    """`launches` are the instrumented ones, numbered among the watch's launches of Numba kernels."""

    name: str
    watch: Watch
    region: str | None = None
    timing: Timing | None = None
    launches: list[LaunchFacts] = []
    notes: list[str] = []

    def portable(self) -> Self:
        """With only the names of files, and none of the folders that they were in."""

        def short(kernel: NumbaKernel) -> NumbaKernel:
            compiled = kernel.compiled and replace(kernel.compiled, file=PurePath(kernel.compiled.file).name)
            return replace(kernel, compiled=compiled)

        def shortened(launch: LaunchFacts) -> LaunchFacts:
            loops = (replace(loop, file=loop.file and PurePath(loop.file).name) for loop in launch.loops)
            return replace(launch, loops=tuple(loops))

        sources = [Source(PurePath(one.path).name, one.text) for one in self.watch.sources]
        watch = replace(self.watch, sources=sources, kernels=list(map(short, self.watch.kernels)))
        return replace(self, watch=watch, launches=list(map(shortened, self.launches)))
