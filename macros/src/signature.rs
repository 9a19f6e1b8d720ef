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

fn is_ours(attribute: &Attribute) -> bool {
    attribute.path().is_ident("values") || attribute.path().is_ident("dim")
}

/// Removes `#[values]` and `#[dim]` from the parameters, since the compiler does not know them.
pub fn strip(signature: &mut Signature) {
    for input in &mut signature.inputs {
        if let FnArg::Typed(parameter) = input {
            parameter.attrs.retain(|attribute| !is_ours(attribute));
        }
    }
}

/// Rejects a function that is async, unsafe, generic or a method. `what` names it in the error.
pub fn require_plain(signature: &Signature, what: &str) -> Result<()> {
    let refuse = |tokens: &dyn quote::ToTokens, reason: &str| {
        Err(Error::new_spanned(tokens, format!("{what} cannot {reason}")))
    };
    let generic = signature
        .generics
        .params
        .iter()
        .find(|parameter| !matches!(parameter, syn::GenericParam::Lifetime(_)));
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
    let graph = match inputs.next() {
        Some(graph)
            if matches!(*graph.ty, Type::Reference(_) | Type::Group(_))
                && !graph.attrs.iter().any(is_ours) =>
        {
            graph
        }
        Some(other) => {
            return Err(Error::new_spanned(
                &other.ty,
                "a graph function's first parameter is `g: &Graph`",
            ));
        }
        None => {
            return Err(Error::new(
                signature.paren_token.span.join(),
                "a graph function's first parameter is `g: &Graph`",
            ));
        }
    };
    let ReturnType::Type(_, returned) = &signature.output else {
        return Err(Error::new(
            signature.ident.span(),
            "a graph function returns an `Expr`, a tuple or `Vec` of them, or a `Result` of those",
        ));
    };
    Ok((&graph.ty, inputs.map(parameter).collect::<Result<_>>()?, returned))
}

fn parameter(parameter: &PatType) -> Result<GraphParameter> {
    let Pat::Ident(pattern) = &*parameter.pat else {
        return Err(Error::new_spanned(
            &parameter.pat,
            "this parameter needs a plain name, which its tests are named after",
        ));
    };
    let name = pattern.ident.unraw().to_string().trim_start_matches('_').to_owned();
    let attribute =
        match parameter.attrs.iter().filter(|attribute| is_ours(attribute)).collect::<Vec<_>>()[..]
        {
            [attribute] => attribute,
            [] => {
                return Err(Error::new_spanned(
                    pattern,
                    format!("give `{name}` its values with `#[values(1, 33)]` or `#[dim(1..=64)]`"),
                ));
            }
            [_, second, ..] => {
                return Err(Error::new_spanned(
                    second,
                    "a parameter takes one `#[values]` or one `#[dim]`",
                ));
            }
        };
    let source = if attribute.path().is_ident("dim") {
        match attribute.parse_args()? {
            Expr::Range(range) if range.start.is_none() || range.end.is_none() => {
                return Err(Error::new_spanned(
                    range,
                    "the range needs both ends, as in `1..=4097`",
                ));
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
            return Err(Error::new_spanned(
                value,
                format!("two values would both name their tests `{module}`"),
            ));
        }
        named.push((module, value));
    }
    if named.is_empty() {
        Err(Error::new_spanned(attribute, "give at least one value"))
    } else {
        Ok(named)
    }
}
