"""The run in which chosen launches of Numba kernels are instrumented. No time is taken from it."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from calibration.recording.importing import after_import, import_own
from calibration.recording.numba_calls import wrap_numba
from gpusim.importers.scripts.kernel_facts import LaunchFacts
from gpusim.importers.scripts.observation import LAUNCHES_A_THREAD, CallKind
from gpusim.importers.scripts.sampling import Wanted


class _Thread(threading.local):
    kind: CallKind | None = None


@dataclass
class _Count:
    """The number of the last launch, and of the last one that was instrumented."""

    last: int
    instrumented: int | None = None


def probe_script(wanted: Mapping[int, Wanted], most_s: float, by_thread: bool) -> list[LaunchFacts]:
    """The list grows as the script runs. Launches are numbered as under the profiler."""
    facts: list[LaunchFacts] = []
    thread = _Thread()

    def around(
        kind: CallKind, call: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        outer, thread.kind = thread.kind, thread.kind or kind
        try:
            return call(*args, **options)
        finally:
            thread.kind = outer

    def hook_numba() -> None:
        from numba.cuda.dispatcher import _Kernel

        plain, counts = _Kernel.launch, dict[int, _Count]()
        watcher = import_own("calibration.recording.instrumenting.watcher").Watcher(most_s=most_s)

        def launch(
            kernel: Any, args: Any, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0
        ) -> None:
            one = None
            if thread.kind == "launch":
                first = _Count(len(counts) * LAUNCHES_A_THREAD - 1)
                count = counts.setdefault(threading.get_ident() if by_thread else 0, first)
                count.last = number = count.last + 1
                one = wanted.get(number)
            if one is None or one.name != kernel.py_func.__name__:
                plain(kernel, args, griddim, blockdim, stream, sharedmem)
                return
            if count.instrumented != number - 1:
                watcher.forget()
            count.instrumented = number
            facts.append(
                watcher.launch(kernel, args, griddim, blockdim, stream, sharedmem, number, one.duration_s)
            )
            if number + 1 not in wanted:
                watcher.forget()

        wrap_numba(around)
        _Kernel.launch = launch

    after_import("numba.cuda", hook_numba)
    return facts
