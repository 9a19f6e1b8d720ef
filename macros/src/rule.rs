//! The expansions of `tolerance!`, `rule!` and `assert_parity!`.

use crate::options::{self, CheckTime, DTYPES, OptionScope, RawOption};
use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, Result, Token};

/// Expands `tolerance!`, which registers a module's options with `inventory`: one set for each item
/// such as `f32(..)`, and one for all dtypes from the remaining options.
pub fn tolerance(input: TokenStream) -> Result<TokenStream> {
    let items: Vec<RawOption> = options::list(input)?;
    if items.is_empty() {
        let message = "give a rule, as in `tolerance!(f32(rtol = 1e-5))`";
        return Err(Error::new(Span::call_site(), message));
    }
    let (by_dtype, general): (Vec<_>, Vec<_>) =
        items.into_iter().partition(|item| DTYPES.iter().any(|dtype| item.name == dtype));
    options::distinct(by_dtype.iter().map(|item| &item.name))?;
    let register = |dtype: TokenStream, items: &[RawOption], others, site| {
        let options =
            options::expand(items, OptionScope::Rule, CheckTime::AtCompileTime, others, site)?;
        Ok(quote! {
            ::tensor_parity::__private::inventory::submit! {
                ::tensor_parity::__private::ModuleRule { module: ::core::module_path!(), dtype: #dtype, options: || #options }
            }
        })
    };
    let general =
        register(quote!(::core::option::Option::None), &general, DTYPES, Span::call_site());
    let by_dtype = by_dtype.iter().map(|item| {
        let dtype = options::dtype(&item.name);
        let dtype = quote!(::core::option::Option::Some(#dtype));
        register(dtype, &item.list("ulp = 2")?, &[], item.name.span())
    });
    by_dtype.chain([general]).collect()
}

pub fn rule(input: TokenStream) -> Result<TokenStream> {
    rule_in_module(&options::list(input)?, OptionScope::Rule)
}

/// An expression for the `Rule` that has the options `items`, and inherits those of its module.
fn rule_in_module(items: &[RawOption], scope: OptionScope) -> Result<TokenStream> {
    let options = options::expand(items, scope, CheckTime::AtRunTime, &[], Span::call_site())?;
    Ok(quote!(::tensor_parity::__private::rule(::core::module_path!(), #options)))
}

pub fn assert_parity(input: TokenStream) -> Result<TokenStream> {
    let parse = |input: ParseStream<'_>| {
        let (actual, _, expected): (Expr, Token![,], Expr) =
            (input.parse()?, input.parse()?, input.parse()?);
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        Ok((actual, expected, options::list(input.parse()?)?))
    };
    let (actual, expected, items) = parse.parse2(input)?;
    let rule = rule_in_module(&items, OptionScope::Assertion)?;
    Ok(quote!(::tensor_parity::__private::assert_parity(&(#actual), &(#expected), &#rule,)))
}
