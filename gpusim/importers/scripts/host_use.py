"""What the host does with the card's results, for each step that brings some back."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations, takewhile

from gpusim.importers.scripts.events import Event
from gpusim.importers.scripts.folding import Slot
from gpusim.importers.scripts.paths import Position
from gpusim.importers.scripts.readbacks import Flow, Follower
from gpusim.importers.scripts.source import LOOPS, Code, Node
from gpusim.importers.scripts.variables import called_name

_COLLECTING = ("append", "appendleft", "extend", "insert", "put")
_CALLBACKS = ("add_callback", "async_done", "launch_host_func", "launchHostFunc")
_LAYOUT = ("shape", "size", "ndim", "dtype", "nbytes")


class HostUse:
    """`roots` are the statements that are studied."""

    def __init__(self, slots: Sequence[Slot], roots: Sequence[ast.stmt], code: Code) -> None:
        self.code = code
        self.follower = Follower([slot.events[0] for slot in slots], roots, code)
        self._by_clock: dict[tuple[Position, ...], bool] = {}
        self._given = {slot: _host_arrays(slot.events[0]) for slot in slots}
        self.flows: dict[Slot, Flow] = {
            slot: self.follower.follow(first, _destinations(first))
            for slot in slots
            if (first := slot.events[0]).kind == "readback" or is_download(first)
        }
        self._tests = {
            statement: slot
            for slot, flow in self.flows.items()
            if flow.ends and not flow.steers
            for statement in flow.statements
        }
        # A launch brings its host arrays back too.
        self._results = self.flows | {
            slot: self.follower.follow(slot.events[0], arrays)
            for slot, given in self._given.items()
            if (arrays := [one for position, one in given.items() if self.is_touched(slot, position)])
        }

    def goes_by_clock(self, slot: Slot) -> bool:
        """Whether the time of day ends a step's loop or chooses its work, so that any faster form does other work."""
        loops = slot.events[0].path.loops
        if loops not in self._by_clock:
            flow = self.follower.follow_clocks(slot.events[0])
            self._by_clock[loops] = bool(loops and (flow.ends or flow.steers))
        return self._by_clock[loops]

    def is_collected(self, slot: Slot, position: int) -> bool:
        """Whether the script may put a launch's array in a list or set it aside, and so need it after the iteration."""
        event, variables = slot.events[0], self.follower.variables
        given = getattr(event.path.position.node, "args", ()) if event.number >= 0 else ()
        aliases = variables.aliases(given[position]) if len(given) == len(event.arguments) else set()
        return any(not aliases.isdisjoint(variables.holders(one)) for one in self._collected)

    @cached_property
    def _collected(self) -> list[ast.expr]:
        found: list[ast.expr] = []
        for node in (one for statement in self.follower.reached() for one in ast.walk(statement)):
            match node:
                case ast.Call() if called_name(node) in _COLLECTING:
                    found += node.args
                case (
                    ast.Assign(targets=[ast.Subscript()], value=value)
                    | ast.AugAssign(value=ast.List() as value)
                ):
                    found.append(value)
                case ast.ListComp(elt=value) | ast.DictComp(value=value):
                    found.append(value)
                case ast.Assign(value=ast.Name() | ast.Attribute() | ast.Tuple() as value):
                    found += [value] * self._is_conditional(node)
                case ast.Assign(value=ast.IfExp() as value):
                    found.append(value)
        return found

    def _is_conditional(self, statement: ast.AST) -> bool:
        """Whether an iteration of its loop, or a call of its function, may pass a statement by."""
        around = takewhile(lambda one: not isinstance(one, LOOPS), self.code.around(statement))
        return any(isinstance(one, ast.If | ast.Match) for one in around)

    @cached_property
    def overlapping(self) -> set[Slot]:
        """The launches that take a view of a host array, where a launch takes another view that overlaps it."""
        users: dict[tuple[int, int, tuple[int, ...]], set[Slot]] = defaultdict(set)
        for slot in (slot for slot in self._given if slot.events[0].number >= 0):
            for one in set(slot.events[0].arguments) & set(slot.events[-1].arguments):
                if one.kind == "host" and len(slot.events) > 1:
                    users[int(one.value), int(one.value) + one.size_bytes, one.strides].add(slot)
        pairs = ((one, other) for one, other in combinations(sorted(users), 2) if other[0] < one[1])
        return {slot for pair in pairs for span in pair for slot in users[span]}

    def test_of(self, node: Node) -> Slot | None:
        """The readback whose value a piece of source works on, if that serves to end the loop and steers nothing."""
        return self._tests.get(self.code.statement_of(node))

    def steered_arguments(self, slot: Slot) -> set[int]:
        """The positions of those that can be reached by a value which is read back between a step's launches."""
        first, last = slot.events[0], slot.events[-1]
        call, given = first.path.position, first.expressions
        steered: set[int] = set()
        counts = ((readback, flow.count) for readback, flow in self.flows.items() if flow.count)
        for readback, flow in (*self._results.items(), *counts):
            if not any(first.start_ns < read.start_ns < last.start_ns for read in readback.events):
                continue
            if not flow.steers.isdisjoint(call.callers if given else call.frames):
                return set(range(len(first.arguments)))
            steered |= {position for position, one in enumerate(given or ()) if one in flow.arguments}
        return steered

    def is_touched(self, slot: Slot, position: int) -> bool:
        """Whether the script does more with a launch's host array than pass it to kernels, under any of its names.

        Where the source does not show which array it is, the answer is yes.
        """
        array = self._given[slot].get(position)
        return array is None or self.is_used_by_host(array)

    def is_used_by_host(self, array: ast.AST) -> bool:
        variables = self.follower.variables
        aliases = variables.aliases(array)
        return not aliases or any(variables.variable(node) in aliases for node in self._host_operands)

    @cached_property
    def callback(self) -> ast.Call | None:
        """A call that has a stream run one of the host's functions."""
        nodes = (one for statement in self.follower.reached() for one in ast.walk(statement))
        return next(
            (one for one in nodes if isinstance(one, ast.Call) and called_name(one) in _CALLBACKS), None
        )

    @cached_property
    def _host_operands(self) -> list[ast.AST]:
        """The variables whose contents the host may use, or that it gives another array."""
        passed = {one for given in self._given.values() for array in given.values() for one in _way_to(array)}
        passed.update(one for slot in self._given for one in slot.events[0].expressions or ())
        operands: list[ast.AST] = []
        for node in {one for statement in self.follower.reached() for one in ast.walk(statement)} - passed:
            if isinstance(node, ast.Name | ast.Attribute):
                user = self.code.parent(node)
                user = self.code.parent(user) if isinstance(user, ast.keyword) else user
                is_layout = getattr(user, "attr", "") in _LAYOUT or called_name(user) == "len"
                is_handed_on = isinstance(user, ast.Call) and self.follower.variables.callees(user)
                operands += [] if is_layout or is_handed_on else [node]
        return operands


