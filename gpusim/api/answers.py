"""What the commands do, each as one call."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpusim.analysis import inspection, what_ifs
from gpusim.analysis.changes import ON, Changes
from gpusim.analysis.findings import too_good_to_be_true
from gpusim.analysis.predictor import Predictor
from gpusim.analysis.ranking import rank
from gpusim.api import inputs
from gpusim.api.inputs import Input, Loaded, ProfileName, Rewrites
from gpusim.api.results import Comparison, Inspection, Prediction
from gpusim.arguments import checked
from gpusim.errors import GpusimError, NotPossible, located
from gpusim.importers.binaries import empty_code_bytes, plain_name, read_cubin_file
from gpusim.profiles import Profile, find_profile
from gpusim.progress import Progress, part_of, unseen
from gpusim.rewrites import find_rewrite, parse
from gpusim.workload import Kernel, Workload
from gpusim.workload.checks import check_measured

Settings = Mapping[str, object] | None
# A binary does not say how it is launched, so its occupancy is shown for a common block.
_COMMON_BLOCK = 256
# About how much of a call's time goes to reading a large trace.
_READING_IN_PREDICT, _READING_IN_COMPARE = 0.7, 0.4
# And how much of the rest goes to anchoring.
_ANCHORING = 0.3


def _checked_changes(measured: str | None, settings: Settings) -> Changes:
    """Also called before the input is read, since a large trace takes long and a slip should show at once."""
    check_measured(measured)
    return Changes.parse(settings or {})


def with_card(settings: Settings, on: ProfileName) -> dict[str, object]:
    """The settings, and among them the card to move to."""
    if on is not None and ON in (settings or {}):
        raise GpusimError("the card to move to is given twice")
    return {**(settings or {}), **({} if on is None else {ON: find_profile(on)})}


def open_predictor(
    loaded: Loaded, profile: Profile, measured: str | None, settings: Settings, progress: Progress = unseen
) -> Predictor:
    changes = _checked_changes(measured, settings)
    trace = loaded.trace
    replay_us = (trace.recorded_us, trace.replayed_us) if trace and trace.replayed_us else None
    with loaded.located():
        return Predictor(loaded.workload, profile, measured, replay_us, progress).with_changes(changes)


def _stages_after_reading(
    progress: Progress | None, reading: float, loaded: Loaded, measured: str | None
) -> tuple[Progress, Progress]:
    """The progress of anchoring, and of the answer itself. Only a trace takes its share for `reading`."""
    rest = part_of(progress, reading if loaded.trace else 0, 1)
    anchoring = _ANCHORING if measured or loaded.workload.measured else 0
    return part_of(rest, 0, anchoring), part_of(rest, anchoring, 1)


@checked
def predict(
    source: Input,
    rewrite: Rewrites = (),
    *,
    measured: str | None = None,
    profile: ProfileName = None,
    on: ProfileName = None,
    set: Settings = None,
    device: int | None = None,
    process: int | None = None,
    region: str | None = None,
    progress: Progress | None = None,
) -> Prediction:
    """Predicts the time of a program, as it stands or after rewrites.

    source: a `Workload`, the path of a workload file or a trace, or the name of a built-in example.
    rewrite: the rewrites to apply in order, as in "fuse + graph:unroll=10" or as a list.
    measured: the real time of the unchanged program, such as "12 ms". The model is adjusted to match it.
    profile: the card that the program's times come from, as a `Profile`, a name or a path.
    on: another card, to predict the time on that one instead.
    set: values to change first, such as {"repeat": 1000, "kernels.step.duration": "5 us"}.
    device, process, region: the card, the process and the named range to take from a trace.
    progress: a function that is called with the share of the work that is done, from 0 to 1.

    Raises `NotPossible` if a rewrite cannot be applied, and `GpusimError` for any other bad input.
    """
    card, texts = find_profile(profile), inputs.in_order(rewrite)
    applied = [parse(text)[0].name for text in texts]
    set = with_card(set, on)
    _checked_changes(measured, set)
    loaded = inputs.read(source, profile, device, process, part_of(progress, 0, _READING_IN_PREDICT), region)
    loaded, card = inputs.with_own_profile(loaded, profile, card)
    anchoring, predicting = _stages_after_reading(progress, _READING_IN_PREDICT, loaded, measured)
    predictor = open_predictor(loaded, card, measured, set, anchoring)
    for name, option in predictor.changes.options:
        if name not in applied:
            raise GpusimError(f"rewrite.{name}.{option} is set, but the rewrite {name} is not applied")
    with loaded.located():
        found = predictor.predict(texts, progress=predicting)
        if predictor.changes.keys:
            variant = what_ifs.Variant(predictor.estimate(texts))
            found = what_ifs.with_warnings(found, what_ifs.about_settings(predictor, [variant]))
    return Prediction(**vars(found), trace=loaded.trace, _predictor=predictor)


@checked
def compare(
    source: Input,
    *others: Input,
    measured: str | None = None,
    profile: ProfileName = None,
    on: ProfileName = None,
    set: Settings = None,
    without: str | Sequence[str] = (),
    device: int | None = None,
    process: int | None = None,
    region: str | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Tries every rewrite on a program, ranks them by their predicted times, and recommends one.

    `others` are your own redesigns of the program, which are ranked with the rewrites. `without` names rewrites
    to leave out. The other arguments are those of `predict`.
    """
    card = find_profile(profile)
    ruled_out = [find_rewrite(name).name for names in inputs.as_list(without) for name in names.split(",")]
    set = with_card(set, on)
    _checked_changes(measured, set)
    loaded = inputs.read(source, profile, device, process, part_of(progress, 0, _READING_IN_COMPARE), region)
    loaded, card = inputs.with_own_profile(loaded, profile, card)
    redesigns = [inputs.read(other, card).workload for other in others]
    anchoring, comparing = _stages_after_reading(progress, _READING_IN_COMPARE, loaded, measured)
    predictor = open_predictor(loaded, card, measured, set, anchoring)
    with loaded.located():
        ranking = rank(predictor, redesigns, ruled_out, comparing)
    baseline = Prediction(**vars(ranking.baseline), trace=loaded.trace, _predictor=predictor)
    return Comparison(**{**vars(ranking), "baseline": baseline})


