"""Which row `compare` recommends, and what it says of time that nothing explains. `a` runs for 10 µs."""

import pytest
from msgspec.structs import replace
from pytest import approx

import gpusim
from gpusim import Change, Host, Kernel, Launch, Readback, Repeat, Sync, Workload
from gpusim.analysis.predictor import Predictor
from gpusim.analysis.ranking import rank
from gpusim.rewrites import REWRITES
from tests.toy_card import kernel, program, toy_card

A, KNOWN = Launch("a"), Launch("a", changes=[])
COSTS = {"launch_call": 40, "sync_latency": 10, "graph_call": 5}


def compare(workload, *others, only=None, measured=None, **card):
    without = [name for name in REWRITES if name not in only] if only else ()
    return gpusim.compare(
        workload, *others, profile=toy_card(**COSTS | card), without=without, measured=measured
    )


def rows(found):
    return {row.name: row for row in found.rewrites}


def test_heat_gets_a_checked_row_and_its_stencil_is_never_fused():
    found = gpusim.compare("heat")
    assert rows(found)[found.recommended].safety == "checked"
    assert [row.verdict for row in found.rewrites if "fuse" in row.rewrite] == ["not possible"]
    as_json = found.to_dict()
    first = as_json["rewrites"][0]
    assert (as_json["recommended"], first["safety"]) == (found.recommended, "checked")
    assert {one["status"] for one in first["conditions"]} == {"holds"}


@pytest.mark.parametrize(("graph_gap", "expected"), [(0.3, "graph"), (3, "persistent")])
def test_more_work_is_recommended_only_for_a_clearly_larger_gain(graph_gap, expected):
    workload = program(Repeat(100, [KNOWN] * 8))
    found = compare(workload, only=["graph", "persistent"], graph_kernel=graph_gap)
    assert (found.rewrites[0].name, found.recommended) == ("persistent", expected)


def test_a_larger_gain_for_more_work_must_also_be_sure():
    workload = replace(program(Repeat(100, [KNOWN] * 8)), observed=True)
    found = compare(workload, only=["graph", "persistent"], graph_kernel=3, overlap_error=0.4)
    assert (found.rewrites[0].name, found.recommended) == ("persistent", "graph")
    assert "is more work, and its time is less certain" in found.why


def test_a_row_that_may_give_wrong_results_loses_to_a_slower_one_that_cannot():
    def choice(use):
        workload = program(Repeat(100, [KNOWN, Readback(0, pinned=True, use=use)]))
        return compare(workload, only=["graph", "fewer-syncs"])

    assert "fewer-syncs" in choice("convergence").recommended
    assert choice(None).recommended == "graph"
    assert "is correct only if the readback only tests convergence" in choice(None).why


def test_leaving_it_as_it_is_is_an_answer():
    found = compare(program(Repeat(100, [KNOWN, Readback(0, pinned=True)]), a=kernel(1000)))
    assert found.rewrites[0].verdict == "faster"
    assert (found.recommended, found.why) == (None, "No rewrite can be counted on to gain more than 10%.")


def test_testing_less_often_does_not_pay_in_a_short_loop():
    workload = program(Repeat(7, [KNOWN, Readback(0, pinned=True, use="convergence")]), a=kernel(1000))
    assert rows(compare(workload))["fewer-syncs:every=10"].speedup == approx(0.7, rel=0.05)


def test_capturing_pays_for_each_python_launch_and_each_order_of_the_buffers():
    def one_off_us(*changes):
        workload = program(Repeat(100, [Launch("a", changes=changes)] * 3), launcher="numba")
        return rows(compare(workload, numba_launch=20, graph_build=100, graph_build_per_node=2))[
            "graph"
        ].one_off_us

    assert one_off_us() == 100 + 3 * (2 + 20)
    assert one_off_us(Change("swap")) == 2 * one_off_us()


def test_a_script_is_not_told_to_build_a_graph_that_its_run_does_not_repay():
    workload = program(Repeat(10, [KNOWN]))
    assert compare(workload, only=["graph"], graph_build=1000).recommended == "graph"
    found = compare(replace(workload, observed=True), only=["graph"], graph_build=1000)
    assert found.recommended is None and "one run does not repay" in found.why


def test_children_are_also_tried_with_a_graph():
    uneven = Kernel(block=256, items=[5000] + [1] * 1000, item_time="0.1 us")
    found = compare(program(Repeat(100, [A, Launch("b")]), a=uneven, b=kernel(1)))
    assert [text.partition(":")[0] for text in rows(found)[found.recommended].rewrite] == [
        "device-children",
        "graph",
    ]


def test_unexplained_time_gets_both_readings_and_no_recommendation_turns_on_it():
    # The model has 40 µs a launch, and the measurement 400.
    found = compare(program(Repeat(100, [A] * 10)), only=["graph"], measured="400 ms")
    row = rows(found)["graph"]
    assert found.baseline.breakdown_us["unexplained"] == approx(360_000, rel=1e-3)
    assert (row.time_us, row.other_reading.time_us) == approx((370_000, 10_000), rel=2e-3)
    assert row.speedup_interval[1] == row.other_reading.speedup == approx(40, rel=2e-3)
    assert found.recommended is None
    assert "1.08 times as fast; if it is spent in each launch call, 39.9 times" in found.doubts[0]


def test_a_redesign_does_not_inherit_unexplained_time():
    found = compare(program(A), replace(program(A), name="flat"), measured="13 ms")
    assert rows(found)["flat"].time_us == 40 + 10 + 10
    assert "none of the first program's 12.9 ms of unexplained time" in rows(found)["flat"].assumptions[0]


