"""Chooses the row to try first, and says what the choice turns on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpusim import rewrites
from gpusim.analysis.judging import FASTER, UNCERTAIN, Row
from gpusim.analysis.predictor import UNEXPLAINED, Prediction
from gpusim.analysis.readings import IN_EACH_LAUNCH, THROUGH_THE_STACK
from gpusim.rewrites.common.conditions import CHECKED
from gpusim.rewrites.common.frameworks import FRAMEWORKS
from gpusim.units import show_time
from gpusim.workload import Workload

# A smaller speedup is not worth changing a program for.
_WORTH_THE_WORK = 1.1
# A simpler row is preferred within this ratio of the best, and a checked one within the wider one.
_NEAR, _NEAR_IF_CHECKED = 1.06, 1.1
_ALIKE, _NEAR_IF_UNEXPLAINED = 1.03, 1.25
# An uncertain gain is worth a try if the program cannot come out much slower than this.
_LEAST_SPEEDUP_RISKED = 0.9
_REDESIGN_EFFORT = 5
_NOTABLE_SHARE = 0.1
_MOST_OF_THE_GAIN = 0.9
# With more of the time unexplained, even the gain in the rest may be hidden behind it.
_MOST_UNEXPLAINED = 0.5


class Choice(NamedTuple):
    recommended: str | None
    why: str
    doubts: tuple[str, ...]
    first_step: str = ""


def choose(baseline: Prediction, rows: Sequence[Row], misfit: float) -> Choice:
    """`rows` come fastest first. `misfit` is the share of the program's time that the model is known to get wrong."""
    is_understood = baseline.breakdown_us[UNEXPLAINED] <= _MOST_UNEXPLAINED * baseline.time_us
    paying = [row for row in rows if is_understood and _pays(row)]
    beyond_misfit = [row for row in paying if 1 / _speedup(row) + misfit <= 1 / _WORTH_THE_WORK]
    # A script that was watched builds its graphs in every run.
    repaid = [
        row for row in beyond_misfit if not (baseline.workload.observed and (row.runs_to_repay or 0) > 1)
    ]
    doubts = _about_unexplained(baseline, rows) + _about_calls(rows)
    if len(beyond_misfit) < len(paying):
        doubts.append(
            f"The model misses the program's own time by {misfit:.0%}, so no gain within that is recommended. "
            "`gpusim study` observes the running program, and sees more."
        )
    if not repaid:
        return Choice(None, _why_none(rows, paying, beyond_misfit), tuple(doubts))
    workload = baseline.workload
    pool = [row for row in repaid if not silent_conditions(row)] or repaid
    pool = [row for row in _near_best(pool, _NEAR_IF_CHECKED) if row.safety == CHECKED] or pool
    chosen = min(
        _near_best(pool, _NEAR),
        key=lambda row: (_effort(workload, row), row.one_off_us + (row.time_us or 0)),
    )
    doubts += _about_validation(chosen)
    why = _why(workload, chosen, paying[0], repaid)
    if first_step := _first_step(workload, chosen, repaid):
        why += f" Start with {first_step}"
    return Choice(chosen.name, why, tuple(doubts), first_step)


def silent_conditions(row: Row) -> list[str]:
    """What is not known to be true, and would make the results wrong without any error."""
    return [condition.text for condition in row.conditions if condition.silent]


def further_silent_conditions(row: Row, other: Row) -> list[str]:
    """Those that a row has and another has not."""
    return [text for text in silent_conditions(row) if text not in silent_conditions(other)]


def _speedup(row: Row) -> float:
    assert row.speedup
    return row.speedup


def _pays(row: Row) -> bool:
    if not row.speedup_interval or _speedup(row) < _WORTH_THE_WORK:
        return False
    return row.verdict == FASTER or (
        row.verdict == UNCERTAIN and row.speedup_interval[0] > _LEAST_SPEEDUP_RISKED
    )


def _near_best(rows: Sequence[Row], ratio: float) -> list[Row]:
    """The rows within a ratio of the first, and those that are fastest if all are judged with caution."""
    safest = min(rows, key=_cautious_us)
    return [
        row
        for row in rows
        if _speedup(row) * ratio >= _speedup(rows[0]) or _cautious_us(row) <= _cautious_us(safest) * _ALIKE
    ]


def _cautious_us(row: Row) -> float:
    """Halfway to the slow end of its interval: a time that the row should beat four times in five."""
    assert row.time_us and row.interval_us
    return math.sqrt(row.time_us * row.interval_us[1])


def _effort(workload: Workload, row: Row) -> int:
    parts = [rewrites.parse(text)[0] for text in row.rewrite]
    in_framework = workload.launcher in FRAMEWORKS
    return sum((in_framework and one.effort_in_framework) or one.effort for one in parts) or _REDESIGN_EFFORT


