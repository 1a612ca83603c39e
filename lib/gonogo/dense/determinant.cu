// The sign and the logarithm of determinants, from factors that are stored by columns. A warp takes a matrix
// and its lanes spread over the rows, with no shared memory. The scattered reads of the pivots bound it.

// An LU factor has either LAPACK's `swaps` or the `steps` of stacks.cu, and Cholesky's has neither.
template <typename T>
__global__ void log_determinant(long long count, long long n, const T* factors, const int* swaps,
                                const short* steps, T* signs, Real<T>* logarithms) {
  const long long member = (blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x) / WARP;
  if (member >= count) return;
  T sign{1};
  double logarithm = 0;
  for (long long row = threadIdx.x % WARP; row < n; row += WARP) {
    const long long column = steps ? steps[member * n + row] / 2 : row;
    const bool flips = steps ? steps[member * n + row] % 2 : swaps && swaps[row] != row + 1;
    const Divisor<T> pivot(factors[(member * n + column) * n + row]);
    const Real<T> modulus = sqrt(squared_modulus(pivot.scaled));
    logarithm += log(double(modulus) / pivot.scale);
    const T phase = Divisor<T>(T{modulus}).quotient(pivot.scaled);
    sign = times(sign, flips ? negated(phase) : phase);
  }
  for (int bit = WARP / 2; bit; bit /= 2) {
    sign = times(sign, exchange(sign, bit)), logarithm += exchange(logarithm, bit);
  }
  const bool is_lu = swaps || steps;
  if (threadIdx.x % WARP == 0) {
    signs[member] = is_lu ? sign : T{1}, logarithms[member] = is_lu ? logarithm : 2 * logarithm;
  }
}
