"""Monte Carlo exposure profile of a payer interest-rate swap under the Vasicek short-rate model."""

import math

import numpy as np
from numba import cuda
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_normal_float64

N_PATHS = 100_000
YEARS = 10
STEPS_PER_YEAR = 52
KAPPA, THETA, SIGMA, R0 = 0.15, 0.04, 0.01, 0.03
NOTIONAL = 10e6


def bond_coefficients(tau):
    b = (1 - np.exp(-KAPPA * tau)) / KAPPA
    a = (THETA - SIGMA**2 / (2 * KAPPA**2)) * (b - tau) - SIGMA**2 * b**2 / (4 * KAPPA)
    return a, b


@cuda.jit
def evolve(rate, discount, states, dt):
    i = cuda.grid(1)
    if i < rate.size:
        decay = math.exp(-KAPPA * dt)
        sd = SIGMA * math.sqrt((1 - decay * decay) / (2 * KAPPA))
        r = THETA + (rate[i] - THETA) * decay + sd * xoroshiro128p_normal_float64(states, i)
        discount[i] *= math.exp(-0.5 * (rate[i] + r) * dt)
        rate[i] = r


@cuda.jit
def swap_exposure(rate, discount, a, b, strike, out):
    i = cuda.grid(1)
    if i < rate.size:
        annuity = 0.0
        bond = 1.0
        for k in range(a.size):
            bond = math.exp(a[k] - b[k] * rate[i])
            annuity += 0.25 * bond
        out[i] = NOTIONAL * discount[i] * max(1.0 - bond - strike * annuity, 0.0)


def main():
    a, b = bond_coefficients(0.25 * np.arange(1, 4 * YEARS + 1))
    curve = np.exp(a - b * R0)
    par_rate = (1 - curve[-1]) / (0.25 * curve.sum())

    states = create_xoroshiro128p_states(N_PATHS, seed=2024)
    rate = cuda.to_device(np.full(N_PATHS, R0))
    discount = cuda.to_device(np.ones(N_PATHS))
    exposure = cuda.device_array(N_PATHS)
    blocks = (N_PATHS + 255) // 256

    profile = []
    for week in range(1, YEARS * STEPS_PER_YEAR):
        evolve[blocks, 256](rate, discount, states, 1.0 / STEPS_PER_YEAR)
        if week % 13 == 0:  # revalue just after each quarterly payment
            left = 4 * YEARS - week // 13
            swap_exposure[blocks, 256](rate, discount, a[:left], b[:left], par_rate, exposure)
            e = exposure.copy_to_host()
            profile.append((week / STEPS_PER_YEAR, e.mean(), np.percentile(e, 97.5)))

    t, expected, tail = np.array(profile).T
    default_prob = np.exp(-0.02 * (t - 0.25)) - np.exp(-0.02 * t)
    print(f"par rate {par_rate:.4%}")
    print(f"peak discounted EE {expected.max():,.0f} at {t[expected.argmax()]:.2f} y, PFE {tail.max():,.0f}")
    print(f"CVA {0.6 * expected @ default_prob:,.0f}")


if __name__ == "__main__":
    main()
