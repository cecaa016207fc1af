"""Gradient descent with momentum, whose kernels are handed NumPy arrays: Numba copies each there and back."""

import math
from functools import partial

import numpy as np
from numba import cuda

from calibration.programs import loops
from calibration.programs.forms.numba_loops import Call, as_dependents
from calibration.programs.program import THREADS, Program, Run, Variant, blocks_for
from calibration.runtime import as_device_function
from calibration.runtime.driver import Array, Stream

MOMENTUM = np.float32(0.8)
RATE = np.float32(0.01)


@cuda.jit
def accelerate(guess: Array, target: Array, velocity: Array) -> None:
    i = cuda.grid(1)
    if i < guess.size:
        velocity[i] = MOMENTUM * velocity[i] - RATE * math.tanh(guess[i] - target[i])


@cuda.jit
def move(guess: Array, velocity: Array) -> None:
    i = cuda.grid(1)
    if i < guess.size:
        guess[i] += velocity[i]


accelerate_one, move_one = map(as_device_function, (accelerate, move))


@cuda.jit
def accelerate_and_move(guess: Array, target: Array, velocity: Array) -> None:
    accelerate_one(guess, target, velocity)
    move_one(guess, velocity)


class Descent(loops.Loop):
    def __init__(self, unknowns: int, steps: int) -> None:
        super().__init__(steps)
        self.blocks = blocks_for(unknowns)
        self.guess, self.velocity = np.zeros(unknowns, np.float32), np.zeros(unknowns, np.float32)
        self.target = self.random.random(unknowns, np.float32)
        self.on_card = [self.state(array) for array in (self.guess, self.target, self.velocity)]

    def step(self, stream: Stream, guess: Array, target: Array, velocity: Array) -> None:
        accelerate[self.blocks, THREADS, stream](guess, target, velocity)
        move[self.blocks, THREADS, stream](guess, velocity)

    def iterate(self) -> None:
        self.step(self.stream, *self.on_card)

    def reset(self) -> None:
        super().reset()
        self.guess[:] = self.velocity[:] = 0

    def result(self) -> list[Array]:
        # A run moves one of the two guesses and leaves the other at zero.
        return [self.guess + self.on_card[0].copy_to_host()]


def descend(descent: Descent, guess: Array, target: Array, velocity: Array) -> None:
    # In the default stream, the only one in which numba-cuda 0.30 accepts a NumPy array.
    for _ in range(descent.iterations):
        descent.step(0, guess, target, velocity)


def plain(descent: Descent) -> Run:
    return lambda: descend(descent, descent.guess, descent.target, descent.velocity)


def device_arrays(descent: Descent) -> Run:
    """The arrays go to the card once, with `cuda.to_device`, and only the answer is fetched, at the very end."""
    return lambda: descend(descent, *descent.on_card)


def fused_graph(descent: Descent, unroll: int, dependent: bool = False) -> Run:
    step = Call(accelerate_and_move, descent.blocks, THREADS, tuple(descent.on_card))
    issue = as_dependents([step], descent.stream).issue if dependent else partial(step.launch, descent.stream)
    return loops.graph(descent, unroll, test=False, iterate=issue)


GRAPHS = (
    Variant(["device-arrays", "graph"], partial(loops.graph, test=False)),
    Variant(["device-arrays", "graph:unroll=10"], partial(loops.graph, unroll=10, test=False)),
    Variant(["device-arrays", "fuse", "graph:unroll=10"], partial(fused_graph, unroll=10)),
    Variant(
        ["device-arrays", "fuse", "dependent-launch", "graph:unroll=10"],
        partial(fused_graph, unroll=10, dependent=True),
    ),
)
PROGRAM = Program(
    problem=Descent,
    sizes={"small": (1_000, 20), "medium": (30_000, 20), "large": (250_000, 10), "held back": (8_000, 20)},
    plain=plain,
    variants=[Variant(["device-arrays"], device_arrays), *GRAPHS],
)
