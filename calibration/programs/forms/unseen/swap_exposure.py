"""One launch a week. After each quarter, a valuation that takes ever shorter host arrays, a large readback and NumPy.

That readback always stays, so there is no form with fewer syncs. `fuse` joins a valuation to its week's launch.
With `device-arrays`, `graph` holds all the launches between two readbacks, and a counter gives the arrays' length.
Without it, only the weeks leave Numba's hands.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.random import create_xoroshiro128p_states

from calibration.programs.cuda_c import cooperative
from calibration.programs.forms.accepted import GRAPH, LAUNCHER, accept
from calibration.programs.forms.between_readbacks import fetcher, steps_then_fetch
from calibration.programs.forms.numba_loops import Call, Loop
from calibration.programs.forms.packed_calls import from_compiled_code
from calibration.programs.forms.plans import DEPENDENT, Forms, Plan
from calibration.programs.program import Run
from calibration.programs.scripts.unseen import swap_exposure as script
from calibration.runtime import Counter, as_device_function, blocks_that_fit
from calibration.runtime.driver import Array, device_address
from calibration.runtime.graph_loops import add_to_counter

PATHS, PER_YEAR, PAYMENTS, QUARTER = script.N_PATHS, script.STEPS_PER_YEAR, 4 * script.YEARS, 13
WEEKS, DT, SHAPE = script.YEARS * PER_YEAR - 1, 1.0 / PER_YEAR, ((PATHS + 255) // 256, 256)
ON_CARD = "device-arrays"
evolve, swap_exposure = map(as_device_function, (script.evolve, script.swap_exposure))
# Takes the number of payments that are left, runs a quarter, and returns the exposures on the host.
Quarter = Callable[[int], Array]

IN_CUDA_C = f"""
#include <cooperative_groups.h>
constexpr int PATHS = {PATHS};
constexpr double KAPPA = {script.KAPPA}, THETA = {script.THETA}, SIGMA = {script.SIGMA}, TWO_PI = {2 * np.pi};
"""
IN_CUDA_C += """
struct State {
    unsigned long long s0, s1;
};

// Numba's xoroshiro128+. Its normal numbers of double precision start from uniform ones of single precision.
__device__ float uniform(State& state) {
    const unsigned long long s0 = state.s0, s1 = state.s1 ^ s0, bits = s0 + state.s1;
    state.s0 = (s0 << 55 | s0 >> 9) ^ s1 ^ s1 << 14;
    state.s1 = s1 << 36 | s1 >> 28;
    return (bits >> 11) * (1.0 / (1ull << 53));
}

extern "C" __global__ void all_weeks(double* rate, double* discount, State* states, double dt, long long weeks) {
    auto grid = cooperative_groups::this_grid();
    const int me = blockIdx.x * blockDim.x + threadIdx.x, all = gridDim.x * blockDim.x;
    for (int week = 0; week < weeks; week++) {
        for (int i = me; i < PATHS; i += all) {
            const double decay = exp(-KAPPA * dt), sd = SIGMA * sqrt((1 - decay * decay) / (2 * KAPPA));
            const float u1 = uniform(states[i]), u2 = uniform(states[i]);
            const double normal = sqrt(-2.0 * logf(u1)) * cos(TWO_PI * u2);
            const double r = THETA + (rate[i] - THETA) * decay + sd * normal;
            discount[i] *= exp(-0.5 * (rate[i] + r) * dt);
            rate[i] = r;
        }
        grid.sync();
    }
}
"""


@cuda.jit
def evolve_and_value(
    rate: Array, discount: Array, a: Array, b: Array, strike: float, out: Array, states: Array, dt: float
) -> None:
    evolve(rate, discount, states, dt)
    swap_exposure(rate, discount, a, b, strike, out)


@cuda.jit
def value_counted(
    counter: Array, rate: Array, discount: Array, a: Array, b: Array, strike: float, out: Array
) -> None:
    left = PAYMENTS - 1 - counter[0]
    swap_exposure(rate, discount, a[:left], b[:left], strike, out)


@cuda.jit
def evolve_and_value_counted(
    counter: Array,
    rate: Array,
    discount: Array,
    a: Array,
    b: Array,
    strike: float,
    out: Array,
    states: Array,
    dt: float,
) -> None:
    left = PAYMENTS - 1 - counter[0]
    evolve(rate, discount, states, dt)
    swap_exposure(rate, discount, a[:left], b[:left], strike, out)


@cuda.jit
def all_weeks(rate: Array, discount: Array, states: Array, dt: float, weeks: int) -> None:
    """Each stride hands the script's kernel the paths that are left."""
    grid = cuda.cg.this_grid()
    for _ in range(weeks):
        first = 0
        while first < PATHS:
            evolve(rate[first:], discount[first:], states[first:], dt)
            first += cuda.gridsize(1)
        grid.sync()


