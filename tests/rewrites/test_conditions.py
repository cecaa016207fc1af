"""For each condition of each rewrite, a program that fails it: it gets a legal form, or a refusal."""

import pytest
from msgspec.structs import replace

from gpusim import (
    Arguments,
    Change,
    Copy,
    Graph,
    Host,
    Launch,
    Need,
    NotPossible,
    Readback,
    Record,
    Repeat,
    Sync,
    Use,
    Wait,
    Workload,
)
from gpusim.rewrites import apply
from gpusim.rewrites.common.conditions import safety
from gpusim.workload.checks import check
from gpusim.workload.steps import launch_counts
from tests.toy_card import kernel, time_us, toy_card

ON_THE_CARD = ["graph-while", "device-loop", "persistent"]
REPLAYED = ["graph", *ON_THE_CARD]


def launch(name="a", *changes, needs=(), uses=(), **fields):
    return Launch(name, at="app.py:7", uses=uses, needs=needs, changes=changes, **fields)


def readback(use, size=4, **fields):
    return Readback(size, at="app.py:9", use=use, **fields)


def watched(*steps, launcher="cuda", **kernels):
    kernels = {"a": kernel(10), "b": kernel(20), **kernels}
    workload = Workload(observed=True, launcher=launcher, kernels=kernels, steps=steps)
    check(workload)
    return workload


def loop(*body, **fields):
    return watched(Repeat(100, body, at="app.py:5"), **fields)


def traced(*body, independent=False):
    return replace(watched(Repeat(100, body, independent)), observed=False, profiled=True)


def rewritten(workload, *rewrites):
    found = apply(workload, rewrites, toy_card())
    check(found.workload)
    return found


def with_status(found, status):
    return " | ".join(condition.text for condition in found.conditions if condition.status == status)


A, B, CONVERGED, SYNC = launch("a"), launch("b"), readback("convergence"), Sync("main", at="app.py:8")
COUNTER, SWAP = Change("counter", "k"), Change("swap", "u")
ALLOCATION = Host("50 us", at="app.py:6", allocates=4096)
STENCIL = launch("b", needs=[Need("a", "grid", "u")])
HOST_ARRAYS = {"launcher": "numba", "a": kernel(10, arguments=Arguments(host_arrays=1))}
TOUCHED = launch("a", Change("touched", "x"), uses=[Use("x", read=64, written=8)])
ANOTHER_ARRAY = launch("a", Change("computed", "x"), uses=[Use("x", read=8)])
KEPT = Copy("d2h", 64, True, kept=True)
SHIFTING = launch("a", Change("computed", "j"), needs=[Need("a", "thread", "u")], uses=[Use("u", 8, 8)])
CARRIED = launch("a", needs=[Need("a", "thread", "u")], uses=[Use("u", 8, 8)])

