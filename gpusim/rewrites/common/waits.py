"""Why a loop waits for the card, and the forms in which it waits less."""

from collections.abc import Callable

from msgspec.structs import replace

from gpusim.errors import NotPossible
from gpusim.rewrites.common.arguments import changes_are_known, changing, described, is_allocation
from gpusim.rewrites.common.dataflow import needs_between_streams
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.frameworks import is_trace
from gpusim.rewrites.common.loops import is_work_loop, work_loops
from gpusim.rewrites.common.structure import Steps, is_wait, map_once, repeated
from gpusim.rewrites.common.words import joined, named, place
from gpusim.units import parse_bytes
from gpusim.workload import Copy, Host, Readback, Repeat, Step, Sync, Wait, Workload
from gpusim.workload.steps import streams_of, walk

# A wait's purpose is a readback's `use`, or one of these two.
UNKNOWN_USE, PLAIN_SYNC = "unknown", "sync"
TESTS = ("convergence", "test", "steers", UNKNOWN_USE)
# An output up to this size is kept in a log on the card; a larger one is sent to the host at once.
_LARGEST_LOGGED_BYTES = 4096
_OWN_PLACES = "send each output to its own place in pinned memory, and use it after a wait"


def purposes(loop: Repeat) -> list[str | None]:
    """For each of a loop's own steps, why the host waits there, or None if it is no sync and no readback.

    A sync that ends a copy to the host is a readback of unknown use, unless the iterations are independent.
    One on the line of the readback before it is a part of that call.
    """
    found: list[str | None] = []
    is_arriving, read_at, use = False, "", UNKNOWN_USE
    facts = list(map_once(lambda step: (is_wait(step), any(map(_is_download, walk([step])))), loop.steps))
    # Twice, since a copy at the end of one iteration may be awaited in the next.
    for step, (waits, downloads) in zip([*loop.steps] * 2, facts * 2, strict=True):
        if waits and isinstance(step, Readback):
            read_at, use = step.at, step.use or UNKNOWN_USE
            found.append(use)
        elif waits and isinstance(step, Sync) and step.at and step.at == read_at:
            found.append(use)
        elif waits and isinstance(step, Sync):
            found.append(UNKNOWN_USE if is_arriving and not loop.independent else PLAIN_SYNC)
        else:
            found.append(None)
            read_at = read_at if type(step) is Host else ""
        is_arriving = not waits and (is_arriving or downloads)
    return found[len(loop.steps) :]


def _is_download(step: Step) -> bool:
    return isinstance(step, Copy) and step.direction == "d2h" and step.pinned and not step.kept


def waits_for(loop: Repeat, *wanted: str) -> list[Step]:
    return [step for step, purpose in zip(loop.steps, purposes(loop), strict=True) if purpose in wanted]


def holds_test(steps: Steps) -> bool:
    return any(waits_for(loop, *TESTS) for loop in work_loops(steps))


def refuse_steering(loop: Repeat) -> None:
    if found := changing(loop.steps, "readback"):
        raise NotPossible(f"{described(found)}; a kernel would have to work that out on the card")
    for step in waits_for(loop, "steers"):
        raise NotPossible(f"{named(step)} steers the work that follows")


def with_waits(loop: Repeat, change: Callable[[Step, str], Steps]) -> list[Step]:
    """A loop's body with each sync and readback changed. Host work that only issues one goes when it does."""
    body: list[Step] = []
    for step, purpose in zip(loop.steps, purposes(loop), strict=True):
        steps = change(step, purpose) if purpose else [step]
        if step not in steps and body and isinstance(body[-1], Host) and body[-1].issuing:
            body.pop()
        body += steps
    return body


def can_be_deferred(output: Readback) -> bool:
    return output.pinned or parse_bytes(output.bytes) <= _LARGEST_LOGGED_BYTES


