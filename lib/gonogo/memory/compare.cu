// Counts the words that differ from a reference, which repeats after `period` words. One thread per word,
// with no shared memory. Memory bandwidth bounds it.

extern "C" __global__ void count_differences(const unsigned* words, const unsigned* reference,
                                             long long count, long long period,
                                             unsigned long long* differences) {
  const long long i = blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x;
  if (i < count && words[i] != reference[i % period]) atomicAdd(differences, 1ull);
}
