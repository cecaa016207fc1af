"""The built-in cards that come from published figures and assumptions, not from a calibration."""

import json

import pytest
from msgspec.structs import replace

import gpusim
from gpusim.errors import NotPossible
from gpusim.profiles import FEATURES, PARAMETERS, find_profile
from gpusim.profiles.names import is_of_card
from gpusim.workload import Arguments, Copy, Graph, Kernel, Launch, Repeat, Sync, Workload

SINCE_PASCAL = {"graphs", "graph-while", "device-launch", "cooperative-launch"}
CARDS = {
    "gtx260": set(),
    "k20": {"graphs", "device-launch"},
    "v100": SINCE_PASCAL,
    "a100": SINCE_PASCAL,
    "rv770": set(),
    **dict.fromkeys(["t4", "l4", "rtx3090", "rtx4090"], SINCE_PASCAL),
    **dict.fromkeys(["rtx5090", "b200"], SINCE_PASCAL | {"dependent-launch"}),
}
each_card = pytest.mark.parametrize("name", CARDS)


@each_card
def test_every_value_says_where_it_comes_from(name):
    profile = find_profile(name)
    assert not profile.calibrated
    for key, value in profile.values.items():
        assert value.origin in ("published", "assumed") and value.source, key
        if PARAMETERS[key].exact:
            assert value.spread == 0, key
        elif value.origin == "assumed":
            # These two follow closely from a published figure.
            assert value.spread >= (0.15 if key in ("clock", "memory_bandwidth") else 0.4), key


@each_card
def test_what_sets_a_card_apart_is_not_left_to_the_defaults(name):
    assert find_profile(name).values.keys() >= {
        *("sm_count", "clock", "memory_bandwidth", "flops_per_sm_cycle", "h2d_bandwidth", "block_dispatch"),
        *("max_warps_per_sm", "max_blocks_per_sm", "registers_per_sm", "shared_memory_per_sm", "max_grids"),
        *("icache_l1_size", "icache_l15_size", "l2_size", "instruction_size", "model_error"),
    }


@each_card
def test_a_card_refuses_what_it_lacks(name):
    profile = find_profile(name)
    assert set(profile.features) == CARDS[name]
    for feature in FEATURES.keys() - CARDS[name]:
        with pytest.raises(NotPossible, match=name):
            profile.require(feature)


@each_card
def test_each_level_of_memory_is_larger_and_slower(name):
    card = find_profile(name)
    assert card["icache_l1_size"] <= card["icache_l15_size"] <= card["l2_size"]
    levels = ["issue_cycles", "issue_cycles_missing", "icache_l15_cycles", "icache_l2_cycles"]
    cycles = [card[level] for level in [*levels, "icache_memory_cycles"]]
    assert cycles == sorted(cycles)
    assert card["h2d_bandwidth"] < card["memory_bandwidth"] <= card["l2_bandwidth"]


@pytest.mark.parametrize(
    ("name", "advertised_gflops"),
    [
        *[("gtx260", 477), ("k20", 3520), ("v100", 15700), ("a100", 19500), ("rv770", 1200)],
        *[("t4", 8141), ("l4", 30300), ("rtx3090", 35580), ("rtx4090", 82580), ("rtx5090", 104800)],
    ],
)
def test_sms_clock_and_width_multiply_to_the_advertised_peak(name, advertised_gflops):
    card = find_profile(name)
    peak_gflops = card["sm_count"] * card["flops_per_sm_cycle"] * card["clock"] / 1000
    assert peak_gflops == pytest.approx(advertised_gflops, rel=0.005)


def test_the_gtx260_dispatch_rate_is_copied_correctly_from_its_source():
    card = find_profile("gtx260")
    launch_us = sum(card[part] for part in ("launch_call", "launch_latency", "empty_kernel", "sync_latency"))
    block_us = max(card["block_dispatch"], 512 / 32 * card["warp_dispatch"])
    assert 1024 * (launch_us + 65535 * block_us) == pytest.approx(970_000, rel=0.01)


def test_only_the_rv770_has_clauses_and_a_single_program_cache():
    assert [name for name in CARDS if find_profile(name)["clause_size"]] == ["rv770"]
    assert find_profile("rv770")["icache_l1_size"] == find_profile("rv770")["icache_l15_size"] == 48 * 1024


LAUNCH, SYNC = Launch("k"), Sync("main")


def loop(*steps, launcher="cuda", **arguments):
    kernel = Kernel(grid=1, block=32, arguments=Arguments(**arguments))
    return Workload(launcher=launcher, kernels={"k": kernel}, steps=[Repeat(200, steps)])


@each_card
def test_an_answer_says_first_that_the_card_is_an_estimate(name):
    noted = replace(loop(LAUNCH), notes=["A note."])
    assert f"{name} profile is an estimate" in gpusim.predict(noted, profile=name).warnings[0]


def test_it_says_so_first_beside_a_move_and_settings_too():
    found = gpusim.compare("heat", on="t4", set={"scale": 4, "profile.child_gap": "1 us"})
    assert "t4 profile is an estimate" in found.baseline.warnings[0]


