// The passes of conjugate gradients, as ../cg.py lists them.
//
// blockIdx.y is the member, and its blocks stride over its cells, one thread per cell. A pass that ends in
// a reduction leaves partial sums per block, and the last block to finish adds those up in a fixed order and
// works out the next scalars, so an iteration needs nothing from the host. Shared memory is 32 bytes per
// warp. Memory bandwidth bounds large grids (140 bytes per cell and iteration in 3D), and launch latency
// small ones.

// True in one thread of the member, which then holds its totals. Every block has by then read the state.
template <bool LARGEST = false, int N>
__device__ bool reduce_member(const Solve& s, double (&values)[N]) {
  return reduce_grid<LARGEST>(values, s.partial_sums + blockIdx.y * gridDim.x * MAX_SUMS,
                              s.state().blocks_done);
}

extern "C" __global__ void load_rhs(const Solve s, const double* b) {
  await_earlier_kernels();
  double largest[1] = {};
  s.each_cell([&](long long k) {
    const double given = b[k], value = s[RHS][k] = s.regions[k] < 0 ? 0 : given;
    largest[0] = fmax(largest[0], isnan(value) ? exp2(1e4) : fabs(value));
  });
  if (!reduce_member<true>(s, largest)) return;
  int exponent = 0;
  if (isfinite(largest[0])) frexp(largest[0], &exponent);
  s.reports[blockIdx.y].largest = largest[0];
  s.reports[blockIdx.y].scale = s.state().scale = ldexp(1.0, min(-exponent, LARGEST_EXPONENT));
}

// The region sums start at zero. A thread adds to them only when it crosses into another region, and a block
// that ends in one region does so once: additions to one address queue up.
template <typename Value>
__device__ void sum_by_region(const Solve& s, long long vector, Value value_at) {
  __shared__ int warp_regions[THREADS / WARP];
  __shared__ double warp_sums[THREADS / WARP];
  int region = 0;
  double sum = 0;
  const auto flush = [&] {
    if (region) atomicAdd(s.sums_of(vector) + region, sum);
    region = 0, sum = 0;
  };
  const auto add = [&](int own, double value) {
    if (own > 0 && own != region) flush(), region = own;
    sum += own > 0 ? value : 0;
  };
  s.each_cell([&](long long k) {
    const int own = s.region(k);  // first, or it would wait for what `value_at` stores
    add(own, value_at(k));
  });
  const int shared_region = reduce_warp<true>(region);
  const double shared_sum = reduce_warp(region == shared_region ? sum : 0);
  if (region == shared_region) region = 0;
  flush();
  if (threadIdx.x % WARP == 0) {
    warp_regions[threadIdx.x / WARP] = shared_region, warp_sums[threadIdx.x / WARP] = shared_sum;
  }
  __syncthreads();
  if (threadIdx.x) return;
  for (int warp = 0; warp < THREADS / WARP; ++warp) add(warp_regions[warp], warp_sums[warp]);
  flush();
}

extern "C" __global__ void rescale(const Solve s) {
  await_earlier_kernels();
  const double scale = s.state().scale;
  double size[1] = {};
  sum_by_region(s, RHS, [&](long long k) {
    const double value = s[RHS][k] *= scale;
    size[0] += value * value;
    return value;
  });
  if (reduce_member(s, size)) s.reports[blockIdx.y].size = s.state().size = size[0];
}

extern "C" __global__ void sum_regions(const Solve s, long long vector) {
  await_earlier_kernels();
  sum_by_region(s, vector, [&](long long k) { return s[vector][k]; });
}

extern "C" __global__ void remove_means(const Solve s, long long vector) {
  await_earlier_kernels();
  double size[1] = {};
  s.each_cell([&](long long k) {
    const double value = s[vector][k] -= s.mean(vector, s.region(k));
    size[0] += value * value;
  });
  if (vector == RHS && reduce_member(s, size)) s.reports[blockIdx.y].size = s.state().size = size[0];
}

extern "C" __global__ void guess(const Solve s, const double* x0) {
  await_earlier_kernels();
  const bool used = x0 && s.state().size >= NOTHING;
  const double scale = s.state().scale;
  s.each_cell([&](long long k) { s[X][k] = used && s.regions[k] >= 0 ? scale * x0[k] : 0; });
}

template <int AXES, bool WRAPS>
__global__ __launch_bounds__(THREADS, BLOCKS_PER_SM) void residual(const Solve s, double* stored) {
  await_earlier_kernels();
  const double scale = s.state().scale;
  double sums[3] = {};
  s.each_cell([&](long long k) {
    const int region = s.region(k);  // first, as the mean must wait for it
    const double r_true = s[RHS][k] - s.apply<AXES, WRAPS>(s[X], k), mean = s.mean(RHS, region), x = s[X][k];
    s[R][k] = r_true - mean;
    if (stored) stored[k] = x / scale;
    sums[0] += mean * mean;
    sums[1] += r_true * r_true;
    sums[2] += x * x;
  });
  if (!reduce_member(s, sums)) return;
  Report& report = s.reports[blockIdx.y];
  report.imbalance = sums[0];
  report.residual = sums[1];
  report.solution = sums[2];
  s.state().r_scale = sums[1] > 0 ? 1 / sqrt(sums[1]) : 0;
}

