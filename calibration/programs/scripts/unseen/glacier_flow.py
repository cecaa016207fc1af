"""Grow an ice cap on a mountain massif with the shallow-ice approximation and track its volume."""

import numpy as np
from numba import cuda

NX, NY = 384, 256
DX = 250.0  # m
DT = 0.05  # years
N_STEPS = 2000
GAMMA = 2 * 3e-17 * (910.0 * 9.81) ** 3 / 5  # Glen's law with n = 3
ELA = 2300.0  # equilibrium line altitude, m
D_MAX = DX**2 / (4.5 * DT)  # keeps the explicit step stable


@cuda.jit
def diffusivity(bed, h, d):
    i, j = cuda.grid(2)
    if i < NY - 1 and j < NX - 1:
        s00 = bed[i, j] + h[i, j]
        s01 = bed[i, j + 1] + h[i, j + 1]
        s10 = bed[i + 1, j] + h[i + 1, j]
        s11 = bed[i + 1, j + 1] + h[i + 1, j + 1]
        sx = (s01 + s11 - s00 - s10) / (2 * DX)
        sy = (s10 + s11 - s00 - s01) / (2 * DX)
        thick = 0.25 * (h[i, j] + h[i + 1, j] + h[i, j + 1] + h[i + 1, j + 1])
        d[i, j] = min(GAMMA * thick**5 * (sx * sx + sy * sy), D_MAX)


@cuda.jit
def update_thickness(bed, h, d, h_new):
    i, j = cuda.grid(2)
    if 0 < i < NY - 1 and 0 < j < NX - 1:
        s = bed[i, j] + h[i, j]
        east = (d[i, j] + d[i - 1, j]) * (bed[i, j + 1] + h[i, j + 1] - s)
        west = (d[i, j - 1] + d[i - 1, j - 1]) * (bed[i, j - 1] + h[i, j - 1] - s)
        north = (d[i, j] + d[i, j - 1]) * (bed[i + 1, j] + h[i + 1, j] - s)
        south = (d[i - 1, j] + d[i - 1, j - 1]) * (bed[i - 1, j] + h[i - 1, j] - s)
        balance = min(0.007 * (s - ELA), 2.0)
        h_new[i, j] = max(h[i, j] + DT * (0.5 * (east + west + north + south) / DX**2 + balance), 0.0)


def make_bed():
    rng = np.random.default_rng(11)
    y, x = np.meshgrid(np.linspace(-1, 1, NY), np.linspace(-1, 1, NX), indexing="ij")
    bed = 1200 + 1700 * np.exp(-3 * (x**2 + y**2))
    for _ in range(12):
        kx, ky = rng.uniform(-14, 14, 2)
        bed += 45 * np.sin(kx * x + ky * y + rng.uniform(0, 2 * np.pi))
    return bed


if __name__ == "__main__":
    bed = cuda.to_device(make_bed())
    h = cuda.to_device(np.zeros((NY, NX)))
    h_new = cuda.to_device(np.zeros((NY, NX)))
    d = cuda.device_array((NY - 1, NX - 1))
    block = (16, 16)
    grid = ((NY + 15) // 16, (NX + 15) // 16)

    for step in range(1, N_STEPS + 1):
        diffusivity[grid, block](bed, h, d)
        update_thickness[grid, block](bed, h, d, h_new)
        h, h_new = h_new, h
        if step % 400 == 0:
            print(f"year {step * DT:5.0f}: {h.copy_to_host().sum() * DX**2 / 1e9:8.2f} km3")

    ice = h.copy_to_host()
    print(f"glaciated area {(ice > 1).sum() * DX**2 / 1e6:.1f} km2, thickest ice {ice.max():.1f} m")
