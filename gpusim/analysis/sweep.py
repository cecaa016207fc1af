"""A program and its variants over a grid of what-ifs, and the points at which one overtakes another."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations, pairwise, product
from typing import TYPE_CHECKING, NamedTuple

from gpusim import rewrites
from gpusim.analysis import findings, what_ifs
from gpusim.analysis.changes import ON, Changes
from gpusim.analysis.predictor import Estimate, Predictor
from gpusim.analysis.ranges import MOST_POINTS, Axis, Value
from gpusim.analysis.ranking import NOT_POSSIBLE, Judge
from gpusim.analysis.scenarios import Scenario
from gpusim.analysis.workers import map_tasks
from gpusim.engine import Run
from gpusim.errors import GpusimError, NotPossible, unknown
from gpusim.profiles import Profile
from gpusim.rewrites.common.structure import new_name
from gpusim.workload import Workload

if TYPE_CHECKING:
    from concurrent.futures import Executor

BASELINE = "as it stands"
Place = dict[str, Value]
# Two curves this close are level, so that ripples along them do not count as crossings.
_LEVEL = 0.005
_PRECISION = 0.002
_MOST_HALVINGS = 50
_MOST_WARNINGS = 8
_GRID_SHARE = 0.9


@dataclass(frozen=True)
class Point:
    """One variant at one place. Where it is not possible it has a `reason` and no figures.

    `speedup` and `verdict` are against the program as it stands at the same place.
    """

    at: Place
    variant: str
    rewrite: tuple[str, ...]
    time_us: float | None = None
    interval_us: tuple[float, float] | None = None
    speedup: float | None = None
    speedup_interval: tuple[float, float] | None = None
    one_off_us: float = 0.0
    verdict: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class BreakEven:
    """Variant `below` is the faster of the two under `value` of `key`, and `above` from it on."""

    key: str
    value: float
    at: Place
    below: str
    above: str
    time_us: float


@dataclass(frozen=True)
class Curves:
    """`variants` starts with the program as it stands; `points` has each of them at every place, in order."""

    name: str
    profile: str
    axes: tuple[Axis, ...]
    variants: tuple[str, ...]
    points: tuple[Point, ...]
    break_even: tuple[BreakEven, ...]
    one_off: bool
    measured_us: float | None
    unanchored_us: float | None
    warnings: tuple[str, ...]

    def curve(self, variant: str = BASELINE) -> list[Point]:
        """One variant's points; of two keys, the second changes fastest."""
        if variant not in self.variants:
            raise unknown("variant", variant, self.variants)
        return [point for point in self.points if point.variant == variant]


class Variant(NamedTuple):
    name: str
    rewrite: tuple[str, ...] = ()
    other: Workload | None = None


class _Crossing(NamedTuple):
    """Two variants that change places between `low` and `high`."""

    axis: Axis
    at: Place
    low: float
    high: float
    below: Variant
    above: Variant


class _WithOneOff(Predictor):
    """Times a program's first run, in which its graphs are built."""

    def __init__(self, predictor: Predictor) -> None:
        vars(self).update(vars(predictor))

    def run(self, workload: Workload, under: Scenario | None = None, record: bool = False) -> Run:
        run = super().run(workload, under, record)
        one_off_us = self.one_off_us(workload, run)
        breakdown_us = {**run.breakdown_us, "driver": run.breakdown_us["driver"] + one_off_us}
        return replace(run, time_us=run.time_us + one_off_us, breakdown_us=breakdown_us)


@dataclass(frozen=True)
class Plan:
    """All that a worker needs. `predictor` is already anchored, and `cards` has the profiles that `on` names."""

    predictor: Predictor
    axes: Sequence[Axis]
    variants: Sequence[Variant]
    settings: Mapping[str, object] = field(default_factory=dict)
    one_off: bool = False
    cards: Mapping[Value, Profile] = field(default_factory=dict)

    def predictor_at(self, at: Place) -> Predictor:
        varied = {axis.key: axis.setting(at[axis.key]) for axis in self.axes}
        if ON in at:
            varied[ON] = self.cards[at[ON]]
        predictor = self.predictor.with_changes(Changes.parse({**self.settings, **varied}))
        return _WithOneOff(predictor) if self.one_off else predictor


def variants(
    texts: Sequence[str], others: Sequence[Workload], fixed: Changes, varied: Changes
) -> list[Variant]:
    """The program as it stands, each "a + b" of `texts`, and the redesigns. Naming a rewrite's option adds it."""
    recipes = [rewrites.parts(text) for text in texts]
    applied = {rewrites.parse(part)[0].name for recipe in recipes for part in recipe}
    recipes += [(name,) for name, _ in (*fixed.options, *varied.options) if name not in applied]
    found = [Variant(BASELINE)]
    found += [Variant(" + ".join(recipe), recipe) for recipe in dict.fromkeys(map(fixed.rewrites, recipes))]
    for number, other in enumerate(others, 1):
        found.append(
            Variant(new_name(other.name or f"redesign {number}", [v.name for v in found]), (), other)
        )
    return found


