"""Moves the uncertain quantities until the model agrees with the user's own measurement."""

import math
from typing import NamedTuple

from gpusim.analysis.scenarios import GIVEN_DURATIONS, KERNEL_ENDS, Offsets, Scenario, scenario
from gpusim.cost.price_book import PriceBook
from gpusim.engine import simulate
from gpusim.profiles import Profile
from gpusim.progress import Tick, unseen
from gpusim.workload import Copy, Readback, Workload
from gpusim.workload.steps import distinct

_MOVABLE = ("host speed", "recorded host", "link latency", "link bandwidth", GIVEN_DURATIONS)
# All factors together move by at most this many standard deviations; past that, time is missing from the workload.
_FURTHEST = 3.5
# A long step also finds a factor that only matters once it has moved, such as a host that nearly sets the pace.
# That is an unlikely cause of a gap that those which matter already can close.
_SHORT_PROBE, _LONG_PROBE = 0.3, 2.0
# A recording is taken to be too long by at most this ratio; past that, the workload or the measurement is wrong.
_LONGEST_RECORDED = 1.5
_TOLERANCE = 2e-4
_MOST_STEPS, _HALVINGS = 8, 12
USUAL_RUNS = 12
# In standard deviations. A gap of `_CLOSE` that stays open counts as much as one of those.
_POLL_SHIFTS, _CLOSE = (0, 1, -1, 2, -2), 0.02


class _Reached(NamedTuple):
    start: Offsets
    distance: float
    gap: float
    scenario: Scenario


