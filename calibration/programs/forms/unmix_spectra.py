"""Matrix products in CuPy, which cannot be captured, and a test in every fifth iteration.

`fuse` is `cupy.fuse` on each update and on the squared residual. `every` counts the script's tests.
"""

import cupy
import numpy as np

from calibration.programs.forms.plans import Forms, Plan
from calibration.programs.program import Run
from calibration.programs.scripts import unmix_spectra as script
from calibration.runtime.driver import Array

EPS, TEST_EVERY = script.eps, 5


def scale(factor: Array, above: Array, below: Array) -> None:
    factor *= above / (below + EPS)


def squared_residual(data: Array, model: Array) -> Array:
    residual = data - model
    return residual * residual


class Unmixing(Forms):
    names = (
        "fuse",
        *(f"fewer-syncs:every={every}{more}" for every in (4, 10, 25) for more in ("", " + fuse")),
    )

    def __init__(self) -> None:
        super().__init__()
        self.start = [cupy.asarray(self.random.random(one.shape), np.float32) for one in (script.W, script.H)]
        self.reset()

    @staticmethod
    def tolerance(plan: Plan) -> float:
        return 1e-3 if "fuse" in plan else 1e-6

    def reset(self) -> None:
        self.factors = [one.copy() for one in self.start]

    def form(self, plan: Plan) -> Run:
        update = cupy.fuse(scale) if "fuse" in plan else scale
        squared = cupy.fuse(squared_residual) if "fuse" in plan else squared_residual
        x, stride = script.X, plan.stride

        def run() -> None:
            (w, h), errors = self.factors, []
            for it in range(script.max_iter):
                update(h, w.T @ x, w.T @ w @ h)
                update(w, x @ h.T, w @ (h @ h.T))
                height = h.max(axis=1)
                h /= height[:, None]
                w *= height
                if it % TEST_EVERY:
                    continue
                norm = cupy.sqrt(cupy.sum(squared(x, w @ h)))
                if it // TEST_EVERY % stride == 0:
                    errors.append(float(norm) / script.norm_X)
                    if it % 50 == 0:
                        print(f"iter {it:4d}  relative error {errors[-1]:.5f}")
                    if errors[-1] < 0.02:
                        break

        return run

    def result(self) -> list[Array]:
        return [one.get() for one in self.factors]


PROGRAM = Unmixing.program()
