"""The names and phrases that the terminal, the pictures and the report share."""

import re
from collections.abc import Iterable

from gpusim import rewrites
from gpusim.analysis.predictor import Prediction
from gpusim.analysis.ranking import Ranking, Row
from gpusim.errors import shorten
from gpusim.rewrites.common.conditions import FAILS, HOLDS, UNKNOWN
from gpusim.rewrites.common.words import joined
from gpusim.units import show_time
from gpusim.views.terminal import show_speedup

# These rewrites' own descriptions are too long for a sentence that names several, so it has their summaries.
_SUMMARISED = ("graph", "graph-while", "persistent", "dependent-launch", "flatten", "device-loop")
_SILENT = "; if not, the results are wrong and no error tells you"
_ASIDE = re.compile(r" \([^()]*\)$")
_MOST_PLACES = 3
_NEIGHBOURS = 3
_LONGEST_FILE = 40
_MOST_JOINS = 4
_NOTABLE_SHARE = 0.05


def name(found: Prediction) -> str:
    return shorten(found.name or "The workload", 80)


def title(found: Prediction) -> str:
    return " + ".join([name(found), *found.rewrite]) + f", on profile {found.profile}"


def is_trace(found: Prediction) -> bool:
    """A trace is most often a few steps of a longer run, and its host work is told apart by guesses."""
    return found.workload.profiled and not found.workload.observed


def best(found: Ranking) -> Row | None:
    return next((row for row in found.rewrites if row.name == found.recommended), None)


def label(row: Row) -> str:
    """A row's name as the users of the program's framework would write it."""
    return shorten(row.written_as or row.name, 120)


def kinds(row: Row) -> list[str]:
    """The names of a row's rewrites, without their options."""
    return [rewrites.parse(text)[0].name for text in row.rewrite]


def action(text: str, change: str) -> str:
    """One rewrite as a short command. `change` is its full description, whose legal forms follow semicolons."""
    rewrite, options = rewrites.parse(text)
    if rewrite.name == "launcher" and "compiled code" in change:
        return "run the loop from compiled code, such as C++ or an @njit function"
    words = shorten(_ASIDE.sub("", change.partition("; ")[0]), 160)
    if rewrite.name in _SUMMARISED:
        words = rewrite.summary
    if rewrite.name == "fuse" and words.count("+") > _MOST_JOINS:
        return "merge neighbouring kernels"
    if rewrite.name == "work-list":
        return words.partition(", in pieces")[0] + " for a second kernel"
    return f"{words} of {options['unroll']:,} iterations" if options.get("unroll", 1) != 1 else words


def capitalised(words: str) -> str:
    return words[:1].upper() + words[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def places(at: Iterable[str], most: int = _MOST_PLACES) -> str:
    """Source lines, as "app.py:30-32 and 45". Lines that are nearly neighbours make one range."""
    lines: dict[str, set[int]] = {}
    for place in at:
        file, colon, number = place.rpartition(":")
        if colon and number.isdecimal() and len(number) < 10:
            lines.setdefault(file, set()).add(int(number))
        else:
            lines.setdefault(place, set())
    phrases = []
    for file, numbers in lines.items():
        runs: list[list[int]] = []
        for line in sorted(numbers):
            if runs and line - runs[-1][-1] <= _NEIGHBOURS:
                runs[-1].append(line)
            else:
                runs.append([line])
        first, *others = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs] or [""]
        phrases += [_file(file) + f":{first}" * bool(first), *others]
    shown = phrases if len(phrases) <= most + 1 else [*phrases[:most], f"{len(phrases) - most:,} more places"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def _file(path: str) -> str:
    return shorten(path if len(path) <= _LONGEST_FILE else re.split(r"[/\\]", path)[-1], _LONGEST_FILE)


def speedup_range(row: Row) -> str:
    assert row.speedup_interval
    return " to ".join(map(show_speedup, row.speedup_interval))


def gain(row: Row) -> str:
    assert row.speedup
    return f"{show_speedup(row.speedup)} as fast (90% interval {speedup_range(row)})"


def one_off(found: Prediction | Row) -> str:
    if not found.one_off_us:
        return ""
    words = f"{show_time(found.one_off_us)} to capture and build the graphs"
    if not (isinstance(found, Row) and found.runs_to_repay and found.time_us and found.speedup):
        return words
    if found.runs_to_repay > 1:
        return f"{words}, which {found.runs_to_repay:,} runs repay"
    if found.prediction and is_trace(found.prediction):
        return f"{words}, which the first run repays"
    if found.one_off_us < _NOTABLE_SHARE * found.time_us:
        return words
    speedup = found.speedup * found.time_us / (found.time_us + found.one_off_us)
    words += f"; counting that, a single run is {show_speedup(speedup)} as fast"
    # Halving the graph then saves half the run's time in set-up, which is more than its further launches cost.
    is_too_long = found.one_off_us > found.time_us and any("unroll=" in text for text in found.rewrite)
    return words + ". If the loop runs only once, put fewer iterations in the graph" * is_too_long


def to_check(found: Prediction | Row) -> list[str]:
    """The conditions that are unknown; first those that would spoil the results with no error."""
    unknown = [one for one in found.conditions if one.status == UNKNOWN]
    return [one.text for one in sorted(unknown, key=lambda one: not one.silent)]


def legal_forms(found: Prediction | Row) -> list[str]:
    """For each condition that fails, the cause and what to do about it."""
    return [one.text.partition(": ")[2] or one.text for one in found.conditions if one.status == FAILS]


def checked(found: Prediction | Row) -> list[str]:
    return [one.text for one in found.conditions if one.status == HOLDS]


def timing_assumptions(found: Prediction | Row) -> list[str]:
    """What the time rests on, as against the results."""
    return [text for text in found.assumptions if text not in to_check(found)]


def actions(row: Row) -> str:
    *first, last = clauses = list(map(action, row.rewrite, row.changes))
    if first and any(", " in one or " and " in one for one in clauses):
        return "; ".join([*first, f"and {last}"])
    return joined(clauses, most=len(clauses))


def demands(found: Prediction | Row) -> list[tuple[str, list[str]]]:
    """All that a rewrite asks and rests on, as headings with their clauses. A heading may have none."""
    forms, silent = legal_forms(found), [one.text for one in found.conditions if one.silent]

    def without_forms(change: str) -> str:
        return "; ".join(
            part for part in change.split("; ") if not any(form.endswith(part) for form in forms)
        )

    return [
        ("Change", [without_forms(change) for change in found.changes]),
        ("Lines", [places(found.at, most=20)] if found.at else []),
        ("Check that", [text + _SILENT * (text in silent) for text in to_check(found)]),
        ("Take care", forms),
        ("Checked", checked(found)),
        ("Time assumes", timing_assumptions(found)),
        ("One-off cost", [one_off(found)] if found.one_off_us else []),
        ("Example", list(found.examples)),
    ]
