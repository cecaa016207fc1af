"""Swapped buffers, a current that the host looks up each second, and a cooling rate set from a readback each minute.

That readback always stays. With fewer syncs, the voltages, which are only printed, go to a log on the card.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from calibration.programs.cuda_c import cooperative
from calibration.programs.forms.numba_loops import Call
from calibration.programs.forms.packed_calls import Transfer, from_launcher
from calibration.programs.forms.plans import DEPENDENT, QUIET, WITHOUT_NUMBAS_LAUNCHES, Forms, Plan, graphs
from calibration.programs.forms.shared_rows import Body, SharedRows
from calibration.programs.forms.stretches import replayed
from calibration.programs.program import Run
from calibration.programs.scripts import battery_pack as script
from calibration.runtime import Counter, as_device_function
from calibration.runtime.driver import Array

GROUPS, CELLS, MINUTES, SECONDS = script.GROUPS, script.CELLS, script.MINUTES, 60
BY_GROUP, BY_CELL = (3, 32), ((CELLS + 127) // 128, 128)
group_voltage, advance_cells = map(as_device_function, (script.group_voltage, script.advance_cells))
open_circuit, resistance = script.open_circuit, script.resistance
# Takes the minute and the cooling rate.
Minute = Callable[[int, float], object]

IN_CUDA_C = f"""
#include <cooperative_groups.h>
constexpr int GROUPS = {GROUPS}, PARALLEL = {script.PARALLEL}, CELLS = {CELLS}, SECONDS = {SECONDS};
constexpr double DT = {script.DT}, CAPACITY_AS = {script.CAPACITY_AS}, COOLANT_C = {script.COOLANT_C};
"""
IN_CUDA_C += """
__device__ double open_circuit(double soc) { return 3.3 + 0.85 * soc - 0.3 * exp(-18.0 * soc); }
__device__ double resistance(double r25, double temp) { return r25 * exp(-0.018 * (temp - 25.0)); }

