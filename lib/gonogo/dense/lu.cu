// The LU factorization with partial pivoting in one launch, left-looking by panels of 32 columns.
//
// A block, or for tall matrices a cluster of blocks, keeps one whole panel in registers, 32 x ROWS rows per
// warp, in the tensor cores' layout. It applies each earlier panel as soon as that is published, and then
// factors its own, eight columns at a time with one row per thread. So later panels are updated while one is
// factored. Rows never move: a thread tracks where LAPACK's interchanges would have put its own, and the last
// jobs gather them into that order. Shared memory holds the block's part of a panel of multipliers, and 44
// KiB at most beside it. The search for each pivot bounds it, until at some thousands of rows the reading of
// earlier panels does.

// A panel of four rows a thread fits the registers at half the width.
template <int ROWS>
constexpr int PANEL_WIDTH = ROWS > 2 ? 16 : 32;
// Panels more than this many columns back are loaded evict-first, so that recent ones, which every block
// waits for, stay in L2.
constexpr int RECENT = 512;
constexpr int PAD = 4;  // spreads the four rows or columns that a warp reads at once over the banks

template <typename T, int ROWS, bool CLUSTER>
struct Shared {
  static constexpr int WIDTH = PANEL_WIDTH<ROWS>;
  using Square = T[WIDTH][WIDTH + PAD];
  alignas(16) Square corner;         // an earlier panel's unit triangle
  alignas(16) Square pivot_rows[2];  // this panel's, which then become its rows of U, negated
  alignas(16) Square outgoing;
  uint4 acks[MAX_BLOCKS];
  Search<T, CLUSTER> search;
  MBarrier barriers[2];
  int ticket;
  int pivot_columns[MAX_WARPS][ROWS * WARP];  // of each row that has been a pivot
};

// `work` has the factor's values in the matrix's row order. `rows` has the row at each position.
template <typename T>
struct Arrays {
  int m, n, pitch;
  T* work;
  int *swaps, *rows;
  unsigned* places;
};

template <typename T, int ROWS, bool CLUSTER>
struct Panel {
  static constexpr int WIDTH = PANEL_WIDTH<ROWS>, GROUPS = WIDTH / GROUP;
  static constexpr int HEIGHT = ROWS * WARP, HELD = 4 * ROWS, VECTOR = sizeof(uint4) / sizeof(T);
  using Column = T[HEIGHT + PAD];

  const Arrays<T> arrays;
  Schedule* const schedule;  // progress[g] counts the blocks that have published group g of their panel
  Report* const report;
  Shared<T, ROWS, CLUSTER>& shared;
  Column* const multipliers;  // this warp's
  const int left, rank, ranks;
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
  const int top = (rank * warps + warp) * HEIGHT;
  // Bit i is set if this block stores rows 4i to 4i + 3 of a panel's U.
  const unsigned stored_row_groups = __ballot_sync(ALL_LANES, lane % ranks == rank);
  int round = 0, search_round = 0;
  // This thread's part of the panel. Once a row has been a pivot, what is computed for it is never used.
  T at[HELD][2 * GROUPS];

  __device__ int row(int r) const { return r / 2 * 16 + lane / 4 * 2 + r % 2; }
  __device__ int column(int c) const { return c / 2 * GROUP + lane % 4 * 2 + c % 2; }

  __device__ bool load(const T* source, long long row_stride, long long column_stride) {
    bool finite = true;
#pragma unroll
    for (int r = 0; r < HELD; ++r) {
#pragma unroll
      for (int c = 0; c < 2 * GROUPS; ++c) {
        const int i = top + row(r), j = left + column(c);
        at[r][c] = i < arrays.m && j < arrays.n ? source[i * row_stride + j * column_stride] : 0;
        finite &= isfinite(at[r][c]);
      }
    }
    for (int r = lane; r < HEIGHT; r += WARP) shared.pivot_columns[warp][r] = -WIDTH;
    __syncwarp();
    return finite;
  }

  // Each fetch commits one group of copies, wanted or not, so that counting groups tells which have arrived.
  template <int COUNT>
  __device__ void fetch_corner(int from, int pivot_row, bool wanted = true) {
    const int p = lane - from % WIDTH;
    for (int k = warp; wanted && k < p && p < COUNT; k += warps) {
      copy_async(&shared.corner[p][k], arrays.work + ((from + k) * arrays.pitch + pivot_row));
    }
    commit_copies();
  }

