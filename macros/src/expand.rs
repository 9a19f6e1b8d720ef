//! The expansion of `#[parity_test]`: the graph function, a runner function, and a module of tests.
//!
//! Every expression that the user wrote goes into the runner. That is next to the graph function,
//! so names resolve as the user expects. Each `#[test]` only calls the runner with its dtype and
//! the indices of its `#[values]` and its variant.

use crate::signature::{self, GraphParameter, ParameterValues};
use crate::test_plan::{self, PlannedBackend, Requirement, TestPlan, Variant};
use crate::{options, target};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{
    Attribute, Error, GenericArgument, Ident, ItemFn, Path, PathArguments, Result, Type,
    parse_quote,
};

/// Expands the attribute. After an error the function is still emitted, so that its callers cause
/// no further errors.
pub fn parity_test(options: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(function) = syn::parse2::<ItemFn>(item.clone()) else {
        let message = "`#[parity_test]` goes on a function";
        let error = Error::new(Span::call_site(), message).into_compile_error();
        return quote!(#error #item);
    };
    let mut kept = function.clone();
    signature::strip(&mut kept.sig);
    kept.attrs.retain(|attribute| !is_one_of(attribute, &["ignore", "should_panic", "test"]));
    match tests(options, &function) {
        Ok(tests) => quote!(#kept #tests),
        Err(error) => {
            let error = error.into_compile_error();
            quote!(#error #[allow(dead_code)] #kept)
        }
    }
}

fn is_one_of(attribute: &Attribute, names: &[&str]) -> bool {
    names.iter().any(|name| attribute.path().is_ident(name))
}

/// A hygienic identifier, which the user's code cannot name. Errors in it point at `tokens`.
fn local(name: &str, tokens: &dyn Spanned) -> Ident {
    Ident::new(name, hygienic(tokens))
}

/// A hygienic span at the location of `tokens`.
fn hygienic(tokens: &dyn Spanned) -> Span {
    Span::mixed_site().located_at(tokens.span())
}

fn tests(options: TokenStream, function: &ItemFn) -> Result<TokenStream> {
    if let Some(test) = function.attrs.iter().find(|attribute| is_one_of(attribute, &["test"])) {
        return Err(Error::new_spanned(test, "`#[parity_test]` makes the tests; remove `#[test]`"));
    }
    let plan = test_plan::parse(options)?;
    let (graph_type, parameters, returned) = signature::parse(&function.sig)?;
    let name = &function.sig.ident;
    let attributes = |names: &[&str]| -> TokenStream {
        let matching = function.attrs.iter().filter(|attribute| is_one_of(attribute, names));
        matching.map(ToTokens::to_token_stream).collect()
    };
    let tree = TestTree {
        plan: &plan,
        parameters: &parameters,
        runner: format_ident!("__parity_{}", name.unraw(), span = Span::call_site()),
        attributes: attributes(&["ignore", "should_panic"]),
        is_ignored: !attributes(&["ignore"]).is_empty(),
    };
    let (cfg, docs) = (attributes(&["cfg"]), attributes(&["doc"]));
    let runner = tree.runner(name, graph_type, returned);
    let modules = tree.modules();
    Ok(quote! {
        #cfg
        #[allow(dead_code, non_snake_case, unused_variables, clippy::all, clippy::pedantic)]
        #runner

        #cfg
        #docs
        #[cfg(test)]
        #[allow(non_snake_case)]
        mod #name { #modules }
    })
}

/// The tests of one graph function, named `function::dtype::value::variant`.
struct TestTree<'a> {
    plan: &'a TestPlan,
    parameters: &'a [GraphParameter],
    runner: Ident,
    /// The function's `#[ignore]` and `#[should_panic]`, which are copied to each test.
    attributes: TokenStream,
    is_ignored: bool,
}

impl TestTree<'_> {
    /// Generates the function that all tests of one graph function call. Each test passes the
    /// indices of its `#[values]` and of its variant. The function turns those into arguments and a
    /// backend, and passes them to the runtime.
    fn runner(&self, function: &Ident, graph_type: &Type, returned: &Type) -> TokenStream {
        let [test, values, variant, sizes] =
            ["test", "values", "variant", "sizes"].map(|name| local(name, function));
        let graph = local("graph", graph_type);
        let (mut dims, mut levels) = (vec![], 0usize..);
        let argument = |GraphParameter { name, ty, source }: &GraphParameter| match source {
            ParameterValues::Values(named) => {
                let (level, at) = (levels.next(), 0..named.len());
                let value = named.iter().map(|(_, value)| value);
                quote!(match #values[#level] { #(#at => #value,)* _ => ::core::unreachable!() })
            }
            ParameterValues::Dim(range) => {
                let at = dims.len();
                dims.push(quote_spanned!(hygienic(range)=> ::tensor_parity::__private::Dim::new(#name, #range)));
                let sizes = local("sizes", ty);
                quote_spanned!(hygienic(ty)=> #sizes[#at])
            }
        };
        let arguments: Vec<TokenStream> = self.parameters.iter().map(argument).collect();
        let trace = quote_spanned!(hygienic(returned)=>
            ::tensor_parity::__private::graph_outputs::<#returned>(#function(#graph, #(#arguments),*))
        );
        let arms = self.plan.variants.iter().enumerate().map(|(at, variant)| {
            let (factory, options) = (self.factory(variant, &test), &variant.options);
            quote!(#at => (#factory, #options),)
        });
        let (runner, options, cargo) =
            (&self.runner, &self.plan.options, target::cargo_arguments());
        let [subject, own] = ["subject", "own"].map(|name| local(name, function));
        quote! {
            #[track_caller]
            fn #runner(#test: ::tensor_parity::__private::TestId, #values: &[usize], #variant: usize) {
                let (#subject, #own) = match #variant { #(#arms)* _ => ::core::unreachable!() };
                ::tensor_parity::__private::ParityTest::run(::tensor_parity::__private::ParityTest {
                    identity: #test,
                    module: ::core::module_path!(),
                    package: ::core::option_env!("CARGO_PKG_NAME"),
                    cargo: #cargo,
                    options: [#own, #options],
                    dims: &[#(#dims),*],
                    graph: &|#graph, #sizes| #trace,
                    subject: #subject,
                });
            }
        }
    }

    /// An expression for the `BackendFactory` of `variant`. A generic kernel gets one instance for
    /// each dtype, of which `test.dtype` selects one.
    fn factory(&self, variant: &Variant, test: &Ident) -> TokenStream {
        let private = quote!(::tensor_parity::__private);
        let by_dtype = |path: &Path, wrap: &dyn Fn(&Path) -> TokenStream| {
            let default = [format_ident!("f32")];
            let dtypes = self.plan.dtypes.as_deref().unwrap_or(&default);
            let instances: Option<Vec<_>> = dtypes.iter().map(|ty| instance(path, ty)).collect();
            let Some(instances) = instances else { return wrap(path) };
            let dtypes = dtypes.iter().map(options::dtype);
            let instances = instances.iter().map(wrap);
            quote!(match #test.dtype { #(#dtypes => #instances,)* _ => ::core::unreachable!() })
        };
        let is_emulated = variant.needs != Requirement::Gpu;
        match &variant.backend {
            PlannedBackend::BuiltIn => {
                let name = &variant.name;
                quote!(#private::BackendFactory::#name())
            }
            PlannedBackend::Kernel(path) => by_dtype(
                path,
                &|path| quote_spanned!(hygienic(path)=> ::tensor_parity::__private::BackendFactory::kernel(#path)),
            ),
            PlannedBackend::CudaKernel(path) => by_dtype(
                path,
                &|path| quote_spanned!(hygienic(path)=> ::tensor_parity::__private::BackendFactory::cuda_kernel(#path, #is_emulated)),
            ),
            PlannedBackend::CudaBackend(value) => {
                quote_spanned!(hygienic(value)=> ::tensor_parity::__private::BackendFactory::cuda_backend(|| #value, #is_emulated))
            }
            PlannedBackend::Backend(value) => {
                quote_spanned!(hygienic(value)=> ::tensor_parity::__private::BackendFactory::backend(|| #value))
            }
        }
    }

    /// The contents of the module of tests, with a submodule for each dtype if `dtypes` is given.
    fn modules(&self) -> TokenStream {
        let Some(dtypes) = &self.plan.dtypes else {
            return self.level(&options::dtype(&format_ident!("f32")), 1, vec![]);
        };
        let module = |dtype: &Ident| {
            let inside = self.level(&options::dtype(dtype), 2, vec![]);
            let name = format_ident!("{dtype}", span = Span::call_site());
            quote!(mod #name { #inside })
        };
        dtypes.iter().map(module).collect()
    }

    /// The contents of a test module that is nested `depth` levels below the graph function: a
    /// submodule for each value of the next `#[values]` parameter, or the tests if none is left.
    /// `chosen` holds the value index of each earlier parameter.
    fn level(&self, dtype: &TokenStream, depth: usize, chosen: Vec<usize>) -> TokenStream {
        let mut levels = self.parameters.iter().filter_map(|parameter| match &parameter.source {
            ParameterValues::Values(values) => Some(values),
            ParameterValues::Dim(_) => None,
        });
        let Some(values) = levels.nth(chosen.len()) else {
            let variants = 0..self.plan.variants.len();
            return variants.map(|at| self.test(at, dtype, depth, &chosen)).collect();
        };
        let module = |(at, (name, _)): (usize, &(Ident, _))| {
            let inside = self.level(dtype, depth + 1, [&chosen[..], &[at]].concat());
            quote!(mod #name { #inside })
        };
        values.iter().enumerate().map(module).collect()
    }

    /// Generates the `#[test]` function for the kernel, backend or built-in variant at index `at`
    /// of the plan.
    fn test(&self, at: usize, dtype: &TokenStream, depth: usize, chosen: &[usize]) -> TokenStream {
        let Self { runner, attributes, is_ignored, .. } = self;
        let variant = &self.plan.variants[at];
        let (mut name, label) = (variant.name.clone(), variant.name.to_string());
        let up = vec![quote!(super::); depth];
        name.set_span(Span::call_site());
        let test = quote! {
            #[::core::prelude::v1::test]
            #attributes
            fn #name() {
                let identity = ::tensor_parity::__private::TestId {
                    module: ::core::module_path!(),
                    variant: #label,
                    dtype: #dtype,
                    is_ignored: #is_ignored,
                };
                #(#up)* #runner(identity, &[#(#chosen),*], #at)
            }
        };
        // The runtime's features decide whether a GPU or emulator test runs. They are not visible
        // here, so the test goes through a macro of the runtime that is defined according to them.
        match variant.needs {
            Requirement::EmulatorIfPresent => {
                quote!(::tensor_parity::__with_emulator! { if_present #test })
            }
            _ if *is_ignored => test,
            Requirement::Emulator => quote!(::tensor_parity::__with_emulator! { or_ignored #test }),
            Requirement::Gpu => quote!(::tensor_parity::__with_gpu! { #test }),
            Requirement::Nothing => test,
        }
    }
}

/// A generic kernel's path with each `_` or `T` replaced by the Rust type of `dtype`. `None` if the
/// path has no generic arguments.
fn instance(path: &Path, dtype: &Ident) -> Option<Path> {
    let mut path = path.clone();
    let PathArguments::AngleBracketed(generics) = &mut path.segments.last_mut()?.arguments else {
        return None;
    };
    generics.colon2_token = Some(Default::default());
    let is_primitive = dtype == "f32" || dtype == "f64";
    let module =
        if is_primitive { quote!(::core::primitive) } else { quote!(::tensor_parity::half) };
    for argument in &mut generics.args {
        if ["_", "T"].contains(&&*argument.to_token_stream().to_string()) {
            *argument = GenericArgument::Type(parse_quote!(#module::#dtype));
        }
    }
    Some(path)
}
