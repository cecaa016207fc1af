"""Predictions for a program and its variants, under one anchoring and one set of draws."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from msgspec import structs

from gpusim import engine, rewrites
from gpusim.analysis import findings, first_order, moving, readings
from gpusim.analysis.anchoring import USUAL_RUNS, Anchor
from gpusim.analysis.changes import Changes, main_loop
from gpusim.analysis.model_errors import ModelErrors
from gpusim.analysis.scenarios import Z_90, Offsets, Scenario, draws, scenario
from gpusim.cost.capturing import capture_us
from gpusim.cost.price_book import PriceBook
from gpusim.cost.pricing import Pricer
from gpusim.engine import Run, simulate
from gpusim.errors import GpusimError
from gpusim.profiles import PARAMETERS, Profile
from gpusim.progress import Progress, Tick, stepping, unseen
from gpusim.rewrites.common.conditions import UNKNOWN, Condition, safety
from gpusim.rewrites.common.frameworks import written_as
from gpusim.rewrites.common.replaying import without_overheads
from gpusim.units import parse_us, show_time
from gpusim.workload import Graph, Workload
from gpusim.workload.steps import counted, launch_counts

# Pricing a kernel takes about as long as simulating this many operations.
_OPERATIONS_A_KERNEL = 20
# A row whose run is longer than this gets a rough interval, unless it is recommended.
_MOST_OPERATIONS_FOR_ALL_DRAWS = 2000
# Past this many operations, a run is huge: two draws are simulated in place of all, and none for a rough interval.
_MOST_OPERATIONS_FOR_DRAWS = 30_000
UNEXPLAINED = "unexplained"
CAUSE_WORDS = {**engine.CAUSE_WORDS, UNEXPLAINED: "unexplained time"}
# Two times that differ by less than this share agree: a replay and its trace, or two readings of one row.
_AGREEMENT = 0.1
_OF_A_WHAT_IF = ("baseline", "card", "moved_to", "_likeliest", "_changed_draws", "_errors")


@dataclass(frozen=True)
class Prediction:
    """The time of one run of a program, with its 90% interval and the causes along its critical path."""

    name: str
    profile: str
    rewrite: tuple[str, ...]
    time_us: float
    interval_us: tuple[float, float]
    breakdown_us: dict[str, float]
    one_off_us: float
    measured_us: float | None
    unanchored_us: float | None
    changes: tuple[str, ...]
    assumptions: tuple[str, ...]
    examples: tuple[str, ...]
    warnings: tuple[str, ...]
    safety: str
    conditions: tuple[Condition, ...]
    at: tuple[str, ...]
    written_as: str
    workload: Workload = field(repr=False)


@dataclass(frozen=True)
class Estimate:
    """One variant in the likeliest scenario. It keeps `unexplained_scale` times the program's unexplained time."""

    rewritten: rewrites.Rewritten
    run: Run
    unexplained_scale: float
    time_us: float
    # The times under the draws that have been simulated, by their numbers.
    drawn_us: dict[int, float] = field(default_factory=dict, compare=False)

    @property
    def rewrite(self) -> tuple[str, ...]:
        return self.rewritten.texts

    @property
    def is_large(self) -> bool:
        kernels = len(self.rewritten.workload.kernels)
        return self.run.operations + _OPERATIONS_A_KERNEL * kernels > _MOST_OPERATIONS_FOR_ALL_DRAWS

    @property
    def is_huge(self) -> bool:
        return self.run.operations > _MOST_OPERATIONS_FOR_DRAWS

    def runs_for_interval(self, rough: bool) -> int:
        return (len(draws()), first_order.SIMULATED_DRAWS, 0)[self.is_huge + rough]

    @property
    def breakdown_us(self) -> dict[str, float]:
        return {**self.run.breakdown_us, UNEXPLAINED: self.time_us - self.run.time_us}


@dataclass(frozen=True)
class Uncertainty:
    """How far each draw moves the time (as a logarithm), and the model's own error on each part of it.

    `other_reading` is something that may be so, and the time if it is, where that makes a difference.
    `scaling` is how far the time may lie below and above (as logarithms) for how its kernels scale on a changed card.
    """

    deviations: list[float]
    errors_us: dict[str, float]
    other_reading: tuple[str, float] | None = None
    scaling: tuple[float, float] = (0.0, 0.0)


