//! Finds the headers that C or C++ source may include, so that the cache can track them.
//!
//! The scan ignores `#if` and does not skip comments. It may therefore find too many headers, but
//! never too few.

/// One `#include` or `__has_include`.
#[derive(Debug, PartialEq)]
pub(super) enum IncludeDirective {
    /// `"name"`, which is first looked up in the folder of the including file.
    Quoted(String),
    /// `<name>`
    Angled(String),
    /// `#include MACRO`
    IncludedByMacro,
    /// `__has_include(MACRO)`
    TestedByMacro,
}

/// Every `#include`, `#include_next` and `__has_include` in `text`.
pub(super) fn directives(text: &str) -> Vec<IncludeDirective> {
    let text = text.trim_start_matches('\u{feff}').replace("\\\r\n", "").replace("\\\n", "");
    let directive = |(at, word): (usize, &str)| {
        let (before, after) = (&text[..at], &text[at + word.len()..]);
        let after = skip_blanks(after.strip_prefix("_next").unwrap_or(after));
        if before.ends_with("__has_") {
            let operand = skip_blanks(after.strip_prefix('(')?);
            return Some(header(operand).unwrap_or(IncludeDirective::TestedByMacro));
        }
        opens_directive(before).then(|| header(after).unwrap_or(IncludeDirective::IncludedByMacro))
    };
    text.match_indices("include").filter_map(directive).collect()
}

/// True if a word that follows `text` may be the name of a preprocessor directive.
fn opens_directive(text: &str) -> bool {
    let line = text.rsplit(['\n', '\r']).next().unwrap_or(text).trim_end();
    match line.strip_suffix('#').or(line.strip_suffix("%:")).map(str::trim_end) {
        Some(indent) => indent.is_empty() || indent.ends_with("*/"),
        None => line.ends_with("*/"),
    }
}

/// Skips leading whitespace and block comments.
fn skip_blanks(text: &str) -> &str {
    let text = text.trim_start();
    let comment = text.strip_prefix("/*").and_then(|rest| rest.split_once("*/"));
    comment.map_or(text, |(_, rest)| skip_blanks(rest))
}

/// Parses the `"name"` or `<name>` at the start of `text`.
fn header(text: &str) -> Option<IncludeDirective> {
    let between = |open, close| Some(text.strip_prefix(open)?.split_once(close)?.0.to_owned());
    let quoted = between('"', '"').map(IncludeDirective::Quoted);
    quoted.or_else(|| between('<', '>').map(IncludeDirective::Angled))
}

#[cfg(test)]
mod tests {
    use super::IncludeDirective::*;
    use super::directives;

    #[test]
    fn every_spelling_of_an_include_is_found() {
        for text in [
            "#include \"a.h\"",
            "\u{feff}#include\"a.h\"",
            "int x;\r\n  #  include_next \"a.h\" // why",
            "/* a */ # /* b */ include /* c */ \"a.h\"",
            "#inc\\\nlude \\\n \"a.h\"",
            "#if defined(__has_include) && __has_include ( \"a.h\" )",
        ] {
            assert_eq!(directives(text), [Quoted("a.h".into())], "{text}");
        }
        assert_eq!(
            directives("#include <a/b>\n#include NAME\n#if __has_include(NAME)\n// #include it"),
            [Angled("a/b".into()), IncludedByMacro, TestedByMacro]
        );
    }
}
