"""The copy engines, one for each direction, and the link that they share."""

import math
from collections import deque
from collections.abc import Hashable

from gpusim.engine.clock import COPIES, GAPS, Clock, Stamp, Timer, delay, microseconds, picoseconds
from gpusim.engine.meter import Meter
from gpusim.engine.operations import CopyOperation, Owner
from gpusim.profiles import Profile

# A check this many standard deviations from the kernel's end has a certain outcome.
_CERTAIN = 4


class Transfer:
    __slots__ = ("engines", "left_ps", "operation", "owner", "since", "slowdown", "started", "timer")

    def __init__(self, engines: "CopyEngines", operation: CopyOperation, owner: Owner) -> None:
        self.engines, self.operation, self.owner = engines, operation, owner
        self.left_ps, self.slowdown = operation.transfer_ps, 1.0
        self.since: Stamp = 0
        self.started: Stamp = 0
        self.timer: Timer | None = None

    def arrive(self) -> None:
        queue = self.engines.queue_of(self)
        queue.append(self)
        if len(queue) == 1:
            self.engines.begin(self)

    def flow(self) -> None:
        self.engines.flowing.append(self)
        self.engines.share_link()

    def end(self) -> None:
        engines = self.engines
        engines.flowing.remove(self)
        engines.share_link()
        queue = engines.queue_of(self)
        queue.popleft()
        if queue:
            engines.begin(queue[0])
        if engines.timeline:
            engines.timeline.add(
                self.owner.lane, self.operation.name, "copy", self.started, engines.clock.now
            )
        self.owner.finished()

    def state(self) -> Hashable:
        return self.operation, self.left_ps, self.slowdown, self.owner.state()


class CopyEngines:
    def __init__(self, clock: Clock, meter: Meter, profile: Profile) -> None:
        self.clock, self.timeline = clock, meter.timeline
        self.window_us, self.period_us = profile["handover_window"], profile["poll_period"]
        self.jitter_us, self.drift = profile["poll_jitter"], profile["poll_drift"]
        self.queues: list[deque[Transfer]] = [deque() for _ in range(min(2, int(profile["copy_engines"])))]
        self.flowing: list[Transfer] = []
        both = profile["h2d_bandwidth"] + profile["d2h_bandwidth"]
        self.two_way_slowdown = max(1.0, both / profile["duplex_bandwidth"])

    def start(self, operation: CopyOperation, owner: Owner, when: Stamp) -> None:
        self.clock.at(when, Transfer(self, operation, owner).arrive)

    def handover(self, usual: Stamp, late: Stamp, on_time: bool) -> Stamp:
        """The wait between a kernel and the copy after it, for a copy that arrives `late` after the kernel's end.

        The engine checks on the kernel when the copy arrives, and then once in each period, so the wait is `usual`
        only on average. The moments of those checks are known for a copy that is `on_time`.
        """
        if late <= 0 and not on_time:
            return usual
        usual_us, early_us = microseconds(usual), self.window_us - microseconds(late)
        blur_us, period_us = (
            math.hypot(self.jitter_us, self.drift * early_us),
            min(self.period_us, 2 * usual_us),
        )
        missed = _chance_of_miss(early_us, blur_us)
        wait_us = missed * usual_us + (1 - missed) * max(0.0, microseconds(late))
        if on_time and missed and period_us > 2 * blur_us:
            last = math.ceil((early_us + _CERTAIN * blur_us) / period_us)
            first = max(0, math.floor((early_us - _CERTAIN * blur_us) / period_us))
            misses = first + sum(
                _chance_of_miss(early_us - n * period_us, blur_us) for n in range(first, last)
            )
            wait_us += misses * period_us - missed * (early_us + period_us / 2)
        return delay(GAPS, max(0.0, wait_us)) if missed else 0

    def queue_of(self, transfer: Transfer) -> deque[Transfer]:
        return self.queues[transfer.operation.to_card % len(self.queues)]

    def begin(self, transfer: Transfer) -> None:
        transfer.started = self.clock.now
        self.clock.at(self.clock.now + transfer.operation.setup, transfer.flow)

    def share_link(self) -> None:
        """Sets each transfer's end anew, for the pace that the link now allows."""
        now, slowdown = self.clock.now, self.two_way_slowdown if len(self.flowing) > 1 else 1.0
        for transfer in self.flowing:
            if transfer.timer:
                if transfer.slowdown == slowdown:
                    continue
                self.clock.cancel(transfer.timer)
                moved_ps = round(picoseconds(now - transfer.since) / transfer.slowdown)
                transfer.left_ps = max(0, transfer.left_ps - moved_ps)
            transfer.since, transfer.slowdown = now, slowdown
            transfer.timer = self.clock.at(now + COPIES * round(transfer.left_ps * slowdown), transfer.end)

    def state(self) -> Hashable:
        return tuple(tuple(transfer.state() for transfer in queue) for queue in self.queues)


def _chance_of_miss(early_us: float, blur_us: float) -> float:
    """How likely a check is to find the kernel still running, if it is expected to be so much too early."""
    if abs(early_us) >= _CERTAIN * blur_us:
        return float(early_us > 0)
    return (1 + math.erf(early_us / blur_us / math.sqrt(2))) / 2
