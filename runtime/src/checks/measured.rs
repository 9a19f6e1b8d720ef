//! One output, measured by its criteria. This file decides whether numbers pass.

use crate::Case;
use crate::config::options::{NonFinite, Reference};
use crate::config::{Criteria, Numeric};
use crate::host::env::threads;
use crate::report::{Figures, WorstElement};
use std::cell::RefCell;
use std::sync::Arc;
use tensor_parity_kernels::budget::measure::{Budget, Gauge, Reading, Standard, Tally, Witness};
use tensor_parity_kernels::rounding::{Contract, Estimate, limits};
use tensor_parity_kernels::tensor::{raw, shape};
use tensor_parity_kernels::{DType, HostTensor, Result};

#[derive(Clone)]
pub(crate) struct Measured {
    pub criteria: Criteria,
    pub gauge: Gauge,
    pub tally: Tally,
    len: usize,
}

/// Why an output could not have failed.
pub(crate) enum Vacuity {
    ZerosPass,
    AllNan,
    AllSkipped,
    MostlySkipped,
    MostlyOpen,
}

/// A backend's outputs for a case, to be measured by any criteria.
pub(crate) struct Results<'a> {
    pub case: &'a Case,
    pub outputs: &'a [HostTensor],
    /// Whether eager's Inf and NaN are not wrong under the budget.
    trusts_eager: bool,
    /// For each contract so far, the budgets with their ties on the sides that the outputs have taken.
    budgets: RefCell<Vec<(Contract, Estimates)>>,
}

type Estimates = Arc<[Arc<Estimate>]>;

impl<'a> Results<'a> {
    pub fn new(case: &'a Case, outputs: &'a [HostTensor], trusts_eager: bool) -> Self {
        Self { case, outputs, trusts_eager, budgets: RefCell::default() }
    }

    pub fn estimate(&self, output: usize, contract: Contract) -> Result<Arc<Estimate>> {
        let (case, mut known) = (self.case, self.budgets.borrow_mut());
        if let Some((_, estimates)) = known.iter().find(|(other, _)| *other == contract) {
            return Ok(Arc::clone(&estimates[output]));
        }
        let estimates = case.budgets(contract)?.outputs_for(
            self.outputs,
            case.program(),
            case.inputs().tensors(),
            threads(),
        )?;
        known.push((contract, Arc::clone(&estimates)));
        Ok(Arc::clone(&estimates[output]))
    }

    pub fn measure(&self, output: usize, criteria: Criteria) -> Result<Measured> {
        let (tensor, dtype) = (&self.outputs[output], self.case.inputs().outputs()[output].1);
        let standard = match criteria.numeric {
            Numeric::Explicit(allowance, Reference::Eager) => {
                Standard::Fixed(self.case.try_eager()?[output].clone(), allowance)
            }
            Numeric::Explicit(allowance, Reference::Exact) => {
                let exact =
                    self.case.budgets(criteria.contract())?.outputs()[output].values().to_vec();
                Standard::Fixed(HostTensor::from_vec(exact, tensor.shape()), allowance)
            }
            Numeric::Budget(contract) => {
                let witness = self
                    .trusts_eager
                    .then(|| Witness::Output(Arc::clone(&self.case.eager), output));
                budget(self.estimate(output, criteria.contract())?, contract.once, witness)
            }
        };
        Ok(Measured::against(standard, dtype, tensor, criteria))
    }
}

impl Measured {
    pub fn against(
        standard: Standard,
        dtype: DType,
        tensor: &HostTensor,
        criteria: Criteria,
    ) -> Self {
        let gauge = gauge(standard, dtype, criteria).on_sides_of(tensor);
        Self { criteria, tally: gauge.tally(tensor, threads()), gauge, len: tensor.len() }
    }

    /// Whether `tensor` would be within the same criteria.
    pub fn accepts(&self, tensor: &HostTensor) -> bool {
        self.is_tally_within(&self.gauge.tally(tensor, threads()))
    }

    pub fn is_within(&self) -> bool {
        self.is_tally_within(&self.tally)
    }

    /// Whether the finite elements are within the criteria.
    pub fn are_numbers_within(&self) -> bool {
        self.tally.outside == 0 && self.rms_share(&self.tally) <= 1.0
    }

    fn is_tally_within(&self, tally: &Tally) -> bool {
        tally.outside + tally.wrong_class.count + tally.wrong_sign.count == 0
            && self.rms_share(tally) <= 1.0
    }

    /// The root mean square error over its limit. An explicit rule has no such limit.
    pub fn rms_share(&self, tally: &Tally) -> f64 {
        match &self.gauge.standard {
            Standard::Budget(budget) => {
                let (ratios, limits) = (tally.rms_ratios(), budget.estimate.rms_limits());
                budget.deviations * f64::max(ratios.even / limits.even, ratios.plain / limits.plain)
            }
            Standard::Fixed(..) => 0.0,
        }
    }

    /// By what factor the errors could grow and still pass.
    pub fn headroom(&self) -> f64 {
        1.0 / self.tally.max_ratio.max(self.rms_share(&self.tally))
    }

    /// The figures of the `tensor` that was measured.
    pub fn figures(&self, tensor: &HostTensor) -> Figures {
        let (tally, is_budget) = (&self.tally, matches!(self.gauge.standard, Standard::Budget(_)));
        let element = |&flat: &usize| {
            let value = raw::element(tensor, flat);
            let allowed = match self.gauge.read(flat, value) {
                Reading::Number { allowed, .. } => Some(allowed),
                _ => None,
            };
            WorstElement {
                index: shape::unravel(flat, tensor.shape()),
                value,
                reference: self.gauge.reference(flat),
                allowed,
            }
        };
        let misplaced = tally.wrong_class.first.iter().chain(&tally.wrong_sign.first);
        Figures {
            headroom: self.headroom(),
            rms_share: is_budget.then(|| self.rms_share(tally)),
            outside: tally.outside + tally.wrong_sign.count,
            wrong_nonfinite: tally.wrong_class.count,
            not_judged: tally.open + tally.skipped,
            worst: misplaced.chain(tally.worst.iter().map(|(_, flat)| flat)).map(element).collect(),
        }
    }

    pub fn vacuity(&self) -> Option<Vacuity> {
        let Tally { open, skipped, hidden, .. } = self.tally;
        if self.len == 0 {
            None
        } else if skipped == self.len {
            Some(Vacuity::AllSkipped)
        } else if (0..self.len).all(|flat| self.gauge.reference(flat).is_nan()) {
            Some(Vacuity::AllNan)
        } else if 2 * (open + hidden) > self.len - (skipped - hidden) {
            Some(if hidden > open { Vacuity::MostlySkipped } else { Vacuity::MostlyOpen })
        } else {
            self.gauge
                .tally_of_zeros()
                .filter(|zeros| self.is_tally_within(zeros))
                .map(|_| Vacuity::ZerosPass)
        }
    }
}

pub(crate) fn budget(
    estimate: Arc<Estimate>,
    rounds_once: bool,
    witness: Option<Witness>,
) -> Standard {
    Standard::Budget(Budget {
        deviations: limits::of_element(estimate.values().len()),
        estimate,
        rounds_once,
        witness,
    })
}

pub(crate) fn gauge(standard: Standard, dtype: DType, criteria: Criteria) -> Gauge {
    let Criteria { signed_zero, flush_subnormals, .. } = criteria;
    Gauge {
        standard,
        dtype,
        signed_zero,
        flush_subnormals,
        skip_nonfinite: criteria.nonfinite() == NonFinite::Ignore,
    }
}
