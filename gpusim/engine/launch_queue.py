"""The hardware queues between host and card, the streams that share them, and events."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice

from gpusim.engine.clock import FOREVER, GAPS, KERNELS, WAITING, Clock, Stamp, delay
from gpusim.engine.copy_engines import CopyEngines
from gpusim.engine.graph_executor import GraphExecutor
from gpusim.engine.limits import MOST_QUEUED
from gpusim.engine.meter import Meter
from gpusim.engine.operations import COMPUTE, CopyOperation, EventOperation, Operation
from gpusim.errors import GpusimError
from gpusim.profiles import Profile

_GAPS = ("kernel_gap", "graph_gap", "inline_handover", "copy_handover", "kernel_handover", "copy_gap")


class LaunchQueues:
    """All the hardware queues, with the streams and the latest record of each event by name."""

    def __init__(
        self,
        clock: Clock,
        meter: Meter,
        profile: Profile,
        streams: Sequence[str],
        graphs: GraphExecutor,
        copies: CopyEngines,
    ) -> None:
        self.clock, self.meter, self.graphs, self.copies = clock, meter, graphs, copies
        self.launch_latency = delay(WAITING, profile["launch_latency"])
        self.event_gap = delay(GAPS, profile["event_gap"])
        self.longest_gap = delay(GAPS, max(profile[name] for name in _GAPS)) + self.event_gap + KERNELS * 2
        depth, count = int(profile["launch_queue_depth"]), int(profile["hardware_queues"])
        self.hardware = [HardwareQueue(self, depth) for _ in range(min(len(streams), count))]
        # Spans are added as grids pass the grid manager, so for a timeline none is run alone.
        alone = len(streams) == 1 and not meter.timeline
        self.streams = {
            name: Stream(name, self.hardware[number % count], alone) for number, name in enumerate(streams)
        }
        self.marks: dict[str, Mark] = {}
        # The time at the host's end of the queues, which is not the clock's: see host.py.
        self.host_time: Stamp = 0
        self.on_hungry: Callable[[], None] | None = None
        # How long before it was needed the tightest command arrived; negative if the card waited for it.
        self.least_slack = FOREVER

    def mark_for(self, event: EventOperation) -> "Mark":
        """The record that this call makes, or waits for."""
        mark = self.marks.get(event.name)
        if event.records:
            mark = self.marks[event.name] = Mark(self, mark.number + 1 if mark else 0)
        elif mark is None:
            # The first iteration of a loop waits for an event that is not yet recorded, which counts as done.
            mark = self.marks[event.name] = Mark(self, 0)
            mark.outstanding, mark.end = 0, -FOREVER
        return mark

    def progresses(self) -> list["Progress"]:
        return [*self.streams.values(), *self.marks.values()]

    def state(self) -> Iterator[Hashable]:
        yield tuple(one.summary() for one in self.progresses())
        for queue in self.hardware:
            yield queue.state()


class Progress:
    """Work that can be waited for: a stream's so far, or that before one record of an event."""

    __slots__ = ("end", "engine", "outstanding", "queues", "waiters")

    def __init__(self, queues: LaunchQueues) -> None:
        self.queues = queues
        self.outstanding, self.engine = 0, COMPUTE
        self.end: Stamp = -queues.longest_gap
        self.waiters: list[Callable[[], None]] = []

    def notify(self) -> None:
        waiters, self.waiters = self.waiters, []
        for waiter in waiters:
            waiter()

    def summary(self) -> Hashable:
        """An end that lies further back than any gap no longer matters to the card."""
        since = self.queues.clock.now - self.end
        return (
            self.outstanding,
            len(self.waiters),
            (since, self.engine) if since < self.queues.longest_gap else None,
        )


class Mark(Progress):
    """One record of an event; `number` counts the records of that event."""

    __slots__ = ("number",)

    def __init__(self, queues: LaunchQueues, number: int) -> None:
        super().__init__(queues)
        self.outstanding, self.number = 1, number


