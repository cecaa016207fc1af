"""Phase-only hologram for an array of optical tweezers, by the weighted Gerchberg-Saxton algorithm."""

import cupy as cp
import numpy as np

SIZE = 1024
TRAPS_PER_SIDE = 10
PITCH = 24
ITERATIONS = 200


def trap_positions(rng):
    offsets = 60 + PITCH * np.arange(TRAPS_PER_SIDE)
    rows, cols = np.meshgrid(offsets, offsets, indexing="ij")
    jitter = rng.integers(-4, 5, (2, rows.size))
    return rows.ravel() + jitter[0], cols.ravel() + jitter[1]


def gaussian_beam():
    x = cp.linspace(-1, 1, SIZE, dtype=cp.float32)
    beam = cp.exp(-(x[:, None] ** 2 + x[None, :] ** 2) / 0.8**2)
    return beam / cp.sqrt(cp.sum(beam**2))


def main():
    rng = np.random.default_rng(4)
    rows, cols = (cp.asarray(a) for a in trap_positions(rng))
    beam = gaussian_beam()
    phase = cp.asarray(rng.uniform(-np.pi, np.pi, (SIZE, SIZE)).astype(np.float32))
    weights = cp.ones(rows.size, dtype=cp.float32)

    for it in range(ITERATIONS):
        focal = cp.fft.fft2(beam * cp.exp(1j * phase), norm="ortho")
        spots = focal[rows, cols]
        amplitude = cp.abs(spots)
        if it < 15:  # fixing the trap phases early makes the weights settle
            spot_phase = spots / amplitude
        weights *= cp.sqrt(amplitude.mean() / amplitude)
        weights /= weights.mean()

        wanted = cp.zeros_like(focal)
        wanted[rows, cols] = weights * spot_phase
        phase = cp.angle(cp.fft.ifft2(wanted, norm="ortho"))

        if it % 40 == 0:
            power = amplitude**2
            print(f"iteration {it:3d}: intensity spread {float(power.std() / power.mean()):.5f}")

    power = cp.asnumpy(amplitude) ** 2
    uniformity = 1 - (power.max() - power.min()) / (power.max() + power.min())
    print(f"{power.size} traps, efficiency {power.sum():.4f}, uniformity {uniformity:.4f}")


if __name__ == "__main__":
    main()
