"""Workload files."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np
from msgspec import to_builtins
from msgspec.structs import fields, replace

from gpusim.errors import GpusimError, located, shorten, unknown
from gpusim.files import check_format, read_toml, toml_key, toml_table
from gpusim.outputs import write_side_file, write_whole
from gpusim.workload.checks import DEEPEST_NESTING, NESTED_TOO_DEEPLY, check
from gpusim.workload.data import Data
from gpusim.workload.facts import Change, Need, Use
from gpusim.workload.items import Items, read_items
from gpusim.workload.kernels import (
    Arguments,
    Child,
    Counted,
    Function,
    ItemArray,
    ItemLoop,
    Kernel,
    Offload,
    Share,
)
from gpusim.workload.program import Workload
from gpusim.workload.steps import Step

FORMAT = 2
LONGEST_INLINE_ITEMS = 64

_Record = TypeVar("_Record", bound=Data)
_STEPS = {kind.__struct_encode_fields__[0]: kind for kind in get_args(Step)}
_TABLES: dict[str, type[Data]] = {
    "arguments": Arguments,
    "inlined": Function,
    "called": Function,
    "offload": Offload,
    "counted": Counted,
    "loop": ItemLoop,
    "share": Share,
    "timed_as": Kernel,
}
_LISTS: dict[str, type[Data]] = {
    "children": Child,
    "uses": Use,
    "needs": Need,
    "changes": Change,
    "accessed": ItemArray,
}
_KINDS: list[Any] = [Workload, *_LISTS.values(), *_TABLES.values(), *_STEPS.values()]
_FIELDS = {kind: {field.encode_name: field for field in fields(kind)} for kind in _KINDS}
_OTHER_WORDS = {"time": "duration", "blocks": "grid", "threads": "block", "size": "bytes"}
_ANY_CASE = {"launcher", "joined", "aggregate", "copy", "on", "scope", "how", "use", "kind", "by", "access"}


def read_workload(path: Path) -> Workload:
    with located(path):
        workload = from_table(read_toml(path), path.parent)
    return replace(workload, name=workload.name or path.stem)


def from_table(table: dict[str, Any], folder: Path = Path()) -> Workload:
    """A checked workload from a file's contents; paths in it are relative to `folder`."""
    check_format(table.get("format", 1), FORMAT)
    workload = _record(Workload, {key: value for key, value in table.items() if key != "format"}, "", folder)
    check(workload)
    return workload


def _record(kind: type[_Record], table: object, place: str, folder: Path, depth: int = 0) -> _Record:
    at = f"{place}: " if place else ""
    if not isinstance(table, dict):
        raise GpusimError(f"{at}must be a table, not {shorten(repr(table))}")
    if depth > DEEPEST_NESTING + 1:
        raise GpusimError(
            NESTED_TOO_DEEPLY if place.startswith("steps") else f"{shorten(place)}: nested too deeply"
        )
    known = _FIELDS[kind]
    for key in table:
        if key not in known and key in (*_FIELDS[Workload], "format"):
            raise GpusimError(
                f"{at}{key} is not a key here; the program's {key} goes above the first [table]"
            )
        if key not in known:
            raise GpusimError(f"{at}{_unknown_key(key, kind)}")
    for key, field in known.items():
        if field.required and key not in table:
            raise GpusimError(f"{at}{key} is missing")
    inside = f"{place}." if place else ""
    values = {
        known[key].name: _value(key, value, inside + key, folder, depth + 1) for key, value in table.items()
    }
    if kind in (Child, Offload) and isinstance(values.get("stream"), str):
        values["stream"] = values["stream"].lower()  # CUDA's manuals write NULL.
    return kind(**values)


def _unknown_key(key: str, kind: type[Data]) -> GpusimError:
    if (meant := _OTHER_WORDS.get(key)) in _FIELDS[kind]:
        return GpusimError(f"unknown key '{key}'; did you mean '{meant}'?")
    owners = [name for name, step in _STEPS.items() if key in _FIELDS[step]]
    if owners and kind in _STEPS.values():
        return GpusimError(f"unknown key '{key}'; it belongs to a {' or a '.join(owners)} step")
    return unknown("key", key, _FIELDS[kind])