extern "C" __global__ void whole_minute(double* soc, double* temp, double* next, const double* r25, double* volts,
                                        const double* demand, long long* counter, const double* cooling) {
    auto grid = cooperative_groups::this_grid();
    const int me = blockIdx.x * blockDim.x + threadIdx.x, all = gridDim.x * blockDim.x, first = counter[0];
    const double rate = cooling[0];
    for (int second = first; second < first + SECONDS; second++) {
        for (int g = me; g < GROUPS; g += all) {
            double conductance = 0, source = 0;
            for (int i = g * PARALLEL; i < (g + 1) * PARALLEL; i++) {
                double y = 1 / resistance(r25[i], temp[i]);
                conductance += y;
                source += y * open_circuit(soc[i]);
            }
            volts[g] = (source - demand[second]) / conductance;
        }
        grid.sync();
        for (int i = me; i < CELLS; i += all) {
            double r = resistance(r25[i], temp[i]), current = (open_circuit(soc[i]) - volts[i / PARALLEL]) / r;
            soc[i] -= current * DT / CAPACITY_AS;
            double neighbours = temp[max(i - 1, 0)] + temp[min(i + 1, CELLS - 1)] - 2 * temp[i];
            double watts = current * current * r + 0.2 * neighbours - rate * (temp[i] - COOLANT_C);
            next[i] = temp[i] + DT * watts / 70;
        }
        grid.sync();
        double* old = temp;
        temp = next;
        next = old;
    }
    if (me == 0) counter[0] = first + SECONDS;
}
"""


@cuda.jit
def voltage_counted(
    soc: Array, temp: Array, r25: Array, volts: Array, demand: Array, counter: Array, i: int
) -> None:
    group_voltage(soc, temp, r25, demand[counter[0] + i], volts)


@cuda.jit
def advance_with_stored_rate(
    soc: Array, temp: Array, new: Array, r25: Array, volts: Array, cooling: Array
) -> None:
    advance_cells(soc, temp, new, r25, volts, cooling[0])


@cuda.jit
def whole_minute(
    soc: Array, temp: Array, new: Array, r25: Array, volts: Array, demand: Array, first: int, cooling: float
) -> None:
    grid = cuda.cg.this_grid()
    for second in range(first, first + SECONDS):
        group_voltage(soc, temp, r25, demand[second], volts)
        grid.sync()
        advance_cells(soc, temp, new, r25, volts, cooling)
        grid.sync()
        temp, new = new, temp


@cuda.jit(device=True, forceinline=True)
def one_cell(group: int, cell: int, data: Any) -> tuple[float, float]:
    soc, temp, r25 = data[0], data[1], data[2]
    conductance = 1.0 / resistance(r25[cell], temp[cell])
    return conductance, conductance * open_circuit(soc[cell])


@cuda.jit(device=True, forceinline=True)
def store_voltage(group: int, conductance: float, source: float, data: Any) -> None:
    _, _, _, volts, demand, counter, i = data
    volts[group] = (source - demand[counter[0] + i]) / conductance


CELLS_OF_A_GROUP = Body(one_cell, store_voltage, "float64[::1], " * 5 + "int64[::1], int64")


class Pack(Forms):
    names = (
        *graphs(10),
        *graphs(10, after=DEPENDENT),
        f"{QUIET} + graph",
        f"{QUIET} + {DEPENDENT} + graph",
        "graph-while",
        *WITHOUT_NUMBAS_LAUNCHES,
        f"{QUIET} + launcher:to=cuda",
        "spread:over=warp + graph",
        "spread:over=block + graph",
        f"spread:over=warp + {DEPENDENT} + graph",
        f"spread:over=block + {DEPENDENT} + graph",
    )

    def __init__(self) -> None:
        super().__init__()
        random, seconds = np.random.default_rng(7), np.arange(MINUTES * SECONDS)
        self.demand = 230 + 170 * np.sin(seconds / 45) + random.normal(0, 40, seconds.size)
        self.r25 = cuda.to_device(random.normal(0.028, 0.002, CELLS))
        self.soc = self.state(random.normal(0.92, 0.005, CELLS))
        self.temps = self.state(np.full(CELLS, 25.0)), self.state(np.zeros(CELLS))
        self.volts, self.table = self.state(np.zeros(GROUPS)), cuda.to_device(self.demand)
        self.log = self.state(np.zeros((MINUTES, GROUPS)))
        self.counter, self.history = Counter(self.stream), list[tuple[float, float, float]]()

    def _second(self, second: int, amps: float) -> list[Call]:
        """The cooling rate is left to the launcher."""
        temp, new = self.temps[second % 2], self.temps[1 - second % 2]
        return [
            Call(script.group_voltage, *BY_GROUP, (self.soc, temp, self.r25, amps, self.volts)),
            Call(script.advance_cells, *BY_CELL, (self.soc, temp, new, self.r25, self.volts, np.inf)),
        ]

    def _plain(self, minute: int, cooling: float) -> None:
        soc, (temp, new), r25, volts = self.soc, self.temps, self.r25, self.volts
        for second in range(SECONDS):
            amps = self.demand[SECONDS * minute + second]
            script.group_voltage[BY_GROUP](soc, temp, r25, amps, volts)
            script.advance_cells[BY_CELL](soc, temp, new, r25, volts, cooling)
            temp, new = new, temp

    def _from_cupy(self, plan: Plan) -> Minute:
        pairs = [[from_launcher(plan, self.stream, [one]) for one in self._second(i, np.inf)] for i in (0, 1)]

        def one_minute(minute: int, cooling: float) -> None:
            for second in range(SECONDS):
                find_voltage, advance = pairs[second % 2]
                find_voltage(self.demand[SECONDS * minute + second])
                advance(cooling)

        return one_minute

    def _from_compiled_code(self, plan: Plan) -> Minute:
        minutes = [
            from_launcher(plan, self.stream, [one for pair in enumerate(row) for one in self._second(*pair)])
            for row in self.demand.reshape(MINUTES, SECONDS)
        ]
        return lambda minute, cooling: minutes[minute](cooling)

    def _with_stored_rate(self, plan: Plan) -> Minute:
        soc, r25, volts, stream, counter = self.soc, self.r25, self.volts, self.stream, self.counter
        pinned, stored = cuda.pinned_array(1), cuda.device_array(1)
        starts = cuda.to_device(np.arange(GROUPS + 1) * script.PARALLEL)
        shared = SharedRows(plan, CELLS_OF_A_GROUP, starts, BY_GROUP[1]) if "spread" in plan else None

        def upload() -> None:
            stored.copy_to_device(pinned, stream)

        def calls(i: int) -> list[Call]:
            temp, new = self.temps[i % 2], self.temps[1 - i % 2]
            data = soc, temp, r25, volts, self.table, counter.array, i
            voltages = shared.calls(data) if shared else [Call(voltage_counted, *BY_GROUP, data)]
            return [*voltages, Call(advance_with_stored_rate, *BY_CELL, (soc, temp, new, r25, volts, stored))]

        if "persistent" in plan:
            arrays = soc, *self.temps, r25, volts, self.table, counter.array, stored
            kernel = cooperative(IN_CUDA_C, "whole_minute", BY_CELL[:1], BY_CELL[1:], arrays)
            launch: Run = lambda: (upload(), kernel())  # type: ignore[func-returns-value]  # noqa: E731
        else:
            launch = replayed(plan, stream, counter, SECONDS, calls, period=2, upload=upload)

        def one_minute(minute: int, cooling: float) -> None:
            if minute == 0:
                counter.reset()
            pinned[0] = cooling
            launch()

        return one_minute

    def _minute(self, plan: Plan) -> Minute:
        if plan.unroll or "graph-while" in plan or ("persistent" in plan and plan.launcher):
            return self._with_stored_rate(plan)
        if "persistent" in plan:
            arrays = self.soc, *self.temps, self.r25, self.volts, self.table
            return lambda minute, cooling: whole_minute[BY_CELL](*arrays, SECONDS * minute, cooling)
        if plan.launcher:
            return self._from_cupy(plan) if plan.launcher == "cupy" else self._from_compiled_code(plan)
        return self._plain

    def _readings(self, plan: Plan) -> Callable[[int], tuple[Array, Array]]:
        """A minute's temperatures and voltages. With fewer syncs, the latter are logged instead."""
        temp, volts, stream = self.temps[0], self.volts, self.stream
        rows = [self.log[minute] for minute in range(MINUTES)]
        if plan.launcher:
            on_host = np.zeros(CELLS), np.zeros(GROUPS)
            targets = rows if plan.every == 0 else [on_host[1]] * MINUTES
            copies = [
                from_launcher(plan, stream, [Transfer(target, volts), Transfer(on_host[0], temp)])
                for target in targets
            ]
            return lambda minute: (copies[minute](None), on_host)[1]
        if plan.every == 0:
            return lambda minute: (rows[minute].copy_to_device(volts, stream), temp.copy_to_host())[::-1]
        return lambda _: (temp.copy_to_host(), volts.copy_to_host())

    def _note(self, hottest: float, volts: Array, cooling: float) -> None:
        self.history.append((hottest, volts.sum(), cooling))
        if len(self.history) % 5 == 0:
            print(f"{len(self.history):3d} min  {self.history[-1][1]:6.1f} V  hottest cell {hottest:.2f} C")

    def form(self, plan: Plan) -> Run:
        one_minute, read = self._minute(plan), self._readings(plan)

        def run() -> None:
            self.history, cooling, held = [], 0.01, []
            for minute in range(MINUTES):
                one_minute(minute, cooling)
                temps, volts = read(minute)
                hottest = temps.max()
                cooling = float(np.clip(0.01 + 0.03 * (hottest - 30.0), 0.01, 0.25))
                if plan.every == 0:
                    held.append((hottest, cooling))
                else:
                    self._note(hottest, volts, cooling)
            if held:
                for (hottest, cooling), volts in zip(held, self.log.copy_to_host(), strict=True):
                    self._note(hottest, volts, cooling)

        return run

    def result(self) -> list[Array]:
        return [*np.array(self.history).T, self.soc.copy_to_host(), self.temps[0].copy_to_host()]


PROGRAM = Pack.program()
