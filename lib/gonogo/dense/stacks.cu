// LU, Cholesky and substitution for stacks of matrices. A team (teams.cuh) takes a member, and each of its
// threads holds WIDTH columns of one row in registers. A block works left-looking: it reads a panel of WIDTH
// columns, applies the earlier columns to it, and factors it.
//
// Rows are never interchanged. A factor is stored by columns with its rows in their original order, and LU
// notes the step at which each row was the pivot. So a thread reads back only what it wrote itself.
//
// Teams of lanes need a tile of WIDTH + 1 values a thread in shared memory, and a block under 1 KB. Each
// multiply-add takes one operand from a shuffle or from shared memory, which bounds all but the smallest
// orders. Those are bound by memory bandwidth.

constexpr int NEVER = 1 << 14;  // the step of a row that has not been a pivot
constexpr int AHEAD = 8;        // the earlier columns that a thread loads at once

// Strides count bytes.
struct Strides {
  long long member, row, column;
};

// What all calls with operands of one shape have in common. `trans` is LAPACK's.
struct Problem {
  long long order, columns, trans;
  Strides a, b;
};

// `offsets` is null, unless no one stride leads from member to member.
__device__ inline long long start_of(long long member, const Strides& strides, const long long* offsets) {
  return offsets ? offsets[member] : member * strides.member;
}

template <typename T>
__device__ inline const T* advanced(const T* pointer, long long bytes) {
  return reinterpret_cast<const T*>(reinterpret_cast<const char*>(pointer) + bytes);
}

// The host gets the first member that failed, and its 1-based pivot, which is 0 for NaN or infinity.
__device__ inline void report(unsigned long long* failure, long long member, int pivot) {
  const unsigned long long code = member << 16 | pivot;
  if (code < *failure) atomicMin(failure, code);
}

// Reads this thread's row from column `first` on, with zeros outside the matrix. Returns whether it is
// finite.
template <bool LOWER, typename Team, typename T>
__device__ inline bool read_panel(const Team& team, const T* matrix, const Strides& strides, int n, int first,
                                  T (&x)[Team::WIDTH]) {
  constexpr int WIDTH = Team::WIDTH;
  const int row = team.row, count = row < n ? n : 0;
  const auto read = [&](const T* next, long long stride, int begin, int end) {
#pragma unroll
    for (int j = 0; j < WIDTH; ++j, next = advanced(next, stride)) x[j] = begin <= j && j < end ? *next : T{};
  };
  if (Team::IS_BLOCK || llabs(strides.row) <= llabs(strides.column)) {
    const int end = LOWER ? min(count, row + 1) : count;
    read(advanced(matrix, row * strides.row + first * strides.column), strides.column, 0, end - first);
  } else if constexpr (!Team::IS_BLOCK) {  // the lanes read along the rows, and then transpose
    __shared__ T tiles[Team::THREADS / WIDTH][WIDTH][WIDTH + 1];
    auto& tile = tiles[threadIdx.x / WIDTH];
    read(advanced(matrix, row * strides.column), strides.row, LOWER ? row : 0, count);
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) tile[i][row] = x[i];
    __syncwarp();
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) x[j] = tile[row][j];
  }
  bool finite = true;
#pragma unroll
  for (int j = 0; j < WIDTH; ++j) finite &= is_finite(x[j]);
  return finite;
}

// `own` is the first element of this thread's row in the factor.
template <int WIDTH, typename T>
__device__ inline void write_panel(T* own, int n, int first, const T (&x)[WIDTH]) {
#pragma unroll
  for (int j = 0; j < WIDTH; ++j) {
    if (first + j < n) own[(first + j) * n] = x[j];
  }
}

// Calls apply(k, value) for each of this row's values in the factor's columns before `first`.
template <typename T, typename Apply>
__device__ inline void for_earlier_columns(const T* own, bool wanted, int n, int first, Apply apply) {
  for (int k = 0; k < first; k += AHEAD) {
    T values[AHEAD];
#pragma unroll
    for (int u = 0; u < AHEAD; ++u) values[u] = wanted ? own[(k + u) * n] : T{};
#pragma unroll
    for (int u = 0; u < AHEAD; ++u) apply(k + u, values[u]);
  }
}

