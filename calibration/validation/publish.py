"""Recomputes the accuracy figures that gpusim ships and that the manual shows. Run it in a clone."""

import json
import re
from pathlib import Path

import calibration
from calibration.fitting.built_in import fit_card
from calibration.fitting.measurements import BUILT_IN
from calibration.results import Validation
from calibration.validation.accuracy_tables import TYPED_IN, Figures, headline, tables
from calibration.validation.results import SUFFIX
from calibration.validation.studies import ALL
from gpusim.profiles import accuracy
from gpusim.views.plots import save

README = Path(__file__).parents[2] / "README.md"
PAGE = README.with_name("docs") / "accuracy.md"
CARDS = ("h100", "h200")
# A built-in profile pools several machines. The programs with typed-in facts ran on the first.
SAME_MACHINE = ", same machine"


def shipped(found: Figures) -> Figures:
    """What accuracy.json keeps of a validation's `to_dict()`.

    Reports show `all` and `rewrites`. They are the studies' figures, and those of typed-in facts only where there
    are no studies.
    """

    def typed_in(part: str) -> Figures:
        return {name: methods["gpusim"] for name, methods in found[part].items() if found["facts_typed_in"]}

    studies, subsets = found["studies"], typed_in("subsets")
    kept = {
        "all": studies["errors"].get(ALL) or subsets[ALL],
        "rewrites": typed_in("rewrites") | studies["rewrites"],
        "errors": studies["errors"]
        | {TYPED_IN + f", {name}" * (name != ALL): subsets[name] for name in subsets},
        "recommendations": studies["advice"],
        "advice": found["advice"]["gpusim"],
    }
    return dict(json.loads(json.dumps(kept), parse_float=lambda text: round(float(text), 6)))


def validation_of(name: str) -> Validation:
    """A card's built-in profile on all its runs, or the fit to its first machine on that machine's run."""
    card = name.removesuffix(SAME_MACHINE)
    if name == card:
        return calibration.validate(profile=name)
    profile = fit_card(BUILT_IN / card).first_machine
    return calibration.validate(BUILT_IN / card / f"machine_1{SUFFIX}", profile=profile)


def main() -> None:
    names = [card + suffix for card in CARDS for suffix in ("", SAME_MACHINE)]
    results = {name: validation_of(name) for name in names}
    found = {name: result.to_dict() for name, result in results.items()}
    kept = {name: shipped(one) for name, one in found.items()}
    accuracy.PATH.write_text(
        json.dumps({"format": accuracy.FORMAT, "profiles": kept}, indent=1) + "\n", "utf-8"
    )
    made = {"accuracy": headline(kept), **tables(found)}
    for path in (README, PAGE, PAGE.with_name("walkthrough.md")):
        text = path.read_text("utf-8")
        for name, table in made.items():
            text = re.sub(rf"(<!-- {name} -->\n\n)(\|.*\n)*", rf"\g<1>{table}", text)
        path.write_text(text, "utf-8")
    save(results["h100"].plot(), PAGE.with_name("images") / "accuracy.png")


if __name__ == "__main__":
    main()
