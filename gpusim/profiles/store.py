"""Profile files: the built-in cards, and the user's own."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec

from gpusim.errors import GpusimError, located, shorten, unknown
from gpusim.files import check_format, read_toml, toml_table
from gpusim.outputs import is_same_file, write_whole
from gpusim.profiles.parameters import PARAMETERS
from gpusim.profiles.profile import FEATURES, ORIGINS, Profile, Value, parse_parameter

FORMAT = 1
DEFAULT_PROFILE = "h100"
BUILT_IN_FOLDER = Path(__file__).with_name("cards")
LARGEST_SPREAD = 2.0
_MOST_BASES = 16
_WORDING = {
    "value": 'a number, or text such as "1.8 us"',
    "spread": "a number",
    "parameters": "a table, [parameters]",
    "features": "a list of names in quotes",
    "machines": "tables, [[machines]], whose values are text in quotes",
}


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    value: float | str
    unit: str = ""
    spread: float = 0.0
    origin: str = "set"
    source: str = ""


class _File(msgspec.Struct, forbid_unknown_fields=True):
    parameters: dict[str, Any]
    base: str | None = None
    features: tuple[str, ...] | None = None
    format: int = 1
    name: str = ""
    card: str = ""
    machines: tuple[dict[str, str], ...] = ()


def user_folder() -> Path:
    """Where calibrations are kept: $GPUSIM_HOME, else ~/.gpusim."""
    return Path(os.environ.get("GPUSIM_HOME") or Path.home() / ".gpusim")


def _paths(*folders: Path) -> dict[str, Path]:
    return {path.stem.lower(): path for folder in folders for path in sorted(folder.glob("*.toml"))}


def _named_paths() -> dict[str, Path]:
    return _paths(BUILT_IN_FOLDER, user_folder() / "profiles")


def profile_names() -> list[str]:
    return list(_named_paths())


def is_named(profile: Profile | str | Path | None) -> bool:
    """Whether the user has chosen a profile, here or in $GPUSIM_PROFILE."""
    return bool(profile or os.environ.get("GPUSIM_PROFILE"))


def find_profile(profile: Profile | str | Path | None = None) -> Profile:
    """A profile by name or path; with neither, the one in $GPUSIM_PROFILE, else the default."""
    if isinstance(profile, Profile):
        return profile
    return read_profile(_locate(str(profile or os.environ.get("GPUSIM_PROFILE") or DEFAULT_PROFILE), Path()))


def _locate(name: str, folder: Path) -> Path:
    paths = _named_paths()
    if name.lower() in paths:
        return paths[name.lower()]
    if Path(name).suffix.lower() == ".toml" or os.path.isfile(folder / name):
        return folder / name
    if (as_sold := re.sub(r"nvidia|geforce|tesla|[ _-]", "", name.lower())) in paths:
        return paths[as_sold]
    error = unknown("profile", name, paths)
    if re.search(r"(rtx|gtx) ?\d|^[a-z]{1,2}\d+[a-z]?$", name.lower()):
        raise GpusimError(f"{error} (for a card with no profile, calibrate it or see docs/cards.md)")
    raise error


def read_profile(path: Path, based_on_it: tuple[Path, ...] = ()) -> Profile:
    with located(path):
        table = read_toml(path)
        check_format(table.get("format", 1), FORMAT)
        file = _convert({"parameters": {}, **table} if "base" in table else table, _File)
        base = Profile("") if file.base is None else _read_base(file.base, (*based_on_it, path))
        if file.base is not None and file.card not in ("", base.card):
            base = base.as_guess()
        features = base.features if file.features is None else tuple(map(str.lower, file.features))
        for feature in features:
            if feature not in FEATURES:
                raise GpusimError(f"features: {unknown('feature', feature, FEATURES)}")
        values = dict(base.values)
        for name, entry in file.parameters.items():
            with located(f"parameters.{shorten(name)}"):
                values[name] = _value(
                    name, _convert(entry if isinstance(entry, dict) else {"value": entry}, _Entry)
                )
    return Profile(
        file.name or path.stem, file.card or base.card, features, values, file.machines or base.machines
    )


def _read_base(name: str, readers: tuple[Path, ...]) -> Profile:
    """The profile that the last of `readers` names as its base. Each of the others is based on the next."""
    with located("base"):
        path = _locate(name, readers[-1].parent)
        if is_same_file(path, readers[-1]):
            # A user's h100.toml has taken the name over, and can still build on the built-in one.
            path = _paths(BUILT_IN_FOLDER).get(name.lower(), path)
        if any(is_same_file(path, reader) for reader in readers):
            raise GpusimError(f"'{shorten(name)}' leads back to this profile")
        if len(readers) > _MOST_BASES:
            raise GpusimError(f"the chain of bases is longer than the limit of {_MOST_BASES}")
        return read_profile(path, readers)


def _convert(table: dict[str, Any], kind: Any) -> Any:
    for key in table:
        if key not in kind.__struct_fields__:
            raise unknown("key", key, kind.__struct_fields__)
    required = kind.__struct_fields__[0]
    if required not in table:
        raise GpusimError(f"{required} is missing")
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        key = next(key for key in table if f"`$.{key}" in str(error))
        wording = _WORDING.get(key, "text in quotes")
        raise GpusimError(f"{key}: must be {wording}, not {shorten(repr(table[key]))}") from None


def _value(name: str, entry: _Entry) -> Value:
    if entry.origin.lower() not in ORIGINS:
        raise unknown("origin", entry.origin, ORIGINS)
    if not 0 <= entry.spread <= LARGEST_SPREAD:
        raise GpusimError(f"spread must lie between 0 and {LARGEST_SPREAD}, not {entry.spread}")
    text = f"{entry.value} {entry.unit}".strip()
    unit = PARAMETERS[name].unit if name in PARAMETERS else ""
    if unit not in ("", "us", "B") and text[:1].isdigit() and text[-1].isalpha() and not text.endswith(unit):
        raise GpusimError(f"write it as a number of {unit}, not '{shorten(text)}'")
    number = parse_parameter(name, text)
    return Value(number, entry.spread, entry.origin.lower(), entry.source)


def _entry(one: Value, unit: str) -> dict[str, object]:
    optional = {"unit": unit, "spread": one.spread, "origin": one.origin, "source": one.source}
    return {"value": one.value, **{key: value for key, value in optional.items() if value}}


def write_profile(profile: Profile, path: Path) -> None:
    head = {"format": FORMAT, "name": profile.name, "card": profile.card, "features": profile.features}
    entries = {
        name: _entry(profile.values[name], parameter.unit)
        for name, parameter in PARAMETERS.items()
        if name in profile.values
    }
    parts = [toml_table("", head), toml_table("[parameters]", entries)]
    parts += [toml_table("[[machines]]", machine) for machine in profile.machines]
    write_whole(path, "\n".join(parts))
