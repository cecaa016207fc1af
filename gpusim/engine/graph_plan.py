"""Turns captured steps into a graph. Each stream of the capture is a branch, and events tie branches together."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable

from gpusim.engine.clock import Stamp
from gpusim.engine.operations import COMPUTE, JOIN, GraphOperation, GridOperation, Node, Operation
from gpusim.workload import Launch, Memset, Record, Step, Wait

# An event that waits for more branches than this gets a node of its own. Without one, a fork that follows a join
# would tie every branch to every other.
_MOST_EDGES = 8


def captured_graph(
    steps: Iterable[Step],
    priced: Callable[[Step, bool], Operation],
    gaps: tuple[Stamp, Stamp],
    last: Operation | None,
) -> GraphOperation:
    """`steps` hold no plain loops. `last` runs after all of them. `priced` is told if a memset follows a kernel."""
    numbers: dict[Hashable, int] = {}
    branches: list[list[Node]] = []
    # For each branch's next node, and for each event: how many nodes of which branches must have ended.
    waits: list[dict[int, int]] = []
    recorded: dict[str, dict[int, int]] = {}
    nodes: dict[tuple[Step, bool], Node] = {}
    latest: dict[int, Step] = {}
    joins = 0

    def branch(key: Hashable) -> int:
        if key not in numbers:
            numbers[key] = len(branches)
            branches.append([])
            waits.append({})
        return numbers[key]

    for step in steps:
        number = branch(getattr(step, "stream", ""))
        if type(step) is Record:
            after = {**waits[number], number: len(branches[number])}
            if len(after) > _MOST_EDGES:
                join, joins = branch(joins), joins + 1
                branches[join].append(Node(JOIN, tuple(after.items())))
                after = {join: 1}
            recorded[step.event] = after
        elif type(step) is Wait:
            for other, count in recorded.get(step.event, {}).items():
                if other != number and count:
                    waits[number][other] = max(count, waits[number].get(other, 0))
        else:
            key = step, type(step) is Memset and type(latest.get(number)) is Launch
            latest[number] = step
            if (node := nodes.get(key)) is None:
                node = nodes[key] = Node(priced(*key), ())
            if waits[number]:
                node, waits[number] = Node(node.operation, tuple(waits[number].items())), {}
            branches[number].append(node)
    if last is not None:
        branches = branches or [[]]
        branches[0].append(
            Node(last, tuple((other, len(one)) for other, one in enumerate(branches) if other))
        )
    graph = GraphOperation("graph", COMPUTE, gaps, branches, sum(map(len, branches)) - joins)
    if len(branches) == 1:
        graph.time_alone, graph.operations = _as_chain(branches[0])
    return graph


def _as_chain(nodes: list[Node]) -> tuple[Stamp | None, int]:
    """The time and the operations of nodes in a row, if nothing but their own prices bears on them."""
    time, operations = 0, 0
    for node, times in Counter(nodes).items():
        grid = node.operation
        if not isinstance(grid, GridOperation) or grid.launches or grid.code:
            return None, 0
        time += times * (grid.gaps[COMPUTE] + grid.time_alone)
        operations += times * (1 + (grid.blocks > grid.slots and grid.blocks % grid.slots > 0))
    return time, operations
