"""Records one region of a program, and times one without a profiler."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from calibration.recording.collect import NO_WORK, collect
from calibration.recording.driver import wait_for_card
from gpusim.arguments import checked
from gpusim.errors import GpusimError, located
from gpusim.importers.traces.conversion import ImportedTrace, convert
from gpusim.importers.traces.summary import TraceSummary
from gpusim.importers.traces.timeline import Timeline
from gpusim.profiles import Profile, find_profile
from gpusim.units import parse_us, time_text
from gpusim.workload import Workload
from gpusim.workload.toml import write_workload


class Recording:
    """What a program did. It can be read once the recorded block has ended, even if that raised."""

    def __init__(
        self, name: str, measured: str | None, profile: Profile, timeline: Timeline | None = None
    ) -> None:
        self._name, self._measured, self._profile, self._timeline = name, measured, profile, timeline

    @property
    def workload(self) -> Workload:
        return replace(self._imported.workload, measured=self._measured)

    @property
    def summary(self) -> TraceSummary:
        return self._imported.summary

    @checked
    def save(self, path: str | Path) -> None:
        write_workload(self.workload, Path(path))

    @cached_property
    def _imported(self) -> ImportedTrace:
        if self._timeline is None:
            raise GpusimError("the recording is still running; read it after the `with` block")
        if not self._timeline.operations:
            raise GpusimError(NO_WORK)
        return convert(self._timeline, self._profile, self._name)


@contextmanager
@checked
def record(
    name: str = "recording", *, measured: str | None = None, profile: Profile | str | Path | None = None
) -> Iterator[Recording]:
    """Records the block's GPU work. Run the code once beforehand, so that it is compiled.

    `measured` is its wall time with no profiler, as from `time_unprofiled`. The profile supplies the
    recorder's overhead, which is taken out.
    """
    if measured is not None:
        with located("measured"):
            parse_us(str(measured))
    recording = Recording(name, measured, find_profile(profile))
    with collect() as timeline:
        try:
            yield recording
        finally:
            recording._timeline = timeline


@checked
def time_unprofiled(program: Callable[[], object], runs: int = 7) -> str:
    """Returns the median wall time of `program` and all its GPU work, after one run to warm up.

    Call this before any recording: some of a profiler's overhead outlasts it.
    """
    if runs < 1:
        raise GpusimError(f"runs: must be at least 1, but is {runs}")
    times_us = []
    for _ in range(runs + 1):
        wait_for_card()
        start = time.perf_counter()
        program()
        wait_for_card()
        times_us.append((time.perf_counter() - start) * 1e6)
    return time_text(statistics.median(times_us[1:]))
