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
    flags: "--use_fast_math -DGGML_CUDA_PEER_MAX_BATCH_SIZE=128",
};

pub const VLLM: Project = Project {
    folder: "vllm",
    include_dirs: &["vllm"],
    flags: "-std=c++20 -DENABLE_FP8 -DUSE_CUDA",
};

#[allow(dead_code, reason = "only the survey takes a project by name")]
pub const PROJECTS: [(&str, Project); 3] = [("candle", CANDLE), ("ggml", GGML), ("vllm", VLLM)];

const FETCHED: &str = "target/cuda-projects";

impl Project {
    pub fn folder(&self) -> PathBuf {
        Path::new(FETCHED).join(self.folder)
    }

    pub fn include_dirs(&self) -> impl Iterator<Item = PathBuf> {
        self.include_dirs.iter().map(|folder| Path::new(FETCHED).join(folder))
    }
}
