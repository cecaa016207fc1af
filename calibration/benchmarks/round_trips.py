"""Loops in C that read a value back. A copy engine polls for the end of a kernel, so their time rises in steps."""

from collections.abc import Iterator

from calibration.benchmarks.benchmark import Benchmark, lasting, loop
from gpusim.profiles import Profile
from gpusim.profiles.parameters import KIB
from gpusim.workload import Copy, Graph, Launch, Memset, Readback, Repeat, Step, Sync, Workload

_LAUNCH, _CLEAR, _PINNED = Launch("k"), Memset(256), Readback(4, pinned=True)
# With those in host.py, these cover two of an H100's steps evenly, and the start of the first finely.
_SWEEP_US = (0.25, 0.5, 1, 3.5, 6.5, 8, 9, 13, 15, 16, 18)
_PHASES_US = (3, 6, 12)
# Either side of the step that a graph of two kernels meets.
_EDGE_US = (2, 5, 6, 7, 8, 9, 11, 15, 17)


def benchmarks(limits: Profile) -> Iterator[Benchmark]:
    for block_us in _SWEEP_US:
        workload = loop(30, [_LAUNCH, _PINNED], k=lasting(block_us))
        yield Benchmark(f"cuda {block_us} µs kernel, then readback", "copies", workload)
    trips: dict[str, tuple[str, list[Step]]] = {
        "memset, kernel and pageable readback": ("copies", [_CLEAR, _LAUNCH, Readback(4)]),
        "graph of a memset and a kernel, then readback": ("graphs", [Graph([_CLEAR, _LAUNCH]), _PINNED]),
        "graph that holds its readback": ("graphs", [Graph([_LAUNCH, Copy("d2h", 4, True)]), Sync("main")]),
    }
    for block_us in _PHASES_US:
        for name, (stage, steps) in trips.items():
            yield Benchmark(f"{name}, {block_us} µs", stage, loop(30, steps, k=lasting(block_us)))
    for block_us in _EDGE_US:
        for kind, wait in (("pinned", _PINNED), ("pageable", Readback(4))):
            workload = loop(30, [Graph([_LAUNCH, _LAUNCH]), wait], k=lasting(block_us / 2))
            yield Benchmark(f"graph of two kernels, {block_us} µs, then {kind} readback", "graphs", workload)
    for size_kib in (16, 64, 256, 1024):
        workload = loop(15, [_LAUNCH, Readback(size_kib * KIB)], k=lasting(_PHASES_US[1]))
        yield Benchmark(f"kernel, then pageable readback of {size_kib} KiB", "copies", workload)
    kernel = lasting(_PHASES_US[0])
    yield Benchmark(
        "graphs that start with a memset", "graphs", loop(100, [Graph([_CLEAR, _LAUNCH])], k=kernel)
    )
    workload = Workload(kernels={"k": kernel}, steps=[Repeat(100, [_CLEAR, _LAUNCH], on="graph")])
    yield Benchmark("WHILE around a memset and a kernel", "graphs", workload)
