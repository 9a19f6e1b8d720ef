//! Reads and validates the environment variables. docs/reference/options.md lists them.

use std::env::current_dir;
use std::io::{IsTerminal, stdout};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::OnceLock;
use std::time::Duration;
use tensor_parity_kernels::run::{InstructionSet, Toolchain};
use tensor_parity_kernels::{Error, Result, bail};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// A test with `isolate` or with an emulated GPU reruns itself in a child process. This variable gives the child the name
/// of that test.
pub(crate) const ISOLATED_TEST: &str = "PARITY_ISOLATED_TEST";

/// The settings from the environment. They are read once for each process.
pub(crate) struct Env {
    /// The name of the test to run, if this process was started to run only that one.
    pub isolated_test: Option<String>,
    pub seed: Option<u64>,
    /// `PARITY_CASE`: selects one of a test's runs by its sizes and inputs, so that the others are
    /// skipped.
    pub case: Option<String>,
    /// `PARITY_REPORT`: print a passing test's report even if its output is captured.
    pub always_report: bool,
    /// `PARITY_OUTPUT`: the folder for saved reports, and for the `index.html` that lists them.
    pub output: Option<PathBuf>,
    /// `PARITY_CUBIN`: if set, emulated kernels are also built to machine code for this architecture.
    #[cfg_attr(not(feature = "cuda-emulator"), expect(dead_code))]
    pub cubin: Option<String>,
    /// `PARITY_ARCH`: the emulated card of code that drives the GPU by itself.
    #[cfg_attr(not(feature = "cuda-emulator"), expect(dead_code))]
    pub architecture: String,
    pub has_color: bool,
    pub toolchain: Toolchain,
}

/// The settings from the environment, or an error that names the invalid variable.
pub(crate) fn env() -> Result<&'static Env> {
    static ENV: OnceLock<Result<Env>> = OnceLock::new();
    ENV.get_or_init(read).as_ref().map_err(Error::clone)
}

/// The number of threads to use for measuring errors. An invalid variable is reported elsewhere.
pub(crate) fn threads() -> usize {
    env().map_or(1, |env| env.toolchain.threads)
}

/// How long a compiler or an engine may run before it counts as hung. The environment variable
/// `PARITY_TIMEOUT` sets this.
pub fn timeout() -> Duration {
    env().map_or(DEFAULT_TIMEOUT, |env| env.toolchain.timeout)
}

/// The Python interpreter: that in `PARITY_PYTHON`, or of the active virtual environment, or `python3`.
pub fn python() -> PathBuf {
    let of_environment = || Some(path("VIRTUAL_ENV")?.join("bin/python"));
    path("PARITY_PYTHON").or_else(of_environment).unwrap_or("python3".into())
}

