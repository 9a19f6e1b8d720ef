//! Turns the values in `#[values(..)]` into parts of test names.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Expr, Lit};

/// An identifier fragment for each value: `33`, `0_5`, `neg_1`, `2_3` for `[2, 3]`, and `fast` for
/// `Mode::Fast`.
///
/// Non-ASCII characters are dropped, unless that leaves a name empty or equal to another. Users
/// refer to tests by name, so this scheme must stay stable.
pub fn value_names(values: &[Expr]) -> Vec<String> {
    let ascii: Vec<String> = values.iter().map(|value| name(value, |_| " ".to_owned())).collect();
    let is_unique =
        |word: &str| word != EMPTY && ascii.iter().filter(|other| *other == word).count() == 1;
    let choose = |(value, word): (&Expr, &String)| {
        if is_unique(word) { word.clone() } else { name(value, escaped) }
    };
    values.iter().zip(&ascii).map(choose).collect()
}

const EMPTY: &str = "empty";

/// The identifier fragment for one value. `beyond_ascii` gives the text for a non-ASCII character.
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

/// Keeps a Latin-1 letter, and writes any other character as its code point, such as `u3b1`. The
/// compiler warns about many letters beyond Latin-1 in identifiers.
fn escaped(character: char) -> String {
    match character {
        'À'..='ÿ' if character.is_alphabetic() => character.to_string(),
        _ => format!(" u{:x} ", u32::from(character)),
    }
}

/// Appends the text of each token to `words`, leaving out path prefixes such as `Mode::`.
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
    let mut text = String::new();
    for (previous, letter) in std::iter::once('_').chain(name.chars()).zip(name.chars()) {
        text.extend((previous.is_lowercase() && letter.is_uppercase()).then_some('_'));
        text.extend(letter.to_lowercase());
    }
    text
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
            assert_eq!(super::value_names(&[syn::parse_str(value).unwrap()]), [name]);
        }
    }

    #[test]
    fn values_that_differ_only_beyond_ascii_are_escaped() {
        let values = ["\"α1\"", "\"β1\"", "\"γ2\""].map(|value| syn::parse_str(value).unwrap());
        assert_eq!(super::value_names(&values), ["u3b1_1", "u3b2_1", "2"]);
    }
}
