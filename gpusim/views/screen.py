"""A comparison on one screen: the decision, where the time goes, and a few rows."""

import io
import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rich.console import Group
from rich.table import Table
from rich.text import Text

from gpusim.analysis.findings import MOVED
from gpusim.analysis.ranking import Ranking, Row, possible_rows
from gpusim.errors import shorten
from gpusim.rewrites.common.conditions import ASSUMED
from gpusim.rewrites.common.words import joined
from gpusim.units import show_time
from gpusim.views import causes, shortlist, wording
from gpusim.views.console import FittingConsole
from gpusim.views.decision import Decision, decide
from gpusim.views.terminal import labelled, line, paragraphs, show_interval, show_speedup, table

# What is shown is chosen for this size, so that it is the same in every terminal.
_LINES, _COLUMNS = 45, 80
_LEAST_SHARE = 0.01
_LONG_WORD = 34
# How to see the rest of the answer.
IN_A_TERMINAL, IN_PYTHON = "--all or --report FILE.html", 'in_full() or save_report("FILE.html")'
FIGURES = (">time", ">speedup", ">90% interval", "safety")


@dataclass(frozen=True)
class _Room:
    """How many there may be of each thing; `sentences` are those of one warning, and `letters` those of any text."""

    steps: int = 12
    causes: int = 5
    rows: int = 6
    meanings: int = 6
    refusals: int = 3
    warnings: int = 5
    doubts: int = 3
    sentences: int = 9
    letters: int = 400


# What gives way, in order, until the answer fits.
_CUTS = (
    "rows=5 causes=4 refusals=2 sentences=1 rows=4 causes=3 warnings=3 rows=3 refusals=1 meanings=0 warnings=2 "
    "steps=8 rows=2 steps=5 doubts=1 warnings=1 letters=160 steps=3 steps=1 causes=1 refusals=0 rows=0 letters=60 "
    "causes=0 steps=0 warnings=0"
)


def comparison(found: Ranking, how: str = IN_A_TERMINAL) -> Group:
    decision, rows, rooms = decide(found), shortlist.differing(found), list(_rooms())

    def fits(room: _Room) -> bool:
        console = FittingConsole(file=io.StringIO(), width=_COLUMNS)
        return len(console.render_lines(_screen(found, decision, rows, room, how))) <= _LINES

    first = 0 if fits(rooms[0]) else bisect_left(rooms, True, 1, len(rooms) - 1, key=fits)
    return _screen(found, decision, rows, rooms[first], how)


def _rooms() -> Iterator[_Room]:
    yield (room := _Room())
    for cut in _CUTS.split():
        what, _, most = cut.partition("=")
        yield (room := replace(room, **{what: int(most)}))


def _screen(found: Ranking, decision: Decision, rows: Sequence[Row], room: _Room, how: str) -> Group:
    rows = [row for row in found.rewrites if any(row is one for one in rows[: room.rows])]
    warnings = [_abridged(text, room) for text in decision.warnings[: room.warnings]]
    brief = decision._replace(
        steps=[(heading, shorten(text, room.letters)) for heading, text in decision.steps[: room.steps]],
        doubts=[shorten(text, room.letters) for text in decision.doubts[: room.doubts]],
    )
    return paragraphs(
        opening(brief),
        _time(found, room),
        _rows(found, rows, room),
        Group(
            *(line(f"Warning: {text}", "yellow") for text in warnings),
            line(f"{how} shows {_rest(found, decision, room)}.", "dim"),
        ),
    )


def opening(decision: Decision) -> Group:
    return paragraphs(
        line(f"Caution: {decision.caution}", "bold yellow") if decision.caution else None,
        Group(line(decision.verdict, "bold"), *([labelled(decision.steps)] if decision.steps else [])),
        Group(*map(line, decision.doubts)) if decision.doubts else None,
    )


def _abridged(text: str, room: _Room) -> str:
    return shorten(" ".join(re.split(r"(?<=\.) (?=[A-Z`])", text)[: room.sentences]), room.letters)


