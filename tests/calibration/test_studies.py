"""Scores of made-up studies on the toy card, where a launch call takes 10 µs, a replay 2 µs and a kernel 1 µs."""

import pytest
from msgspec.structs import replace
from pytest import approx
from typer.testing import CliRunner

import calibration
from calibration import programs
from calibration.validation import studies
from calibration.validation.results import SUFFIX, Case, ValidationRun, VariantResult, write_run
from gpusim import GpusimError, Launch, Repeat
from gpusim.cli.app import build
from gpusim.workload.toml import to_table
from tests.toy_card import kernel, program, toy_card

CARD = toy_card(launch_call=10, graph_call=2, model_error=0.05)
LOOP = replace(program(Repeat(100, [Launch("a", changes=[])]), a=kernel(1)), measured="1001 us")


@pytest.fixture
def imported(monkeypatch):
    monkeypatch.setattr(studies, "observed_workload", lambda case, profile: LOOP)


def form(name, time_us, matched=True):
    return VariantResult(name, name.split(" + "), times_us=[time_us], matched=matched)


def case(*forms, name="floyd", plain_us=1001):
    return Case(name, "", times_us=[plain_us], variants=list(forms), observation=b"damaged")


def saved(tmp_path, *cases):
    write_run(ValidationRun({"card": ""}, list(cases)), tmp_path / f"run{SUFFIX}")
    return tmp_path / f"run{SUFFIX}"


def scored(tmp_path, *cases, **options):
    return calibration.validate(saved(tmp_path, *cases), profile=CARD, **options).to_dict()["studies"]


def recommended(tmp_path):
    return scored(tmp_path, case(form("graph", 201)))["programs"][0]["recommended"]


def test_forms_are_anchored_to_the_study_and_not_to_the_timed_rounds(tmp_path, imported):
    found = scored(tmp_path, case(form("graph", 402), plain_us=2002))
    assert found["errors"][studies.SEEN]["worst_error"] == approx(0.5)
    assert found["advice"][studies.SEEN]["plain_median_error"] == approx(0.5)


def test_the_recommended_row_is_set_against_the_best_form_that_is_right(tmp_path, imported):
    forms = form(recommended(tmp_path), 150), form("fuse", 100), form("graph:unroll=3", 10, matched=False)
    found = scored(tmp_path, case(*forms))
    # gpusim refuses `fuse` here, but a form that works is the best all the same.
    assert (found["programs"][0]["best"], found["programs"][0]["loss"]) == ("fuse", approx(0.5))
    assert found["advice"][studies.SEEN]["within_10_percent"] == 0


def test_a_recommended_row_that_was_not_carried_out_is_a_miss(tmp_path, imported):
    advice = scored(tmp_path, case(form("graph:unroll=3", 100)))["advice"][studies.SEEN]
    assert (advice["choices"], advice["within_10_percent"], advice["not_carried_out"]) == (1, 0, 1)


def test_a_recommended_row_is_carried_out_by_the_same_program_under_another_name(tmp_path, imported):
    name = recommended(tmp_path)
    renamed = VariantResult("another name", name.split(" + "), times_us=[150], matched=True)
    assert scored(tmp_path, case(renamed))["programs"][0]["recommended_us"] == 150


def test_a_redesign_is_predicted_but_is_no_rival_of_the_recommended_row(tmp_path, imported):
    redesign = VariantResult(
        "one launch", workload=to_table(program(Launch("a"), a=kernel(1))), times_us=[22], matched=True
    )
    found = scored(tmp_path, case(form(recommended(tmp_path), 150), redesign))
    assert found["programs"][0]["loss"] == 0
    assert found["rewrites"]["redesign"]["worst_factor"] == approx(2)


def test_a_checked_row_with_a_wrong_result_is_named(tmp_path, imported):
    found = scored(tmp_path, case(form("graph", 201), form("graph:unroll=3", 100, matched=False)))
    assert found["programs"][0]["checked_rows_wrong"] == ["graph:unroll=3"]
    assert (found["advice"][studies.SEEN]["checked_rows"], found["errors"][studies.SEEN]["cases"]) == (2, 1)


def test_unseen_scripts_are_reported_apart_and_programs_can_be_chosen(tmp_path, imported, monkeypatch):
    monkeypatch.setitem(programs.SCRIPTS, "dam_break", programs.Script(is_unseen=True))
    cases = case(form("graph", 201)), case(form("graph", 402), name="dam_break")
    worst = {name: one["worst_factor"] for name, one in scored(tmp_path, *cases)["errors"].items()}
    assert worst == approx({studies.SEEN: 1, studies.UNSEEN: 2, "all": 2})
    assert list(scored(tmp_path, *cases, only="floyd")["errors"]) == [studies.SEEN, "all"]


def test_the_command_shows_each_form_of_a_chosen_script(tmp_path, imported):
    path = saved(tmp_path, case(form("graph", 201), form("graph:unroll=3", 150)))
    shown = CliRunner().invoke(
        build("validate"), ["validate", str(path), "--only", "floyd"], env={"COLUMNS": "160"}
    )
    assert shown.exit_code == 0
    assert "floyd: graph:unroll=3" in shown.output
    assert "typed-in facts" not in shown.output


def test_an_observation_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(GpusimError, match="floyd: its observation cannot be read"):
        scored(tmp_path, case(form("graph", 201)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "floid"}, "did you mean 'floyd'"),
        ({"only": "floyd:3"}, "unknown size of floyd"),
        ({"output": "run.gz"}, "give both"),
        ({"output": "run.txt", "run": True}, r"\.gz"),
    ],
)
def test_a_mistake_in_the_options_comes_before_any_work(options, message):
    with pytest.raises(GpusimError, match=message):
        calibration.validate(**options)
