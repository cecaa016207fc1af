import copy
import datetime
import re
from pathlib import Path

import numpy as np
import pytest

from gpusim.errors import GpusimError
from gpusim.files import LARGEST_TOML_BYTES, read_toml
from gpusim.workload import Child, Graph, Host, Kernel, Launch, Readback, Record, Repeat, Sync, Wait, Workload
from gpusim.workload.checks import check
from gpusim.workload.toml import from_table, read_workload

SAMPLE = Path(__file__).parents[1] / "formats" / "workload_1.toml"
LAUNCH = '{ launch = "relax" }'


def text(kernel="", steps=LAUNCH, top=""):
    return f"{top}\nsteps = [{steps}]\n[kernels.relax]\ngrid = 4\nblock = 32\n{kernel}\n"


def built(steps=None, **fields):
    steps = steps or [Launch("relax")]
    return Workload(kernels={"relax": Kernel(grid=4, block=32, **fields)}, steps=steps)


def refusal(tmp_path, content):
    """The message for a file, less the file's name that it must start with."""
    path = tmp_path / "program.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(GpusimError) as caught:
        read_workload(path)
    assert str(caught.value).startswith(f"{path}: ") and str(caught.value).isprintable()
    return str(caught.value).removeprefix(f"{path}: ")


BAD_FILES = [
    (
        text('launcher = "numba"'),
        "kernels.relax: launcher is not a key here; the program's launcher goes above",
    ),
    (text('duraton = "1 us"'), "kernels.relax: unknown key 'duraton'; did you mean 'duration'?"),
    (text('time = "1 us"'), "kernels.relax: unknown key 'time'; did you mean 'duration'?"),
    (text("shared = 64"), "kernels.relax: unknown key 'shared'; did you mean 'shared_memory'?"),
    (text(top='luncher = "numba"'), "unknown key 'luncher'; did you mean 'launcher'?"),
    (text(top='launcher = "numbaa"'), "launcher: unknown value 'numbaa'; did you mean 'numba'?"),
    (text(steps='{ lanch = "relax" }'), "steps[1]: unknown step 'lanch'; did you mean 'launch'?"),
    (text(steps=f"{{ steps = [{LAUNCH}] }}"), "steps[1]: a step needs one of the keys launch, copy,"),
    (text(steps='{ launch = "relax", sync = "main" }'), "steps[1]: launch and sync must be separate steps"),
    (text(steps='{ copy = "h2d" }'), "steps[1]: bytes is missing"),
    (
        text(steps='{ copy = "d2h", bytes = 4, use = "test" }'),
        "steps[1]: unknown key 'use'; it belongs to a readback step",
    ),
    (text(steps="{ sync = true }"), 'steps[1]: sync: must be "device", or the name of a stream'),
    (text(steps=""), "there are no steps"),
    (text(top="format = 3\nfuture = 1"), "format: 3 is newer than this gpusim reads (up to 2)"),
    (text(top='measured = "0 ms"'), "measured: must be more than zero"),
    (
        text('duration = "1,8 us"'),
        "kernels.relax: duration: cannot read '1,8 us'; write numbers with a decimal",
    ),
    (text('duration = "3 cycles"'), "kernels.relax: duration: unknown time unit 'cycles'"),
    (text('duration = "1e30 s"'), "kernels.relax: duration: '1e30 s' is too large"),
    (text("bytes_read = 1.5"), "kernels.relax: bytes_read: the size '1.5' has no unit"),
    (
        text("duration = 1.8 us"),
        "not valid TOML: Expected newline or end of document after a statement "
        "(at line 6, column 16): duration = 1.8 us",
    ),
    (text('joined = "switch"'), "kernels.relax: joined needs stages"),
    (text('stages = ["relax"]'), "kernels.relax: stages include themselves (relax -> relax)"),
    (text('timed_as = { stages = ["relax"] }'), "kernels.relax: stages include themselves"),
    (text('timed_as = { stages = ["gone"] }'), "kernels.relax: timed_as: stages: unknown kernel 'gone'"),
    (text("timed_as = { grid = 1 }"), "kernels.relax: timed_as: block is missing"),
    (text("timed_as." * 600 + "grid = 1"), "kernels.relax.timed_as.timed_as"),
    (text("items = [1, 2]"), "kernels.relax: items set the number of threads, so leave grid out"),
    (text("items = [1, -2]"), "kernels.relax.items: entry 2 is -2, which is negative"),
    (text("instructions = 5\nfetches = 6"), "kernels.relax: fetches and branches are among the instructions"),
    (
        text(steps="{ graph = [" * 40 + LAUNCH + "] }" * 40),
        "steps: loops and graphs nest deeper than the limit",
    ),
    (text(steps="[" * 5000 + "]" * 5000), "lists and tables are nested too deeply"),
    (text(steps='{ launch = "\\u001b[2J\\n" }'), "steps[1]: unknown kernel '?[2J?'"),
    (text().encode("utf-16"), "the file is not UTF-8 text"),
]


