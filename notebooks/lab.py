"""What the notebooks share: the project's saved H100 measurements, plots, sliders and folded answers."""

import html
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from statistics import median
from typing import Any, NamedTuple

import ipywidgets
from IPython.display import HTML, display
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from msgspec.structs import replace

import gpusim
from calibration.benchmarks.recursions import RECURSIONS
from calibration.benchmarks.uneven_rows import PLAIN
from calibration.benchmarks.uneven_samples import timed_forms
from calibration.fitting import measurements
from calibration.uneven import scoring
from calibration.validation import results
from gpusim.views.plots import style
from gpusim.workload.toml import from_table

# Named, so that $GPUSIM_PROFILE cannot put another card beside the H100's measurements.
H100 = gpusim.load_profile("h100")
_SAVED = measurements.BUILT_IN / "h100"
Points = Iterable[tuple[float, float]]
# Every picture with sliders, and the values that each slider offers.
panels: list[tuple[Callable[..., Figure], dict[str, Sequence[Any]]]] = []


class Benchmark(NamedTuple):
    """A calibration benchmark, with its median time on each machine."""

    name: str
    workload: gpusim.Workload
    measured_us: list[float]


class Row(NamedTuple):
    name: str
    model_us: float
    interval_us: tuple[float, float]
    measured_us: list[float]


@cache
def _calibrations() -> list[measurements.Measurements]:
    return [
        measurements.read_measurements(path)
        for path in sorted(_SAVED.glob(f"machine_*{measurements.SUFFIX}"))
    ]


@cache
def _cases() -> list[results.Case]:
    return results.read_run(results.FOUR_SIZES).cases


def benchmarks(pattern: str) -> list[Benchmark]:
    """The benchmarks whose whole name matches a regular expression. The H100 profile was fitted to them."""
    found: dict[str, Benchmark] = {}
    for saved in _calibrations():
        for name, benchmark in saved.benchmarks.items():
            if re.fullmatch(pattern, name) and name in saved.samples_us:
                entry = found.setdefault(name, Benchmark(name, benchmark.workload, []))
                entry.measured_us.append(median(saved.samples_us[name]))
    if not found:
        raise LookupError(f"no benchmark in {_SAVED} is named like '{pattern}'")
    return list(found.values())


def series(name: str) -> list[float]:
    """A series of samples from the latest calibration."""
    return _calibrations()[-1].series[name]


def row(benchmark: Benchmark, name: str = "", per: float = 1) -> Row:
    """A benchmark beside its prediction, both divided by `per`."""
    found = gpusim.predict(benchmark.workload, profile=H100)
    low_us, high_us = found.interval_us
    measured_us = [time_us / per for time_us in benchmark.measured_us]
    return Row(name or benchmark.name, found.time_us / per, (low_us / per, high_us / per), measured_us)


def program(name: str, sizes: str, *variants: str) -> list[Row]:
    """A real Numba program and its rewritten forms. The model is told the plain form's time, and no other."""
    rows = []
    for size in sizes.split():
        case = next(case for case in _cases() if (case.program, case.size) == (name, size))
        plain, forms = from_table(case.workload or {}), {form.name: form for form in case.variants}
        given: dict[str, Any] = {"measured": f"{median(case.times_us)} us", "profile": H100}
        found: Any = gpusim.predict(plain, **given)
        rows.append(
            Row(f"{size}: plain (time given)", found.time_us, found.interval_us, [median(case.times_us)])
        )
        for form in (forms[variant] for variant in variants if forms[variant].matched):
            if form.workload:
                redesign = replace(from_table(form.workload), name=form.name)
                found = next(
                    one for one in gpusim.compare(plain, redesign, **given).rewrites if not one.rewrite
                )
            else:
                found = gpusim.predict(plain, form.rewrites, **given)
            rows.append(
                Row(f"{size}: {form.name}", found.time_us, found.interval_us, [median(form.times_us)])
            )
    return rows


