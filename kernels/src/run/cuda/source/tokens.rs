//! C++ text as tokens that know where they come from.

use std::ops::Range;

/// A word, a literal, an operator, or a whole directive.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub text: &'a str,
    /// Where it starts in the text.
    pub offset: usize,
    /// The file's name, escaped as in a string literal.
    pub file: &'a str,
    pub line: usize,
    pub is_in_system_header: bool,
}

impl Token<'_> {
    pub fn is_name(&self) -> bool {
        self.text.starts_with(|c: char| is_in_word(c) && !c.is_ascii_digit())
            && !self.text.ends_with('"')
    }

    /// Whether it is named as macros are.
    pub fn is_in_capitals(&self) -> bool {
        self.is_name() && !self.text.contains(char::is_lowercase)
    }

    pub fn is_directive(&self) -> bool {
        self.text.starts_with('#')
    }

    /// Whether nothing stands between it and the token before.
    pub fn touches(&self, before: &Self) -> bool {
        before.span().end == self.offset
    }

    pub fn span(&self) -> Range<usize> {
        self.offset..self.offset + self.text.len()
    }
}

/// The tokens of a text. Comments are left out, and the preprocessor's line markers are followed.
pub(crate) fn tokenize(text: &str) -> Vec<Token<'_>> {
    let mut next = Token { text: "", offset: 0, file: "", line: 1, is_in_system_header: false };
    let mut tokens = vec![];
    while next.offset < text.len() {
        let rest = &text[next.offset..];
        next.text = &rest[..length(rest).unwrap_or(rest.len())];
        if let Some((line, file, flags)) = line_marker(next.text) {
            // The marker's own line is about to be counted.
            (next.line, next.file) = (line.wrapping_sub(1), file);
            next.is_in_system_header = flags.contains('3');
        } else if !is_blank(next.text) {
            tokens.push(next);
        }
        next.line = next.line.wrapping_add(next.text.matches('\n').count());
        next.offset += next.text.len();
    }
    tokens
}

