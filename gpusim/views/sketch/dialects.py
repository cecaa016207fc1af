"""How each framework spells the host's calls. Every entry is a format string."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpusim.errors import shorten

_INDENT = "    "
_WIDTH, _LONGEST_NOTE = 68, 200


@dataclass(frozen=True)
class Dialect:
    """The defaults are Numba's. `capture` and `capture_while` define `{graph}`; `calls` joins two calls."""

    comment: str = "#"
    nothing: str = "..."
    end: str = ""
    function: str = "def {name}({parameter}):"
    kernel: str = "@cuda.jit\ndef {name}({parameters}):"
    loop: str = "for {index} in range({count}):"
    each_stream: str = "for stream in streams:"
    new_stream: str = "stream = cuda.stream()"
    new_streams: str = "streams = [cuda.stream() for _ in range({count})]"
    launch: str = "{kernel}[{grid}, {block}, {stream}]({arguments})"
    device_launch: str = "launch_{kernel}({grid}, {block}, IN_ORDER, {arguments})"
    readback: str = "{buffer}.copy_to_host(stream={stream})\n{stream}.synchronize()"
    sync: str = "{stream}.synchronize()"
    new_counter: str = "counter = Counter(stream)"
    advance: str = "counter.add({count})"
    capture: str = "{graph} = capture(stream, lambda: {calls})"
    calls: str = "({}, {})"
    replay: str = "{graph}.launch()"
    capture_while: str = "{graph} = capture_while(stream, {name})"
    replay_while: str = "{graph}.launch()"
    decide: str = "decide[1, 1, stream](condition, {arguments})"
    stop: str = "set_condition(condition, 0)"
    call: str = "{name}({arguments})"
    block_barrier: str = "cuda.syncthreads()"
    grid_barrier: str = "cuda.cg.this_grid().sync()"

    def remark(self, note: str) -> list[str]:
        return [f"{self.comment} {one}" for one in textwrap.wrap(note, _WIDTH, break_on_hyphens=False)]

    def noted(self, code: str, note: str) -> list[str]:
        """Lines of code, with a comment beside or above the first. With no code, the comment stands for it."""
        first, *rest = (code or self.nothing).split("\n")
        note = shorten(note, _LONGEST_NOTE)
        if len(first + note) > _WIDTH and " " in note:
            return [*self.remark(note), *filter(None, [first]), *rest]
        return [f"{first}  {self.comment} {note}".lstrip() if note else first, *rest]

    def block(self, heading: str, body: Sequence[str], note: str = "") -> list[str]:
        inside = [_INDENT + one for one in body or [self.nothing]]
        return [*self.noted(heading, note), *inside, *filter(None, [self.end])]


NUMBA = Dialect()
CUDA_C = Dialect(
    comment="//",
    nothing="",
    end="}",
    function="auto {name} = [&]({parameter}) {{",
    kernel="__global__ void {name}({parameters}) {{",
    loop="for (int {index} = 0; {index} < {count}; {index}++) {{",
    each_stream="for (cudaStream_t stream : streams) {{",
    new_stream="cudaStreamCreate(&stream);",
    new_streams="cudaStream_t streams[{count}];\nfor (auto& stream : streams) cudaStreamCreate(&stream);",
    launch="{kernel}<<<{grid}, {block}, 0, {stream}>>>({arguments});",
    device_launch="{kernel}<<<{grid}, {block}>>>({arguments});",
    readback="cudaMemcpyAsync(on_host, {buffer}, size, cudaMemcpyDeviceToHost, {stream});\n"
    "cudaStreamSynchronize({stream});",
    sync="cudaStreamSynchronize({stream});",
    new_counter="cudaMalloc(&counter, 8);\ncudaMemset(counter, 0, 8);",
    advance="advance<<<1, 1, 0, stream>>>(counter, {count})",
    calls="{};\n{}",
    capture="cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);\n{calls};\n"
    "cudaStreamEndCapture(stream, &nodes);\ncudaGraphInstantiate(&{graph}, nodes, 0);",
    replay="cudaGraphLaunch({graph}, stream);",
    capture_while="cudaGraphCreate(&nodes, 0);\n"
    "cudaGraphConditionalHandleCreate(&condition, nodes, 1, cudaGraphCondAssignDefault);\n"
    "cudaGraphNodeParams loop = {{cudaGraphNodeTypeConditional}};\n"
    "loop.conditional = {{condition, cudaGraphCondTypeWhile, 1}};\n"
    "cudaGraphAddNode(&node, nodes, ..., &loop);\n"
    "cudaStreamBeginCaptureToGraph(stream, loop.conditional.phGraph_out[0], ...);\n{name}(condition);\n"
    "cudaStreamEndCapture(stream, nullptr);\ncudaGraphInstantiate(&{graph}, nodes, 0);",
    replay_while="cudaGraphLaunch({graph}, stream);",
    decide="decide<<<1, 1, 0, stream>>>(condition, {arguments});",
    stop="cudaGraphSetConditional(condition, 0)",
    call="{name}({arguments});",
    block_barrier="__syncthreads();",
    grid_barrier="cooperative_groups::this_grid().sync();",
)
# These two have no WHILE nodes, so they borrow Numba's, on a view of their own stream.
_CUPY = replace(
    NUMBA,
    new_stream="stream = cupy.cuda.Stream(non_blocking=True)\nstream.use()\n"
    "# A pool for the graph's temporaries alone. Update other arrays in place.\npool = cupy.cuda.MemoryPool()",
    new_streams="streams = [cupy.cuda.Stream(non_blocking=True) for _ in range({count})]",
    each_stream="for stream in streams:\n    stream.use()",
    launch="{kernel}({grid}, {block}, ({arguments}))",
    readback="{buffer}.get()",
    new_counter="counter = cupy.zeros(1, cupy.int64)",
    advance="counter += {count}",
    capture="with cupy.cuda.using_allocator(pool.malloc):\n"
    "    stream.begin_capture()\n    {calls}\n    {graph} = stream.end_capture()",
    calls="{}\n    {}",
    replay="{graph}.launch(stream)",
    capture_while="with cupy.cuda.using_allocator(pool.malloc):\n"
    "    {graph} = capture_while(cuda.external_stream(stream.ptr), {name})",
    decide="decide[1, 1, cuda.external_stream(stream.ptr)](condition, {arguments})",
)
_TORCH = replace(
    NUMBA,
    new_stream="stream = torch.cuda.Stream()\ntorch.cuda.set_stream(stream)  # warm up on it before capturing",
    new_streams="streams = [torch.cuda.Stream() for _ in range({count})]",
    each_stream="for stream in streams:\n    torch.cuda.set_stream(stream)",
    launch="",
    readback="{buffer}.cpu()",
    new_counter='counter = torch.zeros(1, dtype=torch.int64, device="cuda")',
    advance="counter.add_({count})",
    capture="{graph} = torch.cuda.CUDAGraph()\n"
    "# Inputs and state must stay in the same tensors: update them with copy_.\nwith torch.cuda.graph({graph}):\n"
    "    {calls}",
    calls="{}\n    {}",
    replay="{graph}.replay()",
    capture_while="# The body must allocate nothing: give each operator a tensor of its own with out=.\n"
    "{graph} = capture_while(cuda.external_stream(stream.cuda_stream), {name})",
    decide="decide[1, 1, cuda.external_stream(stream.cuda_stream)](condition, {arguments})",
)
DIALECTS = {"numba": NUMBA, "cuda": CUDA_C, "cupy": _CUPY, "torch": _TORCH}
