"""Work that the card sequences by itself: the branches of a graph, and loops that need no host."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

from gpusim.engine.clock import Stamp
from gpusim.engine.operations import COMPUTE, GraphOperation, LoopOperation, Node, Owner
from gpusim.engine.skipping import CardLoopWatch

if TYPE_CHECKING:
    from gpusim.engine.card import Card


class GraphRun:
    def __init__(self, card: "Card", graph: GraphOperation, owner: Owner) -> None:
        self.card, self.graph, self.owner = card, graph, owner
        self.branches = [_Branch(self, number, nodes) for number, nodes in enumerate(graph.branches)]
        self.unfinished = sum(map(len, graph.branches))

    def begin(self, _: object) -> None:
        self.advance(COMPUTE)

    def advance(self, previous_engine: int) -> None:
        if not self.unfinished:
            self.owner.finished()
        for branch in self.branches:
            if not branch.running and branch.ended < len(branch.nodes):
                branch.try_next(previous_engine)

    def state(self) -> Hashable:
        return (
            self.graph,
            tuple((branch.ended, branch.running) for branch in self.branches),
            self.owner.state(),
        )


class _Branch:
    def __init__(self, run: GraphRun, number: int, nodes: list[Node]) -> None:
        self.run, self.number, self.nodes = run, number, nodes
        self.lane = f"{run.owner.lane}, branch {number + 1}" if number else run.owner.lane
        self.ended, self.running = 0, False

    def try_next(self, previous_engine: int) -> None:
        run, node = self.run, self.nodes[self.ended]
        start = run.card.clock.now + node.operation.gaps[previous_engine]
        if node.after:
            if any(run.branches[branch].ended < count for branch, count in node.after):
                return
            start += run.card.branch_gap
        self.running = True
        run.card.start(node.operation, self, start)

    def finished(self) -> None:
        engine = self.nodes[self.ended].operation.engine
        self.ended += 1
        self.running = False
        self.run.unfinished -= 1
        self.run.advance(engine)

    def state(self) -> Hashable:
        return self.number, self.run.state()


class LoopRun:
    """A WHILE node, or a controller kernel that tail-launches itself."""

    def __init__(self, card: "Card", loop: LoopOperation, owner: Owner, start: Stamp) -> None:
        self.card, self.loop, self.owner, self.lane = card, loop, owner, owner.lane
        self.left = loop.count
        self.pause = card.runtime.tail_latency if loop.pause is None else loop.pause
        self.watch = CardLoopWatch(card)
        card.start(loop.body, self, start)

    def finished(self) -> None:
        self.left -= 1
        self.left -= self.watch.skip(self.left)
        if self.left:
            self.card.start(self.loop.body, self, self.card.clock.now + self.pause)
        else:
            self.owner.finished()

    def state(self) -> Hashable:
        return self.loop, self.left, self.owner.state()
