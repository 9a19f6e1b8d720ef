// What generated kernels need besides the language: the instructions of `instructions.cuh`, and the
// functions of `math.h`, which itself would double the time that a kernel takes to build.

#define UNROLL
#define KEEP_ROLLED
#define memcpy __builtin_memcpy

#define PARITY_MATH(name) extern "C" float name##f(float); extern "C" double name(double);
PARITY_MATH(fabs) PARITY_MATH(sqrt) PARITY_MATH(exp) PARITY_MATH(log) PARITY_MATH(sin) PARITY_MATH(cos)
PARITY_MATH(tanh) PARITY_MATH(erf) PARITY_MATH(floor) PARITY_MATH(ceil) PARITY_MATH(rint)
extern "C" float powf(float, float), fmaf(float, float, float);
extern "C" double pow(double, double), fma(double, double, double);

using parity::from_f16, parity::to_f16;

// A copy is done at once, so a missing wait for one cannot be seen here.
inline void copy_async(void *to, const void *from, bool is_valid) {
    struct Bytes { unsigned long long halves[2]; };
    if (is_valid && (unsigned long long)from % 16 != 0) parity::trap("a misaligned copy");
    *(Bytes *)to = is_valid ? *(const Bytes *)from : Bytes{};
}

inline void commit_copies() {}
template <int PENDING> inline void wait_for_copies() {}

template <bool TRANSPOSE> inline void load_matrices(unsigned (&to)[4], const void *row) {
    parity::MatrixLoad own = {row, to, TRANSPOSE};
    parity::together(~0u, __LINE__, &own, parity::load_matrices);
}

template <bool IS_BF16> inline void multiply(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    parity::MatrixProduct own = {sums, a, {b0, b1}, IS_BF16};
    parity::together(~0u, __LINE__, &own, parity::multiply_matrices);
}
#define mma_f16 multiply<false>
#define mma_bf16 multiply<true>
