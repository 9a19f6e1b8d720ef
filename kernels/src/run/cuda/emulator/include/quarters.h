// What `cuda_fp8.h` declares, but for the class of e8m0 scales and the conversions to them.

#pragma once

#define __CUDA_FP8_TYPES_EXIST__

typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
typedef unsigned __nv_fp8x4_storage_t;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

#define PARITY_TO_FP8(one, One, two, Two, Element)                                                \
    inline __nv_fp8_storage_t __nv_cvt_##one##_to_fp8(One x, __nv_saturation_t saturation, __nv_fp8_interpretation_t type) { \
        return parity::encode((double)Element(x), type == __NV_E4M3 ? parity::E4M3 : parity::E5M2, saturation ? parity::SATFINITE : 0); \
    }                                                                                             \
    inline __nv_fp8x2_storage_t __nv_cvt_##two##_to_fp8x2(Two p, __nv_saturation_t saturation, __nv_fp8_interpretation_t type) { \
        return __nv_cvt_##one##_to_fp8(One{p.x}, saturation, type) | __nv_cvt_##one##_to_fp8(One{p.y}, saturation, type) << 8; \
    }
PARITY_TO_FP8(double, double, double2, double2, double)
PARITY_TO_FP8(float, float, float2, float2, float)
PARITY_TO_FP8(halfraw, __half_raw, halfraw2, __half2_raw, __half)
PARITY_TO_FP8(bfloat16raw, __nv_bfloat16_raw, bfloat16raw2, __nv_bfloat162_raw, __nv_bfloat16)

inline __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t x, __nv_fp8_interpretation_t type) {
    return __half(parity::decode(x, type == __NV_E4M3 ? parity::E4M3 : parity::E5M2));
}

inline __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t p, __nv_fp8_interpretation_t type) {
    return {__nv_cvt_fp8_to_halfraw(p, type).x, __nv_cvt_fp8_to_halfraw(p >> 8, type).x};
}

// The types' constructors saturate.
#define PARITY_FP8(name, TYPE)                                                                    \
    struct __nv_fp8_##name {                                                                      \
        __nv_fp8_storage_t __x;                                                                   \
        __nv_fp8_##name() = default;                                                              \
        template <class T, PARITY_IF(std::is_convertible_v<T, double>)>                           \
        explicit __nv_fp8_##name(T x) : __x(__nv_cvt_double_to_fp8((double)x, __NV_SATFINITE, TYPE)) {} \
        explicit operator __half() const { return __nv_cvt_fp8_to_halfraw(__x, TYPE); }           \
        explicit operator float() const { return operator __half(); }                             \
        explicit operator double() const { return operator float(); }                             \
        explicit operator __nv_bfloat16() const { return operator float(); }                      \
        explicit operator bool() const { return __x & 0x7f; }                                     \
        template <class T, PARITY_IF(std::is_integral_v<T>)> explicit operator T() const {        \
            const parity::Type type = parity::Type(parity::S8 + 2 * __builtin_ctz(sizeof(T)) + std::is_unsigned_v<T>); \
            return parity::convert(type, parity::F32, parity::RZ, parity::word(operator float())); \
        }                                                                                         \
    };                                                                                            \
    struct __nv_fp8x2_##name {                                                                    \
        __nv_fp8x2_storage_t __x;                                                                 \
        __nv_fp8x2_##name() = default;                                                            \
        template <class Pair, class = decltype(Pair::y)>                                          \
        explicit __nv_fp8x2_##name(Pair p) : __x(__nv_fp8_##name(p.x).__x | __nv_fp8_##name(p.y).__x << 8) {} \
        explicit operator __half2() const { return __nv_cvt_fp8x2_to_halfraw2(__x, TYPE); }       \
        explicit operator float2() const { return __half22float2(operator __half2()); }           \
    };                                                                                            \
    struct __nv_fp8x4_##name {                                                                    \
        __nv_fp8x4_storage_t __x;                                                                 \
        __nv_fp8x4_##name() = default;                                                            \
        template <class Pair> explicit __nv_fp8x4_##name(Pair low, Pair high)                     \
            : __x(__nv_fp8x2_##name(low).__x | unsigned(__nv_fp8x2_##name(high).__x) << 16) {}    \
        template <class Quad, class = decltype(Quad::w)>                                          \
        explicit __nv_fp8x4_##name(Quad q) : __nv_fp8x4_##name(double2{q.x, q.y}, double2{q.z, q.w}) {} \
        explicit operator float4() const {                                                        \
            const __half2 low = __nv_cvt_fp8x2_to_halfraw2(__x, TYPE), high = __nv_cvt_fp8x2_to_halfraw2(__x >> 16, TYPE); \
            return {low.x, low.y, high.x, high.y};                                                \
        }                                                                                         \
    };
PARITY_FP8(e4m3, __NV_E4M3)
PARITY_FP8(e5m2, __NV_E5M2)

// A scale of type e8m0 is the exponent of a bfloat16, whose own lowest one would mean zero.
inline __nv_bfloat16_raw __nv_cvt_e8m0_to_bf16raw(__nv_fp8_storage_t x) {
    return {(unsigned short)(x == 0 ? 0x0040 : x == 0xff ? 0x7fff : x << 7)};
}
