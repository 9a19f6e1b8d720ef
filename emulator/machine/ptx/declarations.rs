//! Declarations of variables, parameters and registers.

use super::lexer::{Lexer, Token};
use super::operands::MAX_DEPTH;
use super::{Number, Result, Type};

/// The state space that a variable is declared in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Register,
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
}

impl Space {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "reg" => Self::Register,
            "global" => Self::Global,
            "const" => Self::Constant,
            "shared" => Self::Shared,
            "local" => Self::Local,
            "param" => Self::Parameter,
            _ => return None,
        })
    }
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub line: u32,
    pub space: Space,
    /// The type of an element.
    pub ty: Type,
    pub alignment: usize,
    /// The size in bytes. It is 0 for an array of unknown size.
    pub bytes: usize,
    /// The `N` of `%r<N>`, which declares that many registers with numbered names.
    pub numbered: Option<u32>,
    /// The initial values of the first elements.
    pub initializers: Vec<Initializer>,
    /// True if host code can access it too.
    pub is_managed: bool,
}

#[derive(Clone, Debug)]
pub enum Initializer {
    Number(Number),
    /// The address of a variable or function plus `offset`, shifted right by `shift` bits.
    Address {
        name: String,
        offset: i64,
        shift: u32,
    },
}

/// No variable can be larger than this.
const MAX_BYTES: usize = u32::MAX as usize;

impl Lexer<'_> {
    /// Parses a declaration, from its state space to the end of its first variable.
    pub fn variable(&mut self) -> Result<Variable> {
        let line = self.line;
        let Some(space) = self.dotted().and_then(Space::named) else {
            return self.error("expected a state space, such as `.param`");
        };
        let (mut ty, mut alignment, mut width, mut is_pointer) = (None, None, 1, false);
        let mut is_managed = false;
        while let Some(modifier) = self.dotted() {
            match modifier {
                // After `.ptr`, the modifiers describe what the parameter points to.
                "align" if is_pointer => _ = self.count()?,
                "global" | "shared" | "const" | "local" if is_pointer => {}
                "ptr" => is_pointer = true,
                "align" => alignment = Some(self.count()? as usize),
                // The other attribute, `.unified`, only adds an identifier to that.
                "attribute" => is_managed = self.skip_past(')').map(|()| true)?,
                "v2" | "v4" => width = 2 << usize::from(modifier == "v4"),
                _ if ty.is_none() && Type::named(modifier).is_some() => ty = Type::named(modifier),
                _ => {
                    return self
                        .error(format!("the emulator lacks `.{modifier}` in a declaration"));
                }
            }
        }
        let Some(ty) = ty else { return self.expected("a type") };
        let (bytes, name) = (ty.bytes() * width, String::new());
        let alignment = alignment.unwrap_or(bytes);
        if !alignment.is_power_of_two() || alignment > 1 << 16 {
            return self.error(format!("{alignment} is not a valid alignment"));
        }
        let element = Variable {
            name,
            line,
            space,
            ty,
            alignment,
            bytes,
            numbered: None,
            initializers: vec![],
            is_managed,
        };
        self.declarator(element)
    }

    /// Parses a whole declaration, which may have several variables, and its `;`.
    pub fn variables(&mut self) -> Result<Vec<Variable>> {
        let mut all = vec![self.variable()?];
        while self.eat(',') {
            let bytes =
                if all[0].space == Space::Register { all[0].bytes } else { all[0].ty.bytes() };
            let like_first =
                Variable { bytes, numbered: None, initializers: vec![], ..all[0].clone() };
            all.push(self.declarator(like_first)?);
        }
        self.expect(';').map(|()| all)
    }

    /// Parses the name, dimensions and initial values of a variable whose element is `element`.
    fn declarator(&mut self, element: Variable) -> Result<Variable> {
        let mut variable = Variable { name: self.word()?.into(), ..element };
        if self.eat('<') {
            variable.numbered = Some(self.count()?);
            self.expect('>')?;
        }
        let mut dimensions = 0;
        while self.eat('[') {
            let length = if self.token == Token::Symbol(']') { 0 } else { self.integer()? };
            variable.bytes = variable.bytes.saturating_mul(length as usize);
            dimensions += 1;
            self.expect(']')?;
        }
        if self.eat('=') {
            if dimensions > 1 {
                return self.error("the emulator lacks initial values for arrays of arrays");
            }
            self.initializers(&mut variable.initializers, 0)?;
        }
        let given = variable.initializers.len() * variable.ty.bytes();
        if variable.bytes == 0 {
            variable.bytes = given;
        }
        match variable.bytes {
            bytes if bytes > MAX_BYTES => self.error(format!("`{}` is too large", variable.name)),
            bytes if bytes < given => {
                self.error(format!("`{}` has too many values", variable.name))
            }
            _ => Ok(variable),
        }
    }

    fn initializers(&mut self, all: &mut Vec<Initializer>, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return self.error("initial values are nested too deeply");
        } else if self.eat('{') {
            return self.list('}', |lexer| lexer.initializers(all, depth + 1)).map(drop);
        }
        all.push(match self.token {
            Token::Word(_) => self.address(0)?,
            // In a packed struct, each byte of an address is written as in `0xFF00(name)`.
            _ => match self.constant()? {
                Number::Integer(mask) if self.eat('(') => {
                    let byte = self.address(mask.trailing_zeros() % 64)?;
                    self.expect(')').map(|()| byte)?
                }
                number => Initializer::Number(number),
            },
        });
        Ok(())
    }

    /// Parses `name` or `generic(name)`, and an optional offset. Only variables in global and
    /// constant memory can stand here, and those have the same address in the generic space.
    fn address(&mut self, shift: u32) -> Result<Initializer> {
        let mut name = self.word()?;
        if name == "generic" && self.eat('(') {
            name = self.word()?;
            self.expect(')')?;
        }
        let has_offset = matches!(self.token, Token::Symbol('+' | '-'));
        let offset = if has_offset { self.integer()? } else { 0 };
        Ok(Initializer::Address { name: name.into(), offset, shift })
    }
}
