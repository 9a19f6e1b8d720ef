//! From the options in all places to the settings of one test. The nearest place wins.

mod criteria;
pub(crate) mod modules;
pub(crate) mod options;

pub(crate) use criteria::{Criteria, NumericRule, describe};

use options::{Options, Reference, SourceLine};
use std::panic::Location;
use tensor_parity_kernels::rounding::Contract;
use tensor_parity_kernels::{DType, Result};

#[derive(Clone, Debug)]
struct OptionLayer {
    dtype: Option<DType>,
    options: Options,
}

/// What outputs are held to outside of `#[parity_test]`. The default is the rounding budget.
///
/// It has a method for each option of [`rule!`](crate::rule). Only a rule from that macro has its module's
/// settings and checks behind it.
///
/// ```
/// use tensor_parity::prelude::*;
/// use tensor_parity::{Rule, options::Reference};
///
/// let case = Case::new(DType::F32, |g| g.randn("x", [64]).exp());
/// let rule = Rule::new().ulp(1).reference(Reference::Exact);
/// assert!(case.judge_by(case.eager(), &rule).passed());
/// ```
///
/// # Panics
/// A method panics if its value is out of range, or if the rule would have parts of both a budget and an
/// explicit rule.
#[derive(Clone, Debug)]
pub struct Rule {
    /// Nearest first. The first is the rule's own.
    layers: Result<Vec<OptionLayer>>,
    /// The module whose checks apply.
    pub(crate) module: Option<&'static str>,
}

impl Default for Rule {
    fn default() -> Self {
        Self::new()
    }
}

impl Rule {
    /// The rounding budget, with no option set.
    pub fn new() -> Self {
        let own = OptionLayer { dtype: None, options: Options::at(file!(), line!()) };
        Self { layers: Ok(vec![own]), module: None }
    }

    /// These options, nearest first, and then those of the modules around them.
    pub(crate) fn in_module(module: &'static str, own: &[Options]) -> Self {
        let own = own.iter().map(|options| OptionLayer { dtype: None, options: options.clone() });
        Self {
            layers: modules::layers(module).map(|outer| own.chain(outer).collect()),
            module: Some(module),
        }
    }

    /// Changes its own options, which then count as given at the caller's line.
    #[track_caller]
    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        if let Ok([OptionLayer { options, .. }, ..]) = self.layers.as_deref_mut() {
            change(options);
            let caller = Location::caller();
            options.place = SourceLine { file: caller.file(), line: caller.line() };
            if let Some(conflict) = options.conflict() {
                panic!("{conflict}");
            }
        }
        self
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
    pub(crate) fn nearest<'a, T>(
        &'a self,
        dtype: DType,
        option: impl Fn(&'a Options) -> Option<T>,
    ) -> Option<(T, SourceLine)> {
        self.options(dtype).find_map(|options| Some((option(options)?, options.place)))
    }

    pub(crate) fn get<'a, T>(
        &'a self,
        dtype: DType,
        option: impl Fn(&'a Options) -> Option<T>,
    ) -> Option<T> {
        self.nearest(dtype, option).map(|(value, _)| value)
    }

    pub(crate) fn is_on(&self, dtype: DType, switch: impl Fn(&Options) -> Option<bool>) -> bool {
        self.get(dtype, switch).unwrap_or(false)
    }

    /// What `fusion` says of each pass. The nearest comes last.
    pub(crate) fn fusion(&self, dtype: DType) -> Vec<(&'static str, bool)> {
        let mut all: Vec<_> =
            self.options(dtype).filter_map(|options| options.fusion).flatten().copied().collect();
        all.reverse();
        all
    }

    /// What an output of this dtype is held to.
    pub(crate) fn criteria(&self, dtype: DType) -> Criteria {
        self.criteria_for(dtype, false)
    }

    /// The same, given whether WGSL has computed it.
    pub(crate) fn criteria_for(&self, dtype: DType, ran_wgsl: bool) -> Criteria {
        let wgsl = self.get(dtype, |options| options.wgsl).unwrap_or(ran_wgsl);
        let given = self.nearest(dtype, NumericRule::given);
        let mut numeric =
            given.map_or(NumericRule::Budget(Contract::default()), |(numeric, _)| numeric);
        // A `reference` belongs to the rule beside it. One that stands alone is for any rule below
        // it that has none, and for any above it.
        if let NumericRule::Explicit(_, reference) = &mut numeric {
            let rule_at =
                self.options(dtype).position(|options| NumericRule::given(options).is_some());
            let applies = |&(at, options): &(usize, &Options)| {
                Some(at) == rule_at || NumericRule::given(options).is_none()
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
            flush_subnormals: self.get(dtype, |options| options.flush_subnormals).unwrap_or(wgsl),
            fast_math: self.is_on(dtype, |options| options.fast_math),
            wgsl,
            allow_inconclusive: self.is_on(dtype, |options| options.allow_inconclusive),
        }
    }
}
