"""An ensemble of driven pendulums: independent small grids that each leave most of the card idle."""

import math
from functools import partial

import numpy as np
from numba import cuda

from calibration.programs.program import (
    THREADS,
    Problem,
    Program,
    Run,
    Variant,
)
from calibration.runtime import capture
from calibration.runtime.driver import Array

MEMBERS = 32
TIME_STEP = np.float32(0.01)
FRICTION = np.float32(0.05)


@cuda.jit
def swing(angles: Array, torque: float, steps: int) -> None:
    angle, speed = angles[cuda.grid(1)], np.float32(0)
    for _ in range(steps):
        speed += TIME_STEP * (torque - math.sin(angle) - FRICTION * speed)
        angle += TIME_STEP * speed
    angles[cuda.grid(1)] = angle


class Ensemble(Problem):
    def __init__(self, blocks: int, steps: int) -> None:
        super().__init__()
        self.blocks, self.steps = blocks, steps
        self.members = [
            (self.state(self.random.random(blocks * THREADS, np.float32)), torque)
            for torque in np.linspace(0, 0.5, MEMBERS, dtype=np.float32)
        ]

    def result(self) -> list[Array]:
        return [angles.copy_to_host() for angles, _ in self.members]


def streams(ensemble: Ensemble, count: int) -> Run:
    """Members go round-robin over `count` streams; 1 is the plain form."""
    lanes = [ensemble.stream, *(cuda.stream() for _ in range(count - 1))]

    def run() -> None:
        for number, (angles, torque) in enumerate(ensemble.members):
            swing[ensemble.blocks, THREADS, lanes[number % count]](angles, torque, ensemble.steps)

    return run


def one_graph(ensemble: Ensemble) -> Run:
    return capture(ensemble.stream, streams(ensemble, 1)).launch


def streams_in_graphs(ensemble: Ensemble, count: int) -> Run:
    """Each graph has one member in each of its branches. Events draw the other streams into the capture."""
    stream, lanes = ensemble.stream, [cuda.stream() for _ in range(count)]
    fork, join = cuda.event(timing=False), cuda.event(timing=False)

    def issue(first: int) -> None:
        fork.record(stream)
        for lane, (angles, torque) in zip(lanes, ensemble.members[first:], strict=False):
            fork.wait(lane)
            swing[ensemble.blocks, THREADS, lane](angles, torque, ensemble.steps)
            join.record(lane)
            join.wait(stream)

    graphs = [capture(stream, partial(issue, first)) for first in range(0, MEMBERS, count)]

    def run() -> None:
        for graph in graphs:
            graph.launch()

    return run


PROGRAM = Program(
    problem=Ensemble,
    sizes={"small": (4, 100), "medium": (12, 1_500), "large": (100, 5_000), "held back": (40, 600)},
    plain=partial(streams, count=1),
    variants=[
        *(Variant([f"streams:count={count}"], partial(streams, count=count)) for count in (2, 4, 16)),
        Variant([f"graph:unroll={MEMBERS}"], one_graph),
        *(
            Variant([f"streams:count={count}", "graph"], partial(streams_in_graphs, count=count))
            for count in (8, 16)
        ),
    ],
)
