//! The expansion of `#[parity_check]`, which keeps the function and registers it with `inventory`
//! as a check for the tests in its module and below.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, FnArg, ItemFn, Result, ReturnType};

pub fn parity_check(options: TokenStream, item: TokenStream) -> TokenStream {
    let registration = register(options, item.clone()).unwrap_or_else(Error::into_compile_error);
    quote!(#item #registration)
}

fn register(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    const FORM: &str = "a check is a `fn(run: &Run) -> Result<(), String>`";
    if !options.is_empty() {
        return Err(Error::new_spanned(options, "`#[parity_check]` takes no options"));
    }
    let signature = syn::parse2::<ItemFn>(item)?.sig;
    crate::signature::require_plain(&signature, "a check")?;
    let name = &signature.ident;
    let (Some(FnArg::Typed(parameter)), 1) = (signature.inputs.first(), signature.inputs.len())
    else {
        return Err(Error::new(signature.paren_token.span.join(), FORM));
    };
    let ReturnType::Type(_, returned) = &signature.output else {
        return Err(Error::new(name.span(), FORM));
    };
    // These spans make a type error point at the user's parameter type or return type.
    let at = |tokens: &dyn Spanned| Span::mixed_site().located_at(tokens.span());
    let (run, label) = (syn::Ident::new("run", at(&parameter.ty)), name.to_string());
    let call = quote_spanned!(at(returned)=> ::tensor_parity::__private::CheckResult::into_result(#name(#run)));
    let place = quote_spanned!(name.span()=> ::core::file!(), ::core::line!());
    Ok(quote! {
        ::tensor_parity::__private::inventory::submit! {
            ::tensor_parity::__private::Check::user(#label, ::core::module_path!(), #place, |#run| #call)
        }
    })
}
