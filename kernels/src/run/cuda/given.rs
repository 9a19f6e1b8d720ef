//! CUDA source as the user gives it. Tests can describe a launch even if no feature can build it.

use std::path::{Path, PathBuf};

/// CUDA C++ with what a command line would add to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub(super) origin: Origin,
    pub(super) include_dirs: Vec<PathBuf>,
    pub(super) defines: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Origin {
    Text(String),
    File(PathBuf),
}

impl<T: Into<String>> From<T> for Source {
    fn from(text: T) -> Self {
        Self { origin: Origin::Text(text.into()), include_dirs: vec![], defines: vec![] }
    }
}

/// The folder that a user's paths are relative to.
pub(super) fn package() -> PathBuf {
    let of_cargo = std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
    of_cargo.or_else(|| std::env::current_dir().ok()).unwrap_or_default()
}

impl Source {
    /// A file, relative to the package under test.
    pub fn file(path: &Path) -> Self {
        Self { origin: Origin::File(package().join(path)), ..Self::from("") }
    }

    /// Adds a folder of headers, relative to the package under test.
    pub fn include_dir(&mut self, folder: &Path) {
        self.include_dirs.push(package().join(folder));
    }

    /// Adds a macro.
    pub fn define(&mut self, name: &str, value: &str) {
        self.defines.push((name.into(), value.into()));
    }

    /// The text, unless it is in a file.
    pub fn text(&self) -> Option<&str> {
        if let Origin::Text(text) = &self.origin { Some(text) } else { None }
    }
}
