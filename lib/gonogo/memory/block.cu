// Loads a tile with CUB's BlockLoad, applies an operation, and stores it with BlockStore.
//
// A block of THREADS threads owns THREADS * ITEMS consecutive elements. Thread t holds elements
// t * ITEMS + i, or with `striped` elements t + i * THREADS. The transposing methods and the scan share one
// piece of shared memory, about a tile in size. Memory bandwidth bounds the plain kernels, and the L2
// cache's atomic units bound those that collide.

#include <cub/block/block_load.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>

constexpr int WARP = 32;
constexpr int ADDEND = 666;
constexpr int PRODUCTS = 30;

template <cub::BlockLoadAlgorithm LOAD, cub::BlockStoreAlgorithm STORE>
struct Method {
  template <typename T, int THREADS, int ITEMS>
  using Load = cub::BlockLoad<T, THREADS, ITEMS, LOAD>;
  template <typename T, int THREADS, int ITEMS>
  using Store = cub::BlockStore<T, THREADS, ITEMS, STORE>;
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

// Floats multiply by the items as loaded. Multiplying by the running products would overflow to infinity, and
// a wrong kernel would then pass the check.
template <typename T, int ITEMS>
__device__ void custom(T (&x)[ITEMS]) {
  constexpr bool FLOATING = T(1) / T(2) != T(0);
  T loaded[ITEMS];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) loaded[i] = x[i];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    x[i] += ADDEND;
#pragma unroll
    for (int j = 0; j < PRODUCTS; ++j) x[i] *= FLOATING ? loaded[j % ITEMS] : x[j % ITEMS];
  }
}

// Only a RAGGED kernel handles a partial last tile, so arrays of whole tiles pay for no bounds check.
// `source` is not const because BlockLoad vectorizes only through a plain pointer in some CUB releases.
template <typename T, int THREADS, bool RAGGED, typename M, Operation OPERATION, int ITEMS>
__global__ __launch_bounds__(THREADS) void block_kernel(T* source, T* target, T* counters, long long count,
                                                        T increment) {
  using Load = typename M::template Load<T, THREADS, ITEMS>;
  using Store = typename M::template Store<T, THREADS, ITEMS>;
  using Scan = cub::BlockScan<T, THREADS, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ union {
    typename Load::TempStorage load;
    typename Scan::TempStorage scan;
    typename Store::TempStorage store;
  } shared;

  constexpr int TILE = THREADS * ITEMS;
  const long long base = static_cast<long long>(blockIdx.x) * TILE;
  const int valid = RAGGED && count - base < TILE ? count - base : TILE;
  T x[ITEMS];
  if (valid == TILE) {
    Load(shared.load).Load(source + base, x);
  } else if constexpr (RAGGED) {
    Load(shared.load).Load(source + base, x, valid, T(OPERATION == block_scan ? 0 : 1));
  }

  if constexpr (OPERATION == block_scan) {
    __syncthreads();
    Scan(shared.scan).InclusiveSum(x, x);
  } else if constexpr (OPERATION == custom_operation) {
    custom(x);
  } else if constexpr (OPERATION != no_operation) {
    const unsigned slot = OPERATION == atomics_inter_warp_collision ? threadIdx.x % WARP : threadIdx.x;
    T* first = counters + (OPERATION == atomics_inter_block_collision ? 0 : base) + slot * ITEMS;
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      if (!RAGGED || threadIdx.x * ITEMS + i < valid) atomicAdd(first + i, increment);
    }
  }

  __syncthreads();
  if (valid == TILE) {
    Store(shared.store).Store(target + base, x);
  } else if constexpr (RAGGED) {
    Store(shared.store).Store(target + base, x, valid);
  }
}
