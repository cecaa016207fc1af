"""What differs from one of a step's launches to the next, and how."""

import math
from collections.abc import Callable, Hashable, Sequence, Set
from itertools import groupby, pairwise
from statistics import median

from gpusim.importers.scripts.buffers import Buffer, Buffers
from gpusim.importers.scripts.events import Event
from gpusim.importers.scripts.folding import Slot
from gpusim.importers.scripts.observation import Unwatched
from gpusim.workload import Change

LONGEST_CYCLE = 8
_STEP_TOLERANCE = 1e-3  # single precision, after thousands of steps


def changes_of(
    slot: Slot,
    buffers: Buffers,
    parameters: Sequence[str],
    steered: Set[int],
    is_collected: Callable[[int], bool],
    later: Unwatched | None,
) -> list[Change]:
    """`steered` has the positions of the arguments that a value which was read back can reach.

    `later` tells of the step's launches that were not recorded.
    """
    first = slot.events[0]
    kernels = (event.action.operations[0] for event in slot.events if event.action)
    shapes = {(kernel.grid, kernel.block, kernel.shared_memory) for kernel in kernels}
    changes = [Change("grid")] if len(shapes) > 1 or (later and later.rest_changed) else []
    events = [event for event in slot.events if len(event.arguments) == len(first.arguments)]
    for position, argument in enumerate(first.arguments):
        name = buffers.name(first, position, parameters[position] if position < len(parameters) else "")
        given = [event.arguments[position] for event in events]
        held = [buffers.of(event, position) for event in events]
        values, is_steered = [one.value for one in given], position in steered
        is_few = len(set(values)) <= LONGEST_CYCLE
        if len({one.layout for one in given}) > 1 or (later and position in later.reshaped):
            changes.append(Change("shape", name))
        elif is_few and later and position in later.changed and not _are_new(held, events):
            changes.append(
                Change("readback" if is_steered and argument.kind == "number" else "computed", name)
            )
        elif len(set(zip(values, held, strict=True))) == 1:
            continue
        elif argument.kind == "array" and _are_new(held, events):
            is_kept = is_collected(position)
            changes.append(Change("computed", name) if is_kept else Change("new", name, _alive(held, events)))
        elif not is_steered and (period := _period(values, slot.runs)):
            changes.append(Change("swap", name, period))
            if len(set(zip(values, held, strict=True))) > period:  # Each run of the loop has others.
                is_allocated = argument.kind == "array" and _is_allocated_since(held[-1], events[0])
                changes.append(Change("new" if is_allocated else "computed", name))
        elif (
            not is_steered
            and len(set(held)) == 1
            and argument.kind != "other"
            and is_counter(values, slot.runs)
        ):
            changes.append(Change("counter", name))
        else:
            changes.append(
                Change("readback" if is_steered and argument.kind == "number" else "computed", name)
            )
    return changes


def is_counter(values: Sequence[float], runs: int = 1) -> bool:
    """Whether values move in equal steps, but for where a run of their loop ends."""
    steps = [after - before for before, after in pairwise(values)]
    usual = median(steps) if steps else 0
    odd = sum(not math.isclose(step, usual, rel_tol=_STEP_TOLERANCE) for step in steps)
    return bool(usual) and odd < runs


def _are_new(held: Sequence[Buffer | None], events: Sequence[Event]) -> bool:
    """Whether the buffers were allocated as the loop went. The one before may have been carried over."""
    in_turn = [buffer for buffer, _ in groupby(held)]
    is_each_used_once = len(set(in_turn)) == len(in_turn) > 1
    return is_each_used_once and all(
        _is_allocated_since(one, events[0]) for one in in_turn[2:] or in_turn[1:]
    )


def _alive(held: Sequence[Buffer | None], events: Sequence[Event]) -> int:
    """How many buffers must take turns in place of new ones: all that were used since the last was allocated."""
    since = {one for one, event in zip(held, events, strict=True) if not _is_allocated_since(held[-1], event)}
    return max(2, len(since))


def _is_allocated_since(buffer: Buffer | None, event: Event) -> bool:
    return bool(buffer and buffer.allocation and buffer.allocation.start_ns > event.start_ns)


def _period(values: Sequence[Hashable], runs: int) -> int | None:
    """The length of the cycle in which values take turns. Each run of their loop may start anew, or with others."""
    if sum(one != other for one, other in pairwise(values)) < len(values) - runs:
        return None
    for period in range(2, min(LONGEST_CYCLE, len(values) // (2 * runs)) + 1):
        if sum(one != other for one, other in zip(values, values[period:], strict=False)) <= period * (
            runs - 1
        ):
            return period
    return None
