"""The model against the saved times of real uneven loops and recursions."""

from statistics import median

import pytest

import gpusim
from calibration.benchmarks.uneven_rows import DISTRIBUTIONS, LEVELS, forms, plan
from calibration.benchmarks.uneven_samples import timed_forms
from calibration.fitting.measurements import read_measurements
from calibration.fitting.profile_fit import fit_profile
from calibration.uneven import scoring

H100 = gpusim.load_profile("h100")


@pytest.fixture(scope="module")
def found():
    return read_measurements(scoring.SAMPLES)


@pytest.fixture(scope="module")
def timed(found):
    return list(timed_forms(found.series, found.skipped, [*DISTRIBUTIONS, *LEVELS]))


def test_every_form_was_timed_and_gave_the_plain_forms_result(timed):
    assert len(timed) == sum(len(forms(name)) for names in plan(is_short=False).values() for name in names)


def test_the_benchmarks_rows_are_still_those_that_were_timed(found, timed):
    for one in timed:
        if one.form.name == "plain":
            assert found.series[one.name.replace("plain", "items")] == [one.plain.items.counts.sum()]


def test_the_model_holds_on_rows_that_the_fit_has_not_seen(timed):
    new = [one for one in timed if scoring.group(one) == "new rows" and "stream" not in one.form.options]
    scored = scoring.on_the_card(new, H100)
    assert median(abs(one.predicted_us / one.real_us - 1) for one in scored if one.timed.form.options) < 0.1
    losses = [choice.real_us / best.real_us for choice, best in scoring.choices(scored)]
    assert len(losses) == 15 and sum(loss > 1.15 for loss in losses) <= 2


def test_one_kernel_can_stand_for_all_levels_of_a_search(found):
    rivals = [one for one in scoring.searches(found) if one.form.name in ("spread", "work-list", "flatten")]
    errors = [abs(one.predicted_us / one.real_us - 1) for one in scoring.on_the_card(rivals, H100)]
    assert len(errors) == 24 and max(errors) < 0.4


def test_a_recursion_of_long_kernels_without_its_children_is_predicted_closely(found):
    hosted = [one for one in scoring.recursions(found, H100) if one[1] == "host" and "20000 steps" in one[0]]
    assert len(hosted) == 4
    assert [time_us for *_, time_us in hosted] == pytest.approx(
        [real_us for *_, real_us, _ in hosted], rel=0.1
    )


def test_these_samples_alone_are_no_calibration():
    with pytest.raises(gpusim.GpusimError, match="name its file too"):
        fit_profile([scoring.SAMPLES], "alone")
