"""gpusim in a folder that holds the user's own `calibration`, the name of one of gpusim's packages."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from calibration.validation import results

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "tests" / "formats" / "measurements_1.jsonl.gz"
SPAWNED_WORKER = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from gpusim.cli import build_app

def where():
    import calibration
    return calibration.__file__

if __name__ == "__main__":
    build_app()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(pool.submit(where).result())
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python beside a `calibration.py`, or the file named, and gives what it printed."""

    def python(*arguments, own="calibration.py", **environment):
        (tmp_path / own).parent.mkdir(exist_ok=True)
        (tmp_path / own).write_text("GAIN = 3\n")
        command, environment = [sys.executable, *arguments], os.environ | environment
        return subprocess.check_output(command, cwd=tmp_path, env=environment, encoding="utf-8")

    return python


@pytest.mark.parametrize("own", ["calibration.py", "calibration/__init__.py", "calibration/gains.py"])
def test_the_help_lists_every_command(python, own):
    assert {"compare", "fit", "validate"} <= set(python("-m", "gpusim", "--help", own=own).split())


def test_fit_works_with_the_folder_on_pythonpath_too(python):
    path = os.pathsep.join([".", str(ROOT)])
    fitted = json.loads(python("-m", "gpusim", "fit", SAMPLES, "--json", PYTHONPATH=path))
    assert fitted["parameters"]["launch_call"]["origin"] == "fitted"


def test_validate_works(python, tmp_path):
    run = results.read_run(results.FOUR_SIZES)
    del run.cases[1:], run.random[1:]
    results.write_run(run, path := tmp_path / f"short{results.SUFFIX}")
    scored = json.loads(python("-m", "gpusim", "validate", path, "--json"))
    assert scored["subsets"]["all"]["gpusim"]["cases"] == len(run.cases[0].variants)


def test_a_sweep_works_in_several_processes(python):
    table = python("-m", "gpusim", "sweep", "stream", "--vary", "launcher=cuda,numba", "--jobs", "2", "--csv")
    assert {line.partition(",")[0] for line in table.splitlines()} == {"launcher", "cuda", "numba"}


def test_a_commands_new_worker_gets_gpusims_package(python, tmp_path):
    (tmp_path / "command.py").write_text(SPAWNED_WORKER)
    assert Path(python("command.py").strip()) == ROOT / "calibration" / "__init__.py"


def test_a_script_gets_gpusim_and_its_own_module(python):
    script = "import gpusim; found = gpusim.compare('heat'); import calibration; print(calibration.GAIN)"
    assert python("-c", script) == "3\n"
