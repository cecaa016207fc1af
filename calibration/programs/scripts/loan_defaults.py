"""Logistic regression for loan defaults, trained by mini-batch gradient descent with momentum."""

import math
import sys
import time

import numpy as np
from numba import cuda

n_loans = int(sys.argv[1]) if len(sys.argv) > 1 else 16384
n_features = 32
batch = 256
epochs = 16


@cuda.jit("void(float32[:, ::1], float32[::1], float32[::1], float32[::1])")
def residuals(X, y, w, res):
    i = cuda.grid(1)
    if i < X.shape[0]:
        z = 0.0
        for j in range(X.shape[1]):
            z += X[i, j] * w[j]
        res[i] = 1.0 / (1.0 + math.exp(-z)) - y[i]


@cuda.jit("void(float32[:, ::1], float32[::1], float32[::1])")
def gradient(X, res, grad):
    j = cuda.grid(1)
    if j < X.shape[1]:
        g = 0.0
        for i in range(X.shape[0]):
            g += X[i, j] * res[i]
        grad[j] = g / X.shape[0]


@cuda.jit("void(float32[::1], float32[::1], float32[::1], float32)")
def momentum_step(w, v, grad, lr):
    j = cuda.grid(1)
    if j < w.size:
        v[j] = 0.9 * v[j] + grad[j] + 1e-4 * w[j]
        w[j] -= lr * v[j]


# made-up loan book; column 0 is the intercept
np.random.seed(7)
X = np.random.randn(n_loans + 2000, n_features).astype(np.float32)
X[:, 0] = 1
w_true = 0.4 * np.random.randn(n_features)
y = (np.random.rand(len(X)) < 1 / (1 + np.exp(-X @ w_true))).astype(np.float32)
X_val, y_val = X[n_loans:], y[n_loans:]

X_gpu = cuda.to_device(X[:n_loans])
y_gpu = cuda.to_device(y[:n_loans])
w_gpu = cuda.to_device(np.zeros(n_features, np.float32))
v_gpu = cuda.to_device(np.zeros(n_features, np.float32))
res_gpu = cuda.device_array(batch, np.float32)
grad_gpu = cuda.device_array(n_features, np.float32)

history = []
t0 = time.time()
for epoch in range(epochs):
    lr = 0.05 * 0.8**epoch
    for lo in range(0, n_loans - batch + 1, batch):
        Xb = X_gpu[lo : lo + batch]
        residuals[batch // 64, 64](Xb, y_gpu[lo : lo + batch], w_gpu, res_gpu)
        gradient[1, n_features](Xb, res_gpu, grad_gpu)
        momentum_step[1, n_features](w_gpu, v_gpu, grad_gpu, lr)

    w = w_gpu.copy_to_host()
    z = X_val @ w
    history.append(np.mean(np.logaddexp(0, z) - y_val * z))
    if epoch % 4 == 0:
        print(f"epoch {epoch:2d}  validation loss {history[-1]:.5f}")

print(f"trained in {time.time() - t0:.2f} s")
print(f"loss {history[-1]:.5f}, accuracy {np.mean((z > 0) == y_val):.4f}")
print(f"largest coefficient error {np.abs(w - w_true).max():.4f}")
