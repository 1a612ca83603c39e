// The V-cycle: per level, one kernel going down and one going up, and a dense matrix for the coarsest levels.
//
// A quad is 2 x 2 cells, held as a float4 in the order south-west (red), south-east (black), north-west
// (black), north-east (red); it is also one cell of the next level. A warp spans 32 quads, a thread holds
// ROWS quads above each other in registers, and a block is WARPS such strips. Neighbours to the side come by
// shuffle, and those above and below through 512 bytes of shared memory per warp. Each half sweep
// invalidates one more cell at the tile's edge, so the outer HALO quads are computed but not stored.
//
// Three facts keep the work small:
// - A repeated colour changes nothing, so two sweeps are red, black, red, black, red.
// - After the last red step the red residual is zero, and the black one is the couplings times that step's
//   change.
// - Going up, the first red step overwrites red, so only black is kept between the two kernels.
//
// Memory bandwidth bounds large levels (42 bytes per cell for both kernels), and launch latency small ones.

constexpr int WARP = 32;
constexpr int HALO = 3;
constexpr unsigned ALL_LANES = 0xffffffff;

// Arrays of quads have shape (batch, rows, columns); b and x have shape (batch, ny, nx).
struct Level {
  const float4 *east, *north, *inverse;  // the inverse of the diagonal is 0 on inactive cells
  float2* black;
  float* coarse_b;
  const float* coarse_x;
  int ny, nx, rows, columns;
};

template <int ROWS, int WARPS>
struct Strip {
  using Edges = float[2][2][WARPS][WARP];  // [colour][bottom or top][warp][lane]

  const Level& level;
  Edges& edges;
  const int lane = threadIdx.x, warp = threadIdx.y;
  const int column, first_row;
  float4 east[ROWS], north[ROWS], inverse[ROWS], b[ROWS], x[ROWS];
  float2 west[ROWS], south;  // couplings that belong to the quads beside and below

  // Tiles are numbered along x alone, since the other two grid axes end at 65535.
  __device__ Strip(const Level& level, Edges& edges, const float* rhs)
      : level(level),
        edges(edges),
        column(blockIdx.x % tiles_across(level) * (WARP - 2 * HALO) - HALO + threadIdx.x),
        first_row(blockIdx.x / tiles_across(level) * (ROWS * WARPS - 2 * HALO) - HALO + threadIdx.y * ROWS) {
    const float4 zero = {};
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      east[r] = inside(r) ? __ldg(level.east + quad(r)) : zero;
      north[r] = inside(r) ? __ldg(level.north + quad(r)) : zero;
      inverse[r] = inside(r) ? __ldg(level.inverse + quad(r)) : zero;
    }
    south = inside(-1) ? __ldg(reinterpret_cast<const float2*>(level.north + quad(-1)) + 1) : float2{};
    await_earlier_kernels();
#pragma unroll
    for (int r = 0; r < ROWS; ++r) b[r] = inside(r) ? load_cells(rhs, r) : zero;
  }

  static __device__ int tiles_across(const Level& level) {
    return (level.columns + WARP - 2 * HALO - 1) / (WARP - 2 * HALO);
  }

  __device__ bool inside(int r) const {
    return column >= 0 && column < level.columns && first_row + r >= 0 && first_row + r < level.rows;
  }

  __device__ bool owned(int r) const {
    const int row = warp * ROWS + r;
    return inside(r) && lane >= HALO && lane < WARP - HALO && row >= HALO && row < ROWS * WARPS - HALO;
  }

  __device__ long long quad(int r) const {
    return (static_cast<long long>(blockIdx.y) * level.rows + first_row + r) * level.columns + column;
  }

  __device__ long long cell(int r) const {
    return (static_cast<long long>(blockIdx.y) * level.ny + 2 * (first_row + r)) * level.nx + 2 * column;
  }

  __device__ bool in_pairs(const float* cells) const {
    return level.nx % 2 == 0 && reinterpret_cast<size_t>(cells) % sizeof(float2) == 0;
  }

  __device__ float4 load_cells(const float* cells, int r) const {
    const float *low = cells + cell(r), *high = low + level.nx;
    const bool right = 2 * column + 1 < level.nx, top = 2 * (first_row + r) + 1 < level.ny;
    if (in_pairs(cells)) {
      const float2 l = *reinterpret_cast<const float2*>(low);
      const float2 h = top ? *reinterpret_cast<const float2*>(high) : float2{};
      return {l.x, l.y, h.x, h.y};
    }
    return {low[0], right ? low[1] : 0, top ? high[0] : 0, top && right ? high[1] : 0};
  }

  __device__ void store_cells(float* cells, int r) const {
    float *low = cells + cell(r), *high = low + level.nx;
    const bool right = 2 * column + 1 < level.nx, top = 2 * (first_row + r) + 1 < level.ny;
    if (in_pairs(cells)) {
      *reinterpret_cast<float2*>(low) = {x[r].x, x[r].y};
      if (top) *reinterpret_cast<float2*>(high) = {x[r].z, x[r].w};
      return;
    }
    low[0] = x[r].x;
    if (right) low[1] = x[r].y;
    if (top) high[0] = x[r].z;
    if (top && right) high[1] = x[r].w;
  }

  // The first use of what was loaded, kept separate so that all loads are issued before any is waited for.
  __device__ void finish_loading() {
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      west[r] = {from_west(east[r].y), from_west(east[r].w)};
      const float4 d = inverse[r], v = b[r];  // an inactive cell's b may be NaN
      b[r] = {d.x ? v.x : 0, d.y ? v.y : 0, d.z ? v.z : 0, d.w ? v.w : 0};
    }
  }

  static __device__ float from_west(float value) { return __shfl_up_sync(ALL_LANES, value, 1); }
  static __device__ float from_east(float value) { return __shfl_down_sync(ALL_LANES, value, 1); }

  // Gives this strip's bottom and top values, and returns those just below and above it. The colours take
  // turns and have a buffer each, so one barrier a step is enough.
  __device__ float2 exchange(int colour, float bottom, float top) {
    edges[colour][0][warp][lane] = bottom;
    edges[colour][1][warp][lane] = top;
    __syncthreads();
    return {edges[colour][1][max(warp - 1, 0)][lane], edges[colour][0][min(warp + 1, WARPS - 1)][lane]};
  }

  // Calls use(r, sums) with the couplings times the black values, summed around the quad's two red cells.
  template <typename Use>
  __device__ void around_red(Use use) {
    const float2 neighbours = exchange(0, x[0].y, x[ROWS - 1].z);
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const float below = r ? north[r - 1].z * x[r - 1].z : south.x * neighbours.x;
      const float above = north[r].w * (r + 1 < ROWS ? x[r + 1].y : neighbours.y);
      use(r, {east[r].x * x[r].y + north[r].x * x[r].z + west[r].x * from_west(x[r].y) + below,
              east[r].z * x[r].z + north[r].y * x[r].y + east[r].w * from_east(x[r].z) + above});
    }
  }

  template <typename Use>
  __device__ void around_black(Use use) {
    const float2 neighbours = exchange(1, x[0].x, x[ROWS - 1].w);
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const float below = r ? north[r - 1].w * x[r - 1].w : south.y * neighbours.x;
      const float above = north[r].z * (r + 1 < ROWS ? x[r + 1].x : neighbours.y);
      use(r, {east[r].x * x[r].x + north[r].y * x[r].w + east[r].y * from_east(x[r].x) + below,
              east[r].z * x[r].w + north[r].x * x[r].x + west[r].y * from_west(x[r].w) + above});
    }
  }

  __device__ void relax_red() {
    around_red([&](int r, float2 sums) {
      x[r].x = (b[r].x + sums.x) * inverse[r].x;
      x[r].w = (b[r].w + sums.y) * inverse[r].w;
    });
  }

  __device__ void relax_black() {
    around_black([&](int r, float2 sums) {
      x[r].y = (b[r].y + sums.x) * inverse[r].y;
      x[r].z = (b[r].z + sums.y) * inverse[r].z;
    });
  }
};

