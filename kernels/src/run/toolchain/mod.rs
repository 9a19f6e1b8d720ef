//! Finds and runs the C and C++ compilers, and holds the settings for building generated code.

mod listing;

pub(crate) use listing::prerequisites;

use super::cache::{BuildInputs, fingerprint};
use super::process::{self, ProcessOutput};
use crate::{Result, bail, ensure};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// Which of the processor's vector instructions generated C may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InstructionSet {
    /// Everything that the processor supports.
    Native,
    /// No more than AVX2, FMA and F16C.
    Avx2,
    /// Only what every processor of this architecture supports.
    Baseline,
}

/// How generated code is built and run.
#[derive(Clone, Debug)]
pub struct Toolchain {
    /// The folder in which built kernels are cached. If it is `None`, each build is temporary.
    pub cache: Option<PathBuf>,
    /// The size in bytes that the cache of built kernels is trimmed to.
    pub cache_bytes: u64,
    /// The C compiler, and any arguments that it always takes.
    pub cc: Vec<String>,
    /// The C++ compiler, and any arguments that it always takes.
    pub cxx: Vec<String>,
    /// The instructions that generated C may use.
    pub instructions: InstructionSet,
    /// The number of threads that run a CPU kernel.
    pub threads: usize,
    /// The NVRTC library or its folder. If it is `None`, the usual places are searched.
    pub nvrtc: Option<PathBuf>,
    /// CUDA toolkit folders to search.
    pub cuda_roots: Vec<PathBuf>,
    /// The Python that installs the CUDA toolkit, and whose packages are searched for headers.
    pub python: PathBuf,
    /// How long a child process may run before it is stopped.
    pub timeout: Duration,
}

/// Works around a gcc bug: two live arrays can get the same stack slot if the address of one is
/// taken before its scope begins. clang has neither the bug nor this flag.
const NO_STACK_REUSE: &str = "-fstack-reuse=none";

/// The environment variables that change what gcc or clang reads, runs or produces.
const COMPILER_VARIABLES: [&str; 13] = [
    "PATH",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "LD_RUN_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "SOURCE_DATE_EPOCH",
    "CCC_OVERRIDE_OPTIONS",
    "SDKROOT",
    "NIX_CFLAGS_COMPILE",
    "NIX_LDFLAGS",
];

/// The name of the file in which the compiler lists the files that it read.
const DEPENDENCIES: &str = "dependencies";

/// A C or C++ compiler that is known to exist.
pub(crate) struct Compiler<'a> {
    command: &'a [String],
    /// The environment variable that selects this compiler, for error messages.
    variable: &'static str,
    timeout: Duration,
    /// A part of the cache key that changes when the compiler, its arguments or its environment do.
    /// It is made from file fingerprints, since running `--version` would cost a process.
    pub identity: String,
}

impl Toolchain {
    pub(crate) fn c_compiler(&self) -> Result<Compiler<'_>> {
        self.compiler(&self.cc, "C", "gcc or clang", "CC")
    }

    #[cfg(builds_cuda)]
    pub(crate) fn cxx_compiler(&self) -> Result<Compiler<'_>> {
        self.compiler(&self.cxx, "C++", "g++", "CXX")
    }

    fn compiler<'a>(
        &self,
        command: &'a [String],
        language: &str,
        choices: &str,
        variable: &'static str,
    ) -> Result<Compiler<'a>> {
        let program = &command[0];
        let Some(path) = find_program(program).and_then(|path| path.canonicalize().ok()) else {
            bail!(
                "no {language} compiler `{program}` was found: install {choices}, or name one in {variable}"
            );
        };
        let files: Vec<_> = command.iter().map(|word| fingerprint(&named_file(word)?)).collect();
        let variables = COMPILER_VARIABLES.map(std::env::var_os);
        let identity = format!("{path:?} {command:?} {files:?} {variables:?} {NO_STACK_REUSE}");
        Ok(Compiler { command, variable, timeout: self.timeout, identity })
    }
}

/// The file that a word of a command line refers to, as in `ccache gcc`, `@flags` or
/// `-specs=/a/file`.
fn named_file(word: &str) -> Option<PathBuf> {
    let last_part = word.rsplit(['@', '=', ',']).next()?;
    find_program(word).or_else(|| find_program(last_part))
}

fn find_program(name: &str) -> Option<PathBuf> {
    candidate_paths(name).into_iter().find(|path| path.is_file())
}

