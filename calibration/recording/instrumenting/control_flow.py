"""Finds the loops of a control flow graph, be it Numba's or that of PTX."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set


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


def reached(
    successors: Mapping[int, Sequence[int]], starts: Sequence[int], stops: Set[int] = frozenset()
) -> set[int]:
    found, waiting = set[int](), list(starts)
    while waiting:
        if (block := waiting.pop()) not in found and block not in stops:
            found.add(block)
            waiting += successors.get(block, ())
    return found


def decided_by(successors: Mapping[int, Sequence[int]], head: int, targets: Sequence[int]) -> list[set[int]]:
    """For each target of a branch in a loop, the blocks that may run from there until all the ways meet again.

    `successors` has the loop's blocks alone.
    """
    trip = {**successors, head: ()}
    meetings = {block for block in reached(trip, targets) if head not in reached(trip, targets, {block})}
    return [reached(trip, [target], meetings) for target in targets]
