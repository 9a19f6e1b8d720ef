// CUTLASS's multistage product for Ampere, of `a` as [m, k] and `b` as [n, k].

#include <cutlass/gemm/device/gemm.h>

void product(const void *a, const void *b, float *c, int m, int n, int k) {
    using namespace cutlass;
    using Gemm = gemm::device::Gemm<half_t, layout::RowMajor, half_t, layout::ColumnMajor, float, layout::RowMajor, float,
                                    arch::OpClassTensorOp, arch::Sm80>;
    const Gemm::Arguments arguments({m, n, k}, {(const half_t *)a, k}, {(const half_t *)b, k}, {c, n}, {c, n}, {1, 0});
    if (Gemm()(arguments) != Status::kSuccess) abort();
}
