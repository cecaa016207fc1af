"""Observes an unchanged script: under the profiler, with some kernels instrumented, and with a stopwatch alone."""

import os
import stat
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from calibration.recording.collect import NO_WORK
from calibration.recording.script import INTERRUPTED, Outcome, Probing, Profiling, Stopwatch, Task, run_script
from calibration.recording.turns import Turn
from gpusim.errors import GpusimError, shorten
from gpusim.importers.scripts.kernel_facts import LaunchFacts
from gpusim.importers.scripts.marking import choose_marks
from gpusim.importers.scripts.observation import Observation, Timing
from gpusim.importers.scripts.outline import outline
from gpusim.importers.scripts.sampling import Wanted, choose_launches
from gpusim.profiles import find_profile

# These two keep a study within four times the script's own time plus 20 seconds.
_MOST_VISITS = 30_000
_MOST_PROBING_S = 8.0
_STDIN, _STDERR = 0, 2


def observe(
    script: Path,
    arguments: Sequence[str] = (),
    *,
    region: str | None = None,
    once: bool = False,
    announce: Callable[[str], None] = lambda text: None,
) -> Observation:
    """The first run's output goes to standard error; that of the others is dropped."""
    announce("Run 1: watching its calls under the profiler.")
    runs = Runs(script, arguments, region, None if once else _MOST_VISITS)
    if once or not runs.outline.parts:
        return runs.observation
    if runs.wanted:
        announce("Run 2: finding what its kernels read and write.")
        runs.probe()
    # This run comes last, so that the files which the script leaves are those of a plain run.
    announce(f"Run {2 + bool(runs.wanted)}: timing it with no profiler.")
    runs.time()
    return runs.observation


class Runs:
    """Runs the script under the profiler. Each further run adds to `observation`, or says there why it could not."""

    def __init__(
        self,
        script: Path,
        arguments: Sequence[str] = (),
        region: str | None = None,
        most_visits: int | None = _MOST_VISITS,
        output: int | IO[bytes] = _STDERR,
        turn: Turn | None = None,
    ) -> None:
        self.script, self.arguments, self._turn = script, arguments, turn
        self._input_start = _place_in_input()
        first = run_script(script, arguments, Profiling(most_visits), output, turn=turn)
        if first.status or first.watch is None:
            raise GpusimError(f"{script} {_how_it_ended(first)}, so it was not studied")
        if not first.watch.timeline.operations:
            raise GpusimError(NO_WORK)
        self.observation = Observation(script.stem, first.watch, region)
        self.outline = outline(self.observation, find_profile("h100"))

    @cached_property
    def wanted(self) -> dict[int, Wanted]:
        """The launches to instrument, by number."""
        return (
            choose_launches(self.outline.parts, self.observation.watch) if self.outline.follows_source else {}
        )

    def probe(self) -> None:
        if self.wanted:
            task = Probing(self.wanted, _MOST_PROBING_S, self.outline.events.by_thread)
            launches = self._again(task, "what its kernels read and write is unknown").launches
            self.observation.launches = _without_repeated_loops(launches)

    def time(self) -> None:
        found = self.outline
        blocks = list(dict.fromkeys(part.block(found.code) for part in found.parts))
        marks = choose_marks(found.parts, found.code) if found.follows_source else []
        timing = Timing(blocks, marks, by_thread=found.events.by_thread)
        task = Stopwatch(self.observation.watch.sources, timing)
        self.observation.timing = self._again(task, "its times are the profiler's").timing

    def _again(self, task: Task, loss: str) -> Outcome:
        # A file can be read again. A question could not be seen, so it gets no answer rather than wait for one.
        given = subprocess.DEVNULL if self._input_start is None else None
        if self._input_start is not None:
            os.lseek(_STDIN, self._input_start, os.SEEK_SET)
        with tempfile.TemporaryFile() as output:
            outcome = run_script(self.script, self.arguments, task, output, output, self._turn, given)
            output.seek(0)
            last_line = b"".join(output.read().strip().splitlines()[-1:]).decode(errors="replace")
        if outcome.status == INTERRUPTED:
            raise GpusimError(f"{self.script} was interrupted, so it was not studied")
        if outcome.status or outcome.lost:
            said = f" ({shorten(last_line, 120)})" if last_line else ""
            self.observation.notes.append(
                f"When run again, the script {_how_it_ended(outcome)}{said}, so {loss}."
            )
            return Outcome()
        return outcome


def _place_in_input() -> int | None:
    """None unless standard input is a file."""
    try:
        return os.lseek(_STDIN, 0, os.SEEK_CUR) if stat.S_ISREG(os.fstat(_STDIN).st_mode) else None
    except OSError:
        return None


def _without_repeated_loops(launches: Sequence[LaunchFacts]) -> list[LaunchFacts]:
    """Each thread's trips take much room, and most launches of a kernel have the same ones."""
    first = {launch.loops: launch for launch in reversed(launches)}
    return [
        replace(launch, loops=(), loops_as=first[launch.loops].number)
        if launch.loops and first[launch.loops] is not launch
        else launch
        for launch in launches
    ]


def _how_it_ended(outcome: Outcome) -> str:
    if outcome.status == INTERRUPTED:
        return "was interrupted"
    if outcome.lost:
        return f"ended its process at once (a crash or os._exit, status {outcome.status})"
    return f"failed with status {outcome.status}"
