// A ufunc over strided arrays, and its reduction. device.py names an instance for each mix of types and axes.
//
// Both are bound by memory bandwidth, or on small arrays by the launch. Neither uses shared memory.

constexpr int THREADS = 256, ITEMS = 4;

// What changes from call to call. An array's word is its address, and a scalar's its bits: a double for a real,
// and two for a complex number.
struct Words {
  Word at[10];
};

// Axes run from the outermost to the innermost. Strides are in bytes, by array and axis.
template <int AXES, int ARRAYS>
struct Layout {
  long long lengths[AXES], strides[ARRAYS][AXES];

  template <typename Index>
  __device__ void find(Index index, long long (&offsets)[ARRAYS]) const {
#pragma unroll
    for (int k = 0; k < ARRAYS; k++) offsets[k] = 0;
#pragma unroll
    for (int axis = AXES - 1; axis >= 0; axis--) {
      const Index outer = axis ? index / Index(lengths[axis]) : 0, place = index - outer * Index(lengths[axis]);
#pragma unroll
      for (int k = 0; k < ARRAYS; k++) offsets[k] += (long long)place * strides[k][axis];
      index = outer;
    }
  }
};

template <typename T, int WORD, typename Stored, int ARRAY>
struct Array {
  __device__ static T load(const Words& words, const long long* offsets) {
    return cast<T>(*reinterpret_cast<const Stored*>(words.at[WORD] + offsets[ARRAY]));
  }
};

template <typename T, int WORD>
struct Scalar {
  __device__ static T load(const Words& words, const long long*) {
    const double first = __longlong_as_double(words.at[WORD]), second = __longlong_as_double(words.at[WORD + 1]);
    if constexpr (is_complex<T>) return cast<T>(Complex<double>{first, second});
    else if constexpr (is_real<T>) return T(first);
    else return T(words.at[WORD]);
  }
};

// Word 0 is the number of elements, and word 1 and array 0 the result. A thread takes ITEMS elements that are
// THREADS apart. It loads them all before it stores any, since the result may be an operand.
template <typename Ufunc, typename Index, int AXES, int ARRAYS, typename Out, typename... Operands>
__global__ void __launch_bounds__(THREADS) elementwise(Layout<AXES, ARRAYS> layout, Words words) {
  const Index first = Index(blockIdx.x) * (THREADS * ITEMS) + threadIdx.x, count = words.at[0];
  Out results[ITEMS];
  long long offsets[ITEMS][ARRAYS];
  await_earlier_kernels();
#pragma unroll
  for (int item = 0; item < ITEMS; item++) {
    layout.find(Index(first + item * THREADS), offsets[item]);
    if (first + item * THREADS < count) results[item] = cast<Out>(Ufunc::of(Operands::load(words, offsets[item])...));
  }
#pragma unroll
  for (int item = 0; item < ITEMS; item++)
    if (first + item * THREADS < count) *reinterpret_cast<Out*>(words.at[1] + offsets[item][0]) = results[item];
}

template <typename T>
__device__ T from_lane_above(T x, int distance) {
  if constexpr (is_complex<T>) return {from_lane_above(x.re, distance), from_lane_above(x.im, distance)};
  else if constexpr (sizeof(T) < sizeof(int)) return T(__shfl_down_sync(~0u, int(x), distance));
  else return __shfl_down_sync(~0u, x, distance);
}

// The words are the result, the input, and the numbers of results, of values for each and of parts. The result is
// dense, by part and then in the order of the kept axes. A group of LANES threads reduces one part of one result's
// values: a warp where those are adjacent in memory, and otherwise a thread. The groups' values interleave, and
// each thread has at least one. The order is fixed, so a sum repeats exactly.
template <typename Ufunc, typename Index, int KEPT, int REDUCED, int LANES, typename T, typename Stored>
__global__ void __launch_bounds__(THREADS) reduce(Layout<KEPT, 1> kept, Layout<REDUCED, 1> reduced, Words words) {
  const Index results = words.at[2], count = words.at[3], parts = words.at[4];
  const Word group = (Word(blockIdx.x) * THREADS + threadIdx.x) / LANES;
  await_earlier_kernels();
  if (group >= Word(results) * parts) return;
  long long start[1];
  kept.find(Index(group) % results, start);
  const auto value = [&](Index index) {
    long long offset[1];
    reduced.find(index, offset);
    return cast<T>(*reinterpret_cast<const Stored*>(words.at[1] + start[0] + offset[0]));
  };
  const Index first = Index(group) / results * LANES + threadIdx.x % LANES, step = parts * LANES;
  T total = value(first);
#pragma unroll 8
  for (Index index = first + step; index < count; index += step) total = Ufunc::of(total, value(index));
  for (int distance = LANES / 2; distance; distance /= 2) total = Ufunc::of(total, from_lane_above(total, distance));
  if (threadIdx.x % LANES == 0) reinterpret_cast<T*>(words.at[0])[group] = total;
}
