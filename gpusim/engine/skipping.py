"""Skipping a loop's iterations once they repeat, without changing any result.

If the card is in the same state at the start of two iterations, it will be again after each further period.
Whole periods are then cut out of the loop and their time is added to `Clock.skipped`. The card's own
times stay as they are; only what the host knows has to be moved, if the host keeps a different pace.
"""

from collections import deque
from collections.abc import Hashable
from operator import eq
from typing import NamedTuple

from gpusim.engine.card import Card
from gpusim.engine.clock import FOREVER, Stamp
from gpusim.engine.host import Host
from gpusim.engine.launch_queue import HardwareQueue
from gpusim.engine.limits import MOST_OPERATIONS, SETTLING_ITERATIONS, too_many_operations

# A loop that has not repeated after this many operations is judged by how many more it would take.
_PATIENCE = 200_000


class _Snapshot(NamedTuple):
    iteration: int
    outline: Hashable
    state: list[Hashable]
    now: Stamp
    elapsed: Stamp
    issued: list[int]


class _Watch:
    """Compares each iteration with one snapshot, which is renewed ever more rarely (Brent's method).

    Unless it `skips`, it only holds the loop to the limit on operations.
    """

    def __init__(self, card: Card, skips: bool) -> None:
        self.card, self.skips = card, skips
        self.iteration, self.first_operation = 0, card.meter.operations
        self.snapshot: _Snapshot | None = None
        self.renewal = 0

    def skip(self, left: int) -> int:
        card, snapshot = self.card, self.snapshot
        self.iteration += 1
        self._check_limit(left)
        if not self.skips or left < 2:
            return 0
        outline = self._outline()
        if snapshot and outline == snapshot.outline:
            length = self.iteration - snapshot.iteration
            # One whole period is always left to run: it renews every time that a later wait may read.
            periods = left // length - 1
            if periods > 0 and all(map(eq, card.state(), snapshot.state)):
                period = card.clock.now + card.clock.skipped - snapshot.elapsed
                periods = self._cut(snapshot, period, periods)
                if periods:
                    card.clock.skipped += period * periods
                    self.snapshot, self.iteration, self.renewal = None, 0, 0
                    self.first_operation = card.meter.operations
                    return periods * length
        if self.iteration > self.renewal:
            self.renewal = self.iteration + self.iteration // 2
            issued = [queue.issued for queue in card.queues.hardware]
            now = card.clock.now
            self.snapshot = _Snapshot(
                self.iteration, outline, list(card.state()), now, now + card.clock.skipped, issued
            )
            self._renewed()
        return 0

    def _check_limit(self, left: int) -> None:
        spent = self.card.meter.operations - self.first_operation
        if self.iteration < SETTLING_ITERATIONS:
            left = min(left, SETTLING_ITERATIONS - self.iteration)
        coming = spent // self.iteration * left if spent > _PATIENCE else 0
        if self.card.meter.operations + coming > MOST_OPERATIONS:
            raise too_many_operations(
                "a loop does not settle into a repeating pattern; predict fewer iterations and scale the answer"
            )

    def _outline(self) -> Hashable:
        return self.card.outline()

    def _renewed(self) -> None:
        pass

    def _cut(self, snapshot: _Snapshot, period: Stamp, periods: int) -> int:
        raise NotImplementedError

    def _age_history(self, period: Stamp, periods: int) -> None:
        """What ended before the last period now lies further back."""
        for progress in self.card.queues.progresses():
            if progress.end < self.card.clock.now - period:
                progress.end -= period * periods


class CardLoopWatch(_Watch):
    """For a loop that the card runs by itself, while the host issues nothing."""

    def _outline(self) -> Hashable:
        return self.card.outline(), sum(queue.issued for queue in self.card.queues.hardware)

    def _cut(self, snapshot: _Snapshot, period: Stamp, periods: int) -> int:
        cut = period * periods
        self.card.queues.host_time -= cut
        for progress in self.card.queues.progresses():
            progress.end -= cut
        for queue in self.card.queues.hardware:
            queue.freed = deque(time - cut for time in queue.freed)
            _shift_arrivals(queue, -cut)
        return periods