def sweep(
    plan: Plan, executor: "Executor | None" = None, progress: Callable[[float], None] | None = None
) -> Curves:
    if (count := math.prod(len(axis.values) for axis in plan.axes)) > MOST_POINTS:
        raise GpusimError(f"{count:,} points are more than the limit of {MOST_POINTS:,}; use coarser ranges")
    report, keys = progress or (lambda share: None), [axis.key for axis in plan.axes]
    places = [
        dict(zip(keys, values, strict=True)) for values in product(*(axis.values for axis in plan.axes))
    ]
    # The two corners go first, here: they show bad values at once, and make the draws that the workers share.
    corners = {number: _evaluate(plan, places[number]) for number in {0, count - 1}}
    inner = map_tasks(
        partial(_evaluate, plan), places[1:-1], executor, lambda share: report(_GRID_SHARE * share)
    )
    results = [corners[0], *inner, corners[count - 1]][:count]
    points = tuple(point for found, _ in results for point in found)
    if all(point.time_us is None for point in points):
        raise NotPossible(points[0].reason)
    crossings = list(_crossings(plan, points))
    break_even = map_tasks(
        partial(_refine, plan), crossings, executor, lambda share: report(1 - (1 - _GRID_SHARE) * (1 - share))
    )
    report(1.0)
    # Warnings that differ only in their figures are one warning.
    of_one_card = [text for card in plan.cards.values() for text in _about_cards(plan, [card])]
    said = [text for _, texts in results for text in texts if text not in of_one_card]
    said[:0] = _about_cards(plan, list(plan.cards.values())) if plan.cards else []
    warnings = {re.sub(r"[\d.,]+( [µm]?s\b)?", "", text): text for text in said}
    return Curves(
        name=plan.predictor.workload.name,
        profile=plan.predictor.card.name,
        axes=tuple(plan.axes),
        variants=tuple(variant.name for variant in plan.variants),
        points=points,
        break_even=tuple(break_even),
        one_off=plan.one_off,
        measured_us=plan.predictor.measured_us,
        unanchored_us=plan.predictor.unanchored_us,
        warnings=(*_about_keys(plan, points), *warnings.values())[:_MOST_WARNINGS],
    )


def _about_cards(plan: Plan, cards: Sequence[Profile]) -> list[str]:
    own = plan.predictor.profile
    others = [card for card in cards if card != own]
    moves = findings.about_move(plan.predictor.workload, own, others) if others else []
    return [*findings.about_estimates([*cards, own]), *moves]


def _estimate(predictor: Predictor, variant: Variant) -> Estimate | str:
    """The estimate, or why there is none."""
    try:
        return predictor.estimate(variant.rewrite, variant.other)
    except GpusimError as error:
        return str(error).removeprefix(f"{variant.name.partition(':')[0]}: ")


def _evaluate(plan: Plan, at: Place) -> tuple[list[Point], list[str]]:
    predictor = plan.predictor_at(at)
    predictor.baseline  # noqa: B018  A value that no workload may hold is an error, not a gap.
    estimates = [_estimate(predictor, variant) for variant in plan.variants]
    judge = Judge(predictor, estimates[0]) if isinstance(estimates[0], Estimate) else None
    points, warnings = [], list[str]()
    for variant, estimate in zip(plan.variants, estimates, strict=True):
        point = Point(at, variant.name, predictor.changes.rewrites(variant.rewrite))
        if isinstance(estimate, str):
            points.append(replace(point, verdict=NOT_POSSIBLE, reason=estimate))
            continue
        row = judge.row(variant.name, estimate) if judge and variant.name != BASELINE else None
        if row and row.prediction:
            found = row.prediction
            point = replace(
                point, speedup=row.speedup, speedup_interval=row.speedup_interval, verdict=row.verdict
            )
        elif judge and variant.name == BASELINE:
            found, point = judge.prediction, replace(point, speedup=1.0, speedup_interval=(1.0, 1.0))
        else:
            found = predictor.prediction(estimate, predictor.uncertainty(estimate))
        points.append(
            replace(point, time_us=found.time_us, interval_us=found.interval_us, one_off_us=found.one_off_us)
        )
        warnings += found.warnings
    return points, warnings


