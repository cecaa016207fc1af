"""What-ifs: KEY=VALUE changes to a workload, its rewrites or the card."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

import numpy as np
from msgspec.structs import replace

from gpusim import rewrites
from gpusim.analysis.problem_size import SCALE, checked_scale, scaled, with_items
from gpusim.errors import GpusimError, located, shorten, unknown
from gpusim.profiles import PARAMETERS, Profile, find_profile
from gpusim.profiles.profile import parse_parameter
from gpusim.rewrites.common.options import whole_number
from gpusim.workload import Host, Items, Kernel, Launch, Repeat, Step, Workload
from gpusim.workload.checks import check
from gpusim.workload.items import MOST_THREADS
from gpusim.workload.steps import counted
from gpusim.workload.toml import from_table, to_table

_TOP_LEVEL = ("launcher", "pending_launch_limit")
ON = "on"
_KINDS = ("kernels", SCALE, "repeat", "launches", "rewrite", "profile", ON, *_TOP_LEVEL)
_KERNEL_KEYS = [key for key in Kernel.__struct_fields__ if key not in ("timed_as", "binary")]
# Fields that say nothing about how long the kernel runs, so that a measured duration still holds.
_NO_EFFECT_ON_DURATION = ("duration", "arguments", "launch_cost", "library", "children", "counted")
_ITEM_PARTS = ("mean", "threads")
MOST_LAUNCHES = 10_000
# What people try first, where the nearest spelling would mislead them.
_WORDS_FOR_SIZE = ("n", "size", "problem_size")
_USUAL_NAMES = {
    "launch_overhead": "'launch_call' (the host's call), 'numba_launch' (Numba's Python) or 'kernel_gap' (the card's)",
    "sms": "'sm_count'",
    "bandwidth": "'memory_bandwidth'",
    "pcie_bandwidth": "'h2d_bandwidth' or 'd2h_bandwidth'",
}


@dataclass(frozen=True)
class Changes:
    parameters: Mapping[str, float] = field(default_factory=dict)
    options: Mapping[tuple[str, str], object] = field(default_factory=dict)
    fields: Mapping[str, object] = field(default_factory=dict)
    on: Profile | None = None

    @classmethod
    def parse(cls, settings: Mapping[str, object]) -> "Changes":
        parameters, options, fields, on = {}, {}, {}, None
        for key, value in settings.items():
            kind, _, rest = key.partition(".")
            with located(shorten(key)):
                check_key(key)
                if kind == "profile":
                    parameters[rest] = parse_parameter(rest, value)
                elif kind == "rewrite":
                    name, _, option = rest.partition(".")
                    value = _whole_if_it_is(value)
                    rewrites.parse(f"{name}:{option}={value}")
                    options[rewrites.find_rewrite(name).name, option] = value
                elif rest and kind != "kernels":
                    raise GpusimError(f"{kind} has no parts; write {kind}=VALUE")
                elif kind == ON:
                    on = find_profile(value if isinstance(value, Profile) else str(value))
                else:
                    fields[key] = _as_in_a_file(value)
        return cls(parameters, options, fields, on)

    @property
    def keys(self) -> list[str]:
        """Those that change the program or the card's parameters."""
        return [*self.fields, *(f"profile.{name}" for name in self.parameters)]

    @property
    def scale(self) -> float:
        return checked_scale(self.fields.get(SCALE, 1))

    def without(self, key: str) -> "Changes":
        parameters = {name: value for name, value in self.parameters.items() if f"profile.{name}" != key}
        fields = {name: value for name, value in self.fields.items() if name != key}
        return Changes(parameters, self.options, fields, self.on)

    def rewrites(self, texts: Sequence[str]) -> tuple[str, ...]:
        changed = list(texts)
        for (name, option), value in self.options.items():
            named = [rewrites.parse(text)[0].name == name for text in changed]
            changed = [
                rewrites.with_option(one, option, value) if hit else one
                for one, hit in zip(changed, named, strict=True)
            ]
        return tuple(changed)

    def workload(self, workload: Workload, lenient: bool = False) -> Workload:
        """With `lenient`, a key for a kernel or a loop that this workload lacks is passed over."""
        later = {}
        # The scale goes first, so that any other key overrides it.
        for key, value in sorted(self.fields.items(), key=lambda pair: pair[0] != SCALE):
            try:
                workload = _located_set(workload, key, value, lenient)
            except GpusimError:
                later[key] = value  # It may only be sound once another key has been set.
        for key, value in later.items():
            workload = _located_set(workload, key, value, lenient)
        return workload


def _located_set(workload: Workload, key: str, value: object, lenient: bool) -> Workload:
    with located(shorten(key)):
        try:
            return _set(workload, key, value)
        except _Absent as absent:
            if lenient:
                return workload
            raise GpusimError(str(absent)) from None


def check_key(key: str) -> None:
    """A misspelt key must be caught before its values are read, since it says what they are."""
    kind, _, rest = key.partition(".")
    if kind not in _KINDS:
        if kind in PARAMETERS:
            raise GpusimError(f"a parameter of the card is set as profile.{kind}")
        if kind.lower() in _WORDS_FOR_SIZE:
            raise GpusimError(
                f"unknown kind of key '{kind}'; for a problem 4 times as large, write {SCALE}=4"
            )
        raise unknown("kind of key", kind, _KINDS)
    if kind == "profile" and rest in _USUAL_NAMES:
        raise GpusimError(f"unknown parameter '{rest}'; did you mean {_USUAL_NAMES[rest]}?")
    if kind == "profile" and rest not in PARAMETERS:
        raise unknown("parameter", rest, PARAMETERS)
    if kind == "rewrite":
        name, _, option = rest.partition(".")
        if option not in (options := rewrites.find_rewrite(name).options):
            raise unknown("option", option, options)
    if kind == "kernels":
        if "." not in rest:
            raise GpusimError("write kernels.NAME.FIELD")
        if not set(rest.split(".")[1:][-2:]) & set(_KERNEL_KEYS):
            raise unknown("field", rest.rpartition(".")[2], _KERNEL_KEYS)


