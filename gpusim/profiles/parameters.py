"""Every quantity that the model takes from a profile, each in one row with all that is said of it.

A default is a round guess for a recent card. It is where the fit starts, and what a profile that does not
list the parameter assumes, with a wide spread. `Parameter` explains the keywords.
"""

from functools import partial

from gpusim.profiles.parameter import HOST_STAGES, Move, Parameter

KIB, MIB = 2**10, 2**20
# The lowest value of a parameter that the model divides by.
_DIVISOR = 1e-3
# Others share a machine's link, and its speed depends on where a process's memory lies.
_SHARED_LINK = 0.1

# fmt: off
_limit = partial(Parameter, group="limit", lowest=1)
_LIMITS = [
    _limit("sm_count", 100, "", "streaming multiprocessors (SMs)"),
    _limit("warp_size", 32, "", "threads in a warp or wavefront"),
    _limit("schedulers_per_sm", 4, "", "warp schedulers in an SM, each with its part of the register file"),
    _limit("max_threads_per_block", 1024, "", "maximum threads per block"),
    _limit("max_grid_x", 2**31 - 1, "", "maximum x-dimension of a grid"),
    _limit("max_grid_yz", 65535, "", "maximum y- or z-dimension of a grid"),
    _limit("max_block_z", 64, "", "maximum z-dimension of a block"),
    _limit("max_warps_per_sm", 64, "", "maximum resident warps per SM"),
    _limit("max_blocks_per_sm", 32, "", "maximum resident blocks per SM"),
    _limit("registers_per_sm", 65536, "", "registers in an SM"),
    _limit("max_registers_per_thread", 255, "", "maximum registers per thread"),
    _limit("typical_registers", 32, "", "registers per thread of a kernel that gives no count"),
    _limit("register_unit", 256, "", "registers are allocated in multiples of this"),
    _limit("register_check_partitions", 4, "", "a block must also fit if the register file has this many partitions"),
    _limit("shared_memory_per_sm", 96 * KIB, "B", "shared memory in an SM"),
    _limit("shared_memory_per_block", 96 * KIB, "B", "maximum shared memory per block"),
    _limit("shared_memory_unit", 128, "B", "shared memory is allocated in multiples of this"),
    _limit("max_grids", 128, "", "maximum resident grids (concurrent kernels)"),
    _limit("hardware_queues", 8, "", "hardware queues that the streams share"),
    _limit("launch_queue_depth", 1024, "", "commands that a hardware queue holds before the host blocks"),
    _limit("copy_engines", 2, "", "copy engines; with one, copies in the two directions cannot overlap"),
    _limit("pending_launch_limit", 2048, "", "device launches that may be pending, unless the program raises it"),
    _limit("staged_copy_size", 64 * KIB, "B", "largest pageable copy to the card that does not wait for its stream"),
    _limit("staged_download_size", MIB, "B", "first piece of a copy to pageable memory, which the host must wait for"),
    _limit("inline_copy_size", KIB, "B", "largest copy to the card that needs no copy engine"),
    _limit("l2_size", 32 * MIB, "B", "L2 cache, shared by data and code"),
    _limit("instruction_size", 16, "B", "bytes in an instruction"),
    _limit("empty_code_size", 256, "B", "machine code of a kernel that does nothing"),
    _limit("icache_l1_size", 32 * KIB, "B", "code that fits the first instruction cache"),
    _limit("icache_l15_size", 128 * KIB, "B", "code that fits the second instruction cache, the last before L2"),
    _limit("numba_barrier_registers", 18, "", "registers that a loop around Numba's grid.sync() adds to a kernel",
           lowest=0),
    _limit("child_warps_per_sm", 0, "",
           "if not 0, a device launch sets aside shared memory for only this many warps on an SM", lowest=0),
    _limit("registers_per_block", 0, "", "if not 0, the maximum registers per block", lowest=0),
    _limit("shared_memory_reserved", 0, "B", "shared memory that the system reserves for each block", lowest=0),
    _limit("register_block_warps", 0, "", "if not 0, registers go to whole blocks, in multiples of this many warps",
           lowest=0),
    _limit("clause_size", 0, "", "if not 0, the most instructions in a clause (AMD); every clause ends in a switch",
           lowest=0),
    _limit("carve_out_least", 8 * KIB, "B", "smallest shared memory carveout of an SM's L1 cache"),
    _limit("carve_out_step", 32 * KIB, "B",
           "carveouts double in size up to twice this, and then grow in steps of this"),
    _limit("load_size", 4, "B", "bytes in one thread's load, for a kernel that gives only its total bytes"),
    _limit("scattered_load_size", 64, "B", "the most that one thread's load of a word brings in from global memory"),
    _limit("costly_instruction", 4, "", "most machine instructions that an average PTX instruction can cost"),
    _limit("doubles_per_sm_cycle", 64, "", "double-precision instructions that an SM's threads execute in a cycle"),
    _limit("first_wave_overlap", 0, "us",
           "how long a kernel's first loads overlap its start; 0 means as long as block_turnaround", lowest=0),
    _limit("l2_filling_sms", 0, "", "SMs that it takes to saturate L2's bandwidth; 0 means all of them",
           lowest=0),
    _limit("fill_size", 16, "B", "bytes that each thread moves in a memset or a device-to-device copy"),
    _limit("hidden_stall_share", 0.5, "",
           "share of the stalls that instruction cache misses could hide which they really do hide",
           lowest=0, highest=1),
    _limit("host_array_share", 0.5, "", "how much of Numba's time for a host array comes before the launch",
           lowest=0, highest=1),
    _limit("fused_share", 1 / 3, "",
           "share of an elementwise operator's work that remains after fusion (one array of three)",
           lowest=0, highest=1),
    _limit("fused_further_arrays", 3, "", "most arrays that a fused kernel accesses beyond those of one operator",
           lowest=0),
    _limit("compiled_call", 30, "us", "what a call of a function under torch.compile spends on guards and wrappers",
           lowest=0),
    _limit("small_function_size", KIB, "B", "a function below this size may cost far more once it is called", lowest=0),
    _limit("small_function_stack", 32, "B", "local memory that each call of a small function may use", lowest=0),
    _limit("poll_drift", 0.03, "", "relative error of a wait's length, which blurs the steps of poll_period",
           lowest=0, highest=1),
    _limit("loop_test", 25, "us", "longest host work in a recorded iteration that is taken to be the loop's test",
           lowest=0),
]

