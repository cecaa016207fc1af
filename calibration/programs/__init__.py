"""Real programs, each in its plain form and rewritten. They test the predictions and show how to rewrite.

Those in `NAMES` are modules here, and were written for gpusim. Those in `SCRIPTS` are ordinary scripts, whose
rewritten forms are in `forms`. Those in `cpp` are in C++. This file needs neither Numba nor a GPU.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from unittest import mock

from calibration.programs import cpp
from gpusim.errors import unknown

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


class Script(NamedTuple):
    """`sizes` holds the one argument of each run, if it takes any. `package` is what it needs besides Numba."""

    sizes: Sequence[str] = ("",)
    package: str = ""
    is_unseen: bool = False


SCRIPTS = {
    "floyd": Script(("512", "2048")),
    "pagerank": Script(("20000", "1000000")),
    "hostwork": Script(("250",)),
    "signature": Script(("0", "1")),
    "aquifer_cg": Script(),
    "fdtd_rods": Script(),
    "kmeans_cells": Script(),
    "laplace_plate": Script(),
    "lbm_channel": Script(),
    "star_cluster": Script(),
    "timelapse_foreground": Script(),
    "gray_scott_cupy": Script(package="cupy"),
    "implied_vol_cupy": Script(package="cupy"),
    "pendulums_torch": Script(package="torch"),
    "spike_decoder_torch": Script(package="torch"),
    "sinkhorn_jax": Script(package="jax"),
    "gamdpy_crystal": Script(package="gamdpy"),
    "stumpy_motif": Script(package="stumpy"),
    "dam_break": Script(),
    "habitat_patches": Script(),
    "ising_cooling": Script(),
    "loan_defaults": Script(),
    "seir_towns": Script(),
    "weibull_bearings": Script(),
    "variable_stars": Script(),
    "rain_gauges": Script(),
    "rasch_quiz": Script(),
    "motif_scan": Script(),
    "unmix_spectra": Script(package="cupy"),
    "dose_response": Script(package="torch"),
    "trail_viewshed": Script(),
    "battery_pack": Script(),
    "bracket_truss": Script(),
    "catchment_runoff_cupy": Script(package="cupy"),
    "quake_locator_torch": Script(package="torch"),
    "ring_road": Script(),
    "pet_osem": Script(),
    "skin_photons": Script(),
    "wind_farm": Script(),
    "flag_cloth": Script(),
    "alloy_spinodal": Script(),
    "retirement_savings": Script(),
    "fibre_pulse_cupy": Script(package="cupy"),
    "weld_denoise_cupy": Script(package="cupy"),
    "concrete_strength_torch": Script(package="torch"),
    "bearing_vibration": Script(is_unseen=True),
    "film_ratings": Script(is_unseen=True),
    "glacier_flow": Script(is_unseen=True),
    "scan_alignment": Script(is_unseen=True),
    "spare_parts_policy": Script(is_unseen=True),
    "swap_exposure": Script(is_unseen=True),
    "tablet_dissolution": Script(is_unseen=True),
    "hologram_design_cupy": Script(package="cupy", is_unseen=True),
    "robot_arm_reach_torch": Script(package="torch", is_unseen=True),
    "store_forecast_cupy": Script(package="cupy", is_unseen=True),
}
FRAMEWORKS = ("cupy", "torch")
_FOLDER = Path(__file__).parent


class Command(NamedTuple):
    """What `gpusim study` is given to see a plain form."""

    script: Path
    arguments: tuple[str, ...]
    region: str | None = None


def load(name: str, size: str = "") -> "Program":
    """A script is imported with `size` as its argument, so a process can load it at one size only."""
    if name in SCRIPTS:
        script, arguments, _ = command(name, size)
        with mock.patch.object(sys, "argv", [str(script), *arguments]):
            module = import_module(f"{__name__}.forms.{'unseen.' * SCRIPTS[name].is_unseen}{name}")
    else:
        module = import_module(f"{__name__}.{name}")
    program: Program = module.PROGRAM
    return program


def command(name: str, size: str) -> Command:
    if name not in SCRIPTS:
        return Command(_FOLDER / "scripts" / "own_program.py", (name, size), region="plain_form")
    folder = _FOLDER / "scripts" / ("unseen" if SCRIPTS[name].is_unseen else "")
    return Command(folder / f"{name}.py", (size,) if size else ())


def choose(texts: Sequence[str] = ()) -> list[tuple[str, str]]:
    """The program and size for each NAME or NAME:SIZE; with none, for all programs.

    A bare name stands for each size of a script, and for the held-back size of a program in `NAMES`.
    The C++ programs need nvcc, and are chosen only by name.
    """
    chosen: list[tuple[str, str]] = []
    own_sizes = {name: script.sizes for name, script in SCRIPTS.items()} | cpp.SIZES
    for name, _, size in (text.partition(":") for text in texts or (*SCRIPTS, *NAMES)):
        if name not in (*own_sizes, *NAMES):
            raise unknown("program", name, [*own_sizes, *NAMES])
        sizes = own_sizes.get(name, SIZES)
        if size and size not in sizes:
            raise unknown(f"size of {name}", size, [one for one in sizes if one])
        chosen += [
            (name, one) for one in ([size] if size else sizes if name in own_sizes else [HELD_BACK_SIZE])
        ]
    return list(dict.fromkeys(chosen))


def package(name: str) -> str:
    """What a program needs besides Numba, if anything."""
    if name in cpp.SIZES:
        return "torch"
    return SCRIPTS[name].package if name in SCRIPTS else "cupy" * (name == "foreign_arrays")


def label(name: str, size: str) -> str:
    return f"{name}, {size}" if size else name
