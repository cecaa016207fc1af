"""Chrome trace JSON, decoded a piece at a time. An event that is not valid JSON is mended or left out."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct, field
from numpy.typing import NDArray

from gpusim.errors import GpusimError, shorten
from gpusim.importers.traces.timeline import Span
from gpusim.importers.traces.unpack import check_size, chunks, is_packed, last_bytes
from gpusim.progress import Progress

BAD_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, OverflowError)
NO_ARGUMENTS = Raw(b"{}")
_OPENING, _CLOSING = b'{"traceEvents":[', b"]}"
# Profilers write "ph" first. Inside a string its quotes would be escaped, so this is only found between events.
_BETWEEN_EVENTS = re.compile(rb'(?<=\})\s*,\s*(?=\{\s*"ph")')
_LONGEST_INDENT, _LONGEST_TAIL = 200, 2**16
_MOST_CHUNKS_BEFORE_EVENTS = 64
# Times in µs that still fit 64 bits as nanoseconds.
_TIME, _DURATION = Meta(gt=-(2**52), lt=2**52), Meta(gt=-(2**43), lt=2**43)
_END_OF_OPENING = re.compile(rb'"traceEvents"\s*:\s*\[')
_START_OF_CLOSING = re.compile(rb'(?s)(.*\})\s*,?\s*(\]\s*(?:,\s*".*)?\}\s*)')
_NAME = re.compile(r'(?s)("name":\s*)"(.*?)"(?=,\s*"(?:pid|tid|cat|ts|args)")')
_ESCAPE = re.compile(r'(\\(?:["\\/]|u[0-9a-fA-F]{4}))|\\')
_NO_NUMBER = re.compile(r'(?<=":)\s*(?:-?inf(?:inity)?|-?nan|N/A)?\s*(?=[,}])', re.IGNORECASE)


class Card(Struct):
    id: int = 0
    name: str = ""
    major: Any = field(default=None, name="computeMajor")
    minor: Any = field(default=None, name="computeMinor")
    sm_count: Any = field(default=None, name="numSms")

    def properties(self) -> dict[str, float]:
        given = {"major": self.major, "minor": self.minor, "sm_count": self.sm_count}
        return {name: value for name, value in given.items() if isinstance(value, int)}


class Event(Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: str | int | None = None
    ts: Annotated[int, _TIME] | Annotated[float, _TIME] = 0
    dur: Annotated[float, _DURATION] = 0
    pid: int | str | None = None
    tid: int | str | None = None
    args: Raw = NO_ARGUMENTS


class Piece(Struct, rename="camel"):
    """Some of a file's events, and the cards if they are listed beside those. `unreadable` events were left out."""

    trace_events: list[Event] | None = None
    device_properties: list[Card] = []
    compute_properties: list[Card] = []
    unreadable: int = 0


_decode = msgspec.json.Decoder(Piece, strict=False).decode


def span(event: Event) -> Span:
    # Nanoseconds since 1970 do not fit a float.
    whole_us = int(event.ts)
    start_ns = whole_us * 1000 + round((event.ts - whole_us) * 1000)
    return start_ns, (start_ns + round(event.dur * 1000) if event.dur > 0 else start_ns)


def times_us(events: Sequence[Event]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The starts and the durations of many events."""
    starts_us = np.fromiter([one.ts for one in events], float, len(events))
    return starts_us, np.fromiter([one.dur for one in events], float, len(events)).clip(0)


def times_ns(events: Sequence[Event]) -> tuple[list[int], list[int]]:
    """The starts and the ends of many events, as `span` gives them."""
    starts_us, durations_us = times_us(events)
    whole_us = starts_us.astype(np.int64)
    starts_ns = whole_us * 1000 + ((starts_us - whole_us) * 1000).round().astype(np.int64)
    return starts_ns.tolist(), (starts_ns + (durations_us * 1000).round().astype(np.int64)).tolist()


def all_arguments(events: Sequence[Event]) -> bytes:
    """The events' arguments as one JSON list, which is much quicker to decode than each by itself."""
    return b"[%b]" % b",".join([one.args for one in events])


def pieces(path: Path, progress: Progress) -> Iterator[Piece]:
    check_size(path.stat().st_size)
    if not is_packed(path) and not last_bytes(path, _LONGEST_TAIL).rstrip().endswith((b"}", b"]")):
        raise _damaged("it has no closing bracket")
    for text in _texts(path, progress):
        try:
            yield _decode(text)
        except BAD_JSON as error:
            yield _salvaged(text, error)


def mended(text: bytes) -> str:
    """JSON without what PyTorch has been known to write: bad bytes, bare backslashes, `inf` and `N/A`."""
    escaped = _ESCAPE.sub(lambda found: found[1] or r"\\", text.decode(errors="replace"))
    return _NO_NUMBER.sub("0", re.sub(r"[\x00-\x1f]", " ", escaped))


def _texts(path: Path, progress: Progress) -> Iterator[bytes]:
    """The file cut between events, each part completed to a whole JSON object."""
    rest: list[bytes | memoryview] = []
    is_list, has_events = None, False
    for chunk in chunks(path, progress):
        if is_list is None:
            chunk = chunk.removeprefix(codecs.BOM_UTF8).lstrip()
            if is_list := chunk.startswith(b"["):
                chunk = _OPENING + chunk[1:]
        last = chunk.rfind(b'"ph"')
        if last >= 0 and (cut := _BETWEEN_EVENTS.search(chunk, max(0, last - _LONGEST_INDENT))):
            yield b"".join((*rest, memoryview(chunk)[: cut.start()], _CLOSING))
            rest = [_OPENING, chunk[cut.end() :]]
        else:
            rest.append(chunk)
        has_events = has_events or last >= 0
        if not has_events and len(rest) > _MOST_CHUNKS_BEFORE_EVENTS:
            raise GpusimError("this JSON is no profiler trace, as it does not start with traceEvents")
    yield b"".join((*rest, b"}" if is_list else b""))


def _salvaged(text: bytes, error: Exception) -> Piece:
    """Decodes event by event. What stands around the events must be whole, or the file was cut short."""
    opening = _END_OF_OPENING.search(text)
    *sources, last = _BETWEEN_EVENTS.split(text[opening.end() :] if opening else b"")
    if opening and (closing := _START_OF_CLOSING.fullmatch(last)):
        with suppress(*BAD_JSON):
            piece = _decode(mended(text[: opening.end()] + closing[2]))
            events = [_event(source) for source in (*sources, closing[1])]
            piece.trace_events = [event for event in events if event]
            piece.unreadable = events.count(None)
            if piece.trace_events:
                return piece
    cause = shorten(re.sub(r" \(byte \d+\)| - at `.*", "", str(error)), 100)
    if isinstance(error, msgspec.ValidationError):
        raise GpusimError(f"this JSON is no profiler trace ({cause})")
    raise _damaged(cause)


def _damaged(cause: str) -> GpusimError:
    return GpusimError(
        f"the JSON is cut short or damaged ({cause}); let the profiler finish writing, and export the trace again"
    )


def _event(source: bytes) -> Event | None:
    with suppress(*BAD_JSON):
        return msgspec.json.decode(source, type=Event, strict=False)
    quoted = _NAME.sub(
        lambda found: found[1] + json.dumps(found[2]), source.decode(errors="replace"), count=1
    )
    text = mended(quoted.encode())
    # Only calls and GPU work need their arguments.
    for attempt in (text, text.partition('"args"')[0] + '"args": {}}'):
        with suppress(*BAD_JSON):
            return msgspec.json.decode(attempt, type=Event, strict=False)
    return None
