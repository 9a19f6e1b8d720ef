//! Decides whether a run that did not pass fails the test. An excuse is a reason why it does not,
//! such as generated inputs on which the eager reference overflows too. The report lists each
//! excused run as left out.

use super::range;
use crate::checks::measured::MeasuredOutput;
use crate::checks::{Finding, Judgement, Trial};
use crate::harness::scenario::InputChange;
use crate::{Eager, Verdict};

/// Judges a run. If it did not pass but the kernel is not to blame, as when the eager reference
/// overflows on the same generated inputs, also returns that reason.
pub(super) fn judge(trial: &Trial<'_>, change: &InputChange) -> (Judgement, Option<&'static str>) {
    let judgement = trial.judge();
    let is_searched = change.recipes.values().any(|recipe| recipe.changes_values());
    let excuse = match judgement.verdict() {
        Verdict::Pass => None,
        // A run that breaks an explicit tolerance fails, even if the budget is inconclusive.
        Verdict::Inconclusive if judgement.is_within() => Some("inconclusive"),
        Verdict::Wrong if is_searched && is_marginal(&judgement) => {
            Some("searched inputs, and within twice the budget")
        }
        Verdict::Wrong | Verdict::NonFinite
            if is_searched && range::may_be_exceeded(trial.case, trial.criteria(0).contract()) =>
        {
            Some("a sum of such values may overflow or underflow")
        }
        _ if change.changes_values() => excuse_of_eager(trial),
        _ => None,
    };
    (judgement, excuse)
}

/// True if the run fails only because its errors exceed the budget, and by less than a factor of 2.
///
/// The search for failing inputs maximises the error relative to the budget, so it also finds the
/// inputs on which the budget's statistical model is least accurate, such as equal subnormal terms.
/// A failure from that search therefore counts only beyond this margin.
fn is_marginal(judgement: &Judgement) -> bool {
    let is_near = |measured: &MeasuredOutput| {
        let is_budget = measured.criteria.uses_budget();
        measured.is_within()
            || is_budget && measured.headroom() > 0.5 && measured.tally.wrong_sign.count == 0
    };
    let is_about_numbers =
        |finding: &Finding| finding.output.is_some() || finding.verdict == Verdict::Inconclusive;
    !judgement.is_within()
        && judgement.measured.iter().all(is_near)
        && judgement.findings.iter().all(is_about_numbers)
}

/// If the eager reference cannot handle these generated input values either, returns why. The
/// failure is then not held against the kernel.
fn excuse_of_eager(trial: &Trial<'_>) -> Option<&'static str> {
    let eager =
        Trial { backend: &Eager, variant: "eager", inputs: trial.case.inputs(), ..*trial }.judge();
    match eager.verdict() {
        Verdict::Overflow => Some("eager overflows or underflows"),
        Verdict::Error if trial.case.validate().is_err() => {
            Some("an index or integer is out of range")
        }
        Verdict::Check => Some("eager also fails your `#[parity_check]`"),
        Verdict::NonFinite if eager.is_within() => Some("eager also breaks your `nonfinite` rule"),
        _ => None,
    }
}
