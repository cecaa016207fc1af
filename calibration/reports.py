"""Calibration's answers as terminal tables."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Group
from rich.table import Table

from calibration.fitting.profile_fit import ProfileFit
from calibration.programs import label
from calibration.validation.scoring import subset_label
from calibration.validation.studies import UNSEEN
from gpusim import Prediction
from gpusim.errors import shorten
from gpusim.profiles import PARAMETERS
from gpusim.units import show_time
from gpusim.views.catalog import machines
from gpusim.views.terminal import labelled, line, paragraphs, show_interval, table, warnings

_MOST_LISTED = 8
# Up to this many scripts have every form listed.
_FEW_SCRIPTS = 4


def fit(found: ProfileFit, samples: Sequence[Path], path: Path | None) -> Group:
    profile = found.profile
    parameters = table("Parameter", ">value", "unit", ">spread", "meaning")
    for name, entry in profile.values.items():
        if entry.origin == "fitted":
            spread = f"±{entry.spread:.1%}" if entry.spread else ""
            parameters.add_row(
                name, f"{entry.value:,.6g}", PARAMETERS[name].unit, spread, PARAMETERS[name].meaning
            )
    reasons = defaultdict(list)
    for name, reason in found.skipped.items():
        reasons[reason].append(name)
    assumed = [name for name, one in PARAMETERS.items() if name not in profile.values and not one.exact]
    floored = [name for name, entry in profile.values.items() if entry.origin == "assumed" and entry.source]
    kept = (
        f"{path}; use it with --profile {path if path.parent.name != 'profiles' else profile.name}"
        if path
        else ""
    )
    notes = [
        *(("Machine", text) for text in machines(profile.machines)),
        ("Cannot tell apart", "; ".join(" and ".join(pair) for pair in found.confounded)),
        *(
            ("Skipped", f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: {why}")
            for why, names in reasons.items()
        ),
        ("Not measured", ", ".join(assumed) + " (assumed, with wide spreads)" * bool(assumed)),
        ("From a built-in profile", "all parameters that are not listed above")
        if profile.is_quick
        else ("Set to a lower bound", ", ".join(floored)),
        ("Samples", ", ".join(map(str, samples))),
        ("Profile", kept or "not kept; give --name or --output to keep it"),
    ]
    title = line(f"Profile {profile.name}: {profile.card}", "bold")
    return paragraphs(title, parameters, _residuals(found), labelled(notes), warnings(found.warnings))


def _residuals(found: ProfileFit) -> Table:
    stages = defaultdict(list)
    for residual in found.residuals:
        stages[residual.stage].append(residual)
    made = table("Residuals", ">benchmarks", ">median", ">90th", ">noise", ">worst", "")
    for stage, residuals in stages.items():
        median, p90 = np.percentile([abs(one.error) for one in residuals], [50, 90])
        worst, noise = (
            max(residuals, key=lambda one: abs(one.error)),
            np.median([one.noise for one in residuals]),
        )
        figures = f"{median:.1%}", f"{p90:.1%}", f"{noise:.1%}", f"{worst.error:+.0%}"
        made.add_row(line(stage), str(len(residuals)), *figures, line(shorten(worst.benchmark, 50)))
    return made


def mockup(card: str, real_us: float, samples_us: Sequence[float], predicted: Prediction) -> Group:
    title = shorten(predicted.name or "The workload") + "".join(f" + {text}" for text in predicted.rewrite)
    runs = f"median of {len(samples_us)} runs, {show_interval((min(samples_us), max(samples_us)))}"
    interval = f"90% interval {show_interval(predicted.interval_us)}"
    rows = [
        ("Real", f"{show_time(real_us)} on the {card}, with synthetic kernels ({runs})"),
        ("Predicted", f"{show_time(predicted.time_us)} on profile {predicted.profile} ({interval})"),
        ("Error", f"{predicted.time_us / real_us - 1:+.1%}"),
    ]
    return paragraphs(line(title, "bold"), labelled(rows), warnings(predicted.warnings))


def validation(found: dict[str, Any]) -> Group:
    """The studies of unchanged scripts come first, as they are what a user can expect."""
    studies = found["studies"]
    reasons = [*found["not_scored"], *studies["not_scored"]]
    notes = [("Runs", ", ".join(found["runs"])), *(("Not scored", reason) for reason in reasons)]
    return paragraphs(
        _studies(studies, found["profile"]) if studies["programs"] else None,
        _with_typed_facts(found) if found["facts_typed_in"] else None,
        labelled(notes),
    )


def _studies(found: dict[str, Any], profile: str) -> Group:
    errors = table("Forms", ">cases", ">median", ">90th", ">worst factor", ">in interval")
    for name, one in found["errors"].items():
        sizes = f"{one['median_error']:.1%}", f"{one['p90_error']:.1%}", f"{one['worst_factor']:.2f}"
        errors.add_row(name, str(one["cases"]), *sizes, f"{one['interval_coverage']:.0%}")
    advice = table(
        "Advice", ">within 10% of the best", ">not carried out", ">checked rows", ">of those, wrong"
    )
    for name, one in found["advice"].items():
        counts = (str(one[key]) for key in ("not_carried_out", "checked_rows", "checked_rows_wrong"))
        advice.add_row(name, f"{one['within_10_percent']} of {one['choices']}", *counts)
    choices = table("Script", ">plain", ">as studied", "recommended", ">loss", "best")
    for one in found["programs"]:
        loss = "unknown" if one["loss"] is None else f"{one['loss']:.0%}"
        times = show_time(one["plain_us"]), show_time(one["measured_us"])
        name = line(label(one["program"], one["size"]))
        choices.add_row(name, *times, line(one["recommended"]), loss, line(one["best"]))
    forms = sorted(
        (form for one in found["programs"] for form in one["forms"]), key=lambda one: -abs(one["error"])
    )
    title = (
        f"{len(forms)} real rewrites of unchanged scripts, predicted by `gpusim study` on profile {profile}"
    )
    is_few = len(found["programs"]) <= _FEW_SCRIPTS
    blind = line("Only the unseen scripts' first score was blind. It stands in docs/accuracy.md.")
    return paragraphs(
        line(title, "bold"),
        Group(errors, *[blind] * (UNSEEN in found["errors"])),
        advice,
        choices,
        _largest(forms if is_few else forms[:_MOST_LISTED]),
    )


def _largest(forms: Sequence[dict[str, Any]]) -> Table:
    made = table("Largest errors", ">real", ">predicted", ">error")
    for one in forms:
        name = f"{label(one['program'], one['size'])}: {one['name']}"
        name = f"random workload {one['name']}" if one["program"] == "random" else name
        made.add_row(line(name), show_time(one["real_us"]), show_time(one["time_us"]), f"{one['error']:+.0%}")
    return made


def _with_typed_facts(found: dict[str, Any]) -> Group:
    choices = table(
        "Advice", ">choices", ">chose the fastest", ">within 5% of the best", ">mean loss", ">worst loss"
    )
    for method, one in found["advice"].items():
        shares = f"{one['winner_won']:.0%}", f"{one['within_5_percent']:.0%}", f"{one['mean_loss']:.1%}"
        choices.add_row(method, str(one["choices"]), *shares, f"{one['worst_loss']:.0%}")
    title = line(
        f"{found['cases']} real rewrites of programs with typed-in facts, predicted on profile {found['profile']}",
        "bold",
    )
    return paragraphs(
        title,
        _errors("Cases", found["subsets"]),
        _errors("Rewrite", found["rewrites"]),
        choices,
        _largest([*found["forms"][:_MOST_LISTED], *found["random"][: _MOST_LISTED // 2]]),
    )


def _errors(heading: str, groups: dict[str, dict[str, Any]]) -> Table:
    made = table(
        heading,
        ">cases",
        ">median",
        ">90th",
        ">worst",
        ">in interval",
        ">rule of thumb\nmedian, 90th, worst",
        ">noise\nmedian, 90th, worst",
    )
    keys = ("median_error", "p90_error", "worst_error")
    for name, methods in groups.items():
        own, *others = methods.values()
        beside = (", ".join(f"{one[key]:.{one[key] < 0.1:d}%}" for key in keys) for one in others)
        made.add_row(
            line(subset_label(name)),
            str(own["cases"]),
            *(f"{own[key]:.1%}" for key in keys),
            f"{own['interval_coverage']:.0%}",
            *beside,
        )
    return made
