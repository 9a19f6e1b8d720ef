// The C prelude's vector types, loads, stores and basic arithmetic. It includes no header, since
// `immintrin.h` alone would make each compilation five times as slow.

typedef long long index_t;
typedef unsigned long long unsigned_index_t;

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define KEEP_ROLLED _Pragma("GCC unroll 1")
// Prefetches an element into cache level 1 or 2. The element may lie beyond the buffer.
#define FETCH(buffer, at, level) __builtin_prefetch((void *)((unsigned long)buffer + (at) * sizeof(*buffer)), 0, 4 - level)
#define PLUS_INFINITY __builtin_inf()
#define NOT_A_NUMBER __builtin_nan("")

// A vector of a kernel's widest type fills one register. For vectors of that size, the prelude
// names x86 instructions explicitly where the compiler would not select them by itself.
#if defined(__AVX512F__)
#define REGISTER_BYTES 64
#elif defined(__AVX2__) && defined(__FMA__)
#define REGISTER_BYTES 32
#else
#define REGISTER_BYTES 0
#endif

// Loads the lanes `first..end` of a vector whose elements have `size` bytes, and clears the others.
// Returns 0 if there is no instruction for that. The range must not be empty.
INLINE int load_masked(void *to, int size, const void *from, index_t first, index_t end) {
#if LANES == 8 && REGISTER_BYTES == 32
    typedef int words __attribute__((vector_size(32)));
    const words lanes = {0, 1, 2, 3, 4, 5, 6, 7};
    const words mask = (lanes >= (int)LARGER(first, 0)) & (lanes < (int)SMALLER(end, LANES));
    if (size == 4) *(words *)to = __builtin_ia32_maskloadd256(from, mask);
    return size == 4;
#else
    return 0;
#endif
}

