"""The options and the output that commands share."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Annotated, Any

import msgspec
import typer
from rich.console import Console, RenderableType

from gpusim.errors import GpusimError, shorten
from gpusim.views.console import FittingConsole

Input = Annotated[
    str,
    typer.Argument(
        metavar="INPUT", help="A workload file, a profiler's trace, or a name from `gpusim examples`."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
All = Annotated[
    bool, typer.Option("--all", help="Show every rewrite, its conditions, and a sketch of the code.")
]
ProfileName = Annotated[
    str | None,
    typer.Option(
        "--profile",
        metavar="NAME|FILE",
        help="The card that the program's times come from; `gpusim profiles` lists the cards. The default is "
        "$GPUSIM_PROFILE, then the one that the workload names, then h100.",
    ),
]
On = Annotated[
    str | None,
    typer.Option("--on", metavar="NAME|FILE", help="Predict for this other card, in the same host."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a value before predicting, as in scale=4 (the problem size), repeat=1000, "
        "kernels.NAME.duration=5us, "
        "rewrite.graph.unroll=10 or profile.sm_count=40.",
    ),
]
Rewrites = Annotated[
    list[str] | None,
    typer.Option(
        "--rewrite",
        metavar="NAME[:key=value,...]",
        help="Apply this rewrite, as in graph:unroll=10. If you give several, they are applied in order.",
    ),
]
Measured = Annotated[
    str | None,
    typer.Option(
        "--measured",
        metavar="TIME",
        help="The real time of the unchanged program with no profiler, such as 12ms. The model is made to match it.",
    ),
]
Device = Annotated[
    int | None,
    typer.Option("--device", metavar="N", help="Take this device from a trace instead of the busiest one."),
]
Region = Annotated[
    str | None,
    typer.Option("--region", metavar="NAME", help="Take only this NVTX or profiler range from a trace."),
]
Process = Annotated[
    int | None,
    typer.Option(
        "--process", metavar="PID", help="Take this process from a trace instead of the busiest one."
    ),
]

# Anything quicker needs no bar.
_QUIET_S = 1.0
_PIPED_WIDTH = 110


def settings(pairs: list[str] | None) -> dict[str, str]:
    found = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise GpusimError(f"write KEY=VALUE, not '{shorten(pair)}'")
        found[key.strip()] = value.strip()
    return found


def show(renderable: RenderableType) -> None:
    FittingConsole(width=shutil.get_terminal_size((_PIPED_WIDTH, 0)).columns).print(renderable)


def show_json(value: Any) -> None:
    # As bytes, since JSON is UTF-8 whatever the pipe's encoding.
    typer.echo(msgspec.json.format(msgspec.json.encode(value)))


def answer(result: Any, as_json: bool) -> None:
    if as_json:
        show_json(result.to_dict())
    else:
        show(result)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[..., None]]:
    """Yields a function that takes the share done and, if it changes, a new label. Without a terminal, only new
    labels are printed."""
    console, start_s, bar, labels = Console(stderr=True), monotonic(), None, [label]

    def update(share: float, new_label: str | None = None) -> None:
        nonlocal bar
        if new_label and new_label != labels[-1]:
            labels.append(new_label)
            if not console.is_terminal:
                print(new_label, file=sys.stderr)
        if bar is None and console.is_terminal and monotonic() - start_s > _QUIET_S:
            from rich.progress import Progress

            # No refresh thread, which would disturb the host's timings.
            bar = Progress(console=console, transient=True, auto_refresh=False)
            bar.add_task(label, total=1)
            bar.start()
        if bar is not None:
            bar.update(bar.task_ids[0], completed=share, description=labels[-1], refresh=True)

    try:
        yield update
    finally:
        if bar is not None:
            bar.stop()
