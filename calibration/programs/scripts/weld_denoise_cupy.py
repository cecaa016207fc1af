"""Total-variation denoising of a radiograph with Chambolle's projection algorithm."""

import cupy as cp
import numpy as np

SIZE = 2048
WEIGHT = 0.25
TAU = 0.125
MAX_ITERATIONS = 300
CHECK_EVERY = 20
TOLERANCE = 1e-5


def radiograph():
    """A plate with a weld seam and some pores, under sensor noise."""
    rng = np.random.default_rng(9)
    clean = np.full((SIZE, SIZE), 0.4, np.float32)
    clean[:, SIZE * 7 // 16 : SIZE * 9 // 16] = 0.7
    for row, col in rng.integers(0, SIZE - 24, (60, 2)):
        clean[row : row + 24, col : col + 24] = 0.15
    return clean, clean + 0.1 * rng.standard_normal((SIZE, SIZE), dtype=np.float32)


def gradient(u):
    return cp.roll(u, -1, axis=1) - u, cp.roll(u, -1, axis=0) - u


def divergence(px, py):
    return px - cp.roll(px, 1, axis=1) + py - cp.roll(py, 1, axis=0)


def denoise(noisy):
    px, py = cp.zeros_like(noisy), cp.zeros_like(noisy)
    last = noisy
    for iteration in range(1, MAX_ITERATIONS + 1):
        gx, gy = gradient(divergence(px, py) - noisy / WEIGHT)
        scale = 1 + TAU * cp.sqrt(gx**2 + gy**2)
        px = (px + TAU * gx) / scale
        py = (py + TAU * gy) / scale
        if iteration % CHECK_EVERY == 0:
            u = noisy - WEIGHT * divergence(px, py)
            change = float(cp.abs(u - last).mean())
            print(f"iteration {iteration}: mean change {change:.2e}")
            last = u
            if change < TOLERANCE:
                break
    return last


def main():
    clean, noisy = radiograph()
    result = denoise(cp.asarray(noisy)).get()
    print(f"PSNR {-10 * np.log10(np.mean((result - clean) ** 2)):.1f} dB")


if __name__ == "__main__":
    main()
