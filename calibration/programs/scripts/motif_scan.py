"""Score long sequencing reads against a panel of transcription factor motifs.

For each motif: the expected occupancy of each read (sum of Boltzmann weights over all windows).
"""

import math

import numpy as np
from numba import cuda

N_READS = 12_000
N_MOTIFS = 30
WIDTH = 10
MEDIAN_LENGTH = 350
MAX_LENGTH = 6000


@cuda.jit
def occupancy(bases, starts, pwm, out):
    r = cuda.grid(1)
    if r < out.size:
        total = 0.0
        for pos in range(starts[r], starts[r + 1] - WIDTH + 1):
            score = 0.0
            for j in range(WIDTH):
                score += pwm[j, bases[pos + j]]
            total += math.exp(score)
        out[r] = total


def make_reads(rng):
    lengths = rng.lognormal(math.log(MEDIAN_LENGTH), 0.85, N_READS)
    lengths = np.clip(lengths, 40, MAX_LENGTH).astype(np.int64)
    starts = np.zeros(N_READS + 1, dtype=np.int64)
    starts[1:] = np.cumsum(lengths)
    return rng.integers(0, 4, starts[-1], dtype=np.uint8), starts, lengths


def main():
    rng = np.random.default_rng(42)
    bases, starts, lengths = make_reads(rng)
    motifs = rng.dirichlet([0.6] * 4, (N_MOTIFS, WIDTH))
    print(f"{N_READS} reads, {bases.size / 1e6:.1f} Mb, longest {lengths.max()}")

    d_bases = cuda.to_device(bases)
    d_starts = cuda.to_device(starts)
    d_out = cuda.device_array(N_READS)
    blocks = (N_READS + 63) // 64

    table = np.empty((N_MOTIFS, N_READS))
    for m, counts in enumerate(motifs):
        pwm = np.log((counts + 0.01) / 1.04 / 0.25).astype(np.float32)
        for strand, matrix in enumerate((pwm, pwm[::-1, ::-1].copy())):
            occupancy[blocks, 64](d_bases, d_starts, cuda.to_device(matrix), d_out)
            cuda.synchronize()
            if strand == 0:
                table[m] = d_out.copy_to_host()
            else:
                table[m] += d_out.copy_to_host()
        density = table[m] / (2 * lengths)
        print(f"motif {m:2d}: best read {density.argmax():5d}, enriched reads {(density > 3).sum()}")
    return table


if __name__ == "__main__":
    table = main()
