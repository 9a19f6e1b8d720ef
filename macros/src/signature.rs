//! Parses and checks the signature of a graph function, with its `#[values]` and `#[dim]`
//! parameters.

use crate::{naming, options};
use syn::ext::IdentExt;
use syn::{
    Attribute, Error, Expr, FnArg, Ident, Pat, PatType, Result, ReturnType, Signature, Type,
};

/// A parameter of a graph function after `g: &Graph`.
pub struct GraphParameter {
    pub name: String,
    pub ty: Type,
    pub source: ParameterValues,
}

pub enum ParameterValues {
    /// `#[values(..)]`: each value, with the name of the module that holds its tests.
    Values(Vec<(Ident, Expr)>),
    /// `#[dim(..)]`: a range of sizes, which one test sweeps at run time.
    Dim(Box<Expr>),
}

fn is_values_or_dim(attribute: &Attribute) -> bool {
    attribute.path().is_ident("values") || attribute.path().is_ident("dim")
}

/// Removes `#[values]` and `#[dim]` from the parameters, since the compiler does not know them.
pub fn strip(signature: &mut Signature) {
    for input in &mut signature.inputs {
        if let FnArg::Typed(parameter) = input {
            parameter.attrs.retain(|attribute| !is_values_or_dim(attribute));
        }
    }
}

/// Rejects a function that is async, unsafe, generic or a method. `what` names it in the error.
pub fn require_plain(signature: &Signature, what: &str) -> Result<()> {
    let refuse = |tokens: &dyn quote::ToTokens, reason: &str| {
        Err(Error::new_spanned(tokens, format!("{what} cannot {reason}")))
    };
    let mut generics = signature.generics.params.iter();
    let generic = generics.find(|parameter| !matches!(parameter, syn::GenericParam::Lifetime(_)));
    match (&signature.asyncness, &signature.unsafety, generic, signature.receiver()) {
        (Some(keyword), ..) => refuse(keyword, "be async"),
        (_, Some(keyword), ..) => refuse(keyword, "be unsafe"),
        (_, _, Some(parameter), _) => refuse(parameter, "be generic"),
        (.., Some(receiver)) => refuse(receiver, "take `self`"),
        _ => Ok(()),
    }
}

/// Returns the type of the `&Graph` parameter, the parameters after it, and the return type.
pub fn parse(signature: &Signature) -> Result<(&Type, Vec<GraphParameter>, &Type)> {
    require_plain(signature, "a graph function")?;
    let mut inputs = signature.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(parameter) => Some(parameter),
        FnArg::Receiver(_) => None,
    });
    const FIRST: &str = "a graph function's first parameter is `g: &Graph`";
    let graph =
        inputs.next().ok_or_else(|| Error::new(signature.paren_token.span.join(), FIRST))?;
    let is_reference = matches!(*graph.ty, Type::Reference(_) | Type::Group(_));
    if !is_reference || graph.attrs.iter().any(is_values_or_dim) {
        return Err(Error::new_spanned(&graph.ty, FIRST));
    }
    let ReturnType::Type(_, returned) = &signature.output else {
        let message =
            "a graph function returns an `Expr`, a tuple or `Vec` of them, or a `Result` of those";
        return Err(Error::new(signature.ident.span(), message));
    };
    Ok((&graph.ty, inputs.map(parameter).collect::<Result<_>>()?, returned))
}

fn parameter(parameter: &PatType) -> Result<GraphParameter> {
    let Pat::Ident(pattern) = &*parameter.pat else {
        let message = "this parameter needs a plain name, which its tests are named after";
        return Err(Error::new_spanned(&parameter.pat, message));
    };
    let name = pattern.ident.unraw().to_string().trim_start_matches('_').to_owned();
    let mut attributes = parameter.attrs.iter().filter(|attribute| is_values_or_dim(attribute));
    let Some(attribute) = attributes.next() else {
        let message =
            format!("give `{name}` its values with `#[values(1, 33)]` or `#[dim(1..=64)]`");
        return Err(Error::new_spanned(pattern, message));
    };
    if let Some(second) = attributes.next() {
        let message = "a parameter takes one `#[values]` or one `#[dim]`";
        return Err(Error::new_spanned(second, message));
    }
    let source = if attribute.path().is_ident("dim") {
        match attribute.parse_args()? {
            Expr::Range(range) if range.start.is_none() || range.end.is_none() => {
                let message = "the range needs both ends, as in `1..=4097`";
                return Err(Error::new_spanned(range, message));
            }
            range => ParameterValues::Dim(Box::new(range)),
        }
    } else {
        ParameterValues::Values(values(&name, attribute)?)
    };
    Ok(GraphParameter { name, ty: (*parameter.ty).clone(), source })
}

fn values(name: &str, attribute: &Attribute) -> Result<Vec<(Ident, Expr)>> {
    let mut named: Vec<(Ident, Expr)> = vec![];
    let values = options::list::<Expr>(attribute.meta.require_list()?.tokens.clone())?;
    for (word, value) in naming::value_names(&values).into_iter().zip(values) {
        let module = quote::format_ident!("{name}_{word}");
        if named.iter().any(|other| other.0 == module) {
            let message = format!("two values would both name their tests `{module}`");
            return Err(Error::new_spanned(value, message));
        }
        named.push((module, value));
    }
    if named.is_empty() {
        return Err(Error::new_spanned(attribute, "give at least one value"));
    }
    Ok(named)
}
