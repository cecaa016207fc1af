"""Holt-Winters forecasts of daily sales for many stores, picking each store's smoothing by grid search."""

import itertools

import cupy as cp
import numpy as np

N_STORES = 2000
N_DAYS = 728
HORIZON = 28
WEEK = 7
ALPHAS = [0.03, 0.08, 0.15, 0.3, 0.5]
BETAS = [0.001, 0.01, 0.05]
GAMMAS = [0.02, 0.08, 0.2]


def make_sales():
    rng = np.random.default_rng(12)
    days = np.arange(N_DAYS + HORIZON)
    base = rng.uniform(200, 900, N_STORES)
    drift = np.cumsum(rng.normal(0.0002, 0.006, (days.size, N_STORES)), axis=0)
    weekday = rng.normal(0, 0.15, (WEEK, N_STORES))
    return rng.poisson(base * np.exp(drift + weekday[days % WEEK])).astype(np.float64)


def fit(sales, alpha, beta, gamma):
    first_week = sales[:WEEK].mean(axis=0)
    level = cp.tile(first_week, (alpha.shape[0], 1))
    trend = cp.zeros_like(level)
    season = cp.tile((sales[:WEEK] - first_week)[:, None, :], (1, alpha.shape[0], 1))
    sse = cp.zeros_like(level)

    for day in range(WEEK, N_DAYS):
        error = sales[day] - (level + trend + season[day % WEEK])
        sse += error**2
        level = level + trend + alpha * error
        trend = trend + alpha * beta * error
        season[day % WEEK] += gamma * error
    return level, trend, season, sse


if __name__ == "__main__":
    sales = make_sales()
    grid = np.array(list(itertools.product(ALPHAS, BETAS, GAMMAS)))
    alpha, beta, gamma = (cp.asarray(grid[:, k].reshape(-1, 1).copy()) for k in range(3))

    level, trend, season, sse = fit(cp.asarray(sales[:N_DAYS]), alpha, beta, gamma)

    best = sse.argmin(axis=0)
    store = cp.arange(N_STORES)
    ahead = cp.arange(1, HORIZON + 1)
    forecast = level[best, store] + ahead[:, None] * trend[best, store]
    forecast += season[:, best, store][(N_DAYS - 1 + ahead) % WEEK]

    actual = sales[N_DAYS:]
    naive = np.tile(sales[N_DAYS - WEEK : N_DAYS], (HORIZON // WEEK, 1))
    print("most chosen (alpha, beta, gamma):", grid[np.bincount(cp.asnumpy(best)).argmax()])
    print(f"MAPE {np.mean(np.abs(cp.asnumpy(forecast) - actual) / actual):.3%}")
    print(f"repeating last week gives {np.mean(np.abs(naive - actual) / actual):.3%}")
