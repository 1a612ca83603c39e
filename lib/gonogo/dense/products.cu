// Runs a whole program of triangular products (paths.py) in one cooperative launch, with a grid-wide barrier
// between its steps.
//
// A block takes a strip of 16 result rows and COLUMNS right-hand sides at a time. Its threads spread along
// the strip's sums, each holding a few rows of every column, and add up through shuffles and then shared
// memory (WARPS x COLUMNS x 16 numbers, at most 32 KiB). No sum crosses blocks, so results are bitwise
// reproducible. Each step reads its triangle once per COLUMNS right-hand sides. Memory bandwidth bounds it.

#include <cooperative_groups.h>

constexpr int STRIP = 16;
constexpr int MAX_STEPS = 6;
constexpr int INPUT = 0, NOTHING = -1;

struct Step {
  int lower, trans, unit, inverted, source, target, addend;
};

struct Program {
  int count, pivot_before, pivot_after;
  Step steps[MAX_STEPS];
};

// Sums `sum` over the lanes that differ in the bits from BIT up to END. While a lane holds several columns it
// hands half of them to its partner at each bit (a reduce-scatter), which takes a third of the shuffles.
// Returns the first column that it is left with, or a negative number if another lane holds the same.
template <int BIT, int END, int HELD, typename T, int ROWS, int COLUMNS>
__device__ inline int sum_over_lanes(T (&sum)[ROWS][COLUMNS]) {
  if constexpr (BIT == END) {
    return 0;
  } else {
    const bool high = threadIdx.x & BIT;
    constexpr int HALF = HELD / 2, KEPT = HALF ? HALF : 1;
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
#pragma unroll
      for (int c = 0; c < KEPT; ++c) {
        const T first = sum[r][c], second = sum[r][c + HALF];
        sum[r][c] = plus(high ? second : first, exchange(high ? first : second, BIT));
      }
    }
    return (!high ? 0 : HALF ? HALF : -COLUMNS) + sum_over_lanes<2 * BIT, END, KEPT>(sum);
  }
}

// This warp's share of a strip's sums. A unit diagonal is left out. Lanes run along the matrix's columns,
// which is along the sum if it is transposed and across the strip if not.
template <typename T, int COLUMNS, int WARPS, int UNROLL, bool TRANSPOSED>
__device__ inline void warp_sums(const T* __restrict__ matrix, int n, const Step& step, int top,
                                 const T* source, int valid_columns, T (&partial)[COLUMNS][STRIP]) {
  constexpr int ACROSS = !TRANSPOSED && COLUMNS == 1 ? STRIP : 4, ALONG = WARP / ACROSS,
                ROWS = STRIP / ACROSS;
  constexpr int DEPTH = UNROLL * 4 / ROWS, SPAN = WARPS * ALONG;
  const int across = TRANSPOSED ? threadIdx.x / ALONG : threadIdx.x % ACROSS;
  const int along = TRANSPOSED ? threadIdx.x % ALONG : threadIdx.x / ACROSS;
  const bool leftwards = step.lower != TRANSPOSED;

  int begin[ROWS];
  unsigned length[ROWS];
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const int row = top + across + r * ACROSS;
    begin[r] = leftwards ? 0 : row + step.unit;
    length[r] = row >= n ? 0 : (leftwards ? row + 1 : n - row) - step.unit;
  }

  T sum[ROWS][COLUMNS] = {};
  const int end = leftwards ? min(top + STRIP, n) : n;
#pragma unroll 1
  for (int first = (leftwards ? 0 : top) + threadIdx.y * ALONG + along; first < end; first += DEPTH * SPAN) {
    T a[DEPTH][ROWS];
#pragma unroll
    for (int d = 0; d < DEPTH; ++d) {
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        const unsigned k = first + d * SPAN, row = top + across + r * ACROSS;
        a[d][r] = k - begin[r] < length[r] ? matrix[TRANSPOSED ? row * n + k : k * n + row] : T{};
      }
    }
