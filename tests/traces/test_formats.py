import gzip
import json
import os
import sqlite3
import sys

import pytest
from rich.console import Console

from gpusim.api import inputs
from gpusim.errors import GpusimError
from gpusim.importers.traces import import_trace, unpack
from gpusim.importers.traces.names import (
    blocker,
    guess_launcher,
    is_elementwise,
    is_library,
    numba_arguments,
    short_name,
)
from gpusim.views.trace_summary import render, replay_line
from gpusim.workload import Arguments, Graph
from gpusim.workload.steps import walk
from tests.traces.synthetic import CARD, TORCH_KERNEL, Program, outline, solver

LOOP = [(3, ["step", "Readback"])]
GPU_HEADER = (
    "Start (ns),Duration (ns),CorrId,GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Reg/Trd,StcSMem (MB),DymSMem (MB),Bytes (MB),"
    "Throughput (MB/s),SrcMemKd,DstMemKd,Device,Ctx,Strm,Name"
)
GPU_CSV = "\n".join(
    [GPU_HEADER]
    + [
        line
        for n in range(1, 4)
        for line in (
            f'{n}07000,2000,{n}1,8,1,1,128,1,1,24,0.001,0.002,,,,,Test card (0),1,7,"step(int, float)"',
            f"{n}12000,1000,{n}2,,,,,,,,,,0.000,4.000,Device,Pinned,Test card (0),1,7,[CUDA memcpy Device-to-Host]",
        )
    ]
)
API_CSV = "Start (ns),Duration (ns),Name,Result,CorrID,Pid,Tid,T-Pri,Thread Name\n" + "".join(
    f"{n}00000,5000,cudaLaunchKernel,0,{n}1,5,5,20,app\n{n}06000,3000,cudaMemcpyAsync,0,{n}2,5,5,20,app\n"
    f"{n}10000,5000,cudaStreamSynchronize,0,{n}3,5,5,20,app\n"
    for n in range(1, 4)
)


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return import_trace(path, CARD, **options)


def export(path, graph=False):
    """Two processes whose ids overlap: 5 runs the loop, and 6 one short kernel."""
    place = "start, end, deviceId, streamId, correlationId, globalPid"
    database = sqlite3.connect(path)
    database.executescript(f"""
        CREATE TABLE StringIds (id, value);
        INSERT INTO StringIds VALUES (1, 'step(int, float)'), (2, 'cudaLaunchKernel_v7000'), (3, 'other'),
            (4, 'cudaMemcpyAsync_v3020'), (5, 'cudaStreamSynchronize_v3020'), (6, 'cudaGraphLaunch_v10000');
        CREATE TABLE TARGET_INFO_GPU (id, name);
        INSERT INTO TARGET_INFO_GPU VALUES (0, 'Test card');
        CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL ({place}, demangledName, gridX, gridY, gridZ, blockX, blockY, blockZ);
        CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY ({place}, bytes, copyKind, srcKind, dstKind);
        CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE ({place}, graphId);
        CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
    """)

    def add(table, *row):
        database.execute(f"INSERT INTO CUPTI_ACTIVITY_KIND_{table} VALUES {row}")

    for process, name, count in ((6 << 24, 3, 1), (5 << 24, 1, 3)):
        for n in range(1, count + 1):
            at = n * 20_000
            add("KERNEL", at + 7000, at + 9000, 0, 7, 10 * n, process, name, 8, 1, 1, 128, 1, 1)
            add("MEMCPY", at + 12_000, at + 13_000, 0, 7, 10 * n + 1, process, 4, 2, 2, 1)
            for offset, call in enumerate((2, 4, 5)):
                add(
                    "RUNTIME",
                    at + 5000 * offset,
                    at + 5000 * offset + 5000,
                    process + 1,
                    10 * n + offset,
                    call,
                )
    if graph:
        add("RUNTIME", 90_000, 95_000, (5 << 24) + 1, 50, 6)
        add("GRAPH_TRACE", 97_000, 197_000, 0, 7, 50, 5 << 24, 2)
    database.commit()
    database.close()
    return path