_host = partial(Parameter, group="host", factor="host calls", overhead=True)
_HOST = [
    _host("launch_call", 4, "us", "the driver's part of a launch call", stage="calls"),
    _host("dependent_call", 4, "us", "the driver's part of a programmatic dependent launch call", stage="calls"),
    _host("copy_call", 2, "us", "the driver's part of a copy call", stage="calls"),
    _host("device_copy_call", 4, "us", "the driver's part of a call that copies within the card", stage="calls"),
    _host("memset_call", 2, "us", "the driver's part of a memset call", stage="calls"),
    _host("event_call", 0.5, "us", "the driver's part of recording or waiting for an event", stage="calls"),
    _host("sync_call", 0.5, "us", "the driver's part of a sync that need not wait", stage="calls"),
    _host("device_sync_call", 1, "us", "extra driver time if that sync is for the whole device", stage="calls"),
    _host("graph_call", 2, "us", "the driver's part of a graph launch", stage="calls"),
    _host("graph_call_per_node", 0.005, "us", "extra time of a graph launch for each node", stage="calls"),
    _host("pageable_call", 2, "us", "extra time of a copy call for pageable memory", stage="calls"),
    _host("graph_build", 50, "us", "one-off: instantiating a graph and launching it for the first time"),
    _host("graph_build_per_node", 10, "us", "one-off: extra time to instantiate a graph, for each node"),
]
_LAUNCHER_COSTS = {
    "launch": "a launch",
    "array": "each array argument",
    "scalar": "each scalar argument",
    "upload": "a copy to or within the card",
    "copy": "a copy to the host, or a memset",
    "sync": "a sync",
    "device_sync": "a sync if it is for the whole device, beyond the above",
    "wake": "a sync, after its wait has ended",
    "device_wake": "a whole-device sync after its wait, beyond the above",
    "event": "an event call",
    "graph": "a graph launch",
}
_LAUNCHER_DEFAULTS_US = {
    "numba": (12, 5, 2, 40, 12, 2, 1, 1, 1, 2, 1),
    "cupy": (2, 0.3, 0.3, 3, 3, 1, 0.5, 0.5, 0.5, 1, 1),
    "torch": (4, 0.3, 0.3, 5, 5, 2, 2, 1, 1, 2, 2),
}
_HOST += [
    _host(f"{launcher}_{cost}", default_us, "us", f"what {launcher} adds to {what}", stage=launcher)
    for launcher, defaults_us in _LAUNCHER_DEFAULTS_US.items()
    for (cost, what), default_us in zip(_LAUNCHER_COSTS.items(), defaults_us, strict=True)
]
_HOST += [
    _host("numba_host_array", 80, "us", "copying a small host array in and out around a Numba launch", stage="numba"),
    _host("numba_mixing", 5, "us", "extra time of a Numba copy that comes between launches", stage="numba"),
    _host("numba_new_array", 16, "us", "what a Numba launch adds for an array that no launch has taken before"),
    _host("numba_foreign_array", 30, "us", "converting another library's array for a Numba launch", stage="numba"),
]

