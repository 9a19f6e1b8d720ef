//! Generates the runtime's option types and the options' documentation from the table in `table`.

use super::table::{
    self, ENUMS, EnumWords, OPTIONS, OptionScope, OptionSpec, OptionValue, RuleKind,
};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

/// Generates the struct `Options`, the enums for options' values, and a builder method of `Rule`
/// for each option that `rule!` accepts.
pub fn declarations() -> TokenStream {
    let stored = || OPTIONS.iter().filter_map(|option| Some((option, value_type(&option.form)?)));
    let fields: Vec<_> = stored().map(|(option, _)| format_ident!("{}", option.name)).collect();
    let (docs, types): (Vec<_>, Vec<_>) = stored().map(|(option, ty)| (option.meaning, ty)).unzip();
    let methods = stored().filter(|(option, _)| option.scope <= OptionScope::Rule).map(method);
    let enums = ENUMS.iter().map(enumeration);
    let [explicit, budget] = [RuleKind::Explicit, RuleKind::Budget].map(first_given);
    let conflict = table::conflict("{}", "{}");
    quote! {
        /// The options given in one place, such as an attribute or a `tolerance!`.
        #[derive(Clone, Debug)]
        pub struct Options {
            /// The source line where the options were written.
            pub place: SourceLine,
            #(#[doc = #docs] pub #fields: Option<#types>,)*
        }

        impl Options {
            /// An empty set of options at this source line.
            pub fn at(file: &'static str, line: u32) -> Self {
                Self { place: SourceLine { file, line }, #(#fields: None,)* }
            }

            /// The name of an option to which `self` and `other` give different values.
            pub(crate) fn disagreement(&self, other: &Self) -> Option<&'static str> {
                #(if self.#fields.as_ref().zip(other.#fields.as_ref()).is_some_and(|(a, b)| a != b) {
                    return Some(stringify!(#fields));
                })*
                None
            }

            /// True if one of the options selects the rounding budget.
            pub(crate) fn selects_budget(&self) -> bool {
                #budget.is_some()
            }

            /// An error message if the options select both the budget and an explicit rule.
            pub(crate) fn conflict(&self) -> Option<String> {
                Some(format!(#conflict, #budget?, #explicit?))
            }
        }

        impl Rule {
            #(#methods)*
        }

        #(#enums)*
    }
}

/// The Rust type of an option's value, or `None` if the option does not reach the runtime.
fn value_type(form: &OptionValue) -> Option<TokenStream> {
    let name = |choices: &EnumWords| format_ident!("{}", choices.enumeration);
    Some(match form {
        OptionValue::Switch | OptionValue::Budget => quote!(bool),
        OptionValue::Count(_) => quote!(u64),
        OptionValue::Tolerance => quote!(f64),
        OptionValue::Choice(choices) => quote::ToTokens::into_token_stream(name(choices)),
        OptionValue::Layouts(choices) => {
            let name = name(choices);
            quote!(&'static [#name])
        }
        OptionValue::InputNames => quote!(Vec<String>),
        OptionValue::Passes => quote!(&'static [(&'static str, bool)]),
        OptionValue::Stress => quote!(StressChoice),
        OptionValue::Tests => return None,
    })
}

/// Generates an `Option<&str>` expression: the name of the first option that is set in `self` and
/// selects `rule`, which is an explicit tolerance or the rounding budget.
fn first_given(rule: RuleKind) -> TokenStream {
    let options = OPTIONS.iter().filter(|option| option.selects == rule);
    let fields = options.map(|option| format_ident!("{}", option.name));
    quote!(None #(.or(self.#fields.map(|_| stringify!(#fields))))*)
}

/// The builder method of `Rule` that sets one option.
fn method((option, ty): (&OptionSpec, TokenStream)) -> TokenStream {
    let (name, doc) = (format_ident!("{}", option.name), option.meaning);
    let message = option.form.requirement(option.name);
    let (parameter, preparation) = match option.form {
        OptionValue::Budget => (quote!(), quote!(let value = true;)),
        OptionValue::Tolerance => {
            (quote!(value: f64), quote!(assert!(value >= 0.0 && value.is_finite(), #message);))
        }
        OptionValue::InputNames => (
            quote!(inputs: impl IntoIterator<Item: Into<String>>),
            quote!(let value = names(inputs); assert!(!value.is_empty(), #message);),
        ),
        _ => (quote!(value: #ty), quote!()),
    };
    quote! {
        #[doc = #doc]
        #[must_use]
        #[track_caller]
        pub fn #name(self, #parameter) -> Self {
            #preparation
            self.with(|options| options.#name = Some(value))
        }
    }
}

fn enumeration(EnumWords { enumeration, words }: &EnumWords) -> TokenStream {
    let name = format_ident!("{enumeration}");
    let variants: Vec<_> =
        words.iter().map(|word| format_ident!("{}", table::variant(word))).collect();
    let docs = words.iter().map(|word| format!("`{word}`"));
    quote! {
        /// The values that one option accepts.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum #name {
            #(#[doc = #docs] #variants,)*
        }

        #[allow(dead_code, reason = "only some are listed")]
        impl #name {
            #[doc(hidden)]
            pub const ALL: &[Self] = &[#(Self::#variants),*];

            #[doc(hidden)]
            pub fn word(self) -> &'static str {
                match self {
                    #(Self::#variants => #words,)*
                }
            }
        }

        impl std::fmt::Display for #name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.word())
            }
        }
    }
}

/// The options' documentation: a Markdown table for each group of options that can be written in
/// the same places.
pub fn markdown() -> String {
    let scopes = [
        (
            OptionScope::Attribute,
            "The first options work only in the attribute, and decide which tests are generated.",
        ),
        (
            OptionScope::Test,
            "The next options work in the attribute, and on one variant, kernel or backend, as in\n\
             `variants(eager, fused_cpu(ulp = 0, should_fail = rounding))`.",
        ),
        (
            OptionScope::Rule,
            "The next options work in all of those places, in `tolerance!` and `rule!`, and as methods of `Rule`. A flag is turned off\n\
             again with `= false`.",
        ),
        (
            OptionScope::Assertion,
            "The last options work everywhere, including `assert_parity!`. In an attribute or `tolerance!`, numbers must be constants.",
        ),
    ];
    let row = |option: &OptionSpec| format!("| {} | {} |\n", option.usage, option.meaning);
    let table = |(scope, introduction): (OptionScope, &str)| {
        let rows: String = OPTIONS.iter().filter(|option| option.scope == scope).map(row).collect();
        format!("{introduction}\n\n| Option | Meaning |\n|---|---|\n{rows}")
    };
    scopes.map(table).join("\n")
}
