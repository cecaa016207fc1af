"""Threads with uneven work, at 1 µs an item. The toy card holds 8 blocks of 1024 threads."""

import numpy as np
import pytest
from msgspec.structs import replace

from gpusim import Kernel, Launch, Offload
from gpusim.engine import simulate
from tests.toy_card import program, time_us, timeline, toy_card


def uneven(items, **fields):
    cost = {} if "duration" in fields else {"item_time": "1 us"}
    return program(Launch("rows"), rows=Kernel(block=1024, items=items, **cost, **fields))


def blocks(*longest):
    """A block for each number, in which one thread has that many items and the others one each."""
    counts = np.ones((len(longest), 1024), int)
    counts[:, 7] = longest
    return counts.ravel()


def test_a_block_takes_as_long_as_its_longest_thread():
    assert time_us(uneven([1, 50, 2, 0])) == 50


def test_a_grid_takes_as_long_as_its_slowest_block():
    assert time_us(uneven(blocks(10, 100, 10))) == 100


def test_short_blocks_pass_a_long_one():
    # While the first block holds a slot for 100, the other 7 slots get through 70 blocks of 10.
    assert time_us(uneven(blocks(100, *[10] * 70))) == 100
    assert time_us(uneven(blocks(100, *[10] * 71))) == 110


def test_a_long_block_at_the_end_runs_alone():
    assert time_us(uneven(blocks(*[10] * 16, 100))) == 2 * 10 + 100


def test_a_duration_sets_the_time_of_an_item():
    # 100 items in 300 µs are 3 µs each. With the long thread handed on, the next longest has 20.
    measured = uneven([100, 20], duration="300 us")
    assert time_us(measured) == 300
    handed = program(Launch("rows"), rows=measured.kernels["rows"].changed(offload=Offload(50)))
    assert time_us(handed) == pytest.approx(20 * 3)


def test_a_child_works_on_a_long_threads_items_in_parallel():
    # The parent keeps 4 items and makes one call. The child's 1000 threads fit the card, and do one item each.
    found = timeline(uneven([4, 1000], offload=Offload(100)), device_launch_call=7, child_latency=2)
    assert found == [("rows", 0, 4 + 7), ("rows child", 7 + 2, 7 + 2 + 1)]


def test_only_threads_above_the_threshold_hand_their_items_on():
    assert time_us(uneven([100, 101], offload=Offload(100))) == 100
    assert time_us(uneven([100, 101], offload=Offload(99))) == 1


def test_a_large_child_runs_in_waves_and_coarsening_saves_blocks():
    # 32,768 items are 4 waves of 8 × 1024 threads, or one wave with 4 items a thread. A block's own part is 2.
    plain, coarse = (uneven([32768], offload=Offload(0, 1024, coarsen)) for coarsen in (1, 4))
    assert time_us(plain, child_item=2) == 4 * (2 + 1)
    assert time_us(coarse, child_item=2) == 2 + 4 * 1


@pytest.mark.parametrize(("aggregate", "children"), [(None, 2048), ("warp", 64), ("block", 2), ("grid", 1)])
def test_aggregation_makes_one_child_of_many(aggregate, children):
    workload = uneven([10] * 2048, offload=Offload(5, aggregate=aggregate))
    assert simulate(workload, toy_card()).most_pending_launches == children


def test_a_child_for_every_thread_is_slower_than_none():
    # 2000 children at 1 µs of the device runtime each, for loops that take 10 µs as they are.
    assert time_us(uneven([10] * 2000), child_service=1) == 10
    assert time_us(uneven([10] * 2000, offload=Offload(0)), child_service=1) == pytest.approx(2000, rel=0.01)


def test_other_threads_scattered_loads_stay_when_the_longest_loop_goes():
    # Four threads load a word an item, at 100 ns each: the 300 items beside the longest loop are 30 of the 130 µs.
    rows = Kernel(block=32, items=[1000, 100, 100, 100], bytes_read=4 * 1300, duration="130 us")
    offloaded = program(Launch("rows"), rows=rows.changed(offload=Offload(500)))
    found = timeline(offloaded, fetch_issue_cycles=100, l2_bandwidth=1e6)
    assert found[-1] == ("rows", 0, pytest.approx(100 * 0.1 + 200 * 0.1))


def test_a_whole_grids_child_starts_before_the_short_loops_end():
    workload = uneven([30, 500], offload=Offload(100, 1024, aggregate="grid"))
    assert timeline(workload, device_launch_call=7) == [("rows", 0, 30), ("rows child", 7, 8)]


def test_each_block_of_an_aggregated_child_searches_at_its_launchers_pace():
    # Eight rows take three steps.
    workload = uneven([200] * 8, offload=Offload(100, 1024, aggregate="grid"))
    card = {"aggregate_item": 1, "numba_aggregate_item": 2}
    assert [time_us(replace(workload, launcher=one), **card) for one in ("cuda", "numba")] == [3 + 1, 6 + 1]