_link = partial(Parameter, group="link", stage="copies", factor="link latency", overhead=True)
_bandwidth = partial(
    Parameter, group="link", stage="copies", factor="link bandwidth", rate=True, lowest=_DIVISOR
)
_LINK = [
    _link("launch_latency", 2.5, "us", "delay from the end of a call until an idle card starts on it (driver and PCIe)",
          stage="streams"),
    _link("sync_latency", 2.5, "us", "delay from the end of the card's work until a waiting host sees it",
          stage="streams"),
    _link("h2d_setup", 1, "us", "fixed part of a copy to the card"),
    _link("d2h_setup", 1, "us", "fixed part of a copy to the host"),
    _link("inline_handover", 1, "us", "delay before a copy to the card that is too small to need a copy engine"),
    _link("copy_handover", 5, "us", "delay from a kernel to a copy queued behind it, as the copy engine polls"),
    _link("handover_window", 0.6, "us", "a copy issued this long after the kernel's end avoids copy_handover"),
    _link("poll_period", 8, "us", "time between a copy engine's checks of whether the kernel before a copy has ended"),
    _link("poll_jitter", 0.3, "us", "how much the moment of such a check varies (standard deviation)"),
    _link("kernel_handover", 2, "us", "delay from a copy to a kernel in the same stream"),
    _link("copy_gap", 1, "us", "gap between two copies in the same stream"),
    _bandwidth("h2d_bandwidth", 25, "GB/s", "bandwidth of pinned copies to the card", least_spread=_SHARED_LINK),
    _bandwidth("d2h_bandwidth", 25, "GB/s", "bandwidth of pinned copies to the host", least_spread=_SHARED_LINK),
    # Hosts that are alike in one direction differ in two, so a measured time moves it only as far as one.
    _bandwidth("duplex_bandwidth", 40, "GB/s", "total bandwidth of simultaneous copies in both directions",
               factor="card", also=Move("link bandwidth", "d2h_bandwidth"), least_spread=_SHARED_LINK),
    _bandwidth("pageable_h2d_bandwidth", 10, "GB/s", "bandwidth of copies from pageable memory"),
    _bandwidth("pageable_d2h_bandwidth", 10, "GB/s", "bandwidth of copies to pageable memory"),
]

