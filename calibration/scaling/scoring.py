"""Sets the predicted times of the studied kernels beside those measured on fewer SMs, or on another card."""

import math
import statistics
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

import gpusim
from calibration.validation.results import ValidationRun
from gpusim.analysis.problem_size import scaled
from gpusim.cost.prices import Scales
from gpusim.cost.pricing import Pricer
from gpusim.profiles import Profile
from gpusim.workload import Launch, Repeat
from gpusim.workload.toml import from_table

LAUNCHES = 20


class Measurements(Struct, frozen=True):
    """`workload` is the study of the whole card. `times_us` has a run of LAUNCHES, by kernel and number of SMs."""

    profile: str
    workload: dict[str, Any]
    times_us: dict[str, dict[int, float]]


class Score(NamedTuple):
    kernel: str
    what_if: str
    real_us: float
    predicted: gpusim.Prediction

    @property
    def error(self) -> float:
        return self.predicted.time_us / self.real_us - 1

    @property
    def is_held(self) -> bool:
        return self.predicted.interval_us[0] <= self.real_us <= self.predicted.interval_us[1]


def _predict(studied: Measurements, kernel: str, settings: dict[str, object]) -> gpusim.Prediction:
    whole = from_table(studied.workload)
    alone = replace(
        whole,
        kernels={kernel: whole.kernels[kernel]},
        steps=[Repeat(LAUNCHES, [Launch(kernel)])],
        measured=None,
    )
    return gpusim.predict(alone, profile=studied.profile, set=settings)


def on_fewer_sms(studied: Measurements) -> Iterator[Score]:
    for kernel, times_us in studied.times_us.items():
        for sms in sorted(times_us, reverse=True)[1:]:
            yield Score(
                kernel, f"{sms} SMs", times_us[sms], _predict(studied, kernel, {"profile.sm_count": sms})
            )


def on_other_card(studied: Measurements, other: Measurements) -> Iterator[Score]:
    for kernel, times_us in other.times_us.items():
        predicted = _predict(studied, kernel, {"on": other.profile})
        yield Score(kernel, other.profile, times_us[max(times_us)], predicted)


def duration_errors(runs: Sequence[ValidationRun], profiles: Sequence[Profile]) -> list[float]:
    """How far each kernel's duration in the first run, moved to the second's card, lies from its duration there."""
    here, there = (
        {(case.program, case.size): from_table(case.workload) for case in run.cases if case.workload}
        for run in runs
    )
    errors = []
    for key in here.keys() & there.keys():
        moved, real = (
            Pricer(here[key], profiles[1], Scales(timed_on=profiles[0])),
            Pricer(there[key], profiles[1]),
        )
        errors += [
            moved.price(here[key].whole(name)).duration_us / real.price(there[key].whole(name)).duration_us
            - 1
            for name, kernel in here[key].kernels.items()
            if kernel.duration and name in there[key].kernels
        ]
    return errors


def size_errors(run: ValidationRun, profile: Profile) -> list[float]:
    """How far each kernel's duration, scaled to another size of its program, lies from its duration at that size."""
    cases = [(case.program, from_table(case.workload)) for case in run.cases if case.workload]
    errors = []
    for (program, here), (other, there) in permutations(cases, 2):
        for name in here.kernels.keys() & there.kernels.keys() if program == other else ():
            before, real = here.whole(name), there.whole(name)
            factor = real.blocks / before.blocks
            # The bytes show whether a thread's work stayed the same, as `scale` assumes.
            is_alike = real.traffic_bytes and math.isclose(
                real.traffic_bytes, before.traffic_bytes * factor, rel_tol=0.2
            )
            if before.duration and before.items is None and is_alike and factor != 1:
                resized = scaled(here, factor)
                predicted_us = Pricer(resized, profile).price(resized.whole(name)).duration_us
                errors.append(predicted_us / Pricer(there, profile).price(real).duration_us - 1)
    return errors


def summary(errors: Sequence[float]) -> str:
    sizes = [abs(error) for error in errors]
    return f"median error {statistics.median(sizes):.0%}, worst {max(sizes):.0%}, in {len(sizes)} cases"


def table(title: str, scores: Sequence[Score]) -> str:
    lines = [
        f"{one.kernel:12}{one.what_if:>8}{one.real_us:10,.0f} us, predicted{one.predicted.time_us:10,.0f}"
        f"{one.error:+7.0%}{'' if one.is_held else '  outside its interval'}"
        for one in scores
    ]
    held = sum(one.is_held for one in scores)
    return "\n".join([title, *lines, f"{summary([one.error for one in scores])}; {held} intervals hold"])
