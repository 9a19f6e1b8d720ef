//! The only place that decides whether a run passes, and whether a sweep over sizes and seeds does.
//!
//! A check that cannot judge something never skips it silently. It returns a [`CoverageGap`], which
//! either makes the run `inconclusive` or is listed as not checked in the report of the pass.

use super::{Finding, Judgement};
use crate::report::NotChecked;
use std::cmp::Reverse;

/// What one or more checks found, and what they left unchecked.
#[derive(Default)]
#[must_use = "a check that is dropped can turn a failure into a pass"]
pub(crate) struct CheckOutcome {
    pub findings: Vec<Finding>,
    pub gaps: Vec<CoverageGap>,
    /// True if every layer of a model is within its own budget. That makes up for output budgets
    /// that are too wide to be conclusive.
    pub are_layers_right: bool,
}

/// Something that a check could not verify.
#[derive(Clone)]
pub(crate) struct CoverageGap {
    pub entry: NotChecked,
    /// The output that could not be fully verified, or `None` if the gap concerns the whole run.
    pub output: Option<usize>,
    pub extent: GapExtent,
    /// The `inconclusive` finding to report, if the gap could hide a plainly wrong result.
    pub finding: Option<Finding>,
}

/// Whether other runs of the same test can make up for something that one run could not verify.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum GapExtent {
    /// What this run could not verify stays unverified, whatever the test's other runs show.
    Run,
    /// Any other run of the test that does not have this gap in its coverage makes up for it.
    UnlessClosed,
}

impl CoverageGap {
    /// A gap in coverage that the report lists as not checked, but that does not fail the test. The
    /// arguments are those of [`NotChecked::new`].
    pub fn new(reason: &'static str, count: usize, unit: &'static str, text: &str) -> Self {
        let entry = NotChecked::new(reason, count, unit, text);
        Self { entry, output: None, extent: GapExtent::Run, finding: None }
    }

    pub fn in_output(self, output: usize) -> Self {
        Self { output: Some(output), ..self }
    }

    pub fn with_finding(self, finding: Finding) -> Self {
        Self { finding: Some(finding), ..self }
    }

    pub fn unless_closed(self) -> Self {
        Self { extent: GapExtent::UnlessClosed, ..self }
    }

    /// True if both gaps have the same reason and are in the same output.
    fn is_like(&self, other: &Self) -> bool {
        (self.entry.reason, self.output) == (other.entry.reason, other.output)
    }
}

impl CheckOutcome {
    pub fn add(&mut self, later: Self) {
        let Self { findings, gaps, are_layers_right } = later;
        self.findings.extend(findings);
        self.gaps.extend(gaps);
        self.are_layers_right |= are_layers_right;
    }

    /// Returns all problems found, most severe first, and the gaps in coverage. A run passes if
    /// there are no problems. A gap that could hide a wrong result counts as one, unless
    /// `is_allowed` accepts it, or it is in an output of a model whose layers are all correct.
    pub fn decide(
        self,
        is_allowed: impl Fn(&CoverageGap) -> bool,
    ) -> (Vec<Finding>, Vec<CoverageGap>) {
        let Self { mut findings, mut gaps, are_layers_right } = self;
        for gap in &mut gaps {
            if are_layers_right && gap.output.is_some() || is_allowed(gap) {
                gap.finding = None;
            }
        }
        findings.extend(gaps.iter().filter_map(|gap| gap.finding.clone()));
        findings.sort_by_key(|finding| Reverse(finding.verdict));
        (findings, gaps)
    }
}

impl From<Finding> for CheckOutcome {
    fn from(finding: Finding) -> Self {
        Self { findings: vec![finding], ..Self::default() }
    }
}

impl From<CoverageGap> for CheckOutcome {
    fn from(gap: CoverageGap) -> Self {
        Self { gaps: vec![gap], ..Self::default() }
    }
}

/// True if a run with these gaps in coverage could not have caught a plainly wrong result, for a
/// reason that the test's other runs cannot make up for.
pub(crate) fn cannot_fail(gaps: &[CoverageGap]) -> bool {
    gaps.iter().any(|gap| gap.finding.is_some() && gap.extent == GapExtent::Run)
}

/// Decides whether a test's runs over sizes and seeds could together have caught a plainly wrong
/// result. It gets only runs on the test's unchanged inputs that have found no fault.
#[derive(Default)]
pub(crate) struct Sweep {
    /// For each combination of sizes, smallest first, whether each seed's run was unable to fail.
    runs: Vec<Vec<bool>>,
    /// The gaps in coverage that another run could make up for, but that every run so far has had.
    /// Only runs that were able to fail count, and this is `None` until there is one.
    unclosed: Option<Vec<CoverageGap>>,
}

impl Sweep {
    /// Starts recording the runs for the next larger combination of sizes.
    pub fn next_sizes(&mut self) {
        self.runs.push(vec![]);
    }

    pub fn add(&mut self, gaps: &[CoverageGap]) {
        self.runs.last_mut().expect("a sweep starts with some sizes").push(cannot_fail(gaps));
        if !cannot_fail(gaps) {
            let closable = || gaps.iter().filter(|gap| gap.extent == GapExtent::UnlessClosed);
            let unclosed = self.unclosed.get_or_insert_with(|| closable().cloned().collect());
            unclosed.retain(|gap| closable().any(|other| other.is_like(gap)));
        }
    }

    /// The gaps in coverage that another run could have made up for, but that every run which was
    /// able to fail has had.
    pub fn unclosed(&self) -> &[CoverageGap] {
        self.unclosed.as_deref().unwrap_or_default()
    }

    /// True if too many runs were unable to fail. A few may be, as when a single sum comes out near
    /// zero or a batch has one item: as many as one size has, or a quarter of all runs. At least
    /// one run at the largest sizes must have been able to fail.
    pub fn is_undertested(&self) -> bool {
        let (all, largest) = (self.runs.concat(), self.runs.last().map_or(&[][..], Vec::as_slice));
        let count = all.iter().filter(|&&cannot_fail| cannot_fail).count();
        !largest.contains(&false) || count > largest.len().max(all.len() / 4)
    }

    /// Recomputes the verdict of an inconclusive run, ignoring the gaps in its coverage that other
    /// runs have made up for.
    pub fn decide_again(&self, judgement: Judgement) -> Judgement {
        let is_closed = |gap: &CoverageGap| {
            gap.extent == GapExtent::UnlessClosed
                && !self.unclosed().iter().any(|open| open.is_like(gap))
        };
        let (findings, gaps) =
            CheckOutcome { gaps: judgement.gaps, ..CheckOutcome::default() }.decide(is_closed);
        Judgement { findings, gaps, ..judgement }
    }

    /// True if the runs together could have caught a plainly wrong result.
    pub fn is_conclusive(&self) -> bool {
        !self.is_undertested() && self.unclosed().iter().all(|gap| gap.finding.is_none())
    }
}