@pytest.mark.parametrize(
    "table",
    [
        "TARGET_INFO_GPU AS SELECT 0 id, 'NVIDIA GeForce RTX 3080' name, 8 computeMajor, 6 computeMinor, 68 smCount, "
        "1740000000 clockRate, 760000000000 memoryBandwidth",
        "TARGET_INFO_GPU AS SELECT 0 deviceId, 'NVIDIA GeForce RTX 3080' name; CREATE TABLE TARGET_INFO_CUDA_GPU AS "
        "SELECT 0 deviceId, 8 computeCapabilityMajor, 6 computeCapabilityMinor, 68 numMultiprocessors, "
        "1740000 coreClockRate, 760000000 globalMemoryBandwidth",
    ],
    ids=["new", "old"],
)
def test_an_export_describes_its_card(tmp_path, table):
    database = sqlite3.connect(path := export(tmp_path / "trace.sqlite"))
    database.executescript(f"DROP TABLE TARGET_INFO_GPU; CREATE TABLE {table}")
    database.close()
    card = inputs.read(path, None).profile
    assert (card["sm_count"], card["clock"], card["memory_bandwidth"]) == (68, 1740, 0.85 * 760)


def test_kineto_reads_the_same_however_it_is_stored(tmp_path):
    text = solver().text()
    plain = read(tmp_path / "trace.json", text)
    assert read(tmp_path / "trace.json.gz", gzip.compress(text.encode())) == plain
    assert read(tmp_path / "trace.json", "\ufeff\r\n " + text) == plain
    old = (
        text.replace('"kernel"', '"Kernel"')
        .replace("cuda_runtime", "Runtime")
        .replace("gpu_memcpy", "Memcpy")
    )
    assert read(tmp_path / "trace.json", old.replace('"tid": 1', '"tid": "1"')) == plain
    assert (
        read(tmp_path / "trace.json", text.replace('"cuda', '"hip').replace("hip_runtime", "cuda_runtime"))
        == plain
    )
    assert read(tmp_path / "bare.json", json.dumps(solver().events)).workload.steps == plain.workload.steps


def test_times_since_1970_lose_nothing_when_written_with_a_point(tmp_path):
    late = [{**event, "ts": event["ts"] + 1.7e15} for event in solver().events]
    assert read(tmp_path / "a.json", json.dumps(late)) == read(
        tmp_path / "a.json", json.dumps(solver().events)
    )


def test_progress_rises_to_one(tmp_path):
    shares = []
    read(tmp_path / "trace.json", solver().text(), progress=shares.append)
    assert len(shares) > 2 and shares == sorted(shares) and shares[-1] == 1


def test_an_export_is_joined_by_process_and_left_untouched(tmp_path):
    path = export(tmp_path / "a run #1?.sqlite")
    content = path.read_bytes()
    imported = read(path)
    assert outline(imported.workload.steps) == LOOP
    assert (imported.summary.kernels, imported.summary.process, imported.summary.card) == (4, 5, "Test card")
    assert outline(read(path, process=6).workload.steps) == ["other", "Readback"]
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == content
    assert read(tmp_path / "run.sqlite.gz", gzip.compress(content)).summary == imported.summary


def test_a_graph_traced_as_a_whole_is_one_opaque_kernel(tmp_path):
    workload = read(export(tmp_path / "run.sqlite", graph=True)).workload
    assert any(isinstance(step, Graph) for step in walk(workload.steps))
    assert (workload.kernels["graph_2"].duration, workload.kernels["graph_2"].library) == ("100 us", True)


