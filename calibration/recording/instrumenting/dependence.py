"""Tells from a loop's typed source whether its items are independent, summed, searched for the best, or dependent.

It errs towards "dependent" and "unknown". Different arguments are taken not to overlap.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from numba.cuda import types
from numba.cuda.core import analysis, ir

from calibration.recording.instrumenting.best_item import Contests, Kept
from calibration.recording.instrumenting.control_flow import reach
from calibration.recording.instrumenting.source import Function, Loop
from gpusim.importers.scripts.kernel_facts import ENDS_EARLY, Dependence

Verdict = tuple[Dependence, str]
Term = tuple[Any, ...]

_WORST_LAST: tuple[Dependence, ...] = ("independent", "summed", "best", "unknown", "dependent")
_ADD, _SUBTRACT = (operator.add, operator.iadd), (operator.sub, operator.isub)
_MULTIPLY = (operator.mul, operator.imul)
_COMPARE = (operator.lt, operator.le, operator.gt, operator.ge)
_EQUALITY = (operator.eq, operator.ne)
_ORDERED_ATOMICS = ("add", "sub", "inc", "dec", "exch")
_TOGETHER = ("sync", "shfl", "vote", "ballot", "match_a")
_READS = ("getitem", "static_getitem", "typed_getitem")
_DEEPEST_TERM = 8
_KEEPS_ONE = "keeps the value of one of the items"
_BEST: Verdict = ("best", "")


def dependence(loop: Loop) -> Verdict:
    """The verdict on a loop's items, and the reason if it is "dependent" or "unknown"."""
    body = _Body(loop)
    verdicts = [*body.carried_verdicts, *body.calls(), *body.stores()]
    if exits := list(body.exits()):
        # Threads could share a loop that only ends early, so that is the reason only if nothing else is in doubt.
        doubts = [reason for _, reason in verdicts if reason and not reason.endswith(_KEEPS_ONE)]
        verdicts += [("dependent", reason) for reason in doubts] + exits
    return max(verdicts, key=lambda one: _WORST_LAST.index(one[0]), default=("independent", ""))


def _op(value: Any) -> str:
    return str(value.op) if isinstance(value, ir.Expr) else ""


def _is_ordering(value: Any) -> bool:
    return _op(value) == "binop" and value.fn in _COMPARE


def _uses(value: Any) -> list[str]:
    if isinstance(value, ir.Var):
        return [value.name]
    return [one.name for one in value.list_vars()] if isinstance(value, ir.Expr | ir.Stmt) else []


def _values(statements: Iterable[Any]) -> dict[str, list[Any]]:
    """All that is assigned to each variable."""
    values: dict[str, list[Any]] = defaultdict(list)
    for statement in statements:
        if isinstance(statement, ir.Assign):
            values[statement.target.name].append(statement.value)
    return dict(values)


def _without_deletions(block: Any) -> Any:
    """Numba counts deleting a variable as a use of it."""
    kept = block.copy()
    kept.body = [one for one in block.body if not isinstance(one, ir.Del)]
    return kept


def _called(function: Function, call: Any) -> str:
    """The name of what is called, in lower case, as `max` or `atomic.add`."""
    kind = function.types[call.func.name]
    key = getattr(getattr(kind, "dispatcher", None), "py_func", None) or getattr(kind, "typing_key", kind)
    return str(getattr(key, "__qualname__", key)).lower()


def _is_together(function: Function, call: Any) -> bool:
    callee = function.callees.get(call)
    return (not callee or callee.is_numbas) and any(word in _called(function, call) for word in _TOGETHER)


def _has_effects(function: Function, seen: set[Function]) -> bool:
    seen.add(function)
    for statement in function.statements():
        if isinstance(statement, ir.SetItem | ir.StaticSetItem | ir.SetAttr):
            return True
        if isinstance(statement, ir.Assign) and _op(call := statement.value) == "call":
            is_external = isinstance(function.types[call.func.name], types.ExternalFunction)
            if is_external or _is_together(function, call) or "atomic" in _called(function, call):
                return True
    return any(_has_effects(callee, seen) for _, callee in function.calls if callee not in seen)


