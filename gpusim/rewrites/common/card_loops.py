"""What the rewrites that move a whole loop, with its test, to the card have in common."""

from collections.abc import Callable

from msgspec.structs import replace

from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.rewrites.common import arguments, replaying, waits
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.frameworks import is_trace
from gpusim.rewrites.common.loops import (
    MOST_WRITTEN_OUT,
    LoopByLoop,
    holds_varying_loop,
    keep_occasional_calls,
    require_loops,
    work_loops,
)
from gpusim.rewrites.common.ordering import Merger
from gpusim.rewrites.common.rewrite import Outcome
from gpusim.rewrites.common.structure import (
    Steps,
    count_nodes,
    holds_wait,
    launches_in,
    map_steps,
    on_stream,
    repeated,
)
from gpusim.rewrites.common.words import joined, listed, named, place
from gpusim.units import parse_bytes, show_size, show_time
from gpusim.workload import (
    Copy,
    Graph,
    Host,
    Launch,
    Memset,
    Readback,
    Record,
    Repeat,
    Step,
    Sync,
    Wait,
    Workload,
)
from gpusim.workload.steps import counted, is_host_loop, is_pageable_copy, launched_in, streams_of, walk

SAME_ARGUMENTS = "arguments and shapes are the same in every iteration"
# The one thread that decides whether to go on can test this much; more takes a kernel to reduce it first.
_LARGEST_TESTED_BYTES = 64
# Takes a loop, its iteration without the host, and a stream. Returns what the host launches, and any steps after.
Moving = Callable[[Repeat, list[Step], str], Steps]


