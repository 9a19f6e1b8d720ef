//! Inline PTX as C++. Its registers are an array of words, and the runner has its instructions.
//!
//! Nothing is skipped in silence: a statement with an instruction, a modifier or an operand that is not understood
//! becomes a call that fails the build, if a kernel reaches it.

mod instructions;
mod opcode;

use crate::run::cuda::source::tokens::{self, Token};
use opcode::Opcode;

/// The C++ for `asm(inside)`. No other statement of the source has this `number`.
pub(super) fn statement(inside: &[Token<'_>], number: usize) -> String {
    let body = Statement::translate(inside).unwrap_or_else(|what| {
        let is_plain = |c: &char| c.is_ascii_alphanumeric() || " ._:%@!,[]{}+-".contains(*c);
        let what: String = what.chars().filter(is_plain).collect();
        let error = format!("__attribute__((error(\"the emulator lacks the PTX `{what}`\")))");
        format!("extern void parity_ptx_{number}() {error}; parity_ptx_{number}();")
    });
    format!("do {{ {body} }} while (0)")
}

/// What the C++ for a register of the type `.pred` starts with.
const PREDICATE: &str = "/* predicate */";

/// An operand of an instruction, as C++.
enum Operand {
    One(String),
    /// `{a, b}`
    Vector(Vec<String>),
    /// `[a + 16]`
    Address(String),
}

struct Statement {
    /// The name of each register. The first are `%0` and so on, which stand for the C++ operands.
    registers: Vec<String>,
    /// The positions of those that are predicates.
    predicates: Vec<usize>,
    /// How many of them were there when each open brace was met.
    scopes: Vec<usize>,
}

impl Statement {
    /// The C++, or the part that is not understood.
    fn translate(inside: &[Token<'_>]) -> Result<String, String> {
        let code = inside.iter().take_while(|token| token.text.ends_with('"'));
        let (code, rest) = inside.split_at(code.count());
        let (mut before, mut after, mut values) = (String::new(), String::new(), vec![]);
        for (at, (constraint, value)) in operands(rest).into_iter().enumerate() {
            if !constraint.contains(['=', '+']) {
                values.push(format!("parity::word{value}"));
                continue;
            }
            before += &format!("auto &parity_{at} = {value}; ");
            values.push(if constraint.contains('+') {
                format!("parity::word(parity_{at})")
            } else {
                "0".into()
            });
            after += &format!("parity::put(parity_{at}, parity_r[{at}]); ");
        }
        let mut statement = Self {
            registers: (0..values.len()).map(|at| format!("%{at}")).collect(),
            predicates: vec![],
            scopes: vec![],
        };
        let code: String = code.iter().map(|literal| contents(literal.text)).collect();
        let code: Vec<&str> =
            code.lines().map(|line| line.split("//").next().unwrap_or(line)).collect();
        let mut body = String::new();
        for line in code.join(" ").replace("%%", "%").split(';') {
            let line = statement.follow_braces(line);
            body += &statement.line(line).ok_or(line)?;
        }
        let (count, values) = (statement.registers.len() + 1, values.join(", "));
        Ok(format!("{before}parity::Word parity_r[{count}] = {{{values}}}; {body}{after}"))
    }

    /// The line after the braces that open and close scopes ahead of it.
    fn follow_braces<'a>(&mut self, line: &'a str) -> &'a str {
        let rest = line.trim_start_matches(|c: char| c.is_whitespace() || c == '{' || c == '}');
        for brace in line[..line.len() - rest.len()].chars() {
            match brace {
                '{' => self.scopes.push(self.registers.len()),
                '}' => {
                    let start = self.scopes.pop().unwrap_or(self.registers.len());
                    self.registers[start..].fill(String::new());
                }
                _ => {}
            }
        }
        rest.trim_end()
    }

    fn line(&mut self, line: &str) -> Option<String> {
        let (first, rest) = line.split_at(line.find([' ', '\t', '{', '[']).unwrap_or(line.len()));
        if first.is_empty() {
            Some(String::new())
        } else if let Some(predicate) = first.strip_prefix('@') {
            Some(format!(
                "if ({} & 1) {{ {} }} ",
                self.value(predicate)?,
                self.line(rest.trim_start())?
            ))
        } else if first.starts_with(".reg") {
            let names = rest
                .split([',', ' ', '\t'])
                .filter(|word| !word.is_empty() && !word.starts_with('.'));
            let first_new = self.registers.len();
            self.registers.extend(names.map(Into::into));
            self.predicates
                .extend((first_new..self.registers.len()).filter(|_| line.contains(".pred")));
            Some(String::new())
        } else {
            let tokens = tokens::tokenize(rest);
            let operands =
                tokens::split(&tokens, ",").into_iter().map(|operand| self.operand(operand));
            let operands: Vec<Operand> = operands.collect::<Option<_>>()?;
            Some(format!("{{ {} }} ", instructions::translate(Opcode::new(first), &operands)?))
        }
    }

    fn operand(&self, tokens: &[Token<'_>]) -> Option<Operand> {
        let text: String = tokens.iter().map(|token| token.text).collect();
        let values = |list: &str, separator| {
            list.split(separator).map(|one| self.value(one)).collect::<Option<Vec<_>>>()
        };
        Some(if let Some(list) = text.strip_prefix('{') {
            Operand::Vector(values(list.strip_suffix('}')?, ',')?)
        } else if let Some(sum) = text.strip_prefix('[') {
            Operand::Address(values(sum.strip_suffix(']')?, '+')?.join(" + "))
        } else {
            Operand::One(self.value(&text)?)
        })
    }

    fn value(&self, text: &str) -> Option<String> {
        if let Some(at) = self.registers.iter().rposition(|name| name == text && !text.is_empty()) {
            let mark = if self.predicates.contains(&at) { PREDICATE } else { "" };
            return Some(format!("{mark}parity_r[{at}]"));
        }
        Some(match text.split_at_checked(1)? {
            ("!", predicate) => format!("~{}", self.value(predicate)?),
            ("-", digits) => format!("-{}ull", number(digits)?),
            ("%", name) => special_register(name)?,
            _ => format!("{}ull", number(text)?),
        })
    }
}

/// The constraint of each C++ operand, and its expression in brackets.
fn operands<'a>(tokens: &[Token<'a>]) -> Vec<(&'a str, String)> {
    let (mut operands, mut at) = (vec![], 0);
    while at < tokens.len() {
        let end = tokens::after_group(tokens, at);
        if at > 0 && tokens[at].text == "(" {
            operands.push((tokens[at - 1].text, tokens::spelled(&tokens[at..end])));
        }
        at = end;
    }
    operands
}

