"""The answer of `compare` in the terminal: the decision first, on one screen, and the rest with --all."""

import io
import os
from pathlib import Path

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

import gpusim
from gpusim import Change, Host, Launch, Need, Readback, Repeat, Use
from gpusim.api.inputs import examples
from gpusim.cli import build_app
from gpusim.rewrites import REWRITES
from gpusim.views import shortlist, wording
from gpusim.views.console import FittingConsole
from tests.toy_card import kernel, program, toy_card

CARD = toy_card(launch_call=30, graph_call=5)
TRACES = Path(__file__).parents[1] / "traces" / "files"
UNKNOWN_LOOP = program(Repeat(100, [Launch("a"), Launch("b"), Readback(4, True)]))
RELAX = Launch(
    "a",
    at="heat.py:31",
    uses=[Use("old", read=8), Use("new", written=8)],
    needs=[Need("a", "grid", "old")],
    changes=[Change("swap", "old"), Change("swap", "new"), Change("counter", "step")],
)
TEST = Readback(4, True, at="heat.py:45", buffer="error", use="convergence")
STENCIL = program(Repeat(100, [RELAX, TEST], at="heat.py:30"))


def compare(workload, *others, only=tuple(REWRITES), **options):
    without = [name for name in REWRITES if name not in only]
    return gpusim.compare(workload, *others, profile=CARD, without=without, **options)


def lines(found, columns=80):
    text = io.StringIO()
    FittingConsole(file=text, width=columns).print(found)
    return text.getvalue().splitlines()


def words(found):
    return " ".join(" ".join(lines(found, 1000)).split())


def check_fits(found):
    assert all(len(lines(found, columns)) <= 45 for columns in (80, 81, 100, 200))


@pytest.mark.parametrize(
    "source", [*examples(), *sorted(TRACES.glob("*.trace.json.gz"))], ids=lambda source: Path(source).name
)
def test_the_answer_fits_one_screen(source):
    check_fits(gpusim.compare(source))


@pytest.mark.skipif(
    "GPUSIM_INPUTS" not in os.environ, reason="GPUSIM_INPUTS names no folders of further inputs"
)
def test_the_answer_for_any_further_input_fits_one_screen():
    folders = os.environ["GPUSIM_INPUTS"].split(os.pathsep)
    answered = 0
    for path in (path for folder in folders for path in Path(folder).rglob("*.*")):
        try:
            found = gpusim.compare(path)
        except gpusim.GpusimError:
            continue
        check_fits(found)
        answered += 1
    assert answered


@pytest.mark.parametrize("letter", ["w", "熱"])
def test_long_names_and_many_warnings_give_way_and_the_answer_says_so(letter):
    names = [f"{number}{letter * 200}" for number in range(6)]
    launches = [replace(RELAX, kernel=name, at=f"{name}.py:1", needs=None) for name in names]
    workload = program(Repeat(100, [*launches, Readback(4, True)]), **dict.fromkeys(names, kernel(1)))
    notes = [f"Note {number} " + f"{letter * 9} " * 90 for number in range(20)]
    found = compare(replace(workload, name=letter * 300, notes=notes), measured="80 ms")
    check_fits(found)
    assert "more warnings" in words(found)
    assert all(f"Note {number} " in words(found.in_full()) for number in range(20))


def test_the_decision_says_what_to_do_where_and_for_what_gain():
    found = compare(STENCIL, only=["graph", "fewer-syncs"])
    row, first = wording.best(found), lines(found, 1000)[0]
    assert first.startswith(
        "At heat.py:30-31 and 45, read back and test only once in 10 iterations; and replay the launches as a CUDA "
        f"graph (fewer-syncs:every=10 + graph). That should make the program {row.speedup:.2f}× as fast (90% interval"
    )
    assert "Every condition for correct results was checked." in first
    for legal_form in (
        "work out step from a counter on the card",
        "a multiple of 2 iterations",
        "its tolerance",
    ):
        assert legal_form in words(found)


