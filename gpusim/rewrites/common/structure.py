"""Finding and changing the parts of a program that rewrites act on."""

from collections.abc import Callable, Container, Iterator, Sequence
from itertools import chain
from typing import TypeVar

from msgspec.structs import astuple, replace

from gpusim.units import parse_us
from gpusim.workload import (
    Arguments,
    Copy,
    Graph,
    Host,
    Kernel,
    Launch,
    Memset,
    Readback,
    Repeat,
    Step,
    Sync,
    Workload,
)
from gpusim.workload.steps import WHOLE_DEVICE, counted, distinct, is_host_loop, walk

Steps = Sequence[Step]
_Answer = TypeVar("_Answer")


def is_wait(step: Step) -> bool:
    """Whether the host waits here on purpose."""
    return isinstance(step, Readback | Sync) or (
        isinstance(step, Copy) and step.direction == "d2h" and not step.pinned
    )


def holds_wait(steps: Steps) -> bool:
    return any(map(is_wait, distinct(steps)))


def holds_card_work(steps: Steps) -> bool:
    return any(not (isinstance(step, Host) or is_wait(step) or is_host_loop(step)) for step in walk(steps))


def launches_in(steps: Steps) -> list[Launch]:
    return [step for step in walk(steps) if type(step) is Launch]


def count_nodes(steps: Steps) -> int:
    """The launches, memsets and copies that run, which a graph would hold as nodes."""
    return sum(
        times
        for step, times in counted(steps)
        if isinstance(step, Launch | Copy | Memset) and not is_wait(step)
    )


def map_steps(steps: Steps, change: Callable[[Step], Steps]) -> list[Step]:
    """Changes every step at any depth, a loop's or a graph's contents before it. One left empty goes.

    `change` is asked only once about the equal steps of a list.
    """

    def changed(step: Step) -> Steps:
        if not isinstance(step, Repeat | Graph):
            return change(step)
        inner = map_steps(step.steps, change)
        return change(replace(step, steps=inner)) if inner else []

    return list(chain.from_iterable(map_once(changed, steps)))


def map_once(question: Callable[[Step], _Answer], steps: Steps) -> Iterator[_Answer]:
    """The answer for each step, worked out once for equal ones."""
    answers = {step: question(step) for step in dict.fromkeys(steps)}
    return map(answers.__getitem__, steps)


def map_lists(
    steps: Steps, change: Callable[[Steps, Step | None], Steps], owner: Step | None = None
) -> Steps:
    """Changes every list of steps, given the loop or graph that holds it."""
    inner = [
        replace(step, steps=map_lists(step.steps, change, step))
        if type(step) is Repeat or type(step) is Graph
        else step
        for step in steps
    ]
    return change(inner, owner)


def repeated(count: int, steps: Steps, independent: bool = False) -> list[Step]:
    if not count or not steps:
        return []
    return list(steps) if count == 1 else [Repeat(count, steps, independent)]


def on_stream(steps: Steps, stream_for: Callable[[str], str]) -> list[Step]:
    """The same host calls on other streams. What a graph has captured keeps its branches."""

    def moved(step: Step) -> Step:
        if isinstance(step, Repeat) and is_host_loop(step):
            return replace(step, steps=on_stream(step.steps, stream_for))
        if isinstance(step, Sync):
            return (
                step
                if step.event or step.target == WHOLE_DEVICE
                else replace(step, target=stream_for(step.target))
            )
        return step if isinstance(step, Host) else replace(step, stream=stream_for(step.stream))

    return list(map_once(moved, steps))


def new_name(wanted: str, taken: Container[str]) -> str:
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted} {number}"
    return name


def is_simple(kernel: Kernel) -> bool:
    """Whether a kernel can become a stage of another."""
    return not (kernel.library or kernel.children or kernel.offload or kernel.share)


def joined_kernel(workload: Workload, names: Sequence[str], joined: str = "sequence") -> Kernel:
    """Neighbours mostly pass the same arrays, so the merged kernel takes as many as any one of them did."""
    parts = [workload.kernels[name] for name in dict.fromkeys(names)]
    arguments = Arguments(*map(max, zip(*(astuple(part.arguments) for part in parts), strict=True)))
    cost = max((part.launch_cost for part in parts if part.launch_cost), key=parse_us, default=None)
    return Kernel(stages=names, joined=joined, arguments=arguments, launch_cost=cost)
