//! Finds the headers of PyTorch and of NVIDIA's Python packages, when a build needs them.

use super::command::Compilation;
use crate::run::cache::BuildInputs;
use crate::run::{Toolchain, process};
use crate::{Error, Result};
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The starts of the names of some headers, and the Python package that has them.
const PACKAGES: [(&str, &str); 11] = [
    ("torch/ ATen/ c10/ pybind11/", "torch"),
    ("cutlass/ cute/", "nvidia-cutlass"),
    ("cublas", "nvidia-cublas"),
    ("cusparse", "nvidia-cusparse"),
    ("cusolver", "nvidia-cusolver"),
    ("curand", "nvidia-curand"),
    ("cufft", "nvidia-cufft"),
    ("cudnn", "nvidia-cudnn-cu13"),
    ("nccl", "nvidia-nccl-cu13"),
    ("nvtx3/", "nvidia-nvtx"),
    ("cuda_profiler_api.h", "nvidia-cuda-profiler-api"),
];

/// What installed_headers.py prints.
#[derive(Default, Deserialize)]
struct Installed {
    folders: Vec<PathBuf>,
    /// The linker's arguments for PyTorch's libraries.
    linked: Vec<String>,
}

/// Builds the product in `folder`. Python is asked for more headers only if one is missing, since
/// most builds need none.
pub(super) fn compile(compilation: &Compilation<'_>, folder: &Path) -> Result<BuildInputs> {
    let mut result = compilation.run(folder, &[], &[]);
    if let Some(header) = missing(&result) {
        let Installed { folders, linked } = installed(compilation.toolchain).unwrap_or_default();
        if folders.iter().any(|folder| folder.join(&header).is_file()) {
            result = compilation.run(folder, &folders, &linked);
        }
    }
    let Some(header) = missing(&result) else { return result };
    let package = PACKAGES
        .iter()
        .find(|(starts, _)| starts.split(' ').any(|start| header.starts_with(start)));
    let advice = match package {
        Some((_, name)) => format!(
            "`{} -m pip install {name}` installs it, or",
            compilation.toolchain.python.display()
        ),
        None => "if it is yours,".into(),
    };
    result.map_err(|error| {
        Error::new(format_args!(
            "the header `{header}` is missing: {advice} `include_dir` can name its folder\n{error}"
        ))
    })
}

/// The header that gcc or clang could not find, if that is why a build failed.
fn missing(result: &Result<BuildInputs>) -> Option<String> {
    let text = result.as_ref().err()?.to_string();
    let message = text.split_once("fatal error: ")?.1.lines().next()?;
    let name = message
        .strip_suffix(": No such file or directory")
        .or(message.strip_suffix(" file not found"))?;
    Some(name.trim_matches('\'').into())
}

fn installed(toolchain: &Toolchain) -> Option<Installed> {
    let mut python = Command::new(&toolchain.python);
    python.args(["-c", include_str!("installed_headers.py")]);
    serde_json::from_slice(&process::run(python, &[], toolchain.timeout).ok()?.stdout).ok()
}
