from pathlib import Path

import numpy as np
import pytest

from gpusim.errors import GpusimError
from gpusim.profiles import PARAMETERS, Profile, Value, find_profile, profile_names, write_profile

SAMPLE = Path(__file__).parent / "formats" / "profile_1.toml"


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUSIM_HOME", str(tmp_path))
    monkeypatch.delenv("GPUSIM_PROFILE", raising=False)


def test_the_format_1_sample_still_means_the_same():
    values = {
        "sm_count": Value(40, origin="queried"),
        "l2_size": Value(4 * 2**20),
        "max_grids": Value(32),
        "launch_call": Value(3.5, 0.1, "fitted"),
        "kernel_gap": Value(0.9, 0.5, "assumed", "a guess"),
        "memory_bandwidth": Value(320, 0.2, "published", "its data sheet"),
    }
    machines = ({"cpu": "A made-up CPU", "driver": "580.0"},)
    assert find_profile(SAMPLE) == Profile(
        "sample", "A made-up card", ("graphs", "device-launch"), values, machines
    )


def test_every_parameter_survives_saving(tmp_path):
    values = {
        name: Value(np.array(parameter.default)[()], np.float64(0.25), "fitted", 'a "b"\n\\ µ')
        for name, parameter in PARAMETERS.items()
    }
    profile = Profile("x]\n[y", "\x7f", (), values, ({"two words": "'"},))
    write_profile(profile, tmp_path / "saved.toml")
    assert find_profile(tmp_path / "saved.toml") == profile


def test_a_users_profile_is_found_by_name_and_can_be_the_default(tmp_path, monkeypatch):
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles" / "Desk.toml").write_bytes(
        b'\xef\xbb\xbffeatures = ["Graphs"]\r\n[parameters]\r\nclock = { value = "900 MHz", origin = "Queried" }\r\n'
    )
    assert {"desk", "k20"} <= set(profile_names())
    assert find_profile("DESK") == Profile("Desk", "", ("graphs",), {"clock": Value(900, origin="queried")})
    monkeypatch.setenv("GPUSIM_PROFILE", "desk")
    assert find_profile().name == "Desk"
    with pytest.raises(GpusimError, match="unknown profile 'deks'; did you mean 'desk'"):
        find_profile("deks")


def test_what_a_profile_leaves_out_comes_from_its_base_and_that_ones_base(tmp_path):
    (tmp_path / "slow.toml").write_text('base = "A100"\nparameters = { clock = 900, sm_count = 50 }')
    (tmp_path / "small.toml").write_text('base = "slow.toml"\nparameters.sm_count = 14')
    a100 = find_profile("a100")
    values = {**a100.values, "clock": Value(900), "sm_count": Value(14)}
    assert find_profile(tmp_path / "small.toml") == Profile("small", a100.card, a100.features, values)


def test_a_base_gives_another_card_only_guesses(tmp_path):
    (tmp_path / "l4.toml").write_text('base = "h100"\ncard = "NVIDIA L4"\nfeatures = []')
    found, h100 = find_profile(tmp_path / "l4.toml"), find_profile("h100")
    assert (found.features, found.machines, found.calibrated) == ((), (), False)
    changed = {name for name in PARAMETERS if found[name] != h100[name]}
    assert {"unknown_host_faster", "code_error"} <= changed
    assert all(PARAMETERS[name].group == "error" and found[name] > h100[name] for name in changed)
    assert found.entry("kernel_gap") == Value(h100["kernel_gap"], 0.4, "assumed", "as on the h100")
    assert found.entry("warp_size").spread == 0


def test_a_profile_that_takes_a_built_in_name_over_can_be_based_on_it(tmp_path):
    built_in = find_profile("h100")
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles" / "h100.toml").write_text('base = "h100"\nparameters.sm_count = 66')
    assert find_profile("h100").numbers == built_in.numbers | {"sm_count": 66}


def test_bases_in_a_circle_are_refused(tmp_path):
    (tmp_path / "a.toml").write_text('base = "b.toml"')
    (tmp_path / "b.toml").write_text('base = "a.toml"')
    with pytest.raises(GpusimError, match=r"b\.toml: base: 'a\.toml' leads back"):
        find_profile(tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("content", "start"),
    [
        ("", "parameters is missing"),
        ("format = 2\nfuture = 1", "format: 2 is newer than this gpusim reads"),
        ("[paramters]", "unknown key 'paramters'; did you mean 'parameters'?"),
        ('base = "h1000"', "base: unknown profile 'h1000'; did you mean 'h100'?"),
        ("base = 100", "base: must be text in quotes, not 100"),
        ('base = ""', "base: unknown profile ''"),
        ('base = "mine.toml"', "base: 'mine.toml' leads back to this profile"),
        ("parameters = 3", "parameters: must be a table, [parameters], not 3"),
        ("name = 3\n[parameters]", "name: must be text in quotes, not 3"),
        ('features = "graphs"\n[parameters]', "features: must be a list of names"),
        ('features = ["graph"]\n[parameters]', "features: unknown feature 'graph'; did you mean 'graphs'?"),
        ("[parameters]\n[[machines]]\ndriver = 580", "machines: must be tables"),
        (
            "parameters.kernal_gap = 1",
            "parameters.kernal_gap: unknown parameter 'kernal_gap'; did you mean 'kernel_gap'",
        ),
        ("parameters.kernel_gap = 1.5", "parameters.kernel_gap: the time '1.5' has no unit"),
        ('parameters.kernel_gap = "-1 us"', "parameters.kernel_gap: must not be negative"),
        ('parameters.kernel_gap = { value = inf, unit = "us" }', "parameters.kernel_gap: must be finite"),
        ("parameters.sm_count = 0", "parameters.sm_count: sm_count must lie between 1 and"),
        ("parameters.clock = nan", "parameters.clock: clock must lie between"),
        ('parameters.clock = "1.5 GHz"', "parameters.clock: write it as a number of MHz, not '1.5 GHz'"),
        ("parameters.clock = true", "parameters.clock: value: must be a number"),
        ("parameters.clock = [1]", "parameters.clock: value: must be a number"),
        ("parameters.clock = 2020-01-01", "parameters.clock: value: must be a number"),
        ("parameters.clock = { spread = 0.1 }", "parameters.clock: value is missing"),
        (
            "parameters.clock = { value = 1, spred = 0 }",
            "parameters.clock: unknown key 'spred'; did you mean",
        ),
        (
            "parameters.clock = { value = 1, spread = nan }",
            "parameters.clock: spread must lie between 0 and 2",
        ),
        ('parameters.clock = { value = 1, spread = "5%" }', "parameters.clock: spread: must be a number"),
        (
            'parameters.clock = { value = 1, origin = "fit" }',
            "parameters.clock: unknown origin 'fit'; did you mean",
        ),
        ('parameters."\\u001b[2J" = 1', "parameters.?[2J: unknown parameter"),
        ("parameters.clock = 1" + "0" * 400, "parameters.clock: "),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_profile_names_the_file_the_place_and_the_cause(tmp_path, content, start):
    (path := tmp_path / "mine.toml").write_text(content)
    with pytest.raises(GpusimError) as caught:
        find_profile(path)
    assert str(caught.value).startswith(f"{path}: {start}")


def test_a_parameter_of_an_earlier_calibration_is_passed_over(tmp_path):
    path = tmp_path / "old.toml"
    path.write_text('[parameters]\ndependent_block = "1 ns"\nkernel_gap = "3 us"\n')
    assert find_profile(path)["kernel_gap"] == 3
