"""Runs the validation programs on the card.

Each program has a process of its own. They compile side by side and then take turns, so that nothing else runs while
one is timed. A CUDA error that ruins a process then costs one variant, and no program is timed after a profiler ran.
"""

import multiprocessing
import os
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from calibration import programs
from calibration.validation.results import Case, ValidationRun
from gpusim.profiles import Profile

REPEATS = 21
CARD_BYTES_A_PROGRAM = 2 * 2**30
LONGEST_SILENCE_S = 300
_LONGEST_NAME_BYTES = 256


def measure(
    progress: Callable[[float, str], None],
    profile: Profile,
    names: Sequence[str] = programs.NAMES,
    repeats: int = REPEATS,
) -> ValidationRun:
    """Times every form of every program and records the plain ones. `progress` gets the share done and a label.

    The recorder takes its own overhead from `profile`, so give the one that will be scored.
    """
    from calibration.runner.device import Device
    from calibration.validation.random_runs import measure_random

    machine, card_bytes = Device().machine(), Device().free_bytes()
    side_by_side = max(1, min(os.cpu_count() or 1, card_bytes // CARD_BYTES_A_PROGRAM))
    cases: list[Case] = []
    skipped: list[str] = []
    for first in range(0, len(names), side_by_side):
        progress(first / len(names), "compiling")
        workers = [Worker(name) for name in names[first : first + side_by_side]]
        try:
            for worker in workers:
                skipped += worker.wait_until_ready()
            for done, worker in enumerate(workers, first):
                progress(done / len(names), worker.name)
                cases += worker.measure(repeats, profile)
        finally:
            for worker in workers:
                worker.stop()
    progress(1.0, "random workloads")
    # This process may have been profiled, by a calibration for one, and would then be slower.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        random, refused = pool.submit(measure_random).result()
    return ValidationRun(machine, cases, skipped + refused, random)


class _Crash(Exception):
    """A worker's process failed, died or hung."""


class Worker:
    """The process that measures one program. After a crash it starts again without the variant that caused it."""

    def __init__(self, name: str, bench: Callable[..., Any] | None = None) -> None:
        self.name, self._bench = name, bench
        self._crashed: dict[str, str] = {}
        self._error = ""
        self._start()

    def wait_until_ready(self) -> list[str]:
        """Returns the variants that the card cannot run."""
        while not self._error:
            try:
                return list(self._receive())
            except _Crash as crash:
                self._recover(str(crash))
        return []

    def measure(self, repeats: int, profile: Profile) -> list[Case]:
        while not self._error:
            try:
                with suppress(ConnectionError):  # `_receive` will say how the process ended.
                    self._pipe.send((repeats, profile))
                cases = list(self._receive())
                self.stop()
                return cases
            except _Crash as crash:
                self._recover(str(crash))
                self.wait_until_ready()
        return [Case(self.name, size, error=self._error) for size in programs.SIZES]

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # A CUDA context does not survive a fork.
        self._pipe, theirs = context.Pipe()
        self._running = context.Array("c", _LONGEST_NAME_BYTES, lock=False)
        arguments = self._bench, self.name, self._crashed, self._running, theirs
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()

    def _receive(self) -> Any:
        if not self._pipe.poll(LONGEST_SILENCE_S):
            raise _Crash(f"no answer within {LONGEST_SILENCE_S} s")
        try:
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise _Crash(f"the process ended with status {self._process.exitcode}") from None
        if isinstance(answer, _Crash):
            raise answer
        return answer

    def _recover(self, error: str) -> None:
        self.stop()
        culprit = self._running.value.decode()
        if culprit in ("", "plain") or culprit in self._crashed:
            self._error = error
        else:
            self._crashed[culprit] = error
            self._start()


def _serve(
    bench: Callable[..., Any] | None,
    name: str,
    crashed: Mapping[str, str],
    running: Any,
    pipe: Connection,
) -> None:
    def announce(variant: str) -> None:
        running.value = variant.encode()

    warnings.simplefilter(
        "ignore"
    )  # Numba warns of the very habits that the plain forms are written to show.
    try:
        ready = (bench or import_module("calibration.validation.bench").Bench)(name, crashed, announce)
        pipe.send(ready.skipped)
        pipe.send(ready.measure(*pipe.recv()))
    except Exception:
        pipe.send(_Crash(traceback.format_exc()))
