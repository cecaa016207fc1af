"""The sweep command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import gpusim
from gpusim.analysis.workers import process_pool
from gpusim.cli import common
from gpusim.errors import GpusimError, shorten
from gpusim.outputs import reserve
from gpusim.views import plots


def sweep(
    source: common.Input,
    vary: Annotated[
        list[str],
        typer.Option(
            metavar="KEY=RANGE",
            help="What to vary; give it once or twice. KEY is as for --set, or `on` to go through cards. "
            "RANGE is a list such as 1,2,4, or low..high[:POINTS][:log].",
        ),
    ],
    others: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="OTHER", help="Workloads that describe your own redesigns, to compare as well."
        ),
    ] = None,
    rewrite: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[:key=value,...]", help="Add a curve for this rewrite. Write 'a + b' to combine two."
        ),
    ] = None,
    one_off: Annotated[
        bool, typer.Option("--one-off", help="Count one-off costs, such as building a graph, in the times.")
    ] = False,
    measured: common.Measured = None,
    profile: common.ProfileName = None,
    on: common.On = None,
    pairs: common.Settings = None,
    jobs: Annotated[int, typer.Option(metavar="N", min=1, max=61, help="Work in this many processes.")] = 1,
    device: common.Device = None,
    process: common.Process = None,
    region: common.Region = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the sweep, as .png, .svg or .pdf.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV and nothing else.")] = False,
    as_json: common.Json = False,
) -> None:
    """Vary one or two values to find where a rewrite starts to pay.

    Example: gpusim sweep heat --vary repeat=1,10,100 --rewrite graph --one-off
    """
    ranges = common.settings(vary)
    if len(ranges) < len(vary):
        raise GpusimError("a key is varied twice; give all its values in one range")
    if as_csv and as_json:
        raise GpusimError("choose --csv or --json, not both")
    with (
        reserve((plot, plots.SUFFIXES)),
        common.progress_bar("Sweeping") as progress,
        process_pool(jobs) as executor,
    ):
        result = gpusim.sweep(
            source,
            *others or (),
            vary=ranges,
            rewrite=rewrite or (),
            one_off=one_off,
            measured=measured,
            profile=profile,
            on=on,
            set=common.settings(pairs),
            executor=executor,
            device=device,
            process=process,
            region=region,
            progress=progress,
        )
    if as_csv:
        sys.stdout.buffer.write(result.to_csv().encode())
        for warning in result.warnings:
            print("Warning:", shorten(warning, 1000), file=sys.stderr)
    else:
        common.answer(result, as_json)
    if plot:
        plots.save(result.plot(), plot)
