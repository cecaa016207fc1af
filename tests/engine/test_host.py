"""The host's calls and waits. Times are µs; `a` runs for 10 and `b` for 20."""

import pytest

from gpusim import Arguments, Host, Launch, Readback, Record, Repeat, Sync
from gpusim.engine import simulate
from tests.toy_card import causes, kernel, program, time_us, timeline, toy_card

A, B = Launch("a"), Launch("b")


def test_a_launch_is_a_call_a_trip_to_the_card_a_kernel_and_a_trip_back():
    card = {"launch_call": 4, "launch_latency": 2, "empty_kernel": 1, "sync_latency": 3}
    assert timeline(program(A), **card) == [("a", 4 + 2, 4 + 2 + 1 + 10)]
    assert causes(program(A), **card) == {"driver": 4, "waiting": 2 + 3, "kernels": 1 + 10}


def test_a_slow_card_sets_the_pace_and_hides_all_calls_but_the_first():
    found = causes(program(Repeat(100, [A])), launch_call=4, kernel_gap=1)
    assert found == {"driver": 4, "kernels": 100 * 10, "gaps": 99 * 1}


def test_a_slow_host_sets_the_pace_and_hides_all_kernels_but_the_last():
    found = causes(program(Repeat(100, [A])), launch_call=15, kernel_gap=1)
    assert found == {"driver": 100 * 15, "kernels": 10}


@pytest.mark.parametrize(
    ("launcher", "python_us"),
    [("cuda", 0), ("numba", 20 + 3 * 5 + 2 * 2), ("cupy", 2 + 3 * 1), ("torch", 6 + 2 * 0.5)],
)
def test_a_launcher_adds_its_own_time_and_that_of_each_argument(launcher, python_us):
    card = {"numba_launch": 20, "numba_array": 5, "numba_scalar": 2, "cupy_launch": 2, "cupy_array": 1}
    card |= {"torch_launch": 6, "torch_scalar": 0.5, "launch_call": 4}
    workload = program(A, launcher=launcher, a=kernel(10, arguments=Arguments(arrays=3, scalars=2)))
    assert {"python": 0} | causes(workload, **card) == {"python": python_us, "driver": 4, "kernels": 10}


def test_only_numbas_first_call_finds_the_host_cold_unless_the_calls_were_recorded():
    card = {"numba_launch": 20, "numba_cold": 30}
    assert time_us(program(A, A, launcher="numba"), **card) == 30 + 2 * 20 + 10
    assert time_us(program(A, A, launcher="numba", a=kernel(10, launch_cost="20 us")), **card) == 2 * 20 + 10


def test_a_given_launch_cost_replaces_the_launchers():
    workload = program(A, launcher="numba", a=kernel(10, launch_cost="7 us", arguments=Arguments(arrays=3)))
    found = causes(workload, launch_call=4, numba_launch=20, numba_array=5)
    assert found == {"driver": 4, "python": 7 - 4, "kernels": 10}


def test_a_foreign_array_is_converted_at_every_launch():
    workload = program(A, A, launcher="numba", a=kernel(10, arguments=Arguments(foreign_arrays=2)))
    assert time_us(workload, numba_array=5, numba_foreign_array=30) == 2 * 2 * (5 + 30) + 10


def test_a_host_array_makes_every_launch_wait_for_its_kernel():
    # Half of the 80 goes before the kernel and half after it, so nothing overlaps.
    workload = program(A, A, launcher="numba", a=kernel(10, arguments=Arguments(host_arrays=1)))
    assert timeline(workload, numba_host_array=80) == [("a", 40, 50), ("a", 90 + 40, 90 + 50)]
    assert time_us(workload, numba_host_array=80) == 2 * (80 + 10)
    assert timeline(workload, numba_host_array=80, host_array_share=0.25) == [("a", 20, 30), ("a", 110, 120)]


