// PyTorch's narrow floats. They compute in float, and keep their type beside each other and beside integers.

#define PARITY_TORCH_OPERATOR(T, op)                                                              \
    __device__ inline T operator op(const T &a, const T &b) { return float(a) op float(b); }      \
    __device__ inline T &operator op##=(T &a, const T &b) { return a = a op b; }                  \
    __device__ inline float &operator op##=(float &a, const T &b) { return a op##= float(b); }    \
    PARITY_TORCH_MIXED(T, op, float, float) PARITY_TORCH_MIXED(T, op, double, double)             \
    PARITY_TORCH_MIXED(T, op, int, T) PARITY_TORCH_MIXED(T, op, long, T)
#define PARITY_TORCH_MIXED(T, op, Other, Result)                                                  \
    __device__ inline Result operator op(T a, Other b) { return Result(a) op Result(b); }         \
    __device__ inline Result operator op(Other a, T b) { return Result(a) op Result(b); }
#define PARITY_TORCH_OPERATORS(T)                                                                 \
    __device__ inline T operator-(const T &a) { return -float(a); }                               \
    PARITY_TORCH_OPERATOR(T, +) PARITY_TORCH_OPERATOR(T, -) PARITY_TORCH_OPERATOR(T, *) PARITY_TORCH_OPERATOR(T, /)

#define PARITY_TORCH_FLOAT(T, Native, name)                                                       \
    struct alignas(2) T {                                                                         \
        unsigned short x;                                                                         \
        struct from_bits_t {};                                                                    \
        __device__ static constexpr from_bits_t from_bits() { return {}; }                        \
        T() = default;                                                                            \
        __device__ constexpr T(unsigned short bits, from_bits_t) : x(bits) {}                     \
        __device__ T(float value) : T(__float2##name(value)) {}                                   \
        __device__ T(const Native &value) : x(__##name##_as_ushort(value)) {}                     \
        __device__ operator float() const { return __##name##2float(__ushort_as_##name(x)); }     \
        PARITY_TORCH_TO_##name __device__ operator Native() const { return __ushort_as_##name(x); } \
    };                                                                                            \
    PARITY_TORCH_OPERATORS(T)
#define PARITY_TORCH_TO_half
#define PARITY_TORCH_TO_bfloat16 explicit

// Unlike CUDA's own types, these do not saturate.
#define PARITY_TORCH_QUARTER(T, TYPE)                                                             \
    struct T {                                                                                    \
        unsigned char x;                                                                          \
        struct from_bits_t {};                                                                    \
        __device__ static constexpr from_bits_t from_bits() { return {}; }                        \
        T() = default;                                                                            \
        __device__ constexpr T(unsigned char bits, from_bits_t) : x(bits) {}                      \
        __device__ T(float value) : x(__nv_cvt_float_to_fp8(value, __NV_NOSAT, TYPE)) {}          \
        __device__ operator float() const { return __half2float(__nv_cvt_fp8_to_halfraw(x, TYPE)); } \
    };                                                                                            \
    PARITY_TORCH_OPERATORS(T)

namespace c10 {
PARITY_TORCH_FLOAT(Half, __half, half)
PARITY_TORCH_FLOAT(BFloat16, __nv_bfloat16, bfloat16)
PARITY_TORCH_QUARTER(Float8_e4m3fn, __NV_E4M3)
PARITY_TORCH_QUARTER(Float8_e5m2, __NV_E5M2)
// AMD's formats can be named, but not used.
struct Float8_e4m3fnuz;
struct Float8_e5m2fnuz;

enum class ScalarType : signed char {
    Byte, Char, Short, Int, Long, Half, Float, Double, Bool = 11, BFloat16 = 15, Float8_e5m2 = 23, Float8_e4m3fn
};
}
namespace at {
using namespace c10;

// The types to compute in, and to add up in on a device.
template <class T> struct OpMathType { using type = T; };
template <class T> using opmath_type = typename OpMathType<T>::type;
template <class T, bool IS_CUDA> struct AccumulateType;
template <class T, bool IS_CUDA> using acc_type = typename AccumulateType<T, IS_CUDA>::type;
#define PARITY_TORCH_SUM(T, Sum) template <> struct AccumulateType<T, true> { using type = Sum; };
#define PARITY_TORCH_NARROW(T) template <> struct OpMathType<T> { using type = float; }; PARITY_TORCH_SUM(T, float)
PARITY_TORCH_NARROW(Half) PARITY_TORCH_NARROW(BFloat16) PARITY_TORCH_NARROW(Float8_e4m3fn) PARITY_TORCH_NARROW(Float8_e5m2)
PARITY_TORCH_SUM(float, float) PARITY_TORCH_SUM(double, double) PARITY_TORCH_SUM(int, int64_t) PARITY_TORCH_SUM(int64_t, int64_t)
}
namespace torch {
using namespace c10;
namespace headeronly { using namespace c10; }
}
