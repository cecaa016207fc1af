"""Answers that print and draw themselves, and turn into JSON. Whatever draws is imported on use."""

import os
import sys
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from msgspec import json, to_builtins
from rich.console import RenderableType

from gpusim.analysis import excerpts, predictor, ranking
from gpusim.analysis.inspection import Contents, KernelFacts
from gpusim.arguments import checked
from gpusim.errors import GpusimError, shorten, unknown
from gpusim.outputs import check_output, write_whole
from gpusim.views import details, inspection, perfetto, screen, terminal, wording
from gpusim.views.console import LOOK_ALIKES
from gpusim.workload import Workload

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gpusim.importers.traces.summary import TraceSummary

PERFETTO_SUFFIXES, REPORT_SUFFIXES = (".json",), (".html", ".htm")


class Shown:
    def __rich__(self) -> RenderableType:
        raise NotImplementedError

    def _in_python(self) -> RenderableType:
        """What `print` and a notebook show. It is what the command shows, unless that names the command's flags."""
        return self.__rich__()

    def to_dict(self) -> dict[str, Any]:
        """Returns what `--json` prints."""
        raise NotImplementedError

    def __repr__(self) -> str:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # So that `print` can write it.
        return terminal.as_text(self._in_python()).encode(encoding, LOOK_ALIKES).decode(encoding)

    def _repr_html_(self) -> str:
        """In a notebook: the text, and under it the picture of any result that has one."""
        from gpusim.views import markup

        plot = getattr(self, "plot", None)
        text = markup.tag("pre", repr(self), style="white-space: pre; overflow-x: auto; line-height: 1.25")
        return markup.tag("div", text, plot and markup.image(plot(), "png", plot.__doc__ or ""))


def plain(record: Any) -> dict[str, Any]:
    """A dataclass as JSON values, without the fields that hold whole objects."""
    return {one.name: to_builtins(getattr(record, one.name)) for one in fields(record) if one.repr}


@dataclass(frozen=True, repr=False)
class Prediction(Shown, predictor.Prediction):
    """The time of one run of a program, with its 90% interval and the causes along its critical path."""

    trace: "TraceSummary | None" = field(repr=False)
    _predictor: predictor.Predictor = field(repr=False, compare=False)

    def __rich__(self) -> RenderableType:
        return details.prediction(self, self.trace)

    def to_dict(self) -> dict[str, Any]:
        replay = (
            {"recorded_us": self.trace.recorded_us, "replayed_us": self.trace.replayed_us}
            if self.trace
            else {}
        )
        return plain(self) | replay

    def plot(self) -> "Figure":
        """Draws where the time goes along the critical path."""
        from gpusim.views.plots import breakdown

        return breakdown.draw(self)

    def plot_timeline(self) -> "Figure":
        """Draws the timeline of a few iterations. After a rewrite, the original program is drawn above it."""
        from gpusim.views.plots import timeline

        return timeline.draw(self._predictor, [self._predictor.predict(), self] if self.rewrite else [self])

    @checked
    def save_perfetto(self, path: str | os.PathLike[str]) -> None:
        """Writes the timeline as a Chrome trace, for ui.perfetto.dev."""
        path = check_output(path, PERFETTO_SUFFIXES)
        (excerpt,) = excerpts.record(self._predictor, [self], excerpts.MOST_STEPS)
        write_whole(path, json.encode(perfetto.trace(excerpt)))


@dataclass(frozen=True, repr=False)
class Comparison(Shown, ranking.Ranking):
    """A program as it stands, and its rewrites and redesigns, fastest first."""

    baseline: Prediction
    _in_full: bool = field(default=False, repr=False, compare=False)

    def __rich__(self) -> RenderableType:
        return details.comparison(self, self.baseline.trace) if self._in_full else screen.comparison(self)

    def _in_python(self) -> RenderableType:
        return self.__rich__() if self._in_full else screen.comparison(self, screen.IN_PYTHON)

    def in_full(self) -> "Comparison":
        """Returns a copy that prints every row and its details instead of one screen, as `--all` does."""
        return replace(self, _in_full=True)

    def to_dict(self) -> dict[str, Any]:
        rows = [plain(row) for row in self.rewrites]
        return {
            "profile": self.profile,
            "baseline": self.baseline.to_dict(),
            "floor_us": self.floor_us,
            "recommended": self.recommended,
            "why": self.why,
            "doubts": list(self.doubts),
            "uneven_loops": [plain(loop) for loop in self.uneven_loops],
            "rewrites": rows,
        }

    def plot(self) -> "Figure":
        """Draws the speedup of each rewrite, with its 90% interval."""
        from gpusim.views.plots import speedups

        return speedups.draw(self)

    @checked
    def plot_timeline(self, name: str | None = None) -> "Figure":
        """Draws the timeline before and after the rewrite of this name, by default the recommended one."""
        from gpusim.views.plots import timeline

        row, rows = wording.best(self), {row.name: row for row in self.rewrites}
        if name is not None:
            if name not in rows:
                raise unknown("row", name, rows)
            row = rows[name]
            if row.prediction is None:
                raise GpusimError(f"{shorten(name)} is not possible: {row.reason}")
        after = [row.prediction] if row and row.prediction else []
        return timeline.draw(self.baseline._predictor, [self.baseline, *after])

    @checked
    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Writes the study as one self-contained web page."""
        path = check_output(path, REPORT_SUFFIXES)
        from gpusim.views import report

        write_whole(path, report.page(self, self.baseline._predictor, self.baseline.trace))


@dataclass(frozen=True, repr=False)
class Inspection(Shown):
    """What `inspect` read. For a cubin only `kernels` is filled in. `trace` holds the totals of a whole trace."""

    profile: str
    kernels: tuple[KernelFacts, ...]
    warnings: tuple[str, ...]
    workload: Workload | None = None
    contents: Contents | None = None
    trace: "TraceSummary | None" = None

    def __rich__(self) -> RenderableType:
        return inspection.render(self.profile, self.kernels, self.warnings, self.contents, self.trace)

    def to_dict(self) -> dict[str, Any]:
        own = plain(self.contents) if self.contents else {"kernels": to_builtins(self.kernels)}
        found = {**to_builtins(self.trace), "workload": own} if self.trace else own
        return {"profile": self.profile, **found, "warnings": list(self.warnings)}
