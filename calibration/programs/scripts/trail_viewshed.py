"""How much of a national park can be seen from a planned trail: a cumulative viewshed."""

import math

import numpy as np
from numba import cuda

SIZE = 384  # cells a side
CELL_M = 30.0
EYE_M = 12.0
STOPS = 600


@cuda.jit
def line_of_sight(dem, row0, col0, eye, visible):
    col, row = cuda.grid(2)
    if row >= dem.shape[0] or col >= dem.shape[1]:
        return
    d_row = row - row0
    d_col = col - col0
    steps = max(abs(d_row), abs(d_col))
    rise = dem[row, col] - eye
    seen = 1
    for k in range(1, steps):
        t = k / steps
        ground = dem[int(row0 + t * d_row + 0.5), int(col0 + t * d_col + 0.5)]
        if ground > eye + t * rise:
            seen = 0
            break
    visible[row, col] = seen


@cuda.jit
def tally(visible, row0, col0, times_seen, nearest_m):
    col, row = cuda.grid(2)
    if row < visible.shape[0] and col < visible.shape[1] and visible[row, col]:
        times_seen[row, col] += 1
        distance = CELL_M * math.sqrt((row - row0) ** 2 + (col - col0) ** 2)
        nearest_m[row, col] = min(nearest_m[row, col], distance)


rng = np.random.default_rng(41)
freq = np.hypot(*np.meshgrid(np.fft.fftfreq(SIZE), np.fft.fftfreq(SIZE)))
terrain = np.fft.ifft2(np.fft.fft2(rng.normal(size=(SIZE, SIZE))) / (freq + 0.004) ** 2.2).real
terrain = (900 + 180 * terrain / terrain.std()).astype(np.float32)

along = np.linspace(0, 1, STOPS)
trail_rows = (SIZE * (0.5 + 0.3 * np.sin(7 * along))).astype(int)
trail_cols = (SIZE * (0.05 + 0.9 * along)).astype(int)

d_dem = cuda.to_device(terrain)
d_visible = cuda.device_array((SIZE, SIZE), np.uint8)
d_times_seen = cuda.to_device(np.zeros((SIZE, SIZE), np.int32))
d_nearest = cuda.to_device(np.full((SIZE, SIZE), np.inf, np.float32))
threads = (16, 16)
blocks = (math.ceil(SIZE / 16), math.ceil(SIZE / 16))

for stop in range(STOPS):
    r, c = int(trail_rows[stop]), int(trail_cols[stop])
    eye = float(terrain[r, c]) + EYE_M
    line_of_sight[blocks, threads](d_dem, r, c, eye, d_visible)
    tally[blocks, threads](d_visible, r, c, d_times_seen, d_nearest)
    if (stop + 1) % 100 == 0:
        covered = np.count_nonzero(d_times_seen.copy_to_host()) / SIZE**2
        print(f"stop {stop + 1}: {covered:.1%} of the park seen so far")

times_seen = d_times_seen.copy_to_host()
nearest = d_nearest.copy_to_host()
print("most often seen cell:", np.unravel_index(times_seen.argmax(), times_seen.shape))
print(f"median viewing distance {np.median(nearest[times_seen > 0]):.0f} m")
