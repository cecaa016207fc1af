"""The stand-in kernels compile with no GPU, and the benchmarks suit other cards than ours."""

import pytest

import gpusim
from calibration.benchmarks import benchmarks
from gpusim import Function, Kernel
from gpusim.engine import simulate
from gpusim.importers.binaries import read_cubin
from gpusim.workload.checks import check

pytest.importorskip("numba_cuda")

from numba import cuda, float32, int64

from calibration.runner import generated_code, numba_kernels, toolchain

H100 = gpusim.load_profile("h100")
MODULES = {
    "plain": {"plain"},
    "numba barrier": {"cooperative"},
    "cooperative": {"cooperative"},
    "condition": {"condition"},
    "launching": {"plain", "family", "controller", "helper", "group_helper", "uneven", "uneven_alone"},
}


def kernels(cubin):
    return {kernel.name: kernel for kernel in read_cubin(cubin)}


@pytest.mark.parametrize("capability", [(7, 5), (9, 0), (12, 0)])
def test_every_stand_in_compiles_and_leaves_occupancy_alone(capability):
    for module, names in (MODULES | ({"dependent": {"dependent"}} if capability >= (9, 0) else {})).items():
        found = kernels(numba_kernels.cubin(module, capability))
        assert all(found[name].registers <= 32 for name in names), module


@pytest.mark.parametrize(
    "fields",
    [
        {"code_size": 8192},
        {"code_size": 65536},
        {"code_size": 16384, "fetches": 1000},
        {"code_size": 8192, "called": Function(20, 6144)},
    ],
)
def test_generated_code_has_the_size_that_was_asked_for(fields):
    layout, _ = generated_code.lay_out(Kernel(grid=1, block=32, instructions=100_000, **fields), H100)
    (found,) = kernels(generated_code.cubin(layout, (9, 0))).values()
    assert found.code_size == pytest.approx(fields["code_size"], rel=0.15)


def test_a_loop_around_numbas_barrier_takes_the_registers_that_the_model_assumes():
    def stage(a, b):
        for i in range(cuda.grid(1), a.size, cuda.gridsize(1)):
            a[i] += 2 * b[i]

    def loop(a, b, iterations):
        grid = cuda.cg.this_grid()
        for _ in range(iterations):
            for i in range(cuda.grid(1), a.size, cuda.gridsize(1)):
                a[i] += 2 * b[i]
            grid.sync()
            for i in range(cuda.grid(1), a.size, cuda.gridsize(1)):
                b[i] = a[i] * a[i]
            grid.sync()

    def registers(function, *signature):
        ptx = toolchain.kernel_ptx(function, signature, (9, 0))
        return kernels(toolchain.link([ptx], (9, 0), with_runtime=True, most_registers=255))[
            function.__name__
        ].registers

    arrays = float32[::1], float32[::1]
    added = registers(loop, *arrays, int64) - registers(stage, *arrays)
    assert added == pytest.approx(H100["numba_barrier_registers"], abs=6)


@pytest.mark.parametrize("card", ["h100", "v100", "k20"])
def test_benchmarks_run_or_are_skipped_and_no_kernel_nears_a_watchdog(card):
    limits = gpusim.load_profile(card)
    wanted = benchmarks(limits)
    assert len({one.name for one in wanted}) == len(wanted)
    ran = 0
    for one in wanted:
        check(one.workload)
        try:
            # The whole run bounds each of its kernels.
            assert simulate(one.workload, limits).time_us < 500_000, one.name
            ran += 1
        except gpusim.NotPossible:
            assert card != "h100", one.name
    assert ran > 0.75 * len(wanted)
