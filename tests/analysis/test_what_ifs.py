"""Timed kernels on a changed card, moves to another card, and what an answer says about its settings."""

import json
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import pytest
from pytest import approx
from typer.testing import CliRunner

import gpusim
from gpusim import Copy, GpusimError, Kernel, Launch, Repeat, Workload
from gpusim.cli.app import build
from gpusim.workload import Counted
from tests.toy_card import kernel, program, toy_card

A = Launch("a")
# Limits that do not overlap at all, a memory that moves 1000 bytes a µs, and a load that takes 1 µs.
CARD = toy_card(memory_sharpness=200, l2_size=1, l2_bandwidth=1000, memory_latency=1)
# Each takes 100 µs. Of eight blocks of 1024 threads, a scheduler has 16 warps.
ARITHMETIC = Kernel(grid=8, block=1024, duration="100 us", counted=Counted(6250))
BANDWIDTH = Kernel(grid=8, block=1024, duration="100 us", bytes_read=100_000, counted=Counted(10, 3))
LATENCY = Kernel(grid=2, block=32, duration="100 us", bytes_read=4000, counted=Counted(200, 100))
UNKNOWN = Kernel(grid=8, block=1024, duration="100 us")


def predict(timed, **parameters):
    settings = {f"profile.{name}": value for name, value in parameters.items()}
    return gpusim.predict(program(A, a=timed), profile=CARD, set=settings)


def said(answer, words):
    return [text for text in answer.warnings if words in text]


@pytest.mark.parametrize(
    ("timed", "expected_us"),
    [(ARITHMETIC, [200, 200, 100, 100]), (BANDWIDTH, [100, 100, 200, 100]), (LATENCY, [100, 100, 100, 200])],
)
def test_a_kernel_scales_with_what_limits_it(timed, expected_us):
    worse = [{"sm_count": 2}, {"clock": 500}, {"memory_bandwidth": 0.5}, {"memory_latency": 2}]
    assert [predict(timed, **one).time_us for one in worse] == approx(expected_us, rel=0.02)


def test_a_kernel_that_waited_for_memory_meets_its_other_limit():
    assert predict(BANDWIDTH, memory_bandwidth=1000).time_us == approx(1)  # Its loads, which overlap.


@pytest.mark.parametrize("worse", [{"sm_count": 1}, {"clock": 250}, {"memory_bandwidth": 0.25}])
def test_with_no_facts_the_interval_reaches_from_not_scaling_to_scaling_fully(worse):
    card = CARD.with_values(l2_bandwidth=2)
    found = gpusim.predict(
        program(A, a=UNKNOWN), profile=card, set={f"profile.{k}": v for k, v in worse.items()}
    )
    assert (found.time_us, *found.interval_us) == approx((200, 100, 400), rel=0.02)
    assert said(found, "To narrow that, give bytes_read")


def test_facts_narrow_the_interval():
    found = predict(ARITHMETIC, sm_count=1)
    assert found.interval_us == approx((400, 400), rel=0.02)
    assert not said(found, "To narrow")


def with_doubles(timed, doubles):
    return timed.changed(duration=timed.duration, counted=Counted(6250, 0, doubles))


def test_double_precision_takes_over_on_a_card_with_few_units_for_it():
    # An SM has 64 warps, and at 2 a cycle each instruction takes 16 cycles: 1024 µs for 1000 of them.
    slow = predict(with_doubles(ARITHMETIC, 1000), doubles_per_sm_cycle=2, flops_per_sm_cycle=256)
    assert slow.time_us == approx(1024, rel=0.02) and said(slow, "Double-precision arithmetic takes most")
    single = predict(with_doubles(ARITHMETIC, 0), doubles_per_sm_cycle=2)
    assert single.time_us == approx(100) and not said(single, "Double-precision")


def test_a_kernel_that_double_precision_held_back_meets_its_other_limit():
    timed = Kernel(grid=8, block=1024, duration="1024 us", counted=Counted(6250, 0, 1000))
    found = gpusim.predict(program(A, a=timed), profile=CARD.with_values(doubles_per_sm_cycle=2), on=CARD)
    assert found.time_us == approx(100, rel=0.02)


