"""The pieces of a card, wired to one clock."""

from collections.abc import Callable, Hashable, Iterator, Sequence

from gpusim.engine.clock import GAPS, KERNELS, LONGEST_PS, WAITING, Clock, Stamp, delay
from gpusim.engine.copy_engines import CopyEngines, Transfer
from gpusim.engine.device_runtime import DeviceRuntime, Family
from gpusim.engine.graph_executor import GraphRun, LoopRun
from gpusim.engine.grid_manager import Grid, GridManager
from gpusim.engine.instruction_cache import Code, InstructionCache
from gpusim.engine.launch_queue import HardwareQueue, Mark, Progress, Stream
from gpusim.engine.operations import (
    CopyOperation,
    GraphOperation,
    GridOperation,
    LoopOperation,
    Operation,
    Owner,
)
from gpusim.engine.sms import SMs
from gpusim.engine.timeline import Timeline
from gpusim.profiles import Profile

FOREVER = KERNELS * LONGEST_PS
_GAPS = ("kernel_gap", "graph_gap", "inline_handover", "copy_handover", "kernel_handover", "copy_gap")


class Card:
    def __init__(
        self,
        profile: Profile,
        streams: Sequence[str],
        code: Sequence[Code],
        pending_launch_limit: int | None,
        family_traffic_bytes: int,
        skips: bool,
        timeline: Timeline | None,
    ) -> None:
        self.profile, self.skips, self.timeline = profile, skips, timeline
        self.clock = Clock()
        self.launch_latency = delay(WAITING, profile["launch_latency"])
        self.event_gap = delay(GAPS, profile["event_gap"])
        self.branch_gap = delay(GAPS, profile["graph_branch"])
        self.longest_gap = delay(GAPS, max(profile[name] for name in _GAPS)) + self.event_gap + KERNELS * 2

        self.queues = [HardwareQueue(self) for _ in range(min(len(streams), int(profile["hardware_queues"])))]
        self.streams = {
            name: Stream(self, name, self.queues[number % len(self.queues)])
            for number, name in enumerate(streams)
        }
        self.marks: dict[str, Mark] = {}
        self.grids, self.sms, self.copies = GridManager(self), SMs(self), CopyEngines(self)
        self.instruction_cache = InstructionCache(profile, code)
        self.runtime = DeviceRuntime(self, pending_launch_limit, family_traffic_bytes)

        # The host keeps its own time: see host.py.
        self.host_time: Stamp = 0
        self.on_hungry: Callable[[], None] | None = None
        # How long before it was needed the tightest command arrived; negative if the card waited for it.
        self.least_slack = FOREVER
        self.operations = 0

    def start(self, operation: Operation, owner: Owner, when: Stamp) -> None:
        self.operations += 1
        if isinstance(operation, GridOperation):
            grid = Grid(self, operation, owner, 1, operation.blocks)
            if operation.launches:
                grid.family = Family(grid, {})
            self.clock.at(when + operation.fixed, grid.arrive)
        elif isinstance(operation, CopyOperation):
            self.clock.at(when, Transfer(self.copies, operation, owner).arrive)
        elif isinstance(operation, GraphOperation):
            self.clock.at(when, GraphRun(self, operation, owner).begin)
        else:
            assert isinstance(operation, LoopOperation)
            LoopRun(self, operation, owner, when)

    def progresses(self) -> list[Progress]:
        return [*self.streams.values(), *self.marks.values()]

    def outline(self) -> Hashable:
        """A quick part of `state`."""
        return self.clock.outline(), tuple(len(queue.commands) for queue in self.queues)

    def state(self) -> Iterator[Hashable]:
        """All that decides what the card does next, with times relative to now. The long queues come last."""
        for part in (self.clock, self.grids, self.sms, self.copies, self.instruction_cache, self.runtime):
            yield part.state()
        yield tuple(one.summary() for one in self.progresses())
        for queue in self.queues:
            yield queue.state()
