"""Fits a profile's delays to one machine's samples, by running the simulator on the same workloads."""

import math
import os
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray
from scipy.optimize import least_squares

from calibration.benchmarks import Benchmark
from calibration.benchmarks.code import SIZE_SWEEP
from calibration.fitting import series
from calibration.fitting.measurements import Measurements
from gpusim.analysis.workers import map_tasks, process_pool
from gpusim.engine import simulate
from gpusim.errors import GpusimError, shorten
from gpusim.profiles import PARAMETERS, Profile, Value
from gpusim.profiles.parameter import STAGES
from gpusim.units import parse_us, time_text

Vector = NDArray[np.float64]

# These must not depend on the memory's parameters, which are not fitted yet.
_BEFORE_MEMORY = STAGES[: STAGES.index("memory")]
# No benchmark counts as more exact than this, since the model is not.
_LEAST_ERROR = 0.015
# A weak pull toward the defaults settles what the data leave open (log standard deviation).
_PRIOR_SPREAD = 1.5
_FURTHEST = 5
_STEP, _LONG_STEP = 0.005, 0.1
_MOST_STEPS = 25
# The descent stops when a step lowers the loss by less than this share.
_TOLERANCE, _QUICK_TOLERANCE = 1e-4, 0.02
_NO_SLOPE = 1e-6
_JUMPS = [sign * jump for sign in (-1, 1) for jump in (0.25, 0.5, 0.75, 1, 1.5, 2, 2.5)]
_CONFOUNDED = 0.95
# No stage has more parameters than this, and so none has more simulations to run at once.
_MOST_JOBS = 16
_DEFAULTS = Profile("defaults")


class Residual(NamedTuple):
    benchmark: str
    stage: str
    measured_us: float
    predicted_us: float
    noise: float

    @property
    def error(self) -> float:
        return self.predicted_us / self.measured_us - 1


@dataclass(frozen=True)
class MachineFit:
    """`confounded` holds pairs of parameters that the data cannot tell apart."""

    profile: Profile
    residuals: list[Residual]
    confounded: list[tuple[str, str]]
    skipped: Mapping[str, str]


def all_cores() -> AbstractContextManager[Executor | None]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return process_pool(min(cores, _MOST_JOBS), "spawn")  # CUDA does not survive a fork.


def fit_machine(
    found: Measurements,
    progress: Callable[[str], None] = lambda stage: None,
    only: Collection[str] = PARAMETERS.keys(),
    executor: Executor | None = None,
) -> MachineFit:
    """Fits the parameters in `only`, each from its value in `found.limits`, or else from its default."""
    if not found.samples_us:
        cause = "the calibration was stopped before its first round"
        if found.skipped and found.skipped.keys() >= found.benchmarks.keys():
            cause = f"each was skipped, the first because {shorten(next(iter(found.skipped.values())), 200)}"
        raise GpusimError(f"there are no timed benchmarks; {cause}")
    values = {**found.limits.values, **series.read_parameters(found)}
    profile = replace(found.limits, values=values, machines=(found.machine,))
    benchmarks = [
        one for name in found.samples_us if (one := _with_durations(_as_it_ran(name, found), found))
    ]
    residuals, confounded = [], []
    for stage in STAGES:
        progress(stage)
        names = [name for name, parameter in PARAMETERS.items() if parameter.stage == stage and name in only]
        chosen = [one for one in benchmarks if stage == ("code" if one.stage == SIZE_SWEEP else one.stage)]
        if chosen and names:
            problem = Stage(
                profile,
                names,
                partial(_predict_all_us, chosen),
                [found.samples_us[one.name] for one in chosen],
                found.limits,
                _QUICK_TOLERANCE if found.is_quick else _TOLERANCE,
                executor,
            )
            profile, pairs = problem.solve()
            confounded += pairs
    fitted_us = map_tasks(partial(predict_us, profile=profile), benchmarks, executor)
    for benchmark, time_us in zip(benchmarks, fitted_us, strict=True):
        samples_us, stage = (
            found.samples_us[benchmark.name],
            "code" if benchmark.stage == SIZE_SWEEP else benchmark.stage,
        )
        measured_us, noise = statistics.median(samples_us), series.relative_spread(samples_us)
        residuals.append(Residual(benchmark.name, stage, measured_us, time_us, noise))
    return MachineFit(profile, residuals, confounded, found.skipped)


def predict_us(benchmark: Benchmark, profile: Profile) -> float:
    run = simulate(benchmark.workload, profile)
    return run.issue_us if benchmark.calls_only else run.time_us


def _predict_all_us(benchmarks: Sequence[Benchmark], profile: Profile) -> list[float]:
    return [predict_us(benchmark, profile) for benchmark in benchmarks]


def _as_it_ran(name: str, found: Measurements) -> Benchmark:
    """The benchmark with its waits as long as they were at the median clock of its samples."""
    benchmark, slowdown = found.benchmarks[name], statistics.median(found.slowdowns[name])
    if slowdown == 1:
        return benchmark
    kernels = dict(benchmark.workload.kernels)
    for key, kernel in kernels.items():
        waits = {field: getattr(kernel, field) for field in ("block_time", "item_time")}
        longer = {field: time_text(parse_us(wait) * slowdown) for field, wait in waits.items() if wait}
        kernels[key] = structs.replace(kernel, **longer)
    return benchmark._replace(workload=structs.replace(benchmark.workload, kernels=kernels))


