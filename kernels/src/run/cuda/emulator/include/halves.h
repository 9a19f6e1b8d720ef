// What `cuda_fp16.h` and `cuda_bf16.h` declare. Each operation is done in double and rounded once.

namespace parity {

template <bool IS_BF16> struct Half {
    unsigned short word;

    Half() = default;
    template <class T, class = decltype(static_cast<double>(T()))>
    Half(T x) : word(IS_BF16 ? to_bf16((double)x) : to_f16((double)x)) {}
    operator float() const { return IS_BF16 ? bits<float>((unsigned)word << 16) : from_f16(word); }
};

template <class H> struct alignas(4) Pair {
    H x, y;

    Pair() = default;
    Pair(H x, H y) : x(x), y(y) {}
};

// Rounds to nearest, and steps back if that went the wrong way: toward zero for 0, else up or down.
template <class H> inline H directed(float x, int direction) {
    H y = x;
    const bool is_outward = direction == 0 ? false : (direction > 0) == (x > 0);
    if (fabsf(y) > fabsf(x) && !is_outward) y.word--;
    else if (fabsf(y) < fabsf(x) && is_outward) y.word++;
    return y;
}

template <bool IS_BF16> struct Kind<Half<IS_BF16>> { static constexpr char value = 'f'; };

}

typedef parity::Half<false> __half, half;
typedef parity::Half<true> __nv_bfloat16, nv_bfloat16;
typedef parity::Pair<__half> __half2, half2;
typedef parity::Pair<__nv_bfloat16> __nv_bfloat162, nv_bfloat162;

// Each defines the function for one element, and under its second name for a pair.
#define PARITY_UNARY(H, one, two, result)                                                         \
    inline H one(H h) { const double x = (float)h; return result; }                               \
    inline parity::Pair<H> two(parity::Pair<H> p) { return {one(p.x), one(p.y)}; }
#define PARITY_BINARY(H, one, two, result)                                                        \
    inline H one(H g, H h) { const double a = (float)g, b = (float)h; return result; }            \
    inline parity::Pair<H> two(parity::Pair<H> p, parity::Pair<H> q) { return {one(p.x, q.x), one(p.y, q.y)}; }
