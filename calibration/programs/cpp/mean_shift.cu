// Mean shift on a line: each point moves to the weighted mean of a fixed sample. Arithmetic sets the pace.
#include "forms.cuh"

constexpr int SAMPLES = 512;

struct Shift {
    int blocks, n;
    float *samples, *points, *moved;

    __device__ void operator()(int block) const {
        int i = block * BLOCK + threadIdx.x;
        float point = i < n ? points[i] : 0, weights = 0, sum = 0;
        for (int j = 0; j < SAMPLES; j++) {
            float sample = samples[j], weight = __expf(-20 * (sample - point) * (sample - point));
            weights += weight, sum += weight * sample;
        }
        if (i < n) points[i] = sum / weights;
        float total = block_sum(i < n ? fabsf(sum / weights - point) : 0);
        if (threadIdx.x == 0) moved[block] = total;
    }
};

struct Total {
    int blocks, parts;
    float *moved, *total;

    __device__ void operator()(int) const {
        float sum = 0;
        for (int part = threadIdx.x; part < parts; part += BLOCK) sum += moved[part];
        sum = block_sum(sum);
        if (threadIdx.x == 0) *total = sum;
    }
};

Program* make(int n) {
    std::vector<float> start = random_floats(n);
    int blocks = blocks_for(n);
    float *points = on_card(start), *moved = on_card(std::vector<float>(blocks)), *total = on_card(std::vector<float>(1));
    return new Loop({total, false, false, points, start}, Shift{blocks, n, on_card(random_floats(SAMPLES)), points, moved},
                    Total{1, blocks, moved, total});
}
