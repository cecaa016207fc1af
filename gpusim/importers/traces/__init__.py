"""Profiler traces to workloads.

A reader for each format gives a `Timeline`. `conversion` joins its calls to their GPU work (`joining`), makes
them `actions`, picks the part to model (`extent`), folds `loops`, and writes the workload (`building`).
"""

from __future__ import annotations

import gc
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from gpusim.errors import located

if TYPE_CHECKING:
    from gpusim.importers.traces.conversion import ImportedTrace
    from gpusim.profiles import Profile

__all__ = ["import_trace"]

_READING_SHARE = 0.45


def import_trace(
    path: Path,
    profile: Profile,
    *,
    device: int | None = None,
    process: int | None = None,
    region: str | None = None,
    progress: Callable[[float], None] | None = None,
    on_own_card: bool = False,
) -> ImportedTrace:
    """The workload of one process on one card, by default the busiest.

    `region` names a range to model alone. `progress` is told the share done. With `on_own_card`, `profile` only
    serves if the trace's card has none.
    """
    from gpusim.importers.traces.conversion import convert
    from gpusim.importers.traces.formats import read_timeline
    from gpusim.progress import part_of

    report = progress or (lambda share: None)
    was_collecting = gc.isenabled()
    gc.disable()  # millions of objects and no cycles: collections would only make the time grow faster than the file
    try:
        with located(path):
            timeline = read_timeline(path, part_of(report, 0, _READING_SHARE))
            imported = convert(
                timeline,
                profile,
                Path(path.name.removesuffix(".gz")).stem,
                device=device,
                process=process,
                region=region,
                progress=part_of(report, _READING_SHARE, 1),
                on_own_card=on_own_card,
            )
    finally:
        if was_collecting:
            gc.enable()
    report(1.0)
    return imported
