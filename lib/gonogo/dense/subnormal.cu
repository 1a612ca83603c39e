// Substitution that divides by the pivots, as the reference LAPACK does. It serves only an LU factor with a
// subnormal pivot, so it is plain: a block takes one right-hand side, its threads spread over the rows, and
// there is no shared memory. The two barriers for each column bound it.

constexpr int SUBNORMAL = 1, LOST = 2;

template <typename R>
__device__ inline bool is_tiny(Complex<R> a) {
  return is_tiny(a.re) && is_tiny(a.im);
}

// Smith's division, which squares nothing. The comparison is of a quotient, since a plain one would flush.
template <typename R>
__device__ inline Complex<R> divided(Complex<R> a, Complex<R> b) {
  if (fabs(divided(b.im, b.re)) > 1) a = {a.im, negated(a.re)}, b = {b.im, negated(b.re)};
  const R ratio = divided(b.im, b.re), size = fused(b.im, ratio, b.re);
  return {divided(fused(a.im, ratio, a.re), size), divided(fused(negated(a.re), ratio, a.im), size)};
}

// One block.
template <typename T>
__global__ void inspect(const T* factor, long long n, int* flag) {
  bool tiny = false, lost = false;
  for (long long k = threadIdx.x; k < n; k += blockDim.x) {
    const T pivot = factor[k * n + k];
    tiny |= is_tiny(pivot), lost |= !is_finite(pivot);
  }
  tiny = __syncthreads_or(tiny), lost = __syncthreads_or(lost);
  if (threadIdx.x == 0 && (tiny || lost)) *flag = lost ? LOST : SUBNORMAL;
}

template <typename T>
__device__ inline void interchange(T* x, const int* swaps, long long n, bool backward) {
  for (long long step = 0; step < n; ++step) {
    const long long k = backward ? n - 1 - step : step;
    const T value = x[k];
    x[k] = x[swaps[k] - 1], x[swaps[k] - 1] = value;
  }
}

// A forward sweep and a backward one: with L and then U, or transposed with U and then L.
template <typename T>
__global__ void substitute(const T* factor, const int* swaps, T* x, long long n, long long trans) {
  x += blockIdx.x * n;
  const auto at = [=](long long row, long long column) {
    const T value = trans == PLAIN ? factor[column * n + row] : factor[row * n + column];
    return trans == ADJOINT ? conjugate(value) : value;
  };
  if (threadIdx.x == 0 && trans == PLAIN) interchange(x, swaps, n, false);
  for (int backward = 0; backward < 2; ++backward) {
    for (long long step = 0; step < n; ++step) {
      const long long k = backward ? n - 1 - step : step;
      __syncthreads();
      if (threadIdx.x == 0 && backward == (trans == PLAIN)) x[k] = divided(x[k], at(k, k));
      __syncthreads();
      for (long long i = (backward ? 0 : k + 1) + threadIdx.x; i < (backward ? k : n); i += blockDim.x)
        x[i] = fused(negated(at(i, k)), x[k], x[i]);
    }
  }
  if (threadIdx.x == 0 && trans != PLAIN) interchange(x, swaps, n, true);
}