/// What a string literal stands for, as far as PTX cares.
fn contents(literal: &str) -> String {
    match literal.strip_prefix("R\"").and_then(|raw| raw.split_once('(')?.1.rsplit_once(')')) {
        Some((raw, _)) => raw.into(),
        None => {
            literal.trim_matches('"').replace("\\n", "\n").replace("\\t", " ").replace("\\r", " ")
        }
    }
}

/// The bits of an integer, or of a float that is given as its bits.
fn number(text: &str) -> Option<u64> {
    match text.trim_end_matches('U').split_at_checked(2) {
        Some(("0x" | "0X" | "0f" | "0F" | "0d" | "0D", digits)) => {
            u64::from_str_radix(digits, 16).ok()
        }
        Some(("0b" | "0B", digits)) => u64::from_str_radix(digits, 2).ok(),
        _ => u64::from_str_radix(
            text.trim_end_matches('U'),
            if text.starts_with('0') { 8 } else { 10 },
        )
        .ok(),
    }
}

fn special_register(name: &str) -> Option<String> {
    const VECTORS: [(&str, &str); 4] =
        [("tid", "threadIdx"), ("ntid", "blockDim"), ("ctaid", "blockIdx"), ("nctaid", "gridDim")];
    if let Some((vector, axis @ ("x" | "y" | "z"))) = name.split_once('.') {
        return Some(format!("{}.{axis}", VECTORS.iter().find(|known| known.0 == vector)?.1));
    }
    let value = match name {
        "laneid" => "parity::lane()",
        "lanemask_eq" => "(1u << parity::lane())",
        "lanemask_lt" => "~(~0u << parity::lane())",
        "lanemask_le" => "~(~1u << parity::lane())",
        "lanemask_ge" => "(~0u << parity::lane())",
        "lanemask_gt" => "(~1u << parity::lane())",
        _ => return None,
    };
    Some(value.into())
}
