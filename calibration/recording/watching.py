"""The run under the profiler: the timeline, and for each call its place in the script and its arguments."""

import ast
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import FrameType
from typing import Any

from calibration.recording import turns
from calibration.recording.activity import load_cupti
from calibration.recording.api_calls import ANY_WORK, GRAPH_LAUNCHES, Announcer
from calibration.recording.budget import Budget
from calibration.recording.collect import profiled
from calibration.recording.importing import after_import, import_own
from calibration.recording.numba_calls import checksum, describe, magnitude, wrap_numba
from calibration.recording.stacks import Stacks
from gpusim.importers.scripts.observation import Argument, CallKind, NumbaKernel, Visit, Watch
from gpusim.importers.scripts.paths import Path
from gpusim.importers.scripts.source import Node

_OTHER_LAUNCHERS = ("cupy", "torch", "jax", "numba_cuda_mlir", "calibration.runtime")
_PLACE_OF_DATA = {"upload": 0, "write": 1, "assign": 2}


@contextmanager
def watch_script(most_visits: int | None) -> Iterator[Watch]:
    """The watch is complete after the block, even if that raised."""
    cupti = load_cupti()
    with profiled() as timeline:
        visits = _Visits(Watch(timeline), cupti.get_timestamp, most_visits)
        announcer = Announcer(cupti, visits.announced)
        try:
            announcer.listen_for(GRAPH_LAUNCHES)
            for launcher in _OTHER_LAUNCHERS:
                after_import(launcher, partial(announcer.listen_for, ANY_WORK))
            after_import("numba.cuda", visits.hook_numba)
            yield visits.watch
        finally:
            visits.close()
            visits.watch.announcing_ns = announcer.stop()


class _Thread(threading.local):
    visit: Visit | None = None
    kernel: Any = None
    shape: Hashable = None
    skipped_launches = 0


