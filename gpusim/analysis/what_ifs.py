"""What an answer says about its what-ifs: one that changes nothing, goes the wrong way, or rests on too few facts."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpusim.analysis import findings, problem_size
from gpusim.analysis.predictor import CAUSE_WORDS, Estimate, Prediction, Predictor
from gpusim.errors import GpusimError, shorten
from gpusim.profiles import PARAMETERS, Profile
from gpusim.units import parse_bytes
from gpusim.workload import Copy, Graph, Launch, Readback, Repeat, Workload
from gpusim.workload.steps import distinct

# A time that changes by less than this share has not changed.
NO_CHANGE = 5e-4
# Less than this in the wrong direction is not worth a warning.
WRONG_WAY = 0.01
_SPEEDS = ("sm_count", "clock", "flops_per_sm_cycle", "doubles_per_sm_cycle")
_DEMANDS: dict[str, Callable[..., float]] = {
    "grid": lambda kernel: kernel.blocks,
    "registers": lambda kernel: kernel.registers or 0,
    "shared_memory": lambda kernel: parse_bytes(kernel.shared_memory),
}


class Variant(NamedTuple):
    """An estimate with all the what-ifs. `other` is the redesign that it is of, if any."""

    estimate: Estimate
    other: Workload | None = None

    def time_under_us(self, predictor: Predictor) -> float:
        return predictor.estimate(self.estimate.rewrite, self.other).time_us


def with_warnings(found: Prediction, warnings: Sequence[str]) -> Prediction:
    """They come before all others, but for the one that calls the card an estimate."""
    in_order = sorted((*warnings, *found.warnings), key=lambda text: findings.ESTIMATE not in text)
    return replace(found, warnings=tuple(in_order))


def about_settings(
    predictor: Predictor, variants: Sequence[Variant], skipped: Collection[str] = ()
) -> list[str]:
    """Takes each setting away in turn, and looks at what that does. The first variant is the one in question."""
    warnings = []
    for key in (key for key in predictor.changes.keys if key not in skipped):
        without, estimate = predictor.with_changes(predictor.changes.without(key)), variants[0].estimate
        try:
            if _is_as_it_was(key, without, predictor):
                continue
            before_us = variants[0].time_under_us(without)
            if is_level(before_us, estimate.time_us) and all(
                is_level(one.time_under_us(without), one.estimate.time_us) for one in variants[1:]
            ):
                warnings.append(no_effect(key, estimate, predictor.card))
            elif _slows(key, without, predictor) * (estimate.time_us - before_us) < -WRONG_WAY * before_us:
                warnings.append(wrong_way(key, without, predictor, estimate.rewrite))
        except GpusimError:
            continue  # The program only runs with this setting.
    return [*about_size(predictor), *warnings]


def about_size(predictor: Predictor) -> list[str]:
    if predictor.changes.scale != 1:
        return [problem_size.about_scale(predictor.workload)]
    return list(filter(None, [problem_size.about_grids(predictor.workload, predictor.baseline)]))


def _is_as_it_was(key: str, without: Predictor, predictor: Predictor) -> bool:
    """Whether a setting only repeats a value of the workload's own."""
    return (
        key != "on"
        and not key.startswith(("profile.", "rewrite."))
        and without.baseline == predictor.baseline
    )


def is_level(one_us: float, other_us: float) -> bool:
    return math.isclose(one_us, other_us, rel_tol=NO_CHANGE)


def no_effect(key: str, estimate: Estimate, card: Profile) -> str:
    workload = estimate.rewritten.workload
    why = _unused(key.removeprefix("profile."), workload, card) or _hidden(key, estimate)
    return f"The setting '{shorten(key)}' does not change the predicted time of this program: {why}."


