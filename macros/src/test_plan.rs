//! Parses the options of `#[parity_test]` into the list of tests to generate.

use crate::options::{self, CheckTime, DTYPES, OptionScope, RawOption};
use crate::suggest;
use proc_macro2::{Span, TokenStream};
use quote::format_ident;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, Path, Result};

const BUILT_IN: &[&str] = &["eager", "fused_cpu", "fused_gpu", "fused_gpu_emulated"];

pub struct TestPlan {
    /// `None` if the option `dtypes` is absent. The tests then use f32, and have no dtype in their
    /// names.
    pub dtypes: Option<Vec<Ident>>,
    /// An `Options` expression for the options that apply to all variants.
    pub options: TokenStream,
    pub variants: Vec<Variant>,
}

/// One implementation to test: a built-in variant, or a user's kernel or backend.
pub struct Variant {
    pub name: Ident,
    pub backend: PlannedBackend,
    pub needs: Requirement,
    /// An `Options` expression for the options of this variant alone.
    pub options: TokenStream,
}

/// What a test runs.
pub enum PlannedBackend {
    /// The built-in variant that has the same name as the test, such as `fused_cpu`.
    BuiltIn,
    Kernel(Path),
    CudaKernel(Path),
    Backend(Expr),
}

/// What a test needs in order to run.
#[derive(Clone, Copy, PartialEq)]
pub enum Requirement {
    Nothing,
    Gpu,
    /// The emulator, for a test that the user asked for. Without the feature `cuda-emulator` the
    /// test is listed as ignored.
    Emulator,
    /// The emulator, for a default test. Without the feature `cuda-emulator` the test does not
    /// exist.
    EmulatorIfPresent,
}

/// An entry of `kernels(..)` or `cuda_kernels(..)`: `path` or `path(options)`.
struct KernelOption(Path, Option<TokenStream>);

impl Parse for KernelOption {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        Ok(Self(input.parse()?, options::parenthesized(input)?))
    }
}

pub fn parse(tokens: TokenStream) -> Result<TestPlan> {
    let items: Vec<RawOption> = options::list(tokens)?;
    options::distinct(items.iter().map(|item| &item.name))?;
    let list_names = options::names_in(OptionScope::Attribute);
    let (lists, shared): (Vec<_>, Vec<_>) =
        items.into_iter().partition(|item| list_names.iter().any(|name| item.name == name));
    let (scope, checked) = (OptionScope::Test, CheckTime::AtCompileTime);
    let options = options::expand(&shared, scope, checked, &list_names, Span::call_site())?;
    let find = |name: &str| lists.iter().find(|item| item.name == name);

    let mut variants = built_in(find("variants"))?;
    let kernels = |option| find(option).map_or(Ok(vec![]), |item| item.list("my_kernel"));
    for KernelOption(path, options) in kernels("kernels")? {
        let (name, backend) = (last_name(&path), PlannedBackend::Kernel(path));
        variants.push(variant(name, backend, Requirement::Nothing, options)?);
    }
    for KernelOption(path, options) in kernels("cuda_kernels")? {
        let name = last_name(&path);
        let emulated = format_ident!("{name}_emulated");
        for (name, needs) in [(name, Requirement::Gpu), (emulated, Requirement::Emulator)] {
            let backend = PlannedBackend::CudaKernel(path.clone());
            variants.push(variant(name, backend, needs, options.clone())?);
        }
    }
    let backends = find("backends").map_or(Ok(vec![]), |item| item.list("name = MyBackend::new()"));
    for RawOption { name, arguments, value } in backends? {
        let missing =
            || Error::new(name.span(), format!("write it as `{name} = MyBackend::new()`"));
        let backend = PlannedBackend::Backend(value.ok_or_else(missing)?);
        variants.push(variant(name, backend, Requirement::Nothing, arguments)?);
    }
    options::distinct(variants.iter().map(|variant| &variant.name)).map_err(|error| {
        Error::new(error.span(), "another test of this function has the same name")
    })?;
    if let (true, Some(item)) = (variants.is_empty(), find("variants")) {
        let message = "nothing is left to test: name a variant, a kernel or a backend";
        return Err(Error::new(item.name.span(), message));
    }
    Ok(TestPlan { dtypes: find("dtypes").map(dtypes).transpose()?, options, variants })
}

fn last_name(path: &Path) -> Ident {
    path.segments.last().expect("a path has a segment").ident.clone()
}

fn dtypes(item: &RawOption) -> Result<Vec<Ident>> {
    let dtypes: Vec<Ident> = item.list("f32, bf16")?;
    dtypes.iter().try_for_each(|dtype| suggest::find(dtype, "dtype", DTYPES).map(drop))?;
    options::distinct(&dtypes)?;
    if dtypes.is_empty() {
        return Err(Error::new(item.name.span(), "name at least one dtype"));
    }
    Ok(dtypes)
}

/// The built-in variants that the option `variants` lists, or all of them if it is absent.
fn built_in(listed: Option<&RawOption>) -> Result<Vec<Variant>> {
    let bare =
        |name: &str| RawOption { name: format_ident!("{name}"), arguments: None, value: None };
    let items = match listed {
        Some(item) => item.list("eager, fused_cpu")?,
        None => BUILT_IN.iter().copied().map(bare).collect(),
    };
    let built_in = |RawOption { name, arguments, value }| {
        if let Some(value) = value {
            let message = "a built-in variant takes no value; `backends` takes your own";
            return Err(Error::new_spanned(value, message));
        }
        let needs = match BUILT_IN[suggest::find(&name, "variant", BUILT_IN)?] {
            "fused_gpu" => Requirement::Gpu,
            "fused_gpu_emulated" if listed.is_some() => Requirement::Emulator,
            "fused_gpu_emulated" => Requirement::EmulatorIfPresent,
            _ => Requirement::Nothing,
        };
        variant(name, PlannedBackend::BuiltIn, needs, arguments)
    };
    items.into_iter().map(built_in).collect()
}

fn variant(
    name: Ident,
    backend: PlannedBackend,
    needs: Requirement,
    options: Option<TokenStream>,
) -> Result<Variant> {
    let items: Vec<RawOption> = options::list(options.unwrap_or_default())?;
    let is_fused = matches!(backend, PlannedBackend::BuiltIn) && name != "eager";
    if let Some(fusion) = items.iter().find(|item| item.name == "fusion" && !is_fused) {
        let message =
            format!("`{name}` is not fused by tensor-parity, so it has no passes to switch");
        return Err(Error::new(fusion.name.span(), message));
    }
    let options =
        options::expand(&items, OptionScope::Test, CheckTime::AtCompileTime, &[], name.span())?;
    Ok(Variant { name, backend, needs, options })
}