class _Visits:
    def __init__(self, watch: Watch, now_ns: Callable[[], int], most_visits: int | None) -> None:
        self.watch, self.now_ns, self.budget = watch, now_ns, Budget(most_visits)
        self.is_closed, self.lock = False, threading.RLock()
        self.stacks, self.thread = Stacks(), _Thread()
        self.argument_lists: dict[tuple[Argument, ...], int] = {(): 0}
        self.kernels: dict[Any, int] = {}
        self.main_thread = threading.get_ident()

    def hook_numba(self) -> None:
        from numba.cuda.dispatcher import _Kernel

        wrap_numba(self.around)
        launch, thread = _Kernel.launch, self.thread

        def noted(
            kernel: Any, args: Any, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0
        ) -> None:
            thread.kernel, thread.shape = kernel, (griddim, blockdim, sharedmem)
            launch(kernel, args, griddim, blockdim, stream, sharedmem)

        _Kernel.launch = noted

    def around(
        self, kind: CallKind, call: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        thread, now_ns = self.thread, self.now_ns
        if thread.visit or self.is_closed:
            if thread.visit and (thread.visit.kind, kind) == ("upload", "write"):
                thread.visit.copy_start_ns = now_ns()
            return call(*args, **options)
        entered_ns, caller = now_ns(), sys._getframe(2)
        frames = self.stacks.own_frames(caller)
        visit = Visit(kind, 0, threading.get_ident(), -1, caller in frames[-1:], entered_ns)
        _, is_watched = self._place(visit, frames)
        thread.visit, thread.kernel = visit, None
        visit.start_ns = now_ns()
        try:
            result = call(*args, **options)
            visit.end_ns = now_ns()
        finally:
            thread.visit = None
        if kind == "launch" and thread.kernel is None:
            return result
        rest = None
        if kind == "launch":
            visit.kernel, rest = self.kernels.setdefault(thread.kernel, len(self.kernels)), thread.shape
            thread.skipped_launches += not is_watched
        elif kind == "read" and is_watched and not hasattr(result, "gpu_data"):
            visit.value = magnitude(result)
        elif kind in _PLACE_OF_DATA:
            visit.value = rest = checksum(args[_PLACE_OF_DATA[kind] :][:1])
        arguments = tuple(map(describe, _worth_describing(kind, args, options, result)))
        self.budget.count((kind, visit.stack, visit.kernel), is_watched, arguments, rest)
        if is_watched:
            self._add(visit, arguments)
        return result

    def announced(self) -> None:
        if self.thread.visit or self.is_closed:
            return
        entered_ns, thread = self.now_ns(), threading.get_ident()
        frames = self.stacks.own_frames(sys._getframe())
        if not frames:  # A framework's own thread, such as autograd's, works for the script's main one.
            thread = self.main_thread
            frames = self.stacks.own_frames(sys._current_frames()[thread])
        visit = Visit("api", 0, thread, -1, False, entered_ns, entered_ns, entered_ns)
        path, is_watched = self._place(visit, frames)
        self.budget.count(("api", visit.stack, -1), is_watched)
        if is_watched:
            self._add(visit, _numbers_in(path.position.node, frames[-1]) if path else ())

    def _place(self, visit: Visit, frames: list[FrameType]) -> tuple[Path | None, bool]:
        """Fills in where the script is. Returns that, and whether the call is to be recorded."""
        with self.lock:
            visit.stack, path = self.stacks.locate(frames)
            if is_watched := self.budget.admits(path):
                visit.turned = self.stacks.turned(frames, path, visit.thread)
        return path, is_watched

    def _add(self, visit: Visit, arguments: tuple[Argument, ...]) -> None:
        visit.arguments = self.argument_lists.setdefault(arguments, len(self.argument_lists))
        visit.skipped_launches, self.thread.skipped_launches = self.thread.skipped_launches, 0
        self.watch.visits.append(visit)
        turns.wait()
        visit.resumed_ns = self.now_ns()

    def close(self) -> None:
        self.is_closed, watch = True, self.watch
        watch.ended_ns = self.now_ns()
        watch.cut_short, watch.unwatched = bool(self.budget.pauses), self.budget.unwatched()
        self.stacks.add_neighbours()
        watch.sources, watch.stacks = self.stacks.sources, self.stacks.stacks
        watch.argument_lists, watch.kernels = (
            list(self.argument_lists),
            list(map(_numba_kernel, self.kernels)),
        )


def _worth_describing(
    kind: CallKind, args: tuple[Any, ...], options: dict[str, Any], result: Any
) -> tuple[Any, ...]:
    """A launch's arguments; else the array concerned, and then what is assigned to it or copied from the card."""
    if kind == "launch":
        return args[1:]
    if kind in ("upload", "allocate", "share"):
        return (result,)
    if kind == "write":
        source = args[1] if len(args) > 1 else options.get("ary")
        return (args[0], source) if hasattr(source, "gpu_data") else args[:1]
    return args[:3] if kind == "assign" else args[:1] if kind == "read" else ()


@cache
def _variables(node: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(one.id for one in ast.walk(node) if isinstance(one, ast.Name)))


def _numbers_in(node: Node, frame: FrameType) -> tuple[Argument, ...]:
    """A framework's arguments cannot be seen, but the plain numbers in the script's expression can."""
    variables = frame.f_locals
    values = ((name, variables.get(name)) for name in _variables(node))
    return tuple(
        Argument("number", describe(value).value, name=name)
        for name, value in values
        if isinstance(value, int | float)
    )


def _numba_kernel(kernel: Any) -> NumbaKernel:
    try:
        compiled = import_own("calibration.recording.instrumenting.compiled").compiled_facts(kernel)
    except (
        Exception
    ):  # This reads the compiler's insides, and a study without code sizes is still worth having.
        compiled = None
    name = getattr(getattr(kernel, "py_func", None), "__name__", "")
    return NumbaKernel(name, kernel.entry_name, compiled, bool(kernel.debug))
