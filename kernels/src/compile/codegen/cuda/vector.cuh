// The CUDA prelude's vector type and arithmetic. Each kernel defines its own LANES, so a function
// that cannot deduce the length from a vector argument is called through a macro.

#define PLUS_INFINITY __int_as_float(0x7f800000)
#define NOT_A_NUMBER __int_as_float(0x7fc00000)
#define EACH UNROLL for (int i = 0; i < N; i++)

// The alignment lets the compiler copy a vector with one wide load or store.
template <class T, int N> struct alignas(SMALLER(sizeof(T) * N, 16)) Vector {
    T lanes[N];
    INLINE T &operator[](int lane) { return lanes[lane]; }
    INLINE T operator[](int lane) const { return lanes[lane]; }
};

template <class T, int N> INLINE Vector<T, N> filled(T x) {
    Vector<T, N> y;
    EACH y[i] = x;
    return y;
}

template <class T, int N> INLINE Vector<T, N> between(long long first, long long end) {
    Vector<T, N> y;
    EACH y[i] = first <= i && i < end;
    return y;
}

// Vectors are loaded and stored as plain words, so that the compiler does not split the access into
// one for each element.
template <int BYTES> struct alignas(SMALLER(BYTES, 16)) Words { unsigned words[BYTES / 4]; };
template <> struct Words<2> { unsigned short word; };
template <> struct Words<1> { unsigned char word; };

template <class T, int N> INLINE Vector<T, N> loaded(const T *from) {
    const Words<sizeof(T) * N> words = *(const Words<sizeof(T) * N> *)from;
    Vector<T, N> y;
    memcpy(&y, &words, sizeof y);
    return y;
}

template <class T, int N> INLINE void store(T *to, Vector<T, N> x) {
    Words<sizeof x> words;
    memcpy(&words, &x, sizeof x);
    *(Words<sizeof x> *)to = words;
}

#define between_f32 between<f32_t, LANES>
#define between_f64 between<f64_t, LANES>

#define UNARY(name, From, To, result)                                                             \
    template <int N> INLINE Vector<To##_t, N> name(Vector<From##_t, N> xs) {                      \
        Vector<To##_t, N> y;                                                                      \
        EACH { const From##_t x = xs[i]; y[i] = result; }                                         \
        return y;                                                                                 \
    }
#define BINARY(name, T, result)                                                                   \
    template <int N> INLINE Vector<T##_t, N> name(Vector<T##_t, N> as, Vector<T##_t, N> bs) {     \
        EACH { const T##_t a = as[i], b = bs[i]; as[i] = result; }                                \
        return as;                                                                                \
    }
#define TERNARY(name, T, result)                                                                  \
    template <int N>                                                                              \
    INLINE Vector<T##_t, N> name##_##T(Vector<T##_t, N> as, Vector<T##_t, N> bs, Vector<T##_t, N> cs) { \
        EACH { const T##_t a = as[i], b = bs[i], c = cs[i]; as[i] = result; }                     \
        return as;                                                                                \
    }

// Rounds to nearest even at bit position `bits`, and clears the bits below it.
INLINE float round_bits(float x, int bits) {
    const unsigned word = __float_as_uint(x), rounded = word + (word >> bits & 1) + (1u << (bits - 1)) - 1;
    return x == x ? __uint_as_float(rounded >> bits << bits) : NOT_A_NUMBER;
}

#ifndef HAS_TO_BF16
INLINE bf16_t to_bf16(float x) { return __float_as_uint(round_bits(x, 16)) >> 16; }
#endif
INLINE float from_bf16(bf16_t x) { return __uint_as_float((unsigned)x << 16); }

// Rounds to odd, so that a second rounding to 16 or 8 bits equals a direct one.
INLINE float to_odd(double x) {
    const float nearest = (float)x;
    const bool is_above = fabs((double)nearest) > fabs(x), is_below = fabs((double)nearest) < fabs(x);
    return __uint_as_float((__float_as_uint(nearest) - is_above) | (is_above || is_below));
}

INLINE i64_t to_i64(double x) { return x == x ? (i64_t)LARGER(SMALLER(x, MAX_INTEGER), -MAX_INTEGER) : 0; }

UNARY(widen_f16, f16, f32, from_f16(x)) UNARY(narrow_f16, f32, f16, to_f16(x))
UNARY(widen_bf16, bf16, f32, from_bf16(x)) UNARY(narrow_bf16, f32, bf16, to_bf16(x))
UNARY(widen_bool, bool, f32, x) UNARY(narrow_bool, f32, bool, x != 0)
UNARY(widen_i64, i64, f64, x) UNARY(narrow_i64, f64, i64, to_i64(x))
UNARY(promote_f32, f32, f64, x) UNARY(demote_f64, f64, f32, x) UNARY(demote_odd_f64, f64, f32, to_odd(x))
UNARY(through_f16_f32, f32, f32, from_f16(to_f16(x))) UNARY(through_bf16_f32, f32, f32, from_bf16(to_bf16(x)))
UNARY(through_tf32, f32, f32, round_bits(x, 13)) UNARY(integer_f64, f64, f64, to_i64(x))

