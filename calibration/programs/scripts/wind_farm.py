"""Places turbines in a square lease by differential evolution, with Jensen's wake model."""

import math

import numpy as np
from numba import cuda

TURBINES = 30
POPULATION = 192
DIRECTIONS = 36
GENERATIONS = 110
SIDE = 2500.0  # m
RADIUS = 60.0


@cuda.jit
def farm_power(layouts, speeds, power):
    p, d = cuda.grid(2)
    if p >= layouts.shape[0] or d >= speeds.shape[0]:
        return
    c, s = math.cos(2 * math.pi * d / DIRECTIONS), math.sin(2 * math.pi * d / DIRECTIONS)
    total = 0.0
    for i in range(TURBINES):
        deficit = 0.0
        for j in range(TURBINES):
            dx = layouts[p, i, 0] - layouts[p, j, 0]
            dy = layouts[p, i, 1] - layouts[p, j, 1]
            down = dx * c + dy * s
            wake = RADIUS + 0.05 * down
            if down > 0 and abs(dy * c - dx * s) < wake:
                deficit += (0.6 * (RADIUS / wake) ** 2) ** 2
        total += min(5.0, 0.0031 * (speeds[d] * (1 - math.sqrt(deficit))) ** 3)
    power[p, d] = total


@cuda.jit
def yearly_energy(power, rose, energy):
    p = cuda.grid(1)
    if p < energy.shape[0]:
        total = 0.0
        for d in range(rose.shape[0]):
            total += rose[d] * power[p, d]
        energy[p] = total * 8.76  # GWh


def evaluate(layouts, speeds, rose):
    power = cuda.device_array((POPULATION, DIRECTIONS))
    energy = np.zeros(POPULATION)
    farm_power[(POPULATION // 16, math.ceil(DIRECTIONS / 8)), (16, 8)](layouts, speeds, power)
    yearly_energy[math.ceil(POPULATION / 64), 64](power, rose, energy)
    return energy


def make_wind():
    bearing = np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False)
    rose = np.exp(1.2 * np.cos(bearing - 4.0))
    return 9.0 + 1.5 * np.cos(bearing - 4.0), rose / rose.sum()


def main():
    rng = np.random.default_rng(7)
    speeds, rose = make_wind()
    layouts = rng.uniform(0, SIDE, (POPULATION, TURBINES, 2))
    energy = evaluate(layouts, speeds, rose)

    for generation in range(GENERATIONS):
        a, b = rng.permutation(POPULATION), rng.permutation(POPULATION)
        mutant = np.clip(layouts + 0.5 * (layouts[a] - layouts[b]), 0, SIDE)
        trial = np.where(rng.random((POPULATION, TURBINES, 1)) < 0.1, mutant, layouts)
        trial_energy = evaluate(trial, speeds, rose)
        better = trial_energy > energy
        layouts[better] = trial[better]
        energy[better] = trial_energy[better]
        if generation % 10 == 0:
            print(f"generation {generation}: best {energy.max():.2f} GWh, {better.sum()} improved")

    print(f"best layout yields {energy.max():.2f} GWh a year")


if __name__ == "__main__":
    main()