#pragma unroll
    for (int d = 0; d < DEPTH; ++d) {
      const int k = first + d * SPAN;
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) {
        T value = k < end && c < valid_columns ? source[c * n + k] : T{};
        if (TRANSPOSED && step.trans == ADJOINT) value = conjugate(value);
#pragma unroll
        for (int r = 0; r < ROWS; ++r) sum[r][c] = fused(a[d][r], value, sum[r][c]);
      }
    }
  }

  constexpr int BIT = TRANSPOSED ? 1 : ACROSS;
  const int column = sum_over_lanes<BIT, BIT * ALONG, COLUMNS>(sum);
  if (column < 0) return;
#pragma unroll
  for (int c = 0; c < (COLUMNS + ALONG - 1) / ALONG; ++c) {
#pragma unroll
    for (int r = 0; r < ROWS; ++r) partial[column + c][across + r * ACROSS] = sum[r][c];
  }
}

// Before Volta, each thread may get its own copy of a parameter that is indexed at run time.
#if __CUDA_ARCH__ >= 700
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif

// Slots are n x columns in Fortran order, as x is, and `scratch` holds all four. b's strides are in
// elements, and it is read just once unless `b_is_slot`. x is written last of all, so it may be b.
template <typename T, int COLUMNS, int WARPS, int UNROLL>
__global__ void __launch_bounds__(WARPS* WARP, 1)
    run_program(const GRID_CONSTANT Program program, const T* factor, const T* inverse,
                const int* positions, int n, const T* b, T* x, T* scratch, long long row_stride,
                long long column_stride, long long b_is_slot, long long columns) {
  __shared__ T partial[WARPS][COLUMNS][STRIP];
  const int thread = threadIdx.y * WARP + threadIdx.x, size = n * columns;
  const int first = blockIdx.x * WARPS * WARP + thread, stride = gridDim.x * WARPS * WARP;
  const auto slot = [=](int k) -> const T* { return k == INPUT && b_is_slot ? b : scratch + k * size; };

  if (!b_is_slot) {
    for (int i = first; i < size; i += stride) {
      const int row = i % n, column = i / n;
      scratch[program.pivot_before ? column * n + positions[row] : i] =
          b[row * row_stride + column * column_stride];
    }
    cooperative_groups::this_grid().sync();
  }

  const int groups = (columns + COLUMNS - 1) / COLUMNS, strips = (n + STRIP - 1) / STRIP;
  for (int s = 0; s < program.count; ++s) {
    const Step& step = program.steps[s];
    const T *matrix = step.inverted ? inverse : factor, *source = slot(step.source);
    const bool last = s + 1 == program.count && !program.pivot_after;
    T* target = last ? x : scratch + step.target * size;

    // The longest strips go first, and blocks take them in zigzag order, so that all get equal work.
    for (int round = 0;; ++round) {
      const int job = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
      if (job >= groups * strips) break;
      const int top =
          STRIP * (step.lower == (step.trans == PLAIN) ? strips - 1 - job / groups : job / groups);
      const int left = job % groups * COLUMNS, valid_columns = min(COLUMNS, static_cast<int>(columns) - left);
      if (round) __syncthreads();
      if (step.trans == PLAIN) {
        warp_sums<T, COLUMNS, WARPS, UNROLL, false>(matrix, n, step, top, source + left * n, valid_columns,
                                                    partial[threadIdx.y]);
      } else {
        warp_sums<T, COLUMNS, WARPS, UNROLL, true>(matrix, n, step, top, source + left * n, valid_columns,
                                                   partial[threadIdx.y]);
      }

      const int r = thread % STRIP, c = thread / STRIP, i = (left + c) * n + top + r;
      const bool in_range = c < valid_columns && top + r < n;
      const T diagonal = in_range && step.unit ? source[i] : T{};
      const T addend = in_range && step.addend != NOTHING ? slot(step.addend)[i] : T{};
      __syncthreads();
      if (!in_range) continue;
      T total = {};
#pragma unroll
      for (int w = 0; w < WARPS; ++w) total = plus(total, partial[w][c][r]);
      total = plus(step.trans == ADJOINT ? conjugate(total) : total, diagonal);
      target[i] = plus(addend, step.addend != NOTHING && !step.inverted ? negated(total) : total);
    }
    if (last) return;
    cooperative_groups::this_grid().sync();
  }

  const T* result = slot(program.steps[program.count - 1].target);
  for (int i = first; i < size; i += stride) x[i] = result[i - i % n + positions[i % n]];
}
