//! What `tolerance!` registers.

use super::{NumericRule, OptionLayer, Options};
use std::cmp::Reverse;
use tensor_parity_kernels::{DType, Result, bail};

/// Options for a module and those below it, for one dtype or for all.
pub struct ModuleRule {
    /// The module's path.
    pub module: &'static str,
    /// The dtype that the options are for.
    pub dtype: Option<DType>,
    /// The options.
    pub options: fn() -> Options,
}

inventory::collect!(ModuleRule);

/// Whether `module` is `outer` or lies below it.
pub(crate) fn is_within(module: &str, outer: &str) -> bool {
    module.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

/// The options that hold in `module`, nearest first. In one module a dtype's own come first.
pub(super) fn layers(module: &str) -> Result<Vec<OptionLayer>> {
    let holding = inventory::iter::<ModuleRule>().filter(|rule| is_within(module, rule.module));
    let mut rules: Vec<_> = holding.map(|rule| (rule, (rule.options)())).collect();
    rules.sort_by_key(|(rule, options)| {
        (Reverse(rule.module.len()), rule.dtype.is_none(), options.place)
    });
    for (at, (rule, first)) in rules.iter().enumerate() {
        let is_beside =
            |other: &ModuleRule| (other.module, other.dtype) == (rule.module, rule.dtype);
        for (_, second) in rules[at + 1..].iter().filter(|(other, _)| is_beside(other)) {
            let Some(what) = conflict(first, second) else { continue };
            let dtype = rule.dtype.map(|dtype| format!(" for {dtype}")).unwrap_or_default();
            bail!(
                "two `tolerance!` in module `{}` conflict on {what}{dtype}: {} and {}",
                rule.module,
                first.place,
                second.place
            );
        }
    }
    Ok(rules
        .into_iter()
        .map(|(rule, options)| OptionLayer { dtype: rule.dtype, options })
        .collect())
}

/// What two sets of options for one module and dtype disagree on.
fn conflict(a: &Options, b: &Options) -> Option<String> {
    if let Some(option) = a.disagreement(b) {
        return Some(format!("`{option}`"));
    }
    (NumericRule::given(a)? != NumericRule::given(b)?).then(|| "the rule".to_owned())
}
