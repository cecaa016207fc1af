"""Recomputes the accuracy figures that gpusim ships and that the manual shows. Run it in a clone."""

import json
import re
from pathlib import Path

import calibration
from calibration.validation.accuracy_tables import Figures, headlines, tables
from calibration.validation.studies import ALL
from gpusim.profiles import accuracy
from gpusim.views.plots import save

README = Path(__file__).parents[2] / "README.md"
PAGE = README.with_name("docs") / "accuracy.md"
CARDS = ("h100", "h200")


def shipped(found: Figures) -> Figures:
    """What accuracy.json keeps of a validation's `to_dict()`. Reports show `all` and `rewrites`."""
    studies = found["studies"]
    errors, advice = studies["errors"], studies["advice"]
    kept = {"all": errors[ALL], "rewrites": studies["rewrites"], "errors": errors, "recommendations": advice}
    return dict(json.loads(json.dumps(kept), parse_float=lambda text: round(float(text), 6)))


def main() -> None:
    results = {card: calibration.validate(profile=card) for card in CARDS}
    found = {card: result.to_dict() for card, result in results.items()}
    kept = {card: shipped(one) for card, one in found.items()}
    accuracy.PATH.write_text(
        json.dumps({"format": accuracy.FORMAT, "profiles": kept}, indent=1) + "\n", "utf-8"
    )
    made = headlines(kept) | tables(found)
    for path in (README, PAGE, PAGE.with_name("walkthrough.md")):
        text = path.read_text("utf-8")
        for name, table in made.items():
            text = re.sub(rf"(<!-- {name} -->\n\n)(\|.*\n)*", rf"\g<1>{table}", text)
        path.write_text(text, "utf-8")
    save(results["h100"].plot(), PAGE.with_name("images") / "accuracy.png")


if __name__ == "__main__":
    main()
