"""Recorded calls on a card where each of two kinds adds a quarter of their geometric mean to the other."""

from msgspec.structs import replace
from pytest import approx

from gpusim import Change, Host, Launch, Readback, Repeat, Use, Workload
from gpusim.rewrites import apply
from gpusim.units import parse_us
from tests.toy_card import kernel, toy_card

CARD = toy_card(
    numba_launch=16, launch_call=0, numba_copy=16, copy_call=0, numba_mixing=8, numba_new_array=10
)
LAUNCH = Launch("a", changes=[])


def loop(*body, launch_us):
    kernels = {"a": replace(kernel(1), launch_cost=f"{launch_us} us")}
    return Workload(observed=True, launcher="numba", kernels=kernels, steps=[Repeat(100, body)])


def launch_us(workload, rewrite):
    return parse_us(apply(workload, [rewrite], CARD).workload.kernels["a"].launch_cost)


def test_a_readback_is_quicker_once_the_launches_are_in_a_graph():
    # Alone it takes 36 µs, and a quarter of sqrt(36 * 64) is 12.
    test = Readback(4, use="convergence", call_cost="32 us", return_cost="16 us")
    (found,) = apply(loop(LAUNCH, test, launch_us=64), ["graph"], CARD).workload.steps
    assert (parse_us(found.steps[-1].call_cost), parse_us(found.steps[-1].return_cost)) == approx((24, 12))


def test_only_the_launch_after_a_test_stays_slow():
    workload = loop(LAUNCH, Readback(4, use="convergence", call_cost="64 us"), launch_us=48)
    assert launch_us(workload, "fewer-syncs:every=10") == approx(36 + 12 / 10)
    assert launch_us(replace(workload, observed=False), "fewer-syncs:every=10") == 48


def test_a_new_array_slowed_only_the_first_launch_that_took_it():
    fresh = Launch("a", uses=[Use("x", written=8)], changes=[Change("new", "x")])
    workload = loop(Host("0 us", allocates=8), fresh, fresh, launch_us=40)
    assert launch_us(workload, "allocate-once") == approx(40 - 10 / 2)
