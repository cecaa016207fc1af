// The synthetic kernel with CUDA C's grid barrier. It does the work of `cooperative` in numba_kernels.py, and
// as in a real program, nothing between two barriers is a function call.
#include <cooperative_groups.h>

const int MOST_STAGES = 256, LONG_WAIT_CYCLES = 4000;
struct alignas(16) Stage { int cycles, blocks, reads, writes; };

__device__ __forceinline__ void move_words(const float* source, float* destination, int reads, int writes) {
    int index = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
    float total = 0;
#pragma unroll 1
    for (; index < reads; index += stride) {
        total += source[index];
        if (index < writes) destination[index] = total;
    }
#pragma unroll 1
    for (; index < writes; index += stride) destination[index] = total;
    if (total < 0) destination[0] = total;  // Never, but the compiler must keep the loads.
}

__device__ __forceinline__ void wait_until(int start, int cycles) {
    for (int left = cycles; left > 0; left = cycles - ((int)clock() - start)) {
#if __CUDA_ARCH__ >= 700
        if (left > LONG_WAIT_CYCLES) __nanosleep(left >> 3);
#endif
        __threadfence_block();
    }
}

extern "C" __global__ void cooperative(const Stage* table, int stages, int passes, float* one, float* other) {
    __shared__ Stage rows[MOST_STAGES];
    for (int row = threadIdx.x; row < stages; row += blockDim.x) rows[row] = table[row];
    __syncthreads();
    cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    Stage stage = rows[0];
    for (int row = 0, left = stages * passes;;) {
        row = row + 1 == stages ? 0 : row + 1;
        Stage next = rows[row];
        if ((stage.cycles | stage.reads | stage.writes) && blockIdx.x < stage.blocks) {
            int start = stage.cycles ? clock() : 0;
            move_words(one, other, stage.reads, stage.writes);
            if (stage.cycles && threadIdx.x == 0) wait_until(start, stage.cycles);
        }
        if (!--left) break;
        float* written = other;
        other = one, one = written, stage = next;
        grid.sync();
    }
}
