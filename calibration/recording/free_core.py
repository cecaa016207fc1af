"""Keeps a thread that is being timed on a CPU core that it has to itself.

On a shared machine, other work often runs on the second hardware thread of the same core. Python and the driver then
take about 1.5 times as long, for some tens of milliseconds at a time. Another core is usually free meanwhile.
"""

import ctypes
import math
import os
import random
from collections.abc import Callable
from pathlib import Path
from time import perf_counter_ns

CHECK_EVERY_NS = 2_000_000
# A shared core takes at least 1.4 times as long over the probe, and free ones differ by 1.2 times.
_SHARED_RATIO = 1.25
_MOST_TRIES = 16
# Each search in a row that finds no free core doubles the wait for the next, as the whole CPU may have slowed down.
_MOST_DOUBLINGS = 5
_NUMBERS = list(range(100))


def probe_ns() -> int:
    """The time of a fixed two microseconds of Python. The best of three leaves out cold caches and interrupts."""
    times_ns = []
    for _ in range(3):
        start_ns = perf_counter_ns()
        for number in _NUMBERS:
            abs(number)
        times_ns.append(perf_counter_ns() - start_ns)
    return min(times_ns)


class FreeCore:
    """The quickest probe so far shows how fast a free core is. `check` is due again at `next_check_ns`."""

    def __init__(self) -> None:
        self.next_check_ns = self.times_shared = self._failures = 0
        self._has_surveyed = False
        self._free_ns = math.inf
        self._random = random.Random(0)  # The script's own generator must not advance.
        self._nodes = _numa_nodes()

    def settle(self) -> None:
        """For the start of something that is timed. The first time, it probes other cores to learn their speed."""
        if not self._has_surveyed:
            self._has_surveyed = True
            self._search(stops=False)
        self.check()

    def check(self, before_moving: Callable[[], object] = lambda: None) -> int:
        """Moves the thread if its core is shared. Returns the nanoseconds that the move took."""
        moving_ns, is_free = 0, self._is_free() or self._is_free()
        if not is_free:
            self.times_shared += 1
            before_moving()
            start_ns = perf_counter_ns()
            is_free = self._search()
            moving_ns = perf_counter_ns() - start_ns
        self._failures = 0 if is_free else min(self._failures + 1, _MOST_DOUBLINGS)
        self.next_check_ns = perf_counter_ns() + CHECK_EVERY_NS * 2**self._failures
        return moving_ns

    def _is_free(self) -> bool:
        time_ns = probe_ns()
        self._free_ns = min(self._free_ns, time_ns)
        return time_ns <= _SHARED_RATIO * self._free_ns

    def _search(self, stops: bool = True) -> bool:
        """Only cores of the same NUMA node are tried, as the others are further from the thread's memory."""
        allowed, here = os.sched_getaffinity(0), _current_core()
        near = next((node for node in self._nodes if here in node), allowed)
        others = sorted(allowed & near - {here})
        try:
            for core in self._random.sample(others, min(len(others), _MOST_TRIES)):
                os.sched_setaffinity(0, {core})
                if self._is_free() and stops:
                    return True
            return False
        except OSError:  # A sandbox may forbid it.
            self._nodes = [{here}]
            return False
        finally:
            # The thread stays where it is, but the threads that it starts may run anywhere.
            if os.sched_getaffinity(0) != allowed:
                os.sched_setaffinity(0, allowed)


def _current_core() -> int:
    return int(ctypes.CDLL(None).sched_getcpu())


def _numa_nodes() -> list[set[int]]:
    nodes = Path("/sys/devices/system/node").glob("node[0-9]*")
    return [{int(core.name.removeprefix("cpu")) for core in node.glob("cpu[0-9]*")} for node in nodes]
