"""Whether a loop ran to a limit, such as the end of its `range`, so that testing less often cannot make it longer."""

import ast

from gpusim.importers.scripts.convergence import ORDERINGS
from gpusim.importers.scripts.folding import Fold
from gpusim.importers.scripts.variables import Variables, called_name


def reached_its_bound(loop: Fold, variables: Variables) -> bool:
    return not loop.varies and (_ended_its_range(loop, variables) or _met_a_limit(loop, variables))


def _met_a_limit(loop: Fold, variables: Variables) -> bool:
    """As in `while error > TOLERANCE and step < MOST`, whether that counts from 0 or from 1."""
    tests = (one.test for one in ast.walk(loop.position.node) if isinstance(one, ast.While | ast.If))
    comparisons = (one for test in tests for one in ast.walk(test) if isinstance(one, ast.Compare))
    pairs = ((one.left, one.comparators[0]) for one in comparisons if isinstance(one.ops[0], ORDERINGS))
    limits = (
        limit
        for pair in pairs
        for counter, side in (pair, pair[::-1])
        if isinstance(counter, ast.Name | ast.Attribute)
        for limit in _numbers(side, variables)
    )
    return any(limit > 1 and abs(limit - _iterations(loop)) <= 1 for limit in limits)


def _ended_its_range(loop: Fold, variables: Variables) -> bool:
    node = loop.position.node
    if not (isinstance(node, ast.For) and isinstance(node.iter, ast.Call)):
        return False
    if called_name(node.iter) != "range" or len(node.iter.args) not in (1, 2):
        return False
    *first, stop = (_numbers(one, variables) for one in node.iter.args)
    return len(stop) == 1 and {start + _iterations(loop) for start in (first[0] if first else {0})} == stop


def _iterations(loop: Fold) -> int:
    """A loop that makes a call only now and then is folded as two loops, one inside the other."""
    inner = (one for one in loop.body if isinstance(one, Fold) and one.position == loop.position)
    return round(loop.count) * max(1, sum(map(_iterations, inner)))


def _numbers(node: ast.expr, variables: Variables) -> set[int]:
    """The whole numbers that the source gives an expression, such as `MAX_ITERATIONS + 1`."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        right = _numbers(node.right, variables)
        return {one + other for one in _numbers(node.left, variables) for other in right}
    origins = {node, *variables.origins(node)}
    return {one.value for one in origins if isinstance(one, ast.Constant) and isinstance(one.value, int)}
