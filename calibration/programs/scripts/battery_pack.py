"""A battery pack over a drive cycle: cell currents and heat, with a thermostat on the pump."""

import math
import time

import numpy as np
from numba import cuda

GROUPS, PARALLEL = 96, 46  # 96s46p
CELLS = GROUPS * PARALLEL
DT = 1.0  # s
MINUTES = 20
CAPACITY_AS = 4.8 * 3600
COOLANT_C = 22.0


@cuda.jit(device=True)
def open_circuit(soc):
    return 3.3 + 0.85 * soc - 0.3 * math.exp(-18.0 * soc)


@cuda.jit(device=True)
def resistance(r25, temp):
    return r25 * math.exp(-0.018 * (temp - 25.0))


@cuda.jit
def group_voltage(soc, temp, r25, amps, volts):
    g = cuda.grid(1)
    if g < GROUPS:
        conductance = 0.0
        source = 0.0
        for i in range(g * PARALLEL, (g + 1) * PARALLEL):
            y = 1.0 / resistance(r25[i], temp[i])
            conductance += y
            source += y * open_circuit(soc[i])
        volts[g] = (source - amps) / conductance


@cuda.jit
def advance_cells(soc, temp, new_temp, r25, volts, cooling):
    i = cuda.grid(1)
    if i < CELLS:
        r = resistance(r25[i], temp[i])
        current = (open_circuit(soc[i]) - volts[i // PARALLEL]) / r
        soc[i] -= current * DT / CAPACITY_AS
        neighbours = temp[max(i - 1, 0)] + temp[min(i + 1, CELLS - 1)] - 2.0 * temp[i]
        watts = current * current * r + 0.2 * neighbours - cooling * (temp[i] - COOLANT_C)
        new_temp[i] = temp[i] + DT * watts / 70.0


def main():
    rng = np.random.default_rng(7)
    seconds = np.arange(MINUTES * 60)
    demand = 230 + 170 * np.sin(seconds / 45) + rng.normal(0, 40, seconds.size)
    r25 = cuda.to_device(rng.normal(0.028, 0.002, CELLS))
    soc = cuda.to_device(rng.normal(0.92, 0.005, CELLS))
    temp = cuda.to_device(np.full(CELLS, 25.0))
    new_temp = cuda.device_array_like(temp)
    volts = cuda.device_array(GROUPS)
    blocks = (CELLS + 127) // 128

    cooling = 0.01
    history = []
    started = time.perf_counter()
    for minute in range(MINUTES):
        for second in range(60):
            amps = demand[60 * minute + second]
            group_voltage[3, 32](soc, temp, r25, amps, volts)
            advance_cells[blocks, 128](soc, temp, new_temp, r25, volts, cooling)
            temp, new_temp = new_temp, temp
        hottest = temp.copy_to_host().max()
        pack_volts = volts.copy_to_host().sum()
        cooling = float(np.clip(0.01 + 0.03 * (hottest - 30.0), 0.01, 0.25))
        history.append((hottest, pack_volts, cooling))
        if minute % 5 == 4:
            print(f"{minute + 1:3d} min  {pack_volts:6.1f} V  hottest cell {hottest:.2f} C")
    print(f"simulated in {time.perf_counter() - started:.2f} s")

    charge = soc.copy_to_host()
    print(f"charge left {charge.mean():.3f}, spread {np.ptp(charge):.4f}")
    print(f"peak temperature {max(row[0] for row in history):.2f} C")


if __name__ == "__main__":
    main()
