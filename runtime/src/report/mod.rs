//! The result of a test: a [`Report`], which can be printed or read as data.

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

/// The verdict on one implementation of a graph for one set of inputs, with its evidence. `Display`
/// gives the full text.
#[derive(Clone)]
#[must_use = "a report does not fail a test by itself; assert that it `passed()`"]
pub struct Report {
    pub(crate) name: String,
    /// The verdict for each problem that the checks found, most severe first. Empty if the test
    /// passed.
    pub(crate) verdicts: Vec<Verdict>,
    pub(crate) headline: String,
    pub(crate) rows: Vec<Row>,
    pub(crate) headroom: Option<f64>,
    pub(crate) coverage: Coverage,
    /// How many kernels the graph was fused into. `None` unless a built-in fused variant ran.
    pub(crate) kernels: Option<usize>,
    pub(crate) outputs: Vec<Figures>,
    pub(crate) pictures: Vec<ErrorMap>,
    pub(crate) layers: layers::LayerFindings,
}

/// One labelled entry of a report, such as `cause` or `replay`. A row with an empty label continues
/// the row before it.
#[derive(Clone)]
pub(crate) struct Row {
    pub label: String,
    pub body: RowContent,
    /// The row in machine-readable form, if it names a cause of the failure.
    pub cause: Option<Cause>,
}

#[derive(Clone)]
pub(crate) enum RowContent {
    /// Prose, which is wrapped.
    Text(String),
    /// The rows of a table. The first row holds the column headings.
    Table(Vec<Vec<String>>),
    /// Preformatted text, such as a compiler's message. A line is wrapped only if it is too long.
    Verbatim(String),
    /// A shell command. It is never wrapped, so that it can be copied.
    Unbroken(String),
    /// The lines of the text heat map, which only the terminal report shows.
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

    /// A row with the first of `paths` that fits on one line, or with the first path if none fits.
    /// A path below the working directory is printed relative to it.
    pub fn path(label: &str, paths: &[PathBuf]) -> Self {
        let here = std::env::current_dir().unwrap_or_default();
        let relative =
            |path: &PathBuf| path.strip_prefix(&here).unwrap_or(path).display().to_string();
        let texts: Vec<String> = paths.iter().map(relative).collect();
        Self::verbatim(label, texts.iter().find(|path| text::fits(path)).unwrap_or(&texts[0]))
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
        }
    }

    /// Whether every check passed.
    pub fn passed(&self) -> bool {
        self.verdicts.is_empty()
    }

    /// The most severe verdict among the problems that were found, or [`Verdict::Pass`] if there
    /// are none.
    pub fn verdict(&self) -> Verdict {
        self.verdicts.first().copied().unwrap_or(Verdict::Pass)
    }

    /// The factor by which the errors could grow and still pass. It is below 1 if the errors are
    /// too large, and infinite if there are none. `None` if there was no result to measure.
    pub fn headroom(&self) -> Option<f64> {
        self.headroom
    }

    /// How sensitive the test was: the smallest `e` for which an output multiplied by `1 + e` would
    /// have failed. With several outputs, this is the largest such `e`. It is infinite for an
    /// output of zeros, and `None` if no output holds floats.
    pub fn resolution(&self) -> Option<f64> {
        self.coverage.resolution()
    }

    /// The elements, outputs and runs that the test did not check. Empty for most tests.
    pub fn not_checked(&self) -> &[NotChecked] {
        &self.coverage.not_checked
    }

    /// A one-line summary of the result.
    pub fn headline(&self) -> &str {
        &self.headline
    }

    /// The error statistics of each output. Empty if there was no result to measure.
    pub fn outputs(&self) -> &[Figures] {
        &self.outputs
    }

    /// The causes that were found for a failure. There may be none, even if the test failed.
    pub fn causes(&self) -> impl Iterator<Item = &Cause> {
        self.rows.iter().filter_map(|row| row.cause.as_ref())
    }

    /// For the verdict [`NonFinite`](Verdict::NonFinite), the steps by which an Inf or NaN arose and
    /// reached the output, one in each line.
    pub fn chain(&self) -> Option<&str> {
        self.rows.iter().find_map(|row| match &row.body {
            RowContent::Verbatim(text) if row.label == "chain" => Some(&**text),
            _ => None,
        })
    }

    /// How many kernels the graph was fused into. `None` unless a [`Fused`](crate::Fused) variant
    /// ran.
    pub fn kernels(&self) -> Option<usize> {
        self.kernels
    }

    /// True if the report satisfies the option `should_fail = expected`.
    ///
    /// The expected verdict counts even if a more severe one was found too. `rounding` and
    /// `inconclusive` mean that nothing worse was found, so they count only as the most severe
    /// verdict. A run that ended in an error never counts.
    pub(crate) fn fails_with(&self, expected: Verdict) -> bool {
        match (self.verdict(), expected) {
            (Verdict::Error, _) => false,
            (_, Verdict::Rounding | Verdict::Inconclusive) => self.verdict() == expected,
            _ => self.verdicts.contains(&expected),
        }
    }

    /// The report as text for a terminal, with ANSI colours if `has_color` is set.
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