/// The paths at which a shell would look for the program `name`, in order.
fn candidate_paths(name: &str) -> Vec<PathBuf> {
    if name.contains(std::path::is_separator) {
        return vec![name.into()];
    }
    let file = format!("{name}{}", std::env::consts::EXE_SUFFIX);
    let folders = std::env::var_os("PATH");
    folders.iter().flat_map(std::env::split_paths).map(|folder| folder.join(&file)).collect()
}

impl Compiler<'_> {
    /// The command, with a path for its program that holds in any working folder.
    pub fn absolute_command(&self) -> Vec<String> {
        let program =
            find_program(&self.command[0]).and_then(|path| std::path::absolute(path).ok());
        let mut words = self.command.to_vec();
        words[0] = program.map_or(words[0].clone(), |path| path.display().to_string());
        words
    }

    /// Compiles the file `source` into the file `output`, both in `folder`. Returns the files that
    /// the compiler read.
    pub fn compile(
        &self,
        folder: &Path,
        flags: &[&str],
        source: &str,
        output: &str,
    ) -> Result<BuildInputs> {
        let words = [source, "-MD", "-MF", DEPENDENCIES].into_iter().chain(flags.iter().copied());
        self.make(folder, &words.map(OsStr::new).collect::<Vec<_>>(), output)?;
        Ok(self.reads(folder, flags, source).unwrap_or_else(BuildInputs::unknown))
    }

    /// Runs the compiler in `folder` to produce the file `output`. If the compiler rejects
    /// `NO_STACK_REUSE`, it is run again without that flag.
    fn make(&self, folder: &Path, arguments: &[&OsStr], output: &str) -> Result<()> {
        let plain = [arguments, &["-o".as_ref(), output.as_ref()]].concat();
        match self.run(folder, &[&[NO_STACK_REUSE.as_ref()], &plain[..]].concat()) {
            Err(error) if error.to_string().contains(NO_STACK_REUSE) => self.run(folder, &plain)?,
            result => result?,
        };
        ensure!(
            folder.join(output).is_file(),
            "the compiler `{}` reported success but wrote no file: is `{}` set to a compiler?",
            self.command.join(" "),
            self.variable
        );
        Ok(())
    }

    /// The files that compiling `source` read, or `None` if this compiler does not report them.
    fn reads(&self, folder: &Path, flags: &[&str], source: &str) -> Option<BuildInputs> {
        let rules = std::fs::read_to_string(folder.join(DEPENDENCIES)).ok()?;
        let files: Vec<_> = prerequisites(&rules)?.iter().map(|file| folder.join(file)).collect();
        self.inputs(folder, flags, source, &files)
    }

    /// The inputs of a build that has read `files`. They include the places where a new header
    /// would be found first. `source` is the name of the compiled file, which tells its language.
    pub fn inputs(
        &self,
        folder: &Path,
        flags: &[&str],
        source: &str,
        files: &[PathBuf],
    ) -> Option<BuildInputs> {
        // The search path comes from a separate run on an empty file, since `-v` on the real
        // compile would bury its error messages.
        let empty = format!("empty-{source}");
        std::fs::write(folder.join(&empty), "").ok()?;
        let words = flags.iter().copied().chain(["-E", "-v", &empty]);
        let log = self.run(folder, &words.map(OsStr::new).collect::<Vec<_>>()).ok()?.stderr;
        let search: Vec<_> =
            listing::search_folders(&log)?.iter().map(|path| folder.join(path)).collect();

        let mut reads = BuildInputs::of_files(files, &search);
        for path in listing::programs(&log).chain(["as", "ld"]).flat_map(candidate_paths) {
            reads.probe(folder.join(path));
        }
        Some(reads)
    }

    /// Runs the compiler with `folder` as its working folder and as the place for temporary files.
    fn run(&self, folder: &Path, arguments: &[&OsStr]) -> Result<ProcessOutput> {
        let (name, words) = (&self.command[0], self.absolute_command());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(arguments).current_dir(folder).env("TMPDIR", folder);
        // The compiler's messages are parsed, so they must be in English. ccache is disabled
        // because it would miss a new header that shadows an old one.
        command.env("LANGUAGE", "C").env("CCACHE_DISABLE", "1");
        match process::run(command, &[], self.timeout) {
            Ok(outcome) if outcome.status.code() == Some(0) => Ok(outcome),
            Ok(outcome) => bail!("the compiler `{name}` {}", outcome.describe_fully()),
            Err(error) => bail!("the compiler `{name}` could not be started: {error}"),
        }
    }
}
