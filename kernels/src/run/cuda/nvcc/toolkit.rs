//! Finds the CUDA toolkit, or installs NVIDIA's Python packages of it into the cache.

use super::command::HOST_COMPILER;
use crate::run::cache::{self, fingerprint};
use crate::run::{Toolchain, process};
use crate::{Error, Result, bail};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// The packages with nvcc, NVRTC and CUDA's headers. They must all be of one release.
const PACKAGES: [&str; 6] = [
    "nvidia-cuda-nvrtc==13.0.88",
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
];

/// The name of their folder in the cache, and the toolkit's place within it.
const RELEASE: &str = "cuda-13.0.88";
const ROOT: &str = "nvidia/cu13";

const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(3600);

/// An installation of nvcc.
pub struct Toolkit {
    /// The folder that has `bin/nvcc`.
    pub root: PathBuf,
    /// A part of the cache key that changes when the compiler or its environment does.
    pub(super) identity: String,
}

/// The user's toolkit, or else the one in the cache, which is installed on first use.
pub fn toolkit(toolchain: &Toolchain) -> Result<Toolkit> {
    let mut named = toolchain.cuda_roots.iter().map(|root| root.join("bin/nvcc"));
    let nvcc = match named.find(|nvcc| nvcc.is_file()) {
        Some(nvcc) => nvcc,
        None => from_cache(toolchain)?.join(ROOT).join("bin/nvcc"),
    };
    let nvcc = nvcc
        .canonicalize()
        .map_err(|error| Error::new(format_args!("cannot use {}: {error}", nvcc.display())))?;
    let root = nvcc.ancestors().nth(2).unwrap_or(&nvcc).to_owned();
    let files = [fingerprint(&nvcc), fingerprint(&root.join("nvvm/bin/cicc"))];
    let variables = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"].map(std::env::var_os);
    Ok(Toolkit { identity: format!("{nvcc:?} {files:?} {variables:?}"), root })
}

/// Returns the folder that the packages are installed in.
fn from_cache(toolchain: &Toolchain) -> Result<PathBuf> {
    /// An installation that has failed is not tried again by each test of the process.
    static FAILURE: Mutex<Option<(PathBuf, Error)>> = Mutex::new(None);

    let Some(parent) = toolchain
        .cache
        .as_deref()
        .map(|cache| cache::open(cache, "toolkits"))
        .transpose()?
        .flatten()
    else {
        bail!(
            "nvcc was not found, and there is no cache to install it in: \
             name a toolkit in CUDA_HOME, or a writable folder in PARITY_CACHE"
        );
    };
    let (folder, mut failure) =
        (parent.join(RELEASE), FAILURE.lock().unwrap_or_else(PoisonError::into_inner));
    match &*failure {
        _ if folder.join(ROOT).join("bin/nvcc").is_file() => Ok(folder),
        Some((failed, error)) if *failed == folder => Err(error.clone()),
        _ => match install(&parent, &folder, toolchain) {
            Ok(()) => Ok(folder),
            Err(reason) => {
                let error = Error::new(format_args!(
                    "nvcc was not found, and installing it failed. \
                     Name a CUDA toolkit in CUDA_HOME, or run this with a network:\n\
                     {} {} {} {}\n{reason}",
                    toolchain.python.display(),
                    PIP.join(" "),
                    shlex::try_quote(&folder.to_string_lossy()).unwrap_or_default(),
                    PACKAGES.join(" "),
                ));
                Err(failure.insert((folder, error)).1.clone())
            }
        },
    }
}

/// Python's arguments, up to the folder to install in.
const PIP: [&str; 6] = ["-m", "pip", "install", "--no-deps", "--only-binary=:all:", "--target"];

/// Installs into a temporary folder and renames that, so that no process sees half a toolkit. A lock
/// keeps processes from downloading side by side. The system releases it if its holder is killed.
fn install(parent: &Path, folder: &Path, toolchain: &Toolchain) -> std::io::Result<()> {
    const UNFINISHED: &str = "installing-";
    let lock = File::create(parent.join("lock"))?;
    lock.lock()?;
    if folder.join(ROOT).join("bin/nvcc").is_file() {
        return Ok(());
    }
    let is_unfinished = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(UNFINISHED))
    };
    for left_over in
        cache::list(parent).map(|entry| entry.path()).filter(is_unfinished).chain([folder.into()])
    {
        _ = fs::remove_dir_all(left_over);
    }
    // The test harness would hold back `eprintln!` until the test has ended.
    writeln!(
        std::io::stderr(),
        "tensor-parity: installing NVIDIA's CUDA compiler in {}, once",
        folder.display()
    )?;
    let temporary = tempfile::Builder::new().prefix(UNFINISHED).tempdir_in(parent)?;
    let (mut pip, target) = (Command::new(&toolchain.python), temporary.path().join(RELEASE));
    pip.args(PIP).arg(&target).args(PACKAGES).arg("--quiet").env("TMPDIR", temporary.path());
    match process::run(pip, &[], DOWNLOAD_TIMEOUT)? {
        output if output.status.code() == Some(0) => {
            // The packages lack the names that linkers look for.
            for name in ["libcudart.so", "libnvrtc.so"] {
                std::os::unix::fs::symlink(
                    format!("{name}.13"),
                    target.join(ROOT).join("lib").join(name),
                )?;
            }
            fs::rename(target, folder)
        }
        output => Err(std::io::Error::other(format!("pip {}", output.describe()))),
    }
}

impl Toolkit {
    /// Runs nvcc in the folder of a build, which must have the script for the host compiler.
    pub(super) fn run(
        &self,
        folder: &Path,
        arguments: &[impl AsRef<OsStr>],
        toolchain: &Toolchain,
    ) -> Result<()> {
        let mut nvcc = Command::new(self.root.join("bin/nvcc"));
        nvcc.args(["-ccbin", HOST_COMPILER]).args(arguments).current_dir(folder);
        // The messages are parsed, so they must be in English. ccache would miss a new header that
        // hides an old one.
        nvcc.env("TMPDIR", ".").env("LANGUAGE", "C").env("CCACHE_DISABLE", "1");
        match process::run(nvcc, &[], toolchain.timeout) {
            Ok(output) if output.status.code() == Some(0) => Ok(()),
            Ok(output) => bail!("nvcc {}", output.describe()),
            Err(error) => bail!("nvcc could not be started: {error}"),
        }
    }
}
