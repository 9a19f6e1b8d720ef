//! One output, measured by its criteria. This file decides whether numbers pass.

use crate::Case;
use crate::config::options::{NonFinite, Reference};
use crate::config::{Criteria, Numeric};
use crate::env::threads;
use std::sync::Arc;
use tensor_parity_kernels::budget::measure::{Budget, Gauge, Standard, Tally};
use tensor_parity_kernels::budget::{Estimate, limits};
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

impl Measured {
    /// Measures a case's output. With `trusts_eager`, eager's Inf and NaN are not wrong under the budget.
    pub fn new(
        case: &Case,
        output: usize,
        tensor: &HostTensor,
        criteria: Criteria,
        trusts_eager: bool,
    ) -> Result<Self> {
        let eager = &case.try_eager()?[output];
        let estimate = || case.estimates(criteria.contract()).map(|all| Arc::clone(&all[output]));
        let standard = match criteria.numeric {
            Numeric::Explicit(allowance, Reference::Eager) => {
                Standard::Fixed(eager.clone(), allowance)
            }
            Numeric::Explicit(allowance, Reference::Exact) => Standard::Fixed(
                HostTensor::from_vec(estimate()?.values().to_vec(), tensor.shape()),
                allowance,
            ),
            Numeric::Budget(contract) => {
                budget(estimate()?, contract.once, trusts_eager.then(|| eager.clone()))
            }
        };
        Ok(Self::against(standard, eager.dtype(), tensor, criteria))
    }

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
    witness: Option<HostTensor>,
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
