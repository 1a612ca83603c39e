// The launch geometry that the solver's kernels share, and their reductions. Those add in a fixed order.

constexpr int THREADS = 256;
constexpr int BLOCKS_PER_SM = 4;  // of a grid that strides over its cells, which should all be resident
constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

template <bool LARGEST>
__device__ double combine(double a, double b) {
  return LARGEST ? fmax(a, b) : a + b;
}

template <bool LARGEST = false>
__device__ double reduce_warp(double value) {
  for (int step = WARP / 2; step; step /= 2) {
    value = combine<LARGEST>(value, __shfl_xor_sync(ALL_LANES, value, step));
  }
  return value;
}

// Thread 0 gets the block's totals.
template <bool LARGEST, int BLOCK = THREADS, int N>
__device__ void reduce_block(double (&values)[N]) {
  __shared__ double by_warp[BLOCK / WARP][N];
  for (int n = 0; n < N; ++n) {
    values[n] = reduce_warp<LARGEST>(values[n]);
    if (threadIdx.x % WARP == 0) by_warp[threadIdx.x / WARP][n] = values[n];
  }
  __syncthreads();
  if (threadIdx.x) return;
  for (int warp = 1; warp < BLOCK / WARP; ++warp) {
    for (int n = 0; n < N; ++n) values[n] = combine<LARGEST>(values[n], by_warp[warp][n]);
  }
}

// Over the blocks along x. True in one thread of the last block to finish, which then holds the totals.
// `partial` has room for N sums a block, and `blocks_done` starts and ends at 0.
template <bool LARGEST, int N>
__device__ bool reduce_grid(double (&values)[N], double* partial, unsigned long long& blocks_done) {
  __shared__ bool last;
  reduce_block<LARGEST>(values);
  if (threadIdx.x == 0) {
    for (int n = 0; n < N; ++n) partial[n * gridDim.x + blockIdx.x] = values[n];
    __threadfence();
    last = atomicAdd(&blocks_done, 1ull) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (!last) return false;
  for (int n = 0; n < N; ++n) values[n] = 0;
  for (int block = threadIdx.x; block < gridDim.x; block += THREADS) {
    for (int n = 0; n < N; ++n)
      values[n] = combine<LARGEST>(values[n], __ldcg(partial + n * gridDim.x + block));
  }
  reduce_block<LARGEST>(values);
  if (threadIdx.x == 0) blocks_done = 0;
  return threadIdx.x == 0;
}
