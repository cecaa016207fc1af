"""Capturing stretches of GPU work as graphs."""

import math
from collections.abc import Iterator
from itertools import compress, groupby, islice

from msgspec.structs import replace

from gpusim.cost.occupancy import ceil_div
from gpusim.engine.card_plan import MOST_NODES
from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.rewrites.common import arguments, frameworks, operators, optimizers, replaying, waits
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.loops import (
    MOST_WRITTEN_OUT,
    LoopByLoop,
    holds_varying_loop,
    is_work_loop,
    keep_occasional_calls,
    work_loops,
)
from gpusim.rewrites.common.options import TIME, whole_number
from gpusim.rewrites.common.ordering import Merger
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.search import Recipe, Search
from gpusim.rewrites.common.structure import (
    Steps,
    count_nodes,
    holds_card_work,
    holds_wait,
    is_wait,
    launches_in,
    map_once,
    map_steps,
    repeated,
)
from gpusim.rewrites.common.words import joined, named
from gpusim.rewrites.fewer_syncs import with_fewer_waits
from gpusim.units import show_time
from gpusim.workload import Copy, Graph, Host, Readback, Record, Repeat, Step, Wait, Workload
from gpusim.workload.steps import counted, is_host_loop, is_pageable_copy, streams_of, walk

_SAME_ARGUMENTS = "arguments and shapes are the same in every replay"
# A program with fewer of its launches in its loops is a single step, to be captured whole.
_MAIN_LOOP_SHARE = 0.5
# With `unroll`, an inner loop that fills this many graphs is replayed too, not written out in one.
_WORTH_REPLAYING = 4
_UNROLLS = (10, 32, 100)
_LONG_GRAPH = 500
_SCALAR_BYTES = 8


def graph(workload: Workload, profile: Profile, unroll: int = 1, overhead: str | None = None) -> Outcome:
    capture = _Capture(workload, unroll, overhead)
    if operators.is_compiled_by_torch(workload):
        call = show_time(profile["compiled_call"])
        capture.draft.assume(
            f'mode="reduce-overhead" spends some {call} more on each replay than your own capture'
        )
    # A trace's loops may be the layers of one step; the loops of a script that was watched are its own.
    in_loops = [count_nodes([step]) for step in workload.steps if is_host_loop(step)] or [0]
    if (sum if workload.observed else max)(in_loops) < _MAIN_LOOP_SHARE * count_nodes(workload.steps):
        steps = capture.whole(workload.steps, into_loops=True)
    else:
        steps = capture.loops.changed(workload.steps)
        if workload.launcher == "torch" and frameworks.is_trace(workload):
            # The loop is a model's layers, and what surrounds it runs in every step too.
            steps = capture.whole(steps, into_loops=False)
    capture.loops.finish(bool(capture.sizes))
    if not capture.sizes:
        raise NotPossible("there is no GPU work that a graph could hold and does not hold yet")
    keep_occasional_calls(capture.draft)
    nodes = max(capture.sizes)
    size = f"{nodes:,} node{'s' * (nodes != 1)}"
    what = f"{capture.iterations:,} iterations" if capture.iterations > 1 else "the GPU work between waits"
    change = f"capture {what} as a graph ({size}), {frameworks.how_to_capture(workload)}, and replay it"
    if capture.has_rest:
        change += "; the iterations that are left over get a shorter graph"
    return capture.draft.outcome(change, capture.merger.finish(steps))


