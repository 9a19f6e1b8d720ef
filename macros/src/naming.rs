//! Test names for the values of `#[values]`.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Expr, Lit};

/// Each value as part of an identifier: `33`, `0_5`, `neg_1`, `2_3` for `[2, 3]`, `fast` for `Mode::Fast`.
///
/// Users keep test names, so characters beyond ASCII stay left out wherever the rest tells the value.
pub fn of_values(values: &[Expr]) -> Vec<String> {
    let plain: Vec<String> = values.iter().map(|value| name(value, |_| " ".to_owned())).collect();
    let is_telling =
        |own: &str| own != EMPTY && plain.iter().filter(|other| *other == own).count() == 1;
    let choose = |(value, own): (&Expr, &String)| {
        if is_telling(own) { own.clone() } else { name(value, spelt) }
    };
    values.iter().zip(&plain).map(choose).collect()
}

const EMPTY: &str = "empty";

fn name(value: &Expr, beyond_ascii: fn(char) -> String) -> String {
    let mut words = vec![];
    collect(value.to_token_stream(), &mut words);
    let text = words.join(" ").replace('-', " neg ");
    let text: String =
        text.chars().map(|c| if c.is_ascii() { c.into() } else { beyond_ascii(c) }).collect();
    let words: Vec<&str> =
        text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { EMPTY.to_owned() } else { words.join("_") }
}

/// A character in a form that the compiler takes in a name without a warning, which it has for many
/// letters beyond Latin-1.
fn spelt(character: char) -> String {
    match character {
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
            ("\"größe\"", "gr_e"),
            ("'é'", "é"),
            ("\"²→α\"", "ub2_u2192_u3b1"),
            ("Some(true)", "some_true"),
        ] {
            assert_eq!(super::of_values(&[syn::parse_str(value).unwrap()]), [name]);
        }
    }

    #[test]
    fn values_that_differ_only_beyond_ascii_are_spelt_out() {
        let values = ["\"α1\"", "\"β1\"", "\"γ2\""].map(|value| syn::parse_str(value).unwrap());
        assert_eq!(super::of_values(&values), ["u3b1_1", "u3b2_1", "2"]);
    }
}
