"""The sketch of a row's code: in the program's own names, and in the form whose time was predicted."""

import ast
import html
from pathlib import Path

import pytest
from msgspec.structs import replace

import gpusim
from gpusim import Change, Host, Launch, Need, Readback, Repeat, Use
from gpusim.analysis.ranking import possible_rows
from gpusim.rewrites import REWRITES
from gpusim.views.sketch import runtime_names, sketch
from tests.toy_card import kernel, program

RUNTIME = Path(__file__).parents[2] / "calibration" / "runtime" / "__init__.py"
RELAX = Launch(
    "relax",
    at="heat.py:31",
    uses=[Use("old", read=8), Use("new", written=8)],
    needs=[Need("relax", "grid", "old")],
    changes=[Change("swap", "old"), Change("swap", "new"), Change("counter", "step")],
)
TEST = Readback(4, True, at="heat.py:45", buffer="error", use="convergence")


def solver(launcher="numba", steps=(RELAX, TEST), **kernels):
    workload = program(Repeat(100, steps, at="heat.py:30"), relax=kernel(3), **kernels)
    return replace(workload, launcher=launcher)


def sketched(workload, name):
    kinds = [part.partition(":")[0] for part in name.split(" + ")]
    found = gpusim.compare(workload, without=[kind for kind in REWRITES if kind not in kinds])
    return sketch(found.baseline.workload, next(row for row in found.rewrites if row.name == name))


def test_a_loop_that_tests_less_often_swaps_once_in_each_iteration():
    assert sketched(solver(), "fewer-syncs:every=10").count("swap old and new") == 1


def test_a_graph_holds_the_iterations_between_two_tests():
    assert sketched(solver(), "fewer-syncs:every=10 + graph").splitlines() == [
        "from calibration.runtime import Counter, capture",
        "",
        "stream = cuda.stream()",
        "counter = Counter(stream)",
        "",
        "def launches(count):",
        "    for i in range(count):",
        "        # heat.py:31; step must follow a counter on the GPU",
        "        relax[grid, block, stream](old, new, ...)",
        "        ...  # swap old and new",
        "",
        "graph = capture(stream, lambda: (launches(10), counter.add(10)))",
        "",
        "for i in range(10):  # heat.py:30",
        "    graph.launch()",
        "    error.copy_to_host(stream=stream)  # heat.py:45: test it, and break",
        "    stream.synchronize()",
    ]


@pytest.mark.parametrize(
    ("launcher", "capture", "replay"),
    [
        ("cupy", "stream.begin_capture()", "next_graph.launch(stream)"),
        ("torch", "with torch.cuda.graph(graph_2):", "next_graph.replay()"),
        ("cuda", "cudaStreamBeginCapture(", "cudaGraphLaunch(next_graph, stream);"),
    ],
)
def test_each_framework_gets_its_own_words_and_a_graph_for_each_order_of_the_buffers(
    launcher, capture, replay
):
    code = sketched(solver(launcher), "graph")
    assert capture in code and replay in code and "calibration" not in code


def test_a_test_that_names_no_buffer_still_ends_the_loop():
    assert "test it, and break" in sketched(solver("cuda", (RELAX, Readback(4, use="convergence"))), "graph")


def test_a_fused_kernel_has_the_barrier_that_its_stages_need():
    first = Launch("a", uses=[Use("x", written=8)], needs=[], changes=[])
    second = Launch("b", uses=[Use("x", read=8)], needs=[Need("a", "block", "x")], changes=[])
    code = sketched(solver(steps=[first, second], a=kernel(1), b=kernel(1)), "fuse")
    assert code.index("    a_body(x") < code.index("cuda.syncthreads()") < code.index("    b_body(x")
    second = replace(second, needs=[Need("a", "thread", "x")])
    assert "syncthreads" not in sketched(solver(steps=[first, second], a=kernel(1), b=kernel(1)), "fuse")


def test_buffers_are_allocated_before_the_graph_that_holds_their_addresses():
    fresh = Launch("relax", uses=[Use("scratch", written=8)], needs=[], changes=[Change("new", "scratch")])
    code = sketched(
        solver(steps=[Host("50 us", at="heat.py:29", allocates=8), fresh]), "allocate-once + graph"
    )
    assert code.index("allocate at heat.py:29") < code.index("= capture(")


def test_a_native_loop_is_offered_only_where_the_arguments_are_fixed():
    fixed = solver(steps=[replace(RELAX, changes=[]), TEST])
    assert "loop.stop_when(error, on_host, tolerance, every=1)" in sketched(fixed, "launcher:to=cuda")
    assert "relax<<<" in sketched(solver(), "launcher:to=cuda")


@pytest.mark.parametrize("launcher", ["numba", "cupy", "torch"])
def test_every_rows_python_parses_whatever_the_names_and_takes_only_what_the_runtime_has(launcher):
    odd = "2 k<float>{}\n$kernel"
    launch = Launch(odd, at="a\nb{0}.py:1", uses=[Use("self.u[0]", read=8), Use("lambda", written=8)])
    found = gpusim.compare(solver(launcher, [launch, RELAX, TEST], **{odd: kernel(2)}))
    codes = [sketch(found.baseline.workload, row) for row in possible_rows(found)]
    in_python = [code for code in codes if "//" not in code and "<<<" not in code]
    assert all(codes) and len(in_python) > 3
    for code in in_python:
        ast.parse(code)
        assert all(f'"{name}"' in RUNTIME.read_text() for name in runtime_names(code))


def test_the_report_opens_with_the_decision_and_then_the_sketch(tmp_path):
    found = gpusim.compare(solver(), without=[kind for kind in REWRITES if kind != "graph"])
    found.save_report(tmp_path / "study.html")
    page = html.unescape((tmp_path / "study.html").read_text("utf-8"))
    decision = " ".join(str(found).split()).partition(" That should")[0]
    assert (
        page.index(decision) < page.index("relax[grid, block, stream](old, new") < page.index('id="ranking"')
    )
    assert "relax[grid, block, stream](old, new" in str(found.in_full())
