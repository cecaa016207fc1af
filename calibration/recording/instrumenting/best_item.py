"""Recognises a loop that keeps its best item, as `if cost < best: best, where = cost, i` does.

Threads can share such a loop, if each keeps its own best and they then compare those.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from numba.cuda.core import ir

from calibration.recording.instrumenting.control_flow import decided_by
from calibration.recording.instrumenting.source import Loop


class Kept(NamedTuple):
    """A variable that only ever `takes` an item's value, and is at most compared, in its `tests`.

    `holders` are all the names that its value goes by.
    """

    holders: set[str]
    takes: Sequence[ir.Assign]
    tests: Sequence[ir.Assign]


class Contests:
    """`users` has the statements of the loop that use each name. `term` is equal for values that are computed alike."""

    def __init__(
        self,
        loop: Loop,
        users: Mapping[str, Sequence[Any]],
        term: Callable[[ir.Var], object],
        is_harmless: Callable[[ir.Assign], bool],
        is_passed_on: Callable[[str], bool],
    ) -> None:
        self.loop, self.users, self.term = loop, users, term
        self.is_harmless, self.is_passed_on = is_harmless, is_passed_on
        self.homes = {id(one): label for label in loop.body for one in loop.function.blocks[label].body}

    def winners(self, kept: Mapping[str, Kept]) -> set[str]:
        """The variables that end up with the best item's values, in whichever order the items come."""
        apart = {
            name: one
            for name, one in kept.items()
            if len(one.takes) == 1
            and all(other is one or one.holders.isdisjoint(other.holders) for other in kept.values())
        }
        found: set[str] = set()
        for best in (one for one in apart.values() if len(one.tests) == 1):
            home = self.homes[id(best.takes[0])]
            together = {
                name: one
                for name, one in apart.items()
                if one is best or (not one.tests and self.homes[id(one.takes[0])] == home)
            }
            if self._decides_only(best, {name for one in together.values() for name in one.holders}):
                found |= together.keys()
        return found

    def _decides_only(self, best: Kept, holders: set[str]) -> bool:
        """Whether an item that passes the test becomes the best, and nothing but `holders` depends on that."""
        (test,), (take,) = best.tests, best.takes
        rivals = [one for one in test.value.list_vars() if one.name not in best.holders]
        branch = self._branch_on(test)
        if not branch or [self.term(one) for one in rivals] != [self.term(take.value)]:
            return False
        loop, blocks = self.loop, self.loop.function.blocks
        successors = {label: blocks[label].terminator.get_targets() for label in loop.body}
        passed, failed = decided_by(successors, loop.head, [branch.truebr, branch.falsebr])
        decided = passed | failed

        def is_contained(statement: Any) -> bool:
            if not isinstance(statement, ir.Assign):
                return isinstance(statement, ir.Del | ir.Jump | ir.Branch)
            name = statement.target.name
            stays_inside = all(self.homes[id(user)] in decided for user in self.users[name])
            return self.is_harmless(statement) and (
                name in holders or stays_inside or self.is_passed_on(name)
            )

        return (
            self.homes[id(take)] in passed - failed
            and decided <= loop.body
            and all(is_contained(one) for label in decided for one in blocks[label].body)
        )

    def _branch_on(self, statement: ir.Assign) -> ir.Branch | None:
        """Numba passes a comparison to `bool`, and branches on that."""
        match self.users[statement.target.name]:
            case [ir.Assign() as truth] if truth.target.name.endswith("pred"):
                return next(
                    (one for one in self.users[truth.target.name] if isinstance(one, ir.Branch)), None
                )
        return None
