"""Reads of lognormal length, ten table look-ups for each window, and a needless sync before each readback."""

import math
from typing import Any

import numpy as np
from numba import cuda

from calibration.programs.forms.numba_loops import Call
from calibration.programs.forms.plans import QUIET, Forms, Plan
from calibration.programs.forms.round_trips import round_trip
from calibration.programs.forms.shared_rows import Body, SharedRows, is_shared_out, with_pending_limits
from calibration.programs.program import Run
from calibration.programs.scripts import motif_scan as script
from calibration.runtime.driver import Array

READS, WIDTH, THREADS = script.N_READS, script.WIDTH, 64


@cuda.jit(device=True, forceinline=True)
def one_window(read: int, window: int, data: Any) -> tuple[float, float]:
    """The windows of all reads are numbered in turn, and each read has WIDTH - 1 fewer of them than bases."""
    bases, pwm, _ = data
    position, score = window + read * (WIDTH - 1), 0.0
    for j in range(WIDTH):
        score += pwm[j, bases[position + j]]
    return math.exp(score), 0.0


@cuda.jit(device=True, forceinline=True)
def store(read: int, total: float, _: float, data: Any) -> None:
    data[2][read] = total


WINDOWS = Body(one_window, store, "uint8[::1], float32[:, ::1], float64[::1]", is_single=True)


class Scan(Forms):
    names = (
        "spread:over=warp",
        "spread:over=block",
        "flatten",
        "work-list:threshold=4",
        "device-children:threshold=1024",
        *(
            f"allocate-once + spread:over=block + {more}"
            for more in ("graph", "launcher:to=cuda", "launcher:to=cupy")
        ),
        f"allocate-once + spread:over=block + {QUIET} + graph",
        f"allocate-once + spread:over=block + {QUIET} + launcher:to=cuda",
        "allocate-once + device-children:threshold=256,aggregate=grid + graph",
        "allocate-once + device-children:threshold=1024,aggregate=grid + graph",
        f"allocate-once + device-children:threshold=1024,aggregate=grid + {QUIET} + graph",
        "allocate-once + launcher:to=cupy",
    )

    def __init__(self) -> None:
        super().__init__()
        random = np.random.default_rng(42)
        bases, starts, self.lengths = script.make_reads(random)
        self.motifs = random.dirichlet([0.6] * 4, (script.N_MOTIFS, WIDTH))
        self.bases, self.starts = cuda.to_device(bases), cuda.to_device(starts)
        self.first_windows = cuda.to_device(starts - (WIDTH - 1) * np.arange(READS + 1))
        self.table = np.zeros((script.N_MOTIFS, READS))

    def reset(self) -> None:
        self.table.fill(0)

    def form(self, plan: Plan) -> Run:
        shared = SharedRows(plan, WINDOWS, self.first_windows, THREADS) if is_shared_out(plan) else None

        def calls(out: Array, pwm: Array) -> list[Call]:
            if shared:
                return shared.calls((self.bases, pwm, out), out)
            return [
                Call(script.occupancy, -(-READS // THREADS), THREADS, (self.bases, self.starts, pwm, out))
            ]

        example, table = np.zeros((WIDTH, 4), np.float32), self.table
        scan = round_trip(plan, self.stream, calls, [example], cuda.device_array(READS), syncs=True)

        def run() -> None:
            for m, counts in enumerate(self.motifs):
                pwm = np.log((counts + 0.01) / 1.04 / 0.25).astype(np.float32)
                table[m] = scan(pwm)
                table[m] += scan(pwm[::-1, ::-1].copy())
                density = table[m] / (2 * self.lengths)
                print(f"motif {m:2d}: best read {density.argmax():5d}, enriched reads {(density > 3).sum()}")

        return run

    def result(self) -> list[Array]:
        return [self.table.copy()]


PROGRAM = with_pending_limits(Scan.program(), lambda scan: [scan.lengths - (WIDTH - 1)], THREADS)
