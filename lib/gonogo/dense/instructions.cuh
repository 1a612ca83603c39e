// Inline PTX and intrinsics for the dense kernels.

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = ~0u;

// CuPy compiles with flush-to-zero. These keep single precision's subnormal numbers, as LAPACK does.
__device__ inline double fused(double a, double b, double c) { return fma(a, b, c); }
__device__ inline float fused(float a, float b, float c) { return __fmaf_ieee_rn(a, b, c); }
__device__ inline double times(double a, double b) { return a * b; }
__device__ inline float times(float a, float b) { return fused(a, b, 0.0f); }
__device__ inline double negated(double a) { return -a; }
__device__ inline float negated(float a) {
  asm("neg.f32 %0, %0;" : "+f"(a));
  return a;
}
__device__ inline double divided(double a, double b) { return a / b; }
__device__ inline float divided(float a, float b) {
  asm("div.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Whether a number is zero or subnormal.
__device__ inline bool is_tiny(double a) { return !(__double2hiint(a) & 0x7ff00000); }
__device__ inline bool is_tiny(float a) { return !(__float_as_uint(a) & 0x7f800000); }

// Good to about an ulp for a normal number whose reciprocal is normal, and branch-free, so that it overlaps
// other work.
__device__ inline double reciprocal(double a) {
  double r;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(r) : "d"(a));
  const double e = fma(-a, r, 1.0);
  return fma(r, fma(e, e, e), r);
}
__device__ inline float reciprocal(float a) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

// In double precision, a subnormal number gives infinity.
__device__ inline double reciprocal_sqrt(double a) {
  double r;
  asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(r) : "d"(a));
  const double e = fma(-a * r, r, 1.0);
  return fma(r * e, fma(e, 0.375, 0.5), r);
}
__device__ inline float reciprocal_sqrt(float a) {
  float r;
  asm("rsqrt.approx.f32 %0, %1;" : "=f"(r) : "f"(a));
  return fused(0.5f * r, fused(-fused(a, r, 0.0f), r, 1.0f), r);
}

__device__ inline float2 pair_at(const float* first) { return *reinterpret_cast<const float2*>(first); }
__device__ inline double2 pair_at(const double* first) { return *reinterpret_cast<const double2*>(first); }

__device__ inline unsigned nanoseconds() {
  unsigned now;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now));
  return now;
}

// A counter that other blocks wait on. What a block wrote before incrementing it is then visible.
__device__ inline int load_acquire(const int* counter) {
  int value;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  return value;
}
__device__ inline void increment_release(int* counter) {
  asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(counter) : "memory");
}

// Stores to shared memory under a predicate. An `if` would become a branch, and the compiler would move the
// values' arithmetic into it.
template <typename T>
__device__ inline void store_if(bool wanted, T* shared, const T& value) {
  uint4 parts[sizeof(T) / sizeof(uint4)];
  memcpy(parts, &value, sizeof(T));
  const unsigned place = __cvta_generic_to_shared(shared);
#pragma unroll
  for (int k = 0; k < sizeof(T) / sizeof(uint4); ++k) {
    asm volatile(
        "{ .reg .pred p;\n setp.ne.u32 p, %0, 0;\n @p st.shared.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(
            +wanted),
        "r"(place + 16 * k), "r"(parts[k].x), "r"(parts[k].y), "r"(parts[k].z), "r"(parts[k].w)
        : "memory");
  }
}

// cp.async: copies from global to shared memory that bypass registers. They are committed in groups, and
// awaited until at most PENDING groups are under way.
template <typename T>
__device__ inline void copy_async(T* shared, const T* global) {
  const unsigned place = __cvta_generic_to_shared(shared);
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(place), "l"(global), "n"(sizeof(T))
               : "memory");
}
__device__ inline void copy_async(uint4* shared, const uint4* global) {
  const unsigned place = __cvta_generic_to_shared(shared);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(place), "l"(global) : "memory");
}
__device__ inline unsigned long long cache_policy(bool streamed) {
  unsigned long long first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  return streamed ? first : normal;
}
__device__ inline void copy_async(uint4* shared, const uint4* global, unsigned long long policy) {
  const unsigned place = __cvta_generic_to_shared(shared);
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(place), "l"(global),
               "l"(policy)
               : "memory");
}
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING>
__device__ inline void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

#if __CUDA_ARCH__ >= 900
#define HAS_HOPPER_FEATURES

// The tensor cores' 16 x 8 x 4 product, in full double precision. With g = lane / 4 and q = lane % 4, a lane
// gives a[g][q], a[g + 8][q] and b[q][g], and holds columns 2q and 2q + 1 of rows g and g + 8.
__device__ inline void tensor_product(double& c00, double& c01, double& c10, double& c11, double a0,
                                      double a1, double b) {
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(c00), "+d"(c01), "+d"(c10), "+d"(c11)
      : "d"(a0), "d"(a1), "d"(b));
}

// The blocks of a cluster run at the same time, and reach each other's shared memory.
__device__ inline void cluster_barrier() {
  asm volatile("barrier.cluster.arrive.aligned;\n barrier.cluster.wait.aligned;" ::: "memory");
}
template <typename T>
__device__ inline const T* in_block(const T* shared, int rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(rank));
  return shared;
}

// An mbarrier that counts the bytes which other blocks send, round by round. Unlike a cluster barrier it has
// no fence, so it does not wait for earlier stores to global memory.
struct MBarrier {
  unsigned long long word;

  __device__ static unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }
  __device__ void open() {
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], 1;\n fence.mbarrier_init.release.cluster;" ::"r"(address(this))
        : "memory");
  }
  __device__ void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address(this)), "r"(bytes)
                 : "memory");
  }
  __device__ void send(uint4 value, uint4* place, int rank) {
    asm volatile(
        "{ .reg .b32 place, box;\n mapa.shared::cluster.u32 place, %0, %2;\n mapa.shared::cluster.u32 box, "
        "%1, %2;\n"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [place], {%3, %4, %5, %6}, [box]; "
        "}" ::"r"(address(place)),
        "r"(address(this)), "r"(rank), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
        : "memory");
  }
  // Other blocks release what they send at cluster scope, so it is acquired at that scope. From CUDA 12.8 the
  // acquire can cover shared memory alone, and then does not invalidate the L1 cache.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define WAIT_ORDER "relaxed"
#define AFTER_WAIT "fence.acquire.sync_restrict::shared::cluster.cluster;"
#else
#define WAIT_ORDER "acquire"
#define AFTER_WAIT ""
#endif
  __device__ void await(int round) {
    for (int done = 0; !done;) {
      asm volatile("{ .reg .pred p;\n mbarrier.try_wait.parity." WAIT_ORDER
                   ".cluster.shared::cta.b64 p, [%1], %2;\n selp.s32 %0, 1, 0, p; }"
                   : "=r"(done)
                   : "r"(address(this)), "r"(round & 1)
                   : "memory");
    }
    asm volatile(AFTER_WAIT ::: "memory");
  }
};
#else
// Never launched as a cluster on these GPUs.
__device__ inline void cluster_barrier() { __trap(); }
template <typename T>
__device__ inline const T* in_block(const T* shared, int) {
  return shared;
}
struct MBarrier {
  __device__ void open() {}
  __device__ void expect(int) {}
  __device__ void send(uint4, uint4*, int) {}
  __device__ void await(int) {}
};
#endif