  __device__ void fetch_multipliers(int from, int first, bool wanted = true) {
    constexpr int LANES = HEIGHT / VECTOR < WARP ? HEIGHT / VECTOR : WARP;
#pragma unroll
    for (int part = 0; part < HEIGHT; part += LANES * VECTOR) {
      const int i = part + lane % LANES * VECTOR, k = first + lane / LANES;
      if (!wanted || top + i >= arrays.m) continue;
      const auto policy = cache_policy(from < left - RECENT);
      const T* source = arrays.work + ((from + k) * arrays.pitch + top + i);
#pragma unroll
      for (int step = 0; step < GROUP; step += WARP / LANES) {
        copy_async(reinterpret_cast<uint4*>(&multipliers[k + step][i]),
                   reinterpret_cast<const uint4*>(source + step * arrays.pitch), policy);
      }
    }
    commit_copies();
  }

  // Gives every block this panel's part of COUNT pivot rows. Lane from % WIDTH + p knows the row of
  // column from + p.
  template <int COUNT>
  __device__ auto& share_pivot_rows(int from, int pivot_row) {
    const int parity = round & 1;
    auto& rows = shared.pivot_rows[parity];
    const unsigned local_row = pivot_row - top, pivot_index = lane - from % WIDTH;
    if (local_row < HEIGHT && pivot_index < COUNT) shared.pivot_columns[warp][local_row] = from + pivot_index;
    __syncwarp();
    unsigned ordinals[HELD];
#pragma unroll
    for (int r = 0; r < HELD; ++r) ordinals[r] = shared.pivot_columns[warp][row(r)] - from;
#pragma unroll
    for (int r = 0; r < HELD; ++r) {
      if (const unsigned p = ordinals[r]; p < COUNT) {
#pragma unroll
        for (int c = 0; c < 2 * GROUPS; ++c) (CLUSTER ? shared.outgoing : rows)[p][column(c)] = at[r][c];
      }
    }
    __syncthreads();

    if (CLUSTER) {
      // A block with no row to send still sends an ack, which tells the others that it has finished the
      // previous round.
      MBarrier& barrier = shared.barriers[parity];
      if (threadIdx.x == 0) barrier.expect(COUNT * WIDTH * sizeof(T) + ranks * sizeof(uint4));
      if (threadIdx.x < ranks) barrier.send(uint4{}, shared.acks + rank, threadIdx.x);
      constexpr int PARTS = WIDTH / VECTOR;
      const bool here = pivot_index < COUNT && unsigned(pivot_row - rank * warps * HEIGHT) < warps * HEIGHT;
      const unsigned senders = __ballot_sync(ALL_LANES, here) >> from % WIDTH;
#pragma unroll 1
      for (unsigned i = threadIdx.x; i < COUNT * PARTS; i += blockDim.x) {
        const unsigned p = i / PARTS, part = i % PARTS;
        if (!(senders >> p & 1)) continue;
        const uint4 value = reinterpret_cast<const uint4*>(shared.outgoing[p])[part];
#pragma unroll 4
        for (int other = 0; other < ranks; ++other)
          barrier.send(value, reinterpret_cast<uint4*>(rows[p]) + part, other);
      }
      barrier.await(round >> 1);
    }
    ++round;
    return rows;
  }

