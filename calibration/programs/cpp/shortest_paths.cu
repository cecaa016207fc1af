// Distances from one node of a graph, by Bellman-Ford. Each node has eight edges to nodes with nearby numbers.
#include "forms.cuh"

constexpr int DEGREE = 8, REACH = 1000;

struct Relax {
    int blocks, n, *source;
    float *weight, *distance, *next, *changed;

    __device__ void operator()(int block) const {
        int node = block * BLOCK + threadIdx.x;
        if (node >= n) return;
        float best = distance[node];
        for (int edge = node; edge < DEGREE * n; edge += n) best = fminf(best, distance[source[edge]] + weight[edge]);
        if (best < distance[node]) *changed = 1;
        next[node] = best;
    }
};

struct Keep {
    int blocks, n;
    float *distance, *next;

    __device__ void operator()(int block) const {
        int node = block * BLOCK + threadIdx.x;
        if (node < n) distance[node] = next[node];
    }
};

Program* make(int n) {
    std::mt19937 generator(1);
    std::vector<int> sources(DEGREE * n);
    for (int edge = 0; edge < DEGREE * n; edge++) sources[edge] = (edge + n - 1 - generator() % REACH) % n;
    std::vector<float> start(n, 1e3f);
    start[0] = 0;
    float *distance = on_card(start), *next = on_card(start), *changed = on_card(std::vector<float>(1));
    Relax relax{blocks_for(n), n, on_card(sources), on_card(random_floats(DEGREE * n)), distance, next, changed};
    return new Loop({changed, true, true, distance, start}, relax, Keep{blocks_for(n), n, distance, next});
}
