// How the blocks of a factorization share its jobs, in one launch.
//
// When a block starts it takes a ticket from an atomic counter, which names its job. It waits only for jobs
// with earlier tickets, which are running or done. No wait depends on a value in the matrix. So nothing can
// hang, whatever the input, the order in which blocks start, and how many SMs other work occupies.

// The counts are zero between launches.
struct Schedule {
  int tickets, finished, failed;
  unsigned begun, panel_ns;
  int progress[1024];
};

// In pinned host memory.
struct Report {
  int pivot, not_finite;
  unsigned kernel_ns, panel_ns;  // the whole kernel, and the part spent factoring panels
  int subnormal;                 // whether a pivot of LU is too small to have a reciprocal
};

__device__ inline int take_ticket(Schedule* schedule) {
  const int ticket = atomicAdd(&schedule->tickets, 1);
  if (ticket == 0) schedule->begun = nanoseconds();
  return ticket;
}

__device__ inline void count_panel(Schedule* schedule, unsigned begun) {
  if (threadIdx.x == 0) atomicAdd(&schedule->panel_ns, nanoseconds() - begun);
}

// Returns once `*counter`, and `*second` if given, are at least `minimum`, and gives the smaller. The whole
// block calls it.
__device__ inline int await_count(const int* counter, int minimum, const int* second = nullptr) {
  __shared__ int seen[2];
  __syncthreads();
  if (threadIdx.x < 2) {
    const int* watched = threadIdx.x && second ? second : counter;
    int value;
    while ((value = load_acquire(watched)) < minimum);
    seen[threadIdx.x] = value;
  }
  __syncthreads();
  return min(seen[0], seen[1]);
}

__device__ inline void publish(int* counter) {
  __syncthreads();
  if (threadIdx.x == 0) increment_release(counter);
}

// Pivots are found one after another, so the first one reported is the first that fails. `column` is 0-based.
__device__ inline void report_pivot(Schedule* schedule, Report* report, int column) {
  if (!atomicExch(&schedule->failed, 1)) report->pivot = column + 1;
}

// Thread 0 calls it last. The last block to do so clears the schedule for the next launch.
__device__ inline void finish(Schedule* schedule, Report* report, int counters) {
  __threadfence();
  if (atomicAdd(&schedule->finished, 1) + 1 < gridDim.x) return;
  __threadfence();
  report->kernel_ns = nanoseconds() - schedule->begun, report->panel_ns = schedule->panel_ns;
  schedule->tickets = schedule->finished = schedule->failed = schedule->panel_ns = 0;
  for (int k = 0; k < counters; ++k) schedule->progress[k] = 0;
}
