//! What a test has to say, as text and as data.

mod coverage;
mod data;
pub(crate) mod html;
pub(crate) mod index;
pub(crate) mod layers;
pub(crate) mod number;
pub(crate) mod picture;
mod text;
mod verdict;

pub(crate) use coverage::Coverage;
pub use coverage::NotChecked;
pub use data::{Cause, Figures, WorstElement};
pub use verdict::Verdict;

use picture::ErrorMap;
use std::fmt;
use std::path::PathBuf;

/// The verdict on one variant of one case, with its evidence. `Display` gives the full text.
#[derive(Clone)]
#[must_use = "a report does not fail a test by itself; assert that it `passed()`"]
pub struct Report {
    pub(crate) name: String,
    /// The verdict of each finding, the weightiest first. None on a pass.
    pub(crate) verdicts: Vec<Verdict>,
    pub(crate) headline: String,
    pub(crate) rows: Vec<Row>,
    pub(crate) headroom: Option<f64>,
    pub(crate) coverage: Coverage,
    pub(crate) kernels: Option<usize>,
    pub(crate) outputs: Vec<Figures>,
    pub(crate) pictures: Vec<ErrorMap>,
    pub(crate) layers: layers::LayerFindings,
    /// The files that the check of a model's layers wants saved.
    pub(crate) layer_files: Vec<(String, Vec<u8>)>,
}

/// A labelled piece of a report. One with no label continues the piece before it.
#[derive(Clone)]
pub(crate) struct Row {
    pub label: String,
    pub body: RowContent,
    /// What it says, if it names a cause.
    pub cause: Option<Cause>,
}

#[derive(Clone)]
pub(crate) enum RowContent {
    /// Prose, which is wrapped.
    Text(String),
    /// Cells, with the headings first.
    Table(Vec<Vec<String>>),
    /// Lines of someone else's text, which are only broken if they must be.
    Verbatim(String),
    /// A command, which has to stay whole to be copied.
    Unbroken(String),
    /// The small map of the terminal report.
    Map(Vec<String>),
}

impl Row {
    pub fn new(label: &str, body: RowContent) -> Self {
        Self { label: label.to_owned(), body, cause: None }
    }

    pub fn cause(cause: Cause) -> Self {
        let row = Self::text("cause", &cause.text);
        Self { cause: Some(cause), ..row }
    }

    pub fn text(label: &str, text: impl Into<String>) -> Self {
        Self::new(label, RowContent::Text(text.into()))
    }

    pub fn verbatim(label: &str, text: &str) -> Self {
        Self::new(label, RowContent::Verbatim(text.to_owned()))
    }

    /// The first of these paths that fits on a line, relative to the working folder if it is below it.
    pub fn path(label: &str, paths: &[PathBuf]) -> Self {
        let here = std::env::current_dir().unwrap_or_default();
        let shown: Vec<String> = paths
            .iter()
            .map(|path| path.strip_prefix(&here).unwrap_or(path).display().to_string())
            .collect();
        Self::verbatim(label, shown.iter().find(|path| text::fits(path)).unwrap_or(&shown[0]))
    }

    pub fn table(
        label: &str,
        headings: &[&str],
        cells: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        let headings = headings.iter().map(|&heading| heading.to_owned()).collect();
        Self::new(label, RowContent::Table([headings].into_iter().chain(cells).collect()))
    }
}

impl Report {
    pub(crate) fn new(
        name: &str,
        verdicts: Vec<Verdict>,
        headline: String,
        rows: Vec<Row>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            verdicts,
            headline,
            rows,
            headroom: None,
            coverage: Coverage::default(),
            kernels: None,
            outputs: vec![],
            pictures: vec![],
            layers: Default::default(),
            layer_files: vec![],
        }
    }

    /// Whether every check passed.
    pub fn passed(&self) -> bool {
        self.verdicts.is_empty()
    }

    /// The weightiest thing that was found.
    pub fn verdict(&self) -> Verdict {
        self.verdicts.first().copied().unwrap_or(Verdict::Pass)
    }

    /// By what factor the errors could grow and still pass: below 1 if they are too large, and
    /// infinite if there are none. `None` if there was no result to measure.
    pub fn headroom(&self) -> Option<f64> {
        self.headroom
    }

    /// The smallest `e` for which an output multiplied by `1 + e` would have failed, for the output where that is
    /// largest. It is infinite for an output of zeros, and `None` if no output holds floats.
    pub fn resolution(&self) -> Option<f64> {
        self.coverage.resolution()
    }

    /// What was not checked. For most tests that is nothing.
    pub fn not_checked(&self) -> &[NotChecked] {
        &self.coverage.not_checked
    }

    /// What was found, in one line.
    pub fn headline(&self) -> &str {
        &self.headline
    }

    /// The figures of each output. There are none if there was no result to measure.
    pub fn outputs(&self) -> &[Figures] {
        &self.outputs
    }

    /// The causes that the report names. A failure need not have any.
    pub fn causes(&self) -> impl Iterator<Item = &Cause> {
        self.rows.iter().filter_map(|row| row.cause.as_ref())
    }

    /// How many kernels a fused variant ran.
    pub fn kernels(&self) -> Option<usize> {
        self.kernels
    }

    /// Whether this is the failure that `should_fail` asks for. A real fault counts beside other
    /// real faults. `rounding` and `inconclusive` say that nothing worse was found, and a run that
    /// broke down says nothing.
    pub(crate) fn fails_with(&self, expected: Verdict) -> bool {
        match (self.verdict(), expected) {
            (Verdict::Error, _) => false,
            (_, Verdict::Rounding | Verdict::Inconclusive) => self.verdict() == expected,
            _ => self.verdicts.contains(&expected),
        }
    }

    /// The text for a terminal.
    pub(crate) fn render(&self, has_color: bool) -> String {
        text::render(self, has_color)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
