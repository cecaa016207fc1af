"""The manual's tables of accuracy, in Markdown. Each is named as its comment in a page is."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from calibration.validation.scoring import GPU_BOUND, PLAIN
from calibration.validation.studies import ALL, CPP, FUSED, OWN, SEEN, UNSEEN
from gpusim.units import show_time
from gpusim.views.terminal import show_interval, show_speedup

# A validation's `to_dict()`, a part of one, or what accuracy.json keeps of one.
Figures = dict[str, Any]
_GROUP_NAMES = {
    UNSEEN: "Unseen scripts, with today's model",
    SEEN: "Seen scripts",
    OWN: "Worked examples",
    CPP: "C++ programs",
    ALL: "All programs",
    FUSED: "Of those, frameworks' fused rows",
}
_SUBSET_NAMES = {ALL: "All forms", GPU_BOUND: "GPU-bound forms", "random workloads": "Random workloads"}
_SHOWN_IN_FULL = "h100"
_WALKED_THROUGH = "floyd", "512"
_ERROR_HEADS = ("Forms", "Median error", "90th percentile", "Worst factor", "90% interval held")


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows))
    return "".join(f"{line}\n" for line in lines)


def _error_cells(errors: Figures) -> list[str]:
    sizes = f"{errors['median_error']:.1%}", f"{errors['p90_error']:.0%}", f"{errors['worst_factor']:.2f}"
    return [errors["cases"], *sizes, f"{errors['interval_coverage']:.0%}"]


def _near_the_best(groups: Sequence[Figures]) -> str:
    near, choices = (sum(advice[key] for advice in groups) for key in ("within_10_percent", "choices"))
    return f"{near} of {choices}" if choices else ""


def _by_group(shipped: Mapping[str, Figures], groups: Sequence[str]) -> str:
    rows = [
        (
            *(_GROUP_NAMES[group], card.upper(), *_error_cells(errors)),
            _near_the_best([one for name, one in figures["recommendations"].items() if group in (name, ALL)]),
        )
        for group in groups
        for card, figures in shipped.items()
        if (errors := figures["errors"].get(group))
    ]
    return _table(("Programs", "Card", *_ERROR_HEADS, "Recommended within 10% of the best"), rows)


def headlines(shipped: Mapping[str, Figures]) -> dict[str, str]:
    """The README's table and the manual's, from what accuracy.json keeps of each card."""
    return {"headline": _by_group(shipped, (UNSEEN, ALL)), "accuracy": _by_group(shipped, list(_GROUP_NAMES))}


def _unseen(found: Mapping[str, Figures]) -> str:
    rows = [
        (
            *(one["program"], card.upper(), show_time(one["plain_us"])),
            f"{one['measured_us'] / one['plain_us'] - 1:+.0%}",
            f"{max((form['error'] for form in one['forms']), key=abs):+.0%}" if one["forms"] else "",
            f"`{one['recommended']}`".replace(f"`{PLAIN}`", "Leave it as it is"),
            "not carried out" if one["loss"] is None else show_time(one["recommended_us"]),
            show_time(one["best_us"]),
        )
        for card, figures in found.items()
        for one in figures["studies"]["programs"]
        if one["group"] == UNSEEN
    ]
    heads = "Script", "Card", "Plain", "Drift", "Largest error", "Recommended", "Its time", "Best form"
    return _table(heads, sorted(rows))


def walkthrough(studies: Figures) -> str:
    """Every form of the script that docs/walkthrough.md follows, slowest first."""
    script = next(one for one in studies["programs"] if (one["program"], one["size"]) == _WALKED_THROUGH)
    rows = [
        (
            f"`{form['name']}`" + " **(recommended)**" * (form["name"] == script["recommended"]),
            *(show_time(form["time_us"]), show_interval(form["interval_us"]), show_time(form["real_us"])),
            show_speedup(script["plain_us"] / form["real_us"]),
        )
        for form in sorted(script["forms"], key=lambda form: -form["real_us"])
    ]
    original = "The original loop", "", "", show_time(script["plain_us"]), ""
    return _table(("Form", "Predicted", "90% interval", "Measured", "Measured speedup"), [original, *rows])


def _safety(found: Mapping[str, Figures]) -> str:
    heads = {
        "checked_rows": "`checked` forms",
        "checked_rows_wrong": "Of those, wrong",
        "forms_not_scored": "Forms with no prediction",
        "not_carried_out": "Recommended rows not carried out",
    }
    rows = [
        (card.upper(), *(sum(one[key] for one in figures["studies"]["advice"].values()) for key in heads))
        for card, figures in found.items()
    ]
    return _table(("Card", *heads.values()), rows)


def _sizes(errors: Figures) -> str:
    return " / ".join(f"{errors[key]:.{errors[key] < 0.2:d}%}" for key in ("median_error", "p90_error"))


def _with_rivals(found: Mapping[str, Figures]) -> str:
    rows = [
        (title, card.upper(), methods["gpusim"]["cases"], *map(_sizes, methods.values()))
        for subset, title in _SUBSET_NAMES.items()
        for card, figures in found.items()
        if (methods := figures["subsets"].get(subset))
    ]
    return _table(("Cases", "Card", "Count", "gpusim", "Rule of thumb", "Noise"), rows)


def tables(found: Mapping[str, Figures]) -> dict[str, str]:
    """`found` has each card's validation."""
    studies = found[_SHOWN_IN_FULL]["studies"]
    return {
        "unseen": _unseen(found),
        "safety": _safety(found),
        "walkthrough": walkthrough(studies),
        "rewrites": _table(
            ("Rewrite", *_ERROR_HEADS),
            [(name, *_error_cells(errors)) for name, errors in studies["rewrites"].items()],
        ),
        "rivals": _with_rivals(found),
    }
