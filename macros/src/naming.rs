//! Test names for the values of `#[values]`.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Expr, Lit};

/// A value as part of an identifier: `33`, `0_5`, `neg_1`, `2_3` for `[2, 3]`, `fast` for `Mode::Fast`.
pub fn of_value(value: &Expr) -> String {
    let mut words = vec![];
    collect(value.to_token_stream(), &mut words);
    let text = words.join(" ").replace('-', " neg ");
    let text: String = text.chars().map(spelt).collect();
    let words: Vec<&str> =
        text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "empty".to_owned() } else { words.join("_") }
}

/// A character in a form that the compiler takes in a name without a warning, which it has for many
/// letters beyond Latin-1.
fn spelt(character: char) -> String {
    match character {
        '\0'..='\x7f' => character.to_string(),
        'À'..='ÿ' if character.is_alphabetic() => character.to_string(),
        _ => format!(" u{:x} ", u32::from(character)),
    }
}

fn collect(tokens: TokenStream, words: &mut Vec<String>) {
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let is_prefix =
            matches!(tokens.peek(), Some(TokenTree::Punct(next)) if next.as_char() == ':');
        match token {
            TokenTree::Group(group) => collect(group.stream(), words),
            TokenTree::Ident(_) if is_prefix => {}
            TokenTree::Ident(ident) => words.push(snake_case(&ident.to_string())),
            TokenTree::Punct(punct) => words.push(punct.to_string()),
            TokenTree::Literal(literal) => words.push(match Lit::new(literal.clone()) {
                Lit::Int(integer) => integer.base10_digits().to_owned(),
                Lit::Float(float) => float.base10_digits().to_owned(),
                Lit::Str(text) => text.value().replace('-', " ").to_lowercase(),
                _ => literal.to_string().to_lowercase(),
            }),
        }
    }
}

fn snake_case(name: &str) -> String {
    let previous = std::iter::once('_').chain(name.chars());
    let letters = previous.zip(name.chars()).flat_map(|(previous, letter)| {
        (previous.is_lowercase() && letter.is_uppercase())
            .then_some('_')
            .into_iter()
            .chain(letter.to_lowercase())
    });
    letters.collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_are_named_as_they_are_written() {
        for (value, name) in [
            ("33", "33"),
            ("4_096usize", "4096"),
            ("0.5", "0_5"),
            ("-1", "neg_1"),
            ("1e-5f64", "1e_neg_5"),
            ("[2, 3]", "2_3"),
            ("&[]", "empty"),
            ("Mode::VeryFast", "very_fast"),
            ("DType::BF16", "bf16"),
            ("f64::NEG_INFINITY", "neg_infinity"),
            ("\"Channels-last\"", "channels_last"),
            ("\"Été\"", "été"),
            ("'é'", "é"),
            ("\"x²→α\"", "x_ub2_u2192_u3b1"),
            ("Some(true)", "some_true"),
        ] {
            assert_eq!(super::of_value(&syn::parse_str(value).unwrap()), name);
        }
    }
}
