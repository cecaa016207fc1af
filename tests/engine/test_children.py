"""Launches from the device. The toy card holds 8 blocks; times are µs; `a` runs for 10 and `b` for 20."""

import pytest

from gpusim import Arguments, Child, Kernel, Launch, NotPossible, Repeat
from gpusim.engine import simulate
from tests.toy_card import causes, kernel, program, time_us, timeline, toy_card

A, B, PARENT = Launch("a"), Launch("b"), Launch("parent")


def family(*children, grid=1, then=(), limit=None, **kernels):
    """A parent whose blocks work for 5 µs and then launch."""
    return program(PARENT, *then, parent=kernel(5, grid, children=children), limit=limit, **kernels)


def test_a_child_starts_after_its_call_and_the_calling_block_stays_until_the_call_returns():
    found = timeline(family(Child("a")), device_launch_call=7, child_latency=2)
    assert found == [("parent", 0, 5 + 7), ("a", 5 + 7 + 2, 24)]


def test_a_parent_is_complete_only_with_its_descendants():
    # The next kernel of the stream waits for the grandchild: 5 + 5 + 10, and 4 until the card sees that.
    workload = family(Child("middle"), then=[B], middle=kernel(5, children=[Child("a")]))
    found = timeline(workload, family_finish=4)
    assert found == [("parent", 0, 5), ("middle", 5, 10), ("a", 10, 20), ("b", 20 + 4, 44)]


def test_fire_and_forget_children_run_side_by_side():
    assert time_us(family(Child("a", 8))) == 5 + 10


def test_children_share_the_sms_and_the_limit_on_grids_with_all_other_kernels():
    assert time_us(family(Child("a", 16))) == 5 + 16 / 8 * 10
    assert time_us(family(Child("a", 8)), max_grids=2) == 5 + 8 / 2 * 10


def test_reading_children_that_wait_for_a_place_among_the_grids_take_longer():
    # The parent has one of the two places when its first child arrives, so all the others wait.
    child, card = (
        Kernel(grid=1, block=32, duration="10 us", bytes_read=4),
        {"max_grids": 2, "child_turnover": 3},
    )
    assert time_us(family(Child("a"), a=child), **card) == 5 + 10
    assert time_us(family(Child("a", 8), a=child), **card) == pytest.approx(5 + 8 / 2 * (10 + 3))
    assert time_us(family(Child("a", 8)), **card) == 5 + 8 / 2 * 10


def test_children_in_one_blocks_null_stream_run_in_order():
    found = timeline(family(Child("a", 3, "null")), child_gap=1)
    assert found == [("parent", 0, 5), ("a", 5, 15), ("a", 16, 26), ("a", 27, 37)]


def test_each_block_has_a_null_stream_of_its_own():
    assert time_us(family(Child("a", 12, "null"), grid=4)) == 5 + 12 / 4 * 10


def test_tail_launches_wait_for_the_other_children_and_run_in_order():
    found = timeline(family(Child("a", 2, "tail"), Child("b")), tail_latency=3, child_gap=1)
    assert found == [("parent", 0, 5), ("b", 5, 25), ("a", 25 + 3, 38), ("a", 38 + 1, 49)]


def test_a_parent_holds_its_room_while_it_calls():
    # Its blocks fill the card, and each calls once for 7. The children of the first wave stand behind the
    # second wave, which ends at 2 × (5 + 7); all 16 children then take two waves.
    assert time_us(family(Child("a", 16), grid=16), device_launch_call=7) == 2 * (5 + 7) + 2 * 10


def test_the_device_runtime_serves_many_children_one_at_a_time():
    # Each of 1000 children but the first takes the runtime 2, which is longer than they run.
    workload = family(Child("short", 1000), short=kernel(0, block=32))
    assert time_us(workload, child_service=2) == pytest.approx(5 + 999 * 2, rel=0.01)


def test_a_count_may_be_an_average():
    workload = program(Repeat(1000, [PARENT]), parent=kernel(5, children=[Child("a", 0.25)]))
    assert time_us(workload) == 1000 * 5 + 250 * 10


def test_depth_bounds_recursion():
    assert time_us(family(Child("parent", 1, depth=3)), child_latency=1) == 5 + 3 * (1 + 5)


def test_recursion_fans_out():
    # Generations of 1, 2, 4 and 8 grids each fit the card; 16 take two waves.
    assert time_us(family(Child("parent", 2, depth=3))) == 4 * 5
    assert time_us(family(Child("parent", 2, depth=4))) == 4 * 5 + 2 * 5


