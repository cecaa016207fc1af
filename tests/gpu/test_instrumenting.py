"""What the watcher sees of small kernels whose accesses and loops can be worked out by hand."""

import gc
import math
import weakref
from itertools import count

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from numba import cuda, float32
from numba.cuda.dispatcher import _Kernel

from calibration.recording.instrumenting.compiled import compiled_facts
from calibration.recording.instrumenting.watcher import Watcher
from calibration.runtime import FIRE_AND_FORGET, IN_ORDER, declare_launch, link_children
from gpusim.importers.scripts.loop_items import item_loop

N, BLOCK = 2**16, 256
GRID = N // BLOCK


@pytest.fixture
def watch(monkeypatch):
    """Makes a watcher. What it returns launches as a script would, and gives the facts."""

    def watching(**bounds):
        watcher, numbers = Watcher(**{"most_s": 60, **bounds}), count()

        def run(kernel, *args, grid=GRID, block=BLOCK, stream=0, known=True, **options):
            found = []
            with monkeypatch.context() as patch:
                patch.setattr(
                    _Kernel,
                    "launch",
                    lambda *all: found.append(watcher.launch(*all, next(numbers), **options)),
                )
                kernel[grid, block, stream](*args)
            assert (found[0].unknown is None) == known, found[0].unknown
            return found[0]

        run.watcher = watcher
        return run

    return watching


def arrays(how_many, size=N, kind=np.float32):
    random = np.random.default_rng(0)
    return [cuda.to_device((random.random(size) * 50).astype(kind)) for _ in range(how_many)]


def needs(facts):
    return {(need.launch, need.position): need.scope for need in facts.needs}


def traffic(facts):
    return [(use.bytes_read, use.bytes_written) for use in facts.arrays]


@cuda.jit
def double(source, target):
    i = cuda.grid(1)
    if i < source.size:
        target[i] = 2 * source[i]


@cuda.jit
def mirror_block(source, target):
    target[cuda.grid(1)] = source[cuda.blockIdx.x * BLOCK + BLOCK - 1 - cuda.threadIdx.x]


@cuda.jit
def relax(old, new):
    i = cuda.grid(1)
    if 0 < i < old.size - 1:
        new[i] = float32(0.5) * (old[i - 1] + old[i + 1])


@cuda.jit
def block_sums(source, total):
    part, t = cuda.shared.array(BLOCK, np.float64), cuda.threadIdx.x
    part[t] = source[cuda.grid(1)]
    cuda.syncthreads()
    half = BLOCK // 2
    while half > 0:
        if t < half:
            part[t] += part[t + half]
        cuda.syncthreads()
        half //= 2
    if t == 0:
        cuda.atomic.add(total, 0, part[0])


@cuda.jit
def divide(values, total):
    values[cuda.grid(1)] /= total[0]


@cuda.jit
def gather(starts, columns, x, y):
    row = cuda.grid(1)
    if row < y.size:
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += x[columns[entry]]
        y[row] = 0.15 / y.size + 0.85 * total


def test_thread_block_and_grid_are_told_apart(watch):
    run, (a, b, c, d, e) = watch(), arrays(5)
    first = run(double, a, b)
    assert (traffic(first), first.needs, first.outside, first.sampled) == (
        [(4 * N, 0), (0, 4 * N)],
        (),
        False,
        False,
    )
    assert (first.loads, first.loops) == (1, ())
    assert 5 < first.instructions < 40
    assert needs(run(double, b, c)) == {(0, 0): "thread"}
    assert needs(run(mirror_block, c, d)) == {(1, 0): "block"}
    assert needs(run(relax, d, e)) == {(2, 0): "grid"}
    assert needs(run(double, b, c)) == {(0, 0): "thread", (1, 1): "thread", (2, 1): "block"}
    run.watcher.forget()
    after = run(relax, c, b)
    assert (after.needs, after.needs_since) == ((), 5)


def test_swapped_buffers_need_both_launches_before(watch):
    run, (a, b) = watch(), arrays(2)
    stream = cuda.stream()
    run(relax, a, b, stream=stream)
    assert needs(run(relax, b, a, stream=stream)) == {(0, 0): "grid", (0, 1): "grid"}
    assert needs(run(relax, a, b, stream=stream)) == {(0, 1): "thread", (1, 0): "grid", (1, 1): "grid"}


