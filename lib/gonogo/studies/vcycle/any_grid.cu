// The steps of a plain V-cycle on a grid with any number of axes, each of which may wrap round.
//
// A thread takes one cell, and no shared memory is used. Launches bound the speed on small grids, and memory
// bandwidth on large ones. `coefficients` holds the couplings along each axis and then `extra`, each of `cells` values.

struct Cell {
  float residual, diagonal;
  int colour;
};

__device__ Cell look_at(int cell, const float* coefficients, const int* shape, int axes, int cells, const float* b,
                        const float* x) {
  const float own = x[cell], extra = coefficients[size_t(axes) * cells + cell];
  Cell found{b[cell] - extra * own, extra, 0};
  for (int axis = axes - 1, stride = 1; axis >= 0; stride *= shape[axis--]) {
    const int length = shape[axis], index = cell / stride % length;
    const int next = index + 1 < length ? cell + stride : cell - index * stride;
    const int previous = index > 0 ? cell - stride : cell + (length - 1) * stride;
    const float* couplings = coefficients + size_t(axis) * cells;
    found.residual += couplings[cell] * (x[next] - own) + couplings[previous] * (x[previous] - own);
    found.diagonal += couplings[cell] + couplings[previous];
    found.colour ^= index & 1;
  }
  return found;
}

extern "C" __global__ void half_sweep(const float* coefficients, const int* shape, int axes, int cells, const float* b,
                                      float* x, int colour) {
  const int cell = blockIdx.x * blockDim.x + threadIdx.x;
  if (cell >= cells) return;
  const Cell found = look_at(cell, coefficients, shape, axes, cells, b, x);
  if (found.colour == colour) x[cell] = found.diagonal > 0 ? x[cell] + found.residual / found.diagonal : 0;
}

extern "C" __global__ void restrict_residual(const float* coefficients, const int* shape, int axes, int cells,
                                             const float* b, const float* x, const int* parents, float* coarse_b) {
  const int cell = blockIdx.x * blockDim.x + threadIdx.x;
  if (cell >= cells) return;
  const Cell found = look_at(cell, coefficients, shape, axes, cells, b, x);
  if (found.diagonal > 0) atomicAdd(coarse_b + parents[cell], found.residual);
}
