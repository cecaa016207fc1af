"""Chooses the launches to instrument: a few for each step, each with those that lead up to it."""

from collections.abc import Sequence
from itertools import product

from msgspec import Struct

from gpusim.importers.scripts.folding import Slot, fold, slots_in
from gpusim.importers.scripts.nesting import events_in
from gpusim.importers.scripts.observation import Watch
from gpusim.importers.scripts.region import Part

_FURTHEST_BACK = 24
_MOST_LAUNCHES = 400
# Data changes as a program runs, so a step is watched in the middle, early and late.
_SHARES = (0.5, 0.0, 0.9)
# A step whose long launches take this many times as long as its short ones is watched all along its course.
_VARYING_RATIO, _MORE_SHARES = 2, [number / 16 for number in range(16)]


class Wanted(Struct, frozen=True, array_like=True):
    name: str
    duration_s: float


def first_compared(numbers: Sequence[int], lowest: int) -> dict[int, int]:
    """For each of a step's launches, the earliest that it is compared with: its own last one, if that is near."""
    return {
        number: max(before, number - _FURTHEST_BACK)
        for before, number in zip([lowest, *numbers], numbers, strict=False)
    }


def _varies(slot: Slot) -> bool:
    durations_ns = sorted(one.card_ns for one in slot.events[1:])
    tenth = len(durations_ns) // 10
    return bool(durations_ns) and durations_ns[-1 - tenth] > _VARYING_RATIO * durations_ns[tenth]


def choose_launches(parts: Sequence[Part], watch: Watch) -> dict[int, Wanted]:
    """By number."""
    launches = {event.number: event for part in parts for event in events_in(part.items) if event.number >= 0}
    slots = [slot for part in parts for slot in slots_in(fold(part.items)) if slot.events[0].number >= 0]
    steps = [
        list(first_compared([one.number for one in slot.events], min(launches)).items()) for slot in slots
    ]
    numbers: set[int] = set()
    varying = [windows for slot, windows in zip(slots, steps, strict=True) if _varies(slot)]
    for share, windows in (*product(_SHARES, steps), *product(_MORE_SHARES, varying)):
        last, first = windows[min(max(1, int(share * len(windows))), len(windows) - 1)]
        if len(numbers) < _MOST_LAUNCHES:
            numbers.update(range(first, last + 1))
    return {
        number: Wanted(watch.kernels[event.visit.kernel].name, event.card_ns / 1e9)
        for number, event in launches.items()
        if number in numbers
    }
