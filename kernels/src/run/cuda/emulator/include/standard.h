// `cuda::std` is the host's standard library here.

#pragma once

#include <bits/stl_function.h>
#include <limits>
#include <type_traits>
#include <utility>

#include "narrow_limits.h"
#include "quarters.h"

namespace cuda {

namespace std {

using namespace ::std;

// Unlike the host's, it knows CUDA's narrow floats.
template <class T> class numeric_limits : public ::std::numeric_limits<T> {};
template <class T> class numeric_limits<const T> : public numeric_limits<T> {};
#define PARITY_HALF_BITS(T, bits) T(T##_raw{bits})
#define PARITY_QUARTER_BITS(T, bits) __builtin_bit_cast(T, (unsigned char)(bits))
template <> PARITY_NARROW_LIMITS(__half, PARITY_HALF_BITS, 16, 11, true)
template <> PARITY_NARROW_LIMITS(__nv_bfloat16, PARITY_HALF_BITS, 16, 8, true)
template <> PARITY_NARROW_LIMITS(__nv_fp8_e4m3, PARITY_QUARTER_BITS, 8, 4, false)
template <> PARITY_NARROW_LIMITS(__nv_fp8_e5m2, PARITY_QUARTER_BITS, 8, 3, true)

}

#define PARITY_CHOICE(name, result)                                                               \
    template <class T = void> struct name {                                                       \
        template <class A, class B> constexpr ::std::common_type_t<A, B> operator()(const A &a, const B &b) const { return result; } \
    };
PARITY_CHOICE(maximum, a < b ? b : a) PARITY_CHOICE(minimum, a < b ? a : b)

}
