// Puts a square matrix in Fortran order, and looks for NaN and infinity on the way.
//
// Block (i, j) with i >= j owns the 32 x 32 tile at (i, j) and its mirror at (j, i). It reads both into
// shared memory (two padded tiles, at most 33 KiB) before it writes either, so source and target may be
// one buffer. A warp runs along the source's faster axis to read and down a column to write. Memory
// bandwidth bounds it.

constexpr int TILE = 32;
constexpr int WARPS = 8;

// A matrix element as 1 or 2 real numbers. The kernel only moves them and checks each.
template <typename Real, int PARTS>
struct alignas(sizeof(Real) * PARTS) Element {
  Real part[PARTS];
};

// Strides are in elements. With `lower_only`, what lies above the diagonal is neither read nor written.
template <typename Real, int PARTS>
__global__ void to_columns(const Element<Real, PARTS>* source, long long row_stride, long long column_stride,
                           Element<Real, PARTS>* target, long long n, bool lower_only, int* not_finite) {
  if (blockIdx.x < blockIdx.y) return;
  __shared__ Element<Real, PARTS> tiles[2][TILE][TILE + 1];
  const long long corner[2] = {blockIdx.x * TILE, blockIdx.y * TILE};
  const int count = lower_only || blockIdx.x == blockIdx.y ? 1 : 2;
  const auto wanted = [=](long long row, long long column) {
    return row < n && column < n && (row >= column || !lower_only);
  };

  const bool along_rows = llabs(column_stride) < llabs(row_stride);
  bool finite = true;
#pragma unroll
  for (int t = 0; t < 2; ++t) {
#pragma unroll
    for (int pass = 0; pass < TILE / WARPS; ++pass) {
      const int k = pass * WARPS + threadIdx.y;
      const int r = along_rows ? k : threadIdx.x, c = along_rows ? threadIdx.x : k;
      const long long row = corner[t] + r, column = corner[1 - t] + c;
      if (t >= count || !wanted(row, column)) continue;
      const Element<Real, PARTS> value = source[row * row_stride + column * column_stride];
      for (int p = 0; p < PARTS; ++p) finite &= isfinite(value.part[p]);
      tiles[t][c][r] = value;
    }
  }
  if (!finite) *not_finite = 1;
  if (source == target && row_stride == 1) return;

  __syncthreads();
#pragma unroll
  for (int t = 0; t < 2; ++t) {
    for (int c = threadIdx.y; c < TILE; c += WARPS) {
      const long long row = corner[t] + threadIdx.x, column = corner[1 - t] + c;
      if (t < count && wanted(row, column)) target[column * n + row] = tiles[t][c][threadIdx.x];
    }
  }
}
