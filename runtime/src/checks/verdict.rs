//! The one place that decides whether a run passes, and whether a sweep of runs does.
//!
//! A check that meets a hard case does not give up in silence. It returns a [`CoverageGap`], which either makes the run
//! `inconclusive` or is listed with its pass.

use super::{Finding, Judgement};
use crate::report::NotChecked;
use std::cmp::Reverse;

/// What some checks found, and what they left unchecked.
#[derive(Default)]
#[must_use = "a check that is dropped can turn a failure into a pass"]
pub(crate) struct CheckOutcome {
    pub findings: Vec<Finding>,
    pub gaps: Vec<CoverageGap>,
    /// Whether every layer of a model is within its own budget, which shows what the outputs' wide budgets cannot.
    pub are_layers_right: bool,
}

/// Something that a check could not show.
#[derive(Clone)]
pub(crate) struct CoverageGap {
    pub entry: NotChecked,
    /// The output that it is in, unless it is in the run as a whole.
    pub output: Option<usize>,
    pub extent: GapExtent,
    /// The finding that it amounts to, if a plainly wrong result could hide in it.
    pub doubt: Option<Finding>,
}

/// How much of a test a gap is in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum GapExtent {
    /// It stays open, whatever the test's other runs show.
    Run,
    /// Any other run of the test that does not have it closes it.
    UnlessClosed,
}

impl CoverageGap {
    /// One that is only listed.
    pub fn new(entry: NotChecked) -> Self {
        Self { entry, output: None, extent: GapExtent::Run, doubt: None }
    }

    pub fn in_output(self, output: usize) -> Self {
        Self { output: Some(output), ..self }
    }

    pub fn doubting(self, doubt: Finding) -> Self {
        Self { doubt: Some(doubt), ..self }
    }

    pub fn unless_closed(self) -> Self {
        Self { extent: GapExtent::UnlessClosed, ..self }
    }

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

    /// All findings, the weightiest first, and the gaps. A run passes if there is no finding: no check has found a fault,
    /// and each doubt is either answered by a model's layers or allowed by the user.
    pub fn decide(
        self,
        is_allowed: impl Fn(&CoverageGap) -> bool,
    ) -> (Vec<Finding>, Vec<CoverageGap>) {
        let Self { mut findings, mut gaps, are_layers_right } = self;
        for gap in &mut gaps {
            if are_layers_right && gap.output.is_some() || is_allowed(gap) {
                gap.doubt = None;
            }
        }
        findings.extend(gaps.iter().filter_map(|gap| gap.doubt.clone()));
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

/// Whether a run with these gaps could not have failed, whatever other runs show.
pub(crate) fn is_void(gaps: &[CoverageGap]) -> bool {
    gaps.iter().any(|gap| gap.doubt.is_some() && gap.extent == GapExtent::Run)
}

/// The runs of a test on its own inputs, of which none has found a fault.
#[derive(Default)]
pub(crate) struct Sweep {
    /// For each combination of sizes, smallest first, whether each seed's run was void.
    void: Vec<Vec<bool>>,
    /// The gaps that no run has closed so far.
    unclosed: Option<Vec<CoverageGap>>,
}

impl Sweep {
    /// Starts the runs at the next larger sizes.
    pub fn grow(&mut self) {
        self.void.push(vec![]);
    }

    pub fn add(&mut self, gaps: &[CoverageGap]) {
        self.void.last_mut().expect("a sweep starts with some sizes").push(is_void(gaps));
        if !is_void(gaps) {
            let own = || gaps.iter().filter(|gap| gap.extent == GapExtent::UnlessClosed);
            let unclosed = self.unclosed.get_or_insert_with(|| own().cloned().collect());
            unclosed.retain(|gap| own().any(|other| other.is_like(gap)));
        }
    }

    /// The gaps that every run has.
    pub fn unclosed(&self) -> &[CoverageGap] {
        self.unclosed.as_deref().unwrap_or_default()
    }

    /// Whether a part of the range is untested. A few runs may be void, as when a single sum comes out near zero or a
    /// batch has one sample: those of one size, or a quarter of all. The largest sizes must have been judged.
    pub fn is_mostly_void(&self) -> bool {
        let (all, largest) = (self.void.concat(), self.void.last().map_or(&[][..], Vec::as_slice));
        let count = all.iter().filter(|&&is_void| is_void).count();
        !largest.contains(&false) || count > largest.len().max(all.len() / 4)
    }

    /// One of the runs, decided again without the doubts that other runs have closed.
    pub fn settle(&self, judgement: Judgement) -> Judgement {
        let is_closed = |gap: &CoverageGap| {
            gap.extent == GapExtent::UnlessClosed
                && !self.unclosed().iter().any(|open| open.is_like(gap))
        };
        let (findings, gaps) =
            CheckOutcome { gaps: judgement.gaps, ..CheckOutcome::default() }.decide(is_closed);
        Judgement { findings, gaps, ..judgement }
    }

    /// Whether the runs together could have caught a plainly wrong result.
    pub fn is_conclusive(&self) -> bool {
        !self.is_mostly_void() && self.unclosed().iter().all(|gap| gap.doubt.is_none())
    }
}
