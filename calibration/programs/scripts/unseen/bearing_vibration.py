"""Track RMS and kurtosis of a bank of accelerometers block by block, and flag failing bearings."""

import numpy as np
from numba import cuda, float32

N_SENSORS = 24
BLOCK_LEN = 2048
N_BLOCKS = 300
N_TAPS = 63
FS = 20_000.0
TPB = 256


@cuda.jit
def bandpass(x, taps, y):
    n, ch = cuda.grid(2)
    if ch < y.shape[0] and n < y.shape[1]:
        acc = float32(0.0)
        for k in range(taps.size):
            acc += taps[k] * x[ch, n + k]
        y[ch, n] = acc


@cuda.jit
def moments(y, block, rms, kurtosis):
    m2 = cuda.shared.array(TPB, float32)
    m4 = cuda.shared.array(TPB, float32)
    ch = cuda.blockIdx.x
    t = cuda.threadIdx.x
    s2 = 0.0
    s4 = 0.0
    for n in range(t, BLOCK_LEN, TPB):
        sq = y[ch, n] * y[ch, n]
        s2 += sq
        s4 += sq * sq
    m2[t] = s2
    m4[t] = s4
    cuda.syncthreads()
    half = TPB // 2
    while half > 0:
        if t < half:
            m2[t] += m2[t + half]
            m4[t] += m4[t + half]
        cuda.syncthreads()
        half //= 2
    if t == 0:
        rms[block, ch] = (m2[0] / BLOCK_LEN) ** 0.5
        kurtosis[block, ch] = BLOCK_LEN * m4[0] / (m2[0] * m2[0])


def make_recording():
    rng = np.random.default_rng(17)
    t = np.arange(N_BLOCKS * BLOCK_LEN + N_TAPS - 1) / FS
    signal = rng.standard_normal((N_SENSORS, t.size), dtype=np.float32)
    signal += (3 * np.sin(2 * np.pi * 49.5 * t)).astype(np.float32)
    ringing = np.exp(-1500 * (t % (1 / 87.0))) * np.sin(2 * np.pi * 4200 * t)
    for ch in rng.choice(N_SENSORS, 3, replace=False):
        signal[ch] += rng.uniform(6, 12) * t / t[-1] * ringing
    return signal


def main():
    signal = make_recording()
    k = np.arange(N_TAPS) - N_TAPS // 2
    window = 5500 * np.sinc(2 * 5500 / FS * k) - 3000 * np.sinc(2 * 3000 / FS * k)
    taps = cuda.to_device((2 / FS * window * np.hamming(N_TAPS)).astype(np.float32))
    filtered = cuda.device_array((N_SENSORS, BLOCK_LEN), np.float32)
    d_rms = cuda.device_array((N_BLOCKS, N_SENSORS), np.float32)
    d_kurt = cuda.device_array((N_BLOCKS, N_SENSORS), np.float32)

    for b in range(N_BLOCKS):
        chunk = np.ascontiguousarray(signal[:, b * BLOCK_LEN : (b + 1) * BLOCK_LEN + N_TAPS - 1])
        bandpass[(BLOCK_LEN // TPB, N_SENSORS), (TPB, 1)](cuda.to_device(chunk), taps, filtered)
        moments[N_SENSORS, TPB](filtered, b, d_rms, d_kurt)

    rms, kurt = d_rms.copy_to_host(), d_kurt.copy_to_host()
    print(f"median kurtosis {np.median(kurt):.3f}")
    for ch in np.flatnonzero(kurt[-1] > 5):
        onset = np.argmax(kurt[:, ch] > 5) * BLOCK_LEN / FS
        print(f"sensor {ch}: alarm at {onset:.1f} s, final rms {rms[-1, ch]:.3f}")


if __name__ == "__main__":
    main()
