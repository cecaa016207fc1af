import pytest

from tests.recording.without_card import use_toy_card


@pytest.fixture
def toy_card(monkeypatch, tmp_path):
    use_toy_card(monkeypatch)
    monkeypatch.chdir(tmp_path)