@pytest.mark.parametrize(("content", "start"), BAD_FILES, ids=[start[:50] for _, start in BAD_FILES])
def test_a_bad_file_names_the_place_and_the_cause(tmp_path, content, start):
    assert refusal(tmp_path, content).startswith(start)


BAD_EITHER_WAY = [
    (
        text(steps=f'{{ repeat = 2, steps = [{LAUNCH}, {{ launch = "relx" }}] }}'),
        built([Repeat(2, [Launch("relax"), Launch("relx")])]),
        "steps[1].steps[2]: unknown kernel 'relx'; did you mean 'relax'?",
    ),
    (text("duration = 1.8"), built(duration=1.8), "kernels.relax: duration: the time '1.8' has no unit"),
    (text('duration = "-1 us"'), built(duration="-1 us"), "kernels.relax: duration: must not be negative"),
    (text('duration = "inf us"'), built(duration="inf us"), "kernels.relax: duration: must be finite"),
    (text("flops = inf"), built(flops=float("inf")), "kernels.relax: flops: must be finite"),
    (text("flops = nan"), built(flops=np.float32("nan")), "kernels.relax: flops: must be finite"),
    (text("registers = true"), built(registers=True), "kernels.relax: registers: must be a whole number"),
    (text(steps="{ host = 5 }"), built([Host(5)]), "steps[1]: host: the time '5' has no unit"),
    (
        text(steps=f"{{ repeat = -1, steps = [{LAUNCH}] }}"),
        built([Repeat(-1, [Launch("relax")])]),
        "steps[1]: repeat: must not be negative, but is -1",
    ),
    (
        text('children = [{ launch = "relax" }]'),
        built(children=[Child("relax")]),
        "kernels.relax: children recurse without end; give a depth (relax -> relax)",
    ),
    (
        text(steps='{ wait = "done" }, { record = "done", stream = "b" }'),
        built([Wait("done"), Record("done", "b")]),
        "steps[1]: the wait for 'done' would deadlock: it is recorded only later",
    ),
    (
        text(steps='{ record = "done" }, { sync = "dome", event = true }'),
        built([Record("done"), Sync("dome", event=True)]),
        "steps[2]: the wait for 'dome' would deadlock: nothing records it (unknown event 'dome'; did you mean",
    ),
    (
        text(steps='{ sync = "mian" }'),
        built([Sync("mian")]),
        "steps[1]: unknown stream 'mian'; did you mean 'main'?",
    ),
    (
        text(steps="{ readback = 4 }, { graph = [{ readback = 4 }] }"),
        built([Readback(4), Graph([Readback(4)])]),
        "steps[2].graph[1]: readback needs the host, so it cannot be inside a graph",
    ),
    (
        text("library = true", f'{LAUNCH}, {{ repeat = 2, on = "device", steps = [{LAUNCH}] }}'),
        built([Launch("relax"), Repeat(2, [Launch("relax")], on="device")], library=True),
        "steps[2].steps[1]: the library kernel 'relax' cannot be launched from the device",
    ),
]


