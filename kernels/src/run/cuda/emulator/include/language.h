// CUDA's keywords, built-in variables, barriers and shuffles.

#define PARITY_EMULATOR 1
#define __CUDACC__ 1
#define __CUDA_ARCH__ 900

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static __attribute__((used, aligned(parity::SHARED_ALIGNMENT)))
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

struct DynamicShared {
    template <class Array> operator Array &() const { return *(Array *)dynamic_shared; }
};

inline int lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }

// A lane that reads from one that takes no part gets NaN, since CUDA leaves that undefined.
struct Shuffle { unsigned long long given, taken; int from; };
__attribute__((no_sanitize("thread"))) inline void exchange(void *const *lanes) {
    for (int i = 0; i < 32; i++) {
        if (Shuffle *own = (Shuffle *)lanes[i]) {
            own->taken = lanes[own->from] ? ((Shuffle *)lanes[own->from])->given : ~0ull >> 1;
        }
    }
}

template <class T> inline T shuffle(unsigned mask, T x, int from, int line) {
    Shuffle own = {0, 0, from};
    __builtin_memcpy(&own.given, &x, sizeof x);
    together(mask, line, &own, exchange);
    __builtin_memcpy((void *)&x, &own.taken, sizeof x);
    return x;
}

template <class T> struct Kind { static constexpr char value = '?'; };
template <class T> struct Kind<T *> { static constexpr char value = 'p'; };
#define PARITY_KIND(T, kind) template <> struct Kind<T> { static constexpr char value = kind; };
PARITY_KIND(float, 'f') PARITY_KIND(double, 'f') PARITY_KIND(int, 'i') PARITY_KIND(unsigned, 'i')
PARITY_KIND(long, 'i') PARITY_KIND(unsigned long, 'i') PARITY_KIND(long long, 'i') PARITY_KIND(unsigned long long, 'i')

template <class... Ts> constexpr Parameter parameters[] = {{Kind<Ts>::value, sizeof(Ts)}..., {}};

// A braced list is evaluated from left to right, which the arguments of a call are not.
template <class... Ts> struct Call {
    Call(void (*kernel)(Ts...), Ts... arguments) { kernel(arguments...); }
};
template <class T> __attribute__((no_sanitize("thread"))) T argument(void *const *&next) { return *(T *)*next++; }

template <auto KERNEL, class... Ts> constexpr Entry entry(void (*)(Ts...)) {
    return {[](void *const *next) { Call<Ts...>{KERNEL, argument<Ts>(next)...}; }, parameters<Ts...>, sizeof...(Ts)};
}
#define PARITY_ENTRY(...) parity::entry<&__VA_ARGS__>(&__VA_ARGS__)

}

#define PARITY_LINE int line = __builtin_LINE()

inline void __syncthreads(PARITY_LINE) { parity::barrier(line, false); }
inline void __syncwarp(unsigned mask = ~0u, PARITY_LINE) { parity::together(mask, line, &mask, nullptr); }

template <class T> inline T __shfl_sync(unsigned mask, T x, int from, int width = 32, PARITY_LINE) {
    return parity::shuffle(mask, x, (parity::lane() & -width) | (from & (width - 1)), line);
}

template <class T> inline T __shfl_up_sync(unsigned mask, T x, unsigned by, int width = 32, PARITY_LINE) {
    const int own = parity::lane();
    return parity::shuffle(mask, x, own % width >= by ? own - by : own, line);
}

template <class T> inline T __shfl_down_sync(unsigned mask, T x, unsigned by, int width = 32, PARITY_LINE) {
    const int own = parity::lane();
    return parity::shuffle(mask, x, own % width + by < width ? own + by : own, line);
}

template <class T> inline T __shfl_xor_sync(unsigned mask, T x, int bits, int width = 32, PARITY_LINE) {
    const int own = parity::lane(), other = (own ^ bits) & 31;
    return parity::shuffle(mask, x, other / width <= own / width ? other : own, line);
}

inline float __int_as_float(int x) { return parity::bits<float>(x); }
inline float __uint_as_float(unsigned x) { return parity::bits<float>(x); }
inline int __float_as_int(float x) { return parity::bits<int>(x); }
inline unsigned __float_as_uint(float x) { return parity::bits<unsigned>(x); }
