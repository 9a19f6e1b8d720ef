//! The part of a file that its kernels may reach.
//!
//! Declarations are chosen by name, which takes too many. Those that then do not compile are given up, in such a
//! way that a kernel which needs one fails to build, and never gets a namesake in its place.

use super::complaints::{self, Complaint, tagged};
use super::declarations::{self, Declaration, Kind};
use super::tokens::{Token, is_in_word};
use std::collections::{HashMap, HashSet};
use std::fmt::Write;

/// A function that exists nowhere. With a declaration's position after it, it is called in place of that one's body.
const LACKING: &str = "parity_lacks_";

/// What errors say when the file and the compiler both define a thing. Giving that up would swap one for the other.
const CLASHES: [&str; 4] = ["redefinition", "ambiguating", "conflicting", "already been"];

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Left,
    Whole,
    /// A function that cannot be linked, or a class that is incomplete.
    Hollow,
}

/// The parts of a declaration, in the order in which an error in one explains those in the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Signature,
    Rest,
    Body,
}
const PARTS: [Part; 3] = [Part::Signature, Part::Rest, Part::Body];

pub(super) struct Slice<'t, 'a> {
    tokens: &'t [Token<'a>],
    declarations: Vec<Declaration<'a>>,
    /// For each token, the innermost declaration that it is in.
    owners: Vec<Option<usize>>,
    fates: Vec<Fate>,
    /// Why each declaration was given up.
    reasons: Vec<Vec<String>>,
}

impl<'t, 'a> Slice<'t, 'a> {
    /// What may be reached from the names in `launches`.
    pub fn new(tokens: &'t [Token<'a>], launches: &[Token<'a>]) -> Self {
        let declarations = declarations::parse(tokens);
        let mut owners = vec![None; tokens.len()];
        for (at, declaration) in declarations.iter().enumerate() {
            owners[declaration.tokens.clone()].fill(Some(at));
        }
        let count = declarations.len();
        let (fates, reasons) = (vec![Fate::Left; count], vec![vec![]; count]);
        let mut slice = Self { tokens, declarations, owners, fates, reasons };
        slice.reach(launches.iter().map(|token| token.text).collect());
        slice
    }

    fn reach(&mut self, launched: HashSet<&'a str>) {
        let mut by_name: HashMap<&str, Vec<usize>> = HashMap::new();
        let mut pending = vec![];
        for (at, declaration) in self.declarations.iter().enumerate() {
            let is_launched = declaration.names.iter().any(|name| launched.contains(name));
            if !self.is_device_code(at) {
                let Token { file, line, .. } = self.tokens[declaration.tokens.start];
                let reason = |name| format!("{file}:{line}: `{name}` is host code here");
                self.reasons[at] = declaration.names.iter().map(reason).collect();
            } else if declaration.class.is_some() || self.says(at, "__global__") && !is_launched {
                continue;
            } else if is_launched || declaration.names.is_empty() {
                pending.push(at);
            } else {
                declaration.names.iter().for_each(|name| by_name.entry(name).or_default().push(at));
            }
        }
        while let Some(at) = pending.pop() {
            if std::mem::replace(&mut self.fates[at], Fate::Whole) == Fate::Whole {
                continue;
            }
            for token in self.declarations[at].tokens.clone() {
                match self.owners[token] {
                    Some(member) if member != at => {
                        let is_start = token == self.declarations[member].tokens.start;
                        pending.extend((is_start && self.is_device_code(member)).then_some(member));
                    }
                    _ => {
                        pending.extend(by_name.remove(self.tokens[token].text).unwrap_or_default())
                    }
                }
            }
        }
    }

    /// Whether a declaration has this word outside its body.
    fn says(&self, at: usize, word: &str) -> bool {
        let Declaration { tokens, body, .. } = &self.declarations[at];
        tokens.clone().any(|at| !body.contains(&at) && self.tokens[at].text == word)
    }

