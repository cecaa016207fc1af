"""Stop-and-go waves on a ring road: the intelligent driver model with mixed drivers."""

import math

import numpy as np
from numba import cuda

CARS = 20_000
ROAD = CARS * 24.0  # m
DT = 0.1
STEPS = 1500
REPORT = 250
CAR_LENGTH, MIN_GAP, A_MAX, B_COMFORT = 4.5, 2.0, 0.8, 1.7


@cuda.jit
def accelerations(x, v, v_wish, headway, a):
    i = cuda.grid(1)
    n = x.shape[0]
    if i < n:
        ahead = (i + 1) % n
        gap = x[ahead] - x[i] - CAR_LENGTH
        if ahead == 0:
            gap += ROAD
        closing = v[i] * (v[i] - v[ahead]) / (2.0 * math.sqrt(A_MAX * B_COMFORT))
        wanted = MIN_GAP + max(0.0, v[i] * headway[i] + closing)
        a[i] = A_MAX * (1.0 - (v[i] / v_wish[i]) ** 4 - (wanted / max(gap, 0.1)) ** 2)


@cuda.jit
def advance(x, v, a, dt):
    i = cuda.grid(1)
    if i < x.shape[0]:
        v_new = max(0.0, v[i] + a[i] * dt)
        x[i] += 0.5 * (v[i] + v_new) * dt
        v[i] = v_new


@cuda.jit
def burn_fuel(v, a, fuel, dt):
    i = cuda.grid(1)
    if i < v.shape[0]:
        power = 0.27 * v[i] + 0.00067 * v[i] ** 3 + 1.4 * a[i] * v[i]  # kW
        fuel[i] += (0.375 + 0.09 * max(power, 0.0)) * dt  # mL


def make_traffic():
    rng = np.random.default_rng(11)
    x = np.arange(CARS) * 24.0 + rng.uniform(-3, 3, CARS)
    return x, np.full(CARS, 10.0), rng.normal(30, 2.5, CARS), rng.uniform(1.1, 1.7, CARS)


def main():
    x, v, v_wish, headway = (cuda.to_device(a) for a in make_traffic())
    a = cuda.device_array(CARS)
    fuel = cuda.to_device(np.zeros(CARS))
    threads = 128
    blocks = (CARS + threads - 1) // threads

    for step in range(1, STEPS + 1):
        accelerations[blocks, threads](x, v, v_wish, headway, a)
        advance[blocks, threads](x, v, a, DT)
        burn_fuel[blocks, threads](v, a, fuel, DT)
        if step % REPORT == 0:
            speed = v.copy_to_host()
            print(f"t={step * DT:5.0f} s  mean {speed.mean():.2f} m/s  slow {(speed < 5).sum()}")

    print(f"fuel per car: {fuel.copy_to_host().mean():.1f} mL")


if __name__ == "__main__":
    main()
