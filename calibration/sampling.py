"""Takes a calibration's samples on the card, saving them as it goes:  python -m calibration.sampling FILE [quick]

If the file exists, it takes only the samples that are missing there.
"""

import math
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from calibration import sweeps
from calibration.benchmarks import Benchmark, benchmarks, quick
from calibration.benchmarks.features import PROBES
from calibration.fitting.measurements import (
    FORMAT,
    Head,
    Line,
    Series,
    Skipped,
    Timing,
    append,
    definition,
    read_measurements,
)
from calibration.fitting.quick_fit import starting_profile
from calibration.measure import Message, Progress
from calibration.recording import overhead
from calibration.runner.mockup import Mockup, Runner
from gpusim.errors import GpusimError, shorten
from gpusim.profiles import Profile
from gpusim.profiles.profile import QUICK

ROUNDS, QUICK_ROUNDS, _FEWEST_ROUNDS = 15, 7, 3
# Once this many samples lie within this share of each other, more would not move their median.
_STEADY_SAMPLES, _STEADY_RANGE = 5, 0.02
# From the start of measuring. These leave the rest of 20 seconds to imports and the fit.
_QUICK_PREPARED_S, _QUICK_TIMED_S = 8.0, 11.0
_BENCHMARKS_A_CLOCK_READING = 100


class _ContextLost(Exception):
    """The process can do no more on the card. The file already says which benchmark to leave out."""


def take_samples(path: Path, progress: Progress, is_quick: bool) -> Message:
    progress(0.0, "Compiling")
    try:
        (_take_few if is_quick else _take_all)(path, progress)
    except _ContextLost as error:
        return Message(str(error), context_lost=True)
    except Exception as error:
        return Message(_reason(error), failed=True)
    return Message(finished=True)


def has_enough(samples_us: Sequence[float], rounds: int = ROUNDS) -> bool:
    return len(samples_us) >= rounds or (
        len(samples_us) >= _STEADY_SAMPLES
        and max(samples_us) - min(samples_us) < _STEADY_RANGE * statistics.median(samples_us)
    )


def _take_all(path: Path, progress: Progress) -> None:
    profiler_overhead, runner = _start_profilers(), Runner()
    limits = runner.resources.limits
    wanted = sorted(benchmarks(limits), key=lambda benchmark: benchmark.workload.pending_launch_limit or 0)
    with suppress(Exception):  # A benchmark that does not compile says so when it is prepared.
        runner.compile_ahead([benchmark.workload for benchmark in wanted], limits)
    if not path.exists():
        _write_head(path, runner, _without_refused_features(runner))
        if not runner.resources.still_works():
            raise _ContextLost("the test of a feature")
    session = _Session(runner, path, progress, ROUNDS)
    session.time(session.prepare(wanted))
    session.sweep(
        sweeps.graph_building,
        sweeps.queue_depth,
        sweeps.streams,
        profiler_overhead,
        sweeps.profiled_durations,
    )


def _take_few(path: Path, progress: Progress) -> None:
    start_s, runner = time.monotonic(), Runner()
    base = starting_profile(runner.resources.device.queried())
    if not path.exists():
        _write_head(path, runner, base, **QUICK)
    session = _Session(runner, path, progress, QUICK_ROUNDS)
    mockups = session.prepare(quick.benchmarks(base), start_s + _QUICK_PREPARED_S)
    session.time(mockups, start_s + _QUICK_TIMED_S)
    session.sweep(sweeps.graph_building)


def _write_head(path: Path, runner: Runner, limits: Profile, **about: str) -> None:
    machine = runner.resources.device.machine() | about
    append(path, [Head(FORMAT, machine, list(limits.features), dict(limits.values))])


def _without_refused_features(runner: Runner) -> Profile:
    """A driver may refuse what the card can do; under MPS, for example, it refuses launches from the device."""
    limits = runner.resources.limits
    features = list(limits.features)
    for feature in limits.features:
        try:
            Mockup(runner, PROBES[feature], limits)
        except Exception as error:
            is_lost = not runner.resources.still_works()
            if is_lost or "NOT_SUPPORTED" in str(error):
                features.remove(feature)
            if is_lost:
                break
    return replace(limits, features=tuple(features))


