// Mostly one block for each row of `x`. With FAULTY, a kernel has the fault that cuda.rs describes.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define ROW(pointer) ((pointer) + blockIdx.x * n)
#define EACH(i, count) for (int i = threadIdx.x; i < (count); i += blockDim.x)

__device__ float own_sum(const float *row, int n) {
    float sum = 0;
    EACH(i, n) sum += row[i];
    return sum;
}

template <bool FAULTY> __global__ void write_all(const float *x, float *y, int n) {
    const int i = threadIdx.x;
    const float value = i < n ? ROW(x)[i] : 0;
    if (!FAULTY && i >= n) return;
    // cuda.rs expects the fault on the next line.
    ROW(y)[i] = 2 * value;
}

template <bool FAULTY> __global__ void by_float4(const float *x, float *y, int n) {
    EACH(i, n / 4) {
        const float4 v = reinterpret_cast<const float4 *>(ROW(x))[i];
        reinterpret_cast<float4 *>(ROW(y))[i] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
    }
    if (!FAULTY) EACH(i, n % 4) ROW(y)[n - 1 - i] = 2 * ROW(x)[n - 1 - i];
}

template <bool FAULTY> __global__ void in_place(float *x, float *y, int n) {
    EACH(i, n) ROW(y)[i] = FAULTY ? ROW(x)[i] *= 2 : ROW(x)[i] * 2;
}

template <bool FAULTY> __global__ void warp_sums(const float *x, float *y, int n) {
    __shared__ float of_warp[4];
    float sum = own_sum(ROW(x), n);
    for (int by = 16; by > 0; by /= 2) sum += __shfl_down_sync(0xffffffff, sum, by);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x == 0) y[blockIdx.x] = FAULTY ? sum : of_warp[0] + of_warp[1] + of_warp[2] + of_warp[3];
}

template <bool FAULTY> __global__ void relu(const float *x, float *y, int n) {
    EACH(i, n) ROW(y)[i] = FAULTY ? fmaxf(ROW(x)[i], 0) : ROW(x)[i] < 0 ? 0 : ROW(x)[i];
}

template <bool FAULTY> __global__ void sum_half2(const __half *x, __half *y, int n) {
    const half2 *pairs = reinterpret_cast<const half2 *>(ROW(x));
    half2 narrow = __float2half2_rn(0);
    float wide = 0;
    for (int i = 0; i < n / 2; i++) {
        narrow = __hadd2(narrow, pairs[i]);
        wide += __low2float(pairs[i]) + __high2float(pairs[i]);
    }
    y[blockIdx.x] = FAULTY ? narrow.x + narrow.y : __float2half(wide);
}

template <bool FAULTY> __global__ void scale_bf16(const __nv_bfloat16 *x, __nv_bfloat16 *y, int n) {
    EACH(i, n) {
        const float value = __bfloat162float(ROW(x)[i]) * 0.3f;
        ROW(y)[i] = FAULTY ? __float2bfloat16_rz(value) : __float2bfloat16(value);
    }
}

extern "C" __global__ void atomic_sum(const float *x, float *y, int n) {
    atomicAdd(y + blockIdx.x, own_sum(ROW(x), n));
}

template <bool FAULTY> __global__ void tree_sum(const float *x, float *y, int n) {
    __shared__ float sums[128];
    sums[threadIdx.x] = own_sum(ROW(x), n);
    __syncthreads();
    for (int half = 64; half > 0; half /= 2) {
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
        if (!FAULTY) __syncthreads();
    }
    if (threadIdx.x == 0) y[blockIdx.x] = sums[0];
}

template <bool FAULTY> __global__ void slot_sum(const float *x, float *y, int n) {
    __shared__ float slots[128];
    if (!FAULTY || threadIdx.x < n) slots[threadIdx.x] = own_sum(ROW(x), n);
    __syncthreads();
    if (threadIdx.x != 0) return;
    float sum = 0;
    for (int i = 0; i < 128; i++) sum += slots[i];
    y[blockIdx.x] = sum;
}

__device__ void put(float *stage, float value) {
    stage[threadIdx.x] = value;
    __syncthreads();
}

template <bool FAULTY> __global__ void staged(const float *x, float *y, int n) {
    extern __shared__ float stage[];
    if (!FAULTY) put(stage, threadIdx.x < n ? ROW(x)[threadIdx.x] : 0);
    else if (threadIdx.x < n) put(stage, ROW(x)[threadIdx.x]);
    else put(stage, 0);
    EACH(i, n) ROW(y)[n - 1 - i] = 2 * stage[n - 1 - i];
}

template <bool FAULTY> __global__ void lane_max(const float *x, float *y, int n) {
    if (threadIdx.x >= n) return;
    float largest = ROW(x)[threadIdx.x];
    for (int by = 16; by > 0; by /= 2) {
        const float other = __shfl_down_sync(0xffffffff, largest, by);
        if (FAULTY || threadIdx.x + by < n) largest = fmaxf(largest, other);
    }
    if (threadIdx.x == 0) y[blockIdx.x] = largest;
}

template <bool FAULTY> __global__ void butterfly(float *x, int n) {
    EACH(i, n) {
        const float first = x[i];
        x[i] = first + x[n + i];
        x[n + i] = (FAULTY ? x[i] : first) - x[n + i];
    }
}

template <bool FAULTY> __global__ void shift(float *x, int n) {
    const float next = x[(threadIdx.x + 1) % n];
    if (!FAULTY) __syncthreads();
    x[threadIdx.x] = next;
}

template <bool FAULTY> __global__ void prefetch(const volatile float *x, float *y, int n) {
    const int i = threadIdx.x;
    const float value = FAULTY || i < n ? ROW(x)[i] : 0;
    if (i < n) ROW(y)[i] = 2 * value;
}
