//! The operands of instructions, and constant expressions.

use super::lexer::{Lexer, Token};
use super::{Result, Type};
use crate::numbers::{Format, Rounding};

/// How deeply brackets may be nested. It keeps bad input from overflowing the stack.
pub const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Operand<'a> {
    /// The register at this position in `Body::registers`.
    Register(usize),
    /// A part of a register, such as `%r1.b0` in a video instruction.
    Part(usize, &'a str),
    /// The variable at this position in `Body::variables`.
    Variable(usize),
    /// A variable or function of the module, or a special register with its `.x`, `.y` or `.z`.
    Name(&'a str, Option<&'a str>),
    /// The positions of the instructions that a label, or each label of a list, stands for.
    Labels(Vec<usize>),
    Number(Number),
    /// `_`, for a result that is not wanted.
    Sink,
    /// `!p`
    Not(Box<Self>),
    /// `name + 8`
    Offset(Box<Self>, i64),
    /// `a | b`, the two results of one instruction.
    Both(Box<[Self; 2]>),
    /// `{a, b}`, or `(a, b)` in a call.
    Vector(Vec<Self>),
    /// `[address]`, or `[map, {x, y}]` in a tensor copy.
    Memory(Vec<Self>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i64),
    /// The exact bits of an `f32`, as in `0f3F800000`.
    Single(u32),
    Double(f64),
}

