// The search for a column's pivot: across a warp, then a block, then a cluster.

constexpr int GROUP = 8;  // the columns that are factored together, a row to a thread
constexpr int MOST_WARPS = 8, MOST_BLOCKS = 16;

// A row's place is its position in LAPACK's order, then its position in the matrix, in 16 bits each.
constexpr unsigned NOWHERE = ~0u;  // of a row that has been a pivot, or lies past the end

// Magnitudes compare as their bits do, and NaN is then simply the largest.
__device__ inline unsigned high_bits(double a) { return __double2hiint(a) & 0x7fffffff; }
__device__ inline unsigned high_bits(float a) { return __float_as_uint(a) & 0x7fffffff; }
__device__ inline unsigned low_bits(double a) { return __double2loint(a); }
__device__ inline unsigned low_bits(float) { return 0; }

template <typename T>
struct alignas(16) Candidate {
  T row[GROUP];  // from the pivot's column on
  T inverse;
  unsigned place, key;  // the key is 0 for no row, and else one more than the high bits
};

// Of the lanes that are `tied`, the one with the largest low bits, and among those the first as LAPACK orders
// them.
__device__ inline unsigned first_place(bool tied, unsigned low, unsigned place) {
  const unsigned largest = __reduce_max_sync(ALL_LANES, tied ? low : 0);
  return __reduce_min_sync(ALL_LANES, tied && low == largest ? place : NOWHERE);
}

template <typename T>
__device__ inline const Candidate<T>& best_of(const Candidate<T>* candidates, int count) {
  const int lane = threadIdx.x % WARP;
  const unsigned key = lane < count ? candidates[lane].key : 0, largest = __reduce_max_sync(ALL_LANES, key);
  const bool tied = key == largest && lane < count;
  unsigned lanes = __ballot_sync(ALL_LANES, tied);
  if (__builtin_expect(lanes & (lanes - 1) && largest, 0)) {
    const Candidate<T>& own = candidates[tied ? lane : 0];
    lanes = __ballot_sync(ALL_LANES, first_place(tied, low_bits(own.row[0]), own.place) == own.place && tied);
  }
  return candidates[31 - __clz(lanes)];
}

// Lives in shared memory. Two of everything are enough, since nobody gets two columns ahead of the rest.
template <typename T, bool CLUSTER>
struct Search {
  Candidate<T> of_warps[2][MOST_WARPS], of_blocks[2][MOST_BLOCKS];
  Mailbox mailboxes[2];

  // Every warp offers its best row whole, so that one barrier serves both the search and the broadcast.
  template <int ROWS>
  __device__ const Candidate<T>& find(const T (&a)[ROWS][GROUP], const unsigned (&places)[ROWS], int column,
                                      int rank, int ranks) {
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP,
              turn = column & 1;
    unsigned keys[ROWS], key = 0;
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
      key = max(key, keys[r] = places[r] == NOWHERE ? 0 : high_bits(a[r][0]) + 1);
    key = __reduce_max_sync(ALL_LANES, key);
    T inverses[ROWS];
    bool won[ROWS];
    int winners = 0;
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      inverses[r] = reciprocal(a[r][0]);
      winners += __popc(__ballot_sync(ALL_LANES, won[r] = keys[r] == key && key));
    }
    if (__builtin_expect(winners > 1, 0)) {
      unsigned low = 0, place = NOWHERE;
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        const unsigned own = low_bits(a[r][0]);
        if (won[r] && (own > low || (own == low && places[r] < place))) low = own, place = places[r];
      }
      place = first_place(place != NOWHERE, low, place);
#pragma unroll
      for (int r = 0; r < ROWS; ++r) won[r] = places[r] == place;
    }

    Candidate<T>& offer = of_warps[turn][warp];
    if (lane == 0) offer.key = key;
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      if (!won[r]) continue;
#pragma unroll
      for (int c = 0; c < GROUP; ++c) offer.row[c] = a[r][c];
      offer.inverse = inverses[r], offer.place = places[r];
    }
    __syncthreads();
    if (!CLUSTER) return best_of(of_warps[turn], warps);

    // A lane sends one part to one block.
    constexpr int PARTS = sizeof(Candidate<T>) / sizeof(uint4);
    if (warp * WARP < ranks * PARTS) {
      const Candidate<T>& best = best_of(of_warps[turn], warps);
      const int part = threadIdx.x % PARTS, other = threadIdx.x / PARTS;
      uint4* place = reinterpret_cast<uint4*>(&of_blocks[turn][rank]) + part;
      if (other < ranks) mailboxes[turn].send(reinterpret_cast<const uint4*>(&best)[part], place, other);
    }
    if (threadIdx.x == blockDim.x - 1) mailboxes[turn].expect(ranks * sizeof(Candidate<T>));
    mailboxes[turn].await(column >> 1);
    return best_of(of_blocks[turn], ranks);
  }
};
