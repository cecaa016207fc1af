"""The stand-in kernels. Each block lasts a given number of cycles, and may really read and write memory."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import cuda, types
from numba.cuda.extending import intrinsic
from numba.cuda.np.numpy_support import carray

from calibration.runner import toolchain
from calibration.runner.toolchain import Capability

MOST_STAGES = 256
STAGE_FIELDS = 4
_TABLE_WORDS = MOST_STAGES * STAGE_FIELDS
_LONG_WAIT_CYCLES = 4000
_WORDS = types.CPointer(types.float32)
_I32 = types.int32
# cycles, source, destination, words to read, words to write
_WORK = (_I32, _WORDS, _WORDS, _I32, _I32)


def _instruction(text: str, constraints: str, signature: Any) -> Any:
    """One line of PTX as a function of no argument or of one."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        is_void = signature.return_type is types.void
        result = ir.VoidType() if is_void else context.get_value_type(signature.return_type)
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        value = builder.call(ir.InlineAsm(kind, text, constraints, side_effect=True), arguments)
        return context.get_dummy_value() if is_void else value

    if signature.args:
        return intrinsic(lambda typing, argument: (signature, emit))
    return intrinsic(lambda typing: (signature, emit))


clock = _instruction("mov.u32 $0, %clock;", "=r", _I32())
_sleep = _instruction("nanosleep.u32 $0;", "r", types.void(_I32))
_await_predecessor = _instruction("griddepcontrol.wait;", "~{memory}", types.void())


@cache
def waiting_function(capability: Capability) -> Any:
    can_sleep = capability >= (7, 0)

    @cuda.jit(device=True, forceinline=True)
    def wait_until(start: int, cycles: int) -> None:
        # A warp that polls without a pause keeps newer warps from even reading their start time.
        left = cycles
        while left > 0:
            if can_sleep and left > _LONG_WAIT_CYCLES:
                _sleep(_I32(left >> 3))
            else:
                cuda.threadfence_block()
            left = cycles - _I32(clock() - start)

    return wait_until


@cuda.jit(device=True, forceinline=True)
def _move_words(source: Any, destination: Any, reads: int, writes: int) -> None:
    """An elementwise pass if as much is written as read, and otherwise a sum into fewer words."""
    first = _I32(cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x)
    stride = _I32(cuda.gridDim.x * cuda.blockDim.x)
    total, index = types.float32(0), first
    while index < reads:
        total += source[index]
        if index < writes:
            destination[index] = total
        index = _I32(index + stride)
    while index < writes:
        destination[index] = total
        index = _I32(index + stride)
    if total < 0:  # Never, but the compiler must keep the loads.
        destination[0] = total


def _functions(capability: Capability) -> dict[str, Callable[..., Any]]:
    wait_until = waiting_function(capability)

    @cuda.jit(device=True, forceinline=True)
    def block_work(cycles: int, source: Any, destination: Any, reads: int, writes: int) -> None:
        start = clock()
        if reads | writes:
            _move_words(source, destination, reads, writes)
        if cycles:
            if cuda.threadIdx.x == 0:
                wait_until(start, cycles)
            cuda.syncthreads()

    def plain(cycles: int, source: Any, destination: Any, reads: int, writes: int) -> None:
        block_work(cycles, source, destination, reads, writes)

    def dependent(cycles: int, source: Any, destination: Any, reads: int, writes: int) -> None:
        _await_predecessor()
        block_work(cycles, source, destination, reads, writes)

    def cooperative(table: Any, stages: int, passes: int, one: Any, other: Any) -> None:
        """`table` holds each stage's cycles, blocks, words to read and words to write."""
        rows = cuda.shared.array(_TABLE_WORDS, _I32)
        # Plain 32-bit counters: `range` would take so many registers that some spill.
        index, words = _I32(cuda.threadIdx.x), _I32(stages * STAGE_FIELDS)
        while index < words:
            rows[index] = table[index]
            index = _I32(index + cuda.blockDim.x)
        cuda.syncthreads()
        row, left = _I32(0), _I32(stages * passes)
        grid = cuda.cg.this_grid()  # Once, as programs do: it is a call into the driver.
        while True:
            if cuda.blockIdx.x < rows[row + 1]:
                block_work(rows[row], one, other, rows[row + 2], rows[row + 3])
            one, other = other, one
            row, left = _I32(row + STAGE_FIELDS), _I32(left - 1)
            if row == words:
                row = _I32(0)
            if not left:
                break
            grid.sync()

    def numba_block_work(cycles: int, source: Any, destination: Any, reads: int, writes: int) -> int:
        block_work(cycles, source, destination, reads, writes)
        return 0

    def numba_thread_wait(cycles: int) -> int:
        wait_until(clock(), cycles)
        return 0

    def numba_find_member(group: Any, members: int, block: int) -> int:
        """The C stand-in's search as Numba compiles it, with 64-bit integers and Python's rules for indices."""
        table = carray(group, (members, 2))
        low, high = 0, members - 1
        while low < high:
            middle = (low + high + 1) // 2
            if table[middle, 0] <= block:
                low = middle
            else:
                high = middle - 1
        return low

    found = (plain, dependent, cooperative, numba_block_work, numba_thread_wait, numba_find_member)
    return {function.__name__: function for function in found}


@cache
def cubin(name: str, capability: Capability) -> bytes:
    """The module "plain" or "dependent", with a kernel of that name; "numba barrier", with the kernel
    "cooperative"; or "cooperative", "launching" or "condition", from the .cu file of that name."""
    functions = _functions(capability)
    if name in ("plain", "dependent"):
        return toolchain.link([toolchain.kernel_ptx(functions[name], _WORK, capability)], capability)
    if name == "numba barrier":
        signature = (types.CPointer(_I32), _I32, _I32, _WORDS, _WORDS)
        ptxs = [toolchain.kernel_ptx(functions["cooperative"], signature, capability)]
    else:
        ptxs = [toolchain.c_ptx(Path(__file__).with_name(f"{name}.cu").read_text(), capability)]
    if name == "launching":
        ptxs.append(toolchain.kernel_ptx(functions["plain"], _WORK, capability))
        ptxs.append(toolchain.function_ptx(functions["numba_block_work"], _I32(*_WORK), capability))
        ptxs.append(toolchain.function_ptx(functions["numba_thread_wait"], _I32(_I32), capability))
        search = _I32(types.CPointer(_I32), _I32, _I32)
        ptxs.append(toolchain.function_ptx(functions["numba_find_member"], search, capability))
    return toolchain.link(ptxs, capability, with_runtime=name in ("numba barrier", "launching"))
