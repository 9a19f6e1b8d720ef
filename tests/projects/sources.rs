//! Other projects' CUDA sources, where `scripts/fetch-cuda-projects` puts them.

use std::path::{Path, PathBuf};

/// The options that a project's own build passes to nvcc.
pub struct Project {
    /// The folder of the project's `.cu` files.
    folder: &'static str,
    include_dirs: &'static [&'static str],
    pub flags: &'static str,
}

pub const CANDLE: Project = Project { folder: "candle", include_dirs: &["candle"], flags: "" };

pub const GGML: Project = Project {
    folder: "ggml/src/ggml-cuda",
    include_dirs: &["ggml/include", "ggml/src"],
    flags: "-DGGML_CUDA_PEER_MAX_BATCH_SIZE=128",
};

pub const VLLM: Project = Project {
    folder: "vllm",
    include_dirs: &["vllm", CUTLASS.include_dirs[0], CUTLASS.include_dirs[1]],
    flags: "-std=c++20 -DENABLE_FP8 -DUSE_CUDA -DNDEBUG -DTORCH_TARGET_VERSION=0x020B000000000000ULL",
};

/// The macros leave out variants that the tests do not launch, to shorten the build.
pub const FLASH_ATTENTION: Project = Project {
    folder: "flash-attention/flash_attn/src",
    include_dirs: &["flash-attention/flash_attn/src", "flash-attention/cutlass/include"],
    flags: "--use_fast_math -DFLASHATTENTION_DISABLE_DROPOUT -DFLASHATTENTION_DISABLE_ALIBI \
            -DFLASHATTENTION_DISABLE_SOFTCAP -DFLASHATTENTION_DISABLE_LOCAL -DFLASHATTENTION_DISABLE_UNEVEN_K",
};

pub const CUTLASS: Project = Project {
    folder: "flashinfer/flashinfer/data/cutlass",
    include_dirs: &[
        "flashinfer/flashinfer/data/cutlass/include",
        "flashinfer/flashinfer/data/cutlass/tools/util/include",
    ],
    flags: "-DNDEBUG",
};

pub const FLASHINFER: Project = Project {
    folder: "flashinfer/flashinfer/data",
    include_dirs: &[
        "flashinfer/flashinfer/data/include",
        "flashinfer/flashinfer/data/cccl/libcudacxx/include",
        "flashinfer/flashinfer/data/cccl/cub",
        "flashinfer/flashinfer/data/cccl/thrust",
    ],
    flags: "--use_fast_math",
};

pub const DEEPSPEED: Project = Project {
    folder: "deepspeed",
    include_dirs: &[
        "deepspeed/includes",
        "deepspeed/adam",
        "deepspeed/transformer/inference/includes",
        "deepspeed/spatial/includes",
        "deepspeed/fp_quantizer/includes",
    ],
    flags: "-DBF16_AVAILABLE",
};

pub const TORCH_SCATTER: Project = Project {
    folder: "torch-scatter",
    include_dirs: &["torch-scatter"],
    flags: "-DWITH_CUDA -D__CUDA_NO_HALF_OPERATORS__",
};

/// It needs the headers of PyTorch 2.2.
pub const AUTO_GPTQ: Project = Project { folder: "auto-gptq", include_dirs: &[], flags: "" };

#[allow(dead_code, reason = "only the survey takes a project by name")]
pub const PROJECTS: [(&str, Project); 9] = [
    ("candle", CANDLE),
    ("ggml", GGML),
    ("vllm", VLLM),
    ("flash-attention", FLASH_ATTENTION),
    ("cutlass", CUTLASS),
    ("flashinfer", FLASHINFER),
    ("deepspeed", DEEPSPEED),
    ("torch-scatter", TORCH_SCATTER),
    ("auto-gptq", AUTO_GPTQ),
];

const FETCHED: &str = "target/cuda-projects";

impl Project {
    pub fn folder(&self) -> PathBuf {
        Path::new(FETCHED).join(self.folder)
    }

    pub fn include_dirs(&self) -> impl Iterator<Item = PathBuf> {
        self.include_dirs.iter().map(|folder| Path::new(FETCHED).join(folder))
    }
}
