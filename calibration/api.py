"""What calibration's commands do, each as one call. Whatever is slow to import is imported on use."""

import re
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import gpusim
from calibration.gpu import require_gpu
from gpusim.analysis.workers import check_executor
from gpusim.api.answers import Settings
from gpusim.api.catalog import with_settings
from gpusim.api.inputs import Input, ProfileName, Rewrites, as_list
from gpusim.arguments import checked
from gpusim.errors import GpusimError, shorten
from gpusim.outputs import TOML_SUFFIXES, PathName, check_output, reserve
from gpusim.profiles import find_profile, user_folder, write_profile
from gpusim.profiles.matching import short_name

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from calibration.results import Fit, MockupResult, Validation

Progress = Callable[[float, str], None]
_MEASURING_SHARE = 0.6
_MOCKUP_RUNS, _MOCKUP_BUDGET_US = 9, 10e6


def _quiet(share: float, label: str) -> None:
    pass


def _while_measuring(progress: Progress) -> Progress:
    return lambda share, label: progress(share * _MEASURING_SHARE, label)


@checked
def calibrate(
    name: str | None = None,
    *,
    output: PathName | None = None,
    quick: bool = False,
    executor: "Executor | None" = None,
    progress: Progress = _quiet,
) -> "Fit":
    """Measures this card and host, and keeps the samples and the fitted profile.

    With `quick`, only calls, copies and the gaps between kernels are measured; the rest is a built-in profile's.
    """
    _check_destination(name, output)
    check_executor(executor)
    require_gpu("calibrating")
    from calibration.fitting.measurements import SUFFIX
    from calibration.measure import measure
    from calibration.uneven.measure import measure_short_set

    name = name or f"my-{short_name(_card_name())}{'-quick' * quick}"
    samples = _new_file(name, SUFFIX)
    try:
        measure(samples, _while_measuring(progress), quick)
        uneven = [] if quick else measure_short_set(_new_file(name, f".uneven{SUFFIX}"))
        return fit(
            samples,
            *uneven,
            name=name,
            output=output,
            executor=executor,
            progress=lambda share, label: progress(_MEASURING_SHARE + share * (1 - _MEASURING_SHARE), label),
        )
    except (KeyboardInterrupt, GpusimError) as error:
        kept = (
            f"; the samples so far are kept, for `gpusim fit {samples} --name {name}`"
            if samples.exists()
            else ""
        )
        raise GpusimError(f"the calibration stopped: {str(error) or 'interrupted'}{kept}") from None


@checked
def fit(
    *sources: PathName,
    name: str | None = None,
    output: PathName | None = None,
    executor: "Executor | None" = None,
    progress: Progress = _quiet,
) -> "Fit":
    """Fits a profile to the samples of one or more machines. With a name or an output path, it is kept.

    An `executor` from `concurrent.futures` runs the simulations side by side, with the same result.
    """
    from calibration.fitting.profile_fit import fit_profile, measurement_files
    from calibration.results import Fit

    _check_destination(name, output)
    check_executor(executor)
    paths = measurement_files(sources)
    with reserve((output or None, TOML_SUFFIXES)):
        found = fit_profile(paths, name or (Path(output).stem if output else "fitted"), progress, executor)
    path = Path(output) if output else _folder("profiles") / f"{name}.toml" if name else None
    if path:
        write_profile(found.profile, path)
    return Fit(found.profile, found.machines, tuple(paths), path)


@checked
def mockup(
    source: Input, rewrite: Rewrites = (), *, profile: ProfileName = None, set: Settings = None
) -> "MockupResult":
    """Runs a workload on the card with synthetic kernels. The prediction beside it is not anchored."""
    from msgspec import structs

    from calibration.results import MockupResult

    card = find_profile(profile)
    if any(key.startswith("profile.") for key in set or ()):
        raise GpusimError("profile parameters cannot be set for a mock-up, since it runs on the real card")
    # It runs on this machine, whichever one the workload was measured on.
    elsewhere = {
        **dict.fromkeys(["measured", "bare_numba_launch", "driver_launch", "round_trip", "copy_handover"]),
        **dict.fromkeys(["h2d_gb_s", "d2h_gb_s", "pageable_h2d_gb_s", "pageable_d2h_gb_s"], 0),
    }
    workload = structs.replace(gpusim.load(source, profile=card), **elsewhere)
    predicted = gpusim.predict(workload, rewrite, profile=card, set=set)
    require_gpu("a mock-up")
    from calibration.runner.mockup import Mockup, Runner

    runner = Runner()
    limits = runner.resources.limits
    ready = Mockup(
        runner,
        predicted.workload,
        replace(card, features=limits.features, values={**card.values, **limits.values}),
    )
    runs = max(1, min(_MOCKUP_RUNS, int(_MOCKUP_BUDGET_US / max(predicted.time_us, 1))))
    samples_us = tuple(ready.run().total_us for _ in range(runs))
    return MockupResult(limits.card, statistics.median(samples_us), samples_us, predicted)


@checked
def validate(
    *sources: PathName,
    run: bool = False,
    only: str | Sequence[str] = (),
    output: PathName | None = None,
    profile: ProfileName = None,
    set: Settings = None,
    progress: Progress = _quiet,
) -> "Validation":
    """Scores predictions against saved runs, by default the built-in ones; or, with `run`, against this card.

    `only` names the programs, each as NAME or NAME:SIZE. A run is kept in `output`, and added to one that is there.
    """
    from calibration import programs
    from calibration.results import Validation
    from calibration.validation import results, scoring, studies

    card = with_settings(find_profile(profile), set)
    names = [name.strip() for text in as_list(only) for name in text.split(",")]
    programs.choose(names)  # A misspelt name is an error before any work.
    if run and sources:
        raise GpusimError("give saved runs or --run, not both")
    if output and not run:
        raise GpusimError("--output is where --run keeps its measurements; give both")
    if run:
        paths = [check_output(output, [".gz"])] if output else []
        require_gpu("measuring")
        from calibration.validation.measure import measure

        paths = paths or [_new_file(card.name, results.SUFFIX)]
        measure(paths[0], names, card, _while_measuring(progress))
    else:
        paths = list(map(Path, sources)) or results.built_in(card)
    runs = [results.selected(results.read_run(path), names) for path in paths]
    groups, random, failures = scoring.score(runs, card, progress)
    studied = studies.score(runs, card, progress, failures)
    groups = groups or [study.as_group() for study in studied]
    if not any(len(forms) > 1 for forms in groups):
        cause = f" ({failures[0]})" if failures else ""
        raise GpusimError(f"there is no rewritten program with times to score{cause}")
    return Validation(card.name, groups, random, failures, tuple(paths), studied)


def _card_name() -> str:
    from calibration.card import visible_cards

    return visible_cards()[0].name


def _check_destination(name: str | None, output: PathName | None) -> None:
    """Before the work, not after it."""
    if name is not None and not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise GpusimError(f"a profile's name takes letters, digits, '-', '_' and '.', not '{shorten(name)}'")
    if output:
        check_output(output, TOML_SUFFIXES)


def _folder(name: str) -> Path:
    folder = user_folder() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GpusimError(f"{folder}: cannot make the folder: {error.strerror}; set GPUSIM_HOME") from None
    return folder


def _new_file(name: str, suffix: str) -> Path:
    safe_name = re.sub(r"[^\w.-]", "-", name)
    return _folder("measurements") / f"{safe_name}-{time.strftime('%Y%m%d-%H%M%S')}{suffix}"
