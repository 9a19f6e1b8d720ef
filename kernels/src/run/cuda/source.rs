//! CUDA source as the user gives it. This module needs no feature, so that a test can describe a
//! launch even where it cannot be built.

use std::path::{Path, PathBuf};

/// CUDA C++ or PTX, with the options to build it.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub(super) origin: Origin,
    pub(super) options: Vec<BuildOption>,
    /// The emulated card, such as `sm_80`.
    pub(super) architecture: Option<String>,
    /// True if the launches name host functions, which launch the kernels themselves.
    pub(super) is_host: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Origin {
    Text(String),
    File(PathBuf),
    Ptx(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum BuildOption {
    IncludeDir(PathBuf),
    Define(String, String),
    /// One or more of nvcc's arguments, quoted as for a shell.
    Flags(String),
    /// The path of a `compile_commands.json`.
    FlagsFrom(PathBuf),
}

impl<T: Into<String>> From<T> for Source {
    fn from(text: T) -> Self {
        Self::new(Origin::Text(text.into()))
    }
}

/// The folder of the package under test, which a user's paths are relative to.
pub(super) fn package() -> PathBuf {
    let from_cargo = std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
    from_cargo.or_else(|| std::env::current_dir().ok()).unwrap_or_default()
}

impl Source {
    fn new(origin: Origin) -> Self {
        Self { origin, options: vec![], architecture: None, is_host: false }
    }

    /// The kernels in a file, whose path is relative to the package under test.
    pub fn file(path: &Path) -> Self {
        Self::new(Origin::File(package().join(path)))
    }

    /// The host functions in a file.
    pub fn host(path: &Path) -> Self {
        Self { is_host: true, ..Self::file(path) }
    }

    /// The kernels in a PTX module.
    pub fn ptx(text: &str) -> Self {
        Self::new(Origin::Ptx(text.into()))
    }

    /// Adds a folder of headers, relative to the package under test.
    pub fn include_dir(&mut self, folder: &Path) {
        self.options.push(BuildOption::IncludeDir(package().join(folder)));
    }

    /// Defines a preprocessor macro.
    pub fn define(&mut self, name: &str, value: &str) {
        self.options.push(BuildOption::Define(name.into(), value.into()));
    }

    /// Adds a flag of nvcc, with its value if it takes one.
    pub fn flag(&mut self, flag: &str) {
        self.options.push(BuildOption::Flags(flag.into()));
    }

    /// Adds the file's flags from a `compile_commands.json`, relative to the package under test.
    pub fn flags_from(&mut self, path: &Path) {
        self.options.push(BuildOption::FlagsFrom(package().join(path)));
    }

    /// Chooses the emulated card.
    pub fn set_architecture(&mut self, architecture: &str) {
        self.architecture = Some(architecture.into());
    }

    /// True if the launches name host functions.
    pub fn is_host(&self) -> bool {
        self.is_host
    }

    /// The source's text and the extension for a file of it, or `None` if it is a file already.
    pub fn text(&self) -> Option<(&str, &str)> {
        match &self.origin {
            Origin::Text(text) => Some((text, "cu")),
            Origin::Ptx(text) => Some((text, "ptx")),
            Origin::File(_) => None,
        }
    }
}
