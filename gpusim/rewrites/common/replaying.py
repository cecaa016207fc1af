"""What the host does between launches, once the card makes those launches by itself."""

from msgspec.structs import replace

from gpusim.errors import NotPossible
from gpusim.rewrites.common.arguments import is_allocation
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.structure import Steps, map_steps
from gpusim.rewrites.common.words import named, place
from gpusim.units import parse_bytes, parse_us
from gpusim.workload import Copy, Host, Launch, Readback, Repeat, Step, Use
from gpusim.workload.steps import counted, distinct

# A constant up to this size is written by one thread; a larger one is copied from a spare on the card.
_LARGEST_SET_BYTES = 64


def is_constant_upload(step: Step) -> bool:
    return isinstance(step, Copy) and step.direction == "h2d" and step.constant


def with_constants_on_card(draft: Draft, steps: Steps) -> list[Step]:
    """Replaces each copy that always sends the same data, such as `error[0] = 0`, by work on the card."""

    def on_card(step: Step) -> Steps:
        if not (isinstance(step, Copy) and is_constant_upload(step)):
            return [step]
        size_bytes, text = parse_bytes(step.bytes), "the host sends nothing in between"
        because = f"{named(step)} sends the same data each time"
        draft.concerns([step])
        if size_bytes <= _LARGEST_SET_BYTES:
            draft.mend(text, because, f"replace the copy{place(step)} by a tiny kernel")
            return [
                _as_kernel(draft, step, "set", 0)
                if step.changes
                else draft.moving("set", 0, size_bytes, step.stream)
            ]
        draft.mend(text, because, f"make the copy{place(step)} from a second buffer on the card")
        return [Copy("d2d", size_bytes, stream=step.stream, at=step.at, changes=step.changes)]

    return map_steps(steps, on_card)


def with_moving_copies_as_kernels(draft: Draft, steps: Steps, period: int = 1) -> list[Step]:
    """A copy that is replayed keeps its addresses, but a kernel can work out other ones.

    Swaps do no harm if they come round within the `period` of iterations that are captured anyway.
    """

    def as_kernel(step: Step) -> Steps:
        if not isinstance(step, Copy):
            return [step]
        if any(one.how == "shape" for one in step.changes):
            raise NotPossible(f"{named(step)} changes its size between iterations")
        moves = [
            one for one in step.changes if one.how != "unknown" and (one.how != "swap" or period % one.period)
        ]
        if not moves:
            return [step]
        because = f"{named(step)} has other addresses in each iteration"
        draft.mend("each copy keeps its addresses", because, f"let a kernel make the copy{place(step)}")
        draft.concerns([step])
        return [_as_kernel(draft, step, "copy", parse_bytes(step.bytes))]

    return map_steps(steps, as_kernel)


def _as_kernel(draft: Draft, copy: Copy, name: str, read_bytes: int) -> Launch:
    size_bytes = parse_bytes(copy.bytes)
    uses = [Use(one.argument, read_bytes, size_bytes) for one in copy.changes]
    kernel = draft.moving(name, read_bytes, size_bytes, copy.stream)
    return replace(kernel, at=copy.at, uses=uses, changes=copy.changes)


def host_copies(steps: Steps) -> list[Copy]:
    """The copies between host and card whose data or addresses may differ each time."""
    copies = (step for step in distinct(steps) if isinstance(step, Copy))
    return [copy for copy in copies if copy.direction != "d2d" and not is_constant_upload(copy)]


def without_recorded_costs(steps: Steps) -> list[Step]:
    """Copies and readbacks at the profile's prices, as another launcher would make them."""

    def bare(step: Step) -> Steps:
        if isinstance(step, Readback):
            return [replace(step, call_cost=None, return_cost=None)]
        return [replace(step, call_cost=None) if isinstance(step, Copy) else step]

    return map_steps(steps, bare)


def without_issuing(steps: Steps) -> list[Step]:
    return map_steps(steps, lambda step: [] if isinstance(step, Host) and step.issuing else [step])


def without_overheads(steps: Steps) -> list[Step]:
    """Of the host's time, only the program's own work is left."""
    bare = without_issuing(without_recorded_costs(steps))
    return map_steps(bare, lambda step: [] if is_allocation(step) else [step])


def own_work(steps: Steps) -> list[Step]:
    """Just the program's own work on the host, in its loops."""

    def kept(step: Step) -> Steps:
        return [step] if isinstance(step, Repeat) or (isinstance(step, Host) and not step.issuing) else []

    return map_steps(steps, kept)


def own_work_us(steps: Steps) -> float:
    return sum(
        parse_us(step.time) * times
        for step, times in counted(steps)
        if isinstance(step, Host) and not step.issuing
    )
