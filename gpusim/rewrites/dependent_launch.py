"""Letting a kernel start its launch while the one before it runs."""

from msgspec.structs import replace

from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.replaying import with_constants_on_card
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.structure import Steps, is_wait, map_lists
from gpusim.rewrites.common.words import listed
from gpusim.workload import (
    Host,
    Launch,
    Repeat,
    Step,
    Sync,
    Workload,
)
from gpusim.workload.steps import is_host_loop


def dependent_launch(workload: Workload, profile: Profile) -> Outcome:
    draft, marked = Draft(workload), list[Launch]()

    def note(after_kernel: set[str], step: Step) -> None:
        """Keeps track of the streams whose latest work is a kernel."""
        if isinstance(step, Repeat) and is_host_loop(step):
            for inner in step.steps:
                note(after_kernel, inner)
        elif is_wait(step):
            after_kernel.clear()
        elif isinstance(step, Launch):
            after_kernel.add(step.stream)
        elif not isinstance(step, Host | Sync):
            after_kernel.discard(step.stream)

    def change(steps: Steps, owner: Step | None) -> Steps:
        if isinstance(owner, Repeat) and owner.on == "device":
            return steps
        after_kernel: set[str] = set()
        if owner is not None and is_host_loop(owner):
            note(after_kernel, owner)
        changed = []
        for step in steps:
            if isinstance(step, Launch) and step.stream in after_kernel and not step.dependent:
                kernel = replace(workload, kernels=draft.kernels).whole(step.kernel)
                if not (kernel.library or kernel.arguments.host_arrays or kernel.joined == "barrier"):
                    marked.append(step)
                    step = replace(step, dependent=True)
            note(after_kernel, step)
            changed.append(step)
        return changed

    steps = map_lists(_with_constants_on_card(draft), change)
    if not marked:
        raise NotPossible("no kernel of your own directly follows another in its stream")
    draft.concerns(marked)
    draft.check(
        f"the wait comes first in {listed(one.kernel for one in marked)}, so the kernels' order is kept", True
    )
    if workload.launcher != "cuda":
        draft.assume("the launches go through the driver, at the same cost")
    text = (
        "launch with programmatic stream serialization, and start each kernel by waiting for the previous one; "
        "do not trigger the next launch early, as its blocks would crowd onto a few SMs and can take much longer"
    )
    return draft.outcome(text, steps)


def _with_constants_on_card(draft: Draft) -> Steps:
    """A copy such as `flag[0] = 0` would stand between the kernels of a loop."""
    return [
        new
        for step in draft.workload.steps
        for new in (with_constants_on_card(draft, [step]) if is_host_loop(step) else [step])
    ]


DEPENDENT_LAUNCH = Rewrite(
    "dependent-launch",
    dependent_launch,
    summary="overlap the launches by programmatic dependent launch",
    needs=("dependent-launch",),
    example="stencil.dependent_launches",
    effort=4,
)
