"""Instrumenting Numba kernels, as far as it goes with no card. tests/gpu/test_instrumenting.py runs them."""

import math
from textwrap import indent
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from numba import cuda, float32, types, uint32
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.dispatcher import _Kernel

from calibration.recording.instrumenting.arguments import Span
from calibration.recording.instrumenting.building import build
from calibration.recording.instrumenting.compiled import compiled_facts
from calibration.recording.instrumenting.ptx import CannotWatch, instrument
from calibration.recording.instrumenting.shadows import plan_shadows
from gpusim.importers.binaries import read_cubin
from gpusim.importers.scripts.kernel_facts import ENDS_EARLY, MOST_KEPT_THREADS, LaunchFacts, LoopFacts, Trips

H100 = (9, 0, "a")
FLOATS, INTS, MATRIX = types.float64[::1], types.int32[::1], types.float64[:, ::1]


@pytest.fixture(autouse=True)
def compile_for_h100(monkeypatch):
    card = SimpleNamespace(compute_capability=H100[:2])
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    monkeypatch.setattr("cuda.core._program.driver_version", lambda: (99, 0, 0), raising=False)
    monkeypatch.setattr(CUDACodeLibrary, "_ensure_cc", lambda _, capability: capability or H100)


def kernel_of(function, *signature, **options):
    return _Kernel(function, signature, lto=True, **options)


def by_offset(function, code):
    """The verdict on each loop, by its line below the function's first."""
    first = function.__code__.co_firstlineno
    return {loop.line - first: items for loop, (items, _) in zip(code.loops, code.verdicts, strict=True)}


def gather(starts, columns, x, y):
    row = cuda.grid(1)
    if row < y.size:
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += x[columns[entry]]
        y[row] = math.sin(total)


def test_an_unrolled_loop_and_its_remainder_are_one_loop_of_the_source():
    kernel = kernel_of(gather, INTS, INTS, FLOATS, FLOATS)
    code = build(kernel, H100)
    assert by_offset(gather, code) == {4: "summed"}
    assert code.loops[0].file == __file__
    copies = [block for block in code.blocks if block.trips]
    assert max(block.trips[0] for block in copies) > 1
    assert all(block.loads == 2 * block.trips[0] for block in copies)
    linked = {one.name: one for one in read_cubin(bytes(code.link(most_registers=32).code))}
    assert linked[kernel.entry_name].registers <= 32


def carried(a, b, index, n):
    total, best, state, count, before, where = 0.0, 0.0, 1, 0, 0.0, 0
    for i in range(n):
        b[i] = 2 * a[i]
    for i in range(n):
        if a[i] > 0:
            total += a[i]
            count += 1
    for i in range(n):
        best = max(best, a[i])
    for _ in range(n):
        state = (state * 5 + 1) % 64
    for i in range(n):
        total += a[i]
        b[i] = total
    for i in range(n):
        b[i] = a[i] - before
        before = a[i]
    for i in range(n):
        if a[i] > best:
            best, where = a[i], i
    for i in range(n):
        if a[i] > 0:
            b[count] = a[i]
            count += 1
    for i in range(n):
        total = 0.5 * total + a[i]
    b[0] = total + best + state + count + where


def through_memory(a, b, index, n):
    me = cuda.grid(1)
    for i in range(n):
        b[me] += a[i]
    for i in range(1, n):
        b[i] = b[i - 1] + a[i]
    for i in range(n):
        b[i] += a[i]
    for i in range(n):
        cuda.atomic.add(b, index[i], a[i])
    for i in range(n):
        b[index[i]] = a[i]
    for i in range(n):
        if b[index[i]] < 0:
            b[index[i]] = n + 1
    for i in range(n):
        b[i] = a[i]
        cuda.syncthreads()
    for i in range(n):
        b[me] = 0.5 * b[me] + a[i]


def disguised(a, b, index, n):
    either = a if n > 3 else b
    for i in range(1, n):
        either[i] = a[i - 1]
    for i in range(n):
        b[i] = cuda.atomic.add(a, 0, 1.0)
    for i in range(n):
        cuda.atomic.add(a, 0, 1.0)
        b[i] = a[0]
    for i in range(n):
        b[2 * i + index[i]] = a[i]
    for i in range(n):
        a[i] = b[0]
        b[0] = 1
    for i in range(n):
        running = b[0] + a[i]
        b[0] = running
        a[i] = running


def flattened(a, b, index, n):
    for i in range(n):
        for j in range(n):
            b[(i * n + j) * 2 + 1] = a[j]
    for i in range(n):
        b[0] += a[i]
        b[1] -= a[i] * a[i]


