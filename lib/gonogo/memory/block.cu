// Loads a tile with CUB's BlockLoad, applies an operation, and stores it with BlockStore.
//
// A block of THREADS threads owns THREADS * ITEMS consecutive words. Thread t holds words t * ITEMS + i,
// or with `striped` words t + i * THREADS. The transposing methods and the scan share one piece of shared
// memory, about a tile in size. Memory bandwidth bounds the plain kernels, and the L2 cache's atomic
// units bound those that collide.

#include <cub/block/block_load.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>

constexpr int THREADS = 256;
constexpr int WARP = 32;
constexpr unsigned INCREMENT = 666;
constexpr int PRODUCTS = 30;

template <cub::BlockLoadAlgorithm LOAD, cub::BlockStoreAlgorithm STORE>
struct Method {
  template <int ITEMS>
  using Load = cub::BlockLoad<unsigned, THREADS, ITEMS, LOAD>;
  template <int ITEMS>
  using Store = cub::BlockStore<unsigned, THREADS, ITEMS, STORE>;
};

namespace method {
using direct = Method<cub::BLOCK_LOAD_DIRECT, cub::BLOCK_STORE_DIRECT>;
using striped = Method<cub::BLOCK_LOAD_STRIPED, cub::BLOCK_STORE_STRIPED>;
using vectorize = Method<cub::BLOCK_LOAD_VECTORIZE, cub::BLOCK_STORE_VECTORIZE>;
using transpose = Method<cub::BLOCK_LOAD_TRANSPOSE, cub::BLOCK_STORE_TRANSPOSE>;
using warp_transpose = Method<cub::BLOCK_LOAD_WARP_TRANSPOSE, cub::BLOCK_STORE_WARP_TRANSPOSE>;
}  // namespace method

enum Operation {
  no_operation,
  block_scan,
  custom_operation,
  atomics_no_collision,
  atomics_inter_warp_collision,
  atomics_inter_block_collision,
};

// `source` is not const because BlockLoad vectorizes only through a plain pointer in some CUB releases.
template <typename M, Operation OPERATION, int ITEMS>
__global__ __launch_bounds__(THREADS) void block_kernel(unsigned* source, unsigned* target,
                                                        unsigned* counters) {
  using Load = typename M::template Load<ITEMS>;
  using Store = typename M::template Store<ITEMS>;
  using Scan = cub::BlockScan<unsigned, THREADS, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ union {
    typename Load::TempStorage load;
    typename Scan::TempStorage scan;
    typename Store::TempStorage store;
  } shared;

  const size_t base = static_cast<size_t>(blockIdx.x) * THREADS * ITEMS;
  unsigned x[ITEMS];
  Load(shared.load).Load(source + base, x);

  if constexpr (OPERATION == block_scan) {
    __syncthreads();
    Scan(shared.scan).InclusiveSum(x, x);
  } else if constexpr (OPERATION == custom_operation) {
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      x[i] += INCREMENT;
#pragma unroll
      for (int j = 0; j < PRODUCTS; ++j) x[i] *= x[j % ITEMS];
    }
  } else if constexpr (OPERATION != no_operation) {
    const unsigned slot = OPERATION == atomics_inter_warp_collision ? threadIdx.x % WARP : threadIdx.x;
    unsigned* first = counters + (OPERATION == atomics_inter_block_collision ? 0 : base) + slot * ITEMS;
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) atomicAdd(first + i, INCREMENT);
  }

  __syncthreads();
  Store(shared.store).Store(target + base, x);
}