class HostLoopWatch(_Watch):
    """For a loop on the host, which either moves in step with the card or gains or loses on it steadily."""

    def __init__(self, card: Card, host: Host, skips: bool) -> None:
        super().__init__(card, skips)
        self.host = host
        self.host_state: Hashable = None
        self.slot_times: list[list[Stamp]] = []
        self.host_elapsed: Stamp = 0
        self.least_slack: Stamp = 0
        self.full_queue: Stamp = 0
        self.waits = 0

    def _renewed(self) -> None:
        self._collect_slack()
        self.host_state, self.waits = self.host.state(), self.host.waits
        self.full_queue = self.host.full_queue
        self.slot_times = [
            queue.freed_after(self.card.queues.host_time) for queue in self.card.queues.hardware
        ]
        self.host_elapsed = self.card.queues.host_time + self.card.clock.skipped
        self.least_slack = self.card.queues.least_slack

    def _cut(self, snapshot: _Snapshot, period: Stamp, periods: int) -> int:
        card = self.card
        counts = [
            queue.issued - before for queue, before in zip(card.queues.hardware, snapshot.issued, strict=True)
        ]
        host_period = card.queues.host_time + card.clock.skipped - self.host_elapsed
        if host_period != period:
            periods = self._drift(counts, period, host_period, periods)
        elif self.host.state() != self.host_state or not self._same_slots(card.clock.now - snapshot.now):
            return 0
        for queue, count in zip(card.queues.hardware, counts, strict=True):
            queue.issued += count * periods
        self.host.full_queue += (self.host.full_queue - self.full_queue) * periods
        return periods

    def _collect_slack(self) -> None:
        """Tells every loop under way of the least slack so far, and starts afresh."""
        queues = self.card.queues
        for watch in self.host.watches:
            assert isinstance(watch, HostLoopWatch)
            watch.least_slack = min(watch.least_slack, queues.least_slack)
        queues.least_slack = FOREVER

    def _same_slots(self, later: Stamp) -> bool:
        """Whether the host has the same waits for free slots ahead of it as at the snapshot."""
        for queue, before in zip(self.card.queues.hardware, self.slot_times, strict=True):
            times = queue.freed_after(self.card.queues.host_time)
            if len(times) != len(before) or not all(map(eq, times, map(later.__add__, before))):
                return False
        return True

    def _drift(self, counts: list[int], period: Stamp, host_period: Stamp, periods: int) -> int:
        """Neither side waited for the other, so the backlog between them grows or shrinks steadily."""
        card = self.card
        self._collect_slack()
        if self.host.waits != self.waits or self.least_slack < 0:
            return 0
        if host_period > period:
            # The backlog shrinks; stop before the card has to wait for the host.
            periods = min(periods, self.least_slack // (host_period - period))
        pairs = list(zip(card.queues.hardware, counts, strict=True))
        if not periods or not all(
            self._keeps_card_fed(queue, count, period, host_period) for queue, count in pairs
        ):
            return 0
        drift = (host_period - period) * periods
        card.queues.host_time += drift
        self._age_history(period, periods)
        for queue, count in pairs:
            _shift_arrivals(queue, drift)
            _free_slots_as_if_run(queue, count, period, periods)
        return periods

    def _keeps_card_fed(self, queue: HardwareQueue, count: int, period: Stamp, host_period: Stamp) -> bool:
        """Whether waits for a free slot, in the periods to be cut, can be left out.

        They can if none would make the host later than it is now, relative to the card, and if each would be
        outlasted by the same wait one period later: the period left to run then sets the host's time right.
        """
        if not count:
            return True
        if count > len(queue.freed):
            return False
        host_time = self.card.queues.host_time
        coming = [queue.freed[index] + period for index in range(-count, 0)]
        times = queue.freed_after(host_time) + coming
        first = queue.unused + len(queue.freed) + count - len(times)
        if any(time - (first + index) // count * period > host_time for index, time in enumerate(times)):
            return False
        return host_period > period or all(
            time + host_period <= later for time, later in zip(times, times[count:], strict=False)
        )


def _shift_arrivals(queue: HardwareQueue, later: Stamp) -> None:
    queue.commands = deque(
        (op, stream, arrival + later, mark) for op, stream, arrival, mark in queue.commands
    )


def _free_slots_as_if_run(queue: HardwareQueue, count: int, period: Stamp, periods: int) -> None:
    slots = queue.unused + len(queue.freed)
    last_period = [queue.freed[index] for index in range(-count, 0)]
    renewed = min(slots, count * periods)
    kept = list(queue.freed)[max(0, len(queue.freed) + renewed - slots) :]
    cut = period * periods
    queue.freed = deque(time - cut for time in kept)
    queue.freed.extend(
        last_period[back % count] - period * ((-back - 1) // count) for back in range(-renewed, 0)
    )
    queue.unused = slots - len(queue.freed)
