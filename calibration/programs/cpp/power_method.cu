// The largest eigenvalue of a dense matrix, by the power method.
#include "forms.cuh"

struct Multiply {
    int blocks, n;
    float *matrix, *x, *y;

    __device__ void operator()(int row) const {
        float sum = 0;
        for (int column = threadIdx.x; column < n; column += BLOCK) sum += matrix[row * n + column] * x[column];
        sum = block_sum(sum);
        if (threadIdx.x == 0) y[row] = sum;
    }
};

struct Norm {
    int blocks, n;
    float *y, *norm;

    __device__ void operator()(int) const {
        float sum = 0;
        for (int i = threadIdx.x; i < n; i += BLOCK) sum += y[i] * y[i];
        sum = block_sum(sum);
        if (threadIdx.x == 0) *norm = sqrtf(sum);
    }
};

struct Scale {
    int blocks, n;
    float *x, *y, *norm;

    __device__ void operator()(int block) const {
        int i = block * BLOCK + threadIdx.x;
        if (i < n) x[i] = y[i] / *norm;
    }
};

Program* make(int n) {
    std::vector<float> start = random_floats(n);
    float *matrix = on_card(random_floats(n * n)), *x = on_card(start), *y = on_card(start);
    float* norm = on_card(std::vector<float>(1));
    return new Loop({norm, false, true, x, start}, Multiply{n, n, matrix, x, y}, Norm{1, n, y, norm},
                    Scale{blocks_for(n), n, x, y, norm});
}
