// The search for a column's pivot: across a warp, then a block, then a cluster.
//
// Its latency sets the factorization's speed, so a rough search comes first. That compares only the leading
// bits of the magnitudes, with the index packed below them, and notes any tie. After a tie the exact search
// decides.

constexpr int GROUP = 8;  // the columns that are factored together, one row per thread
constexpr int MAX_WARPS = 8, MAX_BLOCKS = 16;

// A row's place is its position in LAPACK's order, then its position in the matrix, in 16 bits each.
constexpr unsigned NOWHERE = ~0u;  // of a row that has been a pivot, or lies past the end

// Magnitudes compare as their bits do, and NaN is then simply the largest. A key has the sign's bit set, or
// is 0 for no row.
constexpr unsigned PRESENT = 1u << 31, TIED = 128, INDEX = TIED - 1, LEADING = ~(TIED | INDEX);
__device__ inline unsigned high_bits(double a) { return __double2hiint(a) | PRESENT; }
__device__ inline unsigned high_bits(float a) { return __float_as_uint(a) | PRESENT; }
__device__ inline unsigned low_bits(double a) { return __double2loint(a); }
__device__ inline unsigned low_bits(float) { return 0; }

template <typename T>
struct alignas(16) Candidate {
  T row[GROUP];  // from the pivot's column on
  alignas(8) T inverse;
  alignas(8) unsigned place;
  unsigned key;
};

// The place of the warp's largest value, and among equals the first as LAPACK orders them.
template <typename T, int COUNT>
__device__ inline unsigned exact_best(const T (&values)[COUNT], const unsigned (&places)[COUNT]) {
  bool eligible[COUNT];
#pragma unroll
  for (int r = 0; r < COUNT; ++r) eligible[r] = places[r] != NOWHERE;
  unsigned best;
#pragma unroll
  for (int word = 0; word < 3; ++word) {
    unsigned bits[COUNT];
    best = 0;
#pragma unroll
    for (int r = 0; r < COUNT; ++r) {
      bits[r] = word == 0 ? high_bits(values[r]) : word == 1 ? low_bits(values[r]) : ~places[r];
      best = max(best, eligible[r] ? bits[r] : 0);
    }
    best = __reduce_max_sync(ALL_LANES, best);
#pragma unroll
    for (int r = 0; r < COUNT; ++r) eligible[r] &= bits[r] == best;
  }
  return ~best;
}

// The index of the best candidate. `key` gets its leading bits, and whether it was tied here or before.
template <bool EXACT, typename T>
__device__ inline int best_of(const Candidate<T>* candidates, int count, unsigned& key) {
  const int lane = threadIdx.x % WARP;
  const Candidate<T>& candidate = candidates[min(lane, count - 1)];
  if (EXACT) {
    key = 0;
    const unsigned place = exact_best<T, 1>({candidate.row[0]}, {candidate.place});
    return __ffs(__ballot_sync(ALL_LANES, candidate.place == place)) - 1;
  }
  const unsigned best = __reduce_max_sync(ALL_LANES, candidate.key);
  const unsigned ties =
      __ballot_sync(ALL_LANES, candidate.key != best && !((candidate.key ^ best) & LEADING));
  key = (best & ~INDEX) | (ties ? TIED : 0);
  return best & INDEX;
}

// Lives in shared memory. Double buffering is enough, since no warp gets two rounds ahead of the rest.
template <typename T, bool CLUSTER>
struct Search {
  Candidate<T> of_warps[2][MAX_WARPS], of_blocks[2][MAX_BLOCKS];
  MBarrier barriers[2];

  // Every warp offers its best row whole, so that one barrier serves both the search and the broadcast.
  template <bool EXACT, int ROWS>
  __device__ Candidate<T> find(const T (&a)[ROWS][GROUP], const unsigned (&places)[ROWS], int round, int rank,
                               int ranks) {
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP,
              parity = round & 1;
    static_assert(ROWS * WARP <= TIED, "a key must index the rows of a warp");
    T values[ROWS], inverses[ROWS];
    unsigned keys[ROWS], best = 0;
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      values[r] = a[r][0];
      keys[r] = (places[r] == NOWHERE ? 0 : high_bits(a[r][0]) & LEADING) | (r * WARP + lane);
      best = max(best, keys[r]);
      inverses[r] = reciprocal(a[r][0]);
    }
    best = EXACT ? exact_best(values, places) : __reduce_max_sync(ALL_LANES, best);
    bool tie = false;
#pragma unroll
    for (int r = 0; r < ROWS; ++r) tie |= keys[r] != best && !((keys[r] ^ best) & LEADING);
    const unsigned offered = (best & LEADING) | (__any_sync(ALL_LANES, tie) ? TIED : 0) | warp;

    Candidate<T> offer;
    bool won = false;
    unsigned leading = keys[0];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const bool wins = EXACT ? places[r] == best && (best != NOWHERE || r + lane == 0) : keys[r] == best;
      won |= wins;
      if (r > 0 && !(EXACT ? wins : keys[r] > leading))
        continue;  // the rough choice need not wait for `best`
      leading = keys[r];
      offer.inverse = inverses[r], offer.place = places[r];
#pragma unroll
      for (int c = 0; c < GROUP; ++c) offer.row[c] = a[r][c];
    }
    offer.key = offered;
    store_if(won, &of_warps[parity][warp], offer);
    __syncthreads();

    unsigned key;
    const Candidate<T>* candidates = of_warps[parity];
    if (CLUSTER) {  // a thread sends one part of the block's best to one block
      constexpr int PARTS = sizeof(Candidate<T>) / sizeof(uint4);
      const int part = threadIdx.x % PARTS, other = threadIdx.x / PARTS;
      if (warp * WARP < ranks * PARTS) {
        uint4 value =
            reinterpret_cast<const uint4*>(candidates + best_of<EXACT>(candidates, warps, key))[part];
        if (part == PARTS - 1) value.w = key | rank;
        if (other < ranks)
          barriers[parity].send(value, reinterpret_cast<uint4*>(of_blocks[parity] + rank) + part, other);
      }
      if (threadIdx.x == blockDim.x - 1) barriers[parity].expect(ranks * sizeof(Candidate<T>));
      barriers[parity].await(round >> 1);
      candidates = of_blocks[parity];
    }
    Candidate<T> winner = candidates[best_of<EXACT>(candidates, CLUSTER ? ranks : warps, key)];
    winner.key = key;
    return winner;
  }
};
