"""The report's sections on what was found: the verdict, the ranking, the pictures and what each rewrite asks."""

from itertools import groupby

from gpusim.analysis.predictor import Predictor
from gpusim.analysis.ranking import NOT_POSSIBLE, Ranking, Row, possible_rows
from gpusim.errors import shorten
from gpusim.profiles.accuracy import Evidence
from gpusim.units import show_time
from gpusim.views import causes, wording
from gpusim.views.decision import decide
from gpusim.views.markup import Html, tag
from gpusim.views.plots import breakdown, speedups, timeline
from gpusim.views.report import grounds
from gpusim.views.report.parts import bullets, clause, clauses, picture, section, sentence, table, terms
from gpusim.views.sketch import CAPTION, sketch
from gpusim.views.terminal import show_interval, show_speedup

_LONGEST_NAME = 200


def verdict(found: Ranking, predictor: Predictor) -> Html:
    decision = decide(found)
    rest = [*([found.why] if found.recommended else []), *decision.doubts]
    if what_ifs := grounds.what_ifs(predictor):
        rest.append(f"Every figure is for a what-if: {what_ifs}.")
    steps = groupby(decision.steps, key=lambda step: step[0])
    warnings = bullets(decision.warnings)
    return tag(
        "section",
        tag("p", tag("strong", "Caution: "), decision.caution, id="caution") if decision.caution else None,
        tag(
            "div",
            tag("p", decision.verdict, id="verdict"),
            terms((heading, clauses(text for _, text in same)) for heading, same in steps),
            *(tag("p", one) for one in rest),
            class_="answer",
        ),
        warnings and tag("div", tag("h2", "Warnings"), warnings, id="warnings"),
    )


def code(found: Ranking) -> Html | None:
    chosen = wording.best(found)
    if not (chosen and (text := sketch(found.baseline.workload, chosen))):
        return None
    return section(
        "sketch",
        "A sketch of the change",
        tag("p", f"This outlines {wording.label(chosen)}. {CAPTION}"),
        _listing(text),
    )


def _listing(text: str) -> Html:
    return tag("pre", tag("code", text), tabindex="0")


def ranking(found: Ranking) -> Html | None:
    baseline = found.baseline
    rows = [["As it stands", "", show_time(baseline.time_us), show_interval(baseline.interval_us), "", ""]]
    for number, row in enumerate(possible_rows(found), 1):
        assert row.time_us and row.interval_us and row.speedup
        link = tag("a", wording.label(row), href=f"#rewrite-{number}")
        figures = show_speedup(row.speedup), show_time(row.time_us), show_interval(row.interval_us)
        rows.append([link, *figures, row.safety or "", row.verdict])
    if len(rows) == 1:
        return None
    return section(
        "ranking",
        "The rewrites, fastest first",
        picture(
            speedups.draw(found),
            "The speedup of each rewrite; the table below has the figures.",
            "A rewrite is called faster or slower only if its whole interval lies on that side of 1×. One that "
            "changes the kernels, or overlaps them, can pass the dashed line.",
        ),
        table(["Rewrite", "Speedup", "Time", "90% interval of the time", "Safety", "Verdict"], rows),
        tag(
            "p",
            "A row is “checked” if every condition for correct results is known to hold, or is met by the form "
            "that was priced. It is “assumed” if you must check some of them yourself.",
            class_="aside",
        ),
    )


def time_spent(found: Ranking, predictor: Predictor) -> Html:
    baseline, chosen = found.baseline, wording.best(found)
    after = chosen.prediction if chosen else None
    return section(
        "time",
        "Where the time goes",
        tag(
            "p",
            f"As it stands, the program takes {show_time(baseline.time_us)} (90% interval "
            f"{show_interval(baseline.interval_us)}). With no launch overhead at all, and the same kernels and "
            f"copies, it would take {show_time(found.floor_us)}.",
        ),
        *(tag("p", text) for text in causes.uneven_loops(found)),
        picture(
            breakdown.draw(baseline, after),
            "The time that each cause takes along the critical path.",
            "The critical path is the chain of work and waits that sets the total. Work that overlaps it is free, "
            "and is not counted here.",
        ),
        picture(
            timeline.draw(predictor, [baseline, after] if after else [baseline]),
            "A timeline of the host, the launch queue and the streams.",
            "The host makes a call, the command waits in the launch queue, and a stream runs it. Where the line "
            "of the critical path shows between two bars, the time goes to a latency or a gap.",
        ),
    )


def asks(found: Ranking, evidence: Evidence | None) -> Html:
    chosen = wording.best(found)
    refused = [
        (wording.label(row), clause(row.reason)) for row in found.rewrites if row.verdict == NOT_POSSIBLE
    ]
    return section(
        "asks",
        "What each rewrite requires",
        *(
            _ask(found, row, number, row is chosen, evidence)
            for number, row in enumerate(possible_rows(found), 1)
        ),
        tag("div", tag("h3", "Not possible"), terms(refused), id="not-possible") if refused else None,
    )


def _ask(found: Ranking, row: Row, number: int, is_chosen: bool, evidence: Evidence | None) -> Html:
    assert row.prediction
    text = "" if is_chosen else sketch(found.baseline.workload, row)
    details = [
        ("Why", sentence(row.reason)),
        ("For --rewrite", tag("code", row.name) if row.written_as else None),
        ("Change", None if row.rewrite else "This is a redesign, with a workload of its own."),
        *((heading, clauses(texts)) for heading, texts in wording.demands(row)),
        ("Warnings", bullets(one for one in row.prediction.warnings if one not in found.baseline.warnings)),
        ("Validation", bullets(grounds.track_record(row, evidence))),
    ]
    return tag(
        "article",
        tag(
            "h3",
            shorten(row.written_as or row.name, _LONGEST_NAME),
            tag("span", "recommended") if is_chosen else None,
        ),
        tag("p", sentence(f"{row.verdict}: {wording.gain(row)}; {row.safety}"), class_="aside"),
        terms(details),
        tag("details", tag("summary", "A sketch of the code"), _listing(text)) if text else None,
        id=f"rewrite-{number}",
    )
