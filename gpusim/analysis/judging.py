"""Judges one variant against the program as it stands."""

import math
import statistics
from dataclasses import dataclass, field
from functools import cached_property

from gpusim.analysis.predictor import CAUSE_WORDS, Estimate, Prediction, Predictor, Uncertainty
from gpusim.analysis.scenarios import Z_90
from gpusim.progress import Tick, unseen
from gpusim.rewrites.common.conditions import Condition
from gpusim.units import show_time

FASTER, SLOWER, NOT_POSSIBLE = "faster", "slower", "not possible"
TOO_CLOSE, UNCERTAIN = "too close to call", "uncertain"
# A change smaller than this is lost in a card's own run-to-run noise.
LEAST_CHANGE = 0.02
# A change by more than this ratio is no close call, however unsure it is.
_LARGE_CHANGE = 1.2
# A reason names what works against the main change once that is this share of it.
_WORTH_TELLING = 0.2


@dataclass(frozen=True)
class Reading:
    """A row's figures if what `text` says is so."""

    text: str
    time_us: float
    speedup: float


@dataclass(frozen=True)
class Row:
    """A rewrite, a combination, or (with `rewrite` empty) a redesign. One that is not possible has no figures.

    `safety` is "checked" if none of its `conditions` is unknown, and else "assumed". `at` holds the lines to change,
    and `written_as` names the row as a user of the program's framework would.
    """

    name: str
    rewrite: tuple[str, ...]
    verdict: str
    reason: str
    time_us: float | None = None
    interval_us: tuple[float, float] | None = None
    speedup: float | None = None
    speedup_interval: tuple[float, float] | None = None
    one_off_us: float = 0.0
    runs_to_repay: int | None = None
    changes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()
    prediction: Prediction | None = field(default=None, repr=False)
    safety: str | None = None
    conditions: tuple[Condition, ...] = ()
    at: tuple[str, ...] = ()
    written_as: str = ""
    other_reading: Reading | None = None


class Judge:
    def __init__(self, predictor: Predictor, baseline: Estimate, tick: Tick = unseen) -> None:
        self.predictor, self.uncertainty = predictor, predictor.uncertainty(baseline, tick=tick)
        self.prediction = predictor.prediction(baseline, self.uncertainty)
        self._baseline, self._tick = baseline, tick

    @cached_property
    def _rough_uncertainty(self) -> Uncertainty:
        """Rough rows are paired with this, so that what both of them miss cancels."""
        return self.predictor.uncertainty(self._baseline, rough=True)

    def _margin(self, uncertainty: Uncertainty, time_us: float, rough: bool) -> float:
        """Half the 90% range of the speedup's logarithm. What both sides share cancels: draws and model error."""
        before = self._rough_uncertainty if rough else self.uncertainty
        drawn = statistics.fmean(
            (a - b) ** 2 for a, b in zip(before.deviations, uncertainty.deviations, strict=True)
        )
        shares = (
            before.errors_us[part] / self.prediction.time_us - error_us / time_us
            for part, error_us in uncertainty.errors_us.items()
        )
        host, kept = uncertainty.errors_us["host"], 1.0
        workload = self.predictor.workload
        if (workload.profiled or workload.observed) and host < before.errors_us["host"]:
            kept = host / before.errors_us["host"]
        # Recording slows some calls more than others, so the calls that stay do not share the error of those that go.
        apart = (1 - kept) * host / time_us
        scaling = max(abs(a - b) for a, b in zip(before.scaling, uncertainty.scaling, strict=True))
        return math.hypot(math.sqrt(drawn), scaling, Z_90 * math.hypot(*shares, apart))

    def row(self, name: str, estimate: Estimate, rough: bool = False) -> Row:
        """A `rough` row has the same time, and intervals from fewer runs."""
        before, uncertainty = self.prediction, self.predictor.uncertainty(estimate, rough, self._tick)
        after = self.predictor.prediction(estimate, uncertainty)
        if not (before.time_us and after.time_us):
            return Row(name, estimate.rewrite, NOT_POSSIBLE, "there is no work to time")
        speedup, margin = before.time_us / after.time_us, self._margin(uncertainty, after.time_us, rough)
        low, high = speedup * math.exp(-margin), speedup * math.exp(margin)
        reading = None
        if uncertainty.other_reading:
            text, other_us = uncertainty.other_reading
            reading = Reading(text, other_us, before.time_us / other_us)
            low, high = min(low, reading.speedup), max(high, reading.speedup)
        verdict = _verdict(speedup, low, high, reading)
        one_off_us, gain_us = max(0.0, after.one_off_us - before.one_off_us), before.time_us - after.time_us
        return Row(
            name=name,
            rewrite=estimate.rewrite,
            verdict=verdict,
            reason=_reason(before, after, verdict, reading),
            time_us=after.time_us,
            interval_us=after.interval_us,
            speedup=speedup,
            speedup_interval=(low, high),
            one_off_us=one_off_us,
            runs_to_repay=math.ceil(one_off_us / gain_us) if one_off_us and gain_us > 0 else None,
            changes=after.changes,
            assumptions=after.assumptions,
            examples=after.examples,
            prediction=after,
            safety=after.safety,
            conditions=after.conditions,
            at=after.at,
            written_as=after.written_as,
            other_reading=reading,
        )


def _verdict(speedup: float, low: float, high: float, reading: Reading | None) -> str:
    if abs(math.log(speedup)) > LEAST_CHANGE and not low <= 1 <= high:
        return FASTER if speedup > 1 else SLOWER
    largest = max(abs(math.log(one)) for one in (speedup, reading.speedup if reading else 1))
    return UNCERTAIN if largest > math.log(_LARGE_CHANGE) else TOO_CLOSE


def _reason(before: Prediction, after: Prediction, verdict: str, reading: Reading | None) -> str:
    """What leaves or joins the critical path, and what then takes most of it."""
    moved_us = {
        cause: after.breakdown_us[cause] - before.breakdown_us[cause] for cause in before.breakdown_us
    }
    largest = max(after.breakdown_us, key=after.breakdown_us.__getitem__)
    rest = f"{after.breakdown_us[largest] / after.time_us:.0%} of the time goes to {CAUSE_WORDS[largest]}"
    otherwise = f"; but it takes {show_time(reading.time_us)} if {reading.text}" if reading else ""
    if abs(math.log(before.time_us / after.time_us)) <= LEAST_CHANGE:
        return f"little changes: {rest}{otherwise}"
    fall, rise = (end(moved_us, key=moved_us.__getitem__) for end in (min, max))
    saves = f"saves {show_time(abs(moved_us[fall]))} on {CAUSE_WORDS[fall]}"
    spends = f"spends {show_time(abs(moved_us[rise]))} more on {CAUSE_WORDS[rise]}"
    first, second = (saves, spends) if after.time_us < before.time_us else (spends, saves)
    smaller_us, larger_us = sorted([-moved_us[fall], moved_us[rise]])
    change = f"it {first}, but {second}" if smaller_us > _WORTH_TELLING * larger_us else f"it {first}"
    if verdict in (TOO_CLOSE, UNCERTAIN):
        return change + (otherwise or "; the model is too unsure to count on that")
    return (change if verdict == SLOWER else f"{change}; then {rest}") + otherwise
