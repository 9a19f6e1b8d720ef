//! Elementwise operations, which compute each result element from one element of each operand.

mod arithmetic;
mod binary;
mod bitwise;
mod cast;
mod compare;
mod integers;
mod powers;
mod select;
mod smooth;
mod unary;

pub(super) use arithmetic::scale_and_shift;
pub use binary::Binary;
pub(super) use cast::Cast;
pub use compare::Compare;
pub use integers::Bitwise;
pub(super) use integers::IntegerOperation;
pub(super) use select::Select;
pub use unary::Unary;

use crate::host::pages;
use crate::ops::prelude::*;

/// Applies `function` to each pair of elements, after broadcasting both operands to the shape `to`.
fn zip<T: Copy>([a, b]: [Shaped<'_, T>; 2], to: &[usize], function: impl Fn(T, T) -> T) -> Vec<T> {
    let (a, b) = (movement::expand(a.0, a.1, to), movement::expand(b.0, b.1, to));
    let mut results = pages::with_capacity(a.len());
    results.extend(a.iter().zip(b.iter()).map(|(&a, &b)| function(a, b)));
    results
}
