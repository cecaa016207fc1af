"""What makes a workload sound, whatever the card. One built in Python gets the same messages as a file."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gpusim.errors import GpusimError, located, shorten, unknown
from gpusim.units import parse_bytes, parse_us
from gpusim.workload.fields import check_fields, one_of, table_of
from gpusim.workload.kernels import Kernel, Share
from gpusim.workload.program import Workload
from gpusim.workload.steps import (
    MAIN_STREAM,
    WHOLE_DEVICE,
    Copy,
    Graph,
    Host,
    Launch,
    Memset,
    Readback,
    Record,
    Repeat,
    Step,
    Sync,
    Wait,
    is_host_loop,
    is_pageable_copy,
)

DEEPEST_NESTING = 32
NESTED_TOO_DEEPLY = f"steps: loops and graphs nest deeper than the limit of {DEEPEST_NESTING}"
_ORDER_FREE = (Launch, Host, Copy, Memset, Readback)


def check_measured(measured: str | None, place: str = "measured") -> None:
    with located(place):
        if measured is not None and not parse_us(str(measured)):
            raise GpusimError("must be more than zero")


def check(workload: Workload) -> None:
    """Raises one error, naming the place and the cause, unless the workload is sound."""
    check_fields(workload)
    check_measured(workload.measured)
    for name, kernel in workload.kernels.items():
        if not isinstance(name, str):
            raise GpusimError(f"kernels: a kernel's name must be text, not {shorten(repr(name))}")
        with located(f"kernels.{shorten(name)}"):
            table_of(Kernel)(kernel)
    for name, kernel in workload.kernels.items():
        with located(f"kernels.{shorten(name)}"):
            _check_shape(kernel)
            _check_cost(kernel)
            _check_references(kernel, workload)
            if kernel.timed_as is not None:
                with located("timed_as"):
                    _check_timed(kernel.timed_as, workload)
    _check_cycles(workload)
    if not workload.steps:
        raise GpusimError('there are no steps; add at least one, such as launch = "NAME" under [[steps]]')
    _StepCheck(workload.kernels).program(workload.steps)


def _check_shape(kernel: Kernel) -> None:
    if kernel.share and kernel.share.by in ("pieces", "items"):
        if kernel.grid is None:
            raise GpusimError(f'a kernel that shares by "{kernel.share.by}" needs a grid')
    elif kernel.items is not None and kernel.grid is not None:
        raise GpusimError("items set the number of threads, so leave grid out")
    if kernel.items is None and kernel.grid is None and not kernel.stages:
        raise GpusimError("grid is missing")
    if kernel.block is None and not kernel.stages:
        raise GpusimError("block is missing")


def _check_timed(timed: Kernel, workload: Workload) -> None:
    if timed.timed_as is not None:
        raise GpusimError("cannot have a timed_as of its own")
    _check_shape(timed)
    for name in timed.stages:
        if name not in workload.kernels:
            raise GpusimError(f"stages: {unknown('kernel', name, workload.kernels)}")


def _check_cost(kernel: Kernel) -> None:
    if kernel.items is not None:
        counts = kernel.traffic_bytes or kernel.flops or (kernel.loop and kernel.loop.instructions)
        if kernel.item_time is None and kernel.duration is None and not counts:
            raise GpusimError(
                "items need a cost: give duration, item_time, or bytes_read, bytes_written and flops"
            )
        if kernel.loop and not 0 < kernel.loop.active <= 1:
            raise GpusimError("loop: active: must be above 0, and at most 1")
        if kernel.stages or kernel.children:
            raise GpusimError("a kernel with items can have neither stages nor children; use offload")
    elif kernel.offload or kernel.item_time:
        raise GpusimError("offload and item_time need items")
    if kernel.share:
        _check_share(kernel, kernel.share)
    if kernel.joined != "sequence" and not kernel.stages:
        raise GpusimError("joined needs stages")
    if kernel.passes > 1 and (not kernel.stages or kernel.joined == "switch"):
        raise GpusimError("passes need stages that are joined in sequence or by a barrier")
    if kernel.fetches + kernel.branches > kernel.instructions:
        raise GpusimError("fetches and branches are among the instructions, so cannot outnumber them")
    if kernel.inlined and kernel.called:
        raise GpusimError("give inlined or called, not both")
    function = kernel.inlined or kernel.called
    if function:
        needed = parse_bytes(function.size) * (function.sites if kernel.inlined else 1)
        if not 0 < needed <= parse_bytes(kernel.code_size) and kernel.binary is None:
            raise GpusimError(f"the function takes {needed} bytes, which must be a part of code_size")
    if kernel.offload and isinstance(kernel.offload.block, tuple):
        raise GpusimError("offload: block: must be one number")
    if kernel.offload:
        with located("offload: stream"):
            one_of("fire-and-forget", "null")(kernel.offload.stream)


def _check_share(kernel: Kernel, share: Share) -> None:
    if kernel.items is None or kernel.offload:
        raise GpusimError("share needs items, and cannot go with offload")
    if share.threads > 1 and share.by != "group":
        raise GpusimError('share: threads only goes with by = "group"')
    if kernel.threads_per_block % share.threads:
        raise GpusimError(
            f"share: a block of {kernel.threads_per_block} is no multiple of {share.threads} threads"
        )


def _check_references(kernel: Kernel, workload: Workload) -> None:
    for key, names in (("stages", kernel.stages), ("children", [child.launch for child in kernel.children])):
        for name in names:
            with located(key):
                if name not in workload.kernels:
                    raise unknown("kernel", name, workload.kernels)
                if workload.kernels[name].joined == "switch":
                    raise GpusimError(f"'{shorten(name)}' has a switch, so only a step can launch it")
    for child in kernel.children:
        with located("children: stream"):
            one_of("fire-and-forget", "tail", "null")(child.stream)
        if workload.kernels[child.launch].library:
            raise GpusimError(
                f"children: the library kernel '{shorten(child.launch)}' needs the host to launch it"
            )
    for stage in (workload.kernels[name] for name in kernel.stages):
        if stage.children or stage.offload:
            raise GpusimError("stages: a stage cannot launch children; give them to this kernel")


def _check_cycles(workload: Workload) -> None:
    heights: dict[str, int] = {}

    def height(name: str, path: tuple[str, ...]) -> int:
        if name in path:
            circle = " -> ".join(shorten(part) for part in (*path[path.index(name) :], name))
            is_child = any(child.launch == name for child in workload.kernels[path[-1]].children)
            cause = "children recurse without end; give a depth" if is_child else "stages include themselves"
            raise GpusimError(f"kernels.{shorten(name)}: {cause} ({circle})")
        if name not in heights and len(path) <= DEEPEST_NESTING:
            kernel = workload.kernels[name]
            below = [*kernel.stages, *(child.launch for child in kernel.children if child.depth is None)]
            below += kernel.timed_as.stages if kernel.timed_as else ()
            heights[name] = 1 + max((height(part, (*path, name)) for part in below), default=0)
        if len(path) + heights.get(name, 1) > DEEPEST_NESTING:
            raise GpusimError(f"kernels.{shorten(name)}: nested deeper than the limit of {DEEPEST_NESTING}")
        return heights[name]

    for name in workload.kernels:
        height(name, ())


class _StepCheck:
    """One pass over the steps in program order. `driver` is what runs them: the host, a graph or the device."""

    def __init__(self, kernels: Mapping[str, Kernel]) -> None:
        self.kernels = kernels
        self.streams = {MAIN_STREAM, WHOLE_DEVICE}
        self.synced: dict[str, str] = {}
        # A long trace repeats a few steps, so each is checked once.
        self.sound: dict[str, set[Step]] = defaultdict(set)

    def program(self, steps: Sequence[Step]) -> None:
        self._own_events(steps, "steps", "host", 0)
        for stream, place in self.synced.items():
            if stream not in self.streams:
                raise GpusimError(f"{place}: {unknown('stream', stream, sorted(self.streams))}")

    def _own_events(self, steps: Sequence[Step], place: str, driver: str, depth: int) -> None:
        """The program, or a graph or loop that the card runs: none of them sees another's events."""
        recorded: set[str] = set()
        for event, at in self._sequence(steps, place, driver, depth, recorded).items():
            if event in recorded:
                cause = "it is recorded only later"
            else:
                cause = "nothing records it" + ("" if driver == "host" else " inside this graph")
                cause += f" ({unknown('event', event, sorted(recorded))})" if recorded else ""
            raise GpusimError(f"{at}: the wait for '{shorten(event)}' would deadlock: {cause}")

    def _sequence(
        self, steps: Sequence[Step], place: str, driver: str, depth: int, recorded: set[str]
    ) -> dict[str, str]:
        """Adds to `recorded`. Returns the events that are waited for before any record, and where."""
        if depth > DEEPEST_NESTING:
            raise GpusimError(NESTED_TOO_DEEPLY)
        early: dict[str, str] = {}
        sound = self.sound[driver]
        for number, step in enumerate(steps, 1):
            try:
                if isinstance(step, _ORDER_FREE) and step in sound:
                    continue
            except TypeError:
                pass  # It holds a list or a table, which the check below reports.
            at = f"{place}[{number}]"
            with located(at):
                _check_step(step, self.kernels)
                _check_driver(step, driver, self.kernels)
            if not is_host_loop(step):
                self.streams.add(getattr(step, "stream", MAIN_STREAM))
            match step:
                case Repeat(on="host"):
                    inside = self._sequence(step.steps, f"{at}.steps", driver, depth + 1, recorded)
                    for event, first in inside.items():
                        # A wait may refer to the iteration before.
                        if step.count == 1 or event not in recorded:
                            early.setdefault(event, first)
                case Repeat():
                    self._own_events(step.steps, f"{at}.steps", step.on, depth + 1)
                case Graph():
                    self._own_events(step.steps, f"{at}.graph", "graph", depth + 1)
                case Record():
                    recorded.add(step.event)
                case Wait(event=event) | Sync(target=event, event=True):
                    if event not in recorded:
                        early.setdefault(event, at)
                case Sync():
                    self.synced.setdefault(step.target, at)
                case _:
                    sound.add(step)
        return early


