"""The names that a script's forms carry out, so that no other name passes for a simpler form."""

import re
from collections.abc import Sequence

from calibration.programs.forms.plans import Plan

GRAPH, LAUNCHER = r"graph(:unroll=\d+)?", "launcher:to=(cuda|cupy)"
FEWER_SYNCS, SPREAD = r"fewer-syncs:every=[1-9]\d*", "spread:over=(warp|block)"
WORK_LIST, STREAMS = r"work-list(:threshold=\d+)?", r"streams(:count=[1-9]\d*)?"


def accept(plan: Plan, *families: Sequence[str]) -> None:
    """Raises unless the plan fits a family: each rewrite matches its own pattern, and each pattern is used.

    A pattern that starts with a question mark may stay unused.
    """
    texts = [
        name + ":" * bool(options) + ",".join(f"{key}={value}" for key, value in options.items())
        for name, options in plan.options.items()
    ]

    def fits(family: Sequence[str]) -> bool:
        left = list(texts)
        for pattern in family:
            if found := [text for text in left if re.fullmatch(pattern.removeprefix("?"), text)]:
                left.remove(found[0])
            elif not pattern.startswith("?"):
                return False
        return not left

    if texts and not any(map(fits, families)):
        raise NotImplementedError(f"this script has no form for {' + '.join(texts)}")