class _Capture:
    """A `stride` is how many iterations lie between two replays of a graph, or 0 if it is not replayed in a loop."""

    def __init__(self, workload: Workload, unroll: int, overhead: str | None) -> None:
        self.workload, self.unroll, self.overhead = workload, unroll, overhead
        self.draft, self.merger = Draft(workload), Merger()
        self.loops = LoopByLoop(self.draft, self._loop)
        self.sizes: list[int] = []
        # The most iterations that one graph holds, and whether some loop's count is no multiple of them.
        self.iterations, self.has_rest = 1, False

    def whole(self, steps: Steps, into_loops: bool) -> list[Step]:
        """Captures a program that is one step of something longer."""
        own = list(compress(steps, map_once(lambda step: self._fits(step, 0) or is_wait(step), steps)))
        self._require_same_work(Repeat(1, own))
        return self._stretches(steps, 0, 1, into_loops)

    def _fits(self, step: Step, stride: int) -> bool:
        """Whether a step can be part of a graph."""
        if isinstance(step, Repeat) and is_host_loop(step):
            is_replayed = stride == 1 and self.unroll > 1 and step.count >= _WORTH_REPLAYING * self.unroll
            is_short = not (step.varies or is_replayed) and count_nodes([step]) <= MOST_WRITTEN_OUT
            return is_short and all(self._fits(inner, stride) for inner in step.steps)
        needs_host = is_wait(step) or is_pageable_copy(step) or arguments.is_allocation(step)
        return replaying.is_constant_upload(step) or not (needs_host or isinstance(step, Repeat | Graph))

    def _loop(self, loop: Repeat) -> Steps:
        stride = waits.iterations_between_waits(loop)
        own = [step for step in loop.steps if self._fits(step, stride) or not is_work_loop(step)]
        self._require_same_work(replace(loop, steps=own))
        self.draft.concerns([loop])
        if self.unroll > stride and len(own) == len(loop.steps) and holds_wait(own):
            if _only_waits_to_test(loop):
                every = ceil_div(self.unroll, stride)
                self.draft.assume(f"the host waits only once in {every * stride} iterations")
                every = every if waits.waits_for(loop, *waits.TESTS) else min(every, loop.count)
                first, *rest = waits.thinned(self.draft, loop, every)
                assert isinstance(first, Repeat)
                self.has_rest |= loop.bounded and every < loop.count and loop.count % every > 0
                return [*self._replayed(first, every * stride), *self._stretches(rest, 0, 1)]
        elif all(self._fits(step, stride) for step in loop.steps):
            return self._unrolled(loop)
        return self._replayed(loop, stride)

    def _replayed(self, loop: Repeat, stride: int) -> Steps:
        self.iterations = max(self.iterations, stride)
        return [replace(loop, steps=self._stretches(loop.steps, stride, loop.count))]

    def _unrolled(self, loop: Repeat) -> Steps:
        """A loop that never waits. What `unroll` leaves over gets a shorter graph."""
        unroll = min(self.unroll, loop.count)
        self.iterations = max(self.iterations, unroll)
        self.has_rest |= unroll > 1 and (loop.varies or loop.count % unroll > 0)
        if unroll == loop.count and self.loops.times == 1 and not loop.varies:
            return self._graph([Repeat(unroll, loop.steps)] if self.unroll > 1 else loop.steps, 0)
        if unroll == 1:
            return self._replayed(loop, 1)
        # Where the loop itself runs again, the next run starts from the buffers' order at this one's end.
        stride = unroll if self.loops.times == 1 else math.gcd(unroll, loop.count)
        whole = repeated(
            loop.count // unroll, self._graph([Repeat(unroll, loop.steps)], stride), loop.independent
        )
        rest_stride = loop.count if self.loops.times > 1 else 0
        return [*whole, *self._graph(repeated(loop.count % unroll, loop.steps), rest_stride)]

    def _require_same_work(self, loop: Repeat) -> None:
        """Raises unless every iteration makes the same calls. A readback may still choose their arguments."""
        arguments.require_same_launches(self.workload, loop.steps)
        steering = waits.waits_for(loop, "steers")
        if steering and (holds_varying_loop(loop.steps) or not arguments.changing(loop.steps, "readback")):
            raise NotPossible(f"{named(steering[0])} steers the work that follows")
        if unknown := [step for step in loop.steps if isinstance(step, Readback) and step.use is None]:
            self.draft.check(f"{joined(map(named, unknown))} does not steer the work that follows", False)
        if calls := frameworks.library_calls(self.workload, loop.steps):
            self.draft.check(f"{calls} can be captured", False)

    def _stretches(self, steps: Steps, stride: int, times: int, into_loops: bool = True) -> list[Step]:
        changed: list[Step] = []
        seen = 0
        fitting = {step: self._fits(step, stride) for step in dict.fromkeys(steps)}
        for fits, group in groupby(steps, fitting.__getitem__):
            stretch = list(group)
            seen += len(stretch)
            if fits:
                # Host work that issues the wait or the copy after the graph stays, as that call does.
                stays = seen < len(steps) and not is_host_loop(steps[seen]) and self._issues(stretch[-1])
                kept = [stretch.pop()] if stays else []
                changed += [*self._graph(stretch, stride), *kept]
                continue
            changed += self.loops.changed(stretch, times) if into_loops else stretch
        return changed

    def _issues(self, step: Step) -> bool:
        return self.workload.observed and isinstance(step, Host) and step.issuing

    def _graph(self, stretch: Steps, stride: int) -> list[Step]:
        """The replay of a stretch, with the program's own work on its side of the launch."""
        if all(isinstance(step, Host | Record | Wait | Repeat) for step in walk(stretch)):
            return list(stretch)
        places = list(compress(range(len(stretch)), map_once(lambda step: holds_card_work([step]), stretch)))
        first, last = places[0], places[-1]
        between = stretch[first : last + isinstance(stretch[last], Repeat)]
        copies, is_known = replaying.host_copies(stretch), arguments.changes_are_known(stretch)
        if replaying.own_work_us(between):
            text = "the host's work between the calls can be done while the graph runs"
            self.draft.check(text, is_known and not copies)
        if copies and stride:
            text = f"the host's buffer for {joined(map(named, copies))} is the same in every replay, and ready in time"
            self.draft.check(text, False)

        nodes = map_steps(stretch, lambda step: [] if isinstance(step, Host) else [step])
        self.draft.concerns(launches_in(nodes))
        nodes = replaying.with_constants_on_card(self.draft, list(optimizers.capturable(self.draft, nodes)))
        if stride:
            nodes = replaying.with_moving_copies_as_kernels(self.draft, nodes, arguments.swap_period(nodes))
        captured = self._with_fixed_arguments(nodes, stride)
        if (size := count_nodes(captured.steps)) > MOST_NODES:
            raise NotPossible(f"a graph of {size:,} nodes is past the limit of {MOST_NODES:,}")
        self.sizes.append(size)
        overhead = [Host(self.overhead)] if self.overhead else []
        replay = self.merger.in_place_of(stretch, captured)
        return [
            *replaying.own_work(stretch[:first]),
            *overhead,
            *replay,
            *replaying.own_work(stretch[first:]),
        ]

    def _with_fixed_arguments(self, nodes: list[Step], stride: int) -> Graph:
        """A replay has the arguments that were captured, so those that change must come from the card's memory."""
        draft, stream, orders = self.draft, streams_of(nodes)[0], 1
        counters, computed, read_back, swaps = (
            arguments.changing(nodes, way) for way in ("counter", "computed", "readback", "swap")
        )
        is_known = arguments.changes_are_known(nodes)
        if not (is_known and (counters or computed or read_back or swaps)):
            draft.check(_SAME_ARGUMENTS, is_known)
        if read_back:
            legal_form = f"pass {arguments.arguments_of(read_back)} in pinned memory, which the graph copies"
            draft.mend(_SAME_ARGUMENTS, arguments.described(read_back), legal_form)
            nodes = [Copy("h2d", _SCALAR_BYTES * len(read_back), True, stream), *nodes]
        if not stride:
            if (found := counters + computed + swaps) and not self.sizes:
                draft.mend(
                    _SAME_ARGUMENTS, arguments.described(found), "capture every iteration, each with its own"
                )
            return Graph(arguments.without_changes(nodes, "readback"))
        counter = "a counter on the card, which a tiny kernel advances at the graph's end"
        if counters:
            legal_form = f"work out {arguments.arguments_of(counters)} from {counter}"
            draft.mend(_SAME_ARGUMENTS, arguments.described(counters), legal_form)
        if computed:
            draft.mend(
                _SAME_ARGUMENTS, arguments.described(computed), arguments.from_table(computed, counter)
            )
        if swaps:
            period = arguments.swap_period(nodes)
            orders = period // math.gcd(period, stride)
            legal_form = (
                f"keep a multiple of {period} iterations in a graph, which puts the buffers back in place"
            )
            if orders > 1:
                legal_form = (
                    f"capture {orders} graphs, one for each order of the buffers, and replay them in turn"
                )
            draft.mend(_SAME_ARGUMENTS, arguments.described(swaps), legal_form)
        if counters or computed:
            nodes = [*nodes, draft.moving("advance counter", _SCALAR_BYTES, _SCALAR_BYTES, stream)]
        return Graph(arguments.without_changes(nodes, "readback"), orders=orders)


