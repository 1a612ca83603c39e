// The V-cycle as a plain port would write it: a launch for each step, a thread for each cell, blockIdx.y
// for the member of the batch, and no shared memory. Launch latency bounds small grids, and the memory
// traffic of its many passes large ones.

struct Grid {
  const float *east, *north, *diagonal;
  float *x, *residual;
  int ny, nx;
};

__device__ long long first_cell(const Grid& g, int member) {
  return static_cast<long long>(member) * g.ny * g.nx;
}

__device__ float neighbours(const Grid& g, long long cell, int j, int i) {
  float sum = 0;
  if (i + 1 < g.nx) sum += g.east[cell] * g.x[cell + 1];
  if (i > 0) sum += g.east[cell - 1] * g.x[cell - 1];
  if (j + 1 < g.ny) sum += g.north[cell] * g.x[cell + g.nx];
  if (j > 0) sum += g.north[cell - g.nx] * g.x[cell - g.nx];
  return sum;
}

__device__ void relax(const Grid& g, const float* b, int member, int j, int i) {
  const long long cell = first_cell(g, member) + j * g.nx + i;
  if (g.diagonal[cell] > 0) g.x[cell] = (b[cell] + neighbours(g, cell, j, i)) / g.diagonal[cell];
}

extern "C" __global__ void half_sweep(const Grid g, const float* b, long long colour) {
  const int k = blockIdx.x * blockDim.x + threadIdx.x, half = (g.nx + 1) / 2;
  const int j = k / half, i = 2 * (k % half) + (j + colour) % 2;
  if (j < g.ny && i < g.nx) relax(g, b, blockIdx.y, j, i);
}

extern "C" __global__ void residual(const Grid g, const float* b) {
  const int k = blockIdx.x * blockDim.x + threadIdx.x;
  if (k >= g.ny * g.nx) return;
  const long long cell = first_cell(g, blockIdx.y) + k;
  const float diagonal = g.diagonal[cell];
  g.residual[cell] =
      diagonal > 0 ? b[cell] + neighbours(g, cell, k / g.nx, k % g.nx) - diagonal * g.x[cell] : 0;
}

extern "C" __global__ void restrict_residual(const Grid fine, const Grid coarse, float* coarse_b) {
  const int k = blockIdx.x * blockDim.x + threadIdx.x;
  if (k >= coarse.ny * coarse.nx) return;
  const int row = k / coarse.nx * 2, column = k % coarse.nx * 2;
  float sum = 0;
  for (int j = row; j < min(row + 2, fine.ny); ++j) {
    for (int i = column; i < min(column + 2, fine.nx); ++i) {
      sum += fine.residual[first_cell(fine, blockIdx.y) + j * fine.nx + i];
    }
  }
  coarse_b[first_cell(coarse, blockIdx.y) + k] = sum;
  coarse.x[first_cell(coarse, blockIdx.y) + k] = 0;
}

extern "C" __global__ void prolong(const Grid fine, const Grid coarse) {
  const int k = blockIdx.x * blockDim.x + threadIdx.x;
  if (k >= fine.ny * fine.nx) return;
  const long long cell = first_cell(fine, blockIdx.y) + k;
  const int parent = k / fine.nx / 2 * coarse.nx + k % fine.nx / 2;
  if (fine.diagonal[cell] > 0) fine.x[cell] += 2 * coarse.x[first_cell(coarse, blockIdx.y) + parent];
}

// One thread a member.
extern "C" __global__ void coarsest(const Grid g, const float* b, long long sweeps) {
  for (int step = 0; step < 4 * sweeps; ++step) {
    const int colour = (step + 1) / 2 % 2;  // red, black, black, red
    for (int j = 0; j < g.ny; ++j) {
      for (int i = (j + colour) % 2; i < g.nx; i += 2) relax(g, b, blockIdx.x, j, i);
    }
  }
}
