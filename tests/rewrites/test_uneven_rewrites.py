"""The rewrites of an uneven loop, and the choice among them."""

import numpy as np
import pytest
from msgspec.structs import replace

import gpusim
from gpusim import Child, Graph, Kernel, Launch, Offload, Readback, Repeat, Workload
from gpusim.errors import GpusimError, NotPossible
from gpusim.rewrites import apply
from gpusim.workload import Arguments, ItemLoop, Need, Share
from gpusim.workload.steps import walk
from tests.toy_card import kernel, program, time_us, toy_card

FORMS = ["spread:over=warp", "spread:over=block", "work-list", "flatten", "device-children:stream=null"]
SUMMED = ItemLoop("app.py:33", "summed", instructions=19, fetches=2)
SKEWED = np.minimum(4 / ((np.arange(20_000) * 7919 % 20_000 + 0.5) / 20_000), 50_000).astype(int)


def rows(items=(5000, 3, 3), loop=SUMMED, **fields):
    duration = f"{2 + 0.075 * max(items)} us"
    return Kernel(
        block=256, items=items, duration=duration, loop=loop, arguments=Arguments(arrays=4), **fields
    )


def rewritten(text, *steps, **kernels):
    return apply(program(*(steps or [Launch("rows")]), **kernels), text.split(" + "), toy_card())


@pytest.mark.parametrize("text", FORMS)
def test_a_form_is_faster_and_is_saved_whole(text, tmp_path):
    found = rewritten(text, rows=rows())
    assert time_us(found.workload) < 377 / 20
    assert [one.status for one in found.conditions] == ["holds"] and found.at == ("app.py:33",)
    gpusim.save(found.workload, tmp_path / "form.toml")
    assert gpusim.load(tmp_path / "form.toml").kernels == found.workload.kernels


@pytest.mark.parametrize("text", FORMS)
def test_a_search_for_the_best_item_is_shared_out_with_its_ties_broken_in_order(text):
    workload = program(
        Launch("rows"), rows=rows(loop=ItemLoop("app.py:33", "best", instructions=19, fetches=2))
    )
    found = gpusim.predict(workload, text, profile=toy_card())
    assert found.safety == "checked" and "break ties between threads by the items' order" in found.changes[0]


@pytest.mark.parametrize("text", FORMS)
def test_dependent_items_cannot_be_shared_out(text):
    loop = ItemLoop("app.py:33", "dependent", "z is carried", longest=900, typical=4)
    with pytest.raises(
        NotPossible, match=r"the loop at app\.py:33 in rows depend on each other: z is carried"
    ):
        rewritten(text, rows=kernel(10, loop=loop))


def test_what_could_not_be_checked_is_a_condition():
    unsure = rows(loop=ItemLoop(reason="it calls f"), shared_memory=128)
    order, memory = rewritten("spread", rows=unsure).conditions
    assert (order.status, order.silent, memory.status) == ("unknown", True, "unknown")
    assert "it calls f" in order.text and "shared memory" in memory.text


def test_a_loop_is_shared_out_only_once():
    with pytest.raises(NotPossible, match="already shared"):
        rewritten("spread + flatten", rows=rows())


def test_later_kernels_need_all_of_a_work_lists_grids():
    steps = Launch("rows", needs=()), Launch("a", needs=[Need("rows", "thread", "y")])
    launches = rewritten("work-list", *steps, rows=rows()).workload.steps
    assert [one.kernel for one in launches] == ["rows clear", "rows", "rows pieces", "a"]
    assert Need("rows pieces", "grid", "y") in launches[3].needs and Need("rows", "grid") in launches[2].needs


def test_a_recorded_launch_cost_follows_the_arguments():
    workload = program(Launch("rows"), launcher="numba", rows=rows(launch_cost="40 us"))
    kernels = apply(workload, ["work-list"], toy_card(numba_array=5)).workload.kernels
    costs = [float(kernels[name].launch_cost.split()[0]) for name in ("rows clear", "rows", "rows pieces")]
    assert costs == [25, 50, 50]


