"""What `outline` says of a small function, whose calls may go through local memory."""

import gpusim
from gpusim import Function, Kernel, Launch, Workload


def with_inlined(function):
    kernel = Kernel(grid=16000, block=256, duration="14 us", code_size=4000, inlined=function)
    return Workload(kernels={"k": kernel}, steps=[Launch("k")])


def worst_slowdown(function):
    workload = with_inlined(function)
    return gpusim.predict(workload, rewrite=["outline"]).interval_us[1] / gpusim.predict(workload).time_us


def test_the_interval_allows_for_a_stack_frame_until_the_workload_rules_one_out():
    assert worst_slowdown(Function(1, 200)) > 2
    assert worst_slowdown(Function(1, 200, stack=0)) < 1.3
    assert worst_slowdown(Function(1, 2000)) < 1.3


def test_a_known_stack_frame_makes_outline_slower():
    rows = {row.name: row for row in gpusim.compare(with_inlined(Function(1, 200, 32))).rewrites}
    assert rows["outline"].verdict == "slower" and rows["outline"].speedup < 0.5


def test_an_outlined_kernel_is_less_sure_than_the_kernel_as_it_stands():
    kernel = Kernel(grid=132, block=256, instructions=1e6, code_size=20_000, inlined=Function(10, 2000))
    workload = Workload(kernels={"k": kernel}, steps=[Launch("k")])
    (low, high), (new_low, new_high) = (
        gpusim.predict(workload, one).interval_us for one in ([], ["outline"])
    )
    assert new_high / new_low > 1.15 * high / low
