// Complex numbers, and the few operations that let one kernel serve real and complex matrices.

template <typename Real>
struct alignas(2 * sizeof(Real)) Complex {
  Real re, im;
};

template <typename R>
__device__ inline Complex<R> operator+(Complex<R> a, Complex<R> b) {
  return {a.re + b.re, a.im + b.im};
}
template <typename R>
__device__ inline Complex<R> operator-(Complex<R> a) {
  return {-a.re, -a.im};
}

// a * b + c
template <typename R>
__device__ inline R multiply_add(R a, R b, R c) {
  return a * b + c;
}
template <typename R>
__device__ inline Complex<R> multiply_add(Complex<R> a, Complex<R> b, Complex<R> c) {
  return {a.re * b.re + (c.re - a.im * b.im), a.re * b.im + (c.im + a.im * b.re)};
}

template <typename R>
__device__ inline R conjugate(R a) {
  return a;
}
template <typename R>
__device__ inline Complex<R> conjugate(Complex<R> a) {
  return {a.re, -a.im};
}

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = ~0u;

template <typename R>
__device__ inline R exchange(R a, int lane_bits) {
  return __shfl_xor_sync(ALL_LANES, a, lane_bits);
}
template <typename R>
__device__ inline Complex<R> exchange(Complex<R> a, int lane_bits) {
  return {exchange(a.re, lane_bits), exchange(a.im, lane_bits)};
}
