// The passes that cuFFT leaves to its caller. A thread handles one complex number, with no shared memory.
// Memory bandwidth bounds both. T is a Complex.

// The source may be the target.
template <typename T>
__global__ void rescale(long long count, double factor, const T* source, T* target) {
  const long long i = blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x;
  await_earlier_kernels();
  if (i >= count) return;
  const decltype(T::re) f = factor;
  const T value = source[i];
  target[i] = {value.re * f, value.im * f};
}

// The complex-to-real transform destroys its input, so it needs a copy, and the scaling is fused into it.
// The signal has the lengths (planes, rows, n). At frequency zero and at Nyquist along the last axis, NumPy
// ignores all but the Hermitian part of the spectrum, and cuFFT needs the rest to be zero.
template <typename T>
__global__ void copy_spectrum(long long count, double factor, long long planes, long long rows, long long n,
                              const T* source, T* target) {
  const long long i = blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x;
  await_earlier_kernels();
  if (i >= count) return;
  const decltype(T::re) f = factor;
  const long long width = n / 2 + 1, frequency = i < width ? i : i % width;
  T value = source[i];
  if (frequency == 0 || 2 * frequency == n) {
    const long long row = i / width % rows, plane = i / width / rows % planes;
    const long long down = ((planes - plane) % planes - plane) * rows + (rows - row) % rows - row;
    const T mirror = source[i + down * width];
    value = down ? T{(value.re + mirror.re) / 2, (value.im - mirror.im) / 2} : T{value.re, 0};
  }
  target[i] = {value.re * f, value.im * f};
}
