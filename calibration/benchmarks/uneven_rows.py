"""Real loops over rows of uneven length: the distributions, the loop bodies, and the forms in which each is timed.

The fit uses only the pairs whose distribution and body are both seen. The others test it.
"""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Lengths = NDArray[np.int64]
SEEN_BODIES = (
    *("stream", "gather", "wide gather", "far gather", "nearby", "lookup", "force", "dot", "search"),
    *("store", "scatter", "series", "waves", "divide", "bounce"),
)
UNSEEN_BODIES = ("attention", "springs", "probe", "horner", "copy", "escape")
BODIES = (*SEEN_BODIES, *UNSEEN_BODIES)
SEARCH_BODIES = ("gather", "scatter", "attention")
NOT_SUMMED = ("store", "copy")
_MOST_CHILDREN = 16_000
_deviations = np.vectorize(NormalDist().inv_cdf)


def scrambled(count: int) -> NDArray[np.uint64]:
    """Numbers that look random, and are the same with every version of NumPy."""
    numbers = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(factor)
    return numbers


class Distribution(NamedTuple):
    """`length` gives a row's length from its quantile. The rows are shuffled, or else the longest come first."""

    rows: int
    length: Callable[[Any], Any]
    is_seen: bool = True
    is_sorted: bool = False


DISTRIBUTIONS = {
    "power law": Distribution(90_000, lambda q: np.minimum(5 / q**1.05, 40_000)),
    "wide power law": Distribution(700_000, lambda q: 2.5 / q**0.65),
    "log-normal": Distribution(12_000, lambda q: np.exp(3.5 + 1.5 * _deviations(q))),
    "few giants": Distribution(150_000, lambda q: np.where(q < 4e-5, 180_000, 1 + 12 * q)),
    "one giant": Distribution(2_000, lambda q: np.where(q < 5e-4, 250_000, 3)),
    "uniform": Distribution(30_000, lambda q: 400 * q),
    "all short": Distribution(500_000, lambda q: 12 * q),
    "few short": Distribution(9_000, lambda q: 2 + 40 * q),
    "few long": Distribution(1_500, lambda q: 1_000 + 4_000 * q),
    "sorted power law": Distribution(40_000, lambda q: np.minimum(8 / q**0.95, 90_000), is_sorted=True),
    "exponential": Distribution(100_000, lambda q: -60 * np.log(q)),
    "two kinds": Distribution(250_000, lambda q: np.where(q < 0.003, 3_000 + 1e6 * q, 8 * q)),
    "wide log-normal": Distribution(300_000, lambda q: np.exp(1.2 + 1.9 * _deviations(q))),
    "mostly empty": Distribution(200_000, lambda q: np.where(q < 0.02, 0.5 / q**0.75, 0)),
    "Weibull": Distribution(60_000, lambda q: 14 * (-np.log(q)) ** 2.6, False),
    "many giants": Distribution(80_000, lambda q: np.where(q < 7e-4, 20_000 + 4e7 * q, 20 * q), False),
    "small power law": Distribution(20_000, lambda q: 3 / q**0.7, False),
    "bell": Distribution(220_000, lambda q: np.maximum(0, 24 + 7 * _deviations(q)), False),
}
# A search through one distribution's rows. Each level has those that are found between two ranks.
_SEARCHED, _RANKS = "power law", (0, 1, 20, 1_200, 35_000, 82_000, 89_600, 89_990, 90_000)
LEVELS = {f"level {number}": ranks for number, ranks in enumerate(pairwise(_RANKS))}


@cache
def lengths(name: str) -> Lengths:
    if name in LEVELS:
        whole = lengths(_SEARCHED)
        # A row with more edges tends to be found sooner.
        ranks = np.argsort(np.argsort(scrambled(2 * len(whole))[len(whole) :] / (whole + 1), kind="stable"))
        return np.where((LEVELS[name][0] <= ranks) & (ranks < LEVELS[name][1]), whole, 0)
    rows, length, _, is_sorted = DISTRIBUTIONS[name]
    places = np.arange(rows) if is_sorted else np.argsort(scrambled(rows))
    found: Lengths = length((places + 0.5) / rows).astype(np.int64)
    return found


def _in_turn(bodies: tuple[str, ...], distributions: list[str], every: int) -> dict[str, list[str]]:
    """Each body gets one distribution in `every`, since all pairs would take too long."""
    return {body: distributions[number % every :: every] for number, body in enumerate(bodies)}


def plan(is_short: bool) -> dict[str, list[str]]:
    """The distributions on which each body is timed. The short plan is part of every full calibration."""
    if is_short:
        bodies = "gather", "wide gather", "force", "store", "waves"
        return {body: ["log-normal", "uniform", "all short", "two kinds"] for body in bodies}
    seen, unseen = (
        [name for name, one in DISTRIBUTIONS.items() if one.is_seen == wanted] for wanted in (True, False)
    )
    parts = [
        _in_turn(SEEN_BODIES, seen, 2),
        _in_turn(SEEN_BODIES, unseen, 4),
        _in_turn(UNSEEN_BODIES, seen, 2),
        _in_turn(UNSEEN_BODIES, unseen, 1),
        _in_turn(SEARCH_BODIES, list(LEVELS), 1),
    ]
    return {body: [name for part in parts for name in part.get(body, ())] for body in BODIES}


class Form(NamedTuple):
    """A rewrite's name and options."""

    name: str
    options: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.name}:{','.join(f'{key}={one}' for key, one in self.options.items())}".rstrip(":")


PLAIN = Form("plain", {})


def forms(distribution: str, with_children: bool = True) -> list[Form]:
    counts = lengths(_SEARCHED if distribution in LEVELS else distribution)
    thresholds = [one for one in (16, 64, 256, 1024, 4096) if one < counts.max()] or [8]
    # Thresholds that hand over the same rows are one form.
    over = {int((counts > one).sum()): one for one in thresholds}
    few = [one for count, one in over.items() if count <= _MOST_CHILDREN]
    middle = min(over.values(), key=lambda one: abs(one - 128))
    children: list[dict[str, Any]] = [{"threshold": one} for one in few]
    children += [{"threshold": one, "stream": "null"} for one in few]
    children += [{"threshold": one, "coarsen": 8} for one in few[-2:]]
    children += [
        {"threshold": middle, "aggregate": "grid"},
        {"threshold": middle, "aggregate": "grid", "coarsen": 4},
    ]
    children += [{"threshold": middle, "aggregate": "block", "coarsen": 4}]
    if len(counts) <= _MOST_CHILDREN:
        children += [{"threshold": 0, "block": 64}, {"threshold": 0, "block": 64, "stream": "null"}]
    return [
        PLAIN,
        *(Form("spread", {"over": group}) for group in ("warp", "block")),
        *(Form("work-list", {"threshold": one}) for one in over.values()),
        Form("flatten", {}),
        *(Form("device-children", options) for options in children if with_children),
    ]


def series_name(distribution: str, body: str, what: object) -> str:
    """Under which name the samples of a form, or a fact of the plain form, are saved."""
    return f"{distribution} rows of {body} items: {what}"
