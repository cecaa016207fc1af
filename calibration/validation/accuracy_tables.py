"""The manual's tables of accuracy, in Markdown. Each is named as its comment in a page is."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from calibration.programs import label
from calibration.validation.scoring import PLAIN, subset_label
from calibration.validation.studies import ALL, CPP, FUSED, OWN, SEEN, UNSEEN
from gpusim.units import show_time
from gpusim.views.terminal import show_interval, show_speedup

# A validation's `to_dict()`, a part of one, or what accuracy.json keeps of one.
Figures = dict[str, Any]
TYPED_IN = "facts typed in"
# The card on which scripts were studied.
_STUDIED = "h100"
_WALKED_THROUGH = "floyd", "512"
_ERROR_HEADS = ("Forms", "Median error", "90th percentile", "Worst factor", "90% interval held")


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows))
    return "".join(f"{line}\n" for line in lines)


def _error_cells(errors: Figures) -> list[str]:
    sizes = f"{errors['median_error']:.1%}", f"{errors['p90_error']:.0%}", f"{errors['worst_factor']:.2f}"
    return [errors["cases"], *sizes, f"{errors['interval_coverage']:.0%}"]


def _near_the_best(advice: Figures | None) -> str:
    return f"{advice['within_10_percent']} of {advice['choices']}" if advice else ""


def headline(shipped: Mapping[str, Figures]) -> str:
    rows = [
        (group[0].upper() + group[1:], card.upper(), *_error_cells(errors), _near_the_best(advice))
        for card, figures in shipped.items()
        for group in (SEEN, FUSED, UNSEEN, OWN, CPP, TYPED_IN)
        if "," not in card and (errors := figures["errors"].get(group))
        for advice in [figures["recommendations"].get(group)]
    ]
    return _table(("Programs", "Card", *_ERROR_HEADS, "Recommended within 10% of the best"), rows)


def _targets(studies: Figures) -> str:
    def verdicts(errors: Figures, advice: Figures) -> dict[str, bool]:
        return {
            "Median error at most 8%": errors["median_error"] <= 0.08,
            "90th percentile at most 25%": errors["p90_error"] <= 0.25,
            "Nothing off by a factor of two": errors["worst_factor"] < 2,
            "Intervals hold 85 to 97% of the time": 0.85 <= errors["interval_coverage"] <= 0.97,
            "The recommended row is within 10% of the best in nine cases of ten": advice["within_10_percent"]
            >= 0.9 * advice["choices"],
            "Every `checked` row gives the plain form's results": not advice["checked_rows_wrong"],
        }

    met = {group: verdicts(studies["errors"][group], advice) for group, advice in studies["advice"].items()}
    rows = [
        (target, *("met" if one[target] else "**missed**" for one in met.values())) for target in met[SEEN]
    ]
    return _table(("Target", *met), rows)


def _programs(studies: Figures, group: str) -> str:
    rows = [
        (
            *(label(one["program"], one["size"] * (group != OWN)), show_time(one["plain_us"])),
            f"{one['measured_us'] / one['plain_us'] - 1:+.0%}",
            f"{max((form['error'] for form in one['forms']), key=abs):+.0%}" if one["forms"] else "",
            f"`{one['recommended']}`".replace(f"`{PLAIN}`", "Leave it as it is"),
            "not carried out" if one["loss"] is None else show_time(one["recommended_us"]),
            show_time(one["best_us"]),
        )
        for one in studies["programs"]
        if one["group"] == group
    ]
    return _table(
        ("Program", "Plain", "Drift", "Largest error", "Recommended", "Its time", "Best form"), rows
    )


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


def _safety(studies: Figures) -> str:
    keys = "checked_rows", "checked_rows_wrong", "forms_not_scored", "not_carried_out"
    rows = [(group, *(advice[key] for key in keys)) for group, advice in studies["advice"].items()]
    heads = (
        "`checked` forms",
        "Of those, wrong",
        "Forms that gpusim refuses",
        "Recommended rows not carried out",
    )
    return _table(("Programs", *heads), rows)


def _sizes(errors: Figures) -> str:
    keys = "median_error", "p90_error", "worst_error"
    return " / ".join(f"{100 * errors[key]:.{errors[key] < 0.2:d}f}" for key in keys)


def _with_rivals(found: Mapping[str, Figures]) -> str:
    rows = [
        (
            subset_label(group),
            name,
            own["cases"],
            _sizes(own),
            f"{own['interval_coverage']:.0%}",
            *map(_sizes, others),
        )
        for group in found[_STUDIED]["subsets"]
        for name, figures in found.items()
        for own, *others in [figures["subsets"][group].values()]
    ]
    return _table(("Cases", "Profile", "Cases", "gpusim", "In interval", "Rule of thumb", "Noise"), rows)


def _fastest_form(found: Mapping[str, Figures]) -> str:
    shares = "winner_won", "within_5_percent", "mean_loss", "worst_loss"
    rows = [
        (name, method, *(f"{one[key]:.{key == 'mean_loss':d}%}" for key in shares))
        for name, figures in found.items()
        for method, one in figures["advice"].items()
        if "," not in name or method == "gpusim"
    ]
    return _table(("Profile", "Method", "Chose the fastest", "Within 5%", "Mean loss", "Worst loss"), rows)


def tables(found: Mapping[str, Figures]) -> dict[str, str]:
    """`found` has each profile's validation. A profile of one machine has a comma in its name."""
    studies = found[_STUDIED]["studies"]
    typed_in = {name: figures for name, figures in found.items() if figures["facts_typed_in"]}
    by_rewrite = {ALL: studies["errors"][ALL], **studies["rewrites"]}
    return {
        "targets": _targets(studies),
        "safety": _safety(studies),
        "walkthrough": walkthrough(studies),
        **{group: _programs(studies, group) for group in (SEEN, UNSEEN, OWN, CPP)},
        "studied rewrites": _table(
            ("Rewrite", *_ERROR_HEADS), [(name, *_error_cells(errors)) for name, errors in by_rewrite.items()]
        ),
        "cases": _with_rivals(typed_in),
        "advice": _fastest_form(typed_in),
    }
