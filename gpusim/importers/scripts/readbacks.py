"""What a script does with data that it reads back, found by following the value through its source."""

import ast
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise

from gpusim.importers.scripts.convergence import bounds_in, ending_of, margins_in
from gpusim.importers.scripts.events import Event
from gpusim.importers.scripts.keeping import is_shown, is_stored, totals_in
from gpusim.importers.scripts.source import COMPREHENSIONS, FUNCTIONS, Code
from gpusim.importers.scripts.variables import Variables, called_name

_EXITS = ("exit", "_exit", "quit", "abort")
_STOP_EARLY = ("any", "all", "next", "takewhile", "dropwhile")
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "default_timer", "timer", "now")
# Library functions that fill their first argument.
_FILLING = ("copyto", "put", "putmask", "place", "fill_diagonal", "at", "heappush", "insort", "setattr")
_READING = ("copy_to_host", "cpu", "item", "copy")


@dataclass
class Flow:
    """Where a value goes: into the calls that it `steers` by those `arguments`, and through other `statements`.

    It `ends` the loop that it is read in, or `ends_other` than that one. `bounds` are the kinds of number that it
    is compared with. That loop may also print it (`shown`), or store it or add it up (`kept`). `count` is the flow
    of the number of iterations after which it ends the loop.
    """

    steers: set[ast.AST] = field(default_factory=set)
    arguments: set[ast.AST] = field(default_factory=set)
    statements: set[ast.AST] = field(default_factory=set)
    bounds: set[str] = field(default_factory=set)
    ends: bool = False
    ends_other: bool = False
    shown: bool = False
    kept: bool = False
    count: "Flow | None" = None


def use_of(flow: Flow, values: Sequence[float | None]) -> str | None:
    """A readback's `use`, given the largest magnitude in each of its results, where that was seen."""
    if flow.steers:
        return "steers"
    if not flow.ends:
        return "test" if flow.ends_other else "output"
    if flow.count and flow.count.steers:
        return "test"
    return ending_of(flow.bounds, [value for value in values if value is not None])


class Follower:
    """Follows values through the `roots`, which are the statements that are studied, and all that those may call."""

    def __init__(self, events: Sequence[Event], roots: Sequence[ast.stmt], code: Code) -> None:
        self.code, self.roots = code, tuple(roots)
        kinds = {(event.path.position.frames, event.kind) for event in events}
        self.variables = Variables(code, {frames for frames, _ in kinds}, self.roots)
        self.calls = {node for frames, kind in kinds if kind not in ("readback", "sync") for node in frames}
        self.holding = {one for frames, _ in kinds for node in frames for one in code.around(node)}
        self.on_card = {one for event in events for one in _device_arrays(event)}
        self.reads, self.within = cache(self._reads), cache(self._within)

    def follow(self, event: Event, filled: Iterable[ast.AST] = ()) -> Flow:
        """The flow of the value of the event's expression, and of the arrays that it has `filled`."""
        trace = _Trace(self, event, [event.path.position.node])
        for array in filled:
            trace.fill(array)
        flow = trace.run()
        trace.judge_keeping()
        if flow.ends and not flow.steers:
            flow.count = _Trace(self, event, ()).run_from_counters()
        return flow

    def follow_clocks(self, event: Event) -> Flow:
        """The flow of every time that the script reads, as seen from the loops that the event is in."""
        return _Trace(self, event, self.clocks).run()

    @cached_property
    def clocks(self) -> list[ast.Call]:
        nodes = (one for statement in self.reached() for part in _header(statement) for one in ast.walk(part))
        return [
            one
            for one in nodes
            if isinstance(one, ast.Call)
            if (called_name(one).removesuffix("_ns") in _CLOCKS and not one.args)
            or called_name(one).endswith("elapsed_time")
        ]

    def _reads(self, node: ast.AST) -> frozenset[Hashable]:
        """All that an expression's value may depend on."""
        found: set[Hashable] = set()
        for one in ast.walk(node):
            found.update([one], (("result", callee) for callee in self.variables.callees(one)))
            if isinstance(one, ast.Name | ast.Attribute) and isinstance(one.ctx, ast.Load):
                variable = self.variables.variable(one)
                found.update([variable], [] if one in self.on_card else [("filled", variable)])
        return frozenset(found)

    def reached(self, *more: ast.AST) -> list[ast.AST]:
        return self.within(*self.roots, *more)

    def _within(self, *roots: ast.AST) -> list[ast.AST]:
        """The statements that may run while the roots do."""
        parts = self.variables.reached(roots)
        return list(dict.fromkeys(statement for part in parts for statement in _statements(part)))