def test_a_report_is_exported_if_nsys_is_there(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(
        GpusimError, match=r"nsys export --type sqlite --output \S+run.sqlite \S+run.nsys-rep"
    ):
        read(tmp_path / "run.nsys-rep", "report")
    if os.name == "posix":
        exported = export(tmp_path / "made.sqlite")
        nsys = tmp_path / "nsys"
        nsys.write_text(
            f"#!{sys.executable}\nimport shutil, sys\nshutil.copy({str(exported)!r}, sys.argv[-2])\n"
        )
        nsys.chmod(0o755)
        assert outline(read(tmp_path / "run.nsys-rep").workload.steps) == LOOP


def test_either_csv_finds_the_other(tmp_path):
    (tmp_path / "run_cuda_api_trace.csv").write_text(API_CSV)
    imported = read(tmp_path / "run_cuda_gpu_trace.csv", GPU_CSV)
    assert outline(imported.workload.steps) == LOOP
    assert imported.workload.kernels["step"].shared_memory == 3000
    assert (imported.summary.launches, imported.summary.span_us, imported.summary.card) == (
        3,
        213,
        "Test card",
    )
    assert read(tmp_path / "run_cuda_api_trace.csv").summary == imported.summary


def test_a_gpu_trace_alone_is_read_with_a_warning(tmp_path):
    imported = read(tmp_path / "run.csv", GPU_CSV)
    assert outline(imported.workload.steps) == LOOP
    assert imported.summary.launches is None
    assert "no host calls" in imported.workload.notes[0]


def test_a_kernel_execution_trace(tmp_path):
    header = "API Start (ns),API Dur (ns),Kernel Start (ns),Kernel Dur (ns),PID,TID,"
    header += "API Function,GridXYZ,BlockXYZ,Kernel Name"
    rows = [
        f"{n}0000,5000,{n}7000,2000,5,5,cudaLaunchKernel,  32    2    1,  64    1    1,foo()"
        for n in range(1, 5)
    ]
    workload = read(tmp_path / "run.csv", "\n".join([header, *rows])).workload
    assert outline(workload.steps) == [(4, ["foo"])]
    assert (workload.kernels["foo"].grid, workload.kernels["foo"].block) == ((32, 2), 64)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + GPU_CSV.replace("\n", "\r\n") + "\r\n,,,\r\n",
        "[1/8] [====100%] run.nsys-rep\nProcessing [run.sqlite] with [cuda_gpu_trace.py]...\n\n" + GPU_CSV,
        GPU_CSV.replace(",", ";").replace("0.00", "0,00").replace("int; float", "int, float"),
        GPU_CSV.replace(",", "\t").replace("int\t float", "int, float"),
        GPU_CSV.replace(GPU_HEADER, GPU_HEADER.upper()),
        GPU_CSV.replace("107000", '"107,000"').replace("0.001", "1E-03"),
        GPU_CSV.replace("Duration (ns)", "Duration (us)").replace(",2000,", ",2.0,").replace(",1000,", ",1,"),
    ],
)
def test_a_csv_as_people_save_it(tmp_path, saved):
    assert read(tmp_path / "run.csv", saved) == read(tmp_path / "run.csv", GPU_CSV)


def only_calls():
    program = Program()
    program.call("cudaLaunchKernel")
    return program.text()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.json", "", "the file is empty"),
        ("t.json", solver().text()[:900], "JSON is cut short"),
        ("t.json.gz", gzip.compress(solver().text().encode())[:300], "gzip file is cut short"),
        ("t.json", '{"name": "package"}', "no traceEvents; record with torch.profiler"),
        ("t.json", "[1, 2]", "no profiler trace"),
        ("t.json", '{"traceEvents": []}', "no GPU work; record with"),
        ("t.json", only_calls(), "1 launches but no GPU timeline"),
        ("t.sqlite", b"SQLite format 3\0" + bytes(200), "database is cut short"),
        (
            "t.csv",
            "Time (%),Total Time (ns),Instances,Name\n100,5,1,k",
            "summary with no timeline; write one with",
        ),
        ("t.csv", API_CSV, "no GPU trace lies beside it"),
        (
            "t.csv",
            GPU_CSV.replace("107000", "1.07E+05"),
            "line 2: a spreadsheet has rounded Start",
        ),
        ("t.csv", GPU_CSV[:-60], "line 7: there are .* cells under 20 headings"),
        ("t.csv", GPU_CSV.replace("0.000", ""), r"line 3: Bytes \(MB\) is empty"),
        ("t.csv", GPU_CSV.replace("step(int, float)", ""), "line 2: Name is empty"),
        ("t.csv", GPU_CSV.replace("GrdX", "X"), "no column GrdX"),
        ("t.csv", GPU_CSV.encode("utf-16"), "UTF-16.*save it as UTF-8"),
        ("t.csv", GPU_CSV.replace("step", "stép").encode("latin-1"), "save a CSV as UTF-8"),
        ("t.txt", "hello", "no trace that gpusim knows"),
    ],
)
def test_bad_input_gets_one_message(tmp_path, name, content, cause):
    with pytest.raises(GpusimError, match=f"{name}: .*{cause}"):
        read(tmp_path / name, content)


def test_a_database_without_cuda_tables(tmp_path):
    database = sqlite3.connect(tmp_path / "t.sqlite")
    database.execute("CREATE TABLE StringIds (id, value)")
    database.close()
    with pytest.raises(GpusimError, match=r"no CUDA tables.*nsys profile --trace=cuda"):
        read(tmp_path / "t.sqlite")


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda whole: gzip.compress(whole[: 2**19]) * 8])
def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(unpack, "LARGEST_TRACE_BYTES", 2**20)
    with pytest.raises(GpusimError, match="larger than the limit of 1 MiB unpacked"):
        read(tmp_path / "t.json", pack(b"{" + b" " * 2**21))


