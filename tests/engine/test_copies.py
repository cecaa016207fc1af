"""The copy engines. The toy link moves 1000 bytes a µs each way, so 10,000 bytes take 10 µs, as does `a`."""

import pytest

from gpusim import Copy, Graph, Host, Launch, Memset, Readback, Repeat, Sync
from tests.toy_card import causes, kernel, program, time_us, timeline

A, K = Launch("a"), Launch("k")


def up(stream="main", size_bytes=10_000, pinned=True):
    return Copy("h2d", size_bytes, pinned, stream)


def down(stream="main", size_bytes=10_000, pinned=True):
    return Copy("d2h", size_bytes, pinned, stream)


def test_a_pinned_copy_is_a_setup_and_its_bytes_over_the_bandwidth():
    card = {"copy_call": 2, "h2d_setup": 1, "h2d_bandwidth": 2, "d2h_setup": 3, "d2h_bandwidth": 5}
    assert causes(program(up()), **card) == {"driver": 2, "copies": 1 + 10 / 2}
    assert causes(program(down()), **card) == {"driver": 2, "copies": 3 + 10 / 5}


def test_in_one_stream_each_change_of_engine_costs_a_handover():
    found = timeline(program(up(), A, down(), down()), kernel_handover=2, copy_handover=5, copy_gap=1)
    assert found == [("copy h2d", 0, 10), ("a", 12, 22), ("copy d2h", 27, 37), ("copy d2h", 38, 48)]


def test_a_pinned_copy_overlaps_the_host_and_another_streams_kernel():
    assert time_us(program(up("x"), A, Host("10 us"))) == 10


def test_copies_in_one_direction_take_turns():
    assert timeline(program(up("x"), up("y"))) == [("copy h2d", 0, 10), ("copy h2d", 10, 20)]


def test_the_two_directions_overlap_only_with_two_engines():
    assert time_us(program(up("x"), down("y")), copy_engines=2) == 10
    assert time_us(program(up("x"), down("y")), copy_engines=1) == 20


def test_the_two_directions_share_the_link_while_both_flow():
    # Both go at half speed until the short one ends at 20; the long one then has 20,000 bytes left, at full speed.
    found = timeline(program(up("x"), down("y", 30_000)), duplex_bandwidth=1)
    assert found == [("copy h2d", 0, 20), ("copy d2h", 0, 20 + 20)]


def test_a_pipeline_over_three_streams_costs_one_stage_for_each_chunk():
    chunk = [step for stream in "xyz" for step in (up(stream), Launch("a", stream), down(stream))]
    assert time_us(program(Repeat(10, chunk))) == 30 * 10 + 2 * 10


def test_a_pageable_copy_to_the_host_holds_the_host_until_it_ends():
    workload = program(A, down(pinned=False), Host("100 us"))
    card = {"pageable_d2h_bandwidth": 0.5, "pageable_call": 2}
    # First a piece of 4,000 bytes, or else all 10,000, must cross the link.
    assert time_us(workload, **card, staged_download_size=4000) == 10 + 4 + 10 / 0.5 + 2 + 100
    assert time_us(workload, **card) == 10 + 10 + 10 / 0.5 + 2 + 100


def test_a_small_pageable_copy_to_the_card_costs_the_host_only_its_staging():
    # The host stages it in 5 and goes on; on the card it follows the kernel.
    workload = program(A, up(pinned=False), Host("100 us"))
    assert timeline(workload, pageable_h2d_bandwidth=2) == [("a", 0, 10), ("copy h2d", 10, 20)]
    assert time_us(workload, pageable_h2d_bandwidth=2) == 5 + 100


def test_a_large_pageable_copy_to_the_card_waits_for_its_stream():
    workload = program(A, up(pinned=False), Host("100 us"))
    assert time_us(workload, pageable_h2d_bandwidth=2, staged_copy_size=1000) == 10 + 5 + 100


def test_a_memset_writes_its_bytes_and_a_copy_within_the_card_reads_them_too():
    card = {"memory_bandwidth": 10, "l2_bandwidth": 10}
    assert causes(program(Memset(100_000)), memset_setup=1, **card) == {"copies": 1 + 10}
    assert causes(program(Copy("d2d", 100_000)), **card) == {"copies": 2 * 10}


def test_a_copy_that_arrives_well_after_its_kernel_needs_no_handover():
    def start_us(host_us):
        return timeline(program(A, Host(f"{host_us} us"), down()), copy_handover=6, handover_window=2)[1][1]

    assert [start_us(host_us) for host_us in (5, 10, 11, 12, 15)] == [16, 16, 16, 12, 15]


POLLING = {"poll_period": 8, "copy_handover": 4, "poll_drift": 0}


@pytest.mark.parametrize(
    "steps",
    [
        [K, Readback(0, pinned=True)],
        [K, Readback(0)],
        [K, down(size_bytes=0), Sync("main")],
        [Graph([K]), Readback(0)],
        [Graph([K, down(size_bytes=0)]), Sync("device")],
    ],
)
def test_a_readback_ends_at_the_first_poll_after_its_kernel(steps):
    times_us = [time_us(program(*steps, k=kernel(length_us)), **POLLING) for length_us in (1, 7, 9, 17)]
    assert times_us == [8, 8, 16, 24]


def test_the_polls_count_from_the_copys_arrival():
    assert time_us(program(A, Host("3 us"), Readback(0)), **POLLING) == 3 + 8


def test_a_poll_that_may_just_miss_the_kernel_costs_half_a_period():
    assert time_us(program(K, Readback(0), k=kernel(8)), **POLLING, poll_jitter=0.5) == 12


def test_a_copy_takes_the_mean_handover_if_nothing_waits_for_it_or_the_wait_is_long():
    assert time_us(program(A, down(size_bytes=0), A), **POLLING) == 10 + 4 + 10
    assert time_us(program(K, Readback(0), k=kernel(1001)), **POLLING | {"poll_drift": 0.03}) == 1001 + 4


def test_a_readback_from_python_takes_the_mean_handover():
    assert time_us(program(A, Readback(0), launcher="numba"), **POLLING) == 10 + 4


def test_skipping_a_loop_on_the_card_keeps_the_moments_of_the_polls():
    workload = program(Repeat(1001, [K], on="graph"), Readback(0), k=kernel(3))
    assert time_us(workload, **POLLING) == 376 * 8


def test_a_small_upload_takes_its_turn_among_the_kernels():
    card = {"inline_handover": 2, "kernel_gap": 1, "copy_handover": 6, "kernel_handover": 4}
    assert time_us(program(A, up(size_bytes=1000), A), **card) == 10 + 2 + 1 + 1 + 10
    assert time_us(program(A, up(size_bytes=2000), A), **card) == 10 + 6 + 2 + 4 + 10
