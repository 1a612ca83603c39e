// Plain passes over 16-byte vectors, with no shared memory. The bandwidth of memory or of L2 bounds them.

constexpr int ITEMS = 4;
constexpr unsigned FACTOR = 3;

// One thread per vector.
extern "C" __global__ void copy_vectors(const uint4* __restrict__ source, uint4* __restrict__ target,
                                        long long count) {
  const long long i = blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x;
  if (i < count) target[i] = source[i];
}

// Moves the data from one array to the other and back, many times in one launch, so that launch overhead
// does not hide L2's bandwidth. Each pass triples every word, which makes a missed one show in the result.
//
// In a grid-stride loop a thread always gets the same vectors, so passes need no barrier. All blocks must be
// resident at once, or each wave of them would run all its passes from L2. Accesses bypass L1.
extern "C" __global__ void shuttle(uint4* from, uint4* to, long long count, long long passes) {
  const long long stride = gridDim.x * static_cast<long long>(blockDim.x);
  for (long long pass = 0; pass < passes; ++pass) {
    for (long long first = blockIdx.x * blockDim.x + threadIdx.x; first < count; first += ITEMS * stride) {
      uint4 v[ITEMS];
#pragma unroll
      for (int i = 0; i < ITEMS; ++i) {
        if (first + i * stride < count) v[i] = __ldcg(from + first + i * stride);
      }
#pragma unroll
      for (int i = 0; i < ITEMS; ++i) {
        if (first + i * stride < count) {
          const uint4 tripled = {FACTOR * v[i].x, FACTOR * v[i].y, FACTOR * v[i].z, FACTOR * v[i].w};
          __stcg(to + first + i * stride, tripled);
        }
      }
    }
    uint4* const emptied = from;
    from = to;
    to = emptied;
  }
}

// Counts the words that differ from a reference, which repeats after `period` words. One thread per word,
// with no shared memory. Memory bandwidth bounds it.

extern "C" __global__ void count_differences(const unsigned* words, const unsigned* reference,
                                             long long count, long long period,
                                             unsigned long long* differences) {
  const long long i = blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x;
  if (i < count && words[i] != reference[i % period]) atomicAdd(differences, 1ull);
}
