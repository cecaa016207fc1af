"""A flag in gusty wind, by position-based dynamics, for a graphics course."""

import math
import os
import tempfile

import numpy as np
from numba import cuda

W, H = 96, 64
SPACING = 0.02
DT = 1 / 240
FRAMES = 320
SOLVER_PASSES = 8


@cuda.jit
def predict(pos, vel, guess, wind, dt):
    i, j = cuda.grid(2)
    if i < W and j < H:
        for k in range(3):
            push = 0.0
            if k == 0:
                push = wind
            elif k == 1:
                push = -9.81
            else:
                push = 0.3 * wind * math.sin(0.2 * i + 0.1 * j)
            moved = dt * (vel[i, j, k] + dt * push) if i > 0 else 0.0  # column 0 is on the pole
            guess[i, j, k] = pos[i, j, k] + moved


@cuda.jit
def relax(src, dst):
    i, j = cuda.grid(2)
    if i >= W or j >= H:
        return
    x, y, z = src[i, j, 0], src[i, j, 1], src[i, j, 2]
    cx = cy = cz = 0.0
    for di in range(-1, 2):
        for dj in range(-1, 2):
            a, b = i + di, j + dj
            if i > 0 and (di != 0 or dj != 0) and 0 <= a < W and 0 <= b < H:
                dx, dy, dz = src[a, b, 0] - x, src[a, b, 1] - y, src[a, b, 2] - z
                length = math.sqrt(dx * dx + dy * dy + dz * dz) + 1e-9
                pull = 0.2 * (1 - SPACING * math.sqrt(float(di * di + dj * dj)) / length)
                cx, cy, cz = cx + pull * dx, cy + pull * dy, cz + pull * dz
    dst[i, j, 0], dst[i, j, 1], dst[i, j, 2] = x + cx, y + cy, z + cz


@cuda.jit
def commit(pos, vel, guess, dt):
    i, j = cuda.grid(2)
    if i < W and j < H:
        for k in range(3):
            vel[i, j, k] = 0.99 * (guess[i, j, k] - pos[i, j, k]) / dt
            pos[i, j, k] = guess[i, j, k]


def flat_flag():
    pos = np.zeros((W, H, 3), np.float32)
    pos[..., 0], pos[..., 1] = np.mgrid[:W, :H] * SPACING
    pos[1:, :, 2] = np.random.default_rng(1).normal(0, 1e-3, (W - 1, H))
    return pos


def main():
    pos = cuda.to_device(flat_flag())
    vel = cuda.to_device(np.zeros((W, H, 3), np.float32))
    guess, spare = cuda.device_array_like(pos), cuda.device_array_like(pos)
    grid, block = (W // 8, H // 8), (8, 8)

    with tempfile.TemporaryDirectory() as folder:
        for frame in range(FRAMES):
            wind = 14.0 + 6.0 * math.sin(9.0 * frame * DT)
            predict[grid, block](pos, vel, guess, wind, DT)
            for _ in range(SOLVER_PASSES):
                relax[grid, block](guess, spare)
                guess, spare = spare, guess
            commit[grid, block](pos, vel, guess, DT)
            if frame % 8 == 0:
                np.save(os.path.join(folder, f"flag_{frame:04d}.npy"), pos.copy_to_host())
    print("the free corner ends at", pos.copy_to_host()[-1, -1])


if __name__ == "__main__":
    main()
