"""Ranks a program's rewrites and redesigns."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from gpusim.analysis import what_ifs
from gpusim.analysis.candidates import Trials
from gpusim.analysis.judging import (
    FASTER,
    LEAST_CHANGE,
    NOT_POSSIBLE,
    SLOWER,
    TOO_CLOSE,
    UNCERTAIN,
    Judge,
    Row,
)
from gpusim.analysis.predictor import Estimate, Prediction, Predictor
from gpusim.analysis.recommending import choose
from gpusim.analysis.uneven_loops import UnevenLoop, uneven_loops
from gpusim.errors import GpusimError, NotPossible
from gpusim.progress import Progress, part_of, stepping, unseen
from gpusim.rewrites.common.conditions import FAILS, Condition
from gpusim.rewrites.common.search import Recipe
from gpusim.workload import Workload

__all__ = ["FASTER", "NOT_POSSIBLE", "SLOWER", "TOO_CLOSE", "UNCERTAIN", "Judge", "Ranking", "Row", "rank"]


@dataclass(frozen=True)
class Ranking:
    """`floor_us` is the time with all launch overhead removed and the kernels and copies as they are.

    `recommended` names the row to try first, or is None if none is worth the work; `why` says in a sentence what
    decided that, and ends with `first_step` if a part of the row gains nearly as much. `doubts` say what the ranking
    turns on, and what to measure.
    """

    profile: str
    baseline: Prediction
    floor_us: float
    rewrites: tuple[Row, ...]
    recommended: str | None = None
    why: str = ""
    doubts: tuple[str, ...] = ()
    uneven_loops: tuple[UnevenLoop, ...] = ()
    first_step: str = ""


def possible_rows(found: Ranking) -> list[Row]:
    return [row for row in found.rewrites if row.verdict != NOT_POSSIBLE]


def rank(
    predictor: Predictor,
    others: Sequence[Workload] = (),
    ruled_out: Collection[str] = (),
    progress: Progress = unseen,
) -> Ranking:
    """`ruled_out` holds rewrites' own names."""
    trials = Trials(predictor, ruled_out)
    baseline = trials.estimate(())
    if isinstance(baseline, GpusimError):
        raise baseline
    # The draws take the rest of the time, and a huge program has few.
    trying = 0.7 if baseline.is_huge else 0.5
    tried = {
        predictor.changes.rewrites(recipe): trials.estimate(recipe)
        for recipe in trials.recipes(part_of(progress, 0, trying))
    }
    estimates = [one for one in tried.values() if isinstance(one, Estimate)]
    runs = sum(1 + one.runs_for_interval(_is_rough(one, baseline)) for one in estimates)
    # The baseline and the recommended row get their draws too.
    runs += predictor.runs_for_draws + 2 * baseline.runs_for_interval(rough=False)
    tick = stepping(part_of(progress, trying, 1), runs)
    judge = Judge(predictor, baseline, tick)
    rows, rough = [], {}
    for texts, found in tried.items():
        if isinstance(found, GpusimError):
            rows.append(_refused(texts, found))
            continue
        name = " + ".join(texts)
        if _is_rough(found, baseline):
            rough[name] = found
        rows.append(judge.row(name, found, rough=name in rough))
        tick()
    rows = [_with_way_out(row, rows) for row in rows]
    redesigns = []
    for number, other in enumerate(others, 1):
        name = other.name or f"redesign {number}"
        try:
            redesigns.append(what_ifs.Variant(predictor.estimate(other=other), other=other))
            rows.append(judge.row(name, redesigns[-1].estimate))
        except NotPossible as error:
            rows.append(Row(name, (), NOT_POSSIBLE, str(error)))
    rows.sort(key=lambda row: math.inf if row.time_us is None else row.time_us)
    # The row to try first never keeps a rough interval, which may pass the choice on to another.
    while (name := (choice := choose(judge.prediction, rows, predictor.misfit)).recommended or "") in rough:
        settled = judge.row(name, rough.pop(name))
        rows = [settled if row.rewrite == settled.rewrite else row for row in rows]
    floor_us = predictor.floor_us(baseline)
    uneven = tuple(uneven_loops(predictor.baseline, predictor.card, baseline.time_us))
    progress(1.0)
    variants = [what_ifs.Variant(one) for one in (baseline, *tried.values()) if isinstance(one, Estimate)]
    said = what_ifs.about_settings(predictor, variants + redesigns)
    return Ranking(
        predictor.card.name,
        what_ifs.with_warnings(judge.prediction, said),
        floor_us,
        tuple(rows),
        choice.recommended,
        choice.why,
        choice.doubts,
        uneven,
        choice.first_step,
    )


def _is_rough(estimate: Estimate, baseline: Estimate) -> bool:
    """With no draws at all a gain may look surer than it is, so only a row that gains nothing goes without."""
    if estimate.is_huge:
        return estimate.time_us > (1 - LEAST_CHANGE) * baseline.time_us
    return estimate.is_large


def _refused(recipe: Recipe, error: GpusimError) -> Row:
    reason = str(error).removeprefix(recipe[0].partition(":")[0] + ": ")
    return Row(" + ".join(recipe), recipe, NOT_POSSIBLE, reason, conditions=(Condition(reason, FAILS),))


def _with_way_out(row: Row, rows: Iterable[Row]) -> Row:
    """A rewrite that is not possible alone may be so in a combination. Names the shortest, if the reason does not."""
    name = row.rewrite[0].partition(":")[0]
    firsts = [
        other.rewrite[:number]
        for other in rows
        for number, text in enumerate(other.rewrite)
        if number and other.verdict != NOT_POSSIBLE and text.partition(":")[0] == name
    ]
    if row.verdict != NOT_POSSIBLE or not firsts or row.reason.endswith(" first"):
        return row
    first = min(firsts, key=len)
    return replace(row, reason=f"{row.reason}; it applies after {' + '.join(first)}")
