"""Times the forms of one loop body, or one other kind of benchmark, in a process that has the card to itself."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from unittest import mock

import numpy as np
from cuda.bindings import driver
from numba import cuda
from numba.cuda.dispatcher import _Kernel

from calibration.benchmarks import uneven_rows
from calibration.benchmarks.device_launches import ordered_fans
from calibration.benchmarks.recursions import CROWDING_BLOCK, CROWDS, RECURSIONS
from calibration.benchmarks.uneven_rows import DISTRIBUTIONS, PLAIN, Form, series_name
from calibration.benchmarks.uneven_samples import PAUSES, SPAN_OF_NOTHING, after_a_pause, loop_facts
from calibration.fitting.measurements import Line, Series, Skipped, Timing, definition
from calibration.programs import recursion, row_children, row_forms
from calibration.programs.program import THREADS, Run
from calibration.recording.activity import capture
from calibration.recording.instrumenting.watcher import Watcher
from calibration.runner.mockup import Mockup, Runner
from calibration.runtime import (
    FIRE_AND_FORGET,
    compiled,
    declare_launch,
    link_children,
    pending_launch_limit,
    set_pending_launch_limit,
)
from calibration.runtime.driver import Array, checked, handle_of
from calibration.uneven.bodies import BODIES
from gpusim.importers.scripts.kernel_facts import LaunchFacts
from gpusim.importers.scripts.loop_items import item_loop

ROUNDS = 5
_HOLD_US = 400
# A form is timed up to three times, but not again once it has taken this long.
_REPEATS, _ENOUGH_US = 3, 2500
_CHECKED_ENTRIES = 100_000
_WATCHING_S, _LONGEST_WATCHED_ROW = 100, 1024


@cuda.jit
def _hold(time_us: int) -> None:
    for _ in range(time_us // 10):
        cuda.nanosleep(10_000)


@cuda.jit
def _spoil(y: Array, values: Array, entries: int) -> None:
    for place in range(cuda.grid(1), y.size, cuda.gridsize(1)):
        y[place] = -1
    for place in range(cuda.grid(1), entries, cuda.gridsize(1)):
        values[place] = -1


@cuda.jit
def _compare(found: Array, expected: Array, differences: Array) -> None:
    """Summed one after another in single precision, a giant row is off by parts in a thousand."""
    for place in range(cuda.grid(1), expected.size, cuda.gridsize(1)):
        if not abs(found[place] - expected[place]) <= 1e-4 + 0.01 * abs(expected[place]):
            differences[0] = 1


def _samples_us(time_us: Callable[[], float]) -> list[float]:
    found = [time_us()]
    while len(found) < _REPEATS and sum(found) < _ENOUGH_US:
        found.append(time_us())
    return found


class CardClock:
    """Times work that is queued behind a long kernel, so that the host's speed plays no part."""

    def __init__(self) -> None:
        self.stream = cuda.stream()
        self._events = [checked(driver.cuEventCreate(0)) for _ in range(2)]

    def span_us(self, run: Run) -> float:
        _hold[1, 1, self.stream](_HOLD_US)
        checked(driver.cuEventRecord(self._events[0], handle_of(self.stream)))
        run()
        checked(driver.cuEventRecord(self._events[1], handle_of(self.stream)))
        self.stream.synchronize()
        return round(1000 * float(checked(driver.cuEventElapsedTime(*self._events))), 2)


def _wall_us(run: Run) -> float:
    start_ns = time.perf_counter_ns()
    run()
    cuda.synchronize()
    return (time.perf_counter_ns() - start_ns) / 1000


def _durations_us(run: Run) -> list[list[float]]:
    """For each kernel that `run` launches, its durations under the profiler."""
    times = len(_samples_us(partial(_wall_us, run)))
    with capture() as captured:
        for _ in range(times):
            run()
        cuda.synchronize()
    durations_us = [(kernel.end_ns - kernel.start_ns) / 1000 for kernel in captured.kernels]
    kernels = len(durations_us) // times
    return [durations_us[number::kernels] for number in range(kernels)]


def _watched(watcher: Watcher, run: Run, number: int) -> LaunchFacts:
    found, launch = [], partial(watcher.launch, number=number)
    with mock.patch.object(_Kernel, "launch", lambda *all: found.append(launch(*all))):
        run()
    watcher.forget()
    return found[0]


@cache
def _entries(body: str) -> tuple[Array, Array, Array]:
    """Columns, values and x, with enough entries for every distribution."""
    loop, table = BODIES[body]
    most, random = (
        max(int(uneven_rows.lengths(name).sum()) for name in DISTRIBUTIONS),
        np.random.default_rng(0),
    )
    columns = random.integers(table, size=most, dtype=np.int32)
    values, x = (random.random(size).astype(str(loop.real)) for size in (most, table))
    return cuda.to_device(columns), cuda.to_device(values), cuda.to_device(x)


