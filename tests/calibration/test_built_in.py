"""The built-in profiles and accuracy figures, worked out again from the committed measurements."""

import json

import pytest
from pytest import approx

import calibration
import gpusim
from calibration.fitting import built_in
from calibration.fitting.measurements import BUILT_IN
from calibration.validation import accuracy_tables, publish
from calibration.validation.results import FOUR_SIZES
from gpusim.profiles import accuracy
from gpusim.rewrites import REWRITES

CARDS = sorted(folder.name for folder in BUILT_IN.iterdir())
PUBLISHED = json.loads(accuracy.PATH.read_text("utf-8"))["profiles"]


@pytest.mark.parametrize("card", CARDS)
def test_a_profile_is_the_fit_of_its_samples(card):
    fitted, shipped = built_in.fit_card(BUILT_IN / card).profile, gpusim.load_profile(card)
    assert fitted.numbers == approx(shipped.numbers, rel=0.01)
    spreads = [{name: one.spread for name, one in card.values.items()} for card in (fitted, shipped)]
    assert spreads[0] == approx(spreads[1], abs=0.02)
    assert all(shipped.entry(name).origin == one.origin for name, one in fitted.values.items())


@pytest.mark.parametrize("card", PUBLISHED)
def test_the_accuracy_is_no_worse_than_published(card):
    found = calibration.validate(profile=card).to_dict()
    assert found["not_scored"] == []
    now, then = publish.shipped(found), PUBLISHED[card]
    # The calibration measures the example of `host-children`, and `split` needs its stages typed in.
    examples = {name for name, one in REWRITES.items() if one.example} - {"host-children", "split"}
    assert set(now["rewrites"]) >= {"redesign", *examples}
    assert set(now["errors"]) == set(then["errors"])
    for group, errors in then["errors"].items():
        again = now["errors"][group]
        assert again["cases"] >= errors["cases"], group
        assert again["interval_coverage"] == approx(errors["interval_coverage"], abs=0.03), group
        for key in ("median_error", "p90_error", "worst_factor"):
            assert again[key] <= errors[key] * 1.02, (group, key)
    for group, advice in then["recommendations"].items():
        assert now["recommendations"][group]["within_10_percent"] >= advice["within_10_percent"], group
        assert now["recommendations"][group]["checked_rows_wrong"] == 0, group


def test_the_worked_examples_are_predicted_well_at_every_size():
    """The run is of format 1, and its facts were typed in."""
    found = calibration.validate(FOUR_SIZES, profile="h100").to_dict()
    assert found["not_scored"] == [] and "split" in found["rewrites"]
    assert found["median_error"] < 0.04 and found["p90_error"] < 0.2 and found["interval_coverage"] > 0.85


@pytest.mark.parametrize(("page", "table"), [(publish.README, "headline"), (publish.PAGE, "accuracy")])
def test_the_manual_repeats_the_published_figures(page, table):
    assert accuracy_tables.headlines(PUBLISHED)[table] in page.read_text("utf-8")
