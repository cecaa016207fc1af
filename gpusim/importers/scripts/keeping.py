"""What a loop does with a result besides testing it: whether it stores the value, or adds it up."""

import ast
from collections.abc import Callable, Collection, Hashable

from gpusim.importers.scripts.variables import Variables, called_name

_SHOWING = ("print", "pprint", "debug", "info", "warning", "set_postfix", "set_description")


def is_shown(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and called_name(statement.value) in _SHOWING


def is_stored(statement: ast.AST, holds_it: Callable[..., bool], variables: Variables) -> bool:
    """Whether a statement hands the value to a library, or puts it in a place that may differ each time."""
    match statement:
        case ast.Expr(value=ast.Call() as call) if not (is_shown(statement) or variables.callees(call)):
            return holds_it(*call.args, *call.keywords)
        case ast.Assign(targets=[ast.Subscript(slice=place)], value=value):
            return holds_it(value) and any(isinstance(one, ast.Name) for one in ast.walk(place))
    return False


def totals_in(statements: Collection[ast.AST], variables: Variables) -> dict[ast.AugAssign, Hashable]:
    """The statements of a loop that add to a variable which the loop never sets anew, each with that variable."""
    targets = (target for one in statements if isinstance(one, ast.Assign) for target in one.targets)
    stored = (
        one
        for target in targets
        for one in ast.walk(target)
        if isinstance(getattr(one, "ctx", None), ast.Store)
    )
    reset = set(map(variables.variable, stored))
    return {
        one: variables.variable(one.target)
        for one in statements
        if isinstance(one, ast.AugAssign) and variables.variable(one.target) not in reset
    }