class Predictor:
    """Anchors once, on the workload and the profile as they are; `changes` and rewrites come after.

    `replay_us` holds the time of the trace that the workload came from, and that of its replay. `misfit` is the share
    of the program's time that the model is known to get wrong.
    """

    def __init__(
        self,
        workload: Workload,
        profile: Profile,
        measured: str | None = None,
        replay_us: tuple[float, float] | None = None,
        progress: Progress = unseen,
    ) -> None:
        self.workload, self.profile = workload, profile
        self.changes, self._book = Changes(), PriceBook()
        self.measured_us = self.unanchored_us = None
        self._anchor: Anchor | None = None
        self._is_slow_to_anchor = False
        self.misfit = self._unreplayed_us = 0.0
        if replay_us and abs(replay_us[1] - replay_us[0]) > _AGREEMENT * replay_us[0]:
            self.misfit = 1 - min(replay_us) / max(replay_us)
            self._unreplayed_us = max(0.0, replay_us[0] - replay_us[1])
        self._central = self._unanchored({})
        if (measured := measured or workload.measured) is not None:
            self.measured_us = parse_us(measured)
            unanchored = simulate(workload, self._central.profile, book=self._book)
            self.unanchored_us = unanchored.time_us
            self._is_slow_to_anchor = unanchored.operations > _MOST_OPERATIONS_FOR_DRAWS
            tick = stepping(progress, USUAL_RUNS)
            self._anchor = Anchor(workload, profile, self.measured_us, self.unanchored_us, self._book, tick)
            self._central = self._anchor.central
            if self._anchor.reached_us > (1 + _AGREEMENT) * self.measured_us:
                self.misfit = max(self.misfit, 1 - self.measured_us / self._anchor.reached_us)
        self._drawn: list[Scenario] = []

    def _unanchored(self, offsets: Offsets) -> Scenario:
        return scenario(self.workload, self.profile, offsets)._replace(unexplained_us=self._unreplayed_us)

    @property
    def runs_for_draws(self) -> int:
        """The steps of anchoring the draws, which the first interval takes."""
        return len(draws()) if self._anchor and not self._drawn else 0

    def _under(self, offsets: Offsets, tick: Tick) -> Scenario:
        if self._anchor is None:
            return self._unanchored(offsets)
        found = self._anchor.solve(offsets)
        tick()
        return found

    def with_changes(self, changes: Changes) -> "Predictor":
        """The same anchoring and draws, for a what-if."""
        predictor = object.__new__(type(self))
        predictor.__dict__.update(
            {name: value for name, value in vars(self).items() if name not in _OF_A_WHAT_IF}
        )
        predictor.changes = changes
        return predictor

    @cached_property
    def card(self) -> Profile:
        """The profile with the what-ifs, whose limits rewrites must keep."""
        return moving.changed_card(self.profile, self.moved_to, self.changes.parameters)

    @cached_property
    def moved_to(self) -> Profile | None:
        return self.changes.on if self.changes.on != self.profile else None

    @cached_property
    def _likeliest(self) -> Scenario:
        return moving.changed_scenario(self._central, {}, self.moved_to, self.changes.parameters)

    @cached_property
    def _changed_draws(self) -> list[Scenario]:
        return [
            moving.changed_scenario(drawn, offsets, self.moved_to, self.changes.parameters)
            for drawn, offsets in zip(self._drawn, draws(), strict=True)
        ]

    @cached_property
    def baseline(self) -> Workload:
        return self.changes.workload(moving.with_kernels_that_fit(self.workload, self.moved_to))

    def run(self, workload: Workload, under: Scenario | None = None, record: bool = False) -> Run:
        """One simulation, by default in the likeliest scenario."""
        profile, scales, _ = under or self._likeliest
        return simulate(workload, profile, scales, record=record, book=self._book)

    def _pricer(self, workload: Workload) -> Pricer:
        return Pricer(workload, self._likeliest.profile, self._likeliest.scales, self._book)

    def kernels_alone_us(self, workload: Workload) -> float:
        """The durations of all launches, each alone on the card."""
        pricer = self._pricer(workload)
        launches = launch_counts(workload.steps).items()
        return sum(pricer.price(workload.launched_as(*key)).duration_us * times for key, times in launches)

    def one_off_us(self, workload: Workload, run: Run) -> float:
        """Capturing and building the graphs."""
        profile, scales, _ = self._likeliest
        return run.one_off_us + capture_us(workload, profile, scales.host)

    def rewritten(self, rewrite: Sequence[str] = (), other: Workload | None = None) -> rewrites.Rewritten:
        start = self.baseline if other is None else self.changes.workload(other, lenient=True)
        return rewrites.apply(start, self.changes.rewrites(rewrite), self.card)

    def estimate(self, rewrite: Sequence[str] = (), other: Workload | None = None) -> Estimate:
        """The program after some rewrites; or, given `other`, a redesign of it."""
        rewritten = self.rewritten(rewrite, other)
        if other is None:
            return self.priced(rewritten)
        same = Condition("the redesign gives the program's results", UNKNOWN)
        assumptions = rewritten.assumptions
        if unexplained_us := self._central.unexplained_us:
            assumptions += (
                f"it has none of the first program's {show_time(unexplained_us)} of unexplained time",
            )
        rewritten = replace(rewritten, conditions=(same, *rewritten.conditions), assumptions=assumptions)
        run = self.run(rewritten.workload)
        return Estimate(rewritten, run, 0.0, run.time_us)

    def priced(self, rewritten: rewrites.Rewritten) -> Estimate:
        """The program after its rewrites, which leave the unexplained time as it is."""
        # That time is taken to grow with the loop.
        before, after = main_loop(self.workload), main_loop(self.baseline)
        scale = after.count / before.count if before and after and before.count else 1.0
        run = self.run(rewritten.workload)
        if self._central.unexplained_us and self._children_us:
            scale = min(scale, run.breakdown_us["device_launches"] / self._children_us)
        return Estimate(rewritten, run, scale, run.time_us + self._central.unexplained_us * scale)

    @cached_property
    def _children_us(self) -> float:
        """The time of the device's launches, if that is most of the program's. Unexplained time then goes with it."""
        if not any(kernel.children or kernel.offload for kernel in self.workload.kernels.values()):
            return 0.0
        run = simulate(self.workload, self._central.profile, self._central.scales, book=self._book)
        launches_us = run.breakdown_us["device_launches"]
        return launches_us if 2 * launches_us > run.time_us else 0.0

    def uncertainty(self, estimate: Estimate, rough: bool = False, tick: Tick = unseen) -> Uncertainty:
        """If `rough`, two of the draws are simulated, or for a huge run none. `tick` is called after each."""
        return Uncertainty(
            self._deviations(estimate, rough, tick),
            self._errors.of(estimate.rewritten, estimate.run.breakdown_us, estimate.time_us),
            self._in_each_launch(estimate) or self._through_the_stack(estimate),
            self._scaling(estimate),
        )

    @cached_property
    def _errors(self) -> ModelErrors:
        return ModelErrors(self.workload, self.card, self._book, self.changes.scale)

    def _scaling(self, estimate: Estimate) -> tuple[float, float]:
        likeliest, workload = self._likeliest, estimate.rewritten.workload
        if not (
            likeliest.scales.timed_on
            and estimate.time_us
            and any(one.duration for one in workload.kernels.values())
        ):
            return 0.0, 0.0
        below, above = (
            math.log(
                self._drawn_us(estimate, likeliest._replace(scales=likeliest.scales._replace(lean=lean)))
                / estimate.time_us
            )
            for lean in (-Z_90, Z_90)
        )
        return min(0.0, below), max(0.0, above)

    def _deviations(self, estimate: Estimate, rough: bool, tick: Tick) -> list[float]:
        def simulated(number: int) -> float:
            if number not in estimate.drawn_us:
                estimate.drawn_us[number] = self._drawn_us(estimate, self._changed_draws[number])
                tick()
            time_us = estimate.drawn_us[number]
            return math.log(time_us / estimate.time_us) if time_us else 0.0

        # Anchoring the draws takes many runs, and leaves little of them.
        if not estimate.time_us or (estimate.is_huge and self._is_slow_to_anchor):
            return [0.0] * len(draws())
        if not self._drawn:
            self._drawn += [self._under(offsets, tick) for offsets in draws()]
        if (runs := estimate.runs_for_interval(rough)) == len(self._drawn):
            return list(map(simulated, range(len(self._drawn))))
        workload, parts_us = estimate.rewritten.workload, estimate.breakdown_us
        return first_order.deviations(
            workload, parts_us, self._likeliest, self._changed_draws, simulated if runs else None
        )

    @cached_property
    def _extra_per_launch_us(self) -> float:
        def time_us(workload: Workload) -> float:
            return simulate(workload, self._central.profile, self._central.scales, book=self._book).time_us

        total_us = time_us(self.workload) + self._central.unexplained_us
        return readings.extra_per_launch_us(self.workload, total_us, time_us)

    def _in_each_launch(self, estimate: Estimate) -> tuple[str, float] | None:
        if not estimate.rewrite or estimate.run.time_us > (1 - _AGREEMENT) * estimate.time_us:
            return None
        workload = estimate.rewritten.workload
        if not self._extra_per_launch_us:
            return None
        if workload.launcher == self.baseline.launcher:
            workload = readings.with_slower_launches(workload, self._extra_per_launch_us)
        other_us = self.run(workload).time_us
        is_shorter = 0 < other_us < (1 - _AGREEMENT) * estimate.time_us
        return (readings.IN_EACH_LAUNCH, other_us) if is_shorter else None

    def _through_the_stack(self, estimate: Estimate) -> tuple[str, float] | None:
        if not (
            workload := readings.with_stack_frames(self.baseline, estimate.rewritten.workload, self.card)
        ):
            return None
        other_us = self.run(workload).time_us + estimate.time_us - estimate.run.time_us
        is_longer = other_us > (1 + _AGREEMENT) * estimate.time_us
        return (readings.THROUGH_THE_STACK, other_us) if is_longer else None

    def _drawn_us(self, estimate: Estimate, drawn: Scenario) -> float:
        try:
            return (
                self.run(estimate.rewritten.workload, drawn).time_us
                + drawn.unexplained_us * estimate.unexplained_scale
            )
        except GpusimError:
            return (
                estimate.time_us
            )  # This draw overflows the launch pool; the prediction warns that it is close.

    def prediction(self, estimate: Estimate, uncertainty: Uncertainty) -> Prediction:
        time_us, rewritten = estimate.time_us, estimate.rewritten
        own = Z_90 * math.hypot(*uncertainty.errors_us.values()) / time_us if time_us else 0.0
        # Each side apart: a slower host may cost time where a faster one would gain none.
        sides = (
            statistics.fmean(side(0.0, one) ** 2 for one in uncertainty.deviations) for side in (min, max)
        )
        below, above = (
            math.sqrt(2 * variance + own**2 + scaling**2)
            for variance, scaling in zip(sides, uncertainty.scaling, strict=True)
        )
        low_us, high_us = time_us * math.exp(-below), time_us * math.exp(above)
        if uncertainty.other_reading:
            _, other_us = uncertainty.other_reading
            low_us, high_us = min(low_us, other_us), max(high_us, other_us)
        # An estimate is named first, since a screen has room for only a few warnings.
        warnings = findings.about_estimates(filter(None, (self.moved_to, self.profile)))
        if self.moved_to:
            warnings += findings.about_move(self.workload, self.profile, [self.moved_to])
        warnings += findings.about_doubles(rewritten.workload, self.card, self._pricer(rewritten.workload))
        warnings += findings.about_scaling(rewritten.workload, uncertainty.scaling)
        warnings += findings.about_input(self.workload, self.profile, self.measured_us is not None)
        if self.measured_us and self.unanchored_us is not None:
            reached_us = self._anchor.reached_us if self._anchor else self.measured_us
            warnings += findings.about_anchoring(self.measured_us, self.unanchored_us, reached_us)
        warnings += findings.about_run(rewritten.workload, self.card, estimate.run, self.profile)
        return Prediction(
            name=rewritten.workload.name,
            profile=self.card.name,
            rewrite=estimate.rewrite,
            time_us=time_us,
            interval_us=(low_us, high_us),
            breakdown_us=estimate.breakdown_us,
            one_off_us=self.one_off_us(rewritten.workload, estimate.run),
            measured_us=self.measured_us,
            unanchored_us=self.unanchored_us,
            changes=rewritten.changes,
            assumptions=rewritten.assumptions,
            examples=rewritten.examples,
            warnings=tuple(warnings),
            safety=safety(rewritten.conditions),
            conditions=rewritten.conditions,
            at=rewritten.at,
            written_as=self._written_as(estimate),
            workload=rewritten.workload,
        )

    def _written_as(self, estimate: Estimate) -> str:
        rewritten = estimate.rewritten
        steps = counted(rewritten.workload.steps if rewritten.compiled_share else ())
        calls_us = self.profile["compiled_call"] * sum(
            times for step, times in steps if isinstance(step, Graph)
        )
        calls_matter = calls_us > self.profile["compiler_error"] * estimate.time_us
        return written_as(
            self.baseline.launcher, rewritten.texts, bool(rewritten.compiled_share), calls_matter
        )

    def predict(
        self, rewrite: Sequence[str] = (), other: Workload | None = None, progress: Progress = unseen
    ) -> Prediction:
        estimate = self.estimate(rewrite, other)
        tick = stepping(progress, 1 + self.runs_for_draws + estimate.runs_for_interval(rough=False))
        tick()
        found = self.prediction(estimate, self.uncertainty(estimate, tick=tick))
        progress(1.0)
        return found

    def floor_us(self, baseline: Estimate) -> float:
        """The time with kernels and copies as they are, and nothing else left but the host's own work."""
        profile, scales, _ = self._likeliest
        free = {
            name: min(profile[name], profile[one.overhead_above]) if one.overhead_above else one.lowest
            for name, one in PARAMETERS.items()
            if one.overhead
        }
        without = profile.with_values(**free)
        bare = structs.replace(self.baseline, steps=without_overheads(self.baseline.steps))
        run = simulate(bare, without, scales._replace(launches=0.0, timed_on=self._central.profile))
        return min(baseline.time_us, run.time_us + baseline.time_us - baseline.run.time_us)
