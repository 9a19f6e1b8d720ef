//! What `tolerance!` registers.

use super::{Layer, Options};
use tensor_parity_kernels::{DType, Result, bail};

/// Options for a module and those below it, for one dtype or for all.
pub struct ModuleRule {
    /// The module's path.
    pub module: &'static str,
    /// The dtype that the options are for.
    pub dtype: Option<DType>,
    /// The options.
    pub options: Options,
}

inventory::collect!(ModuleRule);

/// Whether `module` is `outer` or lies below it.
pub(crate) fn is_within(module: &str, outer: &str) -> bool {
    module.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

/// The options that hold in `module`, nearest first. In one module a dtype's own come first.
pub(super) fn layers(module: &str) -> Result<Vec<Layer>> {
    let mut rules: Vec<&ModuleRule> =
        inventory::iter::<ModuleRule>().filter(|rule| is_within(module, rule.module)).collect();
    rules.sort_by_key(|rule| {
        (std::cmp::Reverse(rule.module.len()), rule.dtype.is_none(), rule.options.place)
    });
    for (at, a) in rules.iter().enumerate() {
        for b in rules[at + 1..].iter().filter(|b| (a.module, a.dtype) == (b.module, b.dtype)) {
            let numeric = super::Numeric::given(&a.options).zip(super::Numeric::given(&b.options));
            let conflict = a.options.disagreement(&b.options).map(|option| format!("`{option}`"));
            if let Some(what) =
                conflict.or(numeric.filter(|(a, b)| a != b).map(|_| "the rule".to_owned()))
            {
                let dtype = a.dtype.map(|dtype| format!(" for {dtype}")).unwrap_or_default();
                let (first, second) = (a.options.place, b.options.place);
                bail!(
                    "two `tolerance!` in module `{}` conflict on {what}{dtype}: {first} and {second}",
                    a.module
                );
            }
        }
    }
    Ok(rules.into_iter().map(|rule| Layer { dtype: rule.dtype, options: rule.options }).collect())
}