def _time(found: Ranking, room: _Room) -> Group:
    baseline = found.baseline
    is_measured = baseline.measured_us and math.isclose(baseline.measured_us, baseline.time_us, rel_tol=0.01)
    is_moved = any(text.startswith(MOVED) for text in baseline.warnings)
    basis = (
        "measured" if is_measured and not is_moved else f"90% interval {show_interval(baseline.interval_us)}"
    )
    heading = line(f"{wording.title(baseline)}: {show_time(baseline.time_us)} ({basis})", "bold")
    shown = causes.causes(baseline, _LEAST_SHARE)[: room.causes]
    if not shown:
        return Group(heading)
    uneven = causes.uneven_loops(found, most=int(room.causes > 1))
    # Beside a row that beats it, the time with no launch overhead is no limit, and only puzzles.
    is_limit = not any(row.time_us and row.time_us < found.floor_us for row in found.rewrites)
    return Group(
        heading, causes.breakdown(shown), *map(line, uneven), *[line(causes.floor(found))] * is_limit
    )


def _rows(found: Ranking, rows: Sequence[Row], room: _Room) -> Group | None:
    chosen = wording.best(found)
    idle = [
        f"{wording.label(row)} {show_speedup(row.speedup or 0)}"
        for row in shortlist.without_gain(found, rows)
    ]
    refusals = [f"{names}: {reason}" for names, reason in shortlist.refusals(found)]
    why = [found.why] if chosen and rows and rows[0] is found.rewrites[0] is not chosen else []
    notes = {
        "Why this one": why,
        "First step": [found.first_step] if found.first_step and not why else [],
        "Not possible": refusals[: room.refusals],
        "No clear gain": [joined(idle, most=4)] if idle and room.meanings else [],
        "Key": _meanings(rows, chosen)[: room.meanings],
    }
    said = [(heading, shorten(text, room.letters)) for heading, texts in notes.items() for text in texts]
    return (
        paragraphs(_table(rows, chosen) if rows else None, labelled(said) if said else None)
        if rows or said
        else None
    )


def _table(rows: Sequence[Row], chosen: Row | None) -> Table:
    made = table("Rewrite (* is the one to try)" if chosen else "Rewrite", *FIGURES)
    made.columns[-1].no_wrap, made.padding = True, (0, 1, 0, 0)
    for row in rows:
        label = wording.label(row)
        # With a space, the star would be left on a line of its own.
        star = "*" if len(label.partition(" ")[0].partition(",")[0]) > _LONG_WORD else "* "
        name = breakable(star * (row is chosen) + label)
        made.add_row(name, *figures(row), style="bold" if row is chosen else "")
    return made


def breakable(name: str) -> Text:
    """A row's name, whose long list of options may break between two of them and still read as a rewrite."""
    return line(re.sub(r",(?=\w+=)", ", ", name))


def figures(row: Row) -> list[Text]:
    """A row's cells under `FIGURES`."""
    assert row.time_us and row.speedup
    numbers = (
        show_time(row.time_us),
        show_speedup(row.speedup),
        wording.speedup_range(row).replace("×", "", 1),
    )
    return [*map(line, numbers), line(row.safety or "", "yellow" if row.safety == ASSUMED else "")]


def _meanings(rows: Sequence[Row], chosen: Row | None) -> list[str]:
    """What the table's words mean, where the decision has not said so."""
    known = set(wording.kinds(chosen)) if chosen else set()
    meanings = []
    if any(row.safety == ASSUMED for row in rows) and not (chosen and chosen.safety == ASSUMED):
        meanings.append(f"{ASSUMED}: you must check a condition for correct results")
    for row in rows:
        for kind, text, change in zip(wording.kinds(row), row.rewrite, row.changes, strict=False):
            if kind not in known and kind in wording.label(row).replace(":", " ").split():
                known.add(kind)
                plain = kind if kind == "graph" else text
                meanings.append(f"{kind}: {wording.action(plain, change)}")
    return meanings


def _rest(found: Ranking, decision: Decision, room: _Room) -> str:
    """Names what the screen leaves out, including any points and warnings that bear on the decision."""
    hidden = {
        "more point": len(decision.steps[room.steps :]) + len(decision.doubts[room.doubts :]),
        "more warning": len(decision.warnings[room.warnings :]),
    }
    more = [wording.counted(count, noun) for noun, count in hidden.items() if count]
    rows = "every row" if possible_rows(found) else "why no rewrite applies"
    sketch = ["a sketch of the code"] if decision.code else []
    return joined([*more, rows, *sketch], most=4)
