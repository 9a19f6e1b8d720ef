// The limits of PyTorch's narrow floats. For NVRTC, `std` stands for `cuda::std`.

#ifdef PARITY_EMULATOR
namespace std {
#else
namespace cuda::std {
#endif

#define PARITY_TORCH_BITS(T, bits) T(bits, T::from_bits())
template <> PARITY_NARROW_LIMITS(c10::Half, PARITY_TORCH_BITS, 16, 11, true)
template <> PARITY_NARROW_LIMITS(c10::BFloat16, PARITY_TORCH_BITS, 16, 8, true)
template <> PARITY_NARROW_LIMITS(c10::Float8_e4m3fn, PARITY_TORCH_BITS, 8, 4, false)
template <> PARITY_NARROW_LIMITS(c10::Float8_e5m2, PARITY_TORCH_BITS, 8, 3, true)

}
