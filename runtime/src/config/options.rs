//! Options as the macros write them down. Each is declared in `macros/src/options/table.rs`.

use super::Rule;
use crate::Verdict;
use std::fmt;

/// A line of the user's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceLine {
    pub(crate) file: &'static str,
    pub(crate) line: u32,
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

tensor_parity_macros::declare_options!();

/// The names of some inputs.
pub fn names(names: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

/// What `stress` says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StressChoice {
    /// Whether any family runs.
    pub is_on: bool,
    /// The families to run, or none for all.
    pub only: &'static [&'static str],
    /// The families not to run.
    pub except: &'static [&'static str],
    /// The inputs that keep their values.
    pub fixed: &'static [&'static str],
}

impl StressChoice {
    /// The parts that were given.
    fn parts(self) -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
        let parts = [("only", self.only), ("except", self.except), ("fixed", self.fixed)];
        parts.into_iter().filter(|(_, names)| !names.is_empty())
    }

    pub(crate) fn is_narrowed(self) -> bool {
        self.parts().next().is_some()
    }
}

impl fmt::Display for StressChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().map(|(part, names)| format!("{part}({})", names.join(", ")));
        write!(f, "stress({})", parts.collect::<Vec<_>>().join(", "))
    }
}
