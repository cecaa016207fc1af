"""What a profiler saw, in one form for every file format and for the recorder."""

from msgspec import Struct

from gpusim.workload import Arguments

Span = tuple[int, int]
Triple = tuple[int, ...]


class Call(Struct, gc=False, array_like=True):
    """A runtime or driver call. `correlation` ties it to the GPU work that it issued in its process."""

    name: str
    start_ns: int
    end_ns: int
    correlation: int
    thread: int = 0
    process: int = 0
    result: int = 0  # CUDA's error code


class Operation(Struct, gc=False, array_like=True):
    """Work on the card: a "kernel", an "h2d", "d2h" or "d2d" copy, a "memset", or a whole "graph"."""

    kind: str
    name: str
    start_ns: int
    end_ns: int
    correlation: int
    stream: int = 0
    device: int = 0
    process: int = 0
    grid: Triple = ()
    block: Triple = ()
    registers: int = 0
    shared_memory: int = 0
    size_bytes: int = 0
    pinned: bool = False
    library: bool = False  # known to be a library's kernel, whatever its name
    migration: bool = False  # pages of managed memory that the driver moved by itself


class Range(Struct, gc=False, array_like=True):
    """A named stretch of the host's time. `shapes` is equal for operators whose inputs have the same sizes."""

    name: str
    start_ns: int
    end_ns: int
    shapes: int = 0
    process: int | None = None


class Streams(Struct):
    """What a profiler says of one process's streams. Without that, CUPTI's id for the first default stream serves."""

    default: set[int] = set()
    non_blocking: set[int] = set()


class Target(Struct, gc=False, array_like=True):
    """The stream and event that a sync, wait or event record named; not every profiler keeps them.

    An event is known either by `event`, or by the correlation and stream of the call that recorded it.
    """

    correlation: int
    process: int = 0
    stream: int | None = None
    event: int | None = None
    recorded_by: int | None = None
    recorded_on: int | None = None


class NumbaLaunch(Struct, gc=False, array_like=True):
    """The stretch in which Numba prepared one launch's arguments, made the call and copied results back."""

    name: str
    start_ns: int
    end_ns: int
    arguments: Arguments
    code_size: int = 0


class Timeline(Struct, kw_only=True, omit_defaults=True):
    """`profiler` is "kineto", "nsys", "jax" or "recorder". No list need be sorted."""

    source: str
    profiler: str
    calls: list[Call] = []
    operations: list[Operation] = []
    targets: list[Target] = []
    cards: dict[int, str] = {}
    step_marks: list[Span] = []
    region: Span | None = None  # where the user has said what to model, so that nothing counts as start-up
    operator_starts_ns: list[int] = []  # a framework's operators, each of which the profiler slowed
    data_loading: list[Span] = []  # host work that stays whatever happens to the launches
    optimizer: list[Span] = []  # host work that only serves launches, however long it takes
    stalls: list[Span] = []  # the profiler's own pauses, and code loading
    numba_launches: list[NumbaLaunch] = []
    launcher: str | None = None
    notes: list[str] = []
    ranges: list[Range] = []  # the program's own, from NVTX or `record_function`
    operators: list[Range] = []  # those that make the host act on data from the card
    shapes: list[Range] = []  # all operators, if their shapes were recorded
    frames: list[Range] = []  # calls of the program's own Python functions, named by file and line
    process_stalls: dict[int, list[Span]] = {}  # like `stalls`, where each process has its own
    streams: dict[int, Streams] = {}  # by process
    card_properties: dict[int, dict[str, float]] = {}  # as `profile_of_card` takes them


def copy_kind(name: str) -> str | None:
    """The direction in a name such as "HtoD" or "Device-to-Host"; None for a copy within the host."""
    letters = name.lower().replace("host", "h").replace("device", "d").replace("array", "a")
    letters = letters.replace("-", "")
    if "htoh" in letters:
        return None
    if "htod" in letters or "htoa" in letters:
        return "h2d"
    return "d2h" if "dtoh" in letters or "atoh" in letters else "d2d"
