//! The parts of a report that a program can read.

/// How one output measured up to its rule.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Figures {
    /// By what factor its errors could grow and still pass.
    pub headroom: f64,
    /// The root mean square error over its limit, which fails above 1. Only the budget has such a limit.
    pub rms_share: Option<f64>,
    /// How many numbers are further off than allowed, or are zeros of the wrong sign.
    pub outside: usize,
    /// How many elements are Inf or NaN where the reference is not the same, or the other way round.
    pub wrong_nonfinite: usize,
    /// How many elements were left out, or may be anything.
    pub not_judged: usize,
    /// The first few that are wrong in kind or sign, and then the few numbers with the largest share of their
    /// allowed error, largest first.
    pub worst: Vec<WorstElement>,
}

/// One element of an output, beside its reference.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct WorstElement {
    /// Its coordinates.
    pub index: Vec<usize>,
    /// What the kernel gave.
    pub value: f64,
    /// What it was compared with: exact under the budget, and else the rule's `reference`.
    pub reference: f64,
    /// The error that is allowed, if it was measured as a number.
    pub allowed: Option<f64>,
}

/// Why a test failed: one `cause` row, or a model's `layer` or `keep f32`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Cause {
    /// A word that stays the same in later releases, such as `epsilon`. docs/reports.md lists them.
    pub kind: &'static str,
    /// The operations that it is in, as positions in [`Program::nodes`](crate::graph::Program::nodes).
    pub nodes: Vec<usize>,
    /// The backend's [`Switch`](crate::Switch)es that the failure needs.
    pub switches: Vec<String>,
    /// The words of the report, which may change.
    pub text: String,
}

impl Cause {
    pub(crate) fn new(kind: &'static str, nodes: &[usize], text: impl Into<String>) -> Self {
        Self { kind, nodes: nodes.to_vec(), switches: vec![], text: text.into() }
    }
}
