"""Dissolution curves of a drug powder in stirred vessels (Noyes-Whitney), for several milling grades."""

import math

import numpy as np
from numba import cuda

N_PARTICLES = 50_000
MEDIANS_UM = [12.0, 20.0, 32.0, 50.0]
DT = 6.0  # s
N_STEPS = 450
DIFFUSION = 600.0  # um^2/s
DENSITY = 1300.0  # mg/mL
SOLUBILITY = 0.6  # mg/mL
FULL_DOSE = 0.25  # mg/mL once everything has dissolved


@cuda.jit
def dissolve(radius, released, step, total_volume):
    i = cuda.grid(1)
    if i < radius.size and radius[i] > 0:
        r = radius[i]
        driving = SOLUBILITY - FULL_DOSE * released[step]
        layer = min(r, 30.0)
        r2 = r * r - 2 * DT * DIFFUSION * driving / DENSITY * r / layer
        r_new = math.sqrt(max(r2, 0.0))
        radius[i] = r_new
        cuda.atomic.add(released, step + 1, (r**3 - r_new**3) / total_volume)


@cuda.jit
def carry_forward(released, step):
    if cuda.grid(1) == 0:
        released[step + 1] += released[step]


def similarity_f2(a, b):
    return 50 * np.log10(100 / np.sqrt(1 + np.mean((100 * (a - b)) ** 2)))


def main():
    rng = np.random.default_rng(21)
    blocks = (N_PARTICLES + 255) // 256
    curves = {}

    for median in MEDIANS_UM:
        r0 = rng.lognormal(math.log(median / 2), 0.4, N_PARTICLES)
        total_volume = float((r0**3).sum())
        radius = cuda.to_device(r0)
        released = cuda.to_device(np.zeros(N_STEPS + 1))
        for step in range(N_STEPS):
            dissolve[blocks, 256](radius, released, step, total_volume)
            carry_forward[1, 1](released, step)
        curves[median] = released.copy_to_host()

    minutes = np.arange(N_STEPS + 1) * DT / 60
    sampled = np.searchsorted(minutes, [5, 10, 15, 20, 30])
    reference = curves[MEDIANS_UM[1]]
    for median, curve in curves.items():
        f2 = similarity_f2(curve[sampled], reference[sampled])
        print(f"d50 {median:4.0f} um: {100 * curve[sampled[2]]:6.2f} % at 15 min, f2 = {f2:.1f}")


if __name__ == "__main__":
    main()
