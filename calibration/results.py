"""The answers of calibration's commands. They print and draw themselves, and turn into JSON."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType

from calibration import reports
from calibration.fitting.profile_fit import ProfileFit
from calibration.programs import HELD_BACK_SIZE
from calibration.validation import scoring, studies
from calibration.validation.scoring import METHODS, Scored
from calibration.validation.studies import Study
from gpusim import Prediction
from gpusim.api.results import Shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Fit(Shown, ProfileFit):
    """A fitted profile and how well it fits. `path` is where it was kept, if it was."""

    samples: tuple[Path, ...]
    path: Path | None

    def __rich__(self) -> RenderableType:
        return reports.fit(self, self.samples, self.path)

    def to_dict(self) -> dict[str, Any]:
        return {
            "profile": self.profile.name,
            "path": self.path and str(self.path),
            "samples": list(map(str, self.samples)),
            "machines": list(self.profile.machines),
            "parameters": {name: asdict(value) for name, value in self.profile.values.items()},
            "residuals": [{**one._asdict(), "error": one.error} for one in self.residuals],
            "confounded": self.confounded,
            "skipped": self.skipped,
            "warnings": self.warnings,
        }

    def plot(self) -> "Figure":
        """The fit against its measurements."""
        from gpusim.views.plots import agreement

        stages = defaultdict(list)
        for one in self.residuals:
            stages[one.stage].append((one.measured_us, one.predicted_us))
        return agreement.draw(stages, f"Profile {self.profile.name} against its benchmarks")


@dataclass(frozen=True, repr=False)
class MockupResult(Shown):
    card: str
    real_us: float
    samples_us: tuple[float, ...]
    predicted: Prediction

    def __rich__(self) -> RenderableType:
        return reports.mockup(self.card, self.real_us, self.samples_us, self.predicted)

    def to_dict(self) -> dict[str, Any]:
        real = {"card": self.card, "real_us": self.real_us, "samples_us": self.samples_us}
        return {**real, "error": self.predicted.time_us / self.real_us - 1, **self.predicted.to_dict()}


@dataclass(frozen=True, repr=False)
class Validation(Shown):
    """`groups` holds each program and size, its plain form first. Plain forms are anchored, so not scored.

    They are the cases with typed-in facts, which `studies` leaves out; but if there are none, they are the studies.
    """

    profile: str
    groups: Sequence[Sequence[Scored]]
    random: Sequence[Scored]
    not_scored: Sequence[str]
    runs: tuple[Path, ...]
    studies: Sequence[Study] = ()

    @property
    def forms(self) -> list[Scored]:
        return [form for group in self.groups for form in group[1:]]

    def __rich__(self) -> RenderableType:
        return reports.validation(self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        def each_method(forms: Sequence[Scored]) -> dict[str, Any]:
            return {name: asdict(scoring.errors(forms, number)) for number, name in enumerate(METHODS)}

        def listed(forms: Iterable[Scored]) -> list[dict[str, Any]]:
            return list(map(scoring.listed, sorted(forms, key=lambda form: -abs(form.error()))))

        subsets = scoring.grouped(
            self.forms,
            lambda form: [
                "all",
                "held-back size" if form.size == HELD_BACK_SIZE else "other sizes",
                *[scoring.GPU_BOUND] * form.card_paced,
            ],
        )
        subsets |= {"random workloads": list(self.random)} if self.random else {}
        return {
            "profile": self.profile,
            **asdict(scoring.errors(self.forms)),
            "subsets": {name: each_method(forms) for name, forms in subsets.items()},
            "rewrites": {name: each_method(forms) for name, forms in scoring.by_rewrite(self.forms).items()},
            "advice": {
                name: asdict(scoring.advice(self.groups, number)) for number, name in enumerate(METHODS)
            },
            "forms": listed(self.forms),
            "random": listed(self.random),
            "facts_typed_in": self.groups != [study.as_group() for study in self.studies],
            "studies": studies.figures(self.studies),
            "not_scored": list(self.not_scored),
            "runs": list(map(str, self.runs)),
        }

    def plot(self) -> "Figure":
        """Predicted against measured: for the studies, if there are any."""
        from gpusim.views.plots import agreement

        found = studies.forms_by_group(self.studies) or scoring.grouped(self.forms, lambda form: [form.size])
        groups = {name: [(form.truths_us[0], form.estimates_us[0]) for form in found[name]] for name in found}
        return agreement.draw(groups, f"Real rewrites, predicted on the {self.profile} profile")
