// The members of `numeric_limits` for a float of 8 or 16 bits, which `OF_BITS` makes. Left to the general template,
// each of them would be zero.

#define PARITY_NARROW_LIMITS(T, OF_BITS, BITS, DIGITS, HAS_INFINITY)                              \
    class numeric_limits<T> {                                                                     \
        static constexpr int FRACTION = DIGITS - 1, SIGN = 1 << (BITS - 1), ONES = SIGN - 1, BIAS = ONES >> DIGITS; \
        static constexpr int INFINITE = ONES >> FRACTION << FRACTION, LARGEST = (HAS_INFINITY ? INFINITE : ONES) - 1; \
                                                                                                  \
      public:                                                                                     \
        static constexpr bool is_specialized = true, is_signed = true, is_integer = false, has_infinity = HAS_INFINITY; \
        static constexpr int digits = DIGITS;                                                     \
        __device__ static constexpr T max() { return OF_BITS(T, LARGEST); }                       \
        __device__ static constexpr T lowest() { return OF_BITS(T, SIGN | LARGEST); }             \
        __device__ static constexpr T min() { return OF_BITS(T, 1 << FRACTION); }                 \
        __device__ static constexpr T denorm_min() { return OF_BITS(T, 1); }                      \
        __device__ static constexpr T epsilon() { return OF_BITS(T, (BIAS - FRACTION) << FRACTION); } \
        __device__ static constexpr T quiet_NaN() { return OF_BITS(T, ONES); }                    \
        __device__ static constexpr T infinity() { return OF_BITS(T, HAS_INFINITY ? INFINITE : 0); } \
    };
