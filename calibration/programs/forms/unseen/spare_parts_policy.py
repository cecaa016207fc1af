"""Two small kernels with a long loop in each thread, a new gauge in each sweep, and a convergence test.

Each kernel reads what all blocks of the other wrote, so they cannot be fused. `spread` and `work-list` share out
the loops of both. The search takes the least of its items rather than their sum, and each row fits one piece.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import cuda, float64, int64

from calibration.programs.cuda_c import cooperative
from calibration.programs.forms.accepted import FEWER_SYNCS, GRAPH, LAUNCHER, SPREAD, WORK_LIST, accept
from calibration.programs.forms.numba_loops import Call, Convergence, Loop, Looping, clear
from calibration.programs.forms.packed_calls import Transfer, from_launcher
from calibration.programs.forms.plans import DEPENDENT, ONCE, Forms, Plan
from calibration.programs.program import THREADS, Run, blocks_for
from calibration.programs.row_forms import FIXED_GRID, warp_sum
from calibration.programs.scripts.unseen import spare_parts_policy as script
from calibration.programs.threads import MOST_WARPS, WARP, WHOLE_WARP
from calibration.runtime import as_device_function
from calibration.runtime.driver import Array, CudaKernel

LEVELS, DEMANDS, MOST, GOAL = script.CAPACITY + 1, script.MAX_DEMAND + 1, 3000, script.TOL
ORDER_FEE, UNIT_COST, DISCOUNT = script.ORDER_FEE, script.UNIT_COST, script.DISCOUNT
HOLDING, SHORTAGE = script.HOLDING, script.SHORTAGE
SHAPE = math.ceil(LEVELS / 64), 64
expected_cost, best_order = map(as_device_function, (script.expected_cost, script.best_order))
# Takes the number of threads that share a row, and gives a device function of the row, the lane and the arrays.
Row = Callable[[int], Any]

IN_CUDA_C = f"""
#include <cooperative_groups.h>
constexpr int LEVELS = {LEVELS}, DEMANDS = {DEMANDS}, MOST = {MOST};
constexpr double ORDER_FEE = {ORDER_FEE}, UNIT_COST = {UNIT_COST}, DISCOUNT = {DISCOUNT};
constexpr double HOLDING = {HOLDING}, SHORTAGE = {SHORTAGE}, GOAL = {GOAL};
"""
IN_CUDA_C += """
extern "C" __global__ void solve(double* value, const double* pmf, double* cost, int* policy, double* changes,
                                 long long* done) {
    auto grid = cooperative_groups::this_grid();
    const int me = blockIdx.x * blockDim.x + threadIdx.x;
    for (int sweep = 0; sweep < MOST; sweep++) {
        if (me == 0) changes[sweep] = 0, done[0] = sweep + 1;
        if (me < LEVELS) {
            double total = 0;
            for (int demand = 0; demand < DEMANDS; demand++) {
                const int left = max(me - demand, 0), lost = max(demand - me, 0);
                total += pmf[demand] * (HOLDING * left + SHORTAGE * lost + DISCOUNT * value[left]);
            }
            cost[me] = total;
        }
        grid.sync();
        if (me < LEVELS) {
            double best = cost[me];
            int quantity = 0;
            for (int level = me + 1; level < LEVELS; level++) {
                const double c = ORDER_FEE + UNIT_COST * (level - me) + cost[level];
                if (c < best) best = c, quantity = level - me;
            }
            // Doubles that are not negative are ordered as their bits are.
            atomicMax((long long*)changes + sweep, __double_as_longlong(fabs(best - value[me])));
            value[me] = best, policy[me] = quantity;
        }
        grid.sync();
        if (changes[sweep] < GOAL) break;
    }
}
"""


@cuda.jit
def solve(value: Array, pmf: Array, cost: Array, policy: Array, changes: Array, done: Array) -> None:
    """Each sweep has its own gauge, so that no block clears what another has yet to test."""
    grid = cuda.cg.this_grid()
    for sweep in range(MOST):
        if cuda.grid(1) == 0:
            changes[sweep], done[0] = 0.0, sweep + 1
        expected_cost(value, pmf, cost)
        grid.sync()
        best_order(cost, value, policy, changes[sweep:])
        grid.sync()
        if changes[sweep] < GOAL:
            break


def cost_row(lanes: int) -> Any:
    @cuda.jit(device=True, forceinline=True)
    def add_up(level: int, lane: int, arrays: tuple[Array, ...]) -> None:
        value, pmf, cost = arrays
        total = 0.0
        for demand in range(lane, pmf.size, lanes):
            left, lost = max(level - demand, 0), max(demand - level, 0)
            total += pmf[demand] * (HOLDING * left + SHORTAGE * lost + DISCOUNT * value[left])
        if lanes > 1:
            total = warp_sum(total)
        if lanes > WARP:
            totals = cuda.shared.array(MOST_WARPS, float64)
            if lane % WARP == 0:
                totals[lane // WARP] = total
            cuda.syncthreads()
            for warp in range(1, MOST_WARPS if lane == 0 else 0):
                total += totals[warp]
        if lane == 0:
            cost[level] = total

    return add_up


@cuda.jit(device=True, forceinline=True)
def cheaper(best: float, quantity: int, other: float, its_quantity: int) -> tuple[float, int]:
    """The smaller order wins a tie, as in the script."""
    if other < best or (other == best and its_quantity < quantity):
        return other, its_quantity
    return best, quantity


def order_row(lanes: int) -> Any:
    @cuda.jit(device=True, forceinline=True)
    def search(stock: int, lane: int, arrays: tuple[Array, ...]) -> None:
        cost, value, policy, change = arrays
        best, quantity = cost[stock], 0
        for level in range(stock + 1 + lane, LEVELS, lanes):
            c = ORDER_FEE + UNIT_COST * (level - stock) + cost[level]
            if c < best:
                best, quantity = c, level - stock
        if lanes > 1:
            for distance in (16, 8, 4, 2, 1):
                other = cuda.shfl_down_sync(WHOLE_WARP, best, distance)
                its_quantity = cuda.shfl_down_sync(WHOLE_WARP, quantity, distance)
                best, quantity = cheaper(best, quantity, other, its_quantity)
        if lanes > WARP:
            bests = cuda.shared.array((2, MOST_WARPS), float64)
            if lane % WARP == 0:
                bests[0, lane // WARP], bests[1, lane // WARP] = best, quantity
            cuda.syncthreads()
            for warp in range(1, MOST_WARPS if lane == 0 else 0):
                best, quantity = cheaper(best, quantity, bests[0, warp], int64(bests[1, warp]))
        if lane == 0:
            cuda.atomic.max(change, 0, abs(best - value[stock]))
            value[stock], policy[stock] = best, quantity

    return search


@cache
def spread(row_with: Row, lanes: int) -> CudaKernel:
    together = row_with(lanes)

    @cuda.jit
    def spread_rows(arrays: tuple[Array, ...]) -> None:
        row = cuda.grid(1) // lanes
        if row < LEVELS:
            together(row, cuda.threadIdx.x % lanes, arrays)

    return spread_rows


@cache
def work_list(row_with: Row) -> tuple[CudaKernel, CudaKernel]:
    alone, together = row_with(1), row_with(THREADS)

    @cuda.jit
    def work_or_list(arrays: tuple[Array, ...], listed: Array, count: Array, long_rows: int) -> None:
        """The long rows are the first ones."""
        row = cuda.grid(1)
        if row < long_rows:
            listed[cuda.atomic.add(count, 0, 1)] = row
        elif row < LEVELS:
            alone(row, 0, arrays)

    @cuda.jit
    def listed_rows(arrays: tuple[Array, ...], listed: Array, count: Array) -> None:
        for place in range(cuda.blockIdx.x, count[0], cuda.gridDim.x):
            together(listed[place], cuda.threadIdx.x, arrays)
            cuda.syncthreads()

    return work_or_list, listed_rows


def demand_probabilities() -> Array:
    mean = np.random.default_rng(3).poisson(42, 156).mean()
    pmf = np.array([math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in range(DEMANDS)])
    return pmf / pmf.sum()


class Shelf(Forms):
    names = (
        ONCE,
        "spread:over=warp",
        *(
            f"{ONCE} + {more}"
            for more in (
                "graph",
                "fewer-syncs:every=10 + graph",
                "graph-while",
                "persistent",
                "launcher:to=cuda + persistent",
                "launcher:to=cuda",
                "spread:over=warp + graph-while",
                "spread:over=block + graph-while",
                "spread:over=warp + fewer-syncs:every=25 + graph",
                f"spread:over=warp + fewer-syncs:every=25 + {DEPENDENT} + graph",
                f"spread:over=block + fewer-syncs:every=25 + {DEPENDENT} + graph",
            )
        ),
    )

    def __init__(self) -> None:
        super().__init__()
        self.pmf = cuda.to_device(demand_probabilities())
        self.value, self.cost, self.policy = (
            self.state(np.zeros(LEVELS, kind)) for kind in (float, float, np.int32)
        )
        self.listed, self.count = cuda.device_array(LEVELS, np.int64), cuda.device_array(1, np.int64)

    @staticmethod
    def tolerance(plan: Plan) -> float:
        # Each further sweep moves a value by less than GOAL, and the values exceed 10,000. Rounding may add a sweep.
        return float(plan.stride * GOAL / 10_000)

    def _plain(self) -> int:
        value, pmf, cost, policy = self.value, self.pmf, self.cost, self.policy
        for sweep in range(MOST):
            change = cuda.to_device(np.zeros(1))
            script.expected_cost[SHAPE](value, pmf, cost)
            script.best_order[SHAPE](cost, value, policy, change)
            if change.copy_to_host()[0] < GOAL:
                return sweep + 1
        return MOST

    def _stage(self, plan: Plan, call: Call, row_with: Row, long_rows: int) -> list[Call]:
        """The launches that replace `call`. `long_rows` of its rows are over the work list's threshold."""
        if "spread" in plan:
            lanes = WARP if plan.options["spread"]["over"] == "warp" else THREADS
            return [Call(spread(row_with, lanes), blocks_for(lanes * LEVELS), THREADS, (call.arguments,))]
        if "work-list" not in plan or long_rows <= 0:
            return [call]
        (first, second), arguments = work_list(row_with), (call.arguments, self.listed, self.count)
        return [
            Call(clear, 1, 1, (self.count,)),
            Call(first, *SHAPE, (*arguments, long_rows)),
            Call(second, FIXED_GRID, THREADS, arguments),
        ]

    def _calls(self, plan: Plan, change: Array) -> list[Call]:
        threshold = plan.options.get("work-list", {}).get("threshold", 256)
        costs = Call(script.expected_cost, *SHAPE, (self.value, self.pmf, self.cost))
        orders = Call(script.best_order, *SHAPE, (self.cost, self.value, self.policy, change))
        return [
            *self._stage(plan, costs, cost_row, LEVELS if threshold < DEMANDS else 0),
            *self._stage(plan, orders, order_row, LEVELS - 1 - threshold),
        ]

    def _persistent(self, plan: Plan) -> Looping:
        done = cuda.device_array(1, np.int64)
        arrays = self.value, self.pmf, self.cost, self.policy, cuda.device_array(MOST), done
        launch: Run = Call(solve, *SHAPE, arrays).launch
        if plan.launcher:
            launch = cooperative(IN_CUDA_C, "solve", SHAPE[:1], SHAPE[1:], arrays)
        return lambda: (launch(), int(done.copy_to_host()[0]))[1]

    def _sweeps(self, plan: Plan) -> Callable[[], float]:
        """Runs up to the next test, and returns the last change."""
        kept, zero, on_host = cuda.device_array(1), np.zeros(1), np.zeros(1)
        calls = self._calls(plan, kept)
        if plan.launcher:
            sweep: list[Call | Transfer] = [Transfer(kept, zero), *calls]
            issue = from_launcher(plan, self.stream, [*sweep * plan.stride, Transfer(on_host, kept)])
            return lambda: (issue(zero), on_host[0])[1]

        def from_numba() -> float:
            for _ in range(plan.stride):
                if ONCE in plan:
                    kept.copy_to_device(zero)
                change = kept if ONCE in plan else cuda.to_device(np.zeros(1))
                for one in calls if ONCE in plan else self._calls(plan, change):
                    one.launch()
            return float(change.copy_to_host()[0])

        return from_numba

    def form(self, plan: Plan) -> Run:
        rows, tests = f"?{SPREAD}|{WORK_LIST}", f"?{FEWER_SYNCS}"
        accept(
            plan,
            [rows, tests],
            [ONCE, rows, tests, f"?{LAUNCHER}"],
            [ONCE, rows, tests, f"?{DEPENDENT}", GRAPH],
            [ONCE, rows, "graph-while"],
            [ONCE, "?launcher:to=cuda", "persistent"],
        )
        if plan.is_plain:
            return self._plain
        if "persistent" in plan:
            return self._persistent(plan)
        if plan.unroll or "graph-while" in plan:
            change = cuda.device_array(1)
            calls = self._calls(plan, change)
            test = Convergence(change, GOAL, lambda _: change.copy_to_host()[0] < GOAL, is_cleared=True)
            return Loop(self.stream, MOST, lambda _: calls, test=test).form(plan)
        sweeps, tested = self._sweeps(plan), range(plan.stride, MOST + plan.stride, plan.stride)
        return lambda: next((done for done in tested if sweeps() < GOAL), MOST)

    def result(self) -> list[Array]:
        return [self.value.copy_to_host(), self.policy.copy_to_host()]


PROGRAM = Shelf.program()
