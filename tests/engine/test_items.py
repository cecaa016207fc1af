"""Threads with uneven work, at 1 µs an item. The toy card holds 8 blocks of 1024 threads."""

import numpy as np
import pytest
from msgspec.structs import replace

from gpusim import Kernel, Launch, Offload, Workload
from gpusim.cost.pricing import Pricer
from gpusim.engine import simulate
from gpusim.workload import ItemArray, ItemLoop, Share, sharing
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


def test_a_whole_grids_child_starts_before_the_short_loops_end():
    workload = uneven([30, 500], offload=Offload(100, 1024, aggregate="grid"))
    assert timeline(workload, device_launch_call=7) == [("rows", 0, 30), ("rows child", 7, 8)]


def test_each_block_of_an_aggregated_child_searches_at_its_launchers_pace():
    # Eight rows take three steps.
    workload = uneven([200] * 8, offload=Offload(100, 1024, aggregate="grid"))
    card = {"aggregate_item": 1, "numba_aggregate_item": 2}
    assert [time_us(replace(workload, launcher=one), **card) for one in ("cuda", "numba")] == [3 + 1, 6 + 1]


def test_children_in_the_null_stream_take_turns_within_a_block_only():
    # Three long rows in one block, or one in each of three. A child takes 1 + 5 µs.
    together, apart = (
        uneven(rows, offload=Offload(100, 1024, stream="null")) for rows in ([500] * 3, blocks(500, 500, 500))
    )
    assert time_us(together, child_item=5, child_gap=2) == 3 * 6 + 2 * 2
    assert time_us(apart, child_item=5, child_gap=2) == 6
    assert time_us(uneven([500] * 3, offload=Offload(100, 1024)), child_item=5, child_gap=2) == 6


def test_the_null_stream_costs_the_runtime_more_for_each_child():
    rows = blocks(*[500] * 8)
    costs = {"child_service": 1, "child_service_ordered": 2}
    free, ordered = (
        uneven(rows, offload=Offload(100, 1024, stream=one)) for one in ("fire-and-forget", "null")
    )
    assert [time_us(one, **costs) for one in (free, ordered)] == [7 * 1 + 1, 7 * 3 + 1]


def shared(items, share, **fields):
    return program(
        Launch("rows"), rows=Kernel(block=256, items=items, item_time="1 us", share=share, **fields)
    )


def test_a_group_takes_a_step_for_as_many_items_as_it_has_threads():
    assert time_us(shared([3200, 1], Share("group", 32))) == 100
    assert time_us(shared([3200, 1], Share("group", 256))) == 13


def test_every_warp_adds_up_its_sum_unless_the_items_are_independent():
    # The block's 8 warps take their SM 0.5 µs each.
    assert time_us(shared([1], Share("group", 256)), sum_issue_cycles=500) == 4
    assert (
        time_us(shared([1], Share("group", 256), loop=ItemLoop(kind="independent")), sum_issue_cycles=500)
        == 1
    )


def test_a_grid_too_large_to_place_block_by_block_still_ends_with_its_late_giant():
    # 32 blocks at a time: 100,000 take 3125 µs, and the giant's 1000 steps start halfway or at the end.
    rows = np.ones(100_000, int)
    rows[50_000] = 256_000
    assert time_us(shared(rows, Share("group", 256))) == pytest.approx(3125 + 1000 / 32, rel=0.01)
    assert time_us(shared(np.sort(rows), Share("group", 256))) == pytest.approx(3125 + 1000, rel=0.01)


def test_a_list_takes_the_long_loops_and_its_grid_takes_them_in_pieces():
    rows = [10, 20 * 1024, 11]
    assert time_us(shared(rows, Share("short", threshold=10))) == 10
    assert time_us(shared(rows, Share("short", threshold=10)), list_entry=1) == 10 + 20
    # 21 pieces on 7 blocks are 3 rounds. A whole piece is 4 steps, and the short one 1.
    pieces = shared(rows, Share("pieces", threshold=10), grid=7)
    assert time_us(pieces, piece_start=5) == pytest.approx(3 * 5 + (20 * 4 + 1) / 7)


def test_atomics_on_one_address_take_turns():
    assert time_us(shared([20] * 100, Share("short", threshold=10)), list_atomic=1) == 100
    # Each of the 8 warps adds to the row once for each piece.
    assert time_us(shared([20 * 1024], Share("pieces"), grid=20), sum_atomic=1) == 20 * 8
    assert time_us(shared([20 * 1024], Share("items"), grid=32), sum_atomic=1) == 20 * 1024 / 32