_card = partial(Parameter, group="card", factor="card")
_CARD = [
    _card("clock", 1500, "MHz", "SM clock under load", rate=True, lowest=_DIVISOR),
    _card("empty_kernel", 1, "us", "an empty kernel's duration, as a profiler shows it"),
    _card("kernel_gap", 1, "us", "gap between two queued kernels of one stream", stage="streams", overhead=True),
    _card("event_gap", 0.1, "us", "extra gap for a wait on another stream's event",
          stage="streams", overhead=True),
    _card("dependent_kernel", 0.7, "us", "time per empty kernel under programmatic dependent launch",
          stage="streams", overhead=True, overhead_above="empty_kernel"),
    _card("memset_setup", 1, "us", "fixed part of a memset", stage="streams"),
    _card("graph_kernel", 1, "us", "time per empty kernel in a graph",
          stage="graphs", overhead=True, overhead_above="empty_kernel"),
    _card("dependent_graph_kernel", 0.7, "us", "time per empty kernel in a graph, with dependent launch",
          stage="graphs"),
    _card("graph_gap", 1.5, "us", "gap before a queued graph starts", stage="graphs", overhead=True),
    _card("graph_memset", 1.5, "us", "time per small memset that follows a kernel in a graph", stage="graphs"),
    _card("graph_branch", 0.5, "us", "extra delay for a dependency between two branches of a graph",
          stage="graphs", overhead=True),
    _card("while_iteration", 3.5, "us", "a conditional WHILE node's own time for each iteration",
          stage="graphs", overhead=True),
    _card("profiled_excess", 0.2, "us", "how much a profiler overstates a kernel that fills the card",
          stage="graphs", rate=True, offsets_delays=True),
    _card("profiled_block", 0.07, "us", "how much longer each block stays resident under a profiler",
          stage="graphs", rate=True),
    _card("block_dispatch", 0.001, "us", "least time between the starts of two blocks", stage="streams"),
    _card("warp_dispatch", 0.00002, "us", "least time to start each warp of a block", stage="streams"),
    _card("block_turnaround", 0.3, "us", "delay from the end of a block until the next takes its place",
          stage="streams"),
    _card("barrier", 1, "us", "a grid-wide barrier among few blocks", stage="barriers"),
    _card("barrier_per_block", 0.001, "us", "time of a grid-wide barrier among many blocks, per block",
          stage="barriers"),
    _card("barrier_per_warp", 0.02, "us", "time of a grid-wide barrier, per resident warp of an SM", stage="barriers"),
    _card("numba_barrier", 2, "us", "Numba's grid.sync() among few blocks", stage="barriers"),
    _card("numba_barrier_per_block", 0.002, "us", "time of Numba's grid.sync() among many blocks, per block",
          stage="barriers"),
    _card("numba_barrier_per_warp", 0.1, "us", "time of Numba's grid.sync(), per resident warp of an SM",
          stage="barriers"),
    _card("kernel_cold_start", 0.15, "us", "a kernel's cold misses, which later stages of a merged kernel avoid",
          stage="barriers", rate=True),
    _card("block_start", 0.1, "us", "a block's set-up, which a grid-stride loop pays only in its first iteration",
          stage="barriers", rate=True),
    _card("block_combine", 0.7, "us", "the most that a block takes to combine its threads' results into one"),
    _card("memory_bandwidth", 1500, "GB/s", "bandwidth of global memory, reads and writes together",
          stage="memory", rate=True, lowest=_DIVISOR),
    _card("l2_bandwidth", 3000, "GB/s", "bandwidth for data that stays in L2",
          stage="memory", rate=True, lowest=_DIVISOR),
    _card("memory_latency", 0.3, "us", "least time of a block that reads and writes L2", stage="memory"),
    _card("miss_latency", 0.3, "us", "extra time of a block whose data is not in L2", stage="memory"),
    _card("memory_sharpness", 3, "",
          "how abruptly bandwidth takes over from latency (the exponent of a smooth maximum)",
          stage="memory", rate=True, lowest=_DIVISOR),
    _card("l2_kept", 0.4, "", "share of L2 that a kernel's data can fill before evictions start",
          stage="memory", rate=True),
    _card("crowding", 0.5, "",
          "a block with only a measured duration slows as this power of the blocks on its SM", highest=1),
    _card("flops_per_sm_cycle", 256, "", "single-precision operations of an SM in a cycle",
          stage="memory", rate=True, lowest=_DIVISOR),
]

