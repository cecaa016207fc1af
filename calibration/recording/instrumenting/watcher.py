"""Runs launches of Numba kernels in instrumented form, within bounds on memory and time."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cuda.bindings import driver as bindings
from cuda.core import LaunchConfig, launch
from numba import cuda
from numba.cuda._compat import CUDA_CORE_GE_1_0
from numba.cuda.cudadrv import driver
from numba.cuda.dispatcher import _Kernel

from calibration.recording.instrumenting.arguments import Prepared, prepare
from calibration.recording.instrumenting.building import (
    Instrumented,
    build,
    device_code,
    links_device_runtime,
)
from calibration.recording.instrumenting.children import Census, Counting, build_counting
from calibration.recording.instrumenting.counters import Counters
from calibration.recording.instrumenting.device import Queue, checked
from calibration.recording.instrumenting.ptx import WARP_THREADS, CannotWatch
from calibration.recording.instrumenting.shadows import History, Marking, plan_shadows
from gpusim.errors import shorten
from gpusim.importers.scripts.kernel_facts import LaunchFacts

# One launch may use this much of the memory and of the time, so that a window of launches fits.
_MEMORY_SHARE, _TIME_SHARE = 1 / 16, 1 / 20
_LEAST_SLOWDOWN = 5
_PTX_LINES_BUILT_A_SECOND = 1500
_MOST_THREADS = 2**31 - 2  # a mark has 31 bits for the thread
_MOST_REGISTERS = 255
_COOPERATIVE = "is_cooperative" if CUDA_CORE_GE_1_0 else "cooperative_launch"


class Watcher:
    """Makes launches in place of Numba, and says what each did.

    It takes at most `most_bytes` of the card's memory, and at most half of what is free. Once it has spent `most_s`,
    compiling included, launches are plain. `plain_launch` is `_Kernel.launch` as it was when this module was imported.
    """

    def __init__(
        self,
        most_bytes: int = 4 * 2**30,
        most_s: float = 10.0,
        plain_launch: Callable[..., None] = _Kernel.launch,
    ) -> None:
        self.most_bytes, self.most_s, self.spent_s = most_bytes, most_s, 0.0
        self._plain_launch = plain_launch
        self._histories: dict[int, History] = defaultdict(History)
        self._built: dict[Any, Instrumented | Counting | str] = {}
        self._modules: dict[tuple[Any, int], Any] = {}
        self._context: Any = None
        self._tally: Any = None
        self._lock = threading.RLock()

    @property
    def _history(self) -> History:
        """Only the launches of one of the host's threads come in a known order."""
        return self._histories[threading.get_ident()]

    @property
    def held_bytes(self) -> int:
        """The card's memory that holds the marks of earlier launches."""
        return sum(history.size_bytes for history in self._histories.values())

    def forget(self) -> None:
        """Drops the marks of this thread's launches so far, and frees their memory."""
        with self._lock:
            self._histories.pop(threading.get_ident(), None)

    def launch(
        self,
        kernel: Any,
        args: Sequence[Any],
        griddim: tuple[int, ...],
        blockdim: tuple[int, ...],
        stream: Any,
        sharedmem: int,
        number: int,
        plain_s: float | None = None,
    ) -> LaunchFacts:
        """Runs a kernel once, given the arguments of `_Kernel.launch`, and waits for it if it is watched.

        With `plain_s`, its usual duration, a kernel that is too long for the time that is left runs plainly.
        """
        stream = driver._to_core_stream(stream)
        with self._lock:
            start_s = time.perf_counter()
            try:
                queue = Queue(stream)
                self._require_time_and_place(queue, math.prod(griddim) * math.prod(blockdim), plain_s or 0)
                prepared, read_facts = self._start(kernel, args, griddim, blockdim, sharedmem, number, queue)
            except (
                Exception
            ) as error:  # The kernel has not run. If the script is at fault, Numba now tells it so.
                self.spent_s += time.perf_counter() - start_s
                facts = LaunchFacts(number, unknown=_reason(error))
            else:
                facts = _finish(number, prepared, read_facts)
                self.spent_s += time.perf_counter() - start_s
                return facts
        self._plain_launch(kernel, args, griddim, blockdim, stream, sharedmem)
        return facts

    def _require_time_and_place(self, queue: Queue, threads: int, plain_s: float) -> None:
        if self.spent_s >= self.most_s:
            raise CannotWatch("the time for watching kernels was spent")
        if self.spent_s + plain_s * _LEAST_SLOWDOWN > self.most_s:
            raise CannotWatch("it runs too long to be watched in the time that was left")
        if threads > _MOST_THREADS:
            raise CannotWatch("it has too many threads")
        if queue.is_capturing():
            raise CannotWatch("its stream is being captured into a graph")
        self._context = self._context or cuda.current_context()
        if cuda.current_context() is not self._context:
            raise CannotWatch("it runs on another card than the first launch that was watched")

    def _start(
        self,
        kernel: Any,
        args: Sequence[Any],
        grid: tuple[int, ...],
        block: tuple[int, ...],
        shared_bytes: int,
        number: int,
        queue: Queue,
    ) -> tuple[Prepared, Callable[[], LaunchFacts]]:
        """Launches the instrumented kernel, as its last step."""
        blocks, threads = math.prod(grid), math.prod(block)
        code, module = self._load(kernel, self._register_limit(blocks if kernel.cooperative else 1, threads))
        prepared = prepare(kernel, args, queue.stream)
        function, start = (module.get_function(name) for name in (kernel.entry_name, "gpusim_start"))
        if isinstance(code, Counting):
            census = Census(code, queue)
            queue.launch(start, 1, 1, census.buffer.address)
            queue.launch(function, grid, block, *prepared.flat)
            return prepared, partial(census.facts, number, queue)

        most_bytes = min(self.most_bytes, (checked(bindings.cuMemGetInfo()) + self.held_bytes) // 2)
        share_bytes = max(int(most_bytes * _MEMORY_SHARE), 1)
        others_bytes = self.held_bytes - self._history.size_bytes
        self._history.make_room(most_bytes - others_bytes - 2 * share_bytes)
        marking = Marking(number, threads, plan_shadows(prepared.spans, share_bytes), queue)
        positions = [shadow.span.position for shadow in marking.shadows]
        counters = Counters(code, blocks, threads, positions, share_bytes, queue)

        flags, allowed_ns = marking.table.address, int(min(self.most_s * _TIME_SHARE, 1e6) * 1e9)
        watch = flags + 8, len(marking.shadows), flags, allowed_ns, *counters.arguments()
        queue.launch(start, 1, 1, *watch)
        shape = LaunchConfig(
            grid=grid, block=block, shmem_size=shared_bytes, **{_COOPERATIVE: kernel.cooperative}
        )
        launch(queue.stream, shape, function.kernel, *prepared.flat)
        return prepared, partial(self._facts, marking, counters, queue)

    def _facts(self, marking: Marking, counters: Counters, queue: Queue) -> LaunchFacts:
        arrays = marking.finish(self._tally, queue)
        needs, since = self._history.add(marking, self._tally, queue)
        facts = LaunchFacts(marking.number, None, arrays, needs, since, marking.outside, marking.sampled)
        return counters.added_to(facts, queue)

    def _register_limit(self, resident_blocks: int, block_threads: int) -> int:
        """The most registers a thread may have if this many blocks are to be on the card at once."""
        device = self._context.device
        warps = -(-resident_blocks // device.MULTIPROCESSOR_COUNT) * -(-block_threads // WARP_THREADS)
        # An SM's registers are in four parts, each for whole warps, and a thread gets them in eights.
        registers = device.MAX_REGISTERS_PER_BLOCK // 4 // (-(-warps // 4) * WARP_THREADS)
        return int(min(registers // 8 * 8, _MOST_REGISTERS))

    def _load(self, kernel: Any, most_registers: int) -> tuple[Instrumented | Counting, Any]:
        capability = kernel.library._ensure_cc(None)
        try:
            if kernel not in self._built:
                lines = kernel.library.get_asm_str(capability).count("\n")
                if self.spent_s + lines / _PTX_LINES_BUILT_A_SECOND > self.most_s:
                    raise CannotWatch("it is too large to be compiled again in the time that was left")
                if kernel.debug:
                    raise CannotWatch("it is compiled with debug=True")
                self._built[kernel] = (build_counting if links_device_runtime(kernel) else build)(
                    kernel, capability
                )
            if isinstance(code := self._built[kernel], str):
                raise CannotWatch(code)
            if (kernel, most_registers) not in self._modules:
                self._modules[kernel, most_registers] = self._context.create_module_image(
                    code.link(most_registers)
                )
        except Exception as error:
            self._built[kernel] = _reason(error)
            raise
        if self._tally is None:
            linker = driver._Linker(cc=capability)
            linker.add_ptx(device_code("tally.cu", capability).encode())
            self._tally = self._context.create_module_image(linker.complete())
        return code, self._modules[kernel, most_registers]


def _finish(number: int, prepared: Prepared, read_facts: Callable[[], LaunchFacts]) -> LaunchFacts:
    for copy_back in prepared.copies_back:
        copy_back()
    try:
        return read_facts()
    except Exception as error:
        # A kernel's own fault stays with the context, and the script meets it as usual.
        return LaunchFacts(number, unknown=_reason(error))


def _reason(error: Exception) -> str:
    if isinstance(error, CannotWatch):
        return str(error)
    return (
        f"its instrumented form failed: {shorten(' '.join(str(error).split()) or type(error).__name__, 200)}"
    )