def deferred(draft: Draft, output: Readback, iterations: int) -> tuple[Step, list[Step]]:
    """What takes an output's place in a loop that does not wait for it, and what fetches it after the loop."""
    text, because = "the host needs no result in between", f"{named(output)} is output"
    size_bytes = parse_bytes(output.bytes)
    draft.concerns([output])
    if size_bytes > _LARGEST_LOGGED_BYTES:
        draft.mend(text, because, _OWN_PLACES)
        copy = Copy("d2h", size_bytes, True, output.stream, output.at, output.buffer, kept=True)
        return copy, [Sync(output.stream)]
    draft.mend(
        text, because, "let a tiny kernel add each output to a log on the card, and read that after the loop"
    )
    log = draft.moving("log", size_bytes, size_bytes, output.stream)
    return log, [replace(output, bytes=size_bytes * iterations)]


def logged(draft: Draft, test: Step, iterations: int) -> tuple[list[Step], list[Step]]:
    """As `deferred`, for a test that the host no longer reads in every iteration. Nothing, unless it is kept."""
    if not (isinstance(test, Readback) and test.kept):
        return [], []
    if parse_bytes(test.bytes) > _LARGEST_LOGGED_BYTES:
        draft.check(f"the host can do without what it keeps from {named(test)}", False, silent=True)
        return [], []
    log, fetch = deferred(draft, replace(test, use="output", kept=False), iterations)
    return [log], fetch