_runtime = partial(Parameter, group="device runtime", factor="device runtime")
_DEVICE_RUNTIME = [
    _runtime("device_launch_call", 7, "us", "one launch call by one thread on the card",
             stage="device loops", overhead=True),
    _runtime("device_launch_rate", 0.03, "us", "extra time of a device launch for each concurrent launch call",
             stage="device calls", overhead=True),
    _runtime("child_latency", 1, "us", "delay from the end of a device launch call until the child starts",
             stage="device loops", overhead=True),
    _runtime("child_gap", 1.5, "us", "gap between two children in a NULL or tail launch stream",
             stage="device loops", overhead=True),
    _runtime("tail_latency", 2.5, "us", "delay from the end of a grid and its children until its tail launch",
             stage="device loops", overhead=True),
    _runtime("family_finish", 4, "us", "delay from the last descendant's end until a host grid is complete",
             stage="device loops", overhead=True),
    _runtime("launcher_setup", 1, "us", "extra time of a kernel that is able to launch children",
             stage="device loops", overhead=True),
    _runtime("child_service", 0.3, "us", "the device runtime's time for each of many children, at the default limit",
             stage="fans", overhead=True),
    _runtime("child_service_pool", 0.001, "us", "extra time per child for each 1024 further pending launch slots",
             stage="fans", overhead=True),
    _runtime("pool_scan", 0.01, "", "share by which those 1024 slots lengthen the runtime's other delays",
             stage="fans"),
    _runtime("runtime_evicted", 0.5, "", "share by which the runtime's delays grow once its tables leave L2",
             stage="device loops"),
    _runtime("child_service_evicted", 0.3, "", "share by which child_service grows once those tables leave L2",
             stage="fans"),
    _runtime("child_service_ordered", 0.3, "us", "extra time per child in a block's NULL stream",
             stage="fans", overhead=True),
    _runtime("child_service_ordered_pool", 0.05, "us",
             "extra time per such child when the pending launch limit doubles",
             stage="real children", overhead=True),
    _runtime("child_gap_crowded", 6, "us", "the least that other NULL streams add to the gap between two children",
             stage="real children", overhead=True),
    _runtime("child_burst", 1.5, "us", "extra time for each of the first children of a burst",
             stage="fans", overhead=True),
    _runtime("child_burst_size", 60, "", "roughly how many children of a burst pay child_burst",
             stage="fans", rate=True, lowest=_DIVISOR),
    _runtime("child_item", 0.3, "us", "a child thread's own time for one item and its share of the result",
             stage="fans"),
    _runtime("aggregate_item", 0.3, "us",
             "each step of the binary search by which an aggregated block finds its parent", stage="fans"),
    _runtime("numba_aggregate_item", 0.5, "us", "each step of that binary search in Numba", stage="fans"),
]

_item = partial(Parameter, group="card", stage="items", factor="card")
_ITEMS = [
    _item("item_instruction_cycles", 4, "cycles", "a lone thread's time for each PTX instruction of an uneven loop"),
    _item("item_issue_cycles", 0.5, "cycles", "an SM's time for each such instruction of one warp"),
    _item("item_issue_share", 0.1, "", "an SM's time to issue an iteration, as a share of its latency, if not counted"),
    _item("item_sharpness", 2, "", "how abruptly issue rate takes over from latency (a smooth maximum's exponent)",
          rate=True, lowest=_DIVISOR),
    _item("scattered_load_cycles", 0.25, "cycles", "an SM's time for one thread's load, where each walks its own row"),
    _item("scattered_store_cycles", 2, "cycles", "an SM's time for one thread's store, where each walks its own row"),
    _item("gathered_load_cycles", 1, "cycles", "each SM's share of L2's time for a shared row's gathered load"),
    _item("shared_fetch", 0.02, "us", "latency that a load adds when threads share a row, since it misses L1"),
    _item("shared_fetch_missed", 0.05, "us", "further latency of such a load if it misses L2 too"),
    _item("first_fetch", 0.3, "us", "a thread's wait for each of the first two loads of a row"),
    _item("row_issue_cycles", 20, "cycles", "an SM's time for what a warp does before and after its loop"),
    _item("sum_issue_cycles", 10, "cycles", "an SM's time for a warp to add up its threads' results"),
    _item("piece_start", 1, "us", "a block's wait to take a piece from a work list"),
    _item("list_entry", 0.02, "us", "a thread's time to put a piece on a work list"),
    _item("list_atomic", 0.001, "us", "time per atomic when many contend for a work list's counter"),
    _item("sum_atomic", 0.002, "us", "time per floating-point atomic when many contend for one row's result"),
    _item("search_cycles", 12, "cycles", "an SM's time for one step of a warp's binary search for its items' rows"),
]

