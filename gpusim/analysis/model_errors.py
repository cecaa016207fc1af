"""How far the model itself may be off on each part of a time, even with every parameter right."""

import math
from collections.abc import Mapping
from functools import cached_property

from gpusim.cost.price_book import PriceBook
from gpusim.cost.pricing import Pricer
from gpusim.profiles import Profile
from gpusim.rewrites import Rewritten, parse
from gpusim.workload import Graph, Kernel, Launch, Repeat, Workload
from gpusim.workload.steps import counted, launch_counts

HOST_CAUSES = ("python", "driver", "host_work")
# A problem this many times larger or smaller has the whole of the error that resizing brings.
_FAR_SCALE = 4


class ModelErrors:
    """`program` is the workload before any rewrite or what-if, and `scale` the factor on its problem size."""

    def __init__(self, program: Workload, card: Profile, book: PriceBook, scale: float = 1.0) -> None:
        self.program, self.card, self._book = program, card, book
        self._resized = min(1.0, abs(math.log(scale, _FAR_SCALE)))

    def of(self, rewritten: Rewritten, parts_us: Mapping[str, float], time_us: float) -> dict[str, float]:
        """Standard deviations in µs, by their source. `parts_us` is the breakdown of the simulated time."""
        host_us = sum(parts_us[cause] for cause in HOST_CAUSES)
        estimated_us, changed_us = (
            parts_us["kernels"] * share for share in self._untold_shares(rewritten.workload)
        )
        told_us = parts_us["kernels"] + parts_us["copies"] - estimated_us - changed_us
        return {
            "host": host_us * math.hypot(self.card["host_error"], self.program.host_jitter),
            "children": parts_us["device_launches"] * self.card["children_error"],
            "estimated kernels": estimated_us * self.card["code_error"],
            "changed kernels": changed_us * self.card["rewrite_error"],
            "resized kernels": changed_us * self._resized * self.card["resizing_error"],
            "compiler": time_us * rewritten.compiled_share * self.card["compiler_error"],
            "waiting": (parts_us["waiting"] + parts_us["gaps"]) * self.card["latency_error"],
            "card": told_us * self.card["model_error"],
            **self._of_launching(rewritten, parts_us["kernels"], parts_us["gaps"]),
            **self._of_a_study(rewritten, parts_us["kernels"], time_us),
        }

    def _of_a_study(self, rewritten: Rewritten, kernels_us: float, time_us: float) -> dict[str, float]:
        """Calls were timed beside the script's own waits and launcher, and get quicker or slower without them."""
        is_studied = self.program.observed and bool(rewritten.texts)
        shares = is_studied and any(parse(text)[0].shortens_kernels for text in rewritten.texts)
        is_moved = is_studied and rewritten.workload.launcher != self.program.launcher
        return {
            "shared loops": time_us * shares * self.card["sharing_error"],
            "launcher": (time_us - kernels_us) * is_moved * self.card["launcher_error"],
        }

    def _of_launching(self, rewritten: Rewritten, kernels_us: float, gaps_us: float) -> dict[str, float]:
        """The errors that come with a new way of launching kernels that were timed one by one."""
        workload, overlapped, nodes = rewritten.workload, 0.0, 0
        card_us = kernels_us + gaps_us
        if rewritten.texts:
            overlapped = max(0.0, _share_overlapped(workload) - self._overlapped_share)
            nodes = max(0, _kernels_in_graphs(workload) - self._graph_kernels)
            nodes += max(0, _dependent_launches(workload) - self._dependent_count)
        # Only the nodes on the critical path count.
        each_us = self.card["graph_node_error" if workload.observed else "graph_node_drift"]
        nodes_us = min(nodes, card_us / (self.card["empty_kernel"] or 1)) * each_us
        contended = self._contended_share if rewritten.texts else 0.0
        return {
            "overlap": (card_us if workload.observed else kernels_us)
            * overlapped
            * self.card["overlap_error"],
            "graph nodes": nodes_us,
            "relaunching": kernels_us * bool(rewritten.texts) * self.card["relaunch_error"],
            "atomics": card_us * contended * self.card["contention_error"],
        }

    @cached_property
    def _contended_share(self) -> float:
        """The share of the kernels' time in which atomics may queue: nothing else that was counted explains it."""
        program = self.program
        if not any(kernel.contended for kernel in program.kernels.values()):
            return 0.0
        pricer, all_us, queueing_us = Pricer(program, self.card, book=self._book), 0.0, 0.0
        for key, times in launch_counts(program.steps).items():
            price = pricer.price(kernel := program.launched_as(*key))
            all_us += price.duration_us * times
            queueing_us += (price.work_us - price.busy_us) * times * kernel.contended
        return queueing_us / all_us if all_us else 0.0

    @cached_property
    def _overlapped_share(self) -> float:
        return _share_overlapped(self.program)

    @cached_property
    def _graph_kernels(self) -> int:
        return _kernels_in_graphs(self.program)

    @cached_property
    def _dependent_count(self) -> int:
        return _dependent_launches(self.program)

    def _untold_shares(self, workload: Workload) -> tuple[float, float]:
        """How much of the kernels' time the model worked out itself: from counts, and from earlier durations."""
        pricer, launches = Pricer(workload, self.card, book=self._book), launch_counts(workload.steps)
        kernels = [(key[0], workload.launched_as(*key), times) for key, times in launches.items()]
        if all(_is_told(kernel) for _, kernel, _ in kernels):
            return 0.0, 0.0
        all_us = estimated_us = changed_us = 0.0
        for name, kernel, times in kernels:
            price = pricer.price(kernel)
            all_us += (price.fixed_us + price.work_us) * times
            if _is_told(kernel):
                continue
            is_timed = kernel.duration or any(workload.kernels[stage].duration for stage in kernel.stages)
            # What a call costs in real code depends on the compiler's choice of registers, which no count shows.
            is_recompiled = bool(kernel.called) != bool(self.program.kernels.get(name, kernel).called)
            if is_timed or is_recompiled:
                changed_us += price.work_us * times
            else:
                estimated_us += price.work_us * times
        return (estimated_us / all_us, changed_us / all_us) if all_us else (0.0, 0.0)


def _is_told(kernel: Kernel) -> bool:
    return bool(kernel.duration or kernel.block_time) and not kernel.timed_as


def _share_overlapped(workload: Workload) -> float:
    """The share of the kernels that are stages between grid barriers."""
    everything = overlapped = 0
    for step, times in counted(workload.steps):
        if isinstance(step, Launch):
            kernel = workload.kernels[step.kernel]
            has_barriers = kernel.joined == "barrier"
            turns = times * (kernel.passes * len(kernel.stages) if has_barriers else 1)
            everything += turns
            overlapped += turns * has_barriers
    return overlapped / max(1, everything)


def _dependent_launches(workload: Workload) -> int:
    return sum(
        times for step, times in counted(workload.steps) if isinstance(step, Launch) and step.dependent
    )


def _kernels_in_graphs(workload: Workload) -> int:
    """The kernels that run as nodes of a graph that the host launches, or in a WHILE node's body."""
    return sum(
        times * launch_counts([step]).total()
        for step, times in counted(workload.steps)
        if isinstance(step, Graph) or (isinstance(step, Repeat) and step.on == "graph")
    )
