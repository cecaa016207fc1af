"""Finds the loops of a control flow graph, be it Numba's or that of PTX."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

Node = TypeVar("Node")


def natural_loops(successors: Mapping[int, Sequence[int]], entry: int) -> dict[int, set[int]]:
    """The blocks of each loop, inner loops included, by the block at its head. Outer loops come first."""
    predecessors: dict[int, list[int]] = defaultdict(list)
    latches: dict[int, list[int]] = defaultdict(list)
    seen, on_path, path = {entry}, {entry}, [(entry, iter(successors[entry]))]
    while path:
        block, onward = path[-1]
        target = next(onward, None)
        if target is None:
            on_path.remove(path.pop()[0])
            continue
        predecessors[target].append(block)
        if target in on_path:
            latches[target].append(block)
        elif target not in seen:
            seen.add(target)
            on_path.add(target)
            path.append((target, iter(successors[target])))

    loops = {}
    for head, waiting in latches.items():
        loops[head] = body = {head}
        while waiting:
            if (block := waiting.pop()) not in body:
                body.add(block)
                waiting += predecessors[block]
    return dict(sorted(loops.items(), key=lambda loop: -len(loop[1])))


def reach(start: Iterable[Node], onward: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found, waiting = set(), list(start)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += onward(node)
    return found


def decided_by(successors: Mapping[int, Sequence[int]], head: int, targets: Sequence[int]) -> list[set[int]]:
    """For each target of a branch in a loop, the blocks that may run from there until all the ways meet again.

    `successors` has the loop's blocks alone.
    """

    def before(stops: set[int], starts: Sequence[int]) -> set[int]:
        ends = stops | {head}
        return reach(starts, lambda block: () if block in ends else successors.get(block, ())) - stops

    meetings = {block for block in before(set(), targets) if head not in before({block}, targets)}
    return [before(meetings, [target]) for target in targets]
