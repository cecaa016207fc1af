"""Swapped buffers, a new gauge in each iteration, and a convergence test. Richer states have more choices.

The search reads every state's expectation, so `fuse` can join only it and the gauge.
`spread` shares a state's choices among a warp or a block, which then takes the best rather than a sum.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numba import cuda, float64, int64

from calibration.programs.cuda_c import cooperative
from calibration.programs.forms.accepted import FEWER_SYNCS, LAUNCHER, SPREAD, accept
from calibration.programs.forms.issuing import issuer
from calibration.programs.forms.numba_loops import Call, Convergence, Loop, Looping
from calibration.programs.forms.packed_calls import Transfer, from_launcher
from calibration.programs.forms.plans import DEPENDENT, ONCE, Forms, Plan
from calibration.programs.program import THREADS, Run, blocks_for
from calibration.programs.scripts import retirement_savings as script
from calibration.programs.threads import MOST_WARPS, WARP, WHOLE_WARP
from calibration.runtime import Counter, as_device_function, capture_while, set_condition
from calibration.runtime.driver import Array, CudaKernel

ASSETS, INCOMES, BETA, RATE = script.ASSETS, script.INCOMES, script.BETA, script.RATE
MOST, GOAL, PRINT_EVERY = script.MAX_ITERATIONS, script.TOLERANCE, 100
SHAPE = (math.ceil(ASSETS / 64), INCOMES), (64, 1)
expectation, bellman, largest_change = map(
    as_device_function, (script.expectation, script.bellman, script.largest_change)
)

IN_CUDA_C = f"""
#include <cooperative_groups.h>
constexpr int ASSETS = {ASSETS}, INCOMES = {INCOMES}, MOST = {MOST};
constexpr double BETA = {BETA}, RATE = {RATE}, GOAL = {GOAL};
"""
IN_CUDA_C += """
extern "C" __global__ void solve(const double* assets, const double* income, const double* transition, double* value,
                                 double* next, double* expected, int* policy, double* distances, long long* done) {
    auto grid = cooperative_groups::this_grid();
    const int a = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y, at = y * ASSETS + a;
    for (int i = 0; i < MOST; i++) {
        if (a == 0 && y == 0) distances[i] = 0, done[0] = i + 1;
        if (a < ASSETS) {
            double total = 0;
            for (int to = 0; to < INCOMES; to++) total += transition[y * INCOMES + to] * value[to * ASSETS + a];
            expected[at] = total;
        }
        grid.sync();
        if (a < ASSETS) {
            double cash = (1 + RATE) * assets[a] + income[y], best = -1e30;
            int choice = 0;
            for (int saved = 0; saved < ASSETS; saved++) {
                double consumption = cash - assets[saved];
                if (consumption <= 0) break;
                double candidate = log(consumption) + BETA * expected[y * ASSETS + saved];
                if (candidate > best) best = candidate, choice = saved;
            }
            next[at] = best, policy[at] = choice;
        }
        grid.sync();
        // Doubles that are not negative are ordered as their bits are.
        if (a < ASSETS) atomicMax((long long*)distances + i, __double_as_longlong(fabs(next[at] - value[at])));
        grid.sync();
        if (distances[i] < GOAL) break;
        double* old = value;
        value = next;
        next = old;
    }
}
"""


@cuda.jit
def bellman_and_change(
    assets: Array, income: Array, expected: Array, new: Array, policy: Array, value: Array, change: Array
) -> None:
    bellman(assets, income, expected, new, policy)
    largest_change(value, new, change)


@cache
def spread_choices(lanes: int) -> CudaKernel:
    """`bellman`, with a warp or a block for each state."""

    @cuda.jit
    def bellman_spread(assets: Array, income: Array, expected: Array, new: Array, policy: Array) -> None:
        state, lane = cuda.grid(1) // lanes, cuda.threadIdx.x % lanes
        y, a = state // ASSETS, state % ASSETS
        if y >= INCOMES:
            return
        cash, best, choice = (1 + RATE) * assets[a] + income[y], -1e30, 0
        for saved in range(lane, ASSETS, lanes):
            if assets[saved] >= cash:
                break
            candidate = math.log(cash - assets[saved]) + BETA * expected[y, saved]
            if candidate > best:
                best, choice = candidate, saved
        for distance in (16, 8, 4, 2, 1):
            other = cuda.shfl_down_sync(WHOLE_WARP, best, distance)
            its_choice = cuda.shfl_down_sync(WHOLE_WARP, choice, distance)
            if other > best:
                best, choice = other, its_choice
        if lanes > WARP:
            bests = cuda.shared.array((2, MOST_WARPS), float64)
            if lane % WARP == 0:
                bests[0, lane // WARP], bests[1, lane // WARP] = best, choice
            cuda.syncthreads()
            for warp in range(1, MOST_WARPS if lane == 0 else 0):
                if bests[0, warp] > best:
                    best, choice = bests[0, warp], int64(bests[1, warp])
        if lane == 0:
            new[y, a], policy[y, a] = best, choice

    return bellman_spread


@cuda.jit
def log_and_test(condition: int, change: Array, distances: Array, done: Array) -> None:
    """It also clears the gauge for the next iteration."""
    distance, change[0] = change[0], 0.0
    distances[done[0]] = distance
    done[0] += 1
    if distance < GOAL or done[0] >= MOST:
        set_condition(condition, 0)


@cuda.jit
def solve(arrays: tuple[Array, ...], distances: Array, done: Array) -> None:
    """Each iteration has its own gauge, so that no block clears what another has yet to test."""
    grid = cuda.cg.this_grid()
    assets, income, transition, value, new, expected, policy = arrays
    for i in range(MOST):
        if cuda.grid(1) == 0 and cuda.blockIdx.y == 0:
            distances[i], done[0] = 0.0, i + 1
        expectation(value, transition, expected)
        grid.sync()
        bellman(assets, income, expected, new, policy)
        grid.sync()
        largest_change(value, new, distances[i:])
        grid.sync()
        if distances[i] < GOAL:
            break
        value, new = new, value


def is_close(done: int, distance: float, stride: int = 1) -> bool:
    if (done - 1) % PRINT_EVERY < stride:
        print(f"iteration {done - 1}: distance {distance:.2e}")
    return bool(distance < GOAL)


class Household(Forms):
    names = (
        ONCE,
        *(
            f"{ONCE} + {more}"
            for more in (
                "graph",
                "fewer-syncs:every=10 + graph",
                "fewer-syncs:every=10 + fuse + graph",
                f"fewer-syncs:every=10 + {DEPENDENT} + graph",
                "graph-while",
                "fuse + graph-while",
                "persistent",
                "launcher:to=cuda + persistent",
                "launcher:to=cuda",
                "spread:over=warp + graph-while",
                "spread:over=warp + fewer-syncs:every=10 + graph",
            )
        ),
    )

    def __init__(self) -> None:
        super().__init__()
        tables = [self.state(np.zeros((INCOMES, ASSETS), kind)) for kind in (float, float, float, np.int32)]
        self.arrays, self.done = (*map(cuda.to_device, script.make_economy()), *tables), 0

    @staticmethod
    def tolerance(plan: Plan) -> float:
        # Each further iteration moves a value by less than GOAL, and the values average over 1.
        further = 1 if "graph-while" in plan else plan.stride - 1
        return float(1e-9 + further * GOAL)

    def _plain(self) -> int:
        assets, income, transition, value, new, expected, policy = self.arrays
        for iteration in range(MOST):
            change = cuda.to_device(np.zeros(1))
            script.expectation[SHAPE](value, transition, expected)
            script.bellman[SHAPE](assets, income, expected, new, policy)
            script.largest_change[SHAPE](value, new, change)
            value, new = new, value
            if is_close(iteration + 1, change.copy_to_host()[0]):
                break
        return iteration + 1

    def _calls(self, plan: Plan, i: int, change: Array) -> list[Call]:
        assets, income, transition, *values, expected, policy = self.arrays
        value, new = values[i % 2], values[1 - i % 2]
        first = Call(script.expectation, *SHAPE, (value, transition, expected))
        search = Call(script.bellman, *SHAPE, (assets, income, expected, new, policy))
        if "fuse" in plan:
            return [first, Call(bellman_and_change, *SHAPE, (*search.arguments, value, change))]
        if "spread" in plan:
            lanes = WARP if plan.options["spread"]["over"] == "warp" else THREADS
            search = Call(
                spread_choices(lanes), blocks_for(lanes * ASSETS * INCOMES), THREADS, search.arguments
            )
        return [first, search, Call(script.largest_change, *SHAPE, (value, new, change))]

    def _on_card(self, plan: Plan) -> Looping:
        stream, counter, distances = self.stream, Counter(self.stream), cuda.device_array(MOST)
        launch: Run = Call(solve, *SHAPE, (self.arrays, distances, counter.array)).launch
        if plan.launcher:
            launch = cooperative(IN_CUDA_C, "solve", *SHAPE, (*self.arrays, distances, counter.array))
        elif "graph-while" in plan:
            change = cuda.to_device(np.zeros(1))
            both_orders = [issuer(plan, stream, self._calls(plan, i, change)) for i in range(2)]

            def body(condition: np.uint64) -> None:
                for issue in both_orders:
                    issue()
                    log_and_test[1, 1, stream](condition, change, distances, counter.array)

            launch = capture_while(stream, body).launch

        def loop() -> int:
            counter.reset()
            launch()
            done, logged = int(counter.array.copy_to_host()[0]), distances.copy_to_host()
            for i in range(0, done, PRINT_EVERY):
                is_close(i + 1, logged[i])
            return done

        return loop

    def _iterations(self, plan: Plan) -> Callable[[int], float]:
        """Runs from an iteration to the next test, and returns the distance."""
        kept, zero, on_host = cuda.device_array(1), np.zeros(1), np.zeros(1)

        def from_numba(first: int) -> float:
            for i in range(first, first + plan.stride):
                if ONCE in plan:
                    kept.copy_to_device(zero)
                change = kept if ONCE in plan else cuda.to_device(np.zeros(1))
                for one in self._calls(plan, i, change):
                    one.launch()
            return float(change.copy_to_host()[0])

        if not plan.launcher:
            return from_numba
        packed = []
        for first in range(2):
            steps: list[Call | Transfer] = []
            for i in range(first, first + plan.stride):
                steps += [Transfer(kept, zero), *self._calls(plan, i, kept)]
            packed.append(from_launcher(plan, self.stream, [*steps, Transfer(on_host, kept)]))
        return lambda first: (packed[first % 2](zero), on_host[0])[1]

    def _on_host(self, plan: Plan) -> Looping:
        stride = plan.stride
        if plan.unroll:
            change = cuda.device_array(1)
            test = Convergence(
                change, GOAL, lambda done: is_close(done, change.copy_to_host()[0], stride), True
            )
            return Loop(self.stream, MOST, lambda i: self._calls(plan, i, change), 2, test=test).form(plan)
        iterations = self._iterations(plan)

        def loop() -> int:
            for done in range(stride, MOST + 1, stride):
                if is_close(done, iterations(done - stride), stride):
                    break
            return done

        return loop

    def form(self, plan: Plan) -> Run:
        kernels, tests = f"?fuse|{SPREAD}", f"?{FEWER_SYNCS}"
        accept(
            plan,
            [kernels, tests],
            [ONCE, kernels, tests, f"?{LAUNCHER}"],
            [ONCE, kernels, tests, f"?{DEPENDENT}", "graph"],
            [ONCE, kernels, "graph-while"],
            [ONCE, "?launcher:to=cuda", "persistent"],
        )
        is_on_card = "graph-while" in plan or "persistent" in plan
        loop = self._plain if plan.is_plain else self._on_card(plan) if is_on_card else self._on_host(plan)

        def run() -> None:
            self.done = loop()

        return run

    def result(self) -> list[Array]:
        return [self.arrays[3 + self.done % 2].copy_to_host()]


PROGRAM = Household.program()
