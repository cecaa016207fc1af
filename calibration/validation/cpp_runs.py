"""Measures the C++ programs as their owners would: timed with no profiler, and then traced once.

It needs nvcc, and PyTorch for its profiler. A process stays slower after a profiler has run, so all timing comes first.
"""

import ctypes
import gzip
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from calibration.programs import cpp
from calibration.recording.free_core import FreeCore
from calibration.validation.results import Case, VariantResult
from gpusim.errors import GpusimError

ROUNDS = 11
_PLAIN, _TOLERANCE = "plain", 1e-4


def measure_cpp(chosen: Sequence[tuple[str, str]]) -> list[Case]:
    """A case for each program and size."""
    if not shutil.which("nvcc"):
        raise GpusimError("the C++ programs need nvcc, and it is not on the PATH")
    names = list(dict.fromkeys(name for name, _ in chosen))
    with TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        building = pool.map(build, names, [Path(folder)] * len(names))
        import_module("torch.profiler")  # It takes about as long as nvcc does.
        libraries = dict(zip(names, building, strict=True))
        programs = [_Program(libraries[name], name, size) for name, size in chosen]
        cases = [program.timed() for program in programs]
        return [
            replace(case, trace=program.traced(Path(folder, "trace.json")))
            for case, program in zip(cases, programs, strict=True)
        ]


def build(name: str, folder: Path, architecture: str = "native") -> Path:
    source, library = Path(cpp.__file__).with_name(f"{name}.cu"), folder / f"{name}.so"
    options = ["-O2", "-std=c++17", f"-arch={architecture}", "-shared", "-Xcompiler", "-fPIC"]
    done = subprocess.run(["nvcc", *options, source, "-o", library], capture_output=True, text=True)
    if done.returncode:
        raise GpusimError(f"nvcc cannot compile {source.name}: {done.stderr.strip()}")
    return library


class _Program:
    def __init__(self, library: Path, name: str, size: str) -> None:
        self.name, self.size, self.library = name, size, ctypes.CDLL(str(library))
        self.core = FreeCore()
        self.library.make_program.restype = self.library.make_form.restype = ctypes.c_void_p
        self.library.time_us.restype = ctypes.c_double
        self.handle = ctypes.c_void_p(self.library.make_program(int(size)))
        if not self.handle:
            raise GpusimError(f"{name}, {size}: its arrays could not be put on the card")
        self.forms = {
            form: ctypes.c_void_p(self.library.make_form(self.handle, form.encode()))
            for form in (_PLAIN, *cpp.FORMS)
        }

    def _time_us(self, form: str) -> float:
        self.core.settle()
        self.library.reset(self.handle)
        return round(float(self.library.time_us(self.forms[form])), 2)

    def _result(self, form: str) -> NDArray[np.float32] | None:
        """None if the form cannot be built, or fails."""
        if not self.forms[form] or self._time_us(form) < 0:
            return None
        state = np.empty(self.library.state_size(self.handle), np.float32)
        self.library.read_state(self.handle, ctypes.c_void_p(state.ctypes.data))
        return state

    def timed(self) -> Case:
        results = {form: result for form in self.forms if (result := self._result(form)) is not None}
        if _PLAIN not in results:
            return Case(self.name, self.size, error="a CUDA call failed")
        rounds = [{form: self._time_us(form) for form in results} for _ in range(ROUNDS)]

        def variant(form: str) -> VariantResult:
            if form not in results:
                return VariantResult(form, form.split(" + "), error="a CUDA call failed")
            matched = bool(np.allclose(results[form], results[_PLAIN], _TOLERANCE))
            times_us = [one[form] for one in rounds]
            return VariantResult(form, form.split(" + "), None, times_us, matched, tolerance=_TOLERANCE)

        times_us = [one[_PLAIN] for one in rounds]
        return Case(self.name, self.size, times_us=times_us, variants=list(map(variant, cpp.FORMS)))

    def traced(self, path: Path) -> bytes:
        from torch.profiler import ProfilerActivity, profile

        self._time_us(_PLAIN)
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            self.core.settle()
            self.library.time_us(self.forms[_PLAIN])
        profiler.export_chrome_trace(str(path))
        return gzip.compress(path.read_bytes(), mtime=0)
