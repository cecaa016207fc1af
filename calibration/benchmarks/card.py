"""The card's own pace: streams, block dispatch, copies, graphs, barriers and memory."""

from collections.abc import Iterator, Sequence

from calibration.benchmarks.benchmark import EMPTY, Benchmark, lasting, loop, queued
from gpusim.cost.waves import place
from gpusim.profiles import Profile
from gpusim.profiles.parameters import KIB, MIB
from gpusim.workload import Copy, Graph, Kernel, Launch, Memset, Record, Repeat, Step, Sync, Wait, Workload

_LAUNCH = Launch("k")
INLINE_SWEEP = "kernels and copies to the card of"
_INLINE_SWEEP_BYTES = (256, 512, *(size * KIB for size in (1, 2, 4, 16, 64)))
# Lengths that share no period, since a copy engine may look for work only now and then.
_PHASES_US = (1, 4, 7, 10)
_CHUNK: list[Step] = [Copy("h2d", 96 * KIB, True), _LAUNCH, Copy("d2h", 96 * KIB, True)]
_THERE_AND_BACK: list[Step] = [
    *(_LAUNCH, Record("there"), Wait("there", "other")),
    *(Launch("k", "other"), Record("back", "other"), Wait("back")),
]


def benchmarks(limits: Profile) -> Iterator[Benchmark]:
    yield from _streams(limits)
    yield from _copies()
    yield from _graphs()
    yield from _barriers(limits)
    yield from _memory(limits)


