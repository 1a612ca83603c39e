// NumPy's ufuncs on one element, with its results at the corners: integers wrap round, an integer division by
// zero gives 0, and minimum and maximum pass NaN on. np_NAME::of has the operands of one of NAME's loops.

using Word = unsigned long long;

template <typename A, typename B>
constexpr bool is_same = false;
template <typename A>
constexpr bool is_same<A, A> = true;
template <typename T>
constexpr bool is_real = is_same<T, float> || is_same<T, double>;
template <typename T>
constexpr bool is_complex = is_same<T, Complex<float>> || is_same<T, Complex<double>>;
template <typename T>
constexpr bool is_integer = !is_real<T> && !is_complex<T>;

template <typename To, typename From>
__device__ To cast(From x) {
  if constexpr (is_complex<To>) {
    using Real = decltype(To::re);
    if constexpr (is_complex<From>) return {Real(x.re), Real(x.im)};
    else return {Real(x), Real(0)};
  } else if constexpr (is_complex<From>) {
    static_assert(is_same<To, bool>, "NumPy warns of this cast, so it stays on the CPU");
    return x.re != 0 || x.im != 0;
  } else {
    return To(x);
  }
}

template <typename R>
__device__ R magnitude(R a, R b) {  // CUDA's hypot may round the largest number up to infinity
  a = fabs(a), b = fabs(b);
  return isinf(b) || a * R(1e9) < b ? b : isinf(a) || b * R(1e9) < a ? a : hypot(a, b);
}

template <typename R>
__device__ Complex<R> complex_divide(Complex<R> a, Complex<R> b) {  // Smith's method, which avoids overflow
  if (fabs(b.re) >= fabs(b.im)) {
    if (b.re == 0) return {a.re / fabs(b.re), a.im / fabs(b.re)};
    const R ratio = b.im / b.re, scale = 1 / (b.re + b.im * ratio);
    return {(a.re + a.im * ratio) * scale, (a.im - a.re * ratio) * scale};
  }
  const R ratio = b.re / b.im, scale = 1 / (b.im + b.re * ratio);
  return {(a.re * ratio + a.im) * scale, (a.im * ratio - a.re) * scale};
}

template <typename R>
__device__ Complex<R> complex_exp(Complex<R> z) {
  if (z.im == 0) return {exp(z.re), z.im};
  if (isinf(z.re) && !isfinite(z.im)) return z.re < 0 ? Complex<R>{0, 0} : Complex<R>{z.re, z.im - z.im};
  const R half = z.re > 80 ? exp(z.re / 2) : 1, size = z.re > 80 ? half : exp(z.re);  // the size alone may overflow
  return {size * cos(z.im) * half, size * sin(z.im) * half};
}

template <typename R>
__device__ Complex<R> complex_sqrt(Complex<R> z) {
  if (isinf(z.im)) return {fabs(z.im), z.im};
  if (z.re == 0 && z.im == 0) return {0, z.im};
  const R largest = fmax(fabs(z.re), fabs(z.im));
  const R scale = largest > R(1e30) ? R(0.25) : largest < R(1e-30) ? R(1 << 30) : 1;  // clear of both ends of the range
  const R root = sqrt((fabs(z.re * scale * scale) + hypot(z.re * scale * scale, z.im * scale * scale)) / 2) / scale;
  const R other = fabs(z.im) / (2 * root);
  return z.re >= 0 ? Complex<R>{root, copysign(other, z.im)} : Complex<R>{other, copysign(root, z.im)};
}

template <typename T>
__device__ T floor_mod(T a, T b) {  // it has b's sign
  if constexpr (is_real<T>) {
    const T rest = fmod(a, b);
    return b == 0 ? rest : rest == 0 ? copysign(T(0), b) : (b < 0) != (rest < 0) ? rest + b : rest;
  } else {
    if (b == 0 || (T(-1) < 0 && b == T(-1))) return 0;
    const T rest = a % b;
    return rest != 0 && (b < 0) != (rest < 0) ? rest + b : rest;
  }
}

template <typename T>
__device__ T floor_quotient(T a, T b) {
  if constexpr (is_real<T>) {
    if (b == 0) return a / b;
    const T rest = fmod(a, b), near = (a - rest) / b - (rest != 0 && (b < 0) != (rest < 0) ? 1 : 0);
    return near == 0 ? copysign(T(0), a / b) : floor(near) + (near - floor(near) > T(0.5) ? 1 : 0);
  } else {
    if (b == 0) return 0;
    if (T(-1) < 0 && b == T(-1)) return T(0 - Word(a));
    return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  }
}

template <typename T>
__device__ T integer_power(T base, T exponent) {
  Word result = 1, square = base;
  for (Word bits = exponent; bits; bits >>= 1, square *= square) result *= bits & 1 ? square : 1;
  return T(result);
}

#define UFUNC(name, operands, ...)          \
  struct np_##name {                        \
    template <typename T>                   \
    __device__ static auto of operands {    \
      __VA_ARGS__;                          \
    }                                       \
  };
#define UNARY(name, ...) UFUNC(name, (T a), return __VA_ARGS__)
#define BINARY(name, ...) UFUNC(name, (T a, T b), return __VA_ARGS__)
// Three expressions: for integers and booleans, for reals, and in braces for complex numbers.
#define BY_KIND(name, operands, integer, real, ...)            \
  UFUNC(name, operands, if constexpr (is_integer<T>) return integer; \
        else if constexpr (is_real<T>) return real; else return __VA_ARGS__)

// clang-format off
UNARY(copy, a)
UFUNC(where, (bool condition, T a, T b), return condition ? a : b)

