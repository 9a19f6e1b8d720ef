//! The headers that CUDA files include, and those that a kernel really needs.

use super::tokens::Token;

/// The macros that tell CUDA's version, given the compiler's.
pub(crate) const VERSION: &str = include_str!("version.cuh");
/// The macros of the C headers that conditions may ask about.
pub(crate) const LIMITS: &str = include_str!("limits.cuh");
pub(super) const TORCH_MACROS: &str = include_str!("torch_macros.cuh");
const TORCH_TYPES: &str = include_str!("torch_types.cuh");
const TORCH_LIMITS: &str = include_str!("torch_limits.cuh");
pub(crate) const NARROW_LIMITS: &str = include_str!("narrow_limits.cuh");

/// The headers of CUDA's runtime, which every kernel has without asking.
pub(crate) const OF_THE_RUNTIME: &str = "cuda.h cuda_runtime.h cuda_runtime_api.h cuda_device_runtime_api.h \
    cuda_profiler_api.h device_launch_parameters.h device_functions.h device_atomic_functions.h vector_types.h \
    vector_functions.h driver_types.h builtin_types.h";

/// The headers that a part of a word calls for.
const BY_WORD: [(&str, &str); 9] = [
    ("half", "cuda_fp16.h"),
    ("bfloat16", "cuda_bf16.h"),
    ("__nv_fp8", "cuda_fp8.h"),
    ("__nv_cvt_", "cuda_fp8.h"),
    ("__nv_fp4", "cuda_fp4.h"),
    ("CUDART_", "math_constants.h"),
    ("__pipeline_", "cuda_pipeline_primitives.h"),
    ("nvcuda", "mma.h"),
    (
        "cooperative_groups",
        "cooperative_groups.h cooperative_groups/reduce.h cooperative_groups/scan.h \
         cooperative_groups/memcpy_async.h",
    ),
];

/// The headers that a namespace calls for, with the start of a name in it.
const BY_NAME: [(&str, &str, &str); 17] = [
    ("std", "", "cmath cstddef cstdint cstdio cstdlib cstring type_traits limits utility"),
    ("std", "min", "algorithm"),
    ("std", "max", "algorithm"),
    ("std", "clamp", "algorithm"),
    ("std", "array", "array"),
    ("std", "tuple", "tuple"),
    ("std", "make_tuple", "tuple"),
    ("std", "tie", "tuple"),
    ("cuda", "", "cuda/std/limits cuda/std/type_traits cuda/std/functional cuda/functional"),
    ("cub", "", "cub/warp/warp_reduce.cuh cub/warp/warp_scan.cuh"),
    ("cub", "", "cub/block/block_reduce.cuh cub/block/block_scan.cuh"),
    ("cub", "BlockLoad", "cub/block/block_load.cuh"),
    ("cub", "BlockStore", "cub/block/block_store.cuh"),
    ("cub", "BlockRadixSort", "cub/block/block_radix_sort.cuh"),
    ("c10", "", "cuda_fp16.h cuda_bf16.h cuda_fp8.h"),
    ("at", "", "cuda_fp16.h cuda_bf16.h cuda_fp8.h"),
    ("torch", "", "cuda_fp16.h cuda_bf16.h cuda_fp8.h"),
];

/// CUDA's headers. A file's own include folders may have them, but those are made for nvcc.
pub(super) fn of_cuda() -> impl Iterator<Item = &'static str> {
    let lists =
        BY_WORD.iter().map(|row| row.1).chain([OF_THE_RUNTIME, "cub/cub.cuh cuda_pipeline.h"]);
    lists.flat_map(str::split_whitespace)
}

/// Whether a header belongs to C, C++ or one of the libraries that host code uses.
pub(super) fn is_of_a_library(name: &str) -> bool {
    const STARTS: &str = "ATen/ c10/ torch/ pybind11/ Python.h cub/ cuda/ thrust/ cooperative_groups/ cublas cudnn \
                          cufft curand cusparse cusolver cudaTypedefs nccl nvml nvrtc nvtx nvToolsExt mpi.h omp.h sys/";
    const C: &str = "assert ctype errno fcntl float inttypes limits math pthread stdarg stdbool stddef stdint stdio \
                     stdlib string time unistd";
    !name.contains('.')
        || STARTS.split_whitespace().any(|start| name.starts_with(start))
        || C.split_whitespace().any(|stem| name.strip_suffix(".h") == Some(stem))
}

/// What has to stand before these tokens. A header that is not installed is left out, so that the error is about
/// the name that needs it.
pub(super) fn prelude(tokens: &[Token<'_>]) -> String {
    let is_named = |space: &str, start: &str| {
        let is_qualified = |run: &[Token<'_>]| {
            let is_used = run[0].text == "namespace" && run[1].text == space;
            is_used || run[0].text == space && run[1].text == "::" && run[2].text.starts_with(start)
        };
        tokens.windows(3).any(is_qualified)
    };
    let by_word =
        BY_WORD.iter().filter(|row| tokens.iter().any(|token| token.text.contains(row.0)));
    let by_name = BY_NAME.iter().filter(|row| is_named(row.0, row.1));
    let lists = by_word.map(|row| row.1).chain(by_name.map(|row| row.2));
    let include = |name| format!("#if __has_include(<{name}>)\n#include <{name}>\n#endif\n");
    let includes: String = lists.flat_map(str::split_whitespace).map(include).collect();
    let has_torch = ["c10", "at", "torch"].iter().any(|space| is_named(space, ""));
    match (has_torch, is_named("std", "numeric_limits")) {
        (true, true) => [&includes, TORCH_TYPES, NARROW_LIMITS, TORCH_LIMITS].concat(),
        (true, false) => includes + TORCH_TYPES,
        (false, _) => includes,
    }
}
