"""What each key of a workload may hold, taken alone."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from gpusim.errors import GpusimError, shorten, unknown
from gpusim.units import LARGEST_VALUE, parse_bytes, parse_us
from gpusim.workload.data import Data
from gpusim.workload.facts import READBACK_USES, SCOPES, WAYS_TO_CHANGE, Change, Need, Use
from gpusim.workload.kernels import (
    ITEM_ACCESSES,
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
from gpusim.workload.program import LAUNCHERS

Rule = Callable[[Any], object]
_SLOWEST_LINK_GB_S = 0.01


def _number(lowest: int, whole: bool = True) -> Rule:
    def rule(value: Any) -> None:
        is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
        if not is_number:
            raise GpusimError(f"must be a {'whole ' if whole else ''}number, not {shorten(repr(value))}")
        if not isinstance(value, Integral) and not math.isfinite(value):
            raise GpusimError(f"must be finite, not {value}")
        if value < lowest:
            cause = f"must be at least {lowest}" if lowest else "must not be negative"
            raise GpusimError(f"{cause}, but is {value}")
        if value > LARGEST_VALUE * (1 if whole else 1000):
            raise GpusimError(f"{shorten(str(value))} is too large")

    return rule


def _kind(kind: type | tuple[type, ...], wording: str) -> Rule:
    def rule(value: Any) -> None:
        if not isinstance(value, kind):
            raise GpusimError(f"must be {wording}, not {shorten(repr(value))}")

    return rule


def one_of(*choices: str) -> Rule:
    def rule(value: Any) -> None:
        if not isinstance(value, str) or value not in choices:
            raise unknown("value", value, choices)

    return rule


def _list_of(each: Rule) -> Rule:
    def rule(values: Any) -> None:
        _kind(tuple, "a list")(values)
        for value in values:
            each(value)

    return rule


def table_of(kind: type) -> Rule:
    def rule(value: Any) -> None:
        _kind(kind, f"a table ({kind.__name__} in Python)")(value)
        check_fields(value)

    return rule


def _shape(value: Any) -> None:
    if isinstance(value, tuple) and not 1 <= len(value) <= 3:
        raise GpusimError(f"takes one to three numbers, not {len(value)}")
    _list_of(_number(1))(value if isinstance(value, tuple) else (value,))


def _time(value: Any) -> None:
    parse_us(str(value))


def _link_speed(value: Any) -> None:
    _number(0, whole=False)(value)
    if 0 < value < _SLOWEST_LINK_GB_S:
        raise GpusimError(f"must be at least {_SLOWEST_LINK_GB_S} GB/s, but is {value}")


def _size(value: Any) -> None:
    parse_bytes(str(value))


_text, _flag = _kind(str, "text in quotes"), _kind(bool, "true or false")
_RULES: dict[str, Rule] = {
    **dict.fromkeys(["name", "measured_on", "profile", "launch", "stream", "stage"], _text),
    **dict.fromkeys(["record", "wait"], _text),
    "sync": _kind(str, '"device", or the name of a stream or an event in quotes'),
    **dict.fromkeys(["profiled", "library", "dependent", "pinned", "issuing", "independent", "event"], _flag),
    **dict.fromkeys(["measured", "launch_cost", "duration", "block_time", "item_time", "host"], _time),
    **dict.fromkeys(["shared_memory", "bytes_read", "bytes_written", "code_size", "size", "stack"], _size),
    **dict.fromkeys(["bytes", "memset", "readback"], _size),
    **dict.fromkeys(
        ["arrays", "scalars", "host_arrays", "foreign_arrays", "threshold", "repeat"], _number(0)
    ),
    **dict.fromkeys(["pending_launch_limit", "registers", "passes", "sites", "depth", "coarsen"], _number(1)),
    **dict.fromkeys(["flops", "instructions", "fetches", "branches", "count"], _number(0, whole=False)),
    **dict.fromkeys(["h2d_gb_s", "d2h_gb_s", "pageable_h2d_gb_s", "pageable_d2h_gb_s"], _link_speed),
    **dict.fromkeys(["bare_numba_launch", "driver_launch", "call_cost", "return_cost"], _time),
    **dict.fromkeys(["round_trip", "copy_handover"], _time),
    **dict.fromkeys(["grid", "block"], _shape),
    **dict.fromkeys(["notes", "stages"], _list_of(_text)),
    **dict.fromkeys(["inlined", "called"], table_of(Function)),
    "binary": _kind((str, Path), "a path in quotes"),
    "arguments": table_of(Arguments),
    "offload": table_of(Offload),
    "timed_as": table_of(Kernel),
    "children": _list_of(table_of(Child)),
    "launcher": one_of(*LAUNCHERS, "jax"),
    "joined": one_of("sequence", "barrier", "switch"),
    "aggregate": one_of("warp", "block", "grid"),
    "copy": one_of("h2d", "d2h", "d2d"),
    "on": one_of("host", "graph", "device"),
    **dict.fromkeys(["at", "buffer", "kernel", "argument", "blocker"], _text),
    **dict.fromkeys(["observed", "sampled", "contended", "elementwise", "constant", "kept", "varies"], _flag),
    **dict.fromkeys(["reduction", "bounded"], _flag),
    **dict.fromkeys(["read", "written", "allocates"], _size),
    "parameters": _number(0),
    "host_jitter": _number(0, whole=False),
    "doubles": _number(0, whole=False),
    "orders": _number(1),
    "counted": table_of(Counted),
    "loop": table_of(ItemLoop),
    "kind": one_of("independent", "summed", "best", "dependent", "unknown"),
    "reason": _text,
    **dict.fromkeys(["longest", "typical"], _number(0)),
    **dict.fromkeys(["divergence", "together"], _number(1, whole=False)),
    "accessed": _list_of(table_of(ItemArray)),
    **dict.fromkeys(["accesses", "sectors", "active"], _number(0, whole=False)),
    "access": one_of(*ITEM_ACCESSES),
    "share": table_of(Share),
    "by": one_of("group", "short", "pieces", "items"),
    "threads": _number(1),
    "period": _number(2),
    "uses": _list_of(table_of(Use)),
    "needs": _list_of(table_of(Need)),
    "changes": _list_of(table_of(Change)),
    "scope": one_of(*SCOPES),
    "how": one_of(*WAYS_TO_CHANGE),
    "use": one_of(*READBACK_USES),
}


def check_fields(record: Data) -> None:
    names, defaults = record.__struct_fields__, record.__struct_defaults__
    defaults = (object(),) * (len(names) - len(defaults)) + defaults
    for name, key, default in zip(names, record.__struct_encode_fields__, defaults, strict=True):
        value = getattr(record, name)
        if value is not default and key in _RULES:
            try:
                _RULES[key](value)
            except GpusimError as error:
                raise GpusimError(f"{key}: {error}") from None
