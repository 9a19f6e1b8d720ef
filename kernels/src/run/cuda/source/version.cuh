// The macros in which CUDA's headers tell their version.

#ifndef CUDART_VERSION
#define CUDART_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
#endif
#ifndef CUDA_VERSION
#define CUDA_VERSION CUDART_VERSION
#endif
#ifndef __CUDA_ARCH_LIST__
#define __CUDA_ARCH_LIST__ __CUDA_ARCH__
#endif
#ifndef __CUDACC_RTC__
#define __CUDACC_VER_BUILD__ 0
// CUDA 12 came with CUB 2 of the same minor version, and CUDA 13 with CUB 3.
#define CUB_VERSION ((__CUDACC_VER_MAJOR__ - 10) * 100000 + __CUDACC_VER_MINOR__ * 100)
#endif
