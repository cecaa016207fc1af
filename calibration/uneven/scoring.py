"""Scores the model against the timed uneven loops and recursions:  python -m calibration.uneven.scoring [FILE]"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from rich.console import Console
from rich.table import Table

from calibration.benchmarks.recursions import RECURSIONS, Recursion
from calibration.benchmarks.uneven_rows import LEVELS, PLAIN, SEARCH_BODIES, SEEN_BODIES
from calibration.benchmarks.uneven_samples import Timed, crowds, timed_forms
from calibration.fitting.measurements import BUILT_IN, Measurements, read_measurements
from calibration.fitting.uneven_fit import card_us
from gpusim import rewrites
from gpusim.cost.pricing import Pricer
from gpusim.engine import simulate
from gpusim.engine.device_runtime import sufficient_limit
from gpusim.importers.scripts.uneven_loops import most_of_each
from gpusim.profiles import Profile, find_profile
from gpusim.units import parse_bytes, time_text
from gpusim.workload import Arguments, Child, Kernel, Launch, Sync, Workload, sharing
from gpusim.workload.steps import WHOLE_DEVICE

SAMPLES = BUILT_IN / "h100" / "uneven_1.jsonl.gz"
_NEAR_THE_BEST = 1.15


class Scored(NamedTuple):
    timed: Timed
    real_us: float
    predicted_us: float


def family(timed: Timed) -> str:
    name, options = timed.form
    if name != "device-children":
        return "without children"
    return "children, NULL stream" if "stream" in options else "children"


def group(timed: Timed) -> str:
    """What the fit has not seen of this loop, if anything."""
    if timed.distribution in LEVELS:
        return "searches"
    return "fitted" if timed.is_seen else "new rows" if timed.body in SEEN_BODIES else "new bodies"


def on_the_card(forms: Iterable[Timed], profile: Profile) -> list[Scored]:
    pricer = Pricer(Workload(), profile)
    return [Scored(one, median(one.card_us), card_us(one.kernels(), pricer)) for one in forms]


def _warm(profile: Profile) -> Profile:
    """The benchmarks are repeated without a pause."""
    return profile.with_values(numba_cold=0)


def from_numba(forms: Iterable[Timed], profile: Profile) -> Iterator[Scored]:
    """The launches and a sync, as the rewrite gives them. The model is not told the host's speed."""
    profile = _warm(profile)
    for one in forms:
        workload = Workload(
            launcher="numba", kernels={"rows": one.plain}, steps=[Launch("rows"), Sync(WHOLE_DEVICE)]
        )
        workload = rewrites.apply(workload, [str(one.form)] * (one.form != PLAIN), profile).workload
        yield Scored(one, median(one.wall_us), simulate(workload, profile).time_us)


def choices(scored: Sequence[Scored]) -> Iterator[tuple[Scored, Scored]]:
    """For each distribution and body, the form that is predicted to be fastest, and the one that is."""
    for _, alike in groupby(scored, key=lambda one: (one.timed.distribution, one.timed.body)):
        forms = list(alike)
        yield min(forms, key=lambda one: one.predicted_us), min(forms, key=lambda one: one.real_us)


def searches(found: Measurements) -> Iterator[Timed]:
    """The mean level of a search in each form, with the one kernel by which a study would describe all its levels."""
    timed = list(timed_forms(found.series, found.skipped, LEVELS))
    for body in SEARCH_BODIES:
        by_form: dict[str, list[Timed]] = defaultdict(list)
        for one in timed:
            by_form[str(one.form)] += [one] * (one.body == body)
        if len(plain := by_form[str(PLAIN)]) < len(LEVELS):
            continue
        kernels = [one.plain for one in plain]
        counts = most_of_each([one.items.counts for one in kernels])
        loop = max(kernels, key=lambda one: one.items.counts.sum()).loop
        assert loop
        whole = replace(
            kernels[0],
            items=counts,
            loop=replace(loop, active=fmean(one.items.counts.sum() for one in kernels) / int(counts.sum())),
            duration=time_text(fmean(median(one.durations_us[0]) for one in plain)),
            bytes_read=round(fmean(parse_bytes(one.bytes_read) for one in kernels)),
            bytes_written=round(fmean(parse_bytes(one.bytes_written) for one in kernels)),
        )
        for levels in by_form.values():
            on_card_us, wall_us = np.mean(
                [(median(one.card_us), median(one.wall_us)) for one in levels], axis=0
            )
            yield levels[0]._replace(plain=whole, card_us=[on_card_us], wall_us=[wall_us])


