// Linked to a copy of a kernel that launches children, whose PTX calls these functions. Follows marks.cuh.
// A child cannot ask who launched it. So its size of dynamic shared memory, which it does not use, names its brood.
const unsigned BROODS = 256, LAST_GENERATION = 30, NOTED_BUFFERS = 8191, WARP = 32;

// The grids of one kernel that those of another launched in one generation, as children.py reads it.
// The first is the host's grid.
struct Brood {
  u64 key, generation, parent_kernel, kernel, blocks, threads, work_ns, grids[3];
};

__device__ Brood *gpusim_broods;
static __device__ unsigned brood_of_buffer[NOTED_BUFFERS];
static __shared__ u64 start_ns;
static __shared__ unsigned longest_ns, launching_ns[1024 / WARP];

// The runtime's header hides these two names.
#undef __cudaCDP2GetParameterBufferV2
#undef __cudaCDP2LaunchDeviceV2
extern "C" __device__ void *__cudaCDP2GetParameterBufferV2(void *, dim3, dim3, unsigned);
extern "C" __device__ cudaError_t __cudaCDP2LaunchDeviceV2(void *, cudaStream_t);

static __device__ Brood &own_brood() {
  unsigned number;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(number));
  return gpusim_broods[number % BROODS];
}
static __device__ bool is_first_here() { return flat_thread() % WARP == __ffs(__activemask()) - 1; }
static __device__ unsigned &noted(void *buffer) { return brood_of_buffer[(u64)buffer % NOTED_BUFFERS]; }

// Where there is no room, the last brood takes all the rest.
static __device__ unsigned brood_of(void *kernel) {
  Brood &parent = own_brood();
  u64 generation = parent.generation + 1, key = (u64)kernel << 16 | parent.kernel << 6 | generation;
  for (unsigned tries = 0; tries < BROODS - 2 && generation <= LAST_GENERATION; tries++) {
    unsigned number = 1 + ((unsigned)(key * 0x9E3779B97F4A7C15 >> 40) + tries) % (BROODS - 2);
    Brood &brood = gpusim_broods[number];
    u64 found = brood.key ? brood.key : atomicCAS(&brood.key, 0, key);
    if (found && found != key) continue;
    brood.generation = generation, brood.parent_kernel = parent.kernel;
    return number;
  }
  gpusim_broods[BROODS - 1].generation = LAST_GENERATION + 1;
  return BROODS - 1;
}

static __device__ void launching_since(u64 time_ns) {
  if (is_first_here()) atomicAdd(launching_ns + flat_thread() / WARP, (unsigned)(now_ns() - time_ns));
}

extern "C" __global__ void gpusim_start(Brood *broods) { gpusim_broods = broods; }

extern "C" __device__ void gpusim_enter(unsigned kernel) {
  launching_ns[flat_thread() / WARP] = 0;
  if (!flat_thread()) {
    Brood &brood = own_brood();
    brood.kernel = kernel;
    atomicAdd(&brood.blocks, 1);
    atomicAdd(&brood.threads, block_threads());
    longest_ns = 0, start_ns = now_ns();
  }
  __syncthreads();
}

// A block works as long as its slowest warp, without that warp's launch calls.
extern "C" __device__ void gpusim_leave() {
  long long time_ns = now_ns() - start_ns - launching_ns[flat_thread() / WARP];
  if (!is_first_here() || time_ns <= 0) return;
  unsigned before_ns = atomicMax(&longest_ns, (unsigned)time_ns);
  if (time_ns > before_ns) atomicAdd(&own_brood().work_ns, time_ns - before_ns);
}

extern "C" __device__ void *gpusim_GetParameterBufferV2(void *kernel, dim3 grid, dim3 block, unsigned) {
  u64 time_ns = now_ns();
  unsigned brood = brood_of(kernel);
  void *buffer = __cudaCDP2GetParameterBufferV2(kernel, grid, block, brood);
  noted(buffer) = brood;
  launching_since(time_ns);
  return buffer;
}

extern "C" __device__ cudaError_t gpusim_LaunchDeviceV2(void *buffer, cudaStream_t stream) {
  u64 time_ns = now_ns();
  Brood &brood = gpusim_broods[noted(buffer)];
  cudaError_t status = __cudaCDP2LaunchDeviceV2(buffer, stream);
  if (!status) atomicAdd(brood.grids + (stream == cudaStreamTailLaunch ? 2 : stream == cudaStreamFireAndForget), 1);
  launching_since(time_ns);
  return status;
}
