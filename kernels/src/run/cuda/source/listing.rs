//! The kernels that a source defines.

use super::declarations::{self, Declaration, Kind};
use super::tokens::{self, Token};

/// A `__global__` function with a body.
#[derive(Clone, Debug, PartialEq)]
pub struct Defined {
    /// The file that it is in, which may be a header.
    pub file: String,
    /// The line of its name.
    pub line: usize,
    /// Its name, with its namespaces.
    pub name: String,
    /// Its template's parameters as they are declared, such as `int N = 32`.
    pub parameters: Vec<String>,
    /// Its own parameters in brackets, if another kernel has its name, and otherwise nothing.
    pub overload: String,
}

pub(super) fn kernels(tokens: &[Token<'_>]) -> Vec<Defined> {
    let is_kernel = |found: &Declaration<'_>| {
        let is_defined = found.kind == Kind::Function && !found.names.is_empty();
        let head = || tokens[found.tokens.start..found.signature.start].iter();
        is_defined && !found.body.is_empty() && head().any(|token| token.text == "__global__")
    };
    let describe = |found: Declaration<'_>| {
        let Token { file, line, text, .. } = tokens[found.signature.start];
        let parameters = match &tokens[found.template] {
            [_template, _open, list @ .., _close] => tokens::split(list, ","),
            _ => vec![],
        };
        Defined {
            file: file.into(),
            line,
            name: open_namespaces(&tokens[..found.tokens.start]) + text,
            parameters: parameters.into_iter().map(tokens::spelled).collect(),
            overload: parameter_list(&tokens[found.signature]),
        }
    };
    let mut all: Vec<Defined> =
        declarations::parse(tokens).into_iter().filter(is_kernel).map(describe).collect();
    let names: Vec<String> = all.iter().map(|kernel| kernel.name.clone()).collect();
    for kernel in &mut all {
        if names.iter().filter(|name| **name == kernel.name).count() == 1 {
            kernel.overload.clear();
        }
    }
    all
}

/// The bracket that ends a function's signature, without default values.
fn parameter_list(signature: &[Token<'_>]) -> String {
    let list =
        tokens::last_brackets(signature).map(|open| &signature[open + 1..signature.len() - 1]);
    let declared = |parameter: &[Token<'_>]| {
        tokens::spelled(tokens::split(parameter, "=").first().copied().unwrap_or_default())
    };
    let parameters: Vec<String> =
        tokens::split(list.unwrap_or_default(), ",").into_iter().map(declared).collect();
    format!("({})", parameters.join(", "))
}

/// The named namespaces that are open after these tokens, each followed by `::`.
fn open_namespaces(tokens: &[Token<'_>]) -> String {
    let (mut open, mut name) = (vec![], None);
    for token in tokens {
        match token.text {
            "namespace" => name = Some(String::new()),
            "{" => open.push(name.take().unwrap_or_default()),
            "}" => _ = open.pop(),
            ";" => name = None,
            part => name.iter_mut().for_each(|name| *name += part),
        }
    }
    open.into_iter().filter(|name| !name.is_empty()).map(|name| name + "::").collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn kernels_are_listed_with_their_namespaces_and_parameters() {
        let text = "using namespace x; namespace y { } namespace a::b { namespace { \
                    __global__ void declared(); __device__ void f() { } \
                    template <class T, int N = S<1, 2>::n> __global__ void k(T) { } } } \
                    extern \"C\" { __global__ void plain() { } }";
        let found = super::kernels(&super::tokens::tokenize(text));
        let found = found.iter().map(|kernel| (&*kernel.name, kernel.parameters.join("; ")));
        let expected = [("a::b::k", "class T; int N = S<1, 2>::n".into()), ("plain", "".into())];
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}
