"""Period search for variable stars: a Lomb-Scargle periodogram of each light curve."""

import math

import numpy as np
from numba import cuda

N_STARS = 24
N_OBS = 3000
N_FREQ = 300_000
F_MIN, F_MAX = 0.02, 12.0  # cycles per day


@cuda.jit
def lomb_scargle(t, y, freqs, power):
    i = cuda.grid(1)
    if i >= freqs.size:
        return
    omega = 2.0 * math.pi * freqs[i]
    yc = ys = cc = cs = 0.0
    for j in range(t.size):
        c = math.cos(omega * t[j])
        s = math.sin(omega * t[j])
        yc += y[j] * c
        ys += y[j] * s
        cc += c * c
        cs += c * s
    ss = t.size - cc
    power[i] = (ss * yc * yc + cc * ys * ys - 2.0 * cs * yc * ys) / (cc * ss - cs * cs) / t.size


np.random.seed(7)
t = np.sort(np.random.uniform(0, 1500, N_OBS))
true_period = 10 ** np.random.uniform(-0.7, 1.3, N_STARS)
mags = 15 + 0.3 * np.sin(2 * np.pi * t / true_period[:, None])
mags += np.random.normal(0, 0.2, mags.shape)
freqs = np.linspace(F_MIN, F_MAX, N_FREQ)

t_gpu = cuda.to_device(t)
freqs_gpu = cuda.to_device(freqs)
nblocks = (N_FREQ + 255) // 256

# compile first
lomb_scargle[1, 256](t_gpu, t_gpu, freqs_gpu, cuda.device_array(N_FREQ))
cuda.synchronize()

periods = np.zeros(N_STARS)
peaks = np.zeros(N_STARS)
for star in range(N_STARS):
    y = (mags[star] - mags[star].mean()) / mags[star].std()
    power_gpu = cuda.device_array(N_FREQ)
    lomb_scargle[nblocks, 256](t_gpu, cuda.to_device(y), freqs_gpu, power_gpu)
    power = power_gpu.copy_to_host()
    best = power.argmax()
    periods[star] = 1 / freqs[best]
    peaks[star] = power[best]
    print(f"star {star:2d}  P = {periods[star]:8.4f} d  power {peaks[star]:.3f}")

print("recovered:", np.sum(np.abs(periods / true_period - 1) < 0.01), "of", N_STARS)
