//! Judging the parts of a model, for an adapter that knows what its layers are.
//!
//! A deep model's budget has room for the worst order of every sum, and so can hide a slight fault in one layer. An
//! engine that is much less accurate than eager therefore has its layers judged too.

use super::measured::{Measured, Results};
use super::registry::{Check, Turn};
use super::{Finding, Run, Trial};
use crate::backend::{Judge, Request};
use crate::config::Numeric;
use crate::host::unwind;
use crate::report::layers::Layers;
use crate::report::number::short;
use crate::{Case, DType, HostTensor, Verdict};
use tensor_parity_kernels::Result;

/// An engine with this many times eager's error is looked into.
const SUSPICIOUS: f64 = 3.0;
/// A layer alone fails a test at this many times its budget, since a model has hundreds that could err by chance.
const DECISIVE: f64 = 3.0;

inventory::submit!(Check::built_in(Turn::Layers, check));

fn check(run: &Run<'_>, findings: &mut Vec<Finding>) -> Result<()> {
    let trial = run.trial;
    if !findings.is_empty() || trial.inputs.imported.is_none() || trial.backend.built_in().is_some()
    {
        return Ok(());
    }
    let eager = trial.measure(run.case().try_eager()?)?;
    let is_suspicious = |(own, eager): (&Measured, &Measured)| {
        let is_plain = matches!(own.criteria.numeric, Numeric::Budget(contract) if contract.precision.is_none());
        is_plain && own.rms_share(&own.tally) > SUSPICIOUS * eager.rms_share(&eager.tally)
    };
    let Some(output) = run.measured.iter().zip(&eager).position(is_suspicious) else {
        return Ok(());
    };
    // An engine that cannot show inner values has passed all that can be asked of it.
    if Judge::new(trial, output, true)
        .layers(trial)
        .is_ok_and(|layers| layers.is_some_and(|layers| layers.has_culprit))
    {
        let headline = "wrong: a layer is further from exact than rounding explains, though the outputs are within their budgets";
        findings.push(Finding::new(Verdict::Wrong, headline).about(output));
    }
    Ok(())
}

impl Judge {
    pub(crate) fn new(trial: &Trial<'_>, output: usize, is_check: bool) -> Self {
        let criteria = trial.criteria(output);
        Self { criteria: criteria.under(criteria.contract()), is_check }
    }

    /// What the backend finds, if the graph is a model that it can look into.
    pub(crate) fn layers(&self, trial: &Trial<'_>) -> Result<Option<Layers>> {
        let request = &mut Request::new(trial.case.program(), trial.inputs, true);
        unwind::caught("it", || trial.backend.layers(request, self))
    }

    /// Whether a layer with this share of its budget is the one to name, given that of the one that is named so far.
    /// One that is slightly beyond its budget gives way to a later one that is clearly wrong.
    pub fn is_culprit(&self, share: f64, named: Option<f64>) -> bool {
        match named {
            None => share > if self.is_check { DECISIVE } else { 1.0 },
            Some(named) => named <= DECISIVE && share > DECISIVE,
        }
    }

    /// The narrow type that the model is declared to be converted to.
    pub fn precision(&self) -> Option<DType> {
        self.criteria.contract().precision
    }

    /// Each output's error over its budget. It is infinite for a wrong Inf or NaN.
    pub fn shares(&self, part: &Case, outputs: &[HostTensor]) -> Result<Vec<f64>> {
        let results = Results::new(part, outputs, true);
        let share = |at| {
            let measured = results.measure(at, self.criteria)?;
            Ok(if measured.tally.wrong_class.count > 0 {
                f64::INFINITY
            } else {
                measured.headroom().recip()
            })
        };
        (0..outputs.len()).map(share).collect()
    }

    /// How far off a share is, in words.
    pub fn words(share: f64) -> String {
        if share.is_finite() {
            format!("is off by {} times its budget", short(share))
        } else {
            "has an Inf, a NaN or a value that no rounding gives".into()
        }
    }
}
