"""Files that are easily misread: other tools' output, PyTorch's bad JSON, JAX's and ROCm's traces."""

import gzip
import json
import sqlite3
from pathlib import Path

import pytest

import gpusim
from gpusim.errors import GpusimError
from gpusim.importers.traces import import_trace, unpack
from gpusim.workload import Wait
from gpusim.workload.checks import check
from gpusim.workload.steps import walk
from tests.traces.synthetic import CARD, Program, outline, solver
from tests.traces.test_formats import GPU_CSV, export, read

FILES = Path(__file__).parent / "files"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("old_profiler.nvvp", "nvprof.*nsys profile"),
        ("old_profiler_trace.csv", "nvprof.*nsys profile"),
        ("tf_timeline.json", "TensorFlow.*nsys profile"),
        ("counters.csv", "Nsight Compute.*nsys profile"),
        ("ptxas.log", "compiler log.*cubin"),
        ("stats_table.txt", "printed for reading.*--format csv"),
        ("host_program", "compiled program.*nsys profile"),
    ],
)
def test_another_tools_file_is_refused_by_its_content(tmp_path, name, cause):
    for saved_as in (name, "trace.json", "trace.csv"):
        with pytest.raises(GpusimError, match=cause):
            read(tmp_path / saved_as, (FILES / name).read_bytes())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"rocprofiler-sdk-tool": []}', "rocprof.*torch.profiler"),
        ("Index,KernelName,BeginNs,EndNs\n0,k,1,2", "rocprof"),
        ("import torch\nprint(1)\n", "Python script.*gpusim study"),
        (b"PK\x03\x04" + bytes(40), "workbook"),
        ('"Type","Time(%)","Time","Calls","Avg","Min","Max","Name"\n', "nvprof"),
        ('"Start","Duration","Name","Correlation_ID"\nms,us,,\n', "nvprof"),
        ('"ID","Process ID","Process Name","Host Name","Kernel Name"\n', "Nsight Compute"),
        ('k.cu(12): error: identifier "x" is undefined\n', r"compiler log \(nvcc"),
        ("Resource usage:\n Function k:\n  REG:8 STACK:0\n", "cuobjdump"),
        ("========= COMPUTE-SANITIZER\n", "Compute Sanitizer"),
        (
            '[{"cat": "Session", "ph": "X"}, {"cat": "Kernel", "ph": "X", "name": "k", "dur": 2}]',
            "ONNX Runtime",
        ),
        ('[{"cat": "kernel", "ph": "X", "name": "k", "dur": 2}]', "not PyTorch's or JAX's"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("Start (ns),Duration (ns)".encode("utf-16"), "UTF-16"),
        ("Start (ns),Duration (ns),Name,RangeId\n1,2,solve,1\n", "only NVTX ranges"),
    ],
)
def test_more_files_that_people_bring(tmp_path, content, cause):
    with pytest.raises(GpusimError, match=cause):
        read(tmp_path / "output", content)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("failed_launch", r"1 launch failed with CUDA error 222 \(PTX too new"),
        ("few_columns", "no column GrdX"),
    ],
)
def test_a_trace_with_nothing_to_model_is_refused_with_the_cause(name, cause):
    with pytest.raises(GpusimError, match=cause):
        read(FILES / f"{name}_cuda_gpu_trace.csv")


def test_a_trace_of_copies_or_memsets_alone_is_read_with_a_note():
    found = read(FILES / "no_kernels_cuda_gpu_trace.csv")
    assert (found.summary.kernels, found.summary.memsets) == (0, 1)
    assert any("no kernels, only copies or memsets" in note for note in found.workload.notes)


@pytest.mark.parametrize("fault", ["backslash", "latin1", "quote"])
def test_bad_names_that_pytorch_writes_lose_nothing(fault):
    summary = read(FILES / f"json_{fault}.json").summary
    assert (summary.kernels, summary.kernel_time_us) == (6, 30)


@pytest.mark.parametrize("chunk_bytes", [300, 2**20])
@pytest.mark.parametrize(
    "bad",
    [
        '{"ph": "X", "cat": "python_function", "name": "a\nb\x01", "pid": 1, "ts": 1, "dur": 1}',
        '{"ph": "X", "cat": "cpu_op2", "name": "a", "pid": 1, "ts": 1, "args": {"blocks per SM": inf, "b": N/A}}',
        '{"ph": "X", "cat": "python_function", "name": }}, ',
    ],
)
def test_one_bad_event_does_not_lose_the_trace(tmp_path, monkeypatch, bad, chunk_bytes):
    monkeypatch.setattr(unpack, "_CHUNK_BYTES", chunk_bytes)
    events = [json.dumps(event) for event in solver().events]
    text = '{"traceEvents": [' + ",\n".join([*events[:9], bad.rstrip(", "), *events[9:]]) + "]}"
    assert read(tmp_path / "a.json", text).workload.steps == solver().read(tmp_path).workload.steps


def test_rocm_gives_some_grids_in_threads():
    assert {kernel.blocks for kernel in read(FILES / "rocm_grid.json").workload.kernels.values()} == {200}


@pytest.mark.parametrize(("call_us", "pinned"), [(3, True), (30, False)])
def test_a_rocm_copy_that_holds_the_host_up_is_pageable(tmp_path, call_us, pinned):
    program = Program()
    program.call("hipMemcpyAsync", call_us)
    program.event("gpu_memcpy", "Memcpy HtoD (Host -> Device)", 1005, 10, correlation=1, bytes=4096, device=0)
    program.call("hipLaunchKernel")
    program.kernel("step")
    assert [step.pinned for step in program.read(tmp_path).workload.steps if hasattr(step, "pinned")] == [
        pinned
    ]


