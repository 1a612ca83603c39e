// Goes before every kernel file.

// Lets the next kernel start its launch and its loads of constant data, then waits until all that earlier
// kernels wrote is visible. On small grids that hides a third of the time. Before Hopper, and in an
// ordinary launch, kernels run strictly in turn and this does nothing.
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The shared memory whose size the launch gives.
template <typename T>
__device__ inline T* dynamic_shared() {
  extern __shared__ uint4 dynamic_words[];
  return reinterpret_cast<T*>(dynamic_words);
}