def _host_arrays(event: Event) -> dict[int, ast.expr]:
    """The expressions of those that a launch is given, by their positions."""
    given = getattr(event.path.position.node, "args", ()) if event.number >= 0 and event.visit.direct else ()
    if len(given) != len(event.arguments):
        return {}
    return {place: given[place] for place, one in enumerate(event.arguments) if one.kind == "host"}


def _way_to(array: ast.AST) -> Iterator[ast.AST]:
    """An argument, and what it is a view of, as in `cuda.In(table[1:])`."""
    yield array
    if isinstance(array, ast.Subscript | ast.Attribute):
        yield from _way_to(array.value)
    elif isinstance(array, ast.Call) and array.args:
        yield from _way_to(array.args[0])


def is_download(event: Event) -> bool:
    return event.kind == "copy" and event.action is not None and event.action.operations[0].kind == "d2h"


def _destinations(event: Event) -> list[ast.expr]:
    """The variables that a copy may fill, as `host` in `device.copy_to_host(host)` or `host.copy_(device)`."""
    node = event.path.position.node
    if isinstance(node, ast.Assign):
        given: list[ast.expr] = list(node.targets)
    elif not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        return []
    elif node.func.attr == "copy_":
        given = [node.func.value]
    else:
        given = [one.value for one in node.keywords if one.arg in ("out", "ary")]
        given += node.args[:1] if node.func.attr == "copy_to_host" else []
    return given
