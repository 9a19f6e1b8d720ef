//! Resolves the options of one test. They may be set on a kernel, in the test's attribute, or by
//! `tolerance!` in an enclosing module, and the setting nearest to the kernel wins.

mod criteria;
pub(crate) mod modules;
pub(crate) mod options;

pub(crate) use criteria::{Criteria, NumericRule, describe};

use options::{Options, Reference, SourceLine};
use std::panic::Location;
use tensor_parity_kernels::rounding::Contract;
use tensor_parity_kernels::{DType, Result};

/// The options from one place in the source, for one dtype or, with `None`, for all.
#[derive(Clone, Debug)]
struct OptionLayer {
    dtype: Option<DType>,
    options: Options,
}

/// The criteria for judging outputs outside of `#[parity_test]`. The default is the rounding
/// budget.
///
/// `Rule` has a method for each option of [`rule!`](crate::rule). Only a rule made by that macro
/// also inherits the `tolerance!` settings and `#[parity_check]` functions of its module.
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
/// A method panics if its value is out of range, or if it would mix options of the rounding budget
/// with those of an explicit tolerance.
#[derive(Clone, Debug)]
pub struct Rule {
    /// The sets of options that apply, highest precedence first: the rule's own, and then those of
    /// the enclosing modules. An error if two `tolerance!` conflict.
    layers: Result<Vec<OptionLayer>>,
    /// The module whose `#[parity_check]` functions apply, along with those of its enclosing
    /// modules.
    pub(crate) module: Option<&'static str>,
}

impl Default for Rule {
    fn default() -> Self {
        Self::new()
    }
}

impl Rule {
    /// A rule that judges outputs by the rounding budget, with no option set.
    pub fn new() -> Self {
        let own = OptionLayer { dtype: None, options: Options::at(file!(), line!()) };
        Self { layers: Ok(vec![own]), module: None }
    }

    /// A rule with the options in `own`, highest precedence first, followed by those of `module`
    /// and its enclosing modules.
    pub(crate) fn in_module(module: &'static str, own: &[Options]) -> Self {
        let own = own.iter().map(|options| OptionLayer { dtype: None, options: options.clone() });
        let layers = modules::layers(module).map(|outer| own.chain(outer).collect());
        Self { layers, module: Some(module) }
    }

    /// Applies `change` to the options that are set on this rule itself, and not inherited from a
    /// module. Reports then name the caller's line as their source.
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

    /// Fails if two `tolerance!` that this rule inherits conflict with each other.
    pub(crate) fn validate(&self) -> Result<()> {
        self.layers.as_ref().map(drop).map_err(Clone::clone)
    }

    /// The sets of options that apply to `dtype`, highest precedence first.
    fn options(&self, dtype: DType) -> impl Iterator<Item = &Options> {
        let applies = move |layer: &&OptionLayer| layer.dtype.is_none_or(|only| only == dtype);
        self.layers.iter().flatten().filter(applies).map(|layer| &layer.options)
    }

    /// The value of the option that `option` reads, and the line where it was set. If it is set in
    /// several places, the one nearest to the kernel wins.
    pub(crate) fn nearest<'a, T>(
        &'a self,
        dtype: DType,
        option: impl Fn(&'a Options) -> Option<T>,
    ) -> Option<(T, SourceLine)> {
        self.options(dtype).find_map(|options| Some((option(options)?, options.place)))
    }

    /// The value of the option that `option` reads. If it is set in several places, the one nearest
    /// to the kernel wins.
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

    /// Each compiler pass that a `fusion` option names, and whether it is turned on. Later entries
    /// override earlier ones.
    pub(crate) fn fusion(&self, dtype: DType) -> Vec<(&'static str, bool)> {
        let mut all: Vec<_> =
            self.options(dtype).filter_map(|options| options.fusion).flatten().copied().collect();
        all.reverse();
        all
    }

    /// Resolves the options into the settings that decide whether an output of this dtype passes.
    pub(crate) fn criteria(&self, dtype: DType) -> Criteria {
        self.criteria_for(dtype, false)
    }

    /// Resolves the options into the settings that decide whether an output of this dtype passes.
    /// `ran_wgsl` says whether a WGSL shader computed the output, and is the default for the `wgsl`
    /// option.
    pub(crate) fn criteria_for(&self, dtype: DType, ran_wgsl: bool) -> Criteria {
        let wgsl = self.get(dtype, |options| options.wgsl).unwrap_or(ran_wgsl);
        let given = self.nearest(dtype, NumericRule::set_by);
        let mut numeric =
            given.map_or(NumericRule::Budget(Contract::default()), |(numeric, _)| numeric);
        // A `reference` option that is written together with a tolerance applies only to that
        // tolerance. One that is written alone applies to any. Of those that apply, the one nearest
        // to the kernel wins.
        if let NumericRule::Explicit(_, reference) = &mut numeric {
            let rule_at =
                self.options(dtype).position(|options| NumericRule::set_by(options).is_some());
            let applies = |&(at, options): &(usize, &Options)| {
                Some(at) == rule_at || NumericRule::set_by(options).is_none()
            };
            let mut applicable = self.options(dtype).enumerate().filter(applies);
            let nearest = applicable.find_map(|(_, options)| options.reference);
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
