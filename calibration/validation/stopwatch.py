"""Times one run of a form on a free CPU core, as a study times the script."""

import signal
from collections.abc import Callable
from time import perf_counter_ns

from calibration.recording.free_core import CHECK_EVERY_NS, FreeCore

_BACKLOG_NS = 200_000


class Stopwatch:
    """One for each form. The clock stops while the thread moves to another core, so the card must be idle then.

    Waiting for that would cost a form with a backlog on the card its overlap. Once such a backlog has been met, the
    form is no longer moved while it runs.
    """

    def __init__(self, core: FreeCore, wait_for_card: Callable[[], None]) -> None:
        self._core, self._wait_for_card = core, wait_for_card
        self._has_backlog = self._is_running = False
        self._paused_ns = 0

    def time_us(self, run: Callable[[], object]) -> float:
        """The handler stays, since the default one would end the process on a signal that comes late."""
        signal.signal(signal.SIGALRM, self._check)
        signal.siginterrupt(signal.SIGALRM, False)
        self._is_running, self._paused_ns = True, 0
        try:
            self._ask_again()
            start_ns = perf_counter_ns()
            run()
            self._is_running = False
            self._wait_for_card()
            return (perf_counter_ns() - start_ns - self._paused_ns) / 1000
        finally:
            self._is_running = False
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _ask_again(self) -> None:
        if not self._has_backlog:
            rest_ns = max(CHECK_EVERY_NS, self._core.next_check_ns - perf_counter_ns())
            signal.setitimer(signal.ITIMER_REAL, rest_ns / 1e9)

    def _check(self, *_: object) -> None:
        if self._is_running:
            self._paused_ns += self._core.check(before_moving=self._empty_the_card)
            self._ask_again()

    def _empty_the_card(self) -> None:
        start_ns = perf_counter_ns()
        self._wait_for_card()
        self._has_backlog = perf_counter_ns() - start_ns > _BACKLOG_NS
