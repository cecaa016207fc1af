"""How fast an SM gets and issues instructions: through two caches, then L2, then global memory."""

from gpusim.profiles import Profile
from gpusim.units import parse_bytes
from gpusim.workload import Kernel

LEVELS = {
    "first instruction cache": "icache_l1_size",
    "second instruction cache": "icache_l15_size",
    "L2": "l2_size",
}


def _miss_share(size_bytes: float, level: str, profile: Profile) -> float:
    return min(1.0, max(0.0, (size_bytes / profile[level] - 1) / profile["icache_overflow"]))


def supply_cycles(code_bytes: float, profile: Profile, data_bytes: float = 0) -> float:
    """Cycles for each instruction that straight-line code of this size takes to arrive, prefetch included."""
    cycles = 0.0
    for size_bytes, level, beyond in (
        (code_bytes, "icache_l1_size", "icache_l15_cycles"),
        (code_bytes, "icache_l15_size", "icache_l2_cycles"),
        (code_bytes + data_bytes, "l2_size", "icache_memory_cycles"),
    ):
        missed = _miss_share(size_bytes, level, profile)
        if not missed:
            break
        cycles += missed * (profile[beyond] - cycles)
    return cycles


def passes_through_code(kernel: Kernel, profile: Profile) -> float:
    """How often a thread runs through the kernel's code, with a called function once for each site."""
    card, pass_bytes = profile.numbers, float(parse_bytes(kernel.code_size))
    if kernel.called:
        sites, size_bytes = kernel.called.sites, parse_bytes(kernel.called.size)
        pass_bytes = max(0, pass_bytes - size_bytes - sites * card["call_site_size"]) + sites * size_bytes
    return kernel.instructions * card["instruction_size"] / pass_bytes if pass_bytes else 0


def thread_cycles(kernel: Kernel, warps: int, hot_bytes: float, profile: Profile) -> tuple[float, float]:
    """Two bounds on a thread's cycles, with `warps` warps on its scheduler and `hot_bytes` of code in use.

    The first is for the warps to run the kernel's instructions, and the second for those instructions to arrive.
    """
    card, instructions = profile.numbers, kernel.instructions
    passes = passes_through_code(kernel, profile)
    calls = passes * kernel.called.sites if kernel.called else 0
    branches = max(kernel.branches, passes - 1)
    if card["clause_size"]:
        branches = max(branches, instructions / card["clause_size"])

    missed = _miss_share(hot_bytes, "icache_l1_size", profile)
    issue_cycles = card["issue_cycles"] + missed * max(0, card["issue_cycles_missing"] - card["issue_cycles"])
    busy = instructions * issue_cycles + calls * card["call_issue_cycles"]
    busy += kernel.fetches * card["fetch_issue_cycles"]
    stalled = kernel.fetches * card["fetch_cycles"] + branches * card["branch_cycles"]
    stalled += calls * card["call_cycles"]
    # The other warps issue while this one is stalled.
    running = busy + smooth_max((warps - 1) * busy, stalled, card["hiding_sharpness"])

    # The warps share each fetch, so many of them wait no longer for their code than one does.
    return running, instructions * supply_cycles(hot_bytes, profile) + stalled / warps


def smooth_max(one: float, other: float, sharpness: float) -> float:
    larger = max(one, other)
    return float(larger and larger * (1 + (min(one, other) / larger) ** sharpness) ** (1 / sharpness))


def refetch_us(
    code_bytes: float,
    between_bytes: float,
    warps: int,
    profile: Profile,
    data_bytes: float = 0,
    launched: bool = False,
) -> float:
    """The extra time of a first pass through `code_bytes` of code that is no longer all in the caches.

    Since its last run, `between_bytes` of other code and `data_bytes` of data have been through them. A kernel that
    is `launched`, unlike a stage, has the start of its code prefetched.
    """
    warm = max(supply_cycles(code_bytes, profile), warps * profile["issue_cycles"])
    cold = supply_cycles(code_bytes + between_bytes, profile, data_bytes)
    ahead_bytes = min(code_bytes, profile["icache_prefetch_size"]) if launched else 0
    extra = max(0.0, cold - warm) * (code_bytes - ahead_bytes)
    extra += max(0.0, min(cold, profile["icache_l15_cycles"]) - warm) * ahead_bytes
    return extra / profile["instruction_size"] / profile["clock"]
