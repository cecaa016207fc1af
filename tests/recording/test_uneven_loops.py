"""From the trips that were counted in a kernel's launches to its uneven loop."""

import numpy as np
import pytest
from msgspec.structs import replace

import gpusim
from gpusim import Child, Kernel, Launch, Workload
from gpusim.importers.scripts.conversion import import_observation
from gpusim.importers.scripts.kernel_facts import LaunchFacts, LoopFacts, Trips
from gpusim.importers.scripts.outline import outline
from gpusim.importers.scripts.sampling import choose_launches
from gpusim.importers.scripts.uneven_loops import with_uneven_loop
from gpusim.workload import ItemLoop, Items
from tests.recording import saved

KERNEL = Kernel(grid=1, block=(2, 2), duration="100 us")


def loop(counts, items="summed", **fields):
    fields = {"instructions": 10, "loads": 2, **fields}
    return LoopFacts(Trips.of(np.array(counts)), "/home/app.py", 33, items=items, **fields)


def found(*launches, instructions=0):
    return with_uneven_loop(
        KERNEL, [LaunchFacts(0, loops=loops, instructions=instructions) for loops in launches]
    )


def test_an_item_holds_its_inner_loops():
    kernel = found([loop([90, 4, 6, 0]), loop([200, 50, 50, 0], inside=0, instructions=5, loads=1)])
    assert (kernel.items, kernel.grid, kernel.block) == (Items([90, 4, 6, 0]), None, 4)
    assert kernel.loop == ItemLoop("app.py:33", "summed", instructions=10 + 3 * 5, fetches=2 + 3)


def test_short_loops_and_minor_loops_are_left_alone():
    assert found([loop([12, 1, 1, 1])]) == found([loop([90, 4, 6, 0])], instructions=5000) == KERNEL


def test_an_even_loop_counts_only_where_it_leaves_the_card_idle_for_long():
    def items(threads=4, kind="summed", **fields):
        launch = LaunchFacts(0, loops=[loop([100] * threads, kind)], instructions=1100)
        return with_uneven_loop(replace(KERNEL, **fields), [launch]).items

    assert items() == Items([100] * 4)
    assert [items(20_000), items(duration="5 us"), items(shared_memory=64), items(kind="unknown")] == [
        None
    ] * 4


def test_the_answer_says_that_an_even_loop_has_few_threads():
    kernel = found([loop([100] * 4)])
    said = str(gpusim.compare(Workload(kernels={"k": kernel}, steps=[Launch("k")]), profile="h100"))
    assert "has few threads: each runs 100 iterations" in " ".join(said.split())


def test_the_levels_of_a_search_are_joined_and_stand_for_a_share_of_the_launches():
    levels = [0, 900, 0, 0], [60, 0, 40, 0], [0, 0, 0, 0], [0, 0, 0, 24]
    kernel = found(*([loop(counts)] for counts in levels))
    assert (kernel.items, kernel.loop.varies, kernel.loop.active) == (Items([60, 900, 40, 24]), True, 1 / 4)


def test_launches_whose_grids_differ_are_joined_in_the_largest():
    kernel = found([loop([90, 2, 2, 2])], [loop([2, 4, 2, 2, 1, 1, 0, 0])])
    assert (kernel.items, kernel.loop.active) == (Items([90, 4, 2, 2, 1, 1, 0, 0]), (96 + 12) / 2 / 100)


def test_dependent_items_are_described_but_not_listed():
    kernel = found([loop([90, 4, 6, 0], "dependent", reason="z is carried")])
    assert kernel.items is None
    assert (kernel.loop.longest, kernel.loop.typical, kernel.loop.reason) == (90, 6, "z is carried")


def test_a_loop_that_only_ends_early_can_be_shared_but_is_never_checked():
    reason = "an item decides at line 35 whether the loop goes on"
    kernel = found([loop([900, 4, 6, 0], "dependent", reason=reason)])
    after = gpusim.predict(Workload(kernels={"k": kernel}, steps=[Launch("k")]), "spread", profile="h100")
    (condition,) = (one for one in after.conditions if one.silent)
    assert "drop the items after the one that ends it" in condition.text


@pytest.mark.parametrize(("trips", "is_listed"), [(15, False), (16, True)])
def test_an_even_loop_of_few_threads_must_fill_half_a_warp(trips, is_listed):
    assert (found([loop([trips] * 4)]).items is not None) == is_listed


def test_the_loop_inside_a_short_grid_stride_loop_is_the_uneven_one():
    rows = loop([900, 4, 6, 0], inside=0)
    assert found([loop([2, 2, 2, 1], "independent"), rows]).items == Items([900, 4, 6, 0])
    assert found([loop([2, 2, 2, 1], "dependent"), rows]) == KERNEL


def imported(name):
    return import_observation(saved.observation(name), gpusim.load_profile("h100")).workload


def test_every_level_of_a_real_search_is_watched_and_together_they_cover_the_graph():
    observation = saved.observation("frontier")
    parts = outline(observation, gpusim.load_profile("h100")).parts
    assert sorted(choose_launches(parts, observation.watch)) == list(range(8))
    expand = imported("frontier").kernels["expand"]
    assert (expand.items.counts.max(), expand.loop.active) == (8000, 1 / 8)


def test_counted_children_take_the_place_of_unseen_work_and_can_be_taken_out():
    workload = imported("curves")
    assert list(workload.kernels) == ["curves", "points"]
    assert workload.kernels["curves"].children == (Child("points", 1024, "null"),)
    assert "(host-children" in " ".join(str(gpusim.compare(workload, profile="h100")).split())