def test_cudnn_and_miopen_kernels_are_a_librarys():
    assert all(kernel.library for kernel in read(FILES / "library_names.json").workload.kernels.values())


def test_a_jax_trace(tmp_path):
    events = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        for pid, name in ((1, "/device:GPU:0"), (701, "/host:CPU"))
    ]
    for number in range(4):
        at, kernel, copy = (
            100 * number,
            {"correlation_id": str(2 * number + 1)},
            {"correlation_id": 2 * number + 2},
        )
        for pid, tid, name, start, duration, args in (
            (701, 5, "loop_add_fusion", at, 5, kernel),
            (
                1,
                13,
                "loop_add_fusion",
                at + 7,
                2,
                {**kernel, "kernel_details": "regs:16 grid:8,1,1 block:128,1,1"},
            ),
            (701, 6, "MemcpyD2H", at + 30, 5, copy),
            (1, 17, "MemcpyD2H", at + 37, 2, {**copy, "memcpy_details": "kind_dst:pinned size:4"}),
        ):
            events.append(
                {"ph": "X", "pid": pid, "tid": tid, "name": name, "ts": start, "dur": duration, "args": args}
            )
    workload = read(tmp_path / "host.trace.json", json.dumps({"traceEvents": events})).workload
    check(workload)
    assert (workload.launcher, outline(workload.steps)) == ("jax", [(4, ["loop_add_fusion", "Readback"])])
    kernel = workload.kernels["loop_add_fusion"]
    assert (kernel.grid, kernel.block, kernel.registers, kernel.library) == (8, 128, 16, True)


def changed_export(path, script):
    database = sqlite3.connect(export(path))
    database.executescript(script)
    database.close()
    return path


@pytest.mark.parametrize(("thread", "first_use_us"), [(1, 8000), (2, 0)])
def test_the_pauses_of_nsight_systems_are_set_apart_if_a_calling_thread_made_them(
    tmp_path, thread, first_use_us
):
    later = "".join(
        f"UPDATE CUPTI_ACTIVITY_KIND_{table} SET start = start + 8000000, end = end + 8000000 WHERE start >= 60000;"
        for table in ("KERNEL", "MEMCPY", "RUNTIME")
    )
    pause = (
        f"CREATE TABLE PROFILER_OVERHEAD AS SELECT 56000 start, 8056000 end, {(5 << 24) + thread} globalTid"
    )
    assert read(changed_export(tmp_path / "a.sqlite", later + pause)).summary.first_use_us == first_use_us


@pytest.mark.parametrize(("flag", "is_tied"), [(1, True), (2, False)])
def test_an_export_names_the_default_stream_and_those_that_ignore_it(tmp_path, flag, is_tied):
    script = f"""
        UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET streamId = 15;
        UPDATE CUPTI_ACTIVITY_KIND_MEMCPY SET streamId = 20;
        CREATE TABLE TARGET_INFO_CUDA_CONTEXT_INFO AS SELECT 5 processId, 15 nullStreamId;
        CREATE TABLE TARGET_INFO_CUDA_STREAM AS SELECT 5 processId, 20 streamId, {flag} flag;
    """
    steps = list(walk(read(changed_export(tmp_path / "a.sqlite", script)).workload.steps))
    streams = {step.stream for step in steps if hasattr(step, "kernel") or hasattr(step, "pinned")}
    assert (len(streams) == 1 or any(isinstance(step, Wait) for step in steps)) == is_tied


def test_a_csvs_rounding_does_not_take_shared_memory_past_the_limit(tmp_path):
    workload = read(tmp_path / "run.csv", GPU_CSV.replace("0.001,0.002", "0.000,0.066")).workload
    assert workload.kernels["step"].shared_memory == 65_536


@pytest.mark.parametrize(("ending", "pack"), [(".CSV", bytes), (".csv.gz", gzip.compress)])
def test_a_csv_finds_its_partner_under_another_suffix(tmp_path, ending, pack):
    calls = (FILES / "slow_link_cuda_api_trace.csv").read_bytes()
    (tmp_path / f"run_cuda_api_trace{ending}").write_bytes(pack(calls))
    work = (FILES / "slow_link_cuda_gpu_trace.csv").read_bytes()
    assert read(tmp_path / "run_cuda_gpu_trace.csv", work).summary.launches == 6


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_long_trace_that_is_cut_short_is_refused_before_it_is_read(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(unpack, "_CHUNK_BYTES", 2**12)
    monkeypatch.setattr(unpack, "_SAMPLE_BYTES", 2**13)
    text = solver(2000).text().encode()
    (tmp_path / "trace.json").write_bytes(pack(text)[:-20])
    shares = []
    with pytest.raises(GpusimError, match="cut short"):
        import_trace(tmp_path / "trace.json", CARD, progress=shares.append)
    assert max(shares, default=0) < 0.5


def test_a_mark_of_an_impossible_length_is_left_out(tmp_path):
    program = solver()
    program.event("user_annotation", "ProfilerStep#1", 0, 1e300)
    imported = program.read(tmp_path)
    assert imported.summary.recorded_us == 190 and "bad JSON (1)" in " ".join(imported.workload.notes)


def test_a_slip_in_an_option_shows_before_the_trace_is_read():
    with pytest.raises(GpusimError, match="soon"):
        gpusim.compare(FILES / "ptxas.log", measured="soon")
