// Stand-ins that launch children, which Numba cannot express. Their work is done by the Numba functions.
// The tables are filled by device_launches.py, as 64-bit integers.
typedef long long Word;
typedef unsigned long long Packed;
extern "C" __device__ int numba_block_work(int cycles, float* source, float* destination, int reads, int writes);
extern "C" __device__ int numba_thread_wait(int cycles);
extern "C" __device__ int numba_find_member(const int* group, int members, int block);

struct Entry { Word kernel, millionths, stream, depth, counter; };
struct Spec { Word grid, block, shared, cycles, source, destination, reads, writes, entries; Entry entry[4]; };
enum { FIRE_AND_FORGET, TAIL, NULL_STREAM };

__device__ void note_failure(int* failures) {
    if (cudaGetLastError() != cudaSuccess) atomicAdd(failures, 1);
}

// A child with no children of its own is the very kernel that the host would launch.
extern "C" __global__ void plain(int cycles, float* source, float* destination, int reads, int writes);

extern "C" __global__ void family(const Spec* specs, int index, Packed generations, unsigned seed, int* failures);

__device__ void launch(const Spec* specs, int index, cudaStream_t stream, Packed generations, unsigned seed, int* failures) {
    const Spec& spec = specs[index];
    if (spec.entries)
        family<<<spec.grid, spec.block, spec.shared, stream>>>(specs, index, generations, seed, failures);
    else
        plain<<<spec.grid, spec.block, spec.shared, stream>>>(
            spec.cycles, (float*)spec.source, (float*)spec.destination, spec.reads, spec.writes);
    note_failure(failures);
}

// `generations` holds a 16-bit count for each entry that has a depth. `seed` spreads fractional counts over grids.
extern "C" __global__ void family(const Spec* specs, int index, Packed generations, unsigned seed, int* failures) {
    const Spec& spec = specs[index];
    numba_block_work(spec.cycles, (float*)spec.source, (float*)spec.destination, spec.reads, spec.writes);
    for (int number = 0; number < spec.entries; number++) {
        const Entry& entry = spec.entry[number];
        int shift = 16 * entry.counter;
        if (entry.depth && ((generations >> shift) & 0xffff) >= entry.depth) continue;
        double each = entry.millionths * 1e-6 / gridDim.x, offset = seed * 0x1p-32;
        int first = offset + each * blockIdx.x, last = offset + each * (blockIdx.x + 1);
        cudaStream_t stream = entry.stream == TAIL ? cudaStreamTailLaunch
                            : entry.stream == NULL_STREAM ? (cudaStream_t)0 : cudaStreamFireAndForget;
        for (int child = first + threadIdx.x; child < last; child += blockDim.x)
            launch(specs, entry.kernel, stream, generations + (entry.depth ? 1ull << shift : 0),
                   (seed + child) * 0x9e3779b9u | 0x100, failures);
    }
}

extern "C" __global__ void controller(const Spec* specs, const Word* order, int length, Word left, int* failures) {
    for (int step = 0; step < length; step++) launch(specs, order[step], 0, 0, 0x80000000u, failures);
    if (left > 1) controller<<<1, 1, 0, cudaStreamTailLaunch>>>(specs, order, length, left - 1, failures);
    note_failure(failures);
}

// Uneven work. `groups` lists, for an aggregated child, each parent thread's first block and item count.
// Each parent thread has `words_a_thread` of `source` to itself, if the kernel states its bytes.
struct Uneven {
    Word counts, threads, milli_cycles, threshold, block, coarsen, aggregate, groups, totals, data;
    Word source, words_a_thread, from_numba;
};
enum { NONE, WARP, BLOCK, GRID };
const int DATA_WORDS = 1 << 16;

// One parent thread's share of a child: each thread reads and works on its items, and the block's sum is added up.
__device__ void help(const Uneven& work, int thread, int block, int count) {
    int first = (block * blockDim.x + threadIdx.x) * work.coarsen, mine = min((int)work.coarsen, count - first);
    float* data = (float*)work.data;
    float sum = 0;
    if (mine > 0) {
        int own = work.words_a_thread;
        sum = own ? ((float*)work.source)[thread * work.words_a_thread + min(first, own - 1)] : data[first % DATA_WORDS];
        numba_thread_wait(mine * work.milli_cycles / 1000);
    }
    unsigned lanes = __activemask();
    for (int step = 16; step; step /= 2) sum += __shfl_down_sync(lanes, sum, step);
    __shared__ float warp_sums[32];
    if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x) return;
    for (int warp = 1; warp * 32 < blockDim.x; warp++) sum += warp_sums[warp];
    atomicAdd(data + DATA_WORDS + thread * 64u % DATA_WORDS, sum);
}

extern "C" __global__ void helper(Uneven work, int thread, int count) { help(work, thread, blockIdx.x, count); }

extern "C" __global__ void group_helper(Uneven work, const int2* group, int members) {
    int low = 0, high = members - 1;
    if (work.from_numba) low = high = numba_find_member((const int*)group, members, blockIdx.x);
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (group[middle].x <= (int)blockIdx.x) low = middle; else high = middle - 1;
    }
    help(work, group + low - (const int2*)work.groups, blockIdx.x - group[low].x, group[low].y);
}

extern "C" __global__ void uneven(Uneven work, int* failures) {
    // Members in the high half and blocks in the low, so that one atomic add reserves both.
    __shared__ Packed local[32];
    Word thread = blockIdx.x * (Word)blockDim.x + threadIdx.x;
    int count = thread < work.threads ? ((int*)work.counts)[thread] : 0, per_block = work.block * work.coarsen;
    int blocks = count > work.threshold ? (count + per_block - 1) / per_block : 0;
    Packed* totals = (Packed*)work.totals;
    Packed* total = work.aggregate == GRID ? totals : local + (work.aggregate == WARP ? threadIdx.x / 32 : 0);
    int rank = work.aggregate == WARP ? threadIdx.x % 32 : threadIdx.x;
    int2* group = (int2*)work.groups + (work.aggregate == GRID ? 0 : thread - rank);
    bool leads = false;
    if (work.aggregate == NONE) {
        if (blocks) {
            helper<<<blocks, work.block, 0, cudaStreamFireAndForget>>>(work, thread, count);
            note_failure(failures);
        }
    } else {
        if (threadIdx.x < 32) local[threadIdx.x] = 0;
        __syncthreads();
        if (blocks) {
            Packed before = atomicAdd(total, (1ull << 32) + blocks);
            group[before >> 32] = make_int2((int)before, count);
            __threadfence();
        }
        __syncthreads();
        leads = rank == 0 && (work.aggregate != GRID || atomicInc((unsigned*)(totals + 1), gridDim.x - 1) == gridDim.x - 1);
    }
    if (Packed all = leads ? atomicExch(total, 0) : 0) {
        group_helper<<<(int)all, work.block, 0, cudaStreamFireAndForget>>>(work, group, all >> 32);
        note_failure(failures);
    }
    __syncwarp(__activemask());
    if (!blocks) numba_thread_wait(count * work.milli_cycles / 1000);
    __syncthreads();
}

extern "C" __global__ void uneven_alone(Uneven work) {
    Word thread = blockIdx.x * (Word)blockDim.x + threadIdx.x;
    if (thread < work.threads) numba_thread_wait(((int*)work.counts)[thread] * work.milli_cycles / 1000);
    __syncthreads();
}