BY_KIND(add, (T a, T b), T(Word(a) + Word(b)), a + b, T{a.re + b.re, a.im + b.im})
BY_KIND(subtract, (T a, T b), T(Word(a) - Word(b)), a - b, T{a.re - b.re, a.im - b.im})
BY_KIND(multiply, (T a, T b), T(Word(a) * Word(b)), a * b, T{a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re})
BY_KIND(divide, (T a, T b), a, a / b, complex_divide(a, b))
BY_KIND(power, (T a, T b), integer_power(a, b), pow(a, b), a)
BY_KIND(negative, (T a), T(0 - Word(a)), -a, T{-a.re, -a.im})
BY_KIND(conjugate, (T a), a, a, T{a.re, -a.im})
BY_KIND(absolute, (T a), a < 0 ? T(0 - Word(a)) : a, fabs(a), magnitude(a.re, a.im))
BY_KIND(exp, (T a), a, exp(a), complex_exp(a))
BY_KIND(sqrt, (T a), a, sqrt(a), complex_sqrt(a))
BY_KIND(floor, (T a), a, floor(a), a)
BY_KIND(ceil, (T a), a, ceil(a), a)
BY_KIND(trunc, (T a), a, trunc(a), a)
BY_KIND(fmod, (T a, T b), b == 0 || (T(-1) < 0 && b == T(-1)) ? T(0) : T(a % b), fmod(a, b), a)
BY_KIND(isnan, (T a), false, bool(isnan(a)), isnan(a.re) || isnan(a.im))
BY_KIND(isinf, (T a), false, bool(isinf(a)), isinf(a.re) || isinf(a.im))
BY_KIND(isfinite, (T a), true, bool(isfinite(a)), isfinite(a.re) && isfinite(a.im))
BY_KIND(equal, (T a, T b), a == b, a == b, a.re == b.re && a.im == b.im)
UNARY(positive, a)
UNARY(square, np_multiply::of(a, a))
UNARY(reciprocal, np_divide::of(cast<T>(1), a))
UNARY(sign, a > 0 ? T(1) : a < 0 ? T(-1) : a == 0 ? T(0) : a)
BINARY(floor_divide, floor_quotient(a, b))
BINARY(remainder, floor_mod(a, b))
BINARY(float_power, pow(a, b))

BINARY(not_equal, !np_equal::of(a, b))
BINARY(less, a < b)
BINARY(less_equal, a <= b)
BINARY(greater, a > b)
BINARY(greater_equal, a >= b)
BINARY(maximum, a >= b || a != a ? a : b)
BINARY(minimum, a <= b || a != a ? a : b)
BINARY(fmax, a >= b || b != b ? a : b)
BINARY(fmin, a <= b || b != b ? a : b)

UNARY(logical_not, !cast<bool>(a))
BINARY(logical_and, cast<bool>(a) && cast<bool>(b))
BINARY(logical_or, cast<bool>(a) || cast<bool>(b))
BINARY(logical_xor, cast<bool>(a) != cast<bool>(b))
UNARY(invert, is_same<T, bool> ? T(!a) : T(~Word(a)))
BINARY(bitwise_and, T(a & b))
BINARY(bitwise_or, T(a | b))
BINARY(bitwise_xor, T(a ^ b))
BINARY(left_shift, Word(b) < 8 * sizeof(T) ? T(Word(a) << b) : T(0))
BINARY(right_shift, Word(b) < 8 * sizeof(T) ? T(a >> b) : a < 0 ? T(-1) : T(0))

UNARY(sin, sin(a)) UNARY(cos, cos(a)) UNARY(tan, tan(a))
UNARY(sinh, sinh(a)) UNARY(cosh, cosh(a)) UNARY(tanh, tanh(a))
UNARY(arcsin, asin(a)) UNARY(arccos, acos(a)) UNARY(arctan, atan(a))
UNARY(arcsinh, asinh(a)) UNARY(arccosh, acosh(a)) UNARY(arctanh, atanh(a))
UNARY(log, log(a)) UNARY(log2, log2(a)) UNARY(log10, log10(a)) UNARY(log1p, log1p(a))
UNARY(exp2, exp2(a)) UNARY(expm1, expm1(a)) UNARY(cbrt, cbrt(a))
UNARY(fabs, fabs(a)) UNARY(rint, rint(a)) UNARY(signbit, bool(signbit(a)))
UNARY(deg2rad, a * T(0.017453292519943295)) UNARY(radians, np_deg2rad::of(a))
UNARY(rad2deg, a * (T(180) / T(3.141592653589793))) UNARY(degrees, np_rad2deg::of(a))
BINARY(arctan2, atan2(a, b)) BINARY(hypot, magnitude(a, b)) BINARY(copysign, copysign(a, b))
BINARY(heaviside, a != a ? a : a == 0 ? b : a < 0 ? T(0) : T(1))
BINARY(logaddexp, a == b ? a + T(0.6931471805599453) : a > b ? a + log1p(exp(b - a)) : b + log1p(exp(a - b)))

// scipy.special
UNARY(erf, erf(a)) UNARY(erfc, erfc(a)) UNARY(erfcx, erfcx(a)) UNARY(erfinv, erfinv(a))
UNARY(ndtr, normcdf(a)) UNARY(ndtri, normcdfinv(a))
UNARY(gamma, tgamma(a)) UNARY(gammaln, isinf(a) ? a : isinf(1 / double(a)) ? 1 / (a * a) : lgamma(a))
UNARY(expit, 1 / (1 + exp(-a)))
UNARY(logit, a < T(0.3) || a > T(0.65) ? log(a / (1 - a)) : log1p(2 * a - 1) - log1p(1 - 2 * a))
BINARY(xlogy, a == 0 && b == b ? T(0) : a * log(b))
// clang-format on
