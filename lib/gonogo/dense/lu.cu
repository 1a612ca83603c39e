// The LU factorization with partial pivoting in one launch, left-looking by panels of 32 columns.
//
// A block, or for tall matrices a cluster of blocks, keeps one whole panel in registers, ROWS rows a thread.
// It applies each earlier panel as soon as that is published, then factors its own. So later panels are
// updated while one is factored. Rows never move: a thread tracks where LAPACK's interchanges would have put
// its own, and the last jobs gather them into that order. It needs 40 KiB of shared memory at most. The
// search for each pivot, which crosses the warp, the block and the cluster, bounds it until the updates'
// arithmetic does.

constexpr int WIDTH = 32, MOST_WARPS = 8, MOST_BLOCKS = 16;
constexpr int GROUP = 8;  // columns after which the panel narrows, and rows that are substituted together
constexpr int AHEAD = 4;  // columns of multipliers that are fetched while the last ones are used
constexpr unsigned NOWHERE = ~0u;

template <typename T>
struct alignas(16) Candidate {
  T row[WIDTH];  // from the pivot's column on
  T inverse;
  unsigned place;  // the row's position now, then its first, in 16 bits each
};

template <typename T>
struct Shared {
  alignas(16) T pivot_rows[2][WIDTH][WIDTH + 16 / sizeof(T)];
  alignas(16) T lower[WIDTH][WIDTH], upper[WIDTH][WIDTH + 16 / sizeof(T)];
  Candidate<T> of_warps[2][MOST_WARPS], of_blocks[2][MOST_BLOCKS];
  Mailbox mailboxes[2];
  int ticket;
};

// `work` has the factor's values in the matrix's row order. positions[row] and rows[position] undo each
// other.
template <typename T>
struct Arrays {
  int n;
  T* work;
  int *swaps, *positions, *rows;
};

// Magnitudes compare as their bits do, and NaN is then simply the largest.
__device__ inline unsigned long long magnitude(double a) { return __double_as_longlong(a) & ~0ull >> 1; }
__device__ inline unsigned long long magnitude(float a) {
  return (__float_as_uint(a) & ~0u >> 1) * (1ull << 32);
}

// The lane with the largest value, and among equals the first in LAPACK's order. The top words nearly always
// decide.
template <typename T>
__device__ inline int best_lane(T value, unsigned place) {
  const unsigned high = place == NOWHERE ? 0 : (magnitude(value) >> 32) + 1, low = magnitude(value);
  const unsigned highest = __reduce_max_sync(ALL_LANES, high);
  unsigned lanes = __ballot_sync(ALL_LANES, high == highest);
  if (lanes & (lanes - 1) && highest) {
    const bool tied = __reduce_max_sync(ALL_LANES, high == highest ? low : 0) == low && high == highest;
    lanes = __ballot_sync(ALL_LANES, __reduce_min_sync(ALL_LANES, tied ? place : NOWHERE) == place);
  }
  return 31 - __clz(lanes);
}

template <typename T>
__device__ inline const Candidate<T>& best_of(const Candidate<T>* candidates, int count) {
  const int lane = threadIdx.x % WARP;
  const Candidate<T>& mine = candidates[min(lane, count - 1)];
  return candidates[min(best_lane(mine.row[0], lane < count ? mine.place : NOWHERE), count - 1)];
}

template <typename T, int ROWS, bool CLUSTER>
struct Panel {
  T a[ROWS][WIDTH];
  int position[ROWS];  // negative past the matrix's end
  int left, rank, ranks;

  __device__ int row(int r) const { return (rank * ROWS + r) * blockDim.x + threadIdx.x; }

  // Solves for this panel's rows of U beside the earlier panel at column `from`, and leaves them in `upper`.
  __device__ void solve_upper(int from, const Arrays<T>& arrays, Shared<T>& shared) {
    const int n = arrays.n, lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
    const int pivot_row = __ldcg(arrays.rows + from + lane);
    auto& pivot_rows = CLUSTER ? shared.pivot_rows[from / WIDTH % 2] : shared.upper;
#pragma unroll
    for (int r = 0; r < ROWS; ++r) position[r] = row(r) < n ? __ldcg(arrays.positions + row(r)) : -1;
#pragma unroll 1
    for (int first = warp * GROUP; first < WIDTH; first += warps * GROUP) {
      T values[GROUP];
#pragma unroll
      for (int k = 0; k < GROUP; ++k) {
        values[k] = first + k < lane ? __ldcg(arrays.work + ((from + first + k) * n + pivot_row)) : 0;
      }
#pragma unroll
      for (int k = 0; k < GROUP; ++k) shared.lower[first + k][lane] = negated(values[k]);
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      if (const unsigned p = position[r] - from; p < WIDTH) {
#pragma unroll
        for (int c = 0; c < WIDTH; ++c) pivot_rows[p][c] = a[r][c];
      }
    }
    if (CLUSTER) {
      cluster_barrier();
      const int holder = pivot_row / (ROWS * blockDim.x);
#pragma unroll 1
      for (int first = warp * 4; first < WIDTH; first += warps * 4) {
        T values[4];
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          values[k] = *in_block(&pivot_rows[first + k][lane], __shfl_sync(ALL_LANES, holder, first + k));
        }
#pragma unroll
        for (int k = 0; k < 4; ++k) shared.upper[first + k][lane] = values[k];
      }
    }
    __syncthreads();

