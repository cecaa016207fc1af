"""Merging a loop into one cooperative kernel."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpusim.cost.occupancy import ceil_div
from gpusim.cost.traffic import is_reduction
from gpusim.cost.waves import place
from gpusim.engine.card_plan import unrolled
from gpusim.errors import located
from gpusim.profiles import Profile
from gpusim.rewrites.common.card_loops import Move, count_launches
from gpusim.rewrites.common.draft import Draft
from gpusim.rewrites.common.rewrite import Outcome, Rewrite
from gpusim.rewrites.common.search import Recipe, Search
from gpusim.rewrites.common.structure import Steps, joined_kernel, launches_in
from gpusim.rewrites.common.words import listed
from gpusim.units import parse_bytes
from gpusim.workload import (
    Kernel,
    Launch,
    Repeat,
    Step,
    Workload,
)

_MOST_STAGES = 2000


def _numba_registers(largest: Kernel, profile: Profile) -> int:
    """Numba's grid.sync() is a real call, across which every stage's arguments must stay in registers."""
    registers = (largest.registers or profile["typical_registers"]) + profile["numba_barrier_registers"]
    # The compiler spills before it makes a block too large to launch.
    most = min(profile["max_registers_per_thread"], profile["registers_per_sm"] // largest.threads_per_block)
    return int(min(registers, most))


def _check_blocks(draft: Draft, stages: dict[str, Kernel], threads: int) -> None:
    """Threads that work together through shared memory were written for their own size of block."""
    resized = [
        name
        for name, one in stages.items()
        if parse_bytes(one.shared_memory) and one.threads_per_block != threads
    ]
    if resized:
        draft.check(
            f"the use of shared memory in {listed(resized)} also suits blocks of {threads:,} threads", False
        )


def persistent(workload: Workload, profile: Profile) -> Outcome:
    move = Move(workload, profile)

    def change(loop: Repeat, body: list[Step], stream: str) -> Steps:
        body = move.launches_only(body, stream, "cannot be merged into another kernel")
        move.refuse_children(body, "a cooperative kernel")
        count_launches(body, _MOST_STAGES)
        stages = [step.stage or step.kernel for step in unrolled(body) if isinstance(step, Launch)]
        program = replace(workload, kernels=move.draft.kernels)
        merged = replace(joined_kernel(program, stages, "barrier"), passes=loop.count)
        if workload.launcher == "numba":
            merged = replace(merged, registers=_numba_registers(program.completed(merged), profile))
        whole = program.completed(merged)
        threads = max(
            program.whole(name).blocks * program.whole(name).threads_per_block for name in set(stages)
        )
        wanted = ceil_div(threads, whole.threads_per_block)
        with located("it does not fit with the largest block, registers and shared memory of its stages"):
            grid = min(wanted, place(whole, profile).slots)
        if grid < wanted:
            move.draft.assume(
                f"only {grid:,} blocks of {whole.threads_per_block:,} threads can be resident, "
                f"so they do the work of {wanted:,} in a grid-stride loop"
            )
            if sums := [name for name in dict.fromkeys(stages) if is_reduction(program.whole(name))]:
                move.draft.assume(
                    f"in {listed(sums)}, each thread combines its own items before its block does"
                )
        _check_blocks(move.draft, {name: program.whole(name) for name in stages}, whole.threads_per_block)
        move.follow_counters(body, "the kernel's own loop")
        move.follow_swaps(body, "swap the buffers inside the kernel, after a barrier")
        move.draft.concerns(launches_in(body))
        return [Launch(move.draft.add_kernel("persistent", replace(merged, grid=grid)), stream)]

    if workload.launcher == "numba":
        move.draft.assume("the barrier is Numba's grid.sync(), which is slower than CUDA C's")
    return move.each_loop(
        change,
        "merge the loop into one cooperative kernel, in which all threads meet at a grid barrier after each stage",
    )


def _combined(search: Search) -> Iterator[Recipe]:
    yield (*search.prepared, "persistent")
    if search.workload.launcher == "numba":
        yield (*search.prepared, "launcher:to=cuda", "persistent")


PERSISTENT = Rewrite(
    "persistent",
    persistent,
    summary="merge the loop into one cooperative kernel",
    needs=("cooperative-launch",),
    example="solver.persistent",
    combined=_combined,
    effort=5,
)