#define VECTOR_OF(T)                                                                              \
    typedef T##_t T##_v __attribute__((vector_size(LANES * sizeof(T##_t))));                      \
    typedef T##_v T##_unaligned __attribute__((aligned(1), may_alias));                           \
    INLINE T##_v fill_##T(T##_t x) { return x - (T##_v){0}; }                                     \
    INLINE T##_v load_##T(const T##_t *from) { return *(const T##_unaligned *)from; }             \
    INLINE void store_##T(T##_t *to, T##_v x) { *(T##_unaligned *)to = x; }                       \
    static __attribute__((noinline, unused))                                                      \
    void copy_##T(T##_t *to, const T##_t *from, index_t count) {                                  \
        for (index_t i = 0; i < count; i++) to[i] = from[i];                                      \
    }                                                                                             \
    INLINE T##_v load_part_##T(const T##_t *from, index_t start, index_t first, index_t end) {    \
        if (__builtin_expect(first <= 0 && end >= LANES, 1)) return load_##T(from + start);       \
        T##_v x = {0};                                                                            \
        if (first < end && load_masked(&x, sizeof(T##_t), from + start, first, end)) return x;    \
        if (first < end) copy_##T((T##_t *)&x + first, from + (start + first), end - first);      \
        return x;                                                                                 \
    }                                                                                             \
    INLINE void store_part_##T(T##_t *to, index_t start, index_t first, index_t end, T##_v x) {   \
        if (__builtin_expect(first <= 0 && end >= LANES, 1)) {                                    \
            store_##T(to + start, x);                                                             \
        } else if (first < end) {                                                                 \
            const T##_v part = x;                                                                 \
            copy_##T(to + (start + first), (const T##_t *)&part + first, end - first);            \
        }                                                                                         \
    }

// `bool` is not a keyword in the C11 that this is compiled as.
VECTOR_OF(f16) VECTOR_OF(bf16) VECTOR_OF(f32) VECTOR_OF(f64) VECTOR_OF(bool) VECTOR_OF(i64)
VECTOR_OF(i8) VECTOR_OF(u8) VECTOR_OF(i32) VECTOR_OF(u32) VECTOR_OF(f8e4m3) VECTOR_OF(f8e5m2)

// These define a vector function from the expression `result` for one lane.
#define UNARY(name, From, To, result)                                                             \
    INLINE To##_v name(From##_v xs) {                                                             \
        To##_v y;                                                                                 \
        FOR_LANES { const From##_t x = xs[lane]; y[lane] = result; }                              \
        return y;                                                                                 \
    }
#define BINARY(name, T, result)                                                                   \
    INLINE T##_v name(T##_v as, T##_v bs) {                                                       \
        FOR_LANES { const T##_t a = as[lane], b = bs[lane]; as[lane] = result; }                  \
        return as;                                                                                \
    }

// Shuffle indices: the identity, those that interleave the low or high halves of two vectors, and
// those that exchange the lanes whose numbers differ by the power of two `d`.
#define PAIR(lane, d) ((lane) ^ (d)) % LANES, (((lane) + 1) ^ (d)) % LANES
#if LANES == 2
#define LANE_NUMBERS 0, 1
#define PARTNERS(d) PAIR(0, d)
#define ZIP_LOW 0, 2
#define ZIP_HIGH 1, 3
#elif LANES == 4
#define LANE_NUMBERS 0, 1, 2, 3
#define PARTNERS(d) PAIR(0, d), PAIR(2, d)
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#elif LANES == 8
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7
#define PARTNERS(d) PAIR(0, d), PAIR(2, d), PAIR(4, d), PAIR(6, d)
#define ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#else
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define PARTNERS(d) PAIR(0, d), PAIR(2, d), PAIR(4, d), PAIR(6, d), PAIR(8, d), PAIR(10, d), PAIR(12, d), PAIR(14, d)
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#endif

#ifdef __clang__
#define SHUFFLE(I, a, b, lanes) __builtin_shufflevector(a, b, lanes)
#else
#define SHUFFLE(I, a, b, lanes) __builtin_shuffle(a, b, (I##_v){lanes})
#endif

// `larger` and `smaller` give their second operand if either is NaN.
#define X86_ARITHMETIC(T, suffix)                                                                 \
    INLINE T##_v fma_##T(T##_v a, T##_v b, T##_v c) { return X86_FMA(suffix, a, b, c); }          \
    X86_BINARY(T, larger, "vmax" #suffix) X86_BINARY(T, smaller, "vmin" #suffix)
#define X86_BINARY(T, name, instruction)                                                          \
    INLINE T##_v name##_##T(T##_v a, T##_v b) {                                                   \
        T##_v result;                                                                             \
        __asm__(instruction " %2, %1, %0" : "=v"(result) : "v"(a), "v"(b));                       \
        return result;                                                                            \
    }
#if defined(__clang__) && __clang_major__ >= 17
#define X86_FMA(suffix, a, b, c) __builtin_elementwise_fma(a, b, c)
#elif REGISTER_BYTES == 64
#define X86_FMA(suffix, a, b, c) __builtin_ia32_vfmadd##suffix##512_mask(a, b, c, -1, 4)
#else
#define X86_FMA(suffix, a, b, c) __builtin_ia32_vfmadd##suffix##256(a, b, c)
#endif

#define PORTABLE_ARITHMETIC(T, I, fused)                                                          \
    INLINE T##_v fma_##T(T##_v a, T##_v b, T##_v c) { PORTABLE_FMA(fused, a, b, c); return c; }   \
    INLINE T##_v larger_##T(T##_v a, T##_v b) { return blend_##T((I##_v)(a > b), a, b); }         \
    INLINE T##_v smaller_##T(T##_v a, T##_v b) { return blend_##T((I##_v)(a < b), a, b); }
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define PORTABLE_FMA(fused, a, b, c) FOR_LANES c[lane] = fused(a[lane], b[lane], c[lane])
#else
// Without hardware FMA, round twice. A software FMA would be fifty times as slow.
#define PORTABLE_FMA(fused, a, b, c) c += a * b
#endif

#define BLEND(T, I)                                                                               \
    INLINE T##_v blend_##T(I##_v mask, T##_v a, T##_v b) {                                        \
        return (T##_v)((mask & (I##_v)a) | (~mask & (I##_v)b));                                   \
    }
BLEND(f32, i32) BLEND(f64, i64)

#if LANES * 4 == REGISTER_BYTES
X86_ARITHMETIC(f32, ps)
#else
PORTABLE_ARITHMETIC(f32, i32, __builtin_fmaf)
#endif
#if LANES * 8 == REGISTER_BYTES
X86_ARITHMETIC(f64, pd)
#else
PORTABLE_ARITHMETIC(f64, i64, __builtin_fma)
#endif

#define COMPARISON(T, I, name, relation)                                                          \
    INLINE T##_v name##_##T(T##_v a, T##_v b) {                                                   \
        return (T##_v)((I##_v)(a relation b) & (I##_v)fill_##T(1));                               \
    }

// A reduction rotates through four accumulators, so that no step waits for the one before it.
// `total` combines the four, and `across` then reduces over the lanes.
#define REDUCTION(T, I, name)                                                                     \
    INLINE void accumulate_##name##_##T(accumulator_##T *into, T##_v x) {                         \
        *into = (accumulator_##T){into->b, into->c, into->d, name##_##T(into->a, x)};             \
    }                                                                                             \
    INLINE T##_v total_##name##_##T(accumulator_##T x) {                                          \
        return name##_##T(name##_##T(x.a, x.b), name##_##T(x.c, x.d));                            \
    }                                                                                             \
    INLINE T##_v across_##name##_##T(T##_v x) {                                                   \
        if (LANES > 8) x = name##_##T(x, SHUFFLE(I, x, x, PARTNERS(8)));                          \
        if (LANES > 4) x = name##_##T(x, SHUFFLE(I, x, x, PARTNERS(4)));                          \
        if (LANES > 2) x = name##_##T(x, SHUFFLE(I, x, x, PARTNERS(2)));                          \
        return fill_##T(name##_##T(x, SHUFFLE(I, x, x, PARTNERS(1)))[0]);                         \
    }