class Move:
    """Replaces each loop that can be moved. A program's other loops stay, unless they hold nearly all its work."""

    def __init__(self, workload: Workload, profile: Profile) -> None:
        self.workload, self.draft = workload, Draft(workload)
        self._loop_test_us = profile["loop_test"]

    def each_loop(self, change: Moving, text: str) -> Outcome:
        require_loops(self.workload)
        merger, moved = Merger(), list[Repeat]()

        def attempt(loop: Repeat) -> Steps | None:
            if _is_left_to_inner_loops(loop):
                return None
            stream = streams_of(loop.steps)[0]
            body, fetches = self._body(loop)
            beside = self._own_work(loop)
            launch, *rest = change(loop, body, stream)
            moved.append(loop)
            self.draft.concerns([loop, *waits.waits_for(loop, *waits.TESTS)])
            did_wait = any(isinstance(step, Readback | Sync) for step in walk(loop.steps))
            # The script goes on from what its last test read, such as the number of iterations or the residual.
            tests = waits.waits_for(loop, *waits.TESTS) if self.workload.observed else []
            outcome = [replace(step, use="output") for step in tests if isinstance(step, Readback)][:1]
            last = fetches or outcome or [Sync(stream)] * did_wait
            return [*merger.in_place_of(loop.steps, launch), *rest, *beside, *last]

        loops = LoopByLoop(self.draft, attempt)
        steps = loops.changed(self.workload.steps)
        loops.finish(bool(moved))
        keep_occasional_calls(self.draft)
        return self.draft.outcome(text, merger.finish(steps))

    def _body(self, loop: Repeat) -> tuple[list[Step], list[Step]]:
        """An iteration without the host, and the steps that fetch its outputs after the loop."""
        arguments.require_same_launches(self.workload, loop.steps)
        waits.refuse_steering(loop)
        if self.workload.launcher == "torch" and is_trace(self.workload) and not holds_wait(loop.steps):
            raise NotPossible("the loop may be a model's layers, each with weights of its own")
        if any(isinstance(step, Repeat) and not is_host_loop(step) for step in walk(loop.steps)):
            raise NotPossible("the loop holds another that the card already drives")
        if all(
            isinstance(step, Host | Readback | Sync | Record | Wait | Repeat) for step in walk(loop.steps)
        ):
            raise NotPossible("the loop holds no kernel and no copy")
        for copy in filter(is_pageable_copy, replaying.host_copies(loop.steps)):
            raise NotPossible(
                f"the loop copies to or from pageable memory{place(copy)}, which needs the host"
            )
        is_known = arguments.changes_are_known(loop.steps)
        if not (is_known and arguments.changing(loop.steps, "counter", "computed", "swap")):
            self.draft.check(SAME_ARGUMENTS, is_known)
        unknown = waits.waits_for(loop, waits.UNKNOWN_USE)
        of_what = joined(map(named, unknown)) if unknown else "an iteration"
        self.draft.check(
            f"the host needs nothing from {of_what} but whether to go on", is_known and not unknown
        )
        self._keep_tests_in_place(loop)
        fetches: list[Step] = []

        def on_card(step: Step, purpose: str) -> Steps:
            if not isinstance(step, Readback):
                return []
            size_bytes = parse_bytes(step.bytes)
            if purpose == "output":
                logged, fetch = waits.deferred(self.draft, step, loop.count)
                if not isinstance(logged, Launch):
                    raise NotPossible(f"{named(step)} takes {show_size(size_bytes)} of output to the host")
                fetches.extend(fetch)
                return [logged]
            log, fetch = waits.logged(self.draft, step, loop.count)
            fetches.extend(fetch)
            if size_bytes <= _LARGEST_TESTED_BYTES:
                return log
            because = f"{named(step)} holds {show_size(size_bytes)}"
            self.draft.mend(
                "the test is of one value", because, "let a further kernel reduce what the host tested"
            )
            return [*log, self.draft.moving("reduce", size_bytes, 8, step.stream)]

        body = replaying.with_constants_on_card(self.draft, waits.with_waits(loop, on_card))
        body = replaying.with_moving_copies_as_kernels(self.draft, body)
        for step in walk(body):
            if isinstance(step, Readback):
                raise NotPossible(f"{named(step)} is in an inner loop that the host drives")
        return map_steps(body, lambda step: [] if isinstance(step, Host | Sync) else [step]), fetches

    def _keep_tests_in_place(self, loop: Repeat) -> None:
        """The card makes its test at the end of an iteration. One at the start is the same but for the first time."""
        for test in waits.waits_for(loop, "convergence", "test"):
            position = loop.steps.index(test)
            later = launches_in(loop.steps[position:])
            if later and launches_in(loop.steps[:position]):
                legal_form = f"once the test has ended the loop, skip {named(later[0])} and what follows"
                self.draft.mend(
                    "the test ends an iteration",
                    f"{named(test)} comes in the middle of an iteration",
                    legal_form,
                )

    def _own_work(self, loop: Repeat) -> list[Step]:
        """The program's own work on the host, which goes on beside the loop on the card."""
        if not (host_us := replaying.own_work_us(loop.steps)):
            return []
        hosts = [step for step in walk(loop.steps) if isinstance(step, Host) and not step.issuing]
        work, is_little = f"the host's {show_time(host_us)} an iteration", host_us <= self._loop_test_us
        if self.workload.observed and (is_little or not waits.waits_for(loop, *waits.TESTS)):
            is_apart = arguments.changes_are_known(loop.steps) and not replaying.host_copies(loop.steps)
            self.draft.check(f"the card needs nothing from {work} but the loop's own control", is_apart)
            self.draft.assume(f"{work} stays, and runs beside the card")
            return repeated(loop.count, replaying.own_work(loop.steps))
        if not (self.workload.profiled and is_little):
            raise NotPossible(
                f"each iteration needs {show_time(host_us)} of work on the host{place(hosts[0])}"
            )
        self.draft.check(f"{work} is only the loop's test", False)
        return []

    def follow_counters(self, body: Steps, counter: str) -> None:
        """Notes the legal form of scalars that change. `counter` says what counts the iterations on the card."""
        if found := arguments.changing(body, "counter"):
            legal_form = f"work out {arguments.arguments_of(found)} from {counter}"
            self.draft.mend(SAME_ARGUMENTS, arguments.described(found), legal_form)
        if found := arguments.changing(body, "computed"):
            self.draft.mend(SAME_ARGUMENTS, arguments.described(found), arguments.from_table(found, counter))

    def follow_swaps(self, body: Steps, legal_form: str) -> None:
        if found := arguments.changing(body, "swap"):
            self.draft.mend(SAME_ARGUMENTS, arguments.described(found), legal_form)

    def in_one_order(self, body: Steps, stream: str) -> list[Step]:
        """An iteration in one stream, which needs neither graphs nor events."""

        def flattened(step: Step) -> Steps:
            return (
                step.steps if isinstance(step, Graph) else [] if isinstance(step, Record | Wait) else [step]
            )

        steps = map_steps(body, flattened)
        if len(streams_of(steps)) > 1:
            self.draft.assume("the loop's streams become one")
        return on_stream(steps, lambda _: stream)

    def launches_only(self, body: Steps, stream: str, cannot: str) -> list[Step]:
        """An iteration as kernels in one order. Memsets and copies within the card become kernels."""
        body, program = self.in_one_order(body, stream), replace(self.workload, kernels=self.draft.kernels)
        if names := [name for name in launched_in(body) if program.whole(name).library]:
            raise NotPossible(f"library kernels ({listed(names)}) {cannot}")

        def as_launch(step: Step) -> Steps:
            if isinstance(step, Copy) and step.direction != "d2d":
                raise NotPossible(
                    f"the loop copies between host and card{place(step)}, which a kernel cannot start"
                )
            if isinstance(step, Copy | Memset):
                size_bytes, is_copy = parse_bytes(step.bytes), isinstance(step, Copy)
                return [
                    self.draft.moving(
                        "copy" if is_copy else "memset", size_bytes * is_copy, size_bytes, stream
                    )
                ]
            return [replace(step, dependent=False) if isinstance(step, Launch) else step]

        return map_steps(body, as_launch)

    def refuse_children(self, steps: Steps, where: str) -> None:
        kernels = self.draft.kernels
        if names := [name for name in launched_in(steps) if kernels[name].children or kernels[name].offload]:
            raise NotPossible(f"{listed(names)} cannot launch children from inside {where}")


def _is_left_to_inner_loops(loop: Repeat) -> bool:
    """Whether the loops inside this one are the ones to move, as those between two prints are."""
    inner = work_loops(loop.steps)
    if not inner:
        return False
    if holds_varying_loop(inner) or any(waits.waits_for(one, *waits.TESTS, "output") for one in inner):
        return True
    is_long = count_nodes(loop.steps) > MOST_WRITTEN_OUT
    return bool(waits.waits_for(loop, "output")) or (is_long and not waits.waits_for(loop, *waits.TESTS))


def count_launches(body: Steps, most: int) -> int:
    count = sum(times for step, times in counted(body) if isinstance(step, Launch))
    if count > most:
        raise NotPossible(f"an iteration has more than {most:,} launches")
    return count
