"""calibrate, fit, mockup and validate on a machine with no GPU, and the file of samples."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import calibration
import gpusim
from calibration import api, gpu
from calibration.fitting.measurements import read_measurements
from tests.calibration.simulated import write_samples

FORMAT_1 = Path(__file__).parents[1] / "formats" / "measurements_1.jsonl.gz"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUSIM_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    command, environment = (
        [sys.executable, "-m", "gpusim", *arguments],
        os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("arguments", ["calibrate", "mockup heat", "validate --run"])
def test_with_no_gpu_one_line_says_so(arguments, tmp_path):
    done = run(*arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "needs an NVIDIA GPU" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_without_the_extra_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(gpu, "find_spec", lambda name: None)
    with pytest.raises(gpusim.GpusimError, match=r"pip install '\.\[cuda13\]'"):
        calibration.calibrate()


def test_a_fitted_profile_is_found_by_name(tmp_path):
    write_samples(tmp_path / "a.jsonl.gz", {"launch_call": 50}, ["calls"])
    fitted = json.loads(run("fit", "a.jsonl.gz", "--name", "slow", "--json").stdout)
    assert fitted["parameters"]["launch_call"]["value"] == pytest.approx(50, rel=0.03)
    predicted = json.loads(run("predict", "stream", "--profile", "slow", "--json").stdout)
    assert predicted["profile"] == "slow"
    assert predicted["breakdown_us"]["driver"] > 0.9 * predicted["time_us"]
    report = run("fit", "a.jsonl.gz").stdout
    assert all(part in report for part in ("launch_call", "Residuals", "Not measured"))


def test_an_interrupted_calibration_keeps_its_samples_and_the_old_profile(tmp_path, monkeypatch):
    def measure(path, progress, quick):
        write_samples(path, {}, ["calls"])
        raise KeyboardInterrupt

    monkeypatch.setattr(api, "require_gpu", lambda purpose: None)
    monkeypatch.setattr("calibration.measure.measure", measure)
    old = tmp_path / "old.toml"
    old.write_text("format = 1\n")
    with pytest.raises(
        gpusim.GpusimError, match=r"interrupted; the samples so far are kept, for `gpusim fit"
    ):
        calibration.calibrate("mine", output=old)
    assert old.read_text() == "format = 1\n"
    assert calibration.fit(tmp_path / "measurements").profile.calibrated


def test_a_file_that_was_cut_short_reads_up_to_the_cut(tmp_path):
    path = write_samples(tmp_path / "a.jsonl.gz", {}, ["calls"])
    whole = read_measurements(path).samples_us
    for lost_bytes in (3, 40, 150):
        path.write_bytes(path.read_bytes()[:-lost_bytes])
        for name, samples_us in read_measurements(path).samples_us.items():
            assert len(samples_us) >= 8
            assert samples_us == whole[name][: len(samples_us)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a file of measurements"),
        (b"name,time\n", "not a .jsonl.gz file"),
        (gzip.compress(b"[1, 2]\n"), "not a file of measurements"),
        (gzip.compress(b'{"record": "head", "format": 2}\n'), "2 is newer"),
        (gzip.compress(gzip.decompress(FORMAT_1.read_bytes()).splitlines()[0]), "no timed benchmarks"),
        (
            gzip.compress(gzip.decompress(FORMAT_1.read_bytes()).replace(b"cuda launch", b"x", 1)),
            "no line above defines",
        ),
    ],
    ids=range(6),
)
def test_a_bad_file_of_samples_is_named_with_its_cause(content, cause, tmp_path):
    (tmp_path / "bad.jsonl.gz").write_bytes(content)
    with pytest.raises(gpusim.GpusimError, match=f"bad.jsonl.gz.*{cause}"):
        calibration.fit("bad.jsonl.gz")


@pytest.mark.parametrize(
    "arguments", ["fit h100 --name ../up", "fit h100 -o no/p.toml", "validate --plot p.txt"]
)
def test_a_bad_destination_is_refused_before_the_work(arguments):
    done = run(*arguments.split())
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_samples_of_format_1_open_whole():
    found = read_measurements(FORMAT_1)
    assert found.machine["card"] == "NVIDIA H200"
    assert (found.limits["sm_count"], len(found.limits.features)) == (132, 5)
    assert {name: len(samples) for name, samples in found.samples_us.items()} == {
        "cuda launch call": 15,
        "tiny chain queued": 15,
    }
    assert found.benchmarks["cuda launch call"].calls_only
    assert found.benchmarks["tiny chain queued"].chain == "tiny"
    assert found.series["clock"] == pytest.approx([1980, 1980], rel=0.01)
    assert found.skipped == {"an example": "this line stands for a benchmark that a card cannot run"}
    assert calibration.fit(FORMAT_1).profile["launch_call"] == pytest.approx(5.3, rel=0.05)