def test_a_sum_through_shared_memory_runs_once_and_is_needed_by_the_whole_grid(watch):
    run, values, total = watch(), cuda.to_device(np.arange(N, dtype=float)), cuda.to_device(np.zeros(1))
    facts = run(block_sums, values, total)
    assert total[0] == N * (N - 1) / 2
    assert (traffic(facts), facts.outside) == ([(8 * N, 0), (32, 32)], False)
    assert [use.atomic for use in facts.arrays] == [False, True]
    (loop,) = facts.loops
    assert (loop.trips.longest, loop.trips.is_even, loop.trips.packed, loop.items) == (
        8,
        True,
        b"",
        "dependent",
    )
    assert needs(run(divide, values, total)) == {(0, 0): "thread", (0, 1): "grid"}


def test_a_million_uneven_rows_give_their_lengths_exactly_and_the_same_results(watch):
    rows, random = 10**6, np.random.default_rng(1)
    weights = np.arange(1, rows + 1) ** -0.7
    lengths = random.permutation(random.multinomial(10 * rows, weights / weights.sum()))
    starts = cuda.to_device(np.concatenate([[0], lengths.cumsum()]).astype(np.int32))
    columns = cuda.to_device(random.integers(rows, size=10 * rows, dtype=np.int32))
    run, (rank, x, plain), grid = watch(), arrays(3, rows, float), -(-rows // BLOCK)
    double[grid, BLOCK](rank, x)
    gather[grid, BLOCK](starts, columns, x, plain)

    y = cuda.device_array(rows)
    for first in (0, 2, 4):
        run(double, rank, x, grid=grid)
        facts = run(gather, starts, columns, x, y, grid=grid)
        assert (needs(facts)[first, 2], facts.sampled) == ("grid", False)
    (loop,) = facts.loops
    assert np.array_equal(loop.trips.counts()[:rows], lengths)
    assert (loop.items, loop.line, loop.loads) == ("summed", gather.py_func.__code__.co_firstlineno + 5, 2)
    assert traffic(facts)[1:] == [(40 * rows, 0), (8 * rows, 0), (0, 8 * rows)]
    assert np.array_equal(y.copy_to_host(), plain.copy_to_host())


def test_a_walk_along_an_array_opens_fewer_sectors_than_a_gather(watch):
    starts = cuda.to_device(np.arange(4097) * 256)
    columns = cuda.to_device(np.random.default_rng(0).integers(N, size=4096 * 256, dtype=np.int32))
    loop = item_loop(watch()(gather, starts, columns, *arrays(1), *arrays(1, 4096), grid=16), 0)
    assert [one.size for one in loop.accessed] == [columns.nbytes, 4 * N]
    assert [one.accesses for one in loop.accessed] == pytest.approx([1, 1], rel=0.05)
    assert [one.sectors for one in loop.accessed] == pytest.approx([1 / 8, 1], rel=0.15)


def test_children_are_counted_by_generation_and_run_once(watch):
    launch_branch, launch_leaf = declare_launch("branch", "int32[::1]"), declare_launch("leaf", "int32[::1]")

    @cuda.jit
    def leaf(threads):
        cuda.atomic.add(threads, 0, 1)

    @cuda.jit
    def branch(threads):
        if cuda.threadIdx.x < 3:
            launch_leaf(4, 32, IN_ORDER, threads)

    @cuda.jit
    def root(threads):
        if cuda.threadIdx.x < 5:
            launch_branch(1, 64, FIRE_AND_FORGET, threads)

    linked = link_children(root, {launch_branch: branch, launch_leaf: leaf})
    threads = cuda.to_device(np.zeros(1, np.int32))
    facts = watch()(linked, threads, grid=2, known=False)
    assert facts.children, facts.unknown
    assert [(one.parent, one.kernel, one.stream, one.grids, one.blocks) for one in facts.children] == [
        ("", "branch", "fire-and-forget", 10, 10),
        ("branch", "leaf", "null", 30, 120),
    ]
    assert threads[0] == 120 * 32


def test_nested_loops_and_while_loops_are_counted_apart(watch):
    @cuda.jit(device=True)
    def waves(x, terms):
        total = 0.0
        for term in range(terms):
            total += math.sin(x * term) * x + 1e-3
        return total

    @cuda.jit
    def nested(a):
        i = cuda.grid(1)
        left = i % 7
        while left > 0:
            left -= 1
            if left == 2:
                continue
            a[i] += waves(a[i], i % 5)
        for k in range(3):
            a[i] = a[i] * 0.3 + k

    (a,), (plain,), i = arrays(1, kind=float), arrays(1, kind=float), np.arange(N)
    facts = watch()(nested, a)
    nested[GRID, BLOCK](plain)
    outer, fixed, inner = facts.loops
    assert np.array_equal(outer.trips.counts(), i % 7)
    assert np.array_equal(inner.trips.counts(), (i % 7 - (i % 7 > 2)) * (i % 5))
    assert (fixed.trips.total, inner.inside, facts.outside) == (3 * N, 0, False)
    assert np.array_equal(a.copy_to_host(), plain.copy_to_host())


def test_a_product_and_a_sum_with_a_load_between_them_round_as_they_do_unwatched(watch):
    @cuda.jit
    def slide(a, b, c, out):
        i = cuda.grid(1)
        if i > 0:
            out[i] = c[i - 1] - a[i - 1] * b[i - 1] + a[i] * b[i]
            out[i] -= (a[i] * c[i]) * b[0]

    inputs, (watched,), (plain,) = arrays(3, kind=float), arrays(1, kind=float), arrays(1, kind=float)
    watch()(slide, *inputs, watched)
    slide[GRID, BLOCK](*inputs, plain)
    assert np.array_equal(watched.copy_to_host(), plain.copy_to_host())


@pytest.mark.parametrize("kind", [np.int8, np.float64, np.complex128])
def test_narrow_and_wide_elements_keep_their_own_threads(watch, kind):
    run, (a, b, c) = watch(), arrays(3, kind=kind)
    run(double, a, b)
    facts = run(double, b, c)
    assert (needs(facts), traffic(facts)) == ({(0, 0): "thread"}, [(b.nbytes, 0), (0, c.nbytes)])


def test_views_of_one_array_meet_only_where_their_elements_do(watch):
    run, (whole,), (other,) = watch(), arrays(1, 2 * N), arrays(1)
    even, odd = whole[::2], whole[1::2]
    assert traffic(run(double, even, odd)) == [(8 * N, 0), (0, 8 * N)]
    assert needs(run(double, even, other)) == {}
    assert needs(run(double, odd, other)) == {(0, 0): "thread", (1, 1): "thread"}
    assert needs(run(double, whole[N:], other))[0, 0] == "grid"


def test_two_dimensions(watch):
    @cuda.jit
    def shift(old, new, rows):
        j, i = cuda.grid(2)
        new[i, j] = old[i ^ rows, j]

    run, (a, b, c) = watch(), arrays(3, (256, 256))
    shape = {"grid": (8, 32), "block": (32, 8)}
    run(shift, a, b, 0, **shape)
    assert [needs(run(shift, b, c, rows, **shape))[0, 0] for rows in (0, 1, 8)] == ["thread", "block", "grid"]


def test_host_arrays_tuples_and_records_are_followed_and_copied_back(watch):
    @cuda.jit
    def scale(pair, settings):
        i = cuda.grid(1)
        pair[1][i] = pair[0][i] * settings.factor

    run, a, b, c = watch(), np.ones(N, np.float32), np.zeros(N, np.float32), np.zeros(N, np.float32)
    settings = np.array([(3.0, 1)], np.dtype([("factor", "f8"), ("spare", "i8")]))
    facts = run(scale, (a, b), cuda.to_device(settings)[0])
    assert (traffic(facts), facts.outside, set(b)) == ([(4 * N, 4 * N), (32, 0)], False, {3})
    assert needs(run(relax, b, c)) == {(0, 0): "grid"}
    assert needs(run(relax, a.copy(), b.copy())) == {}


def test_an_array_that_is_no_argument_is_outside(watch):
    (hidden,) = arrays(1)

    @cuda.jit
    def peek(target):
        target[cuda.grid(1)] = hidden[cuda.grid(1)]

    assert watch()(peek, *arrays(1)).outside


def test_a_grid_barrier_on_a_full_card(watch):
    @cuda.jit
    def rotate(a, b):
        i = cuda.grid(1)
        b[i] = a[i] + 1
        cuda.cg.this_grid().sync()
        a[i] = b[a.size - 1 - i]

    (small,) = arrays(1, BLOCK)
    rotate[1, BLOCK](small, small)
    (kernel,) = rotate.overloads.values()
    grid = kernel.max_cooperative_grid_blocks(BLOCK)
    a, b = arrays(2, grid * BLOCK)
    expected = a.copy_to_host()[::-1] + 1
    assert traffic(watch()(rotate, a, b, grid=grid)) == [(a.nbytes, a.nbytes)] * 2
    assert np.array_equal(a.copy_to_host(), expected)
    assert compiled_facts(kernel).grid_barrier


def test_a_kernel_with_many_registers_still_fits_1024_threads(watch):
    @cuda.jit(max_registers=64)
    def hungry(a, rounds):
        i, held = cuda.grid(1), cuda.local.array(50, float32)
        for k in range(50):
            held[k] = a[(i + k) % a.size]
        for step in range(rounds):
            for k in range(50):
                held[k] = held[k] * held[49 - k] + a[step]
        if held[7] == 12345:
            a[i] = 0

    facts = watch()(hungry, *arrays(1), 3, grid=N // 1024, block=1024)
    assert [loop.trips.longest for loop in facts.loops] == [50, 3, 150]


def test_freed_memory_passes_on_no_marks_and_no_array_is_kept_alive(watch):
    run, (a, b) = watch(), arrays(2)
    run(double, a, b)
    held_bytes, gone = run.watcher.held_bytes, weakref.ref(b)
    del b
    gc.collect()
    cuda.current_context().memory_manager.deallocations.clear()
    assert gone() is None
    assert run(double, a, cuda.device_array(N, np.float32)).needs == ()
    assert run.watcher.held_bytes == 1.5 * held_bytes  # the marks of `a` twice, and the new array's


def test_a_cupy_array_that_went_back_to_its_pool_passes_on_no_marks(watch):
    cupy = pytest.importorskip("cupy")
    run, (a,), b = watch(), arrays(1), cupy.empty(N, np.float32)
    run(double, a, b[:])
    assert needs(run(double, a, b)) == {(0, 1): "thread"}
    address = b.data.ptr
    del b
    gc.collect()
    fresh = cupy.empty(N, np.float32)
    assert fresh.data.ptr == address
    assert run(double, a, fresh).needs == ()


def test_with_little_memory_a_sample_still_tells_a_stencil_from_a_copy(watch):
    size = 2**22
    run, (a, b, c) = watch(most_bytes=2**25), arrays(3, size)
    run(double, a, b, grid=size // BLOCK)
    assert needs(run(double, b, c, grid=size // BLOCK)) == {(0, 0): "thread"}
    for _ in range(60):
        facts = run(relax, c, a, grid=size // BLOCK)
        assert facts.sampled and run.watcher.held_bytes <= 2**25
        assert needs(facts).get((1, 0)) == ("grid" if facts.needs_since <= 1 else None)
    assert facts.needs_since > 1
    assert facts.arrays[0].bytes_read == pytest.approx(4 * size, rel=0.03)


def test_a_long_kernel_is_thinned_out_but_its_last_writes_and_its_trips_are_all_seen(watch):
    @cuda.jit
    def all_pairs(x, force, rounds):
        i, total = cuda.grid(1), float32(0)
        for _ in range(rounds):
            for j in range(x.size):
                total += x[j]
        force[i] = total

    run, (x,), (force, plain) = watch(most_s=20), arrays(1, 4096), arrays(2, 4 * N)
    all_pairs[4 * GRID, BLOCK](x, plain, 300)
    facts = run(all_pairs, x, force, 300, grid=4 * GRID)
    assert (facts.sampled, traffic(facts)) == (True, [(4 * 4096, 0), (0, 16 * N)])
    assert [loop.trips.longest for loop in facts.loops] == [300, 300 * 4096]
    assert np.array_equal(force.copy_to_host(), plain.copy_to_host())


@pytest.mark.parametrize(
    ("bounds", "options", "jit", "reason"),
    [
        ({"most_s": 0}, {}, {}, "time"),
        ({}, {"plain_s": 30}, {}, "too long"),
        ({"most_bytes": 1000}, {}, {}, "memory"),
        ({}, {}, {"debug": True, "opt": False}, "debug"),
    ],
)
def test_what_cannot_be_watched_runs_once_plainly(watch, bounds, options, jit, reason):
    @cuda.jit(**jit)
    def bump(a):
        a[cuda.grid(1)] += 1

    a = np.zeros(N)
    assert reason in watch(**bounds)(bump, a, known=False, **options).unknown
    assert set(a) == {1}


def test_a_launch_that_is_wrong_fails_as_it_would_unwatched(watch):
    with pytest.raises(Exception, match="CUDA_ERROR_INVALID_VALUE"):
        watch()(double, *arrays(2), block=2048)


def test_a_kernel_from_numbas_cache_is_watched_too(watch, tmp_path, monkeypatch):
    monkeypatch.setattr("numba.cuda.core.config.CACHE_DIR", str(tmp_path))
    starts, columns = cuda.to_device(np.arange(N + 1) * 2), cuda.to_device(np.zeros(2 * N, int))
    cuda.jit(cache=True)(gather.py_func)[GRID, BLOCK](starts, columns, *arrays(2))
    loaded = cuda.jit(cache=True)(gather.py_func)
    facts = watch()(loaded, starts, columns, *arrays(2))
    assert sum(loaded.stats.cache_hits.values()) == 1
    assert facts.loops[0].trips.total == 2 * N
    assert compiled_facts(*loaded.overloads.values()).name == "gather"