def test_children_may_be_in_a_graph_but_not_in_a_while_body():
    assert rewritten("device-children + graph", Repeat(9, [Launch("rows")]), rows=rows()).changes
    for text in ("device-children + graph-while", "graph-while + device-children"):
        with pytest.raises(NotPossible, match="conditional node"):
            rewritten(text, Repeat(9, [Launch("rows")]), rows=rows())


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"share": Share("pieces")}, "needs a grid"),
        ({"share": Share("group", 48)}, "no multiple of 48"),
        ({"share": Share("short", 2)}, "threads only goes with"),
        ({"share": Share("group"), "offload": Offload(1)}, "cannot go with offload"),
        ({"offload": Offload(1, stream="tail")}, "stream"),
    ],
)
def test_a_form_that_cannot_be_is_refused(fields, cause):
    with pytest.raises(GpusimError, match=cause):
        program(Launch("rows"), rows=rows(**fields))


def grids(workload):
    return [
        workload.kernels[step.kernel].blocks if isinstance(step, Launch) else "read"
        for step in workload.steps
    ]


def test_the_host_launches_each_generation_and_reads_the_sizes_that_vary():
    node = kernel(1, 2, children=[Child("node", 3, depth=2)])
    assert grids(rewritten("host-children", Launch("node"), node=node).workload)[:5] == [
        2,
        "read",
        6,
        "read",
        18,
    ]


def test_a_child_for_each_thread_needs_no_readback():
    parent = kernel(1, 4, 64, children=[Child("a", 256, "null")])
    found = rewritten("host-children", Launch("parent"), parent=parent).workload
    assert grids(found) == [4, 256] and not any(one.children for one in found.kernels.values())


def test_a_parents_duration_loses_its_launch_calls():
    parent = Kernel(grid=1, block=100, duration="50 us", children=[Child("a", 100)])
    card = toy_card(device_launch_call=7, device_launch_rate=0.3)
    found = apply(program(Launch("parent"), parent=parent), ["host-children"], card).workload
    assert float(found.kernels["parent"].duration.split()[0]) == 50 - 7 - 30


def test_sizes_cannot_be_read_inside_a_graph():
    with pytest.raises(NotPossible, match="cannot inside a graph"):
        rewritten("host-children", Graph([Launch("parent")]), parent=kernel(1, children=[Child("a", 5)]))


def test_offloaded_loops_go_on_a_list():
    found = rewritten("device-children:threshold=64 + host-children", rows=rows()).workload
    assert found.kernels["rows pieces"].share == Share("pieces", threshold=64)
    assert not any(one.offload for one in found.kernels.values())


def solver(items):
    test = Readback(8, use="convergence")
    loop = Repeat(100, [Launch("rows", needs=(), changes=()), test])
    return Workload(launcher="numba", kernels={"rows": rows(items)}, steps=[loop])


def test_the_best_kernel_meets_the_best_loop_and_a_simpler_form_beats_children():
    found = gpusim.compare(solver(SKEWED), profile="h100")
    best = next(row for row in found.rewrites if row.name == found.recommended)
    assert best.rewrite[0].startswith(("work-list", "spread")) and "graph" in best.name
    assert best.time_us < 0.7 * min(
        row.time_us for row in found.rewrites if row.time_us and len(row.rewrite) == 1
    )
    assert any(isinstance(step, Graph | Repeat) for step in walk(best.prediction.workload.steps))
    assert "The loop at app.py:33 in rows is uneven" in str(found)
    (loop,) = found.to_dict()["uneven_loops"]
    assert (loop["longest"], loop["typical"]) == (50_000, 7) and 0.99 < loop["idle"] < 1


def test_where_every_row_is_short_no_form_is_recommended():
    workload = solver(np.arange(500_000) % 12)
    workload = replace(workload, kernels={"rows": replace(workload.kernels["rows"], duration="20 us")})
    found = gpusim.compare(workload, profile="h100")
    assert not any(word in (found.recommended or "") for word in ("spread", "list", "flatten", "children"))


def test_fusing_an_uneven_kernel_does_not_shorten_its_loop():
    # Ten blocks take two waves on the toy card, in the first of which lies the giant.
    uneven = Kernel(block=1024, items=[100] + [0] * 10_239, item_time="1 us")
    found = rewritten("fuse", Launch("rows"), Launch("a"), rows=uneven, a=kernel(10, 10))
    assert len(found.workload.steps) == 1 and time_us(found.workload) == 100 + 2 * 10


def test_taking_children_out_leaves_none_of_their_unexplained_time():
    parent = kernel(1, 64, 64, children=[Child("a", 4096)])
    workload = program(Launch("parent"), limit=8192, parent=parent)
    alone, anchored = (
        gpusim.predict(workload, ["host-children"], measured=measured, profile="h100")
        for measured in (None, "5 ms")
    )
    assert anchored.time_us == pytest.approx(alone.time_us, rel=0.5)
