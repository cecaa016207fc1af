"""What each loop rewrite makes of a program. The toy card holds 8 blocks of 1024 threads."""

import pytest

from gpusim import Copy, Graph, Host, Kernel, Launch, Memset, Readback, Record, Repeat, Sync, Wait, Workload
from gpusim.rewrites import apply
from tests.toy_card import kernel, program, time_us, toy_card

A, B, TEST, SYNC = Launch("a"), Launch("b"), Readback(4, pinned=True), Sync("main")
UP = Copy("h2d", 1000, pinned=True)
SOLVER = program(Repeat(100, [A, B, TEST]))


def rewritten(workload, *rewrites):
    return apply(workload, rewrites, toy_card())


def steps(workload, *rewrites):
    return list(rewritten(workload, *rewrites).workload.steps)


def test_fewer_syncs_tests_in_every_nth_iteration_and_so_runs_on_to_the_next_test():
    found = rewritten(SOLVER, "fewer-syncs:every=8")
    assert found.workload.steps == (Repeat(13, [Repeat(7, [A, B]), A, B, TEST]),)
    assert found.assumptions == (
        "the readback only tests convergence, and up to 7 further iterations do no harm",
        "the loop runs 104 iterations instead of 100",
    )


def test_fewer_plain_syncs_keep_the_iterations_left_over():
    assert steps(program(Repeat(20, [A, SYNC])), "fewer-syncs:every=8") == [
        Repeat(2, [Repeat(7, [A]), A, SYNC]),
        Repeat(4, [A]),
    ]


def test_fewer_syncs_with_zero_keeps_no_wait_and_says_that_the_count_must_be_known():
    found = rewritten(SOLVER, "fewer-syncs:every=0")
    assert found.workload.steps == (Repeat(100, [A, B]),)
    assert found.assumptions == ("the iteration count is known, and nothing needs the readback",)


def test_host_work_that_only_issues_a_wait_goes_with_it():
    workload = program(Repeat(5, [Host("1 us", True), A, Host("2 us"), Host("3 us", True), SYNC]))
    assert steps(workload, "fewer-syncs:every=0") == [Repeat(5, [Host("1 us", True), A, Host("2 us")])]


def test_a_loop_rewrite_takes_the_innermost_loop_with_a_test_or_else_the_outermost():
    assert steps(program(Repeat(3, [Repeat(5, [A, TEST]), B, SYNC])), "graph-while") == [
        Repeat(3, [Repeat(5, [A], on="graph"), SYNC, B, SYNC])
    ]
    assert steps(program(Repeat(3, [Repeat(5, [A]), B, SYNC])), "graph-while") == [
        Repeat(3, [Repeat(5, [A]), B], on="graph"),
        SYNC,
    ]


def test_a_short_inner_loop_is_rewritten_as_its_iterations_written_out_are():
    for rewrite in ("graph", "graph-while", "fuse", "persistent"):
        looped, flat = (
            time_us(rewritten(program(Repeat(50, body)), rewrite).workload, graph_call=200, launch_call=30)
            for body in ([Repeat(12, [A])], [A] * 12)
        )
        assert looped == flat, rewrite


def test_testing_less_often_does_not_change_which_loop_graph_captures():
    found = steps(program(Repeat(7, [Repeat(30, [A]), TEST])), "fewer-syncs:every=10", "graph")
    assert found == [Repeat(1, [Graph([Repeat(9, [Repeat(30, [A])]), Repeat(30, [A])]), TEST])]


def test_graph_captures_each_stretch_between_waits():
    workload = program(Repeat(9, [UP, A, TEST, B, B, SYNC]))
    assert steps(workload, "graph") == [Repeat(9, [Graph([UP, A]), TEST, Graph([B, B]), SYNC])]


def test_graph_drops_issuing_host_work_keeps_other_host_work_and_adds_the_overhead():
    workload = program(Repeat(9, [Host("1 us"), Host("2 us", True), A, Host("3 us", True), B, Host("4 us")]))
    assert steps(workload, "graph:overhead=5us") == [
        Repeat(9, [Host("1 us"), Host("5us"), Graph([A, B]), Host("4 us")])
    ]


def test_graph_unrolls_and_gives_the_iterations_left_over_a_graph_of_their_own():
    assert steps(program(Repeat(23, [A])), "graph:unroll=10") == [
        Repeat(2, [Graph([Repeat(10, [A])])]),
        Graph([Repeat(3, [A])]),
    ]


def test_unrolling_past_a_readback_tests_once_a_graph_and_says_so():
    found = rewritten(SOLVER, "graph:unroll=10")
    assert found.workload.steps == (Repeat(10, [Graph([Repeat(9, [A, B]), A, B]), TEST]),)
    assert "the host waits only once in 10 iterations" in found.assumptions
    assert steps(SOLVER, "fewer-syncs:every=10", "graph:unroll=10") == list(found.workload.steps)


def test_graph_leaves_a_pageable_copy_outside_and_captures_a_program_with_no_loop():
    assert steps(program(A, B, Copy("h2d", 8), A), "graph") == [Graph([A, B]), Copy("h2d", 8), Graph([A])]


