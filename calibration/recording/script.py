"""Runs a Python script in a process of its own, as `python SCRIPT ARGS` would, and watches it in one of three ways.

The process hands over what it saw and the script's status before it shuts down, because CUPTI can crash an
interpreter that is releasing its CUDA context.
"""

import atexit
import os
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import IO

import msgspec

from calibration.recording import activity, importing, turns
from calibration.recording.probing import probe_script
from calibration.recording.stamping import stamped
from calibration.recording.timing import time_script
from calibration.recording.watching import watch_script
from gpusim.errors import GpusimError
from gpusim.importers.scripts.kernel_facts import LaunchFacts
from gpusim.importers.scripts.observation import Source, Timing, Watch
from gpusim.importers.scripts.sampling import Wanted

_RECORDER = [sys.executable, "-P", "-m", "calibration.recording.script"]
_SIGNAL_STATUS = 128
INTERRUPTED = _SIGNAL_STATUS + signal.SIGINT


class Profiling(msgspec.Struct, tag=True):
    most_visits: int | None = None


class Probing(msgspec.Struct, tag=True):
    wanted: dict[int, Wanted]
    most_s: float
    by_thread: bool = False


class Stopwatch(msgspec.Struct, tag=True):
    sources: list[Source]
    timing: Timing


Task = Profiling | Probing | Stopwatch


class Outcome(msgspec.Struct):
    """It is `lost` if the script took its process down with it."""

    status: int = 0
    lost: bool = False
    refusal: str = ""
    watch: Watch | None = None
    launches: list[LaunchFacts] = []
    timing: Timing | None = None


def run_script(
    script: Path,
    arguments: Sequence[str],
    task: Task,
    output: int | IO[bytes] | None,
    errors: IO[bytes] | None = None,
    turn: turns.Turn | None = None,
    given: int | None = None,
) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "task.json").write_bytes(msgspec.json.encode(task))
        command = [*_RECORDER, folder, str(script), *arguments]
        with (
            subprocess.Popen(
                command, stdin=given, stdout=output, stderr=errors, **turns.passed_on(turn)
            ) as process,
            _ctrl_c_left_to_script(),
        ):
            status = process.wait()
        handed_over = Path(folder, "outcome.msgpack")
        if not handed_over.exists():
            return Outcome(status if status >= 0 else _SIGNAL_STATUS - status, lost=True)
        outcome = msgspec.msgpack.decode(handed_over.read_bytes(), type=Outcome)
    if outcome.refusal:
        raise GpusimError(outcome.refusal)
    return outcome


@contextmanager
def _ctrl_c_left_to_script() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # Only that one is sent signals.
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def main() -> None:
    folder, script = Path(sys.argv[1]), Path(sys.argv[2])
    del sys.argv[:2]
    task: Task = msgspec.json.decode((folder / "task.json").read_bytes(), type=Task)
    outcome = Outcome()
    turns.inherit()
    try:
        match task:
            case Profiling():
                atexit.register(activity.load_cupti().finalize)
                with watch_script(task.most_visits) as outcome.watch:
                    outcome.status = _run(script)
            case Probing():
                outcome.launches = probe_script(task.wanted, task.most_s, task.by_thread)
                outcome.status = _run(script)
            case Stopwatch():
                importing.compile_with(lambda path: _with_stamps(path, task))
                with time_script(task.timing):
                    outcome.status, outcome.timing = _run(script), task.timing
    except GpusimError as error:
        outcome.refusal = str(error)
    draft = folder / "outcome.draft"
    draft.write_bytes(msgspec.msgpack.encode(outcome))
    draft.replace(folder / "outcome.msgpack")
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, ValueError):  # The script may have replaced or closed it.
            stream.flush()


def _with_stamps(path: str, task: Stopwatch) -> CodeType | None:
    for file, source in enumerate(task.sources):
        if source.path == path:
            return stamped(source.text, path, file, task.timing.marks, task.timing.blocks)
    return None


def _wait_for_threads() -> None:
    """As Python does at its end. It first tells the pools that were left open to stop."""
    for stop in reversed(getattr(threading, "_threading_atexits", ())):
        stop()
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join()


def _run(script: Path) -> int:
    """The script's exit status. If it fails, its traceback is printed without this module's frames."""
    path, module = os.path.abspath(script), ModuleType("__main__")
    module.__file__, sys.dont_write_bytecode, wrote_none = path, True, sys.dont_write_bytecode
    sys.path.insert(0, str(script.resolve().parent))
    importing.hide_own_package()
    try:
        code = SourceFileLoader("__main__", path).get_code("__main__")
        assert code is not None
        sys.dont_write_bytecode, sys.modules["__main__"] = wrote_none, module
        try:
            exec(code, vars(module))
        finally:
            _wait_for_threads()
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            return int(ending.code or 0)
        print(ending.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        traceback.print_exception(error.with_traceback(frames))
        return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0


if __name__ == "__main__":
    main()
