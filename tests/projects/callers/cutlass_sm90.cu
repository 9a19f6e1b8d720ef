// CUTLASS's warp-specialised product for Hopper, with tensor copies, `wgmma` and clusters of two blocks.
// `a` is [m, k]. `b` is [n, k] if its layout is column-major, and otherwise [k, n].

#include <cutlass/cutlass.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/util/packed_stride.hpp>

using namespace cutlass;

template <class LayoutB> void multiply(const void *a, const void *b, float *c, int m, int n, int k) {
    using Tile = cute::Shape<cute::_128, cute::_128, cute::_64>;
    using Cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;
    using Epilogue = typename epilogue::collective::CollectiveBuilder<
        arch::Sm90, arch::OpClassTensorOp, Tile, Cluster, epilogue::collective::EpilogueTileAuto, float, float, void,
        layout::RowMajor, 4, float, layout::RowMajor, 4, epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;
    using Mainloop = typename gemm::collective::CollectiveBuilder<
        arch::Sm90, arch::OpClassTensorOp, half_t, layout::RowMajor, 8, half_t, LayoutB, 8, float, Tile, Cluster,
        gemm::collective::StageCount<3>, gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;
    using Kernel = gemm::kernel::GemmUniversal<cute::Shape<int, int, int>, Mainloop, Epilogue>;
    using Gemm = gemm::device::GemmUniversalAdapter<Kernel>;

    const auto stride_a = make_cute_packed_stride(typename Kernel::StrideA(), {m, k, 1});
    const auto stride_b = make_cute_packed_stride(typename Kernel::StrideB(), {n, k, 1});
    const auto stride_c = make_cute_packed_stride(typename Kernel::StrideD(), {m, n, 1});
    const typename Gemm::Arguments arguments = {gemm::GemmUniversalMode::kGemm, {m, n, k},
                                                {(const half_t *)a, stride_a, (const half_t *)b, stride_b},
                                                {{1, 0}, nullptr, stride_c, c, stride_c}};
    if (Gemm().run(arguments) != Status::kSuccess) abort();
}
