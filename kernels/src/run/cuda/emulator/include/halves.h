// What `cuda_fp16.h` and `cuda_bf16.h` declare. Each operation is done in double and rounded once.

#define __CUDA_FP16_TYPES_EXIST__
#define __CUDA_BF16_TYPES_EXIST__

#define PARITY_IF(...) std::enable_if_t<(__VA_ARGS__), int> = 0

// What takes a volatile value is a template, so that the types stay trivial.
#define PARITY_TYPES(H, P, TYPE)                                                                  \
    struct H##_raw { unsigned short x; };                                                         \
    struct alignas(4) P##_raw { unsigned short x, y; };                                           \
    struct H {                                                                                    \
        unsigned short word;                                                                      \
        H() = default;                                                                            \
        constexpr H(H##_raw raw) : word(raw.x) {}                                                 \
        template <class T, PARITY_IF(std::is_arithmetic_v<T> || std::is_enum_v<T>)>               \
        H(T x) : word(parity::encode((double)x, parity::TYPE)) {}                                 \
        template <class T, PARITY_IF(!std::is_same_v<T, H> && sizeof(T::word) == 2)>              \
        explicit H(T other) : H((float)other) {}                                                  \
        template <class = void> H(const volatile H &other) : word(other.word) {}                  \
        template <class = void> void operator=(const H &other) volatile { word = other.word; }    \
        operator float() const { return parity::decode(word, parity::TYPE); }                     \
        operator H##_raw() const { return {word}; }                                               \
        operator H##_raw() const volatile { return {word}; }                                      \
    };                                                                                            \
    struct alignas(4) P {                                                                         \
        H x, y;                                                                                   \
        P() = default;                                                                            \
        constexpr P(H x, H y) : x(x), y(y) {}                                                     \
        constexpr P(P##_raw raw) : x(H##_raw{raw.x}), y(H##_raw{raw.y}) {}                        \
        operator P##_raw() const { return {x.word, y.word}; }                                     \
    };
PARITY_TYPES(__half, __half2, F16)
PARITY_TYPES(__nv_bfloat16, __nv_bfloat162, BF16)

typedef __half half, __nv_half, nv_half;
typedef __half2 half2, __nv_half2, nv_half2;
typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;

#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)

// Each defines the function for one element, and under its second name for a pair.
#define PARITY_UNARY(H, P, one, two, result)                                                      \
    inline H one(H h) { const double x = (float)h; return result; }                               \
    inline P two(P p) { return {one(p.x), one(p.y)}; }
#define PARITY_BINARY(H, P, one, two, result)                                                     \
    inline H one(H g, H h) { const double a = (float)g, b = (float)h; return result; }            \
    inline P two(P p, P q) { return {one(p.x, q.x), one(p.y, q.y)}; }
#define PARITY_FMA(H, P, suffix, result)                                                          \
    inline H __hfma##suffix(H a, H b, H c) { const double x = (double)(float)a * (float)b + (float)c; return result; } \
    inline P __hfma2##suffix(P a, P b, P c) { return {__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)}; }
#define PARITY_OPERATOR(H, P, name, op)                                                           \
    PARITY_BINARY(H, P, __h##name, __h##name##2, a op b)                                          \
    PARITY_BINARY(H, P, __h##name##_rn, __h##name##2_rn, a op b)                                  \
    PARITY_BINARY(H, P, __h##name##_sat, __h##name##2_sat, a op b > 0 ? fmin(a op b, 1.0) : 0)    \
    inline H operator op(const H &a, const H &b) { return __h##name(a, b); }                      \
    inline P operator op(const P &a, const P &b) { return __h##name##2(a, b); }                   \
    inline H &operator op##=(H &a, const H &b) { return a = a op b; }                             \
    inline P &operator op##=(P &a, const P &b) { return a = a op b; }
#define PARITY_RELATION(H, P, name, holds)                                                        \
    inline bool __h##name(H g, H h) { const float a = g, b = h; return holds; }                   \
    inline P __h##name##2(P p, P q) { return {__h##name(p.x, q.x), __h##name(p.y, q.y)}; }        \
    inline unsigned __h##name##2_mask(P p, P q) { return __h##name(p.x, q.x) * 0xffffu | __h##name(p.y, q.y) * 0xffff0000u; } \
    inline bool __hb##name##2(P p, P q) { return __h##name(p.x, q.x) && __h##name(p.y, q.y); }
#define PARITY_RELATIONS(H, P, name, op, of_pairs)                                                \
    PARITY_RELATION(H, P, name, a == a && b == b && a op b)                                       \
    PARITY_RELATION(H, P, name##u, a != a || b != b || a op b)                                    \
    inline bool operator op(const P &a, const P &b) { return __hb##of_pairs##2(a, b); }
#define PARITY_FUNCTION(H, P, name, result) PARITY_UNARY(H, P, h##name, h2##name, result)

#define PARITY_ARITHMETIC(H, P)                                                                   \
    PARITY_OPERATOR(H, P, add, +) PARITY_OPERATOR(H, P, sub, -) PARITY_OPERATOR(H, P, mul, *) PARITY_OPERATOR(H, P, div, /) \
    PARITY_UNARY(H, P, __hneg, __hneg2, -x) PARITY_UNARY(H, P, __habs, __habs2, fabs(x))          \
    PARITY_BINARY(H, P, __hmax, __hmax2, fmax(a, b)) PARITY_BINARY(H, P, __hmin, __hmin2, fmin(a, b)) \
    PARITY_BINARY(H, P, __hmax_nan, __hmax2_nan, a != a || b != b ? a + b : fmax(a, b))           \
    PARITY_BINARY(H, P, __hmin_nan, __hmin2_nan, a != a || b != b ? a + b : fmin(a, b))           \
    PARITY_FMA(H, P, , x) PARITY_FMA(H, P, _sat, x > 0 ? fmin(x, 1.0) : 0) PARITY_FMA(H, P, _relu, x <= 0 ? 0 : x) \
    PARITY_RELATIONS(H, P, eq, ==, eq) PARITY_RELATIONS(H, P, ne, !=, neu) PARITY_RELATIONS(H, P, lt, <, lt) \
    PARITY_RELATIONS(H, P, le, <=, le) PARITY_RELATIONS(H, P, gt, >, gt) PARITY_RELATIONS(H, P, ge, >=, ge) \
    PARITY_FUNCTION(H, P, exp, exp(x)) PARITY_FUNCTION(H, P, exp2, exp2(x)) PARITY_FUNCTION(H, P, exp10, exp10(x)) \
    PARITY_FUNCTION(H, P, log, log(x)) PARITY_FUNCTION(H, P, log2, log2(x)) PARITY_FUNCTION(H, P, log10, log10(x)) \
    PARITY_FUNCTION(H, P, sqrt, sqrt(x)) PARITY_FUNCTION(H, P, rsqrt, rsqrt(x)) PARITY_FUNCTION(H, P, rcp, 1 / x) \
    PARITY_FUNCTION(H, P, sin, sin(x)) PARITY_FUNCTION(H, P, cos, cos(x))                         \
    PARITY_FUNCTION(H, P, tanh, tanh(x)) PARITY_FUNCTION(H, P, tanh_approx, tanh(x))              \
    PARITY_FUNCTION(H, P, floor, floor(x)) PARITY_FUNCTION(H, P, ceil, ceil(x))                   \
    PARITY_FUNCTION(H, P, rint, rint(x)) PARITY_FUNCTION(H, P, trunc, trunc(x))                   \
    inline H operator-(const H &x) { return __hneg(x); }                                          \
    inline P operator-(const P &x) { return __hneg2(x); }                                         \
    inline H operator+(const H &x) { return x; }                                                  \
    inline P __h2div(P a, P b) { return a / b; }                                                  \
    inline bool __hisnan(H x) { return isnan((float)x); }                                         \
    inline P __hisnan2(P p) { return {__hisnan(p.x), __hisnan(p.y)}; }                            \
    inline int __hisinf(H x) { return isinf((float)x) ? (float)x > 0 ? 1 : -1 : 0; }
PARITY_ARITHMETIC(__half, __half2)
PARITY_ARITHMETIC(__nv_bfloat16, __nv_bfloat162)

#define PARITY_CONVERSIONS(H, P, name, TYPE)                                                      \
    PARITY_WITH_INTEGERS(H, name, TYPE)                                                           \
    PARITY_BOTH_WAYS(H, name, TYPE, short, short, S16) PARITY_BOTH_WAYS(H, name, TYPE, unsigned short, ushort, U16) \
    PARITY_DIRECTIONS(PARITY_CONVERSION, float, float, F32, H, name, TYPE)                        \
    inline float __##name##2float(H x) { return x; }                                              \
    inline H __float2##name(float x) { return x; }                                                \
    inline H __double2##name(double x) { return x; }                                              \
    inline unsigned short __##name##_as_ushort(H x) { return x.word; }                            \
    inline short __##name##_as_short(H x) { return x.word; }                                      \
    inline H __ushort_as_##name(unsigned short x) { return H##_raw{x}; }                          \
    inline H __short_as_##name(short x) { return __ushort_as_##name(x); }                         \
    inline P make_##name##2(H x, H y) { return {x, y}; }                                          \
    inline P __halves2##name##2(H x, H y) { return {x, y}; }                                      \
    inline P __##name##2##name##2(H x) { return {x, x}; }                                         \
    inline P __float2##name##2_rn(float x) { return {x, x}; }                                     \
    inline P __floats2##name##2_rn(float x, float y) { return {x, y}; }                           \
    inline P __float22##name##2_rn(float2 p) { return {p.x, p.y}; }                               \
    inline float2 __##name##22float2(P p) { return {p.x, p.y}; }                                  \
    inline H __low2##name(P p) { return p.x; }                                                    \
    inline H __high2##name(P p) { return p.y; }                                                   \
    inline P __low2##name##2(P p) { return {p.x, p.x}; }                                          \
    inline P __high2##name##2(P p) { return {p.y, p.y}; }                                         \
    inline P __lows2##name##2(P p, P q) { return {p.x, q.x}; }                                    \
    inline P __highs2##name##2(P p, P q) { return {p.y, q.y}; }                                   \
    inline float __low2float(P p) { return p.x; }                                                 \
    inline float __high2float(P p) { return p.y; }                                                \
    inline P __lowhigh2highlow(P p) { return {p.y, p.x}; }
PARITY_CONVERSIONS(__half, __half2, half, F16)
PARITY_CONVERSIONS(__nv_bfloat16, __nv_bfloat162, bfloat16, BF16)
