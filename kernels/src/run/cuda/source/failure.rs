//! Why kernels do not build, in a report's words.

use super::listing::{self, Defined};
use super::tokens::Token;
use super::{LAUNCH, Target};
use crate::Error;

const MAX_ERRORS: usize = 30;
const MAX_KERNELS: usize = 10;

/// What was being built.
pub(super) struct Attempt<'t, 'a> {
    pub kernels: &'t [&'t str],
    pub target: &'t Target,
    pub tokens: &'t [Token<'a>],
    /// The headers that were not found, and belong to no library that we know.
    pub strays: &'t [String],
}

impl Attempt<'_, '_> {
    /// The error that lists these of the compiler's, if there are any.
    pub fn failure(&self, errors: Vec<String>) -> Option<Error> {
        let who = if self.target.is_emulated { "the emulator" } else { "NVRTC" };
        let mut lines = vec![format!("{who} could not build `{}`:", self.kernels.join("` and `"))];
        let is_misnamed = errors.first()?.starts_with(LAUNCH);
        // Of the errors in what we add for a launch, only the first can mean anything to a user.
        for (at, error) in errors.into_iter().map(without_placeholder).enumerate() {
            let is_news = !lines.contains(&error) && (at == 0 || !error.starts_with(LAUNCH));
            lines.extend((is_news && lines.len() <= MAX_ERRORS).then_some(error));
        }
        let is_absent =
            |line: &String| line.contains("open source file") || line.contains("is undefined");
        if is_misnamed {
            lines.push("That is no single `__global__` function, with all its template's arguments. There are:".into());
            lines.extend(self.declared_kernels());
        } else if !self.target.is_emulated && lines.iter().any(is_absent) {
            let advice = "If CUDA's headers were not found, set CUDA_HOME, or install the Python packages \
                          nvidia-cuda-runtime, nvidia-cuda-crt and nvidia-cuda-cccl.";
            lines.push(advice.into());
        }
        if !self.strays.is_empty() {
            let strays = self.strays.join(", ");
            lines.push(format!(
                "These headers were not found, and `include_dir` can name their folders: {strays}"
            ));
        }
        Some(Error::new(lines.join("\n")))
    }

    /// The source's kernels, first those whose names were asked for.
    fn declared_kernels(&self) -> Vec<String> {
        let mut found = listing::kernels(self.tokens);
        found.sort_by_key(|found| {
            let name = found.name.rsplit(':').next().unwrap_or_default();
            !self.kernels.iter().any(|kernel| kernel.contains(name))
        });
        let describe =
            |Defined { file, line, name, parameters, overload }: &Defined| match &parameters[..] {
                [] => format!("{file}:{line}: {name}{overload}"),
                _ => format!("{file}:{line}: {name}<{}>{overload}", parameters.join(", ")),
            };
        found.iter().take(MAX_KERNELS).map(describe).collect()
    }
}

/// What the emulator lacks is a call of a function that g++ refuses with our own words.
fn without_placeholder(error: String) -> String {
    match (error.split_once("call to "), error.split_once("with attribute error: ")) {
        (Some((place, _)), Some((_, words))) => format!("{place}{words}"),
        _ => error,
    }
}
