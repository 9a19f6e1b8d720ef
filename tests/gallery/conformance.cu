// Checks single functions and instructions against CUDA's manuals. Each kernel runs on 64 threads.
// If a check fails, the kernel stores that check's line number in `failed`.

#include <assert.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cuda.h>
#include <cuda/std/limits>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_pipeline_primitives.h>
#include <math_constants.h>

#include <cmath>
#include <cstdint>
#include <limits>

namespace cg = cooperative_groups;

#define CHECK(...) if (!(__VA_ARGS__)) atomicMax(failed, (long long)__LINE__)
#define KERNEL(name) __global__ void name(long long *failed)

// Returns `x` in a way that the compiler cannot constant-fold.
template <class T> __device__ T hidden(T x) {
    volatile T copy = x;
    return copy;
}

KERNEL(standard_names) {
    constexpr float infinity = INFINITY;
    const std::int32_t largest = INT32_MAX;
    const uint3 sizes = make_uint3(1, 2, 3);
    CHECK(infinity == CUDART_INF_F && largest == std::numeric_limits<int>::max() && uint(sizes.z) == 3);
    CHECK(std::exp(0.0f) == 1 && CUDART_PI_F == 3.141592654f);
    assert(largest > 0);
#if !(CUDART_VERSION >= 12000 && CUDART_VERSION / 1000 == __CUDACC_VER_MAJOR__)
    CHECK(false);
#endif
}

KERNEL(casts) {
    __shared__ float large[64];
    large[threadIdx.x] = 3e9f;
    __syncthreads();
    CHECK((int)large[63 - threadIdx.x] == INT_MAX);
    CHECK((int)hidden(3e9f) == INT_MAX && (int)hidden(-3e9f) == INT_MIN && (int)hidden(NAN) == 0);
    CHECK((int)hidden(3e9) == INT_MAX && (int)hidden(-2.7f) == -2 && (unsigned)hidden(3e9f) == 3000000000u);
    CHECK((long long)hidden(1e19f) == LLONG_MAX && (long long)hidden(-1e19) == LLONG_MIN);
    CHECK((unsigned long long)hidden(0x1.8p63f) == 3ull << 62);
    CHECK(__float2int_rn(2.5f) == 2 && __float2int_ru(2.1f) == 3 && __float2int_rd(-2.1f) == -3);
    CHECK(__float2uint_rz(hidden(-1.0f)) == 0 && __float2uint_rn(hidden(5e9f)) == UINT_MAX);
    CHECK(__int2float_rz(16777219) == 16777218 && __int2float_rn(16777219) == 16777220);
    CHECK(__double2float_ru(1 + 1e-12) == 1 + FLT_EPSILON && __double2float_rz(1e300) == FLT_MAX);
}

KERNEL(floats) {
    const float zero = hidden(0.0f), negative_zero = hidden(-0.0f);
    CHECK(!signbit(fmaxf(negative_zero, zero)) && !signbit(fmaxf(zero, negative_zero)));
    CHECK(signbit(fminf(negative_zero, zero)) && signbit(min(zero, negative_zero)));
    CHECK(fmaxf(hidden(NAN), 1) == 1 && __saturatef(hidden(NAN)) == 0);
    CHECK(__fadd_ru(1, 1e-30f) == 1 + FLT_EPSILON && __fadd_rz(1, 1e-30f) == 1 && __fadd_rd(-1, -1e-30f) < -1);
    CHECK(__fmaf_rn(1 + FLT_EPSILON, 1 - FLT_EPSILON, -1) == -FLT_EPSILON * FLT_EPSILON);
    CHECK(sinpif(hidden(3.0f)) == 0 && sinpif(hidden(1.5f)) == -1 && cospif(hidden(2.5f)) == 0 && cospi(hidden(-7.0)) == -1);
}

KERNEL(integers) {
    CHECK(__dp4a(0x01ff0280, 0x02030401, 10) == 10 + 2 - 3 + 8 - 128);
    CHECK(__dp4a(0x01ff0280u, 0x02030401u, 10u) == 10 + 2 + 765 + 8 + 128);
    CHECK(__dp2a_hi(int(0xffff0002), 0x03040000, 1) == 1 + 8 - 3);
    CHECK(__vsubss4(0x807f0005, 0x01ff0107) == 0x807ffffe && __vsub4(0x807f0005, 0x01ff0107) == 0x7f80fffe);
    CHECK(__vaddus4(0xff010203, 0x01010101) == 0xff020304 && __vabsdiffs2(0xffff0005, 0x00010002) == 0x00020003);
    CHECK(__vcmpne4(0x01020304, 0x01000300) == 0x00ff00ff && __vcmplts4(0x80000000, 0) == 0xff000000);
    CHECK(__vmaxs2(0x80000002, 0x00010001) == 0x00010002 && __vsadu4(0x01020304, 0x04030201) == 8);
    CHECK(__byte_perm(0x33221100, 0x77665544, 0x0527) == 0x00552277);
    CHECK(__funnelshift_r(0x10, 0x3, 4) == 0x30000001 && __funnelshift_lc(1, 2, 40) == 1 && __brev(3) == 0xc0000000);
}

