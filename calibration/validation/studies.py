"""Scores what `gpusim study` says of an unchanged script: each form's time, the recommended row, and its safety."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.structs import replace

from calibration import programs
from calibration.programs import cpp
from calibration.validation import scoring
from calibration.validation.packing import unpack
from calibration.validation.results import Case, ValidationRun, VariantResult
from calibration.validation.scoring import PLAIN, Scored
from gpusim.analysis.predictor import Prediction, Predictor
from gpusim.analysis.ranking import rank
from gpusim.errors import GpusimError, NotPossible
from gpusim.importers.scripts.conversion import import_observation
from gpusim.importers.scripts.observation import Observation
from gpusim.importers.traces import import_trace
from gpusim.profiles import Profile
from gpusim.rewrites.common.conditions import CHECKED
from gpusim.units import time_text
from gpusim.workload import Workload
from gpusim.workload.toml import from_table

NEAR_THE_BEST = 0.1
SEEN, UNSEEN, OWN = "seen scripts", "unseen scripts", "worked examples"
FUSED, CPP, ALL = "frameworks' fused rows", "C++ programs", "all"


@dataclass
class Study:
    """One script. `plain` sets the study's own measurement against the plain form's median in the rounds.

    `real_us` has each form but a redesign that gave the plain form's results. `recommended` is the name of a
    row, and `carried_out_as` that of the form which is the same program, if there is one.
    """

    program: str
    size: str
    plain: Scored
    real_us: dict[str, float]
    recommended: str = PLAIN
    carried_out_as: str | None = PLAIN
    forms: list[tuple[str, Scored]] = field(default_factory=list)
    checked: dict[str, bool] = field(default_factory=dict)
    not_scored: list[str] = field(default_factory=list)

    @property
    def group(self) -> str:
        if self.program in cpp.SIZES:
            return CPP
        script = programs.SCRIPTS.get(self.program)
        return OWN if self.program in programs.NAMES else UNSEEN if script and script.is_unseen else SEEN

    @property
    def best(self) -> str:
        return min(self.real_us, key=self.real_us.__getitem__)

    @property
    def loss(self) -> float | None:
        """How much longer the recommended row takes than the best legal form. None if it has no right form."""
        if self.carried_out_as not in self.real_us:
            return None
        return self.real_us[self.carried_out_as] / self.real_us[self.best] - 1

    def as_group(self) -> list[Scored]:
        return [self.plain, *(form for _, form in self.forms)]


def score(
    runs: Sequence[ValidationRun],
    profile: Profile,
    progress: Callable[[float, str], None],
    failures: list[str],
) -> list[Study]:
    """The study of each observed case. One that cannot be imported is added to `failures` instead."""
    cases, found = [case for run in runs for case in run.cases if case.is_observed], []
    for number, case in enumerate(cases):
        progress(number / len(cases), "Studying")
        try:
            found.append(_score_case(case, profile))
        except GpusimError as error:
            failures.append(f"{programs.label(case.program, case.size)}: {error}")
    return found


def observed_workload(case: Case, profile: Profile) -> Workload:
    """The workload that `gpusim study` would make of the observation today, or `--measured` of the trace."""
    if case.trace:
        with TemporaryDirectory() as folder:
            path = Path(folder, f"{case.program}.json.gz")
            path.write_bytes(case.trace)
            workload = import_trace(path, profile).workload
        return replace(workload, measured=time_text(scoring.median_us(case.times_us)))
    return import_observation(unpack(case.observation, Observation), profile).workload


def _score_case(case: Case, profile: Profile) -> Study:
    workload = observed_workload(case, profile)
    predictor = Predictor(workload, profile)
    plain = VariantResult(PLAIN, times_us=case.times_us, matched=True)
    ranking, work_us = rank(predictor), scoring.work_us(workload, profile)
    legal = [one for one in (plain, *case.variants) if one.matched and not one.workload]
    real_us = {one.name: scoring.median_us(one.times_us) for one in legal}
    study = Study(case.program, case.size, scoring.scored(case, plain, ranking.baseline, work_us), real_us)
    script = programs.SCRIPTS.get(case.program)
    after: dict[str, Workload] = {}
    for variant in case.variants:
        is_compiled = script and script.package in programs.FRAMEWORKS and "fuse" in variant.rewrites
        group = FUSED if is_compiled else study.group
        try:
            if variant.error:
                raise GpusimError(scoring.last_line(variant.error))
            predicted = _predict(predictor, variant)
            after[variant.name] = predicted.workload
            if variant.rewrites and predicted.safety == CHECKED:
                study.checked[variant.name] = variant.matched
            if not variant.matched:
                raise GpusimError(scoring.WRONG_RESULT)
        except GpusimError as error:
            study.not_scored.append(f"{programs.label(case.program, case.size)}, {variant.name}: {error}")
            continue
        study.forms.append((group, scoring.scored(case, variant, predicted, work_us)))
    for row in (row for row in ranking.rewrites if row.name == ranking.recommended):
        wanted = predictor.rewritten(row.rewrite).workload
        alike = (name for name, one in after.items() if one == wanted)
        study.recommended = row.name
        study.carried_out_as = row.name if row.name in real_us else next(alike, None)
    return study


def _predict(predictor: Predictor, variant: VariantResult) -> Prediction:
    """A graph keeps its buffers, so its form also allocates once, whether or not its name says so."""
    try:
        return predictor.predict(variant.rewrites, from_table(variant.workload) if variant.workload else None)
    except NotPossible as error:
        if not str(error).endswith("apply allocate-once first"):
            raise
        return predictor.predict(["allocate-once", *variant.rewrites])


def forms_by_group(studies: Sequence[Study]) -> dict[str, list[Scored]]:
    """The fused rows count in their scripts' group too."""
    groups = {
        name: [form for study in studies for group, form in study.forms if name in (group, study.group)]
        for name in (SEEN, FUSED, UNSEEN, OWN, CPP)
    }
    return {name: found for name, found in groups.items() if found}


