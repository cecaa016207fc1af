import random
import re
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from msgspec.structs import replace

from gpusim.errors import GpusimError
from gpusim.units import parse_bytes, parse_us
from gpusim.workload import (
    Arguments,
    Change,
    Child,
    Copy,
    Function,
    Graph,
    Host,
    ItemArray,
    ItemLoop,
    Kernel,
    Launch,
    Need,
    Offload,
    Readback,
    Record,
    Repeat,
    Share,
    Step,
    Sync,
    Use,
    Wait,
    Workload,
)
from gpusim.workload.checks import check
from gpusim.workload.toml import from_table, read_workload, to_table, write_workload

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "tests" / "formats" / "workload_1.toml"
HOSTILE = [
    *("items", "steps", "kernels", "timed_as", "", " ", "a.b", "../x", "]" * 40, "[[steps]]\n", "#", "a = 1"),
    *(
        '"',
        "'''",
        "\\",
        "\\u0041",
        "\r\n",
        "\t",
        "\0",
        "\x1b[31m",
        "\x7f",
        "\x85",
        "\u2028",
        "\ufeff",
        "µ核😀",
    ),
    "void f<std::pair<int, float>, (bool)1>(T*) [clone]",
]


def test_the_format_1_sample_still_means_the_same():
    workload = read_workload(SAMPLE)
    assert (workload.name, workload.launcher, workload.measured) == ("Every key", "numba", "12 ms")
    assert workload.kernels["timed"].timed_as == Kernel(grid=64, block=256, registers=32)
    assert workload.kernels["compiled"].binary == str(SAMPLE.with_suffix(".cubin"))
    assert workload.kernels["rows"] == Kernel(
        block=64, items=[3, 0, 4000, 12], item_time="40 ns", offload=Offload(1000, 128, 4, "warp")
    )
    assert workload.kernels["tree"].children == (Child("tree", 1.5, "null", 3), Child("compiled", 1, "tail"))
    assert workload.steps[0] == Copy("h2d", "1 MB", True, "upload")
    assert workload.steps[3:6] == (
        Graph([Launch("both"), Launch("either", stage="calling")], "work"),
        Repeat(5, [Launch("compiled")], on="device", stream="work"),
        Sync("uploaded", event=True),
    )
    assert from_table(to_table(workload)) == workload


@pytest.mark.parametrize(
    ("paths", "pattern"),
    [
        (sorted(SAMPLE.parent.glob("workload_?.toml")), r"\b{} =|\[{}\b"),
        ([ROOT / "docs" / "workloads.md"], r"`[^`\n]*\b{}\b[^`\n]*`"),
    ],
)
def test_the_sample_and_the_manual_cover_every_key(paths, pattern):
    kinds = (Workload, Kernel, Arguments, Function, Child, Offload, *get_args(Step))
    keys = {
        key
        for kind in (*kinds, ItemLoop, ItemArray, Share, Use, Need, Change)
        for key in kind.__struct_encode_fields__
    }
    content = "".join(path.read_text("utf-8") for path in paths)
    assert [key for key in keys if not re.search(pattern.format(key, key), content)] == []


def test_the_manuals_file_and_python_examples_are_one_program(tmp_path):
    manual = (ROOT / "docs" / "describing.md").read_text("utf-8")
    files, scripts = (
        re.findall(rf"```{language}\n(.*?)```", manual, re.DOTALL) for language in ("toml", "python")
    )
    read = []
    for content in files:
        (tmp_path / "example.toml").write_text(content, "utf-8")
        read.append(read_workload(tmp_path / "example.toml"))
    names = {}
    exec(scripts[0], names)
    assert names["heat"] == read[0]


def random_kernel(draw, earlier):
    match draw.randrange(3):
        case 0:
            counts = [draw.randrange(9000) for _ in range(draw.choice([1, 64, 65]))]
            return Kernel(block=32, items=counts, duration="1 ms").changed(
                offload=Offload(draw.randrange(99))
            )
        case 1 if earlier:
            return Kernel(grid=1, block=1, children=[Child(draw.choice(earlier), draw.random(), "tail")])
    return Kernel(
        grid=[draw.randint(1, 999) for _ in range(draw.randint(1, 3))],
        block=draw.randint(1, 1024),
        flops=draw.random() * 10 ** draw.randint(-9, 17),
        bytes_read=draw.choice([0, 4096, "1.5 MiB"]),
        arguments=Arguments(arrays=draw.randrange(2)),
    )


