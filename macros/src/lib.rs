//! The procedural macros of `tensor-parity`. Depend on that crate, which re-exports and documents
//! them.

mod check;
mod expand;
mod naming;
mod options;
mod rule;
mod signature;
mod suggest;
mod target;
mod test_plan;

use proc_macro::TokenStream;

#[allow(missing_docs, reason = "documented where tensor-parity exports it")]
#[proc_macro_attribute]
pub fn parity_test(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::parity_test(options.into(), item.into()).into()
}

#[allow(missing_docs, reason = "documented where tensor-parity exports it")]
#[proc_macro_attribute]
pub fn parity_check(options: TokenStream, item: TokenStream) -> TokenStream {
    check::parity_check(options.into(), item.into()).into()
}

#[allow(missing_docs, reason = "documented where tensor-parity exports it")]
#[proc_macro]
pub fn tolerance(input: TokenStream) -> TokenStream {
    rule::tolerance(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

#[allow(missing_docs, reason = "documented where tensor-parity exports it")]
#[proc_macro]
pub fn rule(input: TokenStream) -> TokenStream {
    rule::rule(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

#[allow(missing_docs, reason = "documented where tensor-parity exports it")]
#[proc_macro]
pub fn assert_parity(input: TokenStream) -> TokenStream {
    rule::assert_parity(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Generates the runtime's `Options` struct, its enums and the methods of `Rule` from the table of
/// options.
#[proc_macro]
pub fn declare_options(_: TokenStream) -> TokenStream {
    options::declarations().into()
}

/// Expands to a string literal with the documentation of all options, as Markdown tables.
#[proc_macro]
pub fn options_table(_: TokenStream) -> TokenStream {
    quote::ToTokens::into_token_stream(options::markdown()).into()
}

/// Expands to a string literal with the `cargo test` arguments that rebuild the calling target, for
/// the replay command in a report.
#[proc_macro]
pub fn cargo_arguments(_: TokenStream) -> TokenStream {
    quote::ToTokens::into_token_stream(target::cargo_arguments()).into()
}
