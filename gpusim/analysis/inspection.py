"""What a workload holds: its work in all, and each kernel's cost, occupancy and place in the caches."""

from dataclasses import dataclass

from gpusim.analysis import findings
from gpusim.cost.instruction_supply import LEVELS
from gpusim.cost.occupancy import ceil_div, kernel_occupancy
from gpusim.cost.pricing import Pricer
from gpusim.errors import located, shorten
from gpusim.profiles import Profile
from gpusim.units import parse_bytes, parse_us
from gpusim.workload import Copy, Graph, Kernel, Launch, Memset, Readback, Repeat, Sync, Workload
from gpusim.workload.steps import counted, launch_counts, streams_of


@dataclass(frozen=True)
class KernelFacts:
    """`occupancy` is the share of an SM's warps that can be resident; `headroom_bytes` is what its cache has left."""

    name: str
    code_size: int
    registers: int | None
    shared_memory: int
    block: int
    blocks_per_sm: int
    occupancy: float
    limited_by: str
    cache_level: str | None
    headroom_bytes: int | None
    launches: int | None = None
    blocks: int | None = None
    waves: int | None = None
    duration_us: float | None = None


def kernel_facts(name: str, kernel: Kernel, profile: Profile, **launched: float) -> KernelFacts:
    with located(f"kernels.{shorten(name)}"):
        resident, code_bytes = kernel_occupancy(kernel, profile), parse_bytes(kernel.code_size)
    fits = [
        (level, int(profile[size]) - code_bytes)
        for level, size in LEVELS.items()
        if code_bytes <= profile[size]
    ]
    level, headroom_bytes = (
        fits[0] if code_bytes and fits else ("global memory" if code_bytes else None, None)
    )
    return KernelFacts(
        name,
        code_bytes,
        kernel.registers,
        parse_bytes(kernel.shared_memory),
        kernel.threads_per_block,
        resident.blocks_per_sm,
        resident.blocks_per_sm * resident.warps_per_block / profile["max_warps_per_sm"],
        resident.limited_by,
        level,
        headroom_bytes,
        **launched,  # type: ignore[arg-type]
    )


@dataclass(frozen=True)
class Contents:
    """Counts are for one run, and leave out launches made by kernels. The rates use the predicted time."""

    name: str
    launcher: str
    launches: int
    blocks: int
    threads: int
    copies: int
    host_waits: int
    graph_launches: int
    streams: int
    loops: tuple[int, ...]
    kernel_time_us: float
    time_us: float | None
    launches_per_second: float | None
    blocks_per_second: float | None
    threads_per_second: float | None
    kernels: tuple[KernelFacts, ...]
    warnings: tuple[str, ...]


def contents(workload: Workload, profile: Profile, time_us: float | None) -> Contents:
    steps, launches = list(counted(workload.steps)), launch_counts(workload.steps)
    children = [(child.launch, None) for kernel in workload.kernels.values() for child in kernel.children]
    pricer, kernels = Pricer(workload, profile), []
    for name, stage in dict.fromkeys([*launches, *children]):
        kernel = workload.launched_as(name, stage)
        with located(f"kernels.{shorten(name)}"):
            price = pricer.price(kernel)
        duration_us = (
            parse_us(kernel.duration) if kernel.duration and not kernel.timed_as else price.duration_us
        )
        figures = {"launches": launches[name, stage], "blocks": kernel.blocks, "duration_us": duration_us}
        label = f"{name} ({stage})" if stage else name
        kernels.append(
            kernel_facts(label, kernel, profile, waves=ceil_div(kernel.blocks, price.slots), **figures)
        )

    def count(*kinds: type) -> int:
        return sum(times for step, times in steps if isinstance(step, kinds))

    blocks = [(one.launches or 0) * (one.blocks or 0) for one in kernels]
    totals = (
        count(Launch),
        sum(blocks),
        sum(count * one.block for count, one in zip(blocks, kernels, strict=True)),
    )
    rates = [total / time_us * 1e6 if time_us else None for total in totals]
    return Contents(
        name=workload.name,
        launcher=workload.launcher,
        launches=totals[0],
        blocks=totals[1],
        threads=totals[2],
        copies=count(Copy, Memset, Readback),
        host_waits=count(Sync, Readback),
        graph_launches=count(Graph),
        streams=len(streams_of(workload.steps)),
        loops=tuple(step.count for step, _ in steps if isinstance(step, Repeat)),
        kernel_time_us=sum((one.launches or 0) * (one.duration_us or 0) for one in kernels),
        time_us=time_us,
        launches_per_second=rates[0],
        blocks_per_second=rates[1],
        threads_per_second=rates[2],
        kernels=tuple(kernels),
        warnings=(
            *findings.about_estimates([profile]),
            *findings.about_input(workload, profile, None),
            *findings.about_kernels(workload, profile),
        ),
    )
