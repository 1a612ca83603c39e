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

// Strides count elements. `offsets` is null, unless no one stride leads from member to member.
template <typename T>
struct Strided {
  const T* data;
  const long long* offsets;
  long long member_stride, row_stride, column_stride;

  __device__ long long start(long long m) const { return offsets ? offsets[m] : m * member_stride; }
};

// The host gets the first member that failed, and its 1-based pivot, which is 0 for NaN or infinity.
__device__ inline void report(unsigned long long* failure, long long member, int pivot) {
  const unsigned long long code = member << 16 | pivot;
  if (code < *failure) atomicMin(failure, code);
}

// Reads this thread's row from column `first` on, with zeros outside the matrix. Returns whether it is
// finite.
template <bool LOWER, typename Team, typename T>
__device__ inline bool read_panel(const Team& team, const Strided<T>& a, long long member, int n, int first,
                                  T (&x)[Team::WIDTH]) {
  constexpr int WIDTH = Team::WIDTH;
  const T* matrix = a.data + a.start(member);
  const auto at = [&](int i, int j) {
    return i < n && j < n && (!LOWER || j <= i) ? matrix[i * a.row_stride + j * a.column_stride] : T{};
  };
  if (Team::IS_BLOCK || llabs(a.row_stride) <= llabs(a.column_stride)) {
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) x[j] = at(team.row, first + j);
  } else if constexpr (!Team::IS_BLOCK) {  // the lanes read along the rows, and then transpose
    __shared__ T tiles[Team::THREADS / WIDTH][WIDTH][WIDTH + 1];
    auto& tile = tiles[threadIdx.x / WIDTH];
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) x[i] = at(i, team.row);
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) tile[i][team.row] = x[i];
    __syncwarp();
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) x[j] = tile[team.row][j];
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

// Substitutes with the factor that the lanes hold in `x`, and returns unknown number `step`.
template <typename Team, typename T>
__device__ inline T substitute_held(Team& team, const T (&x)[Team::WIDTH], int n, int step,
                                    const Divisor<T>& diagonal, T b) {
  T y[1] = {b};
#pragma unroll
  for (int k = 0; k < Team::WIDTH - 1; ++k) {
    if (k >= n) break;
    team.broadcast(y, 0, step == k);
    const T known = team.taken(y, 0);
    if (step > k) y[0] = fused(negated(x[k]), known, y[0]);
  }
#pragma unroll
  for (int k = Team::WIDTH - 1; k > 0; --k) {
    if (k >= n) continue;
    const T solved[1] = {diagonal.quotient(y[0])};
    team.broadcast(solved, 0, step == k);
    const T known = team.taken(solved, 0);
    if (step < k) y[0] = fused(negated(x[k]), known, y[0]);
  }
  return diagonal.quotient(y[0]);
}

// Factors the members from `begin` to `end`, with partial pivoting. Of equal candidates the first row wins.
// A row's entry in `steps` is twice its step, plus one if an odd number of later rows were pivots before it.
// If `factors` is null, teams of lanes instead solve for the columns of b, into the C-ordered `solutions`.
template <typename Team, typename T = typename Team::Value>
__global__ void __launch_bounds__(Team::THREADS)
    lu(long long begin, long long end, long long order, Strided<T> a, unsigned long long* failure, T* factors,
       short* steps, Strided<T> b, long long columns, T* solutions) {
  constexpr int WIDTH = Team::WIDTH;
  Team team;
  const int n = order, row = team.row;
  const long long member = min(begin + team.index, end - 1);  // spare lanes repeat the last member
  const bool writes = row < n && begin + team.index < end;
  T* const own = factors + (member * n * n + row);
  T x[WIDTH], diagonal{1};
  int step = NEVER, overtaken = 0;
  bool finite = true;

  for (int first = 0; first < (Team::IS_BLOCK ? n : 1); first += WIDTH) {
    finite &= read_panel<false>(team, a, member, n, first, x);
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
      const int pivot = team.row_of_largest(step == NEVER && row < n ? magnitude(x[k]) | CANDIDATE : Key(0));
      if (row == pivot) step = first + k, diagonal = x[k];
      overtaken += step == NEVER && row < pivot;
      team.broadcast(x, k, row == pivot);
      const T quotient = Divisor<T>(team.taken(x, k)).quotient(x[k]);
      const T multiplier = step == NEVER ? negated(quotient) : T{};
      if (step == NEVER) x[k] = quotient;
#pragma unroll
      for (int j = k + 1; j < WIDTH; ++j) x[j] = fused(multiplier, team.taken(x, j), x[j]);
    }
    if (factors && writes) write_panel(own, n, first, x);
  }
  // A zero pivot turns the rows that remain into NaN, so only the first one is reported.
  if (writes && !(finite && magnitude(diagonal))) report(failure, member, finite ? step + 1 : 0);
  if (factors) {
    if (writes) steps[member * n + row] = 2 * step + overtaken % 2;
  } else if constexpr (!Team::IS_BLOCK) {
    const Divisor<T> divisor(diagonal);
    const T* given = b.data + (b.start(member) + row * b.row_stride);
    for (long long c = 0; c < columns; ++c) {
      const T y = substitute_held(team, x, n, step, divisor, row < n ? given[c * b.column_stride] : T{});
      if (writes) solutions[(member * n + step) * columns + c] = y;
    }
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
    cholesky(long long begin, long long end, long long order, Strided<T> a, unsigned long long* failure,
             T* factors) {
  constexpr int WIDTH = Team::WIDTH;
  Team team;
  const int n = order, row = team.row;
  const long long member = min(begin + team.index, end - 1);
  const bool writes = row < n && begin + team.index < end;
  T* const own = factors + (member * n * n + row);
  T x[WIDTH];
  bool finite = true, positive = true;

  for (int first = 0; first < (Team::IS_BLOCK ? n : 1); first += WIDTH) {
    const bool unfinished = first <= row && row < n;
    finite &= read_panel<true>(team, a, member, n, first, x);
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
// null for Cholesky's factors, and `trans` is LAPACK's.
template <typename Team, int GROUP, typename T = typename Team::Value>
__global__ void __launch_bounds__(Team::THREADS)
    substitute(long long count, long long order, Strided<T> factors, const short* steps, long long trans,
               Strided<T> b, long long columns, T* solutions) {
  Team team;
  const int n = order, row = team.row;
  const long long groups = (columns + GROUP - 1) / GROUP, first = team.index % groups * GROUP;
  const long long member = min(team.index / groups, count - 1), start = factors.start(member);
  const bool present = row < n, is_lu = steps != nullptr, transposed = trans != PLAIN;
  const int step = !present ? NEVER : is_lu ? steps[start / n + row] / 2 : row;
  const T* factor = factors.data + start;
  const auto entry = [&](int column, int i, bool conjugated) {
    return conjugated ? conjugate(factor[column * n + i]) : factor[column * n + i];
  };
  const Divisor<T> diagonal(present ? entry(step, row, trans == ADJOINT) : T{1});

  T y[GROUP];
  const T* given = b.data + (b.start(member) + (transposed ? step : row) * b.row_stride);
#pragma unroll
  for (int c = 0; c < GROUP; ++c) {
    y[c] = present && first + c < columns ? given[(first + c) * b.column_stride] : T{};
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
