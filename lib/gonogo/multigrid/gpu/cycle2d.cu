// A level of the 2D V-cycle: one kernel going down, and one going up.
//
// A quad is 2 x 2 cells, held as a float4 in the order south-west (red), south-east (black), north-west
// (black), north-east (red). IN_PAIRS, it is also one cell of the next level. A warp spans 32 quads, a thread
// holds ROWS quads above each other in registers, and a block is WARPS such strips. Neighbours to the side
// come by shuffle, and those above and below through 512 bytes of shared memory per warp. Each half sweep
// invalidates one more cell at the tile's edge, so the outer HALO quads are computed but not stored.
//
// Three facts keep the work small:
// - A repeated colour changes nothing, so two sweeps are red, black, red, black, red.
// - After the last red step the red residual is zero, and the black one is the couplings times that step's
//   change.
// - Going up, the first red step overwrites red, so only black is kept between the two kernels.
//
// Memory bandwidth bounds large levels (42 bytes per cell for both kernels), and launch latency small ones.

constexpr int HALO = 3;

template <int ROWS, int WARPS, bool IN_PAIRS>
struct Strip {
  using Edges = float[2][2][WARPS][WARP];  // [colour][bottom or top][warp][lane]

  const Level& level;
  Edges& edges;
  const int lane = threadIdx.x, warp = threadIdx.y;
  const int rows = level.padded[1] / 2, columns = level.padded[2] / 2, ny = level.stored[1],
            nx = level.stored[2];
  const int tiles_across = (columns + WARP - 2 * HALO - 1) / (WARP - 2 * HALO);
  // Tiles are numbered along x alone, since the other two grid axes end at 65535.
  const int tile_column = blockIdx.x % tiles_across * (WARP - 2 * HALO) - HALO + lane;
  const int first_row = blockIdx.x / tiles_across * (ROWS * WARPS - 2 * HALO) - HALO + warp * ROWS;
  const int column = IN_PAIRS ? tile_column : wrapped(tile_column, columns);
  long long parents[ROWS][2];  // of the two black cells
  float4 east[ROWS], north[ROWS], inverse[ROWS], b[ROWS], x[ROWS];
  float2 west[ROWS], south;  // couplings that belong to the quads beside and below

  __device__ Strip(const Level& level, Edges& edges, const float* rhs) : level(level), edges(edges) {
    const float4 zero = {};
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      east[r] = inside(r) ? load_quad(level.coupling[2], r) : zero;
      north[r] = inside(r) ? load_quad(level.coupling[1], r) : zero;
      inverse[r] = inside(r) ? load_quad(level.inverse, r) : zero;
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        parents[r][k] = IN_PAIRS ? quad(r)
                                 : level.coarse_at(blockIdx.y, 0, level.parents[1][2 * row(r) + k],
                                                   level.parents[2][2 * column + 1 - k]);
      }
    }
    south = inside(-1) ? __ldg(reinterpret_cast<const float2*>(level.coupling[1]) + pair(-1) + columns)
                       : float2{};
    await_earlier_kernels();
#pragma unroll
    for (int r = 0; r < ROWS; ++r) b[r] = inside(r) ? load_cells(rhs, r) : zero;
  }

  __device__ int row(int r) const { return IN_PAIRS ? first_row + r : wrapped(first_row + r, rows); }

  __device__ bool on_grid(int r) const {
    return tile_column >= 0 && tile_column < columns && first_row + r >= 0 && first_row + r < rows;
  }

  __device__ bool inside(int r) const { return !IN_PAIRS || on_grid(r); }

  __device__ bool owned(int r) const {
    const int height = warp * ROWS + r;
    return on_grid(r) && lane >= HALO && lane < WARP - HALO && height >= HALO && height < ROWS * WARPS - HALO;
  }

  __device__ long long quad(int r) const {
    return (static_cast<long long>(blockIdx.y) * rows + row(r)) * columns + column;
  }

  // The quad's lower two cells, in an array of pairs of cells.
  __device__ long long pair(int r) const { return 2 * quad(r) - column; }

  __device__ float4 load_quad(const float* cells, int r) const {
    const float2* pairs = reinterpret_cast<const float2*>(cells) + pair(r);
    const float2 low = __ldg(pairs), high = __ldg(pairs + columns);
    return {low.x, low.y, high.x, high.y};
  }

  __device__ long long cell(int r) const {
    return (static_cast<long long>(blockIdx.y) * ny + 2 * row(r)) * nx + 2 * column;
  }

  __device__ bool aligned(const float* cells) const {
    return nx % 2 == 0 && reinterpret_cast<size_t>(cells) % sizeof(float2) == 0;
  }

  __device__ float4 load_cells(const float* cells, int r) const {
    const float *low = cells + cell(r), *high = low + nx;
    const bool right = 2 * column + 1 < nx, top = 2 * row(r) + 1 < ny;
    if (aligned(cells)) {
      const float2 l = *reinterpret_cast<const float2*>(low);
      const float2 h = top ? *reinterpret_cast<const float2*>(high) : float2{};
      return {l.x, l.y, h.x, h.y};
    }
    return {low[0], right ? low[1] : 0, top ? high[0] : 0, top && right ? high[1] : 0};
  }

  __device__ void store_cells(float* cells, int r) const {
    float *low = cells + cell(r), *high = low + nx;
    const bool right = 2 * column + 1 < nx, top = 2 * row(r) + 1 < ny;
    if (aligned(cells)) {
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

// Two sweeps from x = 0, then the residual. IN_PAIRS, that is restricted too.
template <int ROWS, int WARPS, bool IN_PAIRS>
__global__ __launch_bounds__(WARP* WARPS) void descend(const Level level, const float* b) {
  __shared__ typename Strip<ROWS, WARPS, IN_PAIRS>::Edges edges;
  Strip<ROWS, WARPS, IN_PAIRS> s(level, edges, b);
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
    reinterpret_cast<float2*>(level.black)[s.quad(r)] = {s.x[r].y, s.x[r].z};
    if constexpr (IN_PAIRS) {
      level.coarse_b[s.quad(r)] = residuals.x + residuals.y;
    } else {
      level.residual[s.pair(r)] = residuals.x;
      level.residual[s.pair(r) + s.columns] = residuals.y;
    }
  });
}

// The coarse correction, then two sweeps.
template <int ROWS, int WARPS, bool IN_PAIRS>
__global__ __launch_bounds__(WARP* WARPS) void ascend(const Level level, const float* b, float* x) {
  __shared__ typename Strip<ROWS, WARPS, IN_PAIRS>::Edges edges;
  Strip<ROWS, WARPS, IN_PAIRS> s(level, edges, b);
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const float2 black = s.inside(r) ? reinterpret_cast<const float2*>(level.black)[s.quad(r)] : float2{};
    const float low = s.inside(r) ? level.coarse_x[s.parents[r][0]] : 0;
    const float high = s.inside(r) ? level.coarse_x[s.parents[r][1]] : 0;
    s.x[r] = {0, black.x + low, black.y + high, 0};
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
