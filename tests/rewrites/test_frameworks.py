"""Rewrites of PyTorch's, CuPy's and JAX's own kernels, and the words that their users know them by."""

import pytest
from msgspec.structs import replace
from pytest import approx

import gpusim
from gpusim import Copy, Graph, Host, Kernel, Launch, NotPossible, Readback, Repeat, Workload
from gpusim.rewrites import apply
from gpusim.units import parse_us
from gpusim.workload.steps import launch_counts, walk
from tests.toy_card import time_us, toy_card


def operator(duration_us, grid=4, **fields):
    fields = {"library": True, "elementwise": True, "launch_cost": "20 us", **fields}
    return Kernel(grid=grid, block=128, duration=f"{duration_us} us", **fields)


KERNELS = {
    "add": operator(3),
    "exp": operator(9),
    "small": operator(1, grid=1),
    "cupy_copy__float32": operator(3),
    "sum": operator(4, elementwise=False, reduction=True),
    "exp_backward": operator(9),
    "multi_tensor_apply_kernel": operator(2, elementwise=False),
    "gemm": operator(5, elementwise=False),
    "wide": operator(3, grid=64),
    "torch_flip": operator(3, elementwise=False),
    "tensor_kernel_scan_innermost_dim": operator(3, elementwise=False),
}


def step(launcher, *names, **fields):
    body = [one for name in names for one in (Host("2 us", issuing=True), Launch(name))]
    return Workload(
        launcher=launcher, kernels=KERNELS, steps=[Repeat(50, [*body, Readback(4, True)])], **fields
    )


def fused(workload, torch_launch=20):
    return apply(workload, ["fuse"], toy_card(torch_launch=torch_launch)).workload


def rows(workload, **card):
    return {row.name: row for row in gpusim.compare(workload, profile=toy_card(**card)).rewrites}


@pytest.mark.parametrize(("launcher", "call_us"), [("cupy", 0), ("torch", 30)])
def test_a_run_of_operators_costs_one_launch_its_longest_kernel_and_a_third_of_the_others(launcher, call_us):
    expected_us = 50 * (call_us + 2 + 20 + 9 + (3 + 3) / 3)
    assert time_us(fused(step(launcher, "add", "exp", "add"))) == approx(expected_us, rel=1e-3)


@pytest.mark.parametrize(
    ("launcher", "names", "launches"),
    [
        ("torch", ["add", "torch_flip", "exp"], 1),
        ("torch", ["add", "tensor_kernel_scan_innermost_dim", "exp", "add"], 2),
        ("cupy", ["add", "small", "exp"], 1),
        ("cupy", ["small", "add", "wide", "wide"], 2),
    ],
)
def test_what_a_compiler_takes_into_one_kernel(launcher, names, launches):
    assert launch_counts(fused(step(launcher, *names)).steps).total() == 50 * launches


def test_a_compiled_training_step_also_pays_for_autograd():
    inferring, training = (time_us(fused(step("torch", "add", last))) for last in ("exp", "exp_backward"))
    assert training - inferring == approx(50 * 150)


def test_a_compiled_call_is_slower_on_a_host_whose_operators_are():
    usual, slow = (time_us(fused(step("torch", "add", "exp"), launch_us)) for launch_us in (20, 10))
    assert slow - usual == approx(50 * 30)


def test_the_compiler_spreads_a_reduction_of_few_blocks_over_the_card():
    def duration(grid):
        kernels = {**KERNELS, "sum": operator(40, grid, elementwise=False, reduction=True)}
        workload = fused(replace(step("torch", "add", "sum"), kernels=kernels))
        return workload.kernels["fused 2 operators"].duration

    assert [duration(1), duration(1000)] == [f"{40 / 4 + 3 / 3:g} us", f"{40 + 3 / 3:g} us"]


@pytest.mark.parametrize("rewrite", ["graph", "graph-while"])
@pytest.mark.parametrize(("updates", "added"), [(7, 8 + 2 * 4), (3, 0)])
def test_a_captured_adam_corrects_its_bias_on_the_card_and_momentum_needs_nothing(rewrite, updates, added):
    workload = step("torch", "add", *["multi_tensor_apply_kernel"] * updates)
    counts = launch_counts(apply(workload, [rewrite], toy_card()).workload.steps)
    assert counts["bias correction", None] == 50 * added


def test_a_small_upload_warms_up_too():
    body = [Copy("h2d", 64, at="app.py:8", call_cost="46 us"), *[Launch("add")] * 3, Host("20 us")]
    workload = Workload(launcher="torch", observed=True, kernels=KERNELS, steps=[Repeat(50, body)])
    after = apply(workload, ["graph"], toy_card(torch_upload=6)).workload
    assert [one.call_cost for one in walk(after.steps) if isinstance(one, Copy)] == ["26 us"]


