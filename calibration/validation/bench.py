"""Times the forms of one validation program, in a process that has the card to itself meanwhile."""

import ctypes
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec

import msgspec
from cuda.bindings import driver
from msgspec.structs import replace
from numba import cuda

from calibration import programs
from calibration.programs.program import Problem, Run, Variant
from calibration.recording.free_core import FreeCore
from calibration.runner.device import Device
from calibration.runtime import Graph, capture, pending_launch_limit, set_pending_launch_limit
from calibration.runtime.device_launches import DEFAULT_PENDING_LAUNCHES
from calibration.runtime.driver import Array, checked
from calibration.validation.results import Case, VariantResult
from calibration.validation.stopwatch import Stopwatch
from gpusim.importers.scripts.conversion import import_observation
from gpusim.importers.scripts.observation import Observation
from gpusim.profiles import Profile
from gpusim.rewrites import REWRITES
from gpusim.workload.checks import check
from gpusim.workload.toml import to_table

_WARMING_LAUNCHES = 8
# A shorter form runs twice in a round, first to take back the caches from the form before.
_SHORT_US = 5_000
# A form that has taken this long in all sits out the rounds after the third.
_ENOUGH_US, _FEWEST_ROUNDS = 200_000, 3


@dataclass
class _Form:
    """A variant, or the plain form."""

    variant: Variant
    stopwatch: Stopwatch
    run: Run | None = None
    limit: int = DEFAULT_PENDING_LAUNCHES
    times_us: list[float] = field(default_factory=list)
    matched: bool = True
    error: str = ""

    @property
    def needs_timing(self) -> bool:
        return not self.error and (len(self.times_us) < _FEWEST_ROUNDS or sum(self.times_us) < _ENOUGH_US)


def features_needed(variant: Variant) -> set[str]:
    names = {text.partition(":")[0] for text in variant.rewrites}
    needed = {feature for name in names & set(REWRITES) for feature in REWRITES[name].needs}
    return needed | {"device-launch"} if variant.children else needed


def _lacks(variant: Variant, features: set[str]) -> str:
    lacks_cupy = variant.needs_cupy and not find_spec("cupy")
    return ", ".join(sorted(features_needed(variant) - features) + ["the package cupy"] * lacks_cupy)


class Bench:
    """Compiles a program's forms at one size, runs each once, and checks its result.

    `announce` is told which form is about to use the card, so that whoever outlives a crash knows its cause.
    `crashed` names the forms that did so before, with the error; they are left out.
    """

    def __init__(
        self, name: str, size: str, crashed: Mapping[str, str], announce: Callable[[str], None]
    ) -> None:
        self.name, self.size, self._announce = name, size, announce
        sys.argv[0] = str(programs.command(name, size).script)  # gamdpy reads that file into its output.
        self.program = program = programs.load(name, size)
        features = set(Device().limits().features)
        lacking = {one.name: _lacks(one, features) for one in program.variants}
        self.skipped = [
            f"{programs.label(name, size)}, {one}: needs {need}" for one, need in lacking.items() if need
        ]
        self._problem = program.problem(*program.sizes.get(size, ()))
        self._core = FreeCore()
        self._plain, *self._forms = (
            _Form(one, Stopwatch(self._core, _wait_for_card), error=crashed.get(one.name, ""))
            for one in (Variant([], program.plain), *program.variants)
            if not lacking.get(one.name)
        )
        self._expected: list[Array] = []
        for form in (form for form in (self._plain, *self._forms) if not (form.error or self._plain.error)):
            with self._trying(form):
                self._prepare(form)

    def measure(self, rounds: int, observation: bytes, profile: Profile) -> Case:
        """A redesign's workload is made from `observation`, which is in MessagePack."""
        for _ in range(rounds):
            for form in (
                form for form in (self._plain, *self._forms) if form.needs_timing and not self._plain.error
            ):
                with self._trying(form):
                    self._core.settle()
                    if form.times_us and form.times_us[-1] < _SHORT_US:
                        form.stopwatch.time_us(self._ready(form))
                    form.times_us.append(round(form.stopwatch.time_us(self._ready(form)), 2))
                    if len(form.times_us) == 1:  # It has now met what an earlier run left behind.
                        self._check(form)
        if self._plain.error:
            return Case(self.name, self.size, error=self._plain.error)
        return Case(
            self.name,
            self.size,
            times_us=self._plain.times_us,
            variants=[self._result(form, observation, profile) for form in self._forms],
        )

    @contextmanager
    def _trying(self, form: _Form) -> Iterator[None]:
        self._announce(form.variant.name)
        try:
            yield
        except Exception as error:
            form.run, form.times_us, form.error = None, [], traceback.format_exc()
            if driver.cuCtxSynchronize()[0] != driver.CUresult.CUDA_SUCCESS:
                raise RuntimeError("the error above has left the CUDA context unusable") from error
        self._announce("")

    def _prepare(self, form: _Form) -> None:
        if form.variant.children:
            form.limit = pending_launch_limit(form.variant.children(self._problem))
        form.run = form.variant.prepare(self._problem)
        self._ready(form)()
        _wait_for_card()
        if form is self._plain:
            self._expected = self._problem.result()
        self._check(form)

    def _ready(self, form: _Form) -> Run:
        """The form's run, with its data reset and the card idle."""
        assert form.run is not None
        set_pending_launch_limit(form.limit)
        _reset(self._problem)
        return form.run

    def _check(self, form: _Form) -> None:
        form.matched &= self.program.agree(self._expected, self._problem.result(), form.variant.tolerance)

    def _result(self, form: _Form, observation: bytes, profile: Profile) -> VariantResult:
        variant, table = form.variant, None
        if variant.workload:
            with self._trying(form):
                plain = import_observation(
                    msgspec.msgpack.decode(observation, type=Observation), profile
                ).workload
                redesign = replace(
                    variant.workload(self._problem, plain), name=f"{plain.name}, {variant.name}"
                )
                check(redesign)
                table = to_table(redesign)
        return VariantResult(
            name=variant.name,
            rewrites=list(variant.rewrites),
            workload=table,
            times_us=form.times_us,
            matched=form.matched and not form.error,
            pending_launch_limit=form.limit if variant.children else None,
            error=form.error,
            tolerance=self.program.tolerance if variant.tolerance is None else variant.tolerance,
        )


@cuda.jit
def _nothing(array: Array, number: int) -> None:
    pass


def _reset(problem: Problem) -> None:
    """Resetting the data pushes the launch paths out of the CPU's caches, but times are steady state."""
    problem.reset()
    # A script runs once, so the results that it keeps go to fresh pages, and not to those of the round before.
    ctypes.CDLL(None).malloc_trim(0)
    for _ in range(_WARMING_LAUNCHES):
        _nothing[1, 1, problem.stream](_scratch(), 0)
        _empty_graph().launch()
        cuda.synchronize()


@cache
def _empty_graph() -> Graph:
    stream = cuda.stream()
    return capture(stream, lambda: _nothing[1, 1, stream](_scratch(), 0))


@cache
def _scratch() -> Array:
    return cuda.device_array(1)


def _wait_for_card() -> None:
    """Through the driver alone, since this may interrupt Numba's own code."""
    checked(driver.cuCtxSynchronize())
