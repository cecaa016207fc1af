"""What the rewrites of kernels and their launches make of a program."""

import pytest

from gpusim import Arguments, Function, Graph, Host, Kernel, Launch, Offload, Repeat, Sync, Workload
from gpusim.rewrites import apply
from tests.toy_card import kernel, program, time_us, toy_card

A, B = Launch("a"), Launch("b")


def rewritten(workload, *rewrites, **card):
    return apply(workload, rewrites, toy_card(**card))


def test_fuse_joins_neighbours_of_one_shape_and_says_what_it_assumes():
    workload = program(Repeat(9, [A, B, Launch("wide"), A, Sync("main"), B]), wide=kernel(5, grid=2))
    found = rewritten(workload, "fuse")
    assert found.workload.steps == (Repeat(9, [Launch("a+b"), Launch("wide"), A, Sync("main"), B]),)
    assert found.workload.kernels["a+b"] == Kernel(stages=["a", "b"])
    assert "no block needs another block's result" in found.assumptions[0]


def test_fuse_drops_the_host_work_that_issued_a_launch_and_passes_the_most_arguments():
    kernels = {"a": kernel(10, arguments=Arguments(3, 0)), "b": kernel(20, arguments=Arguments(1, 2))}
    found = rewritten(program(Host("1 us", True), A, Host("2 us", True), B, **kernels), "fuse").workload
    assert found.steps == (Host("1 us", True), Launch("a+b"))
    assert found.kernels["a+b"].arguments == Arguments(3, 2)


def test_fuse_stops_at_a_library_kernel():
    workload = program(A, B, Launch("blas"), A, B, blas=kernel(5, library=True))
    assert rewritten(workload, "fuse").workload.steps == (Launch("a+b"), Launch("blas"), Launch("a+b"))


def test_a_new_kernel_never_takes_the_name_of_one_that_exists():
    found = rewritten(program(A, B, Sync("main"), Launch("a+b"), **{"a+b": kernel(7)}), "fuse").workload
    assert time_us(found) == 10 + 20 + 7


def test_uber_sends_every_launch_but_a_librarys_to_one_kernel_with_a_switch():
    found = rewritten(program(A, Launch("blas"), B, blas=kernel(5, library=True)), "uber").workload
    assert found.steps == (Launch("general", stage="a"), Launch("blas"), Launch("general", stage="b"))
    assert found.kernels["general"] == Kernel(stages=["a", "b"], joined="switch")


def test_uber_keeps_the_hosts_recorded_time_unless_it_adds_arguments():
    kernels = {"a": kernel(0, launch_cost="10 us"), "b": kernel(0, launch_cost="50 us"), "c": kernel(0)}
    steps = Repeat(3, [A]), B, Graph([B, Launch("c")])
    assert time_us(rewritten(program(*steps, **kernels), "uber").workload) == 3 * 10 + 50
    kernels["b"] = kernel(0, launch_cost="50 us", arguments=Arguments(arrays=8))
    assert time_us(rewritten(program(*steps, **kernels), "uber").workload) == 4 * 50


@pytest.mark.parametrize("merging", ["fuse", "uber"])
def test_split_undoes_a_merge(merging):
    workload = program(Repeat(9, [A, B]))
    assert rewritten(workload, merging, "split").workload.steps == workload.steps


def test_split_shares_out_a_measured_duration_by_the_stages_estimates():
    # 1 is fixed and 60 is work, twice what the stages say. Apart, each pays the fixed part.
    workload = program(Launch("both"), both=Kernel(stages=["a", "b"], duration="61 us"))
    assert time_us(rewritten(workload, "split").workload, empty_kernel=1) == pytest.approx(1 + 20 + 1 + 40)


