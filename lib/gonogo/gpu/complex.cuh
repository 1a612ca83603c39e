// The complex type of all kernels, laid out as NumPy's. kernels.py puts it before every kernel file.
//
// It has no arithmetic, because its users differ: the dense kernels keep subnormal numbers
// (dense/numbers.cuh), while the FFT's use ordinary operators, which flush them in single precision.
template <typename Real>
struct alignas(2 * sizeof(Real)) Complex {
  Real re, im;
};