def endings(a, b, index, n):
    i = j = k = cuda.grid(1)
    while i < n:
        b[i] = a[i]
        i += cuda.gridsize(1)
    while a[j] > 0:
        j += 1
    for m in range(n):
        if a[m] < 0:
            break
        b[m] = 1
    while k < n:
        k += 1
        if a[k] < 0:
            continue
        b[k] = j


@pytest.mark.parametrize(
    ("function", "verdicts"),
    [
        (carried, "independent summed summed dependent dependent dependent best dependent dependent"),
        (through_memory, "summed dependent independent summed unknown independent dependent unknown"),
        (disguised, "unknown unknown unknown unknown unknown unknown"),
        (flattened, "independent summed independent"),
        (endings, "independent dependent dependent independent"),
    ],
)
def test_items_are_independent_summed_or_dependent(function, verdicts):
    code = build(kernel_of(function, FLOATS, FLOATS, INTS, types.int64), H100)
    assert list(by_offset(function, code).values()) == verdicts.split()


def searches(a, b, index, n):
    best, where = 0.0, 0
    for i in range(n):
        if a[i] < 0:
            break
        if b[i] > best:
            best, where = b[i], i
    index[0] = where
    for j in range(n):
        a[0] = a[0] * a[0] + b[j]
        if a[0] > 4:
            break
    for k in range(n):
        b[cuda.atomic.add(index, 0, 1)] = a[k]
        if a[k] < 0:
            break


def test_an_early_end_does_not_hide_what_else_ties_the_items_together():
    verdicts = build(kernel_of(searches, FLOATS, FLOATS, INTS, types.int64), H100).verdicts
    assert [(kind, reason.startswith(ENDS_EARLY)) for kind, reason in verdicts] == [
        ("dependent", True),
        ("dependent", False),
        ("dependent", False),
    ]


SHARABLE_SEARCHES = [
    "c = abs(a[i] - b[i])\nif c < best:\n    best = c\n    where = i - 1",
    "if abs(a[i]) * 0.5 > best:\n    best, where = abs(a[i]) * 0.5, i",
    "if best <= a[i]:\n    best = a[i]",
    "if i != n // 2 and a[i] > best:\n    best, where = a[i], i",
    "if a[i] > best and b[i] > 0:\n    best, where = a[i], i",
    "total += a[i]\nif a[i] > best:\n    best, where = a[i], i",
    "if a[i] > best:\n    best, where = a[i], i\nb[i] = 2 * a[i]",
    "if a[i] > best:\n    best = a[i]\nif a[i] < other:\n    other, where = a[i], i",
    "c = 0.0\nfor j in range(n):\n    c += a[i * n + j]\nif c < best:\n    best, where = c, i",
]
ORDERED_SEARCHES = [
    "if a[i] > best:\n    best = a[i]\n    total += 1",
    "if a[i] > best:\n    best = a[i]\nelse:\n    total += 1",
    "if a[i] > best:\n    best = a[i]\n    b[i] = 1",
    "if a[i] > best:\n    best = a[i]\n    cuda.atomic.add(index, 0, 1)",
    "if a[i] > best:\n    best = b[i]",
    "if a[i] > best:\n    other = best\n    best = a[i]",
    "if a[i] > best:\n    best = a[i]\nelif a[i] > other:\n    other = a[i]",
    "if a[i] > best or b[i] > 0:\n    best = a[i]",
    "if a[i] > best:\n    where = i\nbest = a[i]",
    "if a[i] > best:\n    best = a[i]\n    if b[i] > 0:\n        where = i",
    "is_new = 0\nif a[i] > best:\n    best, is_new = a[i], 1\nb[i] = is_new",
    "is_new = a[i] > best\nif is_new:\n    best = a[i]\nb[i] = is_new",
    "if a[i] > best:\n    best = a[i]\n    continue\nb[i] = 1",
    "if b[i] > 0 or a[i] > best:\n    best, where = a[i], i",
    "if a[i] > best:\n    best, where = float32(a[i]), i",
    "if a[i] * 0.5 > best:\n    best = a[i] * 0.25",
    "if a[i] - b[i] > best:\n    best = b[i] - a[i]",
    "if math.sin(a[i]) > best:\n    best = math.cos(a[i])",
    "c = a[i]\na[i] = b[i]\nif c > best:\n    best, where = a[i], i",
    "old = best\nfor j in range(n):\n    if a[i * n + j] > old:\n        best, where = a[i * n + j], j",
    "old = best\nif a[i] > best:\n    best, where = a[i], i\nif b[i] < 0:\n    best = old",
    "c = a[where]\nwhere += 1\nif c > best:\n    best = a[where]",
    "if a[i] > best + 0.1:\n    best = a[i]",
    "if a[i] > best:\n    best = a[i]\n    break",
    "if a[i] > 0:\n    where = i",
]


