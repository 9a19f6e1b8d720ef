// The frame around the random functions of cuda_programs.rs.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

template <class T> __host__ __device__ void mix(uint64_t &state, T value) {
    uint64_t bits = 0;
    // The host and the device give different NaNs.
    if (value == value) memcpy(&bits, &value, sizeof value);
    state = (state ^ state >> 29) * 0x9e3779b97f4a7c15 + bits;
}

// Any bits, or a small number.
template <class T> __host__ __device__ T draw(uint64_t &state) {
    mix(state, 1);
    T value;
    const uint64_t bits = state ^ state >> 32;
    memcpy(&value, &bits, sizeof value);
    return state >> 63 ? value : T(T(int8_t(bits)) / T(4));
}

template <int N> __host__ __device__ uint64_t f(uint64_t state);

// FUNCTIONS

template <int N> __global__ void run(uint64_t *results) { results[threadIdx.x] = f<N>(threadIdx.x); }

// For each of the first `N` functions, counts the threads that agree with the host.
template <int N> void compare(int *agreeing) {
    if constexpr (N > 0) {
        uint64_t *results;
        cudaMallocManaged(&results, 256 * sizeof *results);
        run<N - 1><<<1, 256>>>(results);
        cudaDeviceSynchronize();
        int count = 0;
        for (int thread = 0; thread < 256; thread++) count += results[thread] == f<N - 1>(thread);
        cudaMemcpy(agreeing + N - 1, &count, sizeof count, cudaMemcpyHostToDevice);
        compare<N - 1>(agreeing);
    }
}