@pytest.mark.parametrize(("size_bytes", "expected_us"), [(4, 6 + 40 / 2), (2**20, 46)])
def test_a_small_readback_warms_up_with_the_root_of_the_work_between(size_bytes, expected_us):
    """A graph leaves 20 of the 80 µs, and a readback takes 6 µs when nothing comes between."""
    readback = Readback(size_bytes, True, at="app.py:9", use="output", call_cost="23 us", return_cost="23 us")
    body = [*[Launch("add")] * 3, readback, Host("20 us")]
    workload = Workload(launcher="torch", observed=True, kernels=KERNELS, steps=[Repeat(50, body)])
    after = apply(workload, ["graph"], toy_card(torch_copy=6)).workload
    (found,) = (one for one in walk(after.steps) if isinstance(one, Readback))
    assert parse_us(found.call_cost) + parse_us(found.return_cost) == approx(expected_us)


def test_a_long_run_touches_only_a_few_more_arrays_than_one_operator():
    assert time_us(fused(step("cupy", *["add"] * 30))) == approx(50 * (2 + 20 + 3 + 3 * 3 / 3), rel=5e-3)


@pytest.mark.parametrize(
    ("products", "words"),
    [(40, 'torch.compile(mode="reduce-overhead")'), (0, "torch.compile + torch.cuda.graph")],
)
def test_a_step_too_short_to_hide_the_compiled_call_is_captured_by_hand(products, words):
    found = rows(step("torch", "add", "exp", *["gemm"] * products), compiler_error=0.35)
    assert found["fuse + graph"].written_as == words


def test_operators_that_a_graph_already_holds_are_fused_within_it():
    workload = Workload(launcher="torch", observed=True, kernels=KERNELS, steps=[Graph([Launch("add")] * 2)])
    assert fused(workload).steps == (Graph([Launch("fused 2 operators")]),)


def test_a_vendor_librarys_kernel_is_never_fused_and_ends_a_run():
    assert fused(step("torch", "add", "gemm", "add", "small")).launched() == [
        "add",
        "gemm",
        "fused 2 operators",
    ]
    with pytest.raises(NotPossible):
        fused(step("torch", "gemm", "gemm", "add"))


def test_torch_fuses_into_a_reduction_but_not_beyond_it_and_drops_a_clone():
    steps = [Launch("add"), Copy("d2d", 64), Launch("exp"), Launch("sum"), Launch("add")]
    workload = Workload(launcher="torch", kernels=KERNELS, steps=[Graph(steps)])
    assert fused(workload).steps == (Graph([Launch("fused 3 operators"), Launch("add")]),)


def test_an_optimizer_is_fused_and_must_be_made_capturable():
    training = step("torch", "add", "multi_tensor_apply_kernel")
    assert fused(training).launched() == ["fused 2 operators"]
    assert any("capturable=True" in one.text for one in rows(training)["graph"].conditions)


def test_cupy_fuses_neither_other_shapes_nor_across_an_assignment():
    with pytest.raises(NotPossible):
        fused(step("cupy", "wide", "add", "cupy_copy__float32", "exp"))


def test_xlas_kernels_are_never_fused():
    with pytest.raises(NotPossible):
        fused(step("jax", "add", "exp"))


@pytest.mark.parametrize(
    ("launcher", "name", "words"),
    [
        ("torch", "fuse", "torch.compile"),
        ("torch", "graph", "torch.cuda.graph"),
        ("torch", "graph-while", ""),
        ("cupy", "fuse + graph", "cupy.fuse + Stream.begin_capture"),
        ("jax", "launcher:to=cuda", "jax.jit with lax.while_loop"),
    ],
)
def test_a_row_is_named_as_its_user_would_write_it(launcher, name, words):
    row = rows(step(launcher, "add", "exp", "add", "add", "gemm"))[name]
    assert (row.verdict, row.written_as) == ("faster", words)


def test_what_a_compiler_does_has_a_wide_interval_and_is_never_checked():
    found = rows(step("torch", "add", "exp"), compiler_error=0.35)
    (low, high), (graph_low, graph_high) = found["fuse"].interval_us, found["graph"].interval_us
    assert (high / low > 3, graph_high / graph_low < 1.1, found["fuse"].safety) == (True, True, "assumed")


def test_a_frameworks_operators_cannot_be_launched_from_elsewhere():
    assert "operators of PyTorch" in rows(step("torch", "gemm", "gemm"))["launcher:to=cuda"].reason


def test_a_while_loop_in_jax_drops_pythons_time_and_keeps_the_test():
    body = [Host("300 us", issuing=True), Graph([Launch("gemm")]), Readback(4, True)]
    found = rows(Workload(launcher="jax", kernels=KERNELS, steps=[Repeat(50, body)]), sync_latency=10)
    assert found["launcher:to=cuda"].time_us == approx(50 * (5 + 10) + 10, abs=10)
    assert found["graph-while"].verdict == "not possible"


def test_the_names_in_a_saved_trace_with_no_facts_still_tell():
    names = ["cupy_add__float64_float64_float64", "cupy_exp__float64_float64", "csrmv_v3_kernel"]
    kernels = dict.fromkeys(names, operator(3, elementwise=False))
    found = rows(replace(step("cupy", *names, profiled=True), kernels=kernels))
    assert "CuPy refuses cuSPARSE calls" in found["graph"].reason
    assert found["fuse"].prediction.workload.launched() == ["fused 2 operators", "csrmv_v3_kernel"]