@pytest.mark.parametrize("body", SHARABLE_SEARCHES + ORDERED_SEARCHES)
def test_a_search_for_the_best_item_is_told_from_one_that_depends_on_the_order(body):
    start = "def search(a, b, index, n):\n    best, other, total, where = 0.0, 0.0, 0.0, 0\n    for i in range(n):\n"
    exec(f"{start}{indent(body, 8 * ' ')}\n    b[0] = best + other + total + where", names := dict(globals()))
    kind, reason = build(kernel_of(names["search"], FLOATS, FLOATS, INTS, types.int64), H100).verdicts[0]
    assert kind in (("best",) if body in SHARABLE_SEARCHES else ("unknown", "dependent"))
    assert kind == "best" or "item" in reason


def test_a_loop_too_long_for_a_short_jump_is_read_as_any_other():
    source = "def long(a, n):\n    for i in range(n):\n" + "        a[i] = a[i] * 3 + 1\n" * 25
    exec(source, names := {})
    code = build(kernel_of(names["long"], FLOATS, types.int64), H100)
    (loop,) = code.loops
    assert (loop.is_for, loop.line, code.verdicts) == (True, 2, [("independent", "")])


def test_loops_know_the_loop_around_them_even_across_a_call():
    @cuda.jit(device=True)
    def row_sum(a, i):
        total = float32(0)
        for j in range(a.shape[1]):
            total = float32(total + a[i, j])
        return total

    def nested(a, b):
        for i in range(a.shape[0]):
            for j in range(1, a.shape[1]):
                b[i, j] = b[i, j - 1] + row_sum(a, i)

    code = build(kernel_of(nested, MATRIX, MATRIX), H100)
    outer, inner, called = code.loops
    assert (outer.inside, inner.inside, called.inside) == (None, outer, inner)
    assert by_offset(nested, code) == {1: "independent", 2: "dependent", -4: "summed"}


ACCESSES = """.version 8.0
.target sm_90
.address_size 64
.global .align 4 .b8 table[8] = {1, 2, 3, 4, 5, 6, 7, 8};
.visible .entry accesses(.param .u64 p)
{
    .reg .b64 %rd<4>; .reg .b32 %r<5>; .reg .pred %p;
    ld.param.u64 %rd1, [p];
    ld.global.nc.v4.u32 {%r1, %r2, %r3, %r4}, [%rd1+16];
    @!%p st.u8 [%rd1+-1], %r1;
    atom.global.add.u64 %rd0, [%rd1], 1;
    { red.global.add.noftz.f16x2 [%rd1], %r1; }
    ld.shared.u32 %r1, [%rd1];
    mov.u64 %rd2, table;
    add.s64 %rd3, %rd2, 4;
    ld.global.nc.u32 %r1, [%rd3];
    ret;
}
"""


def test_double_precision_arithmetic_is_counted_but_not_its_moves():
    lines = "fma.rn.f64 a, a, a, a; cvt.f64.f32 a, b; div.rn.f64 a, a, a; mov.f64 a, a; add.f32 b, b, b; ret;"
    instrument(ACCESSES.replace("ret;", lines), blocks := [])
    assert [block.doubles for block in blocks] == [1 + 1 + 8]


def test_each_global_access_is_reported_with_its_width_and_kind():
    blocks = []
    lines = instrument(ACCESSES, blocks).splitlines()
    reports = [line.replace(";", " ").split() for line in lines if "[bytes]" in line]
    assert [(int(words[5]), int(words[8])) for words in reports] == [(16, 1), (1, 2), (8, 3), (4, 3)]
    assert [(block.instructions, block.loads) for block in blocks] == [(9, 1)]


def test_no_call_comes_between_the_instructions_of_a_basic_block():
    rewritten = instrument(ACCESSES, [])
    last_load, end = rewritten.index("ld.global.nc.u32 %r1"), rewritten.rindex("ret;")
    assert rewritten[last_load:end].count("gpusim_touch") == 4


def test_a_grid_barrier_and_half_precision_are_linked_as_numba_links_them():
    def in_step(a):
        a[cuda.grid(1)] = cuda.fp16.hsin(a[0])
        cuda.cg.this_grid().sync()

    kernel = kernel_of(in_step, cuda.types.float16[::1])
    assert kernel.entry_name in [one.name for one in read_cubin(bytes(build(kernel, H100).link(64).code))]
    facts = compiled_facts(kernel)
    assert (facts.grid_barrier, facts.device_runtime, facts.called) == (True, False, None)