_code = partial(Parameter, group="code", stage="code", factor="card")
_CODE = [
    _code("issue_cycles", 1, "cycles", "a scheduler's time for one instruction of one warp", lowest=_DIVISOR),
    _code("issue_cycles_missing", 1.5, "cycles", "that time when the code overflows the first instruction cache"),
    _code("icache_l15_cycles", 2.5, "cycles", "time to fetch an instruction from the second cache, with prefetch"),
    _code("icache_l2_cycles", 6, "cycles", "time to fetch an instruction from L2, with prefetch"),
    _code("icache_memory_cycles", 12, "cycles", "time to fetch an instruction from global memory, with prefetch"),
    _code("icache_overflow", 0.15, "", "by what share code must exceed a cache before every fetch misses it",
          rate=True, lowest=_DIVISOR),
    _code("icache_prefetch_size", 48 * KIB, "B", "code that a launch brings into the second cache ahead of time",
          rate=True),
    _code("branch_cycles", 12, "cycles", "a warp's stall at a taken branch, or at a clause switch"),
    _code("call_cycles", 50, "cycles", "a warp's stall for a call and its return"),
    _code("call_issue_cycles", 20, "cycles", "a scheduler's time for a call and its return"),
    _code("call_site_size", 64, "B", "code that each call site takes", stage=""),
    _code("fetch_cycles", 300, "cycles", "a warp's stall for a data load"),
    _code("fetch_issue_cycles", 8, "cycles", "a scheduler's time for a data load"),
    _code("hiding_sharpness", 4, "", "how abruptly more warps stop helping (the exponent of a smooth maximum)",
          rate=True, lowest=_DIVISOR),
]

_profiler = partial(Parameter, group="profiler")
_PROFILERS = [
    _profiler("cupti_call_overhead", 1.5, "us", "what CUPTI adds to each driver call that it records"),
    _profiler("recorder_launch_overhead", 3, "us", "what the recorder, CUPTI included, adds to each Numba launch"),
    _profiler("torch_profiler_call_overhead", 4, "us", "what the PyTorch profiler adds to each launch"),
    _profiler("torch_profiler_op_overhead", 3, "us", "what the PyTorch profiler adds to each operator that it records"),
]

_error = partial(Parameter, group="error", highest=2)
_ERRORS = [
    _error("host_spread", 0.25, "", "how much the host's speed varies, all calls together (log standard deviation)"),
    _error("unknown_host_faster", 1, "times", "how much faster the calls may be on a host that was never measured",
           lowest=1, highest=100, when_borrowed=4),
    _error("unknown_host_slower", 1, "times", "how much slower the calls may be on such a host",
           lowest=1, highest=100, when_borrowed=2),
    _error("host_error", 0.15, "", "the model's error on the host's time, drift included (log standard deviation)",
           error_of=HOST_STAGES),
    _error("latency_error", 0.2, "", "the model's error on latencies and gaps",
           error_of=("copies",), when_borrowed=0.25),
    _error("model_error", 0.05, "", "the model's error on copies, and on kernels whose time is given",
           error_of=("streams", "graphs"), when_borrowed=0.1),
    _error("children_error", 0.3, "", "the model's error on launches from the device",
           error_of=("device loops", "fans"), when_borrowed=0.5),
    _error("code_error", 0.3, "", "the model's error on kernels whose time it estimates",
           error_of=("code", "memory", "barriers"), when_borrowed=0.3),
    _error("rewrite_error", 0.12, "",
           "the model's error on measured kernels that a rewrite changes, merges or splits"),
    _error("overlap_error", 0.2, "",
           "the model's error on the card's time after a rewrite adds grid barriers"),
    _error("contention_error", 0.25, "",
           "the model's error, after a rewrite, on the time for which a kernel's atomics queue for a few addresses"),
    _error("graph_node_error", 0.15, "us", "the model's error on the time of a measured kernel inside a graph"),
    _error("graph_node_drift", 0.065, "us", "how much the time of a kernel in a graph varies between processes"),
    _error("scaling_error", 0.12, "", "the model's error on a measured kernel that changes much on another card"),
    _error("resizing_error", 0.15, "", "the model's further error on a measured kernel whose problem size changes"),
    _error("compiler_error", 0.35, "", "the model's error on elementwise operators that a framework compiles"),
    _error("kernel_end_spread", 0.4, "us", "how far the end of a real kernel may be off against a copy engine's poll"),
    _error("duration_spread", 0.01, "", "how much the kernel durations that a workload gives may be off"),
    _error("profiled_host_spread", 0.4, "",
           "how much of a profiler's overhead may be left in host times, or wrongly taken out"),
    _error("timed_host_spread", 0.25, "", "that uncertainty where the recorder has timed the launcher itself"),
]
# fmt: on

PARAMETERS = {
    parameter.name: parameter
    for parameter in (
        *_LIMITS,
        *_HOST,
        *_LINK,
        *_CARD,
        *_DEVICE_RUNTIME,
        *_ITEMS,
        *_CODE,
        *_PROFILERS,
        *_ERRORS,
    )
}
