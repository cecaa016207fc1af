"""Bounds how many of a script's calls are recorded in full. The others are only counted, and checked for changes."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from calibration.recording.activity import resume_tracing, stop_tracing
from gpusim.importers.scripts.changes import LONGEST_CYCLE
from gpusim.importers.scripts.observation import Argument, CallKind, Unwatched
from gpusim.importers.scripts.paths import Path

# Once the bound is reached, each further loop gets this share of it, and all of them together that share.
_LOOPS_SHARE, _FURTHER_SHARE = 0.1, 0.6
_MOST_PAUSES = 12


@dataclass(slots=True)
class _Site:
    """`seen` has the first few values of each thing about the calls, and `changed` those that later took another."""

    watched: int = 0
    unwatched: int = 0
    last: Hashable = None
    seen: dict[tuple[str, int], set[Hashable]] = field(default_factory=lambda: defaultdict(set))
    changed: set[tuple[str, int]] = field(default_factory=set)


class Budget:
    def __init__(self, most_calls: int | None) -> None:
        self.most_calls, self.pauses = most_calls, 0
        self._is_paused, self._calls = False, 0
        self._by_loop: Counter[Hashable] = Counter()
        self._sites: dict[tuple[CallKind, int, int], _Site] = defaultdict(_Site)

    def admits(self, path: Path | None) -> bool:
        """Whether to record the call that is about to be made. The profiler runs only while the answer is yes."""
        most, loop = self.most_calls, path and path.loops[:1]
        is_admitted = (
            most is None
            or self._calls < most
            or (
                self._by_loop[loop] < _LOOPS_SHARE * most
                and self._calls < (1 + _FURTHER_SHARE) * most
                and self.pauses < _MOST_PAUSES
            )
        )
        if is_admitted == self._is_paused:
            (resume_tracing if is_admitted else stop_tracing)()
            self._is_paused, self.pauses = not is_admitted, self.pauses + (not is_admitted)
        if is_admitted:
            self._calls += 1
            self._by_loop[loop] += 1
        return is_admitted

    def count(
        self,
        place: tuple[CallKind, int, int],
        is_watched: bool,
        arguments: tuple[Argument, ...] = (),
        rest: Hashable = None,
    ) -> None:
        """`place` is the call's kind, stack and kernel. `rest` is a launch's grid, or a checksum of the data sent."""
        site = self._sites[place]
        site.watched, site.unwatched = site.watched + is_watched, site.unwatched + (not is_watched)
        if (arguments, rest) == site.last:
            return
        site.last = arguments, rest
        things: dict[tuple[str, int], Hashable] = {("rest", 0): rest}
        for position, argument in enumerate(arguments):
            things["value", position], things["shape", position] = argument.value, argument.layout
        for thing, value in things.items():
            if len(seen := site.seen[thing]) <= LONGEST_CYCLE and value not in seen:
                seen.add(value)
                site.changed.update(() if is_watched else [thing])

    def unwatched(self) -> list[Unwatched]:
        """For every place in the script, if some call was not recorded."""

        def changed(site: _Site, what: str) -> tuple[int, ...]:
            return tuple(sorted(position for thing, position in site.changed if thing == what))

        return [
            Unwatched(
                *place,
                site.watched,
                site.unwatched,
                changed(site, "value"),
                changed(site, "shape"),
                bool(changed(site, "rest")),
            )
            for place, site in list(self._sites.items())
            if self.pauses
        ]