@pytest.mark.parametrize(
    ("content", "workload", "start"), BAD_EITHER_WAY, ids=[c[2][:50] for c in BAD_EITHER_WAY]
)
def test_python_gets_the_same_message_as_a_file(tmp_path, content, workload, start):
    with pytest.raises(GpusimError) as caught:
        check(workload)
    assert str(caught.value) == refusal(tmp_path, content)
    assert str(caught.value).startswith(start)


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        (built(["relax"]), "steps[1]: 'relax' is not a step"),
        (built([Launch(["relax"])]), "steps[1]: launch: must be text"),
        (built(arguments={"arrays": 2}), "kernels.relax: arguments: must be a table (Arguments in Python)"),
        (built(joined=np.arange(3)), "kernels.relax: joined: unknown value"),
        (Workload(kernels={1: Kernel(grid=1, block=1)}), "kernels: a kernel's name must be text, not 1"),
    ],
)
def test_mistakes_that_only_python_allows(workload, message):
    with pytest.raises(GpusimError, match=re.escape(message)):
        check(workload)


@pytest.mark.parametrize(
    ("steps", "place"),
    [
        ([Repeat(2, [Wait("e"), Record("e", "b")])], None),
        ([Repeat(2, [Repeat(1, [Wait("e")]), Record("e", "b")])], None),
        ([Repeat(2, [Record("e", "b")]), Wait("e")], None),
        ([Graph([Record("e"), Repeat(2, [Wait("e", "b")])])], None),
        ([Sync("b"), Launch("relax", "b")], None),
        ([Repeat(1, [Wait("e"), Record("e", "b")])], "steps[1].steps[1]"),
        ([Wait("e"), Repeat(2, [Record("e", "b")])], "steps[1]"),
        ([Record("e"), Graph([Wait("e")])], "steps[2].graph[1]"),
        ([Repeat(2, [Wait("e"), Graph([Record("e")])])], "steps[1].steps[1]"),
    ],
)
def test_a_wait_needs_an_earlier_record_that_it_can_see(steps, place):
    found = None
    try:
        check(built(steps))
    except GpusimError as error:
        found = str(error).partition(": the wait for 'e' would deadlock")[0]
    assert found == place


def test_recursion_through_other_kernels_ends_with_any_depth_on_the_way():
    def circle(depth):
        children = {"a": Child("b"), "b": Child("c", depth=depth), "c": Child("a")}
        kernels = {name: Kernel(grid=1, block=1, children=[child]) for name, child in children.items()}
        return Workload(kernels=kernels, steps=[Launch("a")])

    check(circle(depth=5))
    with pytest.raises(GpusimError, match=r"without end.*a -> b -> c -> a"):
        check(circle(depth=None))


def places(value, path=()):
    inside = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, one in inside:
        yield (*path, key)
        yield from places(one, (*path, key))


@pytest.mark.parametrize("wrong", [-1, float("inf"), datetime.date(2020, 1, 1), [[]], {"x": {}}], ids=repr)
def test_a_wrong_value_anywhere_is_refused_by_its_key(wrong):
    sample = read_toml(SAMPLE)
    for path in places(sample):
        holder = table = copy.deepcopy(sample)
        for key in path[:-1]:
            holder = holder[key]
        holder[path[-1]] = wrong
        with pytest.raises(GpusimError) as caught:
            from_table(table, SAMPLE.parent)
        assert [key for key in path if isinstance(key, str)][-1] in str(caught.value), path


def test_files_that_cannot_be_read(tmp_path):
    with (tmp_path / "huge.toml").open("wb") as file:
        file.truncate(LARGEST_TOML_BYTES + 1)
    for name, cause in (
        ("huge.toml", "limit of 64 MiB"),
        ("absent.toml", "cannot read"),
        ("", "cannot read"),
    ):
        with pytest.raises(GpusimError, match=cause):
            read_workload(tmp_path / name)
