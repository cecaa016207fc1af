"""A better card never slows a program, and a longer delay or a larger demand never speeds it up, unless the answer
says why. GPUSIM_SEEDS=1000..5000 tries other seeds."""

import os
import random

import pytest
from msgspec.structs import replace

import gpusim
from calibration.random_workloads import random_workload
from gpusim import Kernel, Launch, Repeat, Workload
from gpusim.analysis import what_ifs
from gpusim.analysis.changes import Changes
from gpusim.analysis.predictor import Predictor
from gpusim.workload import Counted

SEEDS = range(*map(int, os.environ.get("GPUSIM_SEEDS", "0..6").split("..")))
H100 = gpusim.load_profile("h100")
SPEEDS = ["sm_count", "clock", "memory_bandwidth", "l2_bandwidth", "h2d_bandwidth", "d2h_bandwidth"]
SPEEDS += ["doubles_per_sm_cycle"]
DELAYS = ["empty_kernel", "kernel_gap", "graph_kernel", "launch_call", "launch_latency", "copy_handover"]
DELAYS += ["memory_latency", "miss_latency", "block_turnaround", "block_dispatch"]
FACTORS = (0.12, 0.5, 0.9, 1, 1.1, 2, 4)


def random_kernel(draw, is_timed):
    """With any mix of facts, which need not agree with the duration."""
    grid, block = draw.choice([1, 16, 100, 132, 500, 1100, 3000, 70_000]), draw.choice([32, 128, 256, 1024])
    instructions = 10 ** draw.uniform(1, 4)
    facts = [
        {"bytes_read": round(grid * block * 10 ** draw.uniform(0, 3))},
        {"flops": grid * block * instructions},
        {"instructions": instructions, "fetches": instructions * draw.choice([0, 0.01, 0.2])},
        {"counted": Counted(instructions, *(instructions * draw.choice([0, 0.01, 0.2]) for _ in range(2)))},
    ]
    fields = {key: value for fact in draw.sample(facts, draw.randint(0, 2)) for key, value in fact.items()}
    duration = f"{10 ** draw.uniform(0, 3):.3f} us" if is_timed else None
    return Kernel(grid=grid, block=block, registers=32, duration=duration, **fields)


def random_program(seed):
    draw, program = random.Random(seed), random_workload(seed, most_repeats=6)
    changed = {name: random_kernel(draw, draw.random() < 0.7) for name in ("k0", "k1", "k2")}
    return replace(program, kernels={**program.kernels, **changed})


def one_kernel(seed, is_timed):
    return Workload(
        kernels={"k0": random_kernel(random.Random(seed), is_timed)}, steps=[Repeat(5, [Launch("k0")])]
    )


def times_us(workload, name, rewrite=()):
    predictor = Predictor(workload, H100)
    settings = ({f"profile.{name}": H100[name] * factor} for factor in FACTORS)
    return [predictor.with_changes(Changes.parse(one)).estimate(rewrite).time_us for one in settings]


@pytest.mark.parametrize("name", SPEEDS + DELAYS)
def test_a_timed_kernel_in_one_stream_always_moves_the_right_way(name):
    for seed in SEEDS:
        workload, rewrite = one_kernel(f"{name} {seed}", is_timed=True), ("graph",) * (seed % 2)
        found_us = times_us(workload, name, rewrite)
        assert found_us == pytest.approx(sorted(found_us, reverse=name in SPEEDS), rel=1e-4), seed
        unchanged_us = Predictor(workload, H100).estimate(rewrite).time_us
        assert found_us[FACTORS.index(1)] == pytest.approx(unchanged_us), seed


@pytest.mark.parametrize("name", SPEEDS + DELAYS)
def test_so_does_an_estimated_kernel(name):
    for seed in SEEDS:
        found_us = times_us(one_kernel(f"{name} {seed}", is_timed=False), name)
        assert found_us == but_for_ripple(sorted(found_us, reverse=name in SPEEDS)), seed


def but_for_ripple(times_us):
    """Whole waves leave up to 0.3 µs in each of the five launches, or 1.5% of a long one."""
    return pytest.approx(times_us, rel=0.015, abs=5 * 0.3)


DEMANDS = {
    "scale": (0.1, 0.7, 1, 1.1, 1.5, 2, 4, 100),
    "kernels.k0.registers": (16, 32, 40, 48, 64),
    "kernels.k0.shared_memory": (0, 8000, 20_000, 48_000, 200_000),
}


@pytest.mark.parametrize("is_timed", [True, False], ids=["timed", "estimated"])
@pytest.mark.parametrize("key", DEMANDS)
def test_a_kernel_that_demands_more_is_never_faster(key, is_timed):
    for seed in SEEDS:
        workload, settings = one_kernel(f"{key} {seed}", is_timed), [{key: one} for one in DEMANDS[key]]
        predictor = Predictor(workload, H100)
        found_us = [predictor.with_changes(Changes.parse(one)).estimate().time_us for one in settings]
        assert found_us == but_for_ripple(sorted(found_us)), seed


def slower_settings(workload):
    kernel = workload.kernels["k0"]
    yield from ({f"profile.{name}": H100[name] / 2} for name in SPEEDS)
    yield from ({f"profile.{name}": H100[name] * 2} for name in DELAYS)
    yield from ({"kernels.k0.grid": 2 * kernel.blocks}, {"kernels.k0.registers": 64})
    yield {"kernels.k0.shared_memory": 20_000}


def test_any_program_that_goes_the_wrong_way_or_nowhere_says_so():
    outcomes = []
    for seed in SEEDS:
        predictor = Predictor(random_program(seed), H100)
        before_us = predictor.estimate().time_us
        for setting in slower_settings(predictor.workload):
            changed = predictor.with_changes(Changes.parse(setting))
            after = changed.estimate()
            said, ratio = (
                "".join(what_ifs.about_settings(changed, [what_ifs.Variant(after)])),
                after.time_us / before_us,
            )
            assert ("the other way" in said) == (ratio < 0.99), (seed, setting)
            assert ("does not change" in said) == (ratio == pytest.approx(1, rel=5e-4)), (seed, setting)
            outcomes.append(ratio < 0.99)
    assert sum(outcomes) < 0.02 * len(outcomes)
