"""A household's savings problem by value function iteration, for a macroeconomics problem set."""

import math

import numpy as np
from numba import cuda

ASSETS = 400
INCOMES = 9
BETA = 0.975
RATE = 0.02
TOLERANCE = 1e-5
MAX_ITERATIONS = 2000


@cuda.jit
def expectation(value, transition, expected):
    a, y = cuda.grid(2)
    if a < ASSETS and y < INCOMES:
        total = 0.0
        for y_next in range(INCOMES):
            total += transition[y, y_next] * value[y_next, a]
        expected[y, a] = total


@cuda.jit
def bellman(assets, income, expected, new_value, policy):
    a, y = cuda.grid(2)
    if a < ASSETS and y < INCOMES:
        cash = (1 + RATE) * assets[a] + income[y]
        best, choice = -1e30, 0
        for saved in range(ASSETS):
            consumption = cash - assets[saved]
            if consumption <= 0:
                break
            candidate = math.log(consumption) + BETA * expected[y, saved]
            if candidate > best:
                best, choice = candidate, saved
        new_value[y, a] = best
        policy[y, a] = choice


@cuda.jit
def largest_change(value, new_value, change):
    a, y = cuda.grid(2)
    if a < ASSETS and y < INCOMES:
        cuda.atomic.max(change, 0, abs(new_value[y, a] - value[y, a]))


def make_economy():
    log_income = np.linspace(-0.9, 0.9, INCOMES)
    transition = np.exp(-0.5 * ((log_income[None, :] - 0.9 * log_income[:, None]) / 0.2) ** 2)
    transition /= transition.sum(axis=1, keepdims=True)
    return 60 * np.linspace(0, 1, ASSETS) ** 2, np.exp(log_income), transition


def main():
    assets, income, transition = (cuda.to_device(a) for a in make_economy())
    value = cuda.to_device(np.zeros((INCOMES, ASSETS)))
    new_value, expected = cuda.device_array_like(value), cuda.device_array_like(value)
    policy = cuda.device_array((INCOMES, ASSETS), np.int32)
    block = (64, 1)
    grid = (math.ceil(ASSETS / 64), INCOMES)

    for iteration in range(MAX_ITERATIONS):
        change = cuda.to_device(np.zeros(1))
        expectation[grid, block](value, transition, expected)
        bellman[grid, block](assets, income, expected, new_value, policy)
        largest_change[grid, block](value, new_value, change)
        value, new_value = new_value, value
        distance = change.copy_to_host()[0]
        if iteration % 100 == 0:
            print(f"iteration {iteration}: distance {distance:.2e}")
        if distance < TOLERANCE:
            break

    constrained = (policy.copy_to_host() == 0).mean()
    print(f"converged in {iteration + 1} iterations; {constrained:.1%} of states save nothing")


if __name__ == "__main__":
    main()
