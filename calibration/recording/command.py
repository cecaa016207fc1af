"""`gpusim study` and `gpusim record`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpusim.cli import common
from gpusim.errors import GpusimError, shorten
from gpusim.outputs import TOML_SUFFIXES, check_input, reserve
from gpusim.units import show_time
from gpusim.workload.checks import check_measured

if TYPE_CHECKING:
    from gpusim.importers.traces.summary import TraceSummary
    from gpusim.workload import Workload

Script = Annotated[Path, typer.Argument(help="The Python script. Put -- before it.", show_default=False)]
Arguments = Annotated[
    list[str] | None, typer.Argument(help="The script's own arguments.", show_default=False)
]
ProfileName = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE",
        help="The profile to predict with. The default is that of the card that the script runs on.",
    ),
]
Region = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Take this function, NVTX range or profiler range instead of the main loop."
    ),
]


def study_command(
    script: Script,
    arguments: Arguments = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE.toml",
            help="Save the workload, so that the other commands can use it with no GPU.",
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write the whole study as one web page.")
    ] = None,
    region: Region = None,
    once: Annotated[
        bool,
        typer.Option(
            "--once",
            help="Run the script once instead of up to three times. The answer is less exact, and less is checked.",
        ),
    ] = False,
    every_row: common.All = False,
    profile: ProfileName = None,
    as_json: common.Json = False,
) -> None:
    """Run a Python script and say which rewrite to try (needs a GPU).

    The script needs no changes. Example: gpusim study -- app.py ARGS
    """
    import gpusim
    from calibration.recording.card_profile import is_found_by_name, named_profile, naming, profile_for
    from calibration.recording.study import observe
    from gpusim.api.results import REPORT_SUFFIXES
    from gpusim.importers.scripts.conversion import import_observation

    with reserve((output, TOML_SUFFIXES), (report, REPORT_SUFFIXES)):
        _check_script(script, "study")
        named = named_profile(profile)
    if not once:
        _say(f"{script} will be run up to three times. If it must run only once, stop now and add --once.")
    observation = observe(script, arguments or (), region=region, once=once, announce=_say)
    card = named or profile_for(observation.watch.timeline, _say)
    imported = import_observation(observation, card)
    if output:
        gpusim.save(naming(imported.workload, card), output)
        if profile and not is_found_by_name(card):
            _say(f"For the same answer later: gpusim compare {output} --profile {profile}")
    if imported.workload.measured:
        first_use = f", without {show_time(imported.first_use_us)} of compiling and first uses"
        _say(
            f"Studied the part at {' and '.join(imported.studied)}{first_use * (imported.first_use_us >= 1e3)}."
        )
    with common.progress_bar("Comparing") as progress:
        result = gpusim.compare(imported.workload, profile=card, progress=progress)
    if report:
        result.save_report(report)
    common.answer(result.in_full() if every_row else result, as_json)


def record_command(
    script: Script,
    arguments: Arguments = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The workload file to write; by default NAME.toml for NAME.py."),
    ] = None,
    measured: Annotated[
        str | None,
        typer.Option(help="The wall time of the part after start-up, with no profiler.", metavar="TIME"),
    ] = None,
    region: Region = None,
    profile: ProfileName = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON; the script's output goes to stderr.")
    ] = False,
) -> None:
    """Run a Python script once and save its workload (needs a GPU)."""
    from msgspec.structs import replace

    import gpusim
    from calibration.recording.card_profile import named_profile, naming, profile_for
    from calibration.recording.collect import NO_WORK
    from calibration.recording.script import Profiling, run_script
    from gpusim.importers.scripts.as_trace import as_timeline
    from gpusim.importers.scripts.conversion import import_observation
    from gpusim.importers.scripts.observation import Observation
    from gpusim.importers.traces.conversion import convert

    output = output or _default_output(script)
    with reserve((output, TOML_SUFFIXES)):
        _check_script(script, "record")
        check_measured(measured, "--measured")
        named = named_profile(profile)
    outcome = run_script(script, arguments or (), Profiling(), 2 if as_json else None)
    watch, status = outcome.watch, outcome.status
    if watch is None:
        _say("The script ended its process at once (a crash or os._exit), so the recording is lost.")
        raise typer.Exit(status or 1)
    if watch.timeline.operations:
        notes = [f"The program failed with status {status}; this is what it did until then."] * bool(status)
        card = named or profile_for(watch.timeline, _say)
        imported = import_observation(Observation(script.stem, watch, region, notes=notes), card)
        workload = replace(imported.workload, measured=measured)
        gpusim.save(naming(workload, card), output)
        _report(workload, convert(as_timeline(watch), card, script.stem).summary, output, card.name, as_json)
    elif not status:
        raise GpusimError(NO_WORK)
    raise typer.Exit(status)


def _say(text: str) -> None:
    typer.echo(shorten(text, 400), err=True)


def _default_output(script: Path) -> Path:
    output = Path(f"{script.stem}.toml")
    if output.exists():
        raise GpusimError(f"{output} exists already; name the file to write with -o")
    return output


def _check_script(script: Path, command: str) -> None:
    if not script.is_file():
        raise GpusimError(f"{script}: there is no such script; write `gpusim {command} -- app.py ARGS`")
    check_input(script)


def _report(
    workload: "Workload", summary: "TraceSummary", output: Path, profile_name: str, as_json: bool
) -> None:
    import msgspec
    from rich.text import Text

    from gpusim.views.trace_summary import render

    if as_json:
        answer = {"output": str(output), "profile": profile_name, "warnings": workload.notes}
        common.show_json(answer | msgspec.to_builtins(summary))
        return
    common.show(render(summary))
    for note in workload.notes:
        common.show(Text(f"Note: {note}"))
    common.show(Text(f"Wrote {output} (profile {profile_name}). Next: gpusim compare {output}"))
