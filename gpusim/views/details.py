"""A prediction, and a comparison with every row, for the terminal."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import Console, ConsoleOptions, Group
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gpusim.analysis.predictor import Prediction
from gpusim.analysis.ranking import FASTER, NOT_POSSIBLE, SLOWER, Ranking, Row, possible_rows
from gpusim.units import show_time
from gpusim.views import causes, screen, trace_summary, wording
from gpusim.views.decision import decide
from gpusim.views.sketch import CAPTION
from gpusim.views.terminal import labelled, line, paragraphs, show_interval, table, warnings

if TYPE_CHECKING:
    from gpusim.importers.traces.summary import TraceSummary

_ROOMY_WIDTH = 110
_LEAST_SHARE = 0.0005
_VERDICT_STYLES = {FASTER: "green", SLOWER: "red"}


class _Squeezable:
    """A ranking that gives up its padding, and lets verdicts wrap, before it would break a rewrite's name."""

    def __init__(self, ranked: Table) -> None:
        self.ranked = ranked

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Table]:
        if options.max_width < _ROOMY_WIDTH:
            self.ranked.padding, self.ranked.columns[-1].no_wrap = (0, 0), False
        yield self.ranked


def prediction(found: Prediction, trace: "TraceSummary | None") -> Group:
    return paragraphs(
        _heading(found, trace),
        causes.breakdown(causes.causes(found, _LEAST_SHARE)),
        _labelled(wording.demands(found)) if found.changes or found.one_off_us else None,
        warnings(found.warnings),
    )


def comparison(found: Ranking, trace: "TraceSummary | None") -> Group:
    baseline, possible, decision = found.baseline, possible_rows(found), decide(found)
    floor = causes.floor(found)
    if any(row.time_us and row.time_us < found.floor_us for row in possible):
        floor += " To beat that, a row must shorten the kernels and copies, or overlap them."
    refused = [
        (row.written_as or row.name.partition(":")[0] if row.rewrite else row.name, row.reason)
        for row in found.rewrites
        if row.verdict == NOT_POSSIBLE
    ]
    why = [("Why this one", found.why)] if found.recommended else []
    return paragraphs(
        screen.opening(decision._replace(steps=[*decision.steps, *why])),
        _sketch(decision.code) if decision.code else None,
        _heading(baseline, trace),
        causes.breakdown(causes.causes(baseline, _LEAST_SHARE)),
        *map(line, causes.uneven_loops(found)),
        line(floor),
        _Squeezable(_ranked(possible)) if possible else None,
        line("What each row requires", "bold") if possible else None,
        *(_asks(number, row, found) for number, row in enumerate(possible, 1)),
        Group(line("Not possible", "bold"), labelled(refused)) if refused else None,
        warnings(decision.warnings),
    )


def _sketch(code: str) -> Group:
    return Group(line("A sketch of the change", "bold"), line(CAPTION), Padding(Text(code), (1, 0, 0, 2)))


def _heading(found: Prediction, trace: "TraceSummary | None") -> Group:
    lines = [
        line(wording.title(found), "bold"),
        line(f"Time: {show_time(found.time_us)} (90% interval {show_interval(found.interval_us)})"),
    ]
    if found.measured_us and found.unanchored_us is not None:
        measured = f"Anchored to the measured {show_time(found.measured_us)} of the program as it stands"
        lines.append(line(f"{measured}; the model alone says {show_time(found.unanchored_us)}."))
    if trace:
        lines.append(line(trace_summary.replay_line(trace)))
    return Group(*lines)


def _ranked(rows: Sequence[Row]) -> Table:
    made = table(">#", "Rewrite", *screen.FIGURES, "verdict")
    made.columns[-2].no_wrap = made.columns[-1].no_wrap = True
    for number, row in enumerate(rows, 1):
        verdict = line(row.verdict, _VERDICT_STYLES.get(row.verdict, ""))
        made.add_row(str(number), screen.breakable(wording.label(row)), *screen.figures(row), verdict)
    return made


def _asks(number: int, row: Row, found: Ranking) -> Group:
    own = (
        [one for one in row.prediction.warnings if one not in found.baseline.warnings]
        if row.prediction
        else []
    )
    assert row.time_us and row.interval_us
    time = f"{show_time(row.time_us)} (90% interval {show_interval(row.interval_us)}): {row.reason}"
    said = [("Time", [time]), *wording.demands(row), ("Warning", own)]
    name = f"{row.written_as} (for --rewrite: {row.name})" if row.written_as else row.name
    return Group(line(f"{number}. {name}", "bold"), _labelled(said))


def _labelled(said: Sequence[tuple[str, Sequence[str]]]) -> Table:
    return labelled((heading, text) for heading, texts in said for text in texts)
