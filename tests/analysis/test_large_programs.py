"""What a comparison saves on a large program, and the progress that it reports."""

import itertools

import pytest
from pytest import approx

import gpusim
from gpusim import Launch, Readback, Repeat
from gpusim.analysis import predictor
from tests.toy_card import kernel, program, toy_card

H100 = gpusim.load_profile("h100")


def intervals(workload):
    found = gpusim.compare(workload, profile=H100)
    rows = {row.name: (*row.interval_us, *row.speedup_interval) for row in found.rewrites if row.time_us}
    return rows, found.recommended


@pytest.mark.parametrize("time_us", [1, 5, 30])
def test_rough_intervals_are_near_the_full_ones_and_the_recommended_row_has_the_full_one(
    monkeypatch, time_us
):
    workload = program(Repeat(50, [*[Launch("a")] * 6, Readback(4)]), a=kernel(time_us))
    full, recommended = intervals(workload)
    monkeypatch.setattr(predictor, "_MOST_OPERATIONS_FOR_ALL_DRAWS", 0)
    rough, still_recommended = intervals(workload)
    assert still_recommended == recommended and rough != full
    assert rough.get(recommended) == full.get(recommended)
    for name in full:
        assert rough[name] == approx(full[name], rel=0.1), name


def test_a_huge_program_whose_host_nearly_sets_the_pace_keeps_the_doubt_about_that(monkeypatch):
    # The card is the slower by a little, so the breakdown alone shows nothing of the host.
    workload = program(*[Launch("a")] * 200)
    card = toy_card(launch_call=9.5, host_spread=0.2)
    full_us = gpusim.predict(workload, profile=card).interval_us
    monkeypatch.setattr(predictor, "_MOST_OPERATIONS_FOR_DRAWS", 0)
    assert full_us[1] > 1.2 * full_us[0]
    assert gpusim.predict(workload, profile=card).interval_us == approx(full_us, rel=0.02)


def test_a_long_run_of_launches_fuses_into_one_kernel_that_does_all_their_work():
    workload = program(*[Launch("a"), Launch("b"), Launch("a")] * 5000)
    fused = gpusim.predict(workload, "fuse", profile=toy_card(kernel_gap=1))
    assert len(fused.workload.steps) == 1 and fused.time_us == approx(5000 * 40)


@pytest.mark.parametrize("measured", [None, "30 ms"])
@pytest.mark.parametrize("call", [gpusim.predict, gpusim.compare])
def test_progress_rises_to_one_in_small_steps(call, measured):
    shares = [0.0]
    call("cg", measured=measured, progress=shares.append)
    assert shares == sorted(shares) and shares[-1] == 1 > shares[-2]
    assert max(later - earlier for earlier, later in itertools.pairwise(shares)) < 0.3
