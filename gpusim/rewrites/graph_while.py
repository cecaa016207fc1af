"""Making a loop a graph's conditional WHILE node."""

from collections.abc import Iterator
from itertools import dropwhile

from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.rewrites.common import arguments, frameworks, optimizers, replaying, waits
from gpusim.rewrites.common.card_loops import Move
from gpusim.rewrites.common.ordering import host_steps
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.search import Recipe, Search
from gpusim.rewrites.common.structure import Steps, is_wait
from gpusim.rewrites.common.words import joined, named
from gpusim.workload import Graph, Host, Repeat, Step, Sync, Workload
from gpusim.workload.steps import streams_of, walk


def graph_while(workload: Workload, profile: Profile) -> Outcome:
    if workload.launcher == "jax":
        raise NotPossible("XLA chooses how its kernels are launched; lax.while_loop is launcher:to=cuda")
    move = Move(workload, profile)

    def change(loop: Repeat, body: list[Step], stream: str) -> Steps:
        move.refuse_children(body, "a conditional node")
        _check_nodes(move, loop)
        if _ordered_by_the_host(loop) or _is_one_chain(body):
            body = move.in_one_order(body, stream)
        move.follow_counters(body, "a counter on the card, which the kernel that makes the test advances")
        body = list(optimizers.capturable(move.draft, body))
        count, period = loop.count, arguments.swap_period(body)
        tests = waits.waits_for(loop, *waits.TESTS)
        converges = bool(tests) and tests == waits.waits_for(loop, "convergence")
        may_overrun = converges and not (loop.bounded and count % period)
        if period > 1 and (may_overrun or not (tests or count % period or loop.varies)):
            move.follow_swaps(
                body, f"put {period} iterations in the body, which puts the buffers back in place"
            )
            count = waits.allow_further_iterations(move.draft, loop, period) if tests else count
            return [Repeat(count // period, [Repeat(period, body)], on="graph", stream=stream)]
        move.follow_swaps(body, "let each kernel choose its buffers by a counter on the card")
        return [Repeat(count, body, on="graph", stream=stream)]

    how = frameworks.how_to_capture(workload)
    text = f"capture the loop in a conditional WHILE node, {how}; a one-thread kernel makes the test"
    return move.each_loop(change, text)


def _check_nodes(move: Move, loop: Repeat) -> None:
    workload, copies = move.workload, replaying.host_copies(loop.steps)
    for copy in copies:
        if workload.observed and (copy.direction == "h2d" or copy.kept):
            raise NotPossible(f"{named(copy)} carries other data in each iteration")
    if copies:
        move.draft.check(
            f"the host leaves the buffer of {joined(map(named, copies))} alone until the end", False
        )
    if calls := frameworks.library_calls(workload, loop.steps):
        move.draft.check(f"{calls} can be captured, and add no allocation, host or event node", False)


def _ordered_by_the_host(loop: Repeat) -> bool:
    """Whether work follows a wait within an iteration, so that its streams may not run side by side."""
    calls = (step for step in host_steps(loop.steps) if not isinstance(step, Host))
    return any(not is_wait(step) for step in dropwhile(lambda step: not is_wait(step), calls))


def _is_one_chain(body: Steps) -> bool:
    graphs = [step for step in walk(body) if isinstance(step, Graph)]
    streams = {step.stream for step in host_steps(body) if not isinstance(step, Host | Sync)}
    return len(streams) == 1 and all(len(streams_of(graph.steps)) == 1 for graph in graphs)


def _combined(search: Search) -> Iterator[Recipe]:
    yield (*search.prepared, "graph-while")
    yield (*search.prepared, "fuse", "graph-while")


GRAPH_WHILE = Rewrite(
    "graph-while",
    graph_while,
    summary="run the loop on the GPU, in a CUDA graph's WHILE node",
    needs=("graph-while",),
    example="loops.graph_while",
    effort=3,
    effort_in_framework=5,
    keeps_kernels=True,
    combined=_combined,
)
