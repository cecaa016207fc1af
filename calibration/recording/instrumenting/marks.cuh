// Marks say who touched each cell of an array in one launch. Every field is 64 bits wide, as shadows.py packs them.
typedef unsigned long long u64;

// A mark is NOBODY, one thread, several threads of one block (odd, naming its first thread), or MANY_BLOCKS.
const unsigned NOBODY = 0, MANY_BLOCKS = ~0u;
__device__ inline unsigned thread_mark(unsigned thread) { return (thread + 1) << 1; }
__device__ inline unsigned thread_of(unsigned mark) { return (mark >> 1) - 1; }

__device__ inline u64 now_ns() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}
__device__ inline unsigned block_threads() { return blockDim.x * blockDim.y * blockDim.z; }
__device__ inline unsigned flat_block() { return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z); }
__device__ inline unsigned flat_thread() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }

const unsigned PIECE_BYTES = 4096, SECTOR_BYTES = 32;

// One mark for each 2^cell_shift bytes from the address `origin`, in one piece of every `every`.
struct Marks {
  unsigned *cells;
  u64 origin, cell_shift, every;

  // Null where the address is in a piece that is not watched.
  __device__ unsigned *at(u64 address) const {
    u64 offset = address - origin;
    if (every > 1) {
      unsigned piece = offset / PIECE_BYTES, kept = piece / (unsigned)every;
      if (kept * (unsigned)every != piece) return nullptr;
      offset = (u64)kept * PIECE_BYTES + offset % PIECE_BYTES;
    }
    return cells + (offset >> cell_shift);
  }
};