def test_no_rewrite_outruns_the_double_precision_units():
    def fastest_us(doubles):
        timed = Kernel(
            grid=160, block=256, duration="52 us", bytes_read=10**5, counted=Counted(300, 1, doubles)
        )
        apart = Workload(kernels={"a": timed}, steps=[Repeat(50, [A, Launch("a", "other")])])
        return gpusim.predict(
            apart, profile=gpusim.load_profile("t4").with_values(max_warps_per_sm=64)
        ).time_us

    # 32 warps × 150 instructions × 16 cycles at 1590 MHz are 48 µs, so two streams gain next to nothing.
    assert fastest_us(0) < 100 * 30 < 100 * 48 < fastest_us(150)


def test_an_uneven_loop_in_double_precision_slows_too():
    rows = Kernel(block=32, items=[1000] * 32, duration="100 us", counted=Counted(50_000, 0, 20_000))
    assert predict(rows, doubles_per_sm_cycle=2).time_us == approx(20_000 * 16 / 1000, rel=0.02)


def test_a_move_warns_of_double_precision_only_where_it_was_not_counted():
    assert said(gpusim.predict(program(A, a=ARITHMETIC), on="rtx4090"), "times slower on the rtx4090")
    assert not said(gpusim.predict(program(A, a=ARITHMETIC), on="h200"), "float64")
    assert not said(gpusim.predict(program(A, a=with_doubles(ARITHMETIC, 0)), on="rtx4090"), "float64")


def test_an_uneven_kernel_follows_the_clock():
    rows = Kernel(block=32, items=[1000] + [1] * 31, duration="100 us")
    assert predict(rows, clock=500).time_us == approx(200, rel=0.02)


def test_an_sm_keeps_its_path_to_l2_when_others_are_added():
    few = Workload(kernels={"a": Kernel(grid=32, block=1024, bytes_read="256 MiB")}, steps=[A])
    found = gpusim.sweep(few, vary={"profile.sm_count": [16, 66, 132, 264]})
    times_us = [point.time_us for point in found.points]
    assert times_us == approx([2 * times_us[2], *[times_us[2]] * 3], rel=0.03)


def test_a_setting_that_changes_nothing_says_so():
    loop, idle = program(Repeat(9, [A])), {"profile.h2d_bandwidth": 7}
    nothing = "'profile.h2d_bandwidth' does not change"
    assert said(gpusim.predict(loop, profile=CARD, set=idle), nothing)
    assert said(gpusim.compare(loop, profile=CARD, set=idle).baseline, nothing)
    assert said(gpusim.sweep(loop, profile=CARD, vary={"profile.h2d_bandwidth": [1, 7]}), nothing)
    assert said(gpusim.sweep(loop, profile=CARD, vary={"repeat": [1, 7]}, set=idle, one_off=True), nothing)
    assert not said(gpusim.predict(program(Copy("h2d", 10**5, True)), profile=CARD, set=idle), nothing)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("d2h_bandwidth", "it copies nothing to the host"),
        ("graph_call", "it launches no graph"),
        ("child_service", "it launches no kernel from the device"),
        ("numba_launch", "its launcher is cuda"),
        ("sm_count", "every block already has an SM to itself"),
    ],
)
def test_a_setting_that_has_no_part_in_the_program_says_why(name, reason):
    assert said(predict(LATENCY, **{name: 7}), reason)


def test_a_setting_that_repeats_the_workloads_value_is_not_called_idle():
    assert not said(
        gpusim.predict(program(Repeat(9, [A])), profile=CARD, set={"repeat": 9}), "does not change"
    )


def test_a_setting_that_changes_only_a_rewrite_is_not_called_idle():
    loop, slow_graphs = program(Repeat(9, [A])), {"profile.graph_call": "50 us"}
    assert said(gpusim.predict(loop, profile=CARD, set=slow_graphs), "does not change")
    assert not said(gpusim.compare(loop, profile=CARD, set=slow_graphs).baseline, "does not change")


def test_a_slower_host_that_spares_a_poll_is_explained():
    card = toy_card(copy_handover=20, handover_window=1)
    late = program(A, Copy("d2h", 4, True))
    found = gpusim.predict(late, profile=card, set={"profile.copy_call": "12 us"})
    assert found.time_us < gpusim.predict(late, profile=card).time_us
    assert said(found, "between two polls")
    assert said(gpusim.sweep(late, profile=card, vary={"profile.copy_call": [0, 12]}), "between two polls")


