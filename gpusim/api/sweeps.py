"""Sweeps as one call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType

from gpusim.analysis import sweep as sweeping
from gpusim.analysis.changes import ON, Changes, check_key
from gpusim.analysis.ranges import Axis, parse_axis
from gpusim.analysis.workers import check_executor
from gpusim.api import inputs
from gpusim.api.answers import Settings, open_predictor, with_card
from gpusim.api.inputs import Input, ProfileName, Rewrites
from gpusim.api.results import Shown, plain
from gpusim.arguments import checked
from gpusim.errors import GpusimError, located, shorten
from gpusim.profiles import find_profile
from gpusim.progress import Progress, part_of
from gpusim.views import sweep_table

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from matplotlib.figure import Figure

# For a range that gives no number of points, by the number of keys.
_DEFAULT_COUNTS = {1: 12, 2: 8}
_READING_SHARE = 0.1


@dataclass(frozen=True, repr=False)
class Sweep(Shown, sweeping.Curves):
    """A curve for each variant of a program, and the points at which one overtakes another."""

    def __rich__(self) -> RenderableType:
        return sweep_table.render(self)

    def to_dict(self) -> dict[str, Any]:
        return plain(self)

    def to_csv(self) -> str:
        """Returns what `--csv` prints, which is a row for each point."""
        return sweep_table.as_csv(self)

    def plot(self) -> "Figure":
        """Draws the curves and their break-even points, or for two keys a map of the fastest variant."""
        from gpusim.views.plots import sweep as picture

        return picture.draw(self)


@checked
def sweep(
    source: Input,
    *others: Input,
    vary: Mapping[str, object],
    rewrite: Rewrites = (),
    one_off: bool = False,
    measured: str | None = None,
    profile: ProfileName = None,
    on: ProfileName = None,
    set: Settings = None,
    executor: "Executor | None" = None,
    device: int | None = None,
    process: int | None = None,
    region: str | None = None,
    progress: Progress | None = None,
) -> Sweep:
    """Predicts a program's time over a range of one or two settings, and finds where each rewrite starts to pay.

    vary: one or two keys, as for `set`, each with a list of values or a range such as "1..1000:7:log".
    rewrite: the rewrites to compare. Each has its own curve, and "a + b" combines two in one.
    others: your own redesigns, which also have a curve each.
    one_off: whether the times include one-off costs, such as building a graph.
    executor: an executor of `concurrent.futures`, to work on several points at once.

    The other arguments are those of `predict`.
    """
    check_executor(executor)
    card, fixed, axes = find_profile(profile), with_card(set, on), _axes(vary)
    for axis in axes:
        if axis.key in fixed:
            raise GpusimError(f"{shorten(axis.key)} is both set and varied")
    cards = {name: find_profile(str(name)) for axis in axes if axis.key == ON for name in axis.values}
    varied = Changes.parse({axis.key: axis.setting(axis.values[0]) for axis in axes})
    redesigns = [inputs.read(other, card).workload for other in others]
    variants = sweeping.variants(inputs.as_list(rewrite), redesigns, Changes.parse(fixed), varied)
    loaded = inputs.read(source, profile, device, process, part_of(progress, 0, _READING_SHARE), region)
    loaded, card = inputs.with_own_profile(loaded, profile, card)
    plan = sweeping.Plan(open_predictor(loaded, card, measured, fixed), axes, variants, fixed, one_off, cards)
    with loaded.located():
        rest = part_of(progress, _READING_SHARE if loaded.trace else 0, 1)
        return Sweep(**vars(sweeping.sweep(plan, executor, rest)))


def _axes(vary: Mapping[str, Any]) -> list[Axis]:
    if len(vary) not in _DEFAULT_COUNTS:
        raise GpusimError("vary one or two keys, each with its range")
    axes = []
    for key, values in vary.items():
        with located(shorten(key)):
            check_key(key)
            axes.append(parse_axis(key, values, _DEFAULT_COUNTS[len(vary)]))
    return axes