// Substitutes with the factor that the lanes hold in `x`, and returns unknown number `step`. `pivots` has a
// byte for each step's row.
template <typename Team, typename T>
__device__ inline T substitute_held(const T (&x)[Team::WIDTH], const unsigned (&pivots)[Team::WIDTH / 4],
                                    int n, int step, const Divisor<T>& diagonal, T y) {
  const auto from_pivot = [&](T value, int k) {
    return shuffle(value, pivots[k / 4] >> k % 4 * 8, Team::WIDTH);
  };
#pragma unroll
  for (int k = 0; k < Team::WIDTH - 1; ++k) {
    if (k >= n) break;
    if (const T known = from_pivot(y, k); step > k) y = fused(negated(x[k]), known, y);
  }
#pragma unroll
  for (int k = Team::WIDTH - 1; k > 0; --k) {
    if (k >= n) continue;
    if (const T known = from_pivot(diagonal.quotient(y), k); step < k) y = fused(negated(x[k]), known, y);
  }
  return diagonal.quotient(y);
}

// Factors the members from `begin` to `end`, with partial pivoting. Of equal candidates the first row wins.
// A row's entry in `steps` is twice its step, plus one if an odd number of later rows were pivots before it.
// With SOLVES, teams of lanes store no factor, and `result` gets the C-ordered solutions for b instead.
template <typename Team, bool SOLVES, typename T = typename Team::Value>
__global__ void __launch_bounds__(Team::THREADS)
    lu(Problem problem, long long begin, long long end, unsigned long long* failure, const T* a,
       const long long* a_offsets, T* result, short* steps, const T* b, const long long* b_offsets) {
  constexpr int WIDTH = Team::WIDTH;
  Team team;
  const int n = problem.order, row = team.row;
  const long long member = min(begin + team.index, end - 1);  // spare lanes repeat the last member
  const bool writes = row < n && begin + team.index < end;
  await_earlier_kernels();
  const T* matrix = advanced(a, start_of(member, problem.a, a_offsets));
  const T* given =
      SOLVES ? advanced(b, start_of(member, problem.b, b_offsets) + row * problem.b.row) : nullptr;
  T* const own = result + (member * n * n + row);
  T x[WIDTH], diagonal{1}, side = SOLVES && row < n ? *given : T{};
  int step = row < n ? NEVER : -1, overtaken = 0;
  unsigned pivots[WIDTH / 4] = {};
  bool finite = true;

  for (int first = 0; first < (Team::IS_BLOCK ? n : 1); first += WIDTH) {
    finite &= read_panel<false>(team, matrix, problem.a, n, first, x);
    for_earlier_columns(own, row < n, n, first, [&](int k, T value) {
      team.broadcast(x, 0, step == k);
      const T multiplier = step > k ? negated(value) : T{};
#pragma unroll
      for (int j = 0; j < WIDTH; ++j) x[j] = fused(multiplier, team.taken(x, j), x[j]);
    });
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) {
      if (first + k >= n) break;
      using Key = decltype(magnitude(x[k]));
      constexpr Key CANDIDATE = ~(~Key(0) >> 1);
      const int pivot = team.row_of_largest(step == NEVER ? magnitude(x[k]) | CANDIDATE : Key(0));
      if (row == pivot) step = first + k, diagonal = x[k];
      overtaken += step == NEVER && row < pivot;
      pivots[k / 4] += pivot << k % 4 * 8;
      team.broadcast_from(x, k, pivot);
      const T quotient = Divisor<T>(team.taken(x, k)).quotient(x[k]);
      const T multiplier = step == NEVER ? negated(quotient) : T{};
      if (step == NEVER) x[k] = quotient;
#pragma unroll
      for (int j = k + 1; j < WIDTH; ++j) x[j] = fused(multiplier, team.taken(x, j), x[j]);
    }
    if (!SOLVES && writes) write_panel(own, n, first, x);
  }
  // A zero pivot turns the rows that remain into NaN, so only the first one is reported.
  if (writes && !(finite && magnitude(diagonal))) report(failure, member, finite ? step + 1 : 0);
  if constexpr (SOLVES) {
    const Divisor<T> divisor(diagonal);
    T* solution = result + (member * n + step) * problem.columns;
#pragma unroll 1
    for (long long c = 1;; ++c, ++solution) {
      const T y = substitute_held<Team>(x, pivots, n, step, divisor, side);
      if (writes) *solution = y;
      if (c == problem.columns) break;
      if (row < n) side = *advanced(given, c * problem.b.column);
    }
  } else if (writes) {
    steps[member * n + row] = 2 * step + overtaken % 2;
  }
}

__device__ inline bool is_positive(float a) { return __float_as_int(a) > 0 && is_finite(a); }
__device__ inline bool is_positive(double a) { return __double_as_longlong(a) > 0 && is_finite(a); }
__device__ inline float inverse_root(float a) { return reciprocal_sqrt(a); }
__device__ inline double inverse_root(double a) { return rsqrt(a); }  // it takes subnormal numbers too

