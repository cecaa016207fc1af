"""A profile: the parameter values of one card in one host."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from gpusim.errors import GpusimError, NotPossible, unknown
from gpusim.profiles.parameters import PARAMETERS
from gpusim.units import parse_bytes, parse_us

ORIGINS = ("fitted", "queried", "published", "assumed", "set")
ASSUMED_SPREAD = 0.4
# What the record of a machine holds if it was calibrated with --quick.
QUICK = {"calibration": "quick"}
FEATURES = {
    "graphs": "graphs",
    "graph-while": "conditional graph nodes",
    "device-launch": "launches from the device",
    "cooperative-launch": "cooperative launches (grid barriers)",
    "dependent-launch": "programmatic dependent launch (compute capability 9.0 and up)",
}


@dataclass(frozen=True)
class Value:
    """A parameter's value in its own unit. `spread` is the standard deviation of its logarithm."""

    value: float
    spread: float = 0.0
    origin: str = "set"
    source: str = ""


@dataclass(frozen=True)
class Profile:
    """A card and its host. `profile["kernel_gap"]` gives a value; one that is not listed is assumed."""

    name: str
    card: str = ""
    features: tuple[str, ...] = tuple(FEATURES)
    values: Mapping[str, Value] = field(default_factory=dict)
    machines: tuple[Mapping[str, str], ...] = ()

    @cached_property
    def numbers(self) -> dict[str, float]:
        return {name: self.entry(name).value for name in PARAMETERS}

    @property
    def calibrated(self) -> bool:
        return any(value.origin == "fitted" for value in self.values.values())

    @property
    def is_quick(self) -> bool:
        """Whether it comes from `calibrate --quick`, which measures only some parameters."""
        return any(QUICK.items() <= machine.items() for machine in self.machines)

    def __getitem__(self, name: str) -> float:
        return self.numbers[name]

    def entry(self, name: str) -> Value:
        if name in self.values:
            return self.values[name]
        parameter = PARAMETERS[name]
        return Value(parameter.default, 0.0 if parameter.exact else ASSUMED_SPREAD, "assumed")

    def require(self, feature: str) -> None:
        if feature not in self.features:
            raise NotPossible(f"the {self.name} profile has no {FEATURES[feature]}")

    def as_guess(self) -> "Profile":
        """Returns this profile as a base for another card's, with its values marked as assumed."""
        values = {
            name: Value(
                one.value,
                max(one.spread, 0.0 if PARAMETERS[name].exact else ASSUMED_SPREAD),
                "assumed",
                f"as on the {self.name}",
            )
            for name, one in self.values.items()
        }
        values |= {
            name: Value(parameter.when_borrowed, 0.0, "assumed", "never checked on this card and host")
            for name, parameter in PARAMETERS.items()
            if self[name] < parameter.when_borrowed
        }
        return replace(self, values=values, machines=())

    def with_values(self, **values: float | str) -> "Profile":
        """Returns a copy with these parameters changed. Each is a number in its own unit, or text such as "2 us"."""
        changed = {}
        for name, value in values.items():
            number = parse_parameter(name, value)
            changed[name] = Value(number, self.entry(name).spread)
        return replace(self, values={**self.values, **changed})


def parse_parameter(name: str, value: object) -> float:
    if name not in PARAMETERS:
        raise unknown("parameter", name, PARAMETERS)
    parameter = PARAMETERS[name]
    if isinstance(value, str) and parameter.unit in ("us", "B"):
        value = parse_us(value) if parameter.unit == "us" else parse_bytes(value)
    try:
        number = float(str(value).removesuffix(parameter.unit))
    except ValueError:
        raise GpusimError(f"{name} must be a number, not {value!r}") from None
    if not (math.isfinite(number) and parameter.lowest <= number <= parameter.highest):
        raise GpusimError(
            f"{name} must lie between {parameter.lowest:g} and {parameter.highest:g}, not {number:g}"
        )
    if parameter.exact and parameter.unit in ("", "B") and parameter.lowest >= 1:
        return round(number)
    return number
