"""Chooses the part of a script that matters: its main loops, apart from set-up, warm-up calls and the final copy."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import fmean, median

from gpusim.errors import GpusimError, shorten
from gpusim.importers.scripts.events import Event
from gpusim.importers.scripts.nesting import Item, Loop, events_in, is_cut_short, position_of
from gpusim.importers.scripts.observation import Block
from gpusim.importers.scripts.source import Code, Node

# A further loop is studied too if it takes this share of the costliest one's time.
_LEAST_SHARE = 0.25
_MOST_PARTS, _MOST_THREADS_PARTS = 8, 128
_LAUNCH_NS = 20_000  # only to weigh parts against each other
_RANGE_ENDS = ("pop", "end")


@dataclass(frozen=True)
class Part:
    """The `lap`-th of the `laps` executions of some statements that gave the card work."""

    statements: tuple[ast.stmt, ...]
    items: list[Item]
    lap: int
    laps: int

    def block(self, code: Code) -> Block:
        return Block(code.place_of(self.statements[0]), code.place_of(self.statements[-1]))


def choose_parts(top: list[Item], code: Code, region: str | None, by_thread: bool) -> list[Part]:
    """In order of time, or `by_thread`. There are none if the script launched nothing."""
    if region is not None:
        return _named_parts(top, code, region, by_thread)
    outermost = list(_opened(top))
    loops = {one: _cost_ns([one]) for one in outermost if isinstance(one, Loop)}
    loose = _without_warm_up([one for one in outermost if one not in loops], top)
    most_ns = max(loops.values(), default=0)
    if sum(_cost_ns([one]) for one in loose) > most_ns and not (by_thread and most_ns):
        chosen = [*loose, *(loop for loop, cost_ns in loops.items() if cost_ns >= _LEAST_SHARE * most_ns > 0)]
        return [_part_holding(chosen[0], _statements_spanning(chosen, code), top, code)]
    costliest = sorted(loops, key=loops.__getitem__, reverse=True)[
        : _MOST_THREADS_PARTS if by_thread else _MOST_PARTS
    ]
    parts = [
        _part_holding(loop, _statements_spanning([loop], code), top, code)
        for loop in loops
        if loop in costliest and loops[loop] >= _LEAST_SHARE * most_ns > 0
    ]
    return list({(part.statements, part.lap): part for part in parts}.values())


def _opened(items: Sequence[Item]) -> Iterator[Item]:
    """A loop that went round only once is no loop."""
    for item in items:
        if isinstance(item, Loop) and len(item.iterations) == 1 and not is_cut_short([item]):
            yield from _opened(item.iterations[0])
        else:
            yield item


def _launches(items: Sequence[Item]) -> list[Event]:
    return [event for event in events_in(items) if event.kind in ("launch", "graph")]


def _cost_ns(items: Sequence[Item]) -> float:
    """Roughly the time of some items once everything is compiled; 0 if they launch nothing."""
    launches = _launches(items)
    if not launches:
        return 0
    cost_ns = max(sum(event.card_ns for event in events_in(items)), len(launches) * _LAUNCH_NS)
    for loop in (item for item in items if isinstance(item, Loop) and len(item.iterations) > 2):
        starts_ns = [next(events_in(iteration)).start_ns for iteration in loop.iterations]
        cost_ns = max(cost_ns, len(starts_ns) * median(end - start for start, end in pairwise(starts_ns)))
    return cost_ns * fmean(event.weight for event in launches)


def _without_warm_up(loose: Sequence[Item], top: Sequence[Item]) -> list[Item]:
    """The items with launches, less those at the start whose every kernel is launched again later."""

    def kernel(event: Event) -> str:
        return event.action.operations[0].name if event.action else ""

    last = {kernel(event): event for event in _launches(top)}
    launching = [item for item in loose if _launches([item])]
    seen: set[str] = set()
    for place, item in enumerate(launching):
        if any(last[kernel(event)] is event or kernel(event) in seen for event in _launches([item])):
            return launching[place:]
        seen.update(map(kernel, _launches([item])))
    return []


def _statements_spanning(items: Sequence[Item], code: Code) -> tuple[ast.stmt, ...]:
    """The fewest statements of one body that hold all the items."""
    chains = [_statements_around(position_of(item).frames, code) for item in items]
    depth = 0
    while all(len(chain) > depth + 1 and chain[depth] is chains[0][depth] for chain in chains):
        if len({id(_body_of(chain[depth + 1], code)) for chain in chains}) > 1:
            break
        depth += 1
    body = _body_of(chains[0][depth], code)
    places = [body.index(chain[depth]) for chain in chains if chain[depth] in body]
    return tuple(body[min(places) : max(places) + 1])


def _statements_around(frames: Sequence[Node], code: Code) -> list[ast.stmt]:
    """From the outermost. A lambda or a generator expression has none of its own."""
    return [
        one for node in frames for one in reversed(list(code.around(node))[:-1]) if isinstance(one, ast.stmt)
    ]


def _body_of(statement: ast.stmt, code: Code) -> list[ast.stmt]:
    fields = ast.iter_fields(code.parent(statement))
    return next(value for _, value in fields if isinstance(value, list) and statement in value)


def _executions(items: Sequence[Item], statements: Sequence[ast.stmt], code: Code) -> Iterator[list[Item]]:
    known: dict[object, tuple[Node, ...] | None] = {}

    def callers(item: Item) -> tuple[Node, ...] | None:
        if (position := position_of(item)) not in known:
            inside = (any(one in statements for one in code.around(node)) for node in position.frames)
            known[position] = next(
                (position.frames[:depth] for depth, found in enumerate(inside) if found), None
            )
        return known[position]

    def search(siblings: Sequence[Item]) -> Iterator[list[Item]]:
        for (way, _), run in groupby(siblings, lambda item: (callers(item), _thread(item))):
            if way is not None:
                yield list(run)
                continue
            for loop in (item for item in run if isinstance(item, Loop)):
                for iteration in loop.iterations:
                    yield from search(iteration)

    return search(items)


def _thread(item: Item) -> int:
    return next(events_in([item])).visit.thread


def _part_holding(item: Item, statements: tuple[ast.stmt, ...], top: Sequence[Item], code: Code) -> Part:
    executions = list(_executions(top, statements, code))
    first = next(events_in([item]))
    lap = next(lap for lap, items in enumerate(executions) if first in events_in(items))
    return Part(statements, executions[lap], lap, len(executions))


def _named_parts(top: Sequence[Item], code: Code, name: str, by_thread: bool) -> list[Part]:
    """The costliest execution of a function or a range. If that is only a loop's body, the loop around it.

    Executions that ran side by side cannot be timed apart, so all their loops are taken.
    """
    parts = [
        Part(statements, items, lap, len(executions))
        for statements in _named_statements(code, name)
        for executions in [list(_executions(top, statements, code))]
        for lap, items in enumerate(executions)
        if _launches(items)
    ]
    if not parts:
        frames = {node for event in _launches(top) for node in event.path.position.frames}
        names = sorted({getattr(code.scope_of(node), "name", "") for node in frames} - {""})
        known = (
            f"the functions that do are {shorten(', '.join(names), 200)}"
            if names
            else "only its top level does"
        )
        raise GpusimError(
            f"--region: no function or range called '{shorten(name)}' launches a kernel; {known}"
        )
    if by_thread and len({_thread(part.items[0]) for part in parts}) > 1:
        return choose_parts([item for part in parts for item in part.items], code, None, by_thread)
    part = max(reversed(parts), key=lambda one: _cost_ns(one.items))
    outer = next(events_in(part.items)).path.loops
    if not outer or any(isinstance(item, Loop) and _launches([item]) for item in part.items):
        return [part]
    return [_part_holding(part.items[0], (code.statement_of(outer[-1].node),), top, code)]


def _named_statements(code: Code, name: str) -> Iterator[tuple[ast.stmt, ...]]:
    def is_named(node: ast.AST) -> bool:
        return any(isinstance(one, ast.Constant) and one.value == name for one in ast.walk(node))

    def calls(statement: ast.stmt, words: Sequence[str]) -> bool:
        call = getattr(statement, "value", None)
        return isinstance(call, ast.Call) and any(word in ast.unparse(call.func).lower() for word in words)

    for file in range(len(code.sources)):
        for node in ast.walk(code.tree(file)):
            if isinstance(node, ast.FunctionDef):
                qualified = f"{getattr(code.parent(node), 'name', '')}.{node.name}"
                if name in (node.name, qualified) or any(map(is_named, node.decorator_list)):
                    yield tuple(node.body[ast.get_docstring(node) is not None :])
            elif isinstance(node, ast.With) and any(map(is_named, node.items)):
                yield (node,)
            elif (
                isinstance(node, ast.Expr | ast.Assign) and calls(node, ("push", "start")) and is_named(node)
            ):
                rest = (body := _body_of(node, code))[body.index(node) :]
                depth = 0
                for place, statement in enumerate(rest):
                    depth += calls(statement, ("push", "start")) - calls(statement, _RANGE_ENDS)
                    if not depth:
                        yield tuple(rest[: place + 1])
                        break
