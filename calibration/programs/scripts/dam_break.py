"""Dam break over a rough wet bed in 1D shallow water, with a CFL-limited time step."""

import math
import os
import sys
import tempfile

import numpy as np
from numba import cuda

G = 9.81
CFL = 0.8
LENGTH = 2000.0
T_END = 7.0
MAX_STEPS = 2000


@cuda.jit(device=True)
def celerity(h, q):
    return abs(q / h) + math.sqrt(G * h)


@cuda.jit
def wave_speeds(h, q, speed):
    i = cuda.grid(1)
    if i < h.size:
        speed[i] = celerity(h[i], q[i])


@cuda.jit
def rusanov(h, q, fh, fq):
    i = cuda.grid(1)  # face between cells i-1 and i
    if i <= h.size:
        a, b = max(i - 1, 0), min(i, h.size - 1)
        s = max(celerity(h[a], q[a]), celerity(h[b], q[b]))
        fh[i] = 0.5 * (q[a] + q[b] - s * (h[b] - h[a]))
        mom = q[a] ** 2 / h[a] + q[b] ** 2 / h[b] + 0.5 * G * (h[a] ** 2 + h[b] ** 2)
        fq[i] = 0.5 * (mom - s * (q[b] - q[a]))


@cuda.jit
def advance(h, q, fh, fq, manning, dt, dx):
    i = cuda.grid(1)
    if i < h.size:
        h[i] -= dt / dx * (fh[i + 1] - fh[i])
        qs = q[i] - dt / dx * (fq[i + 1] - fq[i])
        q[i] = qs / (1.0 + dt * G * manning[i] ** 2 * abs(qs) / h[i] ** (7.0 / 3.0))


def simulate(n, outdir):
    dx = LENGTH / n
    x = (np.arange(n) + 0.5) * dx
    h = cuda.to_device(np.where(x < LENGTH / 2, 10.0, 1.0))
    q = cuda.to_device(np.zeros(n))
    manning = cuda.to_device(np.random.default_rng(8).uniform(0.02, 0.04, n))
    fh, fq, speed = cuda.device_array(n + 1), cuda.device_array(n + 1), cuda.device_array(n)
    blocks = n // 128 + 1

    t, step = 0.0, 0
    while t < T_END and step < MAX_STEPS:
        wave_speeds[blocks, 128](h, q, speed)
        dt = min(CFL * dx / speed.copy_to_host().max(), T_END - t)
        rusanov[blocks, 128](h, q, fh, fq)
        advance[blocks, 128](h, q, fh, fq, manning, dt, dx)
        t += dt
        step += 1
        if step % 200 == 0:
            np.savez(os.path.join(outdir, f"state_{step:05d}.npz"), t=t, h=h.copy_to_host())
            print(f"step {step}  t = {t:.3f} s  dt = {dt:.5f} s")

    depth = h.copy_to_host()
    print(f"{step} steps to t = {t:.2f} s; front at {x[depth > 1.05].max():.1f} m")
    print(f"stored volume {depth.sum() * dx:.4f} m2")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        simulate(int(sys.argv[1]) if len(sys.argv) > 1 else 16000, scratch)
