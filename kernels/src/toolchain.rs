//! The tools and folders that generated code is built with.

use crate::process::{self, Outcome};
use crate::{Error, Result, bail};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// Which of the processor's vector instructions generated C may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InstructionSet {
    /// All that it has.
    Native,
    /// No more than AVX2, FMA and F16C.
    Avx2,
    /// What every processor of its architecture has.
    Baseline,
}

/// How generated code is built and run.
#[derive(Clone, Debug)]
pub struct Toolchain {
    /// The folder of built kernels. Without one, they last as long as the process.
    pub cache: Option<PathBuf>,
    /// The size that the cache is trimmed to.
    pub cache_bytes: u64,
    /// The C compiler, and any arguments that it always takes.
    pub cc: Vec<String>,
    /// The C++ compiler, likewise.
    pub cxx: Vec<String>,
    /// The instructions that generated C may use.
    pub instructions: InstructionSet,
    /// The threads that run a CPU kernel.
    pub threads: usize,
    /// The NVRTC library or its folder, if the usual places do not have it.
    pub nvrtc: Option<PathBuf>,
    /// CUDA toolkit folders to search.
    pub cuda_roots: Vec<PathBuf>,
    /// How long another process may run.
    pub timeout: Duration,
}

/// gcc can give two arrays one stack slot while both are in use, if one's address is taken ahead of its
/// scope. clang has neither that fault nor this flag.
const NO_STACK_REUSE: &str = "-fstack-reuse=none";

/// A compiler that was found.
pub(crate) struct Compiler<'a> {
    command: &'a [String],
    timeout: Duration,
    /// Changes when the compiler does. Asking it for its version would cost a process.
    pub identity: String,
}

impl Toolchain {
    pub(crate) fn c_compiler(&self) -> Result<Compiler<'_>> {
        self.compiler(&self.cc, "C", "gcc or clang", "CC")
    }

    #[cfg(feature = "cuda-emulator")]
    pub(crate) fn cxx_compiler(&self) -> Result<Compiler<'_>> {
        self.compiler(&self.cxx, "C++", "g++", "CXX")
    }

    fn compiler<'a>(
        &self,
        command: &'a [String],
        language: &str,
        choices: &str,
        variable: &str,
    ) -> Result<Compiler<'a>> {
        let program = &command[0];
        let found = find_program(program)
            .and_then(|path| Some((path.metadata().ok()?, path.canonicalize().ok()?)));
        let Some((file, path)) = found else {
            bail!(
                "no {language} compiler `{program}` was found: install {choices}, or name one in {variable}"
            );
        };
        let identity = format!(
            "{path:?} {:?} {} {:?} {NO_STACK_REUSE}",
            &command[1..],
            file.len(),
            file.modified().ok()
        );
        Ok(Compiler { command, timeout: self.timeout, identity })
    }
}

fn find_program(name: &str) -> Option<PathBuf> {
    if name.contains(std::path::is_separator) {
        return Some(name.into());
    }
    let file = format!("{name}{}", std::env::consts::EXE_SUFFIX);
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(&file))
        .find(|path| path.is_file())
}

impl Compiler<'_> {
    /// Runs the compiler in `folder`, which also takes its temporary files.
    pub fn run(
        &self,
        folder: &Path,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<()> {
        let arguments: Vec<_> = arguments.into_iter().collect();
        match self.run_with(folder, Some(NO_STACK_REUSE), &arguments) {
            Err(error) if error.to_string().contains(NO_STACK_REUSE) => {
                self.run_with(folder, None, &arguments)
            }
            result => result,
        }
    }

    fn run_with(
        &self,
        folder: &Path,
        flag: Option<&str>,
        arguments: &[impl AsRef<OsStr>],
    ) -> Result<()> {
        let name = &self.command[0];
        let program = find_program(name).and_then(|path| std::path::absolute(path).ok());
        let mut command = Command::new(program.unwrap_or_else(|| name.into()));
        command
            .args(&self.command[1..])
            .args(flag)
            .args(arguments)
            .current_dir(folder)
            .env("TMPDIR", folder);
        match process::run(&mut command, &[], self.timeout) {
            Ok(Outcome { status: Some(status), .. }) if status.success() => Ok(()),
            Ok(outcome) => {
                Err(Error::new(format_args!("the compiler `{name}` {}", outcome.describe())))
            }
            Err(error) => bail!("the compiler `{name}` could not be started: {error}"),
        }
    }
}
