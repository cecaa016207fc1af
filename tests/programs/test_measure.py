from importlib import import_module
from pathlib import Path

import pytest

from calibration.validation.measure import Worker


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    return import_module("crashing_bench").CrashingBench


def test_a_variant_that_ruins_its_process_does_not_lose_the_rest(bench):
    worker = Worker("program", bench)
    assert worker.wait_until_ready() == ["one that the card lacks"]
    (case,) = worker.measure(3, None)
    assert len(case.times_us) == 3
    died, raised = case.variants
    assert (died.name, died.error) == ("dies", "the process ended with status 7")
    assert raised.name == "raises"
    assert "illegal address" in raised.error


def test_a_broken_plain_form_is_reported_at_every_size(bench):
    worker = Worker("broken plain form", bench)
    worker.wait_until_ready()
    cases = worker.measure(3, None)
    assert [case.size for case in cases] == ["small", "medium", "large", "held back"]
    assert all("illegal address" in case.error and not case.times_us for case in cases)