class _Session:
    """Adds to a file of samples. Whatever a benchmark raises, from any library, loses only that benchmark."""

    def __init__(self, runner: Runner, path: Path, progress: Progress, rounds: int) -> None:
        self._runner, self._path, self._progress, self._rounds = runner, path, progress, rounds
        self._saved = read_measurements(path)
        self._limits = replace(self._saved.limits, name=runner.resources.limits.name)

    def _is_wanted(self, name: str) -> bool:
        saved = self._saved
        return name not in saved.skipped and not has_enough(saved.samples_us.get(name, ()), self._rounds)

    def prepare(self, wanted: Sequence[Benchmark], until_s: float = math.inf) -> dict[str, Mockup]:
        mockups = {}
        for number, benchmark in enumerate(one for one in wanted if self._is_wanted(one.name)):
            self._progress(0.1 + 0.3 * number / len(wanted), "Preparing benchmarks")
            line: Line = definition(benchmark)
            # A slow start must not leave the fit with nothing.
            if time.monotonic() > until_s and benchmark.workload.launcher != "cuda":
                line = Skipped(benchmark.name, "a quick calibration had no time left for it")
            else:
                try:
                    mockups[benchmark.name] = Mockup(self._runner, benchmark.workload, self._limits)
                except Exception as error:
                    line = self._failure(benchmark.name, error)
            self._save([line])
        return mockups

    def time(self, mockups: dict[str, Mockup], until_s: float = math.inf) -> None:
        """The host's speed drifts, so each round times the benchmarks once each, in a new order."""
        order, shuffle = list(mockups), random.Random(0).shuffle
        for turn in range(self._rounds):
            if turn >= _FEWEST_ROUNDS and time.monotonic() > until_s:
                break
            self._progress(0.4 + 0.45 * turn / self._rounds, f"Timing {len(mockups)} benchmarks")
            shuffle(order)
            order.sort(key=lambda name: mockups[name].workload.pending_launch_limit or 0)
            lines: list[Line] = []
            try:
                for line in self._round({name: mockups[name] for name in order}):
                    lines.append(line)
            finally:
                self._save(lines)
            order = [name for name in order if self._is_wanted(name)]

    def _round(self, mockups: dict[str, Mockup]) -> Iterator[Line]:
        stopwatch, slowdown = self._runner.stopwatch, 1.0
        for number, (name, mockup) in enumerate(mockups.items()):
            if number % _BENCHMARKS_A_CLOCK_READING == 0:
                clock_mhz = stopwatch.clock_mhz()
                slowdown = round(stopwatch.cycles_per_us / clock_mhz, 4)
                yield Series("clock", [round(clock_mhz, 1)])
            try:
                mockup.run()  # Times are steady state: caches are warm.
                sample = mockup.run()
            except Exception as error:
                yield self._failure(name, error)
            else:
                yield Timing(name, round(sample.total_us, 2), round(sample.issue_us, 2), slowdown)

    def sweep(self, *extras: Callable[[Runner], Iterator[Series]]) -> None:
        for number, extra in enumerate(extras):
            name = extra.__name__.strip("_").replace("_", " ")
            if name in self._saved.skipped:
                continue
            self._progress(0.85 + 0.15 * number / len(extras), f"Measuring {name}")
            try:
                lines: list[Line] = [one for one in extra(self._runner) if one.name not in self._saved.series]
            except Exception as error:
                lines = [self._failure(name, error)]
            self._save(lines)

    def _save(self, lines: Sequence[Line]) -> None:
        append(self._path, lines)
        for line in lines:
            self._saved.add(line)

    def _failure(self, name: str, error: Exception) -> Skipped:
        if self._runner.resources.still_works():
            return Skipped(name, _reason(error))
        self._save([Skipped(name, f"it ended the CUDA context ({_reason(error)})")])
        raise _ContextLost(f"'{name}' ({_reason(error)})")


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, GpusimError) else shorten(f"{type(error).__name__}: {error}", 200)


def _start_profilers() -> Callable[[Runner], Iterator[Series]]:
    """Their processes start up while the benchmarks compile. Returns the sweep that sets them going."""
    processes = overhead.start()

    def profiler_overhead(_: Runner) -> Iterator[Series]:
        return (Series(name, samples) for name, samples in overhead.measure(processes).items())

    return profiler_overhead


def main() -> None:
    def say(message: Message) -> None:
        # On a line of its own, whatever a library has printed.
        print("\n" + msgspec.json.encode(message).decode(), flush=True)

    path, is_quick = Path(sys.argv[1]), sys.argv[2:] == ["quick"]
    with suppress(KeyboardInterrupt):
        say(take_samples(path, lambda share, text: say(Message(text, share)), is_quick))
    os._exit(0)  # The libraries would clean up in a context that may be lost, and complain.


if __name__ == "__main__":
    main()