    /// Whether a kernel may use it. `constexpr` functions count, as with nvcc's `--expt-relaxed-constexpr`.
    fn is_device_code(&self, at: usize) -> bool {
        let Declaration { kind, tokens, template, signature, .. } = &self.declarations[at];
        let says_any = |words: &str| words.split(' ').any(|word| self.says(at, word));
        let mut start = self.tokens[tokens.clone()].iter().take(2);
        let is_instantiation = template.is_empty() && start.any(|token| token.text == "template");
        match kind {
            _ if is_instantiation => false,
            Kind::Function => {
                // A macro of an absent header may stand for `__device__`.
                let is_macro =
                    |token: &Token<'_>| token.is_in_capitals() && token.text.contains('_');
                says_any("__device__ __global__ constexpr consteval default delete")
                    || self.tokens[template.end..signature.start].iter().any(is_macro)
            }
            Kind::Class => true,
            Kind::Other => {
                let variables = "const constexpr __device__ __constant__ __managed__ __shared__";
                let types = "typedef using struct class union enum namespace concept";
                (says_any(variables) || says_any(types)) && !self.says(at, "static_assert")
            }
        }
    }

    fn part(&self, at: usize, token: usize) -> Part {
        let Declaration { template, signature, body, .. } = &self.declarations[at];
        match () {
            _ if template.contains(&token) || signature.contains(&token) => Part::Signature,
            _ if body.contains(&token) => Part::Body,
            _ => Part::Rest,
        }
    }

    /// The source. Its line markers name the user's files, each with the tag of a declaration's part.
    pub fn render(&self) -> String {
        let (mut lacking, mut text) = (String::new(), String::new());
        let (mut place, mut line) = (None, 0);
        for (position, token) in self.tokens.iter().enumerate() {
            let owner = self.owners[position].map(|at| (at, self.part(at, position)));
            let stub;
            let spelling = match owner {
                Some((at, _)) if self.is_left(at) => continue,
                Some((at, Part::Body)) if self.fates[at] == Fate::Hollow => {
                    match &self.declarations[at] {
                        Declaration { body, .. } if body.start != position => continue,
                        Declaration { kind: Kind::Class, .. } => ";",
                        _ => {
                            let name = format!("{LACKING}{at}");
                            _ = writeln!(
                                lacking,
                                "extern \"C\" [[noreturn]] __device__ void {name}();"
                            );
                            stub = format!("{{ {name}(); }}");
                            &stub
                        }
                    }
                }
                // g++ would refuse a hollow function that cannot be constant, even if nothing calls it.
                Some((at, _)) if token.text == "constexpr" && self.fates[at] == Fate::Hollow => {
                    continue;
                }
                // All that is left is device code, and NVRTC takes neither word on a lambda.
                _ if token.text == "__host__" => continue,
                Some((_, Part::Body)) if token.text == "__device__" => continue,
                _ => token.text,
            };
            // A directive has its line to itself, also one that `_Pragma` made within another.
            if place != Some((token.file, owner)) || token.line != line || token.is_directive() {
                let tag = |(at, part)| tagged(token.file, at * PARTS.len() + part as usize);
                let file = owner.map_or_else(|| token.file.to_owned(), tag);
                _ = write!(text, "\n#line {} \"{file}\"\n", token.line);
                (place, line) = (Some((token.file, owner)), token.line);
            } else if !token.touches(&self.tokens[position - 1]) {
                text.push(' ');
            }
            text += spelling;
            place = place.filter(|_| !token.is_directive());
        }
        lacking + &text
    }

    fn is_left(&self, at: usize) -> bool {
        let class = self.declarations[at].class;
        self.fates[at] == Fate::Left || class.is_some_and(|class| self.fates[class] != Fate::Whole)
    }

