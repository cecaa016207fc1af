"""Ten small launches a frame, with swapped buffers and a wind that the host computes, and a file every eighth.

A pass of the solver reads the neighbours, so `fuse` can join only the last pass and the commit.
A graph holds all the frames between two files, and takes the wind from a table.
"""

import math
import os
from collections.abc import Callable
from functools import cache
from tempfile import TemporaryDirectory

import numpy as np
from numba import cuda

from calibration.programs.cuda_c import cooperative
from calibration.programs.forms.accepted import GRAPH, LAUNCHER, accept
from calibration.programs.forms.between_readbacks import fetcher
from calibration.programs.forms.issuing import issuer
from calibration.programs.forms.numba_loops import Call
from calibration.programs.forms.packed_calls import from_launcher
from calibration.programs.forms.plans import DEPENDENT, WITHOUT_NUMBAS_LAUNCHES, Forms, Plan
from calibration.programs.program import Run
from calibration.programs.scripts import flag_cloth as script
from calibration.runtime import Counter, as_device_function, capture, capture_while, set_condition
from calibration.runtime.driver import Array

W, H, DT, FRAMES, PASSES = script.W, script.H, script.DT, script.FRAMES, script.SOLVER_PASSES
SHAPE, SAVE_EVERY = ((W // 8, H // 8), (8, 8)), 8
# The frames up to each file, and those after the last.
SPANS = [range(1), *(range(first, min(first + SAVE_EVERY, FRAMES)) for first in range(1, FRAMES, SAVE_EVERY))]
predict, relax, commit = map(as_device_function, (script.predict, script.relax, script.commit))
Frames = Callable[[range], object]

IN_CUDA_C = f"""
#include <cooperative_groups.h>
constexpr int W = {W}, H = {H}, PASSES = {PASSES};
constexpr double DT = {DT}, SPACING = {script.SPACING};
"""
IN_CUDA_C += """
extern "C" __global__ void wave(float* pos, float* vel, float* guess, float* spare, const double* winds,
                                long long* counter, int count) {
    auto grid = cooperative_groups::this_grid();
    const int i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
    const int at = 3 * (i * H + j), first = counter[0];
    for (int frame = first; frame < first + count; frame++) {
        const double wind = winds[frame], push[] = {wind, -9.81, 0.3 * wind * sin(0.2 * i + 0.1 * j)};
        for (int k = 0; k < 3; k++) guess[at + k] = pos[at + k] + (i > 0 ? DT * (vel[at + k] + DT * push[k]) : 0.0);
        grid.sync();
        for (int pass = 0; pass < PASSES; pass++) {
            const float x = guess[at], y = guess[at + 1], z = guess[at + 2];
            double cx = 0, cy = 0, cz = 0;
            for (int di = -1; di < 2; di++) for (int dj = -1; dj < 2; dj++) {
                const int a = i + di, b = j + dj;
                if (i == 0 || (di == 0 && dj == 0) || a >= W || b < 0 || b >= H) continue;
                const float* other = guess + 3 * (a * H + b);
                const float dx = other[0] - x, dy = other[1] - y, dz = other[2] - z;
                double length = sqrtf(dx * dx + dy * dy + dz * dz) + 1e-9;
                double pull = 0.2 * (1 - SPACING * sqrt(double(di * di + dj * dj)) / length);
                cx += pull * dx, cy += pull * dy, cz += pull * dz;
            }
            spare[at] = x + cx, spare[at + 1] = y + cy, spare[at + 2] = z + cz;
            grid.sync();
            float* old = guess;
            guess = spare;
            spare = old;
        }
        for (int k = at; k < at + 3; k++) {
            vel[k] = 0.99 * (guess[k] - pos[k]) / DT;
            pos[k] = guess[k];
        }
        grid.sync();
    }
    if (at == 0) counter[0] = first + count;
}
"""


def wind_in(frame: int) -> float:
    return 14.0 + 6.0 * math.sin(9.0 * frame * DT)


@cuda.jit
def predict_counted(pos: Array, vel: Array, guess: Array, winds: Array, counter: Array, i: int) -> None:
    predict(pos, vel, guess, winds[counter[0] + i], DT)


@cuda.jit
def relax_and_commit(source: Array, target: Array, pos: Array, vel: Array, dt: float) -> None:
    relax(source, target)
    commit(pos, vel, target, dt)


@cuda.jit
def next_frame(condition: int, counter: Array) -> None:
    counter[0] += 1
    if counter[0] % SAVE_EVERY == 1 or counter[0] >= FRAMES:
        set_condition(condition, 0)


@cuda.jit
def wave(pos: Array, vel: Array, guess: Array, spare: Array, winds: Array, first: int, end: int) -> None:
    grid = cuda.cg.this_grid()
    for frame in range(first, end):
        predict(pos, vel, guess, winds[frame], DT)
        grid.sync()
        for _ in range(PASSES):
            relax(guess, spare)
            grid.sync()
            guess, spare = spare, guess
        commit(pos, vel, guess, DT)
        grid.sync()


class Flag(Forms):
    names = (
        "fuse",
        "graph",
        "fuse + graph",
        f"{DEPENDENT} + graph",
        f"fuse + {DEPENDENT} + graph",
        "graph-while",
        *WITHOUT_NUMBAS_LAUNCHES,
    )

    def __init__(self) -> None:
        super().__init__()
        flat = script.flat_flag()
        self.arrays = self.state(flat), *(self.state(np.zeros_like(flat)) for _ in range(3))
        self.winds = cuda.to_device(np.array([wind_in(frame) for frame in range(FRAMES)]))
        self.counter, self.folder = Counter(self.stream), TemporaryDirectory()

    @staticmethod
    def tolerance(plan: Plan) -> float:
        # Another compiler rounds otherwise, and folds in the cloth make that grow.
        return 1e-2 if plan.launcher and "persistent" in plan else 1e-6

    def reset(self) -> None:
        super().reset()
        self.counter.reset()
        self.folder.cleanup()  # Overwriting a file costs more than making one.
        self.folder = TemporaryDirectory()

    def _path(self, frame: int) -> str:
        return os.path.join(self.folder.name, f"flag_{frame:04d}.npy")

    def _plain(self) -> None:
        pos, vel, guess, spare = self.arrays
        for frame in range(FRAMES):
            script.predict[SHAPE](pos, vel, guess, wind_in(frame), DT)
            for _ in range(PASSES):
                script.relax[SHAPE](guess, spare)
                guess, spare = spare, guess
            script.commit[SHAPE](pos, vel, guess, DT)
            if frame % SAVE_EVERY == 0:
                np.save(self._path(frame), pos.copy_to_host())

    def _after_predict(self, plan: Plan) -> list[Call]:
        pos, vel, guess, spare = self.arrays
        passes = [Call(script.relax, *SHAPE, pair) for pair in ((guess, spare), (spare, guess))] * (
            PASSES // 2
        )
        if "fuse" in plan:
            return [*passes[:-1], Call(relax_and_commit, *SHAPE, (spare, guess, pos, vel, DT))]
        return [*passes, Call(script.commit, *SHAPE, (pos, vel, guess, DT))]

    def _graphs(self, plan: Plan) -> Frames:
        stream, counter, rest = self.stream, self.counter, self._after_predict(plan)

        def issuing(count: int) -> Run:
            given = *self.arrays[:3], self.winds, counter.array
            calls = [one for i in range(count) for one in (Call(predict_counted, *SHAPE, (*given, i)), *rest)]
            return issuer(plan, stream, calls)

        if "graph-while" in plan:
            frame = issuing(1)
            loop = capture_while(stream, lambda on: (frame(), next_frame[1, 1, stream](on, counter.array)))
            return lambda _: loop.launch()

        @cache
        def graph(count: int) -> Run:
            issue = issuing(count)
            return capture(stream, lambda: (issue(), counter.add(count))).launch  # type: ignore[func-returns-value]

        most = SAVE_EVERY if plan.unroll == 1 else plan.unroll
        replays = {n: [graph(min(most, n - at)) for at in range(0, n, most)] for n in set(map(len, SPANS))}
        return lambda span: [replay() for replay in replays[len(span)]]

    def _frames(self, plan: Plan) -> Frames:
        if "persistent" in plan and plan.launcher:
            given = *self.arrays, self.winds, self.counter.array
            kernels = {
                n: cooperative(IN_CUDA_C, "wave", *SHAPE, (*given, np.int32(n))) for n in set(map(len, SPANS))
            }
            return lambda span: kernels[len(span)]()
        if "persistent" in plan:
            return lambda span: wave[SHAPE](*self.arrays, self.winds, span.start, span.stop)
        if plan.unroll or "graph-while" in plan:
            return self._graphs(plan)
        state, rest = self.arrays[:3], self._after_predict(plan)

        def from_numba(wind: float) -> None:
            script.predict[SHAPE](*state, wind, DT)
            for one in rest:
                one.launch()

        calls = [Call(script.predict, *SHAPE, (*state, np.inf, DT)), *rest]
        one_frame = from_launcher(plan, self.stream, calls) if plan.launcher else from_numba
        return lambda span: [one_frame(wind_in(frame)) for frame in span]

    def form(self, plan: Plan) -> Run:
        accept(
            plan,
            ["?fuse", f"?{DEPENDENT}", GRAPH],
            ["?fuse", f"?graph-while|{LAUNCHER}"],
            ["?launcher:to=cuda", "persistent"],
        )
        if plan.is_plain:
            return self._plain
        frames, read = self._frames(plan), fetcher(plan, self.stream, self.arrays[0])

        def run() -> None:
            for span in SPANS:
                frames(span)
                if span[-1] % SAVE_EVERY == 0:
                    np.save(self._path(span[-1]), read())

        return run

    def result(self) -> list[Array]:
        saved = [np.load(self._path(frame)) for frame in range(0, FRAMES, SAVE_EVERY)]
        return [*saved, self.arrays[0].copy_to_host()]


PROGRAM = Flag.program()
