"""One profile from the fits of one or more machines with the same card."""

import math
import os
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from calibration.fitting import quick_fit, uneven_fit
from calibration.fitting.machine_fit import MachineFit, Residual, fit_machine
from calibration.fitting.measurements import BUILT_IN, SUFFIX, read_measurements
from gpusim.analysis.findings import about_hosts
from gpusim.errors import GpusimError, located
from gpusim.profiles import PARAMETERS, Profile, Value
from gpusim.profiles.parameter import HOST_STAGES, STAGES

# Even one quiet machine's host runs at another speed on another day.
_LEAST_HOST_SPREAD = 0.1
# Machines whose fits are all sharper than this count alike.
_ALIKE_SPREAD = 0.1
_STEADY_CLOCK = 0.03


@dataclass(frozen=True)
class ProfileFit:
    profile: Profile
    machines: Sequence[MachineFit]

    @property
    def residuals(self) -> list[Residual]:
        return [residual for machine in self.machines for residual in machine.residuals]

    @property
    def confounded(self) -> list[tuple[str, str]]:
        return list(dict.fromkeys(pair for machine in self.machines for pair in machine.confounded))

    @property
    def warnings(self) -> list[str]:
        clock = self.profile.entry("clock")
        drift = (
            f"The card's clock varied by ±{clock.spread:.0%} while it was measured, as it does at a power or heat "
            "limit. The fit allows for that, but real programs will vary as much."
        )
        return about_hosts(self.profile) + [drift] * (
            clock.origin == "fitted" and clock.spread > _STEADY_CLOCK
        )

    @property
    def skipped(self) -> dict[str, str]:
        return {name: reason for machine in self.machines for name, reason in machine.skipped.items()}