NO_LEGAL_FORM = [
    (
        REPLAYED,
        loop(launch(blocker="it asks for a size")),
        "a at app.py:7 cannot be captured: it asks for a size",
    ),
    (REPLAYED, loop(launch("a", Change("grid"))), "the grid of a at app.py:7 changes"),
    (REPLAYED, loop(launch("a", Change("shape", "cache"))), "cache of a at app.py:7 changes its shape"),
    (REPLAYED, loop(ALLOCATION, A), "allocates memory at app.py:6; apply allocate-once first"),
    (REPLAYED, loop(launch("a", Change("new", "t"))), "t of a at app.py:7 is allocated in each iteration"),
    (["fewer-syncs", *REPLAYED], loop(A, readback("steers")), "the readback at app.py:9 steers the work"),
    (
        ["fewer-syncs", "streams", *ON_THE_CARD],
        loop(launch("a", Change("readback", "alpha")), readback("steers")),
        "alpha of a at app.py:7 is worked out from a value that was read back",
    ),
    (["fewer-syncs", "graph:unroll=4"], loop(A, readback("test")), "a further iteration may do harm"),
    (
        ["fewer-syncs:every=0"],
        loop(A, readback("convergence", "8 KiB")),
        "the loop's test, which cannot be removed",
    ),
    (
        ["fewer-syncs"],
        loop(A, SYNC, launch("b", needs=[Need("a", "grid", "u")], stream="x"), Sync("x")),
        "b at app.py:7 needs other blocks' u from a in another stream",
    ),
    (ON_THE_CARD, loop(A, Host("1 ms", at="app.py:8"), CONVERGED), "1.00 ms of work on the host at app.py:8"),
    (ON_THE_CARD, loop(A, readback("output", "1 MiB")), "takes 1.* of output to the host"),
    (["graph-while"], loop(Copy("h2d", 64, True, at="app.py:6"), A), "app.py:6 carries other data in each"),
    (["fuse"], loop(A, STENCIL), "b at app.py:7 needs other blocks' u from a"),
    (["streams"], loop(CARRIED), "needs its own thread's u from a in the iteration before"),
    (["streams"], loop(launch("a", SWAP)), "u of a at app.py:7 is swapped"),
    (
        ["device-arrays"],
        loop(launch("a", Change("touched", "x")), **HOST_ARRAYS),
        "x of a .* used by the host",
    ),
    (["device-arrays"], loop(launch("a", Change("new", "x")), **HOST_ARRAYS), "allocated in each iteration"),
    (["device-arrays"], watched(A, **HOST_ARRAYS), "launched only once"),
    (["allocate-once"], loop(A), "no loop is known to allocate"),
    (["fewer-syncs"], traced(ALLOCATION, A, SYNC), "frees memory at app.py:6, which syncs"),
    (["fuse"], loop(A, Host("1 ms"), B, **HOST_ARRAYS), "no two neighbouring kernels"),
    (["launcher", *REPLAYED], loop(A, **HOST_ARRAYS), "apply device-arrays first"),
    (ON_THE_CARD, loop(Copy("h2d", 64, at="app.py:6"), A), "pageable memory at app.py:6"),
    (["device-loop", "persistent"], loop(A, a=kernel(1, library=True)), r"library kernels \(a\)"),
    (["device-loop", "persistent"], loop(Copy("h2d", 64, True), A), "between host and card"),
]


@pytest.mark.parametrize(
    ("rewrite", "workload", "reason"), [(one, *rest) for names, *rest in NO_LEGAL_FORM for one in names]
)
def test_a_failed_condition_with_no_legal_form_is_refused_with_its_line(rewrite, workload, reason):
    with pytest.raises(NotPossible, match=reason):
        rewritten(workload, rewrite)