KERNEL(halves) {
    __shared__ volatile __half slots[64];
    slots[threadIdx.x] = __float2half(1.5f);
    const __half read = const_cast<const __half &>(slots[threadIdx.x]);
    CHECK(__half_raw(read).x == 0x3e00);
    const half2 pair = __hfma2_relu(__floats2half2_rn(1, -1), __float2half2_rn(2), __float2half2_rn(1));
    CHECK(pair == __floats2half2_rn(3, 0) && __hgt2_mask(pair, __float2half2_rn(1)) == 0xffff);
    CHECK(__half_as_ushort(__float2half_rn(65520)) == 0x7c00 && __half_as_ushort(__float2half_rz(1e9f)) == 0x7bff);
    CHECK(__bfloat16_as_ushort(__float2bfloat16_ru(1.001f)) == 0x3f81 && __half2int_rd(__float2half(-0.5f)) == -1);
}

KERNEL(quarters) {
    CHECK(__nv_fp8_e4m3(1e9f).__x == 0x7e && __nv_cvt_float_to_fp8(1e9f, __NV_NOSAT, __NV_E4M3) == 0x7f);
    CHECK(__nv_fp8_e5m2(-1e9f).__x == 0xfb && __nv_cvt_float_to_fp8(1e9f, __NV_NOSAT, __NV_E5M2) == 0x7c);
    CHECK(float(__nv_fp8_e4m3(17.0f)) == 16 && float(__nv_fp8_e4m3(19.0f)) == 20 && __nv_fp8_e4m3(0x1p-9f).__x == 1);
    const float4 back = float4(__nv_fp8x4_e4m3(make_float4(1, -2, 0.5f, 448)));
    CHECK(back.x == 1 && back.y == -2 && back.z == 0.5f && back.w == 448);
}

KERNEL(warps) {
    const int lane = threadIdx.x % 32;
    CHECK(__match_any_sync(~0u, lane % 2 + 0.25f * (lane / 16)) == (0x5555u << lane % 2) << lane / 16 * 16);
    CHECK(__match_any_sync(~0u, (long long)(lane / 8) << 40) == 0xffu << lane / 8 * 8);
    CHECK(__shfl_down_sync(~0u, lane, 3, 8) == (lane % 8 < 5 ? lane + 3 : lane));
    CHECK(__shfl_up_sync(~0u, double(lane), 1) == max(lane - 1, 0) && __shfl_sync(~0u, lane, -1, 16) == (lane | 15));
    // Threads that have exited count as having arrived at a barrier.
    if (threadIdx.x >= 40) return;
    __shared__ alignas(16) int slots[40];
    slots[threadIdx.x] = threadIdx.x;
    __syncthreads();
    CHECK(slots[39 - threadIdx.x] == 39 - threadIdx.x);
}

KERNEL(groups) {
    const cg::thread_block block = cg::this_thread_block();
    const cg::thread_block_tile<8> tile = cg::tiled_partition<8>(block);
    const int rank = tile.thread_rank();
    CHECK(tile.meta_group_rank() == threadIdx.x / 8 && tile.meta_group_size() == 8 && block.size() == 64);
    CHECK(cg::reduce(tile, int(threadIdx.x), cg::plus<int>()) == 64 * tile.meta_group_rank() + 28);
    CHECK(cg::reduce(tile, float(rank), cg::greater<float>()) == 7 && cg::exclusive_scan(tile, 2) == 2 * rank);
    CHECK(tile.ballot(rank < 3) == 7 && tile.shfl(rank, 5) == 5 && tile.shfl_xor(rank, 1) == (rank ^ 1));
    block.sync();
    CHECK(cg::reduce(cg::tiled_partition<64>(block), int(threadIdx.x), cg::plus<int>()) == 2016);
    CHECK(cg::this_grid().thread_rank() == threadIdx.x);
}