  // Turns pivot rows into rows of U, four lanes per column, and stores them. With THIS_PANEL the unit
  // triangle is in the pivot rows' first columns. That leaves one warp idle, which publishes the group.
  template <int COUNT, bool THIS_PANEL = false>
  __device__ auto& solve_upper(int from, int pivot_row) {
    auto& rows = share_pivot_rows<COUNT>(from, pivot_row);
    if (THIS_PANEL && threadIdx.x == 0) increment_release(schedule->progress + from / GROUP % GROUPS);
    const auto& triangle = THIS_PANEL ? rows : shared.corner;
    const bool solves = warp < GROUPS && (!THIS_PANEL || warp > 0);
    const int start = THIS_PANEL ? from : left;  // the column that the registers begin with
    const int c = warp * GROUP + lane / 4, quarter = lane % 4;
    T x[COUNT / 4];
    if (solves) {
#pragma unroll
      for (int i = 0; i < COUNT / 4; ++i) x[i] = negated(rows[4 * i + quarter][c]);
#pragma unroll
      for (int k = 0; k < COUNT; k += 2) {
        // The loads come first and have no condition, which keeps them out of the chain of shuffles.
        decltype(pair_at(x)) pairs[COUNT / 4];
#pragma unroll
        for (int i = k / 4; i < COUNT / 4; ++i) pairs[i] = pair_at(&triangle[4 * i + quarter][k]);
        if (quarter <= k % 4) pairs[k / 4].x = 0;
        if (quarter <= k % 4 + 1) pairs[k / 4].y = 0;
        const T first = negated(__shfl_sync(ALL_LANES, x[k / 4], k % 4, 4));
#pragma unroll
        for (int i = k / 4; i < COUNT / 4; ++i) x[i] = fused(pairs[i].x, first, x[i]);
        const T second = negated(__shfl_sync(ALL_LANES, x[k / 4], k % 4 + 1, 4));
#pragma unroll
        for (int i = (k + 2) / 4; i < COUNT / 4; ++i) x[i] = fused(pairs[i].y, second, x[i]);
      }
#pragma unroll
      for (int i = 0; i < COUNT / 4; ++i) rows[4 * i + quarter][c] = x[i];
    }
    __syncthreads();
    if (solves) {
#pragma unroll
      for (int i = 0; i < COUNT / 4; ++i) {
        if (!(stored_row_groups >> i & 1)) continue;
        const int matrix_row = __shfl_sync(ALL_LANES, pivot_row, from % WIDTH + 4 * i + quarter);
        if (start + c < min(left + WIDTH, arrays.n))
          arrays.work[(start + c) * arrays.pitch + matrix_row] = negated(x[i]);
      }
    }
    return rows;
  }

  // Adds the product of eight columns of multipliers and eight rows of -U, to the groups from FIRST on.
  template <int FIRST>
  __device__ void add_product(const Column* lower, const T (*upper)[WIDTH + PAD]) {
#ifdef HAS_HOPPER_FEATURES
    if constexpr (sizeof(T) == 8) {
#pragma unroll
      for (int step = 0; step < GROUP; step += 4) {
        const int k = step + lane % 4;
#pragma unroll
        for (int r = 0; r < HELD; r += 2) {
          const double2 l = pair_at(&lower[k][row(r)]);
#pragma unroll
          for (int c = 2 * FIRST; c < 2 * GROUPS; c += 2) {
            const double u = upper[k][c / 2 * GROUP + lane / 4];
            tensor_product(at[r][c], at[r][c + 1], at[r + 1][c], at[r + 1][c + 1], l.x, l.y, u);
          }
        }
      }
    } else
#endif
    {
#pragma unroll 4
      for (int k = 0; k < GROUP; ++k) {
#pragma unroll
        for (int r = 0; r < HELD; r += 2) {
          const auto l = pair_at(&lower[k][row(r)]);
#pragma unroll
          for (int c = 2 * FIRST; c < 2 * GROUPS; c += 2) {
            const auto u = pair_at(&upper[k][column(c)]);
            at[r][c] = fused(l.x, u.x, at[r][c]), at[r][c + 1] = fused(l.x, u.y, at[r][c + 1]);
            at[r + 1][c] = fused(l.y, u.x, at[r + 1][c]),
                   at[r + 1][c + 1] = fused(l.y, u.y, at[r + 1][c + 1]);
          }
        }
      }
    }
  }

  // Waits until a group of the panel at `from` is published, and returns how many panels have published it.
  __device__ int await_group(int from, int group) const {
    return await_count(schedule->progress + group, (from / WIDTH + 1) * ranks) / ranks;
  }

  // Applies all but the last earlier panel. While one is applied the next is fetched, if it is known to be
  // published.
  __device__ void apply_earlier_panels() {
    int published = 0, pivot_row = 0;
#pragma unroll 1
    for (int from = 0; from < left - WIDTH; from += WIDTH) {
      if (from >= published) {
        published = min(await_group(from, GROUPS - 1) * WIDTH, left - WIDTH);
        pivot_row = __ldcg(arrays.rows + from + lane);
        fetch_corner<WIDTH>(from, pivot_row);
#pragma unroll 1
        for (int first = 0; first < WIDTH; first += GROUP) fetch_multipliers(from, first);
      }
      const bool ahead = from + WIDTH < published;
      const int next_row = ahead ? __ldcg(arrays.rows + from + WIDTH + lane) : 0;
      await_copies<GROUPS>();
      const auto& upper = solve_upper<WIDTH>(from, pivot_row);
      fetch_corner<WIDTH>(from + WIDTH, pivot_row = next_row, ahead);
#pragma unroll
      for (int first = 0; first < WIDTH; first += GROUP) {
        await_copies<GROUPS>();
        __syncwarp();
        add_product<0>(multipliers + first, upper + first);
        __syncwarp();
        fetch_multipliers(from + WIDTH, first, ahead);
      }
    }
  }