#define PARITY_OPERATOR(H, name, op)                                                              \
    PARITY_BINARY(H, __h##name, __h##name##2, a op b)                                             \
    PARITY_BINARY(H, __h##name##_rn, __h##name##2_rn, a op b)                                     \
    namespace parity {                                                                            \
    inline H operator op(H a, H b) { return __h##name(a, b); }                                    \
    inline Pair<H> operator op(Pair<H> a, Pair<H> b) { return __h##name##2(a, b); }               \
    inline H &operator op##=(H &a, H b) { return a = a op b; }                                    \
    inline Pair<H> &operator op##=(Pair<H> &a, Pair<H> b) { return a = a op b; }                  \
    }
#define PARITY_RELATION(H, name, holds)                                                           \
    inline bool __h##name(H g, H h) { const float a = g, b = h; return holds; }                   \
    inline parity::Pair<H> __h##name##2(parity::Pair<H> p, parity::Pair<H> q) { return {__h##name(p.x, q.x), __h##name(p.y, q.y)}; } \
    inline bool __hb##name##2(parity::Pair<H> p, parity::Pair<H> q) { return __h##name(p.x, q.x) && __h##name(p.y, q.y); }
#define PARITY_FUNCTION(H, name, result) PARITY_UNARY(H, h##name, h2##name, result)

#define PARITY_HALF(H, name)                                                                      \
    PARITY_OPERATOR(H, add, +) PARITY_OPERATOR(H, sub, -) PARITY_OPERATOR(H, mul, *) PARITY_OPERATOR(H, div, /) \
    PARITY_UNARY(H, __hneg, __hneg2, -x) PARITY_UNARY(H, __habs, __habs2, fabs(x))                \
    PARITY_BINARY(H, __hmax, __hmax2, fmax(a, b)) PARITY_BINARY(H, __hmin, __hmin2, fmin(a, b))   \
    PARITY_BINARY(H, __hmax_nan, __hmax2_nan, a != a || b != b ? a + b : fmax(a, b))              \
    PARITY_BINARY(H, __hmin_nan, __hmin2_nan, a != a || b != b ? a + b : fmin(a, b))              \
    PARITY_RELATION(H, eq, a == b) PARITY_RELATION(H, ne, a < b || a > b) PARITY_RELATION(H, lt, a < b) \
    PARITY_RELATION(H, le, a <= b) PARITY_RELATION(H, gt, a > b) PARITY_RELATION(H, ge, a >= b)   \
    PARITY_FUNCTION(H, exp, exp(x)) PARITY_FUNCTION(H, exp2, exp2(x)) PARITY_FUNCTION(H, exp10, exp10(x)) \
    PARITY_FUNCTION(H, log, log(x)) PARITY_FUNCTION(H, log2, log2(x)) PARITY_FUNCTION(H, log10, log10(x)) \
    PARITY_FUNCTION(H, sqrt, sqrt(x)) PARITY_FUNCTION(H, rsqrt, rsqrt(x)) PARITY_FUNCTION(H, rcp, 1 / x) \
    PARITY_FUNCTION(H, sin, sin(x)) PARITY_FUNCTION(H, cos, cos(x)) PARITY_FUNCTION(H, tanh, tanh(x)) \
    PARITY_FUNCTION(H, floor, floor(x)) PARITY_FUNCTION(H, ceil, ceil(x)) PARITY_FUNCTION(H, rint, rint(x)) \
    PARITY_FUNCTION(H, trunc, trunc(x))                                                           \
    namespace parity {                                                                            \
    inline H operator-(H x) { return __hneg(x); }                                                 \
    inline Pair<H> operator-(Pair<H> x) { return __hneg2(x); }                                    \
    }                                                                                             \
    inline parity::Pair<H> __h2div(parity::Pair<H> a, parity::Pair<H> b) { return a / b; }        \
    inline H __hfma(H a, H b, H c) { return (double)(float)a * (float)b + (float)c; }             \
    inline parity::Pair<H> __hfma2(parity::Pair<H> a, parity::Pair<H> b, parity::Pair<H> c) {     \
        return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};                                    \
    }                                                                                             \
    inline bool __hisnan(H x) { return isnan((float)x); }                                         \
    inline int __hisinf(H x) { return isinf((float)x) ? (float)x > 0 ? 1 : -1 : 0; }              \
    inline float __##name##2float(H x) { return x; }                                              \
    inline H __float2##name(float x) { return x; }                                                \
    inline H __float2##name##_rn(float x) { return x; }                                           \
    inline H __float2##name##_rz(float x) { return parity::directed<H>(x, 0); }                   \
    inline H __float2##name##_ru(float x) { return parity::directed<H>(x, 1); }                   \
    inline H __float2##name##_rd(float x) { return parity::directed<H>(x, -1); }                  \
    inline H __double2##name(double x) { return x; }                                              \
    inline H __int2##name##_rn(int x) { return x; }                                               \
    inline H __uint2##name##_rn(unsigned x) { return x; }                                         \
    inline int __##name##2int_rn(H x) { return __float2int_rn(x); }                               \
    inline int __##name##2int_rz(H x) { return __float2int_rz(x); }                               \
    inline unsigned short __##name##_as_ushort(H x) { return x.word; }                            \
    inline short __##name##_as_short(H x) { return x.word; }                                      \
    inline H __ushort_as_##name(unsigned short x) { return parity::bits<H>(x); }                  \
    inline H __short_as_##name(short x) { return parity::bits<H>(x); }                            \
    inline parity::Pair<H> make_##name##2(H x, H y) { return {x, y}; }                            \
    inline parity::Pair<H> __halves2##name##2(H x, H y) { return {x, y}; }                        \
    inline parity::Pair<H> __##name##2##name##2(H x) { return {x, x}; }                           \
    inline parity::Pair<H> __float2##name##2_rn(float x) { return {x, x}; }                       \
    inline parity::Pair<H> __floats2##name##2_rn(float x, float y) { return {x, y}; }             \
    inline parity::Pair<H> __float22##name##2_rn(float2 p) { return {p.x, p.y}; }                 \
    inline float2 __##name##22float2(parity::Pair<H> p) { return {p.x, p.y}; }                    \
    inline H __low2##name(parity::Pair<H> p) { return p.x; }                                      \
    inline H __high2##name(parity::Pair<H> p) { return p.y; }                                     \
    inline parity::Pair<H> __low2##name##2(parity::Pair<H> p) { return {p.x, p.x}; }              \
    inline parity::Pair<H> __high2##name##2(parity::Pair<H> p) { return {p.y, p.y}; }             \
    inline float __low2float(parity::Pair<H> p) { return p.x; }                                   \
    inline float __high2float(parity::Pair<H> p) { return p.y; }                                  \
    inline parity::Pair<H> __lowhigh2highlow(parity::Pair<H> p) { return {p.y, p.x}; }
PARITY_HALF(__half, half)
PARITY_HALF(__nv_bfloat16, bfloat16)
