// One warp multiplies `a` of [16, depth] by the transpose of `b` of [16, depth].

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

template <class T> __global__ void with_wmma(const T *a, const T *b, float *c, int depth) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, T, row_major> left;
    fragment<matrix_b, 16, 16, 16, T, col_major> right;
    fragment<accumulator, 16, 16, 16, float> sums;
    fill_fragment(sums, 0.0f);
    for (int k = 0; k < depth; k += 16) {
        load_matrix_sync(left, a + k, depth);
        load_matrix_sync(right, b + k, depth);
        mma_sync(sums, left, right, sums);
    }
    store_matrix_sync(c, sums, 16, mem_row_major);
}

__device__ unsigned shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// If WAITS is false, the kernel reads the tiles while their asynchronous copies are in flight.
template <bool WAITS> __global__ void with_ptx(const __half *a, const __half *b, float *c, int depth) {
    __shared__ alignas(16) __half tiles[2][16][16];
    const int lane = threadIdx.x, row = lane % 16, column = lane / 16 * 8;
    float sums[2][4] = {};
    for (int k = 0; k < depth; k += 16) {
        unsigned parts[2][4];
        for (int i = 0; i < 2; i++) {
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                         :: "r"(shared_address(&tiles[i][row][column])), "l"((i ? b : a) + row * depth + k + column));
        }
        if (WAITS) asm volatile("cp.async.wait_all;" ::: "memory");
        __syncwarp();
        for (int i = 0; i < 2; i++) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(parts[i][0]), "=r"(parts[i][1]), "=r"(parts[i][2]), "=r"(parts[i][3])
                         : "r"(shared_address(&tiles[i][row][column])));
        }
        for (int n = 0; n < 2; n++) {
            asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
                : "r"(parts[0][0]), "r"(parts[0][1]), "r"(parts[0][2]), "r"(parts[0][3]), "r"(parts[1][n]), "r"(parts[1][n + 2]));
        }
        __syncwarp();
    }
    for (int i = 0; i < 8; i++) c[(lane / 4 + i / 2 % 2 * 8) * 16 + i / 4 * 8 + lane % 4 * 2 + i % 2] = sums[i / 4][i % 4];
}

// Each element of `a` and `b` holds a signed byte plus 128.
__global__ void with_bytes(const long long *a, const long long *b, float *c, int depth) {
    const int group = threadIdx.x / 4, quarter = threadIdx.x % 4;
    const auto packed = [&](const long long *matrix, int row, int k) {
        unsigned word = 0;
        for (int i = 0; i < 4; i++) word |= unsigned(matrix[row * depth + k + quarter * 4 + i] ^ 0x80) << 8 * i;
        return word;
    };
    for (int n = 0; n < 16; n += 8) {
        int sums[4] = {};
        for (int k = 0; k < depth; k += 32) {
            asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                : "r"(packed(a, group, k)), "r"(packed(a, group + 8, k)), "r"(packed(a, group, k + 16)),
                  "r"(packed(a, group + 8, k + 16)), "r"(packed(b, n + group, k)), "r"(packed(b, n + group, k + 16)));
        }
        for (int i = 0; i < 4; i++) c[(group + i / 2 * 8) * 16 + n + quarter * 2 + i % 2] = sums[i];
    }
}