def _only_waits_to_test(loop: Repeat) -> bool:
    """Whether several iterations could share a graph, if they synced or tested less often."""
    outputs, may_go = waits.waits_for(loop, "output"), waits.waits_for(loop, waits.PLAIN_SYNC, *waits.TESTS)
    others = [step for step in walk(loop.steps) if is_wait(step) and step not in may_go]
    return bool(may_go) and not outputs and not others


def _count_waits(workload: Workload | None) -> int | None:
    return sum(times for step, times in counted(workload.steps) if is_wait(step)) if workload else None


def _unrolled(search: Search, before: Recipe) -> Iterator[Recipe]:
    """The graphs worth trying after a recipe. Unrolling past a wait would drop that wait, so that is not tried."""
    plain, program = (*before, "graph"), search.after(before)
    yield plain
    if program is None or search.after(plain) is None:
        return
    loops = [loop for loop in work_loops(program.steps) if not holds_wait(loop.steps)]
    longest = max((loop.count for loop in loops), default=0)
    unrolls = [one for one in _UNROLLS if longest >= (2 if one == _UNROLLS[0] else 4 * one)]
    if any(arguments.changing(loop.steps, "counter", "computed") for loop in loops):
        # The whole loop in one graph needs no counter on the card.
        whole = [
            loop.count
            for loop in loops
            if loop in program.steps
            and not work_loops(loop.steps)
            and count_nodes([loop]) <= 2 * MOST_WRITTEN_OUT
        ]
    else:
        whole = []
    # Past a long graph, the one launch for each replay is too small a part for a longer graph to gain.
    least_nodes = min((count_nodes(loop.steps) for loop in loops), default=0)
    unrolls = unrolls[: 1 + sum(one * least_nodes < _LONG_GRAPH for one in unrolls)]
    captured = search.after(plain)
    for settings in (unrolls, whole[:1]):
        recipes = [(*before, f"graph:unroll={unroll}") for unroll in settings]
        recipes = [recipe for recipe in recipes if search.after(recipe) != captured]
        if recipes := [one for one in recipes if _count_waits(search.after(one)) == _count_waits(captured)]:
            yield search.simplest(recipes)


def _combined(search: Search) -> Iterator[Recipe]:
    yield (*search.prepared, "graph")
    for *quiet, _ in with_fewer_waits(search, "graph"):
        yield from _unrolled(search, tuple(quiet))
        betweens: list[Recipe] = [("fuse",), ("dependent-launch",)]
        # A program with no loop can be very long, and each combination goes through all of it.
        betweens += [("fuse", "dependent-launch")] * bool(work_loops(search.workload.steps))
        for between in betweens:
            if search.after(before := (*quiet, *between)):
                yield search.simplest(list(islice(_unrolled(search, before), 2)))


GRAPH = Rewrite(
    "graph",
    graph,
    summary="replay the launches as a CUDA graph",
    options={"unroll": whole_number(1, counts_iterations=True), "overhead": TIME},
    needs=("graphs",),
    example="loops.graph",
    effort=2,
    keeps_kernels=True,
    combined=_combined,
)