class Swap(Forms):
    names = (
        ON_CARD,
        "fuse",
        *(
            f"{ON_CARD} + {more}"
            for more in (
                "graph",
                "fuse + graph",
                f"{DEPENDENT} + graph",
                f"fuse + {DEPENDENT} + graph",
                "graph-while",
                "persistent",
                "launcher:to=cuda + persistent",
                "launcher:to=cupy",
                "launcher:to=cuda",
            )
        ),
    )

    def __init__(self) -> None:
        super().__init__()
        self.bonds = a, b = script.bond_coefficients(0.25 * np.arange(1, PAYMENTS + 1))
        curve = np.exp(a - b * script.R0)
        self.par_rate = (1 - curve[-1]) / (0.25 * curve.sum())
        self.states = self.state(create_xoroshiro128p_states(PATHS, seed=2024).copy_to_host())
        self.paths = self.state(np.full(PATHS, script.R0)), self.state(np.ones(PATHS))
        self.exposure, self.counter = cuda.device_array(PATHS), Counter(self.stream)
        self.week = Call(script.evolve, *SHAPE, (*self.paths, self.states, DT))
        self.profile: list[tuple[Any, ...]] = []

    def reset(self) -> None:
        super().reset()
        self.counter.reset()
        self.profile = []

    def _note(self, week: int, exposure: Array) -> None:
        self.profile.append((week / PER_YEAR, exposure.mean(), np.percentile(exposure, 97.5)))

    def _plain(self) -> None:
        (rate, discount), (a, b), states, exposure = self.paths, self.bonds, self.states, self.exposure
        for week in range(1, WEEKS + 1):
            script.evolve[SHAPE](rate, discount, states, 1.0 / PER_YEAR)
            if week % QUARTER == 0:
                left = PAYMENTS - week // QUARTER
                script.swap_exposure[SHAPE](rate, discount, a[:left], b[:left], self.par_rate, exposure)
                self._note(week, exposure.copy_to_host())

    def _weeks(self, plan: Plan, count: int) -> Run:
        if "persistent" in plan and plan.launcher:
            numbers = np.uint64(device_address(self.states)), np.float64(DT), np.int64(count)
            return cooperative(IN_CUDA_C, "all_weeks", SHAPE[:1], SHAPE[1:], (*self.paths, *numbers))
        if "persistent" in plan:
            arguments = *self.week.arguments, count
            return Call(all_weeks, blocks_that_fit(all_weeks, *SHAPE, *arguments), SHAPE[1], arguments).launch
        is_whole = plan.unroll >= count or (plan.unroll == 1 and ON_CARD in plan)
        calls = [self.week]
        return Loop(self.stream, count, lambda _: calls).form(plan.inside(count) if is_whole else plan)

    def _quarter(self, plan: Plan) -> Quarter:
        a, b = map(cuda.to_device, self.bonds) if ON_CARD in plan else self.bonds
        stream, exposure, is_fused = self.stream, self.exposure, "fuse" in plan
        count, rest = QUARTER - is_fused, (self.par_rate, exposure, *((self.states, DT) if is_fused else ()))
        if plan.unroll and ON_CARD in plan:
            counted = evolve_and_value_counted if is_fused else value_counted
            last = [
                Call(counted, *SHAPE, (self.counter.array, *self.paths, a, b, *rest)),
                Call(add_to_counter, 1, 1, (self.counter.array, 1)),
            ]
            fetch = steps_then_fetch(plan, stream, [self.week], count, exposure, last)
            return lambda _: fetch()
        weeks, kernel = self._weeks(plan, count), evolve_and_value if is_fused else script.swap_exposure

        def valuation(left: int) -> Call:
            return Call(kernel, *SHAPE, (*self.paths, a[:left], b[:left], *rest))

        def packed(left: int) -> Run:
            if plan.launcher == "cupy":
                return valuation(left).from_cupy()
            issue = from_compiled_code(stream, [valuation(left)])
            return lambda: issue(None)

        launches = {left: packed(left) for left in range(1, PAYMENTS) if plan.launcher}
        read = fetcher(plan, stream, exposure)

        def quarter(left: int) -> Array:
            weeks()
            (launches[left] if launches else valuation(left).launch)()
            return read()

        return quarter

    def form(self, plan: Plan) -> Run:
        accept(
            plan,
            [f"?{ON_CARD}", "?fuse", f"?{DEPENDENT}", GRAPH],
            [f"?{ON_CARD}", "?fuse", "?graph-while|persistent"],
            [ON_CARD, "?fuse", LAUNCHER],
            [ON_CARD, "?fuse", "launcher:to=cuda", "persistent"],
        )
        if plan.is_plain:
            return self._plain
        quarter, last_weeks = self._quarter(plan), self._weeks(plan, WEEKS % QUARTER)

        def run() -> None:
            for week in range(QUARTER, WEEKS + 1, QUARTER):
                self._note(week, quarter(PAYMENTS - week // QUARTER))
            last_weeks()

        return run

    def result(self) -> list[Array]:
        return [*np.array(self.profile).T, *(array.copy_to_host() for array in self.paths)]


PROGRAM = Swap.program()
