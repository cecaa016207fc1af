"""What `inspect` shows, and the warning about kernels that are too good to be true."""

import pytest
from msgspec.structs import replace
from pytest import approx

import gpusim
from gpusim import Copy, Graph, Kernel, Launch, Readback, Repeat
from tests.toy_card import kernel, program, toy_card

A, B = Launch("a"), Launch("b")
CARD = toy_card(
    empty_kernel=1, block_dispatch=0.01, icache_l1_size=1000, icache_l15_size=8000, l2_size=50_000
)


def facts(one):
    (found,) = gpusim.inspect(program(A, a=one), profile=CARD).kernels
    return found


def test_launches_blocks_and_threads_are_counted_apart():
    workload = program(
        Repeat(100, [A, Graph([B]), Readback(0)]), Copy("h2d", 0, True, "x"), b=kernel(20, 16, 256)
    )
    found = gpusim.inspect(workload, profile=toy_card()).to_dict()
    expected = {
        "launches": 200,
        "blocks": 100 * (1 + 16),
        "threads": 100 * (1024 + 16 * 256),
        "time_us": 3000,
    }
    expected |= {
        "copies": 101,
        "host_waits": 100,
        "graph_launches": 100,
        "streams": 2,
        "kernel_time_us": 3000,
    }
    assert {key: found[key] for key in expected} == expected
    for what in ("launches", "blocks", "threads"):
        assert found[f"{what}_per_second"] == approx(expected[what] / 0.003)


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ({"block": 256, "registers": 16}, (8, 1.0, "warps", 2)),
        ({"block": 32}, (32, 0.5, "blocks", 1)),
        ({"block": 256, "registers": 128}, (2, 0.25, "registers", 8)),
        ({"block": 256, "shared_memory": "96 KiB"}, (1, 0.125, "shared memory", 16)),
    ],
)
def test_occupancy_and_what_limits_it(resources, expected):
    found = facts(kernel(10, grid=64, **resources))
    assert (found.blocks_per_sm, found.occupancy, found.limited_by, found.waves) == expected


@pytest.mark.parametrize(
    ("size_bytes", "level", "headroom_bytes"),
    [
        (0, None, None),
        (1000, "first instruction cache", 0),
        (3000, "second instruction cache", 5000),
        (10_000, "L2", 40_000),
        (60_000, "global memory", None),
    ],
)
def test_the_cache_that_the_code_fits_and_its_headroom(size_bytes, level, headroom_bytes):
    found = facts(kernel(10, code_size=size_bytes))
    assert (found.cache_level, found.headroom_bytes) == (level, headroom_bytes)


def test_long_names_that_differ_only_at_the_end_can_be_told_apart():
    kernels = {f"{'long' * 30}_{number}": kernel(1) for number in (1, 2)}
    text = repr(gpusim.inspect(program(*map(Launch, kernels), **kernels), profile=CARD))
    assert text.count("long_1") == text.count("long_2") == 2


def test_inspect_shows_the_program_after_a_rewrite():
    found = gpusim.inspect(program(Repeat(9, [A, B])), "fuse", profile=toy_card())
    assert [(one.name, one.launches, one.duration_us) for one in found.kernels] == [("a+b", 9, 30)]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        # 10,001 empty blocks take 1 + 100 µs.
        ({"grid": 10_001, "duration": "101 us"}, "takes 101 µs, and 10,001 empty blocks take 101 µs"),
        ({"grid": 10_001, "duration": "120 us"}, None),
        ({"grid": 10_001, "duration": "101 us", "library": True}, None),
        ({"grid": 4, "duration": "1 us"}, None),
        ({"grid": 4, "duration": "5 us", "code_size": 256}, "has 256 bytes of code, no more than an empty"),
        ({"grid": 4, "duration": "5 us", "code_size": 512}, None),
    ],
)
@pytest.mark.parametrize("ask", [gpusim.inspect, gpusim.predict])
def test_too_good_to_be_true(ask, fields, reason):
    warnings = ask(program(A, a=Kernel(block=1024, **fields)), profile=CARD).warnings
    assert [text.startswith(f"Too good to be true? a {reason}") for text in warnings] == [True] * bool(reason)


def test_a_duration_from_another_card_is_not_held_against_this_cards_empty_grid():
    quick = replace(program(A, a=Kernel(grid=10_001, block=1024, duration="50 us")), measured_on="A100")
    (warning,) = gpusim.predict(quick, profile=CARD).warnings
    assert warning.startswith("The times come from A100")


def test_inspecting_another_cards_trace_speaks_of_no_measured_time():
    trace = replace(program(Launch("a")), measured_on="Tesla T4", profiled=True)
    (warning,) = (
        one
        for one in gpusim.inspect(trace, profile="h100").warnings
        if "Tesla T4" in one or "profiler" in one
    )
    assert "measured" not in warning
