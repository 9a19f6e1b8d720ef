// What kernels expect from the C headers, for NVRTC, which has none.

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef PARITY_LONG int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned PARITY_LONG uint64_t;
typedef int64_t intptr_t;
typedef uint64_t uintptr_t;
typedef long ssize_t;
typedef unsigned short ushort;
typedef unsigned uint;
typedef unsigned long ulong;
typedef struct CUstream_st *cudaStream_t;

#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define HUGE_VALF INFINITY
#define HUGE_VAL double(INFINITY)
#define NAN __builtin_bit_cast(float, 0x7fffffff)
#define FLT_MAX 3.402823466e+38f
#define FLT_MIN 1.175494351e-38f
#define FLT_EPSILON 1.192092896e-07f
#define DBL_MAX 1.7976931348623158e+308
#define DBL_MIN 2.2250738585072014e-308
#define DBL_EPSILON 2.2204460492503131e-16
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

// Each launch starts after the one before it has ended.
#define cudaGridDependencySynchronize() ((void)0)
#define cudaTriggerProgrammaticLaunchCompletion() ((void)0)

namespace std {
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t, ::intptr_t, ::uintptr_t,
    ::size_t, ::ptrdiff_t, ::memcpy, ::memset, ::printf, ::abs, ::fabs, ::fabsf, ::fmax, ::fmaxf, ::fmin, ::fminf,
    ::fmod, ::fma, ::floor, ::ceil, ::trunc, ::round, ::rint, ::nearbyint, ::lround, ::copysign, ::signbit, ::isnan,
    ::isinf, ::isfinite, ::sqrt, ::sqrtf, ::cbrt, ::hypot, ::pow, ::powf, ::exp, ::expf, ::exp2, ::expm1, ::log, ::logf,
    ::log2, ::log10, ::log1p, ::ldexp, ::frexp, ::sin, ::cos, ::tan, ::asin, ::acos, ::atan, ::atan2, ::sinh, ::cosh,
    ::tanh, ::tanhf, ::asinh, ::acosh, ::atanh, ::erf, ::erfc, ::lgamma, ::tgamma;
}
