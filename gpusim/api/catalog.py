"""What is built in: the cards and the examples."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from gpusim.analysis.changes import Changes
from gpusim.api.answers import Settings
from gpusim.api.inputs import ProfileName, examples
from gpusim.api.results import Shown
from gpusim.arguments import checked
from gpusim.errors import GpusimError, shorten, unknown
from gpusim.files import read_toml
from gpusim.outputs import holds, write_whole
from gpusim.profiles import PARAMETERS, Profile, find_profile, profile_names
from gpusim.views import catalog


@dataclass(frozen=True, repr=False)
class Listing(Shown):
    """Part of the catalogue. It prints as a table, and `to_dict` has the same facts."""

    _facts: dict[str, Any]
    _view: RenderableType

    def __rich__(self) -> RenderableType:
        return self._view

    def to_dict(self) -> dict[str, Any]:
        return self._facts


def _card(profile: Profile) -> dict[str, Any]:
    return {"card": profile.card, "calibrated": profile.calibrated, "features": list(profile.features)}


def with_settings(profile: Profile, settings: Settings) -> Profile:
    """For commands that have no workload to change."""
    for key in settings or {}:
        if not key.startswith("profile."):
            raise GpusimError(f"{shorten(key)}: only profile.PARAMETER can be set here")
    return profile.with_values(**Changes.parse(settings or {}).parameters)


@checked
def describe_profiles(profile: ProfileName = None, *, set: Settings = None) -> Listing:
    """Lists the profiles. Given a profile or `set`, it lists that profile's parameters and their origins."""
    if profile is None and not set:
        cards, warnings = [], []
        for name in profile_names():
            try:
                cards.append({"name": name, **_card(find_profile(name))})
            except GpusimError as error:
                warnings.append(str(error))  # One spoilt file of the user's should not hide the rest.
        return Listing({"profiles": cards, "warnings": warnings}, catalog.cards(cards, warnings))
    given = find_profile(profile)
    changed = with_settings(given, set)
    parameters = [
        {
            "name": name,
            "group": one.group,
            "meaning": one.meaning,
            "unit": one.unit,
            **vars(changed.entry(name)),
        }
        for name, one in PARAMETERS.items()
    ]
    machines = [dict(machine) for machine in given.machines]
    facts = {"profile": given.name, **_card(given), "machines": machines, "parameters": parameters}
    return Listing(facts, catalog.profile(facts))


def _find_example(name: str) -> Path:
    if (stem := name.lower().removesuffix(".toml")) not in examples():
        raise unknown("example", name, examples())
    return examples()[stem]


def _example(path: Path) -> dict[str, str]:
    """An example's first line, if it is a comment, says what it shows."""
    comment = re.match(r"# (.*)", path.read_text(encoding="utf-8"))
    return {"name": path.stem, "title": read_toml(path)["name"], "shows": comment[1] if comment else ""}


@checked
def describe_examples(name: str | None = None) -> Listing:
    """Lists the built-in examples and what each shows. Given a name, it shows that example's file."""
    if name is None:
        found = [_example(path) for path in examples().values()]
        return Listing({"examples": found}, catalog.examples(found))
    path = _find_example(name)
    text = path.read_text(encoding="utf-8")
    return Listing({**_example(path), "text": text}, catalog.verbatim(text))


@checked
def copy_example(name: str, path: str | os.PathLike[str] = ".") -> list[Path]:
    """Copies an example, and the files that it names, to a .toml file or a folder. It never replaces a file."""
    source, target = _find_example(name), Path(path)
    if os.path.isdir(target):
        target /= source.name
    elif target.suffix.lower() != ".toml":
        raise GpusimError(f"{target}: name a file that ends in .toml, or a folder that exists")
    lists = (kernel.get("items") for kernel in read_toml(source)["kernels"].values())
    files = {
        target: source,
        **{target.with_name(one): source.with_name(one) for one in lists if isinstance(one, str)},
    }
    # A side file that an earlier copy left there is the same file.
    fresh = {new: old for new, old in files.items() if new == target or not holds(new, old.read_bytes())}
    if taken := [new for new in fresh if os.path.lexists(new)]:
        raise GpusimError(f"{taken[0]}: this file exists; choose another name or folder")
    for new, old in reversed(fresh.items()):
        write_whole(new, old.read_bytes())
    return list(files)
