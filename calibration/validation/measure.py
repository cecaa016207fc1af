"""Runs the validation programs on the card: `gpusim study` observes each plain form, and then its forms are timed.

Each program has processes of its own. They start up and compile side by side and then take turns, so that no other
program runs while one is timed.
"""

import multiprocessing
import os
import subprocess
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec.structs import replace

from calibration import programs
from calibration.programs import cpp
from calibration.recording.study import Runs
from calibration.recording.turns import Turn
from calibration.validation.cpp_runs import measure_cpp
from calibration.validation.packing import pack
from calibration.validation.results import Case, ValidationRun, merged, read_run, write_run
from calibration.validation.worker import Worker
from gpusim.errors import GpusimError
from gpusim.profiles import Profile

ROUNDS = 11
CARD_BYTES_A_PROGRAM = 3 * 2**30
_PROGRAMS_A_CORE = 2
# Instrumenting stops after some seconds, so a crowded machine would find fewer facts.
_CORES_A_PROBE = 2
_SPAWN = multiprocessing.get_context("spawn")


def measure(
    path: Path, only: Sequence[str], profile: Profile, progress: Callable[[float, str], None]
) -> None:
    """Measures the programs that `programs.choose` makes of `only`; if it is empty, random workloads too.

    Each is added to the run in `path` as soon as it is done, in place of an earlier measurement of it.
    """
    from calibration.runner.device import Device
    from calibration.validation.random_runs import measure_random

    machine, chosen = Device().machine(), programs.choose(only)
    run = read_run(path) if path.exists() else ValidationRun(machine, [])

    def keep(more: ValidationRun) -> None:
        nonlocal run
        run = merged(run, more)
        write_run(run, path)

    lacking = {
        name: package for name, _ in chosen if (package := programs.package(name)) and not find_spec(package)
    }
    keep(
        ValidationRun(
            machine, [], [f"{name}: needs the package {package}" for name, package in lacking.items()]
        )
    )
    chosen = [(name, size) for name, size in chosen if name not in lacking]
    if in_cpp := [(name, size) for name, size in chosen if name in cpp.SIZES]:
        progress(0.0, "C++ programs")
        with ProcessPoolExecutor(1, _SPAWN) as pool:
            keep(ValidationRun(machine, pool.submit(measure_cpp, in_cpp).result()))
        chosen = [one for one in chosen if one not in in_cpp]
    cores = os.cpu_count() or 1
    side_by_side = max(1, min(_PROGRAMS_A_CORE * cores, Device().free_bytes() // CARD_BYTES_A_PROGRAM))
    for first in range(0, len(chosen), side_by_side):
        batch = chosen[first : first + side_by_side]

        def announce(done: float, label: str, first: int = first) -> None:
            progress((first + done) / len(chosen), label)

        for case, skipped in measure_batch(batch, profile, announce):
            keep(ValidationRun(machine, [case], skipped))
    if not only:
        progress(1.0, "random workloads")
        # This process may have been profiled, by a calibration for one, and would then be slower.
        with ProcessPoolExecutor(1, _SPAWN) as pool:
            random, refused = pool.submit(measure_random).result()
        keep(ValidationRun(machine, [], refused, random))


def measure_batch(
    batch: Sequence[tuple[str, str]], profile: Profile, announce: Callable[[float, str], None]
) -> Iterator[tuple[Case, list[str]]]:
    """Each case as it is done, and the variants that the card cannot run."""
    with ExitStack() as stack:
        lock = Path(stack.enter_context(TemporaryDirectory()), "turns")
        untimed, *turns = (stack.enter_context(closing(Turn.at(lock))) for _ in range(len(batch) + 1))
        threads = stack.enter_context(ThreadPoolExecutor(len(batch)))
        stack.callback(untimed.release)
        workers = [Worker(name, size) for name, size in batch]
        for worker in workers:
            stack.callback(worker.stop)

        announce(0, "compiling")
        for turn in (untimed, *turns):
            turn.share()
        profiling = [threads.submit(_profile, *one) for one in zip(workers, turns, strict=True)]
        skipped = [worker.wait_until_ready() for worker in workers]
        untimed.release()
        for done, _ in enumerate(as_completed(profiling)):
            announce(done / 2, "profiling")
        studies = [future.result() for future in profiling]

        announce(len(batch) / 2, "instrumenting")
        for turn in (untimed, *turns):
            turn.share()
        timing = [threads.submit(_time, profile, *one) for one in zip(workers, turns, studies, strict=True)]
        with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // _CORES_A_PROBE)) as probing:
            list(probing.map(_probe, studies))
        untimed.release()
        for done, future in enumerate(as_completed(timing)):
            announce((len(batch) + done) / 2, f"timed {future.result().program}")
            yield future.result(), skipped[timing.index(future)]


def _profile(worker: Worker, turn: Turn) -> Runs | str:
    """The study after its first run, or why it has failed."""
    try:
        return Runs(*programs.command(worker.name, worker.size), output=subprocess.DEVNULL, turn=turn)
    except Exception:
        return traceback.format_exc()
    finally:
        turn.release()


def _probe(study: Runs | str) -> None:
    if isinstance(study, Runs):
        try:
            study.probe()
        except GpusimError as error:
            study.observation.notes.append(str(error))


def _time(profile: Profile, worker: Worker, turn: Turn, study: Runs | str) -> Case:
    """The host's speed drifts, so a script's forms are timed right after the script itself."""
    try:
        if isinstance(study, str):
            return Case(worker.name, worker.size, error=study)
        study.time()
        turn.take()
        case = worker.measure(ROUNDS, msgspec.msgpack.encode(study.observation), profile)
    except Exception:
        return Case(worker.name, worker.size, error=traceback.format_exc())
    finally:
        turn.release()
    return replace(case, observation=pack(study.observation.portable()))
