// Linked to an instrumented kernel, whose PTX calls these functions. Follows marks.cuh.
const unsigned READ = 1, WRITE = 2, IN_LOOP = 4, OUTSIDE = 1, THINNED = 2, MOST_DIMENSIONS = 4;
const unsigned FOLLOWED_THREADS = 251, SECTOR_BITS = 4, ADDRESS_BITS = 7;

// An array argument. `dimensions` is 0 unless another argument lies in its gaps; the widest stride comes first.
struct Span {
  u64 start, bytes, is_atomic;
  Marks reads, writes;
  u64 item_bytes, dimensions, shape[MOST_DIMENSIONS], strides[MOST_DIMENSIONS];

  __device__ bool holds(u64 offset) const {
#pragma unroll 1
    for (unsigned d = 0; d < dimensions; d++) offset -= min(offset / strides[d], shape[d] - 1) * strides[d];
    return !dimensions || offset < item_bytes;
  }
};

// How one thread's loops went through one array, as locality.py reads it.
struct Trail {
  unsigned owner, accesses, repeats, new_sectors, sectors[1 << SECTOR_BITS], addresses[1 << ADDRESS_BITS];
};

struct Watch {
  Span *spans;
  u64 *flags, *visits;
  unsigned *trips;
  Trail *trails;
  u64 deadline_ns;
  unsigned span_count, stripes, basic_blocks, loops, every_blocks;
};
__device__ Watch gpusim_watch;

static __device__ void set(u64 *flags, u64 flag) {
  if (!(*flags & flag)) atomicOr(flags, flag);
}

extern "C" __global__ void gpusim_start(Span *spans, u64 span_count, u64 *flags, u64 allowed_ns, u64 *visits,
                                        u64 stripes, u64 basic_blocks, unsigned *trips, u64 loops, u64 every_blocks,
                                        Trail *trails) {
  gpusim_watch = {spans, flags, visits, trips, trails, now_ns() + allowed_ns, (unsigned)span_count, (unsigned)stripes,
                  (unsigned)basic_blocks, (unsigned)loops, (unsigned)every_blocks};
}

// This warp's counters, one for each basic block. Warps are spread over stripes so as not to queue on one address.
extern "C" __device__ u64 *gpusim_visits() {
  unsigned warp = (flat_block() * block_threads() + flat_thread()) / 32;
  return gpusim_watch.visits + (u64)(warp % gpusim_watch.stripes) * gpusim_watch.basic_blocks;
}

// This thread's counters, one for each loop and 32 apart, or null if its block is not counted.
extern "C" __device__ unsigned *gpusim_trips() {
  if (flat_block() % gpusim_watch.every_blocks) return nullptr;
  unsigned slot = flat_block() / gpusim_watch.every_blocks * block_threads() + flat_thread();
  return gpusim_watch.trips + (u64)(slot / 32) * 32 * gpusim_watch.loops + slot % 32;
}

// A mark only ever widens, so a stale copy from the cache costs one more round and no error.
static __device__ void mark(unsigned *cell) {
  if (!cell) return;
  unsigned first = flat_block() * block_threads(), mine = thread_mark(first + flat_thread()), old = *cell;
  while (old != mine && old != MANY_BLOCKS) {
    bool is_neighbour = thread_of(old) - first < block_threads();
    unsigned wider = old == NOBODY ? mine : is_neighbour ? thread_mark(first) | 1 : MANY_BLOCKS;
    unsigned found = wider == old ? old : atomicCAS(cell, old, wider);
    if (found == old) break;
    old = found;
  }
}

// Whether a value is still in a small table of the latest ones. Afterwards it is.
static __device__ bool recurs(unsigned value, unsigned *table, unsigned bits) {
  unsigned *place = table + (value * 2654435761u >> (32 - bits)), before = *place;
  *place = value;
  return before == value;
}

// A set of trails, one for each array, belongs to the first thread that claims the first of them.
static __device__ void follow(unsigned array, u64 address) {
  unsigned thread = flat_block() * block_threads() + flat_thread() + 1;
  Trail *trails = gpusim_watch.trails + thread % FOLLOWED_THREADS * gpusim_watch.span_count, &trail = trails[array];
  unsigned owner = trails->owner;
  if (owner != thread && (owner || atomicCAS(&trails->owner, 0, thread))) return;
  trails->owner = thread;  // The atomic went past this SM's cache.
  bool is_first = !trail.accesses++;
  if (recurs(address, trail.addresses, ADDRESS_BITS)) trail.repeats++;
  else trail.new_sectors += !recurs(address / SECTOR_BYTES, trail.sectors, SECTOR_BITS) && !is_first;
}

// Marks one access. Returns how many accesses in loops the thread is to skip: none until time runs out.
extern "C" __device__ unsigned gpusim_touch(u64 address, unsigned bytes, unsigned kind) {
  Span *span = nullptr;
  if (__isGlobal((void *)address)) {
#pragma unroll 1
    for (Span *one = gpusim_watch.spans, *end = one + gpusim_watch.span_count; one < end; one++) {
      if (address - one->start >= one->bytes) continue;
      span = one;
      if (one->holds(address - one->start)) break;
    }
    if (!span) set(gpusim_watch.flags, OUTSIDE);
  }
  u64 time = now_ns();
  if (span) {
    if (kind & IN_LOOP && gpusim_watch.trails && time < gpusim_watch.deadline_ns)
      follow(span - gpusim_watch.spans, address);
    if (kind & READ && kind & WRITE) set(&span->is_atomic, 1);
    u64 end = min(address + bytes, span->start + span->bytes);
#pragma unroll 1
    for (; address < end; address += 1u << span->reads.cell_shift) {
      if (kind & READ) mark(span->reads.at(address));
      if (kind & WRITE) mark(span->writes.at(address));
    }
  }
  if (time < gpusim_watch.deadline_ns) return 0;
  set(gpusim_watch.flags, THINNED);
  // The gap varies, or it would fall on the same access of a loop each time.
  return 64 + ((unsigned)time * 2654435761u >> 25);
}
