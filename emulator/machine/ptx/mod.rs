//! Parses PTX text. This module knows the grammar, but not what any instruction means.

mod body;
mod declarations;
#[cfg(test)]
mod fuzz;
mod lexer;
mod module;
mod operands;
mod types;

pub use body::{Body, Instruction, Location, Position};
pub use declarations::{Initializer, Space, Variable};
pub use module::{Function, Module};
pub use operands::{Number, Operand};
pub use types::Type;

use crate::job::Fault;

/// A mistake in the PTX.
#[derive(Debug)]
pub struct SyntaxError {
    pub line: u32,
    pub message: String,
}

type Result<T> = std::result::Result<T, SyntaxError>;

impl From<SyntaxError> for Fault {
    fn from(SyntaxError { line, message }: SyntaxError) -> Self {
        Self::error(format!("line {line} of the PTX: {message}"))
    }
}
