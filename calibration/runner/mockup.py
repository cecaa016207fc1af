"""Prepares workloads on the card, and times them."""

import time
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numba.cuda.core.errors import NumbaPerformanceWarning
from numpy.typing import NDArray

from calibration.runner import generated_code, numba_kernels
from calibration.runner.device_launches import DeviceLaunches
from calibration.runner.driver_calls import DriverCalls
from calibration.runner.python_hosts import HOSTS, library
from calibration.runner.resources import Resources
from calibration.runner.stand_ins import StandIns, is_generated
from calibration.runner.stopwatch import Stopwatch
from gpusim.engine import simulate
from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.workload import Workload

LONGEST_RUN_US = 20e6


class Sample(NamedTuple):
    """`issue_us` is when the host had made its last call. From C, `calls_us` is when each call last returned."""

    total_us: float
    issue_us: float
    calls_us: NDArray[np.float64] | None = None


class Runner:
    def __init__(self) -> None:
        warnings.simplefilter("ignore", NumbaPerformanceWarning)
        self.resources = Resources()
        self.stopwatch = Stopwatch(self.resources)

    def compile_ahead(self, workloads: Sequence[Workload], profile: Profile) -> None:
        """Large code takes seconds to assemble, so that is done in threads while the launchers are imported."""
        kernels = (
            kernel for workload in workloads for kernel in workload.kernels.values() if is_generated(kernel)
        )
        layouts = {generated_code.lay_out(kernel, profile)[0] for kernel in kernels}
        capability = self.resources.device.capability
        with ThreadPoolExecutor() as pool:
            # One thread for all that Numba compiles, since it holds a lock.
            pool.submit(
                lambda: [numba_kernels.cubin(name, capability) for name in ("cooperative", "launching")]
            )
            for layout in layouts:
                pool.submit(generated_code.cubin, layout, capability)
            for launcher in {workload.launcher for workload in workloads} & {"cupy", "torch"}:
                with suppress(NotPossible):
                    library(launcher)


class Mockup:
    """A workload made ready to run. `profile` is only used to refuse what cannot run, and for first guesses."""

    def __init__(self, runner: Runner, workload: Workload, profile: Profile) -> None:
        if simulate(workload, profile).time_us > LONGEST_RUN_US:
            raise NotPossible(
                f"a mock-up may run for {LONGEST_RUN_US / 1e6:.0f} s; shorten it with --set repeat=N"
            )
        self.workload, self.resources = workload, runner.resources
        self.resources.set_pending_limit(workload.pending_launch_limit)
        stand_ins = StandIns(workload, profile, runner.resources, runner.stopwatch)
        self._device_launches = DeviceLaunches(stand_ins)
        calls = DriverCalls(stand_ins, self._device_launches)
        self._rows: NDArray[np.int64] | None = None
        priced = all(workload.kernels[name].launch_cost for name in workload.launched()) and workload.profiled
        if workload.launcher == "cuda" or priced:
            self._rows = np.array(calls.program(workload.steps) + calls.rows(calls.final_sync()), np.int64)
        else:
            host = HOSTS[workload.launcher](calls)
            self._actions = host.program(workload.steps)
            (self._final_sync,) = host.program([calls.final_sync()])
        self.run()  # The first run loads code and uploads graphs.

    def run(self) -> Sample:
        self.resources.set_pending_limit(self.workload.pending_launch_limit)
        if self._rows is not None:
            ends_us = self.resources.execute(self._rows)
            sample = Sample(float(ends_us[-1]), float(ends_us[-2]), ends_us)
        else:
            start_s = time.perf_counter()
            for action in self._actions:
                action()
            issued_s = time.perf_counter()
            self._final_sync()
            sample = Sample((time.perf_counter() - start_s) * 1e6, (issued_s - start_s) * 1e6)
        self._device_launches.check()
        return sample
