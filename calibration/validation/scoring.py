"""Predicts each rewritten form from the recorded plain form alone, and scores that against its real time."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from calibration.programs import label
from calibration.validation.results import Case, ValidationRun, VariantResult
from gpusim.analysis.inspection import contents
from gpusim.analysis.model_errors import HOST_CAUSES
from gpusim.analysis.predictor import Prediction, Predictor
from gpusim.cost.memory import BYTES_PER_US_AT_1_GB_S
from gpusim.errors import GpusimError, located
from gpusim.profiles import Profile
from gpusim.units import parse_bytes, time_text
from gpusim.workload import Copy, Host, Record, Repeat, Step, Sync, Wait, Workload
from gpusim.workload.steps import counted, is_host_loop
from gpusim.workload.toml import from_table

THUMB_US_A_LAUNCH = 5.0
GOOD_ADVICE = 0.05
# The released name of a subset in JSON; tables show `subset_label` of it.
GPU_BOUND = "card sets the pace"
# A form is GPU-bound where the host has less than this share of the predicted critical path.
_HOST_SHARE = 0.2
PLAIN, WRONG_RESULT = "plain", "its result differs from the plain form's"
METHODS = ("gpusim", "rule of thumb", "run-to-run noise")


@dataclass(frozen=True)
class Scored:
    """One rewritten form. `estimates_us` and `truths_us` have an entry for each of METHODS."""

    program: str
    size: str
    name: str
    rewrites: tuple[str, ...]
    estimates_us: tuple[float, ...]
    truths_us: tuple[float, ...]
    interval_us: tuple[float, float]
    card_paced: bool

    def error(self, method: int = 0) -> float:
        return self.estimates_us[method] / self.truths_us[method] - 1

    @property
    def covered(self) -> bool:
        return self.interval_us[0] <= self.truths_us[0] <= self.interval_us[1]


def listed(form: Scored) -> dict[str, Any]:
    return {
        "program": form.program,
        "size": form.size,
        "name": form.name,
        "real_us": form.truths_us[0],
        "time_us": form.estimates_us[0],
        "interval_us": form.interval_us,
        "error": form.error(),
    }


@dataclass(frozen=True)
class Errors:
    cases: int
    median_error: float
    p90_error: float
    worst_error: float
    interval_coverage: float | None
    worst_factor: float


def errors(forms: Sequence[Scored], method: int = 0) -> Errors:
    median, p90, worst = map(float, np.percentile([abs(form.error(method)) for form in forms], [50, 90, 100]))
    coverage = None if method else statistics.fmean(form.covered for form in forms)
    ratios = [form.estimates_us[method] / form.truths_us[method] for form in forms]
    return Errors(len(forms), median, p90, worst, coverage, max(*ratios, *(1 / one for one in ratios if one)))


def grouped(forms: Iterable[Scored], names: Callable[[Scored], Iterable[str]]) -> dict[str, list[Scored]]:
    found: dict[str, list[Scored]] = {}
    for form in forms:
        for name in names(form):
            found.setdefault(name, []).append(form)
    return dict(sorted(found.items()))


def by_rewrite(forms: Iterable[Scored]) -> dict[str, list[Scored]]:
    return grouped(forms, lambda form: set(form.rewrites) or ["redesign"])


@dataclass(frozen=True)
class Advice:
    """How taking the form that is estimated to be fastest, the plain one included, compares with the true best."""

    choices: int
    winner_won: float
    within_5_percent: float
    mean_loss: float
    worst_loss: float


def advice(groups: Sequence[Sequence[Scored]], method: int = 0) -> Advice:
    losses = [
        min(forms, key=lambda form: form.estimates_us[method]).truths_us[method]
        / min(form.truths_us[method] for form in forms)
        - 1
        for forms in groups
    ]
    shares = (statistics.fmean(loss <= limit for loss in losses) for limit in (0, GOOD_ADVICE))
    return Advice(len(losses), *shares, statistics.fmean(losses), max(losses))  # type: ignore[call-arg]


def score(
    runs: Sequence[ValidationRun], profile: Profile, progress: Callable[[float, str], None]
) -> tuple[list[list[Scored]], list[Scored], list[str]]:
    """Each case's forms, the plain one first; the random workloads; and what could not be scored.

    Cases that hold an observation are left to `studies`.
    """
    groups, failures = [], [reason for run in runs for reason in run.skipped]
    cases = [case for run in runs for case in run.cases if not case.is_observed]
    for number, case in enumerate(cases):
        progress(number / len(cases), "Scoring")
        if case.error or case.workload is None:
            failures.append(f"{label(case.program, case.size)}: {last_line(case.error)}")
            continue
        with located(f"{case.program}, {case.size}"):
            groups.append(list(_score_case(case, from_table(case.workload), profile, failures)))
    return groups, [_score_random(case, profile) for run in runs for case in run.random], failures


def last_line(error: str) -> str:
    return (error.strip().splitlines() or ["no workload"])[-1]


def _score_case(case: Case, workload: Workload, profile: Profile, failures: list[str]) -> Iterator[Scored]:
    predictor = Predictor(workload, profile, time_text(median_us(case.times_us)))
    plain_work_us = work_us(workload, profile)
    for variant in [VariantResult(PLAIN, times_us=case.times_us, matched=True), *case.variants]:
        try:
            if variant.error or not variant.matched:
                raise GpusimError(last_line(variant.error or WRONG_RESULT))
            own = from_table(variant.workload) if variant.workload else None
            predicted = predictor.predict(variant.rewrites, own)
        except GpusimError as error:
            failures.append(f"{case.program}, {case.size}, {variant.name}: {error}")
            continue
        yield scored(case, variant, predicted, work_us(own, profile) if own else plain_work_us)


def _score_random(case: Case, profile: Profile) -> Scored:
    with located(f"random workload {case.size}"):
        workload = replace(from_table(case.workload or {}), measured=None)
        predicted = Predictor(workload, profile).predict()
    return scored(
        case, VariantResult(case.size, times_us=case.times_us), predicted, work_us(workload, profile)
    )


def median_us(times_us: Sequence[float]) -> float:
    if not times_us or min(times_us) <= 0:
        raise GpusimError("its times are missing, or not above zero")
    return statistics.median(times_us)


def scored(case: Case, variant: VariantResult, predicted: Prediction, busy_us: float) -> Scored:
    """The noise is how well half of the runs tell the other half."""
    real_us, times_us = median_us(variant.times_us), variant.times_us
    thumb_us = busy_us + THUMB_US_A_LAUNCH * _host_launches(predicted.workload.steps)
    host_us = sum(predicted.breakdown_us[cause] for cause in HOST_CAUSES)
    return Scored(
        case.program,
        case.size,
        variant.name,
        tuple(text.partition(":")[0] for text in variant.rewrites),
        (predicted.time_us, thumb_us, median_us(times_us[::2])),
        (real_us, real_us, median_us(times_us[1::2] or times_us)),
        predicted.interval_us,
        host_us < _HOST_SHARE * predicted.time_us,
    )


def work_us(workload: Workload, profile: Profile) -> float:
    """The kernels' and the copies' own time, one after another."""
    copies = [
        (step, times)
        for step, times in counted(workload.steps)
        if isinstance(step, Copy) and step.direction != "d2d"
    ]
    copies_us = sum(
        times * parse_bytes(step.bytes) / profile[f"{step.direction}_bandwidth"] for step, times in copies
    )
    return contents(workload, profile, None).kernel_time_us + copies_us / BYTES_PER_US_AT_1_GB_S


def _host_launches(steps: Sequence[Step]) -> int:
    return sum(
        step.count * _host_launches(step.steps) if isinstance(step, Repeat) and is_host_loop(step) else 1
        for step in steps
        if not isinstance(step, Host | Sync | Record | Wait)
    )


def subset_label(name: str) -> str:
    return "GPU-bound" if name == GPU_BOUND else name
