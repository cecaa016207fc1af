import random

import pytest
from msgspec.structs import replace

import gpusim
from gpusim.engine import simulate
from gpusim.errors import GpusimError
from gpusim.units import parse_us
from gpusim.workload import Copy, Graph, Launch, Readback, Record, Sync, Wait
from gpusim.workload.steps import counted, walk
from gpusim.workload.toml import read_workload, write_workload
from tests.traces.synthetic import CARD, TORCH_KERNEL, Program, lasting_host_us, left_out, outline, solver

SOLVER = [(10, ["smooth", "norm", "Readback"])]


def test_a_loop_with_a_convergence_test(tmp_path):
    imported = solver().read(tmp_path)
    workload, summary = imported.workload, imported.summary
    assert outline(workload.steps) == SOLVER
    assert workload.steps[0].steps[-1] == Readback(4, pinned=True)
    norm = workload.kernels["norm"]
    assert (norm.grid, norm.block, norm.registers, norm.duration, norm.launch_cost) == (
        8,
        128,
        24,
        "3 us",
        "5 us",
    )
    assert (workload.launcher, workload.measured_on, workload.profiled) == ("cuda", "Test card", True)
    assert (summary.kernels, summary.kernel_time_us, summary.launches, summary.syncs) == (20, 50, 20, 10)
    # Two calls, the latency, the second kernel, the gap, the copy and the wake-up: 10 + 2 + 3 + 1 + 1 + 2.
    assert summary.recorded_us == 190
    assert summary.replayed_us == simulate(workload, CARD.with_values(profiled_excess=0)).time_us


def test_the_profilers_overhead_is_taken_out_but_replayed(tmp_path):
    slowed = solver().read(tmp_path, CARD.with_values(torch_profiler_call_overhead=1))
    assert (slowed.workload.kernels["norm"].launch_cost, slowed.workload.driver_launch) == ("4 us", None)
    assert slowed.summary.replayed_us == solver().read(tmp_path).summary.replayed_us


def test_a_quicker_host_also_runs_the_profiler_and_every_other_call_quicker(tmp_path):
    # The launches took 5 µs, which is half of what this profile expects under the profiler.
    card = CARD.with_values(torch_profiler_call_overhead=6, graph_call=30)
    quick = solver().read(tmp_path, card).workload
    assert (quick.kernels["norm"].launch_cost, quick.driver_launch) == ("2 us", "2 us")
    quick_us, usual_us = (
        gpusim.predict(one, "graph", profile=card).time_us
        for one in (quick, replace(quick, driver_launch=None))
    )
    assert usual_us - quick_us >= 10 * 15


def test_two_threads_that_launch_by_turns_are_no_quicker_host(tmp_path):
    program = Program()
    for number in range(40):
        program.thread = number % 2
        program.launch("smooth", 1)
        program.idle(-2.5)
    assert program.read(tmp_path).workload.driver_launch is None


def test_overhead_never_takes_more_than_three_quarters(tmp_path):
    slowed = solver().read(tmp_path, CARD.with_values(torch_profiler_call_overhead=100))
    assert slowed.workload.kernels["norm"].launch_cost == "1.25 us"


def test_work_on_a_result_stays_and_one_hiccup_does_not(tmp_path):
    assert lasting_host_us(solver(work_us=50).read(tmp_path).workload) == pytest.approx(9 * 50)
    program = Program()
    for number in range(10):
        program.idle(5000 * (number == 4))
        program.launch("smooth")
        program.readback()
    assert lasting_host_us(program.read(tmp_path).workload) == 0


def test_start_up_and_first_use_are_set_apart(tmp_path):
    program = Program()
    program.call("cudaMalloc", 90_000)
    program.launch("fill")
    program.call("cudaMalloc", 9995)
    for number in range(10):
        program.launch("smooth", call=5 if number else 3005)
        program.launch("norm", 3)
        program.readback()
    program.idle(20_000)
    program.sync("cudaDeviceSynchronize")
    imported = program.read(tmp_path)
    assert outline(imported.workload.steps) == SOLVER
    summary = imported.summary
    assert (summary.start_up_us, summary.first_use_us, summary.recorded_us) == (100_000, 3000, 190)
    assert left_out(imported) == {"GPU operations of start-up": 1}


