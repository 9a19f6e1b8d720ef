// Functions of floats. The fast intrinsics are as accurate here as the plain functions, which on a GPU they are not.

inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }
#define PARITY_MIXED_ORDER(A, B)                                                                  \
    inline B min(A a, B b) { return min((B)a, b); }                                               \
    inline B min(B a, A b) { return min(a, (B)b); }                                               \
    inline B max(A a, B b) { return max((B)a, b); }                                               \
    inline B max(B a, A b) { return max(a, (B)b); }
PARITY_MIXED_ORDER(float, double)

#define PARITY_FUNCTION_OF_X(name, result)                                                        \
    inline double name(double x) { return result; }                                               \
    inline float name##f(float x) { return name((double)x); }                                     \
    inline float name(float x) { return name##f(x); }
PARITY_FUNCTION_OF_X(rsqrt, 1 / sqrt(x))
PARITY_FUNCTION_OF_X(rcbrt, 1 / cbrt(x))
PARITY_FUNCTION_OF_X(normcdf, erfc(-x * M_SQRT1_2) / 2)

// Whole half turns come off exactly, so the zeros are exact. Newer C libraries have these names themselves.
#define sinpi parity_sinpi
#define sinpif parity_sinpif
#define cospi parity_cospi
#define cospif parity_cospif
PARITY_FUNCTION_OF_X(parity_sinpi, x == rint(x) ? x * 0 : sin(M_PI * (x - rint(x))) * (fmod(rint(x), 2) ? -1 : 1))
PARITY_FUNCTION_OF_X(parity_cospi, sinpi(0.5 - fabs(remainder(x, 2))) + 0.0)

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
inline float fdividef(float a, float b) { return a / b; }
// It multiplies by a reciprocal, which is flushed to zero.
inline float __fdividef(float a, float b) { return fabsf(b) > 0x1p126f ? a * copysignf(0, b) : a / b; }
inline float __saturatef(float x) { return x > 0 ? min(x, 1.0f) : 0; }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }

namespace parity {

template <class T> inline T rounded(Operation operation, Modifier direction, T a, T b = 0, T c = 0) {
    return unword<T>(compute(operation, sizeof a == 4 ? F32 : F64, direction, word(a), word(b), word(c)));
}

}

// Applies a macro to the suffix of each direction of rounding, and to its modifier.
#define PARITY_DIRECTIONS(macro, ...)                                                             \
    macro(rn, parity::RN, __VA_ARGS__) macro(rz, parity::RZ, __VA_ARGS__)                         \
    macro(rd, parity::RM, __VA_ARGS__) macro(ru, parity::RP, __VA_ARGS__)

#define PARITY_ROUNDED(suffix, direction, T, f, fma)                                              \
    inline T __##f##add_##suffix(T a, T b) { return parity::rounded(parity::ADD, direction, a, b); } \
    inline T __##f##sub_##suffix(T a, T b) { return parity::rounded(parity::SUB, direction, a, b); } \
    inline T __##f##mul_##suffix(T a, T b) { return parity::rounded(parity::MUL, direction, a, b); } \
    inline T __##f##div_##suffix(T a, T b) { return parity::rounded(parity::DIV, direction, a, b); } \
    inline T __##f##rcp_##suffix(T x) { return parity::rounded(parity::RCP, direction, x); }      \
    inline T __##f##sqrt_##suffix(T x) { return parity::rounded(parity::SQRT, direction, x); }    \
    inline T __##fma##_##suffix(T a, T b, T c) { return parity::rounded(parity::MAD, direction, a, b, c); }
PARITY_DIRECTIONS(PARITY_ROUNDED, float, f, fmaf) PARITY_DIRECTIONS(PARITY_ROUNDED, double, d, fma)

#define PARITY_CONVERSION(suffix, direction, From, from, FROM, To, to, TO)                        \
    inline To __##from##2##to##_##suffix(From x) {                                                \
        return parity::unword<To>(parity::convert(parity::TO, parity::FROM, direction, parity::word(x))); \
    }
#define PARITY_BOTH_WAYS(A, a, TYPE_A, B, b, TYPE_B)                                              \
    PARITY_DIRECTIONS(PARITY_CONVERSION, A, a, TYPE_A, B, b, TYPE_B)                              \
    PARITY_DIRECTIONS(PARITY_CONVERSION, B, b, TYPE_B, A, a, TYPE_A)
#define PARITY_WITH_INTEGERS(...)                                                                 \
    PARITY_BOTH_WAYS(__VA_ARGS__, int, int, S32) PARITY_BOTH_WAYS(__VA_ARGS__, unsigned, uint, U32) \
    PARITY_BOTH_WAYS(__VA_ARGS__, long long, ll, S64) PARITY_BOTH_WAYS(__VA_ARGS__, unsigned long long, ull, U64)
PARITY_WITH_INTEGERS(float, float, F32) PARITY_WITH_INTEGERS(double, double, F64)
PARITY_DIRECTIONS(PARITY_CONVERSION, double, double, F64, float, float, F32)

inline double __longlong_as_double(long long x) { return parity::bits<double>(x); }
inline long long __double_as_longlong(double x) { return parity::bits<long long>(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) { return __longlong_as_double((parity::Word)high << 32 | (unsigned)low); }
