"""Studies of small scripts on the toy card."""

from pathlib import Path
from textwrap import dedent

import gpusim
from calibration.recording import study
from gpusim import Host, Repeat
from gpusim.importers.scripts.conversion import import_observation
from gpusim.profiles import find_profile
from gpusim.workload.steps import walk

# The script's own lines start at 20.
START = """\
import numpy as np
from numba import cuda
from cupti.toy_card import work

@cuda.jit
def relax(old, new):
    new[:] = old / 2

@cuda.jit
def scale(array, factor):
    pass

u, v = cuda.to_device(np.ones(8)), cuda.to_device(np.ones(8))
"""
START += "\n" * (19 - START.count("\n"))


def write(source, start=START):
    Path("app.py").write_text(start + dedent(source).lstrip("\n"))
    return Path("app.py")


def studied(source, start=START, **options):
    return import_observation(study.observe(write(source, start), **options), find_profile("h100")).workload


def of_kind(workload, kind):
    return [step for step in walk(workload.steps) if isinstance(step, kind)]


def outline(steps):
    """Loops as (count, body), launches by name, and other steps by their kind."""
    return [
        (step.count, outline(step.steps)) if isinstance(step, Repeat) else getattr(step, "kernel", type(step))
        for step in steps
        if not (isinstance(step, Host) and step.issuing)
    ]


def checked(workload):
    """The rewrites that some `checked` row makes."""
    rows = (row for row in gpusim.compare(workload).to_dict()["rewrites"] if row["safety"] == "checked")
    return {text.partition(":")[0] for row in rows for text in row["rewrite"]}