def test_a_chain_of_tail_launches_never_fills_the_pool():
    run = simulate(family(Child("parent", 1, "tail", depth=3000)), toy_card(tail_latency=1))
    assert run.time_us == 5 + 3000 * (1 + 5)
    assert run.most_pending_launches <= 2


def test_overflowing_the_pool_fails_and_names_a_limit_that_is_enough():
    message = "up to 3,000 device launches are pending .* limit of 2,048 .* set pending_launch_limit = 4096"
    with pytest.raises(NotPossible, match=message):
        time_us(family(Child("a", 3000)))
    assert time_us(family(Child("a", 3000), limit=4096)) == pytest.approx(5 + 3000 / 8 * 10, rel=0.02)


def test_a_larger_pool_slows_every_child():
    card = {"child_service": 20, "child_service_pool": 1}
    assert time_us(family(Child("a", 100), limit=32768), **card) > time_us(family(Child("a", 100)), **card)


def test_a_device_loop_launches_its_body_in_order_and_then_itself():
    # Calls end at 7, 14 and, for the controller's successor, 21. b waits for a, and the successor for b.
    card = {"device_launch_call": 7, "child_latency": 1, "child_gap": 2, "tail_latency": 3}
    assert timeline(program(Repeat(2, [A, B], on="device")), **card) == [
        ("loop controller", 0, 21),
        ("a", 7 + 1, 18),
        ("b", 18 + 2, 40),
        ("loop controller", 40 + 3, 64),
        ("a", 43 + 8, 61),
        ("b", 63, 83),
    ]


def test_a_device_loop_of_short_kernels_goes_at_the_pace_of_its_calls():
    workload = program(Repeat(1000, [A, A, A], on="device"), a=kernel(1))
    found = causes(workload, launch_call=4, device_launch_call=7, tail_latency=3)
    assert found == {"driver": 4, "device_launches": 1000 * (3 + 1) * 7 + 999 * 3}


H100_SM = {"shared_memory_per_sm": 228 * 1024, "shared_memory_reserved": 1024, "child_warps_per_sm": 32}


@pytest.mark.parametrize(
    ("block", "shared_bytes", "from_host", "as_a_child"),
    [
        (32, 0, 32, 32),
        (64, 0, 32, 16),
        (128, 0, 16, 8),
        (256, 0, 8, 8),
        (128, 32, 16, 14),
        (256, 32, 8, 7),
        (256, 1024, 8, 4),
        (64, 4096, 32, 20),
        (128, 16384, 13, 9),
        (512, 16384, 4, 3),
    ],
)
def test_an_sm_holds_fewer_blocks_of_a_child(block, shared_bytes, from_host, as_a_child):
    """The counts are those measured on an H100."""
    many = kernel(1, 4 * from_host * as_a_child, block, shared_memory=shared_bytes)
    assert time_us(program(A, a=many), **H100_SM) == as_a_child
    assert time_us(family(Child("a"), a=many), **H100_SM) == 5 + from_host


def test_a_child_gets_the_least_carve_out_that_holds_its_warps():
    # Eight blocks of 1 KiB are wanted. With no part under 16 KiB, all 16 blocks that the warps allow fit.
    many = family(Child("a"), a=kernel(1, 4 * 16, 128))
    assert time_us(many, **H100_SM) == 5 + 2
    assert time_us(many, **H100_SM, carve_out_least=16 * 1024) == 5 + 1


def test_data_that_overflows_l2_slows_the_device_runtime():
    card = {"child_latency": 2, "runtime_evicted": 0.5, "child_service": 20, "child_service_evicted": 0.25}
    card |= {"l2_size": 1000, "l2_bandwidth": 1e9, "memory_bandwidth": 1e9}
    # The third child starts after the latency and two services.
    assert time_us(family(Child("a", 3)), **card) == 5 + 2 + 2 * 20 + 10
    assert time_us(family(Child("a", 3), a=kernel(10, bytes_read=1000)), **card) == 5 + 3 + 2 * 25 + 10


def test_a_device_loop_is_slowed_by_the_data_of_any_stage():
    workload = program(
        Repeat(3, [Launch("k")], on="device"), a=kernel(10, bytes_read=1000), k=Kernel(stages=["a"])
    )
    card = {
        "tail_latency": 4,
        "runtime_evicted": 0.5,
        "l2_size": 1000,
        "l2_bandwidth": 1e9,
        "memory_bandwidth": 1e9,
    }
    assert time_us(workload, **card) == 3 * 10 + 2 * 6


def test_a_device_loops_controller_takes_the_arguments_that_it_hands_on():
    workload = program(Repeat(1, [A, B], on="device"), b=kernel(20, arguments=Arguments(3)), launcher="numba")
    assert causes(workload, numba_launch=10, numba_array=5)["python"] == 10 + 3 * 5
