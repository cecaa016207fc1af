"""Register two laser scans of the same surface with iterative closest point (brute-force matching)."""

import time

import numpy as np
from numba import cuda

N_REFERENCE = 40_000
N_SCAN = 15_000
MAX_ITER = 60


@cuda.jit
def closest_points(scan, reference, rot, shift, match):
    i = cuda.grid(1)
    if i >= scan.shape[0]:
        return
    x = rot[0, 0] * scan[i, 0] + rot[0, 1] * scan[i, 1] + rot[0, 2] * scan[i, 2] + shift[0]
    y = rot[1, 0] * scan[i, 0] + rot[1, 1] * scan[i, 1] + rot[1, 2] * scan[i, 2] + shift[1]
    z = rot[2, 0] * scan[i, 0] + rot[2, 1] * scan[i, 1] + rot[2, 2] * scan[i, 2] + shift[2]
    best = 1e30
    best_j = 0
    for j in range(reference.shape[0]):
        d2 = (reference[j, 0] - x) ** 2 + (reference[j, 1] - y) ** 2 + (reference[j, 2] - z) ** 2
        if d2 < best:
            best = d2
            best_j = j
    match[i] = best_j


def sample_surface(rng, n, extent):
    x, y = rng.uniform(-extent, extent, (2, n))
    z = 0.8 * np.sin(1.3 * x) * np.cos(0.9 * y) + 0.4 * np.sin(2.1 * y + 0.5 * x)
    return np.column_stack([x, y, z]) + rng.normal(0, 0.002, (n, 3))


def kabsch(p, q):
    pc, qc = p.mean(axis=0), q.mean(axis=0)
    u, _, vt = np.linalg.svd((p - pc).T @ (q - qc))
    rot = vt.T @ np.diag([1, 1, np.sign(np.linalg.det(vt.T @ u.T))]) @ u.T
    return rot, qc - rot @ pc


if __name__ == "__main__":
    rng = np.random.default_rng(8)
    reference = sample_surface(rng, N_REFERENCE, 5.0)
    c, s = np.cos(np.radians(7)), np.sin(np.radians(7))
    true_rot = np.array([[c, -s, 0], [s, c, 0], [0, 0, 1]])
    scan = (sample_surface(rng, N_SCAN, 4.0) - [0.3, -0.2, 0.1]) @ true_rot

    d_scan = cuda.to_device(scan.astype(np.float32))
    d_ref = cuda.to_device(reference.astype(np.float32))
    d_match = cuda.device_array(N_SCAN, np.int32)
    rot, shift = np.eye(3), np.zeros(3)
    blocks = (N_SCAN + 127) // 128

    closest_points[blocks, 128](d_scan, d_ref, rot, shift, d_match)  # compile before timing
    cuda.synchronize()

    start = time.perf_counter()
    previous = np.inf
    for it in range(MAX_ITER):
        closest_points[blocks, 128](d_scan, d_ref, rot, shift, d_match)
        target = reference[d_match.copy_to_host()]
        rot, shift = kabsch(scan, target)
        rms = np.sqrt(((scan @ rot.T + shift - target) ** 2).sum(axis=1).mean())
        if previous - rms < 1e-6:
            break
        previous = rms

    print(f"{it + 1} iterations in {time.perf_counter() - start:.3f} s, rms distance {rms:.5f} m")
    print(f"yaw {np.degrees(np.arctan2(rot[1, 0], rot[0, 0])):.3f} deg, shift {shift.round(3)}")