def figures(studies: Sequence[Study]) -> dict[str, Any]:
    """All that is reported of the studies, as JSON. A recommended row that was not carried out counts as a miss."""

    def advice(group: Sequence[Study]) -> dict[str, Any]:
        losses = [study.loss for study in group if study.loss is not None]
        return {
            "choices": len(group),
            "within_10_percent": sum(loss <= NEAR_THE_BEST for loss in losses),
            "not_carried_out": len(group) - len(losses),
            "worst_loss": max(losses, default=None),
            "forms_not_scored": sum(len(study.not_scored) for study in group),
            "checked_rows": sum(len(study.checked) for study in group),
            "checked_rows_wrong": sum(not is_right for study in group for is_right in study.checked.values()),
            "plain_median_error": statistics.median(abs(study.plain.error()) for study in group),
        }

    def listed(study: Study) -> dict[str, Any]:
        return {
            "program": study.program,
            "size": study.size,
            "group": study.group,
            "measured_us": study.plain.estimates_us[0],
            "plain_us": study.real_us[PLAIN],
            "recommended": study.recommended,
            "recommended_us": study.real_us.get(study.carried_out_as or ""),
            "best": study.best,
            "best_us": study.real_us[study.best],
            "loss": study.loss,
            "checked_rows_wrong": [name for name, is_right in study.checked.items() if not is_right],
            "forms": [{**scoring.listed(form), "group": group} for group, form in study.forms],
        }

    groups = {name: [study for study in studies if study.group == name] for name in (SEEN, UNSEEN, OWN, CPP)}
    forms = [form for study in studies for _, form in study.forms]
    by_group = forms_by_group(studies) | ({ALL: forms} if forms else {})
    return {
        "errors": {name: asdict(scoring.errors(some)) for name, some in by_group.items()},
        "rewrites": {name: asdict(scoring.errors(some)) for name, some in scoring.by_rewrite(forms).items()},
        "advice": {name: advice(group) for name, group in groups.items() if group},
        "programs": list(map(listed, studies)),
        "not_scored": [reason for study in studies for reason in study.not_scored],
    }
