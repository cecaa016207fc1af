"""Chains of kernels that really read and write memory, launched in each of the ways that a rewrite may choose."""

from collections.abc import Iterator

from calibration.benchmarks.benchmark import Benchmark, loop, queued
from gpusim.cost.waves import place
from gpusim.profiles import Profile
from gpusim.workload import Graph, Kernel, Launch, Readback, Repeat, Workload

# Keeps the benchmarks of the largest chains short.
_MOST_BYTES = 2 * 10**9


def _map(grid: int, block: int = 256, words: int = 1) -> Kernel:
    size_bytes = 4 * grid * block * words
    return Kernel(grid=grid, block=block, bytes_read=size_bytes, bytes_written=size_bytes)


def _sum(grid: int, block: int = 256, words: int = 1) -> Kernel:
    return Kernel(grid=grid, block=block, bytes_read=4 * grid * block * words, bytes_written=4 * grid)


def chains(limits: Profile) -> dict[str, dict[str, Kernel]]:
    sms, filling_l2 = int(limits["sm_count"]), int(limits["l2_size"]) // (4 * 256)
    found = {
        "tiny": [_map(1, 64), _map(1, 64, 3)],
        "small": [_map(sms // 3), _sum(sms // 3, words=2), _map(sms // 3), _map(sms // 3)],
        "deep": [_map(2 * sms, words=8), _map(2 * sms, words=8)],
        "medium": [_map(3 * sms), _sum(3 * sms), _sum(1, words=2), _map(3 * sms, words=2)],
        "wide": [_map(6 * sms), _map(6 * sms), _sum(6 * sms, words=2), _map(6 * sms), _map(1), _map(6 * sms)],
        "two waves": [_map(14 * sms, words=2)] * 2,
        "large": [_map(24 * sms), _map(24 * sms)],
        "brief": [_sum(filling_l2 // 4), _sum(filling_l2 // 8)],
        "brief maps": [_map(filling_l2 // 8)] * 2,
        "huge": [_map(filling_l2), _sum(filling_l2), _map(1)],
        "streaming": [_map(6 * sms, words=filling_l2 // (6 * sms))] * 2,
        "varied": [_map(1 + 5 * number**2 % (4 * sms), 128, 1 + number % 3) for number in range(40)],
    }
    return {name: {f"k{number}": one for number, one in enumerate(chain)} for name, chain in found.items()}


def as_profiled(kernels: dict[str, Kernel]) -> Workload:
    """The form in which a user would profile a chain: a plain loop with a convergence test."""
    return loop(20, [*map(Launch, kernels), Readback(4, pinned=True)], "cuda", **kernels)


def benchmarks(limits: Profile) -> Iterator[Benchmark]:
    for chain, kernels in chains(limits).items():
        body, count = [Launch(name) for name in kernels], 200 // len(kernels)
        count = min(count, _MOST_BYTES // sum(kernel.traffic_bytes for kernel in kernels.values()))
        dependent = [Launch(name, dependent=True) for name in kernels]
        widest = max(kernels.values(), key=lambda kernel: kernel.blocks)
        grid = min(widest.blocks, place(widest, limits).slots)
        persistent = Kernel(grid=grid, stages=list(kernels), joined="barrier", passes=3 * count)
        forms = {
            "queued": ("streams", queued(count, body, **kernels)),
            "dependent": ("streams", queued(count, dependent, **kernels)),
            "with readbacks": ("copies", as_profiled(kernels)),
            "as graphs": ("graphs", loop(3 * count, [Graph(body)], "cuda", **kernels)),
            "as long graphs": ("graphs", loop(4, [Graph([Repeat(count, body)])], "cuda", **kernels)),
            "as dependent graphs": (
                "graphs",
                loop(4, [Graph([Repeat(count, dependent)])], "cuda", **kernels),
            ),
            "under WHILE": ("graphs", Workload(kernels=kernels, steps=[Repeat(2 * count, body, on="graph")])),
            "from the device": (
                "device loops",
                Workload(kernels=kernels, steps=[Repeat(count, body, on="device")]),
            ),
            "persistent": (
                "barriers",
                Workload(kernels={**kernels, "all": persistent}, steps=[Launch("all")]),
            ),
        }
        for form, (stage, workload) in forms.items():
            yield Benchmark(f"{chain} chain {form}", stage, workload, chain=chain)
