"""Counts and times the descendants of a kernel that launches from the device. children.cu is the device's side.

A copy of the kernel and of all that it links is built, in which each kernel reports its start and its end, and each
launch call goes through a function that counts it.
"""

import re
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver as bindings
from numba.cuda.cudadrv import driver
from numba.cuda.cudadrv.libs import get_cudalib

from calibration.recording.instrumenting.building import Capability, device_code, linked_ptx
from calibration.recording.instrumenting.device import Queue, checked
from calibration.recording.instrumenting.ptx import CannotWatch, with_calls_at_both_ends
from gpusim.importers.binaries import plain_name
from gpusim.importers.scripts.kernel_facts import ChildFacts, LaunchFacts

# As in children.cu.
_BROODS, _BROOD_WORDS, _LAST_GENERATION, _MOST_KERNELS = 256, 10, 30, 1024
_STREAMS = ("null", "fire-and-forget", "tail")
# Any child may have the largest block.
_MOST_REGISTERS = 64
# A kernel may have 48 KiB, of which the copy needs a little.
_MOST_SHARED_BYTES = 47 * 1024
_LAUNCH_CALLS = re.compile(r"__cudaCDP2(?=(?:GetParameterBufferV2|LaunchDeviceV2)(?:_param_\d)?\b)")
_OTHER_LAUNCH_CALLS = re.compile(r"(?:__cudaCDP2|\bcuda)(?:LaunchDevice|GetParameterBuffer)")
_SHARED_ARRAY = re.compile(r"\.shared\b[^;\[]*\.[a-z](\d+)\s+[\w$]+\[(\d+)\]")
_UNFOLLOWED = "it links the device runtime, and the accesses of its children cannot be followed"


@dataclass
class Counting:
    """The rewritten PTX modules, and the kernels in them, in the order of their numbers."""

    modules: list[str]
    kernels: list[str]
    capability: Capability

    def link(self, most_registers: int) -> Any:
        linker = driver._Linker(max_registers=min(most_registers, _MOST_REGISTERS), cc=self.capability)
        for module in [*self.modules, device_code("children.cu", self.capability)]:
            linker.add_ptx(module.encode())
        linker.add_file_guess_ext(get_cudalib("cudadevrt", static=True))
        return linker.complete()


def build_counting(kernel: Any, capability: Capability) -> Counting:
    """Raises CannotWatch where the copy might not do what the kernel does."""
    if kernel.cooperative:
        raise CannotWatch("it links the device runtime, and has a grid barrier")
    modules = [_LAUNCH_CALLS.sub("gpusim_", one) for one in linked_ptx(kernel.library, capability)]
    whole = "".join(modules)
    shared_bytes = sum(int(bits) // 8 * int(length) for bits, length in _SHARED_ARRAY.findall(whole))
    if re.search(r"\.extern\s+\.shared|%dynamic_smem_size", whole) or shared_bytes > _MOST_SHARED_BYTES:
        raise CannotWatch(
            "it links the device runtime, and uses the shared memory that counting children needs"
        )
    if _OTHER_LAUNCH_CALLS.search(whole):
        raise CannotWatch("it launches children in some other way than with <<<...>>>")
    kernels: list[str] = []
    modules = [with_calls_at_both_ends(one, kernels) for one in modules]
    if len(kernels) > _MOST_KERNELS:
        raise CannotWatch("it links the device runtime, and too many kernels to count their launches")
    return Counting(modules, kernels, capability)


class Census:
    """The counters of one launch."""

    def __init__(self, code: Counting, queue: Queue) -> None:
        self._kernels, self.buffer = code.kernels, queue.zeros(8 * _BROOD_WORDS * _BROODS)

    def facts(self, number: int, queue: Queue) -> LaunchFacts:
        _, *broods, rest = queue.download(self.buffer).reshape(_BROODS, _BROOD_WORDS).tolist()
        if any(rest):
            reason = (
                f"its children go on for more than {_LAST_GENERATION} generations, or are of too many kinds"
            )
            return LaunchFacts(number, unknown=reason)
        children = [
            ChildFacts(
                kernel=self._name(kernel),
                parent=self._name(parent) if generation > 1 else "",
                generation=generation,
                stream=_STREAMS[grids.index(max(grids))],
                grids=sum(grids),
                blocks=blocks,
                threads=threads,
                work_ns=work_ns,
            )
            for _, generation, parent, kernel, blocks, threads, work_ns, *grids in broods
            if blocks and sum(grids)
        ]
        limit = checked(bindings.cuCtxGetLimit(bindings.CUlimit.CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT))
        children.sort(key=lambda one: (one.generation, one.kernel, one.parent))
        return LaunchFacts(number, _UNFOLLOWED, children=tuple(children), pending_launch_limit=int(limit))

    def _name(self, kernel: int) -> str:
        """The kernels of `calibration.runtime.link_children` go by the names that they were declared with."""
        return re.sub(r"^launch_(\w+)_kernel$", r"\1", plain_name(self._kernels[kernel]))
