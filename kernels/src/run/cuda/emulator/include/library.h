// CUDA's device library, as far as kernels commonly use it: vector types, math, votes and atomics.

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

// The standard headers spell their own attributes this way, so it can only be defined after them.
#define __noinline__

#define PARITY_VECTORS(name, T)                                                                   \
    struct name##1 { T x; };                                                                      \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                            \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };                 \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                    \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
PARITY_VECTORS(float, float) PARITY_VECTORS(double, double) PARITY_VECTORS(int, int) PARITY_VECTORS(uint, unsigned)
PARITY_VECTORS(short, short) PARITY_VECTORS(ushort, unsigned short) PARITY_VECTORS(char, signed char)
PARITY_VECTORS(uchar, unsigned char) PARITY_VECTORS(longlong, long long) PARITY_VECTORS(ulonglong, unsigned long long)
struct float3 { float x, y, z; };
struct int3 { int x, y, z; };
inline float3 make_float3(float x, float y, float z) { return {x, y, z}; }
inline int3 make_int3(int x, int y, int z) { return {x, y, z}; }

struct dim3 : uint3 {
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : uint3{x, y, z} {}
    dim3(uint3 sizes) : uint3(sizes) {}
};

#define CUDART_INF_F INFINITY
#define CUDART_NAN_F NAN

// Math. The fast intrinsics are as accurate here as the plain functions, which on a GPU they are not.

#define PARITY_ORDER(T)                                                                           \
    inline T min(T a, T b) { return b < a || a != a ? b : a; }                                    \
    inline T max(T a, T b) { return b > a || a != a ? b : a; }
PARITY_ORDER(int) PARITY_ORDER(unsigned) PARITY_ORDER(long) PARITY_ORDER(unsigned long) PARITY_ORDER(long long)
PARITY_ORDER(unsigned long long) PARITY_ORDER(float) PARITY_ORDER(double)
#define PARITY_MIXED_ORDER(A, B)                                                                  \
    inline B min(A a, B b) { return min((B)a, b); }                                               \
    inline B min(B a, A b) { return min(a, (B)b); }                                               \
    inline B max(A a, B b) { return max((B)a, b); }                                               \
    inline B max(B a, A b) { return max(a, (B)b); }
PARITY_MIXED_ORDER(int, unsigned) PARITY_MIXED_ORDER(long, unsigned long) PARITY_MIXED_ORDER(float, double)

inline float rsqrtf(float x) { return 1 / sqrt((double)x); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float normcdff(float x) { return erfc(-x * M_SQRT1_2) / 2; }
inline double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
// glibc declares these names for itself.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __powf powf
#define __sincosf sincosf
inline float __fdividef(float a, float b) { return a / b; }
inline float fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return x > 0 ? min(x, 1.0f) : 0; }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }

#define PARITY_ROUNDED(T, f, suffix)                                                              \
    inline T __##f##add_rn(T a, T b) { return a + b; }                                            \
    inline T __##f##sub_rn(T a, T b) { return a - b; }                                            \
    inline T __##f##mul_rn(T a, T b) { return a * b; }                                            \
    inline T __##f##div_rn(T a, T b) { return a / b; }                                            \
    inline T __##f##rcp_rn(T x) { return 1 / x; }                                                 \
    inline T __##f##sqrt_rn(T x) { return sqrt(x); }                                              \
    inline T __fma##suffix##_rn(T a, T b, T c) { return fma(a, b, c); }
PARITY_ROUNDED(float, f, f) PARITY_ROUNDED(double, d, )

#define PARITY_TO_INTEGER(mode, function)                                                         \
    inline int __float2int_##mode(float x) { return x != x ? 0 : max(min((double)function(x), 2147483647.0), -2147483648.0); } \
    inline unsigned __float2uint_##mode(float x) { return min(max((double)function(x), 0.0), 4294967295.0); }
