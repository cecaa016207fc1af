"""The limits of each NVIDIA architecture that the driver cannot be asked for.

Allocation rules are those of cuda_occupancy.h, against which tests/occupancy checks them. Resident grids are from
the CUDA Programming Guide's table of compute capabilities, and double precision from its table of throughputs.
"""

from gpusim.errors import NotPossible

_BLOCKS_BY_MAJOR = {3: 16, 5: 32, 6: 32, 7: 32, 8: 16, 9: 32, 10: 32, 11: 32, 12: 24}
_BLOCKS_EXCEPTIONS = {(7, 5): 16, (8, 0): 32, (8, 9): 24, (10, 1): 24, (10, 7): 16, (11, 0): 24}
_GRIDS_EXCEPTIONS = {(3, 0): 16, (3, 2): 4, (5, 3): 16, (6, 1): 32, (6, 2): 16, (7, 2): 16}
# Only the cards for data centres have more than a few double-precision units.
_DOUBLES_EXCEPTIONS = {(3, 5): 64, (3, 7): 64, (6, 0): 32, (7, 0): 32, (8, 0): 32, (9, 0): 64, (10, 0): 64}
# 8 bytes, and a share of a control word for every seven (Kepler) or three (Maxwell, Pascal).
_SHORT_INSTRUCTION_BYTES = {3: 9, 5: 11, 6: 11}


def allocation_rules(major: int, minor: int) -> dict[str, int]:
    """Profile parameters for a compute capability. One newer than any known gets the newest rules."""
    capability, known_major = (major, minor), min(major, max(_BLOCKS_BY_MAJOR))
    if known_major not in _BLOCKS_BY_MAJOR:
        raise NotPossible(f"compute capability {major}.{minor} is too old to calibrate")
    return {
        "schedulers_per_sm": 2 if capability == (6, 0) else 4,
        "register_unit": 256,
        # Even on 6.0, so that what launches there launches on every Pascal card.
        "register_check_partitions": 4,
        "shared_memory_unit": 128 if major >= 8 else 256,
        "max_registers_per_thread": 255,
        "max_grids": _GRIDS_EXCEPTIONS.get(capability, 128 if major >= 6 else 32),
        "doubles_per_sm_cycle": _DOUBLES_EXCEPTIONS.get(capability, 2 if major >= 7 else 4),
        "instruction_size": _SHORT_INSTRUCTION_BYTES.get(major, 16),
        "max_blocks_per_sm": _BLOCKS_EXCEPTIONS.get(capability, _BLOCKS_BY_MAJOR[known_major]),
    }
