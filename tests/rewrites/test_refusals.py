"""Why a rewrite is not possible, and mistakes in naming one."""

from dataclasses import replace

import pytest

from gpusim import (
    Arguments,
    Child,
    Copy,
    GpusimError,
    Graph,
    Host,
    Kernel,
    Launch,
    NotPossible,
    Readback,
    Repeat,
)
from gpusim.rewrites import REWRITES, apply, parse
from tests.toy_card import kernel, program, toy_card

A, B, TEST = Launch("a"), Launch("b"), Readback(4, pinned=True)
ON_THE_CARD = ["graph-while", "device-loop", "persistent"]


def loop(*body, **fields):
    return program(Repeat(10, [*body, TEST]), **fields)


LIBRARY = loop(A, B, a=kernel(1, library=True), b=kernel(1, library=True))
HOST_ARRAYS = loop(A, launcher="numba", a=kernel(1, arguments=Arguments(host_arrays=1)))
REFUSALS = [
    (["fewer-syncs", *ON_THE_CARD], program(A, TEST), "the host runs no loop of GPU work"),
    (["fewer-syncs"], program(Repeat(10, [A])), "no loop holds a sync or a readback"),
    (["graph"], program(Graph([A])), "no GPU work that a graph could hold and does not hold yet"),
    (["graph:unroll=300000"], program(Repeat(10**6, [A])), "300,000 nodes is past the limit of 200,000"),
    (["graph", "launcher", *ON_THE_CARD], HOST_ARRAYS, "every launch of a; apply device-arrays first"),
    (ON_THE_CARD, loop(A, Host("30 us")), "each iteration needs 30.0 µs of work on the host"),
    (ON_THE_CARD, loop(A, Copy("h2d", 8)), "pageable memory, which needs the host"),
    (ON_THE_CARD, loop(Repeat(5, [A], on="graph")), "holds another that the card already drives"),
    (ON_THE_CARD[1:], loop(A, Copy("h2d", 8, pinned=True)), "copies between host and card"),
    (["device-loop"], LIBRARY, r"library kernels \(a and b\) cannot be launched from the device"),
    (["persistent"], LIBRARY, r"library kernels \(a and b\) cannot be merged"),
    (["graph-while", "persistent"], loop(A, a=kernel(1, children=[Child("b")])), "a cannot launch children"),
    (["device-loop"], loop(Launch("k"), k=Kernel(stages=["a", "b"], joined="barrier")), "a grid barrier"),
    (["persistent"], loop(*[A] * 2001), "more than 2,000 launches"),
    (["dependent-launch"], loop(A), "directly follows another"),
    (["dependent-launch", "fuse", "uber"], LIBRARY, "of your own"),
    (["fuse"], loop(A, B, b=kernel(1, grid=2)), "the same grid and block"),
    (["fuse"], loop(A, Host("1 us"), B), "no two neighbouring kernels"),
    (["fuse"], loop(A, Launch("b", "x")), "no two neighbouring kernels"),
    (["streams"], loop(A), "no loop is marked independent = true"),
    (["launcher:to=cuda"], loop(A), "already made from cuda"),
    (["device-arrays"], loop(A), "no kernel takes host arrays"),
    (["device-children"], loop(A), "looping unevenly"),
    (["uber"], loop(A), "fewer than two kernels"),
    (
        ["uber", "persistent"],
        loop(A, B, b=kernel(1, block=32, registers=200)),
        "largest.*1024 threads with 200",
    ),
    (["split"], loop(A), "having stages"),
    (["outline"], loop(A), "a function that is inlined"),
    (["inline"], loop(A), "a function that is called"),
]


@pytest.mark.parametrize(
    ("rewrite", "workload", "reason"), [(one, *rest) for names, *rest in REFUSALS for one in names]
)
def test_a_rewrite_that_cannot_apply_says_why(rewrite, workload, reason):
    with pytest.raises(NotPossible, match=f"^{rewrite.partition(':')[0]}: .*{reason}"):
        apply(workload, [rewrite], toy_card())


@pytest.mark.parametrize("rewrite", REWRITES)
def test_every_rewrite_refuses_a_program_with_no_gpu_work(rewrite):
    with pytest.raises(NotPossible, match=f"^{rewrite}: ."):
        apply(program(Host("1 us")), [rewrite], toy_card())


@pytest.mark.parametrize("rewrite", ["graph", *ON_THE_CARD, "dependent-launch", "device-children"])
def test_a_rewrite_needs_its_feature_on_the_card(rewrite):
    with pytest.raises(NotPossible, match="the toy profile has no "):
        apply(loop(A, B), [rewrite], replace(toy_card(), features=()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("graphs", "unknown rewrite 'graphs'; did you mean 'graph'?"),
        ("graph:unrol=2", "graph: unknown option 'unrol'; did you mean 'unroll'?"),
        ("graph:10", "graph: write options as key=value, not '10'"),
        ("graph:unroll=0", "graph: unroll: must be a whole number from 1 up, not '0'"),
        ("graph:overhead=5", "graph: overhead: "),
        ("fewer-syncs:every=-1", "fewer-syncs: every: must be a whole number from 0 up"),
        ("streams:count=2000", "streams: count: must be a whole number from 1 to 1,024"),
        ("launcher:to=pytorch", "launcher: to: unknown value 'pytorch'; did you mean 'torch'?"),
        ("fuse:all=1", "fuse: unknown option 'all'; there are none"),
    ],
)
def test_a_mistake_in_a_rewrites_text_is_named(text, message):
    with pytest.raises(GpusimError) as caught:
        parse(text)
    assert str(caught.value).startswith(message)
