"""A second-order soliton in an amplified fibre link, by the split-step Fourier method."""

import cupy as cp
import numpy as np

SAMPLES = 2**14
WINDOW = 400.0  # ps
BETA2 = -21.0  # ps^2/km
GAMMA = 1.3  # 1/(W km)
LOSS = 0.046  # 1/km
SPANS = 12
STEPS_PER_SPAN = 60
DZ = 0.05  # km


def launch_pulse():
    t = (np.arange(SAMPLES) - SAMPLES // 2) * WINDOW / SAMPLES
    width = 8.0
    peak = 4 * abs(BETA2) / (GAMMA * width**2)
    rng = np.random.default_rng(5)
    noise = 1e-4 * (rng.normal(size=SAMPLES) + 1j * rng.normal(size=SAMPLES))
    return t, np.sqrt(peak) / np.cosh(t / width) + noise


def linear_operator():
    omega = 2 * np.pi * np.fft.fftfreq(SAMPLES, WINDOW / SAMPLES)
    return np.exp((0.5j * BETA2 * omega**2 - LOSS / 2) * DZ)


def rms_width(t, field):
    power = cp.abs(field) ** 2
    centre = (t * power).sum() / power.sum()
    return float(cp.sqrt(((t - centre) ** 2 * power).sum() / power.sum()))


def main():
    t, field = (cp.asarray(a) for a in launch_pulse())
    linear = cp.asarray(linear_operator())
    gain = np.exp(LOSS * DZ * STEPS_PER_SPAN / 2)
    spectra = []

    for span in range(SPANS):
        for _ in range(STEPS_PER_SPAN):
            field = field * cp.exp(1j * GAMMA * DZ * cp.abs(field) ** 2)
            field = cp.fft.ifft(linear * cp.fft.fft(field))
        field *= gain
        spectra.append(cp.asnumpy(cp.abs(cp.fft.fft(field)) ** 2))
        print(f"span {span + 1}: width {rms_width(t, field):.3f} ps")

    print(f"the spectrum's peak changed by {spectra[-1].max() / spectra[0].max():.3f} times")


if __name__ == "__main__":
    main()