def measurement_files(sources: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """Each source is a file, a folder of them, or the name of a built-in card."""
    paths: list[Path] = []
    for source in sources:
        path = (
            Path(source) if Path(source).exists() or not (BUILT_IN / source).is_dir() else BUILT_IN / source
        )
        found = sorted(path.glob(f"*{SUFFIX}")) if path.is_dir() else [path]
        if not found:
            raise GpusimError(f"{path}: the folder holds no {SUFFIX} files")
        paths += found
    if not paths:
        raise GpusimError("name at least one file of measurements")
    return paths


def fit_profile(
    paths: Sequence[Path],
    name: str,
    progress: Callable[[float, str], None] = lambda share, label: None,
    executor: Executor | None = None,
) -> ProfileFit:
    found = [read_measurements(path) for path in paths]
    if len(cards := {one.limits.card for one in found}) > 1:
        raise GpusimError(f"one profile describes one card, but these are from {' and '.join(sorted(cards))}")
    whole = [(path, one) for path, one in zip(paths, found, strict=True) if not uneven_fit.is_uneven(one)]
    if not whole:
        raise GpusimError("samples of uneven loops add to a calibration; name its file too")
    if len({one.is_quick for _, one in whole}) > 1:
        quick = next(path for path, one in whole if one.is_quick)
        raise GpusimError(f"{quick}: a quick calibration cannot be pooled with a full one; leave it out")
    first, fits = whole[0][1], []
    for number, (path, measurements) in enumerate(whole):

        def report(stage: str, done: int = number) -> None:
            progress((done + STAGES.index(stage) / len(STAGES)) / len(paths), "Fitting")

        with located(path):
            fits.append(
                quick_fit.fit_quick(measurements, report)
                if first.is_quick
                else fit_machine(measurements, report, executor=executor)
            )
    pooled = combine(fits, name)
    if first.is_quick:
        pooled = quick_fit.with_errors_of(first.limits, pooled)
    progress(len(whole) / len(paths), "Fitting")
    uneven = [uneven_fit.fit_uneven(one, pooled, executor) for one in found if uneven_fit.is_uneven(one)]
    return ProfileFit(_with_uneven_loops(pooled, [fit.profile for fit in uneven]), [*fits, *uneven])


def _with_uneven_loops(profile: Profile, others: Sequence[Profile]) -> Profile:
    """The profile with the costs of uneven loops, from the other profiles that have them."""
    values = dict(profile.values)
    for key, parameter in PARAMETERS.items():
        entries = [one.values[key] for one in others if key in one.values]
        if entries and parameter.stage in uneven_fit.STAGES:
            values[key] = _pooled(entries, [0.0] * len(entries))
    return replace(profile, values=values)


def combine(fits: Sequence[MachineFit], name: str) -> Profile:
    """Limits are the machines' medians, delays their means; the model's errors come from the residuals."""
    speeds = [_host_speed(fit, fits) for fit in fits]
    values = {}
    for key, parameter in PARAMETERS.items():
        pairs = [
            (fit.profile.values[key], speed)
            for fit, speed in zip(fits, speeds, strict=True)
            if key in fit.profile.values
        ]
        if pairs and parameter.exact:
            values[key] = sorted((entry for entry, _ in pairs), key=lambda entry: entry.value)[
                len(pairs) // 2
            ]
        elif pairs and all(entry.origin != "fitted" for entry, _ in pairs):
            values[key] = pairs[0][0]
        elif pairs:
            # The host's speed, which moves all its calls together, has a spread of its own.
            shared = [speed * (parameter.group == "host") for _, speed in pairs]
            pooled = _pooled([entry for entry, _ in pairs], shared)
            values[key] = _rounded(pooled.value, min(1.0, math.hypot(pooled.spread, parameter.least_spread)))
    residuals = [residual for fit in fits for residual in fit.residuals]
    drift = [residual.noise for residual in residuals if residual.stage in HOST_STAGES]
    between = statistics.stdev(speeds) if len(speeds) > 1 else 0.0
    values["host_spread"] = _with_host_floor(between)
    for key, parameter in PARAMETERS.items():
        errors = [
            math.log1p(residual.error) for residual in residuals if residual.stage in parameter.error_of
        ]
        if errors:
            error = float(np.sqrt(np.mean(np.square(errors))))
            # A rewrite runs later than the program that anchored the model, so the host's changes count as error.
            on_host = parameter.error_of == HOST_STAGES
            values[key] = _with_host_floor(error, statistics.fmean(drift)) if on_host else _rounded(error)
    first = fits[0].profile
    return Profile(name, first.card, first.features, values, tuple(fit.profile.machines[0] for fit in fits))


def _with_host_floor(*measured: float) -> Value:
    """Measured spreads and the host's assumed floor, in quadrature. The larger of the two gives the origin."""
    total = _rounded(math.hypot(*measured, _LEAST_HOST_SPREAD))
    if (shown := math.hypot(*measured)) >= _LEAST_HOST_SPREAD:
        return total
    source = (
        f"mostly a floor of {_LEAST_HOST_SPREAD} for change from day to day; the samples show {shown:.2g}"
    )
    return replace(total, origin="assumed", source=source)


def _pooled(entries: Sequence[Value], shared_logs: Sequence[float]) -> Value:
    """A machine that hardly showed a parameter hardly counts. The spread is the fits' own and that between them."""
    logs = np.log([max(entry.value, 1e-9) for entry in entries]) - shared_logs
    own = np.square([entry.spread for entry in entries])
    weights = ((own < 1) | (own.min() >= 1)) / (own + _ALIKE_SPREAD**2)
    mean = np.average(logs, weights=weights)
    between = np.average((logs - mean) ** 2, weights=weights) * len(logs) / max(1, len(logs) - 1)
    return _rounded(math.exp(mean), min(1.0, math.sqrt(np.average(own, weights=weights) + between)))


def _host_speed(fit: MachineFit, fits: Sequence[MachineFit]) -> float:
    """The logarithm of how much longer than on the typical machine this one's calls take."""
    times = [
        {
            one.benchmark: one.measured_us
            for one in other.residuals
            if one.stage in HOST_STAGES and "call" in one.benchmark
        }
        for other in fits
    ]
    own = times[fits.index(fit)]
    logs = [
        math.log(time_us / statistics.geometric_mean(one[key] for one in times if key in one))
        for key, time_us in own.items()
    ]
    return statistics.median(logs) if logs else 0.0


def _rounded(value: float, spread: float = 0.0) -> Value:
    return Value(float(f"{value:.4g}"), round(spread, 3), "fitted")
