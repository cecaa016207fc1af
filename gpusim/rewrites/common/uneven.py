"""What the rewrites of a kernel's uneven loop have in common."""

from collections.abc import Mapping

from msgspec.structs import replace

from gpusim.cost.host_calls import launcher_us
from gpusim.cost.machine import host_slowdown
from gpusim.errors import NotPossible, shorten
from gpusim.importers.scripts.kernel_facts import ENDS_EARLY
from gpusim.profiles import Profile
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.rewrite import Outcome
from gpusim.rewrites.common.structure import Steps, map_steps
from gpusim.rewrites.common.words import listed
from gpusim.units import parse_bytes, parse_us, time_text
from gpusim.workload import ItemLoop, Kernel, Launch, Need, Step, Workload

# The kernels that take the place of one, in launch order. The key is a word for the name; "" keeps the name.
Parts = Mapping[str, Kernel]


def uneven_kernels(workload: Workload) -> list[str]:
    """The launched kernels whose threads each go through their own items, if others could take those over."""
    kernels = {name: workload.kernels[name] for name in workload.launched()}
    return [
        name
        for name, one in kernels.items()
        if one.items is not None and not (one.library or one.share or _is_dependent(one))
    ]


def _is_dependent(kernel: Kernel) -> bool:
    return bool(kernel.loop and kernel.loop.kind == "dependent")


def thresholds(workload: Workload) -> list[int]:
    """The powers of two that hand over some loop."""
    longest = max(
        (int(workload.kernels[name].items.counts.max()) for name in uneven_kernels(workload)), default=0
    )
    return [2**power for power in range(2, longest.bit_length()) if 2**power < longest]


def loop_in_words(name: str, kernel: Kernel) -> str:
    """As "the loop at app.py:33 in gather"."""
    at = kernel.loop.at if kernel.loop else ""
    return f"the loop{f' at {shorten(at)}' if at else ''} in {shorten(name, 30)}"


class Sharing:
    """Changes every uneven kernel of a program. `kernels` holds them as they are, and `names` is for a sentence."""

    def __init__(self, workload: Workload, profile: Profile) -> None:
        self.workload, self.profile, self.draft = workload, profile, Draft(workload)
        kernels = {name: workload.kernels[name] for name in uneven_kernels(workload)}
        if not kernels:
            raise NotPossible(_why_none(workload))
        self.kernels = {name: one for name, one in kernels.items() if one.items.counts.any()}
        if not self.kernels:
            raise NotPossible("every thread has 0 items, so there is nothing to share among threads")
        self.names = listed(self.kernels)
        self.kinds = {name: (one.loop or ItemLoop()).kind for name, one in self.kernels.items()}
        for name, kernel in self.kernels.items():
            self._check(name, kernel)

    def _check(self, name: str, kernel: Kernel) -> None:
        draft, loop, words = self.draft, kernel.loop or ItemLoop(), loop_in_words(name, kernel)
        draft.concerns([loop if loop.at else kernel])
        if loop.kind == "summed":
            draft.check(
                f"the items of {words} are only added up, so in another order results differ by rounding",
                True,
            )
        elif loop.kind == "best":
            draft.mend(
                "the items can be worked on in any order",
                f"{words} keeps its best item",
                "let each thread keep its own, and break ties between threads by the items' order",
            )
        elif loop.reason.startswith(ENDS_EARLY):
            text = f"the threads that share {words} drop the items after the one that ends it"
            draft.check(f"{text}, and may take the rest in any order", False, silent=True)
        else:
            text = f"the items of {words} can be worked on in any order"
            draft.check(
                text + f" ({shorten(loop.reason, 100)})" * bool(loop.reason),
                loop.kind == "independent",
                bool(loop.reason),
            )
        if parse_bytes(kernel.shared_memory):
            draft.check(
                f"the threads of {shorten(name, 30)} need nothing of each other through shared memory", False
            )
        if loop.varies:
            draft.assume(
                f"the iteration counts of {words}, which change from launch to launch, are as uneven as those observed"
            )
        if kernel.duration is None and kernel.item_time:
            draft.assume(f"items of {shorten(name, 30)} that run side by side do not slow each other")

    def assume_sums_in_pieces(self) -> None:
        if names := [name for name, kind in self.kinds.items() if kind == "best"]:
            self.draft.assume(
                f"each piece of {listed(names)} offers its best value and item together, in one 64-bit atomic; "
                "if they do not fit, that takes one more small kernel"
            )
        if names := [name for name, kind in self.kinds.items() if kind not in ("independent", "best")]:
            self.draft.assume(
                f"each piece adds its share to the result of {listed(names)} with an atomic; if the thread does more "
                "with its sum than scale it and add to it, that takes one more small kernel"
            )

    def outcome(self, change: str, forms: Mapping[str, Parts]) -> Outcome:
        """`forms` holds the new kernels for each name in `kernels`."""
        names: dict[str, list[str]] = {}
        for name, parts in forms.items():
            launched = {word: self._launched_like(one, self.kernels[name]) for word, one in parts.items()}
            self.draft.kernels[name] = launched[""]
            names[name] = [
                self.draft.add_kernel(f"{name} {word}", one) if word else name
                for word, one in launched.items()
            ]

        clearing = {one[0] for name, one in names.items() if "clear" in forms[name]}

        def widened(need: Need) -> list[Need]:
            """Other threads now do a row's work."""
            return [replace(need, kernel=one, scope="grid") for one in names.get(need.kernel, ())] or [need]

        def changed(step: Step) -> Steps:
            if not isinstance(step, Launch):
                return [step]
            needs = step.needs and [one for need in step.needs for one in widened(need)]
            if step.kernel not in names:
                return [replace(step, needs=needs)]
            order = names[step.kernel]
            needs = needs and [replace(need, scope="grid") for need in needs]
            return [
                replace(
                    step,
                    kernel=name,
                    dependent=step.dependent and not number,
                    changes=() if step.changes and name in clearing else step.changes,
                    needs=needs
                    if needs is None
                    else [*needs, *(Need(one, "grid") for one in order[:number])],
                )
                for number, name in enumerate(order)
            ]

        return self.draft.outcome(change, map_steps(self.workload.steps, changed))

    def _launched_like(self, kernel: Kernel, original: Kernel) -> Kernel:
        """A recorded launch cost is carried over, with what the launcher takes for more or fewer arguments."""
        if original.launch_cost is None:
            return kernel
        new_us, old_us = (
            launcher_us(one, self.workload.launcher, self.profile) for one in (kernel, original)
        )
        if new_us == old_us:
            return replace(kernel, launch_cost=original.launch_cost)
        cost_us, driver_us = parse_us(original.launch_cost), self.profile["launch_call"]
        more_us = (new_us - old_us) * host_slowdown(self.workload, self.profile)
        return replace(kernel, launch_cost=time_text(max(cost_us + more_us, min(cost_us, driver_us))))


def _why_none(workload: Workload) -> str:
    kernels = {name: workload.kernels[name] for name in workload.launched()}
    for name, kernel in kernels.items():
        if kernel.loop and _is_dependent(kernel):
            because = f": {shorten(kernel.loop.reason, 100)}" if kernel.loop.reason else ""
            return f"the items of {loop_in_words(name, kernel)} depend on each other{because}"
    if names := [name for name, kernel in kernels.items() if kernel.share]:
        return f"the items of {listed(names)} are already shared among threads"
    if workload.observed:
        return "no kernel was seen to loop unevenly"
    return "no kernel of your own is described as looping unevenly (the key `items`)"