def test_outline_keeps_one_copy_and_a_call_at_each_site_and_inline_undoes_it():
    big = Kernel(grid=1, block=32, instructions=1e5, code_size=100_500, inlined=Function(100, 1000))
    small = rewritten(program(A, a=big), "outline", call_site_size=10).workload
    found = small.kernels["a"]
    assert (found.code_size, found.inlined, found.called) == (500 + 1000 + 100 * 10, None, big.inlined)
    assert rewritten(small, "inline", call_site_size=10).workload.kernels["a"] == big


def test_another_launcher_drops_recorded_launch_costs_and_compiled_code_the_issuing_work_too():
    steps = Host("9 us", issuing=True), A, Host("3 us")
    workload = program(*steps, launcher="numba", a=kernel(10, launch_cost="40 us"))
    native, cupy = (rewritten(workload, f"launcher:to={name}").workload for name in ("cuda", "cupy"))
    assert (native.launcher, native.steps, native.kernels["a"]) == ("cuda", steps[1:], kernel(10))
    assert (cupy.launcher, cupy.steps, cupy.kernels["a"]) == ("cupy", steps, kernel(10))


def test_device_arrays_makes_plain_arrays_of_host_and_foreign_ones():
    workload = program(A, launcher="numba", a=kernel(10, arguments=Arguments(1, 5, 2, 3)))
    assert rewritten(workload, "device-arrays").workload.kernels["a"].arguments == Arguments(1 + 2 + 3, 5)


def rows(items):
    return program(A, a=Kernel(block=256, items=items, item_time="1 us"))


def test_device_children_sets_the_offload_and_counts_the_children():
    found = rewritten(rows([1, 500, 600] * 200), "device-children:threshold=550,block=64,coarsen=4")
    assert found.workload.kernels["a"].offload == Offload(550, 64, 4)
    assert "(200 children)" in found.changes[0]
    assert found.workload.pending_launch_limit is None
    assert (
        "(3 children)"
        in rewritten(rows([1, 500, 600] * 200), "device-children:threshold=9,aggregate=block").changes[0]
    )


def test_device_children_raises_the_pool_says_so_and_pays_for_it():
    found = rewritten(rows([10] * 5000), "device-children:threshold=0")
    assert found.workload.pending_launch_limit == 8192
    assert "raise the pending launch limit to 8,192" in found.changes[0]
    assert time_us(found.workload, child_service_pool=0.1) > time_us(found.workload)


def test_a_rewritten_program_has_no_measured_time_and_each_step_of_the_way_is_told():
    measured = Workload(measured="1 ms", kernels=program(A).kernels, steps=[Repeat(9, [A, B])])
    found = rewritten(measured, "fuse", " Graph : unroll = 3 ")
    assert found.workload.measured is None
    assert [change.split()[0] for change in found.changes] == ["merge", "capture"]
    assert found.examples == ("calibration.programs.pipeline.fused", "calibration.programs.loops.graph")


def test_a_switch_costs_a_python_launcher_one_more_argument():
    kernels = {name: kernel(1, arguments=Arguments(2), launch_cost="30 us") for name in "ab"}
    general = rewritten(program(A, B, launcher="numba", **kernels), "uber", numba_scalar=3).workload
    found = general.kernels["general"]
    assert (found.arguments, found.launch_cost) == (Arguments(2, 1), "33 us")

    switch = Kernel(stages=["a", "b"], joined="switch", arguments=Arguments(2, 1), launch_cost="33 us")
    apart = rewritten(
        program(Launch("k", stage="a"), launcher="numba", k=switch), "split", numba_scalar=3
    ).workload
    found = apart.kernels[apart.steps[0].kernel]
    assert (found.arguments, found.launch_cost) == (Arguments(2), "30 us")


def test_a_persistent_kernel_takes_the_arguments_of_its_stages():
    kernels = {"a": kernel(10, arguments=Arguments(3, 0)), "b": kernel(20, arguments=Arguments(1, 2))}
    found = rewritten(program(Repeat(9, [A, B]), **kernels), "persistent").workload
    assert found.kernels["persistent"].arguments == Arguments(3, 2)
