"""The validation's stopwatch, on a clock that only the test advances."""

import signal
from types import SimpleNamespace

import pytest

from calibration.validation import stopwatch


@pytest.fixture
def machine(monkeypatch):
    """Its core is always shared, and a move takes 1 ms. `tick` stands for the timer's signal."""
    state = SimpleNamespace(now_ns=0, backlog_ns=0, moves=0, next_check_ns=0, is_armed=False)

    def wait_for_card():
        state.now_ns, state.backlog_ns = state.now_ns + state.backlog_ns, 0

    def check(before_moving):
        before_moving()
        state.now_ns, state.moves = state.now_ns + 1_000_000, state.moves + 1
        return 1_000_000

    def tick():
        if state.is_armed:
            state.is_armed = False
            state.handler()

    state.check, state.tick = check, tick
    monkeypatch.setattr(stopwatch, "perf_counter_ns", lambda: state.now_ns)
    monkeypatch.setattr(signal, "signal", lambda number, handler: setattr(state, "handler", handler))
    monkeypatch.setattr(signal, "setitimer", lambda kind, after_s: setattr(state, "is_armed", after_s > 0))
    state.watch = stopwatch.Stopwatch(state, wait_for_card)
    return state


def three_steps(machine, card_ns):
    for _ in range(3):
        machine.now_ns += 2_000_000
        machine.backlog_ns = card_ns
        machine.tick()


def test_the_clock_stops_during_a_move_but_not_while_the_card_finishes(machine):
    assert machine.watch.time_us(lambda: three_steps(machine, 10_000)) == 3 * 2010
    assert machine.moves == 3 and not machine.is_armed


def test_a_form_with_a_backlog_is_moved_only_once(machine):
    times_us = [machine.watch.time_us(lambda: three_steps(machine, 500_000)) for _ in range(2)]
    assert times_us == [7000, 6500] and machine.moves == 1
