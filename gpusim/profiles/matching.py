"""The profile for a real card: the user's calibration of it, its built-in profile, or an estimate from the nearest."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from gpusim.errors import GpusimError
from gpusim.profiles.names import is_of_card
from gpusim.profiles.parameters import PARAMETERS
from gpusim.profiles.profile import ASSUMED_SPREAD, FEATURES, Profile, Value
from gpusim.profiles.store import BUILT_IN_FOLDER, read_profile, user_folder

_NVIDIA = re.compile("nvidia|tesla|geforce|quadro|titan", re.IGNORECASE)
_CLOCK_SPREAD = 0.15
_REACHED_SHARE_OF_PEAK, _BANDWIDTH_SPREAD = 0.85, 0.15


class QueriedCard(NamedTuple):
    """What the driver says of a card. A rate that it does not give is 0."""

    limits: Profile
    capability: tuple[int, int]
    clock_mhz: float = 0.0
    peak_memory_gb_s: float = 0.0


def short_name(card: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", card.lower().replace("nvidia", "")))


def users_calibration(card: str) -> Profile | None:
    """The newest calibration of a card with this name; a quick one only if there is no full one."""
    found = []
    for path in (user_folder() / "profiles").glob("*.toml"):
        with suppress(GpusimError):  # One spoilt file should not hide the rest.
            profile = read_profile(path)
            is_what_if = any(one.origin == "set" for one in profile.values.values())
            if profile.card == card and profile.calibrated and not is_what_if:
                found.append((not profile.is_quick, path.stat().st_mtime, path.stem, profile))
    if not found:
        return None
    *_, name, profile = max(found, key=lambda one: one[:3])
    return replace(profile, name=name)


def built_in_named(card: str) -> Profile | None:
    paths = sorted(BUILT_IN_FOLDER.glob("*.toml"))
    return next((read_profile(path) for path in paths if is_of_card(Profile(path.stem), card)), None)


def profile_of_card(card: str, properties: Mapping[str, float], default: Profile) -> Profile:
    """For the card that a trace or a workload names, with any `properties` that it gives: see `_described`."""
    described = _described(card, properties)
    if not card or (_describes(default, described) if described else is_of_card(default, card)):
        return default
    return (
        users_calibration(card)
        or (built_in_or_estimate(described) if described else built_in_named(card))
        or default
    )


def _described(card: str, properties: Mapping[str, float]) -> QueriedCard | None:
    """`properties` has the compute capability's "major" and "minor", and parameters under their own names."""
    values = {
        name: Value(value, origin="queried")
        for name, value in properties.items()
        if name in PARAMETERS and max(1, PARAMETERS[name].lowest) <= value <= PARAMETERS[name].highest
    }
    if not ("sm_count" in values and "major" in properties and _NVIDIA.search(card)):
        return None
    capability = int(properties["major"]), int(properties.get("minor", 0))
    features = tuple(one for one in FEATURES if one != "dependent-launch" or capability >= (9, 0))
    clock_mhz, peak_gb_s = (values.pop(name, Value(0)).value for name in ("clock", "memory_bandwidth"))
    return QueriedCard(Profile(card, card, features, values), capability, clock_mhz, peak_gb_s)


def nearest_built_in(card: QueriedCard) -> Profile:
    """The card's own; else the one of the nearest compute capability, and of those, of the nearest size."""

    def distance(pair: tuple[Profile, tuple[int, int]]) -> tuple[bool, int, int, bool, float]:
        profile, (major, minor) = pair
        return (
            not _describes(profile, card),
            abs(major - card.capability[0]),
            abs(minor - card.capability[1]),
            not is_of_card(profile, card.limits.card),
            abs(math.log(profile["sm_count"] / card.limits["sm_count"])),
        )

    profiles = map(read_profile, sorted(BUILT_IN_FOLDER.glob("*.toml")))
    return min(((one, capability) for one in profiles if (capability := _capability(one))), key=distance)[0]


def built_in_or_estimate(card: QueriedCard) -> Profile:
    """The card's built-in profile if it has one and can do all that it lists; else one with the card's own limits."""
    base, limits = nearest_built_in(card), card.limits
    if not _describes(base, card):
        values = {**base.as_guess().values, **limits.values, **_rates(base, card)}
        return replace(limits, name=f"{short_name(limits.card)}-estimate", values=values)
    if set(base.features) <= set(limits.features):
        return base
    return replace(base, name=f"{base.name}-fewer-features", features=limits.features)


def _capability(profile: Profile) -> tuple[int, int] | None:
    measured = (machine.get("compute_capability", "") for machine in profile.machines)
    found = re.search(r"(\d+)\.(\d+)", next(measured, "") or profile.card.partition("compute capability")[2])
    return (int(found[1]), int(found[2])) if found else None


def _describes(profile: Profile, card: QueriedCard) -> bool:
    """A PCIe or laptop model, or a MIG slice, shares a name with a larger card."""
    return is_of_card(profile, card.limits.card) and profile["sm_count"] == card.limits["sm_count"]


def _rates(base: Profile, card: QueriedCard) -> dict[str, Value]:
    rates = {}
    if card.clock_mhz:
        rates["clock"] = Value(card.clock_mhz, _CLOCK_SPREAD, "queried")
    if card.peak_memory_gb_s:
        source = f"{_REACHED_SHARE_OF_PEAK:.0%} of the queried peak"
        reached_gb_s = round(card.peak_memory_gb_s * _REACHED_SHARE_OF_PEAK, 1)
        rates["memory_bandwidth"] = Value(reached_gb_s, _BANDWIDTH_SPREAD, "assumed", source)
    else:
        per_sm_gb_s = base["memory_bandwidth"] / base["sm_count"]
        source = f"as much for each SM as on the {base.name}"
        rates["memory_bandwidth"] = Value(
            round(per_sm_gb_s * card.limits["sm_count"], 1), ASSUMED_SPREAD, "assumed", source
        )
    scale = card.limits["sm_count"] * (card.clock_mhz or base["clock"]) / (base["sm_count"] * base["clock"])
    source = f"as many bytes for each SM and cycle as on the {base.name}"
    rates["l2_bandwidth"] = Value(round(base["l2_bandwidth"] * scale, 1), ASSUMED_SPREAD, "assumed", source)
    return rates
