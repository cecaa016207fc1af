"""How many blocks of a kernel an SM holds at once, and which resource sets that number."""

from typing import NamedTuple

from gpusim.errors import NotPossible
from gpusim.profiles import Profile
from gpusim.units import parse_bytes, show_size
from gpusim.workload import Kernel
from gpusim.workload.kernels import dimensions


class Occupancy(NamedTuple):
    blocks_per_sm: int
    warps_per_block: int
    limited_by: str


def ceil_div(amount: float, unit: float) -> int:
    return int(-(-amount // unit))


def _round_up(amount: float, unit: float) -> int:
    return int(ceil_div(amount, unit) * unit)


def occupancy(threads: int, registers: int, shared_bytes: int, profile: Profile) -> Occupancy:
    """For blocks of `threads` with `registers` each. `blocks_per_sm` is 0 if the card cannot launch them."""
    card = profile.numbers
    warps = ceil_div(threads, card["warp_size"])
    limits = {
        "warps": card["max_warps_per_sm"] // warps if threads <= card["max_threads_per_block"] else 0,
        "blocks": card["max_blocks_per_sm"],
        "registers": _register_limit(warps, registers, card),
    }
    if needed_bytes := _needed_bytes(shared_bytes, card):
        fits = shared_bytes <= card["shared_memory_per_block"]
        limits["shared memory"] = card["shared_memory_per_sm"] // needed_bytes if fits else 0
    limited_by = min(limits, key=limits.__getitem__)
    return Occupancy(int(limits[limited_by]), warps, limited_by)


def _needed_bytes(shared_bytes: int, card: dict[str, float]) -> int:
    return _round_up(shared_bytes + card["shared_memory_reserved"], card["shared_memory_unit"])


def shared_bytes_for(blocks_per_sm: int, profile: Profile) -> int:
    """The shared memory with which no more than this many blocks fit an SM."""
    card = profile.numbers
    crowding_out = card["shared_memory_per_sm"] // (blocks_per_sm + 1) + card["shared_memory_unit"]
    return int(crowding_out - card["shared_memory_reserved"])


def as_child(kernel: Kernel, profile: Profile) -> Kernel:
    """The kernel with its shared memory padded, if need be, to give the occupancy that it has as a child.

    A launch from the device makes less of L1 into shared memory, so fewer blocks may fit than from the host.
    """
    card, usual = profile.numbers, kernel_occupancy(kernel, profile)
    needed_bytes = _needed_bytes(parse_bytes(kernel.shared_memory), card)
    if not card["child_warps_per_sm"] or not needed_bytes:
        return kernel
    wanted_bytes = needed_bytes * max(1, card["child_warps_per_sm"] // usual.warps_per_block)
    blocks_per_sm = _carve_out_bytes(wanted_bytes, card) // needed_bytes
    if blocks_per_sm >= usual.blocks_per_sm:
        return kernel
    return kernel.changed(shared_memory=shared_bytes_for(blocks_per_sm, profile))


def _carve_out_bytes(wanted_bytes: float, card: dict[str, float]) -> int:
    """The least part of L1 that can be set aside as shared memory and holds `wanted_bytes`, or else the largest."""
    size, step, most = (
        int(card[name]) for name in ("carve_out_least", "carve_out_step", "shared_memory_per_sm")
    )
    while size < wanted_bytes:
        size *= 2
    if size <= 2 * step:
        return min(size, most)
    steps_down = int(most - max(wanted_bytes, 3 * step)) // step
    return most - max(0, steps_down) * step


def _register_limit(warps: int, registers: int, card: dict[str, float]) -> float:
    if registers > card["max_registers_per_thread"]:
        return 0
    file_size, unit, per_warp = card["registers_per_sm"], card["register_unit"], registers * card["warp_size"]
    if card["register_block_warps"]:
        return file_size // _round_up(_round_up(warps, card["register_block_warps"]) * per_warp, unit)
    per_warp = _round_up(per_warp, unit)
    if per_warp * _round_up(warps, card["register_check_partitions"]) > _registers_per_block(card):
        return 0
    partitions = card["schedulers_per_sm"]
    return file_size // partitions // per_warp * partitions // warps


def _registers_per_block(card: dict[str, float]) -> float:
    return card["registers_per_block"] or card["registers_per_sm"]


def kernel_occupancy(kernel: Kernel, profile: Profile) -> Occupancy:
    """The occupancy of a kernel. Raises `NotPossible`, naming the limit, if the card cannot launch it."""
    card, threads = profile.numbers, kernel.threads_per_block
    cannot = f"the {profile.name} cannot launch"
    if threads > card["max_threads_per_block"]:
        raise NotPossible(
            f"block: {cannot} {threads} threads a block; its limit is {card['max_threads_per_block']:.0f}"
        )
    limits = {
        "grid": (card["max_grid_x"], card["max_grid_yz"], card["max_grid_yz"]),
        "block": (threads, threads, card["max_block_z"]),
    }
    for key, most in limits.items():
        for axis, size, limit in zip("xyz", dimensions(getattr(kernel, key)), most, strict=False):
            if size > limit:
                raise NotPossible(f"{key}: {cannot} {size} along {axis}; its limit is {limit:.0f}")
    registers, shared_bytes = (
        kernel.registers or int(card["typical_registers"]),
        parse_bytes(kernel.shared_memory),
    )
    found = occupancy(threads, registers, shared_bytes, profile)
    if found.blocks_per_sm:
        return found
    if found.limited_by == "shared memory":
        most_bytes = min(
            card["shared_memory_per_block"], card["shared_memory_per_sm"] - card["shared_memory_reserved"]
        )
        raise NotPossible(
            f"shared_memory: {cannot} a block with {shared_bytes:,} bytes; "
            f"its limit is {most_bytes:,.0f} ({show_size(most_bytes)})"
        )
    if registers > card["max_registers_per_thread"]:
        raise NotPossible(
            f"registers: {cannot} a thread with {registers}; its limit is {card['max_registers_per_thread']:.0f}"
        )
    if found.limited_by == "warps":
        raise NotPossible(
            f"block: {cannot} {found.warps_per_block} warps a block; an SM holds {card['max_warps_per_sm']:.0f}"
        )
    raise NotPossible(
        f"block: {cannot} {threads} threads with {registers} registers each; a block may take "
        f"{_registers_per_block(card):.0f} registers, and its share is rounded up"
    )


def busiest_sm_warps(blocks: int, threads_per_block: int, profile: Profile) -> int:
    """The warps that one SM runs in all, if the blocks are shared out evenly."""
    return ceil_div(blocks, profile["sm_count"]) * ceil_div(threads_per_block, profile["warp_size"])
