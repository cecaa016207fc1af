"""Where a program's time goes, in terms of its own code."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from rich.table import Table

from gpusim.analysis.predictor import CAUSE_WORDS, Prediction
from gpusim.analysis.ranking import Ranking
from gpusim.errors import shorten
from gpusim.importers.traces.unseen import UNSEEN_KERNEL
from gpusim.rewrites.common.arguments import is_allocation
from gpusim.units import parse_us, show_time
from gpusim.views.terminal import line, show_speedup, table
from gpusim.workload import Host, Launch, Workload
from gpusim.workload.steps import counted

FRAMEWORKS = {"numba": "Numba", "cupy": "CuPy", "torch": "PyTorch", "jax": "JAX"}
_BAR_WIDTH = 10


class Cause(NamedTuple):
    key: str
    words: str
    time_us: float
    share: float


def causes(found: Prediction, least_share: float) -> list[Cause]:
    """The causes along the critical path, largest first."""
    return [
        Cause(key, words_for(key, found.workload), time_us, time_us / found.time_us)
        for key, time_us in sorted(found.breakdown_us.items(), key=lambda item: -item[1])
        if time_us > found.time_us * least_share
    ]


def words_for(cause: str, workload: Workload) -> str:
    if cause == "python" and workload.launcher in FRAMEWORKS:
        return f"{FRAMEWORKS[workload.launcher]}'s Python overhead on each call"
    if cause == "host_work":
        return _host_work(workload)
    if cause == "kernels" and is_mostly_unseen(workload):
        return "GPU work that no profiler shows"
    if cause == "gaps" and any(workload.kernels[name].joined == "barrier" for name in workload.launched()):
        return f"grid barriers and {CAUSE_WORDS[cause]}"
    if cause == "kernels":
        return "kernels" + _heaviest_kernel(workload)
    return "calls into the CUDA driver" if cause == "driver" else CAUSE_WORDS[cause]


def is_mostly_unseen(workload: Workload) -> bool:
    """Whether nearly all of the kernels' time is work that no profiler showed."""
    return _heaviest_kernel(workload).startswith(f" ({UNSEEN_KERNEL}")


def _host_work(workload: Workload) -> str:
    own_us: dict[str, float] = defaultdict(float)
    allocating_us: dict[str, float] = defaultdict(float)
    for step, times in counted(workload.steps):
        if isinstance(step, Host) and (not step.issuing or workload.launcher == "cuda"):
            (allocating_us if is_allocation(step) else own_us)[step.at] += parse_us(step.time) * times
    total_us = sum(own_us.values()) + sum(allocating_us.values())

    def place(at: str) -> str:
        return f"at {shorten(at, 40)}"

    if 2 * sum(allocating_us.values()) > total_us:
        words = "allocating memory and other host work" if own_us else "allocating memory"
        return words + _largest(allocating_us, total_us, place)
    words = "your own Python" if workload.observed else "the program's own work on the host"
    return words + _largest(own_us, total_us, place)


def _heaviest_kernel(workload: Workload) -> str:
    """Only measured durations can be compared here."""
    times_us: dict[str, float] = defaultdict(float)
    for step, times in counted(workload.steps):
        if isinstance(step, Launch):
            kernel = workload.kernels[step.kernel]
            if kernel.duration is None or kernel.timed_as or kernel.children:
                return ""
            times_us[step.kernel] += parse_us(kernel.duration) * times
    return _largest(times_us, sum(times_us.values()), lambda name: shorten(name, 30))


def _largest(parts_us: Mapping[str, float], total_us: float, named: Callable[[str], str]) -> str:
    """The largest part in brackets, if it has a name and a quarter of the total."""
    key = max(parts_us, key=parts_us.__getitem__, default="")
    if not (key and total_us) or parts_us[key] < total_us / 4:
        return ""
    share = parts_us[key] / total_us
    return f" ({'' if share > 0.9 else 'mostly ' if share > 0.5 else 'partly '}{named(key)})"


def breakdown(shown: list[Cause]) -> Table:
    made = table("Where the time goes", ">time", ">share", "")
    made.columns[-1].no_wrap = True
    for cause in shown:
        bar = "█" * round(cause.share * _BAR_WIDTH)
        made.add_row(line(cause.words), show_time(cause.time_us), f"{cause.share:.0%}", bar)
    return made


def floor(found: Ranking) -> str:
    if not found.floor_us:
        return "All of the time is launch overhead."
    gain = show_speedup(found.baseline.time_us / found.floor_us)
    return f"With no launch overhead at all, it would take {show_time(found.floor_us)} ({gain} as fast)."


def uneven_loops(found: Ranking, most: int = 3) -> list[str]:
    """A few sentences for each loop that leaves the card waiting for a few threads."""
    texts = []
    for loop in found.uneven_loops[:most]:
        text = f"The loop{f' at {shorten(loop.at, 40)}' if loop.at else ''} in {shorten(loop.kernel, 30)} "
        if loop.longest > loop.typical:
            text += f"is uneven: the longest thread runs {loop.longest:,} iterations and a typical one {loop.typical:,}"
        else:
            text += f"has few threads: each runs {loop.longest:,} iterations"
        if loop.idle is not None:
            text += f", and {'over 99%' if loop.idle > 0.99 else f'{loop.idle:.0%}'} of the card is idle"
        if loop.kind == "dependent":
            because = f" ({shorten(loop.reason, 100)})" if loop.reason else ""
            text += f". Its items depend on each other{because}, so no other threads can take them over"
        texts.append(f"{text}.")
    return texts
