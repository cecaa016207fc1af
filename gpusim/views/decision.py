"""The decision that opens a comparison, in the terminal and in the report."""

from typing import NamedTuple

from gpusim.analysis.findings import TOO_SLOW
from gpusim.analysis.predictor import UNEXPLAINED
from gpusim.analysis.ranking import FASTER, UNCERTAIN, Ranking, Row
from gpusim.analysis.recommending import further_silent_conditions, silent_conditions
from gpusim.errors import shorten
from gpusim.rewrites.common.frameworks import how_to_capture
from gpusim.rewrites.common.words import joined
from gpusim.units import show_time
from gpusim.views import causes, sketch, wording
from gpusim.views.terminal import show_speedup

# How the importer's note on a poor replay starts. The note is all that a saved workload keeps of it.
_POOR_REPLAY = "The model replays the trace in"
# A condition that holds, but under which the results are not exactly the same, says this.
_INEXACT = "results differ"
_OWN_STREAM = "use a stream of your own: the default one cannot be captured"
_IN_A_CAPTURE = {
    "torch": "keep the inputs and the state in fixed tensors, and update them with copy_",
    "cupy": "capture in a stream and a memory pool of your own, and update the state in place",
}
# Launch overhead that takes this share of the time is worth a redesign, if no rewrite removes it.
_MUCH_OVERHEAD = 0.5
_REDESIGN = "A redesign with fewer launches could gain more; `compare` takes yours as a second input."
_MUCH_SET_UP = 0.25
_FAR_OFF, _MUCH_FASTER = 1.25, 1.5
_SAME_WARNING = 50
_INSTEAD = {"kernels": "Only faster kernels would help.", "host_work": "Speed up that code instead."}
_MOST_OF_THE_TIME = 0.8


class Decision(NamedTuple):
    """`caution` is what a reader must know before `verdict`, if anything. `steps` are pairs of a heading and a
    clause, the most important first. `warnings` are the others, and `code` is a sketch of the change."""

    caution: str
    verdict: str
    steps: list[tuple[str, str]]
    doubts: list[str]
    warnings: list[str]
    code: str = ""


def decide(found: Ranking) -> Decision:
    chosen, warnings = wording.best(found), list(found.baseline.warnings)
    is_far_off = found.baseline.time_us > _FAR_OFF * (found.baseline.measured_us or 0)
    cautions = (one for one in warnings if one.startswith(_POOR_REPLAY) or (is_far_off and TOO_SLOW in one))
    caution = next(cautions, "")
    if chosen and chosen.prediction:
        # A warning that differs only in the names at its end is the same warning.
        known = {one[:_SAME_WARNING] for one in warnings}
        warnings += (one for one in chosen.prediction.warnings if one[:_SAME_WARNING] not in known)
    warnings = [one for one in dict.fromkeys(warnings) if one != caution]
    if chosen is None:
        return Decision(caution, _leave_it(found), [], list(found.doubts), warnings)
    code = sketch.sketch(found.baseline.workload, chosen)
    steps = _steps(found, chosen, code)
    return Decision(caution, _rewrite_it(found, chosen), steps, list(found.doubts), warnings, code)


def _rewrite_it(found: Ranking, row: Row) -> str:
    assert row.time_us
    if not row.rewrite:
        action = f"use your redesign “{shorten(row.name)}”"
    else:
        action = f"{wording.actions(row)} ({wording.label(row)})"
    if row.at:
        action = f"at {wording.places(row.at)}, {action}"
    will = "may" if row.verdict == UNCERTAIN or row.other_reading else "should"
    times = f"{show_time(row.time_us)} instead of {show_time(found.baseline.time_us)}"
    if row.one_off_us > _MUCH_SET_UP * row.time_us and not wording.is_trace(found.baseline):
        times += f", after {show_time(row.one_off_us)} of set-up"
    gain = f"That {will} make the program {wording.gain(row)}: {times}"
    return f"{wording.capitalised(action)}. {gain}{_safety(row)}{_more_to_gain(found, row)}"


def _more_to_gain(found: Ranking, chosen: Row) -> str:
    """A far larger gain must not go unseen because gpusim cannot vouch for it."""
    fastest = found.rewrites[0]
    is_unsure = further_silent_conditions(fastest, chosen)
    if not (is_unsure and fastest.speedup and fastest.speedup >= _MUCH_FASTER * (chosen.speedup or 0)):
        return ""
    return (
        f" The fastest row may reach {show_speedup(fastest.speedup)}, on a condition that only you can check."
    )


def _safety(row: Row) -> str:
    if silent := silent_conditions(row):
        conditions = joined((shorten(text, 160) for text in silent), most=2)
        return f", but only if {conditions}. If that is not so, the results are wrong and no error tells you."
    if unknown := len(wording.to_check(row)):
        return f". Check {'the condition' if unknown == 1 else f'the {unknown} conditions'} below first."
    return ". Every condition for correct results was checked."


def _steps(found: Ranking, row: Row, code: str) -> list[tuple[str, str]]:
    silent = silent_conditions(row)
    named_in_verdict = silent if len(silent) <= 2 else silent[:2]
    workload = found.baseline.workload
    tools = [f"{name}()" for name in sketch.runtime_names(code) if not name.isupper()]
    is_captured = workload.launcher != "jax" and any(how_to_capture(workload) in one for one in row.changes)
    return [
        *(("Check that", text) for text in wording.to_check(row) if text not in named_in_verdict),
        *(("Take care", text) for text in wording.legal_forms(row)),
        *[("Take care", _IN_A_CAPTURE.get(workload.launcher, _OWN_STREAM))] * is_captured,
        *(("Results", text) for text in wording.checked(row) if _INEXACT in text),
        *(("One-off cost", text) for text in [wording.one_off(row)] if text),
        *([("Ready-made", f"{sketch.RUNTIME} provides {joined(tools, most=4)}")] if tools else []),
        *(("Time assumes", text) for text in wording.timing_assumptions(row)),
    ]


def _leave_it(found: Ranking) -> str:
    baseline = found.baseline
    lead = "Leave it as it is for now" if found.doubts else "Leave it as it is"
    if not baseline.time_us:
        return f"{lead}: the program has no work to time."
    largest = causes.causes(baseline, 0)[0]
    share = f"{largest.share:.0%} of the {show_time(baseline.time_us)}"
    spent = "is unexplained" if largest.key == UNEXPLAINED else f"goes to {largest.words}"
    if largest.key == "kernels" and causes.is_mostly_unseen(baseline.workload):
        return f"Describe the unseen work first: {share} {spent}, so no rewrite of it can be judged."
    may_gain = any(row.verdict == UNCERTAIN and (row.speedup or 0) > 1 for row in found.rewrites)
    if may_gain and not found.doubts:
        lead = "No rewrite is sure to pay"
    finding, why = f"{lead}: {share} {spent}.", shorten(found.why, 300)
    is_unsure = found.doubts or may_gain or (largest.key == "host_work" and wording.is_trace(baseline))
    if largest.key in _INSTEAD and largest.share > _MOST_OF_THE_TIME and not is_unsure:
        return f"{finding} {_INSTEAD[largest.key]} {why}"
    if found.floor_us < _MUCH_OVERHEAD * baseline.time_us and not any(
        row.verdict == FASTER for row in found.rewrites
    ):
        return f"{finding} {why} {_REDESIGN}"
    return f"{finding} {why}"
