// y = factor * x in one pass. A thread moves four consecutive floats, as one 16-byte access where it can,
// with no shared memory. Memory bandwidth bounds it.

constexpr int ITEMS = 4;

extern "C" __global__ void scale(const float* __restrict__ x, float* __restrict__ y, long long count,
                                 double factor) {
  const long long first = (blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x) * ITEMS;
  const float f = factor;
  const bool aligned = (reinterpret_cast<size_t>(x) | reinterpret_cast<size_t>(y)) % sizeof(float4) == 0;
  if (aligned && first + ITEMS <= count) {
    const float4 v = *reinterpret_cast<const float4*>(x + first);
    *reinterpret_cast<float4*>(y + first) = {f * v.x, f * v.y, f * v.z, f * v.w};
  } else {
    for (long long i = first; i < min(first + ITEMS, count); ++i) y[i] = f * x[i];
  }
}
