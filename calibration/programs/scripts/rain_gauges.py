"""Daily rainfall maps from the gauge network's text reports (inverse distance weighting)."""

import random
from collections import defaultdict

import numpy as np
from numba import cuda

N_GAUGES = 150
N_DAYS = 90
REPORTS_PER_DAY = 8
NX, NY = 160, 120  # 1 km cells


@cuda.jit
def idw(gx, gy, rain, field):
    ix, iy = cuda.grid(2)
    if ix < NX and iy < NY:
        num = 0.0
        den = 0.0
        for g in range(rain.shape[0]):
            w = 1.0 / ((gx[g] - ix) ** 2 + (gy[g] - iy) ** 2 + 0.25)
            num += w * rain[g]
            den += w
        field[iy, ix] = num / den


@cuda.jit
def update_soil(field, soil, runoff):
    ix, iy = cuda.grid(2)
    if ix < NX and iy < NY:
        wet = 0.93 * soil[iy, ix] + field[iy, ix]
        runoff[iy, ix] += max(wet - 60.0, 0.0)
        soil[iy, ix] = min(wet, 60.0)


def fake_reports(names):
    """Stands in for the telemetry files."""
    wetness = random.expovariate(1.0)
    lines = []
    for name in names:
        for k in range(REPORTS_PER_DAY):
            flag = "ERR" if random.random() < 0.01 else "OK"
            lines.append(f"{name};{3 * k:02d}:00;{wetness * random.random() * 1.5:.1f};{flag}")
    return lines


def daily_totals(lines):
    readings = defaultdict(list)
    for line in lines:
        name, _, mm, flag = line.strip().split(";")
        if flag == "OK":
            readings[name].append(float(mm))
    return {name: sum(v) for name, v in readings.items() if len(v) == REPORTS_PER_DAY}


def main():
    random.seed(3)
    gauges = {f"G{i:03d}": (random.uniform(0, NX), random.uniform(0, NY)) for i in range(N_GAUGES)}
    files = [fake_reports(gauges) for _ in range(N_DAYS)]

    block = (16, 16)
    grid = ((NX + 15) // 16, (NY + 15) // 16)
    field = cuda.device_array((NY, NX))
    soil = cuda.to_device(np.full((NY, NX), 20.0))
    runoff = cuda.to_device(np.zeros((NY, NX)))

    areal = []
    for day, lines in enumerate(files):
        totals = daily_totals(lines)
        gx = np.array([gauges[name][0] for name in totals])
        gy = np.array([gauges[name][1] for name in totals])
        rain = np.array(list(totals.values()))
        idw[grid, block](cuda.to_device(gx), cuda.to_device(gy), cuda.to_device(rain), field)
        update_soil[grid, block](field, soil, runoff)
        areal.append(field.copy_to_host().mean())
        if areal[-1] > 15:
            print(f"day {day}: heavy rain, {areal[-1]:.1f} mm from {len(totals)} gauges")

    total_runoff = runoff.copy_to_host()
    print(f"season: {sum(areal):.0f} mm of rain, {total_runoff.mean():.0f} mm of runoff")
    return np.array(areal), total_runoff


if __name__ == "__main__":
    areal, total_runoff = main()
