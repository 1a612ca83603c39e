// A pass of a transform, with the scaling that cuFFT would leave to a pass of its own: transforms of a
// power-of-two length down the columns of C-ordered matrices.
//
// A block takes COLUMNS adjacent columns. Thread (c, t) holds points t, t + LENGTH / 16, ... of column c.
// Stockham stages of radix up to 16 run in registers, and exchange the tile through shared memory (17/16 of
// its size). Memory bandwidth bounds it.

constexpr int POINTS = 16;

template <typename Real>
__device__ inline Complex<Real> operator+(const Complex<Real>& a, Complex<Real> b) {
  return {a.re + b.re, a.im + b.im};
}
template <typename Real>
__device__ inline Complex<Real> operator-(const Complex<Real>& a, Complex<Real> b) {
  return {a.re - b.re, a.im - b.im};
}
template <typename Real>
__device__ inline Complex<Real> operator*(const Complex<Real>& a, Complex<Real> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// exp(-2 pi i turns)
template <typename Real>
__device__ inline Complex<Real> root(Real turns) {
  Complex<Real> w;
  if constexpr (sizeof(Real) == 4) {
    sincospif(-2 * turns, &w.im, &w.re);
  } else {
    sincospi(-2 * turns, &w.im, &w.re);
  }
  return w;
}

// Multiplies v[m * STEP] by first * root(m * turns). Two sincos calls give all the twiddle factors, and no
// chain of products is longer than four.
template <int COUNT, int STEP, typename Real>
__device__ inline void twiddle(Complex<Real>* v, Complex<Real> first, Real turns) {
  const Complex<Real> w = root(turns), w2 = w * w, w4 = root(4 * turns), w8 = w4 * w4;
  const Complex<Real> fine[] = {first, first * w, first * w2, first * w * w2}, coarse[] = {w4, w8, w4 * w8};
#pragma unroll
  for (int m = 0; m < COUNT; ++m)
    v[m * STEP] = v[m * STEP] * (m < 4 ? fine[m] : fine[m % 4] * coarse[m / 4 - 1]);
}

// The transform of v[0], v[STEP], ..., in place and in order.
template <int RADIX, int STEP, typename Real>
__device__ inline void butterfly(Complex<Real>* v) {
  if constexpr (RADIX > 1) {
    constexpr Real COSINES[] = {1, 0.92387953251128675613, 0.70710678118654752440, 0.38268343236508977173, 0};
    butterfly<RADIX / 2, 2 * STEP>(v);
    butterfly<RADIX / 2, 2 * STEP>(v + STEP);
    Complex<Real> result[RADIX];
#pragma unroll
    for (int k = 0; k < RADIX / 2; ++k) {
      const int angle = k * POINTS / RADIX;  // in sixteenths of a turn
      Complex<Real> odd = v[(2 * k + 1) * STEP];
      if (angle >= 4) odd = {odd.im, -odd.re};
      if (angle % 4) odd = odd * Complex<Real>{COSINES[angle % 4], -COSINES[4 - angle % 4]};
      result[k] = v[2 * k * STEP] + odd, result[k + RADIX / 2] = v[2 * k * STEP] - odd;
    }
#pragma unroll
    for (int k = 0; k < RADIX; ++k) v[k * STEP] = result[k];
  }
}

// DONE is the product of the earlier stages' radices.
template <int LENGTH, int COLUMNS, int DONE, typename Real>
__device__ inline void stages(Complex<Real> (&v)[POINTS], Complex<Real> (*tile)[COLUMNS]) {
  constexpr int RADIX = LENGTH / DONE < POINTS ? LENGTH / DONE : POINTS, BUTTERFLIES = POINTS / RADIX,
                SPAN = LENGTH / POINTS;
  const unsigned t = threadIdx.y;
#pragma unroll
  for (int b = 0; b < BUTTERFLIES; ++b) {
    if (DONE > 1) twiddle<RADIX, BUTTERFLIES>(v + b, {1, 0}, Real((t + b * SPAN) % DONE) / (DONE * RADIX));
    butterfly<RADIX, BUTTERFLIES>(v + b);
  }
  if constexpr (DONE * RADIX < LENGTH) {
    const auto at = [=](unsigned index) { return &tile[index + index / POINTS][threadIdx.x]; };
    if (DONE > 1) __syncthreads();
#pragma unroll
    for (int m = 0; m < POINTS; ++m) *at(t / DONE * DONE * POINTS + t % DONE + m * DONE) = v[m];
    __syncthreads();
#pragma unroll
    for (int m = 0; m < POINTS; ++m) v[m] = *at(t + m * SPAN);
    stages<LENGTH, COLUMNS, DONE * POINTS>(v, tile);
  }
}

// A tile's row is part of a cache line. L2 fetches the whole line, which the neighbouring blocks read next.
template <typename Real>
__device__ inline Complex<Real> load(const Complex<Real>* point) {
#if __CUDA_ARCH__ >= 750
#define LOAD_LINE "ld.global.L1::no_allocate.L2::128B.v2"
  Complex<Real> v;
  if constexpr (sizeof(Real) == 4) {
    asm volatile(LOAD_LINE ".f32 {%0, %1}, [%2];" : "=f"(v.re), "=f"(v.im) : "l"(point));
  } else {
    asm volatile(LOAD_LINE ".f64 {%0, %1}, [%2];" : "=d"(v.re), "=d"(v.im) : "l"(point));
  }
  return v;
#else
  return *point;
#endif
}

// Evict-first, so that what the pass has yet to read stays in L2.
__device__ inline void stream(Complex<float>* point, Complex<float> v) {
  __stcs(reinterpret_cast<float2*>(point), {v.re, v.im});
}
__device__ inline void stream(Complex<double>* point, Complex<double> v) {
  __stcs(reinterpret_cast<double2*>(point), {v.re, v.im});
}

// The four-step FFT takes one long signal as a matrix. Its FIRST pass writes each column's transform as a
// row. Its SECOND applies the twiddle factors before it transforms. The other passes may work in place.
enum Pass { OF_2D, FIRST, SECOND };

// `sign` is 1 for the forward transform and -1 for the inverse. The FIRST pass has whole tiles, and no
// factor.
template <typename Real, int LENGTH, int COLUMNS, Pass PASS>
__global__ void __launch_bounds__(LENGTH / POINTS * COLUMNS, sizeof(Real) * LENGTH * COLUMNS <= 32768 ? 2 : 1)
    transform_columns(int width, Real sign, Real factor, const Complex<Real>* source, Complex<Real>* target) {
  constexpr int SPAN = LENGTH / POINTS;
  const unsigned tiles = (width + COLUMNS - 1) / COLUMNS, matrix = PASS == OF_2D ? blockIdx.x / tiles : 0;
  const unsigned column = (blockIdx.x - matrix * tiles) * COLUMNS + threadIdx.x;
  const unsigned first = (matrix * LENGTH + threadIdx.y) * width + column;
  const bool present = PASS == FIRST || column < width;
  await_earlier_kernels();

  Complex<Real> v[POINTS] = {};
  if (present) {
#pragma unroll
    for (int m = 0; m < POINTS; ++m) {
      const Complex<Real>* point = source + (first + m * SPAN * width);
      v[m] = PASS == FIRST ? load(point) : *point;
    }
  }
#pragma unroll
  for (int m = 0; m < POINTS; ++m) v[m].im *= sign;
  if (PASS == SECOND) {
    const Real turns = Real(column) / width;
    twiddle<POINTS, 1>(v, root(turns * threadIdx.y / LENGTH), turns / POINTS);
  }
  stages<LENGTH, COLUMNS, 1>(v, dynamic_shared<Complex<Real>[COLUMNS]>());
  if (!present) return;
#pragma unroll
  for (int m = 0; m < POINTS; ++m) {
    if (PASS == FIRST) {
      (target + (column * LENGTH + threadIdx.y))[m * SPAN] = {v[m].re, v[m].im * sign};
    } else {
      stream(target + (first + m * SPAN * width), {v[m].re * factor, v[m].im * (factor * sign)});
    }
  }
}
