// The threads that work on one member of a stack, a thread to a row. A member of order up to WIDTH gets WIDTH
// lanes of a warp, which need no barrier. A larger one gets a block, and is taken WIDTH columns at a time.
// Every thread of a warp or a block makes each of these calls.

constexpr int LANES_BLOCK = 128;  // the threads in a block that is made of teams of lanes
constexpr int LARGEST_TEAM = 512;

template <typename T>
__device__ inline T shuffle(T a, int lane, int width) {
  return __shfl_sync(ALL_LANES, a, lane, width);
}
template <typename R>
__device__ inline Complex<R> shuffle(Complex<R> a, int lane, int width) {
  return {shuffle(a.re, lane, width), shuffle(a.im, lane, width)};
}

template <int WIDTH>
__device__ inline unsigned lanes_max(unsigned value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (WIDTH == WARP) return __reduce_max_sync(ALL_LANES, value);
#endif
#pragma unroll
  for (int bit = WIDTH / 2; bit; bit /= 2) value = max(value, exchange(value, bit));
  return value;
}

// The first of this team's lanes that is set in a warp's ballot. One is.
template <int WIDTH>
__device__ inline int first_lane(unsigned ballot) {
  return __ffs(ballot >> (threadIdx.x % WARP / WIDTH * WIDTH)) - 1;
}

// The first lane with the largest key. Its leading bits almost always decide, and leave room for the lane.
template <int WIDTH, typename Key>
__device__ inline int lane_of_largest(Key key) {
  const unsigned high = key >> (8 * sizeof(Key) - 32), low = key;
  const unsigned rough = (high | (WIDTH - 1)) ^ threadIdx.x % WIDTH, best = lanes_max<WIDTH>(rough);
  if (__builtin_expect(!__any_sync(ALL_LANES, (rough ^ best) - 1 < WIDTH - 1), 1)) return ~best % WIDTH;
  const bool leads = high == lanes_max<WIDTH>(high);
  const unsigned best_low = lanes_max<WIDTH>(leads ? low : 0);
  return first_lane<WIDTH>(__ballot_sync(ALL_LANES, leads && low == best_low));
}

template <typename T, int COLUMNS>
struct Lanes {
  static constexpr int WIDTH = COLUMNS, THREADS = LANES_BLOCK;
  static constexpr bool IS_BLOCK = false;
  using Value = T;
  const int row = threadIdx.x % WIDTH;
  const long long index = blockIdx.x * static_cast<long long>(THREADS / WIDTH) + threadIdx.x / WIDTH;
  int source = 0, turn = 0;

  template <typename Key>
  __device__ int row_of_largest(Key key) const {
    return lane_of_largest<WIDTH>(key);
  }

  // One row `gives` its values from `start` on. `source` is then that row, and `taken` has its values.
  template <int COUNT>
  __device__ void broadcast(const T (&)[COUNT], int, bool gives) {
    source = first_lane<WIDTH>(__ballot_sync(ALL_LANES, gives));
  }
  template <int COUNT>
  __device__ void broadcast_from(const T (&)[COUNT], int, int giver) {
    source = giver;
  }
  template <int COUNT>
  __device__ T taken(const T (&values)[COUNT], int j) const {
    return shuffle(values[j], source, WIDTH);
  }

  // The values of the WIDTH rows from `first` on.
  __device__ const T* gather(T value, int) {
    alignas(16) __shared__ T columns[2][THREADS / WIDTH][WIDTH];
    T* column = columns[turn ^= 1][threadIdx.x / WIDTH];
    column[row] = value;
    __syncwarp();
    return column;
  }
};

// Two buffers in turn need one barrier for each exchange, since no thread can get two exchanges ahead.
template <typename T, int COLUMNS>
struct Block {
  static constexpr int WIDTH = COLUMNS, THREADS = LARGEST_TEAM;
  static constexpr bool IS_BLOCK = true;
  using Value = T;
  const int row = threadIdx.x;
  const long long index = blockIdx.x;
  int source = 0, turn = 0;

  // A `broadcast` comes between two searches.
  template <typename Key>
  __device__ int row_of_largest(Key key) const {
    __shared__ Key keys[THREADS / WARP];
    __shared__ int rows[THREADS / WARP];
    const int lane = row % WARP;
    if (lane == lane_of_largest<WARP>(key)) keys[row / WARP] = key, rows[row / WARP] = row;
    __syncthreads();
    return rows[lane_of_largest<WARP>(lane < blockDim.x / WARP ? keys[lane] : Key(0))];
  }

  __device__ T* buffer() const {
    alignas(16) __shared__ T buffers[2][WIDTH];
    return buffers[turn];
  }

  template <int COUNT>
  __device__ void broadcast(const T (&values)[COUNT], int start, bool gives) {
    __shared__ int sources[2];
    turn ^= 1;
    if (gives) {
      sources[turn] = row;
#pragma unroll
      for (int j = 0; j < COUNT; ++j) {
        if (j >= start) buffer()[j] = values[j];
      }
    }
    __syncthreads();
    source = sources[turn];
  }
  template <int COUNT>
  __device__ void broadcast_from(const T (&values)[COUNT], int start, int giver) {
    broadcast(values, start, row == giver);
  }
  template <int COUNT>
  __device__ T taken(const T (&)[COUNT], int j) const {
    return buffer()[j];
  }

  __device__ const T* gather(T value, int first) {
    turn ^= 1;
    if (first <= row && row < first + WIDTH) buffer()[row - first] = value;
    __syncthreads();
    return buffer();
  }
};
