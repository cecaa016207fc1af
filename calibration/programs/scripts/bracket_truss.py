"""Sag of a lattice bracket under a tip load, by dynamic relaxation of its pin-jointed bars."""

import math

import numpy as np
from numba import cuda

NX, NY = 24, 12
MAX_STEPS = 4000
TOLERANCE_N = 0.05
DAMPING = 0.96


@cuda.jit
def bar_forces(xy, ends, rest, stiffness, pull):
    b = cuda.grid(1)
    if b < ends.shape[0]:
        dx = xy[ends[b, 1], 0] - xy[ends[b, 0], 0]
        dy = xy[ends[b, 1], 1] - xy[ends[b, 0], 1]
        length = math.sqrt(dx * dx + dy * dy)
        tension = stiffness[b] * (length - rest[b])
        pull[b, 0] = tension * dx / length
        pull[b, 1] = tension * dy / length


@cuda.jit
def move_joints(xy, velocity, pull, bars_at, signs, load, mass, free, residual):
    j = cuda.grid(1)
    if j < xy.shape[0] and free[j]:
        for axis in range(2):
            force = load[j, axis]
            for k in range(8):
                force += signs[j, k] * pull[bars_at[j, k], axis]
            velocity[j, axis] = DAMPING * velocity[j, axis] + force / mass[j]
            xy[j, axis] += velocity[j, axis]
            residual[j, axis] = force


rng = np.random.default_rng(3)
index = np.arange(NX * NY).reshape(NX, NY)
joints = 0.05 * np.stack(np.divmod(index.ravel(), NY), axis=1)
pairs = [(index[:-1], index[1:]), (index[:, :-1], index[:, 1:])]
pairs += [(index[:-1, :-1], index[1:, 1:]), (index[:-1, 1:], index[1:, :-1])]
ends = np.concatenate([np.stack([a.ravel(), b.ravel()], axis=1) for a, b in pairs])
rest = np.linalg.norm(joints[ends[:, 1]] - joints[ends[:, 0]], axis=1)
stiffness = 70e9 * rng.normal(1.2e-5, 5e-7, len(ends)) / rest

bars_at = np.zeros((NX * NY, 8), np.int32)
signs = np.zeros((NX * NY, 8))
mass = np.zeros(NX * NY)
for b, pair in enumerate(ends):
    for j, sign in zip(pair, (1.0, -1.0), strict=True):
        slot = np.count_nonzero(signs[j])
        bars_at[j, slot], signs[j, slot] = b, sign
        mass[j] += 0.3 * stiffness[b]
load = np.zeros((NX * NY, 2))
load[index[-1], 1] = -4000.0 / NY

d_xy, d_ends, d_rest, d_stiffness = map(cuda.to_device, (joints, ends, rest, stiffness))
d_bars_at, d_signs, d_load, d_mass = map(cuda.to_device, (bars_at, signs, load, mass))
d_free = cuda.to_device(joints[:, 0] > 0)
d_velocity = cuda.to_device(np.zeros_like(joints))
d_residual = cuda.to_device(np.zeros_like(joints))
d_pull = cuda.device_array((len(ends), 2))
bar_blocks, joint_blocks = math.ceil(len(ends) / 64), math.ceil(NX * NY / 64)

bar_forces[bar_blocks, 64](d_xy, d_ends, d_rest, d_stiffness, d_pull)  # compile
cuda.synchronize()

for step in range(MAX_STEPS):
    bar_forces[bar_blocks, 64](d_xy, d_ends, d_rest, d_stiffness, d_pull)
    move_joints[joint_blocks, 64](
        d_xy, d_velocity, d_pull, d_bars_at, d_signs, d_load, d_mass, d_free, d_residual
    )
    worst = np.abs(d_residual.copy_to_host()).max()
    if step % 200 == 0:
        print(f"step {step}: out of balance by {worst:.3g} N")
    if worst < TOLERANCE_N:
        break

sag_mm = 1e3 * (joints - d_xy.copy_to_host())[index[-1], 1].mean()
peak_n = np.linalg.norm(d_pull.copy_to_host(), axis=1).max()
print(f"{step + 1} steps: tip sag {sag_mm:.3f} mm, largest bar force {peak_n:.0f} N")
