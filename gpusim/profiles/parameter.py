"""What can be said of a parameter: its bounds, what moves it in a draw, and what fits it."""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

# The fit's stages, in order. Each fits its parameters to the benchmarks that isolate them, given those before.
STAGES = (
    *("calls", "streams", "copies", "graphs", "memory", "barriers", "numba", "cupy", "torch"),
    *("device loops", "device calls", "fans", "code", "pauses", "items", "real children"),
)
HOST_STAGES = ("calls", "numba", "cupy", "torch")
# The uncertain quantities from which intervals are drawn. Each moves a group of parameters together.
FACTORS = (
    "host speed",
    "host calls",
    "recorded host",
    "link latency",
    "link bandwidth",
    "card",
    "device runtime",
)


class Move(NamedTuple):
    """`factor` moves a parameter, by the spread of the parameter named `spread_of`."""

    factor: str
    spread_of: str


@dataclass(frozen=True)
class Parameter:
    """One quantity of the model. A profile gives it a value between `lowest` and `highest`."""

    name: str
    default: float
    unit: str
    meaning: str
    group: str
    lowest: float = 0.0
    highest: float = 1e12
    _: KW_ONLY
    # Which of FACTORS moves it by its own spread, and a second that does so by another's.
    factor: str = ""
    also: Move | None = None
    # It falls as its factor rises: it speeds the card up, or the fit trades it against a delay.
    rate: bool = False
    # Such a rate that is higher on the machines whose delays are longer, and so rises with its factor after all.
    offsets_delays: bool = False
    # The floor, the time with no launch overhead, is taken without it, or without what exceeds another parameter.
    overhead: bool = False
    overhead_above: str = ""
    # Which of STAGES fits it. With none it is queried, read straight from a series of samples, or assumed.
    stage: str = ""
    # For one of the model's errors: the stages whose residuals give it.
    error_of: tuple[str, ...] = ()
    # Added to its fitted spread, for what changes from day to day and so cannot show in one calibration.
    least_spread: float = 0.0
    # For one of the model's errors: the least that it is on a card that borrows another's profile.
    when_borrowed: float = 0.0

    def __post_init__(self) -> None:
        assert {self.stage, *self.error_of} <= {"", *STAGES}, f"{self.name} names an unknown stage"
        assert all(move.factor in FACTORS for move in self.moves), f"{self.name} names an unknown factor"

    @property
    def exact(self) -> bool:
        """Limits and sizes are never drawn at random."""
        return self.group in ("limit", "error")

    @property
    def moves(self) -> list[Move]:
        return [move for move in (Move(self.factor, self.name), self.also) if move and move.factor]