  // The previous panel is on the critical path, so it is applied group by group while it is being factored.
  // Only the last group's work is then left when it is done.
  __device__ void apply_last_panel() {
    const int from = left - WIDTH;
#pragma unroll 1
    for (int first = 0; first < WIDTH; first += GROUP) {
      await_group(from, first / GROUP);
      const int pivot_row = __ldcg(arrays.rows + from + first + lane % GROUP);
      fetch_multipliers(from, first);
      fetch_corner<GROUP>(from + first, pivot_row);
      await_copies<0>();
      add_product<0>(multipliers + first, solve_upper<GROUP>(from + first, pivot_row));
    }
    __syncwarp();
  }

  // Factors the eight columns from `start` in `group`, and stores them. Each update shifts the columns down
  // by one, so the pivot's is always the first and this stays a short loop.
  __device__ void factor_group(Column* group, int start, unsigned (&places)[ROWS], unsigned& pivot_place) {
    T a[ROWS][GROUP];
    bool open[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      open[r] = places[r] != NOWHERE;
#pragma unroll
      for (int c = 0; c < GROUP; ++c) a[r][c] = group[c][r * WARP + lane];
    }
    T* target = arrays.work + (start * arrays.pitch + top + lane);
    const unsigned end = min(start + GROUP, arrays.n);
#pragma unroll 2
    for (unsigned j = start; j < end; ++j, ++group, target += arrays.pitch) {
      Candidate<T> winner = shared.search.template find<false>(a, places, search_round++, rank, ranks);
      T quotients[ROWS];
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        // The correction makes the quotient exact where it can be, so that equal rows cancel exactly.
        const T rough = times(a[r][0], winner.inverse);
        quotients[r] = fused(fused(negated(rough), winner.row[0], a[r][0]), winner.inverse, rough);
      }
      // The reciprocal of an extreme pivot may have left the normal range.
      const bool extreme = (winner.key >> 24 & 127) - 2 >= 124;
      if (__builtin_expect(winner.key & TIED || extreme, 0)) {
        winner = shared.search.template find<true>(a, places, search_round++, rank, ranks);
        const T pivot = winner.row[0];
#pragma unroll
        for (int r = 0; r < ROWS; ++r) quotients[r] = divided(a[r][0], pivot);
        if (high_bits(pivot) == PRESENT && !low_bits(pivot) && threadIdx.x == 0)
          report_pivot(schedule, report, j);
        if (is_tiny(pivot) && threadIdx.x == 0) report->subnormal = 1;
      }
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        // A row that is done keeps its part of U.
        const bool done = places[r] == NOWHERE || places[r] == winner.place;
        const T finished = done ? a[r][0] : quotients[r], scale = done ? 0 : quotients[r];
#pragma unroll
        for (int k = 1; k < GROUP; ++k) a[r][k - 1] = fused(negated(scale), winner.row[k], a[r][k]);
        (*group)[r * WARP + lane] = finished;
        if (open[r]) target[r * WARP] = finished;
        if (places[r] >> 16 == j) places[r] = (winner.place & 0xffff0000) | (places[r] & 0xffff);
        if (done) places[r] = NOWHERE;
      }
      if (lane == j % WIDTH) pivot_place = winner.place;
    }
  }

  __device__ void factor() {
    unsigned places[ROWS], pivot_place = 0;
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const int i = top + r * WARP + lane;
      places[r] = i >= arrays.m ? NOWHERE : left ? __ldcg(arrays.places + i) : i << 16 | i;
    }
    const int end = min(left + WIDTH, arrays.n);
