"""Stages with very different needs, each a kernel of its own: particles that a heated mesh pushes about.

Two stages stream through memory with few registers. The third runs a small neural network in a few coarse cells
and needs many. `general_kernel.py` starts from the other form of the same program.
"""

from functools import partial

import numpy as np
from numba import cuda, float32

from calibration.programs import loops
from calibration.programs.program import THREADS, Program, Variant, blocks_for
from calibration.runtime import as_device_function
from calibration.runtime.driver import Array

PARTICLES_A_CELL = 2
CELLS_A_SOURCE = 32
INPUTS = 8
NEURONS = 64
RATE = np.float32(0.05)


@cuda.jit
def react(speeds: Array, heat: Array, sources: Array, weights: Array) -> None:
    source = cuda.grid(1)
    if source < sources.size:
        neurons = cuda.local.array(NEURONS, float32)
        for neuron in range(NEURONS):
            neurons[neuron] = 0
        for cell in range(len(weights) - 1):
            seen = heat[source * CELLS_A_SOURCE + cell]
            for neuron in range(NEURONS):
                neurons[neuron] += weights[cell, neuron] * seen
        output = float32(0)
        for neuron in range(NEURONS):
            output += weights[INPUTS, neuron] * max(neurons[neuron], float32(0))
        sources[source] = output


@cuda.jit
def warm(speeds: Array, heat: Array, sources: Array, weights: Array) -> None:
    cell = cuda.grid(1)
    if cell < heat.size:
        heat[cell] += RATE * (sources[cell // CELLS_A_SOURCE] - heat[cell])


@cuda.jit
def push(speeds: Array, heat: Array, sources: Array, weights: Array) -> None:
    particle = cuda.grid(1)
    if particle < speeds.size:
        speeds[particle] += RATE * heat[particle // PARTICLES_A_CELL]


STAGES = (react, warm, push)
react_stage, warm_stage, push_stage = map(as_device_function, STAGES)


@cuda.jit
def general(speeds: Array, heat: Array, sources: Array, weights: Array, stage: int) -> None:
    """Every stage now runs with the registers of the largest, so fewer warps are there to hide its loads."""
    if stage == 0:
        react_stage(speeds, heat, sources, weights)
    elif stage == 1:
        warm_stage(speeds, heat, sources, weights)
    else:
        push_stage(speeds, heat, sources, weights)


class Mesh(loops.Loop):
    def __init__(self, source_count: int, steps: int) -> None:
        super().__init__(steps)
        cells = source_count * CELLS_A_SOURCE
        self.speeds = self.state(np.zeros(cells * PARTICLES_A_CELL, np.float32))
        self.heat = self.state(self.random.random(cells, np.float32))
        self.sources = self.state(np.zeros(source_count, np.float32))
        self.weights = cuda.to_device(self.random.normal(0, 0.2, (INPUTS + 1, NEURONS)).astype(np.float32))
        self.arrays = self.speeds, self.heat, self.sources, self.weights
        self.grids = [blocks_for(array.size) for array in (self.sources, self.heat, self.speeds)]

    def iterate(self) -> None:
        split(self)

    def result(self) -> list[Array]:
        return [self.speeds.copy_to_host()]


def split(mesh: Mesh) -> None:
    """One time step, with a kernel for each stage."""
    for kernel, blocks in zip(STAGES, mesh.grids, strict=True):
        kernel[blocks, THREADS, mesh.stream](*mesh.arrays)


def uber(mesh: Mesh) -> None:
    """One time step, with one general kernel that is told its stage."""
    for stage, blocks in enumerate(mesh.grids):
        general[blocks, THREADS, mesh.stream](*mesh.arrays, stage)


PROGRAM = Program(
    problem=Mesh,
    sizes={"small": (300, 30), "medium": (24_000, 30), "large": (320_000, 20), "held back": (100_000, 30)},
    plain=partial(loops.fewer_syncs, every=0),
    variants=[
        *loops.WITHOUT_A_TEST,
        Variant(["uber"], lambda mesh: loops.fewer_syncs(mesh, 0, partial(uber, mesh))),
        Variant(["uber", "graph"], lambda mesh: loops.graph(mesh, test=False, iterate=partial(uber, mesh))),
    ],
)
