"""The commands that calibration adds to `gpusim`. Each imports what it needs itself, to keep start-up quick."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from calibration.recording.command import record_command, study_command
from gpusim.cli import common
from gpusim.outputs import reserve
from gpusim.views import plots

Name = Annotated[str | None, typer.Option(help="The profile's name. By default it is named after the card.")]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE.toml",
        help="Write the profile to this file, and not to ~/.gpusim/profiles.",
    ),
]


def register(app: typer.Typer) -> None:
    app.command("study", context_settings={"allow_extra_args": True})(study_command)
    app.command("record", context_settings={"allow_extra_args": True})(record_command)
    for command in (calibrate, fit, mockup, validate):
        app.command()(command)


def calibrate(
    name: Name = None,
    output: Output = None,
    quick: Annotated[
        bool,
        typer.Option(
            "--quick",
            help="Measure only calls, copies and launch gaps; take the rest from a built-in profile.",
        ),
    ] = False,
    as_json: common.Json = False,
) -> None:
    """Measure this card and host to make a profile (needs a GPU)."""
    import calibration
    from calibration.fitting.machine_fit import all_cores

    # A quick fit is over sooner than the processes would start.
    with common.progress_bar("Calibrating") as progress, nullcontext() if quick else all_cores() as executor:
        result = calibration.calibrate(name, output=output, quick=quick, executor=executor, progress=progress)
    common.answer(result, as_json)


def fit(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="MEASUREMENTS",
            help="Files or folders that `gpusim calibrate` wrote, or h100 or h200 for the built-in ones.",
        ),
    ],
    name: Annotated[str | None, typer.Option(help="Keep the profile under this name.")] = None,
    output: Output = None,
    as_json: common.Json = False,
) -> None:
    """Fit a profile to the saved samples of a calibration.

    The profile is kept only if you give --name or --output.
    """
    import calibration
    from calibration.fitting.machine_fit import all_cores

    with common.progress_bar("Fitting") as progress, all_cores() as executor:
        result = calibration.fit(*sources, name=name, output=output, executor=executor, progress=progress)
    common.answer(result, as_json)


def mockup(
    source: common.Input,
    rewrite: common.Rewrites = None,
    profile: common.ProfileName = None,
    pairs: common.Settings = None,
    as_json: common.Json = False,
) -> None:
    """Time a workload with synthetic kernels (needs a GPU).

    The launches are real, and each kernel only takes up the time and the resources that the workload gives it.
    """
    import calibration

    common.answer(
        calibration.mockup(source, rewrite or (), profile=profile, set=common.settings(pairs)), as_json
    )


def validate(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RESULTS",
            help="Files that --run wrote. The default is the built-in runs of the profile's card.",
        ),
    ] = None,
    run: Annotated[
        bool, typer.Option("--run", help="Run and time the programs on this card (needs a GPU).")
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[:SIZE],...", help="Measure or score just these programs."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE.gz",
            help="Save the measurements of --run to this file, or add them if it exists.",
        ),
    ] = None,
    profile: common.ProfileName = None,
    pairs: common.Settings = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Draw the predicted times against the measured ones."),
    ] = None,
    as_json: common.Json = False,
) -> None:
    """Compare gpusim's predictions with the times of real rewrites."""
    import calibration

    with reserve((plot, plots.SUFFIXES)), common.progress_bar("Validating") as progress:
        result = calibration.validate(
            *sources or (),
            run=run,
            only=only or (),
            output=output,
            profile=profile,
            set=common.settings(pairs),
            progress=progress,
        )
    if plot:
        plots.save(result.plot(), plot)
    common.answer(result, as_json)