KERNEL(collectives) {
    typedef cub::BlockReduce<int, 64> Reduce;
    typedef cub::BlockScan<int, 64> Scan;
    typedef cub::WarpReduce<int, 16> OfLanes;
    __shared__ union { Reduce::TempStorage reduce; Scan::TempStorage scan; } storage;
    __shared__ OfLanes::TempStorage of_lanes[4];
    const int own = threadIdx.x;

    const int first_40 = Reduce(storage.reduce).Sum(own, 40), of_16 = OfLanes(of_lanes[own / 16]).Sum(own);
    CHECK((own > 0 || first_40 == 780) && (own % 16 > 0 || of_16 == 16 * own + 120));
    __syncthreads();
    int before, total, items[2] = {1, 2};
    Scan(storage.scan).ExclusiveSum(own, before, total);
    CHECK(before == own * (own - 1) / 2 && total == 2016);
    __syncthreads();
    auto start = [](int) { return 100; };
    Scan(storage.scan).InclusiveSum(items, items, start);
    CHECK(items[0] == 101 + 3 * own && items[1] == 103 + 3 * own);
}

KERNEL(sorting) {
    typedef cub::BlockRadixSort<float, 64, 2, int> Sort;
    __shared__ Sort::TempStorage storage;
    const int own = threadIdx.x;
    // The two zeros compare equal, so the stable sort keeps their order.
    float keys[2] = {own % 2 ? -0.0f : 0.0f, -1.0f - own};
    int values[2] = {own, 100 + own};
    Sort(storage).SortDescendingBlockedToStriped(keys, values);
    CHECK(keys[0] == 0 && values[0] == own && keys[1] == -1.0f - own && values[1] == 100 + own);
    __syncthreads();
    Sort(storage).Sort(keys, values);
    CHECK(own < 32 ? keys[0] == 2 * own - 64 && keys[1] == 2 * own - 63 : keys[0] == 0);
    CHECK(cub::Traits<float>::TwiddleIn(0xbf800000) == 0x407fffff && cub::Traits<int>::TwiddleOut(1) == 0x80000001);
}

KERNEL(narrow_limits) {
    typedef cuda::std::numeric_limits<__half> Half;
    CHECK(float(Half::lowest()) == -65504 && float(Half::epsilon()) == 0x1p-10f && float(Half::min()) == 0x1p-14f);
    CHECK(__bfloat16_as_ushort(cuda::std::numeric_limits<__nv_bfloat16>::infinity()) == 0x7f80);
    CHECK(float(cuda::std::numeric_limits<__nv_fp8_e4m3>::max()) == 448);
    CHECK(float(cuda::std::numeric_limits<__nv_fp8_e5m2>::max()) == 57344);
}

KERNEL(instructions) {
    unsigned x, y;
    asm("lop3.b32 %0, %1, %2, %3, %4;" : "=r"(x) : "r"(0x1234), "n"(0x0f0f), "n"(0x64000000), "n"((0xf0 & 0xcc) | 0xaa));
    asm("prmt.b32 %0, %1, 0, 0x0918;" : "=r"(y) : "r"(0x8070));
    CHECK(x == 0x64000204 && y == 0x70ff8000);
    asm("bfe.s32 %0, %1, 4, 4;" : "=r"(x) : "r"(0xe5));
    asm("mov.u32 %0, %%laneid;" : "=r"(y));
    CHECK(x == -2u && y == threadIdx.x % 32);
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(x) : "f"(1.0f), "f"(-2.0f));
    asm("fma.rn.f16x2 %0, %1, %1, %1;" : "=r"(y) : "r"(x));
    CHECK(x == 0x3c00c000 && y == 0x40004000);
    asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(x) : "f"(-300.0f));
    CHECK((signed char)x == -128);
    asm("redux.sync.min.s32 %0, %1, 0xffffffff;" : "=r"(x) : "r"(5 - int(threadIdx.x % 32)));
    CHECK(x == -26u);
    y = 7;
    asm("{\n\t.reg .pred p;\n\t.reg .b16 low, high;\n\tsetp.lt.s32 p, %1, 0;\n"
        "mov.b32 {low, high}, 0x00010002; @p mov.b32 %0, {high, low};\n}" : "+r"(y) : "r"(int(threadIdx.x) - 1));
    CHECK(y == (threadIdx.x == 0 ? 0x00020001 : 7));
}

__device__ int4 table[64];

KERNEL(copies) {
    extern __shared__ int4 staged[];
    table[threadIdx.x] = make_int4(threadIdx.x, 1, 2, 3);
    __syncthreads();
    __pipeline_memcpy_async(staged + threadIdx.x, table + 63 - threadIdx.x, 16, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    const int4 other = staged[63 - threadIdx.x];
    CHECK(other.x == threadIdx.x && other.z == 2 && other.w == 0);
}

// Two kernels may declare the same array.
KERNEL(same_dynamic_array) {
    extern __shared__ int4 staged[];
    staged[threadIdx.x].x = 1;
    CHECK(staged[threadIdx.x].x == 1);
}
