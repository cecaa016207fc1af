"""All that a release offered is still offered: names, parameters, flags, keys and JSON fields.

formats/interface_N.txt has one line for each that release 0.N.0 added. Run as a script, this file prints the lines
for a new release. Never write an old list again from later code.
"""

import gzip
import inspect
import json
import re
import tempfile
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

pytest.importorskip("numba_cuda")

import calibration
import calibration.recording
import calibration.runtime
import gpusim
from calibration.results import MockupResult
from gpusim.api.inputs import examples
from gpusim.cli import build_app
from gpusim.profiles import PARAMETERS
from gpusim.rewrites import REWRITES

TESTS = Path(__file__).parent
TRACE = TESTS / "traces" / "files" / "cg_1048576_graph.trace.json.gz"
# Programs get these from a call, and never construct them.
RESULTS = ("Prediction", "Comparison", "Inspection", "Sweep", "Recording")
COMMANDS = [
    ["predict", "heat", "--rewrite", "graph", "--measured", "12ms"],
    ["compare", "round_trips"],
    ["sweep", "round_trips", "--vary", "repeat=1,1000", "--rewrite", "graph", "--one-off"],
    ["inspect", "inlined"],
    ["inspect", str(TRACE)],
    ["inspect", str(TESTS / "formats" / "workload_1.cubin")],
    ["profiles"],
    ["profiles", "h100"],
    ["examples"],
    ["examples", "heat"],
]
SETTINGS = {
    "heat": "repeat=10 launches=2 launcher=cupy pending_launch_limit=4096 rewrite.graph.unroll=2 "
    "profile.kernel_gap=2us kernels.*.grid=64 kernels.relax.arguments.arrays=3",
    "rows": "kernels.*.items.mean=20 kernels.*.items.threads=1000",
}


def parameters(name, function):
    found = inspect.signature(function).parameters.values()
    for place, one in enumerate(found):
        if one.kind is one.VAR_POSITIONAL:
            yield f"{name}(*) at {place}"
        else:
            yield f"{name}({one.name})" + f" at {place}" * (one.kind is one.POSITIONAL_OR_KEYWORD)
    yield f"{name} requires ({', '.join(one.name for one in found if one.default is one.empty)})"


def python_names():
    for package in (gpusim, calibration, calibration.recording, calibration.runtime):
        for name in package.__all__:
            value = getattr(package, name)
            yield f"{package.__name__}.{name}"
            is_error = inspect.isclass(value) and issubclass(value, Exception)
            if (inspect.isclass(value) or inspect.isfunction(value)) and name not in RESULTS and not is_error:
                yield from parameters(f"{package.__name__}.{name}", value)


def flags():
    program = typer.main.get_command(build_app())
    for name, command in [("gpusim", program), *program.commands.items()]:
        yield f"{name} requires {sum(one.required for one in command.params)}"
        for place, one in enumerate(command.params):
            yield from (f"{name} {flag if flag[0] == '-' else f'argument {place}'}" for flag in one.opts)


def keys():
    yield from (f"example {name}" for name in examples())
    yield from (f"parameter {name}" for name in PARAMETERS)
    yield from (f"profile {one['name']}" for one in gpusim.describe_profiles().to_dict()["profiles"])
    for name, rewrite in REWRITES.items():
        yield from (f"rewrite {name}", *(f"rewrite {name}:{option}" for option in rewrite.options))
    for example, settings in SETTINGS.items():
        for setting in settings.split():
            key, value = setting.split("=")
            gpusim.inspect(example, ["graph"] * key.startswith("rewrite."), set={key: value})
            yield f"set {key}"


def json_paths(path, value):
    if not path.endswith("[]"):  # a list of warnings, say, may well be empty
        yield path
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from json_paths(f"{path}.{'*' if key in PARAMETERS else key}", inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from json_paths(f"{path}[]", inner)


def answers():
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "saved.validation.json.gz")
        saved.write_bytes(gzip.compress((TESTS / "programs" / "format_1.json").read_bytes()))
        validation = calibration.validate(saved)
    prediction, comparison = gpusim.predict("heat"), gpusim.compare("round_trips")
    sweep = gpusim.sweep("round_trips", vary={"repeat": [1, 1000]}, rewrite="graph", one_off=True)
    inspection, profile = gpusim.inspect(TRACE), gpusim.load_profile("h100")
    of_calibration = {
        "fit": calibration.fit(TESTS / "formats" / "measurements_1.jsonl.gz"),
        "mockup": MockupResult("a card", 1.0, (1.0,), prediction),
        "validate": validation,
    }
    results = of_calibration | {
        "predict": prediction,
        "compare": comparison,
        "compare.rewrites[]": comparison.rewrites[0],
        "sweep": sweep,
        "sweep.points[]": sweep.points[0],
        "sweep.break_even[]": sweep.break_even[0],
        "inspect": inspection,
        "inspect.kernels[]": inspection.kernels[0],
        "inspect.contents": inspection.contents,
        "inspect.trace": inspection.trace,
        "profile": profile,
        "profile.entry": profile.entry("kernel_gap"),
    }
    for name, result in results.items():
        yield from (f"attribute {name}.{one}" for one in dir(result) if one[0] != "_")
    for name, result in of_calibration.items():
        yield from json_paths(f"json {name}", result.to_dict())
    for words in COMMANDS:
        done = CliRunner().invoke(build_app(words[0]), [*words, "--json"], catch_exceptions=False)
        yield from json_paths(f"json {words[0]}", json.loads(done.stdout))


def offered():
    return {*python_names(), *flags(), *keys(), *answers()}


def released():
    lists = TESTS.glob("formats/interface_*.txt")
    return {line for path in lists for line in path.read_text("utf-8").splitlines()}


def test_nothing_of_a_release_is_gone():
    assert sorted(released() - offered()) == []


if __name__ == "__main__":
    # An attribute is public only if the release's manual names it.
    pages = Path(gpusim.__file__).parents[1].glob("docs/*.md")
    documented = set(re.findall(r"[`.](\w+)", " ".join(page.read_text("utf-8") for page in pages)))
    for line in sorted(offered() - released()):
        if not line.startswith("attribute") or line.rpartition(".")[2] in documented:
            print(line)
