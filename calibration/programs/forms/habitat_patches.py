"""Four loops of different lengths, each until a flag stays clear, with NumPy work between them."""

import numpy as np
from numba import cuda

from calibration.programs.forms.numba_loops import Call, Convergence, Loop, reader
from calibration.programs.forms.plans import DEPENDENT, Forms, Plan, rarer_tests
from calibration.programs.program import Run
from calibration.programs.scripts import habitat_patches as script
from calibration.runtime.driver import Array

SIDE = script.L
SHAPE = (-(-SIDE // 16), -(-SIDE // 8)), (16, 8)


class Landscapes(Forms):
    names = tuple(
        f"allocate-once + device-arrays + {name}"
        for name in (
            "graph",
            *rarer_tests(4, 10, 25),
            *rarer_tests(4, 10, 25, then=[f"{DEPENDENT} + graph"]),
            "graph-while",
            "launcher:to=cupy",
        )
    )

    def form(self, plan: Plan) -> Run:
        grids, flag = (
            [cuda.device_array((SIDE, SIDE), np.int32) for _ in range(2)],
            cuda.device_array(1, np.int32),
        )
        calls = [[Call(script.spread, *SHAPE, (*order, flag))] for order in (grids, grids[::-1])]
        read = reader(flag, plan)
        test = Convergence(flag, 1, lambda _: read()[0] == 0, is_cleared=True)
        on_card = cuda.device_array((SIDE, SIDE), bool)
        loop = Loop(self.stream, script.MAX_SWEEPS, lambda i: calls[i % 2], period=2, test=test).form(plan)

        def find_patches(habitat: Array) -> tuple[Array, int]:
            on_card.copy_to_device(habitat)
            script.seed_labels[SHAPE](on_card, grids[0])
            sweeps = loop()
            return grids[sweeps % 2].copy_to_host(), sweeps

        def run() -> None:
            self.labels: list[Array] = []
            for cover in script.COVER:
                labels, sweeps = (script.find_patches if plan.is_plain else find_patches)(
                    script.quality < cover
                )
                _, sizes = np.unique(labels[labels > 0], return_counts=True)
                corridor = bool((np.intersect1d(labels[0], labels[-1]) > 0).any())
                print(f"{cover:5.2f}  {len(sizes):7d}  {sizes.max():7d}  {corridor!s:>8}  {sweeps:6d}")
                self.labels.append(labels)

        return run

    def result(self) -> list[Array]:
        return self.labels


PROGRAM = Landscapes.program()
