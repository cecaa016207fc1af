"""Connected habitat patches in random landscapes of rising cover, by label propagation."""

import sys

import numpy as np
from numba import cuda

L = int(sys.argv[1]) if len(sys.argv) > 1 else 200
COVER = [0.45, 0.52, 0.58, 0.66]
MAX_SWEEPS = 1500


@cuda.jit
def seed_labels(habitat, labels):
    c, r = cuda.grid(2)
    if r < L and c < L:
        labels[r, c] = r * L + c + 1 if habitat[r, c] else 0


@cuda.jit
def spread(old, new, changed):
    c, r = cuda.grid(2)
    if r >= L or c >= L:
        return
    label = old[r, c]
    if label > 0:
        if r > 0:
            label = max(label, old[r - 1, c])
        if r < L - 1:
            label = max(label, old[r + 1, c])
        if c > 0:
            label = max(label, old[r, c - 1])
        if c < L - 1:
            label = max(label, old[r, c + 1])
        if label != old[r, c]:
            changed[0] = 1
    new[r, c] = label


def find_patches(habitat):
    block = (16, 8)
    grid = (-(-L // 16), -(-L // 8))
    a = cuda.device_array((L, L), dtype=np.int32)
    b = cuda.device_array((L, L), dtype=np.int32)
    flag = cuda.device_array(1, dtype=np.int32)
    seed_labels[grid, block](habitat, a)

    sweeps = 0
    changed = True
    while changed and sweeps < MAX_SWEEPS:
        flag[0] = 0
        spread[grid, block](a, b, flag)
        a, b = b, a
        changed = flag.copy_to_host()[0] == 1
        sweeps += 1
    return a.copy_to_host(), sweeps


quality = np.random.default_rng(17).random((L, L))
print("cover  patches  largest  corridor  sweeps")
for p in COVER:
    labels, sweeps = find_patches(quality < p)
    _, sizes = np.unique(labels[labels > 0], return_counts=True)
    corridor = bool((np.intersect1d(labels[0], labels[-1]) > 0).any())
    print(f"{p:5.2f}  {len(sizes):7d}  {sizes.max():7d}  {corridor!s:>8}  {sweeps:6d}")
