// Arithmetic on real and Complex numbers, so that one kernel serves both. As in instructions.cuh, no
// operation flushes a subnormal number to zero.

constexpr int PLAIN = 0, ADJOINT = 2;  // LAPACK's `trans`, as paths.py numbers it

template <typename R>
__device__ inline R plus(R a, R b) {
  return fused(a, R(1), b);
}
template <typename R>
__device__ inline Complex<R> plus(Complex<R> a, Complex<R> b) {
  return {plus(a.re, b.re), plus(a.im, b.im)};
}
template <typename R>
__device__ inline Complex<R> negated(Complex<R> a) {
  return {negated(a.re), negated(a.im)};
}
template <typename R>
__device__ inline Complex<R> fused(Complex<R> a, Complex<R> b, Complex<R> c) {
  return {fused(a.re, b.re, fused(negated(a.im), b.im, c.re)), fused(a.re, b.im, fused(a.im, b.re, c.im))};
}

template <typename R>
__device__ inline R conjugate(R a) {
  return a;
}
template <typename R>
__device__ inline Complex<R> conjugate(Complex<R> a) {
  return {a.re, negated(a.im)};
}

template <typename R>
__device__ inline bool is_finite(R a) {
  return isfinite(a);
}
template <typename R>
__device__ inline bool is_finite(Complex<R> a) {
  return isfinite(a.re) && isfinite(a.im);
}

template <typename R>
__device__ inline R exchange(R a, int lane_bits) {
  return __shfl_xor_sync(ALL_LANES, a, lane_bits);
}
template <typename R>
__device__ inline Complex<R> exchange(Complex<R> a, int lane_bits) {
  return {exchange(a.re, lane_bits), exchange(a.im, lane_bits)};
}
