"""Threads that launch at once. They take strict turns here, so that the toy card's one clock stays in order."""

import pytest

import gpusim
from gpusim import Launch, Readback, Sync
from gpusim.units import parse_us
from gpusim.workload import Change
from tests.recording.toy_studies import checked, of_kind, studied

pytestmark = pytest.mark.usefixtures("toy_card")
THREADS = """
    import threading
    turns = [threading.Semaphore(1), threading.Semaphore(0)]
    kernel = cuda.jit(duration_us={duration_us})(lambda array, step: None)
    def job(number, array):
        for step in range(100):
            turns[number].acquire()
            kernel[4, 64](array, step)
            cuda.synchronize()
            turns[1 - number].release()
    for arguments in enumerate([{arrays}]):
        threading.Thread(target=job, args=arguments).start()
"""


def test_each_threads_loop_has_its_facts_and_their_time_counts_once():
    workload = studied(THREADS.format(duration_us=3, arrays="u, v"))
    launches = of_kind(workload, Launch)
    assert [loop.count for loop in workload.steps] == [100, 100] and len(of_kind(workload, Sync)) == 2
    assert {(one.at, one.changes) for one in launches} == {("app.py:26", (Change("counter", "step"),))}
    assert [need.buffer for one in launches for need in one.needs] == ["array", "array (2)"]
    assert parse_us(workload.measured) == pytest.approx(200 * 29, rel=0.02)
    assert gpusim.predict(workload).time_us == pytest.approx(200 * 29, rel=0.05)


def test_threads_that_share_a_buffer_may_need_every_wait():
    workload = studied(THREADS.format(duration_us=3, arrays="u, u"))
    assert [one.use for one in of_kind(workload, Readback)] == [None, None]
    assert not {"graph", "fewer-syncs"} & checked(workload)


def test_threads_that_keep_the_card_busy_are_read_as_a_trace():
    workload = studied(THREADS.format(duration_us=300, arrays="u, v"))
    assert not workload.observed and "read as a trace" in workload.notes[0]