def test_a_flat_grid_pays_for_its_search():
    # Each SM has 8 blocks of 8 warps, and each warp searches 255 rows in 8 steps of 100 ns.
    flat = shared([32] * 254 + [64], Share("items"), grid=32)
    assert time_us(flat) == 1
    assert time_us(flat, search_cycles=100) == pytest.approx(64 * 0.8)


def counted(items, duration_us):
    loop = ItemLoop(kind="summed", instructions=1000, fetches=1)
    return Kernel(block=256, items=items, duration=f"{duration_us} us", loop=loop)


COUNTED = {"item_instruction_cycles": 1, "item_issue_cycles": 0.5}


def test_a_giant_rows_duration_tells_the_latency_and_leaves_the_throughput_as_counted():
    # A step takes 2 µs, twice its estimate. Spread over a block, the SM needs 0.5 µs for each of the 8 warps.
    giant = counted([25_600], 2 * 25_600)
    warp, block = (program(Launch("rows"), rows=sharing.spread(giant, threads)) for threads in (32, 256))
    assert time_us(warp, **COUNTED) == pytest.approx(800 * 2, rel=0.001)
    assert time_us(block, **COUNTED) == pytest.approx(100 * 8 * 0.5, rel=0.001)


def test_a_duration_that_scattered_loads_explain_is_not_put_down_to_latency():
    # 256 threads load at 0.2 µs each, twice the estimate. A warp for each row coalesces them: each of the 4 SMs
    # has 64 rows of 10 cache lines.
    rows = counted([320] * 256, 320 * 1 + 256 * 320 * 0.2)
    costs = {**COUNTED, "item_issue_cycles": 0, "scattered_load_cycles": 100}
    assert time_us(program(Launch("rows"), rows=sharing.spread(rows, 32)), **costs) == pytest.approx(
        64 * 10 * 0.2, rel=0.05
    )


def gathering(array):
    """One warp shares a row of 3200 items, which cost nothing but their accesses to one array."""
    loop = ItemLoop(kind="independent", instructions=1e-6, accessed=[array])
    return program(Launch("rows"), rows=Kernel(block=32, items=[3200], loop=loop, share=Share("group", 32)))


def test_a_load_waits_for_l2_only_if_its_array_does_not_stay_in_l1():
    card = {"shared_fetch": 1, "l1_kept": 1, "shared_memory_per_sm": 2**16, "item_instruction_cycles": 1}
    assert time_us(gathering(ItemArray(1, 1, "32 KiB")), **card) == pytest.approx(0, abs=0.001)
    assert time_us(gathering(ItemArray(1, 1, "1 MiB")), **card) == pytest.approx(100)


def test_loads_from_one_sector_reach_l2_once():
    card = {"gathered_load_cycles": 1000, "item_instruction_cycles": 1}
    same, apart = (time_us(gathering(ItemArray(4, sectors, "1 MiB")), **card) for sectors in (1, 4))
    assert (same, apart) == pytest.approx((3200 / 4, 3200))


def test_with_no_duration_an_item_is_estimated_from_its_bytes_and_flops():
    # The loop and its one load are 5 instructions each, and the 20 flops are 10.
    rows = Kernel(block=32, items=[1000, 0], bytes_read=1004 * 4, flops=20_000)
    card = {"item_access_instructions": 5, "item_instruction_cycles": 1, "load_size": 4}
    assert time_us(program(Launch("rows"), rows=rows), **card) == pytest.approx(1000 * 0.02)


def test_launches_without_items_shorten_the_mean_and_leave_the_item_its_cost():
    # One launch in four takes 3200 µs, or 100 µs with a warp for the row.
    rows = Kernel(block=32, items=[3200], duration="800 us", loop=ItemLoop(active=0.25))
    assert time_us(program(Launch("rows"), rows=sharing.spread(rows, 32))) == pytest.approx(100 / 4)
    assert Pricer(Workload(), toy_card()).item_us(rows) == pytest.approx(1)


def test_children_that_fill_the_card_hold_up_the_next_ones():
    # Each of the two children takes 1 µs on a full card, and only then is the next one served.
    parent = Kernel(block=32, items=[8192, 8192], item_time="1 us", offload=Offload(0, block=1024))
    workload = program(Launch("parent"), parent=parent)
    free, blocked = (time_us(workload, child_service=5, child_blocking=share) for share in (0, 1))
    assert (free, blocked) == (5 + 1, 1 + 5 + 1)
