"""Turns a workload's steps into what the host does: calls, at the price of its launcher, and waits."""

from collections.abc import Hashable, Sequence

from gpusim.cost.host_calls import launcher_us, mixing_us
from gpusim.cost.memory import BYTES_PER_US_AT_1_GB_S
from gpusim.engine.card_plan import CardPlan
from gpusim.engine.clock import COPIES, DRIVER, HOST_WORK, PYTHON, Stamp, delay
from gpusim.engine.host import Await, Call, HostStep, Loop
from gpusim.engine.operations import (
    COMPUTE,
    CopyOperation,
    EventOperation,
    GraphOperation,
    LoopOperation,
    Operation,
)
from gpusim.units import parse_bytes, parse_us
from gpusim.workload import (
    Copy,
    Graph,
    Host,
    Kernel,
    Launch,
    Memset,
    Readback,
    Record,
    Repeat,
    Step,
    Sync,
    Wait,
)
from gpusim.workload.steps import WHOLE_DEVICE, launched_in, streams_of


class HostPlan:
    def __init__(self, card_plan: CardPlan) -> None:
        self.card_plan, self.workload, self.profile = card_plan, card_plan.workload, card_plan.profile
        self.scales = card_plan.pricer.scales
        self.streams: dict[str, None] = {}
        self.graph_sizes: list[int] = []
        self._planned: dict[Step, list[HostStep]] = {}
        self._awaited: dict[Step, list[HostStep]] = {}
        self._launch_costs: dict[Hashable, tuple[Stamp, Stamp]] = {}

    def start(self) -> list[HostStep]:
        """A program's first call finds the host's caches cold. Recorded calls show that in their own times."""
        kernels, cold_us = self.workload.kernels.values(), self._launcher_us("cold")
        if not (cold_us and kernels) or self.workload.observed or any(one.launch_cost for one in kernels):
            return []
        return [Call("cold caches", "call", delay(PYTHON, cold_us))]

    def steps(self, steps: Sequence[Step]) -> list[HostStep]:
        plan: list[HostStep] = []
        extra_us = mixing_us(map(type, steps), self.workload.launcher, self.profile)
        mixing = {kind: Call("copy", "call", delay(PYTHON, time_us)) for kind, time_us in extra_us.items()}
        for step, following in zip(steps, [*steps[1:], None], strict=False):
            if type(step) in mixing and getattr(step, "call_cost", None) is None:
                plan.append(mixing[type(step)])
            planned: list[HostStep] | None
            if type(following) is Sync and _ends_with_download(step, following):
                planned = self._awaited.get(step) or self._awaited.setdefault(step, self._plan_awaited(step))
            elif (planned := self._planned.get(step)) is None:
                planned = self._planned[step] = self._plan(step)
            plan += planned
        return plan

    def sync(self, target: str, is_event: bool = False) -> Await:
        cost, wake_us = self._cost("sync_call", "sync"), self._launcher_us("wake")
        if target == WHOLE_DEVICE and not is_event:
            cost += self._cost("device_sync_call", "device_sync")
            wake_us += self._launcher_us("device_wake")
        return Await(target, is_event, cost, delay(PYTHON, wake_us))

    def _plan(self, step: Step) -> list[HostStep]:
        match step:
            case Launch():
                return self._launch(step)
            case Host():
                time_us = parse_us(step.time) * (self.scales.launches if step.issuing else 1)
                time_us *= self.scales.host if step.issuing or self.workload.profiled else 1
                cause = PYTHON if step.issuing and self.workload.launcher != "cuda" else HOST_WORK
                return [Call("host work", "host work", delay(cause, time_us))]
            case Sync():
                return [self.sync(step.target, step.event)]
            case Readback():
                return self._readback(step)
            case Copy():
                return self._copy(step)
            case Memset():
                return [
                    self._call(self.card_plan.operation(step), step.stream, self._cost("memset_call", "copy"))
                ]
            case Record() | Wait():
                event = EventOperation(step.event, COMPUTE, (0, 0), isinstance(step, Record))
                return [self._call(event, step.stream, self._cost("event_call", "event"))]
            case Repeat(count=0):
                return []
            case Repeat(on="host"):
                body = self.steps(step.steps)
                calls = [one for one in body if isinstance(one, Call) and one.operation is None]
                if len(calls) == len(body):
                    return [Call("host work", "host work", sum(call.cost for call in calls) * step.count)]
                return [Loop(step.count, body)]
            case Repeat(on="device"):
                # The controller takes the arguments that it hands on.
                costs = [
                    self._launch_cost(self.workload.kernels[name])[0] for name in launched_in(step.steps)
                ]
                cost = max(costs, default=self._cost("launch_call", "launch"))
                return [self._call(self.card_plan.operation(step), step.stream, cost)]
        return [self._graph(step)]

    def _plan_awaited(self, step: Step) -> list[HostStep]:
        if isinstance(step, Copy):
            return self._copy(step, awaited=True)
        # The driver hands a graph's last copy to the copy engine apart from its kernels, as if in a call of its own.
        assert isinstance(step, Graph)
        *nodes, last = step.steps
        assert isinstance(last, Copy)
        copy = self._download(parse_bytes(last.bytes))
        kernels = self._graph(Graph(nodes, step.stream))
        self.graph_sizes[-1] += 1
        return [kernels, self._call(copy, step.stream, delay(DRIVER, self.profile["copy_call"]))]

    def _download(self, size_bytes: int, bandwidth: str = "d2h_bandwidth") -> CopyOperation:
        """A copy that the host waits for. Python's calls vary too much to tell the moment at which it arrives."""
        copy = self.card_plan.transfer("d2h", size_bytes, bandwidth)
        copy.on_time = self.workload.launcher == "cuda"
        return copy

    def _call(self, operation: Operation, stream: str, cost: Stamp) -> Call:
        self.streams[stream] = None
        return Call(operation.name, "call", cost, operation, stream)

    def _launcher_us(self, what: str) -> float:
        return self.profile.numbers.get(f"{self.workload.launcher}_{what}", 0.0)

    def _cost(self, driver_part: str, launcher_part: str) -> Stamp:
        return delay(DRIVER, self.profile[driver_part]) + delay(PYTHON, self._launcher_us(launcher_part))

    def _launch(self, step: Launch) -> list[HostStep]:
        kernel = self.workload.kernels[step.kernel]
        before, after = self._launch_cost(kernel, step.dependent)
        call = self._call(self.card_plan.operation(step), step.stream, before)
        if kernel.arguments.host_arrays and self.workload.launcher == "numba":
            return [call, Await(step.stream, False, 0, after)]
        return [call]

    def _launch_cost(self, kernel: Kernel, dependent: bool = False) -> tuple[Stamp, Stamp]:
        """The host's time before the launch, and after the kernel has ended, when Numba copies host arrays back."""
        key = kernel.arguments, kernel.launch_cost, dependent
        if key not in self._launch_costs:
            self._launch_costs[key] = self._new_launch_cost(kernel, dependent)
        return self._launch_costs[key]

    def _new_launch_cost(self, kernel: Kernel, dependent: bool) -> tuple[Stamp, Stamp]:
        driver_us = self.profile["launch_call"]
        if kernel.launch_cost is None:
            python_us = launcher_us(kernel, self.workload.launcher, self.profile)
            host_arrays_us = kernel.arguments.host_arrays * self._launcher_us("host_array")
        else:
            given_us = parse_us(kernel.launch_cost) * self.scales.host * self.scales.launches
            driver_us = given_us if self.workload.launcher == "cuda" else min(given_us, driver_us)
            python_us, host_arrays_us = given_us - driver_us, 0.0
        if dependent:
            driver_us *= self.profile["dependent_call"] / (self.profile["launch_call"] or 1)
        share = self.profile["host_array_share"]
        before = delay(DRIVER, driver_us) + delay(PYTHON, python_us + host_arrays_us * share)
        return before, delay(PYTHON, host_arrays_us * (1 - share))

    def _given_cost(self, time: str, driver_part: str) -> Stamp:
        given_us = parse_us(time) * self.scales.host
        driver_us = given_us if self.workload.launcher == "cuda" else min(given_us, self.profile[driver_part])
        return delay(DRIVER, driver_us) + delay(PYTHON, given_us - driver_us)

    def _readback(self, step: Readback) -> list[HostStep]:
        copy = Copy("d2h", step.bytes, step.pinned, step.stream, call_cost=step.call_cost)
        plan = self._copy(copy, awaited=True)
        if step.return_cost is None:
            return [*plan, self.sync(step.stream)]
        return [plan[0], Await(step.stream, False, 0, self._given_cost(step.return_cost, "sync_call"))]

    def _copy(self, step: Copy, awaited: bool = False) -> list[HostStep]:
        plan, size_bytes = self.card_plan, parse_bytes(step.bytes)
        driver_part = "device_copy_call" if step.direction == "d2d" else "copy_call"
        cost = self._cost(driver_part, "copy" if step.direction == "d2h" else "upload")
        if step.call_cost is not None:
            cost = self._given_cost(step.call_cost, driver_part)
        if step.pinned and awaited:
            return [self._call(self._download(size_bytes), step.stream, cost)]
        if step.pinned or step.direction == "d2d":
            return [self._call(plan.operation(step), step.stream, cost)]
        staging = delay(DRIVER, self.profile["pageable_call"])
        if step.direction == "d2h":
            copy = self._download(size_bytes, "pageable_d2h_bandwidth")
            if step.call_cost is None:
                # The host cannot start on its own copy until the first piece has reached the staging buffer.
                first_bytes = min(size_bytes, int(self.profile["staged_download_size"]))
                copy.transfer_ps += plan.transfer("d2h", first_bytes, "d2h_bandwidth").transfer_ps
            return [self._call(copy, step.stream, cost), Await(step.stream, False, 0, staging)]
        # The host copies the data to a pinned buffer piece by piece; only the last piece is left to the card.
        staging += delay(COPIES, size_bytes / self.profile["pageable_h2d_bandwidth"] / BYTES_PER_US_AT_1_GB_S)
        last_bytes = min(size_bytes, int(self.profile["staged_copy_size"]))
        cost += staging if step.call_cost is None else 0
        call = self._call(plan.transfer("h2d", last_bytes, "h2d_bandwidth"), step.stream, cost)
        return [call] if last_bytes == size_bytes else [Await(step.stream, False, 0, 0), call]

    def _graph(self, step: Graph | Repeat) -> Call:
        operation = self.card_plan.operation(step)
        graph = operation.body if isinstance(operation, LoopOperation) else operation
        assert isinstance(graph, GraphOperation)
        self.graph_sizes.append(graph.nodes)
        cost = self._cost("graph_call", "graph") + delay(
            DRIVER, graph.nodes * self.profile["graph_call_per_node"]
        )
        return self._call(operation, step.stream, cost)


def _ends_with_download(step: Step, sync: Sync) -> bool:
    """Whether `sync` waits for a copy to the host: `step` itself, or the last node of a graph with one branch."""
    if not isinstance(step, Copy | Graph) or sync.event or sync.target not in (step.stream, WHOLE_DEVICE):
        return False
    nodes = step.steps if isinstance(step, Graph) and len(step.steps) > 1 else [step]
    return isinstance(nodes[-1], Copy) and nodes[-1].direction == "d2h" and len(streams_of(nodes)) == 1
