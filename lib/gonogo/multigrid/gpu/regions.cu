// Takes a new operator into the work arrays, and labels its regions as ../regions.py describes.
//
// The labelling is a union-find with one thread per cell, in which a cell's parent always has a smaller
// index. It borrows the vectors Q and W, which hold nothing between solves. The latency of its chains of
// loads bounds it.

// One member's rows. `changed`, in host memory, is set if a coefficient has become zero or has ceased to be.
extern "C" __global__ void take_operator(const Solve s, const double* source, long long member,
                                         int* changed) {
  await_earlier_kernels();
  bool differs = false;
  s.each_cell([&](long long k) {
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      if (row > s.axes) continue;
      double& target = s[EXTRA - s.axes + row][member * s.cells + k];
      const double value = source[row * s.cells + k];
      differs |= (target > 0) != (value > 0);
      target = value;
    }
  });
  if (__syncthreads_or(differs) && threadIdx.x == 0) *changed = 1;
}

__device__ volatile int* parents(const Solve& s) { return reinterpret_cast<int*>(s[W]); }
__device__ int* marks(const Solve& s) { return reinterpret_cast<int*>(s[Q]); }

// It halves the path as it goes. Any thread's write leads to an ancestor, so their order does not matter.
__device__ int root_of(volatile int* parent, int cell) {
  for (int above = parent[cell], next; above != cell; cell = above, above = next) {
    if ((next = parent[above]) != above) parent[cell] = next;
  }
  return cell;
}

// Each cell starts as the child of its first neighbour, which leaves few trees to join.
extern "C" __global__ void start_regions(const Solve s) {
  await_earlier_kernels();
  s.each_cell([&](long long k) {
    long long first = k;
    bool active = s[EXTRA][k] > 0;
    for (int a = 3 - s.axes; a < 3; ++a) {
      const long long before = s.neighbours(k, a).x;
      if (s[COUPLINGS + a][before] > 0) first = min(first, before);
      active |= s[COUPLINGS + a][before] > 0 || s[COUPLINGS + a][k] > 0;
    }
    parents(s)[k] = first;
    marks(s)[k] = 0;
    s.regions[k] = active ? 0 : -1;
  });
}

extern "C" __global__ void join_regions(const Solve s) {
  await_earlier_kernels();
  s.each_cell([&](long long k) {
    for (int a = 3 - s.axes; a < 3; ++a) {
      if (!(s[COUPLINGS + a][k] > 0)) continue;
      int one = root_of(parents(s), k), other = root_of(parents(s), s.neighbours(k, a).y);
      while (one != other) {
        const int high = max(one, other),
                  found = atomicCAS(const_cast<int*>(parents(s)) + high, high, min(one, other));
        other = min(one, other);
        one = found == high ? other : found;
      }
    }
  });
}

// An active cell's label becomes its root, and the roots of open regions are marked.
extern "C" __global__ void find_roots(const Solve s) {
  await_earlier_kernels();
  s.each_cell([&](long long k) {
    if (s.regions[k] < 0) return;
    const int root = s.regions[k] = root_of(parents(s), k);
    if (s[EXTRA][k] > 0) marks(s)[root] = 1;
  });
}

// A root's mark becomes its region's label. `count` starts at zero.
extern "C" __global__ void number_regions(const Solve s, int* count) {
  await_earlier_kernels();
  s.each_cell([&](long long k) {
    if (s.regions[k] == k) marks(s)[k] = marks(s)[k] ? 0 : atomicAdd(count, 1) + 1;
  });
}

// P becomes 1, so that its sums are the regions' sizes.
extern "C" __global__ void label_regions(const Solve s) {
  await_earlier_kernels();
  s.each_cell([&](long long k) {
    if (s.regions[k] >= 0) s.regions[k] = marks(s)[s.regions[k]];
    s[P][k] = 1;
  });
}