    /// Gives up what a compiler has complained of. If a kernel cannot do without that, it tells why.
    pub fn give_up(&mut self, complaints: &[Complaint<'_>]) -> Result<(), Vec<String>> {
        let (mut blamed, mut fatal, mut mentioned) = (HashMap::new(), vec![], HashSet::new());
        let place = |line: &str| {
            let tag: usize = complaints::tag(line)?.parse().ok()?;
            Some((tag / PARTS.len(), PARTS[tag % PARTS.len()]))
        };
        for complaint @ Complaint { text, origin } in complaints {
            let is_final = text.contains(LACKING)
                || !text.contains("error")
                || CLASHES.iter().any(|clash| text.contains(clash));
            match place(origin) {
                Some((at, part)) if !is_final && !self.says(at, "__global__") => {
                    // An unknown word ahead of a name is reported at the name.
                    let is_ahead = part == Part::Signature
                        && ["expected initializer", "expected a \";\""]
                            .iter()
                            .any(|sign| text.contains(sign));
                    let part = if is_ahead { Part::Rest } else { part };
                    let first = blamed.entry(at).or_insert(part);
                    *first = part.min(*first);
                    self.reasons[at].push(complaint.told());
                }
                _ => {
                    fatal.push(complaint.told());
                    for line in [text, origin].into_iter().filter(|_| !text.contains(LACKING)) {
                        let near = place(line).map(|(at, _)| self.words_near(at, line));
                        mentioned.extend(near.unwrap_or_default());
                    }
                }
            }
        }
        let before = self.fates.clone();
        blamed.into_iter().for_each(|(at, part)| self.give_up_part(at, part));
        match fatal.is_empty() {
            true if self.fates != before => Ok(()),
            true => Err(complaints.iter().map(Complaint::told).collect()),
            false => Err(self.with_reasons(fatal, &mentioned)),
        }
    }

    fn give_up_part(&mut self, at: usize, part: Part) {
        let Declaration { names, class, kind, signature, .. } = &self.declarations[at];
        let has_namesakes_apart = *kind != Kind::Other || signature.len() > 1;
        match part {
            Part::Body if self.fates[at] == Fate::Whole => self.fates[at] = Fate::Hollow,
            // It is for a type that is absent, so nothing that compiles would have chosen it.
            Part::Signature if has_namesakes_apart => self.fates[at] = Fate::Left,
            _ => {
                self.fates[at] = Fate::Left;
                for (other, fate) in self.declarations.iter().zip(&mut self.fates) {
                    if other.class == *class && other.names.iter().any(|name| names.contains(name))
                    {
                        *fate = Fate::Left;
                    }
                }
            }
        }
    }

    /// The words of a declaration on the line that an error is about.
    fn words_near(&self, at: usize, error: &str) -> Vec<&'a str> {
        let is_on_line = |token: &&Token<'_>| {
            [format!(">:{}:", token.line), format!(">({})", token.line)]
                .iter()
                .any(|line| error.contains(line))
        };
        self.tokens[self.declarations[at].tokens.clone()]
            .iter()
            .filter(is_on_line)
            .map(|token| token.text)
            .collect()
    }

    /// The errors, and after them why each thing that they name, or that is `mentioned` there, was given up.
    fn with_reasons(&self, mut errors: Vec<String>, mentioned: &HashSet<&str>) -> Vec<String> {
        let mut unsaid: Vec<usize> = (0..self.declarations.len()).collect();
        let mut next = 0;
        while let Some(error) = errors.get(next).cloned() {
            // Compilers put names in quotes, apart from their own words.
            let quoted = error.split(['\'', '"', '`', '‘', '’']).skip(1).step_by(2);
            let words: HashSet<&str> =
                quoted.flat_map(|part| part.split(|c| !is_in_word(c))).collect();
            let is_named = |at: &mut usize| {
                words.contains(&*format!("{LACKING}{at}"))
                    || self.declarations[*at]
                        .names
                        .iter()
                        .any(|name| words.contains(name) || mentioned.contains(name))
            };
            errors.extend(unsaid.extract_if(.., is_named).flat_map(|at| self.reasons[at].clone()));
            next += 1;
        }
        errors.retain(|error| !error.contains(LACKING));
        errors
    }
}
