"""Folds the iterations of each loop into one body. Calls that come only now and then go in a loop around it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise, takewhile
from statistics import median_low

from gpusim.importers.scripts.events import Event
from gpusim.importers.scripts.nesting import Item, Loop, events_in, is_cut_short
from gpusim.importers.scripts.paths import Position

# Short inner loops, as over a method's stages, are written out. So are longer ones over unlike things, such as layers.
_MOST_WRITTEN_OUT, _MOST_UNLIKE_WRITTEN_OUT = 8, 64
_LONGEST_PERIOD = 8
_NEARLY_ALWAYS = 0.95
_MOST_PHASES, _LEAST_PHASED = 5, 16
_LEAST_INNER_COUNT = 4
_LARGEST_ROUNDING_ERROR = 0.02


@dataclass(eq=False)
class Slot:
    """The events that one step stands for, from so many `runs` of its loop.

    It `is_skipped` if some iterations in the loop's midst go without it.
    """

    events: list[Event]
    runs: int = 1
    is_skipped: bool = False


@dataclass(eq=False)
class Fold:
    """`count` is a mean until `whole_counts` has rounded it."""

    position: Position
    count: float
    body: list["Folded"]
    varies: bool = False


Folded = Slot | Fold


def fold(items: Sequence[Item]) -> list[Folded]:
    runs: dict[Position, list[Loop]] = defaultdict(list)
    for loop in _loops_in(items):
        runs[loop.position].append(loop)
    short = {position for position, alike in runs.items() if _is_written_out(alike)}
    return [part for item in _written_out(items, short) for part in _fold_alike([item], 1, 1)]


def slots_in(parts: Sequence[Folded]) -> Iterator[Slot]:
    for part in parts:
        yield from slots_in(part.body) if isinstance(part, Fold) else [part]


def _loops_in(items: Sequence[Item]) -> Iterator[Loop]:
    for loop in (item for item in items if isinstance(item, Loop)):
        yield loop
        for iteration in loop.iterations:
            yield from _loops_in(iteration)


def _is_written_out(runs: Sequence[Loop]) -> bool:
    count, *others = {len(run.iterations) for run in runs}
    if others or count > min(len(runs), _MOST_UNLIKE_WRITTEN_OUT) or (len(runs) == 1 and is_cut_short(runs)):
        return False
    shapes = {
        tuple(one.action.signature(exact=True) for one in events_in(iteration) if one.action)
        for iteration in runs[0].iterations
    }
    return count <= _MOST_WRITTEN_OUT or len(shapes) > 1


def _written_out(items: Sequence[Item], short: set[Position]) -> list[Item]:
    written: list[Item] = []
    for item in items:
        if isinstance(item, Event):
            written.append(item)
        elif item.position in short:
            written += [one for iteration in item.iterations for one in _written_out(iteration, short)]
        else:
            written.append(
                Loop(item.position, [_written_out(iteration, short) for iteration in item.iterations])
            )
    return written


def _shape(iteration: Sequence[Item]) -> tuple[Hashable, ...]:
    """A key for each item, which tells a second like item from the first."""
    seen: Counter[Hashable] = Counter()
    keys = []
    for item in iteration:
        key = item.position if isinstance(item, Loop) else item.key
        keys.append((key, seen[key]))
        seen[key] += 1
    return tuple(keys)


def _by_period(runs: Sequence[Loop]) -> tuple[list[list[Item]], float]:
    """The iterations, and how many there are. Where a few unlike ones take turns, each round counts as one."""
    shapes = [list(map(_shape, run.iterations)) for run in runs]
    period = next(
        (
            period
            for period in range(1, _LONGEST_PERIOD + 1)
            # The first and the last may differ anyway.
            if all(
                len(run) > 2 * period + 1 and run[1 : -1 - period] == run[1 + period : -1] for run in shapes
            )
        ),
        1,
    )
    middle = shapes[0][1 : 1 + period]
    if period > 2 and Counter(middle).most_common(1)[0][1] == period - 1:
        period = 1  # That is a loop with an extra call now and then.
    rounds = [
        [item for iteration in run.iterations[start : start + period] for item in iteration]
        for run in runs
        for start in range(0, len(run.iterations), period)
    ]
    return rounds, sum(len(run.iterations) for run in runs) / period


def _fold_alike(alike: Sequence[Item], outer_runs: int, times_run: float) -> list[Folded]:
    """The items come from `outer_runs` runs of the loop around them. What is returned will run `times_run` times."""
    runs = [item for item in alike if isinstance(item, Loop)]
    if not runs:
        return [Slot([item for item in alike if isinstance(item, Event)], outer_runs)]
    iterations, total = _by_period(runs)
    shapes = list(map(_shape, iterations))
    members: dict[Hashable, list[Item]] = {key: [] for key in _in_order(shapes)}
    places: dict[Hashable, list[int]] = defaultdict(list)
    for place, (shape, iteration) in enumerate(zip(shapes, iterations, strict=True)):
        for key, item in zip(shape, iteration, strict=True):
            members[key].append(item)
            places[key].append(place)

    # Where one run of a loop goes through a few phases, each is a loop of its own.
    uneven = {key for key in members if not _is_evenly_spread(places[key], len(shapes), len(runs))}
    if uneven and len(runs) == 1 and not is_cut_short(runs) and (phases := _phases(iterations, shapes)):
        loops = (Loop(runs[0].position, phase) for phase in phases)
        return [part for loop in loops for part in _fold_alike([loop], outer_runs, times_run)]

    def folded(keys: Sequence[Hashable], times: float) -> list[Folded]:
        return [part for key in keys for part in _fold_alike(members[key], len(runs), times)]

    # The last iteration may stop half-way.
    least = min(_NEARLY_ALWAYS * total, max(total - len(runs), 2 * len(runs)))
    usual = [key for key, items in members.items() if len(items) >= least]
    count = min(total, median_low(len(members[key]) for key in usual)) if usual else total
    rare = sorted((key for key in members if len(members[key]) < least), key=lambda key: -len(members[key]))
    position, varies = runs[0].position, len({len(run.iterations) for run in runs}) > 1
    body, first, last = list[Folded](), list[Folded](), list[Folded]()
    for key in usual:
        # Each run's first and last iteration may differ anyway.
        is_skipped = places[key][-1] + 1 - places[key][0] - len(places[key]) > 2 * (len(runs) - 1)
        body += _marked(folded([key], count), is_skipped)
    for times, group in groupby(rare, key=lambda key: len(members[key])):
        keys = list(group)
        if times > len(runs):
            gaps = Counter(after - before for before, after in pairwise(places[keys[0]]))
            is_irregular = gaps.total() - max(gaps.values()) >= len(runs)
            inner = [Fold(position, count / times, body, is_irregular)] if body else []
            # An inner loop of varying length can stand for a call that comes at odd times, if that is rare.
            is_frequent = bool(body) and count < _LEAST_INNER_COUNT * times
            is_apart = any(places[key] != places[keys[0]] for key in keys)
            is_skipped = (is_frequent and not uneven.isdisjoint(keys)) or (is_apart and not body)
            # One that opens the loop's first iteration comes before each stretch of the usual calls.
            leading = len(list(takewhile(keys.__contains__, shapes[0]))) if inner else 0
            before = _marked(folded(keys[:leading], times), is_skipped)
            after = _marked(folded(keys[leading:], times), is_skipped)
            body, count = [*before, *inner, *after], times
        else:
            for key in keys:
                (first if key in shapes[0] else last).append(
                    Fold(position, times / times_run, folded([key], times))
                )
    return [*first, *([Fold(position, count / times_run, body, varies)] if body else []), *last]


def _marked(parts: Sequence[Folded], is_skipped: bool) -> list[Folded]:
    return [replace(one, is_skipped=is_skipped) if isinstance(one, Slot) else one for one in parts]


def _is_evenly_spread(places: Sequence[int], iterations: int, runs: int) -> bool:
    """Whether a call comes at equal intervals all through its loop. The first and the last iteration may differ."""
    gaps = Counter(after - before for before, after in pairwise(places))
    if not gaps:
        return places[0] in (0, iterations - 1)
    ((usual, times),) = gaps.most_common(1)
    return gaps.total() - times < runs and max(places[0], iterations - 1 - places[-1]) <= usual


def _phases(iterations: Sequence[list[Item]], shapes: Sequence[Hashable]) -> list[list[list[Item]]]:
    """The stretches of like iterations, if they are few. The first and the last iteration go with those beside them."""
    inner = [*shapes[1:2], *shapes[1:-1], *shapes[-2:-1]]
    phases = (
        [
            [iterations[place] for place in places]
            for _, places in groupby(range(len(shapes)), inner.__getitem__)
        ]
        if len(shapes) >= _LEAST_PHASED
        else []
    )
    return phases if 1 < len(phases) <= _MOST_PHASES else []


def _in_order(shapes: Sequence[tuple[Hashable, ...]]) -> list[Hashable]:
    """The keys of the commonest shape, and each other key after the one that it first followed."""
    order: list[Hashable] = []
    known: set[Hashable] = set()
    for shape, _ in Counter(shapes).most_common():
        for place, key in enumerate(shape):
            if key not in known:
                is_next = place and order[-1] == shape[place - 1]
                order.insert(
                    len(order) if is_next else order.index(shape[place - 1]) + 1 if place else 0, key
                )
                known.add(key)
    return order


def whole_counts(parts: Sequence[Folded]) -> list[Folded]:
    """Rounds every count. Where that matters, a loop runs in two stretches: one rounds an inner count up, one down."""
    rounded: list[Folded] = []
    for part in parts:
        if isinstance(part, Slot):
            rounded.append(part)
            continue
        for count, body in _stretches(round(part.count), part.body):
            if count == 1:
                rounded += whole_counts(body)
            elif count and (steps := whole_counts(body)):
                rounded.append(replace(part, count=count, body=steps))
    return rounded


def _calls(part: Folded) -> float:
    return part.count * sum(map(_calls, part.body)) if isinstance(part, Fold) else 1


def _stretches(count: int, body: list[Folded]) -> list[tuple[int, list[Folded]]]:
    errors = {
        one: abs(one.count - round(one.count)) * sum(map(_calls, one.body))
        for one in body
        if isinstance(one, Fold)
    }
    worst = max(errors, key=errors.__getitem__, default=None)
    if worst is None or errors[worst] <= _LARGEST_ROUNDING_ERROR * sum(map(_calls, body)):
        return [(count, body)]
    fewer, share = divmod(worst.count, 1)
    longer = round(count * share)
    return [
        (times, [replace(worst, count=inner) if part is worst else part for part in body])
        for times, inner in ((longer, fewer + 1), (count - longer, fewer))
    ]
