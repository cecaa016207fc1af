"""Runs a calibration's benchmarks in a process of their own, and starts another if one ruins its CUDA context.

That also spares the caller's process, which a profiler would leave slower.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec

from gpusim.errors import GpusimError

Progress = Callable[[float, str], None]
_SAMPLING = "calibration.sampling"
_MOST_PROCESSES = 10


class Message(msgspec.Struct, tag="gpusim"):
    """A line from the measuring process. Its last one says that it `finished`, or why not."""

    text: str = ""
    share: float = 0.0
    finished: bool = False
    context_lost: bool = False
    failed: bool = False


def measure(path: Path, progress: Progress, quick: bool = False) -> None:
    for _ in range(_MOST_PROCESSES):
        last = _in_own_process(path, progress, quick)
        if last.failed:
            raise GpusimError(last.text)
        if last.finished:
            return
    raise GpusimError(f"the CUDA context was lost {_MOST_PROCESSES} times, the last time to {last.text}")


def _in_own_process(path: Path, progress: Progress, quick: bool) -> Message:
    command = [sys.executable, "-m", _SAMPLING, str(path), *["quick"] * quick]
    # It imports what this process does, and nothing that happens to lie in the current folder.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            for line in process.stdout or ():
                try:
                    message = msgspec.json.decode(line, type=Message)
                except ValueError:
                    continue  # A library printed it.
                if message.finished or message.context_lost or message.failed:
                    return message
                progress(message.share, message.text)
            return Message(f"the measuring process ended with status {process.wait()}", failed=True)
        finally:
            process.kill()
