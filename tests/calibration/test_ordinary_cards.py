"""Calibrating where things go wrong. The driver is faked, and the simulator stands in for the card's timing."""

import platform
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from pytest import approx

pytest.importorskip("numba_cuda")

from cuda.bindings import driver
from msgspec.structs import replace
from numba import cuda

import calibration
import gpusim
from calibration import api, measure, sampling, sweeps
from calibration.benchmarks import benchmarks
from calibration.fitting.measurements import read_measurements
from calibration.runner.mockup import Sample
from calibration.runner.resources import Resources
from calibration.runtime.driver import checked
from gpusim.engine import simulate
from gpusim.errors import GpusimError
from gpusim.profiles import find_profile
from gpusim.units import parse_us
from gpusim.workload import Repeat
from gpusim.workload.steps import walk
from tests.calibration import fake_driver

CLOCK_MHZ, KERNEL_GAP_US = 2000, 2.0
NAMES = (
    *("cuda launch call", "cuda idle sync call", "cuda 0 µs kernel, then sync"),
    *("queued empty kernels", "queued 9 µs kernels", "WHILE around 1 kernels of 0 µs"),
)
STATUS = driver.CUresult


class Machine:
    """`fault` sees each workload before it runs, with how often it has run. `clocks_mhz` are its readings in turn."""

    def __init__(self):
        self.fault, self.clocks_mhz, self.now_mhz = lambda workload, runs: None, [], CLOCK_MHZ
        self.status = STATUS.CUDA_SUCCESS

    def lose_context_when(self, is_fatal):
        def fault(workload, runs):
            if is_fatal(workload, runs):
                self.status = STATUS.CUDA_ERROR_LAUNCH_TIMEOUT
            checked((self.status,))

        self.fault = fault

    def clock_mhz(self):
        self.now_mhz = self.clocks_mhz.pop(0) if self.clocks_mhz else self.now_mhz
        return self.now_mhz

    def runner(self):
        self.status = STATUS.CUDA_SUCCESS
        stopwatch = SimpleNamespace(cycles_per_us=CLOCK_MHZ, clock_mhz=self.clock_mhz)
        return SimpleNamespace(resources=Resources(), stopwatch=stopwatch, compile_ahead=lambda *_: None)

    def mockup(self, runner, workload, limits):
        runs = iter(range(100))

        @cache
        def sample(clock_mhz):
            kernels = {
                name: one.changed(block_time=f"{parse_us(one.block_time) * CLOCK_MHZ / clock_mhz} us")
                for name, one in workload.kernels.items()
                if one.block_time
            }
            slowed = replace(workload, kernels={**workload.kernels, **kernels})
            found = simulate(slowed, limits.with_values(kernel_gap=KERNEL_GAP_US))
            return Sample(found.time_us, found.issue_us)

        def run():
            found = sample(self.now_mhz)
            self.fault(workload, next(runs))
            return found

        run()
        return SimpleNamespace(workload=workload, run=run)


def unavailable(runner):
    raise OSError("libcupti.so: cannot open shared object file")