class Stream(Progress):
    __slots__ = ("alone", "lane", "queue", "running")

    def __init__(self, name: str, queue: "HardwareQueue", alone: bool) -> None:
        super().__init__(queue.queues)
        self.lane, self.queue, self.running = f"stream {name}", queue, False
        self.alone = alone

    def finished(self) -> None:
        queue = self.queue
        self.running = False
        self.end = now = queue.clock.now
        queue.retire(self, now)
        queue.advance()

    def state(self) -> Hashable:
        return self.lane


Command = tuple[Operation, Stream, Stamp, Mark | None]


class HardwareQueue:
    """Commands leave in order, so one that must wait holds up the other streams' commands behind it."""

    def __init__(self, queues: LaunchQueues, depth: int) -> None:
        self.queues, self.clock, self.timeline = queues, queues.clock, queues.meter.timeline
        self.commands: deque[Command] = deque()
        # The free slots: those never used, then the time at which each of the others was freed.
        self.unused = depth
        if self.unused > MOST_QUEUED:
            raise GpusimError(f"launch_queue_depth: {self.unused:,} is past the limit of {MOST_QUEUED:,}")
        self.freed: deque[Stamp] = deque()
        self.issued = 0
        self.on_freed: Callable[[], None] | None = None

    def advance(self) -> None:
        queues, commands = self.queues, self.commands
        while commands:
            operation, stream, arrival, mark = commands[0]
            if stream.running:
                return
            if mark is not None and not self._pass_event(operation, stream, mark):
                return
            commands.popleft()
            # No max() here: this runs for every launch.
            now, needed = self.clock.now, stream.end + operation.gaps[stream.engine]
            ready = needed = needed if needed > now else now
            if operation.engine > stream.engine:
                needed = max(stream.end, now)
                on_time = type(operation) is CopyOperation and operation.on_time
                ready = needed + queues.copies.handover(ready - needed, arrival - needed, on_time)
            if (slack := needed - arrival) < queues.least_slack:
                queues.least_slack = slack
            start = ready if ready > arrival else arrival
            if self.timeline:
                self.timeline.add(
                    "launch queue", operation.name, "queued", arrival - queues.launch_latency, start
                )
            if mark is None:
                stream.running, stream.engine = True, operation.engine
                queues.graphs.start(operation, stream, start)
            else:
                self._complete_event(operation, stream, mark, arrival)
        if queues.on_hungry:
            queues.on_hungry()

    def _pass_event(self, operation: Operation, stream: Stream, mark: Mark) -> bool:
        assert isinstance(operation, EventOperation)
        if operation.records or not mark.outstanding:
            return True
        if self.advance not in mark.waiters:
            mark.waiters.append(self.advance)
        return False

    def _complete_event(self, operation: Operation, stream: Stream, mark: Mark, arrival: Stamp) -> None:
        assert isinstance(operation, EventOperation)
        self.queues.meter.operations += 1
        if operation.records:
            mark.end, mark.engine, mark.outstanding = (
                max(stream.end, arrival, self.clock.now),
                stream.engine,
                0,
            )
        elif mark.end + self.queues.event_gap > stream.end:
            stream.end, stream.engine = mark.end + self.queues.event_gap, mark.engine
        self.retire(stream, self.clock.now)
        if operation.records:
            mark.notify()

    def retire(self, stream: Stream, now: Stamp) -> None:
        self.freed.append(now)
        stream.outstanding -= 1
        if self.on_freed:
            self.on_freed()
        if stream.waiters and not stream.outstanding:
            stream.notify()

    def freed_after(self, time: Stamp) -> list[Stamp]:
        """The free slots that a host at `time` would have to wait for, oldest first."""
        return list(islice(self.freed, bisect_right(self.freed, time), None))

    def state(self) -> Hashable:
        now, marks = self.clock.now, self.queues.marks
        return tuple(
            (
                operation,
                stream,
                max(0, arrival - now),
                mark and (marks[operation.name].number - mark.number, mark.summary()),
            )
            for operation, stream, arrival, mark in self.commands
        )
