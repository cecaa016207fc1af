"""The commands that show what is built in."""

from pathlib import Path
from typing import Annotated

import typer

import gpusim
from gpusim.cli import common
from gpusim.errors import GpusimError


def profiles(
    name: Annotated[str | None, typer.Argument(metavar="NAME|FILE", help="The profile to show.")] = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="Another way to name the profile.")
    ] = None,
    pairs: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="profile.PARAMETER=VALUE", help="Show the profile with this value changed."
        ),
    ] = None,
    as_json: common.Json = False,
) -> None:
    """List the cards' profiles, or show the parameters of one."""
    common.answer(gpusim.describe_profiles(name or profile, set=common.settings(pairs)), as_json)


def examples(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="The example to show.")] = None,
    copy: Annotated[
        Path | None,
        typer.Option("--copy", "-o", metavar="PATH", help="Copy it to this .toml file or folder."),
    ] = None,
    as_json: common.Json = False,
) -> None:
    """List the built-in examples, show one, or copy one to edit."""
    if copy is None:
        found = gpusim.describe_examples(name)
        if name and not as_json:
            typer.echo(found.to_dict()["text"].encode(), nl=False)  # The file as it is, for any terminal.
        else:
            common.answer(found, as_json)
        return
    if name is None:
        raise GpusimError("name the example to copy; `gpusim examples` lists them")
    files = [str(path) for path in gpusim.copy_example(name, copy)]
    if as_json:
        common.show_json({"name": name, "files": files})
    else:
        print("Copied to", " and ".join(files))
