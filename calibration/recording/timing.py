"""The run with no profiler: the time of the part that matters, and of each marked piece of source in it."""

import builtins
import sys
import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from statistics import median
from time import perf_counter_ns
from typing import Any

from msgspec.structs import replace

from calibration.recording import stamping, turns
from calibration.recording.driver import wait_for_card
from calibration.recording.free_core import FreeCore
from calibration.recording.importing import after_import
from gpusim.importers.scripts.observation import FREEING, Lap, Timing

_MOST_STAMPS = 600_000
_USUAL_THREADS = 4
_BUILT_INS = {
    stamping.ENTER: "enter",
    stamping.LEAVE: "leave",
    stamping.START_LAP: "start_lap",
    stamping.END_LAP: "end_lap",
}
_ROUNDS, _CALLS_A_ROUND = 15, 100


@contextmanager
def time_script(timing: Timing) -> Iterator[None]:
    """Fills in `timing`, for a script whose source has been compiled with its marks and blocks."""
    most = _MOST_STAMPS // (_USUAL_THREADS if timing.by_thread else 1)
    core = FreeCore()
    # Threads that take turns at the interpreter would spoil each other's probes.
    threads: dict[int, _Stamps] = defaultdict(lambda: _Stamps(most, None if timing.by_thread else core))

    def of_thread(name: str) -> Callable[..., Any]:
        return lambda *args: getattr(threads[threading.get_ident()], name)(*args)

    calls = {
        built_in: of_thread(name) if timing.by_thread else getattr(threads[0], name)
        for built_in, name in _BUILT_INS.items()
    }
    vars(builtins).update(calls)
    after_import("numba.cuda", partial(_mark_freeing, calls[stamping.ENTER], calls[stamping.LEAVE]))
    yield
    for stamps in list(threads.values()):
        stamps.add_to(timing)
    timing.times_shared = core.times_shared
    timing.stamp_ns = _stamp_ns(core)
    timing.bare_launch_ns = _bare_launch_ns(core) if "numba.cuda" in sys.modules else None


def _mark_freeing(enter: Callable[..., Any], leave: Callable[..., Any]) -> None:
    from numba.cuda.cudadrv.driver import _PendingDeallocs
    from numba.cuda.dispatcher import _Kernel

    turns.wait_at_first_call(_Kernel, "launch")
    clear = _PendingDeallocs.clear
    _PendingDeallocs.clear = lambda pending: leave(FREEING, enter(FREEING), clear(pending))


class _Stamps:
    """`taken` holds a stamp and its time by turns. Plain numbers in one list give the garbage collector no work.

    `pauses_ns` has the time that went on looking after the `core`, by the number of stamps before it.
    """

    def __init__(self, most_stamps: int, core: FreeCore | None) -> None:
        self.core, self.paused_ns = core, 0
        self.pauses_ns: Counter[int] = Counter()
        self.taken: list[int] = []
        self.laps: list[Lap] = []
        self.on_card: dict[int, bool] = {}
        self.unstamped: Counter[int] = Counter()
        self._open_laps: dict[int, list[tuple[int, int, int]]] = {}
        taken, on_card, unstamped, most = self.taken, self.on_card, self.unstamped, 2 * most_stamps
        add = taken.append

        def enter(number: int) -> None:
            if len(taken) < most:
                add(number)
                add(perf_counter_ns())

        def leave(number: int, _: None = None, value: Any = None) -> Any:
            now_ns = perf_counter_ns()
            if len(taken) < most:
                add(~number)
                add(now_ns)
            else:
                unstamped[number] += 1
            if core and now_ns > core.next_check_ns and self._open_laps:
                core.check()
                pause_ns = perf_counter_ns() - now_ns
                self.pauses_ns[len(taken) // 2] += pause_ns
                self.paused_ns += pause_ns
            if number not in on_card:
                on_card[number] = _is_on_card(value)
            return value

        self.enter, self.leave = enter, leave

    def add_to(self, timing: Timing) -> None:
        before, times_ns = len(timing.stamps), self.taken[1::2]
        timing.laps += (
            replace(lap, first_stamp=before + lap.first_stamp, end_stamp=before + lap.end_stamp)
            for lap in self.laps
        )
        timing.stamps += self.taken[: 2 * len(times_ns) : 2]
        gaps_ns = (end - start for start, end in pairwise([*times_ns[:1], *times_ns]))
        timing.gaps_ns += (max(0, gap_ns - self.pauses_ns[place]) for place, gap_ns in enumerate(gaps_ns))
        on_card = (number for number, is_on_card in self.on_card.items() if is_on_card)
        timing.device_marks = list(dict.fromkeys([*timing.device_marks, *on_card]))

    def start_lap(self, block: int) -> None:
        turns.wait()
        if self.core and not any(self._open_laps.values()):
            self.core.settle()
        wait_for_card()
        self.unstamped.clear()
        self._open_laps.setdefault(threading.get_ident(), []).append(
            (len(self.taken) // 2, self.paused_ns, perf_counter_ns())
        )

    def end_lap(self, block: int) -> None:
        wait_for_card()
        end_ns = perf_counter_ns()
        first, earlier_ns, start_ns = self._open_laps[threading.get_ident()].pop()
        end, paused_ns = len(self.taken) // 2, self.paused_ns - earlier_ns
        self.laps.append(Lap(block, end_ns - start_ns, first, end, dict(self.unstamped), start_ns, paused_ns))


def _is_on_card(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and _is_on_card(value[0])
    library = type(value).__module__.partition(".")[0]
    return (
        bool(getattr(value, "is_cuda", False))
        if library == "torch"
        else library in ("numba", "cupy", "jaxlib")
    )


def _stamp_ns(core: FreeCore) -> float:
    stamps = _Stamps(_MOST_STAMPS, core)
    enter, leave, times_ns = stamps.enter, stamps.leave, []
    for _ in range(_ROUNDS):
        core.check()
        start_ns = perf_counter_ns()
        for _ in range(_CALLS_A_ROUND):
            leave(1, enter(1), None)
        times_ns.append((perf_counter_ns() - start_ns) / _CALLS_A_ROUND / 2)
    return median(times_ns)


def _bare_launch_ns(core: FreeCore) -> float | None:
    """What Numba takes to launch a kernel with no arguments, which shows how fast this host is."""
    cuda = sys.modules["numba.cuda"]
    times_ns = []
    try:
        with warnings.catch_warnings(action="ignore"):
            kernel = cuda.jit(lambda: None)
            for _ in range(_ROUNDS):
                core.check()
                cuda.synchronize()
                start_ns = perf_counter_ns()
                for _ in range(_CALLS_A_ROUND):
                    kernel[1, 1]()
                times_ns.append((perf_counter_ns() - start_ns) / _CALLS_A_ROUND)
    except Exception:  # The script may have closed or broken its context. The profile's speed then stands in.
        return None
    return median(times_ns)
