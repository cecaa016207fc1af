"""Monte Carlo light transport in a slab of skin, in batches until the reflectance is known."""

import math

import numpy as np
from numba import cuda
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32

MU_A, MU_S, G = 0.4, 120.0, 0.85  # 1/cm, 1/cm, anisotropy
DEPTH = 1.0  # cm
BINS = 200
PHOTONS = 131_072  # in a batch
MAX_BATCHES = 60
MAX_EVENTS = 2000
TARGET = 1.5e-4  # standard error of the reflectance


@cuda.jit(device=True)
def scatter(uz, r1, r2):
    """The new direction cosine along z, from the Henyey-Greenstein phase function."""
    f = (1 - G * G) / (1 - G + 2 * G * r1)
    cos_t = min(1.0, max(-1.0, (1 + G * G - f * f) / (2 * G)))
    across = math.sqrt(max(0.0, (1 - cos_t * cos_t) * (1 - uz * uz)))
    return uz * cos_t + across * math.cos(2 * math.pi * r2)


@cuda.jit
def trace(states, reflected, deepest):
    i = cuda.grid(1)
    if i >= reflected.size:
        return
    z, uz, weight, z_max = 0.0, 1.0, 1.0, 0.0
    for _ in range(MAX_EVENTS):
        z -= uz * math.log(1e-12 + xoroshiro128p_uniform_float32(states, i)) / (MU_A + MU_S)
        if z < 0 or z > DEPTH:
            break
        z_max = max(z_max, z)
        weight *= MU_S / (MU_A + MU_S)
        r1 = xoroshiro128p_uniform_float32(states, i)
        uz = scatter(uz, r1, xoroshiro128p_uniform_float32(states, i))
    reflected[i] = weight if z < 0 else 0.0
    deepest[i] = z_max


@cuda.jit
def tally(reflected, deepest, profile):
    i = cuda.grid(1)
    if i < reflected.size and reflected[i] > 0:
        cuda.atomic.add(profile, min(int(deepest[i] / DEPTH * BINS), BINS - 1), reflected[i])


def main():
    states = create_xoroshiro128p_states(PHOTONS, seed=2024)
    reflected = cuda.device_array(PHOTONS)
    deepest = cuda.device_array(PHOTONS)
    blocks = PHOTONS // 256
    total = np.zeros(BINS)
    estimates = []

    for batch in range(MAX_BATCHES):
        profile = cuda.to_device(np.zeros(BINS))
        trace[blocks, 256](states, reflected, deepest)
        tally[blocks, 256](reflected, deepest, profile)
        cuda.synchronize()
        counts = profile.copy_to_host()
        total += counts
        estimates.append(counts.sum() / PHOTONS)
        error = np.std(estimates) / math.sqrt(len(estimates))
        if batch >= 20 and error < TARGET:
            break

    median = np.searchsorted(np.cumsum(total), total.sum() / 2) * DEPTH / BINS
    print(f"reflectance {np.mean(estimates):.5f} +- {error:.5f} after {len(estimates)} batches")
    print(f"half of the returning light went deeper than {10 * median:.2f} mm")


if __name__ == "__main__":
    main()
