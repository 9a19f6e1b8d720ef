//! Measures a backend's outputs against their rounding budgets or explicit tolerances. The checks
//! then interpret the measurements.

use crate::Case;
use crate::config::options::{NonFinite, Reference};
use crate::config::{Criteria, NumericRule};
use crate::host::env::threads;
use crate::report::{Figures, WorstElement};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use tensor_parity_kernels::budget::measure::{
    EagerResult, ElementVerdict, ErrorSummary, SensitivityProbes, Tolerance, ToleranceCheck,
};
use tensor_parity_kernels::budget::{Budgets, Unchecked};
use tensor_parity_kernels::rounding::Contract;
use tensor_parity_kernels::tensor::{raw, shape};
use tensor_parity_kernels::{DType, HostTensor, Result};

/// One output's errors, with the criteria and the tolerance check that they were measured by.
#[derive(Clone)]
pub(crate) struct MeasuredOutput {
    pub criteria: Criteria,
    pub check: ToleranceCheck,
    pub tally: ErrorSummary,
    /// What the budget leaves unchecked inside the graph.
    pub unchecked: Unchecked,
    /// The smallest `e` for which the output times `1 + e` would fail. `None` if that was not
    /// measured.
    pub resolution: Option<f64>,
}

/// Why the check of an output was unable to fail.
pub(crate) enum WhyInconclusive {
    /// An output of all zeros would pass, although the reference is not zero.
    ZerosPass,
    /// The reference is NaN everywhere.
    AllNan,
    /// `nonfinite = ignore` skips every element.
    AllSkipped,
    /// Most of the reference's finite elements are not judged, mainly because the output has an Inf
    /// or NaN there that `nonfinite = ignore` skips.
    MostlySkipped,
    /// Most elements are not judged, mainly because their budget is infinite.
    MostlyUnbounded,
}

/// A backend's outputs for one set of inputs, which can be measured against different budgets or
/// tolerances.
pub(crate) struct BackendOutputs<'a> {
    pub case: &'a Case,
    pub outputs: &'a [HostTensor],
    /// Whether the budget accepts an overflow or a sign of zero that the eager result has too. It
    /// is false when the eager result itself is measured.
    trusts_eager: bool,
    /// The rounding budgets computed so far, by the precision that the kernel declares. Where a
    /// correct kernel has a choice, as between nearly equal maxima, they assume the choice that
    /// best explains these outputs.
    budgets: RefCell<Vec<(Contract, Rc<Budgets>)>>,
}

impl<'a> BackendOutputs<'a> {
    pub fn new(case: &'a Case, outputs: &'a [HostTensor], trusts_eager: bool) -> Self {
        Self { case, outputs, trusts_eager, budgets: RefCell::default() }
    }

    fn budgets(&self, contract: Contract) -> Result<Rc<Budgets>> {
        let (case, mut cache) = (self.case, self.budgets.borrow_mut());
        if let Some((_, budgets)) = cache.iter().find(|(other, _)| *other == contract) {
            return Ok(Rc::clone(budgets));
        }
        let (exact, inputs) = (case.budgets(contract)?, case.inputs().tensors());
        let budgets = Rc::new(exact.fitted(self.outputs, case.program(), inputs, threads())?);
        cache.push((contract, Rc::clone(&budgets)));
        Ok(budgets)
    }

    pub fn measure(&self, output: usize, criteria: Criteria) -> Result<MeasuredOutput> {
        let (tensor, dtype) = (&self.outputs[output], self.case.inputs().outputs()[output].1);
        let mut unchecked = Unchecked::default();
        let tolerance = match criteria.numeric {
            NumericRule::Explicit(explicit, Reference::Eager) => {
                Tolerance::Fixed(self.case.try_eager()?[output].clone(), explicit)
            }
            NumericRule::Explicit(explicit, Reference::Exact) => {
                let exact = self.case.budgets(criteria.contract())?.outputs()[output].to_tensor();
                Tolerance::Fixed(exact, explicit)
            }
            NumericRule::Budget(contract) => {
                let eager = || EagerResult::Output(Arc::clone(&self.case.eager), output);
                let eager = self.trusts_eager.then(eager);
                let budgets = self.budgets(criteria.contract())?;
                unchecked = budgets.unchecked.clone();
                Tolerance::budget(Arc::clone(&budgets.outputs[output]), contract.once, eager)
            }
        };
        Ok(MeasuredOutput { unchecked, ..MeasuredOutput::new(tolerance, dtype, tensor, criteria) })
    }
}

