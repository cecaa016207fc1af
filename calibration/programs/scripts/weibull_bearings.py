# Weibull fit to censored bearing lifetimes, with bootstrap confidence intervals.
# Newton's method on the profile likelihood of the shape; the sums are done on the GPU.
import math
import time

import numpy as np
from numba import cuda, float64

N = 20000
N_BOOT = 60
TPB = 128


@cuda.jit
def weibull_sums(logt, weight, k, out):
    buf = cuda.shared.array((3, TPB), float64)
    tid = cuda.threadIdx.x
    i = cuda.grid(1)
    w = 0.0
    x = 0.0
    if i < logt.size:
        x = logt[i]
        w = weight[i] * math.exp(k * x)
    buf[0, tid] = w
    buf[1, tid] = w * x
    buf[2, tid] = w * x * x
    cuda.syncthreads()
    step = TPB // 2
    while step > 0:
        if tid < step:
            for m in range(3):
                buf[m, tid] += buf[m, tid + step]
        cuda.syncthreads()
        step //= 2
    if tid < 3:
        cuda.atomic.add(out, tid, buf[tid, 0])


def fit(d_logt, logt, failed, weight):
    d_weight = cuda.to_device(weight)
    n_failed = (weight * failed).sum()
    mean_log = (weight * failed * logt).sum() / n_failed
    k = 1.0
    for it in range(50):
        d_out = cuda.to_device(np.zeros(3))
        weibull_sums[(N + TPB - 1) // TPB, TPB](d_logt, d_weight, k, d_out)
        s0, s1, s2 = d_out.copy_to_host()
        g = s1 / s0 - 1 / k - mean_log
        dg = s2 / s0 - (s1 / s0) ** 2 + 1 / k**2
        k -= g / dg
        if abs(g / dg) < 1e-9:
            break
    return k, (s0 / n_failed) ** (1 / k), it + 1


def main():
    rng = np.random.default_rng(11)
    life = 4.2 * rng.weibull(2.3, N)  # thousands of hours
    removed = rng.uniform(2.0, 8.0, N)
    failed = (life <= removed).astype(np.float64)
    logt = np.log(np.minimum(life, removed))
    d_logt = cuda.to_device(logt)

    shape, scale, its = fit(d_logt, logt, failed, np.ones(N))
    print(f"shape {shape:.4f}, scale {scale:.4f} ({its} iterations)")

    t0 = time.time()
    boot = np.empty((N_BOOT, 2))
    for b in range(N_BOOT):
        weight = np.bincount(rng.integers(0, N, N), minlength=N).astype(np.float64)
        boot[b] = fit(d_logt, logt, failed, weight)[:2]
        if (b + 1) % 20 == 0:
            print(f"  {b + 1} resamples")
    print(f"bootstrap took {time.time() - t0:.2f} s")
    print("95% CI shape:", np.percentile(boot[:, 0], [2.5, 97.5]))
    print("95% CI scale:", np.percentile(boot[:, 1], [2.5, 97.5]))
    return boot


if __name__ == "__main__":
    boot = main()
