"""Making the same calls from another language or library."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.rewrites.common import arguments, frameworks, replaying
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.loops import require_loops, work_loops
from gpusim.rewrites.common.options import one_of
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.search import Recipe, Search
from gpusim.rewrites.common.structure import launches_in
from gpusim.rewrites.fewer_syncs import with_fewer_waits
from gpusim.units import show_time
from gpusim.workload import (
    LAUNCHERS,
    Arguments,
    Host,
    Kernel,
    Workload,
)

_WHERE = {
    "cuda": "compiled code (C, C++ or an @njit loop)",
    "numba": "Numba",
    "cupy": "CuPy",
    "torch": "PyTorch",
}
_SAME_ARGUMENTS = "the kernels' arguments can be prepared once, before the loop"
# Numba passes an array of one dimension as this many parameters, and two more for each further one.
_PARAMETERS_AN_ARRAY = 7
# Up to this share of the launches, a framework's operators are few enough to write again by hand.
_MOST_OPERATORS = 0.2


def launcher(workload: Workload, profile: Profile, to: str = "cuda") -> Outcome:
    if to == workload.launcher:
        raise NotPossible(f"the calls are already made from {to}")
    if workload.launcher == "jax":
        return _in_xlas_runtime(workload, to)
    if frameworks.operator_share(workload) > _MOST_OPERATORS:
        framework = frameworks.FRAMEWORKS.get(workload.launcher, "a framework")
        raise NotPossible(f"many of the kernels are operators of {framework}, which nothing else can launch")
    arguments.refuse_host_arrays(workload, workload.steps)
    draft, steps = Draft(replace(workload, launcher=to)), replaying.without_recorded_costs(workload.steps)
    draft.kernels = {name: replace(kernel, launch_cost=None) for name, kernel in workload.kernels.items()}
    draft.assume("the kernels stay as they are")
    draft.concerns(work_loops(steps) or launches_in(steps))
    if calls := frameworks.library_calls(workload, steps):
        draft.check(f"{calls} can be made from {_WHERE[to]}", False)
    if to == "cuda":
        _check_compiled(draft, profile)
    elif workload.launcher == "numba":
        draft.kernels = {name: _flattened(kernel) for name, kernel in draft.kernels.items()}
        most = max((draft.kernels[name].arguments.scalars for name in workload.launched()), default=0)
        draft.assume(f"each array is passed as Numba's parameters for it, up to {most:,} a launch")
    # In a script that was watched, issuing is the launcher's own time for a sync, a memset or a graph.
    if to == "cuda" or workload.observed:
        steps = replaying.without_issuing(steps)
    draft.check("the same calls are made in the same order", True)
    return draft.outcome(f"make the same calls from {_WHERE[to]}", steps)


def _in_xlas_runtime(workload: Workload, to: str) -> Outcome:
    """Only XLA can launch its kernels, but it runs a `lax.while_loop` from compiled code."""
    if to != "cuda":
        raise NotPossible("only JAX can launch the kernels that XLA compiles")
    require_loops(workload)
    draft, loops = Draft(replace(workload, launcher=to)), work_loops(workload.steps)
    draft.kernels = {name: replace(kernel, launch_cost=None) for name, kernel in workload.kernels.items()}
    if found := arguments.changing(loops, "grid", "shape"):
        raise NotPossible(arguments.described(found))
    draft.concerns(loops)
    draft.check("JAX can trace the whole loop, with its test", False)
    draft.assume("XLA launches the same kernels, and reads the test back in every iteration")
    steps = replaying.without_issuing(replaying.without_recorded_costs(workload.steps))
    outcome = draft.outcome("write the loop as a lax.while_loop inside jax.jit", steps)
    return outcome._replace(compiled_share=1.0)


def _flattened(kernel: Kernel) -> Kernel:
    """Another library knows nothing of Numba's arrays, and so passes each of their parameters as a scalar."""
    given = kernel.arguments
    count = given.parameters or _PARAMETERS_AN_ARRAY * (given.arrays + given.foreign_arrays) + given.scalars
    return replace(kernel, arguments=Arguments(scalars=count, parameters=given.parameters))


def _check_compiled(draft: Draft, profile: Profile) -> None:
    """A compiled loop launches from packed arguments, and has no Python between its calls."""
    loops = work_loops(draft.workload.steps)
    outermost = [step for step in draft.workload.steps if step in loops]
    if found := arguments.changing(outermost, "counter", "computed", "readback", "grid", "shape", "new"):
        legal_form = f"let the compiled loop set {arguments.arguments_of(found)} before each launch"
        draft.mend(_SAME_ARGUMENTS, arguments.described(found), legal_form)
    if swaps := arguments.changing(outermost, "swap"):
        draft.mend(
            _SAME_ARGUMENTS,
            arguments.described(swaps),
            "prepare the launches once for each order of the buffers",
        )
    is_known = arguments.changes_are_known(outermost or draft.workload.steps)
    if not (is_known and (found or swaps)):
        draft.check(_SAME_ARGUMENTS, is_known)
    own = ([one for one in loop.steps if isinstance(one, Host) and not one.allocates] for loop in loops)
    own_us = max(map(replaying.own_work_us, own), default=0)
    if own_us > profile["loop_test"]:
        draft.check(
            f"the host's own {show_time(own_us)} an iteration can be compiled too; its time is kept", False
        )


def _combined(search: Search) -> Iterator[Recipe]:
    yield (*search.prepared, "launcher:to=cuda")
    yield from with_fewer_waits(search, "launcher:to=cuda")
    if search.workload.launcher == "numba":
        yield (*search.prepared, "launcher:to=cupy")


LAUNCHER = Rewrite(
    "launcher",
    launcher,
    summary="make the calls from compiled code, or from another library",
    options={"to": one_of(*LAUNCHERS)},
    example="loops.native_launcher",
    alone=lambda search: [("launcher:to=cuda",)],
    combined=_combined,
    effort=4,
    keeps_kernels=True,
)
