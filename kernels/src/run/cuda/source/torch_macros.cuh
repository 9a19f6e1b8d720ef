// What PyTorch's macros for device code stand for.

#define C10_DEVICE __device__
#define C10_HOST_DEVICE __host__ __device__
#define C10_ALWAYS_INLINE __forceinline__
#define C10_RESTRICT __restrict__
#define C10_WARP_SIZE 32
#define CUDA_KERNEL_ASSERT(holds) assert(holds)
// A kernel meets these only in `constexpr` functions.
#define TORCH_CHECK(holds, ...) ((holds) ? (void)0 : __trap())
#define STD_TORCH_CHECK TORCH_CHECK