def test_the_measurement_wins_over_a_launch_that_was_recorded_cold():
    recorded = replace(program(A, a=Kernel(grid=1, block=32, duration="5.2 ms")), profiled=True)
    assert compare(recorded, measured="4.5 ms").baseline.time_us == approx(4500, rel=2e-3)
    assert compare(recorded, measured="1 ms").baseline.time_us > 5000


def test_a_large_gain_that_is_unsure_is_no_close_call():
    workload = program(Repeat(100, [A, Launch("b")]))
    found = compare(workload, only=["graph"], launch_call=22, host_spread=0.4)
    assert (rows(found)["graph"].speedup, rows(found)["graph"].verdict) == (
        approx(1.47, abs=0.01),
        "uncertain",
    )


@pytest.mark.parametrize(
    ("recorded_us", "is_recommended"), [(4100, True), (3000, True), (10_000, False), (900, False)]
)
def test_no_gain_within_a_replays_error_is_recommended(recorded_us, is_recommended):
    # The replay takes 4,020 µs, and a graph 1,015.
    predictor = Predictor(program(Repeat(100, [A])), toy_card(**COSTS), replay_us=(recorded_us, 4020))
    found = rank(predictor, ruled_out=set(REWRITES) - {"graph"})
    assert (found.recommended == "graph") == is_recommended
    assert found.baseline.breakdown_us["unexplained"] == (5980 if recorded_us == 10_000 else 0)


def one_numba_kernel(duration):
    kernels = {"a": Kernel(grid=4, block=128, duration=duration)}
    workload = Workload(launcher="numba", observed=True, kernels=kernels, steps=[Repeat(2000, [KNOWN])])
    return gpusim.compare(workload, profile="h100")


def test_a_loop_of_one_numba_kernel_gets_a_graph_and_nothing_that_adds_little():
    found = one_numba_kernel("6 us")
    (text,) = rows(found)[found.recommended].rewrite
    assert text.startswith("graph")


def test_where_a_further_rewrite_adds_much_the_graph_is_named_as_the_first_step():
    found = one_numba_kernel("1.2 us")
    assert found.recommended.startswith("dependent-launch + graph") and "Start with graph" in found.why
    assert found.first_step.startswith("graph")
    assert f"First step {found.first_step}" in " ".join(str(found).split())


def test_fusing_and_dependent_launches_are_tried_together():
    kernels = {
        name: Kernel(grid=grid, block=128, duration="1.2 us")
        for name, grid in zip("abc", (4, 4, 8), strict=True)
    }
    body = [Launch(name, changes=[], uses=[], needs=[]) for name in kernels] * 4
    workload = Workload(launcher="numba", observed=True, kernels=kernels, steps=[Repeat(2000, body)])
    assert any(name.startswith("fuse + dependent-launch + graph") for name in rows(gpusim.compare(workload)))


def test_an_unsure_fastest_row_does_not_let_a_clearly_slower_one_in():
    """With caution, `persistent` is slower than the graph. The graph that tests less often is not."""
    body = [KNOWN, Readback(4, True, use="convergence")]
    workload = replace(program(Repeat(100, body), a=kernel(100)), observed=True)
    found = compare(workload, only=["graph", "fewer-syncs", "persistent"], overlap_error=0.5, launch_call=105)
    assert found.rewrites[0].name == "persistent" and found.recommended.endswith("every=10 + graph")


def test_a_studied_launcher_rewrite_is_less_sure_for_the_new_launchers_calls():
    workload = replace(program(Repeat(100, [KNOWN]), launcher="numba"), observed=True)
    sure, unsure = (
        gpusim.predict(
            workload, "launcher:to=cuda", profile=toy_card(**COSTS, launcher_error=error)
        ).interval_us
        for error in (0, 0.1)
    )
    assert unsure[0] < 0.9 * sure[0] and unsure[1] > 1.1 * sure[1]


def test_dependent_launches_and_barriers_are_less_sure_than_a_graph():
    found = rows(one_numba_kernel("6 us"))

    def width(start):
        low, high = next(row for name, row in found.items() if name.startswith(start)).interval_us
        return high / low

    assert width("graph:") < width("dependent-launch + graph") < 1.3 < 1.6 < width("persistent")


def test_of_two_rows_that_gain_alike_the_one_that_is_quicker_to_set_up_wins():
    workload = program(Repeat(8, [Repeat(100, [KNOWN]), Readback(4, True, use="output")]), launcher="numba")
    found = compare(workload, only=["graph"], numba_launch=200, graph_call=103)
    assert (found.rewrites[0].name, found.recommended) == ("graph", "graph:unroll=10")


def test_the_gain_from_dropping_some_recorded_calls_is_no_certainty():
    workload = replace(program(Repeat(100, [KNOWN, Host("60 us", True), Sync("main")])), observed=True)
    low, high = rows(compare(workload, host_error=0.15))["fewer-syncs:every=0"].speedup_interval
    assert high / low > 1.2


def test_the_floor_holds_neither_recorded_calls_nor_allocations_but_the_programs_own_work():
    readback = Readback(0, True, call_cost="100 us", return_cost="100 us")
    body = [Host("7 us"), Host("50 us", allocates=64), Host("50 us", True), KNOWN, readback]
    assert compare(program(Repeat(100, body))).floor_us == approx(100 * (7 + 10), rel=0.01)


def test_nothing_is_recommended_while_most_of_the_time_is_unexplained():
    found = compare(program(Repeat(100, [A] * 10)), only=["graph"], measured="100 ms")
    assert rows(found)["graph"].speedup > 1.4
    assert (found.recommended, found.why) == (
        None,
        "No gain can be counted on until that time is explained, since it may overlap the rest.",
    )