def test_a_larger_grid_that_shares_the_same_work_is_explained():
    one_block = program(A, a=Kernel(grid=1, block=32, flops=1e5))
    assert said(gpusim.predict(one_block, profile=CARD, set={"kernels.a.grid": 2}), "are totals")


def test_a_move_keeps_the_measured_host_and_scales_the_kernels():
    old = CARD.with_values(launch_call=100, host_spread=0.25)
    new = replace(old.with_values(clock=500, launch_call=1), name="slow")
    measured = program(Repeat(10, [A]), a=ARITHMETIC)
    found = gpusim.predict(measured, profile=old, on=new, measured="1600 us")
    # The host takes 150 µs for a launch, and the kernels now take 200.
    assert (found.profile, found.time_us) == ("slow", approx(150 + 10 * 200, rel=0.01))
    assert said(found, "moved from the toy")


def test_the_recorded_link_does_not_move_along():
    card = toy_card(launch_latency=1, sync_latency=1, copy_handover=1, handover_window=1)
    plain = program(A, Copy("d2h", 10**5, True), a=kernel(10))
    recorded = Workload(
        kernels=plain.kernels, steps=plain.steps, d2h_gb_s=0.1, round_trip="50 us", copy_handover="30 us"
    )
    here_us = gpusim.predict(recorded, profile=card).time_us
    assert here_us == approx(50 + 10 + 30 + 1000)
    assert gpusim.predict(recorded, profile=card, on=card).time_us == here_us
    assert gpusim.predict(recorded, profile=card, on=replace(card, name="other")).time_us == approx(
        2 + 10 + 1 + 100
    )


def test_a_comparison_on_another_card_has_that_cards_features():
    found = gpusim.compare("round_trips", on="k20")
    assert found.profile == "k20"
    assert {row.verdict for row in found.rewrites if row.name == "graph-while"} == {"not possible"}
    assert found.floor_us <= found.baseline.time_us


def test_a_moved_time_is_not_called_measured():
    loop, other = program(Repeat(9, [A])), replace(CARD, name="other")
    assert "(measured)" in repr(gpusim.compare(loop, profile=CARD, measured="90 us"))
    assert "(measured)" not in repr(gpusim.compare(loop, profile=CARD, measured="90 us", on=other))


def test_a_sweep_goes_through_cards_in_any_process():
    with ProcessPoolExecutor(1) as pool:
        found = gpusim.sweep("pipeline", vary={"on": "v100,h200,h100"}, executor=pool)
    expected_us = [gpusim.predict("pipeline", on=card).time_us for card in ("v100", "h200", None)]
    assert [point.time_us for point in found.points] == expected_us
    assert found.to_csv().splitlines()[1].endswith(",v100")


def test_a_sweep_speaks_of_the_move_once_and_takes_names_as_they_are_sold():
    found = gpusim.sweep("cg", vary={"on": "h100,h200,RTX 4090,Tesla T4"})
    assert len(said(found, "is moved")) == 1
    assert ["on the rtx4090" in text for text in said(found, "float64")] == [True]


def test_a_sweep_explains_a_rewrite_that_goes_the_wrong_way():
    found = gpusim.sweep("empty_grid", vary={"profile.sm_count": [66, 264]}, rewrite="persistent")
    assert said(found, "A grid-wide barrier takes longer")


def test_a_sweep_names_every_card_that_is_an_estimate_once():
    found = gpusim.sweep("stream", vary={"on": "v100,h200,a100"})
    assert [text.partition(":")[0] for text in said(found, "estimate")] == [
        "Each of v100, a100 is an estimate, not calibrated"
    ]


@pytest.mark.parametrize("command", ["predict stream", "compare stream", "sweep stream --vary repeat=1,2"])
def test_the_commands_take_on(command):
    result = CliRunner().invoke(build(command.split()[0]), [*command.split(), "--on", "h200", "--json"])
    assert json.loads(result.stdout)["profile"] == "h200"


def test_a_card_that_is_unknown_or_given_twice_is_an_error():
    with pytest.raises(GpusimError, match="unknown profile 'h20'"):
        gpusim.sweep("stream", vary={"on": "h100,h20"})
    with pytest.raises(GpusimError, match="both set and varied"):
        gpusim.sweep("stream", vary={"on": "h100,h200"}, on="a100")
    with pytest.raises(GpusimError, match="given twice"):
        gpusim.predict("stream", on="a100", set={"on": "h200"})
