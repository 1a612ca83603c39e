// The parts of the V-cycle that are the same for any number of axes. Launch latency bounds them.

// The next level's b, from the black cells' residuals. One thread per coarse cell, and blockIdx.y is the
// member.
extern "C" __global__ void restrict_residual(const Level level) {
  const unsigned cell = blockIdx.x * blockDim.x + threadIdx.x;
  const bool used = cell < cells_in(level.coarse);
  int place[3], first[3];
  bool paired[3];
  unravel(used ? cell : 0, level.coarse, place);
#pragma unroll
  for (int a = 0; a < 3; ++a) {
    first[a] = level.starts[a][place[a]];
    paired[a] = level.starts[a][place[a] + 1] > first[a] + 1;
  }
  await_earlier_kernels();
  float sum = 0;
#pragma unroll
  for (int row = 0; row < 4; ++row) {  // each row of children has one black cell at most
    const int z = first[0] + row / 2, y = first[1] + row % 2, second = (z + y + first[2] + 1) % 2;
    const bool exists = (row / 2 == 0 || paired[0]) && (row % 2 == 0 || paired[1]) && (!second || paired[2]);
    sum += exists ? level.residual[level.at(blockIdx.y, z, y, first[2] + second) / 2] : 0;
  }
  if (used) level.coarse_b[level.coarse_at(blockIdx.y, place[0], place[1], place[2])] = sum;
}

// The dense coarse solve: x[cells] = matrix * b[cells] for each member (blockIdx.y), one warp per row.
// Members with fewer than `size` cells are padded with cell -1.
extern "C" __global__ void apply_fold(const float* __restrict__ matrices, const int* __restrict__ cells,
                                      long long size, const float* b, float* x) {
  const int row = blockIdx.x * blockDim.y + threadIdx.y;
  cells += blockIdx.y * size;
  const int target = row < size ? cells[row] : -1;
  float weights[FOLD_CELLS / WARP];
  int sources[FOLD_CELLS / WARP];
#pragma unroll
  for (int n = 0; n < FOLD_CELLS / WARP; ++n) {
    const int k = n * WARP + threadIdx.x;
    const bool used = row < size && k < size;
    weights[n] = used ? matrices[(blockIdx.y * size + row) * size + k] : 0;
    sources[n] = weights[n] ? cells[k] : -1;  // an inactive cell's b may be NaN
  }
  await_earlier_kernels();
  float sum = 0;
#pragma unroll
  for (int n = 0; n < FOLD_CELLS / WARP; ++n) sum += weights[n] * (sources[n] >= 0 ? b[sources[n]] : 0);
  for (int step = WARP / 2; step; step /= 2) sum += __shfl_down_sync(ALL_LANES, sum, step);
  if (threadIdx.x == 0 && target >= 0) x[target] = sum;
}

// Copies between pinned memory and the GPU, four floats per thread. Unlike the copy engine, a kernel can
// overlap its launch with the cycle's.
extern "C" __global__ void copy(long long count, const float* source, float* target) {
  await_earlier_kernels();
  const long long first = (blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x) * 4;
  const bool aligned =
      (reinterpret_cast<size_t>(source) | reinterpret_cast<size_t>(target)) % sizeof(float4) == 0;
  if (aligned && first + 4 <= count) {
    *reinterpret_cast<float4*>(target + first) = *reinterpret_cast<const float4*>(source + first);
  } else {
    for (long long i = first; i < min(first + 4, count); ++i) target[i] = source[i];
  }
}
