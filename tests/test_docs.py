"""The commands, examples and links of README.md and docs/. A block's fence says how it is checked.

sh       runs in bash; a page's blocks share one folder, which starts empty
python   runs there as a script of its own
toml     loads as a workload or a profile; a first line such as `# app.toml` also saves it under that name
console  needs a GPU, an install, the reader's own file or minutes: its gpusim commands and flags must exist,
         and those that only predict are run, with samples in place of the reader's files
py       the same for Python: it must compile, and what it imports from this project must exist
"""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import tomllib
from pathlib import Path

import nbformat
import pytest
import typer
from typer.testing import CliRunner

import calibration
import calibration.recording
import gpusim
from gpusim.cli import build_app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "notebooks" / "README.md"]
PAGES += sorted(ROOT.glob("docs/*.md"))
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
FENCES = {"sh", "python", "toml", "console", "py", "text", "json", "mermaid", ""}
PREDICTING = {"compare", "predict", "inspect", "sweep", "profiles", "examples"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(text):
    return [(fence, textwrap.dedent(code)) for _, fence, code in BLOCK.findall(text)]


def run_blocks(text, folder):
    environment = {
        **{key: value for key, value in os.environ.items() if key != "GPUSIM_PROFILE"},
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
        "GPUSIM_HOME": str(folder / ".gpusim"),
        "CUDA_VISIBLE_DEVICES": "",
    }
    for fence, code in blocks(text):
        assert fence in FENCES, f"nothing checks a ```{fence} block"
        if fence == "toml":
            named = re.match(r"# ([\w-]+\.toml)", code)
            path = folder / (named[1] if named else "block.toml")
            path.write_text(code, "utf-8")
            (gpusim.load_profile if "parameters" in tomllib.loads(code) else gpusim.predict)(path)
        elif fence == "py":
            for node in ast.parse(code).body:
                if re.match(r"(from|import) (gpusim|calibration)\b", line := ast.unparse(node)):
                    exec(line, {})
        elif fence in ("sh", "python"):
            (folder / "block").write_text(code, "utf-8")
            program = ["bash", "-e"] if fence == "sh" else [sys.executable]
            done = subprocess.run(
                [*program, "block"], cwd=folder, env=environment, capture_output=True, text=True, timeout=300
            )
            assert done.returncode == 0, f"{code}\n{done.stderr}"


def console_commands(text):
    for fence, code in blocks(text):
        if fence == "console":
            prompt = r"\$ " if code.startswith("$ ") else ""
            yield from re.findall(
                rf"^{prompt}(?:\w+=\S+ )*\S*?(gpusim [^|&;\n]*)", code.replace("\\\n", ""), re.M
            )


def unknown_words(text):
    """The subcommands and flags, in console blocks and in `gpusim ...` spans, that the program lacks."""
    program = typer.main.get_command(build_app())
    for line in [*re.findall(r"`(gpusim [^`]+)`", BLOCK.sub("", text)), *console_commands(text)]:
        _, name, *words = shlex.split(line, comments=True)
        if name in program.commands:
            command = program.commands[name]
        elif name.startswith("-"):
            command, words = program, [name]
        else:
            yield from [name] * name.islower()  # COMMAND is a placeholder
            continue
        flags = {"--help", *(flag for one in command.params for flag in one.opts)}
        own = " ".join(words).partition(" -- ")[0]
        yield from (flag for flag in re.findall(r"(?<![^\s\[])--?[a-z][\w-]*", own) if flag not in flags)


def add_the_readers_files(folder):
    """A trace is known by its contents, so one sample serves under both names."""
    for name in ("trace.json.gz", "trace.sqlite"):
        shutil.copy(ROOT / "tests" / "traces" / "files" / "cg_1048576_graph.trace.json.gz", folder / name)
    gpusim.copy_example("heat", folder / "app.toml")
    (folder / "profiles").mkdir()
    (folder / "profiles" / "my-card.toml").write_text('format = 1\nbase = "h100"\n[parameters]\n', "utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_the_examples_run(page, tmp_path):
    run_blocks(page.read_text("utf-8"), tmp_path)


@each_page
def test_commands_that_cannot_run_here_exist(page):
    assert not list(unknown_words(page.read_text("utf-8")))


@each_page
def test_commands_on_the_readers_own_files_run_on_samples(page, tmp_path, monkeypatch):
    add_the_readers_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUSIM_HOME", str(tmp_path))
    for line in console_commands(page.read_text("utf-8")):
        _, *words = shlex.split(line, comments=True)
        if words[0] in PREDICTING:
            done = CliRunner().invoke(build_app(words[0]), words)
            assert done.exit_code == 0, f"{line}\n{done.output}{done.exception}"


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_the_commands_that_a_notebook_mentions_exist(path):
    prose = [cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "markdown"]
    assert not list(unknown_words("\n\n".join(prose).replace("```sh", "```console")))


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^):]+)\)", BLOCK.sub("", page.read_text("utf-8"))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("package", [gpusim, calibration, calibration.recording])
def test_every_public_name_is_documented(package):
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in package.__all__ if not re.search(rf"`{name}[`(]", page)] == []


def test_a_wrong_command_or_flag_is_noticed():
    text = "Try `gpusim fitt`.\n```console\n$ gpusim record -o a --nope -- a.py --size 2\ngpusim says no\n```"
    assert list(unknown_words(text)) == ["fitt", "--nope"]


@pytest.mark.parametrize(
    "block",
    ["sh\nfalse\ntrue", "python\n1 / 0", "toml\nstep = 1", "py\nfrom gpusim import nope", "bash\ntrue"],
)
def test_a_broken_example_is_noticed(block, tmp_path):
    with pytest.raises((AssertionError, ImportError, gpusim.GpusimError)):
        run_blocks(f"```{block}\n```", tmp_path)