def _unused(name: str, workload: Workload, card: Profile) -> str | None:
    """Why a parameter has no part in the program at all."""
    if name not in PARAMETERS:
        return None
    steps, kernels = list(distinct(workload.steps)), workload.kernels.values()
    loops_on = {step.on for step in steps if isinstance(step, Repeat)}
    ways = {
        "d2h" if isinstance(one, Readback) else one.direction
        for one in steps
        if isinstance(one, Copy | Readback)
    }
    has_graphs = "graph" in loops_on or any(isinstance(step, Graph) for step in steps)
    has_children = "device" in loops_on or any(one.children or one.offload for one in kernels)
    words = name.split("_")
    reasons = {
        "it copies nothing to the GPU": "h2d" in words and "h2d" not in ways,
        "it copies nothing to the host": "d2h" in words and "d2h" not in ways,
        "it launches no graph": "graph" in words and not has_graphs,
        "it launches no kernel from the device": PARAMETERS[name].group == "device runtime"
        and not has_children,
        f"its launcher is {workload.launcher}": words[0] in {"numba", "cupy", "torch"} - {workload.launcher},
        "every block already has an SM to itself": name == "sm_count"
        and all(workload.whole(one).blocks <= card["sm_count"] for one in workload.launched()),
        "in a graph, graph_kernel takes its place": name in ("empty_kernel", "kernel_gap") and has_graphs,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _hidden(key: str, estimate: Estimate) -> str:
    parts_us, kernels = estimate.breakdown_us, estimate.rewritten.workload.kernels.values()
    largest = max(parts_us, key=parts_us.__getitem__)
    why = f"most of it goes to {CAUSE_WORDS[largest]}"
    if largest != "kernels":
        return why
    if key.startswith("profile.") and any(kernel.block_time for kernel in kernels):
        return f"{why}, and a block_time is the same on every card"
    return f"{why}, whose bottleneck is elsewhere"


def more_is_slower(key: str) -> int:
    """1 if a larger value of this key should never speed a program up, -1 if never slow it down, else 0."""
    kind, _, name = key.partition(".")
    if kind == "kernels":
        return int(name.rpartition(".")[2] in _DEMANDS)
    if kind != "profile":
        return int(kind == problem_size.SCALE)
    parameter = PARAMETERS[name]
    if name in _SPEEDS or parameter.unit == "GB/s":
        return -1
    return int(parameter.unit == "us" and not (parameter.rate or parameter.exact))


def _slows(key: str, before: Predictor, after: Predictor) -> int:
    """1 if the setting should slow the program, -1 if it should speed it up, and 0 if it may do either."""
    name = key.rpartition(".")[2]
    if not (direction := more_is_slower(key)):
        return 0
    if key.startswith("profile."):
        steps = [after.card[name] - before.card[name]]
    elif key == problem_size.SCALE:
        steps = [after.changes.scale - before.changes.scale]
    else:
        size, kernels = _DEMANDS[name], before.baseline.kernels
        steps = [size(one) - size(kernels[named]) for named, one in after.baseline.kernels.items()]
    return direction * (any(step > 0 for step in steps) - any(step < 0 for step in steps))


def wrong_way(key: str, before: Predictor, after: Predictor, rewrite: Sequence[str] = ()) -> str:
    """Names the mechanism by which the time moves against the setting between these two."""
    one, other = before.estimate(rewrite), after.estimate(rewrite)
    workload, change_us = other.rewritten.workload, other.time_us - one.time_us
    in_kernels_us = after.kernels_alone_us(workload) - before.kernels_alone_us(one.rewritten.workload)
    why = (
        _in_a_kernel(key, workload)
        if in_kernels_us * change_us > change_us**2 / 2
        else _between_kernels(workload)
    )
    return f"The setting '{shorten(key)}' moves the time the other way than you may expect. {why}"


def _in_a_kernel(key: str, workload: Workload) -> str:
    kernels = workload.kernels.values()
    if key.endswith(".grid") and any(kernel.traffic_bytes or kernel.flops for kernel in kernels):
        return "A larger grid keeps more of the card busy with the kernel's work."
    changes_blocks = key == "profile.sm_count" or not key.startswith("profile.")
    if changes_blocks and any(kernel.joined == "barrier" for kernel in kernels):
        return "A grid-wide barrier takes longer the more blocks must meet at it."
    return "That comes from gpusim's dividing a kernel's time among whole waves. On a real card, expect no change."


def _between_kernels(workload: Workload) -> str:
    streams = {step.stream for step in distinct(workload.steps) if isinstance(step, Launch | Copy | Readback)}
    if len(streams) > 1 or any(kernel.children or kernel.offload for kernel in workload.kernels.values()):
        return (
            "Work from several streams or child grids overlaps, and it now reaches the SMs and the copy engines in "
            "another order. Such a gain or loss is fragile."
        )
    return (
        "The copy engine polls for the end of the kernel before a copy, and that end now falls elsewhere between two "
        "polls. Such a gain or loss is fragile."
    )