def _why(workload: Workload, chosen: Row, fastest: Row, repaid: Sequence[Row]) -> str:
    if chosen is fastest:
        return "It is the fastest row whose gain is clear."
    lead = f"{fastest.name} would gain {_speedup(fastest) / _speedup(chosen) - 1:.0%} more, but"
    if fastest not in repaid:
        return f"{lead} takes {show_time(fastest.one_off_us)} to set up, which one run does not repay."
    if silent := further_silent_conditions(fastest, chosen):
        return f"{lead} is correct only if {' and '.join(silent)}."
    if chosen.safety == CHECKED and fastest.safety != CHECKED:
        return f"{lead} not all of its conditions could be checked."
    if _effort(workload, fastest) > _effort(workload, chosen):
        less_sure = ", and its time is less certain" * (_cautious_us(fastest) > _cautious_us(chosen))
        return f"{lead} is more work{less_sure}."
    return f"{lead} takes longer to set up."


def _names(row: Row) -> set[str]:
    return {rewrites.parse(text)[0].name for text in row.rewrite}


def _first_step(workload: Workload, chosen: Row, rows: Sequence[Row]) -> str:
    """Names a part of the chosen row that saves nearly as much of the time, for much less work."""
    parts = [
        row
        for row in rows
        if row.rewrite
        and not silent_conditions(row)
        and _names(row) < _names(chosen)
        and 2 * _effort(workload, row) <= _effort(workload, chosen)
        and 1 - 1 / _speedup(row) >= _MOST_OF_THE_GAIN * (1 - 1 / _speedup(chosen))
    ]
    return f"{parts[0].name}, which alone is {_speedup(parts[0]):.3g} times as fast." if parts else ""


def _why_none(rows: Sequence[Row], paying: Sequence[Row], beyond_misfit: Sequence[Row]) -> str:
    if beyond_misfit:
        first = beyond_misfit[0]
        return f"{first.name} takes {show_time(first.one_off_us)} to set up, which one run does not repay."
    if paying:
        return "Every gain is smaller than the model's error on this program."
    readings = [row.other_reading for row in rows if row.other_reading]
    if any(map(_pays, rows)):
        return "No gain can be counted on until that time is explained, since it may overlap the rest."
    if any(one.text == IN_EACH_LAUNCH and one.speedup >= _WORTH_THE_WORK for one in readings):
        return "Whether any rewrite pays depends on the unexplained time."
    for row in rows:
        if row.verdict == UNCERTAIN and row.speedup_interval and _speedup(row) > 1:
            low, high = row.speedup_interval
            gain = f"{row.name} may be {_speedup(row):.3g} times as fast"
            return f"{gain}, but that is uncertain ({low:.2g} to {high:.2g})."
    if not any(row.speedup for row in rows):
        return "No rewrite applies."
    return f"No rewrite can be counted on to gain more than {_WORTH_THE_WORK - 1:.0%}."


def _about_validation(row: Row) -> list[str]:
    return [
        f"{rewrite.name} is not validated yet: its predictions have not been compared with a real program."
        for rewrite, _ in map(rewrites.parse, row.rewrite)
        if not rewrite.example
    ]


def _about_calls(rows: Sequence[Row]) -> list[str]:
    return [
        f"The function is small, so {row.name} makes the program {1 / reading.speedup:.2g} times slower if "
        f"{reading.text}, as they do for a pointer to a local variable. `ptxas -v` shows that as a stack frame."
        for row in rows
        if (reading := row.other_reading) and reading.text == THROUGH_THE_STACK and reading.speedup < 1
    ][:1]


def _about_unexplained(baseline: Prediction, rows: Sequence[Row]) -> list[str]:
    readings = [
        (row, row.other_reading)
        for row in rows
        if row.other_reading and row.other_reading.text == IN_EACH_LAUNCH
    ]
    unexplained_us = baseline.breakdown_us[UNEXPLAINED]
    lead = f"Nothing explains {show_time(unexplained_us)} of the {show_time(baseline.time_us)}."
    study = (
        "" if baseline.workload.observed else " `gpusim study` observes the running program, and sees more."
    )
    if not readings:
        advice = (
            f"{lead} That time is assumed to stay after every rewrite. It may be GPU work that was not seen, "
            f"such as child grids, or start-up within the measurement.{study}"
        )
        return [advice] if unexplained_us > _NOTABLE_SHARE * baseline.time_us else []
    readings = [pair for pair in readings if not silent_conditions(pair[0])] or readings
    most = max(reading.speedup for _, reading in readings)
    near = [pair for pair in readings if pair[1].speedup * _NEAR_IF_UNEXPLAINED >= most]
    row, reading = min(near, key=lambda pair: _effort(baseline.workload, pair[0]))
    return [
        f"{lead} If a rewrite leaves that time as it is, {row.name} is {_speedup(row):.3g} times as "
        f"fast; if it is spent in each launch call, {reading.speedup:.3g} times. To tell, time a few "
        f"hundred of the launch calls alone, with no wait among them.{study}"
    ]
