"""A row's name as the choices that a form makes, and a script's forms as a validation program."""

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

from calibration.programs.program import Problem, Program, Run, Variant

DEPENDENT, QUIET, ONCE = "dependent-launch", "fewer-syncs:every=0", "allocate-once"
# The forms that take a loop's launches away from Numba without a graph.
WITHOUT_NUMBAS_LAUNCHES = (
    "persistent",
    "launcher:to=cuda + persistent",
    "launcher:to=cupy",
    "launcher:to=cuda",
)


def _parsed(text: str) -> tuple[str, dict[str, Any]]:
    """gpusim's own parser would refuse a form that it has no rewrite for, and that may be the best."""
    name, _, options = text.partition(":")
    pairs = (option.split("=") for option in options.split(",") if option)
    return name, {key: int(value) if value.isdigit() else value for key, value in pairs}


class Plan:
    """The rewrites of one form. `"fuse" in plan` says whether it has one; the plain form has none.

    `every` is None if the loop keeps all its waits, and `unroll` is 0 if it has no graph.
    """

    def __init__(self, rewrites: Sequence[str] = ()) -> None:
        self.options = dict(map(_parsed, rewrites))
        self.is_plain = not rewrites
        self.every: int | None = self.options.get("fewer-syncs", {}).get("every")
        self.unroll: int = self.options["graph"].get("unroll", 1) if "graph" in self else 0
        self.launcher: str = self.options.get("launcher", {}).get("to", "")

    def __contains__(self, rewrite: str) -> bool:
        return rewrite in self.options

    @property
    def stride(self) -> int:
        """The iterations from one test to the next, or in one graph."""
        return max(1, self.every or 0, self.unroll)

    def inside(self, iterations: int) -> "Plan":
        """For a short inner loop that never waits: `graph` captures all of it, unless it fills ten unrolled graphs."""
        plan = copy(self)
        if self.unroll == 1 or iterations < 10 * self.unroll:
            plan.unroll = iterations
        return plan


class Forms(Problem):
    """A script's data, and its main loop in each form that `names` lists."""

    names: Sequence[str]

    @abstractmethod
    def form(self, plan: Plan) -> Run:
        """Does all that happens once, and returns the main loop with its prints and checkpoints."""

    @staticmethod
    def tolerance(plan: Plan) -> float:
        """How far this form's result may be from the plain form's, as a share of its size."""
        return 1e-6

    @classmethod
    def program(cls) -> Program:
        def variant(rewrites: list[str]) -> Variant:
            plan = Plan(rewrites)
            return Variant(rewrites, partial(cls.form, plan=plan), tolerance=cls.tolerance(plan))

        variants = [variant(name.split(" + ")) for name in cls.names]
        return Program(cls, {}, variant([]).prepare, variants)


def graphs(*unrolls: int, after: str = "") -> list[str]:
    """The names of a graph of one iteration, and of graphs of more."""
    names = ["graph", *(f"graph:unroll={unroll}" for unroll in unrolls)]
    return [f"{after} + {name}" if after else name for name in names]


def rarer_tests(*settings: int, then: Sequence[str] = ("", "graph")) -> list[str]:
    """The names of the forms that test in every Nth iteration; by default, with and without a graph."""
    return [f"fewer-syncs:every={every}{more and ' + '}{more}" for every in settings for more in then]
