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
// NumPy ignores the imaginary parts at frequency zero and at Nyquist; cuFFT needs them to be zero.
template <typename T>
__global__ void copy_spectrum(long long count, double factor, long long n, const T* source, T* target) {
  const long long i = blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x;
  await_earlier_kernels();
  if (i >= count) return;
  const decltype(T::re) f = factor;
  const long long width = n / 2 + 1, frequency = i < width ? i : i % width;
  const T value = source[i];
  target[i] = {value.re * f, frequency == 0 || 2 * frequency == n ? 0 : value.im * f};
}
