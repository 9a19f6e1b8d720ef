// A typical project file, with kernels and the host code that launches them.

#include "scale.cuh"

static std::vector<float> workspace;

namespace ops {

template <class T, int THREADS>
__global__ void __launch_bounds__(THREADS) scale(T *x, const int *order, const float *bias, Affine affine, int n) {
    __shared__ float staged[twice(THREADS)];
    for (int i = threadIdx.x; i < n; i += THREADS) staged[i] = widened(element(x, order[i]));
    __syncthreads();
    const auto offset = [=] __device__(int i) { return bias ? bias[i] : 0; };
    cudaGridDependencySynchronize();
#pragma unroll 2
    for (int i = threadIdx.x; i < n; i += THREADS) x[i] = affine(staged[i]) + offset(i);
}

template <class T> struct Operands { const T *x; const long *order; T *y; int n; };

__constant__ Affine constant_affine;

template <class T> __global__ void gather(const Operands<T> all) {
    for (int i = blockIdx.x * BLOCK + threadIdx.x; i < all.n; i += gridDim.x * BLOCK) {
        all.y[i] = constant_affine(widened(all.x[all.order[i]]));
    }
}

template <class T> cudaError_t run_scale(const T *x, const long *order, T *y, int n, cudaStream_t stream) {
    cudaDeviceProp card;
    cudaGetDeviceProperties(&card, 0);
    const Affine affine = {0.5f, true, 3};
    cudaMemcpyToSymbolAsync(constant_affine, &affine, sizeof affine, 0, cudaMemcpyHostToDevice, stream);
    T *staged;
    cudaMallocAsync(&staged, n * sizeof(T), stream);
    gather<<<min(card.multiProcessorCount, 2), BLOCK, 0, stream>>>(Operands<T>{x, order, staged, n});
    cudaMemcpyAsync(y, staged, n * sizeof(T), cudaMemcpyDeviceToDevice, stream);
    return cudaFreeAsync(staged, stream);
}

}

int main() { return ops::run_scale<float>(nullptr, nullptr, nullptr, 0, 0); }
