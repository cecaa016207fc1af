"""One long kernel a batch, a new histogram for each, and a test on the spread of all the batches so far.

The histograms are the result, so a form that does not read each one back keeps them in a log on the card.
"""

import math
from collections.abc import Callable

import numpy as np
from numba import cuda
from numba.cuda.random import create_xoroshiro128p_states

from calibration.programs.forms.accepted import FEWER_SYNCS, LAUNCHER, accept
from calibration.programs.forms.between_readbacks import fetcher
from calibration.programs.forms.issuing import issuer
from calibration.programs.forms.numba_loops import Call
from calibration.programs.forms.packed_calls import Transfer, from_launcher
from calibration.programs.forms.plans import DEPENDENT, ONCE, Forms, Plan
from calibration.programs.program import Run
from calibration.programs.scripts import skin_photons as script
from calibration.runtime import (
    Counter,
    as_device_function,
    blocks_that_fit,
    capture,
    capture_while,
    set_condition,
)
from calibration.runtime.driver import Array

BINS, PHOTONS, MOST, TARGET = script.BINS, script.PHOTONS, script.MAX_BATCHES, script.TARGET
SHAPE, FEWEST = (PHOTONS // 256, 256), 21
trace, tally = map(as_device_function, (script.trace, script.tally))
# Runs some batches, and returns their histograms.
Batches = Callable[[], Array]


@cuda.jit
def trace_and_tally(states: Array, reflected: Array, deepest: Array, profile: Array) -> None:
    trace(states, reflected, deepest)
    tally(reflected, deepest, profile)


@cuda.jit
def clear_bins(profile: Array) -> None:
    profile[cuda.threadIdx.x] = 0.0


@cuda.jit(device=True, forceinline=True)
def is_last(profile: Array, log: Array, estimates: Array, counter: Array) -> bool:
    """For one block, whose first thread gets the answer. It logs the histogram, and clears it for the next batch."""
    batch, me = counter[0], cuda.threadIdx.x
    if me < BINS:
        log[batch, me], profile[me] = profile[me], 0.0
    cuda.syncthreads()
    if me > 0:
        return False
    total = mean = square = 0.0
    for place in range(BINS):
        total += log[batch, place]
    estimates[batch], done = total / PHOTONS, batch + 1
    for place in range(done):
        mean += estimates[place] / done
    for place in range(done):
        square += (estimates[place] - mean) ** 2
    counter[0] = done
    return bool(done >= MOST or (done >= FEWEST and math.sqrt(square) / done < TARGET))


@cuda.jit
def log_and_test(condition: int, records: tuple[Array, ...]) -> None:
    if is_last(*records):
        set_condition(condition, 0)


@cuda.jit
def all_batches(
    states: Array, reflected: Array, deepest: Array, records: tuple[Array, ...], stop: Array
) -> None:
    """Each stride hands the script's kernels the photons that are left."""
    grid = cuda.cg.this_grid()
    for _ in range(MOST):
        for first in range(0, PHOTONS, cuda.gridsize(1)):
            trace(states[first:], reflected[first:], deepest[first:])
        grid.sync()
        for first in range(0, PHOTONS, cuda.gridsize(1)):
            tally(reflected[first:], deepest[first:], records[0])
        grid.sync()
        if cuda.blockIdx.x == 0:
            answer = is_last(*records)
            if cuda.threadIdx.x == 0:
                stop[0] = answer
        grid.sync()
        if stop[0]:
            break


class Skin(Forms):
    names = (
        ONCE,
        "fuse",
        "fewer-syncs:every=1",
        *(
            f"{ONCE} + {more}"
            for more in (
                "graph",
                "fewer-syncs:every=1 + graph",
                "fewer-syncs:every=1 + fuse + graph",
                "fewer-syncs:every=4 + fuse + graph",
                "graph-while",
                "fuse + graph-while",
                "persistent",
                "launcher:to=cuda",
            )
        ),
    )

    def __init__(self) -> None:
        super().__init__()
        self.states = self.state(create_xoroshiro128p_states(PHOTONS, seed=2024).copy_to_host())
        self.photons = cuda.device_array(PHOTONS), cuda.device_array(PHOTONS)
        self.estimates: list[float] = []

    def _calls(self, plan: Plan, profile: Array) -> list[Call]:
        if "fuse" in plan:
            return [Call(trace_and_tally, *SHAPE, (self.states, *self.photons, profile))]
        return [
            Call(script.trace, *SHAPE, (self.states, *self.photons)),
            Call(script.tally, *SHAPE, (*self.photons, profile)),
        ]

    def _on_card(self, plan: Plan) -> Batches:
        stream, counter, profile = self.stream, Counter(self.stream), cuda.to_device(np.zeros(BINS))
        log, estimates = cuda.device_array((MOST, BINS)), cuda.device_array(MOST)
        records = profile, log, estimates, counter.array
        if "persistent" in plan:
            given = self.states, *self.photons, records, cuda.device_array(1, np.int32)
            launch: Run = Call(
                all_batches, blocks_that_fit(all_batches, *SHAPE, *given), SHAPE[1], given
            ).launch
        else:
            issue, test = issuer(plan, stream, self._calls(plan, profile)), log_and_test[1, BINS, stream]
            launch = capture_while(stream, lambda condition: (issue(), test(condition, records))).launch

        def batches() -> Array:
            counter.reset()
            launch()
            return log.copy_to_host()[: counter.array[0]]

        return batches

    def _batches(self, plan: Plan) -> Batches:
        if "graph-while" in plan or "persistent" in plan:
            return self._on_card(plan)
        stream, zeros, syncs = self.stream, np.zeros(BINS), plan.every is None
        log = cuda.device_array((plan.stride, BINS))
        rows = [log[place] for place in range(plan.stride)]
        if plan.launcher:
            steps: list[Call | Transfer] = []
            for row in rows:
                steps += [Transfer(row, zeros), *self._calls(plan, row)]
            issue, read = from_launcher(plan, stream, steps), fetcher(plan, stream, log)
            return lambda: (issue(zeros), syncs and cuda.synchronize(), read())[-1]
        if plan.unroll:
            calls = [
                one for row in rows for one in (Call(clear_bins, 1, BINS, (row,)), *self._calls(plan, row))
            ]
            graph = capture(stream, issuer(plan, stream, calls))
            return lambda: (graph.launch(), syncs and cuda.synchronize(), log.copy_to_host())[-1]  # type: ignore[func-returns-value]

        def batches() -> Array:
            for row in rows:
                if ONCE in plan:
                    row.copy_to_device(zeros)
                profile = row if ONCE in plan else cuda.to_device(np.zeros(BINS))
                for one in self._calls(plan, profile):
                    one.launch()
            if syncs:
                cuda.synchronize()
            return log.copy_to_host() if ONCE in plan else [profile.copy_to_host()]

        return batches

    def form(self, plan: Plan) -> Run:
        kept = ONCE, f"?{FEWER_SYNCS}", "?fuse"
        accept(
            plan,
            ["?fewer-syncs:every=1", "?fuse"],
            [*kept, f"?{LAUNCHER}"],
            [*kept, f"?{DEPENDENT}", "graph"],
            [ONCE, "?fuse", "graph-while"],
            [ONCE, "persistent"],
        )
        batches = self._batches(plan)

        def run() -> None:
            total, self.estimates = np.zeros(BINS), []
            estimates = self.estimates
            for _ in range(0, MOST, plan.stride):
                for counts in batches():
                    total += counts
                    estimates.append(counts.sum() / PHOTONS)
                error = np.std(estimates) / math.sqrt(len(estimates))
                if len(estimates) >= MOST or (len(estimates) >= FEWEST and error < TARGET):
                    break

        return run

    def result(self) -> list[Array]:
        """The batches up to the first that passes the test. A rarer test only adds further ones."""
        estimates = np.array(self.estimates)
        passing = (
            n for n in range(FEWEST, len(estimates) + 1) if estimates[:n].std() / math.sqrt(n) < TARGET
        )
        return [estimates[: next(passing, MOST)]]


PROGRAM = Skin.program()