def test_a_workload_takes_the_profile_of_its_card_unless_one_is_named():
    timed = replace(loop(LAUNCH), measured_on="Tesla T4")
    assert gpusim.predict(timed).profile == "t4"
    assert "moved from the t4" in gpusim.predict(timed, on="l4").warnings[1]
    assert "give --on h100 and no --profile" in gpusim.predict(timed, profile="h100").warnings[0]


@pytest.mark.parametrize(
    ("card", "sms", "name"),
    [
        ("NVIDIA GeForce RTX 3090", 82, "rtx3090"),
        ("NVIDIA GeForce RTX 3090", None, "rtx3090"),
        ("NVIDIA GeForce RTX 3060", 28, "geforce-rtx-3060-estimate"),
        ("NVIDIA GeForce RTX 3060", "many", "h100"),
        ("AMD Instinct MI210", 104, "h100"),
    ],
)
def test_a_trace_takes_the_profile_of_its_card_or_the_nearest_with_its_limits(tmp_path, card, sms, name):
    times = {"ph": "X", "pid": 1, "tid": 1, "dur": 5}
    shape = {"correlation": 1, "device": 0, "stream": 7, "grid": [4096, 1, 1], "block": [256, 1, 1]}
    trace = {
        "deviceProperties": [{"id": 0, "name": card, "computeMajor": 8, "computeMinor": 6, "numSms": sms}],
        "traceEvents": [
            {**times, "cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": 0, "args": {"correlation": 1}},
            {**times, "cat": "kernel", "name": "k", "ts": 9, "dur": 500, "args": shape},
        ],
    }
    (path := tmp_path / "trace.json").write_text(json.dumps(trace))
    assert gpusim.predict(path).profile == gpusim.inspect(path).profile == name
    assert gpusim.predict(path, profile="v100").profile == "v100"
    if sms == 28:
        assert gpusim.predict(path, on="rtx3090").time_us < 0.7 * gpusim.predict(path).time_us


def test_a_librarys_kernel_that_is_too_large_for_the_new_card_does_not_stop_the_move():
    def moved(library):
        large = Kernel(grid=400, block=128, shared_memory="80 KiB", duration="50 us", library=library)
        return gpusim.predict(Workload(kernels={"gemm": large}, steps=[Launch("gemm")]), on="t4")

    assert "The library would choose another kernel" in moved(True).warnings[2]
    with pytest.raises(gpusim.NotPossible, match="shared_memory"):
        moved(False)


# docs/cards.md gives the sources.
@pytest.mark.parametrize(
    ("name", "workload", "iteration_us"),
    [
        ("b200", loop(LAUNCH), 3.86),
        ("b200", loop(LAUNCH, SYNC), 11.3),
        ("b200", loop(Copy("h2d", 4, True), SYNC), 10.6),
        ("b200", loop(Copy("d2h", 4, True), SYNC), 13.7),
        ("rtx3090", loop(LAUNCH, launcher="torch"), 15.3),
        ("rtx3090", loop(Graph([Repeat(100, [LAUNCH])])), 90),
        ("rtx5090", loop(LAUNCH, SYNC), 6.08),
        ("rtx5090", loop(Repeat(117, [LAUNCH]), SYNC), 735),
        ("rtx5090", loop(Graph([Repeat(117, [LAUNCH])]), SYNC), 82.9),
        ("rtx5090", loop(LAUNCH, launcher="numba", arrays=1), 5.9),
        ("rtx5090", loop(LAUNCH, launcher="numba", arrays=16), 30.5),
    ],
)
def test_the_interval_holds_what_others_have_measured(name, workload, iteration_us):
    low_us, high_us = gpusim.predict(workload, profile=name).interval_us
    assert low_us < 200 * iteration_us < high_us < 20 * low_us


def test_a_recorded_launch_ends_the_doubt_about_the_host():
    recorded = replace(loop(LAUNCH, launcher="numba"), bare_numba_launch="8 us")
    low_us, high_us = gpusim.predict(recorded, profile="rtx4090").interval_us
    assert low_us < 200 * 8 < high_us < 4 * low_us


def test_an_unknown_host_is_not_blamed_for_any_amount_of_time():
    found = gpusim.predict(loop(LAUNCH, launcher="numba"), profile="rtx4090", measured="32 ms")
    assert found.breakdown_us["unexplained"] > 0.7 * found.time_us


def test_a_users_h100_does_not_change_the_estimates(tmp_path, monkeypatch):
    before = find_profile("t4")
    monkeypatch.setenv("GPUSIM_HOME", str(tmp_path))
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles" / "h100.toml").write_text("parameters = { launch_call = 99 }")
    assert find_profile("t4") == before


@pytest.mark.parametrize(
    ("name", "card", "is_it"),
    [
        ("l4", "NVIDIA L4", True),
        ("l4", "NVIDIA L40S", False),
        ("t4", "Tesla T4", True),
        ("t4", "NVIDIA T400", False),
        ("rtx3090", "NVIDIA GeForce RTX 3090", True),
        ("a100", "NVIDIA A100-SXM4-40GB", True),
        ("a100", "NVIDIA A10", False),
    ],
)
def test_a_card_is_known_by_whole_words(name, card, is_it):
    assert is_of_card(find_profile(name), card) == is_it
