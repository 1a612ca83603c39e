// The Cholesky factorization in one launch, left-looking by tiles.
//
// A block of 256 threads keeps one 64 x 64 tile of the lower triangle in registers, 4 x 4 numbers per thread.
// It subtracts the product of each pair of tiles to its left as soon as that is published, then factors the
// tile or solves it against the diagonal one, four columns at a time. So later tiles are updated while
// earlier ones are factored. Shared memory holds two tiles (73 KiB in double). The dependency chain through
// the diagonal tiles bounds small matrices, and the L2 cache's bandwidth large ones.

constexpr int TILE = 64, THREADS = 256, PER_THREAD = 4;
constexpr int STAGES = 4, CHUNK = TILE / STAGES;  // a product's tiles arrive in chunks of columns
constexpr int PITCH = TILE + 4;  // spreads the four columns that a warp reads at once over the banks
constexpr int LINES = THREADS / TILE;

// One thread's 4 x 4 numbers of the tile, in the tensor cores' layout.
template <typename T>
struct Fragment {
  T at[PER_THREAD][PER_THREAD];

  __device__ static int group() { return threadIdx.x % WARP / 4; }
  __device__ static int warp_column() { return threadIdx.x / (2 * WARP) * 16; }
  __device__ static int row(int r) { return threadIdx.x / WARP % 2 * 32 + r / 2 * 16 + 2 * group() + r % 2; }
  __device__ static int column(int c) { return warp_column() + threadIdx.x % 4 * PER_THREAD + c; }

  // Adds the product of four columns of a with the transpose of four of b.
  __device__ void add_product(const T (*a)[PITCH], const T (*b)[PITCH]) {
#ifdef HAS_HOPPER_FEATURES
    if constexpr (sizeof(T) == 8) return add_by_tensor_cores(a, b);
#endif
    add_by_threads(a, b);
  }

#ifdef HAS_HOPPER_FEATURES
  __device__ void add_by_tensor_cores(const T (*a)[PITCH], const T (*b)[PITCH]) {
    const int k = threadIdx.x % 4;
    const double2 right = pair_at(&b[k][warp_column() + 2 * group()]);
#pragma unroll
    for (int r = 0; r < PER_THREAD; r += 2) {
      const double2 left = pair_at(&a[k][row(r)]);
      tensor_product(at[r][0], at[r][2], at[r + 1][0], at[r + 1][2], left.x, left.y, right.x);
      tensor_product(at[r][1], at[r][3], at[r + 1][1], at[r + 1][3], left.x, left.y, right.y);
    }
  }
#endif

  __device__ void add_by_threads(const T (*a)[PITCH], const T (*b)[PITCH]) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int r = 0; r < PER_THREAD; ++r) {
#pragma unroll
        for (int c = 0; c < PER_THREAD; ++c) at[r][c] = fused(a[k][row(r)], b[k][column(c)], at[r][c]);
      }
    }
  }
};

