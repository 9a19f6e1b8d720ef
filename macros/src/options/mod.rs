//! Validates the options that all the macros share, and translates them to the runtime's `Options`.

mod declare;
mod item;
mod stress;
mod table;

pub use declare::{declarations, markdown};
pub use item::{RawOption, distinct, list, parenthesized};
pub use table::{OptionScope, names_in};

use crate::suggest;
use item::ungrouped;
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, Lit, Result, UnOp};
use table::{EnumWords, OPTIONS, OptionValue, PASSES, RuleKind};

/// When to validate a numeric option whose value is not a literal. A literal is always checked
/// during expansion.
#[derive(Clone, Copy, PartialEq)]
pub enum CheckTime {
    /// In a `const`, so the value must be a constant expression.
    AtCompileTime,
    /// By an assertion when the code runs, so the value may be any expression.
    AtRunTime,
}

/// Validates `items` and translates them into an expression of type `Options`.
///
/// `others` are option names that the caller handles itself, which are only used for "did you mean"
/// suggestions. `site` is the source location to record if `items` is empty.
pub fn expand(
    items: &[RawOption],
    scope: OptionScope,
    checked: CheckTime,
    others: &[&str],
    site: Span,
) -> Result<TokenStream> {
    distinct(items.iter().map(|item| &item.name))?;
    let first_of = |rule: RuleKind| {
        let selects = |name: &&Ident| {
            OPTIONS.iter().any(|option| *name == option.name && option.selects == rule)
        };
        items.iter().map(|item| &item.name).find(selects)
    };
    let (explicit, budget) = (first_of(RuleKind::Explicit), first_of(RuleKind::Budget));
    if let (Some(explicit), Some(budget)) = (explicit, budget) {
        return Err(Error::new(budget.span(), table::conflict(budget, explicit)));
    }
    let allowed: Vec<_> = OPTIONS.iter().filter(|option| option.scope <= scope).collect();
    let names: Vec<&str> =
        allowed.iter().map(|option| option.name).chain(others.iter().copied()).collect();
    let field = |item: &RawOption| {
        let name = &item.name;
        if OPTIONS.iter().any(|option| name == option.name && option.scope > scope) {
            let message =
                format!("`{name}` cannot be set here; it is an option of `#[parity_test]`");
            return Err(Error::new(name.span(), message));
        }
        let value = value(item, &allowed[suggest::find(name, "option", &names)?].form, checked)?;
        Ok(quote!(#name: ::core::option::Option::Some(#value),))
    };
    let fields = items.iter().map(field).collect::<Result<TokenStream>>()?;
    let site =
        explicit.or(budget).or(items.first().map(|item| &item.name)).map_or(site, Ident::span);
    let place = quote_spanned!(site=> ::core::file!(), ::core::line!());
    let options = quote!(::tensor_parity::__private::Options);
    Ok(quote!(#options { #fields ..#options::at(#place) }))
}

/// An expression for the value of one option, which must have the given `form`.
fn value(item: &RawOption, form: &OptionValue, checked: CheckTime) -> Result<TokenStream> {
    let (name, message) = (&item.name, form.requirement(&item.name.to_string()));
    match *form {
        OptionValue::Budget if !item.switch()? => {
            Err(Error::new(name.span(), "to turn the budget off, give `ulp`, `rtol` or `atol`"))
        }
        OptionValue::Switch | OptionValue::Budget => item.switch().map(|is_on| quote!(#is_on)),
        OptionValue::Count(least) => {
            let value = item.value("2")?;
            let is_valid =
                quote_spanned!(value.span()=> value >= #least as f64 && value % 1.0 == 0.0);
            let accepts = |x: f64| x >= least as f64 && x.fract() == 0.0;
            let number = number(value, accepts, &is_valid, &message, checked)?;
            // Cast the original expression, since a large seed would lose bits in `f64`.
            Ok(quote!({ let _ = #number; (#value) as u64 }))
        }
        OptionValue::Tolerance => {
            let value = item.value("1e-5")?;
            let is_valid = quote_spanned!(value.span()=> value >= 0.0 && value.is_finite());
            number(value, |x| x >= 0.0 && x.is_finite(), &is_valid, &message, checked)
        }
        OptionValue::Choice(choices) => match ungrouped(item.value(choices.words[0])?) {
            Expr::Path(path) if path.path.get_ident().is_some() => {
                variant(choices, &path.path.segments[0].ident, &format!("`{name}` value"))
            }
            other => {
                let message = format!("expected one of: {}", choices.words.join(", "));
                Err(Error::new_spanned(other, message))
            }
        },
        OptionValue::Layouts(choices) => {
            let words: Vec<Ident> = match (&item.arguments, &item.value) {
                (None, None) => {
                    choices.words.iter().map(|word| Ident::new(word, name.span())).collect()
                }
                _ => item.list(choices.words[0])?,
            };
            distinct(&words)?;
            let variants = words.iter().map(|word| variant(choices, word, "layout"));
            let variants = variants.collect::<Result<Vec<_>>>()?;
            Ok(quote!(&[#(#variants),*]))
        }
        OptionValue::InputNames => {
            let names = item.input_names()?;
            Ok(quote!(::tensor_parity::__private::names([#(#names),*])))
        }
        OptionValue::Stress => stress::expand(item),
        OptionValue::Passes => {
            let switches: Vec<RawOption> = item.list("fma = false")?;
            distinct(switches.iter().map(|switch| &switch.name))?;
            let pair = |switch: &RawOption| {
                let pass = PASSES[suggest::find(&switch.name, "pass", PASSES)?];
                let is_on = switch.switch()?;
                Ok(quote!((#pass, #is_on),))
            };
            let pairs = switches.iter().map(pair).collect::<Result<TokenStream>>()?;
            Ok(quote!(&[#pairs]))
        }
        OptionValue::Tests => unreachable!("the attribute takes these out"),
    }
}

/// An expression for `value` as an `f64`, with `message` as the error if it is invalid. A literal
/// is checked now by `accepts`. Anything else is checked by the generated condition `is_valid`.
fn number(
    value: &Expr,
    accepts: impl Fn(f64) -> bool,
    is_valid: &TokenStream,
    message: &str,
    checked: CheckTime,
) -> Result<TokenStream> {
    let number = quote!((#value) as f64);
    match literal(value) {
        Some(literal) if accepts(literal) => Ok(quote!(#literal)),
        Some(_) => Err(Error::new_spanned(value, message)),
        None => {
            let block = quote_spanned!(value.span()=> { let value = #number; ::core::assert!(#is_valid, #message); value });
            Ok(match checked {
                CheckTime::AtCompileTime => quote!({ const VALUE: f64 = #block; VALUE }),
                CheckTime::AtRunTime => block,
            })
        }
    }
}

/// The value of a literal, or `None` for any other expression. A literal that is not a number gives
/// NaN, which every numeric option rejects.
fn literal(value: &Expr) -> Option<f64> {
    match ungrouped(value) {
        Expr::Unary(syn::ExprUnary { op: UnOp::Neg(_), expr, .. }) => literal(expr).map(|x| -x),
        Expr::Lit(syn::ExprLit { lit: Lit::Int(x), .. }) => x.base10_parse().ok(),
        Expr::Lit(syn::ExprLit { lit: Lit::Float(x), .. }) => x.base10_parse().ok(),
        Expr::Lit(_) => Some(f64::NAN),
        Expr::Path(path) if path.path.segments.last()?.ident == "NAN" => Some(f64::NAN),
        _ => None,
    }
}

/// The path of the runtime's enum variant for a word such as `must_match`.
fn variant(choices: &EnumWords, word: &Ident, what: &str) -> Result<TokenStream> {
    let name = table::variant(choices.words[suggest::find(word, what, choices.words)?]);
    let name = Ident::new(&name, word.span());
    let enumeration = format_ident!("{}", choices.enumeration);
    Ok(quote!(::tensor_parity::__private::#enumeration::#name))
}

/// The dtypes that a test can run in.
pub const DTYPES: &[&str] = &["f16", "bf16", "f32", "f64"];

/// The runtime's `DType` for one of [`DTYPES`].
pub fn dtype(name: &Ident) -> TokenStream {
    let variant = Ident::new(&name.to_string().to_uppercase(), name.span());
    quote!(::tensor_parity::DType::#variant)
}