class _Trace:
    """One value's way. Order is ignored, since a loop comes round again.

    `reached` has the variables and expressions that depend on it, and `governed` the statements that it may skip.
    """

    def __init__(self, follower: Follower, event: Event, sources: Iterable[ast.AST]) -> None:
        self.follower, self.code, self.variables = follower, follower.code, follower.variables
        self.frames, self.loops = event.path.position.frames, [loop.node for loop in event.path.loops]
        self.callers = {self.code.scope_of(inner): caller for caller, inner in pairwise(self.frames)}
        self.statements = follower.reached(*map(self.code.statement_of, self.loops[:1]))
        self.reached: set[Hashable] = set(sources)
        self.governed: set[ast.AST] = set()
        self.flow = Flow()

    def fill(self, array: ast.AST) -> None:
        """Taking the array from a collection, as `for chunk, result in pairs` does, is no use of what it holds."""
        origins = self.variables.origins(array)

        def supplies(statement: ast.AST) -> bool:
            match statement:
                case ast.For(target=target) if statement in self.loops:
                    return not origins.isdisjoint(self.variables.holders(target))
                case ast.Assign(targets=[ast.Tuple() as target], value=ast.Subscript() | ast.Name()):
                    return not origins.isdisjoint(self.variables.holders(target))
            return False

        self.statements = [one for one in self.statements if not supplies(one)]
        self.reached.update(("filled", one) for one in self.variables.aliases(array))

    def holds_it(self, *nodes: ast.AST) -> bool:
        return any(not self.reached.isdisjoint(self.follower.reads(node)) for node in nodes)

    def run(self) -> Flow:
        known = -1
        while known != (known := len(self.reached) + len(self.governed)):
            for statement in self.statements:
                if statement in self.governed or self.holds_it(*_header(statement)):
                    self._spread(statement)
        for statement in self.flow.statements:
            self._judge(statement)
        return self.flow

    def judge_keeping(self) -> None:
        """After `run`, notes whether the innermost loop also prints or keeps the value."""
        always = [one for one in self._in_loop - self.governed if self.holds_it(*_header(one))]
        self.flow.shown = any(map(is_shown, always))
        self.flow.kept = bool(self._totals) or any(
            is_stored(one, self.holds_it, self.variables) and getattr(one, "value", None) not in self.frames
            for one in always
        )

    def run_from_counters(self) -> Flow:
        """Follows the variables that count the innermost loop's iterations, outside any loop that sets them."""
        loop = self.loops[-1]
        totals = totals_in(self._in_loop, self.variables)
        counters = {variable for one, variable in totals.items() if isinstance(one.value, ast.Constant)}
        counters |= self._indices(loop)
        alike = (one for one in self.statements if one is loop or not counters.isdisjoint(self._indices(one)))
        inside = {inner for one in alike for inner in _statements(one)} | self._in_loop
        self.statements = [one for one in self.statements if one not in inside]
        self.reached = counters
        return self.run()

    def _indices(self, loop: ast.AST) -> set[Hashable]:
        return set(self.variables.holders(loop.target)) if isinstance(loop, ast.For) else set()

    @cached_property
    def _in_loop(self) -> set[ast.AST]:
        """The statements that an iteration of the innermost loop may run."""
        return set(self.follower.within(*self.loops[-1:]))

    @cached_property
    def _totals(self) -> set[Hashable]:
        """The variables in which the loop adds the value up."""
        totals = totals_in(self._in_loop, self.variables).items()
        return {variable for one, variable in totals if one not in self.governed and self.holds_it(one.value)}

    @cached_property
    def _margins(self) -> set[Hashable]:
        return self._totals | set(
            map(self.variables.variable, margins_in(self.flow.statements, self.holds_it))
        )

    def _spread(self, statement: ast.AST) -> None:
        self.flow.statements.add(statement)
        is_governed = statement in self.governed
        if statement not in self.loops and not isinstance(statement, ast.With):
            self.governed.update(one for part in _branches(statement) for one in _statements(part))
        if isinstance(statement, ast.Lambda | ast.Return):
            self._give_back(statement if isinstance(statement, ast.Lambda) else self.code.scope_of(statement))
        if isinstance(statement, ast.Return) and is_governed and not self._ends_a_loop(statement):
            self.governed.update(self._after(statement))
        for node in (one for part in _header(statement) for one in ast.walk(part)):
            if isinstance(node, ast.Yield | ast.YieldFrom):
                self._give_back(self.code.scope_of(node))
            elif isinstance(node, ast.MatchAs):
                self.reached.add(self.variables.variable(node))
            elif not is_governed and _is_index(node, statement):
                continue
            elif (
                isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and type(node.ctx) is not ast.Load
            ):
                self.reached.update([self.variables.variable(node)], self.variables.set_through(node))
                if isinstance(node, ast.Subscript) or isinstance(statement, ast.AugAssign):
                    self.reached |= self.variables.aliases(node)
            elif isinstance(node, ast.Call) and node is not self.frames[-1]:
                self._pass_on(node, is_governed)

    def _give_back(self, function: ast.AST) -> None:
        caller = self.callers.get(function)
        self.reached.add(caller or ("result", function))
        is_given_away = isinstance(caller, ast.Call) and any(
            function in self.variables.origins(one) for one in caller.args
        )
        if caller and is_given_away and not self.variables.is_called_by_name(function, caller):
            self.flow.steers.add(caller)  # A library called it, and may do anything with the result.

    def _pass_on(self, call: ast.Call, is_governed: bool) -> None:
        passings = self.variables.passings(call)
        self.reached.update(parameter for parameter, given in passings if self.holds_it(given))
        if is_governed:
            self.governed.update(
                one for callee in self.variables.callees(call) for one in _statements(callee)
            )
        if not (is_governed or self.holds_it(*call.args, *call.keywords)):
            return
        filled = [one.value for one in call.keywords if one.arg == "out"]
        filled += call.args[:1] if called_name(call) in _FILLING else []
        if isinstance(call.func, ast.Attribute) and call.func.attr not in _READING:
            owner = call.func.value
            filled += (
                [] if self.variables.is_library(owner) or getattr(owner, "id", "") == "self" else [owner]
            )
        for one in filled:
            self.reached |= self.variables.aliases(one)

    def _judge(self, statement: ast.AST) -> None:
        flow, header = self.flow, _header(statement)
        is_tested = self.holds_it(*header)
        if is_tested:
            for node in (one for part in header for one in ast.walk(part)):
                self._judge_expression(node)
            if not isinstance(statement, ast.Assert):
                goes_on = isinstance(statement, ast.While)
                flow.bounds.update(bounds_in(header, self.holds_it, self.variables, self._margins, goes_on))
        if isinstance(statement, ast.Raise | ast.Assert) or any(
            called_name(one) in _EXITS for part in header for one in ast.walk(part)
        ):
            flow.ends_other = True
            # A handler within the loop goes on with other work.
            flow.steers.update(one for one in self.statements if self._is_retried(one))
        elif isinstance(statement, ast.Break | ast.Continue | ast.Return) and statement in self.governed:
            self._judge_jump(statement)
        elif is_tested and isinstance(statement, ast.While) and statement in self.loops:
            flow.ends |= statement is self.loops[-1]
            flow.ends_other |= statement is not self.loops[-1]
        elif is_tested and isinstance(statement, ast.If | ast.Match | ast.For | ast.While):
            is_its_source = any(one in self.frames for part in header for one in ast.walk(part))
            gives_values = isinstance(statement, ast.For) and called_name(statement.iter) != "range"
            if not (gives_values and is_its_source) and self._chooses_work(statement):
                flow.steers.add(statement)

    def _judge_expression(self, node: ast.AST) -> None:
        flow, parts = self.flow, list(ast.iter_child_nodes(node))
        if node in self.follower.calls and node not in self.frames:
            if given := [one for one in parts if self.holds_it(one)]:
                flow.steers.add(node)
                flow.arguments.update(given)
        elif isinstance(node, (ast.IfExp, ast.BoolOp, *COMPREHENSIONS)):
            deciding = parts[1:-1] if isinstance(node, ast.BoolOp) else getattr(node, "generators", parts[:1])
            chosen = (one for part in parts if part not in deciding[:1] for one in ast.walk(part))
            if self.holds_it(*deciding) and any(
                (one in self.follower.calls or _is_launch(one)) and one not in self.frames for one in chosen
            ):
                flow.steers.add(node)
        elif called_name(node) in _STOP_EARLY and self.holds_it(node):
            is_own_loop = any(one in self.loops for one in ast.walk(node))
            flow.ends_other |= is_own_loop or called_name(node).endswith("while")

    def _judge_jump(self, jump: ast.stmt) -> None:
        flow, around = self.flow, self.code.loops_around(jump)
        left = around if isinstance(jump, ast.Return) else around[-1:]
        if not isinstance(jump, ast.Continue) and any(loop in self.loops for loop in left):
            flow.ends |= self.loops[-1] in left
            flow.ends_other |= self.loops[-1] not in left
        elif any(one in self.follower.holding for one in (*left, *self._after(jump))) and (
            isinstance(jump, ast.Return) or left[0] in self.follower.holding
        ):
            flow.steers.add(jump)

    def _ends_a_loop(self, jump: ast.Return) -> bool:
        return any(loop in self.loops for loop in self.code.loops_around(jump))

    def _after(self, statement: ast.AST) -> list[ast.AST]:
        """The later statements of its function."""
        inside = _statements(self.code.scope_of(statement))
        around = list(self.code.around(statement))
        return [one for one in inside if one not in around and self.code.runs_before(statement, one)]

    def _is_work(self, node: ast.AST) -> bool:
        return node in self.follower.holding or _is_launch(node)

    def _chooses_work(self, statement: ast.If | ast.Match | ast.For | ast.While) -> bool:
        """Work in a branch that leaves the loop does not count."""
        is_match = isinstance(statement, ast.Match)
        bodies = [one.body for one in getattr(statement, "cases", ())]
        bodies += [] if is_match else [getattr(statement, name) for name in ("body", "orelse")]
        going_on = [body for body in bodies if not any(map(self._leaves, body))]
        return any(self._is_work(one) for body in going_on for part in body for one in ast.walk(part))

    def _leaves(self, statement: ast.stmt) -> bool:
        if isinstance(statement, ast.Return):
            return self._ends_a_loop(statement)
        return isinstance(statement, ast.Break | ast.Raise) or (
            called_name(getattr(statement, "value", None)) in _EXITS
        )

    def _is_retried(self, statement: ast.AST) -> bool:
        return (
            isinstance(statement, ast.Try)
            and any(one in self.frames or one in self.flow.statements for one in ast.walk(statement))
            and not any(one in self.loops[-1:] for one in ast.walk(statement))
            and not all(any(map(self._leaves, handler.body)) for handler in statement.handlers)
        )


