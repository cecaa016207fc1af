"""The errors that users see, and the helpers that word them."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class GpusimError(Exception):
    """Bad input, or a request that cannot be met. The message is complete and meant for the user."""


class NotPossible(GpusimError):
    """The input is valid, but this card cannot run it, or the program does not allow the rewrite."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts a file name or a key in front of any user error raised inside."""
    try:
        yield
    except GpusimError as error:
        raise type(error)(f"{place}: {error}") from None


def shorten(name: str, width: int = 60) -> str:
    """A name on one printable line; C++ kernel names can run to thousands of characters."""
    text = name[: width + 1]
    if not text.isprintable():
        text = "".join(letter if letter.isprintable() else "?" for letter in text)
    return text if len(text) <= width else text[: width - 1] + "…"


def unknown(kind: str, name: object, known: Iterable[str]) -> GpusimError:
    """The error for a misspelt name, with the nearest known one or else the choices."""
    choices = {choice.lower(): choice for choice in known}
    typed = str(name).lower()
    # A name that was cut short, as "shared" for "shared_memory", comes before one that is spelt alike.
    longer = [choice for choice in choices if choice.startswith(f"{typed}_")]
    nearest = longer if len(longer) == 1 else difflib.get_close_matches(typed, choices, n=1)
    if nearest:
        hint = f"did you mean '{shorten(choices[nearest[0]])}'?"
    elif choices:
        listed = [shorten(choice, 30) for choice in choices.values()]
        hint = "choose from " + ", ".join(listed[:24]) + (", …" if len(listed) > 24 else "")
    else:
        hint = "there are none"
    return GpusimError(f"unknown {kind} '{shorten(str(name))}'; {hint}")
