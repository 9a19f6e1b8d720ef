// A typical project file: kernels among host code that needs libraries which are not installed.

#include <torch/extension.h>

#include "scale.cuh"

C10_DIAGNOSTIC_PUSH_AND_IGNORED_IF_DEFINED("-Wunused")

static Workspace workspace;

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

__global__ void noise(float *x, Affine affine) { *x = affine.at_random(); }

void scale(torch::Tensor x) {
    AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "scale", [&] {
        scale<scalar_t, BLOCK><<<1, BLOCK, 0, at::cuda::getCurrentCUDAStream()>>>(x.data_ptr<scalar_t>());
    });
}

}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("scale", &ops::scale); }

int main() { ops::noise<<<1, 1>>>(nullptr, {}); }
