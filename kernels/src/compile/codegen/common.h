// Types and macros that the C and CUDA preludes share.

typedef unsigned short f16_t, bf16_t;
typedef float f32_t;
typedef double f64_t;
typedef unsigned char bool_t, u8_t, f8e4m3_t, f8e5m2_t;
typedef signed char i8_t;
typedef int i32_t;
typedef unsigned u32_t;
typedef long long i64_t;

#define FOR_LANES UNROLL for (int lane = 0; lane < LANES; lane++)
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

// Index arithmetic. Dividends are never negative, and unsigned division by a constant is cheaper.
#define DIV(x, by) ((index_t)((unsigned_index_t)(x) / (by)))
#define MOD(x, by) ((index_t)((unsigned_index_t)(x) % (by)))
#define BELOW(x, size) ((unsigned_index_t)(x) < (size))

// Loads an index from memory. It also runs in masked-off lanes, so it keeps both the position and
// the loaded index within bounds.
#define CLAMPED(x, size) (BELOW(x, size) ? (x) : 0)
#define LOOKUP(ids, at, len, bound) ((index_t)CLAMPED((index_t)ids[CLAMPED(at, len)], bound))

#define MAX_INTEGER 9007199254740992.0
