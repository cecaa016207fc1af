"""The kernels of a workload: one for each name and shape, and more where the durations clearly differ."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean, median

from msgspec.structs import replace

from gpusim.importers.traces.names import (
    is_elementwise,
    is_library,
    is_torch_reduction,
    numba_arguments,
    short_name,
)
from gpusim.importers.traces.timeline import NumbaLaunch, Operation, Triple
from gpusim.profiles import Profile
from gpusim.units import time_text
from gpusim.workload import Kernel

# Launches share a kernel if their durations are this close to the shortest of them.
_SAME_DURATION_RATIO, _SAME_DURATION_US = 1.1, 0.2
# Host time past this multiple of a kernel's median stays where it was spent, as a step of its own.
_SAME_COST_RATIO = 3


@dataclass(slots=True)
class Use:
    """A launch as written, which runs `times` times. `KernelTable.finish` settles the last two fields."""

    operation: Operation
    duration_us: float
    times: float
    cost_us: float | None = None
    numba: NumbaLaunch | None = None
    kernel: str = ""
    extra_cost_us: float = 0


class KernelTable:
    def __init__(self, profile: Profile) -> None:
        self.most_shared_bytes = int(profile["shared_memory_per_block"])
        self.uses: dict[Hashable, list[Use]] = {}

    def add(self, use: Use) -> Use:
        one, arguments = use.operation, use.numba and use.numba.arguments
        key = (one.name, one.grid, one.block, one.registers, one.shared_memory, arguments)
        self.uses.setdefault(key, []).append(use)
        return use

    def finish(self, name_of: Callable[[str], str] = short_name) -> dict[str, Kernel]:
        kernels: dict[str, Kernel] = {}
        numbers: Counter[str] = Counter()
        for uses in self.uses.values():
            for alike in _by_duration(uses):
                name = stem = name_of(alike[0].operation.name)
                while name in kernels:
                    numbers[stem] += 1
                    name = f"{stem}_{numbers[stem] + 1}"
                kernels[name] = self._kernel(alike)
                for use in alike:
                    use.kernel = name
        return kernels

    def _kernel(self, uses: list[Use]) -> Kernel:
        operation, numba = uses[0].operation, uses[0].numba
        arguments = numba.arguments if numba else numba_arguments(operation.name)
        kernel = Kernel(
            grid=_shape(operation.grid),
            block=_shape(operation.block),
            registers=max(0, operation.registers) or None,
            # A larger card's kernel would be built with less for this one, and the CSV reports round sizes up.
            shared_memory=max(0, min(operation.shared_memory, self.most_shared_bytes)),
            launch_cost=_launch_cost(uses),
            duration=time_text(fmean([use.duration_us for use in uses], [use.times for use in uses])),
            code_size=numba.code_size if numba else 0,
            # Nothing can be said about fusing a kernel whose shape is unknown.
            library=operation.library or is_library(operation.name) or not operation.grid,
            elementwise=is_elementwise(operation.name),
            reduction=is_torch_reduction(operation.name),
        )
        return replace(kernel, arguments=arguments) if arguments else kernel


def _by_duration(uses: list[Use]) -> Iterator[list[Use]]:
    alike: list[Use] = []
    for use in sorted(uses, key=attrgetter("duration_us")):
        if alike and use.duration_us > alike[0].duration_us * _SAME_DURATION_RATIO + _SAME_DURATION_US:
            yield alike
            alike = []
        alike.append(use)
    yield alike


def _launch_cost(uses: list[Use]) -> str | None:
    paid = [(use, use.cost_us) for use in uses if use.cost_us is not None]
    # A Numba kernel's only launch finds everything cold; its arguments tell the usual cost better.
    if not paid or (uses[0].numba and sum(use.times for use in uses) == 1):
        return None
    most_us = _SAME_COST_RATIO * median(cost_us for _, cost_us in paid)
    usual = [(cost_us, use.times) for use, cost_us in paid if cost_us <= most_us]
    mean_us = fmean([cost_us for cost_us, _ in usual], [times for _, times in usual])
    for use, cost_us in paid:
        if cost_us > most_us:
            use.extra_cost_us += max(0, cost_us - mean_us)
    return time_text(mean_us)


def _shape(sizes: Triple) -> int | Triple:
    sizes = tuple(max(1, size) for size in sizes[:3]) or (1,)
    while len(sizes) > 1 and sizes[-1] == 1:
        sizes = sizes[:-1]
    return sizes if len(sizes) > 1 else sizes[0]
