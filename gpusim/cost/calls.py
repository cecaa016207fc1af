"""The time that calls of a device function spend on their stack frames, which lie in local memory."""

from gpusim.cost import memory
from gpusim.cost.instruction_supply import passes_through_code, smooth_max
from gpusim.cost.waves import Placement
from gpusim.profiles import Profile
from gpusim.units import parse_bytes
from gpusim.workload import Kernel


def stack_us(kernel: Kernel, placed: Placement, profile: Profile) -> float:
    """What one launch takes for them. Each call writes its frame through to L2, and waits to read it back.

    A kernel that gives no instruction count is taken to reach each call site once.
    """
    if not kernel.called or not kernel.called.stack:
        return 0.0
    calls = kernel.called.sites * (passes_through_code(kernel, profile) or 1)
    traffic_bytes = 2 * parse_bytes(kernel.called.stack) * kernel.blocks * kernel.threads_per_block
    waiting_us = placed.waves * profile["memory_latency"]
    moving_us = memory.reach_us(traffic_bytes, kernel.blocks, profile)
    return calls * smooth_max(waiting_us, moving_us, profile["memory_sharpness"])
