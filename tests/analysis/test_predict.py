"""Intervals, anchoring and what-ifs, on the toy card. `a` runs for 10 µs."""

import math

import numpy as np
import pytest
from msgspec.structs import replace
from pytest import approx

import gpusim
from gpusim import Child, Copy, GpusimError, Kernel, Launch, Readback, Repeat
from gpusim.workload import Counted
from tests.toy_card import kernel, program, toy_card

A = Launch("a")
# The host sets the pace: 100 calls of 50 µs and the last kernel.
LOOP = program(Repeat(100, [A]))
CARD = toy_card(launch_call=50, graph_call=20, host_spread=0.25)
TIMED = program(Repeat(100, [A]), a=Kernel(grid=8, block=1024, duration="100 us"))


def predict(workload=LOOP, *rewrites, **options):
    return gpusim.predict(workload, rewrites, profile=CARD, **options)


def test_the_interval_follows_the_spread_of_what_sets_the_pace():
    reach = math.exp(1.645 * 0.25)
    assert predict().interval_us == approx((5010 / reach, 5010 * reach), rel=0.01)
    assert predict(TIMED).interval_us == approx((10_050, 10_050), rel=0.01)


def test_the_interval_includes_the_models_own_error():
    found = gpusim.predict(TIMED, profile=toy_card(model_error=0.1))
    assert found.interval_us == approx((10_000 / math.exp(0.1645), 10_000 * math.exp(0.1645)))


def test_a_measured_time_moves_the_hosts_speed_and_narrows_the_interval():
    found = predict(measured="6010 us")
    assert (found.measured_us, found.unanchored_us, found.warnings) == (6010, 5010, ())
    assert found.breakdown_us["driver"] == approx(100 * 60, rel=1e-3)
    assert found.interval_us == approx((6010, 6010), rel=0.005)


def test_rewrites_redesigns_and_what_ifs_come_after_the_one_anchoring():
    # The host is 1.2 times as slow as the profile's.
    assert predict(LOOP, "graph", measured="6010 us").time_us == approx(100 * 20 * 1.2 + 10, rel=1e-3)
    assert predict(measured="6010 us", set={"repeat": 200}).time_us == approx(200 * 60 + 10, rel=1e-3)
    found = gpusim.compare(LOOP, program(Repeat(50, [A])), profile=CARD, measured="6010 us")
    assert [row.time_us for row in found.rewrites if not row.rewrite] == [approx(50 * 60 + 10, rel=1e-3)]


def test_the_option_wins_over_the_workloads_own_measured_time():
    measured = replace(LOOP, measured="6 ms")
    assert (predict(measured).measured_us, predict(measured, measured="7 ms").measured_us) == (6000, 7000)


def test_durations_move_by_a_few_percent_at_most_and_the_rest_is_unexplained():
    found = predict(TIMED, measured="50 ms")
    assert found.time_us == approx(50_000)
    assert sum(found.breakdown_us.values()) == approx(50_000)
    assert found.breakdown_us["kernels"] < 10_000 * 1.04
    assert (found.breakdown_us["host_work"], found.breakdown_us["unexplained"]) == (
        0,
        approx(40_000, rel=0.01),
    )
    assert "is unexplained" in found.warnings[0]


@pytest.mark.parametrize(("kernel_us", "trip_us"), [(7.8, 9), (7.8, 17), (8.2, 9), (8.2, 17)])
def test_a_measured_time_says_which_poll_a_readback_meets(kernel_us, trip_us):
    card = toy_card(poll_period=8, copy_handover=5, poll_drift=0, kernel_end_spread=0.4)
    workload = program(Repeat(100, [A, Readback(0)]), a=kernel(kernel_us))
    found = gpusim.predict(workload, profile=card, measured=f"{100 * trip_us} us")
    # Time that was only left unexplained would stay when the readbacks go.
    quiet = gpusim.predict(workload, ["fewer-syncs:every=0"], profile=card, measured=f"{100 * trip_us} us")
    assert found.time_us == approx(100 * trip_us, abs=50) and quiet.time_us == approx(100 * kernel_us, abs=10)


@pytest.mark.parametrize("trip_us", [20.5, 22, 25.5])
def test_a_measured_time_between_two_polls_says_nothing_of_the_host(trip_us):
    polls = {"poll_period": 8, "poll_jitter": 0.2, "poll_drift": 0, "kernel_end_spread": 0.4}
    card = toy_card(launch_call=10, host_spread=0.25, copy_handover=5, **polls)
    workload = program(Repeat(100, [A, Readback(0)]), a=kernel(8))
    quiet = gpusim.predict(workload, "fewer-syncs:every=0", profile=card, measured=f"{100 * trip_us} us")
    low_us, high_us = quiet.interval_us
    assert quiet.time_us == approx(100 * 10 + 8, rel=0.005) and high_us / low_us > 1.3


def test_a_measured_time_that_no_host_explains_is_not_believed():
    found = predict(TIMED, measured="5 ms")
    assert found.time_us > 10_000 * 0.96
    assert "that the measurement waited for the card" in found.warnings[0]


def test_a_measured_time_far_from_the_models_is_met_with_a_warning():
    found = predict(measured="10 ms")
    assert found.time_us == approx(10_000, rel=1e-3)
    assert "The measured 10.0 ms is far from the model's own 5.01 ms" in found.warnings[0]


