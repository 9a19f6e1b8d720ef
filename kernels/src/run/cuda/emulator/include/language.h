// CUDA's keywords, built-in variables, barriers and shuffles.

#define __CUDACC__ 1

#define __global__
#define __device__
#define __host__
#define __constant__
#define __managed__
#define __grid_constant__
#define __forceinline__ inline
#define __maxnreg__(count)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__ __align__
#define __builtin_assume(holds) ((void)0)
// These two are rewritten after the preprocessor has run.
#define __shared__ __shared__
#define __launch_bounds__ __launch_bounds__
// It would let the compiler move accesses across barriers, which it sees as plain calls.
#define __restrict__
#define __restrict

// The runner changes these only while the thread is not running.
extern "C" const uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

namespace parity {

template <class To, class From> inline To bits(From x) {
    static_assert(sizeof(To) == sizeof(From), "");
    To y;
    __builtin_memcpy((void *)&y, &x, sizeof y);
    return y;
}

// Into and out of a register.
template <class T> inline Word word(T x) {
    static_assert(sizeof x <= sizeof(Word), "");
    Word bits = 0;
    __builtin_memcpy(&bits, &x, sizeof x);
    return bits;
}
inline Word word(int x) { return x; }
template <class T> inline T unword(Word bits) {
    T x;
    __builtin_memcpy((void *)&x, &bits, sizeof x);
    return x;
}
template <class T> inline void put(T &to, Word bits) { to = unword<T>(bits); }
template <class T> inline void put(volatile T &to, Word bits) { to = unword<T>(bits); }

struct DynamicShared {
    template <class Array> operator Array &() const { return *(Array *)dynamic_shared; }
};

inline unsigned rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
inline int lane() { return rank() % 32; }

template <class T> inline T shuffle(unsigned mask, T x, int from, int width) {
    Word words[(sizeof x + sizeof(Word) - 1) / sizeof(Word)] = {};
    __builtin_memcpy(words, &x, sizeof x);
    for (Word &word : words) word = exchange(mask, word, from, width);
    __builtin_memcpy((void *)&x, words, sizeof x);
    return x;
}

// A braced list is evaluated from left to right, which the arguments of a call are not.
template <class... Ts> struct Call {
    Call(void (*kernel)(Ts...), Ts... arguments) { kernel(arguments...); }
};
template <class T> __attribute__((no_sanitize("thread"))) T argument(void *const *&next) { return *(T *)*next++; }

template <auto KERNEL, class... Ts> constexpr Entry entry(void (*)(Ts...)) {
    return [](void *const *next) { Call<Ts...>{KERNEL, argument<Ts>(next)...}; };
}
#define PARITY_ENTRY(...) parity::entry<__VA_ARGS__>(__VA_ARGS__)

}

inline void __syncthreads() { parity::barrier(false); }
inline void __syncwarp(unsigned mask = ~0u) { parity::sync_lanes(mask); }

template <class T> inline T __shfl_sync(unsigned mask, T x, int from, int width = 32) {
    return parity::shuffle(mask, x, (parity::lane() & -width) | (from & (width - 1)), width);
}

// The instruction takes five bits of a distance.
template <class T> inline T __shfl_up_sync(unsigned mask, T x, unsigned by, int width = 32) {
    const int own = parity::lane(), other = own - by % 32;
    return parity::shuffle(mask, x, other >= (own & -width) ? other : own, width);
}

template <class T> inline T __shfl_down_sync(unsigned mask, T x, unsigned by, int width = 32) {
    const int own = parity::lane(), other = own + by % 32;
    return parity::shuffle(mask, x, other <= (own | (width - 1)) ? other : own, width);
}

template <class T> inline T __shfl_xor_sync(unsigned mask, T x, int bits, int width = 32) {
    const int own = parity::lane(), other = (own ^ bits) & 31;
    return parity::shuffle(mask, x, other <= (own | (width - 1)) ? other : own, width);
}

inline float __int_as_float(int x) { return parity::bits<float>(x); }
inline float __uint_as_float(unsigned x) { return parity::bits<float>(x); }
inline int __float_as_int(float x) { return parity::bits<int>(x); }
inline unsigned __float_as_uint(float x) { return parity::bits<unsigned>(x); }

// Shared memory is static variables, whose addresses fit 32 bits.
inline unsigned long __cvta_generic_to_shared(const volatile void *pointer) { return (unsigned long)pointer; }
inline void *__cvta_shared_to_generic(unsigned long address) { return (void *)address; }