// Reduces over the lanes, then over the warp with shuffles, then over the block's warps through
// shared memory. All TEAM threads that share the reduction get the result.
#define REDUCTION(name, T)                                                                        \
    template <int N> INLINE void accumulate_##name##_##T(Vector<T##_t, N> *into, Vector<T##_t, N> x) { \
        *into = name##_##T(*into, x);                                                             \
    }                                                                                             \
    template <int N> INLINE Vector<T##_t, N> total_##name##_##T(Vector<T##_t, N> x) { return x; } \
    template <int TEAM, int N> INLINE Vector<T##_t, N> name##_across_##T(Vector<T##_t, N> x) {    \
        Vector<T##_t, 1> y = {{x[0]}};                                                            \
        UNROLL for (int i = 1; i < N; i++) y = name##_##T(y, filled<T##_t, 1>(x[i]));             \
        UNROLL for (int apart = SMALLER(TEAM, 32) / 2; apart > 0; apart /= 2) {                   \
            y = name##_##T(y, filled<T##_t, 1>(__shfl_xor_sync(0xffffffff, y[0], apart)));        \
        }                                                                                         \
        if (TEAM > 32) {                                                                          \
            __shared__ T##_t of_warp[LARGER(TEAM / 32, 1)];                                       \
            if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = y[0];                          \
            __syncthreads();                                                                      \
            y[0] = of_warp[0];                                                                    \
            UNROLL for (int i = 1; i < TEAM / 32; i++) y = name##_##T(y, filled<T##_t, 1>(of_warp[i])); \
            __syncthreads();                                                                      \
        }                                                                                         \
        return filled<T##_t, N>(y[0]);                                                            \
    }

#define FUNCTION(name, T, function) UNARY(name##_##T, T, T, function(x))
#define ARITHMETIC(T, f)                                                                          \
    FUNCTION(widen, T, +) FUNCTION(narrow, T, +) FUNCTION(start, T, +) FUNCTION(neg, T, -)        \
    FUNCTION(abs, T, fabs##f) FUNCTION(sqrt, T, sqrt##f) FUNCTION(exp, T, exp##f)                 \
    FUNCTION(log, T, log##f) FUNCTION(sin, T, sin##f) FUNCTION(cos, T, cos##f)                    \
    FUNCTION(tanh, T, tanh##f) FUNCTION(erf, T, erf##f) FUNCTION(floor, T, floor##f)              \
    FUNCTION(ceil, T, ceil##f) FUNCTION(round, T, rint##f)                                        \
    BINARY(add_##T, T, a + b) BINARY(sub_##T, T, a - b) BINARY(mul_##T, T, a * b) BINARY(div_##T, T, a / b)       \
    BINARY(max_##T, T, a >= b || a != a ? a : b) BINARY(min_##T, T, a <= b || a != a ? a : b)             \
    BINARY(eq_##T, T, a == b) BINARY(ne_##T, T, a != b) BINARY(lt_##T, T, a < b) BINARY(le_##T, T, a <= b)        \
    BINARY(pow_##T, T, pow##f(a, b)) TERNARY(fma, T, fma##f(a, b, c)) TERNARY(select, T, a != 0 ? b : c) \
    REDUCTION(add, T) REDUCTION(max, T) REDUCTION(min, T)
ARITHMETIC(f32, f) ARITHMETIC(f64, )

#define accumulator_f32 f32_v
#define accumulator_f64 f64_v
#define across_add_f32 add_across_f32<WORKERS>
#define across_max_f32 max_across_f32<WORKERS>
#define across_min_f32 min_across_f32<WORKERS>
#define across_add_f64 add_across_f64<WORKERS>
#define across_max_f64 max_across_f64<WORKERS>
#define across_min_f64 min_across_f64<WORKERS>

// The tile of a matrix product that this block computes. Consecutive blocks go column by column
// through a band of 8 tile rows, so that blocks that run together find both operands in the cache.
struct Place { int batch, row, panel; };
INLINE Place place(unsigned row_tiles, unsigned panels) {
    const unsigned band = 8, tile = blockIdx.x % (row_tiles * panels);
    const unsigned first_row = tile / (band * panels) * band, within = tile % (band * panels);
    const unsigned rows = SMALLER(band, row_tiles - first_row);
    return {(int)(blockIdx.x / (row_tiles * panels)), (int)(first_row + within % rows), (int)(within / rows)};
}