def test_a_recording_that_starts_in_mid_iteration_still_ends_its_loop_on_the_wait(tmp_path):
    program = Program()
    program.launch("norm", 3)
    program.readback()
    for _ in range(10):
        program.launch("smooth")
        program.launch("norm", 3)
        program.readback()
    assert outline(program.read(tmp_path).workload.steps) == ["norm", "Readback", *SOLVER]


def test_loops_nest(tmp_path):
    program = Program()
    for _ in range(5):
        for _ in range(20):
            program.launch("red")
            program.launch("black")
        program.readback()
    assert outline(program.read(tmp_path).workload.steps) == [(5, [(20, ["red", "black"]), "Readback"])]


def test_a_loop_whose_grids_change_keeps_its_total(tmp_path):
    program = Program()
    for size in (1, 10, 40, 100, 40, 7):
        program.launch("expand", size, grid=size)
        program.readback()
    workload = program.read(tmp_path).workload
    assert outline(workload.steps) == [(6, ["expand", "Readback"])]
    assert (workload.kernels["expand"].duration, workload.kernels["expand"].grid) == ("33 us", 40)
    assert any("expand changes" in note for note in workload.notes)


@pytest.mark.parametrize("levels", [[(9, 64), (9, 16), (9, 4)], [(40, 8), (10, 8), (3, 8)]])
def test_one_kernel_at_a_cycle_of_sizes_is_a_loop_over_the_cycle(tmp_path, levels):
    program = Program()
    for duration, grid in levels * 6:
        program.launch("smooth", duration, grid)
    workload = program.read(tmp_path).workload
    ((count, names),) = outline(workload.steps)
    kernels = [workload.kernels[name] for name in names]
    assert (count, [(parse_us(one.duration), one.grid) for one in kernels]) == (6, levels)


def test_launches_that_differ_get_kernels_of_their_own(tmp_path):
    program = Program()
    for name, duration, grid in (
        ("a", 10, 8),
        ("b", 1, 8),
        ("a", 10.4, 8),
        ("c", 1, 8),
        ("a", 30, 8),
        ("a", 10, 9),
    ):
        program.launch(name, duration, grid)
    workload = program.read(tmp_path).workload
    assert outline(workload.steps) == ["a", "b", "a", "c", "a_2", "a_3"]
    assert [workload.kernels[name].duration for name in ("a", "a_2", "a_3")] == ["10.2 us", "30 us", "10 us"]


def training(steps_us=(900, 40, 50, 60), loading_us=0):
    program = Program()
    for number, gap_us in enumerate(steps_us):
        start = program.now
        program.idle(loading_us)
        program.mark("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", start)
        for _ in range(8 if number else 9):
            program.event("cpu_op", "aten::add", program.now + 1, 10)
            program.idle(gap_us)
            program.launch(TORCH_KERNEL)
        optimizer = program.now
        program.idle(3000)
        program.launch("triton_step")
        program.mark("Optimizer.step#Adam.step", optimizer)
        program.sync("cudaDeviceSynchronize")
        program.mark(f"ProfilerStep#{number}", start)
    return program


def test_step_marks_give_one_flat_typical_step(tmp_path):
    imported = training().read(tmp_path)
    workload, summary = imported.workload, imported.summary
    assert outline(workload.steps) == ["vectorized_elementwise_kernel"] * 8 + ["triton_step", "Sync"]
    assert (summary.steps, summary.steps_alike, summary.recorded_us) == (4, 3, 8 * 55 + 3005 + 6)
    assert workload.launcher == "torch"
    assert [kernel.library for kernel in workload.kernels.values()] == [True, False]
    assert lasting_host_us(workload) == 0
    assert left_out(imported) == {"GPU operations of steps unlike the typical one": 10}


def test_each_operator_has_its_overhead_and_data_loading_stays(tmp_path):
    profile = CARD.with_values(torch_profiler_call_overhead=4, torch_profiler_op_overhead=6)
    assert (
        training().read(tmp_path, profile).workload.kernels["vectorized_elementwise_kernel"].launch_cost
        == "45 us"
    )
    assert lasting_host_us(training(loading_us=300).read(tmp_path).workload) == pytest.approx(300)


