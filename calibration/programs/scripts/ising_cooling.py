"""Magnetisation and energy of the 2D Ising model on cooling, by checkerboard Metropolis."""

import math
import sys

import numpy as np
from numba import cuda


@cuda.jit(device=True)
def neighbours(s, i, j):
    n = s.shape[0]
    return s[(i + 1) % n, j] + s[(i + n - 1) % n, j] + s[i, (j + 1) % n] + s[i, (j + n - 1) % n]


@cuda.jit
def metropolis(s, state, beta, colour):
    j, i = cuda.grid(2)
    if i < s.shape[0] and j < s.shape[1] and (i + j) % 2 == colour:
        state[i, j] = state[i, j] * 48271 % 2147483647  # Park-Miller, one generator per site
        dE = 2 * s[i, j] * neighbours(s, i, j)
        if dE <= 0 or state[i, j] / 2147483647.0 < math.exp(-beta * dE):
            s[i, j] = -s[i, j]


@cuda.jit
def measure(s, obs, slot):
    i = cuda.grid(1)
    if i < s.shape[0]:
        m = 0.0
        e = 0.0
        for j in range(s.shape[1]):
            m += s[i, j]
            e -= 0.5 * s[i, j] * neighbours(s, i, j)
        cuda.atomic.add(obs, (slot, 0), m)
        cuda.atomic.add(obs, (slot, 1), e)


class Ising:
    def __init__(self, n, seed=1925):
        assert n % 2 == 0, "the checkerboard needs an even side"
        rng = np.random.default_rng(seed)
        self.n = n
        self.spins = cuda.to_device(rng.choice([-1, 1], (n, n)).astype(np.int8))
        self.state = cuda.to_device(rng.integers(1, 2147483647, (n, n), dtype=np.int64))
        self.grid = (math.ceil(n / 8), math.ceil(n / 8))

    def sweep(self, T):
        for colour in (0, 1):
            metropolis[self.grid, (8, 8)](self.spins, self.state, 1.0 / T, colour)

    def sample(self, T, burn_in=100, sweeps=300, every=10):
        for _ in range(burn_in):
            self.sweep(T)
        obs = cuda.to_device(np.zeros((sweeps // every, 2)))
        for k in range(sweeps):
            self.sweep(T)
            if (k + 1) % every == 0:
                measure[math.ceil(self.n / 32), 32](self.spins, obs, k // every)
        m, e = obs.copy_to_host().T / self.n**2
        return np.abs(m).mean(), e.mean()


def main():
    model = Ising(int(sys.argv[1]) if len(sys.argv) > 1 else 128)
    for T in (3.0, 2.6, 2.3, 2.1, 1.8):
        m, e = model.sample(T)
        print(f"T = {T:.2f}   |m| = {m:.4f}   e = {e:.4f}")


if __name__ == "__main__":
    main()
