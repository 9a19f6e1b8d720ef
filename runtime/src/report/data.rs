//! The machine-readable parts of a report.

/// The error statistics of one output, measured against its budget or explicit tolerance.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Figures {
    /// The factor by which the output's errors could grow and still pass.
    pub headroom: f64,
    /// The output's root mean square error, divided by the most that the rounding budget allows for
    /// it. A value above 1 fails. `None` under an explicit tolerance, which has no such limit.
    pub rms_share: Option<f64>,
    /// How many elements have a larger error than is allowed, or are zeros of the wrong sign. Wrong
    /// Inf and NaN values are counted separately.
    pub outside: usize,
    /// How many elements are Inf or NaN in the result or in the reference, and differ between the
    /// two.
    pub wrong_nonfinite: usize,
    /// How many elements were not judged, because `nonfinite = ignore` skips them or because a
    /// correct kernel could give any value there, as it can near a pole.
    pub not_judged: usize,
    /// The first few elements with a wrong Inf, NaN or sign of zero. They are followed by the few
    /// elements with the largest ratio of error to allowed error, largest first.
    pub worst: Vec<WorstElement>,
}

/// One element of an output, with the reference value that it was compared with.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct WorstElement {
    /// The element's coordinates in the output.
    pub index: Vec<usize>,
    /// The value that the kernel computed.
    pub value: f64,
    /// The value that was expected. Under the budget it comes from the f64 reference, and under an
    /// explicit tolerance from the reference that the option `reference` selects.
    pub reference: f64,
    /// The largest absolute error that is allowed. `None` if the element was not judged by the size
    /// of its error, as a NaN is not.
    pub allowed: Option<f64>,
}

/// Why a test failed. This is the data behind a report's `cause` row, or behind the `layer` or
/// `keep f32` row for a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Cause {
    /// The kind of cause, such as `epsilon`. These identifiers stay the same in later releases, and
    /// docs/reference/reports.md lists them.
    pub kind: &'static str,
    /// The operations where the cause lies, as indices into
    /// [`Program::nodes`](crate::graph::Program::nodes).
    pub nodes: Vec<usize>,
    /// The names of the backend's [`Switch`](crate::Switch)es that make the test pass when they are
    /// turned off.
    pub switches: Vec<String>,
    /// The cause as the report words it. The wording may change between releases.
    pub text: String,
}

impl Cause {
    pub(crate) fn new(kind: &'static str, nodes: &[usize], text: impl Into<String>) -> Self {
        Self { kind, nodes: nodes.to_vec(), switches: vec![], text: text.into() }
    }
}