#define ARITHMETIC(T, I)                                                                          \
    INLINE T##_v add_##T(T##_v a, T##_v b) { return a + b; }                                      \
    INLINE T##_v sub_##T(T##_v a, T##_v b) { return a - b; }                                      \
    INLINE T##_v mul_##T(T##_v a, T##_v b) { return a * b; }                                      \
    INLINE T##_v div_##T(T##_v a, T##_v b) { return a / b; }                                      \
    INLINE T##_v neg_##T(T##_v x) { return -x; }                                                  \
    INLINE I##_v sign_##T(T##_v x) { return (I##_v)x & (I##_v)-fill_##T(0); }                     \
    INLINE T##_v abs_##T(T##_v x) { return (T##_v)((I##_v)x ^ sign_##T(x)); }                     \
    INLINE T##_v max_##T(T##_v a, T##_v b) { return blend_##T((I##_v)(b != b), b, larger_##T(b, a)); }  \
    INLINE T##_v min_##T(T##_v a, T##_v b) { return blend_##T((I##_v)(b != b), b, smaller_##T(b, a)); } \
    COMPARISON(T, I, eq, ==) COMPARISON(T, I, ne, !=) COMPARISON(T, I, lt, <) COMPARISON(T, I, le, <=)  \
    INLINE T##_v select_##T(T##_v mask, T##_v a, T##_v b) { return blend_##T((I##_v)(mask != 0), a, b); } \
    INLINE T##_v between_##T(index_t first, index_t end) {                                        \
        const I##_v lanes = {LANE_NUMBERS};                                                       \
        const I##_t from = SMALLER(first, LANES), to = LARGER(end, 0);                            \
        return (T##_v)((I##_v)((lanes >= from) & (lanes < to)) & (I##_v)fill_##T(1));             \
    }                                                                                             \
    INLINE void transpose_##T(T##_v rows[LANES]) {                                                \
        UNROLL for (int left = LANES; left > 1; left /= 2) {                                      \
            T##_v zipped[LANES];                                                                  \
            UNROLL for (int i = 0; i < LANES / 2; i++) {                                          \
                zipped[2 * i] = SHUFFLE(I, rows[i], rows[i + LANES / 2], ZIP_LOW);                \
                zipped[2 * i + 1] = SHUFFLE(I, rows[i], rows[i + LANES / 2], ZIP_HIGH);           \
            }                                                                                     \
            FOR_LANES rows[lane] = zipped[lane];                                                  \
        }                                                                                         \
    }                                                                                             \
    typedef struct { T##_v a, b, c, d; } accumulator_##T;                                         \
    INLINE accumulator_##T start_##T(T##_v x) { return (accumulator_##T){x, x, x, x}; }           \
    REDUCTION(T, I, add) REDUCTION(T, I, max) REDUCTION(T, I, min)
ARITHMETIC(f32, i32) ARITHMETIC(f64, i64)