LEGAL_FORMS = [
    ("graph", loop(launch("a", COUNTER)), "work out k from a counter on the card"),
    ("graph:unroll=100", loop(launch("a", COUNTER)), "capture every iteration, each with its own"),
    ("graph", loop(launch("a", Change("computed", "t"))), "fill a table of t"),
    ("graph", loop(launch("a", Change("readback", "s")), readback("steers")), "pass s in pinned memory"),
    ("graph", loop(launch("a", SWAP)), "capture 2 graphs, one for each order of the buffers"),
    ("graph:unroll=10", loop(launch("a", SWAP)), "keep a multiple of 2 iterations in a graph"),
    ("graph:unroll=10", loop(launch("a", Change("swap", "u", 3))), "capture 3 graphs"),
    ("graph", loop(Copy("h2d", 4, constant=True), A), "replace the copy by a tiny kernel"),
    ("graph", loop(Copy("h2d", 4096, constant=True), A), "make the copy from a second buffer on the card"),
    ("graph-while", loop(launch("a", COUNTER)), "work out k from a counter on the card"),
    ("graph-while", loop(launch("a", SWAP), CONVERGED), "put 2 iterations in the body"),
    ("graph-while", loop(launch("a", SWAP), readback("test")), "choose its buffers by a counter on the card"),
    (
        "graph-while",
        loop(A, readback("convergence", "8 KiB")),
        "let a further kernel reduce what the host tested",
    ),
    ("graph-while", loop(A, readback("output")), "add each output to a log on the card"),
    ("device-loop", loop(launch("a", COUNTER, SWAP)), "the launching kernel swap the buffers"),
    ("persistent", loop(launch("a", COUNTER, SWAP)), "swap the buffers inside the kernel, after a barrier"),
    (
        "fewer-syncs:every=0",
        loop(A, readback("output", "1 MiB", pinned=True)),
        "its own place in pinned memory",
    ),
    (
        "fuse",
        loop(A, launch("b", needs=[Need("a", "block", "u")])),
        "put a syncthreads() before b at app.py:7",
    ),
    (
        "launcher",
        loop(launch("a", COUNTER), launcher="numba"),
        "let the compiled loop set k before each launch",
    ),
    ("launcher", loop(launch("a", SWAP), launcher="numba"), "once for each order of the buffers"),
    ("allocate-once", loop(launch("a", Change("new", "u"), uses=[Use("u", read=8)])), "make two of each"),
    (
        "allocate-once",
        loop(launch("a", Change("new", "u"), Change("shape", "u"), uses=[Use("u", written=8)])),
        "allocate the largest, and pass views",
    ),
    ("graph", loop(ANOTHER_ARRAY), "update x in place, or make each a row of one array"),
    ("persistent", loop(launch("a", Change("computed", "t"))), "fill a table of t"),
    ("device-arrays", loop(TOUCHED, **HOST_ARRAYS), "copy x to the card before the launches"),
    ("device-arrays", loop(ANOTHER_ARRAY, **HOST_ARRAYS), "keep x in one array"),
    ("fewer-syncs:every=0", loop(A, KEPT, SYNC), "its own place in pinned memory"),
    (
        "fewer-syncs:every=0",
        loop(Copy("h2d", 64, at="app.py:8"), SYNC, A, launcher="torch"),
        "pass non_blocking=True at app.py:8",
    ),
    ("fuse", loop(A, STENCIL, launch("c"), c=kernel(1)), "start a new kernel with b at app.py:7"),
]


@pytest.mark.parametrize(("rewrite", "workload", "legal_form"), LEGAL_FORMS)
def test_a_failed_condition_gets_a_legal_form_which_the_change_describes(rewrite, workload, legal_form):
    found = rewritten(workload, rewrite)
    assert legal_form in with_status(found, "fails")
    assert legal_form in found.changes[0]
    assert safety(found.conditions) == "checked"


UNKNOWNS = [
    (REPLAYED, loop(Launch("a")), "arguments and shapes are the same"),
    (
        ["graph", "graph-while"],
        loop(A, a=kernel(1, library=True)),
        "the library calls at app.py:7 can be captured",
    ),
    (["graph"], loop(A, readback(None)), "does not steer the work"),
    (["graph"], loop(Copy("h2d", 64, True), A), "is the same in every replay, and ready in time"),
    (["fewer-syncs"], loop(A, readback(None)), "only tests convergence"),
    (["fewer-syncs"], loop(Copy("h2d", 64, True), A, SYNC), "does not refill the source"),
    (
        ["fewer-syncs"],
        loop(Graph([A, Copy("d2h", 4, True)]), SYNC),
        "the sync at app.py:8 only tests convergence",
    ),
    (["fuse"], loop(Launch("a"), Launch("b")), "no block needs another block's result"),
    (
        ["fuse"],
        loop(launch(uses=[Use("u", 0, 8)]), launch("b", uses=[Use("u", 8)]), b=kernel(1, sampled=True)),
        "sample of b",
    ),
    (["fuse"], loop(SHIFTING, SHIFTING), "touches do not depend on j"),
    (["fewer-syncs"], traced(A, SYNC, independent=True), "the host needs no result"),
    (["streams"], traced(Launch("a"), independent=True), "no iteration needs the one before"),
    (ON_THE_CARD, loop(A, readback(None)), "the host needs nothing from the readback at app.py:9"),
    (["device-arrays"], loop(Launch("a"), **HOST_ARRAYS), "the host does not touch the arrays of a"),
    (["launcher"], loop(A, Host("1 ms"), launcher="numba"), "can be compiled too"),
    (["persistent"], loop(A, B, b=kernel(1, block=32, shared_memory=128)), "shared memory in b also suits"),
    (
        ["device-children:threshold=1"],
        loop(A, a=kernel(1).changed(grid=None, block_time=None, items=[5], item_time="1 us")),
        "in any order",
    ),
]


