"""A kept fit is used again only while nothing that it follows from has changed."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import calibration
from calibration.fitting import built_in
from gpusim.analysis.workers import process_pool
from tests.test_import_order import read_imports

SAMPLES = Path(__file__).parents[1] / "formats" / "measurements_1.jsonl.gz"


class Refitted(Exception):
    pass


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept") / "card"
    folder.mkdir()
    shutil.copy(SAMPLES, folder / "machine_1.jsonl.gz")
    return folder, built_in.keep_fit(folder)


@pytest.fixture
def folder(kept, tmp_path, monkeypatch):
    """A copy of the kept fit and of the fit's code, where fitting again raises Refitted."""

    def refit(*_, **__):
        raise Refitted

    for path in built_in.source_files():
        (copy := tmp_path / path.relative_to(built_in.ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    monkeypatch.setattr(built_in, "ROOT", tmp_path)
    monkeypatch.setattr(built_in, "fit_profile", refit)
    return shutil.copytree(kept[0], tmp_path / "card")


def test_the_kept_fit_is_what_fit_gives(folder, kept):
    found = built_in.fit_card(folder)
    assert found == kept[1]
    assert replace(found.profile, name="fitted") == calibration.fit(SAMPLES).profile


def test_a_fit_in_several_processes_gives_the_same_profile(kept):
    with process_pool(2, "spawn") as executor:
        assert calibration.fit(SAMPLES, executor=executor).profile == replace(kept[1].profile, name="fitted")


@pytest.mark.parametrize("changed", ["card/machine_1.jsonl.gz", "gpusim/engine/sms.py", "gpusim/cost/new.py"])
def test_other_samples_or_other_code_are_fitted_again(folder, changed, tmp_path):
    with open(tmp_path / changed, "a") as file:
        file.write("#")
    with pytest.raises(Refitted):
        built_in.fit_card(folder)


def test_the_digest_covers_all_that_the_fit_imports():
    imports = read_imports(built_in.ROOT, ["gpusim", "calibration"])
    paths = (path.relative_to(built_in.ROOT).with_suffix("") for path in built_in.source_files())
    covered = {".".join(path.parts).removesuffix(".__init__") for path in paths}
    # These word messages, start processes and open files, and move no value.
    assert {other for module in covered for other in imports[module]} - covered <= {
        "gpusim.analysis.findings",
        "gpusim.analysis.workers",
        "gpusim.errors",
        "gpusim.files",
        "gpusim.outputs",
    }