// The fragments hold the tile negated, so that products are added. `progress[i]` counts the finished tiles of
// row i. A thread copies a Unit at a time.
template <typename Unit, typename T>
__device__ inline void subtract_products(Fragment<T>& fragment, const T* factor, int n, int i, int j,
                                         const int* progress, T (*shared)[PITCH]) {
  constexpr int VECTOR = sizeof(Unit) / sizeof(T), LANES = TILE / VECTOR, STEP = THREADS / LANES;
  const int line = threadIdx.x / LANES, lane = threadIdx.x % LANES * VECTOR;
  const T* row_i = factor + line * n + min(i * TILE + lane, n - VECTOR);
  const T* row_j = factor + line * n + min(j * TILE + lane, n - VECTOR);
  const int offset = i == j ? 0 : CHUNK;
  for (int done = 0; done < j;) {
    const int ready = min(await_count(progress + i, done + 1, progress + j), j), end = ready * STAGES;
    const auto copy = [](T* target, const T* source) {
      copy_async(reinterpret_cast<Unit*>(target), reinterpret_cast<const Unit*>(source));
    };
    const auto fetch = [&](int chunk) {
      T(*stage)[PITCH] = shared + (chunk & (STAGES - 1)) * 2 * CHUNK + line;
      if (chunk < end) {
#pragma unroll
        for (int k = 0; k < CHUNK; k += STEP) {
          copy(&stage[k][lane], row_i + (chunk * CHUNK + k) * n);
          if (i != j) copy(&stage[CHUNK + k][lane], row_j + (chunk * CHUNK + k) * n);
        }
      }
      commit_copies();
    };
#pragma unroll
    for (int chunk = 0; chunk < STAGES - 1; ++chunk) fetch(done * STAGES + chunk);
#pragma unroll 1
    for (int chunk = done * STAGES; chunk < end; ++chunk) {
      await_copies<STAGES - 2>();
      __syncthreads();
      fetch(chunk + STAGES - 1);
      const T(*stage)[PITCH] = shared + (chunk & (STAGES - 1)) * 2 * CHUNK;
#pragma unroll
      for (int k = 0; k < CHUNK; k += 4) fragment.add_product(stage + k, stage + offset + k);
    }
    done = ready;
  }
}

// Factors a 4 x 4 block in place, and leaves the reciprocals on its diagonal.
template <bool SUBNORMALS, typename T>
__device__ inline void factor_corner(T (&corner)[4][4]) {
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    corner[c][c] = SUBNORMALS ? rsqrt(corner[c][c]) : reciprocal_sqrt(corner[c][c]);
#pragma unroll
    for (int r = c + 1; r < 4; ++r) {
      corner[r][c] = times(corner[r][c], corner[c][c]);
#pragma unroll
      for (int k = c + 1; k <= r; ++k)
        corner[r][k] = fused(negated(corner[r][c]), corner[k][c], corner[r][k]);
    }
  }
}

// Solves four columns of one row against the 4 x 4 corner at `first`. On the diagonal each thread factors that
// corner redundantly, which saves a barrier. Returns the last pivot's reciprocal.
template <bool DIAGONAL, bool SUBNORMALS, typename T>
__device__ inline T solve_row(const T (*raw)[PITCH], T (*shared)[PITCH], int first, int row) {
  T corner[4][4], x[4];
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    x[c] = negated(raw[c][row]);
#pragma unroll
    for (int r = c; r < 4; ++r)
      corner[r][c] = DIAGONAL ? negated(raw[c][first + r]) : shared[first + c][first + r];
  }
  if (DIAGONAL) factor_corner<SUBNORMALS>(corner);
#pragma unroll
  for (int c = 0; c < 4; ++c) {
#pragma unroll
    for (int k = 0; k < c; ++k) x[c] = fused(negated(x[k]), corner[c][k], x[c]);
    shared[TILE + first + c][row] = x[c] = times(x[c], corner[c][c]);
  }
  return corner[3][3];
}