def test_graph_leaves_a_loops_setup_alone_except_in_a_step_of_a_pytorch_model():
    around = [B, B, Repeat(9, [A]), B]
    assert steps(program(*around), "graph") == [B, B, Repeat(9, [Graph([A])]), B]
    traced = Workload(profiled=True, launcher="torch", kernels=SOLVER.kernels, steps=around)
    assert steps(traced, "graph") == [Graph([B, B]), Repeat(9, [Graph([A])]), Graph([B])]


def test_graph_keeps_streams_as_branches():
    body = [A, Record("e"), Wait("e", "x"), Launch("b", "x"), A]
    workload = program(Repeat(9, [*body, Sync("device")]))
    assert steps(workload, "graph") == [Repeat(9, [Graph(body), Sync("device")])]
    assert time_us(rewritten(workload, "graph").workload) == 9 * (10 + 20)


@pytest.mark.parametrize(("rewrite", "on"), [("graph-while", "graph"), ("device-loop", "device")])
def test_a_loop_moves_to_the_card_and_the_host_waits_once(rewrite, on):
    assert steps(SOLVER, rewrite) == [Repeat(100, [A, B], on=on), SYNC]


def test_a_device_loop_turns_a_memset_into_a_kernel():
    found = rewritten(program(Repeat(9, [Memset(8192), A])), "device-loop").workload
    assert found.steps == (Repeat(9, [Launch("memset", changes=[]), A], on="device"),)
    assert found.kernels["memset"].bytes_written == 8192


def test_a_device_loop_with_a_long_body_raises_the_pool_and_says_so():
    found = rewritten(program(Repeat(2, [Repeat(3000, [A]), TEST])), "device-loop")
    assert found.workload.pending_launch_limit == 4096
    assert "raise the pending launch limit to 4,096" in found.changes[0]
    assert time_us(found.workload) == 2 * 3000 * 10


def test_persistent_is_one_kernel_with_the_largest_grid_and_barriers():
    found = rewritten(program(Repeat(100, [A, B, TEST]), b=kernel(20, grid=6)), "persistent").workload
    assert found.steps == (Launch("persistent"), SYNC)
    assert found.kernels["persistent"] == Kernel(grid=6, stages=["a", "b"], joined="barrier", passes=100)


def test_persistent_is_cut_to_what_fits_with_the_largest_stages_registers_and_so_can_lose():
    # b's registers leave room for 4 blocks, so a's 8 take two rounds instead of one wave.
    workload = program(Repeat(100, [A, B]), a=kernel(10, grid=8), b=kernel(20, registers=64))
    found = rewritten(workload, "persistent")
    assert (
        "only 4 blocks of 1,024 threads can be resident, so they do the work of 8 in a grid-stride loop"
        in found.assumptions
    )
    assert (time_us(workload), time_us(found.workload)) == (100 * (10 + 20), 100 * (2 * 10 + 20))


def test_a_loop_that_cannot_move_stays_while_another_moves():
    held = Repeat(5, [A, Host("1 ms"), TEST])
    found = rewritten(program(held, Repeat(7, [B, TEST])), "graph-while")
    assert found.workload.steps == (held, Repeat(7, [B], on="graph"), SYNC)
    assert found.changes[0].endswith("leave the loop of 5 iterations unchanged")


def test_a_little_host_work_in_a_trace_is_taken_for_the_loops_test():
    traced = Workload(profiled=True, kernels=SOLVER.kernels, steps=[Repeat(9, [A, TEST, Host("5 us")])])
    found = rewritten(traced, "graph-while")
    assert found.workload.steps == (Repeat(9, [A], on="graph"), SYNC)
    assert any("only the loop's test" in text for text in found.assumptions)


def test_dependent_launch_marks_the_kernels_that_directly_follow_a_kernel():
    overlapping_a, overlapping_b = Launch("a", dependent=True), Launch("b", dependent=True)
    assert steps(SOLVER, "dependent-launch") == [Repeat(100, [A, overlapping_b, TEST])]
    assert steps(program(Repeat(9, [A])), "dependent-launch") == [Repeat(9, [overlapping_a])]
    assert steps(program(A, UP, A, B), "dependent-launch") == [A, UP, A, overlapping_b]


def test_streams_deals_independent_iterations_round_robin():
    workload = program(Repeat(7, [A], independent=True))
    found = rewritten(workload, "streams:count=3").workload
    assert found.steps == (Repeat(2, [A, Launch("a", "main #1"), Launch("a", "main #2")]), A)
    assert time_us(found) == 3 * 10


def test_the_new_streams_start_after_earlier_work_and_later_work_waits_for_them():
    workload = program(B, Repeat(8, [A], independent=True), B)
    assert time_us(rewritten(workload, "streams:count=4").workload) == 20 + 8 / 4 * 10 + 20


def test_streams_gain_nothing_until_the_loops_sync_goes():
    workload = program(Repeat(8, [A, SYNC], independent=True))
    found = rewritten(workload, "streams:count=4")
    assert time_us(found.workload) == 8 * 10
    assert "the loop's waits stay, and hold the other streams back" in found.assumptions
    assert time_us(rewritten(workload, "fewer-syncs:every=0", "streams:count=4").workload) == 2 * 10


def test_a_readback_stays_as_it_is_after_a_graph():
    assert steps(program(Repeat(9, [A, Readback(8)])), "graph") == [Repeat(9, [Graph([A]), Readback(8)])]
