// Correct kernels that use many features of CUDA. cuda_language.rs launches them.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>
#include <stdint.h>

struct Max { __device__ float operator()(float a, float b) const { return isnan(a) || a > b ? a : b; } };
struct Sum { __device__ float operator()(float a, float b) const { return a + b; } };

template <class Join> __device__ __forceinline__ float over_block(float x, float nothing, Join join) {
    static __shared__ float of_warp[32];
    const int lane = threadIdx.x % warpSize;
#pragma unroll
    for (int bit = 16; bit > 0; bit >>= 1) x = join(x, __shfl_xor_sync(0xffffffff, x, bit));
    __syncthreads();
    if (lane == 0) of_warp[threadIdx.x / warpSize] = x;
    __syncthreads();
    x = lane < blockDim.x / warpSize ? of_warp[lane] : nothing;
    for (int by = 1; by < 32; by <<= 1) {
        const float before = __shfl_up_sync(0xffffffff, x, by);
        if (lane >= by) x = join(x, before);
    }
    return __shfl_sync(0xffffffff, x, 31);
}

template <typename T>
__global__ void __launch_bounds__(96) softmax(const T *__restrict__ x, T *__restrict__ y, int n, size_t down, size_t across) {
    const auto at = [&](int64_t i) { return static_cast<float>(__ldg(x + blockIdx.x * down + i * across)); };
    constexpr float lowest = -INFINITY;
    float largest = lowest, sum = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) largest = Max()(largest, at(i));
    largest = over_block(largest, lowest, Max());
    for (int i = threadIdx.x; i < n; i += blockDim.x) sum += __expf(at(i) - largest);
    sum = over_block(sum, 0, Sum());
    for (int i = threadIdx.x; i < n; i += blockDim.x) y[blockIdx.x * n + i] = T(__fdividef(expf(at(i) - largest), sum));
}

__device__ void splat(half2 &to, float x) { to = __float2half2_rn(x); }
__device__ void splat(__nv_bfloat162 &to, float x) { to = __floats2bfloat162_rn(x, x); }

template <typename Pair> __global__ void pairs(const Pair *xs, Pair *ys) {
    Pair one, four;
    splat(one, 1);
    splat(four, 4);
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    const Pair x = xs[i];
    ys[i] = __hsub2(h2rsqrt(__hfma2(x, x, one)) * h2exp(__hmax2(x, -x)), x / four);
}

namespace counting {

__global__ void votes(const float *x, long long *of_block, long long *of_warp) {
    const int block = blockIdx.z * gridDim.y + blockIdx.y, thread = threadIdx.y * blockDim.x + threadIdx.x;
    const bool is_positive = x[block * 64 + thread] > 0;
    const int in_warp = __popc(__ballot_sync(0xffffffff, is_positive));
    const bool agrees = __all_sync(0xffffffff, in_warp == __reduce_add_sync(0xffffffff, (int)is_positive));
    const int in_block = __syncthreads_count(is_positive);
    if (thread % 32 == 0) of_warp[block * 2 + thread / 32] = agrees ? in_warp : -1;
    if (thread == 0) of_block[block] = in_block;
}

}

template <typename T> __global__ void partial_sums(const T *x, T *partial, int n) {
    extern __shared__ __align__(8) unsigned char memory[];
    T *sums = reinterpret_cast<T *>(memory);
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    sums[threadIdx.x] = i < n ? x[i] : T(0);
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x == 0) partial[blockIdx.x] = sums[0];
}

template <typename T> __global__ void subtract_mean(const T *x, const T *partial, T *y, int n) {
    T sum = 0;
    for (int block = 0; block < gridDim.x; block++) sum += partial[block];
    const int i = min(blockIdx.x * blockDim.x + threadIdx.x, n - 1);
    y[i] = x[i] - sum / n;
}
