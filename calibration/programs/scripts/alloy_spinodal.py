"""Spinodal decomposition of a binary alloy in 3D (Cahn-Hilliard, explicit, periodic)."""

import time

import numpy as np
from numba import cuda

N = 192
DT = 0.005
KAPPA = 1.0
MOBILITY = 1.0
STEPS = 400
CHECK_EVERY = 50


@cuda.jit(device=True)
def laplacian(f, i, j, k):
    return (
        f[(i + 1) % N, j, k]
        + f[(i - 1) % N, j, k]
        + f[i, (j + 1) % N, k]
        + f[i, (j - 1) % N, k]
        + f[i, j, (k + 1) % N]
        + f[i, j, (k - 1) % N]
        - 6.0 * f[i, j, k]
    )


@cuda.jit
def chemical_potential(c, mu):
    k, j, i = cuda.grid(3)
    if i < N and j < N and k < N:
        mu[i, j, k] = c[i, j, k] ** 3 - c[i, j, k] - KAPPA * laplacian(c, i, j, k)


@cuda.jit
def diffuse(c, mu, dt):
    k, j, i = cuda.grid(3)
    if i < N and j < N and k < N:
        c[i, j, k] += dt * MOBILITY * laplacian(mu, i, j, k)


@cuda.jit
def column_energy(c, energy):
    k, j = cuda.grid(2)
    if j < N and k < N:
        total = 0.0
        for i in range(N):
            here = c[i, j, k]
            total += 0.25 * (here * here - 1) ** 2 - 0.5 * KAPPA * here * laplacian(c, i, j, k)
        energy[j, k] = total


def quench():
    return np.random.default_rng(3).random((N, N, N), dtype=np.float32) * 0.2 - 0.1


def main():
    c = cuda.to_device(quench())
    mu = cuda.device_array_like(c)
    energy = cuda.device_array((N, N))
    block = (32, 4, 2)
    grid = (N // 32, N // 4, N // 2)

    # Compile before the clock starts; dt = 0 leaves the field as it is.
    chemical_potential[grid, block](c, mu)
    diffuse[grid, block](c, mu, 0.0)
    column_energy[(N // 16, N // 16), (16, 16)](c, energy)
    cuda.synchronize()

    start = time.perf_counter()
    for step in range(STEPS):
        chemical_potential[grid, block](c, mu)
        diffuse[grid, block](c, mu, DT)
        if (step + 1) % CHECK_EVERY == 0:
            column_energy[(N // 16, N // 16), (16, 16)](c, energy)
            print(f"step {step + 1}: free energy {energy.copy_to_host().sum() / N**3:.7f}")
    cuda.synchronize()
    print(f"{STEPS * N**3 / (time.perf_counter() - start) / 1e9:.1f} billion cell updates a second")


if __name__ == "__main__":
    main()
