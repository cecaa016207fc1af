"""A study on a machine whose CPU cores other work takes in turn."""

import os

import pytest
from pytest import approx

from calibration.recording.free_core import FreeCore
from gpusim.units import parse_us
from tests.recording.toy_studies import START, studied

pytestmark = pytest.mark.usefixtures("toy_card")
WITH_CORES = START.replace("import numpy as np", "import numpy as np; from cupti import toy_cores")
LOOP = """
    for step in range(400):
        {}
        work(200)
        relax[1, 8](u, v)
    assert toy_cores.allowed == toy_cores.ALL
"""


def study_with(disturbance):
    workload = studied(LOOP.format(disturbance), WITH_CORES)
    return parse_us(workload.measured), " ".join(workload.notes)


def test_a_script_is_moved_off_a_shared_core_and_the_moves_are_not_counted():
    quiet_us, notes = study_with("pass")
    assert "CPU cores" not in notes
    # The script's core is taken every 40 iterations, and it runs 1.5 times as slowly for at most 2 ms each time.
    busy_us, notes = study_with("step % 40 or toy_cores.share(toy_cores.here)")
    assert quiet_us <= busy_us <= quiet_us + 10 * 2000 / 3
    assert "Other work was using this machine's CPU cores" in notes


def test_with_no_free_core_the_slow_time_is_reported_with_a_note():
    quiet_us, _ = study_with("pass")
    busy_us, notes = study_with("toy_cores.share(*toy_cores.ALL)")
    assert busy_us == approx(1.5 * quiet_us, rel=0.01)
    assert "Other work was using this machine's CPU cores" in notes


def test_the_real_cores_stay_allowed():
    allowed = os.sched_getaffinity(0)
    FreeCore().settle()
    assert os.sched_getaffinity(0) == allowed
