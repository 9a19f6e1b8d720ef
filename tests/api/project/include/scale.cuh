#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <vector>

#ifndef BLOCK
#error "the build defines BLOCK"
#endif

struct Affine {
    float scale;
    char is_negated;
    double shift;

    __device__ float operator()(float x) const { return (is_negated ? -scale : scale) * x + (float)shift; }
};

constexpr int twice(int x) { return 2 * x; }

template <class T> __device__ float widened(T x) { return x; }

template <class T> __device__ T element(const T *from, int at) {
    // cuda_files.rs expects a fault on the next line.
    return from[at];
}
