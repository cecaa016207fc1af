"""What a rewrite declares, and what it returns."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpusim.rewrites.common.conditions import Condition
from gpusim.rewrites.common.options import Option
from gpusim.rewrites.common.search import Recipe, Search
from gpusim.workload import Workload


class Outcome(NamedTuple):
    """The rewritten program and what its author must change; a `Draft` makes one.

    `conditions` are about its results, `assumes` about its time, and `at` holds the lines concerned.
    `compiled_share` is the share of the launches that are left to a framework's compiler.
    """

    workload: Workload
    change: str
    assumes: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()
    at: tuple[str, ...] = ()
    compiled_share: float = 0.0


@dataclass(frozen=True)
class Rewrite:
    """All that gpusim knows of a rewrite. One made at the top level of a file in gpusim/rewrites is found.

    apply: takes a workload, a profile and the options, and returns an `Outcome` or raises `NotPossible`.
    summary: what it does to any program, in a few words, for the command's help.
    needs: the features that the card must have.
    example: the function in calibration.programs that carries it out, as "file.function".
    effort: the work it asks for, from 1 (a line or two) to 5 (new kernels). Of rows that gain alike, the one with
        the least in all is recommended. `effort_in_framework` takes its place in PyTorch, CuPy and JAX.
    alone: the settings that `compare` shows; by default, just the name.
    combined: the recipes with other rewrites that `compare` tries.
    prepares: it clears the way for other rewrites, so that every combination starts with it.
    shortens_kernels: `compare` also tries it before the recipes of each rewrite that `keeps_kernels`,
        which is one that changes only how they are launched.
    """

    name: str
    apply: Callable[..., Outcome]
    options: Mapping[str, Option] = field(default_factory=dict)
    needs: tuple[str, ...] = ()
    example: str | None = None
    effort: int = 3
    effort_in_framework: int | None = None
    alone: Callable[[Search], Iterable[Recipe]] | None = None
    combined: Callable[[Search], Iterable[Recipe]] = lambda search: ()
    prepares: bool = False
    shortens_kernels: bool = False
    keeps_kernels: bool = False
    summary: str = ""
