//! The options that all the macros share, and their translation to the runtime's `Options`.

use crate::suggest;
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, Lit, Result, Token, UnOp};

/// `name`, `name = value` or `name(arguments)`, not yet understood.
pub struct Item {
    pub name: Ident,
    pub arguments: Option<TokenStream>,
    pub value: Option<Expr>,
}

impl Parse for Item {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        Ok(Self {
            name: input.call(Ident::parse_any)?,
            arguments: parenthesized(input)?,
            value: input.parse::<Option<Token![=]>>()?.map(|_| input.parse()).transpose()?,
        })
    }
}

/// What is in the parentheses that come next, if any do.
pub fn parenthesized(input: ParseStream<'_>) -> Result<Option<TokenStream>> {
    if !input.peek(syn::token::Paren) {
        return Ok(None);
    }
    let inside;
    syn::parenthesized!(inside in input);
    inside.parse().map(Some)
}

/// Things with commas between them.
pub fn list<T: Parse>(tokens: TokenStream) -> Result<Vec<T>> {
    Ok(Punctuated::<T, Token![,]>::parse_terminated.parse2(tokens)?.into_iter().collect())
}

/// Fails on the second of two equal names.
pub fn distinct<'a>(names: impl IntoIterator<Item = &'a Ident>) -> Result<()> {
    let names: Vec<&Ident> = names.into_iter().collect();
    match (0..names.len()).find(|&at| names[..at].contains(&names[at])) {
        Some(at) => Err(Error::new(names[at].span(), format!("`{}` is given twice", names[at]))),
        None => Ok(()),
    }
}

impl Item {
    /// The list in its parentheses.
    pub fn list<T: Parse>(&self, example: &str) -> Result<Vec<T>> {
        match (&self.arguments, &self.value) {
            (Some(arguments), None) => list(arguments.clone()),
            _ => Err(self.misspelt(&format!("({example})"))),
        }
    }

    /// The same, if it is not empty.
    pub fn filled_list<T: Parse>(&self, example: &str) -> Result<Vec<T>> {
        let list = self.list(example)?;
        if list.is_empty() { Err(self.misspelt(&format!("({example})"))) } else { Ok(list) }
    }

    /// The list in its parentheses, as names of inputs.
    pub fn input_names(&self) -> Result<Vec<String>> {
        self.filled_list("x, y")?.iter().map(input_name).collect()
    }

    fn value(&self, example: &str) -> Result<&Expr> {
        self.value
            .as_ref()
            .filter(|_| self.arguments.is_none())
            .ok_or_else(|| self.misspelt(&format!(" = {example}")))
    }

    fn misspelt(&self, rest: &str) -> Error {
        Error::new(self.name.span(), format!("write it as `{}{rest}`", self.name))
    }

    /// Its truth as a switch, which is on when it stands alone.
    pub fn switch(&self) -> Result<bool> {
        match (&self.arguments, self.value.as_ref().map(ungrouped)) {
            (None, None) => Ok(true),
            (None, Some(Expr::Lit(syn::ExprLit { lit: Lit::Bool(value), .. }))) => Ok(value.value),
            _ => Err(self.misspelt(&format!("` or `{} = false", self.name))),
        }
    }
}

/// Where options stand. Each place takes all the options of those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Scope {
    /// `assert_parity!`, which has no graph.
    Assertion,
    /// `tolerance!` and `rule!`.
    Rule,
    /// `#[parity_test]`, and one variant in it.
    Test,
}