@pytest.fixture
def machine(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUSIM_HOME", str(tmp_path))
    monkeypatch.setattr(measure, "_in_own_process", sampling.take_samples)
    return installed(monkeypatch)


def installed(monkeypatch):
    made = Machine()
    fake_driver.install(monkeypatch, {"NVIDIA GeForce RTX 4070": fake_driver.RTX_4070})
    monkeypatch.setattr(driver, "cuCtxGetLimit", lambda limit: (STATUS.CUDA_ERROR_UNSUPPORTED_LIMIT, None))
    monkeypatch.setattr(driver, "cuCtxSynchronize", lambda: (made.status,))
    monkeypatch.setattr(cuda, "current_context", lambda: SimpleNamespace(device=None))
    monkeypatch.setattr(api, "require_gpu", lambda purpose: None)
    monkeypatch.setattr("calibration.uneven.measure.measure_short_set", lambda path: [])
    monkeypatch.setattr(sampling, "Runner", made.runner)
    monkeypatch.setattr(sampling, "Mockup", made.mockup)
    monkeypatch.setattr(sampling, "benchmarks", lambda limits: few())
    monkeypatch.setattr(sampling.quick, "benchmarks", lambda limits: few())
    monkeypatch.setattr(sampling, "_start_profilers", lambda: unavailable)
    for name in ("graph_building", "queue_depth", "streams", "profiled_durations"):
        monkeypatch.setattr(sweeps, name, unavailable)
    return made


@cache
def few():
    return [one for one in benchmarks(find_profile("t4")) if one.name in (*NAMES, "numba launch call")]


def is_while(workload):
    return any(isinstance(step, Repeat) and step.on == "graph" for step in walk(workload.steps))


def test_a_calibration_ends_with_a_profile_though_every_sweep_fails(machine):
    fit = calibration.calibrate()
    assert fit.profile == find_profile("my-geforce-rtx-4070")
    assert fit.profile["kernel_gap"] == approx(KERNEL_GAP_US, rel=0.03)
    assert fit.skipped == {"unavailable": "OSError: libcupti.so: cannot open shared object file"}
    assert fit.warnings == []


def test_a_clock_that_falls_is_not_taken_for_a_longer_gap(machine):
    machine.clocks_mhz = [2000, 1950, 1900, 1800, 1750, *[1700] * 6, *[1650] * 4]
    fit = calibration.calibrate()
    assert fit.profile["kernel_gap"] == approx(KERNEL_GAP_US, rel=0.03)
    assert fit.profile["clock"] == 1700 and "clock varied" in fit.warnings[0]


def test_a_feature_that_the_driver_refuses_leaves_the_profile(machine):
    machine.fault = lambda workload, runs: checked((STATUS.CUDA_ERROR_NOT_SUPPORTED * is_while(workload),))
    fit = calibration.calibrate()
    assert fit.profile.features == ("graphs", "device-launch", "cooperative-launch")
    assert "has no conditional graph nodes" in fit.skipped[NAMES[-1]]
    assert len(fit.residuals) == len(NAMES)


@pytest.mark.parametrize("runs_before", [0, 8], ids=["while preparing", "in a later round"])
def test_a_failed_benchmark_loses_only_itself(machine, runs_before):
    def fault(workload, runs):
        if is_while(workload) and runs >= runs_before:
            raise MemoryError("of another library")

    machine.fault = fault
    fit = calibration.calibrate()
    assert fit.skipped[NAMES[-1]] == "MemoryError: of another library"
    assert {one.benchmark for one in fit.residuals} == {*NAMES[:-1], "numba launch call"}
    assert "graph-while" in fit.profile.features


def test_only_benchmarks_that_vary_are_timed_in_every_round(machine):
    machine.clocks_mhz = [2000, 1900] * 8
    (path,) = calibration.calibrate().samples
    samples_us = read_measurements(path).samples_us
    assert len(samples_us["cuda launch call"]) == 5 and len(samples_us["queued 9 µs kernels"]) == 15


@pytest.mark.parametrize("runs_before", [0, 8], ids=["while preparing", "in a later round"])
def test_a_lost_context_loses_only_the_benchmark_that_ended_it(machine, runs_before):
    fatal = next(one for one in few() if one.name == NAMES[3])
    machine.lose_context_when(lambda workload, runs: workload == fatal.workload and runs >= runs_before)
    fit = calibration.calibrate()
    assert fit.skipped.keys() == {fatal.name, "unavailable"} and "LAUNCH_TIMEOUT" in fit.skipped[fatal.name]
    assert len(fit.residuals) == len(NAMES)
    assert fit.profile["kernel_gap"] == approx(KERNEL_GAP_US, rel=0.03)


def test_a_feature_that_ends_the_context_leaves_the_profile(machine):
    machine.lose_context_when(lambda workload, runs: is_while(workload))
    fit = calibration.calibrate()
    assert fit.profile.features == ("graphs", "device-launch", "cooperative-launch")
    assert len(fit.residuals) == len(NAMES)


def test_a_card_that_keeps_losing_its_context_stops_with_the_samples_so_far(machine, monkeypatch, tmp_path):
    monkeypatch.setattr(measure, "_MOST_PROCESSES", 2)
    machine.lose_context_when(lambda workload, runs: runs > 2)
    with pytest.raises(GpusimError, match=r"lost 2 times.*LAUNCH_TIMEOUT.* are kept, for `gpusim fit"):
        calibration.calibrate()
    assert calibration.fit(tmp_path / "measurements").profile.calibrated


def test_measuring_goes_on_in_a_new_process(monkeypatch, tmp_path):
    monkeypatch.setattr(measure, "_SAMPLING", "tests.calibration.test_ordinary_cards")
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    path, labels = tmp_path / "samples.jsonl.gz", []
    measure.measure(path, lambda share, label: labels.append(label), quick=True)
    found = read_measurements(path)
    assert labels.count("Compiling") == 2 and "ended the CUDA context" in found.skipped[NAMES[-1]]
    assert found.samples_us.keys() == {*NAMES[:-1], "numba launch call"}


def test_a_measuring_process_that_dies_is_reported(monkeypatch, tmp_path):
    (tmp_path / "dying.py").write_text("print('{}'); raise SystemExit(7)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(measure, "_SAMPLING", "dying")
    with pytest.raises(GpusimError, match="ended with status 7"):
        measure.measure(tmp_path / "samples.jsonl.gz", lambda share, label: None)


def test_if_nothing_runs_the_error_gives_the_cause(machine):
    machine.fault = lambda workload, runs: checked((STATUS.CUDA_ERROR_OUT_OF_MEMORY,))
    with pytest.raises(GpusimError, match=r"each was skipped, the first because .*OUT_OF_MEMORY"):
        calibration.calibrate()


def test_wsl_is_named_in_the_fit_and_in_every_answer(machine, monkeypatch):
    monkeypatch.setattr(platform, "release", lambda: "5.15.167.4-microsoft-standard-WSL2")
    fit = calibration.calibrate()
    assert "under WSL" in fit.warnings[0]
    assert fit.warnings[0] in gpusim.predict("stream", profile=fit.path).warnings


def test_a_quick_calibration_does_not_take_the_place_of_a_full_one(machine, tmp_path):
    full, quick = calibration.calibrate(), calibration.calibrate(quick=True)
    assert find_profile(full.path) == full.profile and quick.path.stem == "my-geforce-rtx-4070-quick"
    assert quick.profile["kernel_gap"] == approx(KERNEL_GAP_US, rel=0.03)
    assert quick.profile["memory_bandwidth"] == approx(0.85 * 504)
    assert "partly an estimate" in gpusim.predict("stream", profile=quick.path).warnings[0]
    with pytest.raises(GpusimError, match=r"-quick-.*cannot be pooled"):
        calibration.fit(tmp_path / "measurements")


def test_on_a_slow_machine_a_quick_calibration_leaves_out_python_and_some_rounds(machine, monkeypatch):
    seconds, runs_seen = iter(range(0, 10**6, 5)), []
    monkeypatch.setattr(sampling, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    machine.fault = lambda workload, runs: runs_seen.append(runs)
    fit = calibration.calibrate(quick=True)
    assert "no time left" in fit.skipped["numba launch call"] and len(fit.residuals) == len(NAMES)
    assert max(runs_seen) == 2 * 3


if __name__ == "__main__":  # The measuring process of test_measuring_goes_on_in_a_new_process.
    installed(pytest.MonkeyPatch()).lose_context_when(lambda workload, runs: is_while(workload) and runs > 2)
    sampling.main()