def test_linked_code_with_a_variable_of_its_own_is_refused():
    source = 'extern "C" { __device__ int calls; __device__ int ticket() { return atomicAdd(&calls, 1); } }'
    ticket = cuda.declare_device("ticket", "int32()", link=cuda.CUSource(source), abi="c")

    def queue_up(a):
        a[0] = ticket()

    with pytest.raises(CannotWatch, match="global variable"):
        build(kernel_of(queue_up, INTS), H100)


@cuda.jit(device=True, forceinline=True)
def stir(x):
    for shift in range(3, 19):
        x = uint32(uint32(x * 2654435761) ^ (x >> shift))
    return x


def test_an_inlined_function_and_the_same_one_called_have_about_one_size():
    def chain(mix):
        def hashes(a, salt):
            a[0] = mix(mix(mix(mix(uint32(a[0] + salt)))))

        return kernel_of(hashes, types.uint32[::1], types.uint32)

    options = {"device": True, "abi": "c", "abi_info": {"abi_name": "stir"}, "cc": H100[:2]}
    ptx, _ = cuda.compile_ptx(stir.py_func, "uint32(uint32)", **options)
    apart = chain(cuda.declare_device("stir", "uint32(uint32)", link=cuda.PTXSource(ptx.encode()), abi="c"))
    inlined, called = compiled_facts(chain(stir)), compiled_facts(apart)

    assert inlined.name.endswith("chain.<locals>.hashes")
    assert (inlined.parameters, inlined.flat_parameters, inlined.file) == (("a", "salt"), 8, __file__)
    assert (inlined.inlined.name, inlined.inlined.sites, inlined.called) == ("stir", 4, None)
    assert (called.called.name, called.called.sites, called.inlined) == ("stir", 4, None)
    assert inlined.inlined.size_bytes == pytest.approx(called.called.size_bytes, rel=0.2)
    assert 0.7 * inlined.code_bytes < 4 * inlined.inlined.size_bytes <= inlined.code_bytes
    assert len(build(apart, H100).modules) == 2


def test_a_called_function_is_found_behind_inlined_ones():
    options = {"device": True, "abi": "c", "abi_info": {"abi_name": "stir"}, "cc": H100[:2]}
    ptx, _ = cuda.compile_ptx(stir.py_func, "uint32(uint32)", **options)
    apart = cuda.declare_device("stir", "uint32(uint32)", link=cuda.PTXSource(ptx.encode()), abi="c")
    twice = cuda.jit(lambda x: apart(apart(x)), device=True)

    def hashes(a):
        a[0] = twice(twice(a[0]))

    called = compiled_facts(kernel_of(hashes, types.uint32[::1])).called
    assert (called.name, called.sites) == ("stir", 4)


def test_only_the_largest_arrays_are_sampled_to_fit_the_memory():
    def floats(count):
        return Span(0, 2**40, 4 * count, 4, [(4, count)], home=2**40)

    small, large = plan_shadows([floats(1000), floats(2**24)], most_bytes=2**24)
    assert (small.every, small.marks_bytes, large.every) == (1, 4000, 9)
    with pytest.raises(CannotWatch, match="too little memory"):
        plan_shadows([floats(1000)], most_bytes=1000)


def test_trips_survive_json_and_stay_small():
    counts = np.random.default_rng(0).poisson(10, 2**16)
    counts[5] = 70_000
    facts = LaunchFacts(3, loops=(LoopFacts(Trips.of(counts)),))
    trips = msgspec.json.decode(msgspec.json.encode(facts), type=LaunchFacts).loops[0].trips
    assert np.array_equal(trips.counts(), counts)
    assert (trips.longest, trips.total, trips.is_even) == (70_000, counts.sum(), False)
    assert len(trips.packed) < counts.size

    even = Trips.of(np.array([8, 8, 8, 0]))
    assert (even.packed, even.is_even, even.counts().tolist()) == (b"", True, [8, 8, 8, 0])


def test_of_very_many_threads_whole_blocks_are_kept_and_the_summary_stays_exact():
    counts = np.arange(2 * MOST_KEPT_THREADS) // 256
    trips = Trips.of(counts, block_threads=256)
    assert (trips.every_blocks, trips.longest) == (3, counts[-1])
    assert trips.counts()[:512].tolist() == [0] * 256 + [3] * 256
