//! The macros of `tensor-parity`, which documents them. Use that crate.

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

/// The runtime's side of the table of options.
#[proc_macro]
pub fn declare_options(_: TokenStream) -> TokenStream {
    options::declarations().into()
}

/// The table of options as a string of Markdown.
#[proc_macro]
pub fn options_table(_: TokenStream) -> TokenStream {
    quote::ToTokens::into_token_stream(options::markdown()).into()
}

/// The arguments that make `cargo test` build the calling target again.
#[proc_macro]
pub fn cargo_arguments(_: TokenStream) -> TokenStream {
    quote::ToTokens::into_token_stream(target::cargo_arguments()).into()
}
