"""Each timed form of a real uneven loop, beside the kernels by which a user's workload would describe it."""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from msgspec.structs import replace

from calibration.benchmarks import uneven_rows
from calibration.benchmarks.recursions import CROWDING_BLOCK, CROWDS
from calibration.benchmarks.uneven_rows import (
    BODIES,
    DISTRIBUTIONS,
    NOT_SUMMED,
    PLAIN,
    SEEN_BODIES,
    Form,
    series_name,
)
from gpusim.units import parse_bytes, time_text
from gpusim.workload import Arguments, Child, ItemArray, ItemLoop, Items, Kernel, Offload, sharing
from gpusim.workload.kernels import ITEM_ACCESSES

SPAN_OF_NOTHING = "span of nothing"
# How the host pauses, for how many milliseconds, and the launches that follow.
PAUSES = list(product(("sleeping", "computing", "waiting"), (0.3, 1, 3, 10, 30), (1, 3)))
_WARP = 32
Series = Mapping[str, Sequence[float]]
# A name, the kernels that were timed, and their samples.
Part = tuple[str, list[Kernel], list[float]]


class Timed(NamedTuple):
    """`card_us` is the time of the form's launches on the card. `wall_us` also has Numba's calls, and the last sync.

    `durations_us` holds those of each kernel under the profiler, for the forms that were profiled.
    """

    distribution: str
    body: str
    form: Form
    plain: Kernel
    card_us: list[float]
    wall_us: list[float]
    durations_us: list[Sequence[float]]

    @property
    def name(self) -> str:
        return series_name(self.distribution, self.body, self.form)

    @property
    def is_seen(self) -> bool:
        rows = DISTRIBUTIONS.get(self.distribution)
        return bool(rows and rows.is_seen) and self.body in SEEN_BODIES

    def uncounted(self) -> "Timed":
        """As it is known from a profiler and typed-in row lengths, with no count of an item's instructions."""
        assert self.plain.loop
        return self._replace(
            plain=replace(self.plain, loop=ItemLoop(kind=self.plain.loop.kind, active=self.plain.loop.active))
        )

    def kernels(self) -> list[Kernel]:
        name, options = self.form
        if name == "spread":
            return [sharing.spread(self.plain, _WARP if options["over"] == "warp" else sharing.BLOCK_THREADS)]
        if name == "work-list":
            return list(sharing.with_list(self.plain, **options).values())
        if name == "flatten":
            return list(sharing.flattened(self.plain).values())
        return [sharing.offloading(self.plain, Offload(**options)) if options else self.plain]


def after_a_pause(launches: int, how: str, pause_ms: float) -> str:
    return f"{launches} launches from Numba and a sync, after {how} for {pause_ms} ms"


def extras_after_pauses_us(series: Series) -> Iterator[float]:
    """For each kind of pause, how much longer the launches usually take after it."""
    for how, pause_ms, launches in PAUSES:
        warm_us, cold_us = (series.get(after_a_pause(launches, how, one)) for one in (0, pause_ms))
        if warm_us and cold_us:
            yield statistics.median(cold_us) - statistics.median(warm_us)


def crowds(series: Series) -> Iterator[Part]:
    """Each parent and its child, which is known by its duration when it runs alone."""
    for one in CROWDS:
        if durations_us := series.get(f"{one}: duration"):
            grid, duration = -(-one.children // CROWDING_BLOCK), time_text(statistics.median(durations_us))
            parent = Kernel(grid=grid, block=CROWDING_BLOCK, children=[Child("worker", one.children)])
            read_bytes, flops = 4 * one.steps * one.reads, 2 * one.steps * sharing.BLOCK_THREADS
            child = Kernel(
                grid=1, block=sharing.BLOCK_THREADS, duration=duration, bytes_read=read_bytes, flops=flops
            )
            nothing_us = statistics.median(series[SPAN_OF_NOTHING])
            yield str(one), [parent, child], [span_us - nothing_us for span_us in series[str(one)]]


@cache
def _items(distribution: str) -> Items:
    return Items(uneven_rows.lengths(distribution))


def timed_forms(
    series: Series, skipped: Mapping[str, str], distributions: Iterable[str] = DISTRIBUTIONS
) -> Iterator[Timed]:
    """Those that were measured, and gave the plain form's result."""
    for distribution in distributions:
        for body in BODIES:
            if (plain := _plain(distribution, body, series)) is None:
                continue
            nothing_us = statistics.median(series[SPAN_OF_NOTHING])
            for form in uneven_rows.forms(distribution):
                name = series_name(distribution, body, form)
                if name in series and name not in skipped:
                    card_us = [span_us - nothing_us for span_us in series[name]]
                    parts = [
                        series[key] for number in range(3) if (key := f"{name}, duration {number}") in series
                    ]
                    yield Timed(
                        distribution, body, form, plain, card_us, list(series[f"{name}, from Numba"]), parts
                    )


def loop_facts(loop: ItemLoop) -> dict[str, list[float]]:
    """A loop as series of numbers, which `_loop` reads."""
    arrays = (
        (one.accesses, one.sectors, parse_bytes(one.size), ITEM_ACCESSES.index(one.access))
        for one in loop.accessed
    )
    return {
        "instructions": [loop.instructions],
        "loads": [loop.fetches],
        "divergence": [loop.divergence],
        "together": [loop.together],
        "arrays": [number for array in arrays for number in array],
    }


def _loop(distribution: str, body: str, series: Series) -> ItemLoop:
    def fact(name: str, *default: float) -> Sequence[float]:
        return series.get(series_name(distribution, body, name), default)

    numbers = fact("arrays")
    arrays = zip(*(numbers[column::4] for column in range(4)), strict=False)
    return ItemLoop(
        kind="independent" if body in NOT_SUMMED else "summed",
        instructions=fact("instructions")[0],
        fetches=fact("loads")[0],
        divergence=fact("divergence", 1)[0],
        together=fact("together", 1)[0],
        accessed=[
            ItemArray(accesses, sectors, round(size), ITEM_ACCESSES[round(access)])
            for accesses, sectors, size, access in arrays
        ],
    )


def _plain(distribution: str, body: str, series: Series) -> Kernel | None:
    facts = ("registers", "bytes_read", "bytes_written", "instructions", "loads", f"{PLAIN}, duration 0")
    names = [series_name(distribution, body, fact) for fact in facts]
    if not all(series.get(name) for name in names):
        return None
    registers, read, written, _, _, duration_us = (statistics.median(series[one]) for one in names)
    return Kernel(
        block=sharing.BLOCK_THREADS,
        registers=round(registers),
        arguments=Arguments(arrays=5),
        duration=time_text(duration_us),
        bytes_read=round(read),
        bytes_written=round(written),
        items=_items(distribution),
        loop=_loop(distribution, body, series),
    )
