"""Second predictions for a rewrite, where the workload leaves open something that would change the answer.

Unexplained time may lie in each launch, and so go when the launches do. A small function may need local memory
once it is called.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from gpusim.profiles import Profile
from gpusim.units import parse_bytes, time_text
from gpusim.workload import Host, Launch, Repeat, Step, Workload
from gpusim.workload.steps import is_host_loop

IN_EACH_LAUNCH = "the unexplained time is spent in each launch call"
THROUGH_THE_STACK = "the calls pass their arguments through local memory"
_TOLERANCE = 1e-3
_MOST_STEPS = 4
# No launcher is slower than this, so a larger excess has another cause.
_SLOWEST_LAUNCH_US = 1000


def host_launches(steps: Sequence[Step]) -> int:
    """The kernels that the host launches one by one."""
    return sum(
        step.count * host_launches(step.steps)
        if isinstance(step, Repeat) and is_host_loop(step)
        else isinstance(step, Launch)
        for step in steps
    )


def with_slower_launches(workload: Workload, extra_us: float) -> Workload:
    extra = Host(time_text(extra_us), issuing=True)

    def slowed(steps: Sequence[Step]) -> list[Step]:
        changed: list[Step] = []
        for step in steps:
            if isinstance(step, Repeat) and is_host_loop(step):
                changed.append(replace(step, steps=slowed(step.steps)))
            else:
                changed += [extra, step] if isinstance(step, Launch) else [step]
        return changed

    return replace(workload, steps=slowed(workload.steps))


def extra_per_launch_us(workload: Workload, total_us: float, time_us: Callable[[Workload], float]) -> float:
    """How much longer each launch must hold the host for the program to take `total_us`; 0 if that is no cause."""
    launches = host_launches(workload.steps)
    if not launches:
        return 0.0
    # From above, where the host sets the pace and the time is linear in the launches' cost.
    extra_us = total_us / launches
    for _ in range(_MOST_STEPS):
        excess_us = time_us(with_slower_launches(workload, extra_us)) - total_us
        if abs(excess_us) < _TOLERANCE * total_us:
            break
        extra_us = max(0.0, extra_us - excess_us / launches)
    return extra_us if extra_us <= _SLOWEST_LAUNCH_US else 0.0


def with_stack_frames(before: Workload, after: Workload, profile: Profile) -> Workload | None:
    """`after`, with a stack frame for each small function that is newly called. None if there is no such function."""
    changed = {
        name: replace(kernel, called=replace(function, stack=int(profile["small_function_stack"])))
        for name, kernel in after.kernels.items()
        if (function := kernel.called) and name in before.kernels and before.kernels[name].inlined
        if function.stack is None and parse_bytes(function.size) < profile["small_function_size"]
    }
    return replace(after, kernels={**after.kernels, **changed}) if changed else None