@pytest.mark.parametrize(
    ("settings", "expected_us"),
    [
        ({"repeat": "1e3"}, 50 + 1000 * 100),
        ({"kernels.a.duration": "200 us"}, 50 + 100 * 200),
        ({"kernels.a.grid": 24}, 50 + 100 * 3 * 100),
        ({"kernels.a.launch_cost": "300us"}, 100 * 300 + 100),
        ({"profile.kernel_gap": "2 us"}, 50 + 100 * 100 + 99 * 2),
        ({"profile.sm_count": 2, "kernels.a.counted": "{ instructions = 6250 }"}, 50 + 100 * 2 * 100),
    ],
)
def test_a_what_if(settings, expected_us):
    assert predict(TIMED, set=settings).time_us == approx(expected_us)


def test_a_what_if_sets_a_rewrites_option_only_if_the_rewrite_is_applied():
    found = predict(LOOP, "graph", set={"rewrite.graph.unroll": 10})
    assert (found.rewrite, found.time_us) == (("graph:unroll=10",), 20 + 100 * 10)
    with pytest.raises(GpusimError, match="the rewrite graph is not applied"):
        predict(set={"rewrite.graph.unroll": 10})


def test_a_nearly_full_pool_gets_a_warning():
    (warning,) = predict(program(Launch("parent"), parent=kernel(1, children=[Child("a", 2000)]))).warnings
    assert "2,000 device launches are pending at once, close to the limit of 2,048" in warning


def test_another_cards_times_and_an_unanchored_trace_get_warnings():
    assert (
        "The times come from A100, but the profile is toy"
        in predict(replace(LOOP, measured_on="A100")).warnings[0]
    )
    assert "give that as --measured" in predict(replace(LOOP, profiled=True)).warnings[0]
    assert not predict(replace(LOOP, profiled=True), measured="5 ms").warnings


def test_a_profile_that_nobody_measured_gets_a_warning():
    assert "not calibrated" in gpusim.predict(LOOP, profile=gpusim.Profile("guess")).warnings[0]


@pytest.mark.parametrize("number", [np.int32, np.int64, np.uint16])
def test_numpys_integers_give_the_same_answer_as_pythons(number):
    def built(whole):
        shaped = Kernel(grid=(whole(300), whole(300)), block=whole(64), registers=whole(40), flops=1e9)
        return program(Repeat(whole(60_000), [Launch("a")]), a=shaped)

    assert gpusim.predict(built(number)).to_dict() == gpusim.predict(built(int)).to_dict()


def test_saving_a_result_in_place_of_its_workload_is_explained(tmp_path):
    with pytest.raises(GpusimError, match="not a Prediction"):
        gpusim.save(predict(LOOP), tmp_path / "loop.toml")


def test_a_recorded_launch_shows_how_fast_the_host_makes_its_other_calls():
    # The profile expects 50 + 10 µs for it. It took twice that, and so will a graph's call.
    card = CARD.with_values(numba_launch=10)
    times_us = [
        gpusim.predict(replace(LOOP, bare_numba_launch=bare), "graph", profile=card).time_us
        for bare in (None, "120 us")
    ]
    assert times_us == approx([100 * 20 + 10, 100 * 40 + 10])


def test_a_recorded_link_speed_replaces_the_profiles_until_a_what_if_sets_it():
    workload = replace(program(Copy("h2d", 100_000, True), Copy("d2h", 100_000, True)), h2d_gb_s=4)
    assert gpusim.predict(workload, profile=toy_card()).time_us == approx(25 + 100)
    changed = gpusim.predict(workload, profile=toy_card(), set={"profile.h2d_bandwidth": 10})
    assert changed.time_us == approx(10 + 100)


def test_a_small_gap_does_not_slow_a_host_that_only_nearly_sets_the_pace():
    # The durations can close 1%. A host that explained it would be 26% slower, and spoil every shorter kernel.
    card = toy_card(launch_call=80, host_spread=0.25)
    found = gpusim.predict(TIMED, profile=card, measured="10180 us", set={"kernels.a.duration": "1 us"})
    assert found.time_us == approx(100 * 80, rel=0.06)


def test_a_rewrite_is_less_sure_of_a_kernel_whose_atomics_queue():
    card = toy_card(contention_error=0.2)
    waiting = Kernel(grid=1, block=32, duration="100 us", bytes_written=8, contended=True)
    workload = program(Repeat(100, [A]), a=waiting)
    plain, graph = (gpusim.predict(workload, one, profile=card) for one in ([], ["graph"]))
    assert plain.interval_us[1] == approx(plain.time_us, rel=0.01)
    assert graph.interval_us[1] == approx(graph.time_us * math.exp(1.645 * 0.2), rel=0.01)


def test_kernels_side_by_side_share_the_schedulers_by_their_counted_instructions():
    def side_by_side_us(instructions):
        work = Kernel(grid=1, block=128, duration="100 us", bytes_read=8, counted=Counted(instructions))
        return predict(program(*(Launch("a", str(lane)) for lane in range(2)), a=work)).time_us

    # The launches end at 50 and 100 µs. A first kernel that fills the schedulers holds up the second until 150.
    assert (side_by_side_us(1), side_by_side_us(10**9)) == approx((200, 250))


@pytest.mark.parametrize(("pinned", "is_warned"), [(False, True), (True, False)])
def test_a_blocking_copy_in_a_loop_is_pointed_to_readback(pinned, is_warned):
    found = predict(program(Repeat(9, [A, Copy("d2h", 4, pinned)])))
    assert any("Write it as a `readback`" in one for one in found.warnings) == is_warned


@pytest.mark.parametrize(
    ("grid", "block", "is_warned"), [(10**5, 16, True), (10**5, 32, False), (4, 1, False)]
)
def test_very_many_blocks_smaller_than_a_warp_get_a_warning(grid, block, is_warned):
    found = predict(program(A, a=Kernel(grid=grid, block=block, block_time="1 us")))
    assert any("fewer threads than a warp" in one for one in found.warnings) == is_warned