class Anchor:
    """Each factor moves in proportion to its effect on the time, which is the likeliest way to explain a gap."""

    def __init__(
        self,
        workload: Workload,
        profile: Profile,
        measured_us: float,
        unanchored_us: float,
        book: PriceBook,
        tick: Tick,
    ) -> None:
        self.workload, self.profile, self.measured_us = workload, profile, measured_us
        self._book, self._tick = book, tick
        gap = self._first_gap = self._log(unanchored_us)
        self._follows_polls = workload.launcher == "cuda" and any(map(_is_download, distinct(workload.steps)))
        # The polls' steps would hide the trends.
        smooth = (
            profile.with_values(poll_period=0, poll_jitter=profile["poll_period"] / 2)
            if self._follows_polls
            else profile
        )
        here = self._gap_in(scenario(workload, smooth, {})) if self._follows_polls else gap
        movable = [factor for factor in _MOVABLE if workload.profiled or factor != "recorded host"]
        for length in (_SHORT_PROBE, _LONG_PROBE):
            probe = math.copysign(length, -gap)
            # A slower host can just miss a wait that a faster one runs into, but that is no trend.
            slopes = {
                factor: max(0.0, (self._gap_in(scenario(workload, smooth, {factor: probe})) - here) / probe)
                for factor in movable
            }
            self._slope = math.hypot(*slopes.values())
            if abs(gap) <= self._slope * _LONG_PROBE:
                break
        self._direction = {factor: slope / (self._slope or 1) for factor, slope in slopes.items()}
        self._solved = self._shift = self.reached_us = 0.0
        self.central = self.solve({})
        self._tick = unseen  # A sweep sends the anchor to other processes.

    def _log(self, time_us: float) -> float:
        return math.log(max(time_us, 1e-6) / self.measured_us)

    def _gap_in(self, found: Scenario) -> float:
        time_us = simulate(self.workload, found.profile, found.scales, book=self._book).time_us
        self._tick()
        return self._log(time_us)

    def _gap(self, offsets: Offsets) -> tuple[float, Scenario]:
        found = scenario(self.workload, self.profile, offsets)
        return self._gap_in(found), found

    def _along(self, offsets: Offsets) -> float:
        return sum(offsets.get(factor, 0) * share for factor, share in self._direction.items())

    def _at(self, start: Offsets, distance: float) -> tuple[float, Scenario]:
        along = self._along(start)
        moved = {
            name: start.get(name, 0) + (distance - along) * share for name, share in self._direction.items()
        }
        return self._gap({**start, **moved})

    def _search(self, start: Offsets, distance: float, tolerance: float) -> _Reached:
        slope = self._slope
        gap, found = self._at(start, distance)
        for _ in range(_MOST_STEPS):
            if abs(gap) < tolerance or not slope:
                break
            further = max(-_FURTHEST, min(_FURTHEST, distance - gap / slope))
            if further == distance:
                break
            new_gap, found = self._at(start, further)
            slope = max((new_gap - gap) / (further - distance), self._slope / 20)
            distance, gap = further, new_gap
        return _Reached(start, distance, gap, found)

    def _closing_shift(self, start: Offsets, distance: float) -> float:
        """The shift of the kernels' ends that alone gives the measured time, or 0 if none does."""

        def gap(shift: float) -> float:
            return self._at({**start, KERNEL_ENDS: self._shift + shift}, distance)[0]

        near, far = 0.0, math.copysign(_FURTHEST, -gap(0))
        if gap(far) * far <= 0:
            return 0
        for _ in range(_HALVINGS):
            middle = (near + far) / 2
            near, far = (middle, far) if gap(middle) * far < 0 else (near, middle)
        return far

    def _likeliest(self, start: Offsets) -> _Reached:
        """A readback that just misses a poll takes a whole period longer, so the measurement may say which it does.

        It then says little else, and the other factors stay where `start` has them.
        """
        tolerance = _TOLERANCE * (10 if start else 1)
        if not self._follows_polls:
            return self._search({**start, KERNEL_ENDS: 0}, self._solved, tolerance)
        unmoved = self._solved + self._along(start)
        best, least = None, math.inf
        for shift in dict.fromkeys([self._closing_shift(start, unmoved), *_POLL_SHIFTS]):
            if shift**2 < least:
                reached = self._search({**start, KERNEL_ENDS: self._shift + shift}, unmoved, tolerance)
                surprise = shift**2 + (reached.distance - unmoved) ** 2 + (reached.gap / _CLOSE) ** 2
                if best is None or surprise < least:
                    best, least = reached, surprise
        assert best
        return best

    def solve(self, start: Offsets) -> Scenario:
        """The scenario nearest to `start` under which the workload takes the measured time."""
        shifted, distance, gap, found = self._likeliest(start)
        if not start:
            self._solved, self._shift = distance, shifted[KERNEL_ENDS]
        if gap < -10 * _TOLERANCE and self._slope:
            # Time is missing anyway. The more of the gap that is, the less cause there is to think the host slow.
            closed = 1 - (1 - math.exp(gap)) / (1 - math.exp(min(self._first_gap, gap)))
            gap, found = self._at(shifted, distance * closed)
        elif gap > 10 * _TOLERANCE and (self.workload.profiled or self.workload.observed):
            gap, found = self._with_shorter_recording(gap, found)
        if not start:
            self.reached_us = self.measured_us * math.exp(gap)
        missing_us = self.measured_us * (1 - math.exp(gap))
        return found._replace(
            unexplained_us=missing_us if missing_us > 10 * _TOLERANCE * self.measured_us else 0.0
        )

    def _with_shorter_recording(self, gap: float, found: Scenario) -> tuple[float, Scenario]:
        """A recording may catch a cold launch or a slow moment; the measurement wins, if that can be the cause."""
        factor, new_gap = 1.0, gap
        for _ in range(_MOST_STEPS):
            factor *= math.exp(-new_gap)
            if factor < 1 / _LONGEST_RECORDED:
                break
            scales = found.scales._replace(
                host=found.scales.host * factor, durations=found.scales.durations * factor
            )
            shortened = found._replace(scales=scales)
            new_gap = self._gap_in(shortened)
            if abs(new_gap) < 10 * _TOLERANCE:
                return new_gap, shortened
        return gap, found


def _is_download(step: object) -> bool:
    return isinstance(step, Readback) or (isinstance(step, Copy) and step.direction == "d2h")
