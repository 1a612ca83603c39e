// The row interchanges of one block of columns of a blocked LU, applied to all the other columns.
//
// A thread block takes a column. Only the pivots' positions and those that they were swapped with change, so
// it reads those into shared memory and writes them back. Memory bandwidth, in whole sectors, bounds it.

// The columns from `first` to `end` have been factored from row `first` down, and `indices` is what lu.cu
// left. `swaps` gets their part of the whole matrix's interchanges.
template <typename T>
__global__ void interchange(T* matrix, long long n, long long first, long long end, const int* indices,
                            int* swaps) {
  const int width = end - first, *rows = indices + (n - first);
  T* const column = matrix + (blockIdx.x + (blockIdx.x < first ? 0 : width)) * n + first;
  T* const moved = dynamic_shared<T>();
#pragma unroll 4
  for (int j = threadIdx.x; j < width; j += blockDim.x) {
    moved[j] = column[rows[j]];
    if (const int other = indices[j] - 1; other >= width) moved[width + j] = column[rows[other]];
  }
  __syncthreads();
#pragma unroll 4
  for (int j = threadIdx.x; j < width; j += blockDim.x) {
    column[j] = moved[j];
    if (const int other = indices[j] - 1; other >= width) column[other] = moved[width + j];
    if (blockIdx.x == 0) swaps[first + j] = indices[j] + first;
  }
}
