"""The commands that answer questions about one program."""

from pathlib import Path
from typing import Annotated

import typer

import gpusim
from gpusim.api.results import PERFETTO_SUFFIXES, REPORT_SUFFIXES
from gpusim.cli import common
from gpusim.errors import GpusimError
from gpusim.outputs import TOML_SUFFIXES, reserve
from gpusim.views import plots


def predict(
    source: common.Input,
    rewrite: common.Rewrites = None,
    measured: common.Measured = None,
    profile: common.ProfileName = None,
    on: common.On = None,
    pairs: common.Settings = None,
    device: common.Device = None,
    process: common.Process = None,
    region: common.Region = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw where the time goes, as .png, .svg or .pdf.")
    ] = None,
    timeline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the timeline, before and after any rewrite.")
    ] = None,
    perfetto: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Write the timeline for ui.perfetto.dev.")
    ] = None,
    as_json: common.Json = False,
) -> None:
    """Predict a program's time, as it stands or rewritten.

    Example: gpusim predict heat --rewrite graph
    """
    outputs = (plot, plots.SUFFIXES), (timeline, plots.SUFFIXES), (perfetto, PERFETTO_SUFFIXES)
    with reserve(*outputs), common.progress_bar("Predicting") as progress:
        result = gpusim.predict(
            source,
            rewrite or (),
            measured=measured,
            profile=profile,
            on=on,
            set=common.settings(pairs),
            device=device,
            process=process,
            region=region,
            progress=progress,
        )
    common.answer(result, as_json)
    if plot:
        plots.save(result.plot(), plot)
    if timeline:
        plots.save(result.plot_timeline(), timeline)
    if perfetto:
        result.save_perfetto(perfetto)


def compare(
    source: common.Input,
    others: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="OTHER", help="Workloads that describe your own redesigns, to compare as well."
        ),
    ] = None,
    measured: common.Measured = None,
    without: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Leave this rewrite out.")] = None,
    profile: common.ProfileName = None,
    on: common.On = None,
    pairs: common.Settings = None,
    device: common.Device = None,
    process: common.Process = None,
    region: common.Region = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the speedups, as .png, .svg or .pdf.")
    ] = None,
    timeline: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the timeline before and after the recommended rewrite."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write the study as one web page.")
    ] = None,
    every_row: common.All = False,
    as_json: common.Json = False,
) -> None:
    """Rank a program's rewrites, and say which one to try.

    Example: gpusim compare heat
    """
    outputs = (plot, plots.SUFFIXES), (timeline, plots.SUFFIXES), (report, REPORT_SUFFIXES)
    with reserve(*outputs), common.progress_bar("Comparing") as progress:
        result = gpusim.compare(
            source,
            *others or (),
            measured=measured,
            profile=profile,
            on=on,
            set=common.settings(pairs),
            without=without or (),
            device=device,
            process=process,
            region=region,
            progress=progress,
        )
    common.answer(result.in_full() if every_row else result, as_json)
    if plot:
        plots.save(result.plot(), plot)
    if timeline:
        plots.save(result.plot_timeline(), timeline)
    if report:
        result.save_report(report)


def inspect(
    source: common.Input,
    rewrite: common.Rewrites = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Save the workload as a file that you can edit.")
    ] = None,
    profile: common.ProfileName = None,
    pairs: common.Settings = None,
    device: common.Device = None,
    process: common.Process = None,
    region: common.Region = None,
    as_json: common.Json = False,
) -> None:
    """Show what was read from a workload, a trace or a cubin."""
    with reserve((save, TOML_SUFFIXES)), common.progress_bar("Reading") as progress:
        result = gpusim.inspect(
            source,
            rewrite or (),
            profile=profile,
            set=common.settings(pairs),
            device=device,
            process=process,
            region=region,
            progress=progress,
        )
    if save:
        if result.workload is None:
            raise GpusimError(f"{source}: a binary holds no workload to save")
        gpusim.save(result.workload, save)
    common.answer(result, as_json)
