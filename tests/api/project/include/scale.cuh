#pragma once

#include <cublas_v2.h>
#include <cuda_fp16.h>
#include <nvtx3/nvToolsExt.h>

#include <vector>

#ifndef BLOCK
#define BLOCK 32
#endif

struct Workspace {
    cublasHandle_t handle;
    std::vector<float> sizes;
};

struct Affine {
    float scale;
    char is_negated;
    double shift;

    void describe(cudaStream_t stream) const { nvtxRangePushA("affine"); }
    __device__ float operator()(float x) const { return (is_negated ? -scale : scale) * x + (float)shift; }
    __device__ float at_random() const { return curand_uniform(nullptr); }
};

constexpr int twice(int x) { return 2 * x; }

template <class T> __device__ float widened(T x) { return x; }
template <> __device__ float widened<c10::qint8>(c10::qint8 x) { return 0; }

template <class T> __device__ T element(const T *from, int at) {
    // cuda_files.rs expects a fault on the next line.
    return from[at];
}
