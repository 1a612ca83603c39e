// y = factor * x in one pass. A thread moves 16 consecutive bytes, as one access where it can, with no
// shared memory. Memory bandwidth bounds it.

constexpr int BYTES = 16;

template <typename T>
__global__ void scale(const T* __restrict__ x, T* __restrict__ y, long long count, T factor) {
  constexpr int ITEMS = BYTES / sizeof(T);
  struct alignas(BYTES) Vector {
    T item[ITEMS];
  };
  const long long first = (blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x) * ITEMS;
  const bool aligned = (reinterpret_cast<size_t>(x) | reinterpret_cast<size_t>(y)) % BYTES == 0;
  if (aligned && first + ITEMS <= count) {
    Vector v = *reinterpret_cast<const Vector*>(x + first);
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) v.item[i] *= factor;
    *reinterpret_cast<Vector*>(y + first) = v;
  } else {
    for (long long i = first; i < min(first + ITEMS, count); ++i) y[i] = factor * x[i];
  }
}