enum Form {
    Switch,
    /// A whole number, with its least value.
    Count(u64),
    Tolerance,
    /// A variant of this runtime enum.
    Choice(&'static str, &'static [&'static str]),
    /// A list of such variants.
    Choices(&'static str, &'static [&'static str]),
    InputNames,
    Passes,
    Stress,
}

const VERDICTS: &[&str] = &[
    "rounding",
    "wrong",
    "nonfinite",
    "overflow",
    "batch",
    "unrepeatable",
    "memory",
    "check",
    "inconclusive",
];
const PASSES: &[&str] = &[
    "elementwise",
    "reduction",
    "addmm",
    "horizontal",
    "fma",
    "drop_casts",
    "one_pass_variance",
    "tf32",
];

const OPTIONS: &[(&str, Scope, Form)] = &[
    ("ulp", Scope::Assertion, Form::Count(0)),
    ("rtol", Scope::Assertion, Form::Tolerance),
    ("atol", Scope::Assertion, Form::Tolerance),
    (
        "nonfinite",
        Scope::Assertion,
        Form::Choice("NonFinite", &["must_match", "no_new_nan", "forbid", "ignore"]),
    ),
    ("signed_zero", Scope::Assertion, Form::Switch),
    ("flush_subnormals", Scope::Assertion, Form::Switch),
    ("allow_inconclusive", Scope::Assertion, Form::Switch),
    ("reference", Scope::Rule, Form::Choice("Reference", &["eager", "exact"])),
    ("budget", Scope::Rule, Form::Switch),
    ("rounding", Scope::Rule, Form::Choice("Rounding", &["per_op", "once"])),
    ("accumulate", Scope::Rule, Form::Choice("Accumulate", &["f16", "bf16", "f32"])),
    ("matmul", Scope::Rule, Form::Choice("Matmul", &["tf32", "f32"])),
    ("fast_math", Scope::Rule, Form::Switch),
    ("nondeterministic", Scope::Rule, Form::Switch),
    ("batch_invariant", Scope::Rule, Form::InputNames),
    ("batch_size_invariant", Scope::Rule, Form::InputNames),
    ("seed", Scope::Test, Form::Count(0)),
    ("seeds", Scope::Test, Form::Count(1)),
    ("stress", Scope::Test, Form::Stress),
    ("layouts", Scope::Test, Form::Choices("Layout", &["transposed", "sliced", "broadcast"])),
    ("fusion", Scope::Test, Form::Passes),
    ("should_fail", Scope::Test, Form::Choice("Verdict", VERDICTS)),
];

const EXPLICIT: &[&str] = &["ulp", "rtol", "atol", "reference"];
const BUDGET: &[&str] = &["budget", "rounding", "accumulate", "matmul"];

/// When a number is checked.
#[derive(Clone, Copy, PartialEq)]
pub enum Checked {
    /// It must be a constant.
    AtCompileTime,
    /// Only a literal is checked here.
    AtRunTime,
}

/// An expression of type `Options`. `others` are the names that the caller has taken out already.
pub fn expand(
    items: &[Item],
    scope: Scope,
    checked: Checked,
    others: &[&str],
    site: Span,
) -> Result<TokenStream> {
    distinct(items.iter().map(|item| &item.name))?;
    let first_of = |names: &[&str]| {
        items.iter().map(|item| &item.name).find(|name| names.iter().any(|known| *name == known))
    };
    if let (Some(explicit), Some(budget)) = (first_of(EXPLICIT), first_of(BUDGET)) {
        let message = format!(
            "`{budget}` selects the rounding budget, and `{explicit}` belongs to an explicit rule; choose one"
        );
        return Err(Error::new(budget.span(), message));
    }
    let allowed: Vec<_> = OPTIONS.iter().filter(|option| option.1 <= scope).collect();
    let names: Vec<&str> =
        allowed.iter().map(|option| option.0).chain(others.iter().copied()).collect();
    let field = |item: &Item| {
        let name = &item.name;
        let is_for_elsewhere = OPTIONS
            .iter()
            .map(|option| &option.0)
            .chain(crate::test_plan::OPTIONS)
            .any(|known| name == known);
        if is_for_elsewhere && !allowed.iter().any(|option| name == option.0) {
            return Err(Error::new(
                name.span(),
                format!("`{name}` cannot be set here; it is an option of `#[parity_test]`"),
            ));
        }
        let (_, _, form) = allowed[suggest::find(name, "option", &names)?];
        let value = value(item, form, checked)?;
        Ok(quote!(#name: ::core::option::Option::Some(#value),))
    };
    let fields = items.iter().map(field).collect::<Result<TokenStream>>()?;
    let site = first_of(EXPLICIT)
        .or(first_of(BUDGET))
        .or(items.first().map(|item| &item.name))
        .map_or(site, Ident::span);
    let place = quote_spanned!(site=> ::core::file!(), ::core::line!());
    Ok(
        quote!(::tensor_parity::__private::Options { #fields ..::tensor_parity::__private::Options::at(#place) }),
    )
}

fn value(item: &Item, form: &Form, checked: Checked) -> Result<TokenStream> {
    let name = item.name.to_string();
    match *form {
        Form::Switch if name == "budget" && !item.switch()? => {
            Err(Error::new(item.name.span(), "to leave the budget, give `ulp`, `rtol` or `atol`"))
        }
        Form::Switch => item.switch().map(|is_on| quote!(#is_on)),
        Form::Count(least) => {
            let message = format!("`{name}` must be a whole number, {least} or more");
            let value = item.value("2")?;
            let is_valid =
                quote_spanned!(value.span()=> value >= #least as f64 && value % 1.0 == 0.0);
            let number = number(
                value,
                |x| x >= least as f64 && x.fract() == 0.0,
                &is_valid,
                &message,
                checked,
            )?;
            // A large seed would lose bits on its way through `f64`.
            Ok(quote!({ let _ = #number; (#value) as u64 }))
        }
        Form::Tolerance => {
            let message = format!("`{name}` must be a finite number, 0 or more");
            let value = item.value("1e-5")?;
            let is_valid = quote_spanned!(value.span()=> value >= 0.0 && value.is_finite());
            number(value, |x| x >= 0.0 && x.is_finite(), &is_valid, &message, checked)
        }
        Form::Choice(enumeration, choices) => match ungrouped(item.value(choices[0])?) {
            Expr::Path(path) if path.path.get_ident().is_some() => variant(
                enumeration,
                &path.path.segments[0].ident,
                &format!("`{name}` value"),
                choices,
            ),
            other => {
                Err(Error::new_spanned(other, format!("expected one of: {}", choices.join(", "))))
            }
        },
        Form::Choices(enumeration, choices) => {
            let all =
                || choices.iter().map(|choice| Ident::new(choice, item.name.span())).collect();
            let words: Vec<Ident> = if item.arguments.is_none() && item.value.is_none() {
                all()
            } else {
                item.list(choices[0])?
            };
            distinct(&words)?;
            let variants = words
                .iter()
                .map(|word| variant(enumeration, word, "layout", choices))
                .collect::<Result<Vec<_>>>()?;
            Ok(quote!(&[#(#variants),*]))
        }
        Form::InputNames => item.input_names().map(|names| quote!(&[#(#names),*])),
        Form::Stress => crate::stress::expand(item),
        Form::Passes => {
            let switches: Vec<Item> = item.list("fma = false")?;
            distinct(switches.iter().map(|switch| &switch.name))?;
            let pair = |switch: &Item| {
                let (pass, is_on) =
                    (variant("Pass", &switch.name, "pass", PASSES)?, switch.switch()?);
                Ok(quote!((#pass, #is_on),))
            };
            let pairs = switches.iter().map(pair).collect::<Result<TokenStream>>()?;
            Ok(quote!(&[#pairs]))
        }
    }
}

/// An expression for `value` as an `f64`, which fails with `message` unless `is_valid` holds.
fn number(
    value: &Expr,
    accepts: impl Fn(f64) -> bool,
    is_valid: &TokenStream,
    message: &str,
    checked: Checked,
) -> Result<TokenStream> {
    let number = quote!((#value) as f64);
    match literal(value) {
        Some(literal) if accepts(literal) => Ok(quote!(#literal)),
        Some(_) => Err(Error::new_spanned(value, message)),
        None => {
            let block = quote_spanned!(value.span()=> { let value = #number; ::core::assert!(#is_valid, #message); value });
            Ok(if checked == Checked::AtCompileTime {
                quote!({ const VALUE: f64 = #block; VALUE })
            } else {
                block
            })
        }
    }
}

/// The value of a literal. One that is no number counts as NaN.
fn literal(value: &Expr) -> Option<f64> {
    match ungrouped(value) {
        Expr::Unary(syn::ExprUnary { op: UnOp::Neg(_), expr, .. }) => literal(expr).map(|x| -x),
        Expr::Lit(syn::ExprLit { lit: Lit::Int(x), .. }) => x.base10_parse().ok(),
        Expr::Lit(syn::ExprLit { lit: Lit::Float(x), .. }) => x.base10_parse().ok(),
        Expr::Lit(_) => Some(f64::NAN),
        Expr::Path(path) if path.path.segments.last()?.ident == "NAN" => Some(f64::NAN),
        _ => None,
    }
}

/// An expression without the invisible group that `macro_rules!` puts around it.
fn ungrouped(value: &Expr) -> &Expr {
    if let Expr::Group(group) = value { ungrouped(&group.expr) } else { value }
}

fn input_name(name: &Expr) -> Result<String> {
    match ungrouped(name) {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) => Ok(text.value()),
        Expr::Path(path) => path.path.require_ident().map(|ident| ident.unraw().to_string()),
        other => Err(Error::new_spanned(other, "expected the name of an input")),
    }
}

/// The runtime's enum variant for a word such as `must_match`.
fn variant(enumeration: &str, word: &Ident, what: &str, choices: &[&str]) -> Result<TokenStream> {
    let capital = |part: &str| part[..1].to_uppercase() + &part[1..];
    let name: String = match choices[suggest::find(word, what, choices)?] {
        "nonfinite" => "NonFinite".into(),
        choice => choice.split('_').map(capital).collect(),
    };
    let (enumeration, name) = (format_ident!("{enumeration}"), Ident::new(&name, word.span()));
    Ok(quote!(::tensor_parity::__private::#enumeration::#name))
}

/// The dtypes that tests can have.
pub const DTYPES: &[&str] = &["f16", "bf16", "f32", "f64"];

/// The runtime's `DType` for one of [`DTYPES`].
pub fn dtype(name: &Ident) -> TokenStream {
    let variant = Ident::new(&name.to_string().to_uppercase(), name.span());
    quote!(::tensor_parity::DType::#variant)
}