// Reads the lower triangles, and writes zeros above the factors' diagonals. A column is exchanged before it
// is scaled, so that one exchange serves for both the pivot and the update.
template <typename Team, typename T = typename Team::Value>
__global__ void __launch_bounds__(Team::THREADS)
    cholesky(Problem problem, long long begin, long long end, unsigned long long* failure, const T* a,
             const long long* a_offsets, T* factors) {
  constexpr int WIDTH = Team::WIDTH;
  Team team;
  const int n = problem.order, row = team.row;
  const long long member = min(begin + team.index, end - 1);
  const bool writes = row < n && begin + team.index < end;
  await_earlier_kernels();
  const T* matrix = advanced(a, start_of(member, problem.a, a_offsets));
  T* const own = factors + (member * n * n + row);
  T x[WIDTH];
  bool finite = true, positive = true;

  for (int first = 0; first < (Team::IS_BLOCK ? n : 1); first += WIDTH) {
    const bool unfinished = first <= row && row < n;
    finite &= read_panel<true>(team, matrix, problem.a, n, first, x);
    for_earlier_columns(own, unfinished, n, first, [&](int, T value) {
      const T* column = team.gather(conjugate(value), first);
      if (!unfinished) return;
#pragma unroll
      for (int j = 0; j < WIDTH; ++j) x[j] = fused(negated(value), column[j], x[j]);
    });
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) {
      if (first + k >= n) break;
      const T* column = team.gather(conjugate(x[k]), first);
      if (Team::IS_BLOCK && !unfinished) continue;
      const Real<T> pivot = real_part(column[k]);
      if (row == first + k) positive = is_positive(pivot), x[k] = T{pivot};
      const T multiplier = negated(Divisor<T>(T{pivot}).quotient(x[k]));
#pragma unroll
      for (int j = k + 1; j < WIDTH; ++j) x[j] = fused(multiplier, column[j], x[j]);
      x[k] = row >= first + k ? times(x[k], inverse_root(pivot)) : T{};
    }
    if (writes) write_panel(own, n, first, x);
  }
  if (writes && !(finite && positive)) report(failure, member, finite ? row + 1 : 0);
}

// Solves for `count` members, into the C-ordered `solutions`. A team takes GROUP columns of one. `steps` is
// null for Cholesky's factors.
template <typename Team, int GROUP, typename T = typename Team::Value>
__global__ void __launch_bounds__(Team::THREADS)
    substitute(Problem problem, long long count, const T* factors, const long long* offsets,
               const short* steps, const T* b, const long long* b_offsets, T* solutions) {
  Team team;
  await_earlier_kernels();
  const int n = problem.order, trans = problem.trans, row = team.row;
  const long long columns = problem.columns, groups = (columns + GROUP - 1) / GROUP,
                  first = team.index % groups * GROUP;
  const long long member = min(team.index / groups, count - 1);
  const long long start = start_of(member, problem.a, offsets) / sizeof(T);
  const bool present = row < n, is_lu = steps != nullptr, transposed = trans != PLAIN;
  const int step = !present ? NEVER : is_lu ? steps[start / n + row] / 2 : row;
  const T* factor = factors + start;
  const auto entry = [&](int column, int i, bool conjugated) {
    return conjugated ? conjugate(factor[column * n + i]) : factor[column * n + i];
  };
  const Divisor<T> diagonal(present ? entry(step, row, trans == ADJOINT) : T{1});

  T y[GROUP];
  const T* given =
      advanced(b, start_of(member, problem.b, b_offsets) + (transposed ? step : row) * problem.b.row);
#pragma unroll
  for (int c = 0; c < GROUP; ++c) {
    y[c] = present && first + c < columns ? *advanced(given, (first + c) * problem.b.column) : T{};
  }
  for (int backward = 0; backward < 2; ++backward) {
    const bool divides = !is_lu || backward != transposed;
    const bool across = is_lu ? transposed : backward, conjugated = is_lu ? trans == ADJOINT : backward;
    for (int done = 0; done < n; ++done) {
      const int k = backward ? n - 1 - done : done;
      const bool waits = present && (backward ? step < k : step > k);
      T value = waits && !across ? entry(k, row, false) : T{};
      if (divides && step == k) {
#pragma unroll
        for (int c = 0; c < GROUP; ++c) y[c] = diagonal.quotient(y[c]);
      }
      team.broadcast(y, 0, step == k);
      if (waits && across) value = entry(step, team.source, conjugated);
#pragma unroll
      for (int c = 0; c < GROUP; ++c) {
        const T known = team.taken(y, c);
        if (waits) y[c] = fused(negated(value), known, y[c]);
      }
    }
  }
  if (!present || team.index >= count * groups) return;
  T* solution = solutions + ((member * n + (transposed ? row : step)) * columns + first);
#pragma unroll
  for (int c = 0; c < GROUP; ++c) {
    if (first + c < columns) solution[c] = y[c];
  }
}
