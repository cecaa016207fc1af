"""Measures what each profiler adds to the host's time.

Each is measured in a fresh process, unprofiled times first, because some overhead lingers after it stops.
"""

import importlib.util
import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE, Popen, TimeoutExpired

Samples = dict[str, list[float]]
Processes = dict[str, Popen[str]]
_LAUNCHES = 50
_BATCHES = 200
_WARMING_LAUNCHES = 4
# A host that others share is quick for moments only, and two phases can be compared only at their best.
_QUIET_SHARE = 0.1
_TIMEOUT_S = 120
_EMPTY_KERNEL = b".version 7.0\n.target sm_52\n.address_size 64\n.visible .entry empty() { ret; }\n\0"


def start() -> Processes:
    """A process for each profiler that is installed. Each imports its libraries, which takes long, and then waits."""
    return {
        part: Popen([sys.executable, "-m", __name__, part], stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True)
        for part, (_, needs) in _PARTS.items()
        if all(map(importlib.util.find_spec, needs))
    }


def measure(processes: Processes) -> Samples:
    """Repeated samples, in µs, of the parameters of each profiler."""
    with ThreadPoolExecutor() as pool:
        found = pool.map(_samples_of, processes, processes.values())
        return {name: values for samples in found for name, values in samples.items()}


def _samples_of(part: str, process: Popen[str]) -> Samples:
    try:
        output, errors = process.communicate("\n", _TIMEOUT_S)
        if not process.returncode:
            return dict(json.loads(output.splitlines()[-1]))
    except TimeoutExpired as error:
        process.kill()
        errors = str(error)
    cause = " ".join(errors.split())[-300:]
    warnings.warn(f"the {part} profiler's overhead was not measured: {cause}", stacklevel=1)
    return {}


def _call_times_us(
    call: Callable[[], object], wait: Callable[[], object], batches: int = _BATCHES
) -> list[float]:
    times_us = []
    for _ in range(_WARMING_LAUNCHES):
        call()
    for _ in range(batches):
        start = time.perf_counter()
        for _ in range(_LAUNCHES):
            call()
        times_us.append((time.perf_counter() - start) * 1e6 / _LAUNCHES)
        wait()
    return times_us


def _excess_us(slowed_us: list[float], plain_us: list[float]) -> list[float]:
    slowed_us, plain_us = (
        sorted(times)[: round(len(times) * _QUIET_SHARE)] for times in (slowed_us, plain_us)
    )
    plain = statistics.median(plain_us)
    return [max(0.0, time_us - plain) for time_us in slowed_us]


def _cupti() -> Samples:
    from cuda.bindings import driver
    from numba import cuda

    from calibration.recording.activity import capture
    from calibration.recording.collect import collect

    array, stream = cuda.device_array(1), cuda.stream()
    function = driver.cuModuleGetFunction(driver.cuModuleLoadData(_EMPTY_KERNEL)[1], b"empty")[1]
    handle = driver.CUstream(int(stream.handle))
    kernel = cuda.jit(lambda first, second, third: None)

    def driver_launch() -> None:
        driver.cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, handle, 0, 0)

    def numba_launch() -> None:
        kernel[128, 32, stream](array, array, array)

    driver_us, numba_us = (_call_times_us(call, stream.synchronize) for call in (driver_launch, numba_launch))
    with capture(everything=True) as captured:
        traced_us = _call_times_us(driver_launch, stream.synchronize)
    if not captured.kernels:
        raise RuntimeError("CUPTI saw none of the launches")
    # Recordings are mostly short, and a long one comes to cost less for each launch.
    recorded_us = []
    for _ in range(_BATCHES // 2):
        with collect():
            recorded_us += _call_times_us(numba_launch, stream.synchronize, batches=1)
    return {
        "cupti_call_overhead": _excess_us(traced_us, driver_us),
        "recorder_launch_overhead": _excess_us(recorded_us, numba_us),
    }


def _torch() -> Samples:
    import torch

    # This is what torch.profiler runs, without the seconds that it spends importing the compiler.
    from torch.autograd.profiler import profile

    tensor = torch.zeros(1024, device="cuda")

    def times_us() -> list[float]:
        # One operator is one launch. This profiler takes long over its records, so there are fewer.
        return _call_times_us(lambda: tensor.add_(tensor), torch.cuda.synchronize, _BATCHES // 3)

    plain_us = times_us()
    with profile(use_device="cuda", use_kineto=True, use_cpu=False):
        card_only_us = times_us()
    with profile(use_device="cuda", use_kineto=True, use_cpu=True):
        with_operators_us = times_us()
    return {
        "torch_profiler_call_overhead": _excess_us(card_only_us, plain_us),
        "torch_profiler_op_overhead": _excess_us(with_operators_us, card_only_us),
    }


_PARTS = {"CUPTI": (_cupti, ("cupti", "numba_cuda")), "PyTorch": (_torch, ("torch",))}

if __name__ == "__main__":
    take_samples, libraries = _PARTS[sys.argv[1]]
    for library in libraries:
        importlib.import_module(library)
    if sys.stdin.readline():  # No line comes if the calibration has ended.
        print(json.dumps(take_samples()))
