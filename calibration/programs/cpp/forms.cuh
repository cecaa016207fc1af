// A C++ loop that reads one value back in each iteration, in its plain form and in each rewritten one.
// A program states its stages, each the work of one block, and `make` puts them together.
#pragma once
#include <cooperative_groups.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

constexpr int BLOCK = 256;
// Each program ends its loop when the value read back is negative. That never happens, so all forms do the same work.
constexpr int ITERATIONS = 200;

inline void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

inline int blocks_for(int threads) { return (threads + BLOCK - 1) / BLOCK; }

inline std::vector<float> random_floats(int count) {
    std::mt19937 generator(count);
    std::vector<float> values(count);
    for (float& value : values) value = std::uniform_real_distribution<float>()(generator);
    return values;
}

template <class T> T* on_card(const std::vector<T>& values) {
    T* array;
    check(cudaMalloc(&array, values.size() * sizeof(T)));
    check(cudaMemcpy(array, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
    return array;
}

// Thread 0 gets the block's sum.
__device__ inline float block_sum(float value) {
    __shared__ float of_warp[BLOCK / 32];
    for (int step = 16; step; step /= 2) value += __shfl_down_sync(~0u, value, step);
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0)
        for (int warp = 1; warp < BLOCK / 32; warp++) value += of_warp[warp];
    return value;
}

// `tested` is read back after each iteration. If it is `cleared`, a memset comes first. `state` is the result.
struct Data {
    float* tested;
    bool cleared, pinned;
    float* state;
    std::vector<float> start;
};

template <class Stage> __global__ void kernel(Stage stage) { stage(blockIdx.x); }

template <class Stage> __global__ void dependent_kernel(Stage stage) {
    cudaGridDependencySynchronize();
    stage(blockIdx.x);
}

__global__ void loop_condition(cudaGraphConditionalHandle handle, const float* tested, int* count) {
    *count = (*count + 1) % ITERATIONS;
    cudaGraphSetConditional(handle, *count && *tested >= 0);
}

template <class Stage> __device__ void stride(const Stage& stage, cooperative_groups::grid_group& grid) {
    for (int block = blockIdx.x; block < stage.blocks; block += gridDim.x) stage(block);
    grid.sync();
}

template <class... Stages> __global__ void persistent(float* tested, bool cleared, int* ended, Stages... stages) {
    cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        if (cleared) {
            if (grid.thread_rank() == 0) *ended = *tested < 0, *tested = 0;
            grid.sync();
        }
        if (cleared ? *ended : *tested < 0) return;
        (stride(stages, grid), ...);
    }
}

using Run = std::function<void()>;

struct Program {
    Data data;
    virtual Run form(const std::string& name) = 0;
};

