//! CUDA source as the user gives it. This module needs no feature, so that a test can describe a
//! launch even where it cannot be built.

use std::path::{Path, PathBuf};

/// CUDA C++ source, with its include folders (`-I`) and macro definitions (`-D`).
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

/// The folder of the package under test, which a user's paths are relative to.
pub(super) fn package() -> PathBuf {
    let from_cargo = std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
    from_cargo.or_else(|| std::env::current_dir().ok()).unwrap_or_default()
}

impl Source {
    /// The source in a file, whose path is relative to the package under test.
    pub fn file(path: &Path) -> Self {
        Self { origin: Origin::File(package().join(path)), ..Self::from("") }
    }

    /// Adds a folder of headers, relative to the package under test.
    pub fn include_dir(&mut self, folder: &Path) {
        self.include_dirs.push(package().join(folder));
    }

    /// Defines a preprocessor macro.
    pub fn define(&mut self, name: &str, value: &str) {
        self.defines.push((name.into(), value.into()));
    }

    /// The source text, or `None` if the source is a file.
    pub fn text(&self) -> Option<&str> {
        if let Origin::Text(text) = &self.origin { Some(text) } else { None }
    }
}
