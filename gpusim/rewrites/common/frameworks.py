"""What is special about the kernels of PyTorch, CuPy and JAX, and what their users call each rewrite."""

from collections.abc import Callable, Sequence

from gpusim.importers.traces import names
from gpusim.rewrites.common.structure import Steps, launches_in
from gpusim.rewrites.common.words import lines, listed
from gpusim.workload import Launch, Workload
from gpusim.workload.steps import launch_counts

FRAMEWORKS = {"torch": "PyTorch", "cupy": "CuPy", "jax": "JAX"}
# XLA runs a while_loop in its own compiled runtime, which still reads the test back in every iteration.
_WORDS = {
    "torch": {"fuse": "torch.compile", "graph": "torch.cuda.graph"},
    "cupy": {"fuse": "cupy.fuse", "graph": "Stream.begin_capture"},
    "jax": {"graph": "jax.jit", "launcher": "jax.jit with lax.while_loop"},
}
# What a graph asks of the program, after the capture itself.
_CAPTURING = {
    "torch": "with its inputs and state in fixed tensors that copy_ updates",
    "cupy": "in a stream that you create, with a memory pool of its own and its state updated in place",
}
_COMPILED_WITH_GRAPHS = 'torch.compile(mode="reduce-overhead")'


def how_to_capture(workload: Workload) -> str:
    return _CAPTURING.get(workload.launcher, "in a stream that you create, not the default one")


def is_trace(workload: Workload) -> bool:
    """A trace shows the calls, but not what the host does with its data between them."""
    return workload.profiled and not workload.observed


def _has_only_names(workload: Workload, name: str) -> bool:
    """A trace that an earlier release saved holds no facts, but its library kernels' names still tell."""
    return is_trace(workload) and workload.kernels[name].library


def is_elementwise(workload: Workload, name: str) -> bool:
    by_name = _has_only_names(workload, name) and names.ELEMENTWISE.search(name)
    return workload.kernels[name].elementwise or bool(by_name)


def blocker(workload: Workload, launch: Launch) -> str:
    """Why a launch cannot be captured, if it cannot."""
    if launch.blocker or not _has_only_names(workload, launch.kernel):
        return launch.blocker
    return names.blocker(launch.kernel, workload.launcher, library=True)


def _share(workload: Workload, counts_in: Callable[[str], bool]) -> float:
    counts = launch_counts(workload.steps)
    return sum(times for (name, _), times in counts.items() if counts_in(name)) / max(1, counts.total())


def operator_share(workload: Workload) -> float:
    """The share of the launches that only the framework can make. PyTorch also sets up its calls to libraries."""
    if workload.launcher == "torch":
        return _share(workload, lambda name: workload.kernels[name].library)
    return _share(workload, lambda name: is_elementwise(workload, name))


def library_calls(workload: Workload, steps: Steps) -> str:
    """The calls that launch a library's kernels, in words; empty if there are none.

    A framework's elementwise operators do nothing but launch their kernel, and are left out.
    """
    launches = [
        launch
        for launch in dict.fromkeys(launches_in(steps))
        if workload.whole(launch.kernel).library and not is_elementwise(workload, launch.kernel)
    ]
    if places := [launch.at for launch in launches if launch.at]:
        return f"the library calls at {lines(places)}"
    return f"the library calls behind {listed(one.kernel for one in launches)}" if launches else ""


def written_as(launcher: str, rewrites: Sequence[str], is_compiled: bool, calls_matter: bool = False) -> str:
    """Rewrites in the words of the program's framework; empty if it has none for any of them.

    Where the `calls_matter` that mode="reduce-overhead" would keep, the graph must be captured by hand.
    """
    words = {name: word for name, word in _WORDS.get(launcher, {}).items() if is_compiled or name != "fuse"}
    parts = []
    for text in rewrites:
        name, _, options = (part.strip() for part in text.partition(":"))
        word = words.get(name.lower(), "")
        parts.append(f"{word} ({options})" if word and options and name == "graph" else word or text)
    if is_compiled and not calls_matter and parts[-2:] == ["torch.compile", "torch.cuda.graph"]:
        parts[-2:] = [_COMPILED_WITH_GRAPHS]
    return " + ".join(parts) if parts != list(rewrites) else ""
