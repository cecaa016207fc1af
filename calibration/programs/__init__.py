"""Real programs in Numba, each in its plain form and rewritten. They test the predictions and show how to rewrite.

This file needs neither Numba nor a GPU. Each module in `NAMES` has a `PROGRAM`; importing one needs numba-cuda.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from calibration.programs.program import Program

# The model is mended against the other sizes only.
HELD_BACK_SIZE = "held back"
SIZES = ("small", "medium", "large", HELD_BACK_SIZE)
NAMES = (
    "solver",
    "stencil",
    "search",
    "sparse_rows",
    "subdivision",
    "pipeline",
    "ensemble",
    "separate_stages",
    "general_kernel",
    "inlined_function",
    "called_function",
    "host_arrays",
    "foreign_arrays",
)


def load(name: str) -> "Program":
    program: Program = import_module(f"{__name__}.{name}").PROGRAM
    return program
