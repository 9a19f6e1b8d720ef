//! Where the declarations of a preprocessed file start and end, and what they declare.
//!
//! Types are not understood, since the headers that define them may be absent. The compiler judges the rest.

use super::tokens::{Token, after_angles, after_group};
use std::ops::Range;

/// What is written as a call, and declares nothing.
const ATTRIBUTES: [&str; 15] = [
    "__align__",
    "__attribute",
    "__attribute__",
    "__builtin_align__",
    "__cluster_dims__",
    "__declspec",
    "__launch_bounds__",
    "__maxnreg__",
    "__typeof__",
    "alignas",
    "decltype",
    "noexcept",
    "requires",
    "static_assert",
    "throw",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Function,
    /// The definition of a named class, and of nothing else.
    Class,
    /// Variables, aliases and enumerations.
    Other,
}

/// A declaration in a namespace, or a function in a class. Its ranges are positions of tokens.
#[derive(Debug)]
pub(super) struct Declaration<'a> {
    pub kind: Kind,
    /// Operators and `using namespace` have none, and so may matter anywhere.
    pub names: Vec<&'a str>,
    pub tokens: Range<usize>,
    /// `template <...>`
    pub template: Range<usize>,
    /// The name with what tells it from its namesakes: a template's arguments, a function's parameters.
    pub signature: Range<usize>,
    /// All that a mere declaration of the function or class would leave out.
    pub body: Range<usize>,
    /// The position of the outermost class that it is in.
    pub class: Option<usize>,
}

/// The declarations in order. A class comes before its functions.
pub(super) fn parse<'a>(tokens: &[Token<'a>]) -> Vec<Declaration<'a>> {
    let mut parser = Parser { tokens, found: vec![] };
    parser.scope(0..tokens.len(), None);
    parser.found
}

struct Parser<'t, 'a> {
    tokens: &'t [Token<'a>],
    found: Vec<Declaration<'a>>,
}

impl<'a> Parser<'_, 'a> {
    fn text(&self, at: usize) -> &'a str {
        self.tokens.get(at).map_or(";", |token| token.text)
    }

    fn scope(&mut self, range: Range<usize>, class: Option<usize>) {
        let mut at = range.start;
        while at < range.end {
            at = self.after_filler(at).unwrap_or_else(|| self.declaration(at, class));
        }
    }

    /// The end of what starts here, if that is no declaration. Namespaces are simply walked into and out of.
    fn after_filler(&self, at: usize) -> Option<usize> {
        match (self.text(at), self.text(at + 1)) {
            (";" | "}", _) | ("inline", "namespace") => Some(at + 1),
            ("public" | "protected" | "private", ":") => Some(at + 2),
            ("extern", "\"C\"" | "\"C++\"") if self.text(at + 2) == "{" => Some(at + 3),
            ("namespace", _) => {
                let end = (at..).find(|&at| matches!(self.text(at), "{" | ";"))?;
                (self.text(end) == "{").then_some(end + 1)
            }
            _ => self.tokens[at].is_directive().then_some(at + 1),
        }
    }

    /// Reads the declaration that starts here, and gives its end.
    fn declaration(&mut self, start: usize, class: Option<usize>) -> usize {
        let mut at = start;
        while self.text(at) == "template"
            && let Some(end) = after_angles(self.tokens, at + 1)
        {
            at = end;
        }
        let mut found = Declaration {
            kind: Kind::Other,
            names: vec![],
            tokens: start..start,
            template: start..at,
            signature: 0..0,
            body: 0..0,
            class,
        };
        let members = self.declarators(&mut found);
        let (end, position) = (found.tokens.end, self.found.len());
        if class.is_none() || found.kind == Kind::Function {
            self.found.push(found);
        }
        if let Some(members) = members {
            self.scope(members, class.or(Some(position)));
        }
        end
    }

    /// Fills in what follows the template's header. Gives the members of a class that is defined there.
    fn declarators(&self, found: &mut Declaration<'a>) -> Option<Range<usize>> {
        let (mut at, mut keyword, mut members) = (found.template.end, "", None);
        while !matches!(self.text(at), ";" | "}") {
            let word = self.text(at);
            let name_end = after_angles(self.tokens, at + 1).unwrap_or(at + 1);
            at = match (word, self.text(name_end)) {
                ("using", "namespace") => self.next_of(at, &[";"]),
                ("operator", _) if !matches!(keyword, "using") => {
                    let parameters = self.next_of(at + 2, &["(", ";"]);
                    self.function(found, at..parameters);
                    return None;
                }
                (_, "(")
                    if ATTRIBUTES.contains(&word)
                        || at > found.tokens.start && self.is_absent_attribute(at) =>
                {
                    after_group(self.tokens, name_end)
                }
                ("struct" | "class" | "union" | "enum" | "typedef" | "using", _) => {
                    keyword = if keyword == "enum" { keyword } else { word };
                    at + 1
                }
                ("=", _) => self.next_of(at, &[",", ";"]),
                (":", _) => self.next_of(at, &["{", ";"]),
                ("(", "*" | "&") => {
                    found.names.push(self.text(at + 2));
                    after_group(self.tokens, at)
                }
                ("{", _) => {
                    let end = after_group(self.tokens, at);
                    if keyword == "enum" {
                        let is_first = |&at: &usize| matches!(self.text(at - 1), "{" | ",");
                        found.names.extend((at..end).filter(is_first).map(|at| self.text(at)));
                    } else if !keyword.is_empty() && members.is_none() {
                        members = Some(at + 1..end - 1);
                    }
                    end
                }
                (_, "(") if matches!(self.text(name_end + 1), "*" | "&") => name_end,
                (_, "(") if self.starts_function(at, name_end, keyword) => {
                    found.names = vec![word];
                    self.function(found, at..name_end);
                    return None;
                }
                (_, "=" | ";" | "," | "[" | "{" | ":" | "(" | "final" | "__attribute__")
                    if self.tokens[at].is_name() && word != "final" =>
                {
                    found.names.push(word);
                    if name_end > at + 1 || found.names.len() == 1 && members.is_none() {
                        found.signature = at..name_end;
                    }
                    name_end
                }
                _ if name_end > at + 1 => name_end,
                _ => after_group(self.tokens, at),
            };
        }
        found.tokens.end = (at + 1).min(self.tokens.len());
        let is_alone = members.as_ref().is_some_and(|members| members.end + 1 == at);
        if is_alone && found.names.len() == 1 && self.text(found.template.end) != "typedef" {
            (found.kind, found.body) = (Kind::Class, found.signature.end..found.tokens.end);
        }
        members
    }

    /// Whether this is a call of a macro that was not expanded, ahead of a type or a name.
    fn is_absent_attribute(&self, at: usize) -> bool {
        let next = self.tokens.get(after_group(self.tokens, at + 1));
        let is_declared = |next: &Token<'_>| {
            next.is_name() && next.text != "const" && !ATTRIBUTES.contains(&next.text)
        };
        self.tokens[at].is_in_capitals()
            && self.text(at + 1) == "("
            && next.is_some_and(is_declared)
    }

    /// Whether the name at `at`, with the bracket at `open`, is that of a function.
    fn starts_function(&self, at: usize, open: usize, keyword: &str) -> bool {
        let first = self.text(open + 1);
        let is_value = first.starts_with(|c: char| c.is_ascii_digit() || "-\"".contains(c));
        self.tokens[at].is_name() && keyword != "typedef" && !is_value
    }

    /// Fills in the rest of a function, whose parameters follow its `name`.
    fn function(&self, found: &mut Declaration<'a>, name: Range<usize>) {
        found.kind = Kind::Function;
        found.signature = name.start..after_group(self.tokens, name.end);
        let after = found.signature.end;
        // A macro of an absent header, called with no semicolon.
        let is_bare = name.start == found.tokens.start && found.class.is_none();
        if is_bare && self.tokens[name.start].is_in_capitals() && self.text(after) != "{" {
            found.tokens.end = after;
            return;
        }
        let body = self.next_of(after, &[";", "{", ":"]);
        let mut at = body;
        // A constructor's initialisers may have braces too.
        while matches!(self.text(at), ":" | ",") {
            at = after_group(self.tokens, self.next_of(at, &["(", "{", ";"]));
            at = self.next_of(at, &[",", "{", ";"]);
        }
        found.tokens.end = after_group(self.tokens, at);
        if self.text(body) != ";" {
            found.body = body..found.tokens.end;
        }
    }

    /// The position of the first of these tokens that is in no bracket. One of them is a semicolon.
    fn next_of(&self, mut at: usize, wanted: &[&str]) -> usize {
        while !wanted.contains(&self.text(at)) {
            at = after_angles(self.tokens, at).unwrap_or_else(|| after_group(self.tokens, at));
        }
        at
    }
}

