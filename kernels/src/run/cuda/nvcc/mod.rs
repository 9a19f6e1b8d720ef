//! Builds CUDA source with NVIDIA's compiler, for the emulator or for a card.
//!
//! nvcc compiles a small file of ours, which includes the user's file whole and then names the
//! functions that the job launches (`signature`).

mod architecture;
mod command;
mod flags;
mod headers;
mod signature;
mod toolkit;

pub use architecture::Architecture;
pub use toolkit::{Toolkit, toolkit};

use super::Job;
use super::source::{Origin, package};
use crate::run::Toolchain;
use crate::run::cache::{self, BuildInputs, CacheEntry};
use crate::{Error, Result, ensure};
use command::Compilation;
use flags::Flags;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

/// The name under which a source that is given as text is compiled.
const TEXT: &str = "kernel.cu";

/// The C headers that source given as text does not have to include.
const IMPLIED_HEADERS: [&str; 5] = ["assert.h", "float.h", "limits.h", "stdint.h", "stdio.h"];

/// One of a job's sources, built.
pub struct Built {
    pub(super) code: Code,
    /// The symbol in the code of each function that the job launches, by its name in the job.
    pub(super) symbols: BTreeMap<String, String>,
}

pub(super) enum Code {
    Ptx(String),
    /// A shared library with host functions.
    Library(CacheEntry),
}

impl Built {
    /// PTX whose kernels have these names as their symbols.
    pub(super) fn from_ptx(text: String, names: &[&str]) -> Self {
        let symbols = names.iter().map(|&name| (name.into(), name.into())).collect();
        Self { code: Code::Ptx(text), symbols }
    }

    /// The PTX, unless the source was built for its host functions.
    pub fn ptx(&self) -> Option<&str> {
        if let Code::Ptx(text) = &self.code { Some(text) } else { None }
    }
}

/// Builds one of a job's sources, and checks the arguments of its launches.
pub fn build(job: &Job, at: usize, card: &Architecture, toolchain: &Toolchain) -> Result<Built> {
    let (source, names) = (&job.sources[at], job.kernels(at));
    let (include, text) = match &source.origin {
        Origin::Ptx(text) => {
            ensure!(
                source.options.is_empty(),
                "PTX is compiled already, so it takes no flags, macros or include folders"
            );
            return Ok(Built::from_ptx(text.clone(), &names));
        }
        Origin::Text(text) => {
            let headers = IMPLIED_HEADERS.map(|name| format!("#include <{name}>\n")).concat();
            (format!("{headers}#line 1 \"{TEXT}\"\n{text}"), text.clone())
        }
        Origin::File(path) => include_file(path)?,
    };
    let compilation = Compilation {
        text: &format!("{include}\n{}", signature::definitions(&names, source.is_host)),
        flags: &Flags::of(source)?,
        card,
        is_library: source.is_host,
        toolkit: &toolkit(toolchain)?,
        toolchain,
    };
    let entry = compile_once(&compilation)?;
    let product = std::fs::read(&entry.path).map_err(Error::new)?;
    // A library holds its PTX as plain text.
    let ptx = String::from_utf8_lossy(&product);
    let symbols = signature::check(job, at, &ptx, &text)?;
    Ok(Built {
        code: if source.is_host { Code::Library(entry) } else { Code::Ptx(ptx.into()) },
        symbols,
    })
}

/// Returns the line that includes a file, and the file's text.
fn include_file(path: &Path) -> Result<(String, String)> {
    let name = path.display().to_string();
    let bytes = std::fs::read(path)
        .map_err(|error| Error::new(format_args!("cannot read {name}: {error}")))?;
    ensure!(
        !bytes.contains(&0),
        "{name} has NUL bytes, as a file in UTF-16 does: save it as UTF-8"
    );
    ensure!(
        !name.contains(['"', '\n']),
        "a compiler cannot include {name:?}: its path has a quote or a line break"
    );
    Ok((format!("#include \"{name}\""), String::from_utf8_lossy(&bytes).into()))
}

/// Returns the cached build, or makes it. Tests that need the same build wait for each other, and a
/// build that has failed is not tried again until one of its files changes.
fn compile_once(compilation: &Compilation<'_>) -> Result<CacheEntry> {
    /// For each key, the state of the files and the error if its last build failed.
    type Failure = Arc<Mutex<Option<(String, Error)>>>;
    static BUILDS: Mutex<BTreeMap<String, Failure>> = Mutex::new(BTreeMap::new());

    let key = compilation.key()?;
    let failure = BUILDS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .entry(key.clone())
        .or_default()
        .clone();
    let mut failure = failure.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, error)) =
        failure.as_ref().filter(|(files, _)| BuildInputs::are_unchanged(files))
    {
        return Err(error.clone());
    }
    let start = SystemTime::now();
    let result =
        cache::fetch(compilation.toolchain, &key, |folder| headers::compile(compilation, folder));
    *failure = result.as_ref().err().and_then(|error| {
        let files =
            BuildInputs::reachable(compilation.text, &package(), &compilation.flags.include_dirs);
        Some((files.record(start)?, error.clone()))
    });
    result
}

/// Assembles PTX to the machine code of a card.
pub fn assemble(ptx: &str, card: &Architecture, toolchain: &Toolchain) -> Result<Vec<u8>> {
    let toolkit = toolkit(toolchain)?;
    let entry =
        cache::fetch(toolchain, &format!("{}\n{card}\n{ptx}", toolkit.identity), |folder| {
            cache::write(folder, "kernel.ptx", ptx)?;
            let arguments = [
                &format!("-arch={card}"),
                "-cubin",
                "-lineinfo",
                "kernel.ptx",
                "-o",
                cache::PRODUCT,
            ];
            command::with_host_compiler(folder, &[], toolchain)?;
            toolkit.run(folder, &arguments, toolchain)?;
            cache::keep_only_product(folder);
            Ok(BuildInputs::default())
        })?;
    std::fs::read(&entry.path).map_err(Error::new)
}
