"""Dealing a loop's independent iterations to several streams."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.rewrites.common import arguments, waits
from gpusim.rewrites.common.dataflow import carried_buffers, need_in_words, needs_of
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.options import whole_number
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.search import Recipe, Search
from gpusim.rewrites.common.structure import Steps, holds_wait, launches_in, map_steps, on_stream, repeated
from gpusim.rewrites.common.words import named
from gpusim.rewrites.fewer_syncs import with_fewer_waits
from gpusim.workload import (
    Graph,
    Record,
    Repeat,
    Step,
    Sync,
    Wait,
    Workload,
)
from gpusim.workload.steps import is_host_loop, streams_of, walk

_MOST_STEPS_A_ROUND = 200_000


_INDEPENDENT = "no iteration needs the one before"


def streams(workload: Workload, profile: Profile, count: int = 4) -> Outcome:
    draft, spread, obstacles = Draft(workload), list[Repeat](), list[str]()

    def can_spread(loop: Repeat) -> bool:
        if loop.count < 2 or not streams_of(loop.steps):
            return False
        if obstacle := _carried(workload, loop):
            obstacles.append(obstacle)
            return False
        return loop.independent or _seems_independent(loop)

    def change(steps: Steps) -> list[Step]:
        changed: list[Step] = []
        for number, step in enumerate(steps):
            if not (isinstance(step, Repeat) and is_host_loop(step)):
                changed.append(step)
            elif can_spread(step):
                spread.append(step)
                alone = steps is workload.steps and len(steps) == 1
                changed += _round_robin(step, min(count, step.count), f"{len(spread)}.{number}", alone)
            else:
                changed.append(replace(step, steps=change(step.steps)))
        return changed

    steps = change(workload.steps)
    if obstacles and not spread:
        raise NotPossible(obstacles[0])
    if not spread:
        raise NotPossible("no loop is marked independent = true, so each iteration may need the one before")
    for loop in spread:
        _check(draft, loop)
    return draft.outcome(
        f"send iterations round-robin to {count} streams, each with buffers of its own", steps
    )


def _carried(workload: Workload, loop: Repeat) -> str:
    """What an iteration is known to take over from the one before, in words."""
    launches = launches_in(loop.steps)
    if found := arguments.changing(launches, "readback") + arguments.changing(launches, "swap") * (
        not loop.independent
    ):
        return arguments.described(found)
    # A buffer that an iteration fills before it reads it is only scratch, of which each stream gets its own.
    carried = carried_buffers(loop.steps)
    for number, launch in enumerate(launches):
        for later in dict.fromkeys(launches[number:]) if launch.needs else ():
            for need in needs_of(workload, launch, later) or ():
                if need.buffer in carried or (not loop.independent and launch.uses is None):
                    return f"{need_in_words(launch, need)} in the iteration before"
    return ""


def _seems_independent(loop: Repeat) -> bool:
    """For a loop in which nothing is known to be carried over."""
    launches = launches_in(loop.steps)
    is_watched = bool(launches) and all(launch.needs is not None for launch in launches)
    return (
        is_watched
        and not waits.holds_test([loop])
        and not any(isinstance(one, Graph) for one in walk(loop.steps))
    )


def _check(draft: Draft, loop: Repeat) -> None:
    launches = launches_in(loop.steps)
    draft.concerns([loop])
    if waits.is_vouched_for(draft.workload, loop):
        draft.check(f"{_INDEPENDENT}: {named(loop)} is marked independent", True)
    else:
        # Needs do not say from which iteration a result comes, and a sample may miss some.
        is_sure = not any(
            one.needs is None
            or (one.needs and not loop.independent)
            or draft.workload.kernels[one.kernel].sampled
            for one in launches
        )
        draft.check(f"in {named(loop)}, {_INDEPENDENT}", is_sure, silent=True)
    if holds_wait(loop.steps):
        draft.assume("the loop's waits stay, and hold the other streams back")


def _round_robin(loop: Repeat, count: int, label: str, alone: bool) -> list[Step]:
    if count * sum(1 for _ in walk(loop.steps)) > _MOST_STEPS_A_ROUND:
        raise NotPossible(f"a round of {count} iterations is past the limit of {_MOST_STEPS_A_ROUND:,} steps")
    own_streams = streams_of(loop.steps)
    own_events = {step.event for step in walk(loop.steps) if isinstance(step, Record)}

    def turn(number: int) -> list[Step]:
        def own(step: Step) -> Steps:
            if isinstance(step, Record | Wait) and step.event in own_events:
                return [replace(step, event=f"{step.event} #{number}")]
            if isinstance(step, Sync) and step.event and step.target in own_events:
                return [Sync(f"{step.target} #{number}", event=True)]
            return [step]

        if not number:
            return list(loop.steps)
        return map_steps(
            on_stream(loop.steps, lambda name: f"{name} #{number}" if name in own_streams else name), own
        )

    turns = [turn(number) for number in range(count)]
    body = [*repeated(loop.count // count, [step for one in turns for step in one])]
    body += [step for one in turns[: loop.count % count] for step in one]
    if alone:
        return body
    # The new streams start after the earlier work, and the later work starts after them.
    fork: list[Step] = []
    join: list[Step] = []
    for name in own_streams:
        others = [f"{name} #{number}" for number in range(1, count)]
        fork += [
            Record(f"fork {label} {name}", name),
            *(Wait(f"fork {label} {name}", other) for other in others),
        ]
        for other in others:
            join += [Record(f"join {label} {other}", other), Wait(f"join {label} {other}", name)]
    return [*fork, *body, *join]


def _alone(search: Search) -> Iterator[Recipe]:
    yield search.simplest([(f"streams:count={count}",) for count in (2, 4, 8)])


def _combined(search: Search) -> Iterator[Recipe]:
    if search.after(("streams:count=2",)) is None:
        return
    for quiet in with_fewer_waits(search):
        for before, after in (((), ()), (("fuse",), ()), ((), ("graph",))):
            yield search.simplest(
                [(*quiet, *before, f"streams:count={count}", *after) for count in (2, 4, 8, 16)]
            )


STREAMS = Rewrite(
    "streams",
    streams,
    summary="run independent iterations in several streams",
    options={"count": whole_number(1, 1024, counts_iterations=True)},
    example="pipeline.streams",
    alone=_alone,
    combined=_combined,
    effort=2,
)
