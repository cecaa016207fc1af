"""Optimal reorder policy for a spare part with Poisson demand, by discounted value iteration."""

import math

import numpy as np
from numba import cuda

CAPACITY = 600
MAX_DEMAND = 100
DISCOUNT = 0.98
ORDER_FEE, UNIT_COST, HOLDING, SHORTAGE = 400.0, 5.0, 0.25, 30.0
TOL = 1e-5


@cuda.jit
def expected_cost(value, pmf, cost):
    level = cuda.grid(1)
    if level <= CAPACITY:
        total = 0.0
        for demand in range(pmf.size):
            left = max(level - demand, 0)
            lost = max(demand - level, 0)
            total += pmf[demand] * (HOLDING * left + SHORTAGE * lost + DISCOUNT * value[left])
        cost[level] = total


@cuda.jit
def best_order(cost, value, policy, change):
    stock = cuda.grid(1)
    if stock <= CAPACITY:
        best = cost[stock]
        quantity = 0
        for level in range(stock + 1, CAPACITY + 1):
            c = ORDER_FEE + UNIT_COST * (level - stock) + cost[level]
            if c < best:
                best = c
                quantity = level - stock
        cuda.atomic.max(change, 0, abs(best - value[stock]))
        value[stock] = best
        policy[stock] = quantity


def main():
    weekly_sales = np.random.default_rng(3).poisson(42, 156)
    mean = weekly_sales.mean()
    pmf = np.array([math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in range(MAX_DEMAND + 1)])
    d_pmf = cuda.to_device(pmf / pmf.sum())
    value = cuda.to_device(np.zeros(CAPACITY + 1))
    cost = cuda.device_array(CAPACITY + 1)
    policy = cuda.device_array(CAPACITY + 1, dtype=np.int32)
    threads = 64
    blocks = math.ceil((CAPACITY + 1) / threads)

    for sweep in range(3000):
        change = cuda.to_device(np.zeros(1))
        expected_cost[blocks, threads](value, d_pmf, cost)
        best_order[blocks, threads](cost, value, policy, change)
        if change.copy_to_host()[0] < TOL:
            break

    order = policy.copy_to_host()
    print(f"stopped after {sweep + 1} sweeps")
    print(f"reorder at {np.flatnonzero(order).max()} units or fewer, up to {order[0]}")
    print(f"expected discounted cost from an empty shelf: {value.copy_to_host()[0]:.2f}")


if __name__ == "__main__":
    main()