@pytest.mark.parametrize(
    ("rewrite", "workload", "text"), [(one, *rest) for names, *rest in UNKNOWNS for one in names]
)
def test_a_condition_that_no_fact_settles_is_unknown_and_is_assumed(rewrite, workload, text):
    found = rewritten(workload, rewrite)
    assert text in with_status(found, "unknown")
    assert text in " | ".join(found.assumptions)
    assert safety(found.conditions) == "assumed"


@pytest.mark.parametrize("rewrite", ["fewer-syncs", "fuse", "dependent-launch", *REPLAYED])
def test_with_every_fact_in_its_favour_a_rewrite_is_checked_and_names_its_lines(rewrite):
    found = rewritten(loop(A, launch("b", needs=[Need("a", "thread", "u")]), CONVERGED), rewrite)
    assert {condition.status for condition in found.conditions} == {"holds"}
    assert found.at and set(found.at) <= {"app.py:5", "app.py:7", "app.py:9"}


def test_a_counter_on_the_card_costs_a_kernel_in_each_graph():
    found = rewritten(loop(launch("a", COUNTER)), "graph:unroll=10").workload
    assert launch_counts(found.steps) == {("a", None): 100, ("advance counter", None): 10}


def test_fuse_stops_at_a_stencil_and_goes_on_after_it():
    found = rewritten(loop(A, STENCIL, launch("c"), c=kernel(1)), "fuse")
    assert found.workload.launched() == ["a", "b+c"]


def test_a_merged_kernel_is_not_merged_across_a_stencil_on_its_first_stage():
    found = rewritten(loop(A, launch("c"), STENCIL, c=kernel(1)), "fuse")
    assert found.workload.launched() == ["a+c", "b"]
    with pytest.raises(NotPossible, match="other blocks' u from a"):
        rewritten(found.workload, "fuse")


@pytest.mark.parametrize("rewrite", ["fewer-syncs:every=0", "fuse", "launcher", *REPLAYED])
def test_the_programs_own_python_stays_after_every_rewrite(rewrite):
    workload = loop(Host("5 us", True), A, Host("1 ms"), B, SYNC, launcher="numba")
    assert 100_000 <= time_us(rewritten(workload, rewrite).workload) <= 100 * 1035


def test_a_rare_output_stays_and_the_loop_between_two_of_them_is_rewritten():
    printed = readback("output")
    workload = watched(Repeat(4, [Repeat(500, [A]), printed]))
    assert rewritten(workload, "graph-while").workload.steps == (
        Repeat(4, [Repeat(500, [A], on="graph"), printed]),
    )
    assert rewritten(workload, "graph:unroll=10").workload.steps == (
        Repeat(4, [Repeat(50, [Graph([Repeat(10, [A])])]), printed]),
    )


def test_events_may_keep_streams_in_order_in_place_of_a_sync():
    later = launch("b", needs=[Need("a", "grid", "u")], stream="x")
    found = rewritten(loop(A, Record("e"), Wait("e", "x"), later, Sync("device")), "fewer-syncs")
    assert "streams stay in order" in with_status(found, "unknown")


def test_allocate_once_pays_for_one_allocation_and_clears_the_way_for_a_graph():
    workload = loop(ALLOCATION, launch("a", Change("new", "t"), uses=[Use("t", written=8)]), SYNC)
    found = rewritten(workload, "allocate-once")
    assert (time_us(workload), time_us(found.workload)) == (100 * 60, 50 + 100 * 10)
    assert (found.changes, found.at) == (("allocate the buffer t once, before the loop",), ("app.py:6",))
    assert safety(rewritten(workload, "allocate-once", "graph").conditions) == "checked"