def _about_keys(plan: Plan, points: Sequence[Point]) -> list[str]:
    """Keys that change no curve, or along which the program or a rewrite of it goes the wrong way."""
    places = [point.at for point in points if point.time_us]
    if not places:
        return []
    warnings = [text for axis in plan.axes if (text := _about_axis(plan, axis, points, places[0]))]
    warnings[:0] = [
        text for at in (places[0], places[-1]) for text in what_ifs.about_size(plan.predictor_at(at))
    ]
    if not plan.predictor.changes.keys:
        return list(dict.fromkeys(warnings))
    # A fixed setting is only remarked on if the same holds at both ends.
    first, last = (
        what_ifs.about_settings(plan.predictor_at(at), _variants_at(plan, at), at)
        for at in (places[0], places[-1])
    )
    return list(dict.fromkeys(warnings + [text for text in first if text in last]))


def _variants_at(plan: Plan, at: Place) -> list[what_ifs.Variant]:
    found = [(_estimate(plan.predictor_at(at), one), one.other) for one in plan.variants]
    return [what_ifs.Variant(estimate, other) for estimate, other in found if isinstance(estimate, Estimate)]


def _about_axis(plan: Plan, axis: Axis, points: Sequence[Point], possible_at: Place) -> str:
    curves, direction = _curves_along(axis, points), what_ifs.more_is_slower(axis.key)
    if len(axis.values) > 1 and all(
        what_ifs.is_level(point.time_us or 0, curve[0].time_us or 0) for curve in curves for point in curve
    ):
        return what_ifs.no_effect(
            axis.key, _variants_at(plan, possible_at)[0].estimate, plan.predictor_at(possible_at).card
        )
    own = {variant.name for variant in plan.variants if variant.other is None}
    for low, high in (pair for curve in curves if curve[0].variant in own for pair in pairwise(curve)):
        if (
            low.time_us
            and high.time_us
            and direction * (high.time_us / low.time_us - 1) < -what_ifs.WRONG_WAY
        ):
            return what_ifs.wrong_way(
                axis.key, plan.predictor_at(low.at), plan.predictor_at(high.at), low.rewrite
            )
    return ""


def _curves_along(axis: Axis, points: Sequence[Point]) -> list[list[Point]]:
    """For each value of the other key, each variant's points."""
    curves: dict[tuple[Value, ...], list[Point]] = {}
    for point in points:
        rest = (value for key, value in point.at.items() if key != axis.key)
        curves.setdefault((*rest, point.variant), []).append(point)
    return list(curves.values())


def _crossings(plan: Plan, points: Sequence[Point]) -> Iterator[_Crossing]:
    """Along the first numeric key: where a variant passes the program as it stands, or takes the lead."""
    axis = next((axis for axis in plan.axes if axis.numeric), None)
    if axis is None:
        return
    lines: dict[tuple[Value, ...], list[Sequence[Point]]] = {}
    for start in range(0, len(points), len(plan.variants)):
        rest = tuple(value for key, value in points[start].at.items() if key != axis.key)
        lines.setdefault(rest, []).append(points[start : start + len(plan.variants)])
    for line in lines.values():
        times_us = [[point.time_us or math.inf for point in place] for place in line]
        values, found = [value for value in axis.values if not isinstance(value, str)], []
        for pair in combinations(range(len(plan.variants)), 2):
            # The faster of the two at each place where they differ; None where either is missing.
            leads = [
                (at, None if math.inf in (a := row[pair[0]], b := row[pair[1]]) else pair[b < a])
                for at, row in enumerate(times_us)
                if not math.isclose(row[pair[0]], row[pair[1]], rel_tol=_LEVEL) or row[pair[0]] == math.inf
            ]
            for (low, below), (high, above) in pairwise(leads):
                if below is None or above is None or below == above:
                    continue
                leading = all(
                    times_us[at][one] <= min(times_us[at]) * (1 + _LEVEL)
                    for at, one in ((low, below), (high, above))
                )
                if 0 in pair or leading:
                    pairing = plan.variants[below], plan.variants[above]
                    found.append(_Crossing(axis, line[0][0].at, values[low], values[high], *pairing))
        yield from sorted(found, key=lambda crossing: crossing.low)


def _refine(plan: Plan, crossing: _Crossing) -> BreakEven:
    axis, at, low, high, below, above = crossing

    def time_us(variant: Variant, value: float) -> float:
        found = _estimate(plan.predictor_at({**at, axis.key: value}), variant)
        return math.inf if isinstance(found, str) else found.time_us

    is_count = isinstance(low, int) and not axis.unit
    for _ in range(_MOST_HALVINGS):
        middle = axis.between(low, high)
        if middle is None or (not is_count and high - low < _PRECISION * high):
            break
        low, high = (low, middle) if time_us(above, middle) < time_us(below, middle) else (middle, high)
    return BreakEven(axis.key, high, {**at, axis.key: high}, below.name, above.name, time_us(above, high))
