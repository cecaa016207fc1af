"""Time that is easily put down to the wrong cause."""

from dataclasses import replace

import pytest

import gpusim
from gpusim.units import parse_us
from gpusim.workload import Host, Launch
from tests.traces.synthetic import CARD, TORCH_KERNEL, Program, lasting_host_us, left_out, outline, solver
from tests.traces.test_other_files import FILES


def test_a_long_wait_after_the_last_kernel_is_unseen_gpu_work():
    answer = gpusim.predict(FILES / "bezier_16384_plain.trace.json.gz", measured="13672 us")
    assert answer.trace.unseen_us == pytest.approx(12_785, abs=1)
    assert answer.breakdown_us["kernels"] > 0.95 * answer.time_us
    assert "computeBezierLinesCDP" in answer.warnings[0] and "`children`" in answer.warnings[0]


@pytest.mark.parametrize(
    ("name", "late", "unseen"),
    [("parent", range(6), True), ("parent", [2], False), (TORCH_KERNEL, range(6), False)],
)
def test_children_hold_up_the_next_kernel_after_most_launches_of_a_kernel_of_the_programs(
    tmp_path, name, late, unseen
):
    program = Program()
    for number in range(6):
        program.launch(name, 10)
        program.ends[7] += 299 * (number in late)
        program.launch("after")
        program.readback()
    imported = program.read(tmp_path)
    if unseen:
        assert outline(imported.workload.steps) == [(6, ["parent", "unseen_gpu_work", "after", "Readback"])]
        assert imported.workload.kernels["unseen_gpu_work"].duration == "300 us"
    assert imported.summary.unseen_us == 1800 * unseen


@pytest.mark.parametrize(
    "name", ["already_graphed.json", "slow_link_cuda_gpu_trace.csv", "cg_1048576_graph.trace.json.gz"]
)
def test_replays(name):
    summary = gpusim.inspect(FILES / name).trace
    assert summary.replayed_us == pytest.approx(summary.recorded_us, rel=0.1)


def test_nothing_gains_on_a_card_that_is_never_idle():
    rows = gpusim.compare(FILES / "already_graphed.json").rewrites
    assert max(row.speedup or 1 for row in rows) < 1.02


def test_host_time_that_the_last_step_hid_moves_to_the_end(tmp_path):
    program = Program()
    for number in range(8):
        start = program.now
        program.idle(95)
        program.launch("long", 499)
        program.mark(f"ProfilerStep#{number}", start)
    imported = program.read(tmp_path)
    assert imported.workload.steps[-1] == Host("100 us")
    assert imported.summary.replayed_us == pytest.approx(500, rel=0.02)


def test_a_window_whose_main_stream_is_still_busy_starts_when_it_is_free(tmp_path):
    program = Program()
    program.launch("aside", stream=8)
    program.ends[7] = program.now + 400_000
    for _ in range(4):
        program.idle(100)
        program.launch(TORCH_KERNEL, 249)
    summary = program.read(tmp_path).summary
    assert summary.recorded_us == 999 and not summary.replay_is_far


def test_page_faults_are_charged_once():
    found = gpusim.inspect(FILES / "managed_cuda_gpu_trace.csv")
    first, (count, (later,)) = outline(found.workload.steps)[:2]
    assert [parse_us(found.workload.kernels[name].duration) for name in (first, later)] == [4000, 40]
    assert count == 59 and any("cudaMemPrefetchAsync" in note for note in found.warnings)
    assert [one.what.split(",")[0] for one in found.trace.left_out] == ["page migrations of managed memory"]


def test_a_slow_pageable_copy_is_a_copy_and_not_the_cost_of_launching(tmp_path):
    program = Program()
    program.event(
        "gpu_memcpy",
        "Memcpy HtoD (Pageable -> Device)",
        1000,
        8000,
        correlation=1,
        bytes=16_000_000,
        stream=7,
    )
    program.call("cudaMemcpyAsync", 8000)
    program.launch("step")
    imported = program.read(tmp_path)
    assert (imported.workload.pageable_h2d_gb_s, imported.workload.h2d_gb_s) == (2, 0)
    assert sum(parse_us(step.time) for step in imported.workload.steps if isinstance(step, Host)) < 10
    assert (
        not imported.summary.replay_is_far
        and not lasting_host_us(imported.workload)
        and not left_out(imported)
    )