template <class... Stages> struct Loop : Program {
    std::tuple<Stages...> stages;
    cudaStream_t stream;
    float pageable, *pinned;

    Loop(Data given, Stages... each) : stages(each...) {
        data = given;
        check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        check(cudaMallocHost(&pinned, sizeof(float)));
    }

    template <class Stage> void launch(Stage stage, bool dependent) {
        if (!dependent) return kernel<<<stage.blocks, BLOCK, 0, stream>>>(stage);
        cudaLaunchAttribute attribute{cudaLaunchAttributeProgrammaticStreamSerialization};
        attribute.val.programmaticStreamSerializationAllowed = 1;
        cudaLaunchConfig_t config{dim3(stage.blocks), dim3(BLOCK), 0, stream, &attribute, 1};
        check(cudaLaunchKernelEx(&config, dependent_kernel<Stage>, stage));
    }

    void iterate(int times, bool dependent) {
        for (int iteration = 0; iteration < times; iteration++) {
            if (data.cleared) check(cudaMemsetAsync(data.tested, 0, sizeof(float), stream));
            std::apply([&](auto... stage) { (launch(stage, dependent), ...); }, stages);
        }
    }

    bool has_ended() {
        float* value = data.pinned ? pinned : &pageable;
        check(cudaMemcpyAsync(value, data.tested, sizeof(float), cudaMemcpyDeviceToHost, stream));
        check(cudaStreamSynchronize(stream));
        return *value < 0;
    }

    Run launcher_of(cudaGraph_t graph) {
        cudaGraphExec_t executable;
        check(cudaGraphInstantiate(&executable, graph));
        return [=] { check(cudaGraphLaunch(executable, stream)); };
    }

    Run captured(const Run& issue) {
        cudaGraph_t graph;
        check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        issue();
        check(cudaStreamEndCapture(stream, &graph));
        return launcher_of(graph);
    }

    Run under_while() {
        cudaGraph_t graph;
        cudaGraphNode_t node;
        cudaGraphNodeParams loop{cudaGraphNodeTypeConditional};
        check(cudaGraphCreate(&graph, 0));
        check(cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
        loop.conditional.type = cudaGraphCondTypeWhile, loop.conditional.size = 1;
        check(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));
        int* count = on_card(std::vector<int>(1));
        cudaGraph_t body = loop.conditional.phGraph_out[0];
        check(cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
        iterate(1, false);
        loop_condition<<<1, 1, 0, stream>>>(loop.conditional.handle, data.tested, count);
        check(cudaStreamEndCapture(stream, &body));
        return launcher_of(graph);
    }

    Run as_one_kernel() {
        int each, sms, *ended = on_card(std::vector<int>(1));
        check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, persistent<Stages...>, BLOCK, 0));
        check(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
        int wanted = std::apply([](auto... stage) { return std::max({stage.blocks...}); }, stages);
        return [=] {
            cudaLaunchAttribute attribute{cudaLaunchAttributeCooperative};
            attribute.val.cooperative = 1;
            cudaLaunchConfig_t config{dim3(std::min(wanted, each * sms)), dim3(BLOCK), 0, stream, &attribute, 1};
            auto launch_all = [&](auto... stage) {
                check(cudaLaunchKernelEx(&config, persistent<Stages...>, data.tested, data.cleared, ended, stage...));
            };
            std::apply(launch_all, stages);
        };
    }

    // `name` is that of a row of `gpusim compare`.
    Run form(const std::string& name) override {
        auto uses = [&](const char* rewrite) { return name.find(rewrite) != std::string::npos; };
        if (uses("graph-while") || uses("persistent")) {
            Run whole = uses("persistent") ? as_one_kernel() : under_while();
            return [=] { whole(), check(cudaStreamSynchronize(stream)); };
        }
        int every = uses("every=") ? std::stoi(name.substr(name.find("every=") + strlen("every="))) : 1;
        bool dependent = uses("dependent-launch");
        Run between_tests = [=] { iterate(every, dependent); };
        if (uses("graph")) between_tests = captured(between_tests);
        return [=] {
            for (int iteration = 0; iteration < ITERATIONS; iteration += every) {
                between_tests();
                if (has_ended()) break;
            }
        };
    }
};

// Each program defines this.
Program* make(int size);

// What cpp_runs.py calls. A failure gives a null pointer or a negative time.
extern "C" Program* make_program(int size) try { return make(size); } catch (const std::exception&) { return nullptr; }

extern "C" Run* make_form(Program* program, const char* name) try {
    return new Run(program->form(name));
} catch (const std::exception&) { return nullptr; }

extern "C" int state_size(Program* program) { return program->data.start.size(); }

extern "C" void reset(Program* program) {
    Data& data = program->data;
    cudaMemcpy(data.state, data.start.data(), data.start.size() * sizeof(float), cudaMemcpyHostToDevice);
    cudaDeviceSynchronize();
}

extern "C" void read_state(Program* program, float* state) {
    cudaMemcpy(state, program->data.state, state_size(program) * sizeof(float), cudaMemcpyDeviceToHost);
}

extern "C" double time_us(Run* run) try {
    auto start = std::chrono::steady_clock::now();
    (*run)();
    check(cudaGetLastError());
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
} catch (const std::exception&) { return -1; }
