"""python -m calibration.scaling [--run PROFILE] [FILE...]: scores measurements, by default the project's own."""

from itertools import permutations
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from calibration.fitting.measurements import BUILT_IN
from calibration.gpu import require_gpu
from calibration.scaling import scoring
from calibration.validation.results import FOUR_SIZES, read_run
from gpusim.outputs import write_whole
from gpusim.profiles import find_profile

_FOUR_SIZES = {"h100": FOUR_SIZES, "h200": BUILT_IN / "h200" / FOUR_SIZES.name}


def main(
    files: Annotated[list[Path] | None, typer.Argument()] = None,
    run: Annotated[
        str | None,
        typer.Option(metavar="PROFILE", help="First measure this machine's card, into the first file."),
    ] = None,
) -> None:
    if run:
        require_gpu("measuring how kernels scale")
        from calibration.scaling.measure import measure

        files = files or [Path("scaling.json")]
        write_whole(files[0], msgspec.json.format(msgspec.json.encode(measure(find_profile(run)))))
    paths = files or sorted(BUILT_IN.glob("*/scaling.json"))
    measured = [msgspec.json.decode(path.read_bytes(), type=scoring.Measurements) for path in paths]
    for one in measured:
        print(scoring.table(f"Studied on the whole {one.profile}", list(scoring.on_fewer_sms(one))))
    for one, other in permutations(measured, 2):
        print(
            scoring.table(f"Studied on the {one.profile}, and moved", list(scoring.on_other_card(one, other)))
        )
    if files:
        return
    runs = {card: read_run(path) for card, path in _FOUR_SIZES.items()}
    for cards in permutations(runs):
        errors = scoring.duration_errors([runs[card] for card in cards], list(map(find_profile, cards)))
        print(
            f"The validation's kernels, moved from the {cards[0]} to the {cards[1]}: {scoring.summary(errors)}"
        )
    errors = scoring.size_errors(runs["h100"], find_profile("h100"))
    print(f"The same kernels, scaled to other problem sizes: {scoring.summary(errors)}")


if __name__ == "__main__":
    typer.run(main)
