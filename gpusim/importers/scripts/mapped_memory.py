"""Managed and mapped memory, which the host can read and write with no call to CUDA."""

import ast
import re

from gpusim.importers.scripts.events import Events
from gpusim.importers.scripts.host_use import HostUse
from gpusim.importers.scripts.observation import Watch
from gpusim.importers.scripts.source import Code

_MAPPING_CALL = re.compile(r"AllocManaged|MallocManaged|HostGetDevicePointer")
_PINNING_CALL = re.compile(r"HostAlloc|AllocHost|MallocHost|HostRegister")
# These make no such call. A kernel can also reach any pinned memory, once it is given the address.
_MAPPING_WORD = re.compile(r"__managed__|malloc_system|CUPY_ENABLE_UMP")
_PINNING_WORD = re.compile(r"pin_memory|pinned|hostAlloc|hostRegister|HostRegister")
_ADDRESS_WORD = re.compile(r"\.ptr\b|data_ptr|\.ctypes|_array_interface__|UnownedMemory|triton")


def host_may_use_mapped(watch: Watch, events: Events, host_use: HostUse) -> bool:
    """Whether the studied part may use such memory on the host. Only Numba's arrays can be shown to be left alone."""
    made = [event for event in events.all if event.visit.kind == "share"]
    for event in made:
        names = _names_for(event.path.position.node, host_use.code) if event.visit.direct else []
        if not names or any(map(host_use.is_used_by_host, names)):
            return True
    text = "\n".join(source.text for source in watch.sources)
    names_of_calls = {
        call.name
        for call in watch.timeline.calls
        if _MAPPING_CALL.search(call.name) or _PINNING_CALL.search(call.name)
        if not any(event.visit.start_ns <= call.start_ns <= event.visit.end_ns for event in made)
    }
    if events.launcher != "jax" and any(map(_MAPPING_CALL.search, names_of_calls)):  # XLA maps some itself.
        return True
    calling = {place.file for stack in watch.stacks for place in stack}
    takes_address = any(
        _ADDRESS_WORD.search(source.text) and (file in calling or _PINNING_WORD.search(source.text))
        for file, source in enumerate(watch.sources)
    )
    gives_address = names_of_calls and _PINNING_WORD.search(text) and takes_address
    return bool(gives_address or _MAPPING_WORD.search(text))


def _names_for(call: ast.AST, code: Code) -> list[ast.expr]:
    """What a new array is assigned to. Empty if the source does anything else with it."""
    parent = code.parent(call)
    targets = parent.targets if isinstance(parent, ast.Assign) else []
    return targets if all(isinstance(one, ast.Name | ast.Attribute) for one in targets) else []
