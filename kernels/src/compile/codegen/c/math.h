// Maths functions. The f32 exp, log, tanh and erf are vector code with minimax polynomials, and
// tests/accuracy.rs checks the error bound stated on each. The others are computed lane by lane.
//
// The four vector functions are long chains of dependent instructions, which a processor overlaps
// only if they are interleaved. So each works in place on a bundle of `count` vectors, and finishes
// one step for all of them before it starts the next.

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

#define MAX_BUNDLE 4
#define FOR_BUNDLE(counter) UNROLL for (index_t part = 0, counter = bundle; part < MAX_BUNDLE; part++, counter++)
#define EACH UNROLL for (int i = 0; i < count; i++)
#define ON_ONE_VECTOR(name) INLINE f32_v name##_f32(f32_v x) { name##_bundle(&x, 1); return x; }

// Horner's rule, with the highest coefficient first.
INLINE void horner(f32_v *sum, const f32_v *x, int count, int terms, const float *coefficients) {
    EACH sum[i] = fill_f32(coefficients[0]);
    UNROLL for (int term = 1; term < terms; term++) EACH sum[i] = fma_f32(sum[i], x[i], fill_f32(coefficients[term]));
}
#define POLYNOMIAL(sum, x, ...) \
    horner(sum, x, count, sizeof((const float[]){__VA_ARGS__}) / sizeof(float), (const float[]){__VA_ARGS__})

// 1.5 * 2^23. Adding it rounds a small number to an integer, which the sum's low bits then hold.
#define ROUNDER 12582912.0f
// ln 2 in two parts. The high part has so few bits that its product with an exponent is exact.
#define LN2_HIGH 0.693359375f
#define LN2_LOW -2.12194440e-4f

INLINE f32_v with_sign(f32_v size, f32_v of) { return (f32_v)((i32_v)size | sign_f32(of)); }

// Within 1.5 ulp, subnormal results included.
INLINE void exp_bundle(f32_v *x, int count) {
    // The low bits of `shifted` hold the exponent n plus the biases of two floats.
    const f32_t shift = ROUNDER + 2 * 127;
    f32_v shifted[MAX_BUNDLE], n[MAX_BUNDLE], r[MAX_BUNDLE];
    EACH x[i] = larger_f32(fill_f32(-104.0f), smaller_f32(fill_f32(89.0f), x[i]));
    EACH shifted[i] = fma_f32(x[i], fill_f32(1.44269504f), fill_f32(shift));
    EACH n[i] = shifted[i] - shift;
    EACH r[i] = fma_f32(n[i], fill_f32(-LN2_HIGH), x[i]);
    EACH r[i] = fma_f32(n[i], fill_f32(-LN2_LOW), r[i]);
    POLYNOMIAL(x, r, 0.0013820995f, 0.008368673f, 0.041668262f, 0.16666521f, 0.49999994f, 1.0f, 1.0f);
#if LANES == 16 && REGISTER_BYTES == 64
    EACH __asm__("vscalefps %1, %0, %0" : "+v"(x[i]) : "v"(n[i]));
#else
    // 2^n is applied as two factors, since it may itself be outside the range of f32.
    EACH {
        const u32_v half = (u32_v)shifted[i] >> 1 << 23;
        x[i] = x[i] * (f32_v)half * (f32_v)(((u32_v)shifted[i] << 23) - half);
    }
#endif
}
ON_ONE_VECTOR(exp)

// Within 1.5 ulp.
INLINE void log_bundle(f32_v *x, int count) {
    f32_v f[MAX_BUNDLE], n[MAX_BUNDLE], tail[MAX_BUNDLE];
    EACH {
        const i32_v is_subnormal = (i32_v)(x[i] < 0x1p-126f);
        const u32_v bits = (u32_v)blend_f32(is_subnormal, x[i] * 0x1p23f, x[i]);
        const i32_v exponent = (i32_v)(bits - (u32_v)fill_f32(0.70710678f)) >> 23;
        f[i] = (f32_v)(bits - ((u32_v)exponent << 23)) - 1.0f;
        n[i] = CONVERT(exponent - (is_subnormal & 23), f32);
    }
    POLYNOMIAL(tail, f, -0.07638549f, 0.12764892f, -0.13160148f, 0.14201263f, -0.16623317f, 0.2000125f,
               -0.25000823f, 0.3333333f, -0.5f);
    EACH {
        const f32_v y = fma_f32(n[i], fill_f32(LN2_HIGH), f[i] + fma_f32(f[i] * f[i], tail[i], n[i] * LN2_LOW));
        const f32_v at_edge = blend_f32((i32_v)(x[i] == 0), fill_f32(-PLUS_INFINITY), fill_f32(NOT_A_NUMBER));
        x[i] = blend_f32((i32_v)(x[i] > 0), blend_f32((i32_v)(x[i] < (float)PLUS_INFINITY), y, x[i]), at_edge);
    }
}
ON_ONE_VECTOR(log)

// Within 2 ulp.
INLINE void tanh_bundle(f32_v *x, int count) {
    f32_v power[MAX_BUNDLE], square[MAX_BUNDLE], tail[MAX_BUNDLE];
    EACH power[i] = abs_f32(x[i]) + abs_f32(x[i]);
    exp_bundle(power, count);
    EACH square[i] = x[i] * x[i];
    POLYNOMIAL(tail, square, -0.005692296f, 0.020628167f, -0.053736515f, 0.13331406f, -0.3333328f);
    EACH {
        const f32_v size = abs_f32(x[i]), small = fma_f32(size, square[i] * tail[i], size);
        x[i] = with_sign(blend_f32((i32_v)(size < 0.625f), small, 1.0f - 2.0f / (power[i] + 1.0f)), x[i]);
    }
}
ON_ONE_VECTOR(tanh)

// Within 2 ulp. For |x| >= 0.875 the magnitude is 1 - c * 2^(t * |x|), where t is a polynomial in
// |x|. The constant c is a factor of the coefficients for the fraction of the exponent.
INLINE void erf_bundle(f32_v *x, int count) {
    f32_v size[MAX_BUNDLE], at[MAX_BUNDLE], t[MAX_BUNDLE], shifted[MAX_BUNDLE], large[MAX_BUNDLE], tail[MAX_BUNDLE];
    EACH size[i] = smaller_f32(fill_f32(4.0f), abs_f32(x[i]));
    POLYNOMIAL(t, size, 0.00028839076f, -0.0044463472f, 0.03228894f, -0.15040122f, -0.91873795f, -1.6272005f);
    EACH shifted[i] = fma_f32(t[i], size[i], fill_f32(ROUNDER));
    EACH at[i] = fma_f32(t[i], size[i], ROUNDER - shifted[i]);
    POLYNOMIAL(large, at, 0.0013276886f, 0.009673531f, 0.055498973f, 0.24018674f, 0.69304705f, 0.9998559f);
    EACH large[i] = 1.0f - (f32_v)((u32_v)large[i] + ((u32_v)shifted[i] << 23));
    EACH at[i] = size[i] * size[i];
    POLYNOMIAL(tail, at, -0.000603366f, 0.005001376f, -0.026772043f, 0.112819605f, -0.37612507f, 0.12837915f);
    EACH x[i] = with_sign(blend_f32((i32_v)(size[i] >= 0.875f), large[i], fma_f32(size[i], tail[i], size[i])), x[i]);
}
ON_ONE_VECTOR(erf)
