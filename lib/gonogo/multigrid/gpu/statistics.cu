// The statistics of a problem's arrays, as ../statistics.py defines them, in one launch.
//
// The blocks stride over the cells, one thread per cell, and over the planes, one warp per plane with a lane
// for each sample. Each block and each warp writes its figures to host memory. Memory bandwidth bounds it.

constexpr int THREADS = 256, WARP = 32, STRIDE = 13;
constexpr unsigned ALL_LANES = 0xffffffff;

// Axes are z, y, x. A 2D grid has one plane, and no array for z.
struct Problem {
  const double* arrays[4];  // the couplings, and extra
  double* copy;
  double* figures;  // by figure and block: minus the lowest diagonal, the highest, whether invalid, and
                    // whether each axis wraps
  unsigned long long* patterns;  // by block. Their sum is the problem's
  double* anisotropy;            // by plane
  int shape[3], axes;

  // A cell's couplings along one axis, to the cell before it and to the one after.
  __device__ double2 couplings(int a, int cell, int place) const {
    const int step = a == 2 ? 1 : a == 1 ? shape[2] : shape[1] * shape[2];
    return {arrays[a][cell + (place ? -1 : shape[a] - 1) * step], arrays[a][cell]};
  }
};

// SplitMix64's finalizer.
__device__ unsigned long long hash(unsigned long long x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

__device__ void statistics_cells(const Problem& p) {
  constexpr int FIGURES = 6;
  const double infinity = exp2(1e4);
  const unsigned cells = p.shape[0] * p.shape[1] * p.shape[2];
  double figures[FIGURES] = {-infinity};
  unsigned long long pattern = 0;
  for (unsigned cell = blockIdx.x * THREADS + threadIdx.x; cell < cells; cell += gridDim.x * THREADS) {
    const int place[3] = {static_cast<int>(cell / p.shape[2] / p.shape[1]),
                          static_cast<int>(cell / p.shape[2] % p.shape[1]),
                          static_cast<int>(cell % p.shape[2])};
    double values[4] = {0, 0, 0, p.arrays[3][cell]}, diagonal = values[3];
#pragma unroll
    for (int a = 0; a < 3; ++a) {
      if (!p.arrays[a]) continue;
      const double2 beside = p.couplings(a, cell, place[a]);
      values[a] = beside.y;
      if (p.shape[a] == 1) continue;
      diagonal += beside.x + beside.y;
      if (place[a] == p.shape[a] - 1 && beside.y > 0) figures[3 + a] = 1;
    }
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      if (!p.arrays[row]) continue;
      if (!(values[row] >= 0 && values[row] < infinity)) figures[2] = 1;
      if (values[row] == 0) pattern += hash(4ull * cell + row + 1);
      p.copy[static_cast<long long>(row + p.axes - 3) * cells + cell] =
          row < 3 && p.shape[row] == 1 ? 0 : values[row];
    }
    if (diagonal > 0) figures[0] = fmax(figures[0], -diagonal);
    figures[1] = fmax(figures[1], diagonal);
  }

  __shared__ double by_warp[THREADS / WARP][FIGURES];
  __shared__ unsigned long long patterns[THREADS / WARP];
  for (int step = WARP / 2; step; step /= 2) pattern += __shfl_xor_sync(ALL_LANES, pattern, step);
  if (threadIdx.x % WARP == 0) patterns[threadIdx.x / WARP] = pattern;
#pragma unroll
  for (int n = 0; n < FIGURES; ++n) {
    for (int step = WARP / 2; step; step /= 2)
      figures[n] = fmax(figures[n], __shfl_xor_sync(ALL_LANES, figures[n], step));
    if (threadIdx.x % WARP == 0) by_warp[threadIdx.x / WARP][n] = figures[n];
  }
  __syncthreads();
  if (threadIdx.x >= FIGURES) return;
  double largest = -infinity;
  for (int warp = 0; warp < THREADS / WARP; ++warp) largest = fmax(largest, by_warp[warp][threadIdx.x]);
  p.figures[threadIdx.x * gridDim.x + blockIdx.x] = largest;
  if (threadIdx.x) return;
  for (int warp = 1; warp < THREADS / WARP; ++warp) pattern += patterns[warp];
  p.patterns[blockIdx.x] = pattern;
}

__device__ void statistics_plane(const Problem& p, int axis, int index, double* result) {
  const int lane = threadIdx.x % WARP;
  int place[3], sample = lane, live = 0;
#pragma unroll
  for (int a = 0; a < 3; ++a) {
    place[a] = a == axis ? index : (2LL * (sample % WARP) + 1) * p.shape[a] / (2 * WARP);
    if (a != axis && p.arrays[a]) sample *= STRIDE;
    live += p.shape[a] > 1;
  }
  double own = nan(""), others = 0;
#pragma unroll
  for (int a = 0; a < 3; ++a) {
    if (p.shape[a] == 1) continue;
    const double2 beside =
        p.couplings(a, (place[0] * p.shape[1] + place[1]) * p.shape[2] + place[2], place[a]);
    const double strength = log(fmax(beside.x, beside.y));
    own = a == axis ? strength : own;
    others += a == axis ? 0 : strength;
  }
  const double value = own - others / (live - 1);
  int count = 0, rank = 0;
  for (int other = 0; other < WARP; ++other) {
    const double theirs = __shfl_sync(ALL_LANES, value, other);
    count += isfinite(theirs);
    rank += isfinite(theirs) && (theirs < value || (theirs == value && other < lane));
  }
  if (count ? isfinite(value) && rank == (count - 1) / 2 : lane == 0) *result = count ? value : nan("");
}

// The arrays come apart from the rest, which is the same for every problem of one shape.
extern "C" __global__ void statistics(Problem p, double* copy, const double* extra, const double* x,
                                  const double* y, const double* z) {
  p.copy = copy, p.arrays[0] = p.axes == 3 ? z : nullptr, p.arrays[1] = y, p.arrays[2] = x,
  p.arrays[3] = extra;
  await_earlier_kernels();
  const int first_y = p.axes == 3 ? p.shape[0] : 0, first_x = first_y + p.shape[1];
  for (long long plane = (blockIdx.x * THREADS + threadIdx.x) / WARP; plane < first_x + p.shape[2];
       plane += gridDim.x * THREADS / WARP) {
    const int axis = (plane >= first_y) + (plane >= first_x);
    statistics_plane(p, axis, plane - (axis == 2 ? first_x : axis == 1 ? first_y : 0), p.anisotropy + plane);
  }
  statistics_cells(p);
}