def test_the_time_and_the_rows_follow_the_decision():
    text = words(gpusim.compare("heat"))
    parts = [
        "That should make",
        "Where the time goes",
        "Numba's Python",
        "safety",
        "fuse: relax needs",
    ]
    assert sorted(parts, key=text.index) == parts


def test_unknown_conditions_are_listed_to_check():
    found = compare(UNKNOWN_LOOP, only=["graph"])
    assert "Check the 2 conditions below first. Check that - the readback does not steer" in words(found)
    assert "was checked" not in words(found)


def test_a_condition_that_fails_silently_is_part_of_the_decision():
    first = lines(compare(UNKNOWN_LOOP, only=["fuse"]), 1000)[0]
    assert "but only if no block needs another block's result" in first and "results are wrong" in first


def test_a_faster_row_that_is_passed_over_is_shown_with_the_reason():
    found = compare(UNKNOWN_LOOP, only=["fewer-syncs", "graph"])
    assert found.rewrites[0].name != found.recommended
    assert f"Why this one {found.why}" in words(found)
    assert shortlist.differing(found)[:2] == [wording.best(found), found.rewrites[0]]


def test_leaving_it_is_an_answer_that_points_to_the_users_own_line():
    steps = [Host("5 ms", at="app.py:12"), Host("1 us", at="app.py:13"), Launch("a")]
    found = compare(replace(program(Repeat(10, steps)), observed=True))
    assert words(found).startswith(
        "Leave it as it is: 99% of the 50.3 ms goes to your own Python (at app.py:12). Speed up that code instead."
    )
    assert "No clear gain" in words(found) and "safety" not in words(found)


def test_a_gain_that_is_only_uncertain_is_no_reason_to_leave_the_program():
    unsure = CARD.with_values(host_error=1.5)
    others = [name for name in REWRITES if name != "graph"]
    found = gpusim.compare(program(Repeat(100, [Launch("a")] * 4)), profile=unsure, without=others)
    assert (found.recommended, found.rewrites[0].verdict) == (None, "uncertain")
    assert words(found).startswith("No rewrite is sure to pay: ") and "graph may be" in words(found)


def test_the_last_line_names_flags_in_a_terminal_and_methods_in_python():
    found = compare(STENCIL)
    assert lines(found)[-1].startswith("--all or --report FILE.html shows")
    for text in (str(found), found._repr_html_()):
        assert "in_full() or save_report(" in text and "--all" not in text


def test_the_help_says_what_each_rewrite_does():
    text = CliRunner().invoke(build_app(), ["compare", "--help"]).output
    for name, rewrite in REWRITES.items():
        assert rewrite.summary and [name, rewrite.summary] in (
            one.split(None, 1) for one in text.splitlines()
        )


def test_a_large_set_up_is_part_of_the_decision():
    workload = replace(program(Repeat(10, [Launch("a")] * 20), a=kernel(1)), launcher="numba")
    found = gpusim.compare(workload, without=[name for name in REWRITES if name != "graph"])
    row = wording.best(found)
    single_run = found.baseline.time_us / (row.time_us + row.one_off_us)
    assert "of set-up" in lines(found, 1000)[0]
    assert f"a single run is {single_run:.2f}× as fast" in words(found)


def test_a_refusal_that_asks_for_another_rewrite_comes_with_that_ones_refusal():
    touched = Launch("a", at="app.py:5", changes=[Change("touched", "centres")])
    takes_host_array = replace(kernel(1), arguments=gpusim.Arguments(host_arrays=1))
    workload = replace(program(Repeat(100, [touched]), a=takes_host_array), launcher="numba")
    text = words(gpusim.compare(workload))
    assert "device-arrays: centres of a at app.py:5 is used by the host" in text


def test_a_program_with_no_work_is_left_alone():
    assert words(compare(program(Host("0 us")))).startswith("Leave it as it is: the program has no work")


def test_a_redesign_can_win():
    found = compare(UNKNOWN_LOOP, replace(program(Launch("a")), name="mine"))
    assert words(found).startswith("Use your redesign “mine”. That should make the program")


