//! The per-module options that `tolerance!` registers.

use super::{NumericRule, OptionLayer, Options};
use std::cmp::Reverse;
use tensor_parity_kernels::{DType, Result, bail};

/// Options for a module and its submodules, for one dtype or for all.
pub struct ModuleRule {
    /// The module's path.
    pub module: &'static str,
    /// The dtype that the options are for, or `None` for all dtypes.
    pub dtype: Option<DType>,
    /// Builds the options that were written in the `tolerance!`.
    pub options: fn() -> Options,
}

inventory::collect!(ModuleRule);

/// True if `module` is `outer` or is nested inside it.
pub(crate) fn is_within(module: &str, outer: &str) -> bool {
    module.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

/// The options that apply in `module`, innermost module first. Within a module, options for one
/// dtype come before those for all. Fails if two `tolerance!` in the same module conflict.
pub(super) fn layers(module: &str) -> Result<Vec<OptionLayer>> {
    let enclosing = inventory::iter::<ModuleRule>().filter(|rule| is_within(module, rule.module));
    let mut rules: Vec<_> = enclosing.map(|rule| (rule, (rule.options)())).collect();
    rules.sort_by_key(|(rule, options)| {
        (Reverse(rule.module.len()), rule.dtype.is_none(), options.place)
    });
    for (at, (rule, first)) in rules.iter().enumerate() {
        let has_same_scope =
            |other: &ModuleRule| (other.module, other.dtype) == (rule.module, rule.dtype);
        for (_, second) in rules[at + 1..].iter().filter(|(other, _)| has_same_scope(other)) {
            let Some(what) = conflict(first, second) else { continue };
            let dtype = rule.dtype.map(|dtype| format!(" for {dtype}")).unwrap_or_default();
            let (module, first, second) = (rule.module, first.place, second.place);
            bail!(
                "two `tolerance!` in module `{module}` conflict on {what}{dtype}: {first} and {second}"
            );
        }
    }
    let layers =
        rules.into_iter().map(|(rule, options)| OptionLayer { dtype: rule.dtype, options });
    Ok(layers.collect())
}

/// Names what two sets of options for the same module and dtype disagree on, if anything.
fn conflict(a: &Options, b: &Options) -> Option<String> {
    if let Some(option) = a.disagreement(b) {
        return Some(format!("`{option}`"));
    }
    (NumericRule::set_by(a)? != NumericRule::set_by(b)?).then(|| "the rule".to_owned())
}
