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
    pub subject: PlannedBackend,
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
    let own_names = options::names_in(OptionScope::Attribute);
    let (own, shared): (Vec<_>, Vec<_>) =
        items.into_iter().partition(|item| own_names.iter().any(|name| item.name == name));
    let options = options::expand(
        &shared,
        OptionScope::Test,
        CheckTime::AtCompileTime,
        &own_names,
        Span::call_site(),
    )?;
    let find = |name: &str| own.iter().find(|item| item.name == name);

    let mut variants = built_in(find("variants"))?;
    for KernelOption(path, options) in
        find("kernels").map_or(Ok(vec![]), |item| item.list("my_kernel"))?
    {
        variants.push(variant(
            last_name(&path),
            PlannedBackend::Kernel(path),
            Requirement::Nothing,
            options,
        )?);
    }
    for KernelOption(path, options) in
        find("cuda_kernels").map_or(Ok(vec![]), |item| item.list("my_kernel"))?
    {
        let name = last_name(&path);
        for (name, needs) in [
            (name.clone(), Requirement::Gpu),
            (format_ident!("{name}_emulated"), Requirement::Emulator),
        ] {
            variants.push(variant(
                name,
                PlannedBackend::CudaKernel(path.clone()),
                needs,
                options.clone(),
            )?);
        }
    }
    for RawOption { name, arguments, value } in
        find("backends").map_or(Ok(vec![]), |item| item.list("name = MyBackend::new()"))?
    {
        let value = value.ok_or_else(|| {
            Error::new(name.span(), format!("write it as `{name} = MyBackend::new()`"))
        })?;
        variants.push(variant(
            name,
            PlannedBackend::Backend(value),
            Requirement::Nothing,
            arguments,
        )?);
    }
    options::distinct(variants.iter().map(|variant| &variant.name)).map_err(|error| {
        Error::new(error.span(), "another test of this function has the same name")
    })?;
    if let (true, Some(item)) = (variants.is_empty(), find("variants")) {
        return Err(Error::new(
            item.name.span(),
            "nothing is left to test: name a variant, a kernel or a backend",
        ));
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
        Err(Error::new(item.name.span(), "name at least one dtype"))
    } else {
        Ok(dtypes)
    }
}

/// The built-in variants that the option `variants` lists, or all of them if it is absent.
fn built_in(listed: Option<&RawOption>) -> Result<Vec<Variant>> {
    let all = || {
        BUILT_IN
            .iter()
            .map(|name| RawOption { name: format_ident!("{name}"), arguments: None, value: None })
            .collect()
    };
    let items: Vec<RawOption> =
        listed.map_or_else(|| Ok(all()), |item| item.list("eager, fused_cpu"))?;
    let built_in = |RawOption { name, arguments, value }| {
        if let Some(value) = value {
            return Err(Error::new_spanned(
                value,
                "a built-in variant takes no value; `backends` takes your own",
            ));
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
    subject: PlannedBackend,
    needs: Requirement,
    options: Option<TokenStream>,
) -> Result<Variant> {
    let items: Vec<RawOption> = options::list(options.unwrap_or_default())?;
    let is_fused = matches!(subject, PlannedBackend::BuiltIn) && name != "eager";
    if let Some(fusion) = items.iter().find(|item| item.name == "fusion" && !is_fused) {
        return Err(Error::new(
            fusion.name.span(),
            format!("`{name}` is not fused by tensor-parity, so it has no passes to switch"),
        ));
    }
    let options =
        options::expand(&items, OptionScope::Test, CheckTime::AtCompileTime, &[], name.span())?;
    Ok(Variant { name, subject, needs, options })
}
