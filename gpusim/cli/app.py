"""The subcommands, gathered into one application."""

import sys
from collections.abc import Callable
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Annotated

import typer

from gpusim.cli import answers, catalog, sweep
from gpusim.rewrites import REWRITES


def _show_version(wanted: bool) -> None:
    if wanted:
        print(metadata.version("gpusim"))
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Predict what a rewrite of a GPU program's launches would gain or lose, before writing it.

    With a GPU, start with `gpusim study -- app.py ARGS`. With none, try `gpusim compare heat`.
    """


def _look_last_in_folders_that_hide(package: str) -> None:
    """Reorders `sys.path` so that the `package` installed beside gpusim comes before any other of that name.

    `python -m` and $PYTHONPATH put the user's folder first, and it may hold a `calibration.py`.
    Worker processes inherit the new order.
    """
    home = Path(__file__).resolve().parents[2]
    if PathFinder.find_spec(package, [str(home)]):
        sys.path.sort(
            key=lambda folder: (
                Path(folder).resolve() != home and bool(PathFinder.find_spec(package, [folder]))
            )
        )


def _rewrites() -> str:
    """The end of a command's help. The backspace keeps the lines from being joined."""
    lines = []
    for name, rewrite in sorted(REWRITES.items()):
        lines.append(f"  {name:18}{rewrite.summary}")
        lines += [f"  {'':18}(options: {', '.join(rewrite.options)})"] * bool(rewrite.options)
    return "\n".join(["\b", "Rewrites:", *lines])


def build(wanted: str) -> typer.Typer:
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    commands: list[Callable[..., None]] = [answers.compare, answers.predict, answers.inspect, sweep.sweep]
    for command in commands:
        app.command(epilog=_rewrites())(command)
    for command in (catalog.profiles, catalog.examples):
        commands.append(command)
        app.command()(command)
    # Other packages add commands here, calibration among them. Looking for them takes time, so only if needed.
    if wanted not in [command.__name__ for command in commands]:
        for entry in metadata.entry_points(group="gpusim.commands"):
            _look_last_in_folders_that_hide(entry.module.partition(".")[0])
            entry.load()(app)
    return app
