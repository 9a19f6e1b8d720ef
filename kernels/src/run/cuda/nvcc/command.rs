//! One run of nvcc.
//!
//! nvcc passes its arguments through a shell, and splits them at commas. So the user's paths and
//! macros do not go to nvcc, but into a script that it runs as its host compiler.

use super::flags::Flags;
use super::{Architecture, Toolkit};
use crate::run::Toolchain;
use crate::run::cache::{self, BuildInputs};
use crate::run::toolchain::prerequisites;
use crate::{Error, Result};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The name of the script, from the folder of the build.
pub(super) const HOST_COMPILER: &str = "./host-compiler";

/// The prefix of the files in which the host compiler lists what it has read.
const DEPENDENCIES: &str = "dependencies";

pub(super) struct Compilation<'a> {
    pub text: &'a str,
    pub flags: &'a Flags,
    pub card: &'a Architecture,
    /// True for a shared library with host code, and false for PTX.
    pub is_library: bool,
    pub toolkit: &'a Toolkit,
    pub toolchain: &'a Toolchain,
}

impl Compilation<'_> {
    /// All that is known before the build and could change its result.
    pub fn key(&self) -> Result<String> {
        let Self { text, flags, toolkit, toolchain, .. } = self;
        let (host, arguments) = (toolchain.cxx_compiler()?.identity, self.arguments());
        Ok(format!(
            "{}\n{host}\n{:?}\n{arguments:?}\n{:?}\n{text}",
            toolkit.identity,
            toolchain.python,
            flags.for_host(self.card)
        ))
    }

    fn arguments(&self) -> Vec<String> {
        let (code, real) = (self.card.virtual_name(), self.card);
        // The linker drops the host functions that are not called, so their libraries are not needed.
        let library = "-shared --no-compress \
                       -Xcompiler -fPIC,-fvisibility=hidden,-ffunction-sections,-fdata-sections \
                       -Xlinker --gc-sections,-z,lazy";
        let kind = match (self.is_library, self.card.is_emulated) {
            (false, _) => format!("-ptx -arch={code}"),
            (true, true) => {
                format!("{library} -gencode arch={code},code={code} -cudart none -cudadevrt none")
            }
            (true, false) => format!("{library} -gencode arch={code},code=[{code},{real}]"),
        };
        let common =
            "-std=c++17 -lineinfo --expt-relaxed-constexpr --extended-lambda --disable-warnings";
        let ours = kind.split_whitespace().chain(common.split(' ')).map(String::from);
        ours.chain(self.flags.for_nvcc.iter().cloned()).collect()
    }

    /// Builds the product in `folder`. `libraries` are further folders of headers, and `linked` are
    /// further arguments for the linker.
    pub fn run(
        &self,
        folder: &Path,
        libraries: &[PathBuf],
        linked: &[String],
    ) -> Result<BuildInputs> {
        let last = libraries.iter().map(|library| format!("-idirafter{}", library.display()));
        let host = Vec::from_iter(self.flags.for_host(self.card).into_iter().chain(last));
        with_host_compiler(folder, &[&host, linked].concat(), self.toolchain)?;
        cache::write(folder, "launch.cu", self.text)?;
        let own = [
            &format!("-L{}", self.toolkit.root.join("lib").display()),
            "launch.cu",
            "-o",
            cache::PRODUCT,
        ]
        .map(String::from);
        self.toolkit.run(folder, &[&self.arguments()[..], &own].concat(), self.toolchain)?;

        let lists = cache::list(folder)
            .filter(|file| file.file_name().to_string_lossy().starts_with(DEPENDENCIES));
        let read = lists
            .filter_map(|list| prerequisites(&std::fs::read_to_string(list.path()).ok()?))
            .flatten();
        // The headers of installed libraries are watched for edits, but not searched for includes.
        let is_installed = |file: &PathBuf| {
            libraries.iter().chain([&self.toolkit.root]).any(|root| file.starts_with(root))
        };
        let (installed, own): (Vec<_>, Vec<_>) =
            read.map(|file| folder.join(file)).partition(is_installed);
        let flags = Vec::from_iter(host.iter().map(String::as_str));
        let mut reads = self
            .toolchain
            .cxx_compiler()?
            .inputs(folder, &flags, "launch.cpp", &own)
            .unwrap_or_else(BuildInputs::unknown);
        installed.into_iter().for_each(|file| _ = reads.probe(file));
        cache::keep_only_product(folder);
        Ok(reads)
    }
}

/// Writes the script that runs the user's C++ compiler with these further arguments. Those that name
/// a folder of headers go first, so that a project's own headers hide the toolkit's.
pub(super) fn with_host_compiler(
    folder: &Path,
    arguments: &[String],
    toolchain: &Toolchain,
) -> Result<()> {
    let (first, last): (Vec<_>, Vec<_>) = arguments.iter().partition(|word| word.starts_with("-I"));
    let quoted = |words: Vec<&String>| {
        shlex::try_join(words.into_iter().map(String::as_str)).map_err(Error::new)
    };
    let start = quoted(toolchain.cxx_compiler()?.absolute_command().iter().chain(first).collect())?;
    let script =
        format!("#!/bin/sh\nexec {start} \"$@\" {} -MD -MF {DEPENDENCIES}$$\n", quoted(last)?);
    cache::write(folder, HOST_COMPILER, script)?;
    std::fs::set_permissions(folder.join(HOST_COMPILER), PermissionsExt::from_mode(0o700))
        .map_err(Error::new)
}
