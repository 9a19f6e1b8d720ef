// Number formats, and conversions between them.

using namespace parity;

// An integer has no fraction. `largest` is the bits of the largest finite float.
struct Format { int bits; bool is_signed; int fraction; Word largest; };
static const Format FORMATS[] = {
    {4, true}, {4}, {8, true}, {8}, {16, true}, {16}, {32, true}, {32}, {64, true}, {64},
    {8, true, 3, 0x7e}, {8, true, 2, 0x7b}, {16, true, 10, 0x7bff}, {16, true, 7, 0x7f7f},
    {32, true, 23, 0x7f7fe000}, {32, true, 23, 0x7f7fffff}, {64, true, 52, 0x7fefffffffffffff},
};

// The bits of an f32 that tf32 ignores.
constexpr int TF32_SHIFT = 13;

static Word low_bits(Word x, int count) { return count >= 64 ? x : x & ((1ull << count) - 1); }
static bool is_float(Type type) { return FORMATS[type].fraction > 0; }
static int bias_of(Type type) { return (1 << (FORMATS[type].bits - FORMATS[type].fraction - 2)) - 1; }

static __int128 integer(Word bits, Type type) {
    const int unused = 64 - FORMATS[type].bits;
    return FORMATS[type].is_signed ? (__int128)((long long)(bits << unused) >> unused) : (__int128)(bits << unused >> unused);
}

static double power_of_two(int exponent) { return __builtin_bit_cast(double, Word(exponent + 1023) << 52); }

double parity::decode(Word bits, Type type) {
    const Format &format = FORMATS[type];
    if (!is_float(type)) return integer(bits, type);
    if (type == F64) return __builtin_bit_cast(double, bits);
    if (type == TF32) bits = bits >> TF32_SHIFT << TF32_SHIFT;
    const Word size = low_bits(bits, format.bits - 1), one = 1ull << format.fraction;
    const int exponent = size >> format.fraction;
    const double magnitude = size > format.largest ? (size % one == 0 ? INFINITY : NAN)
        : exponent == 0 ? size * power_of_two(1 - bias_of(type) - format.fraction)
        : (one + size % one) * power_of_two(exponent - bias_of(type) - format.fraction);
    return bits >> (format.bits - 1) & 1 ? -magnitude : magnitude;
}

template <class T> static T whole(T x, unsigned modifiers) {
    switch (modifiers & DIRECTION) {
        case RZ: return trunc(x);
        case RM: return floor(x);
        case RP: return ceil(x);
        case RNA: return round(x);
        default: return rint(x);
    }
}

// `T` holds the value exactly. A GPU has one NaN, with all bits set but the sign.
template <class T> static Word encode_float(T x, Type type, unsigned modifiers) {
    const Format &format = FORMATS[type];
    const int shift = type == TF32 ? TF32_SHIFT : 0, fraction = format.fraction - shift, bias = bias_of(type);
    if (x != x) return low_bits(~0ull, format.bits - 1) >> shift << shift;
    const Word sign = Word(signbit(x)) << (format.bits - 1);
    const int exponent = x == 0 || ilogb(x) < 1 - bias ? 1 - bias : ilogb(x);
    Word size = ~0ull;
    if (exponent <= bias + 1) size = ((Word(exponent + bias - 1) << fraction) + (Word)fabs(whole(ldexp(x, fraction - exponent), modifiers))) << shift;
    if (size <= format.largest) return sign | size;
    const unsigned direction = modifiers & DIRECTION;
    const bool is_inward = !isinf(x) && (direction == RZ || direction == (sign ? RP : RM));
    return sign | (format.largest + (is_inward || modifiers & SATFINITE ? 0 : 1ull << shift));
}

Word parity::encode(double x, Type type, unsigned modifiers) {
    if (modifiers & RELU && x <= 0) x = 0;
    if (modifiers & SAT) x = x > 0 ? fmin(x, 1) : 0;
    if (type == F64) return __builtin_bit_cast(Word, x);
    if (type == F32 && x == x && !(modifiers & (DIRECTION | SATFINITE))) return __builtin_bit_cast(unsigned, (float)x);
    return encode_float(x, type, modifiers);
}

static Word clamped(__int128 x, Type type) {
    const __int128 count = (__int128)1 << FORMATS[type].bits, lowest = FORMATS[type].is_signed ? -count / 2 : 0;
    return x < lowest ? lowest : x >= lowest + count ? lowest + count - 1 : x;
}

// Zero of its sign for a subnormal, if the modifiers say so.
static Word flushed(Word bits, Type type, unsigned modifiers) {
    const Format &format = FORMATS[type];
    const bool is_flushed = modifiers & FTZ && low_bits(bits, format.bits - 1) >> format.fraction == 0;
    return is_flushed ? bits & 1ull << (format.bits - 1) : bits;
}

// A narrow integer comes back extended, as it stands in a wider register.
Word parity::convert(Type to, Type from, unsigned modifiers, Word x) {
    if (!is_float(from)) {
        const __int128 value = integer(x, from);
        if (is_float(to)) return encode_float((long double)value, to, modifiers);
        return modifiers & SAT ? clamped(value, to) : (Word)integer(value, to);
    }
    const double value = decode(from == F32 ? flushed(x, from, modifiers) : x, from);
    if (is_float(to)) {
        const Word bits = encode(modifiers & INTEGRAL ? whole(value, modifiers) : value, to, modifiers);
        return to == F32 ? flushed(bits, to, modifiers) : bits;
    }
    if (value != value) return from == F64 || FORMATS[to].bits == 64 ? 1ull << (FORMATS[to].bits - 1) : 0;
    return clamped(fmax(fmin(whole(value, modifiers), 0x1p65), -0x1p65), to);
}

// Unlike the C library's, a GPU's order has -0 below +0.
#define ORDER(T, suffix)                                                                          \
    extern "C" T fmax##suffix(T a, T b) noexcept { return a > b || b != b || (a == b && !signbit(a)) ? a : b; } \
    extern "C" T fmin##suffix(T a, T b) noexcept { return a < b || b != b || (a == b && signbit(a)) ? a : b; }
ORDER(float, f) ORDER(double, )
