// Conversions. `widen` converts from a buffer's dtype to its working type (f32 or f64), and
// `narrow` converts back. Floats round to nearest, ties to even.

#define CONVERT(x, T) __builtin_convertvector(x, T##_v)

// Explicit instructions, since gcc would split these conversions into two half-width ones.
#if LANES * 4 == REGISTER_BYTES
INLINE u32_v extend(f16_v x) {
    u32_v wide;
    __asm__("vpmovzxwd %1, %0" : "=v"(wide) : "vm"(x));
    return wide;
}
#else
INLINE u32_v extend(f16_v x) { return CONVERT(x, u32); }
#endif
INLINE f16_v shorten(u32_v x) { return CONVERT(x, f16); }

INLINE f32_v widen_f32(f32_v x) { return x; }
INLINE f32_v narrow_f32(f32_v x) { return x; }
INLINE f64_v widen_f64(f64_v x) { return x; }
INLINE f64_v narrow_f64(f64_v x) { return x; }
INLINE f32_v widen_bool(bool_v x) { return CONVERT(CONVERT(x, i32), f32); }
INLINE bool_v narrow_bool(f32_v x) { return CONVERT((i32_v)(x != 0) & 1, bool); }
INLINE f64_v widen_i64(i64_v x) { return CONVERT(x, f64); }

INLINE f64_v integer_f64(f64_v x) {
    x = larger_f64(fill_f64(-MAX_INTEGER), smaller_f64(fill_f64(MAX_INTEGER), x));
    return widen_i64(CONVERT(blend_f64((i64_v)(x == x), x, fill_f64(0)), i64));
}
INLINE i64_v narrow_i64(f64_v x) { return CONVERT(integer_f64(x), i64); }

INLINE f64_v promote_f32(f32_v x) { return CONVERT(x, f64); }
INLINE f32_v demote_f64(f64_v x) { return CONVERT(x, f32); }

// Rounds to odd, so that a second rounding to 16 or 8 bits equals a direct one.
INLINE f32_v demote_odd_f64(f64_v x) {
    const f32_v nearest = demote_f64(x);
    const f64_v got = abs_f64(promote_f32(nearest)), wanted = abs_f64(x);
    const i32_v is_above = CONVERT(got > wanted, i32), is_below = CONVERT(got < wanted, i32);
    return (f32_v)(((i32_v)nearest + is_above) | ((is_above | is_below) & 1));
}

// Rounds to nearest even at bit position `bits`. The caller must still clear or shift out the low
// bits. NaN is handled apart, since the carry could turn it into another value.
INLINE u32_v round_bits(f32_v x, int bits) {
    const u32_v rounded = (u32_v)x + (((u32_v)x >> bits & 1) + ((1u << (bits - 1)) - 1));
    return (u32_v)blend_f32((i32_v)(x == x), (f32_v)rounded, fill_f32(NOT_A_NUMBER));
}

#if LANES == 8 && REGISTER_BYTES == 32
// A byte shuffle moves and clears the 16-bit halves at once. It cannot cross the middle of a register.
INLINE u32_v shuffle_bytes(u32_v x, u32_v from) {
    __asm__("vpshufb %2, %1, %0" : "=x"(x) : "x"(x), "xm"(from));
    return x;
}

INLINE f32_v widen_bf16(bf16_v x) {
    typedef i64_t pair __attribute__((vector_size(16)));
#ifdef __clang__
    const u32_v twice = (u32_v)__builtin_shufflevector((pair)x, (pair)x, 0, 1, 0, 1);
#else
    const u32_v twice = (u32_v)__builtin_ia32_vbroadcastsi256((pair)x);
#endif
    return (f32_v)shuffle_bytes(twice, (u32_v){LANE_NUMBERS} * 0x02020000 + 0x01008080);
}

INLINE bf16_v high_halves(u32_v x) {
    bf16_v halves;
    x = shuffle_bytes(x, ((u32_v){LANE_NUMBERS} & 1) * 0x08080808 + 0x07060302);
    __asm__("vpermq $8, %1, %t0" : "=x"(halves) : "x"(x));
    return halves;
}
#else
INLINE f32_v widen_bf16(bf16_v x) { return (f32_v)(extend(x) << 16); }
INLINE bf16_v high_halves(u32_v x) { return shorten(x >> 16); }
#endif

INLINE bf16_v narrow_bf16(f32_v x) { return high_halves(round_bits(x, 16)); }
INLINE f32_v through_bf16_f32(f32_v x) { return (f32_v)(round_bits(x, 16) >> 16 << 16); }
INLINE f32_v through_tf32(f32_v x) { return (f32_v)(round_bits(x, 13) >> 13 << 13); }

#if defined(__F16C__) && LANES * 4 == REGISTER_BYTES
INLINE f32_v widen_f16(f16_v x) {
    f32_v wide;
    __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "vm"(x));
    return wide;
}

INLINE f16_v narrow_f16(f32_v x) {
    f16_v narrow;
    __asm__("vcvtps2ph $0, %1, %0" : "=v"(narrow) : "v"(x));
    return narrow;
}
#else
INLINE f32_v widen_f16(f16_v x) {
    const u32_v bits = extend(x), size = bits & 0x7fff;
    // The multiplication adjusts the exponent bias, and normalises subnormals.
    const u32_v finite = (u32_v)((f32_v)(size << 13) * 0x1p112f);
    return (f32_v)(finite | ((u32_v)((i32_v)size >= 0x7c00) & 0x7f800000) | (bits & 0x8000) << 16);
}

INLINE f16_v narrow_f16(f32_v x) {
    const f32_v size = smaller_f32(fill_f32(65536.0f), abs_f32(x));
    // At 0.5, f32 has the same spacing as f16's subnormals, so adding 0.5 rounds to them.
    const u32_v subnormal = (u32_v)(size + 0.5f) - (u32_v)fill_f32(0.5f);
    const u32_v normal = (round_bits(size, 13) >> 13) - (112 << 10);
    const f32_v number = blend_f32((i32_v)(size < 0x1p-14f), (f32_v)subnormal, (f32_v)normal);
    const u32_v bits = (u32_v)blend_f32((i32_v)(x == x), number, (f32_v)fill_u32(0x7e00));
    return shorten(bits | (u32_v)sign_f32(x) >> 16);
}
#endif

INLINE f32_v through_f16_f32(f32_v x) { return widen_f16(narrow_f16(x)); }
