"""Turns a workload's steps into priced operations for the card."""

from collections.abc import Iterator, Sequence

from gpusim.cost.blocks import warps_per_scheduler
from gpusim.cost.memory import BYTES_PER_US_AT_1_GB_S, transfer_us
from gpusim.cost.occupancy import as_child, ceil_div
from gpusim.cost.prices import Price
from gpusim.cost.pricing import Pricer
from gpusim.engine.clock import COPIES, DEVICE_LAUNCHES, GAPS, KERNELS, PS_PER_US, Stamp, delay, picoseconds
from gpusim.engine.graph_plan import captured_graph
from gpusim.engine.instruction_cache import Code
from gpusim.engine.operations import (
    COMPUTE,
    COPY,
    WHOLE_CARD,
    Children,
    CopyOperation,
    GraphOperation,
    GridOperation,
    LoopOperation,
    Operation,
)
from gpusim.errors import GpusimError, located, shorten
from gpusim.units import parse_bytes
from gpusim.workload import Copy, Graph, Kernel, Launch, Memset, Repeat, Step
from gpusim.workload.steps import is_host_loop

MOST_NODES = 200_000
MOST_GENERATIONS = 100_000


class CardPlan:
    """`via` says how a kernel is launched: by "stream", "dependent", "graph", "dependent_graph" or "device"."""

    def __init__(self, pricer: Pricer) -> None:
        self.pricer, self.workload, self.profile = pricer, pricer.workload, pricer.profile
        self._gap_pairs: dict[tuple[str | None, str], tuple[Stamp, Stamp]] = {}
        self._kernels: dict[tuple[str, str | None, str], GridOperation] = {}
        self._tracks_code = any(
            kernel.code_size and kernel.duration is None and not kernel.stages
            for kernel in self.workload.kernels.values()
        )
        self.code: list[Code] = []
        # Of any kernel that launches children or is one.
        self.family_traffic_bytes = 0

    def operation(self, step: Step, in_graph: bool = False) -> Operation:
        if isinstance(step, Launch):
            if step.dependent:
                self.profile.require("dependent-launch")
            vias = ("graph", "dependent_graph") if in_graph else ("stream", "dependent")
            return self.kernel(step.kernel, step.stage, vias[step.dependent])
        if isinstance(step, Memset):
            price = self._fill(parse_bytes(step.bytes), "graph_memset" if in_graph else "memset_setup")
            return _grid("memset", price, self._gaps(None if in_graph else "kernel_gap"), COPIES)
        if isinstance(step, Copy) and step.direction == "d2d":
            price = self._fill(2 * parse_bytes(step.bytes), "empty_kernel")
            return self._launched("copy d2d", price, "graph" if in_graph else "stream", COPIES)
        if isinstance(step, Copy):
            return self.transfer(step.direction, parse_bytes(step.bytes), f"{step.direction}_bandwidth")
        if isinstance(step, Graph):
            return self._graph(step.steps, (0, 0) if in_graph else self._gaps("graph_gap"))
        assert isinstance(step, Repeat)
        return self._while_loop(step, in_graph) if step.on == "graph" else self._device_loop(step)

    def _gaps(self, after_kernel: str | None, after_copy: str = "kernel_handover") -> tuple[Stamp, Stamp]:
        key = after_kernel, after_copy
        if key not in self._gap_pairs:
            first_us = self.profile[after_kernel] if after_kernel else 0
            self._gap_pairs[key] = delay(GAPS, first_us), delay(GAPS, self.profile[after_copy])
        return self._gap_pairs[key]

    def transfer(self, direction: str, size_bytes: int, bandwidth: str) -> CopyOperation:
        alone_us = size_bytes / self.profile[bandwidth] / BYTES_PER_US_AT_1_GB_S
        # A small copy to the card travels with the commands, and so takes its turn among the kernels.
        is_inline = direction == "h2d" and size_bytes <= self.profile["inline_copy_size"]
        engine, handover = (COMPUTE, "inline_handover") if is_inline else (COPY, "copy_handover")
        gaps, setup = self._gaps(handover, "copy_gap"), delay(COPIES, self.profile[f"{direction}_setup"])
        return CopyOperation(
            f"copy {direction}", engine, gaps, direction == "h2d", setup, round(alone_us * PS_PER_US)
        )

    def _fill(self, traffic_bytes: int, setup: str) -> Price:
        """A memset or a copy within the card runs as a kernel."""
        card = self.profile.numbers
        work_us = transfer_us(traffic_bytes, traffic_bytes, self.profile)
        slots = int(card["sm_count"] * card["max_warps_per_sm"])
        warps = min(slots, max(1, ceil_div(traffic_bytes, card["fill_size"] * card["warp_size"])))
        return Price(card[setup], work_us, warps, slots, work_us)

    def kernel(self, name: str, stage: str | None, via: str) -> GridOperation:
        if (name, stage, via) in self._kernels:
            return self._kernels[name, stage, via]
        kernel = self.workload.launched_as(name, stage)
        is_child = via == "device"
        try:
            price = self.pricer.price(as_child(kernel, self.profile) if is_child else kernel)
        except GpusimError:
            with located(
                f"kernels.{shorten(name)}"
            ):  # Only now, since this runs for every kernel of every run.
                raise
        if is_child or kernel.children or kernel.offload:
            parts = (kernel, *map(self.workload.whole, kernel.stages))
            self.family_traffic_bytes = max(
                self.family_traffic_bytes, *(part.traffic_bytes for part in parts)
            )
        operation = self._kernels[name, stage, via] = self._launched(stage or name, price, via)
        if is_child and _may_read(kernel) and price.blocks * self.profile["max_grids"] <= price.slots:
            # Larger children wait for room on the SMs, which hides this. A short one has few loads to slow.
            operation.turnover = delay(DEVICE_LAUNCHES, min(price.work_us, self.profile["child_turnover"]))
        if self._tracks_code:
            warps = warps_per_scheduler(kernel, min(price.blocks, price.slots), self.profile)
            timed = any(self.workload.kernels[part].duration for part in (name, *kernel.stages))
            operation.code = Code(
                stage or name, parse_bytes(kernel.code_size), kernel.traffic_bytes, warps, not timed
            )
            self.code.append(operation.code)
        if kernel.children or kernel.offload:
            self._add_children(operation, name, kernel, price)
        return operation

    def _launched(self, name: str, price: Price, via: str, cause: Stamp = KERNELS) -> GridOperation:
        if via in ("stream", "device"):
            return _grid(name, price, self._gaps("kernel_gap"), cause)
        # The kernel's turn takes the place of the gap and of its fixed part, and may be shorter than that part.
        turn_us = max(0.0, self.profile[f"{via}_kernel"] + price.fixed_us - self.profile["empty_kernel"])
        gaps = delay(GAPS, max(0.0, turn_us - price.fixed_us)), self._gaps(None)[COPY]
        return _grid(
            name, price if turn_us >= price.fixed_us else price._replace(fixed_us=turn_us), gaps, cause
        )

    def _add_children(self, operation: GridOperation, name: str, kernel: Kernel, price: Price) -> None:
        self._can_launch(operation)
        for number, child in enumerate(kernel.children):
            if (child.depth or 0) > MOST_GENERATIONS:
                raise GpusimError(
                    f"children: depth {child.depth:,} is past the limit of {MOST_GENERATIONS:,}"
                )
            launched = self.kernel(child.launch, None, "device")
            operation.children.append(
                Children((name, number), launched, child.count, child.stream, child.depth)
            )
        operation.offloads_in_order = bool(kernel.offload and kernel.offload.stream == "null")
        for batch in price.offloaded:
            launched = self._launched(f"{operation.name} child", batch.price, "device")
            operation.offloaded.append((delay(KERNELS, batch.after_us), batch.grids, launched))

    def _can_launch(self, operation: GridOperation) -> None:
        self.profile.require("device-launch")
        operation.launches = True
        operation.fixed += delay(DEVICE_LAUNCHES, self.profile["launcher_setup"])

    def _one_thread(self, name: str, via: str) -> GridOperation:
        return self._launched(name, self.pricer.price(Kernel(grid=1, block=1)), via)

    def _device_loop(self, loop: Repeat) -> LoopOperation:
        controller = self._one_thread("loop controller", "device")
        self._can_launch(controller)
        launches = [step for step in unrolled(loop.steps) if isinstance(step, Launch)]
        controller.sequence = [self.kernel(step.kernel, step.stage, "device") for step in launches]
        return LoopOperation("device loop", COMPUTE, controller.gaps, controller, loop.count, pause=None)

    def _while_loop(self, loop: Repeat, in_graph: bool) -> LoopOperation:
        self.profile.require("graph-while")
        body = self._graph(loop.steps, (0, 0), last=self._one_thread("loop condition", "graph"))
        pause = delay(GAPS, self.profile["while_iteration"])
        gaps = (pause, pause) if in_graph else self._gaps("graph_gap")
        return LoopOperation("graph loop", COMPUTE, gaps, body, loop.count, pause)

    def _graph(
        self, steps: Sequence[Step], gaps: tuple[Stamp, Stamp], last: Operation | None = None
    ) -> GraphOperation:
        self.profile.require("graphs")

        def node(step: Step, follows_kernel: bool) -> Operation:
            # A memset costs more than a kernel only where it breaks a chain of them, and never in a WHILE node's body.
            if isinstance(step, Memset) and (last or not follows_kernel):
                price = self._fill(parse_bytes(step.bytes), "graph_kernel")
                return _grid("memset", price, self._gaps(None), COPIES)
            return self.operation(step, in_graph=True)

        return captured_graph(unrolled(steps), node, gaps, last)


