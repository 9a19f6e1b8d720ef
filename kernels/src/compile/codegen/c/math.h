// Maths functions. The f32 exp, log, tanh and erf are vector code with minimax polynomials, and
// tests/accuracy.rs checks the error bound stated on each. The others are computed lane by lane.

#define BY_LANE(T, name, function)                                                                \
    INLINE T##_v name##_##T(T##_v x) { FOR_LANES x[lane] = function(x[lane]); return x; }
#define FROM_LIBM(T, suffix)                                                                      \
    BY_LANE(T, sqrt, __builtin_sqrt##suffix) BY_LANE(T, round, __builtin_nearbyint##suffix)       \
    BY_LANE(T, floor, __builtin_floor##suffix) BY_LANE(T, ceil, __builtin_ceil##suffix)           \
    BY_LANE(T, sin, __builtin_sin##suffix) BY_LANE(T, cos, __builtin_cos##suffix)                 \
    INLINE T##_v pow_##T(T##_v a, T##_v b) {                                                      \
        FOR_LANES a[lane] = __builtin_pow##suffix(a[lane], b[lane]);                              \
        return a;                                                                                 \
    }
FROM_LIBM(f32, f) FROM_LIBM(f64, )
BY_LANE(f64, exp, __builtin_exp) BY_LANE(f64, log, __builtin_log)
BY_LANE(f64, tanh, __builtin_tanh) BY_LANE(f64, erf, __builtin_erf)

// Horner's rule, with the highest coefficient first.
INLINE f32_v horner(f32_v x, int count, const float *coefficients) {
    f32_v sum = fill_f32(coefficients[0]);
    UNROLL for (int i = 1; i < count; i++) sum = fma_f32(sum, x, fill_f32(coefficients[i]));
    return sum;
}
#define POLYNOMIAL(x, ...) \
    horner(x, sizeof((const float[]){__VA_ARGS__}) / sizeof(float), (const float[]){__VA_ARGS__})

// 1.5 * 2^23. Adding it rounds a small number to an integer, which the sum's low bits then hold.
#define ROUNDER 12582912.0f
// ln 2 in two parts. The high part has so few bits that its product with an exponent is exact.
#define LN2_HIGH 0.693359375f
#define LN2_LOW -2.12194440e-4f

INLINE f32_v with_sign(f32_v size, f32_v of) { return (f32_v)((i32_v)size | sign_f32(of)); }

// Within 1.5 ulp, subnormal results included.
INLINE f32_v exp_f32(f32_v x) {
    x = larger_f32(fill_f32(-104.0f), smaller_f32(fill_f32(89.0f), x));
    const f32_v shifted = fma_f32(x, fill_f32(1.44269504f), fill_f32(ROUNDER)), n = shifted - ROUNDER;
    const f32_v r = fma_f32(n, fill_f32(-LN2_LOW), fma_f32(n, fill_f32(-LN2_HIGH), x));
    const f32_v tail = POLYNOMIAL(r, 0.0013820995f, 0.008368673f, 0.041668262f, 0.16666521f, 0.49999994f);
    f32_v y = fma_f32(r * r, tail, r) + 1.0f;
#if LANES == 16 && REGISTER_BYTES == 64
    __asm__("vscalefps %1, %0, %0" : "+v"(y) : "v"(n));
    return y;
#else
    // 2^n is applied as two factors, since it may itself be outside the range of f32.
    const i32_v whole = (i32_v)((u32_v)shifted - (u32_v)fill_f32(ROUNDER)), half = whole >> 1;
    return y * (f32_v)(((u32_v)half + 127) << 23) * (f32_v)(((u32_v)(whole - half) + 127) << 23);
#endif
}

// Within 1.5 ulp.
INLINE f32_v log_f32(f32_v x) {
    const i32_v is_subnormal = (i32_v)(x < 0x1p-126f);
    const u32_v bits = (u32_v)blend_f32(is_subnormal, x * 0x1p23f, x);
    const i32_v exponent = (i32_v)(bits - (u32_v)fill_f32(0.70710678f)) >> 23;
    const f32_v f = (f32_v)(bits - ((u32_v)exponent << 23)) - 1.0f;
    const f32_v n = CONVERT(exponent - (is_subnormal & 23), f32);
    const f32_v tail = POLYNOMIAL(f, -0.07638549f, 0.12764892f, -0.13160148f, 0.14201263f, -0.16623317f,
                                  0.2000125f, -0.25000823f, 0.3333333f, -0.5f);
    const f32_v y = fma_f32(n, fill_f32(LN2_HIGH), f + fma_f32(f * f, tail, n * LN2_LOW));
    const f32_v at_edge = blend_f32((i32_v)(x == 0), fill_f32(-PLUS_INFINITY), fill_f32(NOT_A_NUMBER));
    return blend_f32((i32_v)(x > 0), blend_f32((i32_v)(x < (float)PLUS_INFINITY), y, x), at_edge);
}

// Within 2 ulp.
INLINE f32_v tanh_f32(f32_v x) {
    const f32_v size = abs_f32(x), square = x * x;
    const f32_v tail = POLYNOMIAL(square, -0.005692296f, 0.020628167f, -0.053736515f, 0.13331406f, -0.3333328f);
    const f32_v small = fma_f32(size, square * tail, size);
    const f32_v large = 1.0f - 2.0f / (exp_f32(size + size) + 1.0f);
    return with_sign(blend_f32((i32_v)(size < 0.625f), small, large), x);
}

// Within 2 ulp. For |x| >= 0.875 the magnitude is 1 - 2^t, where t is a polynomial in |x|.
INLINE f32_v erf_f32(f32_v x) {
    const f32_v size = smaller_f32(fill_f32(4.0f), abs_f32(x));
    const f32_v tail = POLYNOMIAL(size * size, -0.000603366f, 0.005001376f, -0.026772043f, 0.112819605f,
                                  -0.37612507f, 0.12837915f);
    const f32_v t = POLYNOMIAL(size - 0.875f, 0.00035407406f, -0.0032461612f, 0.016650828f, -0.06790276f,
                               -1.1923746f, -3.5060728f, -2.2113981f);
    const f32_v shifted = t + ROUNDER;
    const f32_v fraction = POLYNOMIAL(t - (shifted - ROUNDER), 0.0013269406f, 0.009671294f, 0.055507112f,
                                      0.24022247f, 0.693147f, 1.0f);
    const f32_v large = 1.0f - (f32_v)((u32_v)fraction + ((u32_v)shifted << 23));
    return with_sign(blend_f32((i32_v)(size >= 0.875f), large, fma_f32(size, tail, size)), x);
}
