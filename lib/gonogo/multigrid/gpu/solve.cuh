// The work arrays of conjugate gradients, as gpu/cg.py lays them out. Axes are z, y, x, and a 2D grid has one
// plane.

constexpr int MAX_SUMS = 4;
constexpr double NOTHING = 1e-40;
constexpr int LARGEST_EXPONENT = 1000;

// Each is flat over the batch, with zeros before and after, so that a stencil needs no test for a wall: the
// coupling across it is zero. The operator's rows come before them, with the couplings along axis a in row
// COUPLINGS + a.
enum Vector { COUPLINGS = -4, EXTRA = -1, RHS, X, R, P, Q, W };

struct Report {
  double largest, scale, size, imbalance, residual, solution;
};

// The host sets them; the device counts `budget` down, clears `running` and may set `behind`. Only
// `from_zero` reads the tolerances, and it takes `target` as a part of the squared residual that they allow.
struct Control {
  double target, budget, running, behind, rtol, atol;
};

struct State {
  double scale, size, r_scale, pq, alpha, beta, target, budget, running, iterations, peak;
  unsigned long long blocks_done;
};

struct Solve {
  double* vectors;
  float *scaled_r, *z;  // the cycle's input and output
  int* regions;         // -1 inactive, 0 open, or a sealed region's number
  const double* weights;
  double* region_sums;  // by region: of RHS, then of X
  double* partial_sums;
  State* states;
  Report* reports;    // in host memory
  Control* controls;  // likewise
  long long stride, cells, region_count;
  int axes, wraps, shape[3], steps[3];  // bit a of `wraps` is set if axis a is periodic

  __device__ double* operator[](long long vector) const { return vectors + vector * stride; }
  __device__ State& state() const { return states[blockIdx.y]; }
  __device__ double* sums_of(long long vector) const { return region_sums + (vector == X) * region_count; }

  __device__ int region(long long k) const { return region_count > 1 ? regions[k] : 0; }

  __device__ double mean(long long vector, int region) const {
    return region > 0 ? sums_of(vector)[region] * weights[region] : 0;
  }

  // The cells before and after cell k along axis a.
  template <bool WRAPS = true>
  __device__ longlong2 neighbours(long long k, int a) const {
    const unsigned row = static_cast<unsigned>(k) / shape[2], plane = row / shape[1];
    const unsigned place = a == 2   ? k - row * shape[2]
                           : a == 1 ? row - plane * shape[1]
                                    : plane - blockIdx.y * shape[0];
    const int round = WRAPS && (wraps >> a & 1) ? steps[a] * shape[a] : 0;
    return {k - (steps[a] - (place == 0 ? round : 0)), k + (steps[a] - (place == shape[a] - 1 ? round : 0))};
  }

  // Differences first, so that a constant gives exactly zero.
  template <int AXES, bool WRAPS, typename Real>
  __device__ double apply(const Real* v, long long k) const {
    const double centre = v[k];
    double sum = (*this)[EXTRA][k] * centre;
#pragma unroll
    for (int a = 3 - AXES; a < 3; ++a) {
      const longlong2 beside = neighbours<WRAPS>(k, a);
      const double* couplings = (*this)[COUPLINGS + a];
      sum += couplings[beside.x] * (centre - v[beside.x]) + couplings[k] * (centre - v[beside.y]);
    }
    return sum;
  }

  template <typename Work>
  __device__ void each_cell(Work work) const {
    for (long long i = blockIdx.x * THREADS + threadIdx.x; i < cells; i += gridDim.x * THREADS) {
      work(blockIdx.y * cells + i);
    }
  }
};
