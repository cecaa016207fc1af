"""Inside a kernel: code of growing size, calls, taken branches, data loads, and code pushed out between launches."""

from collections.abc import Iterator
from typing import Any

from calibration.benchmarks.benchmark import Benchmark, loop
from gpusim.profiles import Profile
from gpusim.profiles.parameters import KIB
from gpusim.workload import Function, Graph, Kernel, Launch, Repeat

SIZE_SWEEP = "code sweep"
_SWEEP_KIB = (4, 8, 12, 16, 24, 32, 40, 48, 64, 96, 112, 128, 144, 160, 192, 288)
_INSTRUCTIONS = 100_000


def benchmarks(limits: Profile) -> Iterator[Benchmark]:
    def timed(
        name: str, warps: int, code_bytes: int, stage: str = "code", waves: int = 1, **fields: Any
    ) -> Benchmark:
        """`warps` is for each scheduler."""
        threads = warps * int(limits["schedulers_per_sm"] * limits["warp_size"])
        block = min(threads, 256)
        length = code_bytes // int(limits["instruction_size"])
        fields.setdefault("instructions", length * max(2, _INSTRUCTIONS // waves // length))
        grid = int(limits["sm_count"]) * threads // block * waves
        kernel = Kernel(grid=grid, block=block, registers=24, code_size=code_bytes, **fields)
        return Benchmark(f"{name}, {warps} warps", stage, loop(2, [Launch("k")], k=kernel))

    full = int(limits["max_warps_per_sm"] // limits["schedulers_per_sm"])
    for size in _SWEEP_KIB:
        yield timed(f"{size} KiB of code", 1, size * KIB, SIZE_SWEEP)
    for size in (16, 64, 192):
        for warps in (2, 4, full):
            yield timed(f"{size} KiB of code", warps, size * KIB)
        yield timed(f"{size} KiB of code in 5 waves", full, size * KIB, waves=5)
    for warps in (1, 2, 4, full):
        yield timed("a short loop", warps, 512)
        for every in (16, 64):
            counts: dict[str, Any] = {"instructions": 51_200, "branches": 51_200 // every}
            yield timed(f"a taken branch in {every} instructions", warps, 8 * KIB, **counts)
        for every in (32, 256):
            counts = {"instructions": 25_600, "fetches": 25_600 // every}
            yield timed(f"a load in {every} instructions", warps, 8 * KIB, **counts)
        for sites, size in ((12, 128), (60, 256), (6, 768), (40, 1536), (160, 1024), (24, 6 * KIB)):
            code_bytes, called = size + sites * int(limits["call_site_size"]), Function(sites, size)
            instructions = sites * size // 16 * max(2, 16 * _INSTRUCTIONS // (sites * size))
            yield timed(
                f"{size} bytes called from {sites} sites",
                warps,
                code_bytes,
                called=called,
                instructions=instructions,
            )
    yield from _alternating(limits)


def _alternating(limits: Profile) -> Iterator[Benchmark]:
    def once_through(size_kib: int) -> Kernel:
        instructions = size_kib * KIB // int(limits["instruction_size"])
        return Kernel(
            grid=int(limits["sm_count"]), block=128, code_size=size_kib * KIB, instructions=instructions
        )

    for count, size in ((1, 24), (3, 24), (12, 24), (1, 96), (3, 96)):
        kernels = {f"k{number}": once_through(size) for number in range(count)}
        workload = loop(3, [Graph([Repeat(48 // count, [*map(Launch, kernels)])])], "cuda", **kernels)
        yield Benchmark(f"{count} kernels of {size} KiB in turn", "code", workload)
    size_bytes = int(limits["l2_size"]) * 3 // 2
    flush = Kernel(grid=size_bytes // 8192, block=256, bytes_read=size_bytes, bytes_written=size_bytes)
    for size in (192, 288):
        workload = loop(5, [Launch("flush"), Launch("k")], k=once_through(size), flush=flush)
        yield Benchmark(f"{size} KiB of code after data that fills L2", "code", workload)