def two_streams(named):
    program = Program()
    for _ in range(4):
        program.launch("produce", 50, stream=20)
        recorded = program.call("cudaEventRecord", 1)
        waiting = program.call("cudaStreamWaitEvent", 1)
        if named:
            event = {"wait_on_stream": 20, "wait_on_cuda_event_record_corr_id": recorded}
            program.event(
                "cuda_sync", "Stream Wait Event", program.now, 1, correlation=waiting, stream=24, **event
            )
        program.ends[24] = program.ends[20]
        program.launch("consume", stream=24)
        program.sync("cudaDeviceSynchronize")
    return program


@pytest.mark.parametrize("named", [True, False])
def test_waits_between_streams(tmp_path, named):
    workload = two_streams(named).read(tmp_path).workload
    assert outline(workload.steps) == [(4, ["produce", "Record", "Wait", "consume", "Sync"])]
    record, wait = (step for step in walk(workload.steps) if isinstance(step, Record | Wait))
    assert (record.event, record.stream, wait.stream) == (wait.event, "stream_20", "main")
    assert any("inferred" in note for note in workload.notes) != named


def test_a_graph_launch_owns_its_kernels_and_branches(tmp_path):
    program = Program()
    program.call("cudaGraphLaunch")
    program.kernel("fork", 10)
    program.ends[8] = program.ends[7]
    program.kernel("left", 10)
    program.kernel("right", 20, stream=8)
    workload = program.read(tmp_path).workload
    (graph,) = (step for step in workload.steps if isinstance(step, Graph))
    launches = {step.kernel: step.stream for step in graph.steps if isinstance(step, Launch)}
    assert launches["fork"] == launches["left"] != launches["right"]
    assert workload.kernels["fork"].launch_cost is None


def test_copies_hold_the_host_up_only_where_they_did(tmp_path):
    program = Program()
    program.copy("HtoD", 4096, "Pageable -> Device")
    program.copy("HtoD", 8192, call="cudaMemcpy")
    program.launch("work")
    program.copy("DtoH", 2**20)
    program.sync()
    program.copy("DtoH", 8, "Device -> Pageable")
    assert [step for step in program.read(tmp_path).workload.steps if not hasattr(step, "issuing")] == [
        Copy("h2d", 4096),
        Copy("h2d", 8192, pinned=True),
        Sync("main"),
        Launch("work"),
        Copy("d2h", 2**20, pinned=True),
        Sync("main"),
        Readback(8),
    ]


def test_a_full_queue_is_waiting_and_not_launch_cost(tmp_path):
    program = Program()
    for number in range(40):
        program.launch("long", 100, call=5 if number < 20 else 101)
    assert parse_us(program.read(tmp_path).workload.kernels["long"].launch_cost) <= 5


def test_an_overlapping_kernel_is_a_dependent_launch(tmp_path):
    program = Program()
    program.launch("first", 20)
    program.ends[7] -= 5
    program.launch("second", 14)
    workload = program.read(tmp_path).workload
    assert workload.steps[-1] == Launch("second", dependent=True)
    assert workload.kernels["second"].duration == "10 us"


def test_calls_that_the_profiler_missed_are_inferred(tmp_path):
    program = Program()
    for _ in range(10):
        program.launch("smooth")
        program.launch("norm", 3)
        program.readback(traced=False)
    workload = program.read(tmp_path).workload
    assert outline(workload.steps) == SOLVER
    assert any(note.startswith("10 GPU operations have no call") for note in workload.notes)


def test_syncs_that_the_profiler_missed_are_inferred(tmp_path):
    program = Program()
    for _ in range(5):
        program.launch("long", 1000)
        program.sync(traced=False)
    workload = program.read(tmp_path).workload
    assert outline(workload.steps) == [(4, ["long", "Sync"]), "long"]
    assert lasting_host_us(workload) == 0


def test_nothing_is_dropped_in_silence(tmp_path):
    program = Program()
    program.launch("earlier", traced=False)
    program.launch("here", 9)
    program.call("cudaMemsetAsync")
    program.launch("there", device=1, stream=9)
    imported = program.read(tmp_path)
    assert outline(imported.workload.steps) == ["here"]
    assert left_out(imported) == {
        "GPU operations issued before the recording began": 1,
        "launches, copies and memsets with no GPU record": 1,
        "GPU operations of other processes or devices": 1,
    }
    assert imported.summary.kernels == 3
    assert outline(program.read(tmp_path, device=1).workload.steps) == ["there"]
    with pytest.raises(
        GpusimError, match="no GPU work for device 2; it has process 0 on device 0, process 0 on"
    ):
        program.read(tmp_path, device=2)