def test_another_library_passes_each_of_the_parameters_that_numbas_arrays_become():
    def python_us(arguments):
        workload = loop(A, launcher="numba", a=kernel(0, arguments=arguments))
        return time_us(rewritten(workload, "launcher:to=cupy").workload, cupy_scalar=1) / 100

    assert python_us(Arguments(arrays=18, scalars=2)) == 18 * 7 + 2
    assert python_us(Arguments(arrays=2, parameters=18)) == 18


def test_a_buffer_that_a_copy_fills_is_not_carried_over():
    body = [ALLOCATION, Copy("h2d", 8, buffer="t"), launch("a", Change("new", "t"), uses=[Use("t", read=8)])]
    assert {one.status for one in rewritten(loop(*body), "allocate-once").conditions} == {"holds"}


def test_an_array_that_the_host_touches_is_still_copied():
    (found,) = rewritten(loop(TOUCHED, **HOST_ARRAYS), "device-arrays").workload.steps
    assert [(type(step), getattr(step, "bytes", None)) for step in found.steps] == [
        (Copy, 64),
        (Launch, None),
        (Readback, 8),
    ]


def test_a_sync_that_stays_after_a_graph_keeps_the_launchers_time_for_it():
    workload = loop(Host("5 us", True), A, Host("60 us", True), SYNC)
    assert time_us(rewritten(workload, "graph").workload) == 100 * 60


def test_a_merged_launch_pays_for_the_host_arrays_of_all_its_parts():
    def part(name, array):
        return launch(name, Change("touched", array), uses=[Use(array, read=8)])

    one = kernel(1, arguments=Arguments(host_arrays=1), launch_cost="300 us")
    found = rewritten(loop(part("a", "x"), part("b", "y"), launcher="numba", a=one, b=one), "fuse")
    assert time_us(found.workload) == pytest.approx(100 * 602, rel=0.01)


def test_an_unrolled_graph_says_how_many_iterations_it_holds_and_what_becomes_of_the_rest():
    (change,) = rewritten(loop(A, B), "graph:unroll=32").changes
    assert change.startswith("capture 32 iterations as a graph (64 nodes)") and "left over" in change


def test_a_sync_within_a_readbacks_own_call_stays_and_goes_with_it():
    within = Sync("main", at="app.py:9")
    with pytest.raises(NotPossible, match="no loop holds a sync or a readback that can be removed"):
        rewritten(loop(A, readback("output", "1 MiB"), within), "fewer-syncs:every=0")
    (found, _) = rewritten(loop(A, readback("output"), within), "fewer-syncs:every=0").workload.steps
    assert within not in found.steps


def test_the_layers_in_a_pytorch_trace_are_not_taken_for_a_loop_that_the_card_could_run():
    with pytest.raises(NotPossible, match="may be a model's layers"):
        rewritten(replace(traced(Launch("a")), launcher="torch"), "graph-while")


def test_launches_between_the_hosts_own_copies_can_be_captured_but_not_tested_less_often():
    workload = loop(TOUCHED, TOUCHED, **HOST_ARRAYS)
    (found,) = rewritten(workload, "device-arrays", "graph").workload.steps
    assert [type(step) for step in found.steps] == [Copy, Graph, Readback]
    with pytest.raises(NotPossible, match="no convergence test"):
        rewritten(workload, "device-arrays", "fewer-syncs")


def test_a_constant_upload_between_kernels_becomes_a_kernel_that_can_be_launched_early():
    found = rewritten(loop(Copy("h2d", 4, constant=True), A, readback("convergence")), "dependent-launch")
    clear, work, _ = found.workload.steps[0].steps
    assert (clear.kernel, clear.dependent, work.dependent) == ("set", False, True)


@pytest.mark.parametrize("rewrite", ON_THE_CARD)
def test_a_script_still_reads_how_its_loop_on_the_card_ended(rewrite):
    _, last = rewritten(loop(A, readback("convergence")), rewrite).workload.steps
    assert last == readback("output")