PARITY_TO_INTEGER(rn, rintf) PARITY_TO_INTEGER(rz, truncf) PARITY_TO_INTEGER(rd, floorf) PARITY_TO_INTEGER(ru, ceilf)
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __double2float_rn(double x) { return x; }
inline double __longlong_as_double(long long x) { return parity::bits<double>(x); }
inline long long __double_as_longlong(double x) { return parity::bits<long long>(x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

// Memory. One thread runs at a time, so caches and fences have nothing to do.

#define PARITY_LOAD(name) template <class T> inline T name(const T *from) { return *from; }
#define PARITY_STORE(name) template <class T> inline void name(T *to, T x) { *to = x; }
PARITY_LOAD(__ldg) PARITY_LOAD(__ldca) PARITY_LOAD(__ldcg) PARITY_LOAD(__ldcs)
PARITY_STORE(__stcg) PARITY_STORE(__stcs) PARITY_STORE(__stwt)
inline void __threadfence() { asm volatile("" ::: "memory"); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }
inline void __trap() { parity::trap("the kernel called __trap"); }
#undef assert
#define assert(holds) ((holds) ? (void)0 : parity::trap("the kernel's assertion `" #holds "` failed"))

namespace parity {

template <class T> struct Same { typedef T type; };

// On a GPU a sum keeps no NaN's payload, and so does not pass for memory that was never written.
template <class T> inline T sum(T a, T b) { return a + b; }
inline float sum(float a, float b) { return a + b == a + b ? a + b : NAN; }

template <class T, class Update> inline T atomic(T *at, Update update) {
    note_atomic();
    const T old = *at;
    *at = update(old);
    return old;
}

// Gives each lane the values of all that take part, and which those are.
struct Poll { unsigned given, present, all[32]; };
__attribute__((no_sanitize("thread"))) inline void gather(void *const *lanes) {
    for (int to = 0; to < 32; to++) {
        for (int from = 0; from < 32 && lanes[to]; from++) {
            ((Poll *)lanes[to])->present |= unsigned(lanes[from] != nullptr) << from;
            ((Poll *)lanes[to])->all[from] = lanes[from] ? ((Poll *)lanes[from])->given : 0;
        }
    }
}

template <class T, class Fold> inline T poll(unsigned mask, unsigned given, int line, T start, Fold fold) {
    Poll own = {given};
    together(mask, line, &own, gather);
    for (int lane = 0; lane < 32; lane++) {
        if (own.present >> lane & 1) start = fold(start, own.all[lane], lane);
    }
    return start;
}

}

#define PARITY_ATOMIC(name, result)                                                               \
    template <class T> inline T name(T *at, typename parity::Same<T>::type x) {                   \
        return parity::atomic(at, [&](T old) -> T { return result; });                            \
    }                                                                                             \
    template <class T> inline T name##_block(T *at, typename parity::Same<T>::type x) { return name(at, x); }
PARITY_ATOMIC(atomicAdd, parity::sum(old, x)) PARITY_ATOMIC(atomicSub, old - x) PARITY_ATOMIC(atomicExch, x)
PARITY_ATOMIC(atomicMin, x < old ? x : old) PARITY_ATOMIC(atomicMax, x > old ? x : old)
PARITY_ATOMIC(atomicAnd, old & x) PARITY_ATOMIC(atomicOr, old | x) PARITY_ATOMIC(atomicXor, old ^ x)
PARITY_ATOMIC(atomicInc, old >= x ? 0 : old + 1) PARITY_ATOMIC(atomicDec, old == 0 || old > x ? x : old - 1)
template <class T> inline T atomicCAS(T *at, typename parity::Same<T>::type expected, typename parity::Same<T>::type x) {
    return parity::atomic(at, [&](T old) { return old == expected ? x : old; });
}

// Votes and warp reductions.

inline int __syncthreads_count(int vote, PARITY_LINE) { return parity::barrier(line, vote); }
inline int __syncthreads_or(int vote, PARITY_LINE) { return parity::barrier(line, vote) != 0; }
inline int __syncthreads_and(int vote, PARITY_LINE) { return parity::barrier(line, !vote) == 0; }

inline unsigned __ballot_sync(unsigned mask, int vote, PARITY_LINE) {
    return parity::poll(mask, vote != 0, line, 0u, [](unsigned set, unsigned x, int lane) { return set | x << lane; });
}
inline int __any_sync(unsigned mask, int vote, PARITY_LINE) { return __ballot_sync(mask, vote, line) != 0; }
inline int __all_sync(unsigned mask, int vote, PARITY_LINE) { return __ballot_sync(mask, !vote, line) == 0; }
inline unsigned __match_any_sync(unsigned mask, unsigned own, PARITY_LINE) {
    return parity::poll(mask, own, line, 0u, [&](unsigned set, unsigned x, int lane) { return set | unsigned(x == own) << lane; });
}

#define PARITY_REDUCE(name, T, start, result)                                                     \
    inline T __reduce_##name##_sync(unsigned mask, T own, PARITY_LINE) {                          \
        return parity::poll(mask, own, line, (T)(start), [](T a, T b, int) -> T { return result; }); \
    }
PARITY_REDUCE(add, int, 0, a + b) PARITY_REDUCE(min, int, own, min(a, b)) PARITY_REDUCE(max, int, own, max(a, b))
PARITY_REDUCE(add, unsigned, 0, a + b) PARITY_REDUCE(min, unsigned, own, min(a, b)) PARITY_REDUCE(max, unsigned, own, max(a, b))
PARITY_REDUCE(and, unsigned, own, a & b) PARITY_REDUCE(or, unsigned, own, a | b) PARITY_REDUCE(xor, unsigned, 0, a ^ b)

// The lanes that come here before they next wait for anything else.
inline unsigned __activemask(PARITY_LINE) {
    return parity::poll(parity::WHOEVER_COMES, 0, line, 0u, [](unsigned set, unsigned, int lane) { return set | 1u << lane; });
}
