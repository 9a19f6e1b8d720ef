// Inline PTX for the instructions that CUDA C cannot express without including a header.

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define KEEP_ROLLED _Pragma("unroll 1")

INLINE float from_f16(f16_t x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
}

INLINE f16_t to_f16(float x) {
    f16_t narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
    return narrow;
}

#if __CUDA_ARCH__ >= 800
#define HAS_TO_BF16
INLINE bf16_t to_bf16(float x) {
    bf16_t narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
    return narrow;
}

INLINE unsigned shared_address(const void *pointer) { return (unsigned)__cvta_generic_to_shared(pointer); }

// Starts an asynchronous copy of 16 bytes to shared memory. Writes zeros if `is_valid` is false.
INLINE void copy_async(void *to, const void *from, bool is_valid) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(shared_address(to)), "l"(from), "r"(is_valid ? 16 : 0) : "memory");
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until no more than the latest PENDING groups of copies are unfinished.
template <int PENDING> INLINE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
}

// A warp loads four 8x8 matrices from shared memory. Each thread passes the address of one row.
template <bool TRANSPOSE> INLINE void load_matrices(unsigned (&to)[4], const void *row) {
#define LDMATRIX(modifier)                                                                        \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];"   \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)))
    if (TRANSPOSE) LDMATRIX(".trans"); else LDMATRIX("");
}

// A warp adds the product of a 16x16 and a 16x8 matrix to `sums`.
#define MMA_OF(T)                                                                                 \
    INLINE void mma_##T(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {     \
        asm("mma.sync.aligned.m16n8k16.row.col.f32." #T "." #T ".f32 "                            \
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                     \
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                          \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                      \
    }
MMA_OF(f16) MMA_OF(bf16)
#endif
