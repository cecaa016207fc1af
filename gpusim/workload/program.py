"""A whole program: its kernels and its steps."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType

from msgspec import field
from msgspec.structs import asdict, force_setattr, replace

from gpusim.units import parse_bytes
from gpusim.workload.data import Data
from gpusim.workload.kernels import Kernel
from gpusim.workload.steps import Step, launched_in

LAUNCHERS = ("cuda", "numba", "cupy", "torch")


class Workload(Data, frozen=True, kw_only=True, dict=True):
    """A program; docs/workloads.md explains each field."""

    name: str = ""
    launcher: str = "cuda"
    measured: str | None = None
    measured_on: str | None = None
    profile: str | None = None
    pending_launch_limit: int | None = None
    profiled: bool = False
    observed: bool = False
    bare_numba_launch: str | None = None
    driver_launch: str | None = None
    host_jitter: float = 0
    h2d_gb_s: float = 0
    d2h_gb_s: float = 0
    pageable_h2d_gb_s: float = 0
    pageable_d2h_gb_s: float = 0
    round_trip: str | None = None
    copy_handover: str | None = None
    notes: Sequence[str] = ()
    kernels: Mapping[str, Kernel] = field(default_factory=dict)
    steps: Sequence[Step] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "kernels", MappingProxyType(dict(self.kernels)))
        force_setattr(self, "steps", tuple(self.steps))
        if isinstance(self.notes, list):
            force_setattr(self, "notes", tuple(self.notes))

    def __reduce__(self) -> tuple[object, ...]:
        # A read-only mapping cannot be pickled, and sweeps send workloads to other processes.
        return _rebuild, ({**asdict(self), "kernels": dict(self.kernels)},)

    @cached_property
    def _completed(self) -> dict[Kernel, Kernel]:
        return {}

    @cached_property
    def _narrowed(self) -> dict[tuple[str, str], Kernel]:
        return {}

    def whole(self, name: str) -> Kernel:
        return self.completed(self.kernels[name])

    def launched_as(self, name: str, stage: str | None = None) -> Kernel:
        """What a launch runs. Behind a switch that is one stage, with the resources of the largest."""
        if stage is None:
            return self.whole(name)
        if (name, stage) not in self._narrowed:
            self._narrowed[name, stage] = self._narrow(name, stage)
        return self._narrowed[name, stage]

    def _narrow(self, name: str, stage: str) -> Kernel:
        kernel, chosen = self.kernels[name], self.whole(stage)

        def narrowed(form: Kernel) -> Kernel:
            shape = {"grid": form.grid or chosen.blocks, "block": form.block or chosen.block}
            return replace(self.completed(form), stages=(stage,), code_size=chosen.code_size, **shape)

        return replace(narrowed(kernel), timed_as=kernel.timed_as and narrowed(kernel.timed_as))

    def completed(self, kernel: Kernel) -> Kernel:
        """A kernel with what it takes from its stages filled in: shape, resources and code size."""
        if not kernel.stages:
            return kernel
        if kernel not in self._completed:
            self._completed[kernel] = self._complete(kernel)
        return self._completed[kernel]

    def _complete(self, kernel: Kernel) -> Kernel:
        stages = [self.whole(stage) for stage in dict.fromkeys(kernel.stages)]
        return replace(
            kernel,
            grid=kernel.grid or max(stage.blocks for stage in stages),
            block=kernel.block or max(stage.threads_per_block for stage in stages),
            registers=max(part.registers or 0 for part in [kernel, *stages]) or None,
            shared_memory=max(parse_bytes(part.shared_memory) for part in [kernel, *stages]),
            code_size=kernel.code_size or sum(parse_bytes(stage.code_size) for stage in stages),
            library=any(part.library for part in [kernel, *stages]),
        )

    def launched(self) -> list[str]:
        return launched_in(self.steps)


def _rebuild(fields: dict[str, object]) -> Workload:
    return Workload(**fields)  # type: ignore[arg-type]