// Two sweeps from x = 0, then the restricted residual.
template <int ROWS, int WARPS>
__global__ __launch_bounds__(WARP* WARPS) void descend(const Level level, const float* b) {
  __shared__ typename Strip<ROWS, WARPS>::Edges edges;
  Strip<ROWS, WARPS> s(level, edges, b);
  s.finish_loading();
#pragma unroll
  for (int r = 0; r < ROWS; ++r) s.x[r] = {s.b[r].x * s.inverse[r].x, 0, 0, s.b[r].w * s.inverse[r].w};
  s.relax_black();
  s.relax_red();
  s.relax_black();
  s.around_red([&](int r, float2 sums) {  // red now holds the last step's change
    s.x[r].x = (s.b[r].x + sums.x) * s.inverse[r].x - s.x[r].x;
    s.x[r].w = (s.b[r].w + sums.y) * s.inverse[r].w - s.x[r].w;
  });
  s.around_black([&](int r, float2 residuals) {
    if (!s.owned(r)) return;
    level.black[s.quad(r)] = {s.x[r].y, s.x[r].z};
    level.coarse_b[s.quad(r)] = residuals.x + residuals.y;
  });
}

// The coarse correction, then two sweeps.
template <int ROWS, int WARPS>
__global__ __launch_bounds__(WARP* WARPS) void ascend(const Level level, const float* b, float* x) {
  __shared__ typename Strip<ROWS, WARPS>::Edges edges;
  Strip<ROWS, WARPS> s(level, edges, b);
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const float2 black = s.inside(r) ? level.black[s.quad(r)] : float2{};
    const float correction = s.inside(r) ? level.coarse_x[s.quad(r)] : 0;
    s.x[r] = {0, black.x + 2 * correction, black.y + 2 * correction, 0};
  }
  s.finish_loading();
  s.relax_red();
  s.relax_black();
  s.relax_red();
  s.relax_black();
  s.relax_red();
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    if (s.owned(r)) s.store_cells(x, r);
  }
}

constexpr int FOLD_CELLS = 416;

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
    sources[n] = used ? cells[k] : -1;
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
