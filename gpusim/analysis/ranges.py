"""The values that a sweep gives a key: `a,b,c` or `low..high[:N][:log]`."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from numbers import Real

import numpy as np

from gpusim.errors import GpusimError, shorten
from gpusim.profiles import PARAMETERS
from gpusim.rewrites import find_rewrite
from gpusim.units import parse_bytes, parse_us, show_size, show_time

MOST_POINTS = 10_000
Value = float | str

_KIND_OF_FIELD = {
    **dict.fromkeys(["duration", "block_time", "item_time", "launch_cost"], "us"),
    **dict.fromkeys(["shared_memory", "bytes_read", "bytes_written", "code_size", "size"], "B"),
    **dict.fromkeys(["flops", "instructions", "fetches", "branches", "mean", "scale"], "number"),
    **dict.fromkeys(
        ["launcher", "aggregate", "joined", "stream", "launch", "library", "items", "on"], "text"
    ),
}
# A list whose largest value is this many times its smallest is drawn and refined on a logarithmic scale.
_WIDE = 30


@dataclass(frozen=True)
class Axis:
    """A key and its values, which are rising numbers or else names. `unit` is "us", "B" or empty."""

    key: str
    values: tuple[Value, ...]
    unit: str
    log: bool

    @property
    def numeric(self) -> bool:
        return not isinstance(self.values[0], str)

    def setting(self, value: Value) -> object:
        """A value as `--set` would take it."""
        return f"{value!r} us" if self.unit == "us" else value

    def show(self, value: Value) -> str:
        if isinstance(value, str):
            return shorten(value)
        if self.unit:
            return show_time(value) if self.unit == "us" else show_size(value)
        return f"{value:,.0f}" if isinstance(value, int) or value >= 1000 else f"{value:.3g}"

    def between(self, low: float, high: float) -> float | None:
        """The middle of two values, unless they are neighbouring whole numbers."""
        middle = math.sqrt(low * high) if self.log else (low + high) / 2
        if not isinstance(self.values[0], int):
            return middle
        return max(round(middle), round(low) + 1) if high - low > 1 else None


def _kind(key: str) -> str:
    """What a key holds: "us", "B", "whole", "number" or "text"."""
    field = key.rpartition(".")[2]
    if key.startswith("rewrite."):
        return find_rewrite(key.split(".")[1]).options[field].kind
    if key.startswith("profile.") and field in PARAMETERS:
        parameter = PARAMETERS[field]
        if parameter.unit in ("us", "B"):
            return parameter.unit
        return "whole" if parameter.group == "limit" else "number"
    return "number" if key.endswith(".children.count") else _KIND_OF_FIELD.get(field, "whole")


def _number(value: object, kind: str) -> float:
    """Numbers from Python are in the axis's own unit, as the sweep's results are."""
    if kind == "B":
        return parse_bytes(str(value))
    if kind == "us":
        return parse_us(f"{value} us" if isinstance(value, Real) or str(value).strip() == "0" else str(value))
    try:
        number = float(str(value))
    except ValueError:
        raise GpusimError(f"'{shorten(str(value))}' is not a plain number") from None
    if not 0 <= number < math.inf:
        raise GpusimError(f"values must be finite and not negative, unlike '{shorten(str(value))}'")
    if kind == "whole" and not number.is_integer():
        raise GpusimError(f"takes whole numbers, not {number:g}")
    return int(number) if kind == "whole" else number


def _spread(text: str, kind: str, count: int) -> tuple[list[float], bool]:
    ends, *options = (part.strip() for part in text.split(":"))
    low_text, _, high_text = ends.partition("..")
    if log := bool(options) and options[-1].lower() == "log":
        options.pop()
    if len(options) > 1 or not all(re.fullmatch(r"\d{1,15}", option) for option in options):
        raise GpusimError(f"write a range as low..high[:N][:log], not '{shorten(text)}'")
    count = int(options[0]) if options else count
    if not 2 <= count <= MOST_POINTS:
        raise GpusimError(f"a range has from 2 to {MOST_POINTS:,} points, not {count:,}")
    if kind == "us" and low_text.strip()[-1:].isdigit():
        low_text += re.sub(r".*[\d.]", "", high_text)  # 1..100 us
    low, high = sorted((_number(low_text, kind), _number(high_text, kind)))
    if log and not low:
        raise GpusimError("a logarithmic range cannot start at 0")
    values = (np.geomspace if log else np.linspace)(float(low), float(high), count).tolist()
    return [round(value) if kind in ("whole", "B") else float(f"{value:.6g}") for value in values], log


def parse_axis(key: str, given: str | Iterable[object], default_count: int) -> Axis:
    kind = _kind(key)
    unit = kind if kind in ("us", "B") else ""
    if isinstance(given, str) and ".." in given and kind != "text":
        values, log = _spread(given, kind, default_count)
        return Axis(key, tuple(sorted(set(values))), unit, log)
    if isinstance(given, str):
        given = [part.strip() for part in given.split(",") if part.strip()]
    listed = list(islice(given, MOST_POINTS + 1)) if isinstance(given, Iterable) else [given]
    if not 1 <= len(listed) <= MOST_POINTS:
        raise GpusimError(f"give from 1 to {MOST_POINTS:,} values, as a,b,c or low..high[:N][:log]")
    if kind == "text":
        names = (str(one).lower() if isinstance(one, bool) else str(one) for one in listed)
        return Axis(key, tuple(dict.fromkeys(names)), unit, False)
    values = sorted({_number(one, kind) for one in listed})
    return Axis(key, tuple(values), unit, 0 < _WIDE * values[0] <= values[-1])
