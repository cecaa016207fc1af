"""Stand-ins last as long as they are told to, so a mock-up that loses or repeats a step takes the wrong time."""

import pytest

pytest.importorskip("numba_cuda")

import calibration
from calibration.runner import numba_kernels
from calibration.runner.device import Device
from gpusim import Child, Kernel, Launch, Repeat, Workload

KERNEL_US, ITERATIONS = 500, 12
LOOP_REWRITES = {
    "graph": "graphs",
    "graph:unroll=5": "graphs",
    "graph-while": "graph-while",
    "persistent": "cooperative-launch",
    "dependent-launch": "dependent-launch",
    "device-loop": "device-launch",
}
WORK = Kernel(grid=4, block=64, duration=f"{KERNEL_US} us")


def loop(launcher):
    steps = [Repeat(ITERATIONS, [Launch("one"), Launch("other")])]
    return Workload(launcher=launcher, kernels={"one": WORK, "other": WORK}, steps=steps)


def lasting(kernels):
    # Wide enough for any card's launch costs, and too narrow for a lost iteration.
    return pytest.approx(kernels * KERNEL_US * 1.02, rel=0.07)


def compile_ahead(*modules):
    for module in ("plain", *modules):
        numba_kernels.cubin(module, Device().capability)


@pytest.mark.parametrize("launcher", ["numba", "cupy", "torch"])
def test_a_python_launcher_makes_every_launch(launcher, take_the_card):
    pytest.importorskip(launcher)
    compile_ahead()
    take_the_card()
    for rewrite in ([], ["graph"]):
        assert calibration.mockup(loop(launcher), rewrite, profile="h100").real_us == lasting(2 * ITERATIONS)


def test_every_way_to_launch_a_loop_runs_all_of_it(take_the_card):
    features = Device().limits().features
    compile_ahead("condition", "launching", "cooperative")
    take_the_card()
    rewrites = [[], *([rewrite] for rewrite, feature in LOOP_REWRITES.items() if feature in features)]
    times_us = {str(one): calibration.mockup(loop("cuda"), one, profile="h100").real_us for one in rewrites}
    assert times_us == dict.fromkeys(times_us, lasting(2 * ITERATIONS))


def test_children_past_the_default_pending_limit_all_run(needs, take_the_card):
    needs("device-launch")
    compile_ahead("launching")
    take_the_card()
    children = [Child("tiny", count=3000, stream="fire-and-forget"), Child("long", stream="tail")]
    kernels = {
        "parent": Kernel(grid=12, block=256, children=children),
        "tiny": Kernel(grid=1, block=32),
        "long": Kernel(grid=1, block=32, duration="20 ms"),
    }
    family = Workload(kernels=kernels, steps=[Launch("parent")], pending_launch_limit=8192)
    # A mock-up raises if any device launch failed.
    assert 19_000 < calibration.mockup(family, profile="h100").real_us < 30_000
