// The vector types and their makers.

#define PARITY_QUAD(name, T, alignment)                                                           \
    struct alignas(alignment) name { T x, y, z, w; };                                             \
    constexpr name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }
#define PARITY_TRIPLE(name, T)                                                                    \
    struct name##3 { T x, y, z; };                                                                \
    constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }
#define PARITY_POWERS_OF_TWO(name, T)                                                             \
    struct name##1 { T x; };                                                                      \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                            \
    constexpr name##1 make_##name##1(T x) { return {x}; }                                         \
    constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                                 \
    PARITY_QUAD(name##4, T, sizeof(T) < 4 ? 4 * sizeof(T) : 16)
#define PARITY_VECTORS(name, T) PARITY_POWERS_OF_TWO(name, T) PARITY_TRIPLE(name, T)
#define PARITY_WIDE_VECTORS(name, T) PARITY_VECTORS(name, T) PARITY_QUAD(name##4_16a, T, 16) PARITY_QUAD(name##4_32a, T, 32)

PARITY_VECTORS(char, signed char) PARITY_VECTORS(uchar, unsigned char)
PARITY_VECTORS(short, short) PARITY_VECTORS(ushort, unsigned short)
PARITY_VECTORS(int, int) PARITY_POWERS_OF_TWO(uint, unsigned) PARITY_VECTORS(float, float)
PARITY_WIDE_VECTORS(long, long) PARITY_WIDE_VECTORS(ulong, unsigned long) PARITY_WIDE_VECTORS(double, double)
PARITY_WIDE_VECTORS(longlong, long long) PARITY_WIDE_VECTORS(ulonglong, unsigned long long)
constexpr uint3 make_uint3(unsigned x, unsigned y, unsigned z) { return {x, y, z}; }

struct dim3 : uint3 {
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : uint3{x, y, z} {}
    constexpr dim3(uint3 sizes) : uint3(sizes) {}
};