def _check_step(step: Step, kernels: Mapping[str, Kernel]) -> None:
    if not isinstance(step, Step):
        raise GpusimError(f"{shorten(repr(step))} is not a step")
    check_fields(step)
    if getattr(step, "stream", None) == WHOLE_DEVICE:
        raise GpusimError(f"stream: '{WHOLE_DEVICE}' stands for every stream; choose another name")
    if isinstance(step, Repeat | Graph) and not step.steps:
        raise GpusimError("there are no steps inside")
    if isinstance(step, Launch):
        if step.kernel not in kernels:
            raise unknown("kernel", step.kernel, kernels)
        for need in step.needs or ():
            if need.kernel not in kernels:
                raise GpusimError(f"needs: {unknown('kernel', need.kernel, kernels)}")
        kernel = kernels[step.kernel]
        stages = kernel.stages if kernel.joined == "switch" else ()
        if step.stage is None and stages:
            raise GpusimError(f"'{shorten(step.kernel)}' has a switch, so its launch must name a stage")
        if step.stage is not None and step.stage not in stages:
            raise unknown("switch stage", step.stage, stages)


def _check_driver(step: Step, driver: str, kernels: Mapping[str, Kernel]) -> None:
    if driver == "host":
        return
    inside = "a graph" if driver == "graph" else "a loop on the device"
    if isinstance(step, Readback | Sync | Host) or is_pageable_copy(step):
        what = "a pageable copy" if isinstance(step, Copy) else step.__struct_encode_fields__[0]
        raise GpusimError(f"{what} needs the host, so it cannot be inside {inside}")
    if driver == "device":
        if not (isinstance(step, Launch) or is_host_loop(step)):
            raise GpusimError(f"{inside} can hold only launches and plain loops of them")
        if isinstance(step, Launch) and kernels[step.kernel].library:
            raise GpusimError(
                f"the library kernel '{shorten(step.kernel)}' cannot be launched from the device"
            )
    elif isinstance(step, Repeat) and step.on == "device":
        raise GpusimError(f"a loop on the device cannot be inside {inside}")
