"""Which allocation each array lies in, and what the script calls it."""

import ast
from bisect import bisect_right, insort
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from gpusim.importers.scripts.events import Event
from gpusim.importers.scripts.observation import Argument
from gpusim.importers.scripts.source import Code, Node, short_text
from gpusim.importers.scripts.variables import called_name

ARRAYS = ("array", "host", "foreign")


class Buffer(NamedTuple):
    """`allocation` is None for memory that was not seen to be allocated."""

    address: int
    allocation: Event | None


class Buffers:
    def __init__(self, events: Sequence[Event], code: Code) -> None:
        self.code = code
        self._of: dict[Event, tuple[Buffer | None, ...]] = {}
        self._names: dict[Hashable, str] = {}
        starts: list[int] = []
        allocations: dict[int, Event] = {}
        known: dict[tuple[Argument, ...], tuple[Buffer | None, ...]] = {}

        def find(argument: Argument) -> Buffer | None:
            address = int(argument.value) if argument.kind in ARRAYS else 0
            start = starts[place - 1] if (place := bisect_right(starts, address)) else None
            if start is not None and address < start + allocations[start].arguments[0].size_bytes:
                return Buffer(start, allocations[start])
            return Buffer(address, None) if argument.kind in ARRAYS else None

        for event in events:
            if event.kind == "allocation" and event.arguments:
                if (address := int(event.arguments[0].value)) not in allocations:
                    insort(starts, address)
                allocations[address] = event
                known.clear()
            if event.arguments not in known:
                known[event.arguments] = tuple(map(find, event.arguments))
            self._of[event] = known[event.arguments]

    def of(self, event: Event, position: int) -> Buffer | None:
        return self._of[event][position]

    def name(self, event: Event, position: int, parameter: str = "") -> str:
        """What the source calls an argument. A buffer keeps the name that it was first asked for by."""
        text = self._text(event, position) or parameter or f"argument {position + 1}"
        buffer = self.of(event, position)
        if buffer is None:
            return text
        if buffer not in self._names:
            taken, stem, number = set(self._names.values()), text, 1
            while text in taken:
                text = f"{stem} ({(number := number + 1)})"
            self._names[buffer] = text
        return self._names[buffer]

    def _text(self, event: Event, position: int) -> str | None:
        node = event.path.position.node
        if event.arguments[position].name or not event.visit.direct:
            return event.arguments[position].name
        if event.visit.kind == "launch":
            return short_text(_sent(given[position])) if (given := event.expressions) else None
        if event.visit.kind in ("upload", "allocate", "share"):
            targets = getattr(self.code.parent(node), "targets", None)
            return short_text(targets[0] if targets else _sent(node))
        if position and isinstance(node, ast.Call):  # the source of a copy
            return short_text([*node.args, *(one.value for one in node.keywords), node][0])
        method = getattr(node, "func", None)
        return short_text(method.value if isinstance(method, ast.Attribute) else node)


def _sent(node: Node) -> Node:
    """An upload that gets no name of its own goes by the array that it sends."""
    if isinstance(node, ast.Call) and called_name(node) == "to_device" and node.args:
        return node.args[0]
    return node
