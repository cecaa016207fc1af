"""Waiting for the card in fewer of a loop's iterations."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.loops import LoopByLoop, is_work_loop, require_loops, work_loops
from gpusim.rewrites.common.options import whole_number
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.search import Recipe, Search
from gpusim.rewrites.common.structure import Steps
from gpusim.rewrites.common.waits import PLAIN_SYNC, TESTS, holds_test, thinned, waits_for
from gpusim.workload import Repeat, Step, Workload

_USUAL = 10


def fewer_syncs(workload: Workload, profile: Profile, every: int = _USUAL) -> Outcome:
    require_loops(workload)
    draft = Draft(workload)
    changed: list[Repeat] = []

    def without_syncs(steps: Steps) -> list[Step]:
        """For inner loops that hold no test."""
        return [
            new
            for step in steps
            for new in (
                thinned(draft, replace(step, steps=without_syncs(step.steps)), 0)
                if is_work_loop(step)
                else [step]
            )
        ]

    def change(loop: Repeat) -> Steps | None:
        inner = work_loops(loop.steps)
        if holds_test(loop.steps):
            return None
        if (
            every
            and not waits_for(loop, *TESTS)
            and any(waits_for(one, PLAIN_SYNC, "output") for one in inner)
        ):
            return None
        steps = thinned(draft, replace(loop, steps=without_syncs(loop.steps)), every)
        if steps != [loop]:
            changed.append(loop)
        return steps

    loops = LoopByLoop(draft, change)
    steps = loops.changed(workload.steps)
    loops.finish(bool(changed))
    if not changed and every == 1:
        raise NotPossible("every=1 keeps the loop's test, and there is no other wait to remove")
    if not changed:
        raise NotPossible("no loop holds a sync or a readback that can be removed")
    return draft.outcome(_change(holds_test(changed), every), steps)


def _change(tests: bool, every: int) -> str:
    if tests and every == 1:
        return "wait for nothing inside the loop but its test"
    what = "read back and test" if tests else "sync"
    return f"{what} only once in {every} iterations" if every else f"do not {what} inside the loop"


def with_fewer_waits(search: Search, *after: str) -> Iterator[Recipe]:
    """`after`, on the prepared program with as few waits as it can have. A test is never dropped.

    A loop with a test gives two recipes: one tests less often, and one as often as before.
    """
    counts = [loop.count for loop in work_loops(search.workload.steps) if waits_for(loop, *TESTS)]
    if not counts:
        yield (*search.extended(search.prepared, "fewer-syncs:every=0"), *after)
        return
    # Rarer tests pay only in a long loop, and a short one would run far past its end.
    settings = [_USUAL, *(every for every in (25, 50) if 10 * every <= max(counts))]
    settings += [4] * (min(counts) < 4 * _USUAL)
    yield search.simplest([(*search.prepared, f"fewer-syncs:every={every}", *after) for every in settings])
    yield (*search.extended(search.prepared, "fewer-syncs:every=1"), *after)


def _combined(search: Search) -> Iterator[Recipe]:
    """A loop that waits for little but its test gains nothing by keeping only that."""
    for recipe in with_fewer_waits(search):
        if recipe[-1:] != ("fewer-syncs:every=1",) or search.simplest([recipe[:-1], recipe]) == recipe:
            yield recipe


FEWER_SYNCS = Rewrite(
    "fewer-syncs",
    fewer_syncs,
    summary="synchronize or test only in every Nth iteration",
    options={"every": whole_number(0, counts_iterations=True)},
    example="loops.fewer_syncs",
    effort=1,
    keeps_kernels=True,
    alone=lambda search: [(f"fewer-syncs:every={_USUAL}",)],
    combined=_combined,
)
