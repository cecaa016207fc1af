"""Graphs, WHILE nodes, dependent launch and grid barriers. Times are µs; `a` runs for 10 and `b` for 20."""

from dataclasses import replace

import pytest

from gpusim import Graph, Host, Kernel, Launch, Memset, NotPossible, Record, Repeat, Wait
from gpusim.engine import simulate
from tests.toy_card import causes, kernel, program, time_us, timeline, toy_card

A, B = Launch("a"), Launch("b")


def test_a_graph_is_one_call_and_its_kernels_follow_at_the_graphs_own_pace():
    card = {
        "launch_call": 50,
        "kernel_gap": 5,
        "graph_call": 3,
        "graph_call_per_node": 0.5,
        "graph_kernel": 1,
    }
    # The call ends at 3 + 2 × 0.5.
    assert timeline(program(Graph([A, B])), **card) == [("a", 4 + 1, 15), ("b", 15 + 1, 36)]


def test_a_kernels_turn_in_a_graph_may_be_shorter_than_an_empty_kernel():
    assert time_us(program(Graph([Repeat(100, [A])])), empty_kernel=1, graph_kernel=0.5) == 100 * 10.5


def test_queued_graphs_have_a_gap_between_them():
    found = causes(program(Repeat(100, [Graph([A, A])])), graph_call=3, graph_gap=2)
    assert found == {"driver": 3, "kernels": 100 * 20, "gaps": 99 * 2}


def test_a_graphs_branches_fork_and_join():
    steps = [A, Record("fork"), Wait("fork", "x"), Launch("b", "x"), Record("join", "x"), A, Wait("join"), A]
    found = timeline(program(Graph(steps)), graph_branch=1)
    assert found == [("a", 0, 10), ("a", 10, 20), ("b", 10 + 1, 31), ("a", 31 + 1, 42)]


def test_building_a_graph_is_reported_apart_and_once():
    run = simulate(program(Repeat(7, [Graph([A, A, A])])), toy_card(graph_build=50, graph_build_per_node=10))
    assert (run.time_us, run.one_off_us) == (7 * 30, 50 + 3 * 10)


def test_a_while_node_needs_one_call_and_pays_for_a_condition_kernel_in_every_iteration():
    found = causes(
        program(Repeat(1000, [A, B], on="graph")),
        graph_call=3,
        launch_call=50,
        graph_kernel=1,
        while_iteration=4,
    )
    assert found == {"driver": 3, "kernels": 1000 * 30, "gaps": 1000 * 3 * 1 + 999 * 4}


def test_the_host_is_free_while_the_card_loops():
    assert time_us(program(Repeat(1000, [A], on="graph"), Host("9 ms"))) == 1000 * 10


def test_while_nodes_nest():
    workload = program(Repeat(100, [A, Repeat(1000, [B], on="graph")], on="graph"))
    assert time_us(workload, while_iteration=1) == 100 * (10 + 1000 * (20 + 1)) + 99 * 1


def test_a_dependent_launch_replaces_the_gap_and_the_fixed_part_by_its_own_turn():
    card = {"kernel_gap": 2, "empty_kernel": 1, "dependent_kernel": 0.5}
    assert time_us(program(A, Repeat(100, [A])), **card) == 11 + 100 * (2 + 1 + 10)
    assert time_us(program(A, Repeat(100, [Launch("a", dependent=True)])), **card) == 11 + 100 * (0.5 + 10)


def test_a_memset_costs_more_than_a_kernel_only_after_a_kernel_in_a_plain_graph():
    card = {"graph_kernel": 1, "graph_memset": 3}
    assert time_us(program(Graph([Memset(0), A])), **card) == 1 + 11
    assert time_us(program(Graph([A, Memset(0), A])), **card) == 11 + 3 + 11
    assert time_us(program(Repeat(1, [A, Memset(0), A], on="graph")), **card) == 11 + 1 + 11 + 1


def test_a_dependent_launch_does_not_help_a_slow_host():
    workload = program(Repeat(100, [Launch("a", dependent=True)]))
    assert time_us(workload, launch_call=30, dependent_call=30, kernel_gap=2) == 100 * 30 + 10


def persistent(grid, passes=1, launcher="cuda"):
    whole = Kernel(grid=grid, stages=["a", "b"], joined="barrier", passes=passes)
    return program(Launch("whole"), launcher=launcher, whole=whole, a=kernel(10, 8), b=kernel(20, 8))


def test_a_grid_barrier_takes_the_place_of_each_kernel_boundary():
    found = causes(persistent(8, passes=50), barrier=2, empty_kernel=1, kernel_gap=9)
    assert found == {"kernels": 1 + 50 * (10 + 20), "gaps": (2 * 50 - 1) * 2}


def test_numba_has_a_barrier_of_its_own():
    assert time_us(persistent(8, launcher="numba"), barrier=2, numba_barrier=5) == 10 + 5 + 20


def test_a_barrier_among_more_blocks_takes_longer():
    few, many = (causes(persistent(grid), barrier=2, barrier_per_block=1)["gaps"] for grid in (2, 8))
    assert 2 < few < many


def test_a_grid_smaller_than_its_stages_strides_over_their_work():
    assert time_us(persistent(2)) == 8 / 2 * (10 + 20)


def test_a_grid_barrier_needs_every_block_on_the_card():
    with pytest.raises(NotPossible, match="needs all 9 blocks on the card at once, but the toy holds 8"):
        time_us(persistent(9))


@pytest.mark.parametrize(
    ("workload", "lacking"),
    [
        (program(Graph([A])), "graphs"),
        (program(Repeat(2, [A], on="graph")), "conditional graph nodes"),
        (program(Repeat(2, [A], on="device")), "launches from the device"),
        (program(A, Launch("a", dependent=True)), "programmatic dependent launch"),
        (persistent(8), "cooperative launches"),
    ],
)
def test_a_card_without_the_feature_says_so(workload, lacking):
    with pytest.raises(NotPossible, match=f"the toy profile has no {lacking}"):
        simulate(workload, replace(toy_card(), features=()))


def test_a_chain_of_kernels_takes_the_same_time_in_one_event_as_node_by_node():
    workload = program(Repeat(3, [Graph([A, Launch("wide"), A, B])]), wide=kernel(7, grid=9))
    card = toy_card(graph_call=3, graph_kernel=1, graph_gap=2)
    at_once, recorded = simulate(workload, card, skip=False), simulate(workload, card, record=True)
    assert at_once.time_us == 3 + 3 * (10 + 2 * 7 + 10 + 20 + 4) + 2 * 2
    assert at_once == replace(recorded, spans=())


@pytest.mark.parametrize("count", [3, 12])
def test_a_fork_after_a_join_waits_for_the_slowest_branch(count):
    def branch(name, launch):
        return [Wait("fork", name), Launch(launch, name), Record(name, name), Wait(name)]

    forked = [step for number in range(count) for step in branch(f"s{number}", "b" if number == 1 else "a")]
    workload = program(Graph([Repeat(3, [Record("fork"), *forked])]))
    # The call pays for each kernel's node, and each round after the first for its edges.
    card = {"sm_count": 16, "graph_call_per_node": 1, "graph_branch": 2}
    assert time_us(workload, **card) == 3 * count + 3 * 20 + 2 * 2
