"""What a kernel costs by its duration or a roofline. The toy card has 4 SMs at 1000 cycles a µs, and 8 slots."""

import pytest
from msgspec.structs import replace
from pytest import approx

from gpusim import Function, Kernel, Launch
from tests.toy_card import kernel, program, time_us

A = Launch("a")
# 10,000 bytes a µs, wherever the data lies.
MEMORY = {"memory_bandwidth": 10, "l2_bandwidth": 10}


def alone(one, **card):
    return time_us(program(A, a=one), **card)


def test_a_kernel_with_no_cost_is_empty():
    assert alone(Kernel(grid=1, block=32), empty_kernel=1.5) == 1.5


def test_a_duration_holds_the_fixed_part_and_the_dispatch_and_wins_over_every_estimate():
    timed = Kernel(grid=100, block=1024, duration="50 us", block_time="99 us", flops=1e9)
    assert alone(timed, empty_kernel=1, block_dispatch=0.1) == 50


def test_a_duration_scales_with_the_waves_when_the_kernel_changes():
    # 1 fixed and two waves of 20. Twice the grid, or twice the registers, makes four waves.
    timed = Kernel(grid=16, block=1024, duration="41 us", block_time="1 us")
    assert alone(timed.changed(grid=32), empty_kernel=1) == approx(1 + 4 * 20)
    assert alone(timed.changed(registers=64), empty_kernel=1) == approx(1 + 4 * 20)


@pytest.mark.parametrize(("flops", "expected_us"), [(0, 100), (200_000, 100), (1_200_000, 300)])
def test_a_roofline_is_the_slower_of_memory_and_arithmetic(flops, expected_us):
    # A million bytes take 100. The card does 4 SMs × 1000 operations a µs.
    work = Kernel(grid=80, block=1024, bytes_read=600_000, bytes_written=400_000, flops=flops)
    assert alone(work, **MEMORY) == approx(expected_us, rel=0.01)


def test_a_grid_too_small_for_the_card_gets_only_its_own_sms_arithmetic():
    assert alone(Kernel(grid=1, block=1024, flops=100_000)) == approx(100)
    assert alone(Kernel(grid=4, block=1024, flops=100_000)) == approx(100 / 4)


def test_a_grid_too_small_for_the_card_gets_only_its_own_sms_share_of_the_bandwidth():
    times_us = [alone(Kernel(grid=grid, block=1024, bytes_read=10**6), **MEMORY) for grid in (1, 2, 4)]
    assert times_us == approx([400, 200, 100])


def test_data_that_stays_in_l2_moves_at_its_bandwidth():
    work, card = Kernel(grid=80, block=1024, bytes_read=10**6), {"memory_bandwidth": 10, "l2_bandwidth": 40}
    assert alone(work, l2_size=10**9, **card) == approx(100 / 4, rel=0.02)
    assert alone(work, l2_size=10**3, **card) == approx(100, rel=0.02)


def test_kernels_side_by_side_share_the_memorys_bandwidth():
    workload = program(A, Launch("a", "x"), a=Kernel(grid=4, block=1024, bytes_read=10**6))
    assert time_us(workload, **MEMORY) == approx(2 * 100, rel=0.01)


def test_stages_in_sequence_pay_the_fixed_part_once():
    workload = program(Launch("both"), both=Kernel(stages=["a", "b"]))
    assert time_us(workload, empty_kernel=1) == 1 + 10 + 20


def test_every_stage_runs_with_the_resources_of_the_largest():
    # Apart, a takes one wave of 8 and b two of 4. Together both take two.
    kernels = {"a": kernel(10, 8), "b": kernel(20, 8, registers=64)}
    assert time_us(program(A, Launch("b"), **kernels)) == 10 + 2 * 20
    assert time_us(program(Launch("both"), both=Kernel(stages=["a", "b"]), **kernels)) == 2 * (10 + 20)


def test_behind_a_switch_only_the_named_stage_runs_but_with_the_largests_resources():
    kernels = {"a": kernel(10, 8), "b": kernel(20, 8, shared_memory="96 KiB")}
    general = Kernel(stages=["a", "b"], joined="switch")
    assert time_us(program(Launch("general", stage="a"), general=general, **kernels)) == 2 * 10


def test_what_one_stage_writes_and_the_next_replaces_never_reaches_memory():
    # Each reads and writes half a million bytes, in 100. Fused, only the first read and the last write remain.
    stage = Kernel(grid=80, block=1024, bytes_read=500_000, bytes_written=500_000)
    workload = program(Launch("all"), all=Kernel(stages=["a", "a", "a"]), a=stage)
    assert time_us(workload, **MEMORY) == approx(100, rel=0.01)


def test_kernels_side_by_side_delay_each_other_by_how_often_both_need_the_memory():
    # Each needs the memory for 2 of its 10 µs, so both want it for 4% of the time, and each loses that.
    one = Kernel(grid=1, block=1024, block_time="10 us", bytes_read=20_000)
    assert time_us(program(A, Launch("a", "other"), a=one), **MEMORY) == approx(10 + 2 * 0.4)


def test_time_that_the_counts_leave_open_passes_while_the_warp_waits_for_its_code():
    # One warp: its 1000 instructions explain 1 of the 3 µs. From the second cache they take 4 µs.
    timed = Kernel(grid=1, block=32, duration="3 us", instructions=1000, code_size=1024)
    assert alone(timed.changed(code_size="64 KiB"), icache_l15_cycles=4) == approx(4, rel=1e-3)
    assert alone(timed.changed(code_size="64 KiB"), icache_l15_cycles=2) == approx(3, rel=1e-3)


