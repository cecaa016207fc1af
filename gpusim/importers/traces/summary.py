"""What was read from a trace, as plain values."""

import re
from collections import Counter, defaultdict

from msgspec import Struct

from gpusim.importers.traces.timeline import Timeline

_LAUNCH = re.compile("Launch.*Kernel")
_FAR_SHARE = 0.1


class LeftOut(Struct, frozen=True):
    what: str
    count: int
    time_us: float


class LoopFound(Struct, frozen=True):
    """`launches` and `waits` are for one iteration; `depth` is 0 for an outermost loop.

    If the count `varies`, `iterations` is its mean, rounded down.
    """

    iterations: int
    launches: int
    waits: int
    depth: int
    varies: bool = False


class Context(Struct, frozen=True):
    """One process's work on one card."""

    process: int
    device: int
    card: str
    kernels: int
    kernel_time_us: float


class Totals(Struct, frozen=True, kw_only=True):
    """Over the whole file. A figure that the file cannot tell is None."""

    source: str
    kernels: int
    kernel_time_us: float
    copies: int
    memsets: int
    streams: int
    launches: int | None
    syncs: int | None
    graph_launches: int | None
    span_us: float | None
    contexts: tuple[Context, ...]


class TraceSummary(Totals, frozen=True, kw_only=True):
    """The totals, and how the workload was made from one context; docs/trace-import.md explains each field."""

    process: int
    device: int
    card: str
    launcher: str
    left_out: tuple[LeftOut, ...]
    start_up_us: float
    first_use_us: float
    steps: int
    steps_alike: int
    loops: tuple[LoopFound, ...]
    profiler_overhead_us: float
    recorded_us: float
    replayed_us: float | None
    region: str | None = None
    unseen_us: float = 0

    @property
    def unexplained_us(self) -> float:
        """The recorded time that the replay lacks; negative if the replay takes longer."""
        return 0.0 if self.replayed_us is None else self.recorded_us - self.replayed_us

    @property
    def replay_is_far(self) -> bool:
        return abs(self.unexplained_us) > _FAR_SHARE * self.recorded_us


class Tally:
    """Counts what is left out of the workload, by reason."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.times_ns: Counter[str] = Counter()

    def add(self, what: str, time_ns: int = 0, count: int = 1) -> None:
        self.counts[what] += count
        self.times_ns[what] += time_ns

    def entries(self) -> tuple[LeftOut, ...]:
        return tuple(
            LeftOut(what, count, self.times_ns[what] / 1e3) for what, count in self.counts.items() if count
        )


def totals(timeline: Timeline) -> Totals:
    operations, calls = timeline.operations, timeline.calls
    kinds, names = Counter[str](), Counter([call.name for call in calls])
    tracks: defaultdict[tuple[int, int, int, str], list[int]] = defaultdict(list)
    for one in operations:
        tracks[one.process, one.device, one.stream, one.kind].append(one.end_ns - one.start_ns)
    work: dict[tuple[int, int], list[int]] = {}
    for (process, device, _, kind), durations_ns in tracks.items():
        kinds[kind] += len(durations_ns)
        work.setdefault((process, device), []).extend(durations_ns if kind == "kernel" else ())

    def calls_named(pattern: str | re.Pattern[str]) -> int | None:
        return sum(count for name, count in names.items() if re.search(pattern, name)) if calls else None

    last_ns = max([one.end_ns for one in operations])
    return Totals(
        source=timeline.source,
        kernels=kinds["kernel"],
        kernel_time_us=sum(map(sum, work.values())) / 1e3,
        copies=kinds["h2d"] + kinds["d2h"] + kinds["d2d"],
        memsets=kinds["memset"],
        streams=len({(device, stream) for _, device, stream, _ in tracks}),
        launches=calls_named(_LAUNCH),
        syncs=calls_named("Synchronize"),
        graph_launches=calls_named("GraphLaunch"),
        span_us=(last_ns - min([call.start_ns for call in calls])) / 1e3 if calls else None,
        contexts=tuple(
            Context(process, device, timeline.cards.get(device, ""), len(times_ns), sum(times_ns) / 1e3)
            for (process, device), times_ns in sorted(work.items())
        ),
    )