def beside(title: str, rows: Sequence[Row]) -> Figure:
    """The model's times and 90% intervals, with the measured times on top."""
    figure = style.new_figure(1.3 + 0.3 * len(rows), title)
    axes = figure.subplots()
    for at, one in enumerate(rows):
        axes.plot(one.interval_us, (at, at), color=style.BLUE, alpha=0.3, linewidth=7, solid_capstyle="butt")
        (model,) = axes.plot(one.model_us, at, "o", color=style.BLUE, markerfacecolor="white", markersize=8)
        (real,) = axes.plot(one.measured_us, [at] * len(one.measured_us), "x", color=style.INK)
    axes.set_yticks(range(len(rows)), [one.name for one in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.5), xscale="log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    style.label_times(axes.xaxis)
    style.tidy(axes)
    labels = "model, with its 90% interval", "measured on an H100"
    figure.legend(
        (model, real), labels, loc="outside lower right", ncols=2, frameon=False, fontsize=style.NORMAL_PT
    )
    return figure


def winners() -> Figure:
    """Which form of an uneven loop is fastest on the card, by the model and as measured, over skew and item cost."""
    found = measurements.read_measurements(scoring.SAMPLES)
    forms = [one for one in timed_forms(found.series, found.skipped) if "stream" not in one.form.options]
    # Not every body was timed on every distribution, so the map has a part in which all pairs were.
    timed = {one[:2] for one in forms}
    bodies = {body for name, body in timed if name == "few giants"}
    forms = [
        one
        for one in forms
        if one.body in bodies and all((one.distribution, body) in timed for body in bodies)
    ]
    plain = {(one.distribution, one.body): one for one in forms if one.form == PLAIN}
    counts = {name: one.plain.items.counts for (name, _), one in plain.items()}
    skews = {name: lengths.max() / lengths.mean() for name, lengths in counts.items()}
    longest = max(counts, key=lambda name: counts[name].max())
    costs_ns = {
        body: 1000 * median(one.card_us) / counts[name].max()
        for (name, body), one in plain.items()
        if name == longest
    }
    across, up = sorted(skews, key=skews.__getitem__), sorted(costs_ns, key=costs_ns.__getitem__)
    names = ["plain", "spread:over=warp", "spread:over=block", "work-list", "flatten", "device-children"]

    def look(one: scoring.Scored) -> dict[str, Any]:
        return style.series(next(n for n, name in enumerate(names) if str(one.timed.form).startswith(name)))

    figure = style.new_figure(6, "The fastest form: predicted (colour) and measured (mark and speedup)")
    axes = figure.subplots()
    for choice, best in scoring.choices(scoring.on_the_card(forms, H100)):
        x, y = across.index(best.timed.distribution), up.index(best.timed.body)
        speedup = median(plain[best.timed[:2]].card_us) / best.real_us
        if choice.timed.form != PLAIN:
            axes.bar(x, 0.94, 0.94, y - 0.47, color=look(choice)["color"], alpha=0.25)
        axes.plot(x, y + 0.15, **look(best))
        axes.text(
            x,
            y - 0.25,
            f"{speedup:,.{int(speedup < 10)}f}×",
            ha="center",
            va="center",
            fontsize=style.SMALL_PT,
        )
    axes.set_xticks(
        range(len(across)), [f"{name}, {skews[name]:,.0f}" for name in across], rotation=35, ha="right"
    )
    axes.set_yticks(range(len(up)), [f"{body}, {costs_ns[body]:,.0f} ns" for body in up])
    axes.set(xlabel="rows, and the longest over the mean", ylabel="item, and one thread's time for it")
    axes.set(xlim=(-0.5, len(across) - 0.5), ylim=(-0.5, len(up) - 0.5))
    style.tidy(axes, None)
    marks = [Line2D([], [], **{**style.series(number), "linestyle": "none"}) for number in range(len(names))]
    figure.legend(
        marks, names, loc="outside lower center", ncols=len(names), frameon=False, fontsize=style.NORMAL_PT
    )
    return figure


def recursions(*names: str) -> list[Row]:
    """Real recursions with children and without. The model is told each generation's duration."""
    found = measurements.read_measurements(scoring.SAMPLES)
    rows = []
    for one in (one for one in RECURSIONS if str(one) in names):
        for form, rewrite in (("children", []), ("host", ["host-children"])):
            time = gpusim.predict(scoring.recursion_workload(one, found, H100), rewrite, profile=H100)
            rows.append(
                Row(
                    f"{one}: {form}", time.time_us, time.interval_us, [median(found.series[f"{one}: {form}"])]
                )
            )
    return rows


def lines(
    title: str,
    x: str,
    y: str,
    model: Mapping[str, Points],
    measured: Mapping[str, Points] = {},
    log: str = "",
) -> Figure:
    """Curves, and measured points in the colour of the curve of the same name. `log` is "x", "y" or "xy"."""
    figure = style.new_figure(3.8, title)
    axes = figure.subplots()
    for number, (name, points) in enumerate(model.items()):
        look = style.series(number)
        axes.plot(*zip(*points, strict=True), **{**look, "marker": ""}, label=name)
        if real := list(measured.get(name, ())):
            look.update(linestyle="none", markerfacecolor="none")
            axes.plot(*zip(*real, strict=True), **look, label=f"{name}, measured")
    axes.set(xlabel=x, ylabel=y, **{f"{letter}scale": "log" for letter in log})
    for letter in log:
        axis = getattr(axes, f"{letter}axis")
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if letter == "x" else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axis.set_minor_formatter(NullFormatter())
    if "y" not in log:
        axes.set_ylim(bottom=min(0, axes.dataLim.y0))
    style.tidy(axes)
    figure.legend(loc="outside right center", frameon=False, fontsize=style.NORMAL_PT)
    return figure


def knobs(draw: Callable[..., Figure], **choices: Sequence[Any]) -> None:
    """Shows a picture with its default arguments, and sliders that redraw it in place."""
    panels.append((draw, choices))
    picture, defaults = display(draw(), display_id=True), inspect.signature(draw).parameters
    sliders = {
        name: ipywidgets.SelectionSlider(
            options=values,
            value=defaults[name].default,
            description=name.replace("_", " "),
            continuous_update=False,
            style={"description_width": "9em"},
            layout={"width": "32em"},
        )
        for name, values in choices.items()
    }

    def redraw(_: object) -> None:
        picture.update(draw(**{name: slider.value for name, slider in sliders.items()}))

    for slider in sliders.values():
        slider.observe(redraw, "value")
    display(*sliders.values())


def answer(number: int, text: str) -> HTML:
    """An exercise's answer, folded until the reader clicks it."""
    return HTML(f"<details><summary>Answer {number}</summary><p>{html.escape(text)}</p></details>")
