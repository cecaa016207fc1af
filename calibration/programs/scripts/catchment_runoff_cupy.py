"""GLUE calibration of a snow and soil bucket model: many parameter sets against one gauge."""

import cupy as cp
import numpy as np

SETS = 50_000
DAYS = 365
SPIN_UP = 30

rng = np.random.default_rng(1987)
season = -np.cos(2 * np.pi * np.arange(DAYS) / 365)
air_c = 6 + 11 * season + rng.normal(0, 3, DAYS)
rain_mm = rng.gamma(0.8, 9.0, DAYS) * (rng.random(DAYS) < 0.45)
gauge_mm = np.convolve(rain_mm, 0.07 * 0.88 ** np.arange(40))[:DAYS] + 0.2

melt_rate = cp.asarray(rng.uniform(1.0, 6.0, SETS))
capacity = cp.asarray(rng.uniform(80, 400, SETS))
shape = cp.asarray(rng.uniform(1.0, 4.0, SETS))
recession = cp.asarray(rng.uniform(0.02, 0.4, SETS))

snow = cp.zeros(SETS)
soil = 0.6 * capacity
store = cp.full(SETS, 10.0)
squared_error = cp.zeros(SETS)
monthly = []

for day in range(DAYS):
    warmth = max(float(air_c[day]), 0.0)
    snowfall = float(rain_mm[day]) if air_c[day] < 0 else 0.0
    rainfall = float(rain_mm[day]) - snowfall
    evaporation = 0.18 * warmth

    snow += snowfall
    melt = cp.minimum(snow, melt_rate * warmth)
    snow -= melt
    water = melt + rainfall
    wetness = cp.minimum(soil / capacity, 1.0)
    recharge = water * wetness**shape
    soil += water - recharge - evaporation * wetness
    store += recharge
    flow = recession * store
    store -= flow
    if day >= SPIN_UP:
        squared_error += (flow - float(gauge_mm[day])) ** 2

    if day % 30 == 29:
        monthly.append(cp.asnumpy(flow))
        print(f"day {day + 1}: mean flow {monthly[-1].mean():.2f} mm")

observed = gauge_mm[SPIN_UP:]
efficiency = 1 - cp.asnumpy(squared_error) / np.sum((observed - observed.mean()) ** 2)
kept = efficiency > np.quantile(efficiency, 0.95)
print(f"best Nash-Sutcliffe efficiency {efficiency.max():.3f}")
print("90% band of the last flow:", np.quantile(monthly[-1][kept], [0.05, 0.95]))