def unrolled(steps: Sequence[Step]) -> Iterator[Step]:
    """Inside a graph or a controller, a plain loop is so many nodes or calls."""

    def size(part: Sequence[Step]) -> int:
        return sum(
            step.count * size(step.steps) if type(step) is Repeat and is_host_loop(step) else 1
            for step in part
        )

    def expand(part: Sequence[Step]) -> Iterator[Step]:
        for step in part:
            if type(step) is not Repeat or (step.count and not is_host_loop(step)):
                yield step
            elif body := list(expand(step.steps) if step.count else ()):
                yield from body * step.count

    if size(steps) > MOST_NODES:
        raise GpusimError(
            f"a graph or a device loop's body of {size(steps):,} steps is past the limit of {MOST_NODES:,}"
        )
    return expand(steps)


def _may_read(kernel: Kernel) -> bool:
    """Whether its time may hold waits for loads. A `block_time` holds whatever else runs."""
    return kernel.block_time is None and bool(parse_bytes(kernel.bytes_read) or not kernel.flops)


def _grid(name: str, price: Price, gaps: tuple[Stamp, Stamp], cause: Stamp) -> GridOperation:
    waves = ceil_div(price.blocks, price.slots)
    wave_ps, rest_ps = divmod(round(price.work_us * PS_PER_US), waves)
    fixed, wave = (
        delay(cause, price.fixed_us) + cause * rest_ps,
        cause * wave_ps + delay(GAPS, price.barriers_us),
    )
    busy_ps = min(wave_ps // min(price.blocks, price.slots), int(price.busy_us * PS_PER_US / price.blocks))
    return GridOperation(
        name,
        COMPUTE,
        gaps,
        kind="kernel" if cause == KERNELS else "copy",
        fixed=fixed,
        wave=wave,
        blocks=price.blocks,
        slots=price.slots,
        block_room=WHOLE_CARD // price.slots,
        block_busy=cause * busy_ps,
        time_alone=fixed + wave * waves,
        wave_ps=picoseconds(wave),
        block_load=busy_ps / picoseconds(wave) if busy_ps else 0.0,
    )
