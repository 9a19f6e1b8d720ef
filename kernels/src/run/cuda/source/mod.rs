//! CUDA source as a user brings it, and how a whole file becomes something that a compiler of kernels takes.

pub(crate) mod complaints;
mod declarations;
mod failure;
pub(crate) mod headers;
mod listing;
mod preprocess;
mod slice;
pub(crate) mod tokens;

pub use listing::Defined;

use super::Source;
use super::given::{Origin, package};
use crate::Result;
use crate::run::Toolchain;
use crate::run::cache::BuildInputs;
use complaints::Complaint;
use failure::Attempt;
use slice::Slice;
use std::path::Path;

/// The file name of a source that is given as text.
pub(crate) const TEXT: &str = "kernel.cu";
/// The file name of what we add to a source for the kernels that are launched.
pub(crate) const LAUNCH: &str = "the launch";

/// What a source is built for.
pub(crate) struct Target {
    /// CUDA's major and minor version.
    pub version: (i32, i32),
    /// The compute capability, as in `sm_90`.
    pub architecture: u32,
    pub is_emulated: bool,
}

impl Target {
    /// The macros that nvcc would define, each as `NAME=value`.
    pub fn macros(&self) -> Vec<String> {
        let mut macros = vec![
            format!("__CUDACC_VER_MAJOR__={}", self.version.0),
            format!("__CUDACC_VER_MINOR__={}", self.version.1),
            format!("__CUDA_ARCH__={}0", self.architecture),
        ];
        macros.extend(self.is_emulated.then(|| "PARITY_EMULATOR=1".into()));
        macros
    }
}

impl Source {
    /// What tells it from any other source.
    pub(crate) fn key(&self) -> String {
        match self.plain_text() {
            Some(text) => format!("text {text}"),
            None => format!("{:?} {self:?}", package()),
        }
    }

    /// The text, if it goes to a compiler as it is.
    pub(crate) fn plain_text(&self) -> Option<&str> {
        self.text().filter(|_| self.include_dirs.is_empty() && self.defines.is_empty())
    }

    /// The kernels that it defines, given an empty folder to work in.
    #[cfg(feature = "cuda-emulator")]
    pub(crate) fn kernels(
        &self,
        target: &Target,
        (folder, toolchain): (&Path, &Toolchain),
    ) -> Result<Vec<Defined>> {
        let whole = preprocess::preprocess(self, &[], target, folder, toolchain)?;
        Ok(listing::kernels(&whole.tokens()))
    }

    /// Has `compile` build the `kernels`, given a text and their names in it. It is asked again with less of a
    /// file for as long as its errors are in what the kernels may not need.
    pub(crate) fn build(
        &self,
        kernels: &[&str],
        target: &Target,
        (folder, toolchain): (&Path, &Toolchain),
        compile: impl Fn(&str, &[&str]) -> Result<BuildInputs>,
    ) -> Result<BuildInputs> {
        if let Some(text) = self.plain_text() {
            let text = numbered(text);
            return compile(&text, kernels).map_err(|error| {
                let log = error.to_string();
                let errors = complaints::complaints(&log).iter().map(Complaint::told).collect();
                Attempt { kernels, target, tokens: &tokens::tokenize(&text), strays: &[] }
                    .failure(errors)
                    .unwrap_or(error)
            });
        }
        let whole = preprocess::preprocess(self, kernels, target, folder, toolchain)?;
        let all = whole.tokens();
        let (file, launches) = all.split_at(all.partition_point(|token| token.file != LAUNCH));
        let names: Vec<String> =
            tokens::split(launches, ";").into_iter().map(tokens::spelled).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();

        let mut slice = Slice::new(file, launches);
        loop {
            let text = slice.render();
            let prelude = headers::prelude(&[&tokens::tokenize(&text), launches].concat());
            let error = match compile(&(prelude + &text), &names) {
                Ok(reads) => return Ok(reads.and(whole.reads)),
                Err(error) => error,
            };
            let log = error.to_string();
            if let Err(errors) = slice.give_up(&complaints::complaints(&log)) {
                let attempt = Attempt { kernels, target, tokens: file, strays: &whole.strays };
                return Err(attempt.failure(errors).unwrap_or(error));
            }
        }
    }
}

/// A source's text, to follow another. An editor may have put a byte order mark first.
fn numbered(text: &str) -> String {
    format!("#line 1 \"{TEXT}\"\n{}", text.trim_start_matches('\u{feff}'))
}