def _is_launch(node: ast.AST) -> bool:
    """One counts even if this input never led to it."""
    return isinstance(getattr(node, "func", None), ast.Subscript)


def _device_arrays(event: Event) -> list[ast.AST]:
    """The expressions of a call that are seen to be arrays on the card, even if one on the host has the same name."""
    call = event.path.position.node
    if not (isinstance(call, ast.Call) and event.visit.direct):
        return []
    if event.visit.kind in ("read", "write"):
        return [getattr(call.func, "value", call)]
    given = call.args if event.visit.kind == "launch" and len(call.args) == len(event.arguments) else []
    return [node for node, one in zip(given, event.arguments, strict=False) if one.kind == "array"]


def _statements(root: ast.AST) -> Iterator[ast.AST]:
    """The statement itself and those within it, but not those of functions that are only defined there.

    A lambda counts as a statement that returns its value.
    """
    if isinstance(root, ast.stmt | ast.Lambda) and not isinstance(root, ast.FunctionDef):
        yield root
    for child in ast.iter_child_nodes(root):
        if not isinstance(child, (*FUNCTIONS, ast.ClassDef, ast.expr)):
            yield from _statements(child)


def _header(statement: ast.AST) -> list[ast.AST]:
    """What a statement evaluates itself, apart from the statements within it."""
    parts = [one for one in ast.iter_child_nodes(statement) if isinstance(one, ast.expr | ast.withitem)]
    cases = getattr(statement, "cases", ())
    return [*parts, *(one for case in cases for one in (case.pattern, case.guard) if one)]


def _is_index(node: ast.AST, loop: ast.AST) -> bool:
    """As `step` is in `for step, error in enumerate(errors)`."""
    is_counted = isinstance(loop, ast.For) and called_name(loop.iter) == "enumerate"
    return is_counted and node in getattr(getattr(loop, "target", None), "elts", [])[:1]


def _branches(statement: ast.AST) -> list[ast.AST]:
    return [one for one in ast.iter_child_nodes(statement) if isinstance(one, ast.stmt | ast.match_case)]