class _Rows:
    def __init__(self, lengths: Array, body: str, stream: object) -> None:
        self.lengths, self.loop, self.stream = lengths, BODIES[body].loop, stream
        starts = cuda.to_device(np.concatenate([[0], lengths.cumsum()]))
        self.arrays = starts, *_entries(body), cuda.device_array(len(lengths), np.dtype(str(self.loop.real)))
        self._expected: Array = None
        self._differences = cuda.to_device(np.zeros(1, np.int32))

    def agrees(self, run: Run) -> bool:
        """Whether a form gives the result of the first that was run."""
        *_, values, _, y = self.arrays
        stored = 0 if self.loop.is_summed else min(_CHECKED_ENTRIES, int(self.lengths.sum()))
        _spoil[256, 256, self.stream](y, values, stored)
        run()
        cuda.synchronize()
        found = values[:stored] if stored else y
        if self._expected is None:
            self._expected = cuda.to_device(found.copy_to_host())
        self._differences[0] = 0
        _compare[256, 256](found, self._expected, self._differences)
        return not self._differences[0]


def _in_short_rows(lengths: Array) -> Array:
    """The same items. Watching a giant row takes seconds, and shows nothing more of an item."""
    ends = lengths.cumsum()
    cuts = np.arange(_LONGEST_WATCHED_ROW, ends[-1], _LONGEST_WATCHED_ROW)
    cuts = cuts[lengths[np.searchsorted(ends, cuts)] > _LONGEST_WATCHED_ROW]
    return np.diff(np.sort(np.concatenate([ends, cuts])), prepend=0)


@dataclass
class _Timed:
    name: Callable[[object], str]
    rows: _Rows
    form: Form
    run: Run
    limit: int


def _prepared(name: Callable[[object], str], rows: _Rows, form: Form) -> _Timed:
    makers: dict[str, Callable[..., Run]] = {
        "plain": row_forms.plain,
        "spread": row_forms.spread,
        "work-list": row_forms.work_list,
        "flatten": row_forms.flatten,
        "device-children": row_children.children,
    }
    options, children = form.options, 0
    if form.name == "device-children":
        children = row_children.count_children(rows, options["threshold"], options.get("aggregate", ""))
    make = row_children.aggregated_children if "aggregate" in options else makers[form.name]
    return _Timed(name, rows, form, make(rows.loop, rows, **options), pending_launch_limit(children))


class LoopBench:
    """Compiles all the forms of one body. `measure` then needs the card to itself."""

    def __init__(self, body: str, distributions: list[str], with_children: bool) -> None:
        self.body, self.clock, self.timed = body, CardClock(), []
        for name in distributions:
            rows = _Rows(uneven_rows.lengths(name), body, self.clock.stream)
            self.timed += [
                _prepared(partial(series_name, name, body), rows, form)
                for form in uneven_rows.forms(name, with_children)
            ]
        self.timed.sort(key=lambda one: one.limit)
        few = _Rows(np.arange(64), body, self.clock.stream)
        for form in {
            (one.form.name, *one.form.options, one.form.options.get("over")): one.form for one in self.timed
        }.values():
            few.agrees(_prepared(str, few, form).run)
        self.clock.span_us(lambda: None)

    def watch(self) -> Iterator[Line]:
        """What `gpusim study` would see of the plain forms."""
        watcher = Watcher(most_s=_WATCHING_S)
        for number, one in enumerate(one for one in self.timed if one.form == PLAIN):
            rows = _Rows(_in_short_rows(one.rows.lengths), self.body, self.clock.stream)
            launch = _watched(watcher, row_forms.plain(rows.loop, rows), number)
            if launch.unknown:
                yield Skipped(one.name("facts"), launch.unknown)
                continue
            facts = {
                "items": [launch.loops[0].trips.total],
                "registers": [compiled(row_forms.thread_a_row(rows.loop), *rows.arrays).regs_per_thread],
                "bytes_read": [sum(use.bytes_read for use in launch.arrays)],
                "bytes_written": [sum(use.bytes_written for use in launch.arrays)],
                **loop_facts(item_loop(launch, 0)),
            }
            yield from (Series(one.name(fact), list(map(float, values))) for fact, values in facts.items())

    def measure(self) -> Iterator[Line]:
        yield Series(SPAN_OF_NOTHING, [self.clock.span_us(lambda: None) for _ in range(ROUNDS)])
        for one in self.timed:
            set_pending_launch_limit(one.limit)
            if not one.rows.agrees(one.run):
                yield Skipped(one.name(one.form), "its result differs from the plain form's")
            yield Series(one.name(one.form), _samples_us(partial(self.clock.span_us, one.run)))
            yield Series(one.name(f"{one.form}, from Numba"), _samples_us(partial(_wall_us, one.run)))
        set_pending_launch_limit(pending_launch_limit(0))

    def profile(self) -> Iterator[Line]:
        """Last, since a profiler slows the host even after it has stopped."""
        for one in self.timed:
            if one.form.name in ("plain", "work-list"):
                for number, durations_us in enumerate(_durations_us(one.run)):
                    yield Series(one.name(f"{one.form}, duration {number}"), durations_us)