def test_threads_are_merged_with_a_warning_where_they_overlap(tmp_path):
    program = Program()
    program.launch("forward")
    program.thread, program.now = 2, program.now - 2
    program.launch("backward")
    workload = program.read(tmp_path).workload
    assert outline(workload.steps) == ["forward", "backward"]
    assert any("threads overlap in 1 place" in note for note in workload.notes)


@pytest.mark.parametrize("seed", range(60))
def test_any_program_gives_a_sound_workload_that_loses_no_kernel(tmp_path, seed):
    chance, program = random.Random(seed), Program()

    def act(choice, stream):
        [
            lambda: program.launch(f"k{stream}", chance.uniform(1, 300), stream=stream),
            lambda: program.launch("other", 2, chance.randint(1, 3), stream=stream),
            lambda: program.copy(("HtoD", "DtoH", "DtoD")[stream % 3], 4 ** (stream - 5), stream=stream),
            lambda: program.copy("DtoH", 4, "Pageable", traced=seed % 2, stream=stream),
            lambda: program.sync(f"cuda{('Stream', 'Event', 'Device')[stream % 3]}Synchronize"),
            lambda: program.call(("cudaEventRecord", "cudaStreamWaitEvent", "cudaFree")[stream % 3]),
            lambda: setattr(program, "thread", stream),
        ][choice]()
        program.idle(chance.expovariate(0.1) - 2)

    program.launch("first")
    for number in range(chance.randint(1, 4)):
        body, start = (
            [(chance.randrange(7), chance.choice((7, 8, 12))) for _ in range(chance.randint(1, 9))],
            program.now,
        )
        for choice, stream in body * chance.randint(1, 6):
            act(choice, stream)
        if seed % 3 == 0:
            program.mark(f"ProfilerStep#{number}", start)
    imported = program.read(tmp_path)
    write_workload(imported.workload, tmp_path / "saved.toml")
    assert read_workload(tmp_path / "saved.toml") == imported.workload
    assert imported.summary.replayed_us > 0
    if not imported.summary.steps:
        launches = [
            (step, times) for step, times in counted(imported.workload.steps) if isinstance(step, Launch)
        ]
        assert sum(times for _, times in launches) == imported.summary.kernels
        total_us = sum(
            parse_us(imported.workload.kernels[step.kernel].duration) * times for step, times in launches
        )
        assert total_us == pytest.approx(imported.summary.kernel_time_us, abs=0.1)


@pytest.mark.parametrize("rounds", [1, 2])
def test_a_trace_of_first_launches_only_says_so(rounds, tmp_path):
    notes = solver(rounds).read(tmp_path).workload.notes
    assert any("No kernel runs twice" in note for note in notes) == (rounds == 1)


@pytest.mark.parametrize("busy_us", [0, 5000])
def test_a_card_that_was_still_busy_is_reported(busy_us, tmp_path):
    program = Program()
    program.ends[7] = program.now + busy_us - 1
    for _ in range(5):
        program.launch("a")
    notes = program.read(tmp_path).workload.notes
    assert any("earlier work for the first 5.00 ms" in note for note in notes) == bool(busy_us)


def test_large_pinned_copies_that_have_the_link_to_themselves_give_its_speed(tmp_path):
    program = Program()

    def copy(name, duration_us, stream=7):
        program.call("cudaMemcpyAsync", 3)
        program.work("gpu_memcpy", f"Memcpy {name}", duration_us, stream, bytes=4_000_000)

    for _ in range(4):
        copy("HtoD (Pinned -> Device)", 200)
        copy("DtoH (Device -> Pageable)", 900)
        program.launch("smooth(float*)")
        program.sync()
        for _ in range(2):
            copy("HtoD (Pinned -> Device)", 400)
            copy("DtoH (Device -> Pinned)", 400, stream=8)
            program.sync("cudaDeviceSynchronize")
    workload = program.read(tmp_path).workload
    assert (workload.h2d_gb_s, workload.d2h_gb_s, workload.bare_numba_launch) == (20, 0, None)