def test_unexplained_time_comes_with_both_readings():
    text = words(compare(program(Repeat(100, [Launch("a")] * 10)), only=["graph"], measured="400 ms"))
    assert text.startswith("Leave it as it is for now: 92% of the 400 ms is unexplained.")
    assert text.index("if it is spent in each launch call, 40 times") < text.index("Where the time goes")


def test_a_replay_that_disagrees_with_its_trace_comes_first_even_from_a_saved_workload():
    card = gpusim.load_profile("h100").with_values(graph_call=5000)
    trace = TRACES / "cg_1048576_graph.trace.json.gz"
    for source in (trace, gpusim.load(trace, profile=card)):
        text = words(gpusim.compare(source, profile=card))
        assert text.startswith("Caution: The model replays the trace in")
        assert text.count("The model replays") == 1
    assert "Caution" not in words(gpusim.compare(trace))


def test_a_model_far_slower_than_the_measurement_is_said_first():
    workload = program(Repeat(100, [Launch("a")]), a=kernel(1000))
    assert words(compare(workload, measured="5 ms")).startswith("Caution: The measured 5.00 ms is far from")
    assert "Caution" not in words(compare(workload, measured="100 ms"))


def test_a_far_larger_gain_that_cannot_be_vouched_for_is_named_in_the_decision():
    workload = program(Repeat(100, [Launch("a"), Readback(4, True)]))

    def opening(sync_latency):
        card = toy_card(launch_call=30, graph_call=5, sync_latency=sync_latency)
        without = set(REWRITES) - {"graph", "fewer-syncs"}
        return words(gpusim.compare(workload, profile=card, without=without)).partition("Check that")[0]

    assert "on a condition that only you can check" in opening(30)
    assert "only you can check" not in opening(0)


def test_all_shows_every_row_and_condition_and_json_has_them_either_way():
    found = gpusim.compare("heat")
    brief, full = (
        CliRunner().invoke(build_app(), ["compare", "heat", *flag]).output for flag in ([], ["--all"])
    )
    assert len(brief.splitlines()) <= 45 < len(full.splitlines())
    assert brief.splitlines()[0] == full.splitlines()[0]
    text = words(found.in_full())
    for row in found.rewrites:
        assert all(one.text.split(": ", one.status == "fails")[-1] in text for one in row.conditions)
        assert row.name.partition(":")[0] in text
    assert found.in_full().to_dict() == found.to_dict()


def test_a_prediction_shows_its_rewrites_conditions():
    text = words(gpusim.predict(STENCIL, "graph", profile=CARD))
    assert (
        "Lines heat.py:30-31" in text
        and "Take care - step of a at heat.py:31 changes by a fixed step in each iteration, so" in text
    )
    text = words(gpusim.predict(UNKNOWN_LOOP, "fuse", profile=CARD))
    assert "Check that no block needs another block's result" in text and "the results are wrong" in text


@pytest.mark.parametrize(
    ("at", "said"),
    [
        (["a.py:9", "a.py:7", "a.py:30"], "a.py:7-9 and 30"),
        (["site-packages/transformers/models/bert/modeling_bert.py:181"], "modeling_bert.py:181"),
        (["a.py:1", r"C:\b.py:2", "cell 3"], r"a.py:1, C:\b.py:2 and cell 3"),
        ([f"a.py:{number}0" for number in range(1, 7)], "a.py:10, 20, 30 and 3 more places"),
    ],
)
def test_lines_are_named_briefly(at, said):
    assert wording.places(at) == said


def test_a_graph_that_takes_longer_to_build_than_to_run_is_said_to_be_too_long_for_one_run():
    def says_so(iterations):
        kernel = gpusim.Kernel(grid=64, block=256, duration="2 us", launch_cost="30 us")
        steps = [gpusim.Repeat(iterations, [gpusim.Launch("step", changes=())])]
        loop = gpusim.Workload(launcher="numba", kernels={"step": kernel}, steps=steps)
        return "put fewer iterations in the graph" in words(gpusim.compare(loop))

    assert says_so(500) and not says_so(100_000)
