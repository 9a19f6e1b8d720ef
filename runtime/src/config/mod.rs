//! From the options in all places to the settings of one test. The nearest place wins.

pub(crate) mod modules;
pub(crate) mod options;

use crate::report::number::short;
use options::{Accumulate, Matmul, NonFinite, Options, Place, Reference, Rounding};
use std::fmt;
use tensor_parity_kernels::budget::measure::Allowance;
use tensor_parity_kernels::budget::{Contract, Subnormals};
use tensor_parity_kernels::fuse::Passes;
use tensor_parity_kernels::{DType, Result};

#[derive(Clone, Debug)]
struct Layer {
    dtype: Option<DType>,
    options: Options,
}

/// What outputs are held to outside of `#[parity_test]`. [`rule!`](crate::rule) makes one.
///
/// The default is the rounding budget.
#[derive(Clone, Debug)]
pub struct Rule {
    /// Nearest first.
    layers: Result<Vec<Layer>>,
    /// The module whose checks apply.
    pub(crate) module: Option<&'static str>,
}

impl Default for Rule {
    fn default() -> Self {
        Self { layers: Ok(vec![]), module: None }
    }
}

impl Rule {
    /// These options, nearest first, and then those of the modules around them.
    pub(crate) fn new(module: &'static str, own: &[Options]) -> Self {
        let own = own.iter().map(|&options| Layer { dtype: None, options });
        Self {
            layers: modules::layers(module).map(|outer| own.chain(outer).collect()),
            module: Some(module),
        }
    }

    /// Fails if the modules' options conflict.
    pub(crate) fn validate(&self) -> Result<()> {
        self.layers.as_ref().map(drop).map_err(Clone::clone)
    }

    fn options(&self, dtype: DType) -> impl Iterator<Item = &Options> {
        self.layers
            .iter()
            .flatten()
            .filter(move |layer| layer.dtype.is_none_or(|own| own == dtype))
            .map(|layer| &layer.options)
    }

    /// The nearest value of one option, and where it was given.
    pub(crate) fn nearest<T>(
        &self,
        dtype: DType,
        option: impl Fn(&Options) -> Option<T>,
    ) -> Option<(T, Place)> {
        self.options(dtype).find_map(|options| Some((option(options)?, options.place)))
    }

    pub(crate) fn get<T>(&self, dtype: DType, option: impl Fn(&Options) -> Option<T>) -> Option<T> {
        self.nearest(dtype, option).map(|(value, _)| value)
    }

    pub(crate) fn is_on(&self, dtype: DType, switch: impl Fn(&Options) -> Option<bool>) -> bool {
        self.get(dtype, switch).unwrap_or(false)
    }

    pub(crate) fn passes(&self, dtype: DType) -> Passes {
        let nearest_first: Vec<_> =
            self.options(dtype).filter_map(|options| options.fusion).flatten().collect();
        nearest_first
            .into_iter()
            .rfold(Passes::default(), |passes, &(pass, is_on)| passes.with(pass, is_on))
    }

    /// What an output of this dtype is held to.
    pub(crate) fn criteria(&self, dtype: DType) -> Criteria {
        let given = self.nearest(dtype, Numeric::given);
        let mut numeric =
            given.map_or(Numeric::Budget(Contract::default()), |(numeric, _)| numeric);
        // A `reference` belongs to the rule beside it. One that stands alone is for any rule below
        // it that has none, and for any above it.
        if let Numeric::Explicit(_, reference) = &mut numeric {
            let rule_at = self.options(dtype).position(|options| Numeric::given(options).is_some());
            let applies = |&(at, options): &(usize, &Options)| {
                Some(at) == rule_at || Numeric::given(options).is_none()
            };
            let nearest = self
                .options(dtype)
                .enumerate()
                .filter(applies)
                .find_map(|(_, options)| options.reference);
            *reference = nearest.unwrap_or(Reference::Eager);
        }
        Criteria {
            numeric,
            place: given.map(|(_, place)| place),
            nonfinite: self.nearest(dtype, |options| options.nonfinite),
            signed_zero: self.is_on(dtype, |options| options.signed_zero),
            flush_subnormals: self.is_on(dtype, |options| options.flush_subnormals),
            fast_math: self.is_on(dtype, |options| options.fast_math),
            allow_inconclusive: self.is_on(dtype, |options| options.allow_inconclusive),
        }
    }
}

