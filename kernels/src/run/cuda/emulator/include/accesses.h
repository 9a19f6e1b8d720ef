// Hinted loads and stores, fences and atomics. One thread runs at a time, so caches and fences have nothing to do.

namespace parity {

template <class T> struct Same { typedef T type; };

// On a GPU a sum keeps no NaN's payload, and so does not pass for memory that was never written.
template <class T> inline T sum(T a, T b) { return a + b; }
inline float sum(float a, float b) { return a + b == a + b ? a + b : NAN; }
inline double sum(double a, double b) { return a + b == a + b ? a + b : NAN; }
inline float2 sum(float2 a, float2 b) { return {sum(a.x, b.x), sum(a.y, b.y)}; }
inline float4 sum(float4 a, float4 b) { return {sum(a.x, b.x), sum(a.y, b.y), sum(a.z, b.z), sum(a.w, b.w)}; }

template <class T, class Update> inline T atomic(T *at, Update update) {
    note_atomic();
    const T old = *at;
    *at = update(old);
    return old;
}

}

#define PARITY_LOAD(name) template <class T> inline T name(const T *from) { return *from; }
#define PARITY_STORE(name) template <class T> inline void name(T *to, typename parity::Same<T>::type x) { *to = x; }
PARITY_LOAD(__ldg) PARITY_LOAD(__ldca) PARITY_LOAD(__ldcg) PARITY_LOAD(__ldcs) PARITY_LOAD(__ldlu) PARITY_LOAD(__ldcv)
PARITY_STORE(__stwb) PARITY_STORE(__stcg) PARITY_STORE(__stcs) PARITY_STORE(__stwt)

inline void __threadfence() { __asm__ volatile("" ::: "memory"); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }

#define PARITY_SCOPES(name)                                                                       \
    template <class T, class... Rest> inline T name##_block(T *at, Rest... rest) { return name(at, rest...); } \
    template <class T, class... Rest> inline T name##_system(T *at, Rest... rest) { return name(at, rest...); }
#define PARITY_ATOMIC(name, result)                                                               \
    template <class T> inline T name(T *at, typename parity::Same<T>::type x) {                   \
        return parity::atomic(at, [&](T old) -> T { return result; });                            \
    }                                                                                             \
    PARITY_SCOPES(name)
PARITY_ATOMIC(atomicAdd, parity::sum(old, x)) PARITY_ATOMIC(atomicSub, old - x) PARITY_ATOMIC(atomicExch, x)
PARITY_ATOMIC(atomicMin, x < old ? x : old) PARITY_ATOMIC(atomicMax, x > old ? x : old)
PARITY_ATOMIC(atomicAnd, old & x) PARITY_ATOMIC(atomicOr, old | x) PARITY_ATOMIC(atomicXor, old ^ x)
PARITY_ATOMIC(atomicInc, old >= x ? 0 : old + 1) PARITY_ATOMIC(atomicDec, old == 0 || old > x ? x : old - 1)
template <class T> inline T atomicCAS(T *at, typename parity::Same<T>::type expected, typename parity::Same<T>::type x) {
    return parity::atomic(at, [&](T old) { return old == expected ? x : old; });
}
PARITY_SCOPES(atomicCAS)
