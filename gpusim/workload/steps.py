"""What a program does, in order. The first field of each step is named after the step's key in a file.

A step's `at` says where it stands in the program's source, as "app.py:42".
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import field
from msgspec.structs import force_setattr

from gpusim.workload.data import Data
from gpusim.workload.facts import Change, Need, Use

MAIN_STREAM = "main"
WHOLE_DEVICE = "device"


class Launch(Data, frozen=True):
    """A kernel launch. `stage` picks the branch of a kernel whose stages lie behind a switch.

    `blocker` says why the call that makes this launch cannot be captured in a graph, if it cannot.
    """

    kernel: str = field(name="launch")
    stream: str = MAIN_STREAM
    dependent: bool = False
    stage: str | None = None
    at: str = ""
    uses: Sequence[Use] | None = None
    needs: Sequence[Need] | None = None
    changes: Sequence[Change] | None = None
    blocker: str = ""

    def __post_init__(self) -> None:
        for name in ("uses", "needs", "changes"):
            if isinstance(getattr(self, name), list):
                force_setattr(self, name, tuple(getattr(self, name)))


class Copy(Data, frozen=True):
    """An asynchronous copy, "h2d", "d2h" or "d2d". A copy from or to pageable memory blocks the host.

    It is `constant` if it sends the same data every time, as `error[0] = 0` does. One to the host is `kept` if
    the host only keeps the data, and tests nothing. `call_cost` is the host's time in the call, in place of the
    profile's estimate. `changes` says how its addresses on the card differ between iterations, if it is constant or
    within the card.
    """

    direction: str = field(name="copy")
    bytes: int | str
    pinned: bool = False
    stream: str = MAIN_STREAM
    at: str = ""
    buffer: str = ""
    constant: bool = False
    kept: bool = False
    call_cost: str | None = None
    changes: Sequence[Change] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "changes", tuple(self.changes))


class Memset(Data, frozen=True):
    """An asynchronous fill of `bytes` of device memory."""

    bytes: int | str = field(name="memset")
    stream: str = MAIN_STREAM
    at: str = ""


class Readback(Data, frozen=True):
    """A copy to the host and a wait for it. `use` says what the host does with the data, where that is known:

    - "convergence": it ends the loop once an error is small enough, or once nothing changes any more;
    - "test": it ends the loop for another reason, so that a further iteration may do harm;
    - "steers": it chooses the work that follows, or that work's arguments;
    - "output": it only prints or keeps it.

    A test is `kept` if the host also stores or adds up the data of each iteration.
    `call_cost` and `return_cost` are the host's times before and after the wait, in place of the profile's estimates.
    """

    bytes: int | str = field(name="readback")
    pinned: bool = False
    stream: str = MAIN_STREAM
    at: str = ""
    buffer: str = ""
    use: str | None = None
    call_cost: str | None = None
    return_cost: str | None = None
    kept: bool = False


class Sync(Data, frozen=True):
    """The host waits for a stream, for "device", or with `event` for the event of that name."""

    target: str = field(name="sync")
    event: bool = False
    at: str = ""


class Record(Data, frozen=True):
    """Records an event in a stream, for a `Wait` or a `Sync` to wait for."""

    event: str = field(name="record")
    stream: str = MAIN_STREAM


class Wait(Data, frozen=True):
    """A stream waits for the latest record of an event; the host does not."""

    event: str = field(name="wait")
    stream: str = MAIN_STREAM


class Host(Data, frozen=True):
    """Work on the host. It is `issuing` if it only serves to make the next call, so that a graph removes it.

    With `allocates`, it is the time taken to allocate that much device or pinned memory and to free it again.
    """

    time: str = field(name="host")
    issuing: bool = False
    at: str = ""
    allocates: int | str = 0


class Repeat(Data, frozen=True):
    """A loop, driven by the "host", a "graph" WHILE node or a "device" kernel.

    `stream` is where the host launches a loop that the card drives. Where the count `varies` from one time to the
    next, as an inner solver's does, `count` is the usual one. A loop that is `bounded` never runs longer, as its test
    did not end it.
    """

    count: int = field(name="repeat")
    steps: Sequence["Step"]
    independent: bool = False
    on: str = "host"
    stream: str = MAIN_STREAM
    at: str = ""
    varies: bool = False
    bounded: bool = False

    def __post_init__(self) -> None:
        force_setattr(self, "steps", tuple(self.steps))


class Graph(Data, frozen=True):
    """One launch, into `stream`, of a graph captured from `steps`.

    Where buffers are swapped, it stands for `orders` graphs, one for each order of the buffers.
    """

    steps: Sequence["Step"] = field(name="graph")
    stream: str = MAIN_STREAM
    at: str = ""
    orders: int = 1

    def __post_init__(self) -> None:
        force_setattr(self, "steps", tuple(self.steps))


Step = Launch | Copy | Memset | Readback | Sync | Record | Wait | Host | Repeat | Graph


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step as written, loops and graphs included, each before its contents."""
    for step in steps:
        yield step
        # Several times quicker than isinstance, and rewrites make many passes over a long trace.
        if type(step) is Repeat or type(step) is Graph:
            yield from walk(step.steps)


def distinct(steps: Sequence[Step]) -> Iterator[Step]:
    """As `walk`, without a step's repeats in its own list. A long trace has few different steps."""
    for step in dict.fromkeys(steps):
        yield step
        if type(step) is Repeat or type(step) is Graph:
            yield from distinct(step.steps)


def counted(steps: Sequence[Step], times: int = 1) -> Iterator[tuple[Step, int]]:
    """Every step that ever runs, with how often it does. Equal steps of one list are counted together."""
    for step, repeats in Counter(steps).items():
        yield step, times * repeats
        if type(step) is Graph:
            yield from counted(step.steps, times * repeats)
        elif type(step) is Repeat and step.count:
            yield from counted(step.steps, times * repeats * step.count)


def launched_in(steps: Sequence[Step]) -> list[str]:
    """The kernels that these steps launch, in order of first use."""
    return list(dict.fromkeys(step.kernel for step in distinct(steps) if isinstance(step, Launch)))


def launch_counts(steps: Sequence[Step]) -> Counter[tuple[str, str | None]]:
    """How often each kernel is launched, by its name and the stage chosen."""
    launches: Counter[tuple[str, str | None]] = Counter()
    for step, times in counted(steps):
        if isinstance(step, Launch):
            launches[step.kernel, step.stage] += times
    return launches


def streams_of(steps: Sequence[Step]) -> list[str]:
    """The streams that get work from these steps, in order of first use."""
    used = (step for step in distinct(steps) if not (isinstance(step, Sync | Host) or is_host_loop(step)))
    return list(dict.fromkeys(step.stream for step in used))


def is_host_loop(step: Step) -> bool:
    return type(step) is Repeat and step.on == "host"


def is_pageable_copy(step: Step) -> bool:
    return isinstance(step, Copy) and step.direction != "d2d" and not step.pinned
