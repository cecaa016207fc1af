"""Array expressions and FFTs in CuPy, and after each span a spectrum and a printed width.

`fuse` is `cupy.fuse` on the expressions between the transforms and sums.
With fewer syncs, the widths go to a log on the card; the spectra are too large for that.
"""

from collections.abc import Callable
from functools import cache

import cupy
import numpy as np

from calibration.programs.forms.accepted import GRAPH, accept
from calibration.programs.forms.frameworks import cupy_graph, cupy_while
from calibration.programs.forms.plans import QUIET, Forms, Plan, graphs
from calibration.programs.program import Run
from calibration.programs.scripts import fibre_pulse_cupy as script
from calibration.runtime.driver import Array

SPANS, STEPS = script.SPANS, script.STEPS_PER_SPAN
KERR, GAIN = 1j * script.GAMMA * script.DZ, np.exp(script.LOSS * script.DZ * STEPS / 2)
# Does some work, and returns its result on the card.
Work = Callable[[], Array]


def kerr(field: Array) -> Array:
    return field * cupy.exp(KERR * cupy.abs(field) ** 2)


def power_of(field: Array) -> Array:
    return cupy.abs(field) ** 2


def moment(t: Array, centre: Array, power: Array) -> Array:
    return (t - centre) ** 2 * power


class Link(Forms):
    names = (
        *graphs(10),
        f"{QUIET} + graph",
        "graph-while",
        "fuse",
        *graphs(10, after="fuse"),
        f"{QUIET} + fuse + graph",
        "fuse + graph-while",
    )

    def __init__(self) -> None:
        super().__init__()
        self.t, self.start = map(cupy.asarray, script.launch_pulse())
        self.linear, self.field = cupy.asarray(script.linear_operator()), self.start.copy()
        self.never = cupy.zeros(1)
        self.reset()

    def reset(self) -> None:
        self.field[...] = self.start
        self.spectra, self.widths = list[Array](), list[float]()

    def _note(self, width: float) -> None:
        self.widths.append(width)
        print(f"span {len(self.widths)}: width {width:.3f} ps")

    def _plain(self) -> None:
        field, linear = self.field, self.linear
        for _ in range(SPANS):
            for _ in range(STEPS):
                field = kerr(field)
                field = cupy.fft.ifft(linear * cupy.fft.fft(field))
            field *= GAIN
            self.spectra.append(cupy.asnumpy(power_of(cupy.fft.fft(field))))
            self._note(script.rms_width(self.t, field))

    def _captured(self, work: Work) -> Work:
        last: list[Array] = [None]

        def issue() -> None:
            last[0] = work()

        replay = cupy_graph(self.stream, issue)
        return lambda: (replay(), last[0])[1]

    def _span(self, plan: Plan) -> tuple[Work, Work]:
        """The work up to a span's spectrum, and from there to its width."""
        t, linear, kept = self.t, self.linear, self.field
        written: list[Callable[..., Array]] = [kerr, power_of, moment]
        twist, power_in, weigh = map(cupy.fuse, written) if "fuse" in plan else written

        def after(count: int) -> Array:
            field = kept
            for _ in range(count):
                field = cupy.fft.ifft(linear * cupy.fft.fft(twist(field)))
            return field

        def spectrum(steps: int) -> Array:
            cupy.multiply(after(steps), GAIN, out=kept)
            return power_in(cupy.fft.fft(kept))

        def width() -> Array:
            power = power_in(kept)
            centre = (t * power).sum() / power.sum()
            return cupy.sqrt(weigh(t, centre, power).sum() / power.sum())

        if "graph-while" in plan:
            loop = cupy_while(
                self.stream, lambda: cupy.copyto(kept, after(1)), STEPS, lambda: self.never, -1.0
            )
            return lambda: (loop(), spectrum(0))[1], width
        if not plan.unroll:
            return lambda: spectrum(STEPS), width
        if plan.unroll == 1 or plan.unroll >= STEPS:
            return self._captured(lambda: spectrum(STEPS)), self._captured(width)
        graph = cache(lambda count: cupy_graph(self.stream, lambda: cupy.copyto(kept, after(count))))
        replays = [graph(min(plan.unroll, STEPS - first)) for first in range(0, STEPS, plan.unroll)]
        finish = self._captured(lambda: spectrum(0))
        return lambda: ([replay() for replay in replays], finish())[1], self._captured(width)

    def form(self, plan: Plan) -> Run:
        accept(plan, [f"?{QUIET}", "?fuse", f"?{GRAPH}|graph-while"])
        if plan.is_plain:
            return self._plain
        (spectrum, width), log = self._span(plan), cupy.zeros(SPANS)

        def run() -> None:
            for span in range(SPANS):
                self.spectra.append(cupy.asnumpy(spectrum()))
                if plan.every == 0:
                    log[span] = width()
                else:
                    self._note(float(width()))
            for logged in log.get() if plan.every == 0 else ():
                self._note(logged)

        return run

    def result(self) -> list[Array]:
        return [np.array(self.widths), np.array(self.spectra)]


PROGRAM = Link.program()
