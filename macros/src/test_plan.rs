//! Which tests an attribute asks for.

use crate::options::{self, Checked, DTYPES, Item, Scope};
use crate::suggest;
use proc_macro2::{Span, TokenStream};
use quote::format_ident;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, Path, Result};

const BUILT_IN: &[&str] = &["eager", "fused_cpu", "fused_gpu", "fused_gpu_emulated"];

pub struct TestPlan {
    /// `None` leaves that level out of the names.
    pub dtypes: Option<Vec<Ident>>,
    pub options: TokenStream,
    pub variants: Vec<Variant>,
}

pub struct Variant {
    pub name: Ident,
    pub subject: Subject,
    pub needs: Needs,
    pub options: TokenStream,
}

/// What a test runs.
pub enum Subject {
    /// The built-in variant of the test's name.
    BuiltIn,
    Kernel(Path),
    CudaKernel(Path),
    Backend(Expr),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Nothing,
    Gpu,
    /// It was asked for, so without the feature it is listed as ignored.
    Emulator,
    /// It exists only with the feature.
    EmulatorIfPresent,
}

/// `path` or `path(options)`.
struct Kernel(Path, Option<TokenStream>);

impl Parse for Kernel {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        Ok(Self(input.parse()?, options::parenthesized(input)?))
    }
}

pub fn parse(tokens: TokenStream) -> Result<TestPlan> {
    let items: Vec<Item> = options::list(tokens)?;
    options::distinct(items.iter().map(|item| &item.name))?;
    let own_names = options::names_in(Scope::Attribute);
    let (own, shared): (Vec<_>, Vec<_>) =
        items.into_iter().partition(|item| own_names.iter().any(|name| item.name == name));
    let options = options::expand(
        &shared,
        Scope::Test,
        Checked::AtCompileTime,
        &own_names,
        Span::call_site(),
    )?;
    let find = |name: &str| own.iter().find(|item| item.name == name);

    let mut variants = built_in(find("variants"))?;
    for Kernel(path, options) in
        find("kernels").map_or(Ok(vec![]), |item| item.list("my_kernel"))?
    {
        variants.push(variant(last_name(&path), Subject::Kernel(path), Needs::Nothing, options)?);
    }
    for Kernel(path, options) in
        find("cuda_kernels").map_or(Ok(vec![]), |item| item.list("my_kernel"))?
    {
        let name = last_name(&path);
        for (name, needs) in
            [(name.clone(), Needs::Gpu), (format_ident!("{name}_emulated"), Needs::Emulator)]
        {
            variants.push(variant(
                name,
                Subject::CudaKernel(path.clone()),
                needs,
                options.clone(),
            )?);
        }
    }
    for Item { name, arguments, value } in
        find("backends").map_or(Ok(vec![]), |item| item.list("name = MyBackend::new()"))?
    {
        let value = value.ok_or_else(|| {
            Error::new(name.span(), format!("write it as `{name} = MyBackend::new()`"))
        })?;
        variants.push(variant(name, Subject::Backend(value), Needs::Nothing, arguments)?);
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

fn dtypes(item: &Item) -> Result<Vec<Ident>> {
    let dtypes: Vec<Ident> = item.list("f32, bf16")?;
    dtypes.iter().try_for_each(|dtype| suggest::find(dtype, "dtype", DTYPES).map(drop))?;
    options::distinct(&dtypes)?;
    if dtypes.is_empty() {
        Err(Error::new(item.name.span(), "name at least one dtype"))
    } else {
        Ok(dtypes)
    }
}

fn built_in(listed: Option<&Item>) -> Result<Vec<Variant>> {
    let all = || {
        BUILT_IN
            .iter()
            .map(|name| Item { name: format_ident!("{name}"), arguments: None, value: None })
            .collect()
    };
    let items: Vec<Item> =
        listed.map_or_else(|| Ok(all()), |item| item.list("eager, fused_cpu"))?;
    let built_in = |Item { name, arguments, value }| {
        if let Some(value) = value {
            return Err(Error::new_spanned(
                value,
                "a built-in variant takes no value; `backends` takes your own",
            ));
        }
        let needs = match BUILT_IN[suggest::find(&name, "variant", BUILT_IN)?] {
            "fused_gpu" => Needs::Gpu,
            "fused_gpu_emulated" if listed.is_some() => Needs::Emulator,
            "fused_gpu_emulated" => Needs::EmulatorIfPresent,
            _ => Needs::Nothing,
        };
        variant(name, Subject::BuiltIn, needs, arguments)
    };
    items.into_iter().map(built_in).collect()
}

fn variant(
    name: Ident,
    subject: Subject,
    needs: Needs,
    options: Option<TokenStream>,
) -> Result<Variant> {
    let items: Vec<Item> = options::list(options.unwrap_or_default())?;
    let is_fused = matches!(subject, Subject::BuiltIn) && name != "eager";
    if let Some(fusion) = items.iter().find(|item| item.name == "fusion" && !is_fused) {
        return Err(Error::new(
            fusion.name.span(),
            format!("`{name}` is not fused by tensor-parity, so it has no passes to switch"),
        ));
    }
    let options = options::expand(&items, Scope::Test, Checked::AtCompileTime, &[], name.span())?;
    Ok(Variant { name, subject, needs, options })
}