impl Number {
    /// The number's bits as an operand of this type.
    pub fn bits(self, ty: Type) -> u64 {
        match (self, ty) {
            (Self::Integer(value), Type::Predicate) => u64::from(value != 0).wrapping_neg(),
            (Self::Integer(value), Type::F32) => (value as f32).to_bits().into(),
            (Self::Integer(value), Type::F64) => (value as f64).to_bits(),
            (Self::Integer(value), _) => value as u64,
            (Self::Single(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
            (Self::Single(bits), _) => bits.into(),
            (Self::Double(value), _) if ty.bits() == 64 => value.to_bits(),
            (Self::Double(value), Type::Float(format)) => format.encode(value, Rounding::Nearest),
            (Self::Double(value), _) => Format::F32.encode(value, Rounding::Nearest),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let radix = |digits: &str, radix| {
            u64::from_str_radix(digits.strip_suffix('U').unwrap_or(digits), radix).ok()
        };
        Some(match text.as_bytes() {
            [b'0', b'f' | b'F', ..] => Self::Single(radix(&text[2..], 16)?.try_into().ok()?),
            [b'0', b'd' | b'D', ..] => Self::Double(f64::from_bits(radix(&text[2..], 16)?)),
            [b'0', b'x' | b'X', ..] => Self::Integer(radix(&text[2..], 16)? as i64),
            [b'0', b'b' | b'B', ..] => Self::Integer(radix(&text[2..], 2)? as i64),
            _ if text.contains(['.', 'e', 'E']) => Self::Double(text.parse().ok()?),
            [b'0', ..] => Self::Integer(radix(text, 8)? as i64),
            _ => Self::Integer(radix(text, 10)? as i64),
        })
    }
}

impl<'a> Operand<'a> {
    /// Calls `visit` on this operand and on every operand inside it.
    pub fn walk(&self, visit: &mut impl FnMut(&Self)) {
        visit(self);
        match self {
            Self::Not(inner) | Self::Offset(inner, _) => inner.walk(visit),
            Self::Both(parts) => parts.iter().for_each(|part| part.walk(visit)),
            Self::Vector(parts) | Self::Memory(parts) => {
                parts.iter().for_each(|part| part.walk(visit));
            }
            _ => {}
        }
    }

    /// The registers that the operand mentions.
    pub fn registers(&self) -> Vec<usize> {
        let mut found = vec![];
        self.walk(&mut |operand| {
            if let Self::Register(register) | Self::Part(register, _) = operand {
                found.push(*register);
            }
        });
        found
    }
}

impl<'a> Lexer<'a> {
    /// Parses an operand. `resolve` gives the operand that a name and its optional suffix stand for.
    pub fn operand(
        &mut self,
        resolve: &mut impl FnMut(&'a str, Option<&'a str>) -> Operand<'a>,
        depth: usize,
    ) -> Result<Operand<'a>> {
        if depth > MAX_DEPTH {
            return self.error("an operand is nested too deeply");
        }
        let mut inner = |lexer: &mut Self| lexer.operand(resolve, depth + 1);
        if self.eat('{') {
            return Ok(Operand::Vector(self.list('}', inner)?));
        } else if self.eat('[') {
            return Ok(Operand::Memory(self.list(']', inner)?));
        } else if self.eat('!') {
            return Ok(Operand::Not(inner(self)?.into()));
        }
        let named = match self.token {
            Token::Word(name) if name != "WARP_SZ" => {
                self.advance();
                if name == "_" { Operand::Sink } else { resolve(name, self.dotted()) }
            }
            _ => return Ok(Operand::Number(self.constant()?)),
        };
        Ok(match self.token {
            Token::Symbol('+' | '-') => Operand::Offset(named.into(), self.integer()?),
            Token::Symbol('|') => {
                self.advance();
                Operand::Both([named, self.operand(resolve, depth + 1)?].into())
            }
            _ => named,
        })
    }

    /// Parses a constant expression.
    pub fn constant(&mut self) -> Result<Number> {
        self.expression(0, 0)
    }

    pub fn integer(&mut self) -> Result<i64> {
        match self.constant()? {
            Number::Integer(value) => Ok(value),
            _ => self.error("expected an integer, but found a float"),
        }
    }

    /// Parses one number, with no arithmetic, that fits into 32 bits.
    pub fn count(&mut self) -> Result<u32> {
        let Token::Number(text) = self.token else { return self.expected("a number") };
        let Some(Number::Integer(value @ 0..=0xffff_ffff)) = Number::parse(text) else {
            return self.expected("a whole number of 32 bits");
        };
        self.advance();
        Ok(value as u32)
    }

    /// Parses an expression whose operators all have at least the precedence `least`.
    fn expression(&mut self, least: usize, depth: usize) -> Result<Number> {
        const LEVELS: [&str; 6] = ["|", "^", "&", "<>", "+-", "*/"];
        let mut left = self.unary(depth)?;
        while let Token::Symbol(operator) = self.token
            && let Some(level) = LEVELS.iter().position(|level| level.contains(operator))
            && level >= least
        {
            self.advance();
            if "<>".contains(operator) {
                self.expect(operator)?;
            }
            let right = self.expression(level + 1, depth + 1)?;
            let (Number::Integer(a), Number::Integer(b)) = (left, right) else {
                return self.error("the emulator lacks arithmetic on float constants");
            };
            left = Number::Integer(match operator {
                '|' => a | b,
                '^' => a ^ b,
                '&' => a & b,
                '<' => a.wrapping_shl(b as u32),
                '>' => a.wrapping_shr(b as u32),
                '+' => a.wrapping_add(b),
                '-' => a.wrapping_sub(b),
                '*' => a.wrapping_mul(b),
                _ if b == 0 => return self.error("a constant is divided by zero"),
                _ => a.wrapping_div(b),
            });
        }
        Ok(left)
    }

    fn unary(&mut self, depth: usize) -> Result<Number> {
        if depth > MAX_DEPTH {
            return self.error("a constant is nested too deeply");
        }
        let number = match self.token {
            Token::Word("WARP_SZ") => Some(Number::Integer(32)),
            Token::Number(text) => Number::parse(text),
            Token::Symbol('(') => {
                self.advance();
                let inner = self.expression(0, depth + 1)?;
                return self.expect(')').map(|()| inner);
            }
            Token::Symbol(sign @ ('+' | '-' | '~')) => {
                self.advance();
                return Ok(match (sign, self.unary(depth + 1)?) {
                    ('+', number) => number,
                    ('-', Number::Integer(value)) => Number::Integer(value.wrapping_neg()),
                    ('-', Number::Single(bits)) => Number::Single(bits ^ 1 << 31),
                    ('-', Number::Double(value)) => Number::Double(-value),
                    (_, Number::Integer(value)) => Number::Integer(!value),
                    _ => return self.error("`~` needs an integer"),
                });
            }
            _ => None,
        };
        let Some(number) = number else { return self.expected("an operand") };
        self.advance();
        Ok(number)
    }
}
