// Functions of integers, and of the bytes and halves within one.

#define PARITY_ORDER(T)                                                                           \
    inline T min(T a, T b) { return b < a ? b : a; }                                              \
    inline T max(T a, T b) { return b > a ? b : a; }
#define PARITY_ORDERS(T) PARITY_ORDER(T) PARITY_ORDER(unsigned T) PARITY_MIXED_ORDER(T, unsigned T)
PARITY_ORDERS(int) PARITY_ORDERS(long) PARITY_ORDERS(long long)
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned long long __brevll(unsigned long long x) {
    unsigned long long reversed = 0;
    for (int bit = 0; bit < 64; bit++) reversed = reversed << 1 | (x >> bit & 1);
    return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
inline int __mul24(int a, int b) { return (long long)(a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __sad(int a, int b, unsigned c) { return llabs((long long)a - b) + c; }
inline unsigned __usad(unsigned a, unsigned b, unsigned c) { return llabs((long long)a - b) + c; }

#define PARITY_FUNNEL(suffix, count)                                                              \
    inline unsigned __funnelshift_l##suffix(unsigned low, unsigned high, unsigned by) { return ((parity::Word)high << 32 | low) << (count) >> 32; } \
    inline unsigned __funnelshift_r##suffix(unsigned low, unsigned high, unsigned by) { return ((parity::Word)high << 32 | low) >> (count); }
PARITY_FUNNEL(, by % 32) PARITY_FUNNEL(c, min(by, 32u))

// Unlike `prmt`, it ignores the top bit of each selector.
inline unsigned __byte_perm(unsigned a, unsigned b, unsigned selectors) {
    return parity::compute(parity::PRMT, parity::U32, 0, a, b, selectors & 0x7777);
}

inline int __dp4a(int a, int b, int c) { return parity::dot_of_bytes(parity::S32, parity::S32, a, b, c); }
inline unsigned __dp4a(unsigned a, unsigned b, unsigned c) { return parity::dot_of_bytes(parity::U32, parity::U32, a, b, c); }
inline int __dp4a(char4 a, char4 b, int c) { return __dp4a(parity::bits<int>(a), parity::bits<int>(b), c); }
inline unsigned __dp4a(uchar4 a, uchar4 b, unsigned c) { return __dp4a(parity::bits<unsigned>(a), parity::bits<unsigned>(b), c); }

#define PARITY_DP2A(name, T, Half, Byte, shift)                                                   \
    inline T __dp2a_##name(T a, T b, T c) { return c + (Half)a * (Byte)(b >> shift) + (Half)(a >> 16) * (Byte)(b >> (shift + 8)); }
PARITY_DP2A(lo, int, short, signed char, 0) PARITY_DP2A(lo, unsigned, unsigned short, unsigned char, 0)
PARITY_DP2A(hi, int, short, signed char, 16) PARITY_DP2A(hi, unsigned, unsigned short, unsigned char, 16)

namespace parity {

template <class Part, class Function> inline unsigned by_parts(unsigned a, unsigned b, Function function) {
    constexpr int BITS = 8 * sizeof(Part);
    unsigned result = 0;
    for (int at = 0; at < 32; at += BITS) result |= (function(Part(a >> at), Part(b >> at)) & ((1u << BITS) - 1)) << at;
    return result;
}

template <class Part> inline int saturated(int x) {
    constexpr int COUNT = 1 << 8 * sizeof(Part), LOWEST = Part(-1) < 0 ? -COUNT / 2 : 0;
    return min(max(x, LOWEST), LOWEST + COUNT - 1);
}

}

#define PARITY_PARTS(name, T, parameters, second, result)                                         \
    inline unsigned name parameters {                                                             \
        typedef T Part;                                                                           \
        return parity::by_parts<Part>(x, second, [](int a, int b) { return result; });            \
    }
#define PARITY_SIMD_1(name, result)                                                               \
    PARITY_PARTS(__v##name##2, short, (unsigned x), 0, result) PARITY_PARTS(__v##name##4, signed char, (unsigned x), 0, result)
#define PARITY_SIMD_2(name, sign, result)                                                         \
    PARITY_PARTS(__v##name##2, sign short, (unsigned x, unsigned y), y, result)                   \
    PARITY_PARTS(__v##name##4, sign char, (unsigned x, unsigned y), y, result)
#define PARITY_SIMD_SIGNS(name, result) PARITY_SIMD_2(name##s, signed, result) PARITY_SIMD_2(name##u, unsigned, result)
#define PARITY_SIMD_SATURATED(name, result)                                                       \
    PARITY_SIMD_2(name, signed, result) PARITY_SIMD_2(name##ss, signed, parity::saturated<Part>(result)) \
    PARITY_SIMD_2(name##us, unsigned, parity::saturated<Part>(result))
#define PARITY_SIMD_RELATION(name, holds) PARITY_SIMD_SIGNS(cmp##name, -(holds)) PARITY_SIMD_SIGNS(set##name, +(holds))

PARITY_SIMD_1(abs, abs(a)) PARITY_SIMD_1(absss, parity::saturated<Part>(abs(a)))
PARITY_SIMD_1(neg, -a) PARITY_SIMD_1(negss, parity::saturated<Part>(-a))
PARITY_SIMD_SATURATED(add, a + b) PARITY_SIMD_SATURATED(sub, a - b)
PARITY_SIMD_SIGNS(max, max(a, b)) PARITY_SIMD_SIGNS(min, min(a, b)) PARITY_SIMD_SIGNS(absdiff, abs(a - b))
PARITY_SIMD_SIGNS(avg, (a + b + (a + b >= 0)) >> 1) PARITY_SIMD_2(haddu, unsigned, (a + b) >> 1)
PARITY_SIMD_2(cmpeq, signed, -(a == b)) PARITY_SIMD_2(cmpne, signed, -(a != b))
PARITY_SIMD_2(seteq, signed, +(a == b)) PARITY_SIMD_2(setne, signed, +(a != b))
PARITY_SIMD_RELATION(lt, a < b) PARITY_SIMD_RELATION(le, a <= b) PARITY_SIMD_RELATION(gt, a > b) PARITY_SIMD_RELATION(ge, a >= b)

#define PARITY_SIMD_SAD(sign)                                                                     \
    inline unsigned __vsad##sign##2(unsigned a, unsigned b) { return __dp2a_lo(__vabsdiff##sign##2(a, b), 0x0101u, 0u); } \
    inline unsigned __vsad##sign##4(unsigned a, unsigned b) { return __dp4a(__vabsdiff##sign##4(a, b), 0x01010101u, 0u); }
PARITY_SIMD_SAD(s) PARITY_SIMD_SAD(u)
