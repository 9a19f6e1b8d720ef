// `cuda::std` is the host's standard library here.

#pragma once

#include <bits/stl_function.h>
#include <limits>
#include <type_traits>
#include <utility>

namespace cuda {

namespace std { using namespace ::std; }

#define PARITY_CHOICE(name, result)                                                               \
    template <class T = void> struct name {                                                       \
        template <class A, class B> constexpr ::std::common_type_t<A, B> operator()(const A &a, const B &b) const { return result; } \
    };
PARITY_CHOICE(maximum, a < b ? b : a) PARITY_CHOICE(minimum, a < b ? a : b)

}