// `guess`, `residual` and `begin` for X = 0, which need not read the operator. No region is sealed. A b with
// NaN or infinity never reaches the cycle, where it could spread to other members.
extern "C" __global__ void from_zero(const Solve s) {
  await_earlier_kernels();
  State& state = s.state();
  const double size = state.size;
  const bool usable = isfinite(size) && size >= NOTHING;
  const double r_scale = usable ? 1 / sqrt(size) : 0;
  s.each_cell([&](long long k) {
    const double r = s[R][k] = s[RHS][k];
    s.scaled_r[k] = usable ? r_scale * r : 0;
    s[X][k] = s[P][k] = s[Q][k] = 0;
  });
  if (blockIdx.x || threadIdx.x) return;
  const Control control = s.controls[blockIdx.y];
  const double atol = control.atol * state.scale,
               allowed = fmax(control.rtol * control.rtol * size, atol * atol);
  state.r_scale = r_scale;
  state.target = control.target * allowed;
  state.budget = control.budget;
  state.running = usable && size > allowed && control.budget > 0;
  state.pq = 1, state.iterations = 0, state.peak = size;
  if (!state.running) s.controls[blockIdx.y].running = 0;
}

extern "C" __global__ void round_solution(const Solve s) {
  await_earlier_kernels();
  const double scale = s.state().scale;
  s.each_cell([&](long long k) { s[X][k] = s[X][k] / scale * scale; });
}

extern "C" __global__ void store(const Solve s, double* x) {
  await_earlier_kernels();
  const double scale = s.state().scale;
  s.each_cell([&](long long k) { x[k] = s[X][k] / scale; });
}

extern "C" __global__ void begin(const Solve s) {
  await_earlier_kernels();
  State& state = s.state();
  const double r_scale = state.r_scale;
  s.each_cell([&](long long k) {
    s.scaled_r[k] = r_scale ? r_scale * s[R][k] : 0;
    s[P][k] = s[Q][k] = 0;
  });
  if (blockIdx.x || threadIdx.x) return;
  const Control control = s.controls[blockIdx.y];
  state.target = control.target;
  state.budget = control.budget;
  state.running = control.running;
  state.pq = 1, state.iterations = 0, state.peak = 1 / (r_scale * r_scale);
}

template <int AXES, bool WRAPS>
__global__ __launch_bounds__(THREADS, BLOCKS_PER_SM) void direction(const Solve s) {
  await_earlier_kernels();
  State& state = s.state();
  if (!state.running) return;
  double sums[3] = {};
  s.each_cell([&](long long k) {
    const double w = s.apply<AXES, WRAPS>(s.z, k), z = s.z[k];
    sums[0] += z * w;
    sums[1] += z * s[Q][k];
    sums[2] += z * s[R][k];
    s[W][k] = w;
  });
  if (!reduce_member(s, sums)) return;
  state.beta = -sums[1] / state.pq;
  state.pq = sums[0] + state.beta * sums[1];
  state.alpha = state.pq > 0 ? sums[2] / state.pq : 0;
}

// A member also stops if it is behind, by the rule of `is_behind` in ../cg.py.
extern "C" __global__ void advance(const Solve s, long long first_check, long long slow_start) {
  await_earlier_kernels();
  State& state = s.state();
  if (!state.running) return;
  const double alpha = state.alpha, beta = state.beta, r_scale = state.r_scale;
  double size[1] = {};
  s.each_cell([&](long long k) {
    const double p = s.z[k] + beta * s[P][k], q = s[W][k] + beta * s[Q][k];
    const double x = s[X][k] + alpha * p, r = s[R][k] - alpha * q;
    s[P][k] = p;
    s[Q][k] = q;
    s[X][k] = x;
    s[R][k] = r;
    s.scaled_r[k] = r_scale * r;
    size[0] += r * r;
  });
  if (!reduce_member(s, size)) return;
  const double iterations = state.iterations + 1, peak = fmax(state.peak, size[0]), budget = state.budget - 1;
  const bool unfinished = budget > 0 && size[0] > state.target && state.pq > 0;  // NaN stops it too
  const bool behind =
      unfinished && iterations >= first_check && log10(peak / size[0]) < iterations - slow_start;
  state.r_scale = size[0] > 0 ? 1 / sqrt(size[0]) : 0;
  state.iterations = iterations, state.peak = peak, state.budget = budget,
  state.running = unfinished && !behind;
  if (unfinished && !behind) return;
  Control& control = s.controls[blockIdx.y];
  control.budget = budget;
  if (behind) {
    control.target = state.target, control.behind = 1;
    __threadfence_system();
  }
  control.running = 0;
}
