//! The option types that the macros' expansions fill in. Each option is declared in
//! `macros/src/options/table.rs`.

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

/// Collects input names, for an option that takes a list of them.
pub fn names(names: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

/// The value of the `stress` option. A stress family is one kind of hard input values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StressChoice {
    /// Whether stress tests run at all.
    pub is_on: bool,
    /// The stress families (kinds of hard input values) to run. Empty means all.
    pub only: &'static [&'static str],
    /// The stress families (kinds of hard input values) to skip.
    pub except: &'static [&'static str],
    /// The names of the inputs whose values stress tests must not change.
    pub fixed: &'static [&'static str],
}

impl StressChoice {
    /// Those of the lists `only`, `except` and `fixed` that are not empty, each with its name.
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