@pytest.mark.parametrize(("latency_us", "is_far"), [(2, False), (20, True)])
def test_a_replay_that_is_far_off_is_the_first_warning(tmp_path, latency_us, is_far):
    program = solver(work_us=100)
    program.launch("there", device=1)
    notes = program.read(tmp_path, CARD.with_values(sync_latency=latency_us)).workload.notes
    assert notes[0].startswith("The model replays the trace in") == is_far


@pytest.mark.parametrize(
    ("changes", "kept"),
    [
        ({}, (None, None)),
        ({"launch_latency": 0.5, "sync_latency": 0.5}, (None, None)),
        ({"launch_latency": 9, "sync_latency": 9}, ("4 us", None)),
        ({"copy_handover": 12}, (None, "1 us")),
    ],
)
def test_only_delays_that_are_shorter_than_the_profiles_come_from_the_trace(tmp_path, changes, kept):
    program = Program()
    for _ in range(30):
        program.launch("step", 10)
        program.readback()
    card = CARD.with_values(**{"copy_handover": 1, "d2h_setup": 1, **changes})
    imported = program.read(tmp_path, card)
    assert (imported.workload.round_trip, imported.workload.copy_handover) == kept
    assert not (any(kept) and imported.summary.replay_is_far)


def test_the_profiles_own_card_keeps_its_delays(tmp_path):
    card = replace(CARD.with_values(launch_latency=9, sync_latency=9), card="Test card")
    assert solver(30).read(tmp_path, card).workload.round_trip is None


def test_a_kernel_that_starts_late_after_its_code_was_loaded_is_a_first_use(tmp_path):
    program = Program()
    for number in range(6):
        program.launch("before")
        program.call("cudaLaunchKernel", 5 if number else 9000)
        program.ends[7] += 0 if number else 11_000
        program.kernel("lazy")
        program.readback()
    assert program.read(tmp_path).summary.recorded_us < 150


def test_the_time_for_which_a_profiler_holds_a_graphs_call_is_not_the_programs():
    answer = gpusim.predict(FILES / "cg_1048576_graph.trace.json.gz")
    assert answer.breakdown_us["host_work"] < 0.15 * answer.time_us < answer.trace.profiler_overhead_us


def test_a_long_wait_after_a_graph_is_the_unseen_iterations_of_a_while_node(tmp_path):
    program = Program()
    for _ in range(4):
        program.call("cudaGraphLaunch")
        program.kernel("smooth")
        program.kernel("test")
        program.ends[7] += 998
        program.sync()
    imported = program.read(tmp_path)
    assert imported.workload.steps[-1].steps[-2] == Launch("unseen_gpu_work")
    assert imported.summary.unseen_us == 4000 and not imported.summary.replay_is_far
    assert "WHILE" in imported.workload.notes[0]


def test_a_quick_call_before_a_loop_does_not_make_the_loops_launches_cheaper(tmp_path):
    program = Program()
    program.copy("HtoD", 64)
    for _ in range(10):
        program.launch("step", 20)
        program.sync()
    workload = program.read(tmp_path, CARD.with_values(copy_call=9)).workload
    assert workload.kernels["step"].launch_cost == "5 us"


def test_a_readback_is_issued_no_sooner_than_its_copy_call_ended(tmp_path):
    program = Program()
    for _ in range(10):
        program.launch("step", 2)
        program.readback()
    imported = program.read(tmp_path, CARD.with_values(copy_call=1, copy_handover=8, handover_window=0.1))
    assert imported.workload.steps[0].steps[1] == Host("2 us", issuing=True)
    assert not imported.summary.replay_is_far


@pytest.mark.parametrize(
    ("names", "duration"),
    [(["prepare", "parent", "finish"], "31 us"), (["parent", "finish"], "32 us"), (["parent"], "32 us")],
)
def test_a_graphs_kernel_with_the_start_of_an_earlier_replay_starts_when_it_could(tmp_path, names, duration):
    program = Program()
    for _ in range(5):
        program.call("cudaGraphLaunch")
        for name in names:
            program.kernel(name, 30)
            if name == "parent":
                parent = program.events[-1]
                parent["ts"], parent["dur"] = 900, parent["ts"] + parent["dur"] - 900
        program.sync()
    imported = program.read(tmp_path)
    assert imported.workload.kernels["parent"].duration == duration
    assert list(left_out(imported).values()) == [5]
