"""The uncertain quantities, gathered into a few factors that each move a group of parameters together."""

import math
import random
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from gpusim.cost import machine
from gpusim.engine import Scales
from gpusim.profiles import PARAMETERS, Parameter, Profile, Value
from gpusim.profiles.parameter import FACTORS
from gpusim.workload import Workload

# How far each factor lies from its usual value, in standard deviations. Positive is slower.
Offsets = Mapping[str, float]
GIVEN_DURATIONS = "durations"
# Only anchoring moves this one: when kernels end, against the polls of a copy engine.
KERNEL_ENDS = "kernel ends"
Z_90 = 1.645


def _direction(parameter: Parameter) -> int:
    """1 if the parameter rises with its factors, -1 if it falls."""
    if parameter.factor == "host calls":
        # What the calls have in common is the host's speed; beyond that, some are slower and some faster.
        return random.Random(parameter.name).choice((-1, 1))
    return -1 if parameter.rate and not parameter.offsets_delays else 1


_MOVED = [(name, _direction(one), one.moves) for name, one in PARAMETERS.items() if one.moves]


def draws() -> list[Offsets]:
    """Eight corners of the 90% range, in which every two factors agree as often as not (a Hadamard design).

    So few draws then give the exact variance of any time that is linear in the factors.
    """
    rows = [
        [Z_90 * (-1) ** (row & column).bit_count() for column in range(1, len(FACTORS) + 1)]
        for row in range(8)
    ]
    return [dict(zip(FACTORS, row, strict=True)) for row in rows]


class Scenario(NamedTuple):
    """One state of the world. `unexplained_us` is measured time that neither the workload nor the model holds."""

    profile: Profile
    scales: Scales
    unexplained_us: float = 0.0


def _unknown_host(profile: Profile, offset: float) -> float:
    """It stops at the ends of the 90% range, or anchoring would blame the host for any amount of missing time."""
    ratio = profile["unknown_host_slower" if offset > 0 else "unknown_host_faster"]
    return math.pow(ratio, max(-1.0, min(1.0, offset / Z_90)))


def scenario(workload: Workload, profile: Profile, offsets: Offsets) -> Scenario:
    host = math.exp(offsets.get("host speed", 0) * profile["host_spread"])
    shows_host = workload.bare_numba_launch or workload.driver_launch
    spread = profile["timed_host_spread" if shows_host else "profiled_host_spread"]
    recorded = math.exp(offsets.get("recorded host", 0) * spread) if workload.profiled else 1
    # Where the recording shows the host's speed, every call shares the doubt about the recording.
    if shows_host:
        calls = host * recorded * machine.host_slowdown(workload, profile)
    else:
        calls = host * _unknown_host(profile, offsets.get("host speed", 0))
    link = machine.link_factors(workload, profile)
    values = dict(profile.values)
    for name, sign, moves in _MOVED:
        scale = calls if PARAMETERS[name].group == "host" else link.get(name, 1.0)
        for factor, spread_of in moves:
            scale *= math.exp(sign * offsets.get(factor, 0) * profile.entry(spread_of).spread)
        if scale != 1:
            entry = profile.entry(name)
            values[name] = Value(entry.value * scale, entry.spread, entry.origin)
    if later_us := offsets.get(KERNEL_ENDS, 0) * profile["kernel_end_spread"]:
        # Both count from the kernel's end.
        for name, lowest_us in (("handover_window", -math.inf), ("copy_handover", 0.0)):
            entry = values.get(name) or profile.entry(name)
            values[name] = replace(entry, value=max(lowest_us, entry.value + later_us))
    durations = math.exp(offsets.get(GIVEN_DURATIONS, 0) * profile["duration_spread"])
    return Scenario(replace(profile, values=values), Scales(host * recorded, durations))
