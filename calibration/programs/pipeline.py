"""A chunked pipeline: audio goes to the card, is decoded, limited and compressed to 8 bits, and comes back."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numba import cuda, float32, uint8

from calibration.programs.forms.numba_loops import Call, noted_calls
from calibration.programs.forms.packed_calls import Transfer, from_compiled_code
from calibration.programs.program import (
    THREADS,
    Problem,
    Program,
    Run,
    Variant,
    blocks_for,
)
from calibration.runtime import capture
from calibration.runtime.driver import Array, Stream

CHUNKS = 16
GAIN = np.float32(3 / 2**15)
MU = np.float32(255)
CODES_A_LOG = np.float32(127 / math.log1p(MU))


@cuda.jit(device=True, forceinline=True)
def limited(level: float) -> float:
    return math.tanh(level)


@cuda.jit(device=True, forceinline=True)
def mu_law(level: float) -> Array:
    return uint8(float32(128) + math.copysign(CODES_A_LOG * math.log1p(MU * abs(level)), level))


@cuda.jit
def decode(samples: Array, levels: Array) -> None:
    i = cuda.grid(1)
    if i < samples.size:
        levels[i] = GAIN * float32(samples[i])


@cuda.jit
def limit(levels: Array) -> None:
    i = cuda.grid(1)
    if i < levels.size:
        levels[i] = limited(levels[i])


@cuda.jit
def encode(levels: Array, codes: Array) -> None:
    i = cuda.grid(1)
    if i < levels.size:
        codes[i] = mu_law(levels[i])


class Lane:
    """A stream with buffers of its own, so that chunks in different lanes share nothing."""

    def __init__(self, stream: Stream, chunk_size: int) -> None:
        self.stream = stream
        self.blocks = blocks_for(chunk_size)
        self.samples = cuda.device_array(chunk_size, np.int16)
        self.levels = cuda.device_array(chunk_size, np.float32)
        self.codes = cuda.device_array(chunk_size, np.uint8)


class Recording(Problem):
    def __init__(self, chunk_size: int) -> None:
        super().__init__()
        self.chunk_size = chunk_size
        # Only copies from and to pinned memory run beside the host and the kernels.
        samples = cuda.pinned_array((CHUNKS, chunk_size), np.int16)
        samples[:] = self.random.integers(-(2**15), 2**15, samples.shape, dtype=np.int16)
        self.codes = cuda.pinned_array((CHUNKS, chunk_size), np.uint8)
        self.chunks = list(zip(samples, self.codes, strict=True))
        self.lane = Lane(self.stream, chunk_size)
        self._checked = self.codes[:, :: 1 + chunk_size // 4096]

    def reset(self) -> None:
        self._checked[:] = 0

    def result(self) -> list[Array]:
        return [self._checked.astype(np.float32)]


def three_kernels(lane: Lane) -> None:
    decode[lane.blocks, THREADS, lane.stream](lane.samples, lane.levels)
    limit[lane.blocks, THREADS, lane.stream](lane.levels)
    encode[lane.blocks, THREADS, lane.stream](lane.levels, lane.codes)


@cuda.jit
def transcode(samples: Array, codes: Array) -> None:
    i = cuda.grid(1)
    if i < samples.size:
        codes[i] = mu_law(limited(GAIN * float32(samples[i])))


def fused(lane: Lane) -> None:
    """One kernel for all three steps. The values between them stay in registers."""
    transcode[lane.blocks, THREADS, lane.stream](lane.samples, lane.codes)


Compute = Callable[[Lane], None]


def send(lane: Lane, samples: Array, codes: Array, compute: Compute) -> None:
    lane.samples.copy_to_device(samples, stream=lane.stream)
    compute(lane)
    lane.codes.copy_to_host(codes, stream=lane.stream)


def one_stream(recording: Recording, every: int = 1, compute: Compute = three_kernels) -> Run:
    def run() -> None:
        for number, (samples, codes) in enumerate(recording.chunks, 1):
            send(recording.lane, samples, codes, compute)
            if every and number % every == 0:
                recording.stream.synchronize()

    return run


def streams(recording: Recording, count: int, compute: Compute = three_kernels) -> Run:
    """Chunks go round-robin over several streams, so one's copies overlap another's kernels and copies."""
    lanes = [Lane(cuda.stream(), recording.chunk_size) for _ in range(count)]

    def run() -> None:
        for number, (samples, codes) in enumerate(recording.chunks):
            send(lanes[number % count], samples, codes, compute)

    return run


def graph_a_chunk(recording: Recording) -> Run:
    """A graph fixes its addresses, so each chunk has its own."""
    graphs = [
        capture(recording.stream, partial(send, recording.lane, samples, codes, three_kernels))
        for samples, codes in recording.chunks
    ]

    def run() -> None:
        for graph in graphs:
            graph.launch()
            recording.stream.synchronize()

    return run


def one_graph(recording: Recording) -> Run:
    return capture(recording.stream, one_stream(recording, every=0)).launch


def compiled_loop(recording: Recording) -> Run:
    lane, steps = recording.lane, list[Call | Transfer]()
    launches = noted_calls(partial(three_kernels, lane))
    for samples, codes in recording.chunks:
        steps += [Transfer(lane.samples, samples), *launches, Transfer(codes, lane.codes, is_awaited=True)]
    return partial(from_compiled_code(lane.stream, steps), None)


NO_WAITS = "fewer-syncs:every=0"
PROGRAM = Program(
    problem=Recording,
    sizes={"small": (20_000,), "medium": (1_500_000,), "large": (10_000_000,), "held back": (300_000,)},
    plain=one_stream,
    variants=[
        Variant(["fewer-syncs:every=4"], partial(one_stream, every=4)),
        Variant([NO_WAITS], partial(one_stream, every=0)),
        Variant(["fuse"], partial(one_stream, compute=fused)),
        Variant(["graph"], graph_a_chunk),
        Variant(["launcher:to=cuda"], compiled_loop),
        Variant([NO_WAITS, f"graph:unroll={CHUNKS}"], one_graph),
        Variant([NO_WAITS, "streams:count=2"], partial(streams, count=2)),
        Variant([NO_WAITS, "streams:count=4"], partial(streams, count=4)),
        Variant([NO_WAITS, "fuse", "streams:count=4"], partial(streams, count=4, compute=fused)),
    ],
    tolerance=0.008,  # One code either way.
)
