//! The distributions of a random graph's inputs. Unlike a `Fill`, they can be printed as Rust
//! source.

use std::fmt;
use tensor_parity::{DType, Fill};

#[derive(Clone, Copy)]
pub(super) enum Distribution {
    Normal(f64, f64),
    Uniform(f64, f64),
    Constant(f64),
    Indices(usize),
    Mask(f64),
    /// Integers from the whole range of this dtype.
    Words(DType),
}

impl Distribution {
    pub fn fill(self) -> Fill {
        match self {
            Self::Normal(mean, deviation) => Fill::normal(mean, deviation),
            Self::Uniform(low, high) => Fill::uniform(low, high),
            Self::Constant(value) => Fill::constant(value),
            Self::Indices(bound) => Fill::indices(bound),
            Self::Mask(probability) => Fill::mask(probability),
            Self::Words(dtype) => Fill::indices(1 << 32).dtype(dtype),
        }
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Normal(mean, deviation) => write!(f, "Fill::normal({mean:?}, {deviation:?})"),
            Self::Uniform(low, high) => write!(f, "Fill::uniform({low:?}, {high:?})"),
            Self::Constant(value) => write!(f, "Fill::constant({value:?})"),
            Self::Indices(bound) => write!(f, "Fill::indices({bound})"),
            Self::Mask(probability) => write!(f, "Fill::mask({probability:?})"),
            Self::Words(dtype) => write!(f, "Fill::indices(1 << 32).dtype(DType::{dtype:?})"),
        }
    }
}
