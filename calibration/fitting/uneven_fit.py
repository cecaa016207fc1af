"""Fits the costs of uneven loops to real ones, on top of a card's other parameters."""

import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

from calibration.benchmarks import Benchmark
from calibration.benchmarks.uneven_rows import PLAIN
from calibration.benchmarks.uneven_samples import (
    SPAN_OF_NOTHING,
    Part,
    Timed,
    crowds,
    extras_after_pauses_us,
    timed_forms,
)
from calibration.fitting import series
from calibration.fitting.machine_fit import MachineFit, Residual, Stage, predict_us
from calibration.fitting.measurements import Measurements
from gpusim.cost.pricing import Pricer
from gpusim.cost.uneven import divide
from gpusim.engine import simulate
from gpusim.engine.device_runtime import sufficient_limit
from gpusim.profiles import PARAMETERS, Profile, Value
from gpusim.workload import Kernel, Launch, Workload

STAGES = _, ITEMS, CHILDREN = "pauses", "items", "real children"
# To keep the fit short, these use one form in so many. They are primes, so as to meet every kind of form.
_EVERY_UNCOUNTED, _EVERY_IN_PARTS, _EVERY_WITH_CHILDREN = 29, 7, 23
_TOLERANCE = 0.003
_SHOWN_BY_FEW_LOOPS = (
    *("item_instruction_cycles", "item_issue_cycles", "row_issue_cycles", "search_cycles", "first_fetch"),
    *(
        "scattered_load_cycles",
        "scattered_store_cycles",
        "gathered_load_cycles",
        "shared_fetch",
        "piece_start",
    ),
)


def is_uneven(found: Measurements) -> bool:
    return SPAN_OF_NOTHING in found.series


def card_us(kernels: Sequence[Kernel], pricer: Pricer) -> float:
    """The time that a form's launches add to a busy stream. A parent may be followed by its child."""
    profile, parent = pricer.profile, kernels[0]
    if not (parent.offload or parent.children):
        return sum(pricer.price(kernel).duration_us + profile["kernel_gap"] for kernel in kernels)
    limit = sufficient_limit(divide(parent, int(profile["warp_size"])).handed) if parent.offload else 0
    limit = max(limit, int(profile["pending_launch_limit"]))
    children = {child.launch: one for child, one in zip(parent.children, kernels[1:], strict=True)}
    parent_us, empty_us = (
        simulate(
            Workload(
                launcher="numba",
                kernels={"k": one, **children},
                steps=[Launch("k")],
                pending_launch_limit=limit,
            ),
            profile,
        ).time_us
        for one in (parent, Kernel(grid=1, block=1, arguments=parent.arguments))
    )
    return parent_us - empty_us + profile["empty_kernel"] + profile["kernel_gap"]


def fit_uneven(found: Measurements, card: Profile, executor: Executor | None = None) -> MachineFit:
    forms = [one for one in timed_forms(found.series, found.skipped) if one.is_seen and one.form != PLAIN]
    with_children = [one for one in forms if one.form.name == "device-children"]
    others = [one for one in forms if one.form.name != "device-children"]
    # The short set has too few loops to show the rest.
    is_short = not with_children
    chosen = {
        ITEMS: [*others, *(one.uncounted() for one in others[::_EVERY_UNCOUNTED])],
        CHILDREN: with_children[::_EVERY_WITH_CHILDREN],
    }
    card = _with_cold_host(found, card)
    residuals: list[Residual] = []
    confounded = []
    for stage, timed in chosen.items():
        parts = [(one.name, one.kernels(), one.card_us) for one in timed]
        parts += (part for one in timed[::_EVERY_IN_PARTS] for part in _parts(one, card))
        parts += crowds(found.series) if stage == CHILDREN else ()
        fans = [found.benchmarks[name] for name in found.samples_us] if stage == CHILDREN else []
        names = [name for name, _, _ in parts] + [one.name for one in fans]
        samples_us = [samples for _, _, samples in parts] + [found.samples_us[one.name] for one in fans]
        if not samples_us:
            continue
        predict = partial(_predict_all_us, parts, fans)
        fitted = [name for name, parameter in PARAMETERS.items() if parameter.stage == stage]
        fitted = [name for name in fitted if name in _SHOWN_BY_FEW_LOOPS or not is_short]
        card, pairs = Stage(
            card, fitted, predict, samples_us, tolerance=_TOLERANCE, executor=executor
        ).solve()
        confounded += pairs
        residuals += (
            Residual(name, stage, statistics.median(samples), time_us, series.relative_spread(samples))
            for name, samples, time_us in zip(names, samples_us, predict(card), strict=True)
        )
    return MachineFit(replace(card, machines=(found.machine,)), residuals, confounded, found.skipped)


def _with_cold_host(found: Measurements, card: Profile) -> Profile:
    """The median over all kinds and lengths of pause, since a workload does not say what came before it."""
    extras_us = list(extras_after_pauses_us(found.series))
    if not extras_us or statistics.median(extras_us) <= 0:
        return card
    cold = Value(statistics.median(extras_us), min(1.0, series.relative_spread(extras_us)), "fitted")
    return replace(card, values={**card.values, "numba_cold": cold})


def _predict_all_us(parts: Sequence[Part], fans: Sequence[Benchmark], profile: Profile) -> list[float]:
    pricer = Pricer(Workload(), profile)
    return [
        *(card_us(kernels, pricer) for _, kernels, _ in parts),
        *(predict_us(one, profile) for one in fans),
    ]


def _parts(timed: Timed, card: Profile) -> Iterator[Part]:
    """Each loop of a work list alone, since the whole cannot tell their costs apart."""
    if timed.form.name == "work-list":
        for number, durations_us in enumerate(timed.durations_us[1:], 1):
            turns_us = [duration_us + card["kernel_gap"] for duration_us in durations_us]
            yield f"{timed.name}, kernel {number}", [timed.kernels()[number]], turns_us
