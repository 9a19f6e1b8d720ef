// A softmax and a flash attention in everyday CUDA, for timing the emulator.

#include <math.h>

template <class Join> __device__ float over_warp(float x, Join join) {
    for (int bit = 16; bit > 0; bit /= 2) x = join(x, __shfl_xor_sync(~0u, x, bit));
    return x;
}

struct Max { __device__ float operator()(float a, float b) const { return fmaxf(a, b); } };
struct Sum { __device__ float operator()(float a, float b) const { return a + b; } };

template <class Join> __device__ float over_block(float x, Join join) {
    __shared__ float of_warp[8];
    x = over_warp(x, join);
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = x;
    __syncthreads();
    x = of_warp[0];
    for (int warp = 1; warp < 8; warp++) x = join(x, of_warp[warp]);
    return x;
}

// A block of 256 threads for each row.
__global__ void softmax(const float *x, float *y, int n) {
    x += blockIdx.x * n, y += blockIdx.x * n;
    float largest = -INFINITY, sum = 0;
    for (int i = threadIdx.x; i < n; i += 256) largest = fmaxf(largest, x[i]);
    largest = over_block(largest, Max());
    for (int i = threadIdx.x; i < n; i += 256) sum += expf(x[i] - largest);
    sum = over_block(sum, Sum());
    for (int i = threadIdx.x; i < n; i += 256) y[i] = expf(x[i] - largest) / sum;
}

// Heads of width 64. A thread has one query, and the block of 64 threads shares tiles of 32 keys and values.
__global__ void attention(const float *q, const float *k, const float *v, float *y, int n) {
    constexpr int WIDTH = 64, TILE = 32;
    __shared__ float keys[TILE][WIDTH], values[TILE][WIDTH];
    const int head = blockIdx.y * n * WIDTH, row = head + (blockIdx.x * 64 + threadIdx.x) * WIDTH;
    float query[WIDTH], out[WIDTH] = {}, largest = -INFINITY, sum = 0;
    for (int d = 0; d < WIDTH; d++) query[d] = q[row + d] / 8;
    for (int start = 0; start < n; start += TILE) {
        __syncthreads();
        for (int j = 0; j < TILE; j++) {
            keys[j][threadIdx.x] = k[head + (start + j) * WIDTH + threadIdx.x];
            values[j][threadIdx.x] = v[head + (start + j) * WIDTH + threadIdx.x];
        }
        __syncthreads();
        for (int j = 0; j < TILE; j++) {
            float score = 0;
            for (int d = 0; d < WIDTH; d++) score += query[d] * keys[j][d];
            const float next = fmaxf(largest, score), old = expf(largest - next), weight = expf(score - next);
            largest = next, sum = sum * old + weight;
            for (int d = 0; d < WIDTH; d++) out[d] = out[d] * old + weight * values[j][d];
        }
    }
    for (int d = 0; d < WIDTH; d++) y[row + d] = out[d] / sum;
}