    if (warp == 0) {  // a lane substitutes in a column, a few rows at a time to spare registers
#pragma unroll 1
      for (int top = 0; top < WIDTH; top += GROUP) {
        T x[GROUP];
#pragma unroll
        for (int p = 0; p < GROUP; ++p) x[p] = shared.upper[top + p][lane];
#pragma unroll 4
        for (int k = 0; k < top; ++k) {
#pragma unroll
          for (int p = 0; p < GROUP; ++p) x[p] = fused(shared.lower[k][top + p], shared.upper[k][lane], x[p]);
        }
#pragma unroll
        for (int k = 0; k < GROUP; ++k) {
#pragma unroll
          for (int p = k + 1; p < GROUP; ++p) x[p] = fused(shared.lower[top + k][top + p], x[k], x[p]);
        }
#pragma unroll
        for (int p = 0; p < GROUP; ++p) shared.upper[top + p][lane] = x[p];
      }
    }
    __syncthreads();
#pragma unroll 1
    for (int c = rank * warps + warp; c < min(WIDTH, n - left); c += ranks * warps) {
      arrays.work[(left + c) * n + pivot_row] = shared.upper[lane][c];
    }
  }

  __device__ void apply_panel(int from, const Arrays<T>& arrays, Shared<T>& shared) {
    T next[ROWS][AHEAD];
    const auto fetch = [&](int first) {
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
#pragma unroll
        for (int k = 0; k < AHEAD; ++k) {
          next[r][k] =
              position[r] >= from ? __ldcg(arrays.work + ((from + first + k) * arrays.n + row(r))) : 0;
        }
      }
    };
    fetch(0);
    solve_upper(from, arrays, shared);

    // Rows that have been pivots are done, and what they compute from here on is never used.
#pragma unroll 1
    for (int first = 0; first < WIDTH; first += AHEAD) {
      T multipliers[ROWS][AHEAD];
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
#pragma unroll
        for (int k = 0; k < AHEAD; ++k) multipliers[r][k] = negated(next[r][k]);
      }
      if (first + AHEAD < WIDTH) fetch(first + AHEAD);
#pragma unroll
      for (int k = 0; k < AHEAD; ++k) {
#pragma unroll
        for (int c = 0; c < WIDTH; ++c) {
#pragma unroll
          for (int r = 0; r < ROWS; ++r)
            a[r][c] = fused(multipliers[r][k], shared.upper[first + k][c], a[r][c]);
        }
      }
    }
  }

  // Every warp offers its best row whole, so that one barrier serves both the search and the broadcast.
  template <int HELD>
  __device__ const Candidate<T>& find_pivot(int column, Shared<T>& shared) {
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP,
              turn = column & 1;
    T value = 0;
    unsigned place = NOWHERE;
    int best = 0;
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const unsigned own = position[r] << 16 | row(r);
      const auto size = magnitude(a[r][0]), to_beat = magnitude(value);
      if (position[r] >= column && (size > to_beat || (size == to_beat && own < place))) {
        value = a[r][0], place = own, best = r;
      }
    }
    const T inverse = reciprocal(value);
    if (best_lane(value, place) == lane) {
      Candidate<T>& offer = shared.of_warps[turn][warp];
      offer.inverse = inverse, offer.place = place;
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        if (r != best) continue;
#pragma unroll
        for (int c = 0; c < HELD; ++c) offer.row[c] = a[r][c];
      }
    }
    __syncthreads();
    const Candidate<T>& of_block = best_of(shared.of_warps[turn], warps);
    if (!CLUSTER) return of_block;

    // Two mailboxes are enough: no block can be two columns ahead, since it needs the others' offers in
    // between.
    Mailbox& mailbox = shared.mailboxes[turn];
    if (threadIdx.x == 0) mailbox.expect(ranks * sizeof(Candidate<T>));
    if (lane < sizeof(Candidate<T>) / 16) {
      const uint4 part = reinterpret_cast<const uint4*>(&of_block)[lane];
#pragma unroll 1
      for (int other = warp; other < ranks; other += warps) {
        mailbox.send(part, reinterpret_cast<uint4*>(&shared.of_blocks[turn][rank]) + lane, other);
      }
    }
    mailbox.await(column >> 1);
    return best_of(shared.of_blocks[turn], ranks);
  }

  // The update shifts the columns down by one, so the pivot's is always a[.][0] and this stays a short loop.
  template <int HELD = WIDTH>
  __device__ void factor(const Arrays<T>& arrays, Shared<T>& shared, Schedule* schedule, Report* report) {
    const int n = arrays.n, start = left + WIDTH - HELD;
#pragma unroll 1
    for (int column = start; column < min(start + GROUP, n); ++column) {
      const Candidate<T>& winner = find_pivot<HELD>(column, shared);
      const T pivot = winner.row[0], inverse = winner.inverse;
      const int from = winner.place >> 16, pivot_row = winner.place & 0xffff;
      const bool moderate =
          (magnitude(pivot) >> 56) - 2 < 124;  // else the reciprocal may leave the normal range

      T multipliers[ROWS];
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        // The correction makes the quotient exact where it can be, so that equal rows cancel exactly.
        const T rough = fused(a[r][0], inverse, T{});
        multipliers[r] = fused(fused(negated(rough), pivot, a[r][0]), inverse, rough);
      }
      if (!moderate) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r) multipliers[r] = divided(a[r][0], pivot);
        if (!magnitude(pivot) && threadIdx.x == 0) report_pivot(schedule, report, column);
      }