def allow_further_iterations(draft: Draft, loop: Repeat, every: int) -> int:
    """The iterations that a loop runs if it tests in one of `every`. Raises if further ones may do harm."""
    for step in waits_for(loop, "test"):
        raise NotPossible(f"{named(step)} is no convergence test, so a further iteration may do harm")
    count, unknown = -(-loop.count // every) * every, waits_for(loop, UNKNOWN_USE)
    further = f"up to {every - 1} further iteration{'s do' if every > 2 else ' does'} no harm"
    if unknown:
        draft.check(
            f"{joined(map(named, unknown))} only tests convergence, and {further}", False, silent=True
        )
    else:
        tests = joined(map(named, waits_for(loop, "convergence")))
        differ = "results differ by at most about its tolerance" + " for each of them" * (every > 2)
        draft.check(f"{further}, within the loop's own limit: {tests} tests convergence, so {differ}", True)
    if loop.bounded and every <= loop.count:
        draft.assume("the loop still stops at its limit, with no further iterations")
        return loop.count
    if count > loop.count:
        draft.assume(f"the loop runs {count:,} iterations instead of {loop.count:,}")
    return count


def thinned(draft: Draft, loop: Repeat, every: int) -> list[Step]:
    """A loop that tests in every Nth iteration only, and waits for nothing else that can be put off.

    One with no test syncs in every Nth iteration instead. With 0 it never does.
    """
    tests, count = waits_for(loop, *TESTS), loop.count
    rarer_tests = tests if every != 1 else []
    if rarer_tests:
        refuse_steering(loop)
        if every:
            count = allow_further_iterations(draft, loop, every)
        else:
            _allow_no_test(draft, loop)
    if syncs := waits_for(loop, PLAIN_SYNC):
        _allow_no_syncs(draft, loop, syncs)
    draft.concerns([*rarer_tests, *syncs])

    # An output after a whole inner loop is rare enough to stay where it is.
    outputs = [] if any(map(is_work_loop, loop.steps)) else waits_for(loop, "output")
    put_off = {
        step: deferred(draft, step, count)
        for step in outputs
        if isinstance(step, Readback) and can_be_deferred(step)
    }
    if gone := [*syncs, *put_off, *rarer_tests]:
        _keep_order_without(draft, loop, gone)
    logs = {step: logged(draft, step, count) for step in rarer_tests}
    after = [step for _, fetch in (*put_off.values(), *logs.values()) for step in fetch]

    def body(*kept: str) -> list[Step]:
        def change(step: Step, purpose: str) -> Steps:
            if isinstance(step, Readback) and purpose == "output":
                return [put_off[step][0] if step in put_off else step]
            if isinstance(step, Sync) and purpose == "output":
                return [] if any(output.at == step.at for output in put_off) else [step]
            if isinstance(step, Readback) and step in logs:
                return [*logs[step][0], *[replace(step, kept=False)] * (purpose in kept)]
            return [step] if purpose in kept else []

        return with_waits(loop, change)

    quiet = body()
    if not every or every > count or not (tests or syncs):
        return [replace(loop, steps=quiet), *after]
    group = [*([Repeat(every - 1, quiet)] if every > 1 else []), *body(*(TESTS if tests else [PLAIN_SYNC]))]
    return [replace(loop, count=count // every, steps=group), *repeated(count % every, quiet), *after]


def iterations_between_waits(loop: Repeat) -> int:
    """More than one if `thinned` has grouped the iterations."""
    first, rest = loop.steps[0], replace(loop, steps=loop.steps[1:])
    if not isinstance(first, Repeat):
        return 1
    quiet = with_waits(rest, lambda step, purpose: [step] if purpose == "output" else [])
    return first.count + 1 if list(first.steps) == quiet != list(rest.steps) else 1


def _allow_no_test(draft: Draft, loop: Repeat) -> None:
    for step in waits_for(loop, "convergence", "test"):
        raise NotPossible(f"{named(step)} is the loop's test, which cannot be removed")
    waits = joined(map(named, waits_for(loop, UNKNOWN_USE)))
    draft.check(f"the iteration count is known, and nothing needs {waits}", False, silent=True)


def is_vouched_for(workload: Workload, loop: Repeat) -> bool:
    """Only an author's word counts here: recordings call a loop independent by its work on the card."""
    return loop.independent and not (workload.profiled or workload.observed)


def _keep_order_without(draft: Draft, loop: Repeat, gone: Steps) -> None:
    """Any wait may also keep streams in order, or tell the host that it can refill a buffer."""
    workload, steps, which = draft.workload, list(walk(loop.steps)), joined(map(named, gone))
    if len(streams_of(loop.steps)) > 1:
        needs = needs_between_streams(workload, loop.steps)
        if needs and not any(isinstance(step, Wait) for step in steps):
            raise NotPossible(f"{needs[0]} in another stream, and only {which} keeps them in order")
        draft.check(f"the loop's streams stay in order without {which}", needs == [], silent=True)
    uploads = [
        step
        for step in steps
        if isinstance(step, Copy) and step.direction == "h2d" and step.pinned and not step.constant
    ]
    if uploads and not is_vouched_for(workload, loop):
        draft.check(
            f"the host does not refill the source of {named(uploads[0])} too early", False, silent=True
        )


def _allow_no_syncs(draft: Draft, loop: Repeat, syncs: Steps) -> None:
    workload, steps, which = draft.workload, list(walk(loop.steps)), joined(map(named, syncs))
    for step in filter(is_allocation, steps if is_trace(workload) else ()):
        raise NotPossible(f"the loop frees memory{place(step)}, which syncs; apply allocate-once first")
    text = f"the host needs no result at {which}"
    if kept := [step for step in steps if isinstance(step, Copy) and step.kept and step.pinned]:
        draft.mend(text, f"{named(kept[0])} is output", _OWN_PLACES)
    else:
        is_known = workload.observed or (changes_are_known(loop.steps) and not is_trace(workload))
        draft.check(text, is_vouched_for(workload, loop) or is_known)
    if workload.launcher == "torch":
        _copy_without_blocking(draft, steps, syncs)


def _copy_without_blocking(draft: Draft, steps: Steps, syncs: Steps) -> None:
    """PyTorch itself syncs after a copy to the card."""
    lines = {step.at for step in syncs if isinstance(step, Sync) and step.at}
    for step in steps:
        if isinstance(step, Copy) and step.direction == "h2d" and step.at in lines:
            because = f"PyTorch syncs after {named(step)}"
            draft.mend("each sync is a call of your own", because, f"pass non_blocking=True{place(step)}")
