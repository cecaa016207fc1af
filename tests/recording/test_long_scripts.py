"""Scripts that make more calls than are recorded in full. Here the bound is 100."""

import pytest

from calibration.recording import study
from gpusim import Copy, Launch, Readback
from gpusim.units import parse_us
from gpusim.workload import Change
from tests.recording.toy_studies import checked, of_kind, outline, studied


@pytest.fixture(autouse=True)
def few_visits(toy_card, monkeypatch):
    monkeypatch.setattr(study, "_MOST_VISITS", 100)


def test_a_long_loop_is_counted_in_full_and_keeps_its_facts():
    workload = studied("""
        for step in range(800):
            relax[4, 64](u, v)
            u, v = v, u
            scale[4, 64](u, step)
    """)
    assert outline(workload.steps) == [(800, ["relax", "scale"])]
    assert of_kind(workload, Launch)[1].changes == (Change("swap", "v"), Change("counter", "step"))
    assert "first 6%" in workload.notes[0] and "graph" in checked(workload)


def test_what_changes_only_late_in_the_loop_is_seen():
    workload = studied("""
        for step in range(400):
            is_late = step > 300
            scale[4, 64](u, 0.5 if is_late else 1.0)
            scale[4 + is_late, 64](u, 1)
            scale[4, 64](u[: 4 + is_late], 1)
            v[0] = is_late
    """)
    changes = [[one.how for one in launch.changes] for launch in of_kind(workload, Launch)]
    assert changes == [["computed"], ["grid"], ["shape"]]
    assert not of_kind(workload, Copy)[0].constant


@pytest.mark.parametrize(
    ("condition", "said"), [("step > 300", "also makes"), ("step < 300", "another rate")]
)
def test_a_call_that_begins_or_ends_late_leaves_no_replay_checked(condition, said):
    workload = studied(f"""
        for step in range(800):
            relax[4, 64](u, v)
            if {condition}:
                scale[4, 64](u, 1)
    """)
    assert "graph" not in checked(workload)
    assert said in workload.notes[-1] and "app.py:23" in workload.notes[-1]


@pytest.mark.parametrize("inner", [20, 60])
def test_nested_loops_keep_their_counts(inner):
    workload = studied(f"""
        for epoch in range(30):
            for step in range({inner}):
                relax[4, 64](u, v)
            u.copy_to_host()
    """)
    assert outline(workload.steps) == [(30, [(inner, ["relax"]), Readback])]
    assert "graph" in checked(workload)


def test_a_later_phase_is_recorded_too_and_weighed_by_its_whole_length():
    workload = studied("""
        for step in range(300):
            scale[4, 64](u, 1)
        for step in range(2000):
            relax[4, 64](u, v)
    """)
    assert outline(workload.steps) == [(2000, ["relax"])]
    assert parse_us(workload.measured) == pytest.approx(2000 * 20, abs=10)
    assert of_kind(workload, Launch)[0].needs[0].kernel == "relax"


def test_a_librarys_own_long_loop_is_counted_in_full():
    workload = studied("import cupy\nx = cupy.ndarray(1.0).solve(1000)", start="")
    assert workload.steps[0].count == pytest.approx(1000, rel=0.04)
    assert parse_us(workload.measured) > 1000 * 3 * 10