@pytest.mark.parametrize(
    ("name", "short", "library"),
    [
        (TORCH_KERNEL, "vectorized_elementwise_kernel", True),
        ("void (anonymous namespace)::scan<Op<(int)3> >(cub::Temp*)", "scan", False),
        ("std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(Params<int>)", "kernel", True),
        (
            "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)",
            "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
            True,
        ),
        ("ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_nn", True),
        ("void vllm::reshape_and_cache<half>(half*)", "reshape_and_cache", True),
        ("triton_poi_fused_add_0", "triton_poi_fused_add_0", True),
        ("void heat::relax<at::Half>(at::Half*)", "relax", False),
        ("gla\u0308tten(float*)", "glätten", False),
        ("my_sgemm(float*)", "my_sgemm", False),
        ("_ZN8__main__6smoothB2v1B8cw51cXTLE5ArrayIfLi1E1CE", "smooth", False),
        ("_Z4stepPf", "step", False),
        ('[bold]\x1b[2J"' + "<" * 5000, "kernel", False),
    ],
)
def test_names(name, short, library):
    assert (short_name(name), is_library(name)) == (short, library)


@pytest.mark.parametrize(
    ("name", "elementwise"),
    [
        (TORCH_KERNEL, True),
        ("void at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl<Mul>>(int)", True),
        ("_ZN2at6native29vectorized_elementwise_kernelILi4EEEvi", True),
        ("cupy_multiply__float_float32_float32", True),
        ("wrapped_add", True),
        ("void at::native::index_elementwise_kernel<128, 4>(long)", False),
        ("void at::native::reduce_kernel<512, 1>(Op)", False),
        ("cupy_sum", False),
        ("triton_poi_fused_add_0", False),
        ("void mine::elementwise_kernel<float>(float*)", False),
    ],
)
def test_a_frameworks_elementwise_kernels_are_marked(tmp_path, name, elementwise):
    program = Program()
    program.launch(name)
    (kernel,) = program.read(tmp_path).workload.kernels.values()
    assert kernel.elementwise == is_elementwise(name) == elementwise


def test_cupy_cannot_capture_its_calls_to_vendor_libraries(tmp_path):
    sparse = "void cusparse::csrmv_v3_kernel<int, double>(double*)"
    program = Program()
    program.launch("cupy_add__float64_float64_float64")
    program.launch(sparse)
    add, product = (step for step in program.read(tmp_path).workload.steps if hasattr(step, "kernel"))
    assert not add.blocker and "cuSPARSE" in product.blocker
    assert "cuBLAS" in blocker("ampere_sgemm_128x64_nn", "cupy") and not blocker(sparse, "torch")


@pytest.mark.parametrize(
    ("name", "launcher"),
    [
        ("loop_add_fusion_2", "jax"),
        ("_ZN8__main__5scaleE5ArrayIfLi1E1C7mutable7alignedE", "numba"),
        ("__main__::scale(Array<float, 1, C, mutable, aligned>)", "numba"),
        ("my_fusion", "cuda"),
    ],
)
def test_jax_and_numba_cuda_mlir_are_known_by_their_kernels(name, launcher):
    assert guess_launcher([name]) == launcher


def test_a_numba_name_tells_the_launcher_and_the_arguments():
    name = (
        "__main__::scale[abi:v1][abi:cw51](Array<float, 1, C, mutable, aligned>, Array<int, 2, C>, long long)"
    )
    assert (guess_launcher([name]), numba_arguments(name)) == ("numba", Arguments(arrays=2, scalars=1))


def test_the_summary_shows_a_users_text_as_text(tmp_path):
    summary = read(tmp_path / "t.json", solver().text().replace("Test card", "[red]\\u001b[2J")).summary
    console = Console(width=200)
    with console.capture() as shown:
        console.print(render(summary))
    assert "card [red]?[2J" in shown.get()
    assert "10 iterations of 2 launches and 1 host wait" in shown.get()
    assert "recorded in 190 µs" in replay_line(summary)


@pytest.mark.parametrize(("name", "vendor"), [("csrmv_v3_kernel", "cuSPARSE"), ("dot_kernel_2", "cuBLAS")])
def test_a_short_name_shows_a_blocker_only_for_a_librarys_kernel(name, vendor):
    assert vendor in blocker(name, "cupy", library=True) and not blocker(name, "cupy")