def test_a_full_queue_blocks_the_host_until_a_kernel_ends():
    # The kernels end at 11, 21, 31 and 41. Two fit, so the third call returns at 11 and the fourth at 21.
    workload, card = program(A, A, A, A), {"launch_call": 1, "launch_queue_depth": 2}
    assert timeline(workload, ["blocked"], **card) == [
        ("launch queue full", 3, 11),
        ("launch queue full", 12, 21),
        ("sync", 21, 41),
    ]


@pytest.mark.parametrize(("depth", "issued_us"), [(2000, 1000), (100, 1 + 900 * 10), (1, 1 + 999 * 10)])
def test_the_host_runs_ahead_by_the_depth_of_the_queue(depth, issued_us):
    # The last of 1000 calls returns when kernel 1000 - depth ends.
    run = simulate(program(Repeat(1000, [A])), toy_card(launch_call=1, launch_queue_depth=depth))
    assert (run.issue_us, run.time_us) == (issued_us, 1 + 1000 * 10)
    assert run.full_queue_us == issued_us - 1000


def test_a_sync_in_every_iteration_puts_the_whole_round_trip_on_the_path():
    card = {"launch_call": 4, "launch_latency": 2, "sync_latency": 3, "sync_call": 1, "kernel_gap": 1}
    # The sync's own call passes while the kernel runs; only that of the program's last sync shows.
    assert time_us(program(Repeat(50, [A, Sync("main")])), **card) == 50 * (4 + 2 + 10 + 3) + 1


def test_a_sync_that_need_not_wait_costs_only_its_call():
    assert time_us(program(A, Host("50 us"), Sync("main")), sync_call=1, sync_latency=3) == 50 + 1


def test_a_launchers_time_after_a_wait_cannot_hide_behind_the_kernel():
    workload = program(*[A, Sync("main")] * 5, launcher="numba")
    assert causes(workload, numba_sync=6, numba_wake=2) == {"kernels": 5 * 10, "python": 5 * 2}


@pytest.mark.parametrize(
    ("sync", "woken_us"), [(Sync("x"), 20), (Sync("y"), 30), (Sync("device"), 30), (Sync("first", True), 10)]
)
def test_a_sync_waits_for_what_it_names_and_no_more(sync, woken_us):
    x, y = [Launch("a", "x"), Record("first", "x"), Launch("a", "x")], [Launch("a", "y"), Launch("b", "y")]
    assert time_us(program(*x, *y, sync, Host("100 us"))) == woken_us + 100


def test_a_readback_is_a_copy_behind_the_kernel_and_a_wait_for_it():
    workload = program(Repeat(10, [A, Readback(1000, pinned=True)]))
    found = causes(workload, launch_call=4, copy_call=2, copy_handover=5, d2h_setup=2, sync_latency=3)
    assert found == {"driver": 40, "kernels": 100, "gaps": 50, "copies": 10 * (2 + 1), "waiting": 30}


def test_a_pageable_readback_costs_the_drivers_staging_too():
    pinned, pageable = (time_us(program(A, Readback(1000, one)), pageable_call=6) for one in (True, False))
    assert (pinned, pageable) == (10 + 1, 10 + 1 + 1 + 6)


def test_host_work_overlaps_the_kernel_unless_a_sync_comes_between():
    assert time_us(program(Repeat(5, [A, Host("8 us"), Sync("main")]))) == 5 * 10
    assert causes(program(Repeat(5, [A, Sync("main"), Host("8 us")]))) == {"kernels": 50, "host_work": 40}


def test_work_that_issues_a_call_counts_as_python_in_a_python_program():
    workload = program(Host("3 us"), Host("5 us", issuing=True), A, launcher="torch")
    assert causes(workload) == {"host_work": 3, "python": 5, "kernels": 10}


def test_only_what_the_end_waits_for_is_on_the_critical_path():
    spans = simulate(program(B, Launch("a", "x")), toy_card(launch_call=1), record=True).spans
    assert [(one.kind, one.name) for one in spans if one.critical] == [("call", "b"), ("kernel", "b")]
