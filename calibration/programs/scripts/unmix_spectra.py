"""Unmix a Raman map into pure-component spectra by non-negative matrix factorisation."""

import cupy as cp
import numpy as np

n_pixels = 64 * 64
n_channels = 500
n_components = 5
max_iter = 400
eps = 1e-9

rng = np.random.default_rng(1)
shift = np.linspace(400, 1800, n_channels)
pure = np.zeros((n_components, n_channels))
for c in range(n_components):
    for centre in rng.uniform(450, 1750, 6):
        pure[c] += rng.uniform(0.3, 1) / (1 + ((shift - centre) / 12) ** 2)
abundance = rng.dirichlet(np.full(n_components, 0.5), n_pixels)
data = np.clip(abundance @ pure + rng.normal(0, 0.01, (n_pixels, n_channels)), 0, None)

X = cp.asarray(data, dtype=cp.float32)
W = cp.asarray(rng.random((n_pixels, n_components)), dtype=cp.float32)
H = cp.asarray(rng.random((n_components, n_channels)), dtype=cp.float32)
norm_X = float(cp.sqrt(cp.sum(X * X)))

errors = []
for it in range(max_iter):
    H *= (W.T @ X) / (W.T @ W @ H + eps)
    W *= (X @ H.T) / (W @ (H @ H.T) + eps)

    # keep every spectrum at unit height
    height = H.max(axis=1)
    H /= height[:, None]
    W *= height

    if it % 5 == 0:
        residual = X - W @ H
        errors.append(float(cp.sqrt(cp.sum(residual * residual))) / norm_X)
        if it % 50 == 0:
            print(f"iter {it:4d}  relative error {errors[-1]:.5f}")
        if errors[-1] < 0.02:
            break

spectra = cp.asnumpy(H)
maps = cp.asnumpy(W)
match = np.corrcoef(spectra, pure)[:n_components, n_components:].max(axis=1)
print("final error", errors[-1])
print("match with the reference spectra:", np.round(match, 3))