#pragma unroll
      for (int c = 1; c < HELD; ++c) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r) a[r][c - 1] = fused(negated(multipliers[r]), winner.row[c], a[r][c]);
      }
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        position[r] = position[r] == from ? column : position[r] == column ? from : position[r];
        if (position[r] > column) arrays.work[column * n + row(r)] = multipliers[r];
      }
      if (rank == 0 && column + threadIdx.x < min(left + WIDTH, n)) {
        arrays.work[(column + threadIdx.x) * n + pivot_row] = winner.row[threadIdx.x];
        if (threadIdx.x == 0) arrays.swaps[column] = from + 1, arrays.rows[column] = pivot_row;
      }
    }
    if constexpr (HELD > GROUP) factor<HELD - GROUP>(arrays, shared, schedule, report);
  }
};

// The grid has two jobs for each panel: to factor it, and once all are factored, to gather it. The source's
// steps are in elements. The factor is in Fortran order, and may be the source's memory. `indices` has room
// for 3n, and gets LAPACK's interchanges first.
template <typename T, int ROWS, bool CLUSTER>
__global__ void __launch_bounds__(MOST_WARPS* WARP, 1)
    lu(int n, int ranks, Schedule* schedule, Report* report, const T* source, long long row_step,
       long long column_step, T* factor, T* work, int* indices) {
  __shared__ Shared<T> shared;
  const Arrays<T> arrays = {n, work, indices, indices + n, indices + 2 * n};
  Panel<T, ROWS, CLUSTER> panel;
  panel.ranks = CLUSTER ? ranks : 1, panel.rank = blockIdx.x % panel.ranks;
  await_earlier_kernels();
  if (threadIdx.x == 0) {
    if (panel.rank == 0) shared.ticket = atomicAdd(&schedule->tickets, 1);
    if (CLUSTER) shared.mailboxes[0].open(), shared.mailboxes[1].open();
  }
  CLUSTER ? cluster_barrier() : __syncthreads();
  const int job = CLUSTER ? *in_block(&shared.ticket, 0) : shared.ticket, panels = (n + WIDTH - 1) / WIDTH;
  if (CLUSTER) cluster_barrier();  // block 0 must not end before the others have read that
  const int left = panel.left = job % panels * WIDTH;

  if (job < panels) {
    bool finite = true;
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const int row = panel.row(r);
      panel.position[r] = row < n ? row : -1;
#pragma unroll
      for (int c = 0; c < WIDTH; ++c) {
        panel.a[r][c] = row < n && left + c < n ? source[row * row_step + (left + c) * column_step] : 0;
        finite &= isfinite(panel.a[r][c]);
      }
    }
    if (!finite) report->not_finite = 1;
    for (int earlier = 0, published = 0; earlier < job; ++earlier) {
      if (published <= earlier) {
        published = await_count(schedule->progress, (earlier + 1) * panel.ranks) / panel.ranks;
      } else if (!CLUSTER) {
        __syncthreads();  // `upper` is still being read
      }
      panel.apply_panel(earlier * WIDTH, arrays, shared);
    }
    panel.factor(arrays, shared, schedule, report);
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      if (panel.position[r] >= left) arrays.positions[panel.row(r)] = panel.position[r];
    }
    publish(schedule->progress);
  } else {
    await_count(schedule->progress, panels * panel.ranks);
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const int row = panel.row(r), first = row < n ? __ldcg(arrays.rows + row) : 0;
#pragma unroll
      for (int c = 0; c < WIDTH; ++c)
        panel.a[r][c] = left + c < n ? __ldcg(work + ((left + c) * n + first)) : 0;
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
#pragma unroll
      for (int c = 0; c < WIDTH; ++c) {
        if (panel.row(r) < n && left + c < n) factor[(left + c) * n + panel.row(r)] = panel.a[r][c];
      }
    }
  }
  if (threadIdx.x == 0) finish(schedule, 1);
}