class _Absent(Exception):
    pass


def _as_in_a_file(value: object) -> object:
    """On a command line, text needs no quotes."""
    try:
        return tomllib.loads(f"value = {value}")["value"] if isinstance(value, str) else value
    except ValueError:
        return value


def _whole_if_it_is(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def main_loop(workload: Workload) -> Repeat | None:
    """The outermost loop that does most."""
    loops = [step for step in workload.steps if type(step) is Repeat]
    return max(loops, key=lambda loop: sum(times for _, times in counted([loop])), default=None)


def _set(workload: Workload, key: str, value: Any) -> Workload:
    value = _whole_if_it_is(value)
    if key in _TOP_LEVEL:
        changed = replace(workload, **{key: value})
    elif key == SCALE:
        changed = scaled(workload, checked_scale(value))
    elif key in ("repeat", "launches"):
        loop = main_loop(workload)
        if loop is None:
            raise _Absent("the workload has no loop")
        new = replace(loop, count=value, bounded=False) if key == "repeat" else _with_launches(loop, value)
        changed = replace(workload, steps=[new if step is loop else step for step in workload.steps])
    else:
        return _set_kernels(workload, key.removeprefix("kernels."), value)
    check(changed)
    return changed


def _count(value: object, most: int) -> int:
    count: int = whole_number(1).parse(str(value))
    if count > most:
        raise GpusimError(f"{count:,} is more than the limit of {most:,}")
    return count


def _with_launches(loop: Repeat, value: object) -> Repeat:
    """Drops the loop's last launches, or goes round them again. Each takes along the host work that issues it."""
    count = _count(value, MOST_LAUNCHES)
    places = [
        range(at - (at > 0 and _is_issuing(loop.steps[at - 1])), at + 1)
        for at, step in enumerate(loop.steps)
        if isinstance(step, Launch)
    ]
    if not places:
        raise _Absent("the main loop launches no kernel itself")
    dropped, end = {at for place in places[count:] for at in place}, places[-1].stop
    kept = [step for at, step in enumerate(loop.steps[:end]) if at not in dropped]
    added = [loop.steps[at] for place in islice(cycle(places), len(places), count) for at in place]
    return replace(loop, steps=[*kept, *added, *loop.steps[end:]])


def _is_issuing(step: Step) -> bool:
    return isinstance(step, Host) and step.issuing


def _with_items(kernel: Kernel, part: str, value: Any) -> Kernel:
    """The same unevenness with longer loops or more threads."""
    counts = kernel.items.counts
    if part not in _ITEM_PARTS:
        raise unknown("part of items", part, _ITEM_PARTS)
    if not counts.any():
        raise GpusimError("the kernel has no items to scale")
    if part == "threads":
        items = Items(np.resize(counts, _count(value, MOST_THREADS)))
    elif isinstance(value, int | float) and 0 < value < 1e12:
        items = Items(np.rint(counts * (value / counts.mean())))
    else:
        raise GpusimError(f"must be a number above 0 and below 1e12, not '{shorten(str(value))}'")
    return with_items(kernel, items)


def _set_kernels(workload: Workload, path: str, value: Any) -> Workload:
    """`path` is NAME.FIELD or NAME.FIELD.PART; NAME may hold dots, and * stands for every kernel."""
    name = max(
        (name for name in [*workload.kernels, "*"] if path.startswith(f"{name}.")), key=len, default=None
    )
    if name is None:
        raise _Absent(str(unknown("kernel", path.rpartition(".")[0], workload.kernels)))
    key, _, part = path.removeprefix(f"{name}.").partition(".")
    if key not in _KERNEL_KEYS:
        raise unknown("field", key, _KERNEL_KEYS)
    names = list(workload.kernels) if name == "*" else [name]
    if key == "items" and part:
        uneven = {one: workload.kernels[one] for one in names if workload.kernels[one].items is not None}
        if not uneven:
            raise _Absent("no such kernel lists its items")
        scaled = {one: _with_items(kernel, part, value) for one, kernel in uneven.items()}
        return replace(workload, kernels={**workload.kernels, **scaled})
    table = to_table(workload)
    for one in names:
        entry = table["kernels"][one]
        if not part:
            entry[key] = value
        elif key == "children" and entry.get(key):
            entry[key] = [{**child, part: value} for child in entry[key]]
        elif isinstance(entry.get(key, {}), dict):
            entry[key] = {**entry.get(key, {}), part: value}
        else:
            raise GpusimError(f"{key} has no part '{shorten(part)}'")
    read, kernels = from_table(table).kernels, dict(workload.kernels)
    for one in names:
        before, fields = kernels[one], {key: getattr(read[one], key)}
        kernels[one] = (
            replace(before, **fields) if key in _NO_EFFECT_ON_DURATION else before.changed(**fields)
        )
        if key == "duration":
            kernels[one] = replace(kernels[one], timed_as=None)
    return replace(workload, kernels=kernels)
