//! The criteria that one output must meet, once all options are resolved.

use super::options::{
    Accumulate, Convolution, Matmul, NonFinite, Options, Precision, Reference, Rounding, SourceLine,
};
use crate::report::number::short;
use std::fmt;
use tensor_parity_kernels::DType;
use tensor_parity_kernels::budget::measure::ExplicitTolerance;
use tensor_parity_kernels::rounding::{self, Contract, Subnormals};

/// How far a finite element may be from the reference: a computed budget, or the user's tolerance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NumericRule {
    Budget(Contract),
    Explicit(ExplicitTolerance, Reference),
}

impl NumericRule {
    /// The explicit tolerance or rounding budget that these options select, if any. It is never
    /// merged with options that were written elsewhere.
    pub(super) fn set_by(options: &Options) -> Option<Self> {
        let Options { ulp, rtol, atol, rounding, accumulate, matmul, precision, .. } = *options;
        if ulp.is_some() || rtol.is_some() || atol.is_some() {
            let (ulp, rtol, atol) = (ulp.unwrap_or(0), rtol.unwrap_or(0.0), atol.unwrap_or(0.0));
            let tolerance = ExplicitTolerance { ulp, rtol, atol };
            return Some(Self::Explicit(tolerance, options.reference.unwrap_or(Reference::Eager)));
        }
        let contract = Contract {
            once: rounding == Some(Rounding::Once),
            accumulate: accumulate.and_then(|accumulate| match accumulate {
                Accumulate::F16 => Some(DType::F16),
                Accumulate::Bf16 => Some(DType::BF16),
                Accumulate::F32 => None,
            }),
            precision: precision.and_then(|precision| match precision {
                Precision::F16 => Some(DType::F16),
                Precision::Bf16 => Some(DType::BF16),
                Precision::F32 => None,
            }),
            tf32: matmul == Some(Matmul::Tf32),
            convolution: match options.convolution {
                Some(Convolution::Winograd) => rounding::Convolution::Winograd,
                Some(Convolution::Fft) => rounding::Convolution::Fft,
                Some(Convolution::Direct) | None => rounding::Convolution::Direct,
            },
            ..Contract::default()
        };
        options.selects_budget().then_some(Self::Budget(contract))
    }
}

/// Formats an explicit tolerance by its option names, as in `ulp 2, atol 0.001`.
pub(crate) fn describe(tolerance: ExplicitTolerance) -> String {
    let ExplicitTolerance { ulp, rtol, atol } = tolerance;
    let parts = [
        (ulp > 0 || tolerance == ExplicitTolerance::default()).then(|| format!("ulp {ulp}")),
        (rtol > 0.0).then(|| format!("rtol {}", short(rtol))),
        (atol > 0.0).then(|| format!("atol {}", short(atol))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

impl fmt::Display for NumericRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Explicit(tolerance, reference) => {
                write!(f, "{} against {reference}", describe(tolerance))
            }
            Self::Budget(contract) => {
                let mode = if contract.once { Rounding::Once } else { Rounding::PerOp };
                write!(f, "rounding budget, {mode}")?;
                if let Some(dtype) = contract.accumulate {
                    write!(f, ", accumulate = {dtype}")?;
                }
                if let Some(dtype) = contract.precision {
                    write!(f, ", precision = {dtype}")?;
                }
                if contract.tf32 {
                    write!(f, ", matmul = tf32")?;
                }
                match contract.convolution {
                    rounding::Convolution::Direct => Ok(()),
                    rounding::Convolution::Winograd => write!(f, ", convolution = winograd"),
                    rounding::Convolution::Fft => write!(f, ", convolution = fft"),
                }
            }
        }
    }
}

/// All the settings that decide whether one output passes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Criteria {
    pub numeric: NumericRule,
    /// The source line that chose the tolerance or budget in `numeric`. `None` for the default
    /// budget.
    pub place: Option<SourceLine>,
    pub nonfinite: Option<(NonFinite, SourceLine)>,
    pub signed_zero: bool,
    pub flush_subnormals: bool,
    pub fast_math: bool,
    pub wgsl: bool,
    pub allow_inconclusive: bool,
}

impl Criteria {
    pub fn nonfinite(&self) -> NonFinite {
        self.nonfinite.map_or(NonFinite::MustMatch, |(policy, _)| policy)
    }

    /// True if elements are judged by the rounding budget, and not by an explicit tolerance.
    pub fn uses_budget(&self) -> bool {
        matches!(self.numeric, NumericRule::Budget(_))
    }

    /// A copy that judges elements by the rounding budget for `contract` (the precision that the
    /// kernel declares), in place of the current tolerance or budget.
    pub fn with_budget(self, contract: Contract) -> Self {
        Self { numeric: NumericRule::Budget(contract), place: None, ..self }
    }

    /// The precision that the kernel declares, for which its rounding budget is computed. Under an
    /// explicit tolerance it is the default precision. `flush_subnormals`, `fast_math` and `wgsl`
    /// are applied in either case.
    pub fn contract(&self) -> Contract {
        let contract = match self.numeric {
            NumericRule::Budget(contract) => contract,
            NumericRule::Explicit(..) => Contract::default(),
        };
        let subnormals =
            if self.flush_subnormals { Subnormals::Flushed } else { Subnormals::Gradual };
        Contract { subnormals, fast_math: self.fast_math, wgsl: self.wgsl, ..contract }
    }

    /// The text of a report's `rule` row: `numeric` (the tolerance or budget in words) and where it
    /// was set, then the other settings that differ from their defaults.
    pub fn describe(&self, numeric: &str) -> String {
        let place = self.place.map_or("the default".to_owned(), |place| place.to_string());
        let parts = [
            Some(format!("{numeric} ({place})")),
            self.nonfinite.map(|(policy, place)| format!("nonfinite = {policy} ({place})")),
            self.signed_zero.then(|| "signed_zero".to_owned()),
            self.flush_subnormals.then(|| "flush_subnormals".to_owned()),
            self.fast_math.then(|| "fast_math".to_owned()),
            self.wgsl.then(|| "wgsl".to_owned()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}
