"""NumPy cuts out each block of a recording, which goes to a new buffer for two launches of different grids.

The only wait is the copy from pageable memory, which stays. So `fewer-syncs` changes nothing, and the copies are
outside the graphs. A graph of several blocks has a buffer for each.
"""

from collections.abc import Callable

import numpy as np
from numba import cuda

from calibration.programs.forms.accepted import GRAPH, LAUNCHER, STREAMS, accept
from calibration.programs.forms.issuing import issuer
from calibration.programs.forms.numba_loops import Call, as_launcher_sees
from calibration.programs.forms.packed_calls import Transfer, from_compiled_code
from calibration.programs.forms.plans import DEPENDENT, ONCE, QUIET, Forms, Plan
from calibration.programs.program import Run
from calibration.programs.scripts.unseen import bearing_vibration as script
from calibration.runtime import Counter, Graph, as_device_function, capture
from calibration.runtime.driver import Array, Stream

SENSORS, LENGTH, BLOCKS = script.N_SENSORS, script.BLOCK_LEN, script.N_BLOCKS
TAPS, FS, TPB = script.N_TAPS, script.FS, script.TPB
BY_SAMPLE, CHUNK = ((LENGTH // TPB, SENSORS), (TPB, 1)), (SENSORS, LENGTH + TAPS - 1)
moments = as_device_function(script.moments)
# Takes a block's number and its samples on the host.
Process = Callable[[int, Array], None]


@cuda.jit
def counted_moments(filtered: Array, counter: Array, i: int, rms: Array, kurtosis: Array) -> None:
    moments(filtered, counter[0] + i, rms, kurtosis)


def make_taps() -> Array:
    k = np.arange(TAPS) - TAPS // 2
    window = 5500 * np.sinc(2 * 5500 / FS * k) - 3000 * np.sinc(2 * 3000 / FS * k)
    return (2 / FS * window * np.hamming(TAPS)).astype(np.float32)


def buffers(count: int = 1) -> list[Array]:
    """One for the filtered samples, and then `count` for chunks."""
    return [cuda.device_array(shape, np.float32) for shape in ((SENSORS, LENGTH), *[CHUNK] * count)]


class Bearings(Forms):
    names = (
        ONCE,
        *(
            f"{ONCE} + {more}"
            for more in (
                "graph",
                f"{DEPENDENT} + graph",
                "launcher:to=cupy",
                "launcher:to=cuda",
                "streams:count=2",
                "streams:count=4",
                "streams:count=2 + graph",
                "streams:count=4 + graph",
            )
        ),
    )

    def __init__(self) -> None:
        super().__init__()
        self.signal, self.taps = script.make_recording(), cuda.to_device(make_taps())
        self.filtered = cuda.device_array((SENSORS, LENGTH), np.float32)
        self.rms, self.kurtosis = (self.state(np.zeros((BLOCKS, SENSORS), np.float32)) for _ in range(2))

    def _plain(self) -> None:
        signal, taps, filtered, rms, kurtosis = self.signal, self.taps, self.filtered, self.rms, self.kurtosis
        for b in range(BLOCKS):
            chunk = np.ascontiguousarray(signal[:, b * LENGTH : (b + 1) * LENGTH + TAPS - 1])
            script.bandpass[BY_SAMPLE](cuda.to_device(chunk), taps, filtered)
            script.moments[SENSORS, TPB](filtered, b, rms, kurtosis)

    def _calls(self, b: int, samples: Array, filtered: Array, counter: Counter | None = None) -> list[Call]:
        kernel, place = (counted_moments, (counter.array, b)) if counter else (script.moments, (b,))
        return [
            Call(script.bandpass, *BY_SAMPLE, (samples, self.taps, filtered)),
            Call(kernel, SENSORS, TPB, (filtered, *place, self.rms, self.kurtosis)),
        ]

    def _from_numba(self, stream: Stream) -> Process:
        filtered, samples = buffers()

        def process(b: int, chunk: Array) -> None:
            samples.copy_to_device(chunk, stream)
            script.bandpass[(*BY_SAMPLE, stream)](samples, self.taps, filtered)
            script.moments[SENSORS, TPB, stream](filtered, b, self.rms, self.kurtosis)

        return process

    def _from_cupy(self, plan: Plan) -> Process:
        filtered, samples = buffers()
        packed = [[one.from_cupy() for one in self._calls(b, samples, filtered)] for b in range(BLOCKS)]
        upload = as_launcher_sees(samples, plan).set

        def process(b: int, chunk: Array, kept: object = (filtered, samples)) -> None:
            upload(chunk)
            for launch in packed[b]:
                launch()

        return process

    def _from_compiled_code(self) -> Process:
        filtered, samples = buffers()
        upload = Transfer(samples, np.zeros(CHUNK, np.float32))
        packed = [
            from_compiled_code(self.stream, [upload, *self._calls(b, samples, filtered)])
            for b in range(BLOCKS)
        ]
        return lambda b, chunk: packed[b](chunk)

    def _from_graphs(self, plan: Plan, stream: Stream, first: int = 0, streams: int = 1) -> Process:
        """For the blocks from `first` on, of which this stream gets one in every `streams`."""
        unroll, copying = min(plan.unroll, BLOCKS), stream if "streams" in plan else 0
        filtered, *samples = buffers(unroll)
        counter = Counter(stream) if unroll < BLOCKS else None

        def graph(count: int) -> Graph:
            calls = [
                one for i in range(count) for one in self._calls(first + i, samples[i], filtered, counter)
            ]
            issue = issuer(plan, stream, calls)

            def issue_and_count() -> None:
                issue()
                if counter:
                    counter.add(count * streams)

            return capture(stream, issue_and_count)

        graphs = {count: graph(count) for count in {unroll, BLOCKS % unroll} if count}

        def process(b: int, chunk: Array) -> None:
            if counter and b == first:
                counter.reset()
            place = b % unroll
            samples[place].copy_to_device(chunk, copying)
            if place == unroll - 1 or b == BLOCKS - 1:
                graphs[place + 1].launch()

        return process

    def _turns(self, plan: Plan) -> list[Process]:
        """One for each stream."""
        if plan.launcher:
            return [self._from_cupy(plan) if plan.launcher == "cupy" else self._from_compiled_code()]
        if "streams" not in plan:
            return [self._from_graphs(plan, self.stream) if plan.unroll else self._from_numba(0)]
        streams = [cuda.stream() for _ in range(plan.options["streams"].get("count", 4))]
        if plan.unroll:
            return [self._from_graphs(plan, one, first, len(streams)) for first, one in enumerate(streams)]
        return list(map(self._from_numba, streams))

    def form(self, plan: Plan) -> Run:
        kept = ONCE, f"?{QUIET}"
        accept(
            plan,
            [*kept, f"?{LAUNCHER}|{STREAMS}"],
            [*kept, f"?{DEPENDENT}", GRAPH],
            [*kept, STREAMS, f"?{DEPENDENT}", "graph"],
        )
        if plan.is_plain:
            return self._plain
        signal, turns = self.signal, self._turns(plan)

        def run() -> None:
            for b in range(BLOCKS):
                chunk = np.ascontiguousarray(signal[:, b * LENGTH : (b + 1) * LENGTH + TAPS - 1])
                turns[b % len(turns)](b, chunk)

        return run

    def result(self) -> list[Array]:
        return [self.rms.copy_to_host(), self.kurtosis.copy_to_host()]


PROGRAM = Bearings.program()