/// How far off a number may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Numeric {
    Budget(Contract),
    Explicit(Allowance, Reference),
}

impl Numeric {
    /// The rule that these options set, taken whole.
    fn given(options: &Options) -> Option<Self> {
        let Options { ulp, rtol, atol, budget, rounding, accumulate, matmul, .. } = *options;
        if ulp.is_some() || rtol.is_some() || atol.is_some() {
            let allowance = Allowance {
                ulp: ulp.unwrap_or(0),
                rtol: rtol.unwrap_or(0.0),
                atol: atol.unwrap_or(0.0),
            };
            return Some(Self::Explicit(allowance, options.reference.unwrap_or(Reference::Eager)));
        }
        let contract = Contract {
            once: rounding == Some(Rounding::Once),
            accumulate: accumulate.and_then(|accumulate| match accumulate {
                Accumulate::F16 => Some(DType::F16),
                Accumulate::Bf16 => Some(DType::BF16),
                Accumulate::F32 => None,
            }),
            tf32: matmul == Some(Matmul::Tf32),
            ..Contract::default()
        };
        (budget.is_some() || rounding.is_some() || accumulate.is_some() || matmul.is_some())
            .then_some(Self::Budget(contract))
    }
}

/// An allowance as its options would be written.
pub(crate) fn describe(allowance: Allowance) -> String {
    let Allowance { ulp, rtol, atol } = allowance;
    let parts = [
        (ulp > 0 || allowance == Allowance::default()).then(|| format!("ulp {ulp}")),
        (rtol > 0.0).then(|| format!("rtol {}", short(rtol))),
        (atol > 0.0).then(|| format!("atol {}", short(atol))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Explicit(allowance, reference) => {
                write!(f, "{} against {reference}", describe(allowance))
            }
            Self::Budget(contract) => {
                write!(
                    f,
                    "rounding budget, {}",
                    if contract.once { Rounding::Once } else { Rounding::PerOp }
                )?;
                contract
                    .accumulate
                    .iter()
                    .try_for_each(|dtype| write!(f, ", accumulate = {dtype}"))?;
                if contract.tf32 { write!(f, ", matmul = tf32") } else { Ok(()) }
            }
        }
    }
}

/// Everything that one output is held to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Criteria {
    pub numeric: Numeric,
    /// Where `numeric` was set, unless it is the default.
    pub place: Option<Place>,
    pub nonfinite: Option<(NonFinite, Place)>,
    pub signed_zero: bool,
    pub flush_subnormals: bool,
    pub fast_math: bool,
    pub allow_inconclusive: bool,
}

impl Criteria {
    pub fn nonfinite(&self) -> NonFinite {
        self.nonfinite.map_or(NonFinite::MustMatch, |(policy, _)| policy)
    }

    /// The same criteria under the budget of this contract.
    pub fn under(self, contract: Contract) -> Self {
        Self { numeric: Numeric::Budget(contract), place: None, ..self }
    }

    /// The contract that the budget is computed for, which is the default one under an explicit rule.
    pub fn contract(&self) -> Contract {
        let contract = if let Numeric::Budget(contract) = self.numeric {
            contract
        } else {
            Contract::default()
        };
        let subnormals =
            if self.flush_subnormals { Subnormals::Flushed } else { Subnormals::Gradual };
        Contract { subnormals, fast_math: self.fast_math, ..contract }
    }

    /// The rule with where it was set, and whatever else differs from the default.
    pub fn describe(&self, numeric: &str) -> String {
        let place = self.place.map_or("the default".to_owned(), |place| place.to_string());
        let others = [
            self.nonfinite.map(|(policy, place)| format!("nonfinite = {policy} ({place})")),
            self.signed_zero.then(|| "signed_zero".to_owned()),
            self.flush_subnormals.then(|| "flush_subnormals".to_owned()),
            self.fast_math.then(|| "fast_math".to_owned()),
        ];
        [format!("{numeric} ({place})")]
            .into_iter()
            .chain(others.into_iter().flatten())
            .collect::<Vec<_>>()
            .join(", ")
    }
}
