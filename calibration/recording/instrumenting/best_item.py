"""Recognises a loop that keeps its best item, as `if cost < best: best, where = cost, i` does.

Threads can share such a loop, if each keeps its own best and they then compare those.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numba.cuda.core import ir

from calibration.recording.instrumenting.control_flow import decided_by, reach
from calibration.recording.instrumenting.source import Loop

_CONSTANTS = ir.Const | ir.Global | ir.FreeVar


class Kept(NamedTuple):
    """A variable that only ever `takes` an item's value, and is at most compared, in its `tests`.

    `holders` are all the names that its value goes by.
    """

    holders: set[str]
    takes: Sequence[ir.Assign]
    tests: Sequence[ir.Assign]


class Body(Protocol):
    """What is known of one trip of the loop. `users` has the statements that use each name."""

    @property
    def loop(self) -> Loop: ...
    @property
    def users(self) -> Mapping[str, Sequence[Any]]: ...
    def given_this_trip(self, name: str) -> Any: ...
    def is_atomic(self, value: Any) -> bool: ...
    def may_change(self, value: Any) -> bool: ...
    def is_always_the_same_copy(self, name: str) -> bool: ...


class Contests:
    def __init__(self, body: Body) -> None:
        self.body, self.loop, self.users = body, body.loop, body.users
        blocks = {label: self.loop.function.blocks[label] for label in self.loop.body}
        self.homes = {id(one): label for label, block in blocks.items() for one in block.body}
        self.successors = {label: block.terminator.get_targets() for label, block in blocks.items()}

    def winners(self, kept: Mapping[str, Kept]) -> set[str]:
        """The variables that end up with the best item's values, in whichever order the items come."""
        # A copy under another name may be out of date.
        apart = {
            name: one
            for name, one in kept.items()
            if len(one.takes) == 1
            and len({held.split(".")[0] for held in one.holders if held[0] != "$"}) == 1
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
        if not (branch and len(rivals) == 1 and self._are_equal(rivals[0], take.value)):
            return False
        loop, blocks = self.loop, self.loop.function.blocks
        passed, failed = decided_by(self.successors, loop.head, [branch.truebr, branch.falsebr])
        if_it_fails = self.successors | {self.homes[id(branch)]: [branch.falsebr]}
        decided = passed | failed

        def is_contained(statement: Any) -> bool:
            if not isinstance(statement, ir.Assign):
                return isinstance(statement, ir.Del | ir.Jump | ir.Branch)
            name = statement.target.name
            stays_inside = all(self.homes[id(user)] in decided for user in self.users[name])
            is_unseen = name in holders or stays_inside or self.body.is_always_the_same_copy(name)
            return is_unseen and not self.body.is_atomic(statement.value)

        return (
            self.homes[id(take)] in passed - reach([loop.head], lambda label: if_it_fails.get(label, ()))
            and decided <= loop.body
            and all(is_contained(one) for label in decided for one in blocks[label].body)
        )

    def _origin(self, value: Any) -> Any:
        """The first variable of a chain of copies."""
        while isinstance(value, ir.Var) and isinstance(
            given := self.body.given_this_trip(value.name), ir.Var
        ):
            value = given
        return value

    def _are_equal(self, one: Any, other: Any) -> bool:
        """Whether two variables surely hold the same number, because they are computed alike."""
        one, other = self._origin(one), self._origin(other)
        if not (isinstance(one, ir.Var) and isinstance(other, ir.Var)):
            return False
        if one.name == other.name:
            return True
        one, other = self.body.given_this_trip(one.name), self.body.given_this_trip(other.name)
        if isinstance(one, _CONSTANTS) and isinstance(other, _CONSTANTS):
            return one.value is other.value or repr(one.value) == repr(other.value)
        if not (isinstance(one, ir.Expr) and isinstance(other, ir.Expr)) or self.body.may_change(one):
            return False
        parts, others = one.list_vars(), other.list_vars()
        return (
            _shape(one) == _shape(other)
            and len(parts) == len(others)
            and all(map(self._are_equal, parts, others))
        )

    def _branch_on(self, statement: ir.Assign) -> ir.Branch | None:
        """Numba passes a comparison to `bool`, and branches on that."""
        match self.users[statement.target.name]:
            case [ir.Assign() as truth] if truth.target.name.endswith("pred"):
                return next(
                    (one for one in self.users[truth.target.name] if isinstance(one, ir.Branch)), None
                )
        return None


def _shape(expression: ir.Expr) -> list[object]:
    """All that tells expressions apart, except their variables."""
    parts = expression._kws
    named = (parts.get(part) for part in ("fn", "attr", "index"))
    keywords = [name for name, _ in parts.get("kws", ())]
    return [expression.op, *(part for part in named if not isinstance(part, ir.Var)), *keywords]
