"""Array expressions on a large image in CuPy, with a test in every 20th iteration.

`fuse` is `cupy.fuse` on all but the calls of `roll`, which it cannot take. `every` counts the script's tests.
"""

from collections.abc import Callable

import cupy

from calibration.programs.forms.accepted import FEWER_SYNCS, GRAPH, accept
from calibration.programs.forms.frameworks import cupy_graph, cupy_while
from calibration.programs.forms.plans import Forms, Plan, graphs
from calibration.programs.program import Run
from calibration.programs.scripts import weld_denoise_cupy as script
from calibration.runtime.driver import Array

WEIGHT, TAU, GOAL, CHECK_EVERY = script.WEIGHT, script.TAU, script.TOLERANCE, script.CHECK_EVERY
TESTS = script.MAX_ITERATIONS // CHECK_EVERY


def residual(px: Array, left: Array, py: Array, above: Array, noisy: Array) -> Array:
    return px - left + py - above - noisy / WEIGHT


def ascend(px: Array, py: Array, here: Array, right: Array, below: Array) -> None:
    gx, gy = right - here, below - here
    scale = 1 + TAU * cupy.sqrt(gx**2 + gy**2)
    px += TAU * gx
    px /= scale
    py += TAU * gy
    py /= scale


def renew(px: Array, left: Array, py: Array, above: Array, noisy: Array, last: Array) -> Array:
    u = noisy - WEIGHT * (px - left + py - above)
    change = cupy.abs(u - last)
    last[...] = u
    return change


def report(test: int, change: float) -> None:
    print(f"iteration {test * CHECK_EVERY}: mean change {change:.2e}")


class Weld(Forms):
    names = (
        *graphs(10),
        "graph-while",
        "fuse",
        *graphs(10, after="fuse"),
        "fewer-syncs:every=4 + fuse",
        "fewer-syncs:every=4 + fuse + graph",
        "fuse + graph-while",
    )

    def __init__(self) -> None:
        super().__init__()
        self.noisy = cupy.asarray(script.radiograph()[1])
        self.px, self.py, self.last = (cupy.zeros_like(self.noisy) for _ in range(3))
        self.found = self.last

    @staticmethod
    def tolerance(plan: Plan) -> float:
        return 1e-4

    def reset(self) -> None:
        self.px.fill(0)
        self.py.fill(0)
        self.last[...] = self.noisy
        self.found = self.last

    def _plain(self) -> None:
        self.found = script.denoise(self.noisy)

    def _parts(self, plan: Plan) -> tuple[Run, Callable[[], Array]]:
        """An iteration, and the work for a test, which returns the change on the card."""
        px, py, noisy, last, roll = self.px, self.py, self.noisy, self.last, cupy.roll
        written: list[Callable[..., Array]] = [residual, ascend, renew]
        first, second, third = map(cupy.fuse, written) if "fuse" in plan else written

        def step() -> None:
            here = first(px, roll(px, 1, axis=1), py, roll(py, 1, axis=0), noisy)
            second(px, py, here, roll(here, -1, axis=1), roll(here, -1, axis=0))

        return step, lambda: third(px, roll(px, 1, axis=1), py, roll(py, 1, axis=0), noisy, last).mean()

    def _graph_while(self, plan: Plan) -> Run:
        step, measure = self._parts(plan)
        log, place, change = cupy.zeros(TESTS, "f"), cupy.zeros(1, "l"), list[Array]()

        def body() -> None:
            for _ in range(CHECK_EVERY):
                step()
            change[:] = [measure()]
            log.put(place, change[0].reshape(1))
            cupy.add(place, 1, out=place)

        loop = cupy_while(self.stream, body, TESTS, lambda: change[0], GOAL)

        def run() -> None:
            place.fill(0)
            loop()
            for test, logged in enumerate(log.get()[: int(place[0])], 1):
                report(test, logged)

        return run

    def _stretch(self, plan: Plan) -> Callable[[], Array]:
        """The iterations from one of the script's tests to the next."""
        (step, measure), change = self._parts(plan), list[Array]()

        def up_to_test(count: int) -> Array:
            for _ in range(count):
                step()
            change[:] = [measure()]
            return change[0]

        if not plan.unroll:
            return lambda: up_to_test(CHECK_EVERY)
        parts = CHECK_EVERY // plan.unroll if 1 < plan.unroll < CHECK_EVERY else 0
        replays = [cupy_graph(self.stream, step, plan.unroll)] * parts if parts else []
        replays.append(cupy_graph(self.stream, lambda: up_to_test(CHECK_EVERY - parts * plan.unroll)))
        return lambda: ([replay() for replay in replays], change[0])[1]

    def form(self, plan: Plan) -> Run:
        accept(plan, [f"?{FEWER_SYNCS}", "?fuse", f"?{GRAPH}"], ["?fuse", "graph-while"])
        if plan.is_plain:
            return self._plain
        if "graph-while" in plan:
            return self._graph_while(plan)
        stretch, every = self._stretch(plan), plan.every or 1

        def run() -> None:
            for test in range(1, TESTS + 1):
                on_card = stretch()
                if test % every == 0:
                    report(test, change := float(on_card))
                    if change < GOAL:
                        break

        return run

    def result(self) -> list[Array]:
        return [self.found.get()]


PROGRAM = Weld.program()
