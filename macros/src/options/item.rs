//! Parses the syntax of options, without regard to what each one means.

use proc_macro2::TokenStream;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, Lit, Result, Token};

/// An option as written: `name`, `name = value`, `name(arguments)` or `name(arguments) = value`.
///
/// The methods that take an `example` of the right syntax show it in their error if the option is
/// written in another way.
pub struct RawOption {
    pub name: Ident,
    pub arguments: Option<TokenStream>,
    pub value: Option<Expr>,
}

impl Parse for RawOption {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        Ok(Self {
            name: input.call(Ident::parse_any)?,
            arguments: parenthesized(input)?,
            value: input.parse::<Option<Token![=]>>()?.map(|_| input.parse()).transpose()?,
        })
    }
}

/// Parses a parenthesised group if one comes next, and returns its contents.
pub fn parenthesized(input: ParseStream<'_>) -> Result<Option<TokenStream>> {
    if !input.peek(syn::token::Paren) {
        return Ok(None);
    }
    let inside;
    syn::parenthesized!(inside in input);
    inside.parse().map(Some)
}

/// Parses a comma-separated list.
pub fn list<T: Parse>(tokens: TokenStream) -> Result<Vec<T>> {
    Ok(Punctuated::<T, Token![,]>::parse_terminated.parse2(tokens)?.into_iter().collect())
}

/// Fails if a name occurs twice, and points at the second occurrence.
pub fn distinct<'a>(names: impl IntoIterator<Item = &'a Ident>) -> Result<()> {
    let names: Vec<&Ident> = names.into_iter().collect();
    match (0..names.len()).find(|&at| names[..at].contains(&names[at])) {
        Some(at) => Err(Error::new(names[at].span(), format!("`{}` is given twice", names[at]))),
        None => Ok(()),
    }
}

impl RawOption {
    /// Parses the list in `name(a, b)`.
    pub fn list<T: Parse>(&self, example: &str) -> Result<Vec<T>> {
        match (&self.arguments, &self.value) {
            (Some(arguments), None) => list(arguments.clone()),
            _ => Err(self.syntax_error(&format!("({example})"))),
        }
    }

    /// Parses the list in `name(a, b)`, which must not be empty.
    pub fn nonempty_list<T: Parse>(&self, example: &str) -> Result<Vec<T>> {
        let list = self.list(example)?;
        if list.is_empty() { Err(self.syntax_error(&format!("({example})"))) } else { Ok(list) }
    }

    /// Parses `name(a, b)` as names of graph inputs, each an identifier or a string literal.
    pub fn input_names(&self) -> Result<Vec<String>> {
        self.nonempty_list("x, y")?.iter().map(input_name).collect()
    }

    /// The value in `name = value`.
    pub fn value(&self, example: &str) -> Result<&Expr> {
        let value = self.value.as_ref().filter(|_| self.arguments.is_none());
        value.ok_or_else(|| self.syntax_error(&format!(" = {example}")))
    }

    fn syntax_error(&self, rest: &str) -> Error {
        Error::new(self.name.span(), format!("write it as `{}{rest}`", self.name))
    }

    /// Parses an on/off option: `name` or `name = true` is on, and `name = false` is off.
    pub fn switch(&self) -> Result<bool> {
        match (&self.arguments, self.value.as_ref().map(ungrouped)) {
            (None, None) => Ok(true),
            (None, Some(Expr::Lit(syn::ExprLit { lit: Lit::Bool(value), .. }))) => Ok(value.value),
            _ => Err(self.syntax_error(&format!("` or `{} = false", self.name))),
        }
    }
}

/// Strips the invisible group that `macro_rules!` puts around an expression.
pub fn ungrouped(value: &Expr) -> &Expr {
    if let Expr::Group(group) = value { ungrouped(&group.expr) } else { value }
}

fn input_name(name: &Expr) -> Result<String> {
    match ungrouped(name) {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) => Ok(text.value()),
        Expr::Path(path) => path.path.require_ident().map(|ident| ident.unraw().to_string()),
        other => Err(Error::new_spanned(other, "expected the name of an input")),
    }
}