def test_half_of_the_wait_for_code_is_taken_to_hide_other_stalls():
    # The code's 4 µs explain the duration. With small code it takes between the instructions' 1 µs and that.
    timed = Kernel(grid=1, block=32, duration="4 us", instructions=1000, code_size="64 KiB")
    assert alone(timed.changed(code_size=1024), icache_l15_cycles=4) == approx(2.5, rel=1e-3)
    assert alone(timed.changed(code_size=1024), icache_l15_cycles=4, hidden_stall_share=0) == approx(
        1, rel=1e-3
    )


def test_fewer_warps_shorten_that_time_only_by_the_crowding():
    # Four warps a scheduler explain 4 of the 12 µs. One takes 1 µs, and the square root of a quarter of the rest.
    timed = Kernel(grid=1, block=512, duration="12 us", instructions=1000)
    assert alone(timed.changed(block=128), crowding=0.5) == approx(1 + 8 / 2, rel=1e-3)


def test_a_small_stage_is_paid_once_and_not_in_every_wave_of_a_large_one():
    # Ten waves of 10 µs; the one block of `b` adds its 20 µs to one of them.
    both = program(Launch("k"), a=kernel(10, grid=80), k=Kernel(stages=["a", "b"]))
    assert time_us(both) == 10 * 10 + 20


def test_a_profiler_lengthens_each_wave_unless_something_else_sets_the_pace():
    # Ten waves, of which nine waited 0.5 µs longer for their places.
    timed = Kernel(grid=80, block=1024, duration="100 us")
    assert alone(timed, profiled_block=0.5) == approx(100 - 9 * 0.5)
    assert alone(timed, profiled_block=0.5, block_dispatch=100 / 79) == approx(100)


# Ten waves that each move 100,000 bytes in 10 µs, with a latency of 6 µs and the larger of the two counting.
STREAMING = Kernel(grid=80, block=1024, bytes_read=1_000_000)
SHARP = MEMORY | {"memory_latency": 6, "memory_sharpness": 1000}


def test_a_kernel_that_beat_the_bandwidth_keeps_its_latency_when_fewer_blocks_fit():
    # Its waves took 8 µs. Half as wide, they move their data in 4 µs but still wait for 6.
    timed = replace(STREAMING, duration="80 us")
    assert alone(timed.changed(registers=64), **SHARP) == approx(20 * 6, rel=1e-3)


def test_a_kernel_that_is_slower_than_the_bandwidth_waits_for_more_than_one_load():
    # Its waves took 16 µs, 10 beyond one load's latency. With half the warps, the crowding shortens that part.
    timed = replace(STREAMING, duration="160 us")
    found_us = alone(timed.changed(registers=64), **SHARP, crowding=0.5)
    assert found_us == approx(20 * (6 + 10 / 2**0.5), rel=1e-3)
    assert alone(timed, **SHARP) == approx(160)


def test_only_the_time_that_a_threads_loads_can_take_grows_with_its_bytes():
    # A word for each thread explains 6 µs of the 100, and waiting for it again at most 6 more.
    timed = Kernel(grid=1, block=32, duration="100 us", bytes_read=4 * 32)
    assert alone(timed.changed(bytes_read=8 * 32), **SHARP) == approx(106)


@pytest.mark.parametrize(("most_us", "saved_us"), [(5, 9 * 4), (1, 9 * 1)])
def test_a_persistent_reduction_combines_its_threads_once_and_leaves_fewer_results(most_us, saved_us):
    # A wave of `a` waits 6 µs for its loads, and 4 for the rest. `b` waits 6 µs, and 0.25 for each of 80 results.
    partial = Kernel(grid=80, block=1024, duration="100 us", bytes_read=100_000, bytes_written=4 * 80)
    total = Kernel(grid=1, block=16, duration="26 us", bytes_read=4 * 80)
    whole, card = Kernel(grid=8, stages=["a", "b"], joined="barrier"), SHARP | {"block_combine": most_us}
    found_us = time_us(program(Launch("k"), a=partial, b=total, k=whole), **card)
    assert found_us == approx(100 - saved_us + 6 + 8 * 0.25)
    in_sectors = {
        "a": replace(partial, bytes_written=4 * 80 + 16),
        "b": replace(total, bytes_read=4 * 80 + 16),
    }
    assert time_us(program(Launch("k"), **in_sectors, k=whole), **card) == approx(found_us, abs=0.2)
    mapping = replace(partial, bytes_written=4 * 80 + 40)
    assert time_us(program(Launch("k"), a=mapping, b=total, k=whole), **card) == approx(100 + 26)


def test_a_block_of_a_grid_stride_loop_sets_itself_up_only_once():
    stage = Kernel(grid=80, block=1024, duration="100 us", bytes_read=100_000)
    workload = program(Launch("k"), a=stage, k=Kernel(grid=8, stages=["a"], joined="barrier"))
    assert time_us(workload, **SHARP, block_start=1.5) == approx(100 - 9 * 1.5)
    # Of a wave's 10 µs, the 1 in which its bytes move always stays.
    assert time_us(workload, **SHARP, block_start=10) == approx(100 - 9 * 9)


@pytest.mark.parametrize(("stack_bytes", "each_us"), [(1, 6), (50, 2 * 50 * 8 * 1024 / 10_000)])
def test_a_call_with_a_stack_frame_waits_for_memory_or_for_its_bandwidth(stack_bytes, each_us):
    called = Kernel(grid=8, block=1024, block_time="10 us", code_size=900, called=Function(3, 200))
    framed = replace(called, called=Function(3, 200, stack_bytes))
    assert (alone(called, **SHARP), alone(framed, **SHARP)) == approx((10, 10 + 3 * each_us))
