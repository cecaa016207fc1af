"""The card of a what-if: the profile with some parameters set, or another card in the same host."""

from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from gpusim.analysis.scenarios import Offsets, Scenario, scenario
from gpusim.profiles import PARAMETERS, Profile
from gpusim.units import parse_bytes
from gpusim.workload import Kernel, Workload

_OF_THE_HOST = [
    *(name for name, one in PARAMETERS.items() if one.group in ("host", "profiler")),
    *("host_spread", "host_error", "profiled_host_spread", "timed_host_spread"),
]


def changed_card(profile: Profile, on: Profile | None, parameters: Mapping[str, float]) -> Profile:
    """`profile` with the card and link of `on`, if given, and then with `parameters`."""
    if on:
        host = {name: profile.entry(name) for name in _OF_THE_HOST}
        profile = replace(on, values={**on.values, **host})
    if "sm_count" in parameters and not profile["l2_filling_sms"]:
        # Each SM keeps its own path to L2, however many others there are.
        parameters = {"l2_filling_sms": profile["sm_count"], **parameters}
    if "block_turnaround" in parameters and not profile["first_wave_overlap"]:
        # No turnaround comes before the first wave, so a longer one hides no more of its loads.
        parameters = {"first_wave_overlap": profile["block_turnaround"], **parameters}
    return profile.with_values(**parameters) if parameters else profile


def needs_other_library_kernel(kernel: Kernel, card: Profile) -> bool:
    return kernel.library and parse_bytes(kernel.shared_memory) > card["shared_memory_per_block"]


def with_kernels_that_fit(workload: Workload, on: Profile | None) -> Workload:
    """A library has kernels for each card, so one of its kernels that is too large does not stop a move."""
    smaller = {
        name: structs.replace(kernel, shared_memory=int(on["shared_memory_per_block"]))
        for name, kernel in workload.kernels.items()
        if on and needs_other_library_kernel(kernel, on)
    }
    return structs.replace(workload, kernels={**workload.kernels, **smaller}) if smaller else workload


def changed_scenario(
    anchored: Scenario, offsets: Offsets, on: Profile | None, parameters: Mapping[str, float]
) -> Scenario:
    """The anchored scenario of the draw `offsets`, on the changed card.

    What the workload and its measured time say of the link holds for the old card alone, so `on` gets none of it.
    """
    if not (on or parameters):
        return anchored
    card = changed_card(anchored.profile, on and scenario(Workload(), on, offsets).profile, parameters)
    return anchored._replace(profile=card, scales=anchored.scales._replace(timed_on=anchored.profile))
