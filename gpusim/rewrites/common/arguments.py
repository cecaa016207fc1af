"""What changes in a loop's launches from one iteration to the next, and what that rules out."""

import math

from msgspec.structs import replace

from gpusim.errors import NotPossible, shorten
from gpusim.rewrites.common import frameworks
from gpusim.rewrites.common.structure import Steps, launches_in, map_steps
from gpusim.rewrites.common.words import joined, listed, named, place
from gpusim.units import parse_bytes
from gpusim.workload import Change, Copy, Host, Launch, Step, Workload
from gpusim.workload.steps import distinct, launched_in

Changing = list[tuple[Launch, Change]]
# For one argument, and for several.
_VERBS = {
    "counter": ("changes by a fixed step in each iteration", "change by fixed steps in each iteration"),
    "computed": ("is worked out anew in each iteration", "are worked out anew in each iteration"),
    "readback": (
        "is worked out from a value that was read back",
        "are worked out from values that were read back",
    ),
    "swap": ("is swapped with another buffer", "take turns"),
    "new": ("is allocated in each iteration", "are allocated in each iteration"),
    "touched": ("is used by the host between launches", "are used by the host between launches"),
    "grid": ("changes between iterations", "change between iterations"),
    "shape": ("changes its shape between iterations", "change their shapes between iterations"),
}
_CYCLING = ("takes a few values in turn", "take a few values in turn")


def changing(steps: Steps, *ways: str) -> Changing:
    """Each launch with each of its arguments that changes in one of these ways."""
    if not any(type(step) is Launch and step.changes for step in distinct(steps)):
        return []
    return [(one, change) for one in launches_in(steps) for change in one.changes or () if change.how in ways]


def changes_are_known(steps: Steps) -> bool:
    copies = (step for step in distinct(steps) if type(step) is Copy)
    return (
        all(launch.changes is not None for launch in launches_in(steps))
        and not changing(steps, "unknown")
        and not any(change.how == "unknown" for copy in copies for change in copy.changes)
    )


def arguments_of(found: Changing) -> str:
    return listed(
        change.argument or ("the grid" if change.how == "grid" else "the argument") for _, change in found
    )


def described(found: Changing) -> str:
    """As "a of relax at app.py:42 is swapped with another buffer". One launch stands for all that change alike."""

    def clause(how: str) -> str:
        launches = [launch for launch, change in found if change.how == how]
        names = {
            "the grid" if how == "grid" else change.argument or "an argument": None
            for launch, change in found
            if change.how == how and launch is launches[0]
        }
        uses = launches[0].uses
        are_numbers = how == "swap" and uses and not any(use.buffer in names for use in uses)
        return f"{listed(names)} of {named(launches[0])} {(_CYCLING if are_numbers else _VERBS[how])[len(names) > 1]}"

    return joined(map(clause, dict.fromkeys(change.how for _, change in found)), most=2)


def arrays_among(found: Changing) -> Changing:
    """The arguments that the launch is known to read or write, and so are no scalars."""
    return [pair for pair in found if any(use.buffer == pair[1].argument for use in pair[0].uses or ())]


def from_table(found: Changing, counter: str) -> str:
    """The legal form of arguments that the host works out, where the card must find them by itself."""
    arrays = arrays_among(found)
    scalars = [pair for pair in found if pair not in arrays]
    table = (
        f"fill a table of {arguments_of(scalars)} beforehand, and index it by {counter}" if scalars else ""
    )
    if not arrays:
        return table
    fixed = f"update {arguments_of(arrays)} in place, or make each a row of one array that a counter indexes"
    return f"{table}, and {fixed}" if table else fixed


def swap_period(steps: Steps) -> int:
    """After how many iterations all buffers are back in their places."""
    return math.lcm(*(change.period for _, change in changing(steps, "swap")))


def without_changes(steps: Steps, *ways: str) -> list[Step]:
    def settled(step: Step) -> Steps:
        if isinstance(step, Launch) and step.changes:
            return [replace(step, changes=[change for change in step.changes if change.how not in ways])]
        return [step]

    return map_steps(steps, settled)


def is_allocation(step: Step) -> bool:
    return isinstance(step, Host) and bool(parse_bytes(step.allocates))


def refuse_host_arrays(workload: Workload, steps: Steps) -> None:
    if names := [name for name in launched_in(steps) if workload.kernels[name].arguments.host_arrays]:
        raise NotPossible(
            f"host arrays are copied at every launch of {listed(names)}; apply device-arrays first"
        )


def require_same_launches(workload: Workload, steps: Steps) -> None:
    """Raises unless these launches can be set up once, for the card to make again and again."""
    for launch in dict.fromkeys(launches_in(steps)):
        if blocker := frameworks.blocker(workload, launch):
            raise NotPossible(f"{named(launch)} cannot be captured: {shorten(blocker, 200)}")
    if found := changing(steps, "grid", "shape"):
        raise NotPossible(described(found))
    refuse_host_arrays(workload, steps)
    for step in filter(is_allocation, distinct(steps)):
        raise NotPossible(f"the loop allocates memory{place(step)}; apply allocate-once first")
    # A framework's temporaries come from a pool, and a capture that has a pool of its own keeps their addresses.
    if workload.launcher not in frameworks.FRAMEWORKS and (found := changing(steps, "new")):
        raise NotPossible(f"{described(found)}; apply allocate-once first")
