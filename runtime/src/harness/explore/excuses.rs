//! Why a run that has not passed may say nothing about the variant. Each such run is listed as left out.

use super::range;
use crate::checks::measured::MeasuredOutput;
use crate::checks::{Finding, Judgement, Trial};
use crate::config::NumericRule;
use crate::harness::scenario::InputChange;
use crate::{Eager, Verdict};

/// A run's judgement, and why it says nothing about the variant if it does not.
pub(super) fn judge(trial: &Trial<'_>, twist: &InputChange) -> (Judgement, Option<&'static str>) {
    let (judgement, is_searched) =
        (trial.judge(), twist.recipes.values().any(|recipe| recipe.changes_values()));
    let excuse = match judgement.verdict() {
        Verdict::Pass => None,
        // A broken explicit rule is a failure, whatever the budget makes of it.
        Verdict::Inconclusive if judgement.is_within() => Some("inconclusive"),
        Verdict::Wrong if is_searched && is_marginal(&judgement) => Some("within twice the budget"),
        Verdict::Wrong | Verdict::NonFinite
            if is_searched && range::may_be_left(trial.case, trial.criteria(0).contract()) =>
        {
            Some("a sum of such values may overflow or underflow")
        }
        _ if twist.changes_values() => excuse_of_eager(trial),
        _ => None,
    };
    (judgement, excuse)
}

/// The search seeks the least headroom, and so also the inputs on which the budget's model is at its worst, such as equal
/// subnormal terms. What it finds has to be beyond that doubt.
fn is_marginal(judgement: &Judgement) -> bool {
    let is_near = |measured: &MeasuredOutput| {
        let is_budget = matches!(measured.criteria.numeric, NumericRule::Budget(_));
        measured.is_within()
            || is_budget && measured.headroom() > 0.5 && measured.tally.wrong_sign.count == 0
    };
    let is_about_numbers =
        |finding: &Finding| finding.output.is_some() || finding.verdict == Verdict::Inconclusive;
    !judgement.is_within()
        && judgement.measured.iter().all(is_near)
        && judgement.findings.iter().all(is_about_numbers)
}

/// Values that we made up are not held against a variant if eager cannot handle them either.
fn excuse_of_eager(trial: &Trial<'_>) -> Option<&'static str> {
    let eager =
        Trial { backend: &Eager, variant: "eager", inputs: trial.case.inputs(), ..*trial }.judge();
    match eager.verdict() {
        Verdict::Overflow => Some("eager overflows or underflows"),
        Verdict::Error if trial.case.validate().is_err() => {
            Some("an index or integer is out of range")
        }
        Verdict::Check => Some("eager fails your check"),
        Verdict::NonFinite if eager.is_within() => Some("eager breaks your `nonfinite`"),
        _ => None,
    }
}
