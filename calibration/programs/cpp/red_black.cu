// Laplace's equation on a square, by red-black Gauss-Seidel sweeps. The second sweep adds up the change.
#include "forms.cuh"

template <int COLOUR> struct Sweep {
    int blocks, n;
    float *u, *change;

    __device__ void operator()(int block) const {
        int cell = 2 * (block * BLOCK + threadIdx.x), row = cell / n;
        int column = cell % n + (row + COLOUR) % 2, at = row * n + column;
        float step = 0;
        if (row > 0 && row < n - 1 && column > 0 && column < n - 1) {
            step = 0.25f * (u[at - n] + u[at + n] + u[at - 1] + u[at + 1]) - u[at];
            u[at] += step;
        }
        if (COLOUR == 0) return;
        float sum = block_sum(step * step);
        if (threadIdx.x == 0) atomicAdd(change, sum);
    }
};

Program* make(int n) {
    std::vector<float> start = random_floats(n * n);
    float *u = on_card(start), *change = on_card(std::vector<float>(1));
    int blocks = blocks_for(n * n / 2);
    return new Loop({change, true, false, u, start}, Sweep<0>{blocks, n, u, change}, Sweep<1>{blocks, n, u, change});
}