class _Body:
    """The flow of values through one trip of a loop."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.function = loop, loop.function
        blocks = self.function.blocks
        self.statements = [one for label in sorted(loop.body) for one in blocks[label].body]
        self.values, self.everywhere = _values(self.statements), _values(self.function.statements())
        self.users: dict[str, list[Any]] = defaultdict(list)
        for statement in self.statements:
            for name in _uses(statement.value if isinstance(statement, ir.Assign) else statement):
                self.users[name].append(statement)

        flow = analysis.compute_use_defs({label: _without_deletions(one) for label, one in blocks.items()})
        graph = analysis.compute_cfg_from_blocks(blocks)
        live = analysis.compute_live_map(graph, blocks, flow.usemap, flow.defmap)[loop.head]
        self._live = live
        self.carried = {name for name in live if name in self.values and not self._is_only_passed_on(name)}
        steps = {name for name, values in self.values.items() if _op(values[0]) == "iternext"}
        chosen = {name for name in self.values if self._single(name) is None}
        sources = (chosen - (live - self.carried)) | self.carried | steps
        self.varying = reach(sources, self._made_from)
        self.counters = self._range_counters()
        self._kept: dict[str, Kept] = {}
        verdicts = {name: self._carried(name) for name in sorted(self.carried)}
        verdicts |= dict.fromkeys(Contests(self).winners(self._kept), _BEST)
        self.carried_verdicts = list(verdicts.values())

    def given_this_trip(self, name: str) -> Any:
        """The one value that a trip gives a variable before it uses it, or None."""
        return self._single(name) if name in self.values and name not in self._live else None

    def is_atomic(self, value: Any) -> bool:
        return _op(value) == "call" and "atomic" in _called(self.function, value)

    def may_change(self, value: Any) -> bool:
        """Whether an expression may give something else when a trip works it out again."""
        return self.is_atomic(value) or (
            _op(value) in _READS and bool(self._arrays_in(value) & self._written)
        )

    def is_always_the_same_copy(self, name: str) -> bool:
        return len(self.values[name]) > 1 and isinstance(self._single(name), ir.Var)

    def _made_from(self, name: str) -> list[str]:
        return [user.target.name for user in self.users[name] if isinstance(user, ir.Assign)]

    def _copies(self, name: str) -> list[str]:
        assignments = (user for user in self.users[name] if isinstance(user, ir.Assign))
        return [one.target.name for one in assignments if isinstance(one.value, ir.Var)]

    def _inputs(self, name: str) -> list[str]:
        return [used for value in self.values.get(name, []) for used in _uses(value)]

    def _is_only_passed_on(self, name: str) -> bool:
        sources = reach([name], self._inputs)
        return sources <= self.values.keys() and all(
            isinstance(value, ir.Var) for one in sources for value in self.values[one]
        )

    def _single(self, name: str) -> Any:
        """The one value that a variable is given, within the loop or else before it. None if there are several."""
        first, *others = self.values.get(name) or self.everywhere.get(name) or [None]
        is_same = all(isinstance(one, ir.Var) and _uses(one) == _uses(first) for one in others)
        return first if not others or (is_same and isinstance(first, ir.Var)) else None

    def _range_counters(self) -> set[str]:
        head = self.function.blocks[self.loop.head]
        steps = [self.function.types[step.value.name] for step in head.find_exprs("iternext")]
        if not (steps and isinstance(steps[0], types.RangeIteratorType)):
            return set()
        return {one.target.name for one in head.find_insts(ir.Assign) if _op(one.value) == "pair_first"}

    def _is_cast(self, value: Any) -> bool:
        return _op(value) == "call" and isinstance(self.function.types[value.func.name], types.NumberClass)

    def _combination(self, value: Any, running: Callable[[str], bool]) -> str | None:
        """How a value folds something into a running total: "copy", "add", "min", "max", or None if it does not."""
        if sum(map(running, _uses(value))) != 1:
            return None
        if isinstance(value, ir.Var) or self._is_cast(value):
            return "copy"
        if _op(value) in ("binop", "inplace_binop"):
            return "add" if value.fn in _ADD or (value.fn in _SUBTRACT and running(value.lhs.name)) else None
        name = _called(self.function, value) if _op(value) == "call" else ""
        return name.removeprefix("f") if name in ("min", "max", "fmin", "fmax") else None

    def _is_once_a_trip(self, value: Any) -> bool:
        blocks, loop = self.function.blocks, self.loop
        home = next(label for label in loop.body if any(one is value for one in blocks[label].find_exprs()))

        def comes_round(start: int, avoided: int) -> bool:
            def onward(label: int) -> set[int]:
                return loop.body.intersection(blocks[label].terminator.get_targets()) - {avoided}

            return start in reach(onward(start), onward)

        return home == loop.trip or not (comes_round(loop.trip, home) or comes_round(home, loop.trip))

    def _carried(self, name: str) -> Verdict:
        cycle = reach([name], self._made_from) & reach([name], self._inputs)
        shown = next((one.split(".")[0] for one in [name, *sorted(cycle)] if one[0] != "$"), "a value")
        values = [value for one in cycle for value in self.values[one]]
        ways = {self._combination(value, cycle.__contains__) for value in values} - {"copy"}
        holders = reach(cycle, self._copies)
        readers = [
            user
            for one in holders
            for user in self.users[one]
            if not (isinstance(user, ir.Assign) and user.target.name in holders)
        ]
        amounts = {used for value in values for used in _uses(value)} - cycle
        steps = [value for value in values if self._combination(value, cycle.__contains__) == "add"]
        if ways == {"add"} and not amounts & self.varying and all(map(self._is_once_a_trip, steps)):
            self.counters |= cycle
            return "independent", ""
        if len(ways) == 1 and None not in ways and not readers:
            return "summed", ""
        is_kept = not any(_op(value) and cycle.intersection(_uses(value)) for value in values)
        tests = [one for one in readers if isinstance(one, ir.Assign) and _is_ordering(one.value)]
        if is_kept and len(tests) == len(readers):
            given = (
                one for one in self.statements if isinstance(one, ir.Assign) and one.target.name in cycle
            )
            self._kept[name] = Kept(
                holders, [one for one in given if cycle.isdisjoint(_uses(one.value))], tests
            )
            return "unknown", f"{shown} {_KEEPS_ONE}"
        return "dependent", f"each item needs {shown} from the one before"

    def exits(self) -> Iterator[Verdict]:
        blocks = self.function.blocks
        for label in self.loop.body:
            end = blocks[label].terminator
            after = [blocks[one].terminator for one in end.get_targets() if one not in self.loop.body]
            if all(isinstance(one, ir.Raise | ir.StaticRaise | ir.DynamicRaise) for one in after):
                continue
            if self.loop.is_for:
                is_foreseen = label == self.loop.head
            else:
                sources = reach(_uses(end), self._inputs)
                reads = any(_op(self._single(one)) in _READS for one in sources & self.varying)
                is_foreseen = not reads and bool(sources & self.counters)
            if not is_foreseen:
                yield "dependent", f"{ENDS_EARLY} at line {end.loc.line} whether the loop goes on"

    def _holds_memory(self, name: str) -> bool:
        def holds(kind: Any) -> bool:
            if isinstance(kind, types.BaseTuple):
                return any(map(holds, kind))
            return isinstance(kind, types.Array | types.Record | types.CPointer)

        return holds(self.function.types[name])

    def _array(self, name: str) -> str:
        """The variable that an array is a copy or a view of."""
        for _ in range(_DEEPEST_TERM):
            inner = [one for one in _uses(self._single(name)) if self._holds_memory(one)]
            name = inner[0] if inner else name
        return name

    def _may_be(self, name: str) -> set[str]:
        """All the variables whose memory an array may share, whichever branches were taken."""

        def sources(one: str) -> list[str]:
            return [
                used for value in self.everywhere[one] for used in _uses(value) if self._holds_memory(used)
            ]

        return reach([name], sources)

    def _expressions(self, *ops: str) -> list[tuple[str, Any]]:
        return [(name, one) for name, values in self.values.items() for one in values if _op(one) in ops]

    def _stores(self) -> list[Any]:
        return [one for one in self.statements if isinstance(one, ir.SetItem | ir.StaticSetItem | ir.SetAttr)]

    @cached_property
    def _written(self) -> set[str]:
        return {self._array(store.target.name) for store in self._stores()}

    def _arrays_in(self, value: Any) -> set[str]:
        return {self._array(one) for one in _uses(value) if self._holds_memory(one)}

    def calls(self) -> Iterator[Verdict]:
        read = {self._array(one.value.name) for _, one in self._expressions(*_READS)}
        for result, call in self._expressions("call"):
            name, callee = _called(self.function, call), self.function.callees.get(call)
            arrays = self._arrays_in(call)
            if _is_together(self.function, call):
                yield "dependent", f"threads wait for each other at line {call.loc.line}"
            elif not callee and "atomic" in name:
                if name.endswith(_ORDERED_ATOMICS) and (self.users[result] or arrays & read):
                    yield "unknown", f"what the atomic at line {call.loc.line} gives depends on earlier items"
                is_swap = any(word in name for word in ("cas", "exch", "swap"))
                yield ("independent" if is_swap else "summed"), ""
            elif (
                (arrays & self._written or _has_effects(callee, set()))
                if callee
                else (arrays and name != "len")
            ):
                yield "unknown", f"the call at line {call.loc.line} may pass something from item to item"

    def _term(self, value: Any, depth: int = _DEEPEST_TERM) -> Term:
        """A value as a tree, so that two that are computed alike are equal."""
        if isinstance(value, ir.Var):
            given = None if value.name in self.counters | self.carried else self._single(value.name)
            if isinstance(given, ir.Var) and depth:
                return self._term(given, depth - (given.name not in self.values))
            if isinstance(given, ir.Const | ir.Global | ir.FreeVar) and isinstance(given.value, int):
                return "constant", given.value
            is_open = _op(given) in ("binop", "inplace_binop", "build_tuple", "getattr", *_READS)
            return (
                self._term(given, depth - 1) if (is_open or self._is_cast(given)) and depth else (value.name,)
            )
        if self._is_cast(value):
            return self._term(value.args[0], depth)
        if _op(value) in _READS:
            return "read", self._term(value.value, depth), self._index(value, depth)
        if _op(value) == "getattr":
            return "." + value.attr, self._term(value.value, depth)
        if _op(value) == "build_tuple":
            return "tuple", *(self._term(one, depth) for one in value.items)
        sign = "+" if value.fn in _ADD else "-" if value.fn in _SUBTRACT else value.fn.__name__
        return (
            "*" if value.fn in _MULTIPLY else sign,
            self._term(value.lhs, depth),
            self._term(value.rhs, depth),
        )

    def _index(self, access: Any, depth: int = _DEEPEST_TERM) -> Term:
        index = access.index
        return self._term(index, depth) if isinstance(index, ir.Var) else ("constant", repr(index))

    def _varies(self, term: Term) -> bool:
        if term[0] == "constant":
            return False
        return term[0] in self.varying if len(term) == 1 else any(map(self._varies, term[1:]))

    def _is_within_row(self, term: Term) -> bool:
        """Whether only the counters of inner loops make a term vary, as `j` in `i * n + j`."""
        if not self._varies(term):
            return True
        if len(term) == 1:
            return term[0] not in self.counters and _op(self._single(term[0])) == "pair_first"
        return term[0] != "read" and all(map(self._is_within_row, term[1:]))

    def _is_distinct(self, term: Term) -> bool:
        """Whether an index differs from item to item, as `i`, `(i, j)`, `2 * i + 1` and `i * n + j` do."""
        if len(term) == 1:
            return term[0] in self.counters
        if term[0] == "tuple":
            return any(map(self._is_distinct, term[1:]))
        if term[0] not in ("+", "-", "*"):
            return False
        return any(
            self._is_distinct(one)
            and (self._is_within_row(other) if (one[0], term[0]) == ("*", "+") else not self._varies(other))
            for one, other in (term[1:], term[:0:-1])
        )

    def stores(self) -> Iterator[Verdict]:
        places: dict[str, set[tuple[Term, Term]]] = defaultdict(set)
        reads: dict[str, list[str]] = defaultdict(list)
        for name, read in self._expressions(*_READS):
            if self._holds_memory(read.value.name) and not isinstance(self.function.types[name], types.Array):
                places[self._array(read.value.name)].add((self._term(read.value), self._index(read)))
                reads[self._array(read.value.name)].append(name)
        stores = [one for one in self._stores() if not isinstance(one, ir.SetAttr)]
        if len(stores) < len(self._stores()):
            yield "unknown", "it writes to the fields of a record"
        for store in stores:
            places[self._array(store.target.name)].add((self._term(store.target), self._index(store)))
        for store in stores:
            array = self._array(store.target.name)
            yield self._store(store, array.split(".")[0], places[array], reads[array])
            if any(self._may_be(array) & self._may_be(other) for other in places.keys() - {array}):
                yield "unknown", f"the array written at line {store.loc.line} may have a second name"

    def _only_adds_back(self, reads: list[str], array: str) -> bool:
        """Whether what is read from an array goes nowhere but into sums that are stored there."""
        running = reach(reads, self._made_from)
        return all(
            self._combination(user.value, running.__contains__) in ("add", "copy")
            if isinstance(user, ir.Assign)
            else user in self._stores() and self._array(user.target.name) == array
            for name in running
            for user in self.users[name]
        )

    def _is_only_tested(self, name: str) -> bool:
        values = (user.value if isinstance(user, ir.Assign) else user for user in self.users[name])
        return all(
            isinstance(one, ir.Var) or getattr(one, "fn", None) in _COMPARE + _EQUALITY for one in values
        )

    def _store(self, store: Any, array: str, places: set[tuple[Term, Term]], reads: list[str]) -> Verdict:
        view, index = self._term(store.target), self._index(store)
        others = places - {(view, index)}
        is_distinct = self._is_distinct(index) or (view[0] == "read" and self._is_distinct(view[2]))
        # Items that each have a row of their own may use it as they like.
        own = {(at, part) for at, part in enumerate(_parts(view, index)) if self._is_distinct(part)}
        if is_distinct and all(own.intersection(enumerate(_parts(*other))) for other in others):
            return "independent", ""
        if is_distinct and any(_without_offsets(other) == _without_offsets(index) for _, other in others):
            return "dependent", f"an item uses an element of {array} that another writes"
        loaded = reach(reads, self._copies)
        total = self._single(store.value.name)
        while isinstance(total, ir.Var) or self._is_cast(total):
            total = self._single((total if isinstance(total, ir.Var) else total.args[0]).name)
        written = self._array(store.target.name)
        is_read_once = len(reads) == sum(self._array(one.target.name) == written for one in self._stores())
        is_sum = self._combination(total, loaded.__contains__) == "add"
        if is_sum and is_read_once and self._only_adds_back(reads, written):
            return "summed", ""
        is_constant = not (
            store.value.name in self.varying or loaded & reach([store.value.name], self._inputs)
        )
        if is_constant and not others and all(map(self._is_only_tested, loaded)):
            return "independent", ""  # whichever item writes, it writes the same
        return "unknown", f"items may use the same element of {array}, at line {store.loc.line}"


def _parts(view: Term, index: Term) -> list[Term]:
    """The index along each dimension, of `a[i, j]` or `a[i][j]`."""
    return [
        *(_parts(*view[1:]) if view[0] == "read" else [view]),
        *(index[1:] if index[0] == "tuple" else [index]),
    ]


def _without_offsets(term: Term) -> Term:
    if term[0] in ("+", "-") and term[2][0] == "constant":
        return _without_offsets(term[1])
    return ("tuple", *map(_without_offsets, term[1:])) if term[0] == "tuple" else term