impl MeasuredOutput {
    pub fn new(
        tolerance: Tolerance,
        dtype: DType,
        tensor: &HostTensor,
        criteria: Criteria,
    ) -> Self {
        let check = check_for(tolerance, dtype, criteria).on_branches_of(tensor);
        let tally = check.summarise(tensor, threads());
        Self { criteria, tally, check, unchecked: Unchecked::default(), resolution: None }
    }

    /// True if `tensor` would pass in place of the output that was measured.
    pub fn accepts(&self, tensor: &HostTensor) -> bool {
        self.check.is_within(&self.check.summarise(tensor, threads()))
    }

    pub fn is_within(&self) -> bool {
        self.check.is_within(&self.tally)
    }

    /// True if the finite elements are within their tolerance.
    pub fn are_numbers_within(&self) -> bool {
        self.tally.outside == 0 && self.rms_share() <= 1.0
    }

    /// The output's root mean square error, divided by the most that the rounding budget allows for
    /// it. It is 0 under an explicit tolerance.
    pub fn rms_share(&self) -> f64 {
        self.check.rms_share(&self.tally)
    }

    /// A way to test whether deliberately wrong versions of `tensor` would pass too. `tensor` must
    /// be the output that was measured.
    pub fn probes(&self, tensor: &HostTensor) -> SensitivityProbes<'_> {
        SensitivityProbes::new(&self.check, tensor, self.is_within())
    }

    /// The factor by which the errors could grow and still pass.
    pub fn headroom(&self) -> f64 {
        1.0 / self.tally.max_ratio.max(self.rms_share())
    }

    /// The error statistics for a report. `tensor` must be the output that was measured.
    pub fn figures(&self, tensor: &HostTensor) -> Figures {
        let tally = &self.tally;
        let is_budget = matches!(self.check.tolerance, Tolerance::Budget(_));
        let element = |flat: usize| {
            let value = raw::element(tensor, flat);
            let allowed = match self.check.judge(flat, value) {
                ElementVerdict::Number { allowed, .. } => Some(allowed),
                _ => None,
            };
            let index = shape::unravel(flat, tensor.shape());
            WorstElement { index, value, reference: self.check.reference(flat), allowed }
        };
        Figures {
            headroom: self.headroom(),
            rms_share: is_budget.then(|| self.rms_share()),
            outside: tally.outside + tally.wrong_sign.count,
            wrong_nonfinite: tally.wrong_class.count,
            not_judged: tally.unbounded + tally.skipped,
            worst: tally.worst_positions().map(element).collect(),
        }
    }

    /// If a plainly wrong output would have passed too, returns the reason. `tensor` must be the
    /// output that was measured.
    pub fn why_inconclusive(&self, tensor: &HostTensor) -> Option<WhyInconclusive> {
        use WhyInconclusive::{AllNan, AllSkipped, MostlySkipped, MostlyUnbounded, ZerosPass};
        let (ErrorSummary { unbounded, skipped, hidden, .. }, len) = (&self.tally, tensor.len());
        if len == 0 {
            None
        } else if *skipped == len {
            Some(AllSkipped)
        } else if (0..len).all(|flat| self.check.reference(flat).is_nan()) {
            Some(AllNan)
        } else if 2 * (unbounded + hidden) > len - (skipped - hidden) {
            Some(if hidden > unbounded { MostlySkipped } else { MostlyUnbounded })
        } else {
            let probes = self.probes(tensor);
            (!probes.is_reference_zero() && probes.zeros_pass()).then_some(ZerosPass)
        }
    }
}

/// Builds the check of a tensor of `dtype` against `tolerance`. `criteria` says how it treats
/// signed zeros, subnormals, Inf and NaN.
pub(crate) fn check_for(tolerance: Tolerance, dtype: DType, criteria: Criteria) -> ToleranceCheck {
    let Criteria { signed_zero, flush_subnormals, .. } = criteria;
    let skip_nonfinite = criteria.nonfinite() == NonFinite::Ignore;
    ToleranceCheck { tolerance, dtype, signed_zero, flush_subnormals, skip_nonfinite }
}