def _streams(limits: Profile) -> Iterator[Benchmark]:
    yield Benchmark("queued empty kernels", "streams", queued(250, [_LAUNCH], k=EMPTY))
    yield Benchmark("queued 9 µs kernels", "streams", loop(200, [_LAUNCH], k=lasting(9)))
    yield Benchmark("queued memsets", "streams", queued(120, [_LAUNCH, Memset(256)], k=EMPTY))
    yield Benchmark(
        "queued copies within the card", "streams", queued(80, [_LAUNCH, Copy("d2d", 256)], k=EMPTY)
    )
    yield Benchmark("events between two streams", "streams", queued(60, _THERE_AND_BACK, k=lasting(5)))
    for block_us in (0, 7):
        workload = queued(
            150, [Launch("k", dependent=True)], k=lasting(block_us, int(limits["sm_count"]) // 2, 128)
        )
        yield Benchmark(f"dependent {block_us} µs kernels", "streams", workload)
    synced = loop(1024, [_LAUNCH, Sync("main")], k=lasting(0, 65535, 512))
    yield Benchmark("1024 synced launches of 65535 empty blocks of 512", "streams", synced)
    for block in (64, 256, 1024):
        slots = place(Kernel(grid=1, block=block), limits).slots
        yield Benchmark(
            f"empty grid of blocks of {block}", "streams", loop(20, [_LAUNCH], k=lasting(0, 50_000, block))
        )
        for waves, block_us in ((1.5, 6), (12, 2), (5, 12)):
            workload = loop(20, [_LAUNCH], k=lasting(block_us, int(slots * waves), block))
            yield Benchmark(f"{waves} waves of {block_us} µs, blocks of {block}", "streams", workload)


def _copies() -> Iterator[Benchmark]:
    for way in ("h2d", "d2h"):
        for size in (256, 256 * KIB, 2 * MIB, 16 * MIB):
            count = 3 if size > 2 * MIB else 15
            for kind, pinned in (("pinned", True), ("pageable", False)):
                workload = loop(count, [Copy(way, size, pinned), Sync("main")])
                yield Benchmark(f"{kind} {way} of {size} bytes, then sync", "copies", workload)
        yield Benchmark(f"queued small {way}", "copies", queued(150, [Copy(way, 256, True)]))
        yield Benchmark(f"queued large {way}", "copies", loop(20, [Copy(way, 3 * MIB, True)]))
        yield Benchmark(f"one very large {way}", "copies", loop(1, [Copy(way, 128 * MIB, True)]))
        for block_us in (3, 13, 26):
            workload = queued(60, [_LAUNCH, Copy(way, 256, True)], k=lasting(block_us))
            yield Benchmark(f"queued {block_us} µs kernels and {way}", "copies", workload)
    for size in _INLINE_SWEEP_BYTES:
        workload = queued(40, [_LAUNCH, Copy("h2d", size, True)], k=lasting(_PHASES_US[1]))
        yield Benchmark(f"{INLINE_SWEEP} {size} bytes", "copies", workload)
    for block_us in _PHASES_US:
        workload = queued(40, _CHUNK, k=lasting(block_us))
        yield Benchmark(f"queued small chunks there and back, {block_us} µs kernels", "copies", workload)
    # The largest is more than a CPU's cache holds, as the chunks of a real pipeline together are.
    for size in (MIB // 2, 3 * MIB, 16 * MIB, 128 * MIB):
        both: list[Step] = [Copy("h2d", size, True), Copy("d2h", size, True, "other")]
        yield Benchmark(f"{size} bytes both ways", "copies", loop(max(1, 48 * MIB // size), both))
    for streams, size in ((2, 2 * MIB), (3, 6 * MIB), (6, 2 * MIB), (6, 6 * MIB)):
        names = [f"s{number}" for number in range(streams)]
        chunks = [
            step
            for name in names
            for step in (Copy("h2d", size, True, name), Launch("k", name), Copy("d2h", size, True, name))
        ]
        workload = loop(24 // streams, chunks, k=lasting(20))
        yield Benchmark(f"chunks of {size} bytes there and back in {streams} streams", "copies", workload)


def _graphs() -> Iterator[Benchmark]:
    def replays(count: int, steps: Sequence[Step], repeats: int, kernel: Kernel = EMPTY) -> Workload:
        return loop(count, [Graph([Repeat(repeats, steps)])], k=kernel)

    for nodes in (3, 12, 300):
        yield Benchmark(
            f"graphs of {nodes} empty kernels", "graphs", replays(max(3, 600 // nodes), [_LAUNCH], nodes)
        )
    yield Benchmark("graphs of 4 kernels of 3 µs", "graphs", replays(80, [_LAUNCH], 4, lasting(3)))
    yield Benchmark("graphs with memsets", "graphs", replays(5, [_LAUNCH, Memset(256)], 60))
    yield Benchmark(
        "graphs with copies within the card", "graphs", replays(5, [_LAUNCH, Copy("d2d", 256)], 60)
    )
    for way in ("h2d", "d2h"):
        yield Benchmark(
            f"graphs with {way}", "graphs", replays(4, [_LAUNCH, Copy(way, 256, True)], 30, lasting(4))
        )
    for block_us in _PHASES_US:
        yield Benchmark(
            f"graphs of small chunks, {block_us} µs kernels",
            "graphs",
            replays(2, _CHUNK, 20, lasting(block_us)),
        )
    fork: list[Step] = [_LAUNCH, Record("fork"), Wait("fork", "other"), _LAUNCH, Launch("k", "other")]
    fork += [Record("join", "other"), Wait("join")]
    yield Benchmark("graphs that fork and join", "graphs", replays(4, fork, 30, lasting(3)))
    for kernels, block_us in ((1, 0), (4, 0), (2, 6)):
        steps = [Repeat(200, [_LAUNCH] * kernels, on="graph")]
        workload = Workload(kernels={"k": lasting(block_us)}, steps=steps)
        yield Benchmark(f"WHILE around {kernels} kernels of {block_us} µs", "graphs", workload)


def _barriers(limits: Profile) -> Iterator[Benchmark]:
    for block in (128, 256, 1024):
        slots = place(Kernel(grid=1, block=block), limits).slots
        for grid in sorted({8, int(limits["sm_count"]), slots // 4, slots // 2, slots}):
            whole = Kernel(stages=["k"], joined="barrier", passes=400)
            kernels = {"k": lasting(0, grid, block), "all": whole}
            for launcher in ("cuda", "numba"):
                workload = Workload(launcher=launcher, kernels=kernels, steps=[Launch("all")])
                yield Benchmark(f"{launcher} barriers among {grid} blocks of {block}", "barriers", workload)


def _memory(limits: Profile) -> Iterator[Benchmark]:
    l2_bytes = int(limits["l2_size"])
    for size in (4 * KIB, 256 * KIB, *(int(l2_bytes * share) for share in (0.04, 0.15, 0.3, 0.6, 1.2, 3))):
        # A small grid whose threads loop is bound by latency, which a roofline leaves out.
        for words in (1, 8) if size > l2_bytes / 10 else (1,):
            kernel = Kernel(
                grid=max(1, size // (1024 * words)), block=256, bytes_read=size, bytes_written=size
            )
            workload = loop(3, [Graph([Repeat(max(2, min(100, 4 * l2_bytes // size)), [_LAUNCH])])], k=kernel)
            yield Benchmark(f"{size} bytes in and out, {words} a thread", "memory", workload)
    # Few blocks on an SM leave the latency in the open.
    for size in (l2_bytes // 8, 2 * l2_bytes):
        for registers in (40, 64, 80, 128, 200):
            kernel = Kernel(
                grid=size // 1024, block=256, registers=registers, bytes_read=size, bytes_written=size
            )
            workload = loop(2, [Graph([Repeat(max(2, 2 * l2_bytes // size), [_LAUNCH])])], k=kernel)
            yield Benchmark(f"{size} bytes in and out, {registers} registers", "memory", workload)
    grid = int(limits["sm_count"]) * 16
    yield Benchmark(
        "arithmetic", "memory", loop(3, [_LAUNCH], k=Kernel(grid=grid, block=256, flops=grid * 256 * 2e4))
    )