#[cfg(test)]
mod tests {
    use super::super::tokens::tokenize;
    use super::{Kind, parse};

    /// Each declaration's names, with `()` after a function's and `{}` after a class's.
    fn outline(text: &str) -> String {
        let describe = |found: &super::Declaration<'_>| {
            let suffix = match found.kind {
                Kind::Function => "()",
                Kind::Class => "{}",
                Kind::Other => "",
            };
            found.names.join(",") + suffix
        };
        parse(&tokenize(text)).iter().map(describe).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn declarations_are_found_with_their_names() {
        for (text, names) in [
            (
                "namespace a::b { extern \"C\" { int x = f(1, 2), y[2] = {1, 2}; } } int z{3};",
                "x,y z",
            ),
            (
                "template <int N, bool B = (N > 3)> void __launch_bounds__(N) k(A<N> a) { x; } int y;",
                "k() y",
            ),
            ("template <class T, class = if_t<N < 3>> auto f(T) -> A<T> { } int y;", "f() y"),
            (
                "template <> struct __align__(8) S<int> : B { S() : a{1}, b(2) {} int a; };",
                "S{} S()",
            ),
            ("typedef struct { union { int a; }; } T, *P; typedef void (*F)(int);", "T,P F"),
            (
                "enum class E : int { A = 1, B }; using V = A<1, 2>; namespace n = a::b;",
                "E,A,B V n",
            ),
            ("A operator<(A, A) { } struct S { int operator()(int) const { } };", "() S{} ()"),
            (
                "IGNORE_WARNING(all) float f() { } LIBRARY(a, m) { m.def(); }",
                "IGNORE_WARNING() f() LIBRARY()",
            ),
            ("int main() { k<<<1, 2>>>(); } const float c(1.0f); using a::b;", "main() c b"),
        ] {
            assert_eq!(outline(text), names, "{text}");
        }
    }

    #[test]
    fn a_file_that_is_cut_off_anywhere_is_read_to_its_end() {
        let text = "namespace n { template <class T> struct S : B<T> { S() : a{1} {} \
                    operator int() { } }; enum E { A }; void (*p)(int); using namespace a; }";
        for end in 0..text.len() {
            let tokens = tokenize(&text[..end]);
            assert!(parse(&tokens).iter().all(|found| found.tokens.end <= tokens.len()));
        }
    }
}
