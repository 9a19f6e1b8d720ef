//! The few changes that make CUDA source C++, where a macro cannot. Line numbers stay as they are.

use std::borrow::Cow;

/// Rewrites the declarations of shared memory.
pub(super) fn translate(source: &str) -> String {
    let tokens = tokenize(source);
    let mut out: Vec<Cow<'_, str>> = tokens.iter().map(|&token| token.into()).collect();
    let code: Vec<usize> = (0..tokens.len()).filter(|&at| !is_blank(tokens[at])).collect();
    for statement in code.split(|&at| matches!(tokens[at], ";" | "{" | "}")) {
        let find = |word: &str| statement.iter().copied().rfind(|&at| tokens[at] == word);
        let Some(shared) = find("__shared__") else { continue };
        // The macro for `__shared__` brings its own `static`.
        if let Some(at) = find("static") {
            out[at] = "".into();
        }
        // `extern __shared__ T name[]` becomes `static T (&name)[] = DynamicShared()`.
        let name = statement.windows(3).find(|run| (tokens[run[1]], tokens[run[2]]) == ("[", "]"));
        if let (Some(keyword), Some(&[name, ..]), Some(&last)) =
            (find("extern"), name, statement.last())
        {
            out[keyword] = "static".into();
            out[shared] = "".into();
            out[name] = format!("(&{})", tokens[name]).into();
            out[last] += " = parity::DynamicShared()";
        }
    }
    out.concat()
}

/// Words, comments, strings and single other characters, which together make up the source.
fn tokenize(mut source: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut tokens = vec![];
    while let Some(first) = source.chars().next() {
        let through =
            |end: &str, from: usize| source[from..].find(end).map(|at| from + at + end.len());
        let len = match first {
            '/' if source.starts_with("//") => source.find('\n'),
            '/' if source.starts_with("/*") => through("*/", 2),
            '"' => through("\"", 1),
            _ if is_word(first) => source.find(|c| !is_word(c)),
            _ => Some(first.len_utf8()),
        };
        let (token, rest) = source.split_at(len.unwrap_or(source.len()));
        tokens.push(token);
        source = rest;
    }
    tokens
}

fn is_blank(token: &str) -> bool {
    token.trim().is_empty() || token.starts_with("//") || token.starts_with("/*")
}

#[cfg(test)]
mod tests {
    use super::translate;

    #[test]
    fn dynamic_shared_memory_becomes_a_reference() {
        assert_eq!(
            translate("{ extern __shared__ float tile[][33]; }"),
            "{ static  float (&tile)[][33] = parity::DynamicShared(); }"
        );
    }

    #[test]
    fn static_shared_memory_loses_only_its_static() {
        assert_eq!(
            translate("static int n; static __shared__ T x[4];"),
            "static int n;  __shared__ T x[4];"
        );
    }

    #[test]
    fn comments_and_strings_stay() {
        let source =
            "// extern __shared__ float a[];\nputs(\"static __shared__\"); /* static __shared__ */";
        assert_eq!(translate(source), source);
    }
}
