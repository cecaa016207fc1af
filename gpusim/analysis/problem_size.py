"""The what-if `scale`: the same program on more or less data."""

import math
from collections.abc import Container, Mapping

import numpy as np
from msgspec.structs import replace

from gpusim.cost.memory import BYTES_PER_US_AT_1_GB_S
from gpusim.errors import GpusimError, shorten
from gpusim.profiles import PARAMETERS
from gpusim.rewrites.common.structure import map_steps
from gpusim.rewrites.common.words import joined, listed
from gpusim.units import parse_bytes, parse_us, time_text
from gpusim.workload import Copy, Host, Items, Kernel, Launch, Memset, Readback, Step, Workload
from gpusim.workload.items import MOST_THREADS
from gpusim.workload.steps import distinct

SCALE = "scale"
# Anything up to this size is a flag, a sum or a few parameters, which a larger problem has no more of.
_SMALL_BYTES = 1024
_LARGEST_SCALE = 1e9


def checked_scale(factor: object) -> float:
    if isinstance(factor, bool) or not isinstance(factor, int | float) or not 0 < factor <= _LARGEST_SCALE:
        raise GpusimError(f"must be a number above 0 and at most 1e9, not '{shorten(str(factor))}'")
    return factor


def scaled(workload: Workload, factor: float) -> Workload:
    if factor == 1:
        return workload
    larger = {name: _kernel(kernel, factor) for name, kernel in _growing(workload).items()}
    split = {name for name, kernel in larger.items() if workload.whole(name).blocks == 1 < kernel.blocks}
    steps = map_steps(workload.steps, lambda step: [_with_wider_needs(_step(step, factor, workload), split)])
    return replace(workload, kernels={**workload.kernels, **larger}, steps=steps)


def about_scale(workload: Workload) -> str:
    """What a reader may expect to grow with the problem, and does not."""
    growing = _growing(workload)
    is_uneven = any(kernel.items is not None for kernel in growing.values())
    same = ["the number of iterations", "the length of the longest loop" if is_uneven else "a thread's work"]
    if any(isinstance(step, Host) and not step.issuing for step in distinct(workload.steps)):
        same.append("the host's own work")
    if any(kernel.arguments.host_arrays for kernel in workload.kernels.values()):
        same.append("the time to copy NumPy arrays in a launch")
    if names := [name for name in workload.launched() if name not in growing]:
        same.append(f"the size of {listed(names)}")
    text = f"The setting '{SCALE}' multiplies grids, bytes, flops and copies, while {joined(same, len(same))} stay."
    if names := [
        name for name, one in growing.items() if one.duration and not (one.traffic_bytes or one.stages)
    ]:
        text += (
            f" The bytes of {listed(names)} are unknown, so nothing slows down where the data outgrows L2."
        )
    return text


def about_grids(before: Workload, after: Workload) -> str | None:
    """A grid that is set alone is often meant as a larger problem."""
    names = [
        name
        for name, new in after.kernels.items()
        if (old := before.kernels[name]).grid != new.grid
        and (old.traffic_bytes or old.flops)
        and (old.traffic_bytes, old.flops) == (new.traffic_bytes, new.flops)
    ]
    if not names:
        return None
    return (
        f"The grid of {listed(names)} changes, but bytes and flops are totals and stay, so the same work is only "
        f"divided among other blocks. To change the size of the problem, set {SCALE}."
    )


def with_items(kernel: Kernel, items: Items) -> Kernel:
    """Traffic and arithmetic follow the items."""
    factor = int(items.counts.sum()) / max(1, int(kernel.items.counts.sum()))
    return kernel.changed(items=items, **_totals(kernel, factor))


def _growing(workload: Workload) -> Mapping[str, Kernel]:
    """There are more children, not larger ones. One block among larger grids does a last step, such as a sum."""
    children = {child.launch for kernel in workload.kernels.values() for child in kernel.children}
    kernels = {name: kernel for name, kernel in workload.kernels.items() if name not in children}
    wide = {name: one for name, one in kernels.items() if workload.whole(name).blocks > 1 or one.children}
    return wide or kernels


def _kernel(kernel: Kernel, factor: float) -> Kernel:
    if kernel.items is not None:
        if (threads := math.ceil(len(kernel.items) * factor)) > MOST_THREADS:
            raise GpusimError(f"that gives {threads:,} threads with items; the limit is {MOST_THREADS:,}")
        return with_items(kernel, Items(np.resize(kernel.items.counts, threads)))
    children = tuple(replace(child, count=child.count * factor) for child in kernel.children)
    if kernel.grid is None or kernel.joined == "barrier":
        return kernel.changed(children=children)  # Its stages grow.
    grid = max(1, round(kernel.blocks * factor))
    return kernel.changed(grid=grid, children=children, **_totals(kernel, grid / kernel.blocks))


def _totals(kernel: Kernel, factor: float) -> dict[str, float]:
    sizes = {
        key: round(parse_bytes(getattr(kernel, key)) * factor) for key in ("bytes_read", "bytes_written")
    }
    return {**sizes, "flops": kernel.flops * factor}


def _with_wider_needs(step: Step, split: Container[str]) -> Step:
    """What stayed within a kernel's only block may cross blocks once there are several."""
    if not (isinstance(step, Launch) and step.needs and step.kernel in split):
        return step
    needs = (replace(need, scope="grid") if need.scope == "block" else need for need in step.needs)
    return replace(step, needs=tuple(needs))


def _size(size: int | str, factor: float) -> int | str:
    return math.ceil(parse_bytes(size) * factor) if parse_bytes(size) > _SMALL_BYTES else size


def _step(step: Step, factor: float, workload: Workload) -> Step:
    if isinstance(step, Launch) and step.uses:
        uses = [
            replace(use, read=_size(use.read, factor), written=_size(use.written, factor))
            for use in step.uses
        ]
        return replace(step, uses=tuple(uses))
    if not isinstance(step, Copy | Memset | Readback) or parse_bytes(step.bytes) <= _SMALL_BYTES:
        return step
    if isinstance(step, Copy) and step.call_cost and step.direction == "h2d" and not step.pinned:
        # The measured call includes the host's copying of the data to a pinned buffer.
        gb_s = workload.pageable_h2d_gb_s or PARAMETERS["pageable_h2d_bandwidth"].default
        call_us = parse_us(step.call_cost)
        staging_us = min(call_us, parse_bytes(step.bytes) / gb_s / BYTES_PER_US_AT_1_GB_S)
        step = replace(step, call_cost=time_text(call_us + staging_us * (factor - 1)))
    return replace(step, bytes=_size(step.bytes, factor))
