"""Real recursions, which are timed with children and with one grid from the host for each generation."""

from itertools import product
from typing import NamedTuple


class Recursion(NamedTuple):
    """`visit` names a function in calibration.programs.recursion. Each root is a range of `size` elements."""

    visit: str
    roots: int
    size: int
    steps: int = 0

    def __str__(self) -> str:
        return f"{self.visit} of {self.roots} × {self.size}" + f", {self.steps} steps a node" * bool(
            self.steps
        )


RECURSIONS = [
    *(
        Recursion("tree", roots, size, steps)
        for roots, size in ((1, 3_000), (1, 60_000), (40, 2_000), (16, 60_000))
        for steps in (200, 20_000)
    ),
    *(
        Recursion("sort", roots, size)
        for roots, size in ((1, 6_000), (1, 100_000), (64, 3_000), (32, 45_000))
    ),
]


class Crowd(NamedTuple):
    """More children than may run at once, each of one block. Their `steps` are arithmetic, or read a small table."""

    children: int
    steps: int
    reads: bool

    def __str__(self) -> str:
        return f"{self.children} children of {self.steps} {'reads' if self.reads else 'roots'}"


CROWDS = [Crowd(*one) for one in product((400, 1800), (150, 400, 1200), (False, True))]
CROWDING_BLOCK = 32