class RecursionBench:
    def __init__(self) -> None:
        self.forests = {
            one: recursion.Forest(getattr(recursion, one.visit), one.roots, one.size, one.steps)
            for one in RECURSIONS
        }
        self.runs = {
            one: {"children": recursion.device_children(forest), "host": recursion.host_children(forest)}
            for one, forest in self.forests.items()
        }
        for one, runs in self.runs.items():
            _wall_us(runs["host"])
            if sum(self.forests[one].generations) < pending_launch_limit(0):
                _wall_us(runs["children"])

    def watch(self) -> Iterator[Line]:
        return (
            Series(f"{one}: nodes", list(map(float, each.generations))) for one, each in self.forests.items()
        )

    def measure(self) -> Iterator[Line]:
        for one, forest in self.forests.items():
            set_pending_launch_limit(pending_launch_limit(sum(forest.generations[1:])))
            results = []
            for form, run in self.runs[one].items():
                forest.reset()
                _wall_us(run)
                results += forest.result()
                yield Series(f"{one}: {form}", [_wall_us(run) for _ in range(3 * ROUNDS)][ROUNDS:])
            if not np.array_equal(*results):
                yield Skipped(str(one), "the two forms' results differ")
        set_pending_launch_limit(pending_launch_limit(0))

    def profile(self) -> Iterator[Line]:
        for one, runs in self.runs.items():
            for number, durations_us in enumerate(_durations_us(runs["host"])):
                yield Series(f"{one}: duration {number}", durations_us)


@cuda.jit
def _nothing(one: Array, two: Array, three: Array, four: Array) -> None:
    pass


class PauseBench:
    """Times launches and a sync after the host has slept, computed, or waited for the card."""

    def __init__(self) -> None:
        self.arrays = [cuda.device_array(1) for _ in range(4)]
        self._launch(1)
        self._pause("waiting", 0.01)

    def _launch(self, launches: int) -> None:
        for _ in range(launches):
            _nothing[1, 32](*self.arrays)

    def _pause(self, how: str, pause_ms: float) -> None:
        end_s = time.perf_counter() + pause_ms / 1000
        if how == "sleeping":
            time.sleep(pause_ms / 1000)
        elif how == "waiting":
            _hold[1, 1](round(pause_ms * 1000))
            cuda.synchronize()
        while time.perf_counter() < end_s:
            np.sort(np.sin(np.arange(20_000)))

    def watch(self) -> Iterator[Line]:
        return iter(())

    def measure(self) -> Iterator[Line]:
        for how, pause_ms, launches in PAUSES * ROUNDS:
            run = partial(self._launch, launches)
            yield Series(after_a_pause(launches, how, 0), [_wall_us(run) for _ in range(ROUNDS)][-1:])
            self._pause(how, pause_ms)
            yield Series(after_a_pause(launches, how, pause_ms), [_wall_us(run)])

    profile = watch


_launch_worker = declare_launch("worker", "float32[::1], int64, int64")


@cuda.jit
def _worker(table: Array, steps: int, reads: int) -> None:
    total: Any = np.float32(cuda.threadIdx.x + 1)
    if reads:
        for step in range(steps):
            total = math.sqrt(total + table[step])
    else:
        for _ in range(steps):
            total = math.sqrt(total + total)
    if total < 0:
        table[0] = total


@cuda.jit
def _crowding(table: Array, children: int, steps: int, reads: int) -> None:
    if cuda.grid(1) < children:
        _launch_worker(1, THREADS, FIRE_AND_FORGET, table, steps, reads)


class CrowdBench:
    def __init__(self) -> None:
        self.clock, parent = CardClock(), link_children(_crowding, {_launch_worker: _worker})
        table, stream = (
            cuda.to_device(np.ones(max(one.steps for one in CROWDS), np.float32)),
            self.clock.stream,
        )
        self.runs = {}
        for one in CROWDS:
            crowd = parent[-(-one.children // CROWDING_BLOCK), CROWDING_BLOCK, stream]
            work = one.steps, int(one.reads)
            self.runs[one] = (
                partial(crowd, table, one.children, *work),
                partial(_worker[1, THREADS, stream], table, *work),
            )
        for run in self.runs[CROWDS[0]]:
            self.clock.span_us(run)

    def watch(self) -> Iterator[Line]:
        return iter(())

    def measure(self) -> Iterator[Line]:
        for one, (run, _) in self.runs.items():
            yield Series(str(one), [self.clock.span_us(run) for _ in range(ROUNDS)])

    def profile(self) -> Iterator[Line]:
        return (Series(f"{one}: duration", *_durations_us(alone)) for one, (_, alone) in self.runs.items())


class FanBench:
    def __init__(self) -> None:
        runner = Runner()
        self.mockups = {
            one.name: Mockup(runner, one.workload, runner.resources.limits) for one in ordered_fans()
        }

    def watch(self) -> Iterator[Line]:
        return map(definition, ordered_fans())

    def measure(self) -> Iterator[Line]:
        for name, mockup in self.mockups.items():
            for sample in [mockup.run() for _ in range(ROUNDS + 1)][1:]:
                yield Timing(name, round(sample.total_us, 2), round(sample.issue_us, 2))

    def profile(self) -> Iterator[Line]:
        return iter(())