@checked
def inspect(
    source: Input,
    rewrite: Rewrites = (),
    *,
    profile: ProfileName = None,
    set: Settings = None,
    device: int | None = None,
    process: int | None = None,
    region: str | None = None,
    progress: Progress | None = None,
) -> Inspection:
    """Describes what gpusim reads from a workload, a trace or a cubin. The arguments are those of `predict`."""
    card, changes = find_profile(profile), Changes.parse(set or {})
    if (
        not isinstance(source, Workload)
        and (path := inputs.resolve(source)).suffix.lower() in inputs.BINARY_SUFFIXES
    ):
        return _inspect_binary(path, card.with_values(**changes.parameters))
    loaded = inputs.read(source, profile, device, process, progress, region)
    loaded, card = inputs.with_own_profile(loaded, profile, card)
    predictor = open_predictor(loaded, card, None, set)
    with loaded.located():
        workload = predictor.rewritten(inputs.in_order(rewrite)).workload
        try:
            time_us = None if loaded.trace else predictor.estimate(inputs.in_order(rewrite)).time_us
            found = inspection.contents(workload, predictor.card, time_us)
        except NotPossible as error:
            if not loaded.trace:
                raise
            # A trace from another card is still worth describing.
            return Inspection(card.name, (), (*workload.notes, str(error)), workload, None, loaded.trace)
    return Inspection(card.name, found.kernels, found.warnings, workload, found, loaded.trace)


def _inspect_binary(path: Path, profile: Profile) -> Inspection:
    kernels, warnings = (
        [],
        ["These sizes are of whole kernels. Only the loop that is running has to fit an instruction cache."],
    )
    compiled, empty_bytes = read_cubin_file(path), empty_code_bytes(path)
    for found in compiled:
        resources = {"registers": found.registers or None, "shared_memory": found.shared_memory}
        kernel = Kernel(grid=1, block=_COMMON_BLOCK, code_size=found.code_size, **resources)  # type: ignore[arg-type]
        with located(path):
            kernels.append(inspection.kernel_facts(found.name, kernel, profile))
        if found.code_size <= empty_bytes:
            warnings.append(
                too_good_to_be_true(plain_name(found.name), "has no more code than an empty kernel")
            )
    return Inspection(profile.name, tuple(kernels), tuple(warnings))