// Factors the tile, or solves it against the diagonal tile in `shared`, and stores it. The first 64 threads
// take four columns of a row each.
template <bool DIAGONAL, typename T>
__device__ inline void finish_tile(Fragment<T>& fragment, T* factor, int n, int top, int left,
                                   T (*shared)[PITCH], Schedule* schedule, Report* report) {
  __shared__ alignas(16) T raw[4][PITCH];
  T(*solved)[PITCH] = shared + TILE;
  const int line = threadIdx.x / TILE, row = threadIdx.x % TILE, count = min(TILE, n - left);
#pragma unroll 1
  for (int first = 0; first < count; first += 4) {
    if (fragment.column(0) == first) {
#pragma unroll
      for (int r = 0; r < PER_THREAD; ++r) {
#pragma unroll
        for (int c = 0; c < PER_THREAD; ++c) raw[c][fragment.row(r)] = fragment.at[r][c];
      }
    }
    __syncthreads();
    if (line == 0) {
      // A subnormal pivot spoils every later one, so a single test finds it, off the dependency chain.
      const T last = solve_row<DIAGONAL, false>(raw, shared, first, row);
      if constexpr (DIAGONAL && sizeof(T) == 8) {
        if (__builtin_expect(!isfinite(last), 0)) solve_row<true, true>(raw, shared, first, row);
      }
    }
    __syncthreads();
    if (fragment.warp_column() + 16 > first + 4)
      fragment.add_product(solved + first, (DIAGONAL ? solved : shared) + first);
  }

  if (top + row < n) {
    T* target = factor + (left * n + top + row);
#pragma unroll
    for (int k = 0; k < TILE; k += LINES) {
      const int column = line + k;
      if (!DIAGONAL || column <= row) target[column * n] = solved[column][row];
    }
  }
  if (DIAGONAL && threadIdx.x < WARP) {  // a pivot that is not positive has left NaN in its place
    int failed = TILE;
    for (int k = threadIdx.x; k < count; k += WARP) failed = solved[k][k] > 0 ? failed : min(failed, k);
    failed = __reduce_min_sync(ALL_LANES, failed);
    if (failed < TILE && threadIdx.x == 0) report_pivot(schedule, report, left + failed);
  }
}

// The source's strides are in elements, and only its lower triangle is read. The factor is in Fortran order,
// and may be the source's memory in either order: a tile is then written only where no other block reads.
template <typename T>
__global__ void __launch_bounds__(THREADS, 2)
    cholesky(int n, Schedule* schedule, Report* report, const T* source, long long row_stride,
             long long column_stride, T* factor) {
  T(*shared)[PITCH] = dynamic_shared<T[PITCH]>();
  __shared__ int ticket;
  await_earlier_kernels();
  if (threadIdx.x == 0) ticket = take_ticket(schedule);
  __syncthreads();
  const int tiles = (n + TILE - 1) / TILE;
  int i = ticket, j = 0;  // tickets go down the columns of tiles
  while (i >= tiles) i -= tiles - ++j;
  const int top = i * TILE, left = j * TILE;

  Fragment<T> fragment;  // what lies past the matrix's end or above its diagonal is computed, but never used
  bool finite = true;
#pragma unroll
  for (int r = 0; r < PER_THREAD; ++r) {
#pragma unroll
    for (int c = 0; c < PER_THREAD; ++c) {
      const int row = top + fragment.row(r), column = left + fragment.column(c);
      const T value = row < n && column <= row ? source[row * row_stride + column * column_stride] : 0;
      finite &= isfinite(value);
      fragment.at[r][c] = negated(value);
    }
  }
  if (!finite) report->not_finite = 1;
  if ((n * sizeof(T) | reinterpret_cast<size_t>(factor)) % sizeof(uint4)) {
    subtract_products<T>(fragment, factor, n, i, j, schedule->progress, shared);
  } else {
    subtract_products<uint4>(fragment, factor, n, i, j, schedule->progress, shared);
  }

  if (i != j) {
    await_count(schedule->progress + j, j + 1);
    const int line = threadIdx.x / TILE, row = threadIdx.x % TILE;
    T values[TILE / LINES];
#pragma unroll
    for (int k = 0; k < TILE / LINES; ++k) {
      const int column = line + k * LINES;
      values[k] = row >= column ? __ldcg(factor + ((left + column) * n + left + row)) : 0;
    }
#pragma unroll
    for (int k = 0; k < TILE / LINES; ++k) shared[line + k * LINES][row] = values[k];
    if (row % LINES == line) shared[row][row] = reciprocal(shared[row][row]);
    __syncthreads();
  }

  const unsigned begun = nanoseconds();
  if (i == j) {
    finish_tile<true>(fragment, factor, n, top, left, shared, schedule, report);
  } else {
    finish_tile<false>(fragment, factor, n, top, left, shared, schedule, report);
  }
  publish(schedule->progress + i);
  if (i == j) count_panel(schedule, begun);
  if (threadIdx.x == 0) finish(schedule, report, tiles);
}
