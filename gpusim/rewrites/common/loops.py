"""Rewriting a program loop by loop, where some loops may have to stay as they are."""

from collections.abc import Callable
from typing import TypeGuard

from msgspec.structs import replace

from gpusim.errors import NotPossible
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.structure import Steps, count_nodes, holds_card_work
from gpusim.rewrites.common.words import joined, named
from gpusim.workload import Copy, Launch, Memset, Readback, Repeat, Step, Workload
from gpusim.workload.steps import is_host_loop, walk

# An inner loop with more nodes than this is rewritten by itself, not written out as a part of the loop around it.
MOST_WRITTEN_OUT = 2000
# Where the loops that must stay leave less than this share of the work, the rewrite is not possible.
_LEAST_SHARE = 0.1


def is_work_loop(step: Step) -> TypeGuard[Repeat]:
    """Whether this is a loop in which the host gives the card work."""
    return isinstance(step, Repeat) and is_host_loop(step) and step.count > 0 and holds_card_work(step.steps)


def work_loops(steps: Steps) -> list[Repeat]:
    """The host's loops of GPU work at any depth, each before those inside it."""
    return [loop for step in steps if is_work_loop(step) for loop in (step, *work_loops(step.steps))]


def require_loops(workload: Workload) -> None:
    if not any(map(is_work_loop, workload.steps)):
        raise NotPossible("the host runs no loop of GPU work")


class LoopByLoop:
    """Offers `change` each loop from the outside in. It returns the steps that take the loop's place.

    If it returns None or raises `NotPossible`, the loop stays and those inside it get their turn.
    """

    def __init__(self, draft: Draft, change: Callable[[Repeat], Steps | None]) -> None:
        self._draft, self._change = draft, change
        self._refusals: list[tuple[int, Repeat, NotPossible]] = []
        # How often the loop that is being changed runs.
        self.times = 1

    def changed(self, steps: Steps, times: int = 1) -> list[Step]:
        """`times` is how often the steps run in one run of the loop that is being changed."""
        before, self.times = self.times, self.times * times
        try:
            return [new for step in steps for new in (self._loop(step) if is_work_loop(step) else [step])]
        finally:
            self.times = before

    def _loop(self, loop: Repeat) -> Steps:
        try:
            with self._draft.trying():
                if (steps := self._change(loop)) is not None:
                    return steps
        except NotPossible as error:
            own = [step for step in loop.steps if not is_work_loop(step)]
            self._refusals.append((self.times * loop.count * count_nodes(own), loop, error))
        return [replace(loop, steps=self.changed(loop.steps, loop.count))]

    def finish(self, is_changed: bool) -> None:
        """Says why loops stay, or raises the weightiest reason if next to nothing is left to gain."""
        if not self._refusals:
            return
        refusals = sorted(self._refusals, key=lambda refusal: -refusal[0])
        _, loop, error = refusals[0]
        work = count_nodes([step for step in self._draft.workload.steps if is_work_loop(step)])
        if not is_changed or sum(nodes for nodes, _, _ in refusals) > (1 - _LEAST_SHARE) * work:
            raise error
        others = f" and {len(refusals) - 1} more" if len(refusals) > 1 else ""
        which = named(loop) if loop.at else f"the loop of {loop.count:,} iterations"
        self._draft.mend("every loop allows it", str(error), f"leave {which}{others} unchanged")


def holds_varying_loop(steps: Steps) -> bool:
    return any(isinstance(step, Repeat) and step.varies for step in walk(steps))


def occasional_calls(steps: Steps) -> list[Step]:
    """Those that a loop makes only now and then, and whose iteration matters to the results.

    A study writes such a loop as two, one inside the other, with the same place in the source.
    """
    return [
        step
        for loop in work_loops(steps)
        if loop.at and any(isinstance(step, Repeat) and step.at == loop.at for step in loop.steps)
        for step in loop.steps
        if isinstance(step, Launch | Copy | Memset) or (isinstance(step, Readback) and step.use == "output")
        if step.at
    ]


def keep_occasional_calls(draft: Draft) -> None:
    """A workload knows how often such calls come, but not in which iterations."""
    if calls := list(dict.fromkeys(map(named, occasional_calls(draft.workload.steps)))):
        legal_form = f"keep {joined(calls, most=2)} in the same iterations as now"
        draft.mend("every iteration makes the same calls", "some calls come only now and then", legal_form)