def _with_durations(benchmark: Benchmark, found: Measurements) -> Benchmark | None:
    """A chain as a user would describe it. Without a profiler there is no such description."""
    if benchmark.chain is None:
        return benchmark
    kernels = dict(benchmark.workload.kernels)
    unknown = {"bytes_read": 0, "bytes_written": 0} if benchmark.stage in _BEFORE_MEMORY else {}
    for name, kernel in kernels.items():
        if kernel.traffic_bytes:
            durations_us = found.series.get(series.duration(benchmark.chain, name))
            if not durations_us:
                return None
            duration = time_text(statistics.median(durations_us))
            kernels[name] = structs.replace(kernel, duration=duration, **unknown)
    return benchmark._replace(workload=structs.replace(benchmark.workload, kernels=kernels))


class Stage:
    """Least squares on logarithms: of the times, and of each parameter over its value in `start`.

    With an `executor`, `predict` must be something that can be pickled.
    """

    def __init__(
        self,
        profile: Profile,
        names: Sequence[str],
        predict: Callable[[Profile], Sequence[float]],
        samples_us: Sequence[list[float]],
        start: Profile = _DEFAULTS,
        tolerance: float = _TOLERANCE,
        executor: Executor | None = None,
    ) -> None:
        self.tolerance, self.executor = tolerance, executor
        self.profile, self.names, self.predict, self.start = profile, names, predict, start
        self.measured = np.log([statistics.median(samples) for samples in samples_us])
        noise = [series.relative_spread(samples) / math.sqrt(len(samples)) for samples in samples_us]
        self.errors = np.hypot(noise, _LEAST_ERROR)
        self._misfits: dict[bytes, Vector] = {}

    def _with(self, logs: Vector, spreads: Vector | None = None) -> Profile:
        spreads = np.zeros(len(logs)) if spreads is None else spreads
        fitted = {
            name: Value(self.start[name] * math.exp(log), float(spread), "fitted")
            for name, log, spread in zip(self.names, logs, spreads, strict=True)
            if spread < math.inf
        }
        return replace(self.profile, values={**self.profile.values, **fitted})

    def misfit(self, logs: Vector) -> Vector:
        return self.misfits([logs])[0]

    def misfits(self, points: Sequence[Vector]) -> list[Vector]:
        new = [logs for logs in points if logs.tobytes() not in self._misfits]
        executor = self.executor if len(new) > 1 else None
        for logs, times_us in zip(
            new, map_tasks(self.predict, list(map(self._with, new)), executor), strict=True
        ):
            errors = (np.log(times_us) - self.measured) / self.errors
            self._misfits[logs.tobytes()] = np.concatenate([errors, logs / _PRIOR_SPREAD])
        return [self._misfits[logs.tobytes()] for logs in points]

    def slopes(self, logs: Vector, length: float = _STEP) -> Vector:
        """Steps this long reach across the model's small kinks."""
        here, *beside = self.misfits([logs, *(logs + np.eye(len(logs)) * length)])
        return (np.array(beside) - here).T / length

    def _trial(self, logs: Vector) -> Vector:
        """Most steps are accepted and then need their slopes, which other processes can work out meanwhile."""
        if self.executor:
            self.slopes(logs)
        return self.misfit(logs)

    def _descend(self, start: Vector) -> Any:
        # A soft loss, so that a benchmark that the model gets wrong does not bend the others.
        options = {"loss": "soft_l1", "f_scale": 2, "ftol": self.tolerance, "max_nfev": _MOST_STEPS}
        return least_squares(self._trial, start, self.slopes, (-_FURTHEST, _FURTHEST), **options)

    def _off_the_flats(self, logs: Vector) -> Vector:
        """A limit that is set too loosely, such as a link's two-way speed, has no slope to lead the fit to it."""
        count = len(self.measured)
        for index in np.flatnonzero(np.abs(self.slopes(logs)[:count]).max(axis=0) < _NO_SLOPE):
            tries = [logs, *(logs + np.eye(len(logs))[index] * jump for jump in _JUMPS)]
            logs = tries[np.abs(self.misfits(tries)).sum(axis=1).argmin()]
        return logs.clip(-_FURTHEST, _FURTHEST)

    def solve(self) -> tuple[Profile, list[tuple[str, str]]]:
        result = self._descend(np.zeros(len(self.names)))
        if not np.array_equal(moved := self._off_the_flats(result.x), result.x):
            result = self._descend(moved)
        # A long step both ways, since a value may lie just short of where it starts to matter.
        slopes = (self.slopes(result.x, _LONG_STEP) + self.slopes(result.x, -_LONG_STEP)) / 2
        count = len(self.measured)
        excess = max(1.0, float(np.median(np.abs(self.misfit(result.x)[:count]))) * 1.48)
        # Each spread is taken with the others held, since of a confounded pair only the sum reaches an answer.
        information = np.linalg.norm(slopes, axis=0)
        seen = np.abs(slopes[:count]).max(axis=0) > _NO_SLOPE
        spreads = np.where(seen, np.minimum(excess / information, 1.0), np.inf)
        covariance = np.linalg.inv(slopes.T @ slopes)
        correlation = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
        pairs = [
            (self.names[a], self.names[b])
            for a, b in np.argwhere(np.triu(np.abs(correlation), 1) > _CONFOUNDED)
        ]
        return self._with(result.x, spreads), pairs