/// The position after the bracket that closes the one at `open`, or the end if none does.
pub(crate) fn after_group(tokens: &[Token<'_>], open: usize) -> usize {
    let mut depth = 0;
    for (at, token) in tokens.iter().enumerate().skip(open) {
        match token.text {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth -= 1,
            _ => {}
        }
        if depth <= 0 {
            return at + 1;
        }
    }
    tokens.len()
}

/// The position after the `>` that closes a template's arguments, if those start at `open`.
pub(crate) fn after_angles(tokens: &[Token<'_>], open: usize) -> Option<usize> {
    // Only types tell a comparison from a bracket. People put spaces on both sides of the former.
    let opens = |at: usize| {
        let [before, token, after] = tokens.get(at.checked_sub(1)?..at + 2)? else { return None };
        let is_tight = token.touches(before) || after.touches(token) || after.line != token.line;
        (token.text == "<" && (before.text == "template" || before.is_name() && is_tight))
            .then_some(())
    };
    opens(open)?;
    let (mut depth, mut at) = (0, open);
    loop {
        match tokens.get(at)?.text {
            ";" | ")" | "}" => return None,
            ">" if depth == 1 => return Some(at + 1),
            ">" => depth -= 1,
            _ if opens(at).is_some() => depth += 1,
            _ => {}
        }
        at = after_group(tokens, at);
    }
}

/// The position of the round bracket that the last token closes.
pub(crate) fn last_brackets(tokens: &[Token<'_>]) -> Option<usize> {
    let is_closed = tokens.last()?.text == ")";
    (0..tokens.len())
        .find(|&at| is_closed && tokens[at].text == "(" && after_group(tokens, at) == tokens.len())
}

/// The parts between the separators that are in no bracket.
pub(crate) fn split<'t, 'a>(tokens: &'t [Token<'a>], separator: &str) -> Vec<&'t [Token<'a>]> {
    let (mut parts, mut start, mut at) = (vec![], 0, 0);
    while at < tokens.len() {
        if tokens[at].text == separator {
            parts.push(&tokens[start..at]);
            start = at + 1;
        }
        at = after_angles(tokens, at).unwrap_or_else(|| after_group(tokens, at));
    }
    parts.extend((start < tokens.len()).then(|| &tokens[start..]));
    parts
}

/// The tokens as one line.
pub(crate) fn spelled(tokens: &[Token<'_>]) -> String {
    let mut text = String::new();
    for (at, token) in tokens.iter().enumerate() {
        if at > 0 && !token.touches(&tokens[at - 1]) {
            text.push(' ');
        }
        text += token.text;
    }
    text
}

/// The length of the token, comment or space that starts `text`, unless it runs to the end.
fn length(text: &str) -> Option<usize> {
    const PAIRS: [&str; 7] = ["::", "->", "<=", ">=", "==", "!=", "<<"];
    let through = |end: &str| Some(text.find(end)? + end.len());
    match text.chars().next()? {
        '#' => text.find('\n'),
        '/' if text.starts_with("//") => text.find('\n'),
        '/' if text.starts_with("/*") => through("*/"),
        quote @ ('"' | '\'') => {
            let mut is_escaped = false;
            let is_end = |c: char| {
                let is_end = c == '\n' || c == quote && !is_escaped;
                is_escaped = c == '\\' && !is_escaped;
                is_end
            };
            Some(text[1..].find(is_end)? + 2)
        }
        '0'..='9' => text.find(|c| !is_in_word(c) && c != '\'' && c != '.'),
        first if is_in_word(first) => {
            let (word, rest) = text.split_at(text.find(|c| !is_in_word(c))?);
            match rest.strip_prefix('"').filter(|_| matches!(word, "R" | "LR" | "u8R")) {
                Some(raw) => through(&format!("){}\"", raw.split_once('(')?.0)),
                None => Some(word.len()),
            }
        }
        first if first.is_whitespace() => text.find(|c: char| !c.is_whitespace()),
        _ if PAIRS.iter().any(|pair| text.starts_with(pair)) => Some(2),
        first => Some(first.len_utf8()),
    }
}

pub(crate) fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

fn is_blank(text: &str) -> bool {
    text.starts_with(char::is_whitespace) || text.starts_with("//") || text.starts_with("/*")
}

/// The line, the file and the flags of `# 12 "file" 3` or `#line 12 "file"`.
fn line_marker(text: &str) -> Option<(usize, &str, &str)> {
    let (line, rest) =
        text.strip_prefix("# ").or(text.strip_prefix("#line "))?.split_once(" \"")?;
    let (file, flags) = rest.rsplit_once('"')?;
    Some((line.parse().ok()?, file, flags))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literals_and_comments_hide_what_is_in_them() {
        let text = r#"f("a\";", '"', 1'000, R"x(")")x") /* ; */ // ;"#;
        let texts: Vec<_> = tokenize(text).iter().map(|token| token.text).collect();
        let literals = [r#""a\";""#, r#"'"'"#, "1'000", r#"R"x(")")x""#];
        assert_eq!(texts.join(" "), format!("f ( {} )", literals.join(" , ")));
    }

    #[test]
    fn line_markers_are_followed() {
        let tokens = tokenize("a\n# 7 \"x.h\" 1 3\n\nb\n#line 2 \"y.cu\"\nc");
        let places: Vec<_> = tokens
            .iter()
            .map(|token| (token.file, token.line, token.is_in_system_header))
            .collect();
        assert_eq!(places, [("", 1, false), ("x.h", 8, true), ("y.cu", 2, false)]);
    }

    #[test]
    fn commas_in_a_template_and_a_comparison_are_told_apart() {
        let tokens = tokenize("A<B<1, 2>, N < 3> a, int b = x < y, f(c, d)");
        let parts: Vec<_> = split(&tokens, ",").into_iter().map(spelled).collect();
        assert_eq!(parts, ["A<B<1, 2>, N < 3> a", "int b = x < y", "f(c, d)"]);
    }
}
