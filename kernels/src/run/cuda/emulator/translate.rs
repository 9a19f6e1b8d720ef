//! The changes that make preprocessed CUDA source C++, where a macro cannot. Every token keeps its file and line.

use super::ptx;
use crate::run::cuda::source::complaints::tagged;
use crate::run::cuda::source::tokens::{self, Token, after_group};
use std::collections::HashSet;
use std::ops::Range;

/// How the runner knows a variable in shared memory.
const SHARED: &str = "static __attribute__((used, aligned(parity::SHARED_ALIGNMENT)))";

pub(super) fn translate(text: &str) -> String {
    let tokens = tokens::tokenize(text);
    let mut edits = Edits { tokens: &tokens, list: vec![], dynamic_arrays: HashSet::new() };
    // The position of the brace that opens each scope around the token.
    let mut scopes = vec![];
    for (at, token) in tokens.iter().enumerate() {
        match token.text {
            "{" => scopes.push(at),
            "}" => _ = scopes.pop(),
            "__shared__" => edits.shared(at, scopes.last().copied()),
            "__launch_bounds__" => edits.launch_bounds(at),
            "asm" | "__asm" | "__asm__" if !token.is_in_system_header => edits.assembly(at),
            "else" if !token.is_in_system_header => edits.other_branch(at),
            _ => {}
        }
    }
    edits.apply(text)
}

struct Edits<'t, 'a> {
    tokens: &'t [Token<'a>],
    /// Ranges of tokens, with what replaces each.
    list: Vec<(Range<usize>, String)>,
    /// The `extern __shared__` arrays that each scope has declared.
    dynamic_arrays: HashSet<(Option<usize>, &'a str)>,
}

impl Edits<'_, '_> {
    fn replace(&mut self, at: usize, text: impl Into<String>) {
        self.list.push((at..at + 1, text.into()));
    }

    /// The position of the next of these tokens that is in no bracket.
    fn next_of(&self, mut at: usize, wanted: &[&str]) -> Option<usize> {
        while !wanted.contains(&self.tokens.get(at)?.text) {
            at = after_group(self.tokens, at);
        }
        Some(at)
    }

    /// `__shared__ T x[4]` becomes a static variable, and `extern __shared__ T x[]` a reference to the runner's array.
    fn shared(&mut self, keyword: usize, scope: Option<usize>) {
        let is_border =
            |token: &Token<'_>| matches!(token.text, ";" | "{" | "}") || token.is_directive();
        let start = self.tokens[..keyword].iter().rposition(is_border).map_or(0, |at| at + 1);
        let Some(end) = self.next_of(keyword, &[";", "{"]) else { return };
        let is_dynamic = self.tokens[start..end].iter().any(|token| token.text == "extern");
        let mut edits =
            vec![(keyword..keyword + 1, if is_dynamic { "static" } else { SHARED }.into())];
        for at in start..end {
            let [token, next] = [at, at + 1].map(|at| self.tokens[at].text);
            match token {
                "static" | "extern" => edits.push((at..at + 1, String::new())),
                // It may not stand among the other words, and `SHARED` asks for more.
                "alignas" => edits.push((at..after_group(self.tokens, at + 1), String::new())),
                name if is_dynamic && next == "[" && self.tokens[at + 2].text == "]" => {
                    if !self.dynamic_arrays.insert((scope, name)) {
                        return self.list.push((start..end, String::new()));
                    }
                    let last = self.next_of(at, &[",", ";"]).unwrap_or(end);
                    edits.push((at..at + 1, format!("(&{name})")));
                    edits.push((
                        last..last + 1,
                        format!("= parity::DynamicShared(){}", self.tokens[last].text),
                    ));
                }
                _ => {}
            }
        }
        self.list.extend(edits);
    }

    /// The bounds become a check at the start of the kernel.
    fn launch_bounds(&mut self, at: usize) {
        let end = after_group(self.tokens, at + 1);
        self.list.push((at..end, String::new()));
        if let Some(body) = self.next_of(end, &["{", ";"]).filter(|&at| self.tokens[at].text == "{")
        {
            let bounds = tokens::spelled(&self.tokens[at + 1..end]);
            self.replace(body, format!("{{ parity::launch_bounds{bounds};"));
        }
    }

    fn assembly(&mut self, at: usize) {
        let Some(open) = self.next_of(at, &["(", ";"]) else { return };
        let end = after_group(self.tokens, open);
        if let Some(inside) = self.tokens.get(open + 1..end - 1) {
            self.list.push((at..end, ptx::statement(inside, at)));
        }
    }

    /// The runner tells barriers apart by their files and lines, so each branch on a line gets a file name of its own.
    fn other_branch(&mut self, at: usize) {
        let Token { file, line, .. } = self.tokens[at];
        let on_line = self.tokens[..at].iter().rev().take_while(|token| token.line == line);
        let branches = on_line.filter(|token| token.text == "if").count();
        if branches > 0 {
            self.replace(
                at,
                format!("else\n# {line} \"{}\"\n", tagged(file, format!("branch {branches}"))),
            );
        }
    }

    fn apply(mut self, text: &str) -> String {
        self.list.sort_by_key(|(range, _)| range.start);
        let (mut out, mut done) = (String::new(), 0);
        for (range, replacement) in &self.list {
            let (first, last) = (self.tokens[range.start], self.tokens[range.end - 1]);
            let Some(before) = text.get(done..first.offset) else { continue };
            out.extend([before, " ", replacement, " "]);
            done = last.span().end;
            if text[first.offset..done].contains('\n') {
                out += &format!("\n# {} \"{}\"\n", last.line, last.file);
            }
        }
        out + &text[done..]
    }
}

#[cfg(test)]
mod tests {
    use super::{SHARED, tokens, translate};

    #[track_caller]
    fn assert_becomes(source: &str, expected: &str) {
        let words =
            |text| tokens::tokenize(text).iter().map(|token| token.text).collect::<Vec<_>>();
        assert_eq!(words(&translate(source)), words(expected));
    }

    #[test]
    fn dynamic_shared_memory_becomes_one_reference_in_a_scope() {
        assert_becomes(
            "{ extern __shared__ float tile[][33]; extern __shared__ float tile[][33]; }",
            "{ static float (&tile)[][33] = parity::DynamicShared(); ; }",
        );
    }

    #[test]
    fn static_shared_memory_is_static_once() {
        assert_becomes(
            "static int n; static __shared__ alignas(16) T x[4];",
            &format!("static int n; {SHARED} T x[4];"),
        );
    }

    #[test]
    fn strings_stay() {
        let source = "puts(\"\\\" static __shared__\");";
        assert_eq!(translate(source), source);
    }

    #[test]
    fn what_follows_a_statement_of_several_lines_keeps_its_line() {
        let translated = translate("# 1 \"a.cu\"\nasm(\"mov.b32 %0, 1;\"\n: \"=r\"(x));\nnext");
        let last = *tokens::tokenize(&translated).last().unwrap();
        assert_eq!((last.text, last.file, last.line), ("next", "a.cu", 3));
    }
}
