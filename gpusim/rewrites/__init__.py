"""Rewrites. Each takes a workload and a card's limits, and returns a workload of another structure.

Each file here declares one rewrite, or a close pair; `common` holds what they are made from.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pkgutil import iter_modules

from msgspec.structs import replace

from gpusim.errors import GpusimError, NotPossible, located, shorten, unknown
from gpusim.profiles import Profile
from gpusim.rewrites.common.conditions import UNKNOWN, Condition
from gpusim.rewrites.common.mixing import with_less_mixing
from gpusim.rewrites.common.ordering import without_idle_steps
from gpusim.rewrites.common.rewrite import Rewrite
from gpusim.rewrites.common.warming import with_warmer_copies
from gpusim.workload import Workload


def _declared() -> dict[str, Rewrite]:
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    found = [one for module in modules for one in vars(module).values() if isinstance(one, Rewrite)]
    return {rewrite.name: rewrite for rewrite in sorted(found, key=lambda one: (one.effort, one.name))}


REWRITES = _declared()
EXAMPLES_PACKAGE = "calibration.programs"


@dataclass(frozen=True)
class Rewritten:
    """`examples` names, for each rewrite that has one, the function that shows how to write it.

    `assumptions` holds the conditions that are unknown, and what the time rests on. `at` holds the lines to change.
    """

    workload: Workload
    changes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()
    at: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    compiled_share: float = 0.0


def find_rewrite(name: str) -> Rewrite:
    if name.strip().lower() not in REWRITES:
        raise unknown("rewrite", name, REWRITES)
    return REWRITES[name.strip().lower()]


def parse(text: str) -> tuple[Rewrite, dict[str, object]]:
    """Reads NAME or NAME:key=value,key=value."""
    name, _, settings = text.partition(":")
    rewrite, options = find_rewrite(name), {}
    with located(rewrite.name):
        for setting in filter(str.strip, settings.split(",")):
            key, equals, value = (part.strip() for part in setting.partition("="))
            if not equals:
                raise GpusimError(f"write options as key=value, not '{shorten(setting)}'")
            if key not in rewrite.options:
                raise unknown("option", key, rewrite.options)
            with located(key):
                options[key] = rewrite.options[key].parse(value)
    return rewrite, options


def parts(text: str) -> tuple[str, ...]:
    """The rewrites in "a + b", as a comparison names a combination. The plus of 1e+3 stays."""
    return tuple(part.strip() for part in re.split(r"\+(?!\d)", text))


def with_option(text: str, key: str, value: object) -> str:
    """A rewrite's text with one option set."""
    rewrite, options = parse(text)
    return f"{rewrite.name}:" + ",".join(f"{name}={one}" for name, one in {**options, key: value}.items())


def _tidied(workload: Workload) -> Workload:
    steps = without_idle_steps(workload.steps)
    if not steps:
        raise NotPossible("the program does nothing")
    return replace(workload, steps=steps, measured=None)


def apply(workload: Workload, rewrites: Sequence[str], profile: Profile) -> Rewritten:
    """Applies rewrites in order. The result has no `measured`, since nobody has run it."""
    done = Rewritten(workload)
    for text in rewrites:
        parse(text)  # A mistake in any text comes before a refusal.
    for text in rewrites:
        done = apply_next(done, text, profile)
    return done


def apply_next(done: Rewritten, text: str, profile: Profile) -> Rewritten:
    """One more rewrite, on a program that may have had others."""
    rewrite, options = parse(text)
    with located(rewrite.name):
        workload = done.workload if done.changes else _tidied(done.workload)
        for feature in rewrite.needs:
            profile.require(feature)
        outcome = rewrite.apply(workload, profile, **options)
        rewritten = with_less_mixing(workload, _tidied(outcome.workload), profile)
        workload = with_warmer_copies(workload, rewritten, profile)
    unsure = [condition.text for condition in outcome.conditions if condition.status == UNKNOWN]
    return Rewritten(
        workload,
        (*done.changes, outcome.change),
        tuple(dict.fromkeys([*done.assumptions, *unsure, *outcome.assumes])),
        (*done.examples, *([f"{EXAMPLES_PACKAGE}.{rewrite.example}"] if rewrite.example else [])),
        tuple(dict.fromkeys([*done.conditions, *outcome.conditions])),
        tuple(dict.fromkeys([*done.at, *outcome.at])),
        (*done.texts, text),
        max(done.compiled_share, outcome.compiled_share),
    )