def random_steps(draw, names, depth):
    stream, event = draw.choice(HOSTILE), draw.choice(HOSTILE)
    choices = [
        [Launch(draw.choice(names), stream), Sync(stream)],
        [Record(event, stream), Wait(event)],
        [Host(f"{draw.random():.3f} µs"), Readback(4)],
        [Graph([Launch(draw.choice(names))], stream)],
    ]
    if depth:
        choices.append([Repeat(draw.randrange(10**9), random_steps(draw, names, depth - 1))])
    return [step for steps in draw.choices(choices, k=3) for step in steps]


@pytest.mark.parametrize("seed", range(30))
def test_a_saved_workload_reads_back_the_same(tmp_path, seed):
    draw = random.Random(seed)
    names = draw.sample(HOSTILE, 8)
    kernels = {name: random_kernel(draw, names[:index]) for index, name in enumerate(names)}
    workload = Workload(name="".join(names), notes=names, kernels=kernels, steps=random_steps(draw, names, 3))
    write_workload(workload, tmp_path / "saved.toml")
    assert read_workload(tmp_path / "saved.toml") == workload
    assert from_table(to_table(workload)) == workload


def test_numpy_numbers_are_numbers(tmp_path):
    three = np.int64(3)
    kernel = Kernel(block=three, items=np.ones(3), item_time="1 us", offload=Offload(three, three))
    steps = [Repeat(three, [Launch("k")])]
    workload = Workload(name="n", kernels={"k": replace(kernel, flops=np.float64(2.5))}, steps=steps)
    check(workload)
    write_workload(workload, tmp_path / "saved.toml")
    assert read_workload(tmp_path / "saved.toml") == workload


@pytest.mark.parametrize(("folder", "written"), [(".", "k.cubin"), ("elsewhere", "{}/k.cubin")])
def test_a_saved_workload_still_finds_its_binary(tmp_path, monkeypatch, folder, written):
    monkeypatch.chdir(tmp_path)
    Path("elsewhere").mkdir()
    kernels = {"k": Kernel(grid=1, block=1, binary=Path("k.cubin"))}
    write_workload(Workload(kernels=kernels, steps=[Launch("k")]), path := Path(folder, "saved.toml"))
    assert f'binary = "{written.format(tmp_path.as_posix())}"' in path.read_text()
    assert read_workload(path).kernels["k"].binary == str(tmp_path / "k.cubin")


@pytest.mark.parametrize(
    "workload", [Workload(), Workload(name="\ud800", steps=[Host("1 us")])], ids=["empty", "name"]
)
def test_a_failed_save_leaves_the_old_file(tmp_path, workload):
    (path := tmp_path / "saved.toml").write_text("old")
    with pytest.raises(GpusimError):
        write_workload(workload, path)
    assert [one.read_text() for one in tmp_path.iterdir()] == ["old"]


def test_a_file_as_people_type_it_means_the_same(tmp_path):
    clean = (
        'launcher = "numba"\nsteps = [{ repeat = 1000, steps = [{ copy = "h2d", bytes = 8 }] }]\n'
        '[kernels.k]\ngrid = 1\nblock = 1\nchildren = [{ launch = "k", stream = "null", depth = 1 }]\n'
    )
    typed = "\ufeff" + clean.replace("\n", "\r\n").replace("numba", "Numba").replace("1000", "1e3")
    (path := tmp_path / "program.toml").write_bytes(
        typed.replace("h2d", "H2D").replace("null", "NULL").encode()
    )
    workload = read_workload(path)
    path.write_text(clean)
    assert workload == read_workload(path)


@pytest.mark.parametrize(
    "time", ["1500 us", "1.5ms", " 1.5 MS ", "1.5e3 µs", "1500\u00a0μs", "1500000\tns", ".0015 s"]
)
def test_times(time):
    assert parse_us(time) == pytest.approx(1500)


@pytest.mark.parametrize(
    ("size", "size_bytes"), [(4096, 4096), ("48 KiB", 49152), ("48kb", 48000), ("0.5 MiB", 2**19)]
)
def test_sizes(size, size_bytes):
    assert parse_bytes(size) == size_bytes