def _value(key: str, value: Any, place: str, folder: Path, depth: int) -> Any:
    if key in _TABLES:
        return _record(_TABLES[key], value, place, folder, depth)
    if key == "kernels":
        if not isinstance(value, dict):
            raise GpusimError("kernels: write each kernel as a table, [kernels.NAME]")
        return {name: _record(Kernel, one, f"kernels.{shorten(name)}", folder) for name, one in value.items()}
    if key in ("steps", "graph", *_LISTS):
        if not isinstance(value, list):
            raise GpusimError(f"{place}: must be a list of tables")
        places = (f"{place}[{number}]" for number in range(1, len(value) + 1))
        return [
            _record(_LISTS.get(key) or _step_kind(one, at), one, at, folder, depth)
            for one, at in zip(value, places, strict=True)
        ]
    if key == "items":
        with located(place):
            return read_items(folder / value) if isinstance(value, str) else Items(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)  # repeat = 1e6
    if isinstance(value, str) and key == "binary":
        return str((folder / value).absolute())
    return value.lower() if isinstance(value, str) and key in _ANY_CASE else value


def _step_kind(table: object, place: str) -> Any:
    if not isinstance(table, dict) or not table:
        raise GpusimError(
            f'{place}: a step is a table such as {{ launch = "NAME" }}, not {shorten(repr(table))}'
        )
    keys = [key for key in table if key in _STEPS]
    if len(keys) > 1:
        raise GpusimError(f"{place}: {keys[0]} and {keys[1]} must be separate steps")
    if not keys:
        options = {key for kind in _STEPS.values() for key in _FIELDS[kind]}
        for key in table:
            if key not in options:
                raise GpusimError(f"{place}: {unknown('step', key, _STEPS)}")
        raise GpusimError(f"{place}: a step needs one of the keys {', '.join(_STEPS)}")
    return _STEPS[keys[0]]


def to_table(workload: Workload) -> dict[str, Any]:
    """A workload as plain lists and dicts, laid out as in a file."""

    def plain(value: Any) -> Any:
        if isinstance(value, Items):
            return value.counts.tolist()
        if isinstance(value, Mapping):
            return dict(value)
        return value.item() if isinstance(value, np.generic) else str(value)

    return {"format": FORMAT, **_listed(to_builtins(workload, enc_hook=plain))}


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: one if key == "items" and isinstance(one, list) else _listed(one)
            for key, one in value.items()
        }
    return [_listed(one) for one in value] if isinstance(value, list | tuple) else value


def write_workload(workload: Workload, path: Path) -> None:
    """Saves a workload. Long lists of items go to .npy files beside it."""
    check(workload)
    table, folder = to_table(workload), path.parent.absolute()
    kernels, steps = table.pop("kernels", {}), table.pop("steps")
    for number, kernel in enumerate(kernels.values(), 1):
        for suffix, holder in (("", kernel), ("_timed", kernel.get("timed_as", {}))):
            if "binary" in holder:
                binary = Path(holder["binary"]).absolute()
                holder["binary"] = (
                    binary.relative_to(folder) if binary.is_relative_to(folder) else binary
                ).as_posix()
            if len(holder.get("items", ())) > LONGEST_INLINE_ITEMS:
                content = io.BytesIO()
                np.save(content, holder["items"])
                side_path = path.with_name(f"{path.stem}_items_{number}{suffix}.npy")
                holder["items"] = write_side_file(side_path, content.getvalue()).name
    parts = [toml_table("", table)]
    parts += [toml_table(f"[kernels.{toml_key(name)}]", kernel) for name, kernel in kernels.items()]
    parts += [toml_table("[[steps]]", step) for step in steps]
    write_whole(path, "\n".join(parts))