def recursion_workload(recursion: Recursion, found: Measurements, profile: Profile) -> Workload:
    """A kernel for each generation, known by the duration of the host's grid for that generation."""
    nodes, kernels = [round(count) for count in found.series[f"{recursion}: nodes"]], {}
    for number, (count, following) in enumerate(pairwise([*nodes, 0])):
        duration = time_text(median(found.series[f"{recursion}: duration {number}"]))
        arguments = Arguments(arrays=1, scalars=4)
        whole = Kernel(grid=count, block=sharing.BLOCK_THREADS, duration=duration, arguments=arguments)
        grids = count if number else 1
        children = [Child(f"generation {number + 1}", following / grids)] if following else []
        kernels[f"generation {number}"] = whole.changed(grid=count // grids, children=tuple(children))
    limit = max(sufficient_limit(sum(nodes[1:])), int(profile["pending_launch_limit"]))
    steps: list[Launch | Sync] = [Launch("generation 0"), Sync(WHOLE_DEVICE)]
    return Workload(launcher="numba", kernels=kernels, steps=steps, pending_launch_limit=limit)


def recursions(found: Measurements, profile: Profile) -> Iterator[tuple[str, str, float, float]]:
    """Each recursion's name and form, with its real and its predicted time."""
    for one in RECURSIONS:
        if f"{one}: children" in found.series and str(one) not in found.skipped:
            workload = recursion_workload(one, found, profile)
            hosted = rewrites.apply(workload, ["host-children"], profile).workload
            for form, described in (("children", workload), ("host", hosted)):
                yield (
                    str(one),
                    form,
                    median(found.series[f"{one}: {form}"]),
                    simulate(described, _warm(profile)).time_us,
                )


def _figures(pairs: Iterable[tuple[float, float]]) -> list[str]:
    errors = [abs(predicted_us / real_us - 1) for real_us, predicted_us in pairs]
    return [str(len(errors)), *(f"{one:.0%}" for one in np.percentile(errors, [50, 90, 100]))]


def report(found: Measurements, profile: Profile) -> Iterator[Table]:
    forms = [*timed_forms(found.series, found.skipped), *searches(found)]
    ways = {
        "on the card": on_the_card(forms, profile),
        "from Numba": list(from_numba(forms, profile)),
        "from Numba, items not counted": list(from_numba(map(Timed.uncounted, forms), profile)),
    }
    errors = Table("Time", "Loops", "Forms", "Cases", "Median error", "90th percentile", "Worst", box=None)
    advice = Table("Time", "Loops", "Cases", "Choice within 15% of the best", "Worst loss", box=None)
    for way, scored in ways.items():
        for loops in ("fitted", "new rows", "new bodies", "searches"):
            chosen, families = [one for one in scored if group(one.timed) == loops], defaultdict(list)
            for one in (one for one in chosen if one.timed.form != PLAIN):
                families[family(one.timed)].append((one.real_us, one.predicted_us))
            for name, pairs in families.items():
                errors.add_row(way, loops, name, *_figures(pairs))
            losses = [choice.real_us / best.real_us for choice, best in choices(chosen)]
            near = sum(loss <= _NEAR_THE_BEST for loss in losses)
            advice.add_row(way, loops, str(len(losses)), str(near), f"{max(losses, default=1) - 1:.0%}")
    pricer = Pricer(Workload(), profile)
    if pairs := [(median(real_us), card_us(kernels, pricer)) for _, kernels, real_us in crowds(found.series)]:
        errors.add_row("on the card", "crowds, fitted", "children", *_figures(pairs))
    timed = list(recursions(found, profile))
    for form in dict.fromkeys(form for _, form, _, _ in timed):
        errors.add_row(
            "from Numba", "recursions", form, *_figures(one[2:] for one in timed if one[1] == form)
        )
    yield from (errors, advice)


if __name__ == "__main__":
    samples = read_measurements(Path(sys.argv[1]) if sys.argv[1:] else SAMPLES)
    Console(width=130).print(*report(samples, find_profile(None if sys.argv[1:] else "h100")))
