// The kernels of device.rs. `n` is always 32, which the compiler does not know.

#include <cooperative_groups.h>
#include <cub/block/block_load.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_store.cuh>
#include <cuda/barrier>
#include <cuda_fp16.h>

#define KERNEL(name) __global__ void name(const float *x, float *y, int n)
#define I threadIdx.x

KERNEL(mask_by_shift) { y[I] = __shfl_sync((1u << n) - 1, x[I], 0); }

KERNEL(integer_relu) {
    int value = x[I];
    asm("max.relu.s32 %0, %0, %0;" : "+r"(value));
    y[I] = value;
}

KERNEL(half_to_char) { y[I] = (signed char)__float2half(x[I]); }

KERNEL(large_lrint) { y[I] = min(lrintf(x[I]), 127L); }

KERNEL(exchange) { atomicExch(y + I, x[I]); }

KERNEL(after_cubs_storage) {
    using Reduce = cub::BlockReduce<float, 64>;
    __shared__ alignas(16) char memory[sizeof(Reduce::TempStorage) + sizeof(float)];
    float &total = *reinterpret_cast<float *>(memory + sizeof(Reduce::TempStorage));
    const float sum = Reduce(*reinterpret_cast<Reduce::TempStorage *>(memory)).Sum(x[I]);
    if (I == 0) total = sum;
    __syncthreads();
    y[I] = total;
}

KERNEL(dropped_padding) {
    __shared__ volatile float tile[64];
    if (I < n) tile[I] = x[I];
    const float value = tile[I];
    if (I < n) y[I] = value;
}

KERNEL(with_cuda_barrier) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ alignas(16) float tile[64];
    if (I == 0) init(&barrier, blockDim.x);
    __syncthreads();
    cuda::memcpy_async(cooperative_groups::this_thread_block(), tile, x, cuda::aligned_size_t<16>(sizeof tile), barrier);
    barrier.arrive_and_wait();
    y[I] = tile[63 - I];
}

template <bool FAULTY> KERNEL(cube) { y[I] = FAULTY ? __powf(x[I], 3) : x[I] * x[I] * x[I]; }

template <bool FAULTY> KERNEL(shifted) { y[I] = __uint_as_float(__float_as_uint(x[I]) >> (FAULTY ? n : n - 32)); }

template <bool FAULTY> KERNEL(load_twice) {
    using Load = cub::BlockLoad<float, 128, 4, cub::BLOCK_LOAD_TRANSPOSE>;
    __shared__ Load::TempStorage storage;
    for (int at = 0; at < 1024; at += 512) {
        float items[4];
        Load(storage).Load(x + at, items);
        if (!FAULTY) __syncthreads();
        cub::StoreDirectBlocked(I, y + at, items);
    }
}

__device__ float parts[128];
__device__ unsigned finished;

template <bool FAULTY, class Partial> KERNEL(last_block) {
    Partial *partial = parts;
    if (I != 0) return;
    float sum = 0;
    for (int i = 0; i < n; i++) sum += x[blockIdx.x * n + i];
    partial[blockIdx.x] = sum;
    if (!FAULTY) __threadfence();
    if (atomicInc(&finished, gridDim.x - 1) == gridDim.x - 1) *y = partial[0] + partial[1] + partial[2] + partial[3];
}

template <bool FAULTY> KERNEL(through_local) {
    float own[32];
    for (int i = 0; i < n + FAULTY; i++) own[i] = x[i % n];
    y[I] = own[n - 1 - I];
}

template <bool FAULTY> __global__ void reverse(const float *x, float *y) {
    const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    parts[grid.thread_rank()] = x[grid.thread_rank()];
    if (!FAULTY) grid.sync();
    y[grid.thread_rank()] = parts[127 - grid.thread_rank()];
}

template <bool FAULTY> cudaError_t reverse_grid(const float *x, float *y) {
    void *arguments[] = {&x, &y};
    return cudaLaunchCooperativeKernel(reverse<FAULTY>, 2, 64, arguments);
}
