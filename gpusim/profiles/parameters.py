"""Every quantity that the model takes from a profile.

A default is a round guess for a recent card. It is where the fit starts, and what a profile that does not
list the parameter assumes, with a wide spread.
"""

from dataclasses import dataclass

KIB, MIB = 2**10, 2**20


@dataclass(frozen=True)
class Parameter:
    name: str
    default: float
    unit: str
    meaning: str
    group: str
    lowest: float = 0.0
    highest: float = 1e12

    @property
    def exact(self) -> bool:
        """Limits and sizes are never drawn at random."""
        return self.group in ("limit", "error")


_Row = tuple[str, float, str, str]
_LIMITS: list[_Row] = [
    ("sm_count", 100, "", "streaming multiprocessors (SMs)"),
    ("warp_size", 32, "", "threads in a warp or wavefront"),
    ("schedulers_per_sm", 4, "", "warp schedulers in an SM, each with its part of the register file"),
    ("max_threads_per_block", 1024, "", "largest block"),
    ("max_grid_x", 2**31 - 1, "", "most blocks along a grid's first dimension"),
    ("max_grid_yz", 65535, "", "most blocks along its other dimensions"),
    ("max_block_z", 64, "", "most threads along a block's third dimension"),
    ("max_warps_per_sm", 64, "", "warps resident on an SM"),
    ("max_blocks_per_sm", 32, "", "blocks resident on an SM"),
    ("registers_per_sm", 65536, "", "registers in an SM"),
    ("max_registers_per_thread", 255, "", "most registers for one thread"),
    ("typical_registers", 32, "", "registers of a kernel that states none"),
    ("register_unit", 256, "", "registers are handed out in multiples of this"),
    ("register_check_partitions", 4, "", "a block must also fit a register file in this many parts"),
    ("shared_memory_per_sm", 96 * KIB, "B", "shared memory in an SM"),
    ("shared_memory_per_block", 96 * KIB, "B", "most shared memory for one block"),
    ("shared_memory_unit", 128, "B", "shared memory is handed out in multiples of this"),
    ("max_grids", 128, "", "grids that can run at once"),
    ("hardware_queues", 8, "", "hardware queues that the streams share"),
    ("launch_queue_depth", 1024, "", "commands that a hardware queue holds before the host blocks"),
    ("copy_engines", 2, "", "copy engines; with one, the two directions take turns"),
    ("pending_launch_limit", 2048, "", "device launches that may be pending, unless the program raises it"),
    (
        "staged_copy_size",
        64 * KIB,
        "B",
        "largest pageable copy to the card that does not wait for its stream",
    ),
    ("inline_copy_size", KIB, "B", "largest copy to the card that needs no copy engine"),
    ("l2_size", 32 * MIB, "B", "L2 cache, shared by data and code"),
    ("instruction_size", 16, "B", "bytes in an instruction"),
    ("empty_code_size", 256, "B", "machine code of a kernel that does nothing"),
    ("icache_l1_size", 32 * KIB, "B", "code that fits the first instruction cache"),
    ("icache_l15_size", 128 * KIB, "B", "code that fits the second instruction cache, the last before L2"),
]
_OPTIONAL_LIMITS: list[_Row] = [
    ("numba_barrier_registers", 18, "", "registers that a loop around Numba's grid.sync() adds to a kernel"),
    (
        "child_warps_per_sm",
        0,
        "",
        "if not 0, a device launch sets aside shared memory for only this many warps on an SM",
    ),
    ("registers_per_block", 0, "", "if not 0, the most registers for one block"),
    ("shared_memory_reserved", 0, "B", "shared memory that the system takes from each block"),
    (
        "register_block_warps",
        0,
        "",
        "if not 0, registers go to whole blocks, in multiples of this many warps",
    ),
    (
        "clause_size",
        0,
        "",
        "if not 0, the most instructions in a clause (AMD); every clause ends in a switch",
    ),
]
_HOST: list[_Row] = [
    ("launch_call", 4, "us", "the driver's part of a launch call"),
    ("dependent_call", 4, "us", "the same under programmatic dependent launch"),
    ("copy_call", 2, "us", "the driver's part of a copy call"),
    ("device_copy_call", 4, "us", "the driver's part of a call that copies within the card"),
    ("memset_call", 2, "us", "the driver's part of a memset call"),
    ("event_call", 0.5, "us", "the driver's part of recording or waiting for an event"),
    ("sync_call", 0.5, "us", "the driver's part of a sync that need not wait"),
    ("device_sync_call", 1, "us", "what it adds to that if the sync is for the whole device"),
    ("graph_call", 2, "us", "the driver's part of a graph launch"),
    ("graph_call_per_node", 0.005, "us", "what each node adds to that"),
    ("pageable_call", 2, "us", "what pageable memory adds to a copy call"),
    ("graph_build", 50, "us", "one-off: instantiating a graph and launching it for the first time"),
    ("graph_build_per_node", 10, "us", "one-off: what each node adds to that"),
]
_LAUNCHER_COSTS = {
    "launch": "a launch",
    "array": "each array argument",
    "scalar": "each scalar argument",
    "upload": "a copy to or within the card",
    "copy": "a copy to the host, or a memset",
    "sync": "a sync",
    "device_sync": "that, if it is for the whole device",
    "wake": "a sync, after its wait has ended",
    "device_wake": "that, if it was for the whole device",
    "event": "an event call",
    "graph": "a graph launch",
}
_LAUNCHER_DEFAULTS_US = {
    "numba": (12, 5, 2, 40, 12, 2, 1, 1, 1, 2, 1),
    "cupy": (2, 0.3, 0.3, 3, 3, 1, 0.5, 0.5, 0.5, 1, 1),
    "torch": (4, 0.3, 0.3, 5, 5, 2, 2, 1, 1, 2, 2),
}
_HOST += [
    (f"{launcher}_{cost}", default_us, "us", f"what {launcher} adds to {what}")
    for launcher, defaults_us in _LAUNCHER_DEFAULTS_US.items()
    for (cost, what), default_us in zip(_LAUNCHER_COSTS.items(), defaults_us, strict=True)
]
_HOST += [
    ("numba_host_array", 80, "us", "copying a small host array in and out around a Numba launch"),
    ("numba_mixing", 5, "us", "what a copy among launches adds in Numba, beyond the two alone"),
    ("numba_foreign_array", 30, "us", "converting another library's array for a Numba launch"),
]
_LINK: list[_Row] = [
    ("launch_latency", 2.5, "us", "from the end of a call until an idle card starts on it (driver and PCIe)"),
    ("sync_latency", 2.5, "us", "from the end of the card's work until a waiting host knows"),
    ("h2d_setup", 1, "us", "fixed part of a copy to the card"),
    ("d2h_setup", 1, "us", "fixed part of a copy to the host"),
    ("inline_handover", 1, "us", "before a copy to the card that is small enough to need no copy engine"),
    ("copy_handover", 5, "us", "from a kernel to a copy behind it, whose engine looks for work now and then"),
    (
        "handover_window",
        1.5,
        "us",
        "a copy that arrives this long after the kernel has ended does not pay that",
    ),
    ("kernel_handover", 2, "us", "from a copy to a kernel in the same stream"),
    ("copy_gap", 1, "us", "between two copies in the same stream"),
    ("h2d_bandwidth", 25, "GB/s", "pinned copies to the card"),
    ("d2h_bandwidth", 25, "GB/s", "pinned copies to the host"),
    ("duplex_bandwidth", 40, "GB/s", "both directions together"),
    ("pageable_h2d_bandwidth", 10, "GB/s", "copies from pageable memory"),
    ("pageable_d2h_bandwidth", 10, "GB/s", "copies to pageable memory"),
]
_CARD: list[_Row] = [
    ("clock", 1500, "MHz", "SM clock under load"),
    ("empty_kernel", 1, "us", "an empty kernel's duration, as a profiler shows it"),
    (
        "profiled_excess",
        0.2,
        "us",
        "how much longer than it is a profiler shows a kernel that fills the card",
    ),
    ("profiled_block", 0.07, "us", "how much longer each block holds its place under a profiler"),
    ("kernel_gap", 1, "us", "between two queued kernels of one stream"),
    ("event_gap", 0.1, "us", "what waiting for another stream's event adds to that"),
    ("dependent_kernel", 0.7, "us", "an empty kernel's turn under programmatic dependent launch"),
    ("dependent_block", 0.001, "us", "least time for each block under it, since blocks report one by one"),
    ("graph_kernel", 1, "us", "an empty kernel's turn in a graph"),
    ("dependent_graph_kernel", 0.7, "us", "the same under programmatic dependent launch"),
    ("graph_gap", 1.5, "us", "before a queued graph starts"),
    ("graph_memset", 1.5, "us", "a small memset's turn in a graph"),
    ("graph_branch", 0.5, "us", "what a dependency across branches adds in a graph"),
    ("while_iteration", 3.5, "us", "a conditional WHILE node's own time for each iteration"),
    ("memset_setup", 1, "us", "fixed part of a memset"),
    ("block_dispatch", 0.001, "us", "between the starts of two blocks"),
    ("warp_dispatch", 0.00002, "us", "the same for each warp of a block, where that is longer"),
    ("block_turnaround", 0.3, "us", "from the end of a block until the next takes its place"),
    ("barrier", 1, "us", "a grid-wide barrier among few blocks"),
    ("barrier_per_block", 0.001, "us", "each block's part in a barrier among many"),
    ("barrier_per_warp", 0.02, "us", "the part of each warp on an SM"),
    ("numba_barrier", 2, "us", "the same barrier as Numba's grid.sync() makes it"),
    ("numba_barrier_per_block", 0.002, "us", "each block's part in that"),
    ("numba_barrier_per_warp", 0.1, "us", "the part of each warp on an SM in that"),
    ("kernel_cold_start", 0.15, "us", "what a kernel spends on first touches, which a later stage does not"),
    ("block_combine", 0.7, "us", "the most that a block takes to combine its threads' results into one"),
    ("memory_bandwidth", 1500, "GB/s", "global memory, reads and writes together"),
    ("l2_bandwidth", 3000, "GB/s", "the same for data that stays in L2"),
    ("memory_latency", 0.3, "us", "least time of a block that reads and writes L2"),
    ("miss_latency", 0.3, "us", "what global memory adds to that"),
    (
        "memory_sharpness",
        3,
        "",
        "how abruptly bandwidth takes over from latency (the exponent of a smooth maximum)",
    ),
    ("l2_kept", 0.4, "", "share of L2 that a kernel's data can fill before some of it is lost"),
    (
        "crowding",
        0.5,
        "",
        "a block known only by its kernel's duration slows as this power of the blocks on its SM",
    ),
    ("flops_per_sm_cycle", 256, "", "single-precision operations of an SM in a cycle"),
]
_DEVICE_RUNTIME: list[_Row] = [
    ("device_launch_call", 7, "us", "one launch call by one thread on the card"),
    ("device_launch_rate", 0.03, "us", "what each other call at the same time adds to that"),
    ("child_latency", 1, "us", "from the end of that call until the child starts"),
    ("child_gap", 1.5, "us", "between two children in a NULL or tail stream"),
    ("tail_latency", 2.5, "us", "from the end of a grid and its children until its tail launch starts"),
    ("family_finish", 4, "us", "from the end of the last descendant until a grid from the host is complete"),
    ("launcher_setup", 1, "us", "what being able to launch children adds to a kernel"),
    ("child_service", 0.3, "us", "the device runtime's time for each of many children, at the default limit"),
    (
        "child_service_pool",
        0.001,
        "us",
        "what each further 1024 entries in the pending launch pool add to that",
    ),
    ("pool_scan", 0.01, "", "by what share they lengthen the runtime's other delays"),
    ("runtime_evicted", 0.5, "", "by what share those delays grow when data pushes its tables out of L2"),
    ("child_service_evicted", 0.3, "", "the same for its time for each of many children"),
    ("child_service_ordered", 0.3, "us", "what the first child in a block's NULL stream adds to that"),
    ("child_burst", 1.5, "us", "what each of the first children of a burst adds to that"),
    ("child_burst_size", 60, "", "how many children of a burst pay it, roughly"),
    ("child_item", 0.3, "us", "a child thread's own time for one item and its share of the result"),
    (
        "aggregate_item",
        0.3,
        "us",
        "each step of the binary search by which an aggregated block finds its parent",
    ),
    ("numba_aggregate_item", 0.5, "us", "the same as Numba compiles it"),
]
_CODE: list[_Row] = [
    ("issue_cycles", 1, "cycles", "a scheduler's time for one instruction of one warp"),
    ("issue_cycles_missing", 1.5, "cycles", "the same when the code overflows the first cache"),
    ("icache_l15_cycles", 2.5, "cycles", "an instruction from the second cache, with prefetch"),
    ("icache_l2_cycles", 6, "cycles", "an instruction from L2, with prefetch"),
    ("icache_memory_cycles", 12, "cycles", "an instruction from global memory, with prefetch"),
    ("icache_overflow", 0.15, "", "by what share code must exceed a cache before every fetch misses it"),
    ("icache_prefetch_size", 48 * KIB, "B", "code that a launch brings into the second cache ahead of time"),
    ("branch_cycles", 12, "cycles", "a warp's stall at a taken branch, or at a clause switch"),
    ("call_cycles", 50, "cycles", "a warp's stall for a call and its return"),
    ("call_issue_cycles", 20, "cycles", "a scheduler's time for a call and its return"),
    ("call_site_size", 64, "B", "code that each call site takes"),
    ("fetch_cycles", 300, "cycles", "a warp's stall for a data load"),
    ("fetch_issue_cycles", 8, "cycles", "a scheduler's time for a data load"),
    ("hiding_sharpness", 4, "", "how abruptly more warps stop helping (the exponent of a smooth maximum)"),
]
_PROFILERS: list[_Row] = [
    ("cupti_call_overhead", 1.5, "us", "what CUPTI adds to each driver call that it records"),
    ("recorder_launch_overhead", 3, "us", "what the recorder, CUPTI included, adds to each Numba launch"),
    ("torch_profiler_call_overhead", 4, "us", "what the PyTorch profiler adds to each launch"),
    ("torch_profiler_op_overhead", 3, "us", "what it adds to each operator when it records the CPU too"),
]
_ERRORS: list[_Row] = [
    (
        "host_spread",
        0.25,
        "",
        "how much the host's speed varies, all calls together (log standard deviation)",
    ),
    ("host_error", 0.15, "", "the model's own error on the host's time, drift included (the same measure)"),
    ("latency_error", 0.2, "", "its error on latencies and gaps"),
    ("model_error", 0.05, "", "its error on copies, and on kernels whose time it is told"),
    ("children_error", 0.3, "", "its error on launches from the device"),
    ("code_error", 0.3, "", "its error on kernels whose time it works out itself"),
    (
        "rewrite_error",
        0.12,
        "",
        "its error on real kernels that were changed, merged or split after they were timed",
    ),
]


def _declare(
    group: str, rows: list[_Row], lowest: float = 0.0, highest: float = 1e12
) -> dict[str, Parameter]:
    def least(name: str, unit: str) -> float:
        divides = unit in ("GB/s", "MHz") or name in _DIVISORS
        return max(lowest, 1e-3) if divides else lowest

    return {
        row[0]: Parameter(*row, group, least(row[0], row[2]), _HIGHEST.get(row[0], highest)) for row in rows
    }


_HIGHEST = {"crowding": 1}
_DIVISORS = {
    "flops_per_sm_cycle",
    "child_burst_size",
    "handover_window",
    "icache_overflow",
    "hiding_sharpness",
    "memory_sharpness",
    "issue_cycles",
}
PARAMETERS = {
    **_declare("limit", _LIMITS, lowest=1),
    **_declare("limit", _OPTIONAL_LIMITS),
    **_declare("host", _HOST),
    **_declare("link", _LINK),
    **_declare("card", _CARD),
    **_declare("device runtime", _DEVICE_RUNTIME),
    **_declare("code", _CODE),
    **_declare("profiler", _PROFILERS),
    **_declare("error", _ERRORS, highest=2),
}
