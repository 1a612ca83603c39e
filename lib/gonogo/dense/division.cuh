// Magnitudes and quotients of real and Complex numbers, over the whole range of their type.

template <typename T>
struct RealPart {
  using Type = T;
};
template <typename R>
struct RealPart<Complex<R>> {
  using Type = R;
};
template <typename T>
using Real = typename RealPart<T>::Type;

template <typename R>
__device__ inline R real_part(R a) {
  return a;
}
template <typename R>
__device__ inline R real_part(Complex<R> a) {
  return a.re;
}
template <typename R>
__device__ inline Complex<R> times(Complex<R> a, R b) {
  return {times(a.re, b), times(a.im, b)};
}
template <typename R>
__device__ inline Complex<R> times(Complex<R> a, Complex<R> b) {
  return fused(a, b, Complex<R>{});
}
template <typename T>
__device__ inline Real<T> squared_modulus(T a) {
  return real_part(times(a, conjugate(a)));
}
template <typename R>
__device__ inline Complex<R> reciprocal(Complex<R> a) {
  return times(conjugate(a), reciprocal(squared_modulus(a)));
}

// The bits of the absolute value, or of a complex number's larger part. They compare as the values do, with
// NaN the largest, and no subnormal number is flushed.
__device__ inline unsigned magnitude(float a) { return __float_as_uint(a) & (~0u >> 1); }
__device__ inline unsigned long long magnitude(double a) { return __double_as_longlong(a) & (~0ull >> 1); }
template <typename R>
__device__ inline auto magnitude(Complex<R> a) {
  return max(magnitude(a.re), magnitude(a.im));
}

// The normal power of two that takes a number of this magnitude closest to [1, 2).
__device__ inline float normalizer(unsigned bits) {
  return __int_as_float(max(254 - int(bits >> 23), 1) << 23);
}
__device__ inline double normalizer(unsigned long long bits) {
  return __hiloint2double(max(2046 - int(bits >> 52), 1) << 20, 0);
}

// Divides without a branch, even by a number whose reciprocal is out of range. The last step corrects the
// rounding, so that a row cancels exactly against an equal one.
template <typename T>
struct Divisor {
  Real<T> scale;
  T scaled, inverse;

  __device__ explicit Divisor(T d)
      : scale(normalizer(magnitude(d))), scaled(times(d, scale)), inverse(reciprocal(scaled)) {}
  __device__ T quotient(T a) const {
    a = times(a, scale);
    const T estimate = times(a, inverse);
    return fused(fused(negated(estimate), scaled, a), inverse, estimate);
  }
};
