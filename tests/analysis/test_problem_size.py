"""The what-if `scale`, on the toy card."""

import pytest
from pytest import approx

import gpusim
from gpusim import Copy, GpusimError, Host, Kernel, Launch, Readback, Repeat, Workload
from gpusim.workload import Child, Need
from tests.toy_card import program, toy_card

A = Launch("a")
# The memory moves 1000 bytes a µs, and so does the link. The card holds eight blocks of 1024 threads.
CARD = toy_card(memory_sharpness=200, l2_size=1, l2_bandwidth=1000, memory_latency=1)
STREAMING = Kernel(grid=8, block=1024, duration="100 us", bytes_read=100_000)
LAST_SUM = Kernel(grid=1, block=32, duration="7 us")


def scaled(workload, factor, **settings):
    return gpusim.predict(workload, profile=CARD, set={**settings, "scale": factor})


@pytest.mark.parametrize("factor", [0.5, 1, 3, 100])
def test_kernels_and_large_copies_grow_together(factor):
    steps = Copy("h2d", 20_000, True), A, Launch("sum"), Readback(1000, True)
    found = scaled(program(*steps, a=STREAMING, sum=LAST_SUM), factor)
    assert found.time_us == approx((20 + 100) * factor + 7 + 1, rel=0.01)


def test_the_answer_names_what_does_not_grow():
    timed = Kernel(grid=[2, 4], block=1024, duration="100 us")
    found = scaled(program(A, Host("5 us"), Launch("sum"), a=timed, sum=LAST_SUM), 4)
    assert found.workload.kernels["a"].blocks == 32
    assert "the host's own work and the size of sum stay" in found.warnings[0]
    assert "The bytes of a are unknown" in found.warnings[0]


def test_a_program_of_single_blocks_grows():
    assert scaled(program(A, a=LAST_SUM), 5).workload.kernels["a"].blocks == 5


def test_kernels_that_shared_one_block_cannot_be_fused_once_they_have_more():
    pair = program(A, Launch("b", needs=[Need("a", "block")]), a=LAST_SUM, b=LAST_SUM)
    assert len(gpusim.predict(pair, "fuse", profile=CARD).workload.steps) == 1
    with pytest.raises(gpusim.NotPossible, match="other blocks"):
        gpusim.predict(pair, "fuse", profile=CARD, set={"scale": 5})


def test_there_are_more_rows_and_more_children_but_no_longer_ones():
    rows = Kernel(block=32, items=[9, 1] * 32, item_time="1 us")
    assert list(scaled(program(A, a=rows), 2).workload.kernels["a"].items.counts) == [9, 1] * 64
    parent = Kernel(grid=1, block=32, children=[Child("child", 3)])
    kernels = scaled(program(A, a=parent, child=STREAMING), 2).workload.kernels
    assert (kernels["a"].children[0].count, kernels["child"].blocks) == (6, 8)


def test_of_a_measured_pageable_call_only_the_staging_grows():
    upload = Workload(steps=[Copy("h2d", 20_000, call_cost="30 us")], pageable_h2d_gb_s=1)
    assert scaled(upload, 3).workload.steps[0].call_cost == "70 us"


def test_another_key_overrides_the_scale():
    assert scaled(program(A, a=STREAMING), 4, **{"kernels.a.grid": 3}).workload.kernels["a"].blocks == 3


def test_the_interval_widens_with_the_change_of_size():
    card = CARD.with_values(resizing_error=0.2)
    near, far = (gpusim.predict(program(A, a=STREAMING), profile=card, set={"scale": one}) for one in (2, 64))
    assert 1.1 < near.interval_us[1] / near.time_us < 1.25 < far.interval_us[1] / far.time_us


def test_a_sweep_finds_the_size_at_which_a_rewrite_stops_paying():
    # The host takes 400 µs for a launch, and a graph takes 100 µs longer than a stream for each kernel.
    card = CARD.with_values(launch_call=400, graph_kernel=100)
    loop = program(Repeat(1000, [A, A]), a=STREAMING)
    found = gpusim.sweep(loop, profile=card, vary={"scale": "1..16:5:log"}, rewrite="graph")
    (point,) = found.break_even
    assert (point.below, point.value) == ("graph", approx(3, rel=0.03))
    assert "graph stops paying at scale" in repr(found) and "multiplies grids" in found.warnings[0]


def test_a_grid_that_is_set_without_its_bytes_points_to_the_scale():
    alone, both = {"kernels.a.grid": 80}, {"kernels.a.grid": 80, "kernels.a.bytes_read": 10**6}
    warned = [
        any(
            "set scale" in text
            for text in gpusim.predict(program(A, a=STREAMING), profile=CARD, set=one).warnings
        )
        for one in (alone, both)
    ]
    assert warned == [True, False]
    assert "set scale" in gpusim.sweep(program(A, a=STREAMING), vary={"kernels.a.grid": [8, 80]}).warnings[0]


@pytest.mark.parametrize("factor", [0, -1, "big", True, float("nan"), 1e30])
def test_a_scale_must_be_a_positive_number(factor):
    with pytest.raises(GpusimError, match="scale: must be a number above 0"):
        scaled(program(A, a=STREAMING), factor)


@pytest.mark.parametrize(
    ("key", "hint"),
    [("n", "scale=4"), ("clock", "profile.clock"), ("profile.launch_overhead", "'launch_call'")],
)
def test_a_natural_guess_at_a_key_gets_the_right_one(key, hint):
    with pytest.raises(GpusimError, match=hint):
        gpusim.predict("heat", set={key: 4})
