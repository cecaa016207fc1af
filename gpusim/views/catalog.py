"""The built-in cards and examples as terminal tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from rich.console import Group
from rich.segment import Segment, Segments
from rich.table import Table

from gpusim.units import show_size
from gpusim.views.terminal import labelled, line, paragraphs, table, warnings

Facts = Mapping[str, Any]
# What is said before those parts of a machine's description that are bare numbers.
_MACHINE_LABELS = {
    "compute_capability": "compute capability ",
    "python": "Python ",
    "numba_cuda": "numba-cuda ",
}


def cards(found: Sequence[Facts], messages: Sequence[str]) -> Group:
    made = table("Profile", "card", "calibrated", "features")
    for one in found:
        cells = (
            one["name"],
            one["card"],
            "yes" if one["calibrated"] else "no",
            ", ".join(one["features"]) or "none",
        )
        made.add_row(*map(line, cells))
    return paragraphs(made, line("`gpusim profiles NAME` shows a card's parameters."), warnings(messages))


def profile(found: Facts) -> Group:
    parameters = found["parameters"]
    sources = list(dict.fromkeys(one["source"] for one in parameters if one["source"]))
    origins = Counter(one["origin"] for one in parameters).most_common()
    about = [
        ("Card", found["card"]),
        ("Calibrated", "yes" if found["calibrated"] else "no: treat its answers as a rough guide"),
        ("Features", ", ".join(found["features"]) or "none"),
        *(("Measured on", text) for text in machines(found["machines"])),
        ("Parameters", ", ".join(f"{count} {origin}" for origin, count in origins)),
        ("Spread", "how uncertain a value is (the standard deviation of its logarithm)"),
    ]
    notes = labelled((f"[{number}]", source) for number, source in enumerate(sources, 1))
    return paragraphs(
        Group(line(f"Profile {found['profile']}", "bold"), labelled(about)),
        *(
            _parameters(name, list(group), sources)
            for name, group in groupby(parameters, lambda one: one["group"])
        ),
        Group(line("Sources", "bold"), notes) if sources else None,
    )


def machines(found: Sequence[Mapping[str, str]]) -> list[str]:
    """A line for each kind of machine, with how many there were if more than one."""
    kinds = Counter(
        ", ".join(_MACHINE_LABELS.get(key, "") + text for key, text in one.items()) for one in found
    )
    return [text + f" ({count} machines)" * (count > 1) for text, count in kinds.items()]


def _parameters(group: str, parameters: Sequence[Facts], sources: Sequence[str]) -> Table:
    made = table(group.capitalize(), ">value", ">spread", "origin", "meaning")
    made.columns[0].no_wrap = made.columns[3].no_wrap = True
    for one in parameters:
        origin = one["origin"] + (f" [{sources.index(one['source']) + 1}]" if one["source"] else "")
        cells = (
            one["name"],
            _value(one),
            f"{one['spread']:.0%}" if one["spread"] else "",
            origin,
            one["meaning"],
        )
        made.add_row(*map(line, cells), style="bold" if one["origin"] == "set" else None)
    return made


def _value(parameter: Facts) -> str:
    value, unit = parameter["value"], parameter["unit"]
    if unit == "B":
        return show_size(value)
    return (f"{value:,.0f} " if value >= 1000 else f"{value:.4g} ") + ("µs" if unit == "us" else unit)


def examples(found: Sequence[Facts]) -> Group:
    made = table("Example", "what it shows")
    for one in found:
        made.add_row(line(one["name"]), line(one["shows"] or f"{one['title']}."))
    hint = "Try `gpusim compare NAME`. `gpusim examples NAME` shows the file, and `--copy PATH` copies it to edit."
    return paragraphs(made, line(hint))


def verbatim(text: str) -> Segments:
    """Unwrapped, so that the output is still a workload file."""
    return Segments([Segment(text)])
