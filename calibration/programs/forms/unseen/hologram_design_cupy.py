"""Array expressions and FFTs in CuPy, with more work in the first iterations and a print in every 40th.

`fuse` is `cupy.fuse` on the expressions between the transforms, the indexing and the means.
A graph ends where the host waits. `every` counts the script's prints, whose numbers go to a log on the card.
`graph-while` has that log too, and a WHILE node for each series of iterations that do the same work.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

import cupy
import numpy as np

from calibration.programs.forms.accepted import FEWER_SYNCS, GRAPH, accept
from calibration.programs.forms.frameworks import cupy_graph, cupy_while
from calibration.programs.forms.plans import QUIET, Forms, Plan, graphs
from calibration.programs.program import Run
from calibration.programs.scripts.unseen import hologram_design_cupy as script
from calibration.runtime.driver import Array

ITERATIONS, EARLY, PRINT_EVERY = script.ITERATIONS, 15, 40
PRINTED = range(0, ITERATIONS, PRINT_EVERY)
# Runs some iterations, and returns the spreads of those that print, on the card.
Stretch = Callable[[], list[Array]]


class Kind(NamedTuple):
    is_early: bool
    is_printed: bool


def kind_of(it: int) -> Kind:
    return Kind(it < EARLY, it in PRINTED)


def modulate(beam: Array, phase: Array) -> Array:
    return beam * cupy.exp(1j * phase)


def split(spots: Array, amplitude: Array, spot_phase: Array) -> None:
    cupy.abs(spots, out=amplitude)
    cupy.divide(spots, amplitude, out=spot_phase)


def reweigh(weights: Array, mean: Array, amplitude: Array) -> None:
    weights *= cupy.sqrt(mean / amplitude)


def wanted_spots(weights: Array, mean: Array, spot_phase: Array) -> Array:
    weights /= mean
    return weights * spot_phase


def spread_of(amplitude: Array) -> Array:
    power = amplitude**2
    return power.std() / power.mean()


def series(plan: Plan, waits: Sequence[int]) -> list[tuple[Kind, ...]]:
    """The iterations in the groups that are issued together."""
    if "graph-while" in plan:
        return [tuple(same) for _, same in groupby(map(kind_of, range(ITERATIONS)))]
    ends, length = [*(it + 1 for it in waits), ITERATIONS], plan.unroll or 1
    return [
        tuple(map(kind_of, range(first, min(first + length, end))))
        for start, end in zip([0, *ends], ends, strict=False)
        for first in range(start, end, length)
    ]


class Tweezers(Forms):
    names = (*graphs(10, 32), "graph-while", "fuse", *graphs(10, 32, after="fuse"), "fuse + graph-while")

    def __init__(self) -> None:
        super().__init__()
        rng = np.random.default_rng(4)
        self.rows, self.cols = map(cupy.asarray, script.trap_positions(rng))
        self.beam = script.gaussian_beam()
        self.start = cupy.asarray(rng.uniform(-np.pi, np.pi, self.beam.shape).astype(np.float32))
        self.phase, self.never = self.start.copy(), cupy.zeros(1)
        self.weights, self.amplitude, self.spot_phase = (cupy.ones(self.rows.size, kind) for kind in "ffF")
        self.written: list[Callable[..., Array]] = [modulate, split, reweigh, wanted_spots]
        self.fused = [cupy.fuse(one) for one in self.written]
        self.reset()

    @staticmethod
    def tolerance(plan: Plan) -> float:
        return 1e-3 if "fuse" in plan else 1e-4

    def reset(self) -> None:
        self.phase[...] = self.start
        for one in (self.weights, self.amplitude, self.spot_phase):
            one.fill(1)
        self.found, self.spreads = (self.amplitude, self.phase), list[float]()

    def _note(self, spread: float) -> None:
        print(f"iteration {len(self.spreads) * PRINT_EVERY:3d}: intensity spread {spread:.5f}")
        self.spreads.append(spread)

    def _plain(self) -> None:
        rows, cols, beam, phase, weights = self.rows, self.cols, self.beam, self.phase, self.weights
        for it in range(ITERATIONS):
            focal = cupy.fft.fft2(beam * cupy.exp(1j * phase), norm="ortho")
            spots = focal[rows, cols]
            amplitude = cupy.abs(spots)
            if it < EARLY:
                spot_phase = spots / amplitude
            weights *= cupy.sqrt(amplitude.mean() / amplitude)
            weights /= weights.mean()
            wanted = cupy.zeros_like(focal)
            wanted[rows, cols] = weights * spot_phase
            phase = cupy.angle(cupy.fft.ifft2(wanted, norm="ortho"))
            if it % PRINT_EVERY == 0:
                self._note(float(spread_of(amplitude)))
        self.found = amplitude, phase

    def _iterate(self, plan: Plan, kinds: Sequence[Kind]) -> list[Array]:
        rows, cols, weights, amplitude = self.rows, self.cols, self.weights, self.amplitude
        field_of, take_apart, adjust, spots_for = self.fused if "fuse" in plan else self.written
        spreads = []
        for is_early, is_printed in kinds:
            focal = cupy.fft.fft2(field_of(self.beam, self.phase), norm="ortho")
            if is_early:
                take_apart(focal[rows, cols], amplitude, self.spot_phase)
            else:
                cupy.abs(focal[rows, cols], out=amplitude)
            adjust(weights, amplitude.mean(), amplitude)
            wanted = cupy.zeros_like(focal)
            wanted[rows, cols] = spots_for(weights, weights.mean(), self.spot_phase)
            back = cupy.fft.ifft2(wanted, norm="ortho")
            cupy.arctan2(back.imag, back.real, out=self.phase)  # `cupy.angle` has no `out`.
            if is_printed:
                spreads.append(spread_of(amplitude))
        return spreads

    def _stretch(self, plan: Plan, kinds: Sequence[Kind]) -> Stretch:
        if not plan.unroll and "graph-while" not in plan:
            return partial(self._iterate, plan, kinds)
        is_looped, spreads = "graph-while" in plan and len(kinds) > 1, list[Array]()

        def issue() -> None:
            spreads.clear()
            spreads.extend(self._iterate(plan, kinds[:1] if is_looped else kinds))

        if is_looped:
            launch = cupy_while(self.stream, issue, len(kinds), lambda: self.never, -1.0)
        else:
            launch = cupy_graph(self.stream, issue)
        return lambda: (launch(), spreads)[1]

    def form(self, plan: Plan) -> Run:
        accept(plan, [f"?{QUIET}|{FEWER_SYNCS}", "?fuse", f"?{GRAPH}"], [f"?{QUIET}", "?fuse", "graph-while"])
        if plan.is_plain:
            return self._plain
        every = 0 if "graph-while" in plan else 1 if plan.every is None else plan.every
        waits, log = PRINTED[every - 1 :: every] if every else (), cupy.zeros(len(PRINTED), "f")
        stretches = list(map(cache(partial(self._stretch, plan)), series(plan, waits)))

        def spreads() -> Iterator[Array]:
            for stretch in stretches:
                yield from stretch()

        def waiting() -> None:
            for spread in spreads():
                self._note(float(spread))

        def read(count: int) -> None:
            if count > len(self.spreads):
                for spread in log[len(self.spreads) : count].tolist():
                    self._note(spread)

        def logging() -> None:
            for place, spread in enumerate(spreads()):
                log[place] = spread
                if PRINTED[place] in waits:
                    read(place + 1)
            read(len(PRINTED))

        return waiting if every == 1 else logging

    def result(self) -> list[Array]:
        """A phase wraps round, and rounding decides it where the field vanishes, so each row's is averaged."""
        amplitude, phase = map(cupy.asnumpy, self.found)
        return [np.array(self.spreads), amplitude, self.weights.get(), np.abs(phase).mean(axis=1)]


PROGRAM = Tweezers.program()
