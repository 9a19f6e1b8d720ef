// Functions for unpacking quantised blocks, which the code generated for each format calls.

// Loads one byte into each 32-bit lane. Left to itself, gcc would widen them in several steps.
INLINE u32_v bytes_at(const u8_t *from) {
#if LANES >= 8 && REGISTER_BYTES >= 32
    u32_v wide;
    __asm__("vpmovzxbd %1, %0" : "=v"(wide) : "m"(*(const u8_unaligned *)from));
    return wide;
#else
    return CONVERT(load_u8(from), u32);
#endif
}

#ifdef __clang__
#define PICK(x, ...) __builtin_shufflevector(x, x, __VA_ARGS__)
#else
#define PICK(x, ...) __builtin_shuffle(x, (i32_v){__VA_ARGS__})
#endif

INLINE f32_v half_at(const u8_t *from) {
    f16_t bits;
    __builtin_memcpy(&bits, from, sizeof bits);
    return widen_f16(fill_f16(bits));
}

INLINE f32_v single_at(const u8_t *from) {
    f32_t value;
    __builtin_memcpy(&value, from, sizeof value);
    return fill_f32(value);
}

// Decodes an exponent byte as 2^(byte - 128). Bytes 0 and 1 give subnormal values.
INLINE f32_v power_at(const u8_t *from) { return (f32_v)fill_u32(*from < 2 ? 0x200000u << *from : (*from - 1u) << 23); }

INLINE f32_v less(u32_v bits, int zero) { return CONVERT((i32_v)bits - zero, f32); }
INLINE f32_v signed_byte(u32_v bits) { return CONVERT((i32_v)(bits << 24) >> 24, f32); }

// Decodes FP4 codes to twice their value. The magnitudes 0, 1, 2, 3, 4, 6, 8, 12 lie on three
// straight lines, with slopes 1, 2 and 4, so each is the maximum of three linear functions.
INLINE f32_v doubled_fp4(u32_v bits) {
    const f32_v at = less(bits & 7, 0), size = larger_f32(at, larger_f32(2 * at - 4, 4 * at - 16));
    return (f32_v)((u32_v)size | bits >> 3 << 31);
}

// With 16 lanes, one register holds the values of all 4-bit codes, and one permute looks them up.
#if LANES == 16 && REGISTER_BYTES == 64
#define ALL_CODES ((u32_v){LANE_NUMBERS})
INLINE f32_v looked_up(f32_v table, u32_v codes) {
    __asm__("vpermps %2, %1, %0" : "=v"(table) : "v"(codes), "v"(table));
    return table;
}
#endif

// AVX2 operations on 8-bit integers (bytes) and 16-bit ones (halves) packed into the lanes. `dot_*`
// adds the products of adjacent pairs, `to_*` narrows with saturation, and `picked` shuffles bytes.
#if LANES == 8 && REGISTER_BYTES >= 32
#define PACKED(name, instruction)                                                                 \
    INLINE u32_v name(u32_v a, u32_v b) {                                                         \
        u32_v result;                                                                             \
        __asm__(instruction " %2, %1, %0" : "=x"(result) : "x"(a), "xm"(b));                      \
        return result;                                                                            \
    }
PACKED(dot_bytes, "vpmaddubsw") PACKED(dot_halves, "vpmaddwd") PACKED(sub_halves, "vpsubw")
PACKED(to_halves, "vpackssdw") PACKED(to_bytes, "vpacksswb") PACKED(picked, "vpshufb")
#define HALF_OF_EACH 0, 1, 2, 3, 12, 13, 14, 15

INLINE u32_v run_at(const u8_t *from) { return load_u32((const u32_t *)from); }
// Turns Inf into NaN, and leaves finite values unchanged.
INLINE f32_v finite_or_nan(f32_v x) { return fma_f32(x, fill_f32(0), x); }

INLINE u32_v window_at(const u8_t *from) {
    u32_v twice;
    __asm__("vbroadcasti128 %1, %0" : "=x"(twice) : "m"(*(const u8_t(*)[16])from));
    return twice;
}

// Both take eight bytes of a 16-byte window, starting at `first`, one for each lane. `in_lanes`
// zero-extends the byte. `in_halves` puts the byte minus `zero` into both 16-bit halves of the
// lane.
INLINE u32_v in_lanes(u32_v window, int first) { return picked(window, (u32_v){LANE_NUMBERS} + first | 0x80808000); }
INLINE f32_v in_halves(u32_v window, int first, int zero) {
    const u32_v halves = picked(window, ((u32_v){LANE_NUMBERS} + first) * 0x10001 | 0x80008000);
    return (f32_v)(zero == 0 ? halves : sub_halves(halves, fill_u32(zero * 0x10001)));
}
#endif
