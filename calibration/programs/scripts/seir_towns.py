"""SEIR epidemic in a string of towns along a valley, for several transmission rates at once."""

import math

import numpy as np
from numba import cuda

N_TOWNS = 400
N_SCENARIOS = 32
DAYS = 180
STEPS_PER_DAY = 4
DT = 1.0 / STEPS_PER_DAY
SIGMA, GAMMA = 1 / 4.0, 1 / 6.0
COMMUTE = 0.04


@cuda.jit
def force_of_infection(I, pop, beta, season, lam):
    town, s = cuda.grid(2)
    if s < I.shape[0] and town < I.shape[1]:
        left = max(town - 1, 0)
        right = min(town + 1, I.shape[1] - 1)
        home = I[s, town] / pop[town]
        away = 0.5 * (I[s, left] / pop[left] + I[s, right] / pop[right])
        lam[s, town] = beta[s] * season * ((1 - COMMUTE) * home + COMMUTE * away)


@cuda.jit
def infect(S, E, lam, cases):
    town, s = cuda.grid(2)
    if s < S.shape[0] and town < S.shape[1]:
        new = S[s, town] * (1.0 - math.exp(-lam[s, town] * DT))
        S[s, town] -= new
        E[s, town] += new
        cases[s, town] += new


@cuda.jit
def progress(E, I, R):
    town, s = cuda.grid(2)
    if s < E.shape[0] and town < E.shape[1]:
        onset = SIGMA * DT * E[s, town]
        recover = GAMMA * DT * I[s, town]
        E[s, town] -= onset
        I[s, town] += onset - recover
        R[s, town] += recover


rng = np.random.default_rng(2020)
pop = np.round(rng.lognormal(9.0, 0.8, N_TOWNS))
beta = np.linspace(0.2, 0.5, N_SCENARIOS)
I0 = np.zeros((N_SCENARIOS, N_TOWNS))
I0[:, ::25] = 5.0

d_S = cuda.to_device(pop - I0)
d_E = cuda.to_device(np.zeros_like(I0))
d_I = cuda.to_device(I0)
d_R = cuda.to_device(np.zeros_like(I0))
d_cases = cuda.to_device(np.zeros_like(I0))
d_lam = cuda.device_array_like(I0)
d_pop = cuda.to_device(pop)
d_beta = cuda.to_device(beta)

threads = (32, 8)
blocks = (math.ceil(N_TOWNS / 32), math.ceil(N_SCENARIOS / 8))

weekly = []
for day in range(DAYS):
    season = 1.0 + 0.2 * math.cos(2 * math.pi * day / 365)
    for _ in range(STEPS_PER_DAY):
        force_of_infection[blocks, threads](d_I, d_pop, d_beta, season, d_lam)
        infect[blocks, threads](d_S, d_E, d_lam, d_cases)
        progress[blocks, threads](d_E, d_I, d_R)
    if day % 7 == 6:
        weekly.append(d_I.copy_to_host().sum(axis=1))
        print(f"week {len(weekly):2d}: infectious, worst scenario {weekly[-1].max():10.0f}")

weekly = np.array(weekly)
attack_rate = d_cases.copy_to_host().sum(axis=1) / pop.sum()
print("peak week:", weekly.argmax(axis=0) + 1)
print("attack rate:", np.round(attack_rate, 3))