fn read() -> Result<Env> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let home_cache = || path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
    let roots = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"].into_iter().filter_map(path);
    let folders = Vec::from_iter(path("PATH").iter().flat_map(std::env::split_paths));
    let on_path =
        folders.iter().find(|folder| folder.join("nvcc").is_file()).map(|bin| bin.join(".."));
    let instructions = [
        ("native", InstructionSet::Native),
        ("avx2", InstructionSet::Avx2),
        ("baseline", InstructionSet::Baseline),
    ];
    let is_architecture = |text: &String| {
        let Some(rest) = text.strip_prefix("sm_") else { return false };
        // A letter at the end, as in `sm_90a`, adds the features of that one chip or family.
        let number = rest.strip_suffix(['a', 'f']).unwrap_or(rest);
        number.len() >= 2 && number.bytes().all(|digit| digit.is_ascii_digit())
    };
    let is_timeout = |&seconds: &f64| seconds > 0.0 && seconds < 1e9;
    let is_thread_count = |count: &usize| (1..=1024).contains(count);
    let seconds = parsed("PARITY_TIMEOUT", "a number of seconds above 0", is_timeout)?;
    let megabytes =
        parsed("PARITY_CACHE_MB", "a whole number", |&megabytes: &u64| megabytes < 1 << 40)?;
    // The build script acts on this variable. Here it is only validated.
    choice("PARITY_GPU", &[("on", ()), ("off", ())])?;
    Ok(Env {
        isolated_test: parsed(ISOLATED_TEST, "text", |_| true)?,
        seed: parsed("PARITY_SEED", "a whole number from 0 to 2^64 - 1", |_| true)?,
        case: parsed("PARITY_CASE", "text", |_| true)?,
        always_report: choice("PARITY_REPORT", &[("1", true), ("0", false)])?.unwrap_or(false),
        output: path("PARITY_OUTPUT").or_else(|| Some(target_folder()?.join("parity"))),
        cubin: parsed("PARITY_CUBIN", "an architecture such as sm_90", is_architecture)?,
        architecture: parsed("PARITY_ARCH", "an architecture such as sm_90", is_architecture)?
            .unwrap_or("sm_90".into()),
        has_color: path("NO_COLOR").is_none() && stdout().is_terminal(),
        toolchain: Toolchain {
            cache: path("PARITY_CACHE").or_else(|| Some(home_cache()?.join("tensor-parity"))),
            cache_bytes: megabytes.unwrap_or(1024) << 20,
            cc: command("CC", "cc"),
            cxx: command("CXX", "c++"),
            instructions: choice("PARITY_CPU", &instructions)?.unwrap_or(InstructionSet::Native),
            threads: parsed("PARITY_THREADS", "a whole number from 1 to 1024", is_thread_count)?
                .unwrap_or(cores),
            nvrtc: path("PARITY_NVRTC"),
            cuda_roots: roots.chain(on_path).chain(["/usr/local/cuda".into()]).collect(),
            python: python(),
            timeout: seconds.map_or(DEFAULT_TIMEOUT, Duration::from_secs_f64),
        },
    })
}

/// The value of a variable, as a path. An empty variable counts as unset.
fn path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Parses a variable, if it is set. `expected` describes the valid values for the error message.
fn parsed<T: FromStr>(
    name: &str,
    expected: &str,
    is_valid: impl Fn(&T) -> bool,
) -> Result<Option<T>> {
    let Some(text) = path(name) else { return Ok(None) };
    match text.to_str().and_then(|text| text.trim().parse().ok()).filter(is_valid) {
        None => bail!("{name} is {text:?}, but must be {expected}"),
        value => Ok(value),
    }
}

/// Looks up a variable's value among the names of `choices`, if it is set.
fn choice<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
    let find =
        |text: &String| choices.iter().find(|choice| choice.0 == text).map(|choice| choice.1);
    let names: Vec<&str> = choices.iter().map(|choice| choice.0).collect();
    Ok(parsed(name, &names.join(" or "), |text| find(text).is_some())?.as_ref().and_then(find))
}

/// Splits a variable into a program and its arguments, as in `CC="ccache gcc"`. The path of an
/// existing file is not split, even if it contains spaces.
fn command(name: &str, default: &str) -> Vec<String> {
    let text = path(name).unwrap_or_default();
    match text.to_string_lossy() {
        whole if text.is_file() => vec![whole.into_owned()],
        words if words.trim().is_empty() => vec![default.to_owned()],
        words => words.split_whitespace().map(str::to_owned).collect(),
    }
}

/// Cargo's target folder, found from the test binary, which is in `target/[triple/]profile/deps`.
fn target_folder() -> Option<PathBuf> {
    let program = std::env::current_exe().ok()?;
    let is_cargo_folder = |folder: &Path| folder.ends_with("deps") || folder.ends_with("examples");
    let is_built_by_cargo = program.parent().is_some_and(is_cargo_folder);
    let Some(above_profile) = program.ancestors().nth(3).filter(|_| is_built_by_cargo) else {
        return path("CARGO_TARGET_DIR").or_else(|| Some(current_dir().ok()?.join("target")));
    };
    // A triple's folder has `CACHEDIR.TAG`, as the target folder does, but no `.rustc_info.json`.
    let is_target = |folder: &Path| folder.join(".rustc_info.json").exists();
    let is_triple = above_profile.join("CACHEDIR.TAG").exists() && !is_target(above_profile);
    let above_triple = above_profile.parent().filter(|folder| is_triple && is_target(folder));
    Some(above_triple.unwrap_or(above_profile).into())
}
