// Conversions of fp8 and of integers under 64 bits, and bitwise operations. Each is written for one
// lane, in code that is valid as both C and CUDA.

INLINE float as_float(unsigned bits) { union { unsigned bits; float x; } both = {bits}; return both.x; }
INLINE unsigned as_bits(float x) { union { float x; unsigned bits; } both = {x}; return both.bits; }

// Decodes an fp8 format with `fraction` fraction bits and exponent bias `bias`. `top` is its first
// bit pattern that is not a finite number.
INLINE float from_fp8(unsigned bits, int fraction, int bias, unsigned top) {
    const unsigned size = bits & 0x7f, special = size == top && top != 0x7f ? 0x7f800000 : 0x7fc00000;
    const unsigned normal = (size << (23 - fraction)) + ((127 - bias) << 23);
    const unsigned subnormal = as_bits(size * as_float((128 - bias - fraction) << 23));
    return as_float((size >= top ? special : size >> fraction ? normal : subnormal) | (bits & 0x80) << 24);
}

INLINE unsigned to_fp8(float x, int fraction, int bias, unsigned top) {
    const unsigned size = as_bits(x) & 0x7fffffff, cut = 23 - fraction;
    // At `pivot`, f32 has the same spacing as the format's subnormals, so adding it rounds to them.
    const unsigned pivot = (128 - bias + cut) << 23;
    const unsigned subnormal = as_bits(as_float(size) + as_float(pivot)) - pivot;
    const unsigned normal = ((size + (size >> cut & 1) + (1u << (cut - 1)) - 1) >> cut) - ((127 - bias) << fraction);
    const unsigned number = size < (128u - bias) << 23 ? subnormal : SMALLER(normal, top);
    return (size > 0x7f800000 ? 0x7f : number) | (as_bits(x) >> 24 & 0x80);
}

#define FP8(T, ...)                                                                               \
    UNARY(widen_##T, T, f32, from_fp8(x, __VA_ARGS__)) UNARY(narrow_##T, f32, T, to_fp8(x, __VA_ARGS__)) \
    UNARY(through_##T##_f32, f32, f32, from_fp8(to_fp8(x, __VA_ARGS__), __VA_ARGS__))
FP8(f8e4m3, 3, 7, 0x7fu) FP8(f8e5m2, 2, 15, 0x7cu)

#define SHORT_INTEGER(T) UNARY(widen_##T, T, f64, x) UNARY(narrow_##T, f64, T, (T##_t)(i64_t)x)
SHORT_INTEGER(i8) SHORT_INTEGER(u8) SHORT_INTEGER(i32) SHORT_INTEGER(u32)

BINARY(and_f64, f64, (i64_t)a & (i64_t)b)
BINARY(or_f64, f64, (i64_t)a | (i64_t)b)
BINARY(xor_f64, f64, (i64_t)a ^ (i64_t)b)
BINARY(shl_f64, f64, (i64_t)((unsigned long long)(i64_t)a << ((i64_t)b & 63)))
BINARY(shr_f64, f64, (i64_t)a >> ((i64_t)b & 63))
BINARY(low_product_f64, f64, (unsigned)(i64_t)a * (unsigned)(i64_t)b)
UNARY(float_of_bits_f64, f64, f64, as_float((i64_t)x))
