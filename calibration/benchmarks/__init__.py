"""The workloads that a calibration times. They depend on the card's limits alone, and need no GPU to build."""

from calibration.benchmarks import card, code, device_launches, host, real_kernels, round_trips
from calibration.benchmarks.benchmark import Benchmark
from gpusim.profiles import Profile

__all__ = ["Benchmark", "benchmarks"]


def benchmarks(limits: Profile) -> list[Benchmark]:
    return [
        one
        for module in (host, round_trips, card, real_kernels, device_launches, code)
        for one in module.benchmarks(limits)
    ]
