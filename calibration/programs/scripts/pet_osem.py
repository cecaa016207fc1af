"""Ordered-subsets EM reconstruction of one PET slice from a noisy parallel-beam sinogram."""

import math

import numpy as np
from numba import cuda, float32

N = 384  # pixels on a side, and detector bins
ANGLES = 360
SUBSETS = 12
ITERATIONS = 25


@cuda.jit
def project(image, angles, subset, sino):
    b, k = cuda.grid(2)
    if b < N and k < sino.shape[0]:
        theta = angles[k * SUBSETS + subset]
        c, s = math.cos(theta), math.sin(theta)
        u = b - N / 2 + 0.5
        half = int(math.sqrt(max((N / 2 - 1) ** 2 - u * u, 0.0)))  # the chord in the field of view
        total = float32(0.0)
        for t in range(-half, half):
            total += image[int(N / 2 + u * s + t * c), int(N / 2 + u * c - t * s)]
        sino[k, b] = total


@cuda.jit
def divide(measured, subset, sino):
    b, k = cuda.grid(2)
    if b < N and k < sino.shape[0]:
        sino[k, b] = (measured[k * SUBSETS + subset, b] + 1.0) / (sino[k, b] + 1.0)


@cuda.jit
def backproject(sino, angles, subset, correction):
    col, row = cuda.grid(2)
    if col < N and row < N:
        total = 0.0
        for k in range(sino.shape[0]):
            theta = angles[k * SUBSETS + subset]
            u = (col - N / 2 + 0.5) * math.cos(theta) + (row - N / 2 + 0.5) * math.sin(theta)
            total += sino[k, min(max(int(u + N / 2), 0), N - 1)]
        correction[row, col] = total / sino.shape[0]


@cuda.jit
def multiply(image, correction):
    col, row = cuda.grid(2)
    if col < N and row < N:
        image[row, col] *= correction[row, col]


def make_scan():
    """The exact sinogram of a few discs (x, y, radius, activity), with counting noise."""
    angles = np.linspace(0, np.pi, ANGLES, endpoint=False)
    u = np.arange(N) - N / 2 + 0.5
    sino = np.zeros((ANGLES, N))
    for x, y, r, activity in [(0, 0, 150, 1.0), (50, 20, 18, 4.0), (-60, -45, 9, 6.0)]:
        d = u - (x * np.cos(angles) + y * np.sin(angles))[:, None]
        sino += 2 * activity * np.sqrt(np.clip(r * r - d * d, 0, None))
    return angles.astype(np.float32), np.random.default_rng(4).poisson(sino).astype(np.float32)


def main():
    angles, measured = (cuda.to_device(a) for a in make_scan())
    previous = np.ones((N, N), np.float32)
    image = cuda.to_device(previous)
    correction = cuda.device_array_like(image)
    sino = cuda.device_array((ANGLES // SUBSETS, N), np.float32)
    block = (16, 16)
    rays = (math.ceil(N / 16), math.ceil(ANGLES // SUBSETS / 16))
    pixels = (math.ceil(N / 16), math.ceil(N / 16))

    for it in range(ITERATIONS):
        for subset in range(SUBSETS):
            project[rays, block](image, angles, subset, sino)
            divide[rays, block](measured, subset, sino)
            backproject[pixels, block](sino, angles, subset, correction)
            multiply[pixels, block](image, correction)
        current = image.copy_to_host()
        change = np.abs(current - previous).sum() / previous.sum()
        print(f"iteration {it + 1}: change {change:.4f}, hottest pixel {current.max():.2f}")
        previous = current


if __name__ == "__main__":
    main()
