"""Whether a value that ends a loop is an error that has become small, so that a further iteration does no harm."""

import ast
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from itertools import pairwise

from gpusim.importers.scripts.changes import is_counter
from gpusim.importers.scripts.variables import Variables, called_name

_TOLERANCE, _ZERO, _LEVEL, _FINITE = "tolerance", "zero", "level", "finite"
_TOLERANCES_NAME = re.compile(r"tol|eps|conv", re.IGNORECASE)
_LARGEST_TOLERANCE = 1e-2
# What is left of a value that has fallen at all, and of one that can only be an error.
_FALL, _STEEP_FALL = 0.5, 1e-4
_TELLING_STEPS, _EVEN_PACE = 6, 0.999
ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def ending_of(bounds: Set[str], seen: Sequence[float]) -> str | None:
    """The `use` of a value that ends its loop, given its magnitudes. None if it may as well be an event's time."""
    if bounds == {_FINITE} or (len(seen) > 2 and is_counter(seen)):
        return "test"
    left = seen[-1] / max(seen) if len(seen) > 1 and max(seen) else 1
    if left and _falls_through_zero(seen):
        return "test"
    if _TOLERANCE in bounds or not left:
        return "convergence"
    if _ZERO in bounds and left < 1:  # It changed its sign.
        return "test"
    return "convergence" if left <= _STEEP_FALL else None if bounds or left <= _FALL else "test"


def _falls_through_zero(seen: Sequence[float]) -> bool:
    """An error falls in ever smaller steps, unlike a height. The last value may have changed its sign."""
    steps = [before - after for before, after in pairwise(seen[-_TELLING_STEPS - 2 : -1])]
    keeps_pace = all(0 < _EVEN_PACE * before <= after for before, after in pairwise(steps))
    return len(steps) == _TELLING_STEPS and keeps_pace and seen[-2] < 2 * steps[-1]


def margins_in(statements: Iterable[ast.AST], holds_it: Callable[..., bool]) -> Iterator[ast.expr]:
    """The variables that are given what is left up to some limit, as in `left = end - time`."""
    for statement in statements:
        if isinstance(statement, ast.Assign) and _is_margin(statement.value, holds_it):
            yield from statement.targets


def _is_margin(value: ast.expr, holds_it: Callable[..., bool]) -> bool:
    """A difference from a fixed number passes through zero, so that a small bound on it is no tolerance."""
    is_difference = isinstance(value, ast.BinOp) and isinstance(value.op, ast.Sub)
    return is_difference and sum(map(holds_it, ast.iter_child_nodes(value))) == 1


def bounds_in(
    expressions: Iterable[ast.AST],
    holds_it: Callable[..., bool],
    variables: Variables,
    margins: Set[Hashable],
    goes_on_if_true: bool,
) -> Iterator[str]:
    """The kind of each number that a value must get below."""
    for node in (one for part in expressions for one in ast.walk(part)):
        if called_name(node) in ("allclose", "isclose") and holds_it(node):
            yield _LEVEL if _reads_any(node, margins, variables) else _TOLERANCE
        elif called_name(node) in ("isnan", "isinf", "isfinite") and holds_it(node):
            yield _FINITE
        elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ORDERINGS):
            is_left_smaller = isinstance(node.ops[0], ast.Lt | ast.LtE) != goes_on_if_true
            smaller, bound = [node.left, node.comparators[0]][:: 1 if is_left_smaller else -1]
            # A framework's comparison is itself the readback.
            is_whole = holds_it(node) and not holds_it(bound) and is_left_smaller
            is_margin = _reads_any(smaller, margins, variables) or any(
                _is_margin(one, holds_it) for one in (smaller, bound)
            )
            if holds_it(smaller) and is_margin:
                yield _LEVEL
            elif holds_it(smaller) or is_whole:
                kind = _kind(bound, variables)
                yield _TOLERANCE if kind == _ZERO and _is_magnitude(smaller, variables) else kind


def _reads_any(value: ast.AST, wanted: Set[Hashable], variables: Variables) -> bool:
    """A divisor does not count, as in `term / total`."""
    parts = (
        [value.left]
        if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Div)
        else ast.iter_child_nodes(value)
    )
    return variables.variable(value) in wanted or any(_reads_any(one, wanted, variables) for one in parts)


def _is_magnitude(value: ast.expr, variables: Variables) -> bool:
    """Such a value cannot change its sign, so a bound of zero is a tolerance that has been switched off."""
    origins = {origin for part in ast.walk(value) for origin in variables.origins(part)}
    calls = (one for origin in origins if isinstance(origin, ast.Call) for one in ast.walk(origin))
    return any(called_name(one) in ("abs", "norm") for one in calls)


def _kind(bound: ast.expr, variables: Variables) -> str:
    if (
        isinstance(bound, ast.BinOp)
        and isinstance(bound.op, ast.Pow)
        and isinstance(bound.right, ast.UnaryOp)
    ):
        return _TOLERANCE
    origins = {origin for part in ast.walk(bound) for origin in variables.origins(part)}
    numbers = {one.value for one in origins if isinstance(one, ast.Constant)}
    is_small = any(isinstance(one, float) and 0 < one <= _LARGEST_TOLERANCE for one in numbers)
    if is_small or _TOLERANCES_NAME.search(ast.unparse(bound)):
        return _TOLERANCE
    return _ZERO if numbers == {0} else _LEVEL