#pragma unroll 1
    for (int start = left;; start += GROUP) {
#pragma unroll
      for (int r = 0; r < HELD; ++r) {
        multipliers[column(0)][row(r)] = at[r][0], multipliers[column(1)][row(r)] = at[r][1];
      }
      __syncwarp();
      factor_group(multipliers, start, places, pivot_place);
      if (const int j = left + lane; top == 0 && j >= start && j < min(start + GROUP, end)) {
        arrays.swaps[j] = (pivot_place >> 16) + 1, arrays.rows[j] = pivot_place & 0xffff;
      }
      if (start + GROUP >= end) break;
      __syncwarp();
#pragma unroll
      for (int r = 0; r < HELD; ++r) {
        at[r][0] = multipliers[column(0)][row(r)], at[r][1] = multipliers[column(1)][row(r)];
      }
      add_product<1>(multipliers, solve_upper<GROUP, true>(start, pivot_place & 0xffff));
      __syncwarp();
#pragma unroll
      for (int r = 0; r < HELD; ++r) {
#pragma unroll
        for (int c = 2; c < 2 * GROUPS; ++c) at[r][c - 2] = at[r][c];
      }
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      if (const int i = top + r * WARP + lane; i < arrays.m) arrays.places[i] = places[r];
      if (end == arrays.n && places[r] != NOWHERE) arrays.rows[places[r] >> 16] = places[r] & 0xffff;
    }
  }

  __device__ void gather(T* factor, int stride) {
    const int m = arrays.m, n = arrays.n;
    const T* sources[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
      sources[r] = arrays.work + __ldcg(arrays.rows + min(top + r * WARP + lane, m - 1));
    T values[ROWS][WIDTH];
#pragma unroll
    for (int c = 0; c < WIDTH; ++c) {
#pragma unroll
      for (int r = 0; r < ROWS; ++r) values[r][c] = sources[r][min(left + c, n - 1) * arrays.pitch];
    }
#pragma unroll
    for (int c = 0; c < WIDTH; ++c) {
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        if (const int i = top + r * WARP + lane; i < m && left + c < n)
          factor[(left + c) * stride + i] = values[r][c];
      }
    }
  }
};

// The grid has two jobs for each panel: to factor it, and once all are factored, to gather it. A block has at
// least four warps. The matrix has m rows and n <= m columns, and strides are in elements. The factor is in
// Fortran order, and may be the source's memory. `work` has n columns, padded to a multiple of four.
// `indices` holds 3m numbers: LAPACK's interchanges from 0 on, and from m on the row at each position.
template <typename T, int ROWS, bool CLUSTER>
__global__ void __launch_bounds__(MAX_WARPS* WARP, 1)
    lu(int m, int n, int factor_stride, int cluster_size, Schedule* schedule, Report* report, const T* source,
       long long row_stride, long long column_stride, T* factor, T* work, int* indices) {
  using ThisPanel = Panel<T, ROWS, CLUSTER>;
  constexpr int WIDTH = ThisPanel::WIDTH, GROUPS = ThisPanel::GROUPS;
  __shared__ Shared<T, ROWS, CLUSTER> shared;
  const int ranks = CLUSTER ? cluster_size : 1, rank = blockIdx.x % ranks;
  await_earlier_kernels();
  if (threadIdx.x == 0 && rank == 0) shared.ticket = take_ticket(schedule);
  if (CLUSTER && threadIdx.x < 2)
    shared.barriers[threadIdx.x].open(), shared.search.barriers[threadIdx.x].open();
  CLUSTER ? cluster_barrier() : __syncthreads();
  const int job = CLUSTER ? *in_block(&shared.ticket, 0) : shared.ticket, panels = (n + WIDTH - 1) / WIDTH;
  if (CLUSTER) cluster_barrier();  // block 0 must not end before the others have read that

  unsigned* const places = reinterpret_cast<unsigned*>(indices) + 2 * m;
  const Arrays<T> arrays = {m, n, (m + 3) / 4 * 4, work, indices, indices + m, places};
  auto* multipliers = dynamic_shared<typename ThisPanel::Column>() + threadIdx.x / WARP * WIDTH;
  ThisPanel panel = {arrays, schedule, report, shared, multipliers, job % panels * WIDTH, rank, ranks};
  if (job < panels) {
    if (!panel.load(source, row_stride, column_stride)) report->not_finite = 1;
    panel.apply_earlier_panels();
    if (job > 0) panel.apply_last_panel();
    const unsigned begun = nanoseconds();
    panel.factor();
    publish(schedule->progress + GROUPS - 1);
    if (rank == 0) count_panel(schedule, begun);
  } else {
    panel.await_group(n - 1, GROUPS - 1);
    panel.gather(factor, factor_stride);
  }
  if (threadIdx.x == 0) finish(schedule, report, GROUPS);
}
