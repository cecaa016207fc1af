"""A sweep as a terminal table and as CSV."""

import csv
import io
import re
from itertools import groupby

from rich.console import Group
from rich.table import Table
from rich.text import Text

from gpusim.analysis.changes import ON
from gpusim.analysis.ranges import Axis
from gpusim.analysis.ranking import FASTER, NOT_POSSIBLE, SLOWER
from gpusim.analysis.sweep import BreakEven, Curves, Place, Point
from gpusim.errors import shorten
from gpusim.units import show_time
from gpusim.views.terminal import line, paragraphs, show_interval, show_speedup, table, warnings

_MOST_ROWS = 150
_STYLES = {FASTER: "green", SLOWER: "red"}
_UNIT_SUFFIXES = {"us": "_us", "B": "_bytes", "": ""}
# All but a new line, which CSV can quote. A lone surrogate stands for a byte of a file name that is not UTF-8.
_CONTROL_CODE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_COLUMNS = "variant,time_us,low_us,high_us,speedup,one_off_us,verdict,reason,profile"


def render(found: Curves) -> Group:
    heading = [line(f"{shorten(found.name or 'The workload')}, on profile {found.profile}", "bold")]
    if found.measured_us and found.unanchored_us is not None:
        own = f"the model alone says {show_time(found.unanchored_us)}"
        heading.append(
            line(f"Anchored to the measured {show_time(found.measured_us)} of the unchanged program; {own}.")
        )
    if found.one_off:
        heading.append(line("Times include one-off costs."))
    left_out = len(found.points) - _MOST_ROWS
    return paragraphs(
        Group(*heading),
        _points(found),
        line(f"and {left_out:,} more rows; --csv and --json have them all") if left_out > 0 else None,
        _section("Break-even", _break_even(found)),
        _section("Not possible", _gaps(found)),
        warnings(found.warnings),
    )


def _section(title: str, sentences: list[str]) -> Group | None:
    return Group(line(title, "bold"), *map(line, sentences)) if sentences else None


def _points(found: Curves) -> Table:
    alone = len(found.variants) == 1
    # Beside a speedup, the interval that matters is its own, since that decides the verdict.
    figures = [">90% interval"] if alone else [">speedup", ">90% interval", "verdict"]
    made = table(*[">"] * len(found.axes), "variant", ">time", *figures)
    for column, axis in zip(made.columns, found.axes, strict=False):
        column.header, column.no_wrap = line(shorten(axis.key)), False
    for at, group in groupby(found.points[:_MOST_ROWS], lambda point: point.at):
        points = list(group)
        least_us = min((point.time_us for point in points if point.time_us), default=None)
        for point in points:
            place = [line(axis.show(at[axis.key]) if point is points[0] else "") for axis in found.axes]
            name = line(shorten(point.variant), "bold" if point.time_us == least_us and not alone else "")
            made.add_row(*place, name, *_cells(point, alone))
    return made


def _cells(point: Point, alone: bool) -> list[Text]:
    time = line("-" if point.time_us is None else show_time(point.time_us))
    interval = line(show_interval(point.interval_us) if point.interval_us else "")
    if alone:
        return [time, interval]
    verdict = line(point.verdict or "", _STYLES.get(point.verdict or "", ""))
    if not (point.verdict and point.speedup and point.speedup_interval):
        return [time, line(""), interval, verdict]
    return [time, line(show_speedup(point.speedup)), line(_between(*point.speedup_interval)), verdict]


def _between(low: float, high: float) -> str:
    return f"{show_speedup(low).removesuffix('×')} to {show_speedup(high)}"


def _place(axes: list[Axis] | tuple[Axis, ...], at: Place) -> str:
    return ", ".join(f"{shorten(axis.key)} = {axis.show(at[axis.key])}" for axis in axes)


def _sentence(found: Curves, one: BreakEven) -> str:
    along = _place([axis for axis in found.axes if axis.key == one.key], one.at)
    rest = _place([axis for axis in found.axes if axis.key != one.key], one.at)
    if one.below == found.variants[0]:
        words = f"{shorten(one.above)} pays from {along}"
    elif one.above == found.variants[0]:
        words = f"{shorten(one.below)} stops paying at {along}"
    else:
        words = f"{shorten(one.above)} overtakes {shorten(one.below)} from {along}"
    return f"With {rest}: {words}." if rest else f"{words}."


def _break_even(found: Curves) -> list[str]:
    sentences = [_sentence(found, one) for one in found.break_even]
    for variant in found.variants[1:]:
        verdicts = {point.verdict for point in found.curve(variant)}
        crosses = any({one.below, one.above} == {found.variants[0], variant} for one in found.break_even)
        speedups = [point.speedup for point in found.curve(variant) if point.speedup]
        if crosses or not speedups:
            continue
        where = "wherever it is possible" if NOT_POSSIBLE in verdicts else "throughout"
        if len(seen := verdicts - {NOT_POSSIBLE, None}) == 1:
            sentences.append(f"{shorten(variant)} is {seen.pop()} {where}.")
        else:
            span = _between(min(speedups), max(speedups))
            sentences.append(
                f"{shorten(variant)} has no break-even point here; its speedup runs from {span}."
            )
    return sentences


def _gaps(found: Curves) -> list[str]:
    sentences = []
    for variant in found.variants:
        if gaps := [point for point in found.curve(variant) if point.reason]:
            where = f" at {_place(found.axes, gaps[0].at)}" + f" and {len(gaps) - 1:,} more" * (len(gaps) > 1)
            everywhere = len(gaps) * len(found.variants) == len(found.points)
            sentences.append(f"{shorten(variant)}{'' if everywhere else where}: {gaps[0].reason}")
    return sentences


def _as_text(cell: object) -> object:
    """A name loses its escape codes, and a leading apostrophe keeps a spreadsheet from running it as a formula."""
    if not isinstance(cell, str):
        return cell
    text = _CONTROL_CODE.sub("?", cell)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text


def as_csv(found: Curves) -> str:
    rows: list[list[object]] = [
        [*(axis.key + _UNIT_SUFFIXES[axis.unit] for axis in found.axes), *_COLUMNS.split(",")]
    ]
    for point in found.points:
        figures = point.time_us, *(point.interval_us or (None, None)), point.speedup, point.one_off_us
        rows.append(
            [
                *point.at.values(),
                point.variant,
                *figures,
                point.verdict,
                point.reason,
                point.at.get(ON, found.profile),
            ]
        )
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return text.getvalue()
