"""What is known about a launch's data and arguments. These facts decide which rewrites are legal.

`gpusim study` observes them, and people may write them by hand. Where a launch holds None in place of a list of
them, nothing is known; an empty list says that there are none.
"""

from gpusim.workload.data import Data

# From the narrowest: whose results a thread needs. "grid" means those of another block.
SCOPES = ("thread", "block", "grid")
WAYS_TO_CHANGE = ("counter", "computed", "readback", "swap", "new", "touched", "grid", "shape", "unknown")
READBACK_USES = ("convergence", "test", "steers", "output")


class Use(Data, frozen=True):
    """How many distinct bytes of a buffer one launch reads and writes."""

    buffer: str
    read: int | str = 0
    written: int | str = 0


class Need(Data, frozen=True):
    """A launch must follow an earlier launch of `kernel`: one of the two writes data that the other touches.

    `scope` says how far apart the two threads can be: the same "thread", the same "block", or anywhere in the "grid".
    """

    kernel: str
    scope: str
    buffer: str = ""


class Change(Data, frozen=True):
    """Something about a launch that differs from one iteration to the next.

    `how` is one of:
    - "counter": a number, or a view's place in its buffer, that goes up or down in equal steps;
    - "computed": one that the host works out in some other way, with no result from the card;
    - "readback": one that the host works out from a value that it read back;
    - "swap": buffers that are swapped or rotated, in a cycle of `period` iterations;
    - "new": a buffer that the loop allocates. If later iterations need it, `period` of them are in use at a time;
    - "touched": an array in the host's memory that the host reads or writes between launches;
    - "grid" or "shape": the size of the launch, or of an array;
    - "unknown": there may be more than the list says.
    """

    how: str
    argument: str = ""
    period: int = 2
