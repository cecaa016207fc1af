"""What the driver says of a card. None of it needs a context, so asking takes nothing from the card."""

import platform
from typing import Any

from cuda.bindings import driver

from calibration.architectures import allocation_rules
from gpusim.errors import GpusimError
from gpusim.profiles import Profile, Value
from gpusim.profiles.matching import QueriedCard

_ATTRIBUTES = {
    "sm_count": "MULTIPROCESSOR_COUNT",
    "warp_size": "WARP_SIZE",
    "max_threads_per_block": "MAX_THREADS_PER_BLOCK",
    "max_grid_x": "MAX_GRID_DIM_X",
    "max_grid_yz": "MAX_GRID_DIM_Y",
    "max_block_z": "MAX_BLOCK_DIM_Z",
    "max_blocks_per_sm": "MAX_BLOCKS_PER_MULTIPROCESSOR",
    "registers_per_sm": "MAX_REGISTERS_PER_MULTIPROCESSOR",
    "registers_per_block": "MAX_REGISTERS_PER_BLOCK",
    "shared_memory_per_sm": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "shared_memory_per_block": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "shared_memory_reserved": "RESERVED_SHARED_MEMORY_PER_BLOCK",
    "copy_engines": "ASYNC_ENGINE_COUNT",
    "l2_size": "L2_CACHE_SIZE",
}
_FIRST_DRIVER_WITH_WHILE = 12040


class Card:
    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.capability = (
            self.attribute("COMPUTE_CAPABILITY_MAJOR"),
            self.attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        self.name: str = _given(driver.cuDeviceGetName(256, self.handle)).split(b"\0")[0].decode()
        self.driver_version = _given(driver.cuDriverGetVersion())

    def attribute(self, name: str) -> int:
        """It is 0 if the driver refuses to say."""
        key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        status, value = driver.cuDeviceGetAttribute(key, self.handle)
        return 0 if status else int(value)

    def limits(self) -> Profile:
        """A profile that holds what the driver and the architecture tell, and nothing measured."""
        values = {
            name: Value(value, origin="published", source="cuda_occupancy.h, CUDA Programming Guide")
            for name, value in allocation_rules(*self.capability).items()
        }
        queried = {name: self.attribute(attribute) for name, attribute in _ATTRIBUTES.items()}
        queried["max_warps_per_sm"] = self.attribute("MAX_THREADS_PER_MULTIPROCESSOR") // queried["warp_size"]
        values |= {name: Value(value, origin="queried") for name, value in queried.items() if value}
        has = {
            "graphs": True,
            "graph-while": self.driver_version >= _FIRST_DRIVER_WITH_WHILE,
            "device-launch": True,
            "cooperative-launch": bool(self.attribute("COOPERATIVE_LAUNCH")),
            "dependent-launch": self.capability >= (9, 0),
        }
        return Profile(self.name, self.name, tuple(feature for feature in has if has[feature]), values)

    def queried(self) -> QueriedCard:
        transfers_per_ms = 2 * self.attribute("MEMORY_CLOCK_RATE")
        peak_gb_s = transfers_per_ms * self.attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8 / 1e6
        return QueriedCard(self.limits(), self.capability, self.attribute("CLOCK_RATE") / 1e3, peak_gb_s)


def visible_cards() -> list[Card]:
    _given(driver.cuInit(0))
    return [Card(_given(driver.cuDeviceGet(number))) for number in range(_given(driver.cuDeviceGetCount()))]


def operating_system() -> str:
    version, _, build = platform.release().partition("-")
    return f"{platform.system()} {version}{' (WSL)' * ('microsoft' in build.lower())}"


def _given(answer: tuple[Any, ...]) -> Any:
    """As `calibration.runtime` checks a call; importing that would bring in Numba, which a study can do without."""
    if answer[0]:
        raise GpusimError(f"the CUDA driver did not describe the card ({driver.CUresult(answer[0]).name})")
    return answer[-1]
